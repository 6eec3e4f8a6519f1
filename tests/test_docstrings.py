"""The examples in the docstrings run, and show what they give."""

import doctest
import importlib
import pkgutil

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_norm as pn

MODULES = ["polars_norm", *(m.name for m in pkgutil.walk_packages(pn.__path__, "polars_norm."))]
FINDER = doctest.DocTestFinder()
EXAMPLES = [
    test
    for name in MODULES
    for test in FINDER.find(importlib.import_module(name), globs={})
    if test.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring(example):
    example.globs.update(np=np, pl=pl, cs=cs, pn=pn)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed == 0
