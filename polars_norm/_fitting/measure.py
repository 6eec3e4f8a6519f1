"""Collecting a method's statistics and parameters as arrays."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_norm._methods import Estimator
from polars_norm._numerics import np
from polars_norm._numerics.conditioning import conclude, settle, trusted
from polars_norm._numerics.number import is_wide
from polars_norm._numerics.ops import Record
from polars_norm._scopes import blocks, passes
from polars_norm._scopes.columns import Schema, frame_of, schema_of, unused_prefix
from polars_norm._scopes.plan import Plan


def measure(
    frame: pl.DataFrame | pl.LazyFrame, chosen: Schema, by: list[str], method: Estimator
) -> tuple[pl.DataFrame, Record]:
    """Return the groups, in no set order, and the statistics by column and group."""
    if isinstance(frame, pl.DataFrame) and not by and frame.height:
        return pl.DataFrame(), blocks.measure(frame, chosen, method)
    plan = Plan(frame.lazy(), chosen, by, method, unused_prefix(schema_of(frame)))
    with np.errstate(all="ignore"):
        wide, stats = _screened(plan) if passes.has_quick(method) else _careful(plan, None)
    groups = [wide[key].alias(name) for key, name in zip(plan.keys, by, strict=True)]
    return frame_of(groups), stats


def finish(method: Estimator, stats: Record, decimal: Any) -> Record:
    """Return the statistics in the form in which they are stored, with the parameters."""
    with np.errstate(all="ignore"):
        if method.scalar and isinstance(stats["anchor"], np.ndarray):
            stats = settle(stats, decimal)
        return stats | method.parameters(stats)


def _screened(plan: Plan) -> tuple[pl.DataFrame, Record]:
    quick, fields = plan.quick()
    wide = quick.collect(engine="streaming")
    stats = _arrays(plan, wide, fields)
    doubt = ~trusted(stats, blocks.flags(list(plan.chosen.values()), is_wide))
    stats |= passes.TRUSTED
    if not doubt.any():
        return wide, stats
    columns, groups = np.flatnonzero(doubt.any(axis=1)), np.flatnonzero(doubt.any(axis=0))
    plan, doubt_there = plan.only(columns), doubt[np.ix_(columns, groups)]
    keys = [wide[key].gather(groups) for key in plan.keys]
    doubts = frame_of(keys + blocks.from_block(doubt_there, plan.names("doubt")))
    _, again = _careful(plan, doubts.lazy())
    return wide, blocks.patch(stats, {name: x[doubt_there] for name, x in again.items()}, doubt)


def _careful(plan: Plan, doubts: pl.LazyFrame | None) -> tuple[pl.DataFrame, Record]:
    careful, fields = plan.careful(doubts)
    if doubts is not None and plan.keys:  # in their order, and with those that had no value
        careful = doubts.select(plan.keys).join(
            careful, on=plan.keys, how="left", nulls_equal=True, maintain_order="left"
        )
    wide = careful.collect(engine="streaming")
    stats = _arrays(plan, wide, fields)
    stats["n"] = np.nan_to_num(stats["n"])
    return wide, conclude(stats, blocks.flags(list(plan.chosen.values()), pl.Float64().__eq__))


def _arrays(plan: Plan, wide: pl.DataFrame, fields: list[str]) -> Record:
    return {field: _array([wide[name] for name in plan.names(field)]) for field in fields}


def _array(columns: list[pl.Series]) -> Any:
    dtype = columns[0].dtype
    if isinstance(dtype, pl.List):
        return pl.concat(columns)
    if isinstance(dtype, pl.Struct):
        return {
            field.name: _array([s.struct.field(field.name).alias(s.name) for s in columns])
            for field in dtype.fields
        }
    return blocks.to_block(columns)
