"""Combining the fits of separate data into the fit of all of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polars_norm._engines.blocks import sums
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.measure import set_noise, settle
from polars_norm._math.exact import Exact, two_sum
from polars_norm._math.operands import Array, first_row, uniform, zero_to_one
from polars_norm._methods import Fixed, Given, Method
from polars_norm._methods.statistics import EXTREMES, MERGEABLE, Statistics
from polars_norm._parameters import keys
from polars_norm._parameters.model import Fields, Model, Step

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


def columns_by_step(model: Model) -> dict[tuple[int, Method], list[str]]:
    """Return the columns of each method at each place, or raise if the fit cannot be merged."""
    for name, cells in model.cells.items():
        steps = [model.steps[s] for s, _ in cells] if len(cells) > 1 else []
        repeated = len({step.index for step in steps}) < len(steps)
        if repeated or sum(not isinstance(step.method, Fixed) for step in steps) > 1:
            chain = " and ".join(f"`{step.method.name}`" for step in steps)
            raise ValueError(
                f"column `{name}` goes through {chain}, and a chain of two steps that measure "
                "cannot be merged exactly; fit it on all the data at once"
            )
    picked: dict[tuple[int, Method], list[str]] = {}
    for step in sorted(model.steps, key=lambda step: step.index):
        check_mergeable(step.method)
        picked.setdefault((step.index, step.method.on(None)), []).extend(step.columns)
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
    def chains(model: Model) -> dict[str, list[Method]]:
        found: dict[str, list[Method]] = {}
        for (_, method), names in columns_by_step(model).items():
            for name in names:
                found.setdefault(name, []).append(method)
        return found

    methods, others = chains(model), chains(other)
    for name in _placeholders(model, other) | _placeholders(other, model):
        methods.pop(name, None)
        others.pop(name, None)
    if set(model.groups.columns) != set(other.groups.columns):
        difference = f"their keys, {model.groups.columns} and {other.groups.columns}"
    elif odd := sorted(methods.keys() ^ others.keys()):
        difference = f"their columns, since only some have `{odd[0]}`"
    elif odd := [name for name, method in methods.items() if method != others[name]]:
        pair = (
            " then ".join(f"`{m.name}` with {m.options}" for m in chain[odd[0]])
            for chain in (methods, others)
        )
        difference = f"the method or options of column `{odd[0]}`: {', and '.join(pair)}"
    else:
        return
    raise ValueError(f"the fits differ in {difference}; fit every part with the same call")


def _placeholders(model: Model, other: Model) -> set[str]:
    """Return a vector and its elements where the model saw only nulls, and so has no positions."""
    if not other.has_vectors:
        return set()
    return {
        name
        for source, elements in other.sources.items()
        if source in model.cells and source not in elements
        if not any(model.steps[s].values("n")[row].any() for s, row in model.cells[source][:1])
        for name in (source, *elements)
    }


@np.errstate(all="ignore")
def _check_unedited(step: Step) -> None:
    """A merge starts from the statistics, so it would lose whatever else the parameters say."""

    def check(fault: Array, cause: str, fix: str) -> None:
        if (fault := fault & step.known).any():
            name = step.columns[first_row(fault)]
            raise ValueError(f"the fit of column `{name}` cannot be merged: {cause}; {fix}")

    if isinstance(step.method, Fixed):
        return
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
    """Return the statistics of all the data of some fits. A column that one lacks was missing."""
    by = models[0].groups.columns
    stacked = [keys.joined([model.groups[name] for model in models]) for name in by]
    groups = Groups.of(stacked, sum(model.steps[0].known.shape[1] for model in models))
    lengths = {
        (s, len(own)) for m in models if m.has_vectors for s, own in m.sources.items() if own != [s]
    }
    vectors = dict(lengths)
    for name, length in lengths - vectors.items():
        raise ValueError(
            f"column `{name}` has vectors of lengths {length} and {vectors[name]}, so their "
            'positions do not line up; pass `per="all"`'
        )
    picked: dict[tuple[int, Method], dict[str, None]] = {}
    for model in models:
        for place, columns in columns_by_step(model).items():
            picked.setdefault(place, {}).update(
                {name: None for name in columns if name not in vectors}
            )
    steps = [
        _pooled_step(models, groups, method, index, list(columns))
        for (index, method), columns in picked.items()
        if columns
    ]
    order = max(models, key=lambda model: len(model.columns)).columns
    names = dict.fromkeys([*order, *(name for step in steps for name in step.columns)])
    return Model(groups.keys, [name for name in names if name not in vectors], steps)


def _pooled_step(
    models: Sequence[Model], groups: Groups, method: Method, index: int, columns: list[str]
) -> Step:
    each = [_fields(model, index, columns) for model in models]
    parts = {name: np.hstack([fields[name] for fields in each]) for name in each[0]}
    listed = _total(parts["listed"], groups) > 0
    if index and isinstance(method, Fixed):
        return replace(
            Step.fixed(method, index, columns, groups.count), listed=listed, known=listed
        )
    dtypes = [_common(row) for row in parts["dtype"].tolist()]
    with np.errstate(all="ignore"):
        stats = _pool(parts, groups)
        set_noise(stats, np.equal(dtypes, "Float64")[:, None])
        settle(stats, method, np.equal(dtypes, "Decimal")[:, None])
    step = Step.measured(method, index, columns, dtypes, stats)
    return replace(step, listed=listed, known=step.known & listed)


def _fields(model: Model, index: int, columns: list[str]) -> Fields:
    first = model.steps[0].only([0])
    total = first.values("n") + first.values("missing")
    absent = replace(first, columns=[""], fields={"n": np.zeros(total.shape), "missing": total})
    steps = [*(step for step in model.steps if step.index == index), absent]
    names = [name for step in steps[:-1] for name in step.columns]
    place = {name: i for i, name in enumerate(names)}
    rows = [place.get(name, place.get(getattr(name, "column", name), -1)) for name in columns]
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
