"""Runs a function in a separate process.

Each peer thus has its own peak memory. The main process also stays small, which matters because
Linux starts a child's peak at the size of its parent. So heavy libraries are imported inside functions.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def run_isolated(function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    """Redirects the standard output of `function` to standard error, to keep it out of the report."""
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=os.dup2, initargs=(2, 1)) as process:
        return process.submit(function, *args, **kwargs).result()
