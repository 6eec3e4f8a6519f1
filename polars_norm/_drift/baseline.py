"""What a step of a fit knows of the data that it was fitted on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from polars_norm._math.operands import Array
from polars_norm._methods import Given, MaxAbs
from polars_norm._methods.quantile import value_at
from polars_norm._parameters.model import Step


@dataclass
class Baseline:
    """Statistics with a row per column and a column per group, NaN where they are unknown.

    Attributes
    ----------
    kind
        The method's own centre and spread: the mean and `std`, the `median` and `spread`, the
        range from `low` to `high`, or its reach from 0.
    anchor
        What the locations are measured from.
    spread
        The distance between the quantiles at `levels`, or the MAD if there are no levels.
    beyond
        The share of the fitted data outside `low` and `high`.
    after
        Whether these describe the step's output, and not its input.
    """

    kind: Literal["moments", "quantiles", "range", "reach"]
    n: Array
    anchor: Array
    mean: Array
    std: Array
    median: Array
    spread: Array
    low: Array
    high: Array
    levels: tuple[float, float] | None = None
    beyond: float = 0.0
    after: bool = False

    @property
    def unit(self) -> Array:
        return np.where(self.std > 0, self.std, 1.0)

    @property
    def has_quantiles(self) -> bool:
        return self.kind == "quantiles" or self.levels is not None


def baselines(step: Step) -> list[Baseline]:
    """Return what the step knows. The first gives the figures of a report."""
    method, wanted = step.method, step.method._statistics
    names = "n", "anchor", "mean", "std", "median", "spread", "min", "max"
    n, anchor, mean, std, median, spread, low, high = map(step.values, names)
    blank = np.full(n.shape, np.nan)
    if isinstance(method, Given):  # what was typed by hand is taken for the population's
        n, anchor = np.full(n.shape, np.inf), step.values("origin")
        mean, std = step.values("center"), step.values("scale")
    own = Baseline("range", n, np.nan_to_num(anchor), mean, std, blank, blank, blank, blank)
    if "min" in wanted or "low" in wanted:
        own.low, own.high = low, high
    if "low" in wanted:
        own.levels = vars(method)["quantile_range"]
        own.spread, own.beyond = high - low, own.levels[0] + (1 - own.levels[1])
    elif "knots" in wanted:
        p = step.parameters
        first, own.median, third = (
            value_at(np.array(level), p["knots"], p["start"], p["last"]) + 0 * low
            for level in (0.25, 0.5, 0.75)
        )
        own.kind, own.levels, own.spread = "quantiles", (0.25, 0.75), third - first
    elif "median" in wanted:
        own.kind, own.median, own.spread = "quantiles", median, spread
        own.levels = vars(method)["quantile_range"] if "iqr" in wanted else None
    elif isinstance(method, MaxAbs):
        reach = np.maximum(abs(anchor + low), abs(anchor + high))
        own.kind, own.low, own.high = "reach", -reach - anchor, reach - anchor
    elif "min" not in wanted:
        own.kind = "moments"
    if not method.options.get("standardize"):
        return [own]
    zero = 0.0 * low
    output = replace(own, anchor=zero, mean=zero, std=zero + (low < high), low=blank, high=blank)
    return [replace(output, kind="moments", after=True), own]
