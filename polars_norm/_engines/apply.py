"""Running the formulas of methods, with known parameters, on blocks and on expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import polars as pl

from polars_norm._engines.blocks.measure import parameters_of
from polars_norm._engines.blocks.table import Block
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.columns import col, schema_of, unused_prefix
from polars_norm._engines.dtypes import as_result, is_narrow, is_wide, split
from polars_norm._math.exact import Exact, rounded
from polars_norm._math.operands import (
    PIECE,
    Array,
    V,
    is_finite,
    is_zero,
    keep,
    let,
    somewhere,
    uniform,
    where,
)
from polars_norm._methods import Affine, Method
from polars_norm._methods.base import Parameters
from polars_norm._methods.statistics import NATIVE, Statistics

Spread: TypeAlias = Callable[[Array, slice], Array]
"""Takes a value for each column and group, and returns it for some rows."""


class Link(NamedTuple):
    """One method with its parameters, for some columns.

    Each array has a row per column and a column per group, or is one number if all are the same.

    Attributes
    ----------
    listed
        Where the method applies. Elsewhere values stay as they are.
    known
        Where it has parameters. Elsewhere usable values become null.
    """

    method: Method
    columns: Sequence[str]
    parameters: Parameters[Array]
    listed: Array | bool = True
    known: Array | bool = True

    @classmethod
    def of(
        cls,
        method: Method,
        columns: Sequence[str],
        p: Parameters[Array],
        listed: Array,
        known: Array,
    ) -> Link:
        with np.errstate(all="ignore"):
            p = method._prepared(p)
        if known.all():
            return cls(method, columns, {k: uniform(x) if _is_grid(x) else x for k, x in p.items()})
        # Cells that are never used borrow a neighbour's, to stay off the rare branches.
        other = known.argmax(axis=1)[:, None]
        p = {
            name: np.where(known, x, np.take_along_axis(x, other, 1)) if _is_grid(x) else x
            for name, x in p.items()
        }
        return cls(method, columns, p, listed, known | ~listed).only(np.arange(len(columns)))

    def only(self, rows: Sequence[int] | Array) -> Link:
        """Return the link for some of its columns."""

        def pick(x: Array) -> Array:
            return uniform(x[rows]) if _is_grid(x) else x

        p = {name: pick(x) for name, x in self.parameters.items()}
        listed, known = (pick(cast(Array, x)) for x in (self.listed, self.known))
        return Link(self.method, [self.columns[i] for i in rows], p, listed, known)


def link_of(
    method: Method, names: Sequence[str], stats: Statistics[Array], dtype: pl.DataType
) -> Link:
    known = stats.n > 0
    p = parameters_of(method, stats, dtype.is_decimal())
    return Link.of(method, names, p, np.ones_like(known), known)


class Job(NamedTuple):
    """Some columns, the chain that they go through, and the names of their results."""

    links: Sequence[Link]
    inputs: Sequence[str]
    outputs: Sequence[str]


def _is_grid(x: object) -> bool:
    """Whether this is a value per column and group, and not a number or a table of knots."""
    return isinstance(x, np.ndarray) and x.ndim == 2


def run(link: Link, x: Exact[V], by_row: Callable[[Array], V] | None, inverse: bool) -> V:
    """Apply one link. `by_row` turns a value for each group into one for each row."""
    _, _, parameters, listed, known = link
    p: Parameters[V] = cast(Any, parameters)
    if by_row is not None:
        p = {name: by_row(x) if _is_grid(x) else p[name] for name, x in parameters.items()}
    if listed is True and known is True:
        return _formula(link, x, p, inverse)
    applies, has_parameters = (
        by_row(x) if by_row and isinstance(x, np.ndarray) else cast(V, x) for x in (listed, known)
    )
    y = value = x.value
    if listed is not False and known is not False:
        y = _formula(link, rounded(keep(applies & has_parameters, value), x.distance), p, inverse)
    return where(applies, where(has_parameters, y, keep(~is_finite(value), value)), value)


def _formula(link: Link, x: Exact[V], p: Parameters[V], inverse: bool) -> V:
    method, rest = link.method, x.distance
    if inverse:
        return method._inverse(x.value, p)
    if method._refusal or not is_zero(rest):  # an origin of 0 says that Float64 is enough
        kept = where(p["origin"] != 0, rest, 0.0) if "origin" in p and not is_zero(rest) else 0.0
        x = rounded(method._checked(x.value, link.columns), kept)
    return method._forward(x, p)


def on_array(
    links: Sequence[Link], x: Exact[Array], by_row: Callable[[Array], Array] | None, inverse: bool
) -> Array:
    """Apply a chain to a block of values."""
    for link in links[::-1] if inverse else links:
        x = Exact(run(link, x, by_row, inverse))
    return x.anchor


def on_expression(
    links: Sequence[Link],
    x: pl.Expr,
    dtype: pl.DataType,
    group: pl.Expr | None,
    inverse: bool,
    lenient: bool = False,
) -> pl.Expr:
    """Apply one column's chain. `group` numbers each row's group.

    If `lenient`, a value outside a method's domain gives null, and no error.
    """

    def step(link: Link, x: Exact[pl.Expr], group: pl.Expr | None) -> pl.Expr:
        if lenient and link.method._refusal:
            x = rounded(keep(~link.method._refuses(x.value), x.value), x.distance)
        by_row = None if group is None else lambda cells: pl.lit(pl.Series(cells[0])).gather(group)
        return run(link, x, by_row, inverse)

    def later_step(link: Link, y: pl.Expr, group: pl.Expr | None) -> pl.Expr:
        return step(link, Exact(y), group)

    first, *others = links[::-1] if inverse else links
    if dtype == pl.Float32 and not others and _suits_float32(first):
        return step(first, Exact(x), group)  # half the memory traffic
    y = step(first, split(x, dtype), group)
    for link in others:
        y = let(partial(later_step, link), y, group)
    return as_result(y, dtype)


def _suits_float32(link: Link) -> bool:
    """Whether Float32 arithmetic with these numbers stays within Float32's accuracy rule."""
    method, _, p, listed, known = link
    plain = listed is known is True and all(isinstance(x, float) for x in p.values())
    if not (plain and isinstance(method, Affine) and 1e-30 < p["scale"] < 1e30):
        return False
    center, scale = float(p["center"]), np.float32(p["scale"])
    if (
        p["origin"]
        or "slack" in p
        or not getattr(method, "_is_binary", True)
        or p["offset"] not in (-1, 0, 1)
    ):
        return False
    if method._has_ends and scale * (1 / scale) != 1:
        return False
    return bool(
        abs(center) <= 4 * scale or (abs(center) < 1e30 and center == np.float32(center).item())
    )


def suits_polars(methods: Iterable[Method], rows: int, columns: int) -> bool:
    """Whether to leave the arithmetic to Polars: it is quicker where that is light and long."""
    light = all(NATIVE.issuperset(method._statistics) for method in methods)
    return light and rows > PIECE and rows * columns > CHUNK


def on_long_frame(
    frame: pl.DataFrame, jobs: Iterable[Job], numbers: pl.Series | None, inverse: bool
) -> list[pl.Series]:
    """Apply chains as expressions. `numbers` has the group of each row."""
    schema, results = schema_of(frame), []
    temp = unused_prefix(schema)
    group = None if numbers is None else pl.col(temp)
    for links, inputs, outputs in jobs:
        for row, (name, output) in enumerate(zip(inputs, outputs, strict=True)):
            own = [link.only([row]) for link in links]
            results.append(
                on_expression(own, col(name), schema[name], group, inverse).alias(output)
            )
    data = frame if numbers is None else frame.hstack([numbers.alias(temp)])
    return data.lazy().select(results).collect(engine="streaming").get_columns()


def on_block(
    links: Sequence[Link], block: Block, spread: Spread | None, inverse: bool
) -> pl.Series:
    """Apply a chain to the columns of a block, and return the results laid out as they are."""
    y = results(links, block, spread, inverse)
    return block.like(y, any(link.known is not True for link in links))


def results(links: Sequence[Link], block: Block, spread: Spread | None, inverse: bool) -> Array:
    values = block.values
    exact = is_wide(block.dtype) and somewhere(links[0].parameters.get("origin", 0.0) != 0)
    rest = block.rest if exact and not inverse else 0.0

    def piece(rows: slice) -> Array:
        x = values[:, rows].astype(float, copy=False)
        lost = rest if isinstance(rest, float) else rest[:, rows]
        by_row = None if spread is None else lambda cells: spread(cells, rows)
        return on_array(links, rounded(x, lost), by_row, inverse)

    def work(rows: slice) -> None:
        y[:, rows] = piece(rows)

    length = CHUNK // len(values) if block.layout == "F" else max(PIECE // len(values), 4096)
    pieces = slices(block.shape[1], length)
    if len(pieces) == 1:
        with np.errstate(all="ignore"):
            return piece(pieces[0])
    y = np.empty(block.shape, np.float32 if is_narrow(block.dtype) else float, block.layout)
    in_threads(work, pieces, values.size)
    return y
