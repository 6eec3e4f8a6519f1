"""Ordinary data takes the quick paths. A slower one would hide their faults, and cost time."""

import math
from unittest import mock

import polars as pl
import pytest
from surfaces import call
from thresholds import LONG, lowered

import polars_norm as pn
from polars_norm._engines.blocks import quantiles, sums, threads
from polars_norm._engines.links import in_float32
from polars_norm._math.exact import Exact
from polars_norm._parameters import serving

COLUMNS = {
    "floats": pl.Series("x", [1.5, 4, 2, 9, -3]),
    "gaps": pl.Series("x", [1.5, None, math.nan, 4, 2, 9], pl.Float32),
    "integers": pl.Series("x", [1, None, 4, 2, 9]),
    "constant": pl.Series("x", [0.1] * 5),
}
METHODS = [pn.ZScore(), pn.MinMax(), pn.MaxAbs(), pn.Robust(), pn.Robust(spread="mad")]


@pytest.fixture
def no_blocks(monkeypatch):
    for module in (sums, quantiles):
        monkeypatch.setattr(module, "measure", mock.Mock(side_effect=AssertionError))


@pytest.mark.usefixtures("no_blocks")
@pytest.mark.parametrize("x", COLUMNS.values(), ids=COLUMNS)
def test_a_plain_column_needs_only_polars_reductions(x):
    assert all(len(call(x, method)) == len(x) for method in METHODS)
    assert x.norm.cv() == x.to_frame().norm.cv().item()
    assert x.to_frame().norm.fit(pn.MinMax())["n"].item() == x.fill_nan(None).count()


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_a_plain_fit_serves_records_without_numpy_and_float32_as_it_is(method, monkeypatch):
    fitted = pn.Fitted(COLUMNS["floats"].to_frame().norm.fit(method))
    expected = fitted.transform(pl.DataFrame({"x": [7]})).item()
    monkeypatch.setattr(serving, "on_array", mock.Mock(side_effect=AssertionError))
    assert fitted.transform({"x": 7})["x"] == expected
    assert in_float32(fitted._model.chains(["x"])[0].links, inverse=False) is not None


def test_a_location_less_a_spread_is_a_location():
    assert (Exact(1e20, 5.0) - 2.0) - Exact(1e20) == 3


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_callback_never_waits_for_the_pool(engine, monkeypatch):
    """The pool's work needs Polars' threads, which may all be in callbacks."""
    df = pl.DataFrame({"v": [[1, None, k] for k in range(20)], "x": range(20), "y": 1})
    monkeypatch.setattr(threads, "_pool", mock.Mock(side_effect=AssertionError))
    with lowered(LONG):
        plan = df.lazy().norm.rolling(pn.ZScore(), 3).select(pl.col("v").norm.zscore(), "x", "y")
        assert plan.collect(engine=engine).shape == df.shape
        with pytest.raises(AssertionError):
            df.norm.rolling(pn.ZScore(), 3)
