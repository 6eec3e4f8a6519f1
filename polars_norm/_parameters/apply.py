"""Applying a fit to the plain numeric columns of a frame."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_norm._engines.apply import Job, on_frame
from polars_norm._engines.columns import (
    Frame,
    Schema,
    col,
    in_order,
    schema_of,
    unused_prefix,
    with_series,
)
from polars_norm._engines.links import Link, on_expression
from polars_norm._math.operands import alarm, keep
from polars_norm._parameters import keys
from polars_norm._parameters.model import Model


class Task(NamedTuple):
    """Which columns of the data go through which fitted columns, to which results."""

    inputs: list[str]
    fitted: list[str]
    outputs: list[str]
    inverse: bool = False


class Policy(NamedTuple):
    """What a value gets whose group has no parameters: those of a fallback, null or an error."""

    fallbacks: Sequence[Model] = ()
    null: bool = False
    min_samples: int | None = None


def apply(frame: Frame, model: Model, task: Task, policy: Policy) -> Frame:
    if not model.steps:
        return _no_fit(frame)
    schema: Schema = schema_of(frame)
    if isinstance(frame, pl.LazyFrame):
        return _Plan(frame, schema, model, task, policy).result(not policy.null)
    group = keys.group_numbers(frame, schema, model.groups) if model.groups.width else None
    seen = group is None or not group.has_nulls()
    if not (seen and model.complete):
        plan = _Plan(frame.lazy(), schema, model, task, policy)
        if not policy.null:
            plan.check()
        if policy.fallbacks or not seen:
            return plan.result(False).collect()
    return with_series(frame, _compute(frame, model, task, group))


def _no_fit(frame: Frame) -> Frame:
    """Apply a fit by groups of no rows, which does not even say what was to be transformed."""
    message = "the parameter frame has no rows, so every group is unseen; fit on data with rows"
    if isinstance(frame, pl.LazyFrame):
        return _guarded(frame, pl.first().is_null().is_not_null(), pl.lit(message))
    if frame.height:
        raise ValueError(message)
    return frame


def _guarded(data: pl.LazyFrame, fault: pl.Expr, message: pl.Expr) -> pl.LazyFrame:
    """Raise for a fault, whichever columns are used later.

    A filter of its own would be pushed into a scan, and tried on its statistics.
    """
    name = unused_prefix(schema_of(data))
    return data.with_columns(alarm(fault, message).alias(name)).filter(pl.col(name)).drop(name)


def of_column(model: Model, name: str, x: pl.Expr, dtype: pl.DataType, inverse: bool) -> pl.Expr:
    """Return one column's transform without groups, which raises where it lacks parameters."""
    if not model.complete and not model.coverage(name)[1].all():
        message = f"no usable value was fitted for column `{name}`; fit on data that has one"
        x = keep(alarm(_is_usable(x), pl.lit(message)), x)
    return on_expression(model.chains([name])[0].links, x, dtype, None, inverse)


def _compute(
    frame: pl.DataFrame, model: Model, task: Task, group: pl.Series | None
) -> list[pl.Series]:
    """Transform a frame in which every row's group is among the fitted ones."""
    jobs = [
        Job(links, *([names[i] for i in places] for names in (task.inputs, task.outputs)))
        for places, links in model.chains(task.fitted)
    ]
    return in_order(on_frame(frame, jobs, group, task.inverse), task.outputs)


class _Plan:
    """A transform as a native plan. Each value goes to the first fit that has its parameters."""

    def __init__(
        self, data: pl.LazyFrame, schema: Schema, model: Model, task: Task, policy: Policy
    ) -> None:
        self.schema, self.task, self.model, self.policy = schema, task, model, policy
        self.temp = unused_prefix([*schema, *task.outputs])
        self.values: dict[str, list[pl.Expr]] = {name: [] for name in task.inputs}
        self.left: dict[str, pl.Expr | None] = dict.fromkeys(task.inputs)
        """The rows that no fit has served yet, or None for all. A finished column is absent."""
        self.last_resort: dict[str, pl.Expr] = {}
        self.unseen: pl.Expr | None = None
        for level, fit in enumerate([model, *policy.fallbacks]):
            if not self.left:
                break
            group = pl.col(f"{self.temp}{level}") if fit.groups.width else None
            if group is not None:
                data = keys.number_rows(data, schema, fit.groups, f"{self.temp}{level}")
                self.unseen = group.is_null() if level == 0 else self.unseen
            self._serve(fit, group)
        self.data = data

    def _serve(self, fit: Model, group: pl.Expr | None) -> None:
        task = self.task
        open_places = [i for i, name in enumerate(task.inputs) if name in self.left]
        alone = not (self.policy.fallbacks or self.policy.null)  # so no row is left but by error
        number = None if group is None else group.fill_null(0)
        for places, links in fit.chains([task.fitted[i] for i in open_places]):
            for i, *own in zip(places, *map(Link.each, links), strict=True):
                place = open_places[i]
                name, left = task.inputs[place], self.left[task.inputs[place]]
                has = _covered(fit, task.fitted[place], group)
                mine = has if left is None else left if has is None else left & has
                x = col(name) if mine is None or alone else keep(mine, col(name))
                scale = partial(
                    on_expression,
                    own,
                    dtype=self.schema[name],
                    group=number,
                    inverse=task.inverse,
                )
                self.values[name].append(scale(x))
                if fit is self.model and not (alone or fit.complete):
                    self.last_resort[name] = scale(keep(self._excused(name), col(name)))
                if has is None:
                    del self.left[name]
                else:
                    self.left[name] = ~has if left is None else left & ~has

    def result(self, guard: bool) -> pl.LazyFrame:
        data = _guarded(self.data, *self._complaint()) if guard and self.left else self.data
        results = []
        for name, output in zip(self.task.inputs, self.task.outputs, strict=True):
            values = self.values[name]
            if name in self.last_resort:
                values = [*values, self.last_resort[name]]
            results.append((values[0] if len(values) == 1 else pl.coalesce(values)).alias(output))
        return data.with_columns(results).drop(cs.starts_with(self.temp))

    def check(self) -> None:
        """Raise now if any row lacks its parameters."""
        if self.left:
            fault, message = self._complaint()
            for text in self.data.filter(fault).head(1).select(message).collect().to_series():
                raise ValueError(text)

    def _excused(self, name: str) -> pl.Expr:
        """Return the rows that need no parameters: a known group's values that are not usable."""
        excused = ~_is_usable(col(name))
        return excused if self.unseen is None else excused & ~self.unseen

    def _complaint(self) -> tuple[pl.Expr, pl.Expr]:
        """Return the rows that lack parameters, and what to tell the user about each."""
        by, fallback = self.model.groups.columns, bool(self.policy.fallbacks)
        fix = '; pass unseen="null", or other parameters to fall back on'
        fix = (
            '; no fallback has any either, so add one, or end the list with "null"'
            if fallback
            else fix
        )
        key = keys.describe(by, self.schema) if by else pl.lit("")
        unseen = pl.lit("unseen group ") + key + pl.lit(": it has no fitted parameters" + fix)
        if self.model.complete and self.unseen is not None and not fallback:
            return self.unseen, unseen
        gaps = {
            name: left & ~self._excused(name)
            for name, left in self.left.items()
            if left is not None
        }
        if fallback:
            gaps = {name: gap & col(name).is_not_null() for name, gap in gaps.items()}
        least = self.policy.min_samples
        lack = (
            f"fewer than {least} usable values were fitted"
            if least
            else "no usable value was fitted"
        )
        column = pl.coalesce(pl.when(gap).then(pl.lit(name)) for name, gap in gaps.items())
        place = pl.lit("` in group ") + key if by else pl.lit("`")
        empty = pl.lit(f"{lack} for column `") + column + place + pl.lit(fix)
        message = (
            empty if self.unseen is None else pl.when(self.unseen).then(unseen).otherwise(empty)
        )
        return pl.any_horizontal(gaps.values()), message


def _covered(model: Model, column: str, group: pl.Expr | None) -> pl.Expr | None:
    """Return the rows whose group has parameters for the column, or None for all."""
    known = np.ones(1, bool) if model.complete else model.coverage(column)[1]
    if group is None:
        return None if known.all() else pl.lit(False)
    if known.all():
        return group.is_not_null()
    return pl.lit(pl.Series(known)).gather(group).fill_null(False)


def _is_usable(x: pl.Expr) -> pl.Expr:
    return x.cast(pl.Float64).is_finite().fill_null(False)
