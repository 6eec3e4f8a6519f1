"""Large data takes other paths. With the thresholds lowered, a few rows take them too."""

import contextlib
import sys
from unittest import mock

import pytest

LONG = {
    "CHUNK": 2, "PIECE": 2, "_SHORT": 1, "_STREAMED": 7, "_BATCH": 1, "DENSE": 2, "SORTED": 2,
    "_LARGE": 2,
}  # fmt: skip
WIDE = {"WIDE": 0, "_APART": 0}


@contextlib.contextmanager
def lowered(values):
    """Set each threshold in every module that has imported it."""
    modules = [vars(m) for name, m in sys.modules.items() if name.startswith("polars_norm.")]
    assert all(any(name in scope for scope in modules) for name in values)
    with contextlib.ExitStack() as stack:
        for scope in modules:
            if own := {name: value for name, value in values.items() if name in scope}:
                stack.enter_context(mock.patch.dict(scope, own))
        yield


def under(values, function):
    def run(*arguments):
        with lowered(values):
            return function(*arguments)

    return run


on_both_sides = pytest.mark.usefixtures("side")
"""Run a test as it is, and again with every threshold of size lowered."""
