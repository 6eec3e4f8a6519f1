"""The statistics of windows, with a row for each column and a column for each window."""

from __future__ import annotations

import numpy as np

from polars_norm._engines.blocks.measure import set_noise
from polars_norm._engines.blocks.quantiles import set_quantiles
from polars_norm._engines.windows import moments, ordered
from polars_norm._engines.windows.scans import Spans
from polars_norm._math.exact import Exact, cut, pack, unpack
from polars_norm._math.operands import Array
from polars_norm._methods import Method
from polars_norm._methods.statistics import EXTREMES, MOMENTS, QUANTILES, Statistics


def measure(
    x: Exact[Array], spans: Spans, method: Method, decay: moments.Decay | None, noise: float
) -> Statistics[Array]:
    """Return the statistics of windows over finite values. No range above `noise` is noise."""
    wanted, stats = frozenset(method._statistics), Statistics[Array]()
    stats.n, suspect = spans.n, True
    if not wanted.isdisjoint(QUANTILES):
        kth = ordered.order_statistics(pack(cut(x, lambda a: a[:, spans.reach])), spans)
        set_quantiles(kth, method, wanted, stats)
        if "mad" in wanted:
            stats.mad = ordered.mad(kth, stats.n, stats.median)
        stats.min, stats.max = map(unpack, kth(np.multiply.outer([[0], [1]], spans.sizes - 1)))
    elif not wanted.isdisjoint(EXTREMES):
        stats.min, stats.max = _extremes(x, spans)
    if not wanted.isdisjoint(MOMENTS):
        stats.mean, stats.std = moments.measure(x, spans, decay)
        suspect = _may_be_noise(stats.std, noise)
        if suspect and not hasattr(stats, "min"):
            stats.min, stats.max = _extremes(x, spans)
    set_noise(stats, suspect and _may_be_noise(stats.max - stats.min, noise))
    return stats


def _may_be_noise(spread: Array, noise: float) -> bool:
    small = np.count_nonzero(spread <= noise) if noise else 0
    return bool(small and small > np.count_nonzero(spread == 0))


def _extremes(x: Exact[Array], spans: Spans) -> tuple[Exact[Array], Exact[Array]]:
    if spans.uneven is None:
        low, high = _scanned(x, spans)
        return unpack(low), unpack(high)
    # Windows of one size need no pivots: each pass doubles the rows that a place stands for.
    low = high = pack(cut(x, lambda a: a[:, spans.reach]))
    size = 1
    while step := min(size, spans.longest - size):
        low, high = (
            np.minimum(low[:, :-step], low[:, step:]),
            np.maximum(high[:, :-step], high[:, step:]),
        )
        size += step
    first = spans.start - spans.reach.start
    low, high = low.take(first, axis=1, mode="clip"), high.take(first, axis=1, mode="clip")
    rows, shorter = spans.uneven
    if rows.size:
        low[:, rows], high[:, rows] = _scanned(x, shorter)
    return unpack(low), unpack(high)


def _scanned(x: Exact[Array], spans: Spans) -> tuple[Array, Array]:
    return spans.arms.extremes(pack(cut(x, spans.arms.lay)))
