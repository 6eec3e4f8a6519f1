"""A fit in memory, and the chains of formulas that it amounts to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from polars_norm._methods import Method
from polars_norm._numerics import np
from polars_norm._numerics.caching import cached
from polars_norm._numerics.number import Number
from polars_norm._numerics.ops import Record, Value, keep, let, uniform, where


@dataclass
class Step:
    """One method, at one place in the chains of some columns.

    The arrays have a row for each column and a column for each group.
    """

    method: Method
    index: int
    columns: list[str]
    dtypes: list[str]
    fit: Record
    """The statistics and the parameters."""
    listed: Any
    """Where the fit has a row."""
    known: Any
    """Where that row has parameters, because there was a usable value."""

    def values(self, name: str) -> Any:
        """Return a field as it is stored: without parameters, `n` is 0 and all else is NaN."""
        return np.where(self.known, self.fit.get(name, np.nan), 0.0 if name == "n" else np.nan)

    def baseline(self) -> Record:
        """Return the method's baseline, with the anchor that its locations are relative to."""
        return {"anchor": self.fit["anchor"]} | self.method.baseline(self.fit)

    @cached
    def constants(self) -> Record:
        with np.errstate(all="ignore"):
            constants = self.method.constants(self.fit)
        if not self.known.all():
            # Cells that are never used borrow a neighbour's, to stay off the rare branches.
            known = self.known.argmax(axis=1)[:, None]
            constants = {
                name: np.where(self.known, x, np.take_along_axis(x, known, 1)) if is_grid(x) else x
                for name, x in constants.items()
            }
        return constants


def is_grid(value: Value) -> bool:
    """Whether this is a value per column and group, and not a number or a table of knots."""
    return isinstance(value, np.ndarray) and value.ndim == 2


def row_of(value: Value, rows: Any) -> Value:
    """Return the values for some columns, as one number if they are all the same."""
    return uniform(value[rows]) if is_grid(value) else value


class Link(NamedTuple):
    """A step, narrowed to some of its columns. It leaves values alone where it is not active."""

    method: Method
    columns: Sequence[str]
    constants: Record
    active: Value

    def narrow(self, rows: slice) -> Link:
        constants = {name: row_of(value, rows) for name, value in self.constants.items()}
        return Link(self.method, self.columns[rows], constants, row_of(self.active, rows))


class Chain(NamedTuple):
    """The steps that some of the requested columns, at these `places`, go through together."""

    places: Sequence[int]
    links: list[Link]


@dataclass
class Model:
    """The groups, as a frame of keys with no columns if there are none, and the steps."""

    groups: pl.DataFrame
    columns: list[str]
    steps: list[Step]

    @cached
    def cells(self) -> dict[str, list[tuple[int, int]]]:
        """Each column's steps in order, as the place of the step and of the column in it."""
        cells: dict[str, list[tuple[int, int]]] = {name: [] for name in self.columns}
        for s, step in sorted(enumerate(self.steps), key=lambda pair: pair[1].index):
            for row, name in enumerate(step.columns):
                cells[name].append((s, row))
        return cells

    @cached
    def complete(self) -> bool:
        """Whether every group has parameters for every column."""
        return all(step.known.all() for step in self.steps)

    def coverage(self, column: str) -> tuple[Any, Any]:
        """Return whether each group has a row for the column, and whether it has parameters."""
        cells = [
            (self.steps[s].listed[row], self.steps[s].known[row]) for s, row in self.cells[column]
        ]
        listed = np.any([listed for listed, _ in cells], axis=0)
        return listed, listed & np.all([known | ~listed for listed, known in cells], axis=0)

    def chains(self, columns: list[str]) -> list[Chain]:
        """Group the columns by the steps that they go through."""
        if len(self.steps) == 1 and columns == self.steps[0].columns:
            return [Chain(range(len(columns)), [self._link(0, slice(None), columns)])]
        alike: dict[tuple[int, ...], list[int]] = {}
        for place, name in enumerate(columns):
            alike.setdefault(tuple(s for s, _ in self.cells[name]), []).append(place)
        chains = []
        for steps, places in alike.items():
            names = [columns[place] for place in places]
            rows = [[self.cells[name][i][1] for name in names] for i in range(len(steps))]
            links = [self._link(s, part, names) for s, part in zip(steps, rows, strict=True)]
            chains.append(Chain(places, links))
        return chains

    def _link(self, s: int, rows: Any, columns: list[str]) -> Link:
        step = self.steps[s]
        constants = {name: row_of(value, rows) for name, value in step.constants.items()}
        return Link(step.method, columns, constants, row_of(step.known, rows))


def run(links: Sequence[Link], x: Number, group: Value, inverse: bool) -> Value:
    """Apply a chain to a block or an expression. `group` numbers each row's group, or is None."""
    links = links[::-1] if inverse else links
    y = _step(links[0], inverse, x, group)
    for link in links[1:]:
        y = let(partial(_later_step, link, inverse), y, group)
    return y


def _later_step(link: Link, inverse: bool, value: Value, group: Value) -> Value:
    return _step(link, inverse, Number(value), group)


def _step(link: Link, inverse: bool, x: Number, group: Value) -> Value:
    method, columns, p, active = link
    if active is False:
        return x.value
    if group is not None:
        p = {name: by_row(value, group) for name, value in p.items()}
        active = by_row(active, group)
    value = x.value if active is True else keep(active, x.value)
    if inverse:
        y = method.inverse(value, p)
    else:
        y = method.forward(Number(method.check(value, columns), x.rest), p)
    return y if active is True else where(active, y, x.value)


def by_row(value: Value, group: Value) -> Value:
    if group is None or not is_grid(value):
        return value
    if isinstance(group, pl.Expr):
        return pl.lit(pl.Series(value[0])).gather(group)
    return value.take(group, axis=1)
