"""Recipes as the stages of a lazy plan, which mentions its input once and can spill to disk."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from polars_norm._engines.columns import Schema, by_dtype, col, schema_of, unused_prefix
from polars_norm._engines.dtypes import as_result, named_like
from polars_norm._engines.native.expression import elements, in_list
from polars_norm._engines.native.formulas import Recipe, checked_weights, recipe
from polars_norm._methods import Estimator


class _Columns(NamedTuple):
    """Columns of one dtype. One expression for all of them is much quicker to build."""

    source: pl.Expr
    dtype: pl.DataType
    recipe: Recipe

    def finished(self, y: pl.Expr, suffix: str) -> pl.Expr:
        y = y if self.recipe.unusable is None else y.fill_null(self.recipe.unusable)
        return named_like(self.source, as_result(y, self.dtype)).name.suffix(suffix)


def transform(
    data: pl.LazyFrame, chosen: Schema, by: list[str], method: Estimator, suffix: str
) -> pl.LazyFrame:
    schema = schema_of(data)
    names = [*schema, *(name + suffix for name in chosen if suffix)]
    data, alike = _with_parts(data, chosen, method, unused_prefix(names), staged=not by)
    recipes = [columns.recipe for columns in alike]
    data = data.with_columns(r.stages[0](r.parts) for r in recipes if len(r.stages) > 1)
    results = (r.stages[-1](r.parts) for r in recipes)
    results = (y.over([*map(col, by)]) if by else y for y in results)
    finished = (columns.finished(y, suffix) for columns, y in zip(alike, results, strict=True))
    return data.with_columns(finished).select(cs.by_name(names))


def summarize(
    data: pl.LazyFrame, chosen: Schema, by: list[str], method: Estimator, suffix: str
) -> pl.LazyFrame:
    data, alike = _with_parts(data, chosen, method, unused_prefix(schema_of(data)), staged=False)
    keys, results = [*map(col, by)], []
    for columns in alike:
        parts, stages, _ = columns.recipe
        y = (
            in_list(parts, [stages[0](elements(parts))], True)
            if by and len(parts) == 1
            else stages[0](parts)
        )
        results.append(columns.finished(y, suffix))
    data = (
        data.group_by(keys).agg(results).sort(keys, nulls_last=True) if by else data.select(results)
    )
    return data.select(cs.by_name(*by, *(name + suffix for name in chosen)))


def _with_parts(
    data: pl.LazyFrame, chosen: Schema, method: Estimator, temp: str, staged: bool
) -> tuple[pl.LazyFrame, list[_Columns]]:
    """Add the parts of each recipe as columns, and return recipes that read these."""
    weights = None
    if method._weights is not None:
        data = data.with_columns(checked_weights(col(method._weights), method._weights).alias(temp))
        weights = pl.col(temp)
    added, alike, names = [], [], list(chosen)
    for places in by_dtype(chosen):
        own = [names[i] for i in places]
        source, dtype = cs.by_name(own).as_expr(), chosen[own[0]]
        parts, stages, unusable = recipe(method, source, dtype, weights, staged)
        added += [named_like(source, x).name.prefix(f"{temp}_{k}_") for k, x in parts.items()]
        parts = {k: cs.by_name([f"{temp}_{k}_{n}" for n in own]).as_expr() for k in parts}
        alike.append(_Columns(source, dtype, Recipe(parts, stages, unusable)))
    return data.with_columns(added), alike
