"""Linear models on frames: coefficients, studentized residuals and the column of ones."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from polars_norm._engines import bridge
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.table import block_of, to_floats
from polars_norm._engines.columns import (
    By,
    Frame,
    choose,
    col,
    key_names,
    output_names,
    schema_of,
    with_series,
)
from polars_norm._engines.dtypes import result_dtype
from polars_norm._math.exact import EXACT_INTEGERS
from polars_norm._math.operands import Array
from polars_norm._methods import Columns, options
from polars_norm._methods.base import flatten
from polars_norm._parameters.linear import by_term
from polars_norm._regression.least_squares import Regression, Runs

_PRECISIONS: dict[type, float] = {pl.Float16: 2.0**-11, pl.Float32: 2.0**-24}


class Design:
    """A response, its predictors and the groups, checked against a frame."""

    def __init__(self, frame: Frame, y: str, on: Columns | None, intercept: bool, by: By) -> None:
        self.schema = schema = schema_of(frame)
        self.by = key_names(by, schema)
        if not isinstance(y, str):
            raise TypeError(f"`y` must be the name of a column, got {y!r}")
        choose([y], schema, self.by)
        wanted = None if on is None else list(flatten([on]))
        if any(isinstance(name, str) and name == y for name in wanted or ()):
            raise ValueError(f"column `{y}` is the response; leave it out of `on`")
        self.y, self.intercept = y, options.flag("intercept", intercept)
        self.on = [] if wanted == [] else list(choose(wanted, schema, [*self.by, y]))
        self.terms = ["intercept"] * self.intercept + self.on
        if not self.terms:
            raise ValueError(
                "the model has no term; name predictors in `on`, or keep the intercept"
            )
        if self.intercept and "intercept" in self.on:
            raise ValueError(
                "the predictor `intercept` clashes with the model's own; pass `intercept=False`"
            )
        self.inputs = [*self.by, *self.on, y]

    def solve(self, frame: pl.DataFrame) -> tuple[Groups, Array, Array | slice, Regression | None]:
        """Return the groups, those with usable rows, these rows by group, and their fit."""
        columns = [frame[name] for name in (*self.on, self.y)]
        groups = Groups.of([frame[name] for name in self.by], frame.height)
        block = np.array(to_floats(columns), order="C")
        usable, lengths = np.isfinite(block).all(axis=0), groups.sizes
        rows = slice(None) if groups.order is None else groups.order
        if not usable.all():
            rows = np.flatnonzero(usable) if isinstance(rows, slice) else rows[usable[rows]]
            lengths = np.bincount(groups.numbers[usable], minlength=groups.count)
        if not usable.any():
            return groups, lengths > 0, rows, None
        rests = [block_of(column).rest for column in columns]
        rests = [rest if isinstance(rest, float) else rest[0, rows] for rest in rests]
        block = block if isinstance(rows, slice) else block.take(rows, axis=1)
        precisions = [precision(s.dtype, x) for s, x in zip(columns, block, strict=True)]
        fit = Regression(block, rests, precisions, Runs(lengths[lengths > 0]), self.intercept)
        self._check_rank(fit)
        return groups, lengths > 0, rows, fit

    def _check_rank(self, fit: Regression) -> None:
        enough = np.flatnonzero(fit.df >= 0)
        if not enough.size or fit.solved.any():
            return
        j = fit.dependent[:, enough[0]].argmax()
        shares = abs(fit.recipes[j, : j + 1, enough[0]])
        names = [f"`{self.on[i]}`" for i in np.flatnonzero(shares > 1e-7)]
        where = " in every group" if self.by else ""
        if len(names) > 1:
            raise ValueError(
                f"predictors {', '.join(names)} are collinear{where}; drop one of them"
            )
        cause = "constant, and so collinear with the intercept" if self.intercept else "all zeros"
        raise ValueError(f"predictor {names[0]} is {cause}{where}; drop it")


def precision(dtype: pl.DataType, x: Array) -> float:
    """Return how far the values may have been rounded. Whole numbers have not been."""

    def whole(x: Array) -> bool:
        return bool(((x == np.rint(x)) & (abs(x) < EXACT_INTEGERS)).all())

    if dtype.is_integer() or (whole(x[:100]) and whole(x)):
        return 0.0
    return _PRECISIONS.get(type(dtype), 2.0**-53)


def ols(frame: Frame, design: Design, beta0: float | Mapping[str, float]) -> pl.DataFrame:
    given = beta0 if isinstance(beta0, Mapping) else dict.fromkeys(design.terms, beta0)
    for term in given.keys() - set(design.terms):
        raise ValueError(f"`beta0` names `{term}`, which is not among the terms {design.terms}")
    nulls = [[options.real("beta0", given.get(term, 0.0))] for term in design.terms]
    with np.errstate(all="ignore"):
        groups, fitted, _, fit = design.solve(
            frame.lazy().select(map(col, design.inputs)).collect()
        )
        estimate, error, df = np.full((3, len(design.terms), fitted.size), np.nan)
        if fit is not None:
            estimate[:, fitted], error[:, fitted] = fit.coefficients()
            df[:, fitted] = np.where(fit.solved, fit.df, np.nan)
        t = np.where(error > 0, (estimate - nulls) / error, np.nan)
    fields = {"estimate": estimate, "std_error": error, "t": t, "df": df}
    return by_term(groups.keys, design.terms, fields).cast({"df": pl.Int64})


def studentize(frame: Frame, design: Design, kind: str, suffix: str) -> Frame:
    external = options.choice("kind", kind, "external", "internal") == "external"
    (name,) = output_names([design.y], suffix, design.schema)
    dtype = result_dtype(design.schema[design.y])

    def residuals(data: pl.DataFrame) -> pl.Series:
        result = np.full(data.height, np.nan)
        with np.errstate(all="ignore"):
            _, _, rows, fit = design.solve(data)
            if fit is not None:
                result[rows] = fit.studentized(external)
        return pl.Series(name, result, nan_to_null=True).cast(dtype)

    if isinstance(frame, pl.DataFrame):
        return with_series(frame, [residuals(frame)])
    return bridge.with_columns(
        frame, [design.y], design.inputs, lambda _: {name: dtype}, lambda rows, _: [residuals(rows)]
    )


def with_intercept(frame: Frame, name: str) -> Frame:
    if options.column("name", name) in schema_of(frame):
        raise ValueError(f"there is a column `{name}` already; choose another `name`")
    return frame.select(pl.repeat(1.0, pl.len(), dtype=pl.Float64).alias(name), pl.all())
