"""Comparing new data with a fit, which is all that is left of the training data."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_norm._fitting import keys
from polars_norm._fitting.apply import is_usable
from polars_norm._fitting.model import Model, Step, by_row, row_of, run
from polars_norm._methods import options
from polars_norm._numerics import normal, np
from polars_norm._numerics.evidence import aggregates, judge
from polars_norm._numerics.number import Number, check_numeric, number
from polars_norm._numerics.ops import Record, Value, keep
from polars_norm._numerics.sample import ExprSample
from polars_norm._scopes import passes
from polars_norm._scopes.columns import beside_keys, col, frame_of, schema_of, unused_prefix
from polars_norm._scopes.table import to_block

MAX_SHIFT, RATIO_RANGE, ALPHA = 0.25, (0.8, 1.25), 0.001


class Drift:
    """One report. Its arrays have a row per fitted column and a column per group."""

    def __init__(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        model: Model,
        max_shift: float = MAX_SHIFT,
        ratio_range: tuple[float, float] = RATIO_RANGE,
        alpha: float = ALPHA,
    ) -> None:
        self.max_shift = options.real("max_shift", max_shift, 0)
        self.ratio_range = options.interval("ratio_range", ratio_range)
        if not self.ratio_range[0] <= 1 <= self.ratio_range[1]:
            raise ValueError(f"`ratio_range` must contain 1, got {ratio_range!r}")
        if not 1e-9 <= options.real("alpha", alpha) < 1:
            raise ValueError(f"`alpha` must be at least 1e-9 and below 1, got {alpha!r}")
        if not model.steps:
            raise ValueError(
                "the parameter frame has no rows to compare with; fit on data with rows"
            )
        self.z = -normal.quantile(np.array([alpha / 2])).item()
        self.frame, self.model, self.schema = frame, model, schema_of(frame)
        self.temp = unused_prefix(self.schema)
        self.present = [name for name in model.columns if name in self.schema]
        for name in self.present:
            check_numeric(name, self.schema[name])

    def report(self) -> pl.DataFrame:
        model = self.model
        with np.errstate(all="ignore"):
            seen = self._observe()
            groups, seen = self._with_absent_groups(seen)
            group = seen[self.temp].fill_null(0).to_numpy()
            fitted = seen[self.temp].is_not_null().to_numpy()
            shape = len(model.columns), seen.height
            found = {name: np.full(shape, np.nan) for name in ("shift", "ratio", "outside")}
            drift = np.zeros(shape, bool)
            for s, step in sorted(enumerate(model.steps), key=lambda pair: pair[1].index):
                drift |= self._compare(s, step, seen, group, found)
            rows = np.broadcast_to(seen[f"{self.temp}rows"].fill_null(0).to_numpy(), shape)
            usable = np.nan_to_num(self._arrays(seen, [f"usable:{name}" for name in model.columns]))
            listed, known = np.stack([model.coverage(name) for name in model.columns], 1)[
                ..., group
            ]
            known &= fitted
            missing = 1 - usable / rows
        status = np.select([~(listed & fitted), usable == 0, ~known, drift], [2, 3, 2, 1], 0)
        at, column = np.nonzero(((rows > 0) | listed).T)
        shares = {"missing": missing} | {k: np.where(known, x, np.nan) for k, x in found.items()}
        return beside_keys(
            [key[at] for key in groups],
            [
                pl.Series("column", model.columns).gather(column),
                pl.Series("rows", rows[column, at], pl.Int64),
                *(pl.Series(name, x[column, at], nan_to_null=True) for name, x in shares.items()),
                pl.Series("status", ["ok", "drift", "unseen", "missing"]).gather(
                    status[column, at]
                ),
            ],
        )

    def _observe(self) -> pl.DataFrame:
        """Collect the aggregates of the new data, with a row per group."""
        model, temp = self.model, self.temp
        wanted = {"rows": pl.len()} | {f"usable:{n}": is_usable(col(n)).sum() for n in self.present}
        scaled: Record = {}
        for name in self.present:
            for place, (s, row) in enumerate(model.cells[name]):
                values, asked = self._ask(name, place, model.steps[s], row, f"{temp}{len(scaled)}:")
                scaled |= values
                wanted |= {f"{s}:{field}:{name}": value for field, value in asked.items()}
        named = [value.alias(temp + name) for name, value in wanted.items()]
        if not model.groups.width:
            data = self.frame.lazy().with_columns(**scaled)
            return data.select(pl.lit(0).alias(temp), *named).collect()
        data = keys.number_rows(self.frame.lazy(), self.schema, model.groups, temp)
        by = map(col, model.groups.columns)
        return data.with_columns(**scaled).group_by(by).agg(pl.col(temp).first(), *named).collect()

    def _ask(self, name: str, place: int, step: Step, row: int, temp: str) -> tuple[Record, Record]:
        """Return the columns to add for one step of one column, and the aggregates of these."""
        group = pl.col(self.temp).fill_null(0) if self.model.groups.width else None
        baseline = _baseline(step)

        def fitted(field: str) -> Value:
            return by_row(row_of(baseline[field], slice(row, row + 1)), group)

        x = number(col(name), self.schema[name])
        links = self.model.chains([name])[0].links[: place + baseline.get("after", False)]
        if links:  # values that the method would refuse are left out
            inside = links[0].method.accepts(x.value)
            x = Number(run(links, Number(keep(inside, x.value), x.rest), group, False))
        weighted = step.method.weights in self.schema  # new data may come without its weights
        weights = passes.named_weights(step.method.weights if weighted else None)
        usable = passes.usable(x.value, weights)
        distance = keep(usable, x.above(fitted("anchor")))
        values = {"y": (distance - fitted("center")) / fitted("unit"), "n": fitted("n")}
        if "low" in baseline:
            values["outside"] = (distance < fitted("low")) | (distance > fitted("high"))
        if weights is not None:
            values["w"] = keep(usable, weights)
        own = {field: pl.col(temp + field) for field in values}
        asked = aggregates(baseline, ExprSample(own["y"], own.get("w")), own["n"], self.z)
        if "outside" in own:
            asked["outside"] = own["outside"].sum()
        return {temp + field: value for field, value in values.items()}, asked

    def _with_absent_groups(self, seen: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the sorted keys and aggregates, with empty rows for groups without new data."""
        fitted = self.model.groups
        if not fitted.width:
            return fitted, seen
        absent = np.setdiff1d(np.arange(fitted.height), seen[self.temp].drop_nulls().to_numpy())
        groups = frame_of([keys.joined(seen[key.name], key[absent]) for key in fitted])
        empty = pl.Series(self.temp, absent, seen[self.temp].dtype).to_frame()
        order = keys.sort_order(groups)
        return groups[order], pl.concat([seen, empty], how="diagonal")[order]

    def _compare(self, s: int, step: Step, seen: pl.DataFrame, group: Any, found: Record) -> Any:
        """Return where one step sees drift, and fill the figures that no earlier step gave."""
        start = f"{self.temp}{s}:"
        fields = {
            name[len(start) :].split(":")[0] for name in seen.columns if name.startswith(start)
        }
        drift = np.zeros(found["shift"].shape, bool)
        if not fields:
            return drift
        new = {f: self._arrays(seen, [f"{s}:{f}:{name}" for name in step.columns]) for f in fields}
        baseline = _baseline(step)
        varied = baseline["spread"][:, group] > 0
        verdict = judge(baseline, new, baseline["n"][:, group], varied, self.z)
        ratio = np.where(varied | (verdict.spread != 0), verdict.spread / varied, 1.0)
        far = abs(verdict.centre) > self.max_shift * varied
        unlike = (ratio < self.ratio_range[0]) | (ratio * verdict.handicap > self.ratio_range[1])
        figures = {"shift": verdict.centre, "ratio": ratio}
        figures["outside"] = new.get("outside", np.nan) / new["m"]
        place = {name: i for i, name in enumerate(self.model.columns)}
        rows, counts = [place[name] for name in step.columns], step.known[:, group] & (new["m"] > 0)
        counts &= np.isfinite(baseline["center"] + baseline["spread"])[:, group]  # if converted
        for name, x in found.items():
            x[rows] = np.where(np.isnan(x[rows]) & counts, figures[name], x[rows])
        drift[rows] = counts & ((far & verdict.moved) | (unlike & verdict.stretched))
        return drift

    def _arrays(self, seen: pl.DataFrame, names: list[str]) -> Any:
        blank = pl.Series(dtype=pl.Float64).clear(seen.height)
        return to_block([seen.get_column(self.temp + n, default=blank).alias(n) for n in names])


def _baseline(step: Step) -> Record:
    baseline = step.baseline()
    # Parameters that were typed by hand are those of the population.
    n = np.nan_to_num(step.fit["n"], nan=np.inf)
    return baseline | {"n": n, "unit": np.where(baseline["spread"] > 0, baseline["spread"], 1.0)}
