"""The one way from a plan to the NumPy engine: a callback that gets all the groups at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.table import to_lists
from polars_norm._engines.columns import Schema, col, frame_of, schema_of, unused_prefix

Compute: TypeAlias = Callable[[list[pl.Series], Groups], pl.Series]
"""Takes some columns and their groups, and returns a result for each row."""
_APART = 32
"""Up to this many columns have a callback each, so that a later `select` can drop them."""


def with_columns(
    data: pl.LazyFrame,
    columns: Sequence[str],
    shared: Sequence[str],
    outputs: Callable[[Sequence[str]], Schema],
    compute: Callable[[pl.DataFrame, Sequence[str]], list[pl.Series]],
    apart: bool = True,
) -> pl.LazyFrame:
    """Add the `outputs` of some columns, which `compute` finds from them and the `shared` ones."""
    batches = [[name] for name in columns] if apart and len(columns) <= _APART else [columns]
    temp = unused_prefix([*schema_of(data), *outputs(columns)])

    def callback(i: int, batch: Sequence[str]) -> pl.Expr:
        results = _struct(list(outputs(batch).values()))
        return _call([*batch, *shared], lambda rows: compute(rows, batch), results).alias(
            f"{temp}{i}"
        )

    fields = (
        pl.col(f"{temp}{i}").struct.field(str(j)).alias(name)
        for i, batch in enumerate(batches)
        for j, name in enumerate(outputs(batch))
    )
    structs = [callback(*pair) for pair in enumerate(batches)]
    return data.with_columns(structs).with_columns(fields).drop(pl.selectors.starts_with(temp))


def reduce(
    data: pl.LazyFrame,
    columns: Sequence[str],
    outputs: Schema,
    compute: Callable[[pl.DataFrame], list[pl.Series]],
) -> pl.LazyFrame:
    """Return the frame that `compute` makes of some columns."""
    results = data.select(_call(columns, compute, _struct(list(outputs.values()))).alias("all"))
    return results.select(
        pl.col("all").struct.field(str(i)).alias(name) for i, name in enumerate(outputs)
    )


def _struct(dtypes: Sequence[pl.DataType]) -> pl.Struct:
    return pl.Struct({str(i): dtype for i, dtype in enumerate(dtypes)})


def _call(
    columns: Sequence[str], compute: Callable[[pl.DataFrame], list[pl.Series]], dtype: pl.Struct
) -> pl.Expr:
    names = list(dict.fromkeys(columns))

    def run(rows: pl.Series) -> pl.Series:
        results = compute(rows.struct.unnest())
        return frame_of(s.alias(str(i)) for i, s in enumerate(results)).to_struct()

    return pl.struct(map(col, names)).map_batches(_in_a_plan(run), dtype)


def expression(inputs: Sequence[pl.Expr], compute: Compute, dtype: pl.DataType) -> pl.Expr:
    """Return an expression that calls `compute` once, under `over` and in `agg` as well."""

    def run(lists: pl.Series) -> pl.Series:
        sizes = lists.list.len().fill_null(0).to_numpy().astype(np.intp)
        rows = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        return to_lists(compute(rows.get_columns(), Groups(sizes[sizes > 0])), sizes)

    record = pl.struct(x.alias(str(i)) for i, x in enumerate(inputs))
    lists = record.implode().map_batches(_in_a_plan(run), pl.List(dtype), is_elementwise=True)
    return lists.explode(empty_as_null=False)


def _in_a_plan(run: Callable[[pl.Series], pl.Series]) -> Callable[[pl.Series], pl.Series]:
    """Raise an error about the values as a native plan would."""

    def callback(rows: pl.Series) -> pl.Series:
        try:
            return run(rows)
        except ValueError as error:
            raise pl.exceptions.InvalidOperationError(str(error)) from error

    return callback
