"""The affine methods in exact fractions, written from the rules and from nothing else."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction


def usable(values):
    return [Fraction(v) for v in values if v is not None and math.isfinite(v)]


def root(fraction):
    with localcontext(prec=60):
        return Fraction((Decimal(fraction.numerator) / fraction.denominator).sqrt())


def nearest(fraction):
    return float(fraction) if abs(fraction) < 1e308 else math.inf if fraction > 0 else -math.inf


def mean(xs):
    return sum(xs) / len(xs)


def std(xs, ddof=0):
    centre = mean(xs)
    return root(sum((x - centre) ** 2 for x in xs) / (len(xs) - ddof)) if len(xs) > ddof else 0


def quantile(xs, level):
    xs, position = sorted(xs), Fraction(str(level)) * (len(xs) - 1)
    below = math.floor(position)
    return xs[below] + (xs[math.ceil(position)] - xs[below]) * (position - below)


def is_noise(xs):
    return 0 < max(xs) - min(xs) <= max(map(abs, xs)) / 2**50


def formula(method, xs, float64):
    """Return the method as a function of one fraction."""
    low, width = 0, 1
    if method.name == "zscore":
        centre, spread = mean(xs) * method.with_mean, std(xs, method.ddof)
    elif method.name == "minmax":
        centre, spread = min(xs), max(xs) - min(xs)
        low, high = map(Fraction, method.feature_range)
        width = high - low
    elif method.name == "midrange":
        centre, spread = (min(xs) + max(xs)) / 2, (max(xs) - min(xs)) / 2
    elif method.name == "maxabs":
        centre, spread, float64 = 0, max(map(abs, xs)), False
    else:
        centre = quantile(xs, 0.5)
        spread = quantile(xs, method.quantile_range[1]) - quantile(xs, method.quantile_range[0])
        if method.spread == "mad":
            spread = quantile([abs(x - centre) for x in xs], 0.5)
    divisor = spread + Fraction(method.options.get("epsilon", 0)) or 1
    if float64 and is_noise(xs):
        divisor = max(1, abs(centre) / 2**20)
    if not method.options.get("with_std", True):
        divisor = 1
    return lambda x: low + width * (x - centre) / divisor


def transform(method, values, float64=True, new=None):
    xs = usable(values)
    apply = formula(method, xs, float64) if xs else None
    return [
        nearest(apply(Fraction(v))) if v is not None and math.isfinite(v) else v
        for v in (values if new is None else new)
    ]
