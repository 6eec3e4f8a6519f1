"""Fitting methods to a frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_norm._fitting.apply import Task, apply
from polars_norm._fitting.keys import sort_order
from polars_norm._fitting.measure import finish, measure
from polars_norm._fitting.model import Model, Step, is_grid
from polars_norm._methods import Method
from polars_norm._numerics import np
from polars_norm._numerics.ops import Record
from polars_norm._scopes.blocks import flags
from polars_norm._scopes.columns import (
    By,
    Schema,
    choose,
    col,
    key_names,
    schema_of,
    weight_names,
)


def check_methods(methods: Sequence[Any]) -> list[Method]:
    """Return the methods, which may come one by one or in lists."""
    flat = [m for item in methods for m in (item if isinstance(item, list | tuple) else [item])]
    if not flat:
        raise TypeError("there is no method to fit; pass one, as in `fit(pn.ZScore())`")
    for method in flat:
        if not isinstance(method, Method):
            hint = f"{method.__name__}()" if isinstance(method, type) else 'ZScore("x")'
            raise TypeError(f"expected a method object, such as `pn.{hint}`, got {method!r}")
    return flat


def fit(frame: pl.DataFrame | pl.LazyFrame, methods: Sequence[Method], by: By) -> Model:
    """Fit the methods in order. A column that is picked again is measured as transformed."""
    schema = schema_of(frame)
    keys = key_names(by, schema)
    reserved = keys + [name for m in methods for name in weight_names(m.weights, schema)]
    choices = [choose(method.columns, schema, reserved) for method in methods]
    model = Model(pl.DataFrame(), [], [])
    depth: Counter[str] = Counter()
    for method, chosen in zip(methods, choices, strict=True):
        again = [name for name in chosen if name in depth]
        source = _transformed(frame, model, again) if again else frame
        groups, step = fit_step(source, chosen | dict.fromkeys(again, pl.Float64()), keys, method)
        if keys:
            order = sort_order(groups)
            groups, step = groups[order], pick(step, slice(None), order)
        steps = _by_depth(step, [depth[name] for name in chosen]) if again else [step]
        depth.update(chosen.keys())
        model = Model(groups, list(depth), model.steps + steps)
    return model


def fit_step(
    frame: pl.DataFrame | pl.LazyFrame, chosen: Schema, keys: list[str], method: Method
) -> tuple[pl.DataFrame, Step]:
    groups, stats = measure(frame, chosen, keys, method)
    dtypes = list(chosen.values())
    found = finish(method, stats, flags(dtypes, lambda dtype: type(dtype) is pl.Decimal))
    known = stats["n"] > 0
    names = [type(dtype).__name__ for dtype in dtypes]
    return groups, Step(method, 0, list(chosen), names, found, np.ones_like(known), known)


def pick(step: Step, rows: Any, groups: Any) -> Step:
    """Return some columns and groups of a step."""
    cells = np.arange(step.known.size).reshape(step.known.shape)[rows][:, groups]
    kept = np.arange(len(step.columns))[rows]
    fit: Record = {}
    for name, x in step.fit.items():
        if isinstance(x, pl.Series):
            fit[name] = x.gather(cells.ravel())
        elif not isinstance(x, dict):
            fit[name] = x.take(cells) if is_grid(x) else x
    columns, dtypes = [step.columns[i] for i in kept], [step.dtypes[i] for i in kept]
    return Step(
        step.method,
        step.index,
        columns,
        dtypes,
        fit,
        step.listed.take(cells),
        step.known.take(cells),
    )


def _by_depth(step: Step, depths: list[int]) -> list[Step]:
    steps = []
    for depth in sorted(set(depths)):
        steps.append(pick(step, np.equal(depths, depth), slice(None)))
        steps[-1].index = depth
    return steps


def _transformed(
    frame: pl.DataFrame | pl.LazyFrame, model: Model, columns: list[str]
) -> pl.DataFrame | pl.LazyFrame:
    schema = schema_of(frame)
    # A chain runs in Float64 from end to end.
    floats = (col(name).cast(pl.Float64) for name in columns if schema[name].is_float())
    source: Any = frame.with_columns(floats)
    result: pl.DataFrame | pl.LazyFrame = apply(
        source, model, Task(columns, columns, columns), unseen="null"
    )
    return result
