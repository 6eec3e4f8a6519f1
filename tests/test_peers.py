"""Values against scikit-learn and SciPy, on new rows as well as fitted ones."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import preprocessing as sk
from surfaces import assert_close
from thresholds import on_both_sides

import polars_norm as pn


def sample(seed, n):
    rng = np.random.default_rng(seed)
    columns = {
        "skewed": rng.lognormal(size=n),
        "signed": rng.gamma(2, size=n) - 1.5,
        "negative": -rng.gamma(3, size=n),
        "tied": rng.poisson(2, n) + 1.0,
    }
    return pl.DataFrame(columns)


TRAIN, NEW = sample(0, 12_346), sample(1, 500) * 1.5
NEW = pl.concat([NEW, TRAIN[:200]])
PAIRS = [
    (pn.ZScore(), sk.StandardScaler()),
    (pn.ZScore(with_std=False), sk.StandardScaler(with_std=False)),
    (pn.MinMax(feature_range=(-1, 3), clip=True), sk.MinMaxScaler((-1, 3), clip=True)),
    (pn.MaxAbs(), sk.MaxAbsScaler()),
    (pn.Robust(), sk.RobustScaler()),
    (
        pn.Robust(quantile_range=(0.1, 0.8), unit_variance=True),
        sk.RobustScaler(quantile_range=(10, 80), unit_variance=True),
    ),
    (pn.YeoJohnson(), sk.PowerTransformer()),
    (pn.YeoJohnson(standardize=False), sk.PowerTransformer(standardize=False)),
    (pn.BoxCox(), sk.PowerTransformer("box-cox")),
    (pn.BoxCox(standardize=False), sk.PowerTransformer("box-cox", standardize=False)),
    (pn.Quantile(), sk.QuantileTransformer(subsample=None)),
    (
        pn.Quantile(n_quantiles=50, output_distribution="normal"),
        sk.QuantileTransformer(n_quantiles=50, output_distribution="normal", subsample=None),
    ),
]


@pytest.mark.parametrize(("method", "scaler"), PAIRS, ids=[repr(method) for method, _ in PAIRS])
@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.lazy], ids=["eager", "lazy"])
def test_against_scikit_learn(method, scaler, kind):
    columns = ["skewed", "tied"] if method.name == "box_cox" else TRAIN.columns
    train, new = TRAIN[columns], NEW[columns]
    tolerance = 1e-6 if isinstance(scaler, sk.PowerTransformer) else 1e-9
    if method.name == "yeo_johnson":
        new = pl.concat([new, new[:20] * -1])
    scaler.fit(train)
    if method.name == "quantile":  # from 1.10, scikit-learn's knots are not interpolated linearly
        scaler.quantiles_ = np.percentile(train, scaler.references_ * 100, axis=0)
    params, expected = kind(train).norm.fit(method), scaler.transform(new)
    scaled = kind(new).norm.transform(params)
    assert_close(scaled.lazy().collect().to_numpy().flat, expected.flat, tolerance)
    back = scaled.norm.inverse(params).lazy().collect().to_numpy()
    assert_close(back.flat, scaler.inverse_transform(expected).flat, 1e-6)


@on_both_sides
def test_mad_and_winsorizing_match_scipy_and_numpy():
    x = TRAIN["skewed"]
    spread = stats.median_abs_deviation(x, scale="normal")
    assert_close(x.norm.robust(spread="mad", unit_variance=True), (x - x.median()) / spread)
    assert_close(x.norm.winsorize(), np.clip(x.to_numpy(), *np.quantile(x, [0.01, 0.99])))


@pytest.mark.parametrize("shape", ["random", "sorted", "tied", "periodic"])
@pytest.mark.parametrize("levels", [(0.01, 0.6), (0, 1)])
def test_quantiles_of_long_columns_match_numpy(shape, levels):
    x = np.random.default_rng(6).normal(size=200_000)
    x = {"sorted": np.sort(x), "tied": x.round(), "periodic": x + np.arange(x.size) % 10 * 9}.get(
        shape, x
    )
    params = pl.DataFrame({"x": x}).norm.fit(pn.Robust(quantile_range=levels))
    assert_close(
        params.select("center", "scale").row(0), [np.median(x), np.ptp(np.quantile(x, levels))]
    )


def likelihood_peaks_at(power, likelihood):
    return likelihood(power) > max(likelihood(power * 0.999), likelihood(power * 1.001))


def test_small_data_can_need_a_power_in_the_hundreds():
    x = np.random.default_rng(4).lognormal(math.log(0.003), 0.4, 2000)
    power = pl.DataFrame({"x": x}).norm.fit(pn.YeoJohnson())["lambda"].item()
    assert power < -100
    assert likelihood_peaks_at(power, lambda p: stats.yeojohnson_llf(p, x))


@pytest.mark.parametrize("name", ["box_cox", "yeo_johnson"])
@pytest.mark.parametrize("direction", [1, -1])
def test_years_do_not_overflow(name, direction):
    years = pl.DataFrame({"x": 2000 + direction * np.random.default_rng(5).poisson(1.5, 500)})
    method = {"box_cox": pn.BoxCox, "yeo_johnson": pn.YeoJohnson}[name]
    params = years.norm.fit(method())
    shifted = years["x"].to_numpy() + (name == "yeo_johnson")
    assert abs(params["lambda"].item()) > 200
    assert likelihood_peaks_at(params["lambda"].item(), lambda p: stats.boxcox_llf(p, shifted))
    scaled = years.norm.transform(params)
    assert_close([scaled["x"].mean(), scaled["x"].std(ddof=0)], [0, 1])
    assert_close(scaled.norm.inverse(params)["x"], years["x"])
    for data in (years, years.cast(pl.Float32)):
        assert getattr(data.norm, name)(standardize=False)["x"].is_finite().all()


def test_rank():
    x = TRAIN["tied"]
    assert_close(x.norm.rank(), (stats.rankdata(x) - 1) / (len(x) - 1))
    assert pl.Series(range(50)).norm.rank().max() == 1
    assert pl.Series([2**62, 2**62 + 1]).norm.rank().to_list() == [0, 1]
    gaps = pl.Series([3, None, math.nan, 1, math.inf, 2, -math.inf], dtype=pl.Float32).norm.rank()
    assert_close(gaps, [1, None, math.nan, 0, 1, 0.5, 0], 0)
    assert gaps.dtype == pl.Float32
    df = pl.DataFrame({"g": ["a", None, None, "b", "b"], "x": [9, 4, 4, 2, 1]})
    for result in (df.norm.rank(by="g"), df.lazy().norm.rank(by="g").collect()):
        assert result["x"].to_list() == [0.5, 0.5, 0.5, 1, 0]


def unit_surfaces(df, p):
    yield df.norm.unit(p=p).rows()
    yield df.lazy().norm.unit(p=p).collect().rows()
    for pack in (pl.concat_list, pl.concat_arr):
        vectors = df.select(v=pack(pl.all()))
        yield vectors["v"].norm.unit(p=p).to_list()
        yield vectors.lazy().select(pl.col("v").norm.unit(p=p)).collect()["v"].to_list()
        yield vectors.norm.unit("v", p=p)["v"].to_list()


@pytest.mark.parametrize(("p", "norm"), [(1, "l1"), (2, "l2"), (math.inf, "max")])
def test_unit(p, norm):
    df = pl.concat([NEW[:50], NEW[:1] * 0])
    expected = sk.normalize(df.to_numpy(), norm)
    for unit in (1.0, 1e-250, 1e250):
        for rows in unit_surfaces(df * unit, p):
            assert_close(np.ravel(rows), expected.flat)


@on_both_sides
def test_unit_leaves_out_what_is_not_usable():
    df = pl.DataFrame(
        {"a": [3.0, None], "b": [math.nan, None], "c": [4, None], "d": [math.inf, None], "e": None}
    ).cast(pl.Float64)
    for rows in unit_surfaces(df, 2):
        assert_close([*rows[0], *rows[1]], [0.6, math.nan, 0.8, math.inf, *[None] * 6])
    lists = pl.Series([[-128, 0], None, []], dtype=pl.List(pl.Int8))
    assert lists.norm.unit().to_list() == [[-1, 0], None, []]
    assert pl.Series([[3, 4]], dtype=pl.Array(pl.Float32, 2)).norm.unit().dtype == pl.Array(
        pl.Float32, 2
    )
    with pytest.raises(TypeError, match="call `unit` on the frame"):
        df["a"].norm.unit()
