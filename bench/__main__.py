"""The command line: `python -m bench all|scale|quality|latency|contention FILE`."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from bench import contention, latency, quality, report, scale, table
from bench.interfaces.command import Command
from bench.interfaces.server import Server
from bench.job import BenchError, Job, read_lines
from bench.report import Record
from bench.rows import ROWS, Size
from bench.workloads import Files


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Compares tolka with its peers.")
    commands = parser.add_subparsers(required=True)

    def add_command(name: str, summary: str, default_rows: list[str]) -> argparse.ArgumentParser:
        add = (subparser := commands.add_parser(name, help=summary, description=summary)).add_argument
        add("text", type=Path, help="English text, one sentence a line; it is repeated if it is too short")
        add("--marian", type=Path, metavar="DIR", help="a small Marian transformer: decoder.yml, .npz and .spm files")
        add(
            "--corpus", type=Path, nargs=2, metavar=("SOURCE", "TARGET"), help="parallel text in that model's languages"
        )
        add(
            "--rows",
            nargs="+",
            default=default_rows,
            metavar="ROW",
            help="names, or patterns with *; default: %(default)s",
        )
        add("--tolka", type=Path, default=Path("target/release/tolka"), help="default: %(default)s")
        return subparser

    all_parser = add_command("all", "every feature through each interface, against its fastest peer", ["*"])
    all_parser.set_defaults(run=run_all, columns=table.COLUMNS)
    all_parser.add_argument(
        "--example", type=Path, default=Path("target/release/examples/timed"), help="the Rust example"
    )
    all_parser.add_argument("--interfaces", nargs="+", choices=table.INTERFACES, default=table.INTERFACES)
    all_parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    all_parser.add_argument(
        "--repeat", type=parse_positive_int, default=1, metavar="N", help="report the best of N interleaved runs"
    )
    all_parser.add_argument("--prepare", action="store_true", help="only convert and compile the models")

    scale_parser = add_command("scale", "CPU time and peak memory at the base input size and at ten times that", ["*"])
    scale_parser.set_defaults(run=run_scale, columns=scale.COLUMNS)

    quality_parser = add_command("quality", "the error of results relative to f32", ["t5-greedy", "embed"])
    quality_parser.set_defaults(run=run_quality, columns=quality.COLUMNS)
    quality_parser.add_argument(
        "--reference", type=Path, metavar="FILE", help="the text's German translation, for BLEU"
    )

    latency_parser = add_command("latency", "the server's latency", ["t5-greedy"])
    latency_parser.set_defaults(run=run_latency, columns=latency.COLUMNS)
    latency_parser.add_argument(
        "--clients", nargs="+", type=parse_positive_int, default=latency.CLIENT_COUNTS, metavar="N"
    )

    contention_parser = add_command(
        "contention", "the server's latency and memory under concurrent expensive requests", ["*"]
    )
    contention_parser.set_defaults(run=run_contention, columns=contention.COLUMNS)
    contention_parser.add_argument(
        "--seconds", type=parse_positive_int, default=10, help="for each row; default: %(default)s"
    )
    for subparser in quality_parser, latency_parser:
        subparser.add_argument("--lines", type=parse_positive_int, metavar="N", help="default: the row's large input")
    return parser


def select_rows(patterns: list[str], names: list[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise BenchError(f"no row is named {pattern}; the rows are {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def create_jobs(args: argparse.Namespace, files: Files) -> Iterator[tuple[str, Job]]:
    for name in select_rows(args.rows, [*ROWS]):
        size = Size(args.lines) if args.lines else ROWS[name].large or ROWS[name].small
        assert size
        yield name, replace(ROWS[name].create_job(files, size), is_sequential=False)


def run_all(args: argparse.Namespace, files: Files) -> Iterator[Record]:
    benchmark_table = table.Table(files, args.tolka, args.example, args.interfaces, args.repeat, args.prepare)
    return benchmark_table.measure_rows(select_rows(args.rows, [*ROWS]), args.sizes)


def run_scale(args: argparse.Namespace, files: Files) -> Iterator[Record]:
    return scale.measure_rows(select_rows(args.rows, [*scale.CASES]), files, args.tolka)


def run_quality(args: argparse.Namespace, files: Files) -> Iterator[Record]:
    for name, job in create_jobs(args, files):
        if job.usage in ("embed", "run"):
            records = quality.compare_arrays(Command(args.tolka), [*ROWS[name].peers], job)
        elif job.is_search:
            records = quality.compare_texts(Command(args.tolka), job, args.reference and read_references(args, job))
        else:
            raise BenchError(f"the row {name} returns neither texts nor arrays")
        yield from ({"row": name} | record for record in records)


def read_references(args: argparse.Namespace, job: Job) -> list[str]:
    sources, targets = read_lines(args.text), read_lines(args.reference)
    if len(sources) != len(targets):
        raise BenchError(f"{args.reference} has {len(targets)} lines, but {args.text} has {len(sources)}")
    retained = [(source, target) for source, target in zip(sources, targets, strict=True) if source.strip()]
    if [source for source, _ in retained[: len(job.lines)]] != job.lines:
        raise BenchError(f"--reference requires a row that translates {args.text}, and no more lines than it has")
    return [target for _, target in retained[: len(job.lines)]]


def run_latency(args: argparse.Namespace, files: Files) -> Iterator[Record]:
    server = Server(args.tolka)
    for name, job in create_jobs(args, files):
        if not server.supports(job):
            raise BenchError(f"the server does not support the row {name}")
        yield from ({"row": name} | latency.measure_latency(server, job, clients) for clients in args.clients)


def run_contention(args: argparse.Namespace, _files: Files) -> Iterator[Record]:
    if not args.marian:
        raise BenchError("contention requires --marian")
    return contention.measure_rows(args.tolka, str(args.marian), select_rows(args.rows, contention.ROWS), args.seconds)


def main() -> None:
    args = build_parser().parse_args()
    try:
        read_lines(args.text)
        records = args.run(args, Files(args.text, args.marian, args.corpus and tuple(args.corpus)))
        if failed := [record for record in report.stream_table(args.columns, records) if report.has_failed(record)]:
            raise BenchError(f"failed rows: {', '.join(dict.fromkeys(str(record['row']) for record in failed))}")
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
