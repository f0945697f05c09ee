"""Translates or embeds the `text` column of Parquet files with Ray Data, with one model in each actor.

python ray_data.py translate news/ translated/ --model google-t5/t5-small --to de --actors 8
python ray_data.py embed news/ embedded/ --model sentence-transformers/all-MiniLM-L6-v2 --actors 8
"""

import argparse
from typing import Any

import ray.data
import tolka

Batch = dict[str, Any]


class TranslateStage:
    def __init__(self, **options: Any) -> None:
        self.translator = tolka.Translator(**options)

    def __call__(self, batch: Batch) -> Batch:
        results = self.translator.details(list(batch["text"]))
        # Warnings are stored in a column, since a worker's log is easy to miss.
        warnings = ["\n".join(warning.message for warning in result.warnings) for result in results]
        return {**batch, "translation": [result.text for result in results], "faults": warnings}


class EmbedStage:
    def __init__(self, **options: Any) -> None:
        self.embedder = tolka.Embedder(**options)

    def __call__(self, batch: Batch) -> Batch:
        return {**batch, "vector": self.embedder.embed(batch["text"])}


def apply_stage(
    stage: type, dataset: ray.data.Dataset, actor_count: int, threads: int = 1, **options: Any
) -> ray.data.Dataset:
    """Adds the columns of `stage` to `dataset`. `options` are those of its model."""
    # By default, Ray Data restarts a dead actor without limit, and retries its pending batches.
    return dataset.map_batches(
        stage,
        fn_constructor_kwargs={"threads": threads, **options},
        compute=ray.data.ActorPoolStrategy(size=actor_count),
        num_cpus=threads,
        batch_size=1024,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["translate", "embed"])
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--model", required=True)
    parser.add_argument("--to", help="the target language")
    parser.add_argument("--actors", type=int, required=True)
    parser.add_argument("--threads", type=int, default=1, help="for each actor")
    args = parser.parse_args()

    stage, options = (TranslateStage, {"to": args.to}) if args.job == "translate" else (EmbedStage, {})
    dataset = ray.data.read_parquet(args.input)
    dataset = apply_stage(stage, dataset, args.actors, args.threads, model=args.model, **options)
    dataset.write_parquet(args.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
