"""Collecting a method's statistics and parameters as arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import polars as pl

from polars_norm._methods import Estimator
from polars_norm._numerics import np
from polars_norm._numerics.conditioning import conclude, settle, trusted
from polars_norm._numerics.number import is_wide
from polars_norm._numerics.ops import Record
from polars_norm._scopes import blocks, passes
from polars_norm._scopes.columns import Schema, frame_of, numbered_names, schema_of, unused_prefix
from polars_norm._scopes.plan import Plan
from polars_norm._scopes.table import SHORT, Table, flags, from_block, is_float64, to_block

NO_GROUPS = pl.DataFrame()


class Measured(NamedTuple):
    """The groups, in no set order, and the statistics with a row per column and a column per group.

    What was read on the way is kept, for a transform of the same frame.
    """

    groups: pl.DataFrame
    stats: Record
    table: Table | None = None
    grouping: blocks.Grouping | None = None


def measure(
    frame: pl.DataFrame | pl.LazyFrame, chosen: Schema, by: list[str], method: Estimator
) -> Measured:
    if isinstance(frame, pl.DataFrame) and frame.height and not _suits_polars(frame, by, method):
        table = Table(frame, chosen)
        grouping = blocks.Grouping([frame[name] for name in by]) if by else None
        groups = grouping.groups if grouping else NO_GROUPS
        return Measured(groups, blocks.measure(table, method, grouping), table, grouping)
    plan = Plan(frame.lazy(), chosen, by, method, unused_prefix(schema_of(frame)))
    with np.errstate(all="ignore"):
        wide, stats = _screened(plan) if passes.has_quick(method) else _careful(plan, None)
    keys = (wide[key].alias(name) for key, name in zip(plan.keys, by, strict=True))
    return Measured(frame_of(keys), stats)


def finish(method: Estimator, stats: Record, decimal: Any) -> Record:
    """Return the statistics in the form in which they are stored, with the parameters."""
    with np.errstate(all="ignore"):
        if method.scalar and isinstance(stats["anchor"], np.ndarray):
            stats = settle(stats, decimal)
        return stats | method.parameters(stats)


def _suits_polars(frame: pl.DataFrame, by: list[str], method: Estimator) -> bool:
    """Whether to stream: for sums over a few large groups, that beats arranging the rows."""
    if not by or not method.streams or method.weights is not None or frame.height <= SHORT:
        return False
    return numbered_names(frame[name].head(SHORT) for name in by).n_unique() < 2000


def _screened(plan: Plan) -> tuple[pl.DataFrame, Record]:
    quick, fields = plan.quick()
    wide = quick.collect(engine="streaming")
    stats = _arrays(plan, wide, fields)
    doubt = ~trusted(stats, flags(list(plan.chosen.values()), is_wide))
    stats |= passes.TRUSTED
    if not doubt.any():
        return wide, stats
    columns, groups = np.flatnonzero(doubt.any(axis=1)), np.flatnonzero(doubt.any(axis=0))
    plan, doubt_there = plan.only(columns), doubt[np.ix_(columns, groups)]
    keys = [wide[key].gather(groups) for key in plan.keys]
    doubts = frame_of(keys + from_block(doubt_there, plan.names("doubt")))
    _, again = _careful(plan, doubts.lazy())
    cells = np.flatnonzero(doubt_there)
    return wide, blocks.patch(stats, blocks.take_cells(again, cells), doubt)


def _careful(plan: Plan, doubts: pl.LazyFrame | None) -> tuple[pl.DataFrame, Record]:
    careful, fields = plan.careful(doubts)
    if doubts is not None and plan.keys:  # in their order, and with those that had no value
        careful = doubts.select(plan.keys).join(
            careful, on=plan.keys, how="left", nulls_equal=True, maintain_order="left"
        )
    # Sharing the data between the two passes would mean holding it.
    unshared = pl.QueryOptFlags(comm_subplan_elim=False)
    wide = careful.collect(engine="streaming", optimizations=unshared)
    stats = _arrays(plan, wide, fields)
    stats["n"] = np.nan_to_num(stats["n"])
    return wide, conclude(stats, flags(list(plan.chosen.values()), is_float64))


def _arrays(plan: Plan, wide: pl.DataFrame, fields: list[str]) -> Record:
    return {field: _array([wide[name] for name in plan.names(field)]) for field in fields}


def _array(columns: list[pl.Series]) -> Any:
    dtype = columns[0].dtype
    if isinstance(dtype, pl.List):
        return pl.concat(columns)
    if isinstance(dtype, pl.Struct):
        return {f.name: _array([s.struct.field(f.name) for s in columns]) for f in dtype.fields}
    return to_block(columns)
