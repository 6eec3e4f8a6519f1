"""The statistics of windows, with a row for each column and a column for each window."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polars_norm._engines.blocks.measure import set_noise
from polars_norm._engines.blocks.quantiles import set_quantiles
from polars_norm._engines.windows import ordered
from polars_norm._engines.windows.scans import Arms, Spans, scan
from polars_norm._math.exact import NOISE, Exact, cut, pack, unpack
from polars_norm._math.operands import Array, is_zero
from polars_norm._methods import Method
from polars_norm._methods.statistics import EXTREMES, MOMENTS, QUANTILES, Statistics


class Decay(NamedTuple):
    """The time of each value, and the time in which its weight halves."""

    ticks: Array
    half_life: float


def measure(
    x: Exact[Array], spans: Spans, method: Method, decay: Decay | None, float64: bool
) -> Statistics[Array]:
    """Return the statistics of windows over finite values."""
    wanted, stats = frozenset(method._statistics), Statistics[Array]()
    stats.n = spans.n
    suspect = True
    if not wanted.isdisjoint(QUANTILES):
        near = slice(spans.start.min(), spans.stop.max())
        kth = ordered.order_statistics(pack(cut(x, lambda a: a[:, near])), spans)
        set_quantiles(kth, method, wanted, stats)
        if "mad" in wanted:
            stats.mad = ordered.mad(kth, stats.n, stats.median)
    if not wanted.isdisjoint(MOMENTS):
        found = _pooled(x, spans.arms, decay) if decay else _summed(x, spans)
        stats.mean, stats.std = found
        suspect = _may_be_noise(stats.std, stats.mean.anchor)
    elif "median" in wanted and ("iqr" in wanted or "mad" in wanted):
        spread = stats.iqr if "iqr" in wanted else stats.mad
        suspect = bool((spread <= abs(stats.median.anchor) * (2 * NOISE)).any())
    if not wanted.isdisjoint(EXTREMES) or (float64 and suspect):
        laid = pack(cut(x, spans.arms.lay))
        stats.min = unpack(spans.arms.reduce(np.minimum, laid.copy()))
        stats.max = unpack(spans.arms.reduce(np.maximum, laid))
        set_noise(stats, float64 and _may_be_noise(stats.max - stats.min, stats.min.anchor))
    return stats


def _may_be_noise(spread: Array, level: Array) -> bool:
    """A quick test, which few windows pass."""
    small = spread <= max(level.max(), -level.min()) * (2 * NOISE)
    return np.count_nonzero(small) > np.count_nonzero(spread == 0)


def _summed(x: Exact[Array], spans: Spans) -> tuple[Exact[Array], Array]:
    """Return the mean and the standard deviation from sums of distances from the pivot."""
    arms = spans.arms
    laid = arms.lay(x.anchor)
    anchor = arms.at_pivots(laid)
    sums = np.empty((2, *laid.shape))
    for values, distances in zip(arms.rectangles(laid), arms.rectangles(sums[0]), strict=True):
        np.subtract(values, values[:, :1], out=distances)
    if not is_zero(x.distance):
        rests = arms.lay(x.distance)
        lift = arms.at_pivots(rests)
        for rest, distances in zip(arms.rectangles(rests), arms.rectangles(sums[0]), strict=True):
            distances += rest - rest[:, :1]
    np.square(sums[0], out=sums[1])
    mean, squares = arms.reduce(np.add, sums) / spans.n
    offset = np.square(mean)
    variance = squares - offset
    doubt = ~((variance * 1e4 > offset) & (variance > 1e-280) & (variance < 1e280)) & (spans.n > 1)
    std = np.sqrt(variance, out=variance)
    mean = mean if is_zero(x.distance) else mean + lift
    if doubt.any() and (squares[doubt].any() or ((abs(laid) < 1e-140) & (laid != 0)).any()):
        careful, spread = _pooled(x, arms, None)
        anchor, mean = (
            np.where(doubt, careful.anchor, anchor),
            np.where(doubt, careful.distance, mean),
        )
        std = np.where(doubt, spread, std)
    return Exact(anchor, mean), std


def _pooled(x: Exact[Array], arms: Arms, decay: Decay | None) -> tuple[Exact[Array], Array]:
    """Return the same by pooling parts, which no magnitude upsets, and which lets weights decay."""
    state = np.zeros((4, len(x.anchor), arms.members.size))
    state[0], state[1] = 1.0, arms.lay(x.anchor)
    state[2] = 0.0 if is_zero(x.distance) else arms.lay(x.distance)
    state[0][:, arms.left_pivots] = 0.0  # the right side has the pivot
    ticks = arms.members if decay is None else arms.lay(decay.ticks)
    for parts, times in zip(arms.rectangles(state), arms.rectangles(ticks), strict=True):
        for earlier, later in scan(len(times)):
            fade = decay and np.exp2((times[later] - times[earlier]) * (-0.5 / decay.half_life))
            _pool(parts[:, :, earlier], parts[:, :, later], fade)
    if decay:  # its windows start at their pivot
        _, anchor, mean, std = state.take(arms.right, axis=-1, mode="wrap")
    else:
        left, right = arms.sides(state)
        _pool(left, right, None)
        _, anchor, mean, std = right
    return Exact(anchor, mean), std


def _pool(part: Array, into: Array, fade: Array | None) -> None:
    """Join one part into another. Each is a weight, an anchor, a mean from there and a spread.

    `fade` is the root of the factor on the first part's weight: a spike outlasts the factor itself.
    """
    weight, anchor, mean, std = part
    own, own_anchor, own_mean, own_std = into
    total = own + (weight if fade is None else weight * fade * fade)
    root, own_root = np.sqrt(weight / total), np.sqrt(own / total)
    root = root if fade is None else root * fade
    gap = ((anchor - own_anchor) + (mean - own_mean)) * root
    a, b, c = std * root, own_std * own_root, gap * own_root
    np.sqrt(a * a + b * b + c * c, out=own_std)
    if (extreme := (own_std < 1e-140) | (own_std > 1e140)).any():
        own_std[extreme] = np.hypot(np.hypot(a[extreme], b[extreme]), c[extreme])
    own_mean += gap * root
    own[:] = total
