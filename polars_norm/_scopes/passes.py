"""What each pass over the data asks of a sample. See `conditioning` for why there are three."""

from __future__ import annotations

import polars as pl

from polars_norm._methods import Estimator
from polars_norm._numerics.ops import Record, Value, is_finite, refuse
from polars_norm._numerics.sample import WholeSample
from polars_norm._scopes.columns import col

TRUSTED: Record = {"anchor": 0.0, "noise": False}
"""What trusted quick statistics imply."""


def has_quick(method: Estimator) -> bool:
    return method.scalar and method.weights is None


def quick(method: Estimator, x: WholeSample) -> Record:
    stats = method.statistics(x)
    return stats if method.averages else stats | {"witness": x.witness()}


def bounds(method: Estimator, x: WholeSample) -> Record:
    pilot = method.pilot(x)
    return {"low": x.min(), "high": x.max()} | ({} if pilot is None else {"pilot": pilot})


def careful(method: Estimator, x: WholeSample) -> Record:
    return {"min": x.min(), "max": x.max()} | method.statistics(x)


def usable(x: Value, weights: Value) -> Value:
    """Mark the values that count. A weight of 0 is a row repeated no times."""
    return is_finite(x) if weights is None else is_finite(x) & is_finite(weights) & (weights > 0)


def named_weights(name: str | None) -> pl.Expr | None:
    return None if name is None else weights_of(col(name), name)


def weights_of(column: pl.Expr, name: str) -> pl.Expr:
    weights: pl.Expr = checked_weights(column.cast(pl.Float64), name)
    return weights


def checked_weights(weights: Value, name: str) -> Value:
    message = "weights `{}` hold a negative value; frequency weights must be 0 or more"
    return refuse(weights < 0, message, [name], weights)
