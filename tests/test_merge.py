"""Merging fits. The law that a merge equals one fit is in `test_laws`."""

import io
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from surfaces import assert_close

import polars_norm as pn

DATA = pl.DataFrame({"g": ["a", "b", "a", "c"], "x": [1.0, 5, 2, 9], "w": [1, 2, 3, 1]})


def test_many_parts_of_narrow_data():
    x = pl.DataFrame({"x": np.random.default_rng(0).integers(0, 50, 300) + 18 * 10**17})
    for method in (pn.ZScore(ddof=1), pn.MinMax()):
        merged = pn.merge([part.norm.fit(method) for part in x.iter_slices(3)])
        assert_close(x.norm.transform(merged)["x"], x.norm.transform(x.norm.fit(method))["x"])


def test_constant_parts_that_differ_by_rounding_are_noise():
    parts = [pl.DataFrame({"x": [x, x]}) for x in (0.3, 0.1 + 0.2)]
    merged = pn.merge(*(part.norm.fit(pn.ZScore()) for part in parts))
    assert_close(pl.concat(parts).norm.transform(merged)["x"], [0] * 4, 1e-12)


def test_mixed_methods_weights_and_a_saved_part():
    methods = pn.ZScore("x", weights="w", with_mean=False), pn.MaxAbs("y")
    data = DATA.with_columns(y=-pl.col("x"))
    saved = pl.read_csv(io.StringIO(data[:2].norm.fit(*methods, by="g").write_csv()))
    assert_frame_equal(data[2:].lazy().norm.update(saved), data.norm.fit(*methods, by="g"))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pl.Series([1], dtype=pl.Int8), pl.Series([300], dtype=pl.UInt16)),
        (pl.Series([-1], dtype=pl.Int8), pl.Series([200], dtype=pl.UInt8)),
        (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["b"], dtype=pl.Categorical)),
        (pl.Series([0]).cast(pl.Datetime("ms")), pl.Series([1]).cast(pl.Datetime("ns"))),
        (pl.Series([None]), pl.Series(["b"])),
    ],
)
def test_parts_may_differ_in_the_dtype_of_a_key(one, other):
    parts = [pl.DataFrame({"g": keys, "x": [x]}) for keys, x in ((one, 1), (other, 7))]
    merged = pn.merge(*(part.norm.fit(pn.ZScore(), by="g") for part in parts))
    assert [part.norm.transform(merged)["x"].item() for part in parts] == [0, 0]


FIT = DATA.norm.fit(pn.ZScore("x"))


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (DATA.norm.fit(pn.Robust("x")), "`robust` cannot be merged"),
        (DATA.norm.fit(pn.MinMax("x"), pn.ZScore("x")), "`minmax` and `zscore`, and a chain"),
        (DATA.norm.fit(pn.ZScore("x", ddof=1)), "options of column `x`.*'ddof': 1"),
        (DATA.norm.fit(pn.MinMax("x")), "`minmax`"),
        (DATA.norm.fit(pn.ZScore("x"), by="g"), "their keys"),
        (DATA.norm.fit(pn.ZScore()), "only some have `w`"),
        (FIT.select("column", "center", "scale"), "typed by hand"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(other, words):
    for pair in ((FIT, other), (other, FIT)):
        with pytest.raises(ValueError, match=words):
            pn.merge(*pair)


def test_update_refuses_too():
    with pytest.raises(ValueError, match="`quantile` cannot be merged"):
        DATA.norm.update(DATA.norm.fit(pn.Quantile()))


@pytest.mark.parametrize("scale", [2, 4])
def test_decimals_meet_the_ends_after_a_merge_of_single_rows(scale):
    cents = np.random.default_rng(1).integers(0, 10**5, (300, 3))
    x = pl.Series([Decimal(int(k)).scaleb(-scale) for k in cents.T.ravel()])
    df = pl.DataFrame({"g": [*range(300)] * 3, "x": x})
    merged = pn.merge([part.norm.fit(pn.MinMax(), by="g") for part in df.iter_slices(300)])
    ends = df.norm.transform(merged).group_by("g").agg(pl.min("x"), top=pl.max("x"))
    assert set(ends.select("x", "top").rows()) == {(0, 1)}
