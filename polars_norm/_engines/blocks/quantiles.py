"""The statistics that come from the order of the values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.sums import Sample
from polars_norm._math.exact import EXACT_INTEGERS, ONE_FLOAT, Exact, cut, pack, rounded, unpack
from polars_norm._math.operands import Array, is_zero
from polars_norm._methods import Estimator
from polars_norm._methods.statistics import Statistics, quantile_levels

Kth: TypeAlias = Callable[[Array], Array]
"""Returns each cell's k-th smallest value, for an array of k whose last axes are the cells."""


def quantiles(kth: Kth, n: Array, levels: Sequence[float]) -> list[Exact[Array]]:
    """Return quantiles by linear interpolation, each anchored at the value below it."""
    positions = np.multiply.outer(levels, np.maximum(n - 1, 0))
    below = positions.astype(np.intp)
    low, high = map(unpack, kth(np.stack([below, below + (positions > below)])))
    found = Exact(low.anchor, low.distance + (high - low) * (positions - below))
    return [Exact(*pair) for pair in zip(found.anchor, found.distance, strict=True)]


def set_quantiles(
    kth: Kth, method: Estimator, wanted: frozenset[str], stats: Statistics[Array]
) -> None:
    """Set the median and the two quantiles, as far as they are wanted."""
    levels = quantile_levels(vars(method), wanted)
    vars(stats).update(zip(levels, quantiles(kth, stats.n, [*levels.values()]), strict=True))
    if "iqr" in wanted:
        stats.iqr = stats.high - stats.low


def measure(
    sample: Sample, method: Estimator, wanted: frozenset[str], stats: Statistics[Array]
) -> None:
    """Set `n` and the wanted quantiles, and the extremes unless the data is clearly not flat."""
    x, groups = Exact(sample.values.astype(float, copy=False)), sample.groups

    def attempt(x: Exact[Array]) -> Kth:
        kth, stats.n = _ordered(pack(x), groups)
        set_quantiles(kth, method, wanted, stats)
        if "mad" in wanted:
            distances = abs(x - cut(stats.median, groups.spread))
            stats.mad = quantiles(*_ordered(distances, groups), [0.5])[0].value
        return kth

    kth = attempt(x)
    if "median" not in wanted:
        return
    spread = stats.mad if "mad" in wanted else stats.iqr if "iqr" in wanted else 0.0
    if (abs(stats.median.anchor) < ONE_FLOAT * spread).all():
        return
    if sample.rest is not None and not is_zero(rest := sample.rest()):
        kth = attempt(rounded(x.anchor, rest))
    stats.min, stats.max = quantiles(kth, stats.n, [0.0, 1.0])


def _ordered(x: Array, groups: Groups) -> tuple[Kth, Array]:
    """Return the order statistics of the finite values of each cell, and their count."""
    laid, places, n = _sorted(x, groups)
    return lambda k: laid.take(places + k), n


def _sorted(x: Array, groups: Groups) -> tuple[Array, Array, Array]:
    """Return the finite values sorted within each cell, where each cell starts, and its count."""
    finite = np.isfinite(x)
    n = groups.sizes + np.zeros((len(x), 1))
    if not finite.all():
        x = np.where(finite, x, np.nan)
        n = Sample(x.real, groups, has_gaps=True).totals(())["n"]
    if groups.count == 1 and groups.rows:
        laid, firsts = np.sort(x, axis=1), groups.starts
    else:
        members, firsts, shapes = groups.rectangles
        laid = np.column_stack([x, np.full(len(x), np.nan)]).take(members, axis=1, mode="wrap")
        start = 0
        for height, width in shapes:
            laid[:, start : start + height * width].reshape(-1, height, width).sort(axis=2)
            start += height * width
    return laid.ravel(), np.arange(len(x))[:, None] * laid.shape[1] + firsts, n


def set_knots(sample: Sample, most: int, stats: Statistics[Array]) -> None:
    """Set `n`, the extremes and `most` even quantiles, or one per value if that is fewer."""
    rest = 0.0 if sample.rest is None else sample.rest()
    x = pack(rounded(sample.values.astype(float, copy=False), rest))
    laid, places, stats.n = _sorted(x, sample.groups)
    last = np.maximum(stats.n.astype(np.int64) - 1, 0)
    low, high = laid[places].real, laid[places + last].real
    narrow = (high - low) * 64 <= np.maximum(abs(low), abs(high))
    anchor = np.where(narrow | (not is_zero(rest)) & (abs(low) >= EXACT_INTEGERS), low, 0.0)

    sizes = np.minimum(last + 1, min(most, 2**62)).ravel()
    ends = sizes.cumsum()
    cell = np.arange(sizes.size).repeat(sizes)
    gaps, own = np.maximum(sizes - 1, 1)[cell], anchor.take(cell)
    # Whole numbers stay exact, so ties stay ties.
    whole, part = np.divmod((np.arange(cell.size) - (ends - sizes)[cell]) * last.take(cell), gaps)
    below, above = (unpack(laid[places.take(cell) + whole + step]) for step in (0, part > 0))
    lower, upper = ((x.anchor - own) + x.distance * (own != 0) for x in (below, above))
    knots = lower + (upper - lower) * (part / gaps)
    stats.knots = Exact(anchor, ragged(knots, ends - sizes, sizes * (stats.n.ravel() > 0), anchor))
    stats.min = Exact(anchor, knots[ends - sizes].reshape(anchor.shape))
    stats.max = Exact(anchor, knots[ends - 1].reshape(anchor.shape))


def ragged(flat: Array, starts: Array, sizes: Array, like: Array) -> Array:
    """Return an array, shaped like another, of these runs of a flat one."""
    runs = (flat[start : start + size] for start, size in zip(starts.flat, sizes.flat, strict=True))
    return np.fromiter(runs, object, like.size).reshape(like.shape)
