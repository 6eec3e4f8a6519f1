"""Fitting methods to a frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_norm._engines import apply
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.measure import measure, weights_of
from polars_norm._engines.blocks.sums import Sample
from polars_norm._engines.blocks.table import Block, map_blocks
from polars_norm._engines.columns import Schema, with_series
from polars_norm._math.operands import Array
from polars_norm._methods import Method
from polars_norm._parameters.model import Model, Step, store

Choice = tuple[Method, Schema]
"""A method, and the columns that it picked."""


def check_methods(methods: Sequence[object]) -> list[Method]:
    """Return the methods, which may come one by one or in lists."""
    flat: list[Any] = [
        m for item in methods for m in (item if isinstance(item, list | tuple) else [item])
    ]
    if not flat:
        raise TypeError("there is no method to fit; pass one, as in `fit(pn.ZScore())`")
    for method in flat:
        if not isinstance(method, Method):
            hint = f"{method.__name__}()" if isinstance(method, type) else 'ZScore("x")'
            raise TypeError(f"expected a method object, such as `pn.{hint}`, got {method!r}")
    return flat


def fit_rows(
    frame: pl.DataFrame, choices: Sequence[Choice], by: list[str], finish: bool = True
) -> Model:
    """Fit the methods in order. A column that is picked again is measured as transformed.

    Without `finish` the steps have only statistics, which is enough for a merge.
    """
    groups = Groups.of([frame[name] for name in by], frame.height)
    depth: Counter[str] = Counter()
    steps = []
    for i, (method, chosen) in enumerate(choices):
        later = {name for _, others in choices[i + 1 :] for name in others}
        alike: dict[tuple[int, bool], Schema] = {}
        for name, dtype in chosen.items():
            same = alike.setdefault((depth[name], name in later), {})
            same[name] = pl.Float64() if depth[name] else dtype
        for (index, again), dtypes in alike.items():
            found = _fit_blocks(frame, dtypes, groups, method, index, finish, again)
            steps += [step for step, _ in found]
            if again:
                frame = with_series(frame, (y for _, results in found for y in results))
        depth.update(chosen.keys())
    return Model(groups.keys, list(depth), steps)


def _fit_blocks(
    frame: pl.DataFrame,
    chosen: Schema,
    groups: Groups,
    method: Method,
    index: int,
    finish: bool,
    again: bool,
) -> list[tuple[Step, list[pl.Series]]]:
    """Return a step for each block, and its results in Float64 if it is to be picked `again`."""
    weights = weights_of(frame, method)
    rows: Array = groups.sizes
    if weights is not None:
        rows = Sample(np.zeros(weights.shape), groups, weights=weights).totals(())["n"]

    def work(block: Block) -> tuple[Step, list[pl.Series]]:
        stats = measure(block, groups, method, weights, also=("mean", "std"))
        stats.missing, known = np.maximum(rows - stats.n, 0.0), stats.n > 0
        dtypes = [type(block.dtype).__name__] * len(block.names)
        step = Step(method, index, block.names, dtypes, store(stats, method), known | True, known)
        if finish and method._stored:
            step.fields |= step.derived(stats)
        if not again:
            return step, []
        link = apply.Link.of(method, block.names, step.parameters, step.listed, known)
        if block.dtype.is_float():
            block = Block(block.names, block.places, block.column.cast(pl.Float64))
        return step, apply.on_block([link], block, groups.spread, block.names, False)

    return map_blocks(work, frame, chosen)
