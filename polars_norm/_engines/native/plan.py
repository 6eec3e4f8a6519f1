"""Recipes as the stages of a lazy plan, which mentions its input once and can spill to disk."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl
import polars.selectors as cs

from polars_norm._engines.columns import Schema, col, schema_of, unused_prefix
from polars_norm._engines.dtypes import as_result
from polars_norm._engines.native.formulas import Parts, Recipe, checked_weights, recipe
from polars_norm._methods import Estimator


def transform(
    data: pl.LazyFrame, chosen: Schema, by: list[str], method: Estimator, outputs: Sequence[str]
) -> pl.LazyFrame:
    temp = unused_prefix([*schema_of(data), *outputs])
    data, recipes = _with_parts(data, chosen, method, temp, staged=not by)
    keys = [*map(col, by)]
    if early := [r.stages[0](r.parts).name.keep() for r in recipes if len(r.stages) > 1]:
        data = data.with_columns(early)
    results = []
    for (parts, stages, unusable), dtype, name in zip(
        recipes, chosen.values(), outputs, strict=True
    ):
        y = stages[-1](parts).over(keys) if keys else stages[-1](parts)
        results.append(
            as_result(y if unusable is None else y.fill_null(unusable), dtype).alias(name)
        )
    return data.with_columns(results).drop(cs.starts_with(temp))


def summarize(
    data: pl.LazyFrame, chosen: Schema, by: list[str], method: Estimator, outputs: Sequence[str]
) -> pl.LazyFrame:
    temp = unused_prefix([*schema_of(data), *outputs])
    data, recipes = _with_parts(data, chosen, method, temp, staged=False)
    results = [
        as_result(r.stages[0](r.parts), dtype).alias(name)
        for r, dtype, name in zip(recipes, chosen.values(), outputs, strict=True)
    ]
    if not by:
        return data.select(results)
    keys = [*map(col, by)]
    return data.group_by(keys).agg(results).sort(keys, nulls_last=True)


def _with_parts(
    data: pl.LazyFrame, chosen: Schema, method: Estimator, temp: str, staged: bool
) -> tuple[pl.LazyFrame, list[Recipe]]:
    """Add the parts of each column's recipe as columns, and return recipes that read these."""
    weights = None
    if method._weights is not None:
        data = data.with_columns(checked_weights(col(method._weights), method._weights).alias(temp))
        weights = pl.col(temp)
    added: Parts = {}
    recipes = []
    for i, (name, dtype) in enumerate(chosen.items()):
        parts, stages, unusable = recipe(method, col(name), dtype, weights, staged)
        added |= {f"{temp}{part}{i}": x for part, x in parts.items()}
        recipes.append(Recipe({p: pl.col(f"{temp}{p}{i}") for p in parts}, stages, unusable))
    return data.with_columns(**added), recipes
