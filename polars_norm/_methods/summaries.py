"""Normalized statistics: one number for a column, or null where it is undefined."""

from __future__ import annotations

from polars_norm._methods import options
from polars_norm._methods.affine import corrected
from polars_norm._methods.base import Columns, Estimator
from polars_norm._numerics.ops import Record, Value, both, keep, plus, sqrt
from polars_norm._numerics.sample import WholeSample


class Summary(Estimator):
    """An estimator whose one parameter is `value`."""

    streams = averages = True

    def statistics(self, x: WholeSample) -> Record:
        return {"n": x.count(), "mean": x.mean(), "spread": x.std()}


def _varies(stats: Record) -> Value:
    return both(stats["spread"] > 0, stats["noise"] ^ True)


class CV(Summary):
    name = "cv"
    ddof: int

    def __init__(self, *columns: Columns, ddof: int = 0, weights: str | None = None) -> None:
        super().__init__(
            columns, ddof=options.whole("ddof", ddof, 0), weights=options.column("weights", weights)
        )

    def parameters(self, stats: Record) -> Record:
        mean, std = plus(stats["mean"], stats["anchor"]), corrected(stats, self.ddof)
        return {"value": keep((stats["n"] > self.ddof) & (abs(mean) > 1e-12 * std), std / mean)}


class Moment(Summary):
    name = "moment"
    order: int

    def __init__(self, *columns: Columns, order: int, weights: str | None = None) -> None:
        super().__init__(
            columns,
            order=options.whole("order", order, 1),
            weights=options.column("weights", weights),
        )

    def statistics(self, x: WholeSample) -> Record:
        known = self.order <= 2  # 0 and 1, by the definition of the mean and the spread
        return super().statistics(x) | ({} if known else {"moment": x.moment(self.order)})

    def parameters(self, stats: Record) -> Record:
        return {"value": keep(_varies(stats), stats.get("moment", self.order - 1.0))}


class TStat(Summary):
    name = "tstat"
    mu: float

    def __init__(self, *columns: Columns, mu: float = 0.0) -> None:
        super().__init__(columns, mu=options.real("mu", mu))

    def parameters(self, stats: Record) -> Record:
        excess = stats["mean"] + (stats["anchor"] - self.mu)
        return {"value": keep(_varies(stats), excess / stats["spread"] * sqrt(stats["n"] - 1))}
