"""Every way to run a method on the column `x`, optionally by the key `g`."""

import contextlib
import io

import numpy as np
import polars as pl
from thresholds import LONG, WIDE, lowered, under

import polars_norm as pn


class Unsuitable(Exception):
    """The surface cannot take this data, and no other stands in for it."""


def call(target, method, **extra):
    """Call the lower-case twin of a method object."""
    options = {k: v for k, v in method.options.items() if v is not None}
    return getattr(target.norm, method.name)(*extra.pop("columns", ()), **options | extra)


def scan(df):
    buffer = io.BytesIO()
    df.write_ipc(buffer)
    return pl.scan_ipc(buffer.getvalue())


def _frame(prepare, finish):
    return lambda df, method, by: finish(call(prepare(df), method, columns=["x"], by=by))["x"]


def _expr(engine):
    def run(df, method, by):
        expr = call(pl.col("x"), method)
        return df.lazy().select(expr.over(by) if by else expr).collect(engine=engine)["x"]

    return run


def _agg(df, method, by):
    rows = df.with_row_index().group_by(by or pl.lit(0).alias("g"))
    return rows.agg("index", call(pl.col("x"), method)).explode("index", "x").sort("index")["x"]


def _series(df, method, by):
    def one(part):
        weights = {"weights": part[method._weights]} if method._weights else {}
        return part.with_columns(call(part["x"], method, **weights))

    if not by or df.is_empty():
        return one(df)["x"]
    return pl.concat(map(one, df.with_row_index().partition_by(by))).sort("index")["x"]


def _one_group(df, method, by):
    return call(df.with_columns(k=pl.lit("k")), method, columns=["x"], by=by or "k")["x"]


def _in_runs(df, method, by):
    """Without groups, there are two copies of the rows, which make runs of one size."""
    rows = df.with_row_index()
    rows = rows.sort(by) if by else pl.concat(rows.with_columns(g=g) for g in (0, 1))
    scaled = call(rows, method, columns=["x"], by=by or "g")
    return scaled.tail(df.height).sort("index")["x"]


def _record(fitted, df):
    values = [fitted.transform(row)["x"] for row in df.iter_rows(named=True)]
    return pl.Series("x", values, pl.Float64)


def _array(fitted, df):
    if fitted.by or df["x"].dtype in (pl.Decimal, pl.Int128, pl.UInt128):
        raise Unsuitable
    present = df["x"].is_not_null()  # an array has no nulls, so they go around it
    y = pl.Series("x", fitted.transform(df.select("x").filter(present).to_numpy())[:, 0])
    return y.clear(df.height).scatter(present.arg_true(), y)


def _exprs(fitted, df):
    if fitted.by:
        raise Unsuitable
    return df.with_columns(fitted.exprs())["x"]


APPLIERS = {
    "transform": lambda fitted, df: df.norm.transform(fitted.params)["x"],
    "lazy transform": lambda fitted, df: df.lazy().norm.transform(fitted).collect()["x"],
    "exprs": _exprs,
    "array": _array,
    "dict": _record,
}
APPLIERS |= {f"long {name}": under(LONG, APPLIERS[name]) for name in ("transform", "array")}


def _fitted(apply, prepare=lambda df: df):
    return lambda df, method, by: apply(
        pn.Fitted(prepare(df).norm.fit(method.on(["x"]), by=by)), df
    )


ONE_STEP = {
    "eager": _frame(lambda df: df, lambda df: df),
    "eager by": _one_group,
    "streaming": _frame(pl.DataFrame.lazy, lambda lf: lf.collect(engine="streaming")),
    "in-memory": _frame(pl.DataFrame.lazy, lambda lf: lf.collect(engine="in-memory")),
    "scan": _frame(scan, pl.LazyFrame.collect),
    "expr": _expr("in-memory"),
    "streaming expr": _expr("streaming"),
    "agg": _agg,
    "series": _series,
}
ONE_STEP |= {f"long {name}": under(LONG, ONE_STEP[name]) for name in ("eager", "series")}
ONE_STEP |= {"runs": under(LONG, _in_runs), "wide plan": under(WIDE, ONE_STEP["streaming"])}
SURFACES = (
    ONE_STEP
    | {name: _fitted(apply) for name, apply in APPLIERS.items()}
    | {"lazy fit": _fitted(APPLIERS["transform"], pl.DataFrame.lazy)}
    | {"long fit": under(LONG, _fitted(APPLIERS["transform"]))}
)


def results(df, method, by=None):
    """Yield the name and the result of each surface that can take the data."""
    for name, surface in SURFACES.items():
        with contextlib.suppress(Unsuitable):
            yield name, surface(df, method, by)


def summaries(df, name, by=None, **options):
    """Yield each surface's name, and its summary of `x` for each group in the order of the keys."""
    expr = getattr(pl.col("x").norm, name)(**options)
    frames = {"eager": ({}, df), "long": (LONG, df), "wide plan": (WIDE, df.lazy())}
    for surface, (thresholds, frame) in frames.items():
        with lowered(thresholds):
            result = getattr(frame.norm, name)("x", by=by, **options).lazy().collect()
        yield surface, result["x"]
    for engine in ("streaming", "in-memory"):
        lazy = getattr(df.lazy().norm, name)("x", by=by, **options)
        yield engine, lazy.collect(engine=engine)["x"]
        plan = (
            df.lazy().group_by(by).agg(expr).sort(by, nulls_last=True)
            if by
            else df.lazy().select(expr)
        )
        yield f"{engine} expr", plan.collect(engine=engine)["x"]
    if not by:
        weights = {"weights": df[options["weights"]]} if "weights" in options else {}
        yield (
            "series",
            pl.Series([getattr(df["x"].norm, name)(**options | weights)], dtype=pl.Float64),
        )
        if df.height:
            yield "over", df.select(expr.over(pl.lit(0)))["x"].head(1)
            yield "one group", getattr(df.with_columns(k=0).norm, name)("x", by="k", **options)["x"]


def assert_close(actual, expected, tolerance=1e-9, label="", floor=1.0):
    """Check the accuracy rule, and that null, NaN and infinities are where they should be."""
    actual, expected = list(actual), list(expected)
    assert [v is None for v in actual] == [v is None for v in expected], (label, actual, expected)
    a, b = (np.array([v for v in values if v is not None], float) for values in (actual, expected))
    finite = np.isfinite(b)
    np.testing.assert_array_equal(a[~finite], b[~finite], err_msg=label)
    error = abs(a[finite] - b[finite]) / np.maximum(floor, abs(b[finite]))
    assert (error <= tolerance).all(), (label, error.max(), actual[:20], expected[:20])
