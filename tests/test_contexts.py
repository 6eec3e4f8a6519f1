"""Every method as an expression, in every context in which the bare formula works."""

import math

import numpy as np
import polars as pl
import pytest
from methods import ENTRIES
from polars.testing import assert_frame_equal
from surfaces import call

import polars_norm as pn

RNG = np.random.default_rng(0)
FLOATS = pl.Series("x", RNG.gamma(2, size=24) + 1).scatter([3], None).scatter([7], math.nan)
COLUMNS = {"floats": FLOATS, "integers": pl.Series("x", RNG.integers(1, 99, 24)).scatter([3], None)}
KEYS = pl.DataFrame({"k": [0, 1, 2] * 8, "t": range(24)})

NATIVE = {
    "rank": lambda x: x.norm.rank(),
    "normal rank": lambda x: x.norm.rank(output_distribution="normal"),
    "cv": lambda x: x.norm.cv(ddof=1),
    "moment": lambda x: x.norm.moment(order=3),
    "tstat": lambda x: x.norm.tstat(),
    "weighted": lambda x: x.norm.zscore(weights=x.is_not_null().cast(pl.Int8) * 2),
}
BRIDGED = {
    "rolling": lambda x: x.norm.rolling(pn.ZScore(), 3, min_samples=1),
    "expanding": lambda x: x.norm.expanding(pn.MinMax()),
    "ewm": lambda x: x.norm.ewm_zscore(half_life=2),
}
for entry in ENTRIES:
    bridged = entry.method.name in ("quantile", "yeo_johnson", "box_cox")
    (BRIDGED if bridged else NATIVE)[repr(entry.method)] = lambda x, m=entry.method: call(x, m)
CALLS = NATIVE | BRIDGED
SCALARS = ("cv", "moment", "tstat")
X = pl.col("x")


def by_hand(name):
    """Return the call as a Python function of each group's Series, which is the eager engine."""
    scalar = name in SCALARS

    def one(x):
        if name == "weighted":
            return x.norm.zscore(weights=x.is_not_null().cast(pl.Int8) * 2)
        y = CALLS[name](x)
        return pl.Series([y], dtype=pl.Float64) if scalar else y

    return lambda x: x.map_batches(one, pl.Float64, returns_scalar=scalar)


def lists(lf):
    return lf.group_by("k", maintain_order=True).agg("x")


CONTEXTS = {
    "select": lambda lf, f: lf.select(f(X)),
    "with_columns": lambda lf, f: lf.with_columns(y=f(X)),
    "filter": lambda lf, f: lf.filter(f(X) > 0.6),
    "computed": lambda lf, f: lf.select(f(X * 2 + pl.col("t"))),
    "filtered input": lambda lf, f: lf.select(f(X.filter(pl.col("t") > 4))),
    "over": lambda lf, f: lf.select(f(X).over("k")),
    "computed over": lambda lf, f: lf.select(f(X.abs()).over("k")),
    "ordered over": lambda lf, f: lf.select(f(X).over("k", order_by=-pl.col("t"))),
    "reduced over": lambda lf, f: lf.select(f(X).max().over("k")),
    "of an over": lambda lf, f: lf.select(f(X.max().over("k") + pl.col("t"))),
    "agg": lambda lf, f: lf.group_by("k").agg(f(X)).sort("k"),
    "reduced agg": lambda lf, f: lf.group_by("k").agg(f(X).max(), y=f(X + 1).min()).sort("k"),
    "empty groups": lambda lf, f: lf.group_by("k").agg(f(X.filter(pl.col("k") > 0))).sort("k"),
    "aggregate input": lambda lf, f: lf.select(f(X.drop_nans().mean()).first().over("k")),
    "rolling": lambda lf, f: lf.rolling("t", period="5i").agg(f(X).last()),
    "dynamic": lambda lf, f: lf.group_by_dynamic("t", every="4i", period="6i").agg(f(X).max()),
    "when": lambda lf, f: lf.select(pl.when(pl.col("t") > 9).then(f(X)).otherwise(0)),
}
NESTED = {
    "list.eval": lambda lf, f: lists(lf).select(X.list.eval(f(pl.element())).explode()),
    "computed element": lambda lf, f: lists(lf).select(X.list.eval(f(pl.element() * 2)).explode()),
}
NATIVE_ONLY = {
    "arr.eval": lambda lf, f: lists(lf).select(
        X.list.to_array(8).arr.eval(f(pl.element()), as_list=f in scalars()).explode()
    ),
    "field": lambda lf, f: lf.select(
        pl.struct("x").struct.with_fields(f(pl.field("x"))).struct.field("x")
    ),
}
engines = pytest.mark.parametrize("engine", ["streaming", "in-memory"])


def scalars():
    return [CALLS[name] for name in SCALARS]


def agree(actual, expected, label):
    try:
        assert_frame_equal(actual, expected, rel_tol=1e-8, abs_tol=1e-8)
    except AssertionError as error:
        raise AssertionError(label) from error


@engines
@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("name", CALLS)
def test_every_context_gives_the_eager_result(name, column, engine):
    lf = KEYS.with_columns(COLUMNS[column]).lazy()
    for label, context in CONTEXTS.items():
        expected = context(lf, by_hand(name)).collect(engine="in-memory")
        agree(context(lf, CALLS[name]).collect(engine=engine), expected, label)


@engines
@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("name", CALLS)
def test_inside_lists_arrays_and_structs(name, column, engine):
    lf, f = KEYS.with_columns(COLUMNS[column]).lazy(), by_hand(name)
    for label, context in (NESTED | (NATIVE_ONLY if name in NATIVE else {})).items():
        x = X * 2 if label == "computed element" else X
        grouped = lf.group_by("k", maintain_order=True).agg(f(x)).select("x")
        grouped = grouped if name in SCALARS else grouped.explode("x")
        expected = lf.with_columns(f(x)).select("x") if label == "field" else grouped
        agree(context(lf, CALLS[name]).collect(engine=engine), expected.collect(), label)


@engines
@pytest.mark.parametrize("name", NATIVE)
def test_a_literal_is_broadcast(name, engine):
    (expected,) = pl.DataFrame({"x": [5.0]}).select(by_hand(name)(X)).row(0)
    lf = KEYS.lazy()
    for y in (CALLS[name](pl.lit(5.0)), CALLS[name](pl.lit(5)).over("k")):
        assert lf.with_columns(y=y).collect(engine=engine)["y"].to_list() == [expected] * 24
    series = lf.select(CALLS[name](pl.lit(FLOATS))).collect(engine=engine)
    agree(series, FLOATS.to_frame().select(by_hand(name)(X)), "a Series")


@engines
@pytest.mark.parametrize("by", [None, "k"])
@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("weighted", "BoxCox()")])
def test_calls_nest_without_growing(name, by, engine):
    """With two mentions of the input, twenty calls would be a million."""
    df, nested = KEYS.with_columns(FLOATS), X
    expected = df
    for _ in range(20):
        nested = CALLS[name](nested)
        step = by_hand(name)(X)
        expected = expected.with_columns(step.over(by) if by else step)
        if name in SCALARS:
            break
    nested = CALLS[name](nested * 1) if name == "ZScore()" else nested
    actual = df.lazy().with_columns(nested.over(by) if by else nested).collect(engine=engine)
    assert_frame_equal(actual, expected, abs_tol=1e-6)


def test_calls_nest_inside_arrays():
    nested = pl.element()
    for _ in range(20):
        nested = nested.norm.zscore()
    arrays = pl.Series([[1.0, 3.0], [5.0, 5.0]], dtype=pl.Array(pl.Float64, 2))
    np.testing.assert_allclose(arrays.arr.eval(nested).to_numpy(), [[-1, 1], [0, 0]])


@pytest.mark.parametrize(
    "scale", [lambda x: x.norm.quantile(), lambda x: x.norm.rolling(pn.MinMax(), 2, min_samples=1)]
)
def test_a_group_may_be_empty_under_a_callback(scale):
    df = pl.DataFrame({"g": [*"abbcdde"], "x": [0, 1, 3, 0, 2, 8, 0]})
    x = pl.col("x").filter(pl.col("x") > 0)
    result = df.group_by("g", maintain_order=True).agg(scale(x))
    assert result["x"].to_list() == [[], [0, 1], [], [0, 1], []]


def test_a_sum_of_fields_is_named_after_the_first():
    df = pl.DataFrame({"s": [{"a": 1, "b": 2}, {"a": 3, "b": 4}]})
    scaled = pl.col("s").struct.with_fields((pl.field("a") + pl.field("b")).norm.zscore())
    assert df.select(scaled).unnest("s").rows() == [(-1, 2), (1, 4)]
