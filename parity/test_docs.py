"""Runs the shell and Python examples of the README and docs/, each page in a new directory.

The Rust examples are doctests.

| in a page | meaning |
|---|---|
| A `sh` or `python` block | It must succeed. The blocks of a page share their files, functions and variables. |
| A `text` block right after one | Its output. |
| A `console` block | Commands after `$ `, each followed by its output. |
| A block that starts a server | It runs until the page ends, on a free port that replaces the page's own. |
| `<!-- not run: REASON -->` before a block | Its `tolka` commands are only parsed. |
"""

import io
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, redirect_stdout

import pytest
from docs_workspace import ROOT, populate_workspace
from huggingface_hub.constants import HF_HOME

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
INTERNALS_INDEX = ROOT / "docs/internals/README.md"
# Every command of these needs a GPU or is a benchmark, so their blocks need no marker.
NOT_RUN = {"cuda.md", "performance.md"}
BLOCK = re.compile(
    r"(?P<mark><!-- not run: [^\n]+ -->\n)?^```(?P<language>\S*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
DECIMAL = re.compile(r"(-?\d+\.\d+)")
LOCAL_ADDRESS = re.compile(r"localhost:\d+")
# The binary is built already.
CARGO = 'cargo() { [ "$1 $2 $3" = "run --release --" ] && tolka "${@:4}"; }'
TIMEOUT_SECONDS = 600


def format_page_id(page):
    return page.relative_to(ROOT).as_posix()


parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=format_page_id)


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_examples(page):
    return [block for block in BLOCK.finditer(read_page(page)) if block["language"] in ("sh", "console", "python")]


def assert_output_matches(documented, output):
    """The last digits depend on the instruction set, and a page cannot show the spaces that end a line."""
    expected, actual = (DECIMAL.split(re.sub(r" +$", "", text.rstrip(), flags=re.M)) for text in (documented, output))
    assert actual[::2] == expected[::2], output
    assert list(map(float, actual[1::2])) == pytest.approx(list(map(float, expected[1::2])), abs=0.01), output


class ExampleRunner(ExitStack):
    """Runs the examples of one page."""

    def __init__(self):
        super().__init__()
        self.functions, self.variables, self.address = [CARGO], {}, None

    def run_block(self, block):
        if LOCAL_ADDRESS.search(code := block["code"]):
            assert self.address, "no earlier block has started a server"
            code = LOCAL_ADDRESS.sub(self.address, code)
        if block["language"] == "console":
            for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
                command, documented = step.split("\n", 1)
                assert_output_matches(documented, self.run_shell(command))
        elif code.startswith(("tolka serve", "tolka marian server")):
            self.start_server(code)
        else:
            output = self.run_python(code) if block["language"] == "python" else self.run_shell(code)
            if block["output"]:
                assert_output_matches(block["output"], output)

    def run_shell(self, code):
        script = ["bash", "-euo", "pipefail", "-c", "\n".join([*self.functions, code])]
        completed = subprocess.run(script, input="", capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS)
        assert completed.returncode == 0, f"{code}\n{completed.stderr}"
        self.functions += re.findall(r"^\w+\(\) \{.*\}$", code, re.MULTILINE)
        return completed.stdout

    def run_python(self, code):
        with redirect_stdout(io.StringIO()) as output:
            exec(code, self.variables)
        return output.getvalue()

    def start_server(self, code):
        command = shlex.split(re.sub(r"--port \d+", "", code)) + ["--port", "0"]
        server = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(server.terminate)
        addresses = (match[1] for line in server.stderr if (match := re.search(r"listening on http://(\S+)", line)))
        self.address = next(addresses, None)
        assert self.address, f"{code} exited before it was listening"

    def parse_commands(self, code):
        """Both flags make a command exit once its preceding flags are parsed."""
        for command in re.findall(r"(?:^|(?<= ))tolka [^|<>#\n]+", code.replace("\\\n", ""), re.MULTILINE):
            self.run_shell(f"{command} {'--dump-config' if command.startswith('tolka marian') else '--help'}")


@pytest.fixture(scope="module")
def plan_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plans")
    yield directory
    shutil.rmtree(directory)


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=format_page_id)
def test_examples_run_successfully(page, tolka, plan_cache, tmp_path, monkeypatch):
    populate_workspace(tmp_path, page.name)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tolka").symlink_to(tolka.binary)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    for name, directory in {"HOME": tmp_path, "HF_HOME": HF_HOME, "TOLKA_CACHE": plan_cache}.items():
        monkeypatch.setenv(name, str(directory))
    with ExampleRunner() as runner:
        for block in find_examples(page):
            if block["mark"] or page.name in NOT_RUN:
                runner.parse_commands(block["code"])
            else:
                runner.run_block(block)
    # A bundle of a real model is large.
    shutil.rmtree(tmp_path)


@parametrize_pages
def test_examples_use_checked_block_types(page):
    languages = {block["language"] for block in BLOCK.finditer(read_page(page))}
    assert languages <= {"sh", "console", "python", "rust", "rust,no_run", "text", "json", "toml"}
    indented = re.findall(r"^    (?:\$|tolka|python|pytest|pip|cargo) .*", BLOCK.sub("", read_page(page)), re.MULTILINE)
    assert not indented, "commands belong in a fenced block"
    if languages & {"rust", "rust,no_run"} and page != PAGES[0]:
        assert re.search(rf"\b{page.stem}\b", read_page(ROOT / "crates/tolka/src/doc_examples.rs")), (
            "its Rust is not compiled"
        )


@parametrize_pages
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read_page(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", BLOCK.sub("", read_page(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path


def find_linked_files(page):
    paths = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", read_page(page)))
    return {(page.parent / path).resolve() for path in paths}


def test_readme_links_every_page():
    linked = find_linked_files(PAGES[0])
    if INTERNALS_INDEX in linked:
        linked |= find_linked_files(INTERNALS_INDEX)
    assert [format_page_id(page) for page in PAGES[1:] if page not in linked] == []
