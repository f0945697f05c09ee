"""Threads, streams, signals and forks."""

import itertools
import multiprocessing
import os
import queue
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest
import tolka
from conftest import FAMILIES, MARIAN, SOURCES, TIMEOUT, start_script

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore::tolka.TolkaWarning")
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def translator():
    return tolka.Translator(MARIAN, beam=1, threads=2)


def test_threads_get_their_own_results(translator):
    jobs = [(text, beam) for text in SOURCES for beam in (1, 4)] * 5

    def translate(job):
        return translator.details(job[0], beam=job[1])

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(translate, jobs)) == list(map(translate, jobs))


def test_short_call_finishes_during_long_call_and_sigint_cancels_it():
    source = """
import itertools, sys, threading, tolka
translator, is_busy = tolka.Translator(sys.argv[1], threads=1), threading.Event()
def generate_texts():
    yield from ["red dog"] * 5000
    is_busy.set()
    yield from itertools.repeat("red dog")
def translate_short_text():
    is_busy.wait()
    print(translator.translate("red"), flush=True)
# The interpreter itself never preempts the main thread.
sys.setswitchinterval(1000)
threading.Thread(target=translate_short_text).start()
try:
    translator.translate(generate_texts())
except KeyboardInterrupt:
    print("interrupted", translator.translate("red"))
"""
    with start_script(source, MARIAN, stdout=PIPE) as process:
        assert process.stdout.readline() == "rot\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=TIMEOUT)[0] == "interrupted rot\n"


def test_stream_yields_result_before_next_input(translator):
    texts = queue.Queue()
    results = translator.stream(iter(texts.get, None))
    for text in SOURCES:
        texts.put(text)
        assert next(results) == translator.translate(text)
    texts.put(None)
    assert list(results) == []


def test_stream_prefetch_is_bounded_and_stops_on_close(translator):
    before, counter = set(threading.enumerate()), itertools.count()
    results = translator.stream("red" for _ in counter)
    assert list(itertools.islice(results, 20_000)) == ["rot"] * 20_000
    [reader] = set(threading.enumerate()) - before
    results.close()
    reader.join(TIMEOUT)
    assert not reader.is_alive()
    assert next(counter) < 30_000


def test_stream_yields_results_before_error(translator):
    def generate_then_raise():
        yield "red"
        raise KeyError("the source")

    for error, texts in (
        (KeyError, generate_then_raise()),
        (TypeError, ["red", 7]),
        (ValueError, ["red", "red " * 9000]),
    ):
        results = translator.stream(texts, raw=True)
        assert next(results) == "rot"
        with pytest.raises(error):
            next(results)


def test_python_exits_with_work_in_flight():
    source = """
import itertools, sys, threading, tolka
translator = tolka.Translator(sys.argv[1])
results = translator.stream(itertools.repeat("red"))
threading.Thread(target=translator.translate, args=[itertools.repeat("red")], daemon=True).start()
print(next(results))
"""
    with start_script(source, MARIAN, stdout=PIPE, stderr=PIPE) as process:
        assert (*process.communicate(timeout=TIMEOUT), process.returncode) == ("rot\n", "", 0)


def run_in_child(function):
    """Calls `function` in a forked process, and returns its result."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if not (child_pid := os.fork()):
        try:
            signal.alarm(TIMEOUT)
            sender.send(function())
        finally:
            os._exit(0)
    sender.close()
    try:
        return receiver.recv()
    finally:
        os.waitpid(child_pid, 0)


def test_models_work_in_nested_forks_of_busy_parent():
    # Each has locks or lazy tables of its own.
    shortlist = {"shortlist": [str(FAMILIES.parent / "search/lex.s2t"), "5", "5"]}
    translator = tolka.Translator(MARIAN, threads=2, model_options=shortlist)
    embedder, scorer = tolka.Embedder(FAMILIES / "bert-sentences", threads=2), tolka.Scorer(MARIAN, threads=2)
    graph, catalog = tolka.Graph(MARIAN, threads=2), tolka.Translator([f"en:de={MARIAN}"], from_="auto", to="de")

    def run_models():
        outputs = graph.run(dict.fromkeys(graph.inputs, [5, 6, 0]))
        return (
            translator.details(SOURCES),
            catalog.details(SOURCES),
            embedder.embed(SOURCES).tolist(),
            scorer.score(["red\trot"]),
            [output.tolist() for output in outputs.values()],
        )

    def run_until_done():
        results = [run_models()]
        while not is_done.is_set():
            results.append(run_models())
        return results

    is_done = threading.Event()
    with ThreadPoolExecutor() as pool:
        parents = [pool.submit(run_until_done) for _ in range(3)]
        try:
            children = [run_in_child(run_models) for _ in range(20)]
            children += run_in_child(lambda: [run_models(), run_in_child(run_models), run_models()])
        finally:
            is_done.set()
    expected = run_models()
    assert all(result == expected for result in itertools.chain(children, *(parent.result() for parent in parents)))


@requires_linux
def test_child_shares_weights_and_needs_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TOLKA_CACHE", str(tmp_path / "plans"))
    shutil.copytree(MARIAN, tmp_path / "model")
    # A plan is not saved while its files are new.
    while not list(tmp_path.glob("plans/*.plan")):
        tolka.Translator(tmp_path / "model")
    models = [tolka.Translator(tmp_path / "model", threads=1)]
    expected = models[0].translate(SOURCES)
    shutil.rmtree(tmp_path)

    def run_models():
        actual = models[0].translate(SOURCES)
        lines = iter(Path("/proc/self/smaps").read_text().splitlines())
        next(line for line in lines if str(tmp_path / "plans") in line)
        sizes = dict(line.split()[:2] for line in itertools.takewhile(lambda line: line.endswith("kB"), lines))
        # Dropping the model must not wait for the parent's threads.
        models.clear()
        return actual, int(sizes["Rss:"]), int(sizes["Anonymous:"])

    actual, resident, copied = run_in_child(run_models)
    assert (actual, resident > 0, copied) == (expected, True, 0)
    assert run_in_child(models.clear) is None


def test_stream_raises_in_forked_child(translator):
    started, unstarted = (translator.stream(itertools.repeat("red")) for _ in range(2))
    next(started)
    for results in started, unstarted:
        assert "forked" in run_in_child(lambda results=results: str(pytest.raises(RuntimeError, next, results).value))
        assert next(results) == "rot"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_translator_works_in_process_pool(translator, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map(translator.translate, SOURCES) == translator.translate(SOURCES)


@requires_linux
def test_repeated_calls_do_not_leak_memory(translator):
    def count_resident_pages_after(call_count):
        for seed in range(call_count):
            translator.translate("red", seed=seed)
        return int(Path("/proc/self/statm").read_text().split()[1])

    before = count_resident_pages_after(1000)
    assert (count_resident_pages_after(10_000) - before) * os.sysconf("SC_PAGE_SIZE") < 1 << 20


def test_rebuilt_extension_module_invalidates_plan_cache(tmp_path):
    shutil.copytree(Path(tolka.__file__).parent, tmp_path / "tolka")
    environment = os.environ | {"TOLKA_CACHE": str(tmp_path / "plans")}

    def compile_plan():
        start_script("import sys, tolka; tolka.Scorer(sys.argv[1])", MARIAN, cwd=tmp_path, env=environment).wait()
        [path] = tmp_path.glob("plans/*.plan")
        return path.read_bytes()

    first = compile_plan()
    assert compile_plan() == first
    (tmp_path / "tolka" / Path(tolka._native.__file__).name).touch()
    assert compile_plan() != first
