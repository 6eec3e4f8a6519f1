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
        result = result.head(5000).to_numpy()
    if isinstance(result, pl.DataFrame):
        result = result.drop("g", strict=False).head(5000).to_numpy()
    array = np.atleast_1d(np.asarray(result, dtype=None if hasattr(result, "dtype") else float))
    array = array[:5000] if array.dtype.kind == "f" else array[:5000].astype(float)
    return array.reshape(-1, 1) if array.ndim == 1 or len(array) == 1 else array[:, :50]


def agree(ours, theirs):
    """Whether a rival meets the accuracy rule, up to a convention such as `ddof`.

    A convention changes a column's centre or scale by about one row's worth, and nothing else.
    """
    if ours.shape != theirs.shape or (np.isfinite(ours) != np.isfinite(theirs)).any():
        return False
    tolerance = 1e-6 if np.float32 in (ours.dtype, theirs.dtype) else 1e-9
    for a, b in zip(ours.T.astype(float), theirs.T.astype(float), strict=True):
        a, b = a[np.isfinite(a)], b[np.isfinite(a)]
        if (abs(a - b) <= tolerance * np.maximum(abs(a), 1)).all():
            continue
        slope, shift = np.polyfit(a, b, 1) if np.ptp(a) else (0, 0)
        exact = abs(b - (slope * a + shift)) <= 4 * tolerance * np.maximum(abs(a), 1)
        if not (exact.all() and abs(slope - 1) < 0.01 and abs(shift) < 0.01):
            return False
    return True


def race(runners, budget=1.0, check=True):
    """Return each runner's best time. All are warmed, and take turns so that noise hits all.

    A turn has two runs, since the first pays for memory that the allocator gave back meanwhile.
    """
    first, outputs, wrong = {}, {}, []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for name, run in runners.items():
            try:
                output = run()
            except Exception:
                if name == US:
                    raise
                wrong.append(name)
                continue
            if check and not name.startswith("floor"):
                outputs[name] = as_array(output)
            del output
            first[name] = _once(run, 1)
        wrong += [name for name in outputs if not agree(outputs[US], outputs[name])]
        samples = {name: [] for name in first}
        for turn in range(int(np.clip(budget / min(first.values()) / len(first), 3, 15))):
            for name, seconds in first.items():
                if seconds > 2 * budget or (turn and sum(samples[name]) > budget):
                    continue  # a slow runner is timed less often
                repeats = int(np.clip(0.003 / seconds, 1, 500))
                samples[name] += [_once(runners[name], repeats) for _ in range(2)]
    return Result({name: min([first[name], *samples[name]]) for name in first}, wrong)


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
