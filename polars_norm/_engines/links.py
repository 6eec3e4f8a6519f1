"""Methods with known parameters, and running a chain of them on arrays or expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from polars_norm._engines.blocks.measure import parameters_of
from polars_norm._engines.dtypes import as_float64, as_result, split
from polars_norm._math.exact import Exact, rounded
from polars_norm._math.operands import (
    Array,
    V,
    is_finite,
    is_zero,
    keep,
    let,
    somewhere,
    surely,
    uniform,
    where,
)
from polars_norm._methods import Affine, Method
from polars_norm._methods.base import Parameters
from polars_norm._methods.statistics import Statistics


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

    def each(self) -> Iterator[Link]:
        """Yield the link for each of its columns."""
        grids = {name: x for name, x in self.parameters.items() if _is_grid(x)}
        if self.listed is self.known is True and all(x.shape[1] == 1 for x in grids.values()):
            for i, column in enumerate(self.columns):  # many times quicker than indexing
                numbers = {name: x.item(i) for name, x in grids.items()}
                yield Link(self.method, [column], self.parameters | numbers)
        else:
            yield from (self.only([i]) for i in range(len(self.columns)))


def link_of(
    method: Method, names: Sequence[str], stats: Statistics[Array], dtype: pl.DataType
) -> Link:
    known = stats.n > 0
    p = parameters_of(method, stats, dtype.is_decimal())
    return Link.of(method, names, p, np.ones_like(known), known)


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

    if dtype == pl.Float32 and (narrow := in_float32(links, inverse)):
        return step(narrow, Exact(x), group)  # half the memory traffic
    first, *others = links[::-1] if inverse else links
    exact = needs_rest(first, inverse)
    y = step(first, split(x, dtype) if exact else Exact(as_float64(x, dtype)), group)
    for link in others:
        y = let(partial(later_step, link), y, group)
    return as_result(y, dtype)


def needs_rest(link: Link, inverse: bool) -> bool:
    """Whether the link reads the digits that Float64 cannot hold."""
    return not inverse and somewhere(link.parameters.get("origin", 0.0) != 0)


def in_float32(links: Sequence[Link], inverse: bool) -> Link | None:
    """Return a chain for Float32 arithmetic, if that stays within Float32's accuracy rule."""
    link = links[0]
    method, _, p, listed, known = link
    if len(links) > 1 or not (listed is known is True and isinstance(method, Affine)):
        return None
    center, scale, offset = p["center"], p["scale"], p["offset"]
    in_range = (scale > 1e-30) & (scale < 1e30) & (abs(center) < 1e30)
    if not (method._is_plain(p) and surely(in_range & ((offset == 0) | (abs(offset) == 1)))):
        return None
    # Rounding the centre must cost little of a spread, or nothing.
    near = (abs(center) <= 4 * scale) | inverse
    if not (surely(near) or np.all(near | (np.float64(center) == np.float32(center)))):
        return None
    arrays = {name: x.astype(np.float32) for name, x in p.items() if _is_grid(x)}
    return link._replace(parameters=p | {"scale": cast(Array, np.float32(scale))} | arrays)
