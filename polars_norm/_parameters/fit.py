"""Fitting methods to rows that are in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_norm._engines import reductions
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.measure import measure, weights_of
from polars_norm._engines.blocks.sums import Sample
from polars_norm._engines.blocks.table import Block, block_of, map_blocks, stacked
from polars_norm._engines.blocks.vectors import DENSE, Vectors
from polars_norm._engines.columns import Element, Schema, col, schema_of
from polars_norm._engines.dtypes import in_float64, is_vector
from polars_norm._math.operands import Array
from polars_norm._methods import Fixed, Method
from polars_norm._methods.statistics import MERGEABLE, Statistics
from polars_norm._parameters.apply import Policy, Task
from polars_norm._parameters.model import Model, Step
from polars_norm._parameters.vectors import apply

Choice: TypeAlias = tuple[Method, Schema]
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
    measured = [(i, m, c) for i, (m, c) in enumerate(choices) if not isinstance(m, Fixed)]
    positional = {name for _, m, chosen in measured for name in chosen if m._per == "column"}
    rows = {name: [name] for _, chosen in choices for name in chosen}
    for name, dtype in schema_of(frame).items() if positional else ():
        if is_vector(dtype) and name in positional:
            rows[name] = [Element(name, i) for i in range(Vectors(frame[name]).width())] or [name]
            for clash in {*rows[name]} & {*frame.columns} - {name}:
                raise ValueError(
                    f"column `{clash}` has the name of an element of `{name}`; rename it"
                )
    depth: Counter[str] = Counter()
    steps: list[Step] = []
    for i, (method, chosen) in enumerate(choices):
        fitter = _Fitter(frame, method, groups, rows, finish)
        at_depth: dict[int, Schema] = {}
        for name, dtype in chosen.items():
            at_depth.setdefault(depth[name], {})[name] = frame[name].dtype if depth[name] else dtype
        own = [step for pair in at_depth.items() for step in fitter.steps(*pair)]
        later = {name for j, _, others in measured if j > i for name in others}
        if again := [name for name in chosen if name in later]:  # in Float64 from end to end
            floats = frame.with_columns(in_float64(col(n), frame[n].dtype) for n in again)
            model = Model(groups.keys, [row for step in own for row in step.columns], own)
            frame = apply(floats, model, Task(again, again, again), Policy(null=True))
        steps += own
        depth.update(chosen.keys())
    return Model(groups.keys, [row for own in rows.values() for row in own], steps)


class _Fitter:
    """Fits one method. `rows` has the fitted columns that stand for each column of the frame."""

    def __init__(
        self,
        frame: pl.DataFrame,
        method: Method,
        groups: Groups,
        rows: dict[str, list[str]],
        finish: bool,
    ) -> None:
        self.frame, self.method, self.groups, self.rows = frame, method, groups, rows
        self.weights, self.finish = weights_of(frame, method._weights), finish

    def steps(self, index: int, chosen: Schema) -> Iterator[Step]:
        if index and isinstance(self.method, Fixed):  # an earlier step describes the input
            columns = [row for name in chosen for row in self.rows[name]]
            yield Step.fixed(self.method, index, columns, self.groups.count)
            return
        plain = {name: dtype for name, dtype in chosen.items() if not is_vector(dtype)}
        if plain and self.method._per == "all":
            owners = np.tile(np.arange(self.frame.height), len(plain))
            block = block_of(stacked([self.frame[name] for name in plain]))
            yield self._step(index, block, *self._repeated(owners)).shared_by(list(plain))
        elif plain and (stats := self._quickly(plain)):
            yield self._step_of(index, list(plain), plain.values(), stats, self.groups.sizes)
        elif plain:
            sample = self.groups, self.weights, _total(self.groups, self.weights)
            yield from map_blocks(lambda b: self._step(index, b, *sample), self.frame, plain)
        for name in chosen:
            if name not in plain:
                yield from self._of_vectors(index, Vectors(self.frame[name]), self.rows[name])

    def _of_vectors(self, index: int, vectors: Vectors, columns: list[str]) -> list[Step]:
        pooled = self.method._per == "all" or not isinstance(columns[0], Element)
        width = 1 if pooled else len(columns)
        groups, weights, total = self._repeated(vectors.owners(width))
        if (empty := np.flatnonzero(vectors.sizes == 0)).size:  # a null vector is missing
            total = total + self._repeated(empty)[2]

        def step(block: Block) -> Step:
            return self._step(index, block, groups, weights, total)

        if pooled:
            return [step(block_of(vectors.flat.alias(vectors.name))).shared_by(columns)]
        if width >= DENSE and groups.count == 1 and MERGEABLE.issuperset(self.method._statistics):
            return [step(vectors.block(columns))]
        return map_blocks(step, vectors.columns(width), dict.fromkeys(columns, vectors.flat.dtype))

    def _repeated(self, owners: Array) -> tuple[Groups, Array | None, Array]:
        """Return the groups, the weights and their total, for values that come from these rows."""
        groups = self.groups.repeated(owners)
        weights = None if self.weights is None else self.weights[:, owners]
        return groups, weights, _total(groups, weights)

    def _step(
        self, index: int, block: Block, groups: Groups, weights: Array | None, total: Array
    ) -> Step:
        with np.errstate(all="ignore"):
            stats = measure(block, groups, self.method, weights, also=("mean", "std"))
        return self._step_of(index, block.names, [block.dtype] * len(block.names), stats, total)

    def _quickly(self, chosen: Schema) -> Statistics[Array] | None:
        if self.groups.keys.width or self.weights is not None or self.method._refusal:
            return None
        return reductions.of_frame(self.frame, chosen, self.method, also=("mean", "std"))

    def _step_of(
        self,
        index: int,
        names: Sequence[str],
        dtypes: Iterable[pl.DataType],
        stats: Statistics[Array],
        total: Array,
    ) -> Step:
        stats.missing = np.maximum(total - stats.n, 0.0)
        kinds = [type(dtype).__name__ for dtype in dtypes]
        step = Step.measured(self.method, index, names, kinds, stats)
        if self.finish and self.method._stored:
            return replace(step, fields=step.fields | step.derived(stats))
        return step


def _total(groups: Groups, weights: Array | None) -> Array:
    if weights is None:
        return groups.sizes
    return Sample(np.zeros(weights.shape), groups, weights=weights).totals(())["n"]
