"""Residuals of many columns on the same predictors, with fixed effects, weights and groups.

The fixed effect with the most levels is taken out by centring within its levels, which by the
Frisch-Waugh-Lovell theorem changes no residual. Only the others need columns of their own.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_norm._engines import bridge
from polars_norm._engines.blocks.groups import Groups, Piece, gather
from polars_norm._engines.blocks.measure import weights_of
from polars_norm._engines.blocks.table import Block, block_of
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.columns import (
    By,
    Frame,
    Schema,
    choose,
    key_names,
    output_names,
    schema_of,
    weight_names,
    with_series,
)
from polars_norm._engines.dtypes import result_dtype
from polars_norm._math.exact import Exact, cut
from polars_norm._math.operands import Array, is_zero, zero_to_one
from polars_norm._methods import Columns, options
from polars_norm._methods.base import Selection, flatten
from polars_norm._regression.design import precision

_EFFECTS = (pl.String, pl.Categorical, pl.Enum, pl.Boolean)
_LARGE = 200
"""From this many rows in a group on, a product of matrices for each group is quicker."""
_MOST_CELLS = 2**29
"""The values, in one group, that the columns for further fixed effects may have."""


def residualize(
    frame: Frame, columns: Selection, on: Columns, weights: str | None, by: By, suffix: str
) -> Frame:
    schema: Schema = schema_of(frame)
    keys, weighted = key_names(by, schema), weight_names(options.column("weights", weights), schema)
    wanted = list(flatten([on]))
    # A selector skips the keys, the weights and the columns that are named as responses.
    skipped = set(keys + weighted + [item for item in columns or () if isinstance(item, str)])
    skipped -= {item for item in wanted if isinstance(item, str)}
    predictors = [name for name in key_names(wanted, schema, "on") if name not in skipped]
    for name in predictors:
        if not (schema[name].is_numeric() or isinstance(schema[name], _EFFECTS)):
            raise TypeError(
                f"predictor `{name}` is {schema[name]}; cast it to a number for a slope, or to "
                "String for a fixed effect"
            )
    chosen = choose(columns, schema, keys + weighted + predictors)
    outputs: dict[str, str] = dict(zip(chosen, output_names(chosen, suffix, schema), strict=True))

    def compute(rows: pl.DataFrame, names: Sequence[str]) -> list[pl.Series]:
        found = _Model(rows, predictors, keys, weights).residuals([rows[name] for name in names])
        return [y.alias(outputs[name]) for y, name in zip(found, names, strict=True)]

    if isinstance(frame, pl.DataFrame):
        return with_series(frame, compute(frame, list(chosen)))
    return bridge.with_columns(
        frame,
        list(chosen),
        keys + weighted + predictors,
        lambda names: {outputs[name]: result_dtype(chosen[name]) for name in names},
        compute,
    )


class _Model:
    """The predictors, with the rows in order of group and, within that, of the absorbed level."""

    def __init__(
        self, frame: pl.DataFrame, on: list[str], by: list[str], weights: str | None
    ) -> None:
        effects = [frame[name] for name in on if not frame[name].dtype.is_numeric()]
        effects.sort(key=lambda effect: -effect.alias("x").n_unique())
        groups = Groups.of([frame[name] for name in by], frame.height)
        self.order = groups.order
        self.group = self.cell = Groups(groups.sizes).numbers
        if effects:
            cells = Groups.of([pl.Series(groups.numbers), effects[0]], frame.height).numbers
            self.order = np.argsort(groups.numbers * frame.height + cells, kind="stable")
            self.cell = cells[self.order]
        self.levels = [self._arranged(Groups.of([e], frame.height).numbers) for e in effects[1:]]
        given = weights_of(frame, weights)
        self.weights = None if given is None else self._arranged(given)
        numbers = [block_of(frame[name]) for name in on if frame[name].dtype.is_numeric()]
        self.predictors, usable = self._read(numbers)
        self.precisions = [precision(block.dtype, block.exact().anchor[0]) for block in numbers]
        self.complete = np.all([np.ones(frame.height, bool), *usable], axis=0)

    def _arranged(self, x: Array) -> Array:
        return x if self.order is None else gather(x, self.order)

    def _read(self, blocks: list[Block]) -> tuple[list[Exact[Array]], list[Array]]:
        size = len(blocks) * self.group.size
        values = in_threads(lambda block: cut(block.exact(), self._arranged), blocks, size)
        return values, in_threads(lambda x: np.isfinite(x.anchor[0]), values, size)

    def residuals(self, columns: list[pl.Series]) -> list[pl.Series]:
        blocks = list(map(block_of, columns))
        (values, usable), alike = self._read(blocks), dict[bytes, list[int]]()
        for i, mask in enumerate(usable):  # columns with the same gaps share a factorization
            alike.setdefault(np.packbits(mask).tobytes(), []).append(i)
        # An arranged copy is ours to overwrite, which spares fresh memory.
        results = [np.empty(self.group.size) if self.order is None else x.anchor[0] for x in values]
        for same in alike.values():
            mask = usable[same[0]] & self.complete
            self._solve(np.flatnonzero(mask), [values[i] for i in same], [results[i] for i in same])
            for i in same if not mask.all() else ():  # infinities stay, and the rest is null
                results[i][~mask] = np.where(usable[i], np.nan, values[i].anchor[0])[~mask]
        if self.order is not None:
            back = np.empty_like(self.order)
            back[self.order] = np.arange(back.size)
            results = in_threads(lambda y: gather(y, back), results, len(results) * back.size)
        gaps = self.weights is not None or not self.complete.all()
        return [block.like(y[None], gaps) for block, y in zip(blocks, results, strict=True)]

    def _solve(self, rows: Array, responses: list[Exact[Array]], results: list[Array]) -> None:
        """Work through whole groups, about as many at a time as fit the cache."""
        starts = _starts(self.group[rows])
        edges = starts[starts.searchsorted(np.arange(0, rows.size, CHUNK // 2), "right") - 1]

        def work(own: Array) -> None:
            space = _Space(self, own)
            for part in slices(len(responses), 8 * CHUNK // own.size):
                y = np.empty((part.stop - part.start, own.size))
                for row, x in zip(y, responses[part], strict=True):
                    space.centre(cut(x, space.take), row[None])
                for result, row in zip(results[part], space.remainder(y), strict=True):
                    result[space.rows] = row

        pieces = np.split(rows, np.unique(edges)[1:]) if rows.size else []
        in_threads(work, pieces, rows.size * len(responses))


def _starts(numbers: Array) -> Array:
    return np.append(0, np.flatnonzero(numbers[1:] != numbers[:-1]) + 1)


class _Space:
    """An orthonormal basis of the centred predictors, in each of some groups, by Gram-Schmidt."""

    def __init__(self, model: _Model, rows: Array) -> None:
        in_turn = rows[-1] - rows[0] == rows.size - 1
        self.rows = slice(rows[0], rows[-1] + 1) if in_turn else rows
        self.groups, self.cells = (
            _runs(numbers[self.rows]) for numbers in (model.group, model.cell)
        )
        self.weights = None if model.weights is None else self.take(model.weights)
        self.totals = (
            self.cells.sizes if self.weights is None else self.cells.reduce(np.add, self.weights)
        )
        self.basis: list[Array] = []
        self.noises: list[Array] = []
        for x, rounding in zip(model.predictors, model.precisions, strict=True):
            self._add(cut(x, self.take), rounding)
        for numbers in model.levels:
            own = numbers[self.rows]
            present = np.unique(own)
            if present.size * rows.size > _MOST_CELLS:
                raise ValueError(
                    f"a second fixed effect has {present.size:,} levels in {rows.size:,} rows, and "
                    "only one may be that large; combine the two into one, or use `by`"
                )
            for level in present[1:]:
                self._add(Exact((own == level)[None].astype(float)), 0.0)

    def take(self, x: Array) -> Array:
        return x[:, self.rows] if isinstance(self.rows, slice) else x.take(self.rows, axis=1)

    def centre(self, x: Exact[Array], into: Array) -> Array:
        """Write the values less their cell's mean."""
        cells, first = self.cells, self.cells.starts
        if self.weights is not None:  # a row that does not count may lie anywhere
            places = np.where(self.weights > 0, np.arange(self.weights.size), self.weights.size - 1)
            first = cells.reduce(np.minimum, places)[0]
        # One of the values comes off exactly, and then the mean is small.
        np.subtract(x.anchor, cells.spread(x.anchor[:, first]), out=into)
        if not is_zero(x.distance):
            into += x.distance - cells.spread(x.distance[:, first])
        into -= cells.spread(cells.reduce(np.add, self._weighted(into)) / self.totals)
        return into

    def remainder(self, y: Array) -> Array:
        """Take away, in place, what the basis explains."""
        groups = self.groups
        if self.basis and len(y) > 1 and y.shape[1] > _LARGE * groups.starts.size:
            basis, weighted = np.vstack(self.basis), self._weighted(y)
            for start, stop in zip(groups.starts, groups.starts + groups.sizes, strict=True):
                q = basis[:, start:stop]
                y[:, start:stop] -= (weighted[:, start:stop] @ q.T) @ q
            return y
        for q in self.basis:
            y -= q * groups.spread(self._dot(y, np.broadcast_to(q, y.shape)))
        return y

    def _add(self, x: Exact[Array], rounding: float) -> None:
        """Extend the basis, except in groups where only rounding error is left of the predictor."""
        d = self.centre(x, np.empty(x.anchor.shape))
        d = d if self.weights is None else np.nan_to_num(d)  # where a cell has no weight
        unit = zero_to_one(self.groups.reduce(np.maximum, abs(d)))
        d /= self.groups.spread(unit)
        raw = x.anchor / self.groups.spread(unit)
        before = np.sqrt(self._dot(d, d))
        noise = 2.0**-47 * before + 2 * rounding * np.sqrt(self._dot(raw, raw))
        for q, inherited in zip(self.basis, self.noises, strict=True):
            share = self._dot(q, d)
            d -= q * self.groups.spread(share)
            noise += abs(share) * inherited
        length = np.sqrt(self._dot(d, d))
        if (length < before / 2).any():  # much cancelled, so take away what rounding left
            length = np.sqrt(self._dot(self.remainder(d), d))
        inverse = np.where(length > noise, 1 / length, 0.0)
        self.basis.append(d * self.groups.spread(inverse))
        self.noises.append(noise * inverse)

    def _weighted(self, x: Array) -> Array:
        return x if self.weights is None else np.where(self.weights > 0, x * self.weights, 0.0)

    def _dot(self, x: Array, y: Array) -> Array:
        return self.groups.dot(self._weighted(x), y)


def _runs(numbers: Array) -> Piece:
    starts = _starts(numbers)
    return Piece(slice(None), None, slice(None), starts, np.diff(starts, append=numbers.size))
