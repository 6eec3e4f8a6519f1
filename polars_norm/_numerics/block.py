"""The aggregates of a sample on NumPy blocks: a row of the block for each column of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_norm._numerics import np
from polars_norm._numerics.caching import cached
from polars_norm._numerics.ops import Value
from polars_norm._numerics.sample import Solver, WholeSample, interpolate, knot_positions
from polars_norm._numerics.selection import select

CHUNK = 2**17
"""Values worked on at a time, so that a second pass over them finds them in the cache."""
PIECE = 2**15
"""The same for a formula, whose intermediates have to fit as well."""


@dataclass
class BlockSample(WholeSample):
    """Aggregates of each row of a 2-D array, as arrays of one column.

    Sums and extremes take any numeric dtype, and all else Float64.
    `usable` marks the values that count, and is None if all do.
    """

    values: Any
    weights: Any = None
    anchor: Value = 0.0
    sources: Iterable[tuple[str, pl.DataType]] = ()
    usable: Any = None

    def count(self) -> Any:
        return self._count

    def mean(self) -> Any:
        return self._moments[0]

    def std(self) -> Any:
        return np.sqrt(self._moments[1])

    def min(self) -> Any:
        return self._extremes[0]

    def max(self) -> Any:
        return self._extremes[1]

    def total(self) -> Any:
        return np.einsum("ij->i", self.values)

    def witness(self) -> float:
        return 0.0  # NumPy's extremes show NaN, and for quantiles the caller masks the values

    def quantiles(self, *levels: float) -> list[Any]:
        found = self._read(np.maximum(self._length - 1, 0) * np.array([levels]))
        return [found[:, i : i + 1] for i in range(len(levels))]

    def mad(self) -> Any:
        distances = np.abs(self.values - self.quantiles(0.5)[0])
        return BlockSample(distances, usable=self.usable).quantiles(0.5)[0]

    def middle(self) -> Any:
        return self._read(np.maximum(self._length - 1, 0) // 2)

    def moment(self, order: int) -> Any:
        mean, variance = self._moments
        shrink = 1 / np.sqrt(variance)

        def powers(x: Any) -> Any:
            power = z = (x - mean) * shrink
            for bit in bin(order)[3:]:  # by squaring, which is many times faster than `**`
                power = power * power * z if bit == "1" else power * power
            return power

        if self.usable is not None or self.weights is not None:
            return self._average(powers(self.values))
        return sum(self._total(powers(x)) for x in self._chunks(self.values)) / self._count

    def knots(self, most: int) -> pl.Series:
        size = np.minimum(self._length, most)
        table = self._read(knot_positions(np.arange(size.max()), size, self._length))
        rows = [pl.Series(row[:length]) for row, length in zip(table, size.flat, strict=True)]
        return pl.Series(rows, dtype=pl.List(pl.Float64))

    def solve(self, solver: Solver, fields: Sequence[str]) -> dict[str, Any]:
        anchors = np.broadcast_to(self.anchor, self._length.shape).flat
        found = []
        for i, (row, source) in enumerate(zip(self.values, self.sources, strict=True)):
            row = row if self.usable is None else row[self.usable[i]]
            found.append(solver(row, float(anchors[i]), *source) if row.size else {})
        return {name: np.array([[row.get(name, math.nan)] for row in found]) for name in fields}

    @cached
    def _length(self) -> Any:
        if self.usable is None:
            return np.full((len(self.values), 1), self.values.shape[1])
        return self.usable.sum(axis=1, keepdims=True)

    @cached
    def _count(self) -> Any:
        return self._length.astype(float) if self.weights is None else self._total(self.weights)

    def _total(self, x: Any) -> Any:
        return (x if self.usable is None else np.where(self.usable, x, 0.0)).sum(1, keepdims=True)

    def _average(self, x: Any) -> Any:
        return self._total(x if self.weights is None else x * self.weights) / self._count

    def _chunks(self, x: Any) -> list[Any]:
        return [x[:, start : start + CHUNK] for start in range(0, x.shape[1], CHUNK)]

    @cached
    def _moments(self) -> tuple[Any, Any]:
        """The mean and the variance of each row."""
        x = self.values
        if self.weights is not None:
            mean = self._average(x)
            return mean, self._average(np.square(x - mean))
        if self.usable is not None:
            return _moments(x, self.usable, self._count)
        chunks = self._chunks(x)
        if len(chunks) == 1:
            return _moments(x)
        means, variances = (np.hstack(part) for part in zip(*map(_moments, chunks), strict=True))
        return pool(np.array([[chunk.shape[1] for chunk in chunks]]), means, variances, axis=1)

    @cached
    def _extremes(self) -> tuple[Any, Any]:
        least, most = (np.minimum, np.maximum) if self.usable is None else (np.fmin, np.fmax)
        ends = [
            (least.reduce(x, axis=1), most.reduce(x, axis=1)) for x in self._chunks(self.values)
        ]
        lows, highs = zip(*ends, strict=True)
        return least.reduce(lows, dtype=float)[:, None], most.reduce(highs, dtype=float)[:, None]

    def _read(self, positions: Any) -> Any:
        """Return the sorted values of each row at fractional positions."""
        rows, width = self.values.shape
        if rows == 1 and self.usable is None and positions.size <= 3 and width > 2 * PIECE:
            return np.array([select(self.values[0], positions[0].tolist())])
        start = np.arange(rows)[:, None] * width
        return interpolate(self._sorted, start, start + np.maximum(self._length - 1, 0), positions)

    @cached
    def _sorted(self) -> Any:
        return np.sort(self.values, axis=1).ravel()


def in_pieces(formula: Callable[..., Any], *blocks: Value) -> Any:
    """Apply an elementwise formula in pieces along the last axis. Other values pass unchanged."""
    shape = blocks[0].shape
    length = max(1, PIECE * shape[-1] // max(blocks[0].size, 1))
    if shape[-1] <= max(length, 4096):
        return formula(*blocks)
    result = np.empty(shape)
    for start in range(0, shape[-1], length):
        piece = slice(start, start + length)
        result[..., piece] = formula(*(x[..., piece] if np.ndim(x) else x for x in blocks))
    return result


def pool(counts: Any, means: Any, variances: Any, axis: int) -> tuple[Any, Any]:
    """Return the mean and the variance of parts taken together."""
    shares = counts / counts.sum(axis, keepdims=True)
    mean = (shares * means).sum(axis, keepdims=True)
    return mean, (shares * (variances + np.square(means - mean))).sum(axis, keepdims=True)


def _moments(x: Any, usable: Any = None, count: Any = None) -> tuple[Any, Any]:
    def from_sums(x: Any) -> tuple[Any, Any]:
        x, n = (x, x.shape[1]) if usable is None else (np.where(usable, x, 0.0), count)
        # `einsum` releases the GIL and, unlike `dot`, starts no BLAS threads.
        mean = np.einsum("ij->i", x)[:, None] / n
        return mean, np.einsum("ij,ij->i", x, x)[:, None] / n - mean * mean

    x = x.astype(float, copy=False)
    mean, variance = from_sums(x)
    if (mean * mean > 1e3 * variance).any():  # the subtraction cost too many digits
        correction, variance = from_sums(x - mean)
        return mean + correction, np.maximum(variance, 0.0)
    return mean, variance
