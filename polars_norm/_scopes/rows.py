"""Unit length along the rows of a frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from polars_norm._methods.unfitted import is_vector, length, unit_within
from polars_norm._numerics.number import as_result, number
from polars_norm._numerics.ops import Value
from polars_norm._scopes.columns import (
    Frame,
    choose,
    col,
    output_names,
    schema_of,
    unused_prefix,
)


def unit(frame: Frame, columns: Sequence[str | pl.Expr] | None, p: float, suffix: str) -> Frame:
    """Scale the chosen numeric columns as one vector, and each List or Array column by itself."""
    schema = schema_of(frame)
    chosen = choose(columns, schema, also=is_vector)
    outputs = output_names(chosen, suffix, schema)
    across = {name: number(col(name), t).value for name, t in chosen.items() if not is_vector(t)}
    temp = unused_prefix([*schema, *outputs])

    def fold(how: str, f: Callable[[Value], Value]) -> Any:
        return getattr(pl, f"{how}_horizontal")(map(f, across.values()))

    results = (
        as_result(across[name] / pl.col(temp), dtype)
        if name in across
        else unit_within(col(name), dtype, name, p)
        for name, dtype in chosen.items()
    )
    data = frame.lazy().with_columns(length(fold, p).alias(temp)) if across else frame.lazy()
    data = data.with_columns(map(pl.Expr.alias, results, outputs)).drop(temp, strict=False)
    return data if isinstance(frame, pl.LazyFrame) else data.collect()
