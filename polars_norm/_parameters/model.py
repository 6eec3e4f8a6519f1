"""A fit in memory, and the chains of formulas that it amounts to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_norm._engines.blocks.measure import parameters_of, set_noise
from polars_norm._engines.columns import Element
from polars_norm._engines.links import Link
from polars_norm._math.exact import Exact
from polars_norm._math.operands import Array
from polars_norm._methods import Fixed, Method
from polars_norm._methods.statistics import LOCATIONS, Statistics

Fields: TypeAlias = dict[str, Array]
"""Fields of the parameter frame, each with a row per column and a column per group."""
_FIELD_OF = {"iqr": "spread", "mad": "spread", "low": "min", "high": "max"}


def field_of(statistic: str) -> str:
    return _FIELD_OF.get(statistic, statistic)


def store(stats: Statistics[Array], method: Method) -> Fields:
    """Return settled statistics as fields, with what drift reports and merges need as well."""
    found, zeros = vars(stats), np.zeros(stats.n.shape)
    fields: Fields = {
        name: found[name] for name in ("n", "missing", "std", "fractional") if name in found
    }
    fields |= {"anchor": stats.mean.anchor + zeros, "mean": stats.mean.distance}
    if stats.noise is not None:  # a merge must be able to tell whether it is still noise
        ends = {"min": stats.min, "max": stats.max}
        fields |= {k: np.where(stats.noise > 0, x.distance, np.nan) for k, x in ends.items()}
    for name in method._statistics:
        if name != "values":
            x = found[name]
            fields[field_of(name)] = x.distance if isinstance(x, Exact) else x
    return {"spread": stats.std} | fields if "std" in method._statistics else fields


def has_parameters(method: Method, n: Array) -> Array:
    return np.asarray((n != 0) | isinstance(method, Fixed))


@dataclass(eq=False)
class Step:
    """One method, at one place in the chains of some columns.

    Attributes
    ----------
    listed
        Where the fit has a row.
    known
        Where that row has parameters, because there was a usable value.
    """

    method: Method
    index: int
    columns: Sequence[str]
    dtypes: Sequence[str]
    fields: Fields
    listed: Array
    known: Array

    @classmethod
    def measured(
        cls,
        method: Method,
        index: int,
        columns: Sequence[str],
        dtypes: Sequence[str],
        stats: Statistics[Array],
    ) -> Step:
        known = has_parameters(method, stats.n)
        everywhere = np.ones_like(known)
        return cls(method, index, columns, dtypes, store(stats, method), everywhere, known)

    @classmethod
    def fixed(cls, method: Method, index: int, columns: Sequence[str], groups: int) -> Step:
        """Return a step that measured nothing."""
        everywhere = np.ones((len(columns), groups), bool)
        return cls(method, index, columns, ["Float64"] * len(columns), {}, everywhere, everywhere)

    def only(self, rows: Sequence[int]) -> Step:
        columns, dtypes = ([names[i] for i in rows] for names in (self.columns, self.dtypes))
        fields = {name: x[rows] for name, x in self.fields.items()}
        return Step(
            self.method, self.index, columns, dtypes, fields, self.listed[rows], self.known[rows]
        )

    def shared_by(self, columns: Sequence[str]) -> Step:
        """Return the step of one column as that of each of these."""
        return replace(self.only([0] * len(columns)), columns=columns)

    def values(self, name: str) -> Array:
        """Return a field as it is stored: without parameters, it has only its counts."""
        x = self.fields.get(name)
        if x is None:
            return np.full(self.known.shape, np.nan)
        if self.complete:
            return x
        counts = name in ("n", "missing")
        return np.where(self.listed, x, 0.0) if counts else np.where(self.known, x, np.nan)

    @cached_property
    def complete(self) -> bool:
        return bool(self.known.all())

    def has_dtype(self, name: str) -> Array:
        return np.equal(self.dtypes, name)[:, None]

    def statistics(self) -> Statistics[Array]:
        """Return the statistics that the fields hold."""
        stats, anchor = Statistics[Array](), self.values("anchor")
        for name in {"n", "std", "min", "max", *self.method._statistics} - {"knots"}:
            x = self.values(field_of(name))
            setattr(stats, name, Exact(anchor, x) if name in LOCATIONS else x)
        if "knots" in self.fields:
            stats.knots = Exact(anchor, self.fields["knots"])
        stats.fractional = self.fields.get("fractional")
        with np.errstate(all="ignore"):
            set_noise(stats, self.has_dtype("Float64"))
        return stats

    def derived(self, stats: Statistics[Array] | None = None) -> Fields:
        """Return the parameters that follow from the statistics."""
        with np.errstate(all="ignore"):
            p = parameters_of(self.method, stats or self.statistics(), self.has_dtype("Decimal"))
        return {
            k: x + np.zeros(self.known.shape) if isinstance(x, float) else x for k, x in p.items()
        }

    @cached_property
    def parameters(self) -> Fields:
        if isinstance(self.method, Fixed):
            return {}
        stored = self.method._stored
        return {name: self.values(name) for name in stored} if stored else self.derived()


class Chain(NamedTuple):
    """The links that some of the requested columns, at these `places`, go through together."""

    places: Sequence[int]
    links: list[Link]


@dataclass
class Model:
    """The groups, as a frame of keys with no columns if there are none, and the steps."""

    groups: pl.DataFrame
    columns: list[str]
    steps: list[Step]

    @cached_property
    def cells(self) -> dict[str, list[tuple[int, int]]]:
        """Each column's steps in order, as the place of the step and of the column in it."""
        cells: dict[str, list[tuple[int, int]]] = {name: [] for name in self.columns}
        for s, step in sorted(enumerate(self.steps), key=lambda pair: pair[1].index):
            for row, name in enumerate(step.columns):
                cells[name].append((s, row))
        return cells

    @cached_property
    def complete(self) -> bool:
        """Whether every group has parameters for every column."""
        return all(step.complete for step in self.steps)

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """The fitted columns of each column of the data: itself, or a vector's elements."""
        sources: dict[str, list[str]] = {}
        for name in self.columns:
            sources.setdefault(name.column if isinstance(name, Element) else name, []).append(name)
        for elements in sources.values() if self.has_vectors else ():
            elements.sort(key=lambda name: getattr(name, "position", -1))
        return sources

    @cached_property
    def has_vectors(self) -> bool:
        return Element in set(map(type, self.columns))

    def pools(self) -> list[tuple[int, list[str]]]:
        """Return each step and set of columns that `per="all"` pooled, told by their statistics."""
        pools: dict[tuple[int, Method, bytes], list[str]] = {}
        for step in self.steps:
            if step.method._per == "all":
                stats = np.hstack([step.values(name) for name in ("n", "anchor", "mean", "std")])
                for name, row in zip(step.columns, stats, strict=True):
                    key = step.index, step.method.on(None), row.tobytes()
                    pools.setdefault(key, []).append(name)
        return [(key[0], names) for key, names in pools.items()]

    def only(self, columns: list[str], steps: int | None = None) -> Model:
        """Return the fit of some columns, or the first steps of it."""
        wanted = set(columns)
        rows = (
            (step, [i for i, name in enumerate(step.columns) if name in wanted])
            for step in self.steps
            if steps is None or step.index < steps
        )
        return Model(self.groups, columns, [step.only(own) for step, own in rows if own])

    def thinned(self, least: int) -> Model:
        """Return the fit without the parameters that come from fewer usable values than this."""
        steps = [
            replace(step, known=step.known & ~(step.values("n") < least))
            if step.method._statistics
            else step
            for step in self.steps
        ]
        return Model(self.groups, self.columns, steps)

    def coverage(self, column: str) -> tuple[Array, Array]:
        """Return whether each group has a row for the column, and whether it has parameters."""
        cells = [(self.steps[s], row) for s, row in self.cells[column]]
        listed = np.any([step.listed[row] for step, row in cells], axis=0)
        known = np.all([step.known[row] | ~step.listed[row] for step, row in cells], axis=0)
        return listed, listed & known

    def chains(self, columns: Sequence[str]) -> list[Chain]:
        """Group the columns by the steps that they go through."""
        return self.all_chains if columns == self.columns else self._chains(columns)

    @cached_property
    def all_chains(self) -> list[Chain]:
        return self._chains(self.columns)

    def _chains(self, columns: Sequence[str]) -> list[Chain]:
        if len(self.steps) == 1 and columns == self.steps[0].columns:
            step = self.steps[0]
            everywhere = np.ones_like(step.listed)
            link = Link.of(step.method, columns, step.parameters, everywhere, step.known)
            return [Chain(range(len(columns)), [link])]
        alike: dict[tuple[int, ...], list[int]] = {}
        for place, name in enumerate(columns):
            alike.setdefault(tuple(s for s, _ in self.cells[name]), []).append(place)
        return [Chain(at, self._links([columns[i] for i in at])) for at in alike.values()]

    def _links(self, columns: list[str]) -> list[Link]:
        # Where a column has no row at all, it lacks parameters, and is not just left alone.
        absent = False if self.complete else ~np.array([self.coverage(name)[0] for name in columns])
        links = []
        for i, (s, _) in enumerate(self.cells[columns[0]]):
            step, rows = self.steps[s], [self.cells[name][i][1] for name in columns]
            p = {name: x[rows] if x.ndim == 2 else x for name, x in step.parameters.items()}
            listed, known = step.listed[rows] | absent, step.known[rows]
            links.append(Link.of(step.method, columns, p, listed, known))
        return links
