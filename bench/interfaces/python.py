"""The installed Python package."""

from typing import Any

from bench import process
from bench.engine import Call, Library, Output
from bench.job import CORE_COUNT, Job, Measurement, write_lines


class Python(Library):
    @property
    def name(self) -> str:
        return "Python"

    def supports(self, job: Job) -> bool:
        return not job.on_token and job.usage != "fine-tune"

    def get_thread_counts(self, job: Job) -> list[int]:
        return [CORE_COUNT]

    def get_call_inputs(self, job: Job) -> list[list[str]]:
        return job.get_call_inputs()

    def prepare(self, job: Job) -> None:
        if not job.is_training:
            self.load(job, CORE_COUNT)

    def measure(self, job: Job) -> Measurement:
        return _measure_training(job) if job.is_training else super().measure(job)

    def load(self, job: Job, threads: int) -> Call:
        import tolka

        location = job.model.location
        options: dict[str, Any] = job.build_options | job.all_options | {"threads": threads}
        match job.usage:
            case "run":
                graph = tolka.Graph(location, **options)
                return lambda feed: Output(array=next(iter(graph.run(feed).values())))
            case "embed":
                embedder = tolka.Embedder(location, **options)
                return lambda texts: Output(array=embedder.embed(texts))
            case "score":
                scorer = tolka.Scorer(location, **options)
                return lambda lines: Output(array=scorer.score(lines))
            case "classify":
                classifier = tolka.Classifier(location, **options)
                return lambda lines: Output(
                    array=[item.score for item in classifier.details(map(_parse_text_or_pair, lines))]
                )
        model = (tolka.Translator if job.usage == "translate" else tolka.Generator)(location, **options)

        def search(texts: list[str]) -> Output:
            results = model.details(texts)
            return Output(sum(item.tokens for item in results), [item.text for item in results])

        return search


def _parse_text_or_pair(line: str) -> str | list[str]:
    return line.split("\t") if "\t" in line else line


def _measure_training(job: Job) -> Measurement:
    """Uses the last progress report, which excludes startup."""
    import tolka

    events: list[Any] = []
    with process.create_temporary_directory() as directory:
        corpus = write_lines(directory / "pairs.tsv", job.lines)
        tolka.train(corpus, directory / "model", on_event=events.append, progress=False, **job.build_options)
    report = [event.value for event in events if event.kind == "report"][-1]
    return Measurement(report["seconds"], process.read_memory_mb("VmHWM"), round(report["seconds"] * report["speed"]))
