"""Fitting a frame, eager or lazy. No result mixes two reads, which may see different rows."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from polars_norm._engines import aggregates
from polars_norm._engines.columns import By, choose, col, key_names, schema_of, weight_names
from polars_norm._methods import Method
from polars_norm._parameters import keys, merge
from polars_norm._parameters.empty import as_numbers
from polars_norm._parameters.fit import Choice, fit_rows
from polars_norm._parameters.model import Model, Step, store

_BATCH = 2**22
"""The values in a batch."""


def fit(frame: pl.DataFrame | pl.LazyFrame, methods: Sequence[Method], by: By) -> Model:
    schema = schema_of(frame)
    names = key_names(by, schema)
    reserved = names + [name for m in methods for name in weight_names(m._weights, schema)]
    choices = [(method, choose(method.columns, schema, reserved)) for method in methods]
    columns = [name for _, chosen in choices for name in chosen]
    chained = len(set(columns)) < len(columns)
    if not chained and all(aggregates.can_stream(method, len(columns)) for method in methods):
        worth_it = isinstance(frame, pl.LazyFrame) or aggregates.are_scattered(frame, names)
        if worth_it and (model := _from_aggregates(frame.lazy(), choices, names)):
            return merge.finished(model)
    if isinstance(frame, pl.DataFrame):
        return fit_rows(frame, choices, names)
    data = frame.select(map(col, dict.fromkeys(reserved + columns)))
    if chained or not all(map(merge.is_mergeable, methods)):
        return fit_rows(data.collect(), choices, names)
    return merge.finished(_from_batches(data, choices, names))


def update(frame: pl.DataFrame | pl.LazyFrame, model: Model) -> Model:
    picked = merge.columns_by_method(model)
    if not picked:
        raise ValueError("the parameter frame has no rows, and so names no method; call `fit`")
    weights = [method._weights for method in picked if method._weights is not None]
    data = keys.with_empty_keys(as_numbers(frame, model.columns + weights), model.groups)
    methods = [method.on(columns) for method, columns in picked.items()]
    return merge.merge([model, fit(data, methods, model.groups.columns)])


def _from_aggregates(data: pl.LazyFrame, choices: Sequence[Choice], by: list[str]) -> Model | None:
    wanted = [(chosen, {*method._statistics, "mean"}) for method, chosen in choices]
    if (found := aggregates.measure(data, by, wanted)) is None:
        return None
    steps = []
    for (method, chosen), stats in zip(choices, found[1], strict=True):
        dtypes, known = [type(dtype).__name__ for dtype in chosen.values()], stats.n > 0
        steps.append(Step(method, 0, [*chosen], dtypes, store(stats, method), known | True, known))
    return Model(found[0], [name for step in steps for name in step.columns], steps)


def _from_batches(data: pl.LazyFrame, choices: Sequence[Choice], by: list[str]) -> Model:
    """Merge eager fits of the batches, often enough that they never outgrow their total."""
    schema = data.collect_schema()
    parts = [fit_rows(schema.to_frame(), choices, by, finish=False)]

    def add(batch: pl.DataFrame) -> None:
        parts.append(fit_rows(batch, choices, by, finish=False))
        if sum(part.groups.height + 256 for part in parts) > 4 * (parts[0].groups.height + 4096):
            parts[:] = [merge.pooled(parts)]

    rows = max(_BATCH // len(schema), 1000)
    data.sink_batches(add, chunk_size=rows, maintain_order=False, engine="streaming", lazy=False)
    return merge.pooled(parts)
