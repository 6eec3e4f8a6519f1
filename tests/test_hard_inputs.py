"""Inputs with known answers, on which other tools go wrong, on every surface."""

import math
from decimal import Decimal
from statistics import NormalDist

import exact
import polars as pl
import pytest
from surfaces import APPLIERS, SURFACES, assert_close

import polars_norm as pn

S, NAN, INF = pl.Series, math.nan, math.inf
Z, MM = pn.ZScore(), pn.MinMax()
A, B = [10001, 16020, 12008, 13131], [2, 4, 6, 8]
STEP = [-math.sqrt(2), math.sqrt(0.5), math.sqrt(0.5)]
SPREAD = [-0.92582010, -0.46291005, 1.38873015]

CLOSE = {
    "z of a": (Z, S(A), [-1.2817325, 1.48440157, -0.35938143, 0.15671236]),
    "z of b": (Z, S(B), [-1.34164079, -0.4472136, 0.4472136, 1.34164079]),
    "min-max of a": (MM, S(A), [0, 1, 0.33344409, 0.52001994]),
    "min-max of b": (MM, S(B), [0, 1 / 3, 2 / 3, 1]),
    "a to [-1, 1]": (pn.MinMax(feature_range=(-1, 1)), S(A), [-1, 1, -0.33311181, 0.04003987]),
    "b to [-1, 1]": (pn.MinMax(feature_range=(-1, 1)), S(B), [-1, -1 / 3, 1 / 3, 1]),
    "small units": (MM, S([1e-18, 2e-18, 5e-18]), [0, 0.25, 1]),
    "Decimal": (MM, S([Decimal("0.01"), Decimal("0.02"), Decimal("0.04")]), [0, 1 / 3, 1]),
    "Decimal beyond 16 places": (Z, S([Decimal(f"0.1{k:021}") for k in (0, 10, 50)]), SPREAD),
    "Decimal of 23 digits": (Z, S([Decimal(f"{10**19 + 7}.{k:03}") for k in (0, 10, 50)]), SPREAD),
    "Float32 offset": (Z, S([2**24, 2**24 + 2, 2**24 + 2], dtype=pl.Float32), STEP),
    "Float64 offset": (Z, S([1e15, 1e15 + 1, 1e15 + 1]), STEP),
    "nanoseconds": (Z, S([0, 10, 50]) + 18 * 10**17, SPREAD),
    "huge": (Z, S([1e200, 2e200, 6e200]), SPREAD),
    "tiny": (Z, S([1e-200, 2e-200, 6e-200]), SPREAD),
    "subnormal spread": (Z, S([0.0, 1.0, 5.0]) * 2.0**-1030 + 2.0**-996, SPREAD),
    "robust with NaN": (pn.Robust(), S([1.0, 2, 4, NAN, NAN]), [-2 / 3, 0, 4 / 3, NAN, NAN]),
    "robust beside an outlier": (
        pn.Robust(),
        S([0, *(18 * 10**17 + k for k in (0, 1, 2, 4))]),
        [-9e17, -0.5, 0, 0.5, 1.5],
    ),
}
EXACT = {
    "short constant": (Z, S([0.1] * 3), [0] * 3),
    "long constant": (Z, S([0.1] * 1000), [0] * 1000),
    "zeros": (MM, S([0, 0]), [0, 0]),
    "constant to [2, 5]": (pn.MinMax(feature_range=(2, 5)), S([0.1] * 3), [2] * 3),
    "constant Decimal": (Z, S([Decimal("123456789.1")] * 7), [0] * 7),
    "Decimal that casts a bit off": (Z, S([Decimal("-0.59")] * 2), [0, 0]),
    "one row with ddof": (pn.ZScore(ddof=1), S([3.0]), [0]),
    "two rows with ddof=2": (pn.ZScore(ddof=2), S([1.0, 4]), [-1.5, 1.5]),
    "top under": (MM, S([0, 49] * 20), [0, 1] * 20),
    "top over": (MM, S([1, 6]), [0, 1]),
    "top of a range": (pn.MinMax(feature_range=(-0.1, 0.3)), S([0, 2]), [-0.1, 0.3]),
    "Int8": (MM, S([-100, 0, 100], dtype=pl.Int8), [0, 0.5, 1]),
    "all of Int64": (MM, S([-(2**63), 2**63 - 1]), [0, 1]),
    "Float16": (MM, S([-40000, 0, 40000], dtype=pl.Float16), [0, 0.5, 1]),
    "infinity": (MM, S([0.0, 4, 8, INF]), [0, 0.5, 1, INF]),
    "clipped infinity": (pn.MinMax(clip=True), S([0.0, 8, INF, NAN]), [0, 1, 1, NAN]),
    "gaps": (Z, S([1.0, NAN, 3, None]), [-1, NAN, 1, None]),
    "nothing usable": (Z, S([NAN, None, INF]), [NAN, None, INF]),
    "robust": (pn.Robust(), S([0, 1, 3, 10]), [-0.5, -0.25, 0.25, 2]),
    "zero IQR": (pn.Robust(), S([5, 5, 5, 5, 9]), [0, 0, 0, 0, 4]),
    "max-abs": (pn.MaxAbs(), S([-128, 0, 64], dtype=pl.Int8), [-1, 0, 0.5]),
    "max-abs ends": (pn.MaxAbs(), S([-49, 49] * 20), [-1, 1] * 20),
}
every_surface = pytest.mark.parametrize("surface", SURFACES)


def run(surface, method, x, **others):
    return SURFACES[surface](pl.DataFrame({"x": x, **others}), method, None)


@every_surface
def test_known_answers(surface):
    for name, (method, x, expected) in CLOSE.items():
        if "array" not in surface or x.dtype != pl.Decimal:
            assert_close(run(surface, method, x), expected, 1e-7, name)


@every_surface
def test_exact_answers(surface):
    for name, (method, x, expected) in EXACT.items():
        if "array" not in surface or x.dtype != pl.Decimal:
            assert_close(run(surface, method, x), expected, 0, name)


@every_surface
@pytest.mark.parametrize("method", [Z, MM, pn.Robust(), pn.YeoJohnson()], ids=repr)
def test_rounding_noise_is_not_blown_up(surface, method):
    for unit, tolerance in ((1.0, 1e-12), (2.0**300, 1e-9)):
        y = run(surface, method, [0.3 * unit, 0.3 * unit, (0.1 + 0.2) * unit])
        assert_close(y, [0, 0, 0], tolerance)


@every_surface
def test_weights_are_repeated_rows(surface):
    y = run(surface, pn.ZScore(weights="w"), [2, None, 6, 100, 5], w=[1, 4, 3, 0, None])
    assert_close(y, [v and (v - 5) / math.sqrt(3) for v in (2, None, 6, 100, 5)])
    x, w = S([0, 10, 50]) + 18 * 10**17, [2, 1, 3]
    repeated = x.gather([0, 1, 2, 0, 2, 2]).norm.zscore(ddof=1)[:3]
    assert_close(run(surface, pn.ZScore(ddof=1, weights="w"), x, w=w), repeated)


@every_surface
def test_a_negative_weight_is_an_error(surface):
    with pytest.raises((ValueError, pl.exceptions.InvalidOperationError), match=r"`w`.*negative"):
        run(surface, pn.ZScore(weights="w"), [1, 2, 3], w=[1, -1, 3])


@every_surface
def test_box_cox_refuses_what_is_not_positive(surface):
    with pytest.raises((ValueError, pl.exceptions.PolarsError), match=r"(?s)`x`.*Yeo-Johnson"):
        run(surface, pn.BoxCox(), [1, 0, 3])


@pytest.mark.parametrize("applier", APPLIERS)
def test_new_data(applier):
    def apply(method, train, new):
        fitted = pn.Fitted(pl.DataFrame({"x": train}).norm.fit(method))
        return APPLIERS[applier](fitted, pl.DataFrame({"x": new})).to_list()

    assert apply(Z, [7, 7], [7, 9]) == [0, 2]
    assert apply(MM, S([10, 20], dtype=pl.UInt8), S([5], dtype=pl.UInt8)) == [-0.5]
    assert apply(pn.MinMax(clip=True), [10, 20], [5, 15, 25]) == [0, 0.5, 1]
    assert apply(Z, [1.8e18 - 2048, 1.8e18 + 2048], [18 * 10**17 + 1]) == [1 / 2048]
    with pytest.raises((ValueError, pl.exceptions.InvalidOperationError), match="Yeo-Johnson"):
        apply(pn.BoxCox(), [1, 2, 5], [-1.0])


@pytest.mark.parametrize("applier", ["transform", "lazy transform", "long transform", "dict"])
def test_null_is_a_group(applier):
    train = pl.DataFrame({"g": ["a", "a", None, None], "x": [0, 2, 10, 30]})
    new = pl.DataFrame({"g": ["a", None], "x": [3, 40]})
    assert APPLIERS[applier](pn.Fitted(train.norm.fit(Z, by="g")), new).to_list() == [2, 2]


def test_a_lazy_join_keeps_the_row_order():
    train = pl.DataFrame({"g": [*range(20)] * 2, "x": [0] * 20 + [2] * 20})
    new = pl.LazyFrame({"g": [19, 3, 7, 0, 11, 3, 18, 2, 9, 15, 1, 4], "x": range(12)})
    result = new.norm.transform(train.norm.fit(Z, by="g")).collect()
    assert result.rows() == new.with_columns(pl.col("x") - 1.0).collect().rows()


def test_one_column_is_inverted_alone():
    params = pl.DataFrame({"x": [0, 2], "y": [100, 300]}).norm.fit(MM)
    scaled = pl.DataFrame({"y": [0.75]})
    assert scaled.norm.inverse(params, columns="y").item() == 250
    assert scaled.norm.inverse(params, strict=False).item() == 250
    renamed = scaled.rename({"y": "pred"}).lazy()
    assert renamed.norm.inverse(params, columns={"pred": "y"}).collect().rows() == [(250,)]


@every_surface
def test_fractional_weights_need_a_total_that_ddof_can_come_off(surface):
    x, w = [1, 2, 3, 4], [0.2, 0.4, 0.3, 0.1]
    with pytest.raises((ValueError, pl.exceptions.InvalidOperationError), match="total at least 2"):
        run(surface, pn.ZScore(ddof=1, weights="w"), x, w=w)
    assert_close(run(surface, pn.ZScore(weights="w"), x, w=w), [(v - 2.3) / 0.9 for v in x])
    assert_close(run(surface, pn.ZScore(ddof=1, weights="w"), [5, 6], w=[1.0, 0.0]), [0, 1])


@every_surface
def test_quantiles_at_the_extremes_of_their_options(surface):
    assert_close(run(surface, pn.Quantile(), [NAN]), [NAN])
    assert_close(run(surface, pn.Quantile(n_quantiles=10**30), [1, 5, 2]), [0, 1, 0.5])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_long_constant_column_keeps_its_count(lazy):
    df = pl.DataFrame({"x": S([0.1] * 300_000).scatter([7], None)})
    params = (df.lazy() if lazy else df).norm.fit(Z)
    assert params.select("n", "missing", "mean", "std").row(0) == (299_999, 1, 0.1, 0)


@pytest.mark.parametrize("method", [Z, MM], ids=repr)
@pytest.mark.parametrize("offset", [0, 3.3, 50.3, 1000.3])
def test_float32_arithmetic_is_used_only_where_it_is_exact_enough(method, offset):
    x = S("x", [offset + k / 7 for k in range(9)])
    new, fitted = x.cast(pl.Float32).to_frame(), pn.Fitted(x.to_frame().norm.fit(method))
    expected = fitted.transform(new.cast(pl.Float64))["x"]
    for name, apply in APPLIERS.items():
        assert_close(apply(fitted, new), expected, 1e-6, name)


@pytest.mark.parametrize("applier", APPLIERS)
@pytest.mark.parametrize(
    ("method", "unit"), [(Z, 1e-42), (Z, 3e37), (pn.MinMax(feature_range=(-1024, 0)), 1.0)], ids=str
)
def test_float32_arithmetic_is_not_used_at_the_ends_of_its_range(applier, method, unit):
    x = S("x", [unit * k for k in (-11, -9, 10.999, 11, 11)], pl.Float32).extend_constant(0, 1)
    fitted = pn.Fitted(x.to_frame().norm.fit(method))
    assert_close(APPLIERS[applier](fitted, x.to_frame()), exact.transform(method, list(x)), 1e-6)


@every_surface
def test_quantiles_tell_large_integers_apart_in_a_broad_range(surface):
    x = [2**60, 2**60 + 1, 2**60 + 2, 2**60 + 3, 2**62]
    assert_close(run(surface, pn.Quantile(), x), [0, 0.25, 0.5, 0.75, 1])


@pytest.mark.parametrize("lazy", [False, True])
def test_the_inverse_of_quantiles_stops_at_the_fitted_ends(lazy):
    def inverse(y, **options):
        params = pl.DataFrame({"x": [10, 20, 50], "w": 0}).norm.fit(pn.Quantile(**options))
        data = pl.LazyFrame({"x": y}) if lazy else pl.DataFrame({"x": y})
        return data.norm.inverse(params, columns="x").lazy().collect()["x"]

    assert_close(inverse([-INF, -0.7, 0.25, 1.7, NAN]), [10, 10, 15, 50, NAN])
    near = NormalDist().inv_cdf(1.5e-7)  # just inside the clipped tail
    assert_close(inverse([-9.0, near, 9], output_distribution="normal"), [10, 10 + 3e-6, 50])


def test_an_origin_is_stored_only_where_it_is_needed():
    x = [1000.1, 1000.2, 1000.7, 1e15, 1e15 + 1, 1e15 + 1]
    params = pl.DataFrame({"g": [0, 0, 0, 1, 1, 1], "x": x}).norm.fit(Z, by="g")
    assert (params["origin"] != 0).to_list() == [False, True]


@pytest.mark.parametrize("groups", [256, 257, 2**16 + 1])
def test_the_last_of_many_groups_is_its_own(groups):
    g = S("g", range(groups))
    df = pl.DataFrame({"g": pl.concat([g, g]), "x": pl.concat([g, g + 4])})
    assert df.norm.robust(by="g")["x"].to_list() == [-1] * groups + [1] * groups
