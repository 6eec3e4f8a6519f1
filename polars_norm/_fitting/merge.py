"""Combining the fits of separate data into the fit of all of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_norm._fitting import keys
from polars_norm._fitting.fit import fit
from polars_norm._fitting.measure import finish
from polars_norm._fitting.model import Model, Step
from polars_norm._methods import Given, Method
from polars_norm._numerics import np
from polars_norm._numerics.conditioning import conclude
from polars_norm._numerics.ops import Record
from polars_norm._scopes.columns import frame_of, schema_of

_STATISTICS = ("n", "anchor", "mean", "spread", "min", "max")


def check_mergeable(method: Method) -> None:
    if isinstance(method, Given):
        raise ValueError(
            "parameters that were typed by hand have no statistics to merge; fit on data instead"
        )
    if not method.streams:
        raise ValueError(
            f"fits of `{method.name}` cannot be merged exactly; fit it on all the data at once, "
            "or use ZScore, MinMax or MaxAbs"
        )


def methods_by_column(model: Model) -> dict[str, Method]:
    """Return each column's one method, or raise if the fit cannot be merged."""
    for name, cells in model.cells.items():
        if len(cells) > 1:
            chain = " and ".join(f"`{model.steps[s].method.name}`" for s, _ in cells)
            raise ValueError(
                f"column `{name}` goes through {chain}, and a chain cannot be merged exactly; "
                "fit it on all the data at once"
            )
    for step in model.steps:
        check_mergeable(step.method)
        if np.isnan(step.fit["n"])[step.listed].any():
            raise ValueError(f"a fit of `{step.method.name}` lacks its `n`; fit on data again")
    return {name: model.steps[cells[0][0]].method for name, cells in model.cells.items()}


def update(frame: pl.DataFrame | pl.LazyFrame, model: Model) -> Model:
    if not methods_by_column(model):
        raise ValueError("the parameter frame has no rows, and so names no method; call `fit`")
    methods = [step.method.on(step.columns) for step in model.steps]
    return merge([model, fit(frame, methods, model.groups.columns)])


def merge(models: Sequence[Model]) -> Model:
    """Merge in a tree, which keeps rounding small. Fits by groups of no rows say nothing."""
    parts = [model for model in models if model.steps and model.steps[0].listed.size]
    if not parts:
        return models[0]
    first = methods_by_column(parts[0])
    for part in parts[1:]:
        _check_alike(parts[0], first, part)
    while len(parts) > 1:
        pairs = [parts[i : i + 2] for i in range(0, len(parts), 2)]
        parts = [_merge_two(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return parts[0]


def _check_alike(model: Model, methods: dict[str, Method], other: Model) -> None:
    others = methods_by_column(other)
    if set(model.groups.columns) != set(other.groups.columns):
        difference = f"their keys, {model.groups.columns} and {other.groups.columns}"
    elif odd := sorted(methods.keys() ^ others.keys()):
        difference = f"their columns, since only some have `{odd[0]}`"
    elif odd := [n for n, m in methods.items() if m.on([n]) != others[n].on([n])]:
        pair = (f"`{m.name}` with {m.options}" for m in (methods[odd[0]], others[odd[0]]))
        difference = f"the method or options of column `{odd[0]}`: {', and '.join(pair)}"
    else:
        return
    raise ValueError(f"the fits differ in {difference}; fit every part with the same call")


def _merge_two(a: Model, b: Model) -> Model:
    groups, places = _union(a.groups, b.groups)
    steps = []
    for step in a.steps:
        sides = [
            _aligned(m, step.columns, at, groups.height)
            for m, at in zip((a, b), places, strict=True)
        ]
        parts = {name: np.array([side[name] for side in sides]) for name in sides[0]}
        # Rounding noise is a matter of Float64, which is also what a mix of dtypes comes to.
        others = (b.steps[s].dtypes[row] for name in step.columns for s, row in b.cells[name])
        dtypes = [
            "Float64" if "Float64" in pair else pair[0]
            for pair in zip(step.dtypes, others, strict=True)
        ]
        kinds = np.array(dtypes)[:, None]
        with np.errstate(all="ignore"):
            stats = conclude(_combine(step.method, parts), kinds == "Float64")
        found = finish(step.method, stats, kinds == "Decimal")
        listed = parts["listed"].any(axis=0)
        steps.append(Step(step.method, 0, step.columns, dtypes, found, listed, stats["n"] > 0))
    return Model(groups, a.columns, steps)


def _combine(method: Method, parts: Record) -> Record:
    """Move the parts' locations to one anchor, and let the method combine them."""
    anchors, n = parts["anchor"], parts["n"]
    level = np.where(np.isnan(parts["mean"]), parts["min"], parts["mean"])
    second = (n[0] == 0) | ((anchors[1] - anchors[0]) + (level[1] - level[0]) < 0)
    # The lower part's own anchor keeps the minimum exact. A mean has to be its own anchor.
    anchor = np.where(second, *(anchors + np.nan_to_num(parts["mean"]))[::-1])
    moved = {name: (anchors - anchor) + parts[name] for name in ("mean", "min", "max")}
    return method.combine(parts | moved) | {"n": n.sum(axis=0), "anchor": anchor}


def _aligned(model: Model, columns: list[str], places: Any, groups: int) -> Record:
    """Return a model's statistics for these columns, with its groups at their new places."""
    shape = len(columns), max(groups, 1)
    aligned = {name: np.full(shape, 0.0 if name == "n" else np.nan) for name in _STATISTICS}
    aligned["listed"] = np.zeros(shape, bool)
    cells = np.array([model.cells[name][0] for name in columns])
    for s, step in enumerate(model.steps):
        here = np.flatnonzero(cells[:, 0] == s)
        rows, target = cells[here, 1], np.ix_(here, places)
        aligned["listed"][target] = step.listed[rows]
        for name in _STATISTICS:
            aligned[name][target] = step.values(name)[rows]
    return aligned


def _union(a: pl.DataFrame, b: pl.DataFrame) -> tuple[pl.DataFrame, list[Any]]:
    """Return the sorted groups of both, and where the groups of each are among them."""
    if not a.width:
        return a, [[0], [0]]
    both = frame_of([keys.joined(key, b[key.name]) for key in a])
    groups = keys.distinct(both.get_columns())
    places = keys.group_numbers(both, schema_of(both), groups).to_numpy()
    return groups, [places[: a.height], places[a.height :]]
