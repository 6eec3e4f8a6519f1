"""Fitting and applying in one call. What the engines' own one step cannot do goes through a fit."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from polars_norm._engines import bridge, one_step, runs
from polars_norm._engines.blocks.groups import NO_KEYS, Groups
from polars_norm._engines.columns import (
    By,
    Frame,
    Schema,
    choose,
    col,
    frame_of,
    key_names,
    output_names,
    schema_of,
    weight_names,
    with_series,
)
from polars_norm._engines.dtypes import (
    check_numeric,
    in_float64,
    innermost,
    is_narrow,
    is_vector,
    result_dtype,
)
from polars_norm._methods import Fixed, Method
from polars_norm._parameters.apply import Policy, Task
from polars_norm._parameters.fit import Choice, fit_rows
from polars_norm._parameters.model import Model, Step
from polars_norm._parameters.vectors import apply


def resolve(
    schema: Schema, methods: Sequence[Method], by: By
) -> tuple[list[str], list[str], list[Choice]]:
    """Return the keys, the weights, and the columns of each method."""
    keys = key_names(by, schema)
    weights = [name for method in methods for name in weight_names(method._weights, schema)]
    choices = [(m, choose(m.columns, schema, keys + weights, vectors=True)) for m in methods]
    return keys, weights, choices


def transform(frame: Frame, method: Method, by: By, suffix: str) -> Frame:
    schema = schema_of(frame)
    keys, _, ((_, chosen),) = resolve(schema, [method], by)
    output_names(chosen, suffix, schema)
    return _step(frame, schema, method, chosen, keys, suffix)


def fit_transform(frame: Frame, methods: Sequence[Method], by: By, suffix: str) -> Frame:
    schema = schema_of(frame)
    keys, _, choices = resolve(schema, methods, by)
    picked = {name: dtype for _, chosen in choices for name, dtype in chosen.items()}
    output_names(picked, suffix, schema)
    # A chain runs in Float64 from end to end.
    narrow = {n: t for n, t in picked.items() if is_narrow(innermost(t))}
    data = frame
    if copied := picked if suffix else narrow:
        data = data.with_columns(in_float64(col(n), t).alias(n + suffix) for n, t in copied.items())
    for method, chosen in choices:
        now = schema_of(data)
        own = {name + suffix: now[name + suffix] for name in chosen}
        data = _step(data, now, method, own, keys, "")
    casts = [col(name + suffix).cast(result_dtype(dtype)) for name, dtype in narrow.items()]
    return data.with_columns(casts) if casts else data


def _step(
    frame: Frame, schema: Schema, method: Method, chosen: Schema, by: list[str], suffix: str
) -> Frame:
    names = list(chosen)
    if isinstance(method, Fixed):
        model = Model(NO_KEYS, names, [Step.fixed(method, 0, names, 1)])
        return apply(frame, model, Task(names, names, [name + suffix for name in names]), Policy())
    if method._per == "column" and not any(map(is_vector, chosen.values())):
        return one_step.transform(frame, schema, method, chosen, by, suffix)
    if method._per == "row" and by:
        raise ValueError(
            '`per="row"` scales each row by itself, so it has no groups; leave out `by`'
        )

    def compute(data: pl.DataFrame, _: Sequence[str] = ()) -> list[pl.Series]:
        return _in_memory(data, method, chosen, by, suffix)

    if isinstance(frame, pl.DataFrame):
        return with_series(frame, compute(frame))
    dtypes = {name + suffix: result_dtype(dtype) for name, dtype in chosen.items()}
    shared = names + by + weight_names(method._weights, schema)
    return bridge.with_columns(
        frame, names[:1], shared, lambda _: dtypes, compute, method._per == "row"
    )


def _in_memory(
    frame: pl.DataFrame, method: Method, chosen: Schema, by: list[str], suffix: str
) -> list[pl.Series]:
    names, outputs = list(chosen), [name + suffix for name in chosen]
    if method._per == "row":
        return runs.per_row(frame, dict(zip(names, outputs, strict=True)), method)
    if not frame.height:
        return [pl.Series(name + suffix, dtype=result_dtype(t)) for name, t in chosen.items()]
    model = fit_rows(frame, [(method, chosen)], by)
    result = apply(frame, model, Task(names, names, names), Policy(null=True))
    return [result[name].alias(name + suffix) for name in names]


def on_expression(
    method: Method, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None
) -> pl.Expr:
    check_column(method, name, dtype)
    if not is_vector(dtype):
        return one_step.on_expression(method, x, dtype, name, weights)

    def compute(columns: list[pl.Series], groups: Groups) -> pl.Series:
        names = [name, f"{name} weights", f"{name} group"]
        data = frame_of(map(pl.Series.alias, columns, names))
        by = names[2:] * (groups.count > 1)
        data = data.hstack([pl.Series(key, groups.numbers) for key in by])
        own = method if weights is None else method.on(None, weights=names[1])
        return _in_memory(data, own, {name: dtype}, by, "")[0]

    return bridge.expression([x] if weights is None else [x, weights], compute, result_dtype(dtype))


def check_column(method: Method, name: str, dtype: pl.DataType) -> None:
    """Check a column that stands alone, as that of an expression or a Series does."""
    check_numeric(name, dtype, vectors=True)
    if method._per != "column" and not is_vector(dtype):
        raise ValueError(
            f'`per="{method._per}"` needs a List or Array here, and `{name}` is {dtype}; to scale '
            "several columns as one set, call the method on the frame"
        )
