"""Residuals with fixed effects, weights and groups, against statsmodels."""

import math

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.formula.api as smf
from polars.testing import assert_frame_equal
from surfaces import assert_close
from thresholds import on_both_sides

import polars_norm  # noqa: F401

RNG = np.random.default_rng(0)
N = 300
DATA = pl.DataFrame(
    {
        "date": RNG.integers(0, 3, N),
        "sector": RNG.choice([*"pqrstu"], N),
        "big": RNG.random(N) < 0.4,
        "size": RNG.normal(size=N),
        "age": RNG.integers(0, 50, N),
        "w": RNG.integers(0, 4, N) / 2,
        "a": RNG.normal(size=N),
        "b": pl.Series(RNG.normal(size=N)).scatter([3, 9], None),
    }
)


@on_both_sides
@pytest.mark.parametrize(
    "on", [[], ["size"], ["sector"], ["big", "size", "sector", "age"]], ids=str
)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("by", [None, "date"])
def test_against_statsmodels(on, weights, by):
    data = DATA.with_columns(c=pl.col("a") ** 2)  # with groups, too few rows for matrix products
    result = data.norm.residualize("a", "b", "c", on=on, weights=weights, by=by, suffix="_r")
    plan = data.lazy().norm.residualize("a", "b", "c", on=on, weights=weights, by=by, suffix="_r")
    assert_frame_equal(plan.collect(), result)
    for part in result.partition_by(by) if by else [result]:
        for name in "abc":
            table = part.drop_nulls(name).to_pandas()
            fit = smf.wls(
                f"{name} ~ {' + '.join(['1', *on])}", table, weights=table["w"] if weights else 1.0
            ).fit()
            assert_close(table[f"{name}_r"], fit.resid)
    assert result["b_r"].null_count() == 2


@on_both_sides
def test_collinear_predictors_offsets_and_units_change_nothing():
    expected = DATA.norm.residualize("a", on=["size", "age", "sector"])["a"]
    data = DATA.with_columns(
        twin=pl.col("size") * 0.3 + 1e6,
        constant=0.1,
        of_sector=pl.col("size").mean().over("sector"),
        copy=pl.col("sector").cast(pl.Categorical),
        age=pl.col("age") + 18 * 10**17,
        size=pl.col("size") * 1e-200,
        a=pl.col("a") * 1e200,
    )
    on = ["size", "twin", "constant", "age", "of_sector", "sector", "copy"]
    assert_close(data.norm.residualize("a", on=on)["a"] / 1e200, expected)


def test_thousands_of_levels_in_many_rows():
    n = 200_000
    df = pl.DataFrame(
        {
            "firm": RNG.integers(0, 20_000, n).astype(str),
            "x": RNG.normal(size=n),
            "g": RNG.integers(0, 5, n),
        }
    )
    df = df.with_columns(y=pl.col("x") * 2 + RNG.normal(size=n))
    centred = df.with_columns((pl.col("x", "y") - pl.col("x", "y").mean()).over("g", "firm"))
    slope = (pl.col("x").dot("y") / pl.col("x").dot("x")).over("g")
    expected = centred.select(pl.col("y") - slope * pl.col("x")).to_series()
    np.testing.assert_allclose(
        df.norm.residualize("y", on=["firm", "x"], by="g")["y"], expected, atol=1e-12
    )


@on_both_sides
def test_gaps_dtypes_and_the_choice_of_columns():
    df = pl.DataFrame(
        {
            "k": ["a", "a", None, None, "a", "a", "a"],
            "x": [0, 0, 0, 0, None, 0, 0],
            "y": pl.Series([1, 3, 10, 30, 5, math.nan, math.inf], dtype=pl.Float32),
        }
    )
    for on in (["k", "x"], ~cs.float()):
        y = df.norm.residualize(on=on)["y"]
        assert y.dtype == pl.Float32
        assert_close(y, [-1, 1, -10, 10, None, math.nan, math.inf], 0)
    assert df.norm.residualize("y", on=cs.all()).equals(df.norm.residualize(on=["k", "x"]))
    assert df.clear().norm.residualize(on="k", by="x").schema == df.schema
    with pytest.raises(ValueError, match=r"`y` is .* a predictor"):
        df.norm.residualize("y", on="y")
    with pytest.raises(TypeError, match="predictor `x` is Date"):
        df.cast({"x": pl.Date}).norm.residualize(on="x")
