"""The statistics that come from sums and extremes: a quick pass, a check, and careful passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from polars_norm._engines.blocks.groups import Groups, Piece
from polars_norm._engines.blocks.threads import in_threads
from polars_norm._math.exact import EXACT_INTEGERS, ONE_FLOAT, Exact, cut, two_sum
from polars_norm._math.operands import Array, constant, is_zero
from polars_norm._methods.statistics import EXTREMES, MOMENTS, Statistics

_SUMS, _ENDS = ("sum", "powers"), ("min", "max")
_JOIN: dict[str, np.ufunc] = {"min": np.fmin, "max": np.fmax}
_CANCELS = 1e3
"""The largest mean² / variance at which the sum of squares keeps enough digits."""


@dataclass
class Sample:
    """The values of a block in their groups. Those that are not finite are left out.

    Attributes
    ----------
    rest
        Returns what the values lose in Float64. It is None for a dtype that loses nothing.
    weights
        Finite and not negative. A value of weight 0 is left out.
    """

    values: Array
    groups: Groups
    rest: Callable[[], Array | float] | None = None
    weights: Array | None = None
    has_gaps: bool = False

    def totals(
        self,
        names: Collection[str],
        center: Exact[Array] | None = None,
        unit: Array | None = None,
        order: int = 2,
    ) -> dict[str, Array]:
        """Return `n`, and the named reductions of `(x - center) / unit` for each group."""
        rest = 0.0 if center is None or self.rest is None else self.rest()
        zeros = np.zeros((len(self.values), 1))

        def work(piece: Piece) -> dict[str, Array]:
            x = raw = piece.take(self.values)
            if center is not None:
                here = cut(center, piece.spread)
                lost = rest if isinstance(rest, float) else piece.take(rest) * (here.anchor != 0)
                x = Exact(raw, lost) - here
            if unit is not None:
                x = x / piece.spread(unit)
            if self.weights is None and not self.has_gaps:
                found = _reduce(piece, x, None, None, names, order)
                # Sums and extremes show for themselves whether anything needs masking.
                if all(math.isfinite(total.sum()) for total in found.values()):
                    return found | {"n": piece.sizes + zeros}
                self.has_gaps = True
            usable = np.isfinite(raw)
            if self.weights is None:
                counts = piece.reduce(np.add, usable.astype(np.int32)).astype(float)
                return _reduce(piece, x, usable, None, names, order) | {"n": counts}
            weights = piece.take(self.weights) * usable
            found = _reduce(piece, x, weights > 0, weights, names, order)
            return found | {"n": piece.reduce(np.add, weights)}

        pieces = self.groups.pieces(len(self.values) if self.values.flags.f_contiguous else 1)
        if len(pieces) == 1 and pieces[0].sizes.size == self.groups.count:
            return work(pieces[0])
        parts = in_threads(work, pieces, self.values.size)
        if self.groups.count == 1 and parts:
            return {k: _JOIN.get(k, np.add).reduce([part[k] for part in parts]) for k in parts[0]}
        shape = len(self.values), self.groups.count
        totals = {name: np.full(shape, np.nan if name in _JOIN else 0.0) for name in (*names, "n")}
        for piece, found in zip(pieces, parts, strict=True):
            for name, total in totals.items():
                join = _JOIN.get(name, np.add)
                total[:, piece.groups] = join(total[:, piece.groups], found[name])
        return totals


def _reduce(
    piece: Piece,
    x: Array,
    usable: Array | None,
    weights: Array | None,
    names: Collection[str],
    order: int,
) -> dict[str, Array]:
    found = {}
    if "min" in names:
        least, most = (np.minimum, np.maximum) if usable is None else (np.fmin, np.fmax)
        ends = x if usable is None else _blank(x, usable, np.nan)
        found["min"] = piece.reduce(least, ends).astype(float, copy=False)
        found["max"] = piece.reduce(most, ends).astype(float, copy=False)
    if "sum" in names:
        x = x.astype(float, copy=False) if usable is None else _blank(x, usable, 0.0)
        weighted, power = x if weights is None else x * weights, x
        for bit in bin(order - 1)[3:]:  # by squaring, which is many times faster than `**`
            power = power * power * x if bit == "1" else power * power
        found["sum"], found["powers"] = piece.reduce(np.add, weighted), piece.dot(weighted, power)
    return found


def _blank(x: Array, usable: Array, filler: float) -> Array:
    x = x.astype(float, order="C")
    x.put(np.flatnonzero(~usable), filler)  # quicker than `where` while gaps are few
    return x


def measure(sample: Sample, wanted: frozenset[str], stats: Statistics[Array], order: int) -> None:
    """Set `n`, and the moments and extremes that are wanted. Flat data always gets extremes."""
    totals = _first_pass(sample, wanted)
    stats.n, extremes = totals["n"], "min" in totals
    if extremes:
        _set_extremes(sample, totals, stats)
    if "sum" not in totals:
        return
    mean, variance = _moments(totals)
    sound = _is_sound(mean, variance, stats.n, _CANCELS)
    if sound.all():
        stats.mean, stats.std = Exact(constant(0.0, mean), mean), np.sqrt(variance)
    elif _is_sound(mean, variance, stats.n, ONE_FLOAT**2).all():  # only an offset is in the way
        shift, variance = _moments(sample.totals(_SUMS, Exact(mean)))
        stats.mean, stats.std = Exact(mean, shift), np.sqrt(variance)
    else:
        if not extremes:
            _set_extremes(sample, sample.totals(_ENDS), stats)
        _set_moments(sample, mean, np.sqrt(variance), sound, stats)
    if "moment" in wanted:
        stats.moment = sample.totals(_SUMS, stats.mean, stats.std, order)["powers"] / stats.n


def quick(sample: Sample, wanted: frozenset[str]) -> dict[str, float]:
    """Return the quick pass of one column without groups, or nothing if its moments cancel."""
    totals = _first_pass(sample, wanted)
    if "sum" in totals:
        mean, variance = _moments(totals)
        if not (totals["n"] and _is_sound(mean, variance, totals["n"], _CANCELS)):
            return {}
        totals |= {"mean": mean, "std": np.sqrt(variance)}
    return {name: x.item() for name, x in totals.items() if name not in _SUMS}


def _first_pass(sample: Sample, wanted: frozenset[str]) -> dict[str, Array]:
    moments, extremes = not wanted.isdisjoint(MOMENTS), not wanted.isdisjoint(EXTREMES)
    return sample.totals(_SUMS * moments + _ENDS * extremes)


def _moments(totals: dict[str, Array]) -> tuple[Array, Array]:
    mean = totals["sum"] / totals["n"]
    return mean, totals["powers"] / totals["n"] - mean * mean


def _is_sound(mean: Array, variance: Array, n: Array, limit: float) -> Array:
    sound: Array = (variance > mean * mean / limit + 1e-280) & (variance < 1e280) | (n == 0)
    return sound


def _set_extremes(sample: Sample, totals: dict[str, Array], stats: Statistics[Array]) -> None:
    low, high = totals["min"], totals["max"]
    anchor = constant(0.0, low)
    if sample.rest is not None:
        blurred = (abs(low) >= EXACT_INTEGERS) | (abs(low) > ONE_FLOAT * (high - low))
        if blurred.any() and not is_zero(sample.rest()):
            anchor = np.where(blurred, low, 0.0)
            totals = sample.totals(_ENDS, Exact(anchor))
    stats.min, stats.max = Exact(anchor, totals["min"]), Exact(anchor, totals["max"])


def _set_moments(
    sample: Sample, guess: Array, std: Array, sound: Array, stats: Statistics[Array]
) -> None:
    """Measure from a guess at the mean, in units of the range, until the guess is close.

    The guess and its `std` stand if they are `sound` wherever the data varies.
    """
    extent = stats.max - stats.min
    varies = extent > 0
    center = Exact(np.fmax(np.fmin(guess, stats.max.value), stats.min.value))
    unit = np.where(varies & ((extent > 1e100) | (extent < 1e-100)), extent, 1.0)
    std = np.where(varies, std, 0.0 * extent)
    for _ in range(3 if (varies & ~sound).any() else 0):
        totals = sample.totals(_SUMS, center, None if (unit == 1).all() else unit)
        shift, variance = _moments(totals)
        center = two_sum(center.anchor, center.distance + shift * unit)
        std = np.where(varies, np.sqrt(np.maximum(variance, 0.0)) * unit, std)
        if not (varies & (shift * shift > _CANCELS * variance)).any():
            break
    low = two_sum(stats.min.anchor, stats.min.distance)
    anchor = np.where(varies, center.anchor, low.anchor)
    distance = np.where(varies, center.distance, low.distance)
    stats.mean, stats.std = Exact(anchor, distance), std
