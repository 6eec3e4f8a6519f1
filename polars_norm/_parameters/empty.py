"""Columns without a value, whose dtype is only what a reader guessed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

import polars as pl

from polars_norm._engines.columns import col, schema_of
from polars_norm._engines.dtypes import not_numeric
from polars_norm._math.operands import alarm

F = TypeVar("F", bound=pl.DataFrame | pl.LazyFrame)


def as_numbers(frame: F, names: Iterable[str]) -> F:
    """Return the frame with Float64 for those of the columns that are not numeric, but empty."""
    schema = schema_of(frame)
    odd = [name for name in names if name in schema and not schema[name].is_numeric()]
    return retyped(frame, {name: (pl.Float64(), not_numeric(name, schema[name])) for name in odd})


def retyped(frame: F, wanted: Mapping[str, tuple[pl.DataType, str]]) -> F:
    """Give columns of nulls these dtypes. One that has a value raises its message instead."""
    if not wanted:
        return frame
    for name, (_, message) in wanted.items():
        if isinstance(frame, pl.DataFrame) and frame[name].count():
            raise TypeError(message)
    columns = (blank(col(name), *pair).alias(name) for name, pair in wanted.items())
    return frame.with_columns(columns)  # type: ignore[return-value]


def blank(x: pl.Expr, dtype: pl.DataType, message: str) -> pl.Expr:
    """Return nulls of a dtype, or raise the message when the plan meets a value."""
    return pl.when(~alarm(x.is_not_null(), pl.lit(message))).then(True).cast(pl.Null).cast(dtype)
