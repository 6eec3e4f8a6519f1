"""Measuring and applying in one call, in whichever engine suits the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_norm._engines import aggregates, apply, bridge, reductions, runs
from polars_norm._engines.aggregates import WIDE
from polars_norm._engines.blocks.groups import NO_KEYS, Groups, sort_order
from polars_norm._engines.blocks.measure import measure, weights_of
from polars_norm._engines.blocks.table import Block, block_of, cut_up, map_blocks, to_columns
from polars_norm._engines.blocks.threads import CHUNK
from polars_norm._engines.columns import (
    By,
    Frame,
    Schema,
    choose,
    frame_of,
    get_columns,
    in_order,
    key_names,
    output_names,
    schema_of,
    weight_names,
    with_schema,
    with_series,
)
from polars_norm._engines.dtypes import is_narrow, result_dtype
from polars_norm._engines.links import link_of
from polars_norm._engines.native import expression, plan
from polars_norm._engines.native.formulas import is_native
from polars_norm._math.operands import Array
from polars_norm._methods import Estimator, Method
from polars_norm._methods.statistics import Statistics
from polars_norm._methods.summaries import Summary


def transform(
    frame: Frame, schema: Schema, method: Method, chosen: Schema, keys: list[str], suffix: str
) -> Frame:
    def compute(rows: pl.DataFrame, names: Sequence[str]) -> list[pl.Series]:
        return _transformed(rows, {name: chosen[name] for name in names}, keys, method, suffix)

    if isinstance(frame, pl.DataFrame):
        return with_series(frame, _transformed(frame, chosen, keys, method, suffix))
    if is_native(method) and len(chosen) <= WIDE:
        results = {name + suffix: result_dtype(dtype) for name, dtype in chosen.items()}
        scaled = plan.transform(frame, schema, chosen, keys, method, suffix)
        return with_schema(scaled, schema | results)
    return bridge.with_columns(
        frame,
        list(chosen),
        keys + weight_names(method._weights, schema),
        lambda names: {name + suffix: result_dtype(chosen[name]) for name in names},
        compute,
    )


def summarize(frame: Frame, method: Summary, by: By, suffix: str) -> Frame:
    schema = schema_of(frame)
    keys = key_names(by, schema)
    chosen = choose(method.columns, schema, keys + weight_names(method._weights, schema))
    outputs = output_names(chosen, suffix, keys)
    if isinstance(frame, pl.DataFrame):
        return frame_of(_summary(frame, chosen, keys, method, outputs))
    if len(chosen) <= WIDE:
        return plan.summarize(frame, chosen, keys, method, suffix)
    dtypes = dict(zip(outputs, map(result_dtype, chosen.values()), strict=True))
    return bridge.reduce(
        frame,
        keys + list(chosen) + weight_names(method._weights, schema),
        {key: schema[key] for key in keys} | dtypes,
        lambda rows: _summary(rows, chosen, keys, method, outputs),
    )


def on_expression(
    method: Estimator, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None
) -> pl.Expr:
    if is_native(method) or not isinstance(method, Method):
        return expression.estimate(method, x, dtype, weights)

    def compute(columns: list[pl.Series], groups: Groups) -> pl.Series:
        block = block_of(columns[0].alias(name))
        with np.errstate(all="ignore"):
            link = link_of(method, [name], measure(block, groups, method), dtype)
            return apply.on_block([link], block, groups.spread, False)

    return bridge.expression([x], compute, result_dtype(dtype))


def _transformed(
    frame: pl.DataFrame, chosen: Schema, by: list[str], method: Method, suffix: str
) -> list[pl.Series]:
    names, outputs = list(chosen), [name + suffix for name in chosen]
    if quick := _quickly(frame, chosen, by, method):
        keys, stats = quick
        with np.errstate(all="ignore"):
            jobs = [apply.Job([link_of(method, names, stats, pl.Float64())], names, outputs)]
        numbers = aggregates.group_numbers(frame, keys) if by else None
        return in_order(apply.on_frame(frame, jobs, numbers, False), outputs)
    groups = Groups.of(get_columns(frame, by), frame.height)
    weights = weights_of(frame, method._weights)
    if by and groups.in_runs and weights is None and frame.height > CHUNK:
        scaled = runs.scale(get_columns(frame, names), groups.sizes, method)
        return list(map(pl.Series.alias, scaled, outputs))

    def job(block: Block) -> apply.Job:
        link = link_of(method, block.names, measure(block, groups, method, weights), block.dtype)
        return apply.Job([link], block.names, [name + suffix for name in block.names])

    def work(block: Block) -> list[pl.Series]:
        links, _, own = job(block)
        return cut_up(apply.on_block(links, block, groups.spread if by else None, False), own)

    if not by and apply.suits_polars([method], frame[names[0]]):
        found = apply.with_polars(frame, map_blocks(job, frame, chosen), False)
    else:
        found = [y for part in map_blocks(work, frame, chosen) for y in part]
    return in_order(found, outputs)


def _summary(
    frame: pl.DataFrame, chosen: Schema, by: list[str], method: Summary, outputs: list[str]
) -> list[pl.Series]:
    if quick := _quickly(frame, chosen, by, method):
        with np.errstate(all="ignore"):
            keys, values = quick[0], method._value(quick[1])
    else:
        groups = Groups.of(get_columns(frame, by), frame.height)
        weights = weights_of(frame, method._weights)
        keys, values = groups.keys, np.empty((len(chosen), groups.count))

        def work(block: Block) -> None:
            values[block.places] = method._value(measure(block, groups, method, weights))

        map_blocks(work, frame, chosen)
    order = sort_order(keys)
    pairs = zip(to_columns(values[:, order], outputs), chosen.values(), strict=True)
    results = [y.cast(pl.Float32) if is_narrow(dtype) else y for y, dtype in pairs]
    return [key[order] for key in keys] + results


def _quickly(
    frame: pl.DataFrame, chosen: Schema, by: list[str], method: Estimator
) -> tuple[pl.DataFrame, Statistics[Array]] | None:
    """Return the groups and their statistics, where Polars' own are quicker and not in doubt."""
    if not by and method._weights is None:
        stats = reductions.of_frame(frame, chosen, method)
        return None if stats is None else (NO_KEYS, stats)
    if not (aggregates.are_scattered(frame, by) and aggregates.can_stream(method, len(chosen))):
        return None
    found = aggregates.measure(frame.lazy(), by, [(chosen, method._statistics)])
    return None if found is None else (found[0], found[1][0])
