"""Windows on 1M × 4, frame in and frame out."""

import bottleneck
import numbagg
import numpy as np
import polars as pl
from coreforecast import lag_transforms
from coreforecast.grouped_array import GroupedArray
from data import make
from timing import US, number, pretty, race, table

import polars_norm as pn

N, X = 1_000_000, pl.col("^x.*$")
ROW = pl.int_range(N)
LAYOUTS = {
    "no groups": None,
    "1,000 groups in runs": ROW // 1000,
    "1,000 interleaved groups": ROW % 1000,
    "100,000 short groups": ROW // 10,
}


def calls(w, span):
    """Return our call, for a frame or an expression, and the formula."""
    mean, squares = X.cum_sum() / X.cum_count(), (X * X).cum_sum() / X.cum_count()
    low = X.rolling_min(w)
    return {
        "Rolling z-score": (
            lambda n, **by: n.rolling(pn.ZScore(), w, **by),
            (X - X.rolling_mean(w)) / X.rolling_std(w, ddof=0),
        ),
        "Rolling min-max": (
            lambda n, **by: n.rolling(pn.MinMax(), w, **by),
            (X - low) / (X.rolling_max(w) - low),
        ),
        "Z-score over a duration": (
            lambda n, **by: n.rolling(pn.ZScore(), span, order_by="t", **by),
            (X - X.rolling_mean_by("t", span)) / X.rolling_std_by("t", span, ddof=0),
        ),
        "Expanding z-score": (
            lambda n, **by: n.expanding(pn.ZScore(), **by),
            (X - mean) / (squares - mean**2).sqrt(),
        ),
        "EWM z-score": (
            lambda n, **by: n.ewm_zscore(half_life=20, **by),
            (X - X.ewm_mean(half_life=20)) / X.ewm_std(half_life=20, bias=True),
        ),
    }


def libraries(df, w, groups):
    """Return rolling z-scores by libraries that need each group in one run, of one length."""
    offsets = np.arange(0, N + 1, N // groups, dtype=np.int32)

    def each(score):
        return lambda: df.with_columns(pl.Series(s.name, score(s.to_numpy())) for s in df.select(X))

    def moving(module):
        def score(x):
            x = x.reshape(groups, -1)
            return ((x - module.move_mean(x, window=w)) / module.move_std(x, window=w)).ravel()

        return each(score)

    def grouped(x):
        array = GroupedArray(x, offsets, pl.thread_pool_size())
        kinds = lag_transforms.RollingMean, lag_transforms.RollingStd
        mean, std = (kind(0, w).transform(array) for kind in kinds)
        return (x - mean) / std

    return {
        "coreforecast": each(grouped),
        "bottleneck": moving(bottleneck),
        "numbagg": moving(numbagg),
    }


def main(seed):
    seconds = np.random.default_rng(seed).integers(1, 120, N).cumsum()
    base = make(N, 4, seed=seed).with_columns(t=pl.Series(seconds * 1000).cast(pl.Datetime("ms")))
    cells, others = {}, []
    for layout, key in LAYOUTS.items():
        df, by = (base, None) if key is None else (base.with_columns(g=key), "g")
        w = 5 if "short" in layout else 100

        def evaluate(expr, df=df, by=by):
            return lambda: df.with_columns(expr.over(by) if by else expr)

        for name, (ours, formula) in calls(w, f"{w * (1000 if 'inter' in layout else 1)}m").items():
            runners = {
                US: lambda f=ours, df=df, by=by: f(df.norm, by=by),
                "formula": evaluate(formula),
            }
            if name == "Rolling z-score":
                runners["expression"] = evaluate(ours(X.norm))
                if "inter" not in layout:
                    runners |= libraries(df, w, df["g"].n_unique() if by else 1)
            t = race(runners, budget=0.6, check=False).seconds
            mine, bare = t.pop(US), t.pop("formula")
            cells.setdefault(name, []).append(f"{bare / mine:.2f}× ({pretty(mine)})")
            if "expression" in t:
                cells.setdefault("The same, as an expression", []).append(
                    f"{bare / t.pop('expression'):.2f}×"
                )
                others.append(", ".join(f"{number(x / mine)}× {k}" for k, x in t.items()))
    rows = [[name, *row] for name, row in cells.items()]
    print(
        table(
            ["Speed against the formula", *LAYOUTS], [*rows, ["Rolling z-score against", *others]]
        )
    )
