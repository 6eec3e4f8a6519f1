"""Fitting methods to a frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_norm._fitting.apply import Task, apply
from polars_norm._fitting.keys import sort_order
from polars_norm._fitting.measure import finish, measure
from polars_norm._fitting.model import Model, Step
from polars_norm._methods import Method
from polars_norm._numerics import np
from polars_norm._numerics.ops import Record
from polars_norm._scopes.blocks import take_cells
from polars_norm._scopes.columns import (
    By,
    Schema,
    choose,
    col,
    key_names,
    schema_of,
    weight_names,
)
from polars_norm._scopes.table import flags, is_decimal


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
        chosen = chosen | dict.fromkeys(again, pl.Float64())
        groups, stats, *_ = measure(source, chosen, keys, method)
        step = as_step(method, chosen, stats)
        if keys:
            order = sort_order(groups)
            groups, step = groups[order], _pick(step, slice(None), order)
        steps = _by_depth(step, [depth[name] for name in chosen]) if again else [step]
        depth.update(chosen.keys())
        model = Model(groups, list(depth), model.steps + steps)
    return model


def as_step(method: Method, chosen: Schema, stats: Record) -> Step:
    dtypes = list(chosen.values())
    found, known = finish(method, stats, flags(dtypes, is_decimal)), stats["n"] > 0
    names = [type(dtype).__name__ for dtype in dtypes]
    return Step(method, 0, list(chosen), names, found, np.ones(known.shape, bool), known)


def _pick(step: Step, rows: Any, groups: Any) -> Step:
    """Return some columns and groups of a step."""
    cells = np.arange(step.known.size).reshape(step.known.shape)[rows][:, groups]
    kept = np.arange(len(step.columns))[rows]
    columns, dtypes = [step.columns[i] for i in kept], [step.dtypes[i] for i in kept]
    masks = step.listed.take(cells), step.known.take(cells)
    return Step(step.method, step.index, columns, dtypes, take_cells(step.fit, cells), *masks)


def _by_depth(step: Step, depths: list[int]) -> list[Step]:
    steps = []
    for depth in sorted(set(depths)):
        steps.append(_pick(step, np.equal(depths, depth), slice(None)))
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
