"""Lazy calls and expressions, as a multiple of the bare formula's time."""

from itertools import product

import numpy as np
import peers
import polars as pl
from data import make
from timing import US, number, race, table

X = pl.exclude("g")


def ratios(name, df, by, expressions=True):
    """Return the time over the formula's: of a lazy call, and of an eager and a lazy expression."""

    def evaluate(frame, expr):
        if name == "cv":
            return frame.group_by(by).agg(expr).sort(by) if by else frame.select(expr)
        return frame.with_columns(expr.over(by) if by else expr)

    bare, ours, lf = peers.FORMULAS[name](X), getattr(X.norm, name)(), df.lazy()
    runners = {
        US: lambda: getattr(lf.norm, name)(by=by).collect(),
        "lazy formula": lambda: evaluate(lf, bare).collect(),
    }
    if expressions:
        runners["eager formula"] = lambda: evaluate(df, bare)
        runners["eager"] = lambda: evaluate(df, ours)
        runners["lazy"] = lambda: evaluate(lf, ours).collect()
    t = race(runners, budget=0.3, check=False).seconds
    pairs = [(US, "lazy formula"), ("eager", "eager formula"), ("lazy", "lazy formula")]
    return [t[a] / t[b] for a, b in pairs if a in t]


def main(seed):
    rows = []
    for name in ("zscore", "minmax", "cv"):
        cells = product(("clean", "nulls", "NaN"), (0, 100, 50_000))
        frames = (make(1_000_000, 8, state=state, groups=n, seed=seed) for state, n in cells)
        large = np.array([ratios(name, df, "g" if "g" in df else None) for df in frames])
        typical = zip(np.exp(np.log(large).mean(axis=0)), large.max(axis=0), strict=True)
        small = ratios(name, make(1000, 20, seed=seed), None)
        wide = ratios(name, make(1000, 5000, seed=seed), None, expressions=False)
        rows += [
            [f"`{name}`", "1M × 8", *(f"{mean:.2f} ({worst:.1f})" for mean, worst in typical)],
            ["", "1,000 × 20", *map(number, small)],
            ["", "1,000 × 5,000", *map(number, wide), "", ""],
        ]
    print(table(["Method", "Data", "Lazy call", "Eager expression", "Lazy expression"], rows))
