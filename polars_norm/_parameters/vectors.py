"""Applying a fit to any columns. Vectors are taken apart into plain columns for it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_norm._engines import bridge
from polars_norm._engines.apply import on_block
from polars_norm._engines.blocks.vectors import DENSE, Vectors, wrong_length
from polars_norm._engines.columns import (
    Element,
    Frame,
    col,
    frame_of,
    schema_of,
    unused_prefix,
    with_series,
)
from polars_norm._engines.dtypes import inner_of, is_vector, result_dtype
from polars_norm._math.operands import alarm, keep
from polars_norm._parameters import apply as plain
from polars_norm._parameters.apply import Policy, Task
from polars_norm._parameters.empty import blank, expected_of, retyped
from polars_norm._parameters.model import Model


def apply(frame: Frame, model: Model, task: Task, policy: Policy) -> Frame:
    schema = schema_of(frame)
    if not model.has_vectors and all(schema[name].is_numeric() for name in task.inputs):
        return plain.apply(frame, model, task, policy)
    expected = expected_of(model, dict(zip(task.inputs, task.fitted, strict=True)), schema)
    if task.inputs == task.outputs:
        return _by_kind(retyped(frame, expected), model, task, policy)
    # Empty inputs are retyped, but beside results with a suffix they must stay as they came.
    names = list(dict.fromkeys(list(schema) + task.outputs))
    kept = [name for name in task.inputs if name not in task.outputs]
    copies = [f"{unused_prefix(names)}{i}" for i in range(len(kept))]
    data = frame.with_columns(map(pl.Expr.alias, map(col, kept), copies))
    data = _by_kind(retyped(data, expected), model, task, policy)
    restored = data.with_columns(map(pl.Expr.alias, map(pl.col, copies), kept))
    return restored.select(cs.by_name(names))


def _by_kind(data: Frame, model: Model, task: Task, policy: Policy) -> Frame:
    """Apply the fit to the plain columns together, and to each vector column by itself."""
    schema = schema_of(data)
    triples = list(zip(task.inputs, task.fitted, task.outputs, strict=True))
    if numbers := [triple for triple in triples if not is_vector(schema[triple[0]])]:
        inputs, fitted, outputs = map(list, zip(*numbers, strict=True))
        data = plain.apply(data, model, Task(inputs, fitted, outputs, task.inverse), policy)
    for name, source, output in triples:
        if not is_vector(schema[name]):
            continue
        one = Task([name], _elements(model, policy, source), [output], task.inverse)
        if isinstance(data, pl.LazyFrame):
            data = _in_plan(data, model, one, policy)
        else:
            data = with_series(data, [_scaled(data, model, one, policy)])
    return data


def _elements(model: Model, policy: Policy, source: str) -> list[str]:
    """Return the fitted columns for a vector: one for each position, or one for them all."""
    columns = model.sources[source]
    positions = [getattr(name, "position", None) for name in columns]
    if positions not in ([None], [*range(len(columns))]):
        raise ValueError(f"the fit lacks some positions of column `{source}`; keep all of its rows")
    if any(fallback.sources[source] != columns for fallback in policy.fallbacks):
        raise ValueError(
            f"the `unseen` parameters have other positions for column `{source}`; "
            "fit them on vectors of the same length, and with the same `per`"
        )
    return columns


def _keys(model: Model, policy: Policy) -> list[str]:
    return list({key: None for fit in (model, *policy.fallbacks) for key in fit.groups.columns})


def _scaled(frame: pl.DataFrame, model: Model, task: Task, policy: Policy) -> pl.Series:
    vectors, fitted = Vectors(frame[task.inputs[0]]), task.fitted
    width = vectors.width(len(fitted)) if isinstance(fitted[0], Element) else 1
    if width >= DENSE and model.complete and not model.groups.width:
        (_, links), *others = model.chains(fitted)
        if not others:
            y = on_block(links, vectors.block(fitted), None, task.inverse)
            return vectors.like([y], task.outputs[0])
    columns = vectors.columns(width)
    columns = columns if isinstance(fitted[0], Element) else vectors.flat.to_frame(vectors.name)
    keys = [frame[key] for key in _keys(model, policy) if key in frame]
    owners = vectors.owners(width) if keys else np.zeros(0, np.intp)
    table = frame_of([*columns, *(key[owners] for key in keys)])
    result = plain.apply(
        table, model, Task(columns.columns, fitted, columns.columns, task.inverse), policy
    )
    return vectors.like(result.get_columns()[:width], task.outputs[0])


def _in_plan(data: pl.LazyFrame, model: Model, task: Task, policy: Policy) -> pl.LazyFrame:
    (name,), fitted, (output,), inverse = task
    schema = schema_of(data)
    dtype = schema[name]
    if model.complete and not model.groups.width:
        return data.with_columns(
            _within(model, fitted, name, col(name), dtype, inverse).alias(output)
        )
    if isinstance(fitted[0], Element) and not is_vector(inner_of(dtype)):
        parts = [Element(unused_prefix(schema), i) for i in range(len(fitted))]
        positions = _positions(col(name), dtype, name, len(fitted))
        data = data.with_columns(map(pl.Expr.alias, positions, parts))
        data = plain.apply(data, model, Task([*parts], fitted, [*parts], inverse), policy)
        y = _joined([*map(pl.col, parts)], col(name), dtype)
        return data.with_columns(y.alias(output)).drop(parts)
    # An expression inside a list cannot see its row's group.
    return bridge.with_columns(
        data,
        [name],
        _keys(model, policy),
        lambda _: {output: result_dtype(dtype)},
        lambda rows, _: [_scaled(rows, model, task, policy)],
        elementwise=True,
    )


def of_column(model: Model, name: str, x: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return one column's transform without groups."""
    if wanted := expected_of(model, {name: name}, {name: dtype}):
        x, dtype = blank(x, *wanted[name]), wanted[name][0]
    fitted = _elements(model, Policy(), name)
    return _within(model, fitted, name, x, dtype, False)


def _within(
    model: Model, fitted: Sequence[str], name: str, x: pl.Expr, dtype: pl.DataType, inverse: bool
) -> pl.Expr:
    if not is_vector(dtype):
        return plain.of_column(model, fitted[0], x, dtype, inverse)
    inner = inner_of(dtype)
    if is_vector(inner) or not isinstance(fitted[0], Element):
        y = _within(model, fitted, name, pl.element(), inner, inverse)
        return x.arr.eval(y) if isinstance(dtype, pl.Array) else x.list.eval(y)
    positions = zip(fitted, _positions(x, dtype, name, len(fitted)), strict=True)
    return _joined([plain.of_column(model, *pair, inner, inverse) for pair in positions], x, dtype)


def _positions(x: pl.Expr, dtype: pl.DataType, name: str, width: int) -> list[pl.Expr]:
    if isinstance(dtype, pl.Array):
        if dtype.size != width:
            raise ValueError(wrong_length(name, width, dtype.size))
        return [x.arr.get(i) for i in range(width)]
    first, *others = (x.list.get(i, null_on_oob=True) for i in range(width))
    return [keep(alarm(x.list.len() != width, pl.lit(wrong_length(name, width))), first), *others]


def _joined(positions: list[pl.Expr], x: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    y = pl.concat_arr(positions)
    return keep(x.is_not_null(), y if isinstance(dtype, pl.Array) else y.arr.to_list())
