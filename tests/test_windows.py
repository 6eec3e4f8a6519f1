"""Windows, against a loop over the windows."""

import math
from datetime import date, timedelta
from fractions import Fraction

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from methods import frames
from polars.testing import assert_frame_equal
from surfaces import assert_close

import polars_norm as pn

METHODS = [
    pn.ZScore(),
    pn.ZScore(ddof=1, with_mean=False),
    pn.MinMax(),
    pn.MaxAbs(),
    pn.Robust(),
    pn.Robust(spread="mad"),
]


@st.composite
def series(draw):
    df = draw(frames())
    days = draw(st.lists(st.integers(0, 8), min_size=df.height, max_size=df.height))
    return df.with_columns(t=pl.Series(days).cast(pl.Date))


def windows(df, size, include_current):
    """Yield each row's value, the usable values of its window, and its group's first."""
    rows = list(enumerate(df.select("g", pl.col("t").to_physical(), "x").rows()))
    for i, (g, t, x) in rows:
        own = sorted((u, j, v) for j, (h, u, v) in rows if h == g)
        if isinstance(size, str):
            span = range(t - int(size[:-1]) + include_current, t + include_current)
            window = [v for u, _, v in own if u in span]
        else:
            window = [v for u, j, v in own if (u, j) < (t, i + include_current)][-size:]
        yield x, exact.usable(window), exact.usable(v for *_, v in own)[:1]


def on_every_surface(df, name, method, *arguments, **options):
    frame_method = [method.on(["x"])] if method else ["x"]
    yield getattr(df.norm, name)(*frame_method, *arguments, by="g", order_by="t", **options)["x"]
    lazy = getattr(df.lazy().norm, name)(*frame_method, *arguments, by="g", order_by="t", **options)
    yield lazy.collect()["x"]
    expr = getattr(pl.col("x").norm, name)(
        *[method] * bool(method), *arguments, order_by="t", **options
    )
    yield df.select(expr.over("g"))["x"]


@pytest.mark.parametrize("method", METHODS, ids=repr)
@pytest.mark.parametrize("size", [1, 3, 6, "3d", 2**31])
@given(df=series(), include_current=st.booleans(), least=st.integers(1, 3))
def test_a_window_equals_a_loop(method, size, df, include_current, least):
    name, arguments = "rolling", [size]
    if size == 2**31 and method.name != "robust":
        name, arguments = "expanding", []
    least = least if isinstance(size, str) else min(least, size)
    options = {"min_samples": least, "include_current": include_current}
    for actual in on_every_surface(df, name, method, *arguments, **options):
        for y, (x, window, first) in zip(actual, windows(df, size, include_current), strict=True):
            if x is not None and math.isnan(x):
                assert math.isnan(y)
            elif x is None or len(window) < least:
                assert y is None
            else:
                expected = exact.transform(method, window, df["x"].dtype == pl.Float64, [x])
                reach = max(abs(v - first[0]) for v in window) / (exact.std(window) or math.inf)
                base = 1e-6 if actual.dtype == pl.Float32 else 1e-9
                assert_close([y], expected, base + 1e-14 * float(reach))


@pytest.mark.parametrize("half_life", [1, "1d"])
@given(df=series(), include_current=st.booleans())
def test_ewm_equals_a_loop(half_life, df, include_current):
    rows = list(enumerate(df.select("g", pl.col("t").to_physical(), "x").rows()))
    expected = []
    for i, (g, t, x) in rows:
        own = sorted((u, j, v) for j, (h, u, v) in rows if h == g)
        if half_life == 1:
            past = list(enumerate(v for u, j, v in own if (u, j) < (t, i + include_current)))
        else:
            past = [(u, v) for u, _, v in own if u < t + include_current]
        repeated = [v for age, value in past for v in exact.usable([value]) * 2**age]
        warm = len(exact.usable(v for _, v in past)) >= 2
        if warm and x is not None and math.isfinite(x):
            counts = {v: repeated.count(v) for v in set(repeated)}
            mean = sum(v * c for v, c in counts.items()) / len(repeated)
            std = exact.root(sum((v - mean) ** 2 * c for v, c in counts.items()) / len(repeated))
            expected.append(float((Fraction(x) - mean) / (std or 1)))
        else:
            expected.append(x if warm or x != x else None)
    options = {"half_life": half_life, "include_current": include_current}
    for actual in on_every_surface(df, "ewm_zscore", None, **options):
        assert_close(actual, expected, 1e-6 if actual.dtype == pl.Float32 else 1e-9)


CALLS = {
    "count": lambda n, **o: n.rolling(pn.ZScore("x"), 20, **o),
    "duration": lambda n, **o: n.rolling(pn.ZScore("x"), timedelta(days=20), **o),
    "robust": lambda n, **o: n.rolling(pn.Robust("x"), 20, **o),
    "mad": lambda n, **o: n.rolling(pn.Robust("x", spread="mad"), "9d", **o),
    "expanding": lambda n, **o: n.expanding(pn.MinMax("x"), **o),
    "ewm": lambda n, **o: n.ewm_zscore("x", half_life=5, **o),
}


def daily(x):
    return pl.DataFrame({"x": x}).with_columns(t=pl.int_range(pl.len()).cast(pl.Date))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("later", [1e250, math.nan, 0.0])
def test_a_later_row_never_changes_an_earlier_result(name, later):
    x = np.random.default_rng(0).normal(size=200)
    changed = np.where(np.arange(200) < 120, x, later)
    before, after = (CALLS[name](daily(v).reverse().norm, order_by="t")[80:] for v in (x, changed))
    assert_frame_equal(before, after, check_exact=True)


@pytest.mark.parametrize("name", ["count", "duration"])
def test_what_has_left_the_window_leaves_no_trace(name):
    x = np.random.default_rng(1).normal(size=400)
    x[200:260] = 0.1
    wild = x.copy()
    wild[30:60] *= 1e13
    wild[[70, 90]] = 1e250, math.nan
    calm, result = (CALLS[name](daily(v).norm, order_by="t")["x"] for v in (x, wild))
    assert_close(result[110:], calm[110:], 1e-12)
    assert result[219:260].to_list() == [0] * 41
    assert result[70] == pytest.approx(math.sqrt(19))


def test_a_long_flat_stretch_fades_to_zero():
    z = pl.Series([5.0, 1.0, *[0.1] * 3000]).norm.ewm_zscore(half_life=2)
    assert z[200:].abs().max() < 1e-12


def test_long_columns_match_pandas():
    x = pd.Series(np.random.default_rng(2).normal(size=250_000).cumsum())
    frame = pl.LazyFrame({"x": x.to_numpy()})
    for mine, window, std in [
        (frame.norm.rolling(pn.ZScore(), 21), x.rolling(21), {"ddof": 0}),
        (frame.norm.expanding(pn.ZScore()), x.expanding(2), {"ddof": 0}),
        (frame.norm.ewm_zscore(half_life=9), x.ewm(halflife=9, min_periods=2), {"bias": True}),
    ]:
        expected = (x - window.mean()) / window.std(**std)
        np.testing.assert_allclose(mine.collect()["x"], expected, atol=1e-6)


def test_many_ties_go_by_input_order():
    rng = np.random.default_rng(3)
    df = pl.DataFrame(
        {"x": rng.normal(size=5000), "t": rng.integers(0, 4, 5000), "g": rng.integers(0, 2, 5000)}
    )
    ordered = df.with_row_index().sort("t", maintain_order=True)
    for by in (None, "g"):
        expected = ordered.norm.rolling(pn.ZScore("x"), 5, by=by).sort("index").drop("index")
        assert_frame_equal(df.norm.rolling(pn.ZScore("x"), 5, order_by="t", by=by), expected)


@pytest.mark.parametrize("options", [{}, {"order_by": "t", "by": "g"}])
def test_many_short_columns_equal_each_alone(options):
    rng = np.random.default_rng(4)
    df = pl.DataFrame(rng.normal(size=(40, 6))).with_columns(
        pl.nth(1).cast(pl.Float32), t=rng.integers(0, 9, 40), g=rng.integers(0, 2, 40)
    )
    together = df.norm.rolling(pn.ZScore(), 3, suffix="_z", **options)
    assert_frame_equal(
        together, df.lazy().norm.rolling(pn.ZScore(), 3, suffix="_z", **options).collect()
    )


def test_default_min_samples_and_empty_frames():
    df = daily([1.0, 2, None, 4, 8, 9])
    assert df.norm.rolling(pn.MinMax(), 3)["x"].to_list() == [None] * 5 + [1]
    assert df.norm.rolling(pn.MinMax(), "3d", order_by="t")["x"].to_list() == [
        None,
        1,
        None,
        1,
        1,
        1,
    ]
    for act in CALLS.values():
        for by in (None, "g"):
            empty = df.with_columns(g=1).clear()
            assert act(empty.norm, order_by="t", by=by).schema == empty.schema


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda n: n.rolling(pn.Quantile(), 5), "`quantile` does not work"),
        (lambda n: n.rolling(pn.Winsorize(), 5), "`winsorize` does not work"),
        (lambda n: n.expanding(pn.Robust()), "`robust` does not work in expanding"),
        (lambda n: n.rolling(pn.ZScore(weights="x"), 5), "`weights`"),
        (lambda n: n.rolling(pn.ZScore(), 0), "at least 1"),
        (lambda n: n.rolling(pn.ZScore(), 3, min_samples=4), "at most `window_size`"),
        (lambda n: n.rolling(pn.ZScore(), "3d"), "needs one column in `order_by`"),
        (lambda n: n.rolling(pn.ZScore(), "soon", order_by="t"), "positive duration"),
        (lambda n: n.rolling(pn.ZScore(), "-3d", order_by="t"), "positive duration"),
        (lambda n: n.ewm_zscore(half_life=0), "above 0"),
    ],
)
def test_what_is_unsupported_is_refused_when_called(act, words):
    for target in (daily([1.0]).lazy(), pl.col("x")):
        with pytest.raises(ValueError, match=words):
            act(target.norm)


def test_the_order_must_be_whole_and_of_times():
    df = pl.DataFrame({"x": [1, 2], "t": [date(2024, 1, 1), None], "i": [1, 2]})
    with pytest.raises(ValueError, match="`order_by` has a null"):
        df.norm.rolling(pn.ZScore("x"), 2, order_by="t")
    for size in (2, "2d"):
        plan = df.lazy().norm.rolling(pn.ZScore("x"), size, order_by="t")
        with pytest.raises(pl.exceptions.PolarsError, match="null"):
            plan.collect()
    with pytest.raises(TypeError, match="`i` is Int64"):
        df.norm.rolling(pn.ZScore("x"), "2d", order_by="i")
    assert df.norm.rolling(pn.ZScore("x"), "2i", order_by="i")["x"].to_list() == [None, 1]
    assert df["x"].norm.rolling(pn.ZScore(), 2, order_by=-df["i"]).to_list() == [-1, None]
