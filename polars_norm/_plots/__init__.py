"""Charts of a fit. The data is aggregated in Polars, and Altair draws only the aggregates."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_norm._fitting.fitted import Fitted
from polars_norm._methods import Columns, options
from polars_norm._numerics.extras import extra


def plot(data: pl.LazyFrame, fitted: Fitted, kind: str, columns: Columns | None) -> Any:
    options.choice("kind", kind, "distribution", "box", "drift")
    extra("altair", "plot")
    from polars_norm._plots import box, distribution, drift

    return {"distribution": distribution, "box": box, "drift": drift}[kind].chart(
        data, fitted, columns
    )
