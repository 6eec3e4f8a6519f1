"""Statistics of a DataFrame, taken on NumPy blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import polars as pl

from polars_norm._methods import Estimator
from polars_norm._numerics import np
from polars_norm._numerics.block import CHUNK, BlockSample
from polars_norm._numerics.conditioning import conclude, condition, conditioned, trusted
from polars_norm._numerics.number import Number, is_wide
from polars_norm._numerics.ops import Record, Value, is_zero, uniform
from polars_norm._scopes import passes
from polars_norm._scopes.columns import frame_of, numbered_names
from polars_norm._scopes.table import SHORT, Table, is_float64, to_block


@dataclass
class _Block:
    """Samples of equal length, one to a row: columns, or the groups of columns."""

    values: Any
    rest: Callable[[], Any]
    weights: Any
    source: Any
    """The place in the table of each row's column."""
    usable: Any = None

    def select(self, cut: Callable[[Any], Any], source: Any) -> _Block:
        """Return the block that results from cutting each of its arrays in the same way."""

        def each(x: Value) -> Value:
            return x if x is None or is_zero(x) else cut(x)

        parts = each(self.values), lambda: each(self.rest()), each(self.weights)
        return _Block(*parts, source, each(self.usable))

    def rows(self, which: Any) -> _Block:
        return self.select(lambda x: x[which], self.source[which])

    def groups(self, members: Any) -> _Block:
        """Return a row per column and group. Members past the end of the data are padding."""

        def cut(x: Any) -> Any:
            if members[0, -1] == x.shape[1]:
                x = np.column_stack([x, np.full(len(x), np.nan)])
            return x.take(members, axis=1, mode="clip").reshape(-1, members.shape[1])

        return self.select(cut, self.source.repeat(len(members)))

    def masked(self) -> _Block:
        """Return the block with only usable values counted."""
        usable = passes.usable(self.values, self.weights)
        if usable.all():
            return self
        if len(usable) == 1 and usable.any():  # a lone sample can drop the others
            mask = pl.Series(usable[0])
            return self.select(lambda x: pl.Series(x[0]).filter(mask).to_numpy()[None], self.source)
        return replace(self, values=np.where(usable, self.values, np.nan), usable=usable)


class Grouping:
    """The rows of each group, arranged so that groups of one size form a rectangle."""

    def __init__(self, keys: list[pl.Series]) -> None:
        plain = numbered_names(keys)
        members = plain.with_row_index("rows").group_by(plain.columns).agg("rows")
        sizes = members["rows"].list.len().to_numpy()
        order = sizes.argsort()
        members, self.sizes = members[order], sizes[order].astype(np.intp)
        self.groups = frame_of(members[str(i)].alias(key.name) for i, key in enumerate(keys))
        self.rows = members["rows"].explode(empty_as_null=False).to_numpy().astype(np.intp)

    def numbers(self) -> pl.Series:
        """Return the number of each row's group."""
        numbers = np.empty(self.rows.size, np.uint32)
        numbers[self.rows] = np.arange(self.sizes.size, dtype=np.uint32).repeat(self.sizes)
        return pl.Series(numbers)

    def rectangles(self, columns: int) -> list[Any]:
        """Return the members of the groups in order, with a row for each group."""
        sizes, rows = self.sizes, self.rows
        if sizes.size * sizes[-1] * columns <= CHUNK:  # padding is cheaper than many small calls
            members = np.full((sizes.size, sizes[-1]), rows.size)
            members[np.arange(sizes[-1]) < sizes[:, None]] = rows
            return [members]
        kinds, counts = np.unique(sizes, return_counts=True)
        parts = np.split(rows, (kinds * counts).cumsum()[:-1])
        return [part.reshape(-1, size) for part, size in zip(parts, kinds, strict=True)]


def measure(table: Table, method: Estimator, grouping: Grouping | None) -> Record:
    """Return each statistic of a table with rows, with a row per column and a column per group."""
    weights = None
    if method.weights is not None:
        weights = passes.checked_weights(to_block([table.frame[method.weights]]), method.weights)
    places = np.arange(len(table.names))
    rectangles = (
        [] if grouping is None else grouping.rectangles(min(places.size, CHUNK // table.rows + 1))
    )
    facts = {"wide": table.flags(is_wide), "float64": table.flags(is_float64)}

    def work(batch: slice) -> Record:
        source = places[batch]
        alone = not rectangles and weights is None and table.rows > SHORT and source.size == 1
        if alone and (stats := _shortcut(method, table.series[source[0]])):
            return stats
        values = table.block(batch)
        shared = None if weights is None else np.broadcast_to(weights, values.shape)
        block = _Block(values, cache(lambda: table.rest(batch, values)), shared, source)
        if not rectangles:
            return _measure(method, block, table, facts)
        parts = [_measure(method, block.groups(members), table, facts) for members in rectangles]
        counts = np.array([source.size * len(members) for members in rectangles])
        cells = np.split(np.arange(counts.sum()), counts.cumsum()[:-1])
        return take_cells(stack(parts), np.hstack([c.reshape(source.size, -1) for c in cells]))

    return stack(table.map(work))


def _shortcut(method: Estimator, column: pl.Series) -> Record | None:
    """Return the statistics of a long column, if there is a cheaper way than masking a copy."""
    name, column = column.name, column.alias("x")

    def of(part: pl.Series) -> Record:
        return measure(Table(part.alias(name).to_frame(), {name: part.dtype}), method, None)

    if column.has_nulls():
        return of(column.drop_nulls()) if column.count() else None
    if not method.streams or column.dtype in (pl.Decimal, pl.Int128, pl.UInt128):
        return None
    if column[0] == column[-1] and math.isfinite(column[0]) and column.nan_max() == column.min():
        single = of(column[:1])  # a constant
        return single | {"n": single["n"] * column.len()}
    if column.dtype == pl.Float64:
        return None
    stats = passes.quick(method, BlockSample(column.to_numpy()[None]))
    return stats | passes.TRUSTED if trusted(stats, is_wide(column.dtype)).all() else None


def _measure(method: Estimator, block: _Block, table: Table, facts: Record) -> Record:
    if not passes.has_quick(method):
        return _careful(method, block.masked(), table, facts)
    # Sums and extremes show for themselves whether anything needs masking.
    sample = BlockSample(block.values)
    stats = passes.quick(method, sample) if method.streams else {}
    if not np.isfinite(sum(stats.values()) if stats else sample.total()).all():
        block, stats = block.masked(), {}
    stats = stats or passes.quick(method, BlockSample(block.values, usable=block.usable))
    sound = trusted(stats, _fact(facts["wide"], block))
    stats |= passes.TRUSTED
    if sound.all():
        return stats
    if not sound.any():
        return _careful(method, block, table, facts)
    doubtful = np.flatnonzero(~sound)
    return patch(stats, _careful(method, block.rows(doubtful), table, facts), doubtful)


def _careful(method: Estimator, block: _Block, table: Table, facts: Record) -> Record:
    wide = _fact(facts["wide"], block)
    first = BlockSample(block.values, block.weights, usable=block.usable)
    frame = condition(passes.bounds(method, first), wide, method.averages)
    rest = block.rest() if np.any(wide & (frame["anchor"] != 0)) else 0.0
    values = conditioned(Number(block.values, rest), {k: uniform(x) for k, x in frame.items()})
    sources = ((table.names[i], table.dtypes[i]) for i in block.source)
    second = BlockSample(values, block.weights, frame["anchor"], sources, block.usable)
    if values is block.values:
        vars(second).update(vars(first) | vars(second))  # what is known need not be found again
    stats = passes.careful(method, second) | frame
    return conclude(stats, _fact(facts["float64"], block))


def _fact(flags: Any, block: _Block) -> Any:
    return flags if isinstance(flags, bool) else flags[block.source]


def _filled(name: str, shape: tuple[int, ...], stats: Record) -> Any:
    return np.full(shape, stats.get(name, np.nan))


def patch(stats: Record, again: Record, cells: Any) -> Record:
    """Return the quick statistics, with the careful ones in the doubtful cells."""
    patched = {name: _filled(name, stats["n"].shape, stats) for name in again}
    for name, values in patched.items():
        values[cells] = again[name]
    return patched


def stack(parts: Sequence[Record]) -> Record:
    """Join statistics end to end."""
    if len(parts) == 1:
        return parts[0]
    stacked = {}
    shapes = [next(iter(part.values())).shape for part in parts]
    for name in {name: None for part in parts for name in part}:
        first = parts[0].get(name)
        if isinstance(first, pl.Series):
            stacked[name] = pl.concat([part[name] for part in parts])
        elif isinstance(first, dict):
            stacked[name] = stack([part[name] for part in parts])
        elif all(part.get(name) is first for part in parts):  # one of `TRUSTED`
            stacked[name] = first
        else:
            stacked[name] = np.vstack(
                [_filled(name, *pair) for pair in zip(shapes, parts, strict=True)]
            )
    return stacked


def take_cells(stats: Record, cells: Any) -> Record:
    """Return the statistics at these flat positions."""

    def take(x: Value) -> Value:
        if isinstance(x, pl.Series):
            return x.gather(cells.ravel())
        if isinstance(x, dict):
            return take_cells(x, cells)
        return x.take(cells) if isinstance(x, np.ndarray) else x

    return {name: take(x) for name, x in stats.items()}
