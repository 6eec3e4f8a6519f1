"""Running the formulas of methods, with known parameters, on blocks and on expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import polars as pl

from polars_norm._engines.blocks.measure import parameters_of
from polars_norm._engines.blocks.table import Block, cut_up, map_blocks
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.columns import col, schema_of, unused_prefix
from polars_norm._engines.dtypes import as_float64, as_result, is_narrow, is_wide, split
from polars_norm._math.exact import Exact, rounded
from polars_norm._math.operands import (
    PIECE,
    Array,
    V,
    is_finite,
    is_large,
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
from polars_norm._methods.statistics import NATIVE, Statistics

Spread: TypeAlias = Callable[[Array, slice], Array]
"""Takes a value for each column and group, and returns it for some rows."""

_SHORT = 2**13
"""On columns, or chunks of them, that are shorter than this, NumPy is quicker than a query."""
_STREAMED = 2**19
"""Longer columns leave the cache between operations, unless they are streamed."""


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

    if dtype == pl.Float32 and (narrow := in_float32(links, inverse)):
        return step(narrow, Exact(x), group)  # half the memory traffic
    first, *others = links[::-1] if inverse else links
    exact = _needs_rest(first, inverse)
    y = step(first, split(x, dtype) if exact else Exact(as_float64(x, dtype)), group)
    for link in others:
        y = let(partial(later_step, link), y, group)
    return as_result(y, dtype)


def _needs_rest(link: Link, inverse: bool) -> bool:
    return not inverse and somewhere(link.parameters.get("origin", 0.0) != 0)


def in_float32(links: Sequence[Link], inverse: bool) -> Link | None:
    """Return a chain for Float32 arithmetic, if that stays within Float32's accuracy rule."""
    link = links[0]
    method, _, p, listed, known = link
    if len(links) > 1 or not (listed is known is True and isinstance(method, Affine)):
        return None
    center, scale, offset = p["center"], p["scale"], p["offset"]
    ordinary = (
        (scale > 1e-30)
        & (scale < 1e30)
        & (abs(center) < 1e30)
        & ((abs(offset) == 1) | (offset == 0))
    )
    if not (method._is_plain(p) and surely(ordinary)):
        return None
    near = (abs(center) <= 4 * scale) | inverse
    if not (surely(near) or np.all(near | (np.float64(center) == np.float32(center)))):
        return None
    arrays = {name: x.astype(np.float32) for name, x in p.items() if _is_grid(x)}
    return link._replace(parameters=p | {"scale": cast(Array, np.float32(scale))} | arrays)


def on_frame(
    frame: pl.DataFrame, jobs: Sequence[Job], numbers: pl.Series | None, inverse: bool
) -> list[pl.Series]:
    """Apply chains to plain columns. `numbers` has the group of each row."""
    methods = (link.method for job in jobs for link in job.links)
    if jobs and suits_polars(methods, frame.get_column(jobs[0].inputs[0])):
        return with_polars(frame, jobs, numbers, inverse)
    return [y for job in jobs for y in _with_numpy(frame, job, numbers, inverse)]


def suits_polars(methods: Iterable[Method], column: pl.Series) -> bool:
    """Whether to leave the arithmetic to Polars: it is quicker where that is light and long."""
    long = column.len() > _SHORT * min(column.n_chunks(), _STREAMED // _SHORT)
    return long and _is_light(methods)


def _is_light(methods: Iterable[Method]) -> bool:
    return all(NATIVE.issuperset(method._statistics) for method in methods)


def with_polars(
    frame: pl.DataFrame, jobs: Iterable[Job], numbers: pl.Series | None, inverse: bool
) -> list[pl.Series]:
    schema, results = schema_of(frame), []
    temp = unused_prefix(schema)
    group = None if numbers is None else pl.col(temp)
    for links, inputs, outputs in jobs:
        for name, output, *own in zip(inputs, outputs, *map(Link.each, links), strict=True):
            y = on_expression(own, col(name), schema[name], group, inverse)
            results.append(y.alias(output))
    data = frame if numbers is None else frame.hstack([numbers.alias(temp)])
    if frame.height > _STREAMED:
        return data.lazy().select(results).collect(engine="streaming").get_columns()
    return data.select(results).get_columns()


def _with_numpy(
    frame: pl.DataFrame, job: Job, numbers: pl.Series | None, inverse: bool
) -> list[pl.Series]:
    group = None if numbers is None else numbers.to_numpy().astype(np.intp)
    spread = None if group is None else lambda cells, rows: cells.take(group[rows], axis=1)

    def work(block: Block) -> list[pl.Series]:
        if len(block.places) == len(job.inputs):
            return cut_up(on_block(job.links, block, spread, inverse), job.outputs)
        links = [link.only(block.places) for link in job.links]
        outputs = [job.outputs[i] for i in block.places]
        return cut_up(on_block(links, block, spread, inverse), outputs)

    schema = schema_of(frame)
    parts = map_blocks(work, frame, {name: schema[name] for name in job.inputs})
    return [y for part in parts for y in part]


def on_block(
    links: Sequence[Link], block: Block, spread: Spread | None, inverse: bool
) -> pl.Series:
    """Apply a chain to the columns of a block, and return the results laid out as they are."""
    y = results(links, block, spread, inverse)
    return block.like(y, any(link.known is not True for link in links))


def results(links: Sequence[Link], block: Block, spread: Spread | None, inverse: bool) -> Array:
    values = block.values
    rest = block.rest if is_wide(block.dtype) and _needs_rest(links[0], inverse) else 0.0
    narrow = values.dtype == np.float32 and is_large(values) and in_float32(links, inverse)
    links = [narrow] if narrow else links

    def piece(rows: slice) -> Array:
        x = values[:, rows].astype(np.float32 if narrow else float, copy=False)
        lost = rest if isinstance(rest, float) else rest[:, rows]
        by_row = None if spread is None else lambda cells: spread(cells, rows)
        return on_array(links, rounded(x, lost), by_row, inverse)

    def work(rows: slice) -> None:
        y[:, rows] = piece(rows)

    # Threads wait for each other between NumPy's calls, so light formulas take larger pieces.
    size = 2 * CHUNK if _is_light(link.method for link in links) else PIECE
    length = max(size // len(values), 1 if block.layout == "F" else 4096)
    pieces = slices(block.shape[1], length)
    if len(pieces) == 1:
        with np.errstate(all="ignore"):
            return piece(pieces[0])
    y = np.empty(block.shape, np.float32 if is_narrow(block.dtype) else float, block.layout)
    in_threads(work, pieces, values.size)
    return y
