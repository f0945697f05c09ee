"""The installed package as a whole: its dependencies, its types and its documentation."""

import importlib.metadata
import inspect
import re
import subprocess
import sys

import tolka
from conftest import ROOT


def test_numpy_is_only_dependency_and_command_does_not_import_it():
    assert [re.match(r"\w+", requirement)[0] for requirement in importlib.metadata.requires("tolka")] == ["numpy"]
    assert tolka.__version__ == importlib.metadata.version("tolka")
    subprocess.run([sys.executable, "-c", "import sys, tolka.__main__; assert 'numpy' not in sys.modules"], check=True)


def test_stubs_match_extension_module(tmp_path):
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "tolka._native"], cwd=tmp_path, check=True)


def test_public_items_have_docstrings():
    for public_item in (getattr(tolka, name) for name in tolka.__all__):
        members = inspect.getmembers(
            public_item, lambda member: inspect.isfunction(member) or isinstance(member, property)
        )
        assert public_item.__doc__, public_item
        assert [name for name, member in members if not name.startswith("_") and not member.__doc__] == []


def test_documentation_examples_pass_type_check(tmp_path):
    pages = [(ROOT / page).read_text(encoding="utf-8") for page in ("docs/python.md", "README.md")]
    source = "\n".join(block for page in pages for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    assert "tolka.train" in source
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "-c", source], cwd=tmp_path, check=True)
