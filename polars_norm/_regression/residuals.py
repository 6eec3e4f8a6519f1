"""Residuals of many columns on the same predictors, with fixed effects, weights and groups.

The fixed effect with the most levels is taken out by centring within its levels, which by the
Frisch-Waugh-Lovell theorem changes no residual. Only the others need columns of their own.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_norm._engines import bridge
from polars_norm._engines.blocks.groups import Groups, Piece
from polars_norm._engines.blocks.measure import weights_of
from polars_norm._engines.blocks.table import block_of
from polars_norm._engines.blocks.threads import CHUNK, in_threads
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
        self.group, self.cell, self.order = groups.numbers, groups.numbers, groups.order
        if effects:
            self.cell = Groups.of([pl.Series(groups.numbers), effects[0]], frame.height).numbers
            self.order = np.argsort(groups.numbers * frame.height + self.cell, kind="stable")
        self.levels = [Groups.of([effect], frame.height).numbers for effect in effects[1:]]
        self.weights = weights_of(frame, weights)
        numbers = [block_of(frame[name]) for name in on if frame[name].dtype.is_numeric()]
        self.predictors = [block.exact() for block in numbers]
        self.precisions = [
            precision(b.dtype, x.anchor[0]) for b, x in zip(numbers, self.predictors, strict=True)
        ]
        self.complete = np.ones(frame.height, bool)
        for x in self.predictors:
            self.complete &= np.isfinite(x.anchor[0])

    def residuals(self, columns: list[pl.Series]) -> list[pl.Series]:
        blocks = list(map(block_of, columns))
        values, alike = [block.exact() for block in blocks], dict[bytes, list[int]]()
        usable = [np.isfinite(x.anchor[0]) for x in values]
        for i, mask in enumerate(usable):  # columns with the same gaps share a factorization
            alike.setdefault(np.packbits(mask).tobytes(), []).append(i)
        results = np.empty((len(columns), self.complete.size))
        for same in alike.values():
            mask = usable[same[0]] & self.complete
            rows = np.arange(mask.size) if self.order is None else self.order
            if not mask.all():
                rows = rows[mask[rows]]
                for i in same:  # infinities stay, and the rest is null
                    results[i] = np.where(usable[i], np.nan, values[i].anchor[0])
            self._solve(rows, [values[i] for i in same], [results[i] for i in same])
        return [block.like(y[None], gaps=True) for block, y in zip(blocks, results, strict=True)]

    def _solve(self, rows: Array, responses: list[Exact[Array]], results: list[Array]) -> None:
        """Work through whole groups, about as many at a time as fit the cache."""
        starts = _starts(self.group[rows])
        edges = np.unique(
            starts[starts.searchsorted(np.arange(0, rows.size, CHUNK // 4), "right") - 1]
        )

        def work(own: Array) -> None:
            space = _Space(self, own)
            for x, result in zip(responses, results, strict=True):
                y, unit = space.centred(cut(x, space.take))
                result[space.rows] = (space.remainder(y) * space.groups.spread(unit))[0]

        in_threads(work, np.split(rows, edges[1:]) if rows.size else [], rows.size * len(responses))


def _starts(numbers: Array) -> Array:
    return np.append(0, np.flatnonzero(numbers[1:] != numbers[:-1]) + 1)


class _Space:
    """An orthonormal basis of the centred predictors, in each of some groups, by Gram-Schmidt."""

    def __init__(self, model: _Model, rows: Array) -> None:
        in_turn = model.order is None and rows[-1] - rows[0] == rows.size - 1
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

    def centred(self, x: Exact[Array]) -> tuple[Array, Array]:
        """Return values less their cell's mean, and the unit that each group's are in."""
        cells, groups = self.cells, self.groups
        first = cells.starts
        if self.weights is not None:  # a row that does not count may lie anywhere
            places = np.where(self.weights > 0, np.arange(self.weights.size), self.weights.size - 1)
            first = cells.reduce(np.minimum, places)[0]
        # One of the values comes off exactly, and then the mean is small.
        d = x.anchor - cells.spread(x.anchor[:, first])
        if not is_zero(x.distance):
            d += x.distance - cells.spread(x.distance[:, first])
        size = np.maximum(groups.reduce(np.maximum, d), -groups.reduce(np.minimum, d))
        unit = np.where((size > 1e100) | (size < 1e-100), zero_to_one(size), 1.0)
        d = d if (unit == 1).all() else d / groups.spread(unit)
        d -= cells.spread(cells.reduce(np.add, self._weighted(d)) / self.totals)
        return d, unit

    def remainder(self, y: Array) -> Array:
        """Take away, in place, what the basis explains."""
        for q in self.basis:
            y -= q * self.groups.spread(self._dot(q, y))
        return y

    def _add(self, x: Exact[Array], rounding: float) -> None:
        """Extend the basis, except in groups where only rounding error is left of the predictor."""
        d, unit = self.centred(x)
        d = d if self.weights is None else np.nan_to_num(d)  # where a cell has no weight
        raw = x.anchor / self.groups.spread(unit)
        noise = 2.0**-47 * np.sqrt(self._dot(d, d)) + 2 * rounding * np.sqrt(self._dot(raw, raw))
        for q, inherited in zip(self.basis, self.noises, strict=True):
            noise += abs(self._dot(q, d)) * inherited
        d = self.remainder(self.remainder(d))  # once more removes what rounding left
        length = np.sqrt(self._dot(d, d))
        inverse = np.where(length > noise, 1 / length, 0.0)
        self.basis.append(d * self.groups.spread(inverse))
        self.noises.append(noise * inverse)

    def _weighted(self, x: Array) -> Array:
        return x if self.weights is None else np.where(self.weights > 0, x * self.weights, 0.0)

    def _dot(self, x: Array, y: Array) -> Array:
        return self.groups.dot(x, self._weighted(y))


def _runs(numbers: Array) -> Piece:
    starts = _starts(numbers)
    return Piece(slice(None), None, slice(None), starts, np.diff(starts, append=numbers.size))
