"""Fitting a frame, eager or lazy. No result mixes two reads, which may see different rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import polars as pl
import polars.selectors as cs

from polars_norm._engines import aggregates
from polars_norm._engines.columns import By, schema_of
from polars_norm._engines.dtypes import is_vector
from polars_norm._methods import Method
from polars_norm._parameters import keys, merge
from polars_norm._parameters.chains import resolve
from polars_norm._parameters.empty import as_fitted
from polars_norm._parameters.fit import Choice, fit_rows
from polars_norm._parameters.model import Model, Step

_BATCH = 2**22
"""The values in a batch."""


def fit(frame: pl.DataFrame | pl.LazyFrame, methods: Sequence[Method], by: By) -> Model:
    names, weights, choices = resolve(schema_of(frame), methods, by)
    if any(method._per == "row" for method in methods):
        raise ValueError(
            '`per="row"` has nothing to fit, as each row is scaled by itself; '
            "call the method on the frame, or use `fit_transform`"
        )
    columns = [name for _, chosen in choices for name in chosen]
    plain = not any(is_vector(dtype) for _, chosen in choices for dtype in chosen.values())
    plain &= len(set(columns)) == len(columns) and not any(m._refusal for m in methods)
    if plain and all(aggregates.can_stream(method, len(columns)) for method in methods):
        worth_it = isinstance(frame, pl.LazyFrame) or aggregates.are_scattered(frame, names)
        if worth_it and (model := _from_aggregates(frame.lazy(), choices, names)):
            return merge.finished(model)
    if isinstance(frame, pl.DataFrame):
        return fit_rows(frame, choices, names)
    data = frame.select(cs.by_name([*dict.fromkeys(names + weights + columns)]))
    measured = [name for method, chosen in choices if method._statistics for name in chosen]
    if len(set(measured)) < len(measured) or not all(map(merge.is_mergeable, methods)):
        return fit_rows(data.collect(), choices, names)
    return merge.finished(_from_batches(data, choices, names))


def update(frame: pl.DataFrame | pl.LazyFrame, model: Model) -> Model:
    methods, pools = [], model.pools()
    for (index, method), columns in merge.columns_by_step(model).items():
        sets = [own for at, own in pools if at == index and own[0] in columns] or [columns]
        for own in sets:
            methods.append(method.on([*{getattr(name, "column", name): None for name in own}]))
    if not methods:
        raise ValueError("the parameter frame has no rows, and so names no method; call `fit`")
    data = keys.with_empty_keys(as_fitted(frame, model), model.groups)
    return merge.merge([model, fit(data, methods, model.groups.columns)])


def _from_aggregates(data: pl.LazyFrame, choices: Sequence[Choice], by: list[str]) -> Model | None:
    wanted = [(chosen, {*method._statistics, "mean"}) for method, chosen in choices]
    if (found := aggregates.measure(data, by, wanted)) is None:
        return None
    steps = []
    for (method, chosen), stats in zip(choices, found[1], strict=True):
        dtypes = [type(dtype).__name__ for dtype in chosen.values()]
        steps.append(Step.measured(method, 0, list(chosen), dtypes, stats))
    return Model(found[0], [name for step in steps for name in step.columns], steps)


def _from_batches(data: pl.LazyFrame, choices: Sequence[Choice], by: list[str]) -> Model:
    """Merge eager fits of the batches, often enough that they never outgrow their total."""
    schema = data.collect_schema()
    parts = [fit_rows(schema.to_frame(), choices, by, finish=False)]

    def add(batch: pl.DataFrame) -> None:
        parts.append(fit_rows(batch, choices, by, finish=False))
        if sum(part.groups.height + 256 for part in parts) > 4 * (parts[0].groups.height + 4096):
            parts[:] = [merge.pooled(parts)]

    sizes = (math.prod(getattr(t, "shape", [64])) if is_vector(t) else 1 for t in schema.values())
    rows = max(_BATCH // sum(sizes), 100)
    data.sink_batches(add, chunk_size=rows, maintain_order=False, engine="streaming", lazy=False)
    return merge.pooled(parts)
