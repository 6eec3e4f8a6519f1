"""Winsorizing."""

from __future__ import annotations

from polars_norm._methods import options
from polars_norm._methods.base import Columns, Method
from polars_norm._numerics.number import Number
from polars_norm._numerics.ops import Record, Value, clip, plus
from polars_norm._numerics.sample import Sample


class Winsorize(Method):
    """Hold values within two quantiles. There is no way back: `inverse` skips this step.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.
    quantile_range
        The lower and the upper quantile, as fractions.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [0, 1, 2, 3, 100]})
    >>> df.norm.fit(pn.Winsorize(quantile_range=(0.25, 0.75))).select("min", "max").row(0)
    (1.0, 3.0)
    """

    name = "winsorize"
    needs = ("anchor", "min", "max")
    quantile_range: tuple[float, float]

    def __init__(
        self, *columns: Columns, quantile_range: tuple[float, float] = (0.01, 0.99)
    ) -> None:
        super().__init__(columns, quantile_range=options.levels("quantile_range", quantile_range))

    def statistics(self, x: Sample) -> Record:
        low, high = x.quantiles(*self.quantile_range)
        return {"n": x.count(), "min": low, "max": high}

    def constants(self, fit: Record) -> Record:
        return {"low": plus(fit["min"], fit["anchor"]), "high": plus(fit["max"], fit["anchor"])}

    def forward(self, x: Number, p: Record) -> Value:
        return clip(x.value, p["low"], p["high"])

    def inverse(self, y: Value, p: Record) -> Value:
        return y

    def baseline(self, fit: Record) -> Record:
        low, high = self.quantile_range
        return super().baseline(fit) | {"beyond": low + (1 - high), "levels": (low, high)}
