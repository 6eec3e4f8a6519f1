"""Fitting and applying in one call, on a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from polars_norm._fitting.apply import Task, apply, compute
from polars_norm._fitting.fit import as_step
from polars_norm._fitting.keys import sort_order
from polars_norm._fitting.measure import measure
from polars_norm._fitting.model import Model
from polars_norm._methods import Estimator, Method
from polars_norm._numerics import np
from polars_norm._scopes import expression, passes
from polars_norm._scopes.columns import (
    By,
    Frame,
    Schema,
    choose,
    col,
    frame_of,
    key_names,
    output_names,
    schema_of,
    unused_prefix,
    weight_names,
)
from polars_norm._scopes.plan import Plan
from polars_norm._scopes.table import flags, from_block, is_narrow


def transform(frame: Frame, method: Method, by: By, suffix: str) -> Frame:
    schema, keys, chosen = _resolve(frame, method, by)
    outputs = output_names(chosen, suffix, schema)
    if isinstance(frame, pl.LazyFrame):
        return _in_plan(frame, schema, chosen, keys, method, outputs)
    groups, stats, table, grouping = measure(frame, chosen, keys, method)
    step = as_step(method, chosen, stats)
    model, task = Model(groups, step.columns, [step]), Task(step.columns, step.columns, outputs)
    if table is None or method.weights is not None:  # a value may have no weight in its group
        return apply(frame, model, task, "null")
    return compute(frame, schema, model, task, grouping.numbers() if grouping else None, table)


def _in_plan(
    data: pl.LazyFrame,
    schema: Schema,
    chosen: Schema,
    by: list[str],
    method: Method,
    outputs: list[str],
) -> pl.LazyFrame:
    if passes.has_quick(method):
        return Plan(data, chosen, by, method, unused_prefix([*schema, *outputs])).transform(outputs)
    weights = passes.named_weights(method.weights)
    results = (expression.transform(method, col(n), t, n, weights) for n, t in chosen.items())
    return data.with_columns(map(pl.Expr.alias, _over(results, by), outputs))


def by_expression(
    frame: Frame,
    build: Callable[[pl.Expr, pl.DataType], pl.Expr],
    columns: Sequence[str | pl.Expr] | None,
    by: By,
    suffix: str,
) -> Frame:
    """Apply a transform that has nothing to fit."""
    schema = schema_of(frame)
    keys = key_names(by, schema)
    chosen = choose(columns, schema, keys)
    results = _over((build(col(name), dtype) for name, dtype in chosen.items()), keys)
    return frame.with_columns(map(pl.Expr.alias, results, output_names(chosen, suffix, schema)))


def summarize(frame: Frame, method: Estimator, by: By, suffix: str) -> Frame:
    schema, keys, chosen = _resolve(frame, method, by)
    outputs = output_names(chosen, suffix, keys)
    if isinstance(frame, pl.LazyFrame):
        return Plan(frame, chosen, keys, method, unused_prefix(schema)).summarize(outputs)
    return _summary(frame, chosen, keys, method, outputs)


def _summary(
    frame: pl.DataFrame, chosen: Schema, by: list[str], method: Estimator, outputs: list[str]
) -> pl.DataFrame:
    groups, stats, *_ = measure(frame, chosen, by, method)
    with np.errstate(all="ignore"):
        found = method.parameters(stats)["value"]
        values = from_block(found, outputs, True, flags(list(chosen.values()), is_narrow))
    summary = frame_of([*groups, *values])
    return summary[sort_order(groups)] if by else summary


def _resolve(frame: Frame, method: Estimator, by: By) -> tuple[Schema, list[str], Schema]:
    schema = schema_of(frame)
    keys = key_names(by, schema)
    return schema, keys, choose(method.columns, schema, keys + weight_names(method.weights, schema))


def _over(results: Iterable[pl.Expr], keys: list[str]) -> Iterable[pl.Expr]:
    return (y.over([*map(col, keys)]) for y in results) if keys else results
