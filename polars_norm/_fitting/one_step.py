"""Fitting and applying in one call, on a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from polars_norm._fitting.apply import Task, apply
from polars_norm._fitting.fit import fit_step
from polars_norm._fitting.keys import sort_order
from polars_norm._fitting.measure import measure
from polars_norm._fitting.model import Model
from polars_norm._methods import Estimator, Method
from polars_norm._numerics import np
from polars_norm._numerics.number import result_dtype
from polars_norm._scopes import expression, passes
from polars_norm._scopes.blocks import from_block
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


def transform(frame: Frame, method: Method, by: By, suffix: str) -> Frame:
    schema, keys, chosen = _resolve(frame, method, by)
    outputs = output_names(chosen, suffix, schema)
    if isinstance(frame, pl.DataFrame):
        groups, step = fit_step(frame, chosen, keys, method)
        task = Task(step.columns, step.columns, outputs)
        return apply(frame, Model(groups, step.columns, [step]), task, "null")
    if passes.has_quick(method):
        return Plan(frame, chosen, keys, method, unused_prefix([*schema, *outputs])).transform(
            outputs
        )
    weights = _weights(method)
    results = (expression.transform(method, col(n), t, n, weights) for n, t in chosen.items())
    return frame.with_columns(map(pl.Expr.alias, _over(results, keys), outputs))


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
    groups, stats = measure(frame, chosen, keys, method)
    with np.errstate(all="ignore"):
        values = from_block(method.parameters(stats)["value"], outputs, nan_to_null=True)
    narrow = (result_dtype(dtype) is pl.Float32 for dtype in chosen.values())
    values = [s.cast(pl.Float32) if n else s for s, n in zip(values, narrow, strict=True)]
    summary = frame_of([*groups, *values])
    return summary[sort_order(groups)] if keys else summary


def _resolve(frame: Frame, method: Estimator, by: By) -> tuple[Schema, list[str], Schema]:
    schema = schema_of(frame)
    keys = key_names(by, schema)
    return schema, keys, choose(method.columns, schema, keys + weight_names(method.weights, schema))


def _weights(method: Estimator) -> pl.Expr | None:
    return (
        None if method.weights is None else passes.weights_of(col(method.weights), method.weights)
    )


def _over(results: Iterable[pl.Expr], keys: list[str]) -> Iterable[pl.Expr]:
    return (y.over([*map(col, keys)]) for y in results) if keys else results
