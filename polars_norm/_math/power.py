"""The Box-Cox function, and the exponent that makes its output most nearly normal."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from polars_norm._extras import extra
from polars_norm._math.operands import PIECE, Array, V, branch, clip, expm1, let, log1p

LARGEST_LOG = 700.0
"""The logarithm of a number that Float64 holds with room to spare."""
_THINNING = 31


def box_cox(log_x: V, power: V | float) -> V:
    """Return (x^power - 1) / power."""
    return let(lambda x, p: branch(p != 0, lambda: expm1(x * p) / p, lambda: x), log_x, power)


def log_of_box_cox(y: V, power: V) -> V:
    """Return the log x for which `box_cox` gives y, or its limit beyond the curve's range."""
    return let(
        lambda y, p: branch(p != 0, lambda: log1p(clip(y * p, -1.0)) / p, lambda: y), y, power
    )


class _Side(NamedTuple):
    logs: Array
    sign: float


def best_power(
    logs: Array, mirrored: Array, low: float = -math.inf, high: float = math.inf
) -> float:
    """Return the λ of maximum likelihood, within the bounds and those that overflow sets.

    The transform is `box_cox(logs, λ)` on one part of the data and `-box_cox(mirrored, 2 - λ)`
    on the other, which is empty unless Yeo-Johnson meets both signs.
    """
    brentq = extra("scipy.optimize", "scipy").brentq
    sides = [_Side(x, sign) for x, sign in ((logs, 1.0), (mirrored, -1.0)) if x.size]
    ends = [(side.sign, float(end)) for side in sides for end in (side.logs.min(), side.logs.max())]
    # Solve for θ = λ · unit, which does not depend on the units of the data.
    unit, count = max(abs(end) for _, end in ends), logs.size + mirrored.size
    ends = [(sign, end / unit) for sign, end in ends]
    sides = [_Side(side.logs / unit, side.sign) for side in sides]
    mean_log = sum(side.sign * side.logs.sum() for side in sides) / count

    def exponent(sign: float, theta: float) -> float:
        return theta if sign > 0 else 2 * unit - theta

    bounds, low, high = (low, high), low * unit, high * unit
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

    theta, step = min(unit, 1.0), 1.0
    sample = logs[::_THINNING]
    if sample.size > 2000 and sample.min() < sample.max():  # a sample gets close at little cost
        theta, step = best_power(sample, mirrored[::_THINNING], *bounds) * unit, 0.02
    theta = min(max(theta, low), high)
    step *= -1 if slope(theta) > 0 else 1
    while (further := min(max(theta + step, low), high)) != theta:
        if slope(further) * step >= 0:
            return float(brentq(slope, *sorted((theta, further)), xtol=1e-11, rtol=1e-11)) / unit
        # Aim a little past where a straight line through the two points would cross 0.
        ahead = slope(further) / (slope(theta) - slope(further) or math.inf)
        theta, step = further, step * (min(max(1.1 * ahead, 0.5), 10) if ahead > 0 else 3)
    return theta / unit


def _sums(side: _Side, power: float, shrink: float) -> Array:
    """Return the sums of y, y', y² and y·y', where y' is the derivative of y in λ."""
    total = np.zeros(4)
    for start in range(0, side.logs.size, PIECE):
        x = side.logs[start : start + PIECE]
        if abs(power) < 1e-3:  # the closed form cancels
            y, t = box_cox(x, power), x * power
            change = x * x * (1 / 2 + t * (1 / 3 + t * (1 / 8 + t / 30)))
            total += _sum(y), _sum(change), _dot(y, y), _dot(y, change)
            continue
        # With e = exp(λx) - 1, y is e / λ and y' is (x·e + x - y) / λ.
        e = np.expm1(x * power)
        e = e if shrink == 1 else e * shrink
        xe = x * e
        ys, squares, crossed = _sum(e) / power, _dot(e, e) / power**2, _sum(xe)
        changes = (crossed + _sum(x) * shrink - ys) / power
        total += ys, changes, squares, ((_dot(xe, e) + crossed * shrink) / power - squares) / power
    if abs(power) < 1e-3:
        total *= shrink, shrink, shrink**2, shrink**2
    return total * (side.sign, 1, 1, side.sign)


def _sum(x: Array) -> float:
    return float(np.einsum("i->", x))


def _dot(x: Array, y: Array) -> float:
    return float(np.einsum("i,i", x, y))
