"""The Box-Cox function, and the exponent that makes its output most nearly normal."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from polars_norm._numerics import np
from polars_norm._numerics.extras import extra
from polars_norm._numerics.ops import Value, branch, expm1, log1p, shared

LARGEST_LOG = 700.0
"""The logarithm of a number that Float64 holds with room to spare."""
_CHUNK = 2**15


@shared
def box_cox(log_x: Value, power: Value) -> Value:
    """Return (x^power - 1) / power."""
    return branch(power != 0, lambda: expm1(log_x * power) / power, lambda: log_x)


@shared
def log_of_box_cox(y: Value, power: Value) -> Value:
    """Return the log x for which `box_cox` gives y."""
    return branch(power != 0, lambda: log1p(y * power) / power, lambda: y)


class _Side(NamedTuple):
    logs: Any
    sign: float


def best_power(logs: Any, mirrored: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return the λ of maximum likelihood, within the bounds and those that overflow sets.

    The transform is `box_cox(logs, λ)` on one part of the data and `-box_cox(mirrored, 2 - λ)`
    on the other, which is empty unless Yeo-Johnson meets both signs.
    """
    brentq = extra("scipy.optimize", "scipy").brentq
    # Solve for θ = λ · unit, which does not depend on the units of the data.
    unit = float(max(logs.max(), -logs.min(), mirrored.max(initial=0.0)))
    sides = [_Side(x / unit, sign) for x, sign in ((logs, 1.0), (mirrored, -1.0)) if x.size]
    count = logs.size + mirrored.size
    mean_log = sum(side.sign * side.logs.sum() for side in sides) / count
    ends = [(side.sign, float(end)) for side in sides for end in (side.logs.min(), side.logs.max())]

    def exponent(sign: float, theta: float) -> float:
        return theta if sign > 0 else 2 * unit - theta

    low, high = low * unit, high * unit
    for sign, end in ends:
        if end * sign > 0:
            high = min(high, exponent(sign, LARGEST_LOG / end))
        elif end * sign < 0:
            low = max(low, exponent(sign, LARGEST_LOG / end))

    slopes: dict[float, float] = {}

    def slope(theta: float) -> float:
        """The derivative of minus the log-likelihood. Its root is sharper than the optimum."""
        if theta not in slopes:
            peak = max(exponent(sign, theta) * end for sign, end in ends)
            shrink = math.exp(-peak) if peak > 200 else 1.0
            sums = sum(_sums(side, exponent(side.sign, theta), shrink) for side in sides)
            y, change, squares, products = np.divide(sums, count)
            slopes[theta] = (products - y * change) / (squares - y * y) - mean_log
        return slopes[theta]

    theta = min(max(min(unit, 1.0), low), high)
    step = -1.0 if slope(theta) > 0 else 1.0
    while (further := min(max(theta + step, low), high)) != theta:
        if slope(further) * step >= 0:
            return float(brentq(slope, *sorted((theta, further)), xtol=1e-12, rtol=1e-12)) / unit
        theta, step = further, step * 3
    return theta / unit


def _sums(side: _Side, power: float, shrink: float) -> Any:
    """Return the sums of y, y', y² and y·y', where y' is the derivative of y in λ."""
    total = np.zeros(4)
    for start in range(0, side.logs.size, _CHUNK):
        logs = side.logs[start : start + _CHUNK]
        y = box_cox(logs, power)
        if abs(power) < 1e-4:  # the closed form cancels
            change = logs * logs * (1 / 2 + logs * power * (1 / 3 + logs * power / 8))
        else:
            change = logs * y + (logs - y) * (1 / power)
        if shrink != 1:
            y, change = y * shrink, change * shrink
        total += (
            side.sign * np.einsum("i->", y),
            np.einsum("i->", change),
            np.einsum("i,i", y, y),
            side.sign * np.einsum("i,i", y, change),
        )
    return total
