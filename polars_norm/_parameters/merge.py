"""Combining the fits of separate data into the fit of all of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polars_norm._engines.blocks import sums
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.measure import set_noise, settle
from polars_norm._math.exact import Exact, two_sum
from polars_norm._math.operands import Array, first_row, uniform, zero_to_one
from polars_norm._methods import Given, Method
from polars_norm._methods.statistics import EXTREMES, MERGEABLE, Statistics
from polars_norm._parameters import keys
from polars_norm._parameters.model import Fields, Model, Step, store

_POOLED = ("n", "missing", "fractional", "anchor", "mean", "std", "min", "max")


def is_mergeable(method: Method) -> bool:
    return MERGEABLE.issuperset(method._statistics)


def check_mergeable(method: Method) -> None:
    if isinstance(method, Given):
        raise ValueError(
            "parameters that were typed by hand have no statistics to merge; fit on data instead"
        )
    if not is_mergeable(method):
        raise ValueError(
            f"fits of `{method.name}` cannot be merged exactly; fit it on all the data at once, "
            "or use ZScore, MinMax or MaxAbs"
        )


def columns_by_method(model: Model) -> dict[Method, list[str]]:
    """Return the columns of each method, or raise if the fit cannot be merged."""
    methods = [step.method.on(None) for step in model.steps]
    picked: dict[Method, list[str]] = {}
    for name, cells in model.cells.items():
        if len(cells) > 1:
            chain = " and ".join(f"`{model.steps[s].method.name}`" for s, _ in cells)
            raise ValueError(
                f"column `{name}` goes through {chain}, and a chain cannot be merged exactly; "
                "fit it on all the data at once"
            )
    for method, step in zip(methods, model.steps, strict=True):
        check_mergeable(method)
        picked.setdefault(method, []).extend(step.columns)
    return picked


def merge(models: Sequence[Model]) -> Model:
    """Check and merge some fits. Fits by groups of no rows say nothing."""
    parts = [model for model in models if model.steps and model.steps[0].listed.size]
    for part in parts:
        _check_alike(parts[0], part)
        for step in part.steps:
            _check_unedited(step)
    return finished(pooled(parts)) if parts else models[0]


def _check_alike(model: Model, other: Model) -> None:
    methods, others = (
        {name: method for method, names in columns_by_method(m).items() for name in names}
        for m in (model, other)
    )
    if set(model.groups.columns) != set(other.groups.columns):
        difference = f"their keys, {model.groups.columns} and {other.groups.columns}"
    elif odd := sorted(methods.keys() ^ others.keys()):
        difference = f"their columns, since only some have `{odd[0]}`"
    elif odd := [name for name, method in methods.items() if method != others[name]]:
        pair = (f"`{m.name}` with {m.options}" for m in (methods[odd[0]], others[odd[0]]))
        difference = f"the method or options of column `{odd[0]}`: {', and '.join(pair)}"
    else:
        return
    raise ValueError(f"the fits differ in {difference}; fit every part with the same call")


def _check_unedited(step: Step) -> None:
    """A merge starts from the statistics, so it would lose whatever else the parameters say."""

    def check(fault: Array, cause: str, fix: str) -> None:
        if (fault := fault & step.known).any():
            name = step.columns[first_row(fault)]
            raise ValueError(f"the fit of column `{name}` cannot be merged: {cause}; {fix}")

    for name in ("n", "anchor", *step.method._statistics):
        check(~np.isfinite(step.values(name)), f"it lacks its `{name}`", "fit on data again")
    check(step.values("n") < 0, "its `n` is negative", "fit on data again")
    if "scale" not in step.method._stored:
        return
    stats = step.statistics()
    own, expected = step.parameters, step.derived(stats)
    shift = (own["origin"] - expected["origin"]) + (own["center"] - expected["center"])
    slack = 1e-12 * expected["scale"] + 1e-15 * abs(expected["center"])
    # Version 1 had another divisor for rounding noise.
    noise = False if stats.noise is None else stats.noise > 0
    edits = {
        "`center` or `origin`": abs(shift) > slack,
        "`scale`": (abs(own["scale"] / expected["scale"] - 1) > 1e-12) > noise,
        "`offset`": own["offset"] != expected["offset"],
    }
    for field, edited in edits.items():
        cause = f"its {field} was edited, and no longer follows from its statistics"
        check(edited, cause, "merge the fits as they were made, and edit the result")


def finished(model: Model) -> Model:
    """Return a model that has only statistics, with its parameters."""
    for step in model.steps:
        step.fields |= step.derived() if step.method._stored else {}
    return model


def pooled(models: Sequence[Model]) -> Model:
    """Return the statistics of all the data of some fits that are alike."""
    by = models[0].groups.columns
    stacked = [keys.joined([model.groups[name] for model in models]) for name in by]
    groups = Groups.of(stacked, sum(model.steps[0].known.shape[1] for model in models))
    steps = []
    for method, columns in columns_by_method(models[0]).items():
        each = [_fields(model, columns) for model in models]
        parts = {name: np.hstack([fields[name] for fields in each]) for name in each[0]}
        dtypes = [_common(row) for row in parts["dtype"].tolist()]
        with np.errstate(all="ignore"):
            stats = _pool(parts, groups)
            set_noise(stats, np.equal(dtypes, "Float64")[:, None])
            settle(stats, method, np.equal(dtypes, "Decimal")[:, None])
        listed = _total(parts["listed"], groups) > 0
        steps.append(Step(method, 0, columns, dtypes, store(stats, method), listed, stats.n > 0))
    return Model(groups.keys, models[0].columns, steps)


def _fields(model: Model, columns: list[str]) -> Fields:
    steps = model.steps
    place = {name: i for i, name in enumerate(name for step in steps for name in step.columns)}
    rows = [place[name] for name in columns]
    fields = {name: np.vstack([step.values(name) for step in steps])[rows] for name in _POOLED}
    for end in EXTREMES:  # those of a constant are not stored
        fields[end] = np.where(
            np.isnan(fields[end]) & (fields["std"] == 0), fields["mean"], fields[end]
        )
    dtypes = np.array([dtype or "" for step in steps for dtype in step.dtypes])[rows, None]
    fields["dtype"] = np.strings.add(np.where(fields["n"].any(1, keepdims=True), "", "?"), dtypes)
    return fields | {"listed": np.vstack([step.listed for step in steps])[rows]}


def _common(dtypes: list[str]) -> str:
    """Return what a mix of dtypes comes to. One marked `?` had no value, and so is only a guess."""
    sure = [dtype for dtype in dtypes if not dtype.startswith("?")] or [dtypes[0][1:]]
    return "Float64" if "Float64" in sure else "Decimal" if "Decimal" in sure else sure[0]


def _total(x: Array, groups: Groups) -> Array:
    return sums.Sample(x, groups).totals(("sum", "powers"))["sum"]


def _pool(parts: Fields, groups: Groups) -> Statistics[Array]:
    """Measure the parts' statistics as data, each with the weight of its `n`."""
    n = parts["n"]

    def lacks(name: str) -> Array:
        """NaN where a part has no such statistic, as in format version 1, and else 0."""
        gaps = np.isnan(parts[name]) & ((n > 0) | (name == "missing"))
        return np.where(_total(gaps, groups) > 0, np.nan, 0.0)

    def measure(name: str, wanted: str) -> Statistics[Array]:
        x, found = two_sum(parts["anchor"], parts[name]), Statistics[Array]()
        rest = uniform(np.nan_to_num(x.distance))
        rest = rest if np.ndim(rest) or rest == 0 else np.full(n.shape, rest)
        sums.measure(sums.Sample(x.value, groups, lambda: rest, n), frozenset([wanted]), found, 2)
        return found

    stats = measure("mean", "mean")
    spreads = sums.Sample(parts["std"], groups, weights=n)
    unit = zero_to_one(spreads.totals(("min", "max"))["max"])
    within = np.sqrt(spreads.totals(("sum", "powers"), None, unit)["powers"] / stats.n) * unit
    stats.mean, stats.std = stats.mean + lacks("mean"), np.hypot(stats.std, within) + lacks("std")
    low: Exact[Array] = measure("min", "min").min
    stats.min, stats.max = low + lacks("min"), measure("max", "max").max + lacks("max")
    stats.n, stats.missing = _total(n, groups), _total(parts["missing"], groups) + lacks("missing")
    stats.fractional = _total(parts["fractional"], groups) > 0
    return stats
