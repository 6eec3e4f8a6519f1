"""Fitting a frame, eager or lazy. No result mixes two reads, which may see different rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_norm._engines.blocks.table import to_floats
from polars_norm._engines.columns import By, choose, col, key_names, schema_of, weight_names
from polars_norm._engines.dtypes import is_wide
from polars_norm._engines.one_step import WIDE
from polars_norm._math.exact import EXACT_INTEGERS, Exact
from polars_norm._math.operands import Array, constant
from polars_norm._methods import Method
from polars_norm._methods.statistics import EXTREMES, Statistics
from polars_norm._parameters import keys, merge
from polars_norm._parameters.empty import as_numbers
from polars_norm._parameters.fit import Choice, fit_rows
from polars_norm._parameters.model import Model, Step, store

_BATCH = 2**20
"""The values in a batch."""


def fit(frame: pl.DataFrame | pl.LazyFrame, methods: Sequence[Method], by: By) -> Model:
    schema = schema_of(frame)
    names = key_names(by, schema)
    reserved = names + [name for m in methods for name in weight_names(m._weights, schema)]
    choices = [(method, choose(method.columns, schema, reserved)) for method in methods]
    if isinstance(frame, pl.DataFrame):
        return fit_rows(frame, choices, names)
    columns = [name for _, chosen in choices for name in chosen]
    data = frame.select(map(col, dict.fromkeys(reserved + columns)))
    if len(set(columns)) < len(columns) or not all(map(merge.is_mergeable, methods)):
        return fit_rows(data.collect(), choices, names)
    plain = reserved == names and len(columns) <= WIDE
    model = _from_aggregates(data, choices, names) if plain else None
    return merge.finished(model or _from_batches(data, choices, names))


def update(frame: pl.DataFrame | pl.LazyFrame, model: Model) -> Model:
    picked = merge.columns_by_method(model)
    if not picked:
        raise ValueError("the parameter frame has no rows, and so names no method; call `fit`")
    weights = [method._weights for method in picked if method._weights is not None]
    data = keys.with_empty_keys(as_numbers(frame, model.columns + weights), model.groups)
    methods = [method.on(columns) for method, columns in picked.items()]
    return merge.merge([model, fit(data, methods, model.groups.columns)])


def _from_aggregates(data: pl.LazyFrame, choices: Sequence[Choice], by: list[str]) -> Model | None:
    """Return the fit from Polars' streaming aggregates, unless any of them is in doubt."""
    asked = {"rows": pl.len()}
    for method, chosen in choices:
        for name in chosen:
            x = col(name).cast(pl.Float64)
            found = {"n": x.count(), "mean": x.mean(), "std": x.std(ddof=0)}
            found |= {"min": x.min(), "max": x.max()} if EXTREMES & {*method._statistics} else {}
            asked |= {f"{statistic} {name}": value for statistic, value in found.items()}
    labels = {label: str(i) for i, label in enumerate(asked, len(by))}
    aggregates = [asked[label].alias(name) for label, name in labels.items()]
    numbered = [col(name).alias(str(i)) for i, name in enumerate(by)]
    plan = data.group_by(numbered).agg(aggregates) if by else data.select(aggregates)
    wide = plan.collect(engine="streaming")

    steps = []
    for method, chosen in choices:
        stats = Statistics[Array]()
        fields = {
            statistic: to_floats([wide[labels[f"{statistic} {name}"]] for name in chosen])
            for statistic in ("n", "mean", "std", "min", "max")
            if f"{statistic} {next(iter(chosen))}" in labels
        }
        stats.n, mean, std = fields["n"], fields["mean"], fields["std"]
        low, high = fields.get("min", mean), fields.get("max", mean)
        dtypes = [type(dtype).__name__ for dtype in chosen.values()]
        long = np.array([[is_wide(dtype)] for dtype in chosen.values()])
        flat = ((low == high) & ("min" in fields) | (stats.n == 1)) & np.isfinite(mean)
        flat &= np.not_equal(dtypes, "Decimal")[:, None]
        sound = flat | ((std > abs(mean) / 1e4 + 1e-140) & (std < 1e140))
        if not (sound & ~(long & (abs(low) >= EXACT_INTEGERS)) | (stats.n == 0)).all():
            return None
        zero = constant(0.0, mean)
        stats.mean, stats.std = Exact(zero, np.where(flat, low, mean)), np.where(flat, 0.0, std)
        stats.min, stats.max = Exact(zero, low), Exact(zero, high)
        stats.missing, known = wide[labels["rows"]].to_numpy() - stats.n, stats.n > 0
        steps.append(Step(method, 0, [*chosen], dtypes, store(stats, method), known | True, known))
    groups = wide[:, : len(by)].rename({str(i): name for i, name in enumerate(by)})
    return Model(groups, [name for step in steps for name in step.columns], steps)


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
