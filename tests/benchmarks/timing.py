"""Timing rivals in turn, and checking that they agree."""

import gc
import time
import warnings
from typing import NamedTuple

import numpy as np
import polars as pl

US = "polars_norm"


class Result(NamedTuple):
    seconds: dict[str, float]
    wrong: list[str]
    """The rivals whose result differs from ours, or that raised."""


def as_array(result):
    if isinstance(result, dict):
        result = [value for value in result.values() if not isinstance(value, str)]
    if isinstance(result, pl.Series):
        result = result.to_frame()
    if isinstance(result, pl.DataFrame):
        result = result.drop("g", strict=False).head(5000).cast(pl.Float64)
    array = np.asarray(result, dtype=float)
    return array[:5000].ravel()


def agree(ours, theirs, tolerance):
    if ours.shape != theirs.shape:
        return False
    return np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True).mean() > 0.999


def race(runners, budget=1.0, tolerance=0.03, check=True):
    """Return each runner's median time. They take turns, so that noise hits all alike.

    The tolerance is wide because rivals differ in `ddof` and in how they interpolate quantiles.
    """
    first, outputs, wrong = {}, {}, []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for name, run in runners.items():
            start = time.perf_counter()
            try:
                output = run()
            except Exception:
                if name == US:
                    raise
                wrong.append(name)
                continue
            first[name] = time.perf_counter() - start
            if check and not name.startswith("floor"):
                outputs[name] = as_array(output)
        wrong += [name for name in outputs if not agree(outputs[US], outputs[name], tolerance)]
        del output, outputs
        samples = {name: [] for name in first}
        for turn in range(int(np.clip(budget / min(first.values()) / len(first), 3, 25))):
            for name, seconds in first.items():
                if seconds > 2 * budget or (turn and sum(samples[name]) > budget):
                    continue  # a slow runner is timed less often
                samples[name].append(_once(runners[name], int(np.clip(0.005 / seconds, 1, 500))))
    return Result({name: np.median(samples[name] or [first[name]]) for name in first}, wrong)


def _once(run, repeats):
    gc.disable()
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    seconds = time.perf_counter() - start
    gc.enable()
    return seconds / repeats


def pretty(seconds):
    unit, size = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= s)
    return f"{number(seconds / (size or 1e-6))} {unit}"


def number(x):
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
