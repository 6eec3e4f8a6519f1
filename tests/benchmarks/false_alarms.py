"""How often `drift` flags a fresh sample of the fitted distribution, and a change of units."""

import sys
from pathlib import Path

import numpy as np
from timing import table

import polars_norm as pn

sys.path.append(str(Path(__file__).parents[1]))
from drift_trials import SHAPES, alarm_rate

METHODS = [pn.ZScore(), pn.MinMax(), pn.MaxAbs(), pn.Robust()]
METHODS += [pn.Winsorize(), pn.Quantile(), pn.YeoJohnson()]
SIZES = (5, 30, 200, 1000)


def main(seed):
    rows = []
    for method in METHODS:
        false = np.array(
            [[alarm_rate(method, s, 1000, m, 1000, seed=seed) for m in SIZES] for s in SHAPES]
        )
        found = [alarm_rate(method, s, 1000, 1000, 400, lambda x: x * 1.609, seed) for s in SHAPES]
        shares = (f"{share:.0%}" for share in found)
        rows.append([f"`{method.name}`", f"{false.mean():.2%}", f"{false.max():.1%}", *shares])
    print(table(["Fit", "False alarms", "Worst case", *(f"Found: {s}" for s in SHAPES)], rows))
