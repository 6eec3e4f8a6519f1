"""How often `drift` flags a fresh sample of the fitted distribution, and a change of units."""

import sys
from pathlib import Path

import numpy as np
from timing import table

import polars_norm as pn

sys.path.append(str(Path(__file__).parents[1]))
from drift_trials import SHAPES, alarm_rate

SIZES = (5, 30, 200, 1000)


def main(seed):
    rows = []
    for method in (pn.ZScore(), pn.Robust(), pn.MinMax()):
        false = np.array(
            [[alarm_rate(method, s, 1000, m, 1000, seed=seed) for m in SIZES] for s in SHAPES]
        )
        found = [
            " / ".join(
                f"{alarm_rate(method, s, 1000, m, 200, lambda x: x * 1.609, seed):.0%}"
                for m in SIZES[2:]
            )
            for s in ("uniform", "normal", "exponential", "lognormal")
        ]
        rows.append([f"`{method.name}`", f"{false.mean():.2%}", f"{false.max():.1%}", *found])
    header = [
        "Fit",
        "False alarms",
        "Worst case",
        "Found: uniform",
        "normal",
        "exponential",
        "lognormal",
    ]
    print(table(header, rows))
