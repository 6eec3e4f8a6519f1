"""The drift report."""

import math

import numpy as np
import polars as pl
import pytest
from drift_trials import SHAPES, alarm_rate
from methods import obeying
from polars.testing import assert_frame_equal

import polars_norm as pn

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "method", [pn.ZScore(), pn.MinMax(), pn.Robust(), pn.Robust(spread="mad")], ids=repr
)
@pytest.mark.parametrize("new", [3, 30, 300])
def test_a_fresh_sample_is_seldom_flagged(method, new):
    assert np.mean([alarm_rate(method, shape, 300, new, 150) for shape in SHAPES]) < 0.01


@obeying()
def test_a_change_of_units_is_flagged(entry):
    def miles(n):
        return pl.DataFrame({"x": np.random.default_rng(n).gamma(9, size=n)})

    params = miles(2000).norm.fit(entry.method)
    assert miles(500).norm.drift(params)["status"].item() == "ok"
    assert miles(5).norm.drift(params)["status"].item() == "ok"
    assert (miles(500) * 1.609).norm.drift(params)["status"].item() == "drift"
    shrunk = miles(500) / (20 if entry.method.name in ("minmax", "maxabs") else 1.609)
    assert shrunk.norm.drift(params)["status"].item() == "drift"


@pytest.mark.parametrize("method", [pn.ZScore(), pn.Robust(), pn.MinMax()], ids=repr)
@pytest.mark.parametrize("factor", [0.1, 2])
def test_a_change_of_spread_alone_is_flagged(method, factor):
    assert alarm_rate(method, "normal", 2000, 1000, 10, lambda x: x * factor) == 1


def test_significance_alone_is_not_drift():
    params = pl.DataFrame({"column": ["x"], "center": [10], "scale": [2]})
    new = pl.DataFrame({"x": RNG.normal(10.2, 2.2, 100_000)})
    assert new.norm.drift(params)["status"].item() == "ok"
    assert new.norm.drift(params, max_shift=0.05)["status"].item() == "drift"
    assert new.norm.drift(params, ratio_range=(0.95, 1.05))["status"].item() == "drift"


def test_the_figures_and_the_statuses():
    train = pl.DataFrame({"status": [*"aabbcc"], "x": [0, 2] * 3, "y": [0, 4] * 3, "z": [1, 2] * 3})
    params = train.norm.fit(pn.ZScore("x", "z"), pn.MinMax("y"), by="status")
    new = pl.DataFrame(
        {"status": [*"aaaabd"], "x": [0, 4, None, math.nan, None, 1], "y": [1, 2, 3, 9, 1, 1]},
        strict=False,
    )
    report = new.norm.drift(params)
    assert_frame_equal(new.lazy().norm.drift(pn.Fitted(params)), report)
    assert report.columns == [
        "key:status",
        "column",
        "rows",
        "missing",
        "shift",
        "ratio",
        "outside",
        "status",
    ]
    rows = {row[:2]: row[2:] for row in report.rows()}
    assert rows["a", "x"] == (4, 0.5, 1, 2, None, "ok")
    assert rows["a", "y"] == (4, 0, 0.25, 2, 0.25, "ok")
    assert rows["a", "z"] == (4, 1, None, None, None, "missing")
    assert rows["b", "x"] == (1, 1, None, None, None, "missing")
    assert rows["c", "x"] == (0, None, None, None, None, "missing")
    assert rows["d", "x"] == (1, 0, None, None, None, "unseen")
    assert len(rows) == 12


def test_a_constant_that_starts_to_move():
    train = pl.DataFrame({"x": [0.1] * 500})
    params = train.norm.fit(pn.ZScore())
    assert train.norm.drift(params).select("shift", "ratio", "status").row(0) == (0, 1, "ok")
    assert (train + 0.01).norm.drift(params)["status"].item() == "drift"


def test_a_column_that_gets_stuck():
    params = pl.DataFrame({"x": RNG.normal(size=1000)}).norm.fit(pn.ZScore())
    assert pl.DataFrame({"x": [0.01] * 1000}).norm.drift(params)["status"].item() == "drift"


def test_chains_and_weights():
    data = pl.DataFrame({"x": RNG.normal(size=3000), "w": RNG.integers(0, 4, 3000)})
    params = data.norm.fit(pn.Winsorize("x"), pn.ZScore("x"))
    assert data.norm.drift(params).select("outside", "status").row(0) == (pytest.approx(0.02), "ok")
    assert (data + 1).norm.drift(params)["status"].item() == "drift"
    weighted = data.norm.drift(data.norm.fit(pn.ZScore(weights="w")))
    assert weighted.select("shift", "ratio").row(0) == pytest.approx((0, 1))
