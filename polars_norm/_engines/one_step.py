"""Measuring and applying in one call, in whichever engine suits the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_norm._engines import apply, bridge
from polars_norm._engines.blocks.groups import Groups, sort_order
from polars_norm._engines.blocks.measure import measure, parameters_of, weights_of
from polars_norm._engines.blocks.table import Block, block_of, map_blocks, to_columns
from polars_norm._engines.columns import (
    By,
    Frame,
    Schema,
    choose,
    col,
    frame_of,
    key_names,
    output_names,
    schema_of,
    weight_names,
    with_series,
)
from polars_norm._engines.dtypes import result_dtype
from polars_norm._engines.native import expression, plan
from polars_norm._engines.native.formulas import is_native
from polars_norm._math.operands import Array
from polars_norm._methods import Estimator, Method
from polars_norm._methods.summaries import Summary

WIDE = 300
"""Beyond this many columns, planning native expressions takes longer than the bridge's work."""


def transform(frame: Frame, method: Method, by: By, suffix: str) -> Frame:
    schema, keys, chosen = _resolve(frame, method, by)
    outputs = dict(zip(chosen, output_names(chosen, suffix, schema), strict=True))

    def compute(rows: pl.DataFrame, names: Sequence[str]) -> list[pl.Series]:
        return _transformed(rows, {name: chosen[name] for name in names}, keys, method, outputs)

    if isinstance(frame, pl.DataFrame):
        return with_series(frame, _transformed(frame, chosen, keys, method, outputs))
    if is_native(method) and len(chosen) <= WIDE:
        return plan.transform(frame, chosen, keys, method, list(outputs.values()))
    return bridge.with_columns(
        frame,
        list(chosen),
        keys + weight_names(method._weights, schema),
        lambda names: {outputs[name]: result_dtype(chosen[name]) for name in names},
        compute,
    )


def summarize(frame: Frame, method: Summary, by: By, suffix: str) -> Frame:
    schema, keys, chosen = _resolve(frame, method, by)
    outputs = output_names(chosen, suffix, keys)

    def compute(rows: pl.DataFrame) -> list[pl.Series]:
        groups, weights = Groups.of([rows[k] for k in keys], rows.height), weights_of(rows, method)
        order = sort_order(groups.keys)

        def work(block: Block) -> list[pl.Series]:
            values = method._value(measure(block, groups, method, weights))[:, order]
            found = to_columns(values, [outputs[place] for place in block.places])
            dtype = result_dtype(block.dtype)
            return found if dtype == pl.Float64 else [s.cast(dtype) for s in found]

        results = {s.name: s for part in map_blocks(work, rows, chosen) for s in part}
        return [*(key[order] for key in groups.keys), *(results[name] for name in outputs)]

    if isinstance(frame, pl.DataFrame):
        return frame_of(compute(frame))
    if len(chosen) <= WIDE:
        return plan.summarize(frame, chosen, keys, method, outputs)
    dtypes = dict(zip(outputs, map(result_dtype, chosen.values()), strict=True))
    inputs = [*keys, *chosen, *weight_names(method._weights, schema)]
    return bridge.reduce(frame, inputs, {key: schema[key] for key in keys} | dtypes, compute)


def on_expression(
    method: Estimator, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None
) -> pl.Expr:
    if is_native(method) or not isinstance(method, Method):
        return expression.estimate(method, x, dtype, weights)

    def compute(columns: list[pl.Series], groups: Groups) -> pl.Series:
        block = block_of(columns[0].alias(name))
        with np.errstate(all="ignore"):
            link = _link(block, groups, method, None)
            return apply.on_block([link], block, groups.spread, [name], False)[0]

    return bridge.expression([x], compute, result_dtype(dtype))


def _transformed(
    frame: pl.DataFrame, chosen: Schema, by: list[str], method: Method, outputs: dict[str, str]
) -> list[pl.Series]:
    groups = Groups.of([frame[name] for name in by], frame.height)
    weights = weights_of(frame, method)

    def work(block: Block) -> Sequence[pl.Series | pl.Expr]:
        link = _link(block, groups, method, weights)
        names = [outputs[name] for name in block.names]
        if len(names) == 1 and apply.suits_polars([link], frame.height):
            y = apply.on_expression([link], col(block.names[0]), block.dtype, None, False)
            return [y.alias(names[0])]
        return apply.on_block([link], block, groups.spread if by else None, names, False)

    found = [y for part in map_blocks(work, frame, chosen) for y in part]
    results = {y.name: y for y in found if isinstance(y, pl.Series)}
    if len(results) < len(found):
        rest = frame.lazy().select(y for y in found if isinstance(y, pl.Expr))
        results |= rest.collect(engine="streaming").to_dict()
    return [results[outputs[name]] for name in chosen]


def _link(block: Block, groups: Groups, method: Method, weights: Array | None) -> apply.Link:
    stats = measure(block, groups, method, weights)
    p, known = parameters_of(method, stats, block.dtype.is_decimal()), stats.n > 0
    return apply.Link.of(method, block.names, p, np.ones_like(known), known)


def _resolve(frame: Frame, method: Estimator, by: By) -> tuple[Schema, list[str], Schema]:
    schema = schema_of(frame)
    keys = key_names(by, schema)
    reserved = keys + weight_names(method._weights, schema)
    return schema, keys, choose(method.columns, schema, reserved)
