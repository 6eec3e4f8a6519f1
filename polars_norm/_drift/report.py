"""The drift report: one read of the new data, and a row per batch, group and column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_norm._drift import evidence, significance
from polars_norm._drift.baseline import Baseline, baselines
from polars_norm._drift.evidence import Limits
from polars_norm._engines.blocks.groups import Groups, sort_order
from polars_norm._engines.blocks.table import to_floats
from polars_norm._engines.columns import (
    beside_keys,
    col,
    frame_of,
    schema_of,
    unused_prefix,
)
from polars_norm._engines.dtypes import split
from polars_norm._engines.links import on_expression
from polars_norm._engines.native.formulas import checked_weights, is_finite
from polars_norm._math.exact import NOISE, Exact
from polars_norm._math.operands import Array, keep, uniform
from polars_norm._methods import Fixed, options
from polars_norm._parameters import keys
from polars_norm._parameters.model import Model, Step

_PRECISION = {"Float16": 2.0**-10, "Float32": 2.0**-23, "Float64": NOISE}
_STATUSES = ["ok", "drift", "unseen", "missing", "untested"]


def limits_of(
    max_shift: float, ratio_range: tuple[float, float], max_missing: float, alpha: float
) -> Limits:
    low, high = options.interval("ratio_range", ratio_range)
    if not low <= 1 <= high:
        raise ValueError(f"`ratio_range` must contain 1, got {ratio_range!r}")
    if not 1e-9 <= options.real("alpha", alpha) < 1:
        raise ValueError(f"`alpha` must be at least 1e-9 and below 1, got {alpha!r}")
    if options.real("max_missing", max_missing, 0) > 1:
        raise ValueError(f"`max_missing` must be a share from 0 to 1, got {max_missing!r}")
    return Limits(options.real("max_shift", max_shift, 0), (low, high), max_missing, alpha)


class _View(NamedTuple):
    """One baseline of one step. Its aggregates are called `<label>:<question>:<column>`."""

    label: str
    step: Step
    base: Baseline
    precision: Array


class Drift:
    """One report. Its arrays have a row per fitted column, and a column per batch and group."""

    def __init__(
        self, frame: pl.DataFrame | pl.LazyFrame, model: Model, by: list[str], limits: Limits
    ) -> None:
        frame, self.by = keys.with_empty_keys(frame, model.groups), by
        self.data, self.schema = frame.lazy(), schema_of(frame)
        self.model, self.limits = model, limits
        self.temp = unused_prefix(self.schema)
        with np.errstate(all="ignore"):
            self.views = list(self._views())

    def _views(self) -> Iterator[_View]:
        for s, step in sorted(enumerate(self.model.steps), key=lambda pair: pair[1].index):
            if step.index and (isinstance(step.method, Fixed) or step.method._per == "all"):
                continue  # its statistics are not those of any one column
            now = (type(self.schema.get(name)).__name__ for name in step.columns)
            pairs = zip(step.dtypes, now, strict=True)
            precision = np.array([[max(_PRECISION.get(t, 0.0) for t in pair)] for pair in pairs])
            for i, base in enumerate(baselines(step)):
                yield _View(f"{s}.{i}", step, base, precision)

    def report(self) -> pl.DataFrame:
        model = self.model
        with np.errstate(all="ignore"):
            labels, self.seen = self._with_absent_groups(self._observe())
            number = self.seen[self.temp]
            group, fitted = number.fill_null(0).to_numpy(), number.is_not_null().to_numpy()
            shape = len(model.columns), self.seen.height
            figures = np.full((3, *shape), np.nan)
            drift, later, blurred, tested = np.zeros((4, *shape), bool)
            place = {name: i for i, name in enumerate(model.columns)}
            for view in self.views:
                own = [place[name] for name in view.step.columns]
                counts, verdict = view.step.known[:, group], self._judge(view, group)
                blank = np.isnan(figures[:, own]) & counts
                figures[:, own] = np.where(blank, verdict[:3], figures[:, own])
                if view.step.index or view.base.after:
                    later[own] |= counts & verdict.drift
                else:  # a step would magnify what a narrower dtype rounded away
                    drift[own] |= counts & verdict.drift
                    blur = evidence.blur(view.base, view.precision)
                    blurred[own] |= (view.base.std < 100 * blur)[:, group]
                tested[own] |= counts & verdict.tested
            drift |= later & ~blurred
            rows = np.broadcast_to(self.seen[f"{self.temp}rows"].fill_null(0).to_numpy(), shape)
            usable = np.nan_to_num(self._answers("usable", model.columns))
            missing = 1 - usable / rows
        listed, known = np.stack([model.coverage(name) for name in model.columns], 1)[..., group]
        known &= fitted
        status = np.select(
            [~(listed & fitted), usable == 0, ~known, drift, ~tested], [2, 3, 2, 1, 4]
        )
        shares = [missing, *np.where(known & (usable > 0), figures, np.nan)]
        at, column = np.nonzero(((rows > 0) | listed).T)
        named = zip(("missing", "shift", "ratio", "outside"), shares, strict=True)
        return beside_keys(
            [key[at] for key in labels],
            [
                pl.Series("column", model.columns).gather(column),
                pl.Series("rows", rows[column, at], pl.Int64),
                *(pl.Series(name, x[column, at], nan_to_null=True) for name, x in named),
                pl.Series("status", _STATUSES).gather(status[column, at]),
            ],
        )

    def _observe(self) -> pl.DataFrame:
        """Collect the aggregates of the new data, with a row per batch and group."""
        model, temp, data = self.model, self.temp, self.data
        present = {name for name in model.columns if name in self.schema}
        asked = {"rows": pl.len()}
        asked |= {f"usable:{n}": is_finite(col(n).cast(pl.Float64)).sum() for n in present}
        added: dict[str, pl.Expr] = {}
        for view in self.views:
            for row, name in enumerate(view.step.columns):
                if name in present:
                    found = self._ask(view, row, added)
                    asked |= {f"{view.label}:{key}:{name}": x for key, x in found.items()}
        if model.groups.width:
            data = keys.number_rows(data, self.schema, model.groups, temp)
        number = pl.col(temp).first() if model.groups.width else pl.lit(0).alias(temp)
        aggregates = [number, *(x.alias(temp + name) for name, x in asked.items())]
        by = [*map(col, self.by + model.groups.columns)]
        data = data.with_columns(**added)
        return (data.group_by(by).agg(aggregates) if by else data.select(aggregates)).collect()

    def _ask(self, view: _View, row: int, added: dict[str, pl.Expr]) -> dict[str, pl.Expr]:
        """Add the columns for one view of one column, and return their aggregates."""
        _, step, base, precision = view
        name, prefix = step.columns[row], f"{self.temp}{len(added)}:"
        group = pl.col(self.temp).fill_null(0) if self.model.groups.width else None

        def fitted(cells: Array) -> pl.Expr:
            own = uniform(cells[row])
            if isinstance(own, float) or group is None:
                return pl.lit(own, pl.Float64)
            return pl.lit(pl.Series(own)).gather(group)

        x = split(col(name), self.schema[name])
        before = [self.model.steps[s] for s, _ in self.model.cells[name]].index(step) + base.after
        if links := self.model.chains([name])[0].links[:before]:
            dtype = self.schema[name]
            source = col(name).cast(pl.Float64) if dtype.is_float() else col(name)
            dtype = pl.Float64() if dtype.is_float() else dtype
            x = Exact(on_expression(links, source, dtype, group, False, lenient=True))
        weights = step.method._weights  # new data may come without them
        w = checked_weights(col(weights), weights) if weights and weights in self.schema else None
        usable = is_finite(x.value) if w is None else is_finite(x.value) & w.is_not_null()
        distance = x - Exact(fitted(base.anchor)) if base.anchor[row].any() else x.value
        columns, aggregates = evidence.questions(
            base, keep(usable, distance), w, fitted, precision, self.limits.z
        )
        added |= {prefix + key: value for key, value in columns.items()}
        all_rows = pl.len() if w is None else w.sum()
        return aggregates(lambda key: pl.col(prefix + key)) | {"rows": all_rows}

    def _with_absent_groups(self, seen: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the sorted keys and aggregates, with empty rows for groups that a batch lacks."""
        fitted = self.model.groups
        labels = [seen[name] for name in self.by]
        if fitted.width:
            batches, number = Groups.of(labels, seen.height), seen[self.temp]
            absent = np.ones((batches.count, fitted.height), bool)
            absent[batches.numbers[number.is_not_null().to_numpy()], number.drop_nulls()] = False
            batch, group = np.nonzero(absent)
            labels = [pl.concat([seen[key.name], key[batch]]) for key in batches.keys]
            labels += [keys.joined([seen[key.name], key[group]]) for key in fitted]
            empty = pl.Series(self.temp, group, number.dtype).to_frame()
            seen = pl.concat([seen, empty], how="diagonal")
        order = sort_order(frame_of(labels))
        return frame_of(key[order] for key in labels), seen[order]

    def _judge(self, view: _View, group: Array) -> evidence.Verdict:
        label, step, base, precision = view
        arrays = {k: x[:, group] for k, x in vars(base).items() if isinstance(x, np.ndarray)}
        base = replace(base, **arrays)  # type: ignore[arg-type]

        def new(question: str) -> Array:
            return self._answers(f"{label}:{question}", step.columns)

        verdict = evidence.judge(base, new, evidence.blur(base, precision), self.limits)
        if step.index or base.after:
            return verdict
        rows, total = new("rows"), base.n + step.values("missing")[:, group]
        had, has, z = base.n / total, new("m"), self.limits.z
        changed = significance.share_exceeds(has, rows, had, total, z)
        changed |= significance.share_exceeds(rows - has, rows, 1 - had, total, z)
        changed &= abs(has / rows - had) > self.limits.max_missing
        return verdict._replace(drift=verdict.drift | changed)

    def _answers(self, question: str, columns: Sequence[str]) -> Array:
        blank = pl.Series(dtype=pl.Float64).clear(self.seen.height)
        names = (f"{self.temp}{question}:{name}" for name in columns)
        return to_floats([self.seen.get_column(name, default=blank) for name in names])
