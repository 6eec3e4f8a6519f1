"""When plain aggregates are exact enough, and how to prepare the data when they are not.

Statistics are first taken *quickly*, from the data as it stands, and `trusted` checks the small
result. Doubtful columns are measured again *carefully*: a first pass finds their bounds,
`condition` picks an anchor and a boost from these, and a second pass aggregates the finite
values' distances from the anchor. Locations (mean, median, min, max, knots) are then relative to
the anchor.
"""

from __future__ import annotations

from polars_norm._numerics import np
from polars_norm._numerics.number import EXACT_INTEGERS, Number
from polars_norm._numerics.ops import (
    Record,
    Value,
    between,
    both,
    clip,
    is_finite,
    plus,
    times,
    where,
)

NOISE = 2.0**-50
"""A Float64 range up to this share of its magnitude is rounding noise."""
BOOST = 2.0**600
_ONE_FLOAT = 1e5
"""While a centre is at most this many spreads from 0, rounding it costs 1e-11 spreads."""
_LOCATIONS = ("mean", "median", "min", "max")


def centre_and_spread(stats: Record) -> tuple[Value, Value]:
    if "spread" in stats:
        return stats["mean" if "mean" in stats else "median"], stats["spread"]
    return stats["min"], stats["max"] - stats["min"]


def trusted(stats: Record, wide: Value) -> Value:
    """Whether quick statistics are exact enough. `wide` says that the dtype exceeds Float64."""
    centre, spread = centre_and_spread(stats)
    offset = 4e3 if "mean" in stats else _ONE_FLOAT  # a t-statistic magnifies a mean's error
    # Each statistic is named once, or an expression would compute it again. NaN fails the test.
    least = clip(abs(plus(centre, stats.get("witness", 0.0) * 0.0)) / offset, 1e-140)
    sound = between(spread, least, 1e140)
    if "spread" not in stats and wide is not False:  # the minimum must be met exactly
        sound &= (abs(centre) < EXACT_INTEGERS) | (wide ^ True)
    return sound


def condition(bounds: Record, wide: Value, squares: bool) -> Record:
    """Choose the anchor from a column's `low`, `high` and optional `pilot`.

    If the values are to be squared, choose a `boost` for their distances from it as well.
    """
    low, high = bounds["low"], bounds["high"]
    size = clip(abs(low), abs(high))
    if "pilot" in bounds:
        anchor = where(is_finite(bounds["pilot"]), clip(bounds["pilot"], low, high), low)
    else:
        # Within a narrow range, subtracting one value from another is exact.
        narrow = high - low <= size / 64
        if wide is not False:
            narrow |= (abs(low) >= EXACT_INTEGERS) & wide
        anchor = where(narrow, low, 0.0)
    return {"anchor": anchor} | ({"boost": boost_for(size)} if squares else {})


def conditioned(x: Number, frame: Record) -> Value:
    return times(x.above(frame["anchor"]), frame.get("boost", 1.0))


def boost_for(size: Value) -> Value:
    """Return the power of two that keeps the squares of values of this size in range."""
    return where(size > 1e100, 1 / BOOST, where(size < 1e-100, BOOST, 1.0))


def is_noise(extent: Value, size: Value) -> Value:
    """Whether a range is only what rounding leaves in Float64 values of this size."""
    return between(extent / size, 1e-300, NOISE)


def is_flat(stats: Record) -> Value:
    """Whether the values are constant, or would be but for rounding noise."""
    return (stats["min"] == stats["max"]) | _is_noisy(stats)


def _is_noisy(stats: Record) -> Value:
    low, high, anchor = stats["min"], stats["max"], stats["anchor"]
    return is_noise(high - low, clip(abs(anchor + low), abs(anchor + high)))


def conclude(stats: Record, float64: Value) -> Record:
    """Return careful statistics in the data's units, exact for a constant, and with `noise`."""
    stats = dict(stats)
    boost, constant = stats.pop("boost", None), stats["min"] == stats["max"]
    if "spread" in stats:
        stats["spread"] = where(constant, 0.0, stats["spread"])
    if "mean" in stats:
        stats["mean"] = where(constant, stats["min"], stats["mean"])
    if boost is not None:
        stats |= {name: stats[name] / boost for name in ("mean", "spread", "min", "max")}
    return stats | {"noise": both(_is_noisy(stats), float64)}


def settle(stats: Record, decimal: Value) -> Record:
    """Fold the anchor into the locations wherever one Float64 holds them well enough.

    For arrays only. An estimator that reports a spread keeps `min` and `max` only where they are
    flat: there a merge needs them, and elsewhere the quick pass does not find them.
    """
    anchor = stats["anchor"]
    centre, spread = centre_and_spread(stats)
    close = abs(anchor + centre) <= _ONE_FLOAT * np.where(spread > 0, spread, 1.0)
    exact = ((anchor + centre) - anchor == centre) & (decimal ^ True)
    stats = dict(stats)
    if "spread" in stats:
        flat = is_flat(stats)
        stats |= {end: np.where(flat, stats[end], np.nan) for end in ("min", "max")}
    else:
        close &= (abs(anchor) < EXACT_INTEGERS) & ((spread == 0) | (decimal ^ True))
        exact &= (anchor + stats["max"]) - anchor == stats["max"]
    shift = np.where(close | exact, anchor, 0.0)
    # Without an anchor a Decimal is read as Float64, and a constant must equal its centre then.
    rest = np.where(close & decimal & (spread == 0), centre, 0.0)
    moved = {name: (stats[name] - rest) + shift for name in _LOCATIONS if name in stats}
    return stats | moved | {"anchor": anchor - shift}
