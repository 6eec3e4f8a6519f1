"""The columns before and after a fit, reduced to what a chart needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from polars_norm._fitting import keys
from polars_norm._fitting.fitted import Fitted
from polars_norm._methods import Columns
from polars_norm._numerics.number import EXACT_INTEGERS, is_wide, number
from polars_norm._numerics.ops import Record, keep
from polars_norm._scopes.columns import col, numbered_names, schema_of, unused_prefix

STAGES = ("Before", "After")


class Stages:
    """The first `most` fitted columns in both stages, under names that are safe anywhere.

    Attributes
    ----------
    values
        A plan with the finite values of column i as `"i Before"` and `"i After"`, and `group`.
    bases
        What each column's values before are measured from: 0, unless Float64 would blur them.
    note
        What was left out, for a subtitle.
    """

    def __init__(
        self, data: pl.LazyFrame, fitted: Fitted, columns: Columns | None, most: int
    ) -> None:
        schema = schema_of(data)
        self.fitted, self.model = fitted, fitted._model
        self.names, self.note = limited(chosen(data, fitted, columns), most, columns)
        temp = unused_prefix(schema)
        copies = {f"{temp}{i}": name for i, name in enumerate(self.names)}
        data = data.with_columns(col(name).alias(copy) for copy, name in copies.items())
        data = fitted.transform(data, columns=copies, unseen="null")
        group: pl.Expr = pl.lit(0, pl.UInt32)
        if fitted.by:
            data, group = keys.number_rows(data, schema, self.model.groups, temp), pl.col(temp)
        values = {}
        self.bases = [self._base(name) if is_wide(schema[name]) else 0.0 for name in self.names]
        for i, (copy, name) in enumerate(copies.items()):
            before = number(col(name), schema[name]).above(self.bases[i])
            for stage, x in zip(STAGES, (before, pl.col(copy).cast(pl.Float64)), strict=True):
                values[f"{i} {stage}"] = keep(x.is_finite(), x)
        self.cells = list(values)
        self.values = data.select(**values, group=group)

    def _base(self, name: str) -> float:
        s, row = self.model.cells[name][0]
        anchor = float(self.model.steps[s].fit["anchor"][row, 0])
        return anchor if abs(anchor) >= EXACT_INTEGERS else 0.0

    def summarize(self, ask: Callable[[pl.Expr], Record]) -> dict[str, dict[str, Any]]:
        """Return aggregates of each column and stage."""
        found = (self.values.select(**ask(pl.col(cell))).collect() for cell in self.cells)
        return {cell: row.row(0, named=True) for cell, row in zip(self.cells, found, strict=True)}


def chosen(data: pl.LazyFrame, fitted: Fitted, columns: Columns | None) -> list[str]:
    """Return the fitted columns that were asked for, or else those that the data has."""
    names = fitted._task(schema_of(data), columns, "", columns is not None, False).fitted
    if not names:
        raise ValueError(
            f"the data has none of the fitted columns {fitted.columns}; check its names"
        )
    return names


def limited(names: list[str], most: int, columns: Columns | None) -> tuple[list[str], str]:
    if columns is not None or len(names) <= most:
        return names, ""
    return names[:most], f"The first {most} of {len(names):,} columns; choose others with columns="


def group_labels(groups: Iterable[pl.Series]) -> list[str]:
    plain = numbered_names(groups)
    parts = (
        keys.as_text(pl.col(name), dtype).fill_null("null") for name, dtype in plain.schema.items()
    )
    return plain.select(pl.concat_str(parts, separator=", ")).to_series().to_list()
