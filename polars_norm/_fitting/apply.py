"""Applying a fit to a frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import polars as pl
import polars.selectors as cs

from polars_norm._fitting import keys
from polars_norm._fitting.model import Link, Model, run
from polars_norm._methods import Affine
from polars_norm._numerics import np
from polars_norm._numerics.block import CHUNK, in_pieces
from polars_norm._numerics.number import Number, as_result, number, result_dtype
from polars_norm._numerics.ops import Value, alarm, keep
from polars_norm._scopes.columns import Frame, Schema, col, schema_of, unused_prefix, with_series
from polars_norm._scopes.table import SHORT, Table

Policy: TypeAlias = Literal["raise", "null"] | Model


class Task(NamedTuple):
    """Which columns of the data go through which fitted columns, to which results."""

    inputs: list[str]
    fitted: list[str]
    outputs: list[str]
    inverse: bool = False


def apply(frame: Frame, model: Model, task: Task, unseen: Policy) -> Frame:
    if not model.steps:
        return _no_fit(frame)
    schema = schema_of(frame)
    if isinstance(frame, pl.LazyFrame):
        return _plan(frame, schema, model, task, unseen)
    group = keys.group_numbers(frame, schema, model.groups) if model.groups.width else None
    if not frame.height:
        return _plan(frame.lazy(), schema, model, task, unseen).collect()
    if not model.complete or (group is not None and group.has_nulls()):
        rows = frame if group is None else frame.with_columns(group)
        numbers = None if group is None else pl.col(group.name)
        gaps = _gaps(model, task, numbers)
        if gaps and rows.select(pl.any_horizontal(gaps.values()).any()).item():
            if unseen == "raise":
                fault, message = _complaint(model, schema, gaps, numbers)
                raise ValueError(rows.filter(fault).head(1).select(message).item())
            return _plan(frame.lazy(), schema, model, task, unseen).collect()
    return compute(frame, schema, model, task, group)


def _no_fit(frame: Frame) -> Frame:
    """Apply a fit by groups of no rows, which does not even say what was to be transformed."""
    message = "the parameter frame has no rows, so every group is unseen; fit on data with rows"
    if isinstance(frame, pl.LazyFrame):
        return frame.filter(alarm(pl.first().is_null().is_not_null(), pl.lit(message)))
    if frame.height:
        raise ValueError(message)
    return frame


def gap_free(model: Model, name: str, x: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return one column's transform without groups, which raises where it lacks parameters."""
    if not model.coverage(name)[1].all():
        message = f"no usable value was fitted for column `{name}`; fit on data that has one"
        x = keep(alarm(is_usable(x), pl.lit(message)), x)
    return expression(model.chains([name])[0].links, x, dtype, None, False)


def compute(
    frame: pl.DataFrame,
    schema: Schema,
    model: Model,
    task: Task,
    group: pl.Series | None,
    table: Table | None = None,
) -> pl.DataFrame:
    """Transform a frame in which every row has its parameters, or needs none.

    `table` is the task's inputs, if they have been read already.
    """
    # Polars is quicker at light arithmetic on long columns, and NumPy at logarithms and searches.
    long = frame.height > SHORT and frame.height * len(task.inputs) > CHUNK
    if long and all(step.method.scalar for step in model.steps):
        name = unused_prefix([*schema, *task.outputs])
        data = frame if group is None else frame.hstack([group.alias(name)])
        plan = expressions(model, task, schema, None if group is None else pl.col(name), {})
        return data.lazy().with_columns(plan).drop(name, strict=False).collect(engine="streaming")
    numbers = None if group is None else group.to_numpy().astype(np.intp)
    results: dict[str, pl.Series] = {}
    for places, links in model.chains(task.fitted):
        inputs, outputs = ([names[i] for i in places] for names in (task.inputs, task.outputs))
        own = table or Table(frame, {name: schema[name] for name in inputs})
        results.update(
            zip(outputs, _chain(links, own, outputs, numbers, task.inverse), strict=True)
        )
    return with_series(frame, map(results.__getitem__, task.outputs))


def expressions(
    model: Model, task: Task, schema: Schema, group: pl.Expr | None, gaps: dict[str, pl.Expr]
) -> list[pl.Expr]:
    """Return the results in the order of the task. They are null in the gaps."""
    results = {}
    for places, links in model.chains(task.fitted):
        for row, place in enumerate(places):
            name = task.inputs[place]
            x = keep(~gaps[name], col(name)) if name in gaps else col(name)
            own = [link.narrow(slice(row, row + 1)) for link in links]
            y = expression(own, x, schema[name], group, task.inverse)
            results[place] = y.alias(task.outputs[place])
    return [results[place] for place in range(len(results))]


def expression(
    links: Sequence[Link], x: pl.Expr, dtype: pl.DataType, group: pl.Expr | None, inverse: bool
) -> pl.Expr:
    method, _, constants, _ = links[0]
    simple = dtype == pl.Float32 and len(links) == 1 and group is None
    if simple and isinstance(method, Affine) and method.suits_float32(constants, inverse):
        narrow: pl.Expr = run(links, Number(x), group, inverse)  # half the memory traffic
        return narrow
    return as_result(run(links, number(x, dtype), group, inverse), dtype)


def _plan(
    data: pl.LazyFrame,
    schema: Schema,
    model: Model,
    task: Task,
    unseen: Policy,
    fallback: bool = False,
) -> pl.LazyFrame:
    """Return the transform as a plan. As a fallback, it is asked only about values not null."""
    temp = unused_prefix([*schema, *task.outputs])
    group = pl.col(temp) if model.groups.width else None
    if group is not None:
        data = keys.number_rows(data, schema, model.groups, temp)
    gaps = _gaps(model, task, group)
    if fallback:
        gaps = {name: gap & col(name).is_not_null() for name, gap in gaps.items()}
    if unseen == "raise" and gaps:
        data = data.filter(alarm(*_complaint(model, schema, gaps, group, fallback)))
        gaps = {}
    if model.groups.width and not model.groups.height:  # there is nothing to look up
        nulls = (pl.lit(None, result_dtype(schema[name])) for name in task.inputs)
        return data.with_columns(map(pl.Expr.alias, nulls, task.outputs)).drop(temp)
    results = expressions(model, task, schema, None if group is None else group.fill_null(0), gaps)
    if isinstance(unseen, Model) and gaps:
        spare = {name: f"{temp}{i}" for i, name in enumerate(gaps)}
        fitted = [f for name, f in zip(task.inputs, task.fitted, strict=True) if name in gaps]
        data = data.with_columns(keep(gaps[name], col(name)).alias(spare[name]) for name in gaps)
        names = list(spare.values())
        rest = Task(names, fitted, names, task.inverse)
        data = _plan(data, schema_of(data), unseen, rest, "raise", fallback=True)
        results = [
            y.fill_null(pl.col(spare[name])) if name in gaps else y
            for name, y in zip(task.inputs, results, strict=True)
        ]
    return data.with_columns(results).drop(cs.starts_with(temp))


def _gaps(model: Model, task: Task, group: pl.Expr | None) -> dict[str, pl.Expr]:
    """Return, for each input that can have any, the rows that lack their parameters."""
    if model.complete:
        return {} if group is None else dict.fromkeys(task.inputs, group.is_null())

    def lacks(table: Any) -> Value:
        if group is None:
            return not table.item()
        return (
            group.is_null()
            if table.all()
            else ~pl.lit(pl.Series(table)).gather(group).fill_null(False)
        )

    gaps = {}
    for name, fitted in zip(task.inputs, task.fitted, strict=True):
        listed, known = model.coverage(fitted)
        if not known.all():
            gaps[name] = lacks(listed) | (lacks(known) & is_usable(col(name)))
        elif group is not None:
            gaps[name] = group.is_null()
    return gaps


def is_usable(x: pl.Expr) -> pl.Expr:
    return x.cast(pl.Float64).is_finite().fill_null(False)


def _complaint(
    model: Model, schema: Schema, gaps: dict[str, pl.Expr], group: Value, fallback: bool = False
) -> tuple[pl.Expr, pl.Expr]:
    """Return the rows that lack parameters, and what to tell the user about each."""
    by = model.groups.columns
    fix = '; pass unseen="null", or other parameters to fall back on'
    fix = "; the fallback has none either" if fallback else fix
    key = keys.describe(by, schema) if by else pl.lit("")
    unseen = pl.lit("unseen group ") + key + pl.lit(": it has no fitted parameters" + fix)
    if model.complete and not fallback:
        return group.is_null(), unseen
    column = pl.coalesce(pl.when(gap).then(pl.lit(name)) for name, gap in gaps.items())
    place = pl.lit("` in group ") + key if by else pl.lit("`")
    empty = pl.lit("no usable value was fitted for column `") + column + place + pl.lit(fix)
    message = pl.when(group.is_null()).then(unseen).otherwise(empty) if by else empty
    return pl.any_horizontal(gaps.values()), message


def _chain(
    links: list[Link], table: Table, outputs: list[str], group: Any, inverse: bool
) -> list[pl.Series]:
    def work(batch: slice) -> list[pl.Series]:
        x = table.block(batch)
        own = links if len(x) == len(outputs) else [link.narrow(batch) for link in links]
        rest = 0.0 if inverse else table.rest(batch, x)
        y = in_pieces(lambda x, rest, at: run(own, Number(x, rest), at, inverse), x, rest, group)
        return table.like(y, batch, outputs[batch])

    return [column for part in table.map(work) for column in part]
