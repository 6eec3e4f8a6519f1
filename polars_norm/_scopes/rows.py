"""Unit length along the rows of a frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from polars_norm._methods.unfitted import fold_within, is_vector, length, unit_within
from polars_norm._numerics import np
from polars_norm._numerics.number import as_result, number
from polars_norm._numerics.ops import Value
from polars_norm._scopes.columns import (
    Frame,
    Schema,
    choose,
    col,
    output_names,
    schema_of,
    unused_prefix,
    with_series,
)
from polars_norm._scopes.table import SHORT, Table


def unit(frame: Frame, columns: Sequence[str | pl.Expr] | None, p: float, suffix: str) -> Frame:
    """Scale the chosen numeric columns as one vector, and each List or Array column by itself."""
    schema = schema_of(frame)
    chosen = choose(columns, schema, also=is_vector)
    outputs = output_names(chosen, suffix, schema)
    across = {name: dtype for name, dtype in chosen.items() if not is_vector(dtype)}
    if isinstance(frame, pl.LazyFrame):
        return _plan(frame, chosen, across, outputs, p)
    if across == chosen and 0 < frame.height <= SHORT:
        return with_series(frame, _in_block(Table(frame, chosen), outputs, p))
    return _plan(frame.lazy(), chosen, across, outputs, p).collect()


def _in_block(table: Table, outputs: list[str], p: float) -> list[pl.Series]:
    block = table.block(slice(None))

    def fold(how: str, f: Callable[[Value], Value]) -> Any:
        return getattr(f(block), how)(axis=0)

    with np.errstate(all="ignore"):
        return table.like(block / length(fold, fold, p), slice(None), outputs)


def _plan(
    data: pl.LazyFrame, chosen: Schema, across: Schema, outputs: list[str], p: float
) -> pl.LazyFrame:
    temp = unused_prefix([*schema_of(data), *outputs])
    values = {name: number(col(name), dtype).value for name, dtype in across.items()}

    def fold(how: str, f: Callable[[Value], Value]) -> Any:
        return getattr(pl, f"{how}_horizontal")(map(f, values.values()))

    if values:  # the rare rows go through an array, which keeps the plan small
        norm = length(fold, fold_within(pl.concat_arr(values.values()), "arr"), p)
        data = data.with_columns(norm.alias(temp))
    results = (
        as_result(values[name] / pl.col(temp), dtype)
        if name in values
        else unit_within(col(name), dtype, name, p)
        for name, dtype in chosen.items()
    )
    return data.with_columns(map(pl.Expr.alias, results, outputs)).drop(temp, strict=False)
