"""Seeded frames."""

import numpy as np
import polars as pl


def make(
    rows, columns, *, dtype="Float64", state="clean", groups=0, keys="int", skewed=False, seed=0
):
    rng = np.random.default_rng(seed)

    def column(i):
        x = rng.lognormal(i % 3, 0.8, rows) if skewed else rng.normal(i % 7, 1 + i % 5, rows)
        x = np.ceil(x * 1000) if dtype == "Int64" else x
        if state == "constant" and i % 5 == 0:
            x[:] = 0.1 if dtype != "Int64" else 7
        if state == "NaN" and i % 4 == 0 and rows > 1:
            x[rng.integers(0, rows, 3)] = np.nan
        series = pl.Series(f"x{i}", x).cast(getattr(pl, dtype))
        return (
            series.scatter(np.flatnonzero(rng.random(rows) < 0.05), None)
            if state == "nulls" and rows > 1
            else series
        )

    df = pl.DataFrame([column(i) for i in range(columns)])
    if groups:
        g = pl.Series("g", rng.integers(0, groups, rows) * 7919)
        df = df.with_columns(g if keys == "int" else ("site " + g.cast(pl.String)).alias("g"))
    if state == "chunks":
        df = pl.concat(
            [part.rechunk() for part in df.iter_slices(max(rows // 100, 10))], rechunk=False
        )
    return df
