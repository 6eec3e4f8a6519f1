"""Power transforms come back."""

import contextlib
import math
from decimal import Decimal, localcontext

import exact
import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from methods import columns, tolerance
from surfaces import APPLIERS, Unsuitable, assert_close, call

import polars_norm as pn


@st.composite
def awkward(draw):
    """Sparse, narrow or heavily skewed data."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    n, few = draw(st.sampled_from([3, 100, 2000])), draw(st.integers(1, 3))
    shapes = {
        "sparse": np.append(np.zeros(n), rng.lognormal(5, 2, few)),
        "sparse below": np.append(np.full(n, 3000.0), rng.random(few) * 100),
        "narrow": np.append(np.full(n, 720.0), 720 + rng.random(few) * 70),
        "years": 2024 - rng.geometric(0.3, n + 9),
        "skewed": rng.pareto(0.3, n),
        "twice skewed": np.exp(rng.lognormal(size=n).clip(None, 90)),
    }
    return shapes[draw(st.sampled_from(list(shapes)))].astype(float)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize("kind", ["Box-Cox", "positive", "negative", "both signs"])
@given(x=awkward(), lazy=st.booleans())
def test_the_fitted_values_come_back(kind, dtype, standardize, x, lazy):
    x = {"Box-Cox": x + 0.5, "positive": x, "negative": -x, "both signs": x - 1}[kind]
    df = pl.DataFrame({"x": x.clip(-1e30, 1e30)}).cast(dtype)
    method = (pn.BoxCox if kind == "Box-Cox" else pn.YeoJohnson)(standardize=standardize)
    params = df.norm.fit(method)
    back = (df.lazy() if lazy else df).norm.transform(params).norm.inverse(params).lazy().collect()
    limit = 1e-6 if dtype == pl.Float64 else 1e-3
    np.testing.assert_allclose(back["x"], df["x"], rtol=limit, atol=limit)


def in_decimals(method, power, xs):
    """Return the transform from its textbook formula, with so many digits that none cancel."""

    def curve(x, power):
        return ((x.ln() * power).exp() - 1) / power if power else x.ln()

    with localcontext(prec=400 if max(map(abs, xs)) < 1e-9 else 90, Emax=10**17, Emin=-(10**17)):
        xs, power = [Decimal(x.numerator) / x.denominator for x in xs], Decimal(power)
        shift = int(method.name == "yeo_johnson")
        one_sign = min(xs) >= 0 or max(xs) < 0
        unit = shift + abs(xs[0]) if method.standardize and one_sign else 1  # which then cancels
        ys = [
            curve((shift + x) / unit, power) if x >= 0 else -curve((1 - x) / unit, 2 - power)
            for x in xs
        ]
        mean = sum(ys) / len(ys)
        std = (sum((y - mean) ** 2 for y in ys) / len(ys)).sqrt()
        return [float((y - mean) / std if method.standardize else y) for y in ys]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", [pn.BoxCox, pn.YeoJohnson])
@given(data=st.data())
def test_every_surface_matches_the_formula_in_decimals(kind, standardize, data):
    x = data.draw(columns(kind is pn.BoxCox, sizes=(3, 8)))
    x, method = x.filter(x.cast(pl.Float64).is_finite()), kind(standardize=standardize)
    xs = exact.usable(x)
    assume(len(set(xs)) > 1 and not (x.dtype == pl.Float64 and exact.is_noise(xs)))
    fitted = pn.Fitted(x.to_frame().norm.fit(method))
    expected = in_decimals(method, fitted.params["lambda"].item(), xs)
    assert_close(call(x, method), expected, tolerance(x))
    for name, apply in APPLIERS.items():
        with contextlib.suppress(Unsuitable):
            assert_close(apply(fitted, x.to_frame()), expected, tolerance(x), name)


def test_lambda_moves_no_further_than_it_must():
    df = pl.DataFrame({"x": [0.0] * 97 + [120, 450, 3000]})
    params = df.norm.fit(pn.YeoJohnson())
    np.testing.assert_allclose(df.norm.transform(params).norm.inverse(params), df, 1e-6, 1e-6)
    assert -3 < params["lambda"].item() < -2.5  # 3001**λ is then near 1e-9; the peak is near -5.6


def test_an_unstandardized_column_does_not_collapse():
    assert pl.Series([720, 790, 720]).norm.yeo_johnson(standardize=False).n_unique() == 2


@pytest.mark.parametrize("lazy", [False, True])
def test_beyond_the_curves_range_is_the_limit(lazy):
    def inverse(method, x, y):
        frame = pl.LazyFrame({"x": y}) if lazy else pl.DataFrame({"x": y})
        params = pl.DataFrame({"x": x}).norm.fit(method)
        return frame.norm.inverse(params).lazy().collect()["x"].to_list()

    skewed = np.array([1, 1.1, 1.3, 1.6, 2, 3, 7, 60])
    assert inverse(pn.BoxCox(), skewed, [2.0, math.inf]) == [math.inf] * 2
    assert inverse(pn.BoxCox(), 61 - skewed, [-50.0]) == [0]
    assert inverse(pn.YeoJohnson(), skewed, [9.0]) == [math.inf]
    assert inverse(pn.YeoJohnson(), -skewed, [-9.0]) == [-math.inf]
    assert math.isnan(inverse(pn.BoxCox(), skewed, [math.nan])[0])


@pytest.mark.parametrize("applier", APPLIERS)
def test_new_values_after_rounding_noise_are_treated_as_after_a_constant(applier):
    train = pl.DataFrame({"x": [1000.1, math.nextafter(1000.1, 2000)]})
    y = APPLIERS[applier](pn.Fitted(train.norm.fit(pn.ZScore())), pl.DataFrame({"x": [2000.0]}))
    assert y.item() == pytest.approx(999.9, 1e-12)
