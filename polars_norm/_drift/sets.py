"""Reports on vectors and pooled columns, which are first laid out as the fit measured them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_norm._drift.evidence import Limits
from polars_norm._drift.report import Drift
from polars_norm._engines.blocks.groups import sort_order
from polars_norm._engines.blocks.table import stacked
from polars_norm._engines.blocks.vectors import Vectors
from polars_norm._engines.columns import By, Element, col, frame_of, key_names, schema_of
from polars_norm._engines.dtypes import is_vector
from polars_norm._math.operands import Array
from polars_norm._parameters.empty import as_fitted
from polars_norm._parameters.model import Model


def report(
    frame: pl.DataFrame | pl.LazyFrame, model: Model, by: By, limits: Limits
) -> pl.DataFrame:
    if not model.steps:
        raise ValueError("the parameter frame has no rows to compare with; fit on data with rows")
    frame = as_fitted(frame, model)
    schema, pools = schema_of(frame), model.pools()
    keys = [key for key in key_names(by, schema) if key not in model.groups]
    for name in set(keys) & model.sources.keys():
        raise ValueError(f"`by` names the fitted column `{name}`; use a copy of it")
    vectors = [name for name in model.sources if is_vector(schema.get(name, pl.Null()))]
    if not (pools or vectors or model.has_vectors):
        return Drift(frame, model, keys, limits).report()

    weights = {step.method._weights for step in model.steps}
    shared = [name for name in schema if name in (*keys, *model.groups.columns, *weights)]
    wanted = shared + [name for name in model.sources if name in schema]
    data = frame.lazy().select(map(col, wanted)).collect()
    parts = []
    for columns, owners, part in _tables(data, model, vectors):
        table = frame_of([*columns, *(data[name][owners] for name in shared)])
        parts.append(Drift(table, part, keys, limits).report())
    found = pl.concat(parts, how="vertical_relaxed")
    width = len(keys) + model.groups.width
    names = pl.DataFrame(
        [
            (name, getattr(name, "column", name), getattr(name, "position", None))
            for name in model.columns
        ],
        {"label": pl.String, "column": pl.String, "element": pl.Int64},
        orient="row",
    )
    place = found["column"].replace_strict(names["label"], range(names.height)).to_numpy()
    order = sort_order(frame_of([*found[:, :width], pl.Series("column", place)]))
    own = names[place[order], 1 : 2 + model.has_vectors]
    return frame_of([*found[order, :width], *own, *found[order, width + 1 :]])


def _tables(
    data: pl.DataFrame, model: Model, vectors: list[str]
) -> Iterator[tuple[list[pl.Series], Array, Model]]:
    """Yield plain columns, the row that each of their values comes from, and their fit."""
    everyone, done = np.arange(data.height), set(vectors)
    for depth, pool in model.pools():
        present = [name for name in pool if name in data and name not in vectors]
        if present and not depth:  # each of them is given all the values, as it was in the fit
            done.update(present)
            values = stacked([data[name] for name in present])
            owners = np.tile(everyone, len(present))
            yield [values.alias(name) for name in present], owners, model.only(present, steps=1)
    for name in vectors:
        own, fitted = Vectors(data[name]), model.sources[name]
        width = own.width(len(fitted)) if isinstance(fitted[0], Element) else 1
        columns = map(pl.Series.alias, own.columns(width), fitted)
        empty = np.flatnonzero(own.sizes == 0)  # a null vector is missing
        owners = np.append(own.owners(width), empty)
        yield [s.extend_constant(None, empty.size) for s in columns], owners, model.only(fitted)
    others = [name for source, own in model.sources.items() if source not in done for name in own]
    if others:
        rows = pl.Series(f"{others[0]} rows", everyone)  # for a frame that lacks them all
        plain = [data[name] for name in others if name in data] or [rows]
        yield plain, everyone, model.only(others)
