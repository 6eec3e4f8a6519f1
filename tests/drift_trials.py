"""Repeated trials of the drift report."""

import numpy as np
import polars as pl

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.random(n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "t3": lambda rng, n: rng.standard_t(3, n),
    "poisson": lambda rng, n: rng.poisson(2, n),
    "rare flag": lambda rng, n: (rng.random(n) < 0.03) * 1,
}


def alarm_rate(method, shape, train, new, groups, change=lambda x: x, seed=0):
    """Return the share of independent trials, one per group, that are flagged."""
    rng = np.random.default_rng(seed)

    def draw(n):
        return pl.DataFrame({"g": np.repeat(range(groups), n), "x": SHAPES[shape](rng, groups * n)})

    params = draw(train).norm.fit(method, by="g")
    report = draw(new).with_columns(change(pl.col("x"))).norm.drift(params)
    return (report["status"] == "drift").mean()
