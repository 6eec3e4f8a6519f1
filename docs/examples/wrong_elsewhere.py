"""Print inputs that the one-line formula or scikit-learn gets wrong. Needs the `sklearn` extra."""

import math
import warnings

import polars as pl
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import polars_norm  # noqa: F401

X = pl.col("x")
RIVALS = {
    "zscore": ((X - X.mean()) / X.std(ddof=0), StandardScaler),
    "minmax": ((X - X.min()) / (X.max() - X.min()), MinMaxScaler),
}
CASES = [
    ("zscore", "`[0.1] * 1000`", [0.1] * 1000),
    ("zscore", "`[1, NaN, 3]`", [1.0, math.nan, 3.0]),
    ("zscore", "Int64 `1.8e18 + [0, 10, 50]`", [18 * 10**17 + k for k in (0, 10, 50)]),
    ("minmax", "Int8 `[-100, 0, 100]`", pl.Series([-100, 0, 100], dtype=pl.Int8)),
    ("minmax", "`[1e-18, 2e-18, 5e-18]`", [1e-18, 2e-18, 5e-18]),
    ("minmax", "`[0, 4, 8, inf]`", [0.0, 4.0, 8.0, math.inf]),
]


def shown(values):
    texts = [f"{value:.3g}".replace("nan", "NaN") for value in values]
    return f"all {texts[0]}" if len(set(texts)) == 1 else ", ".join(texts)


def with_scikit_learn(scaler, df):
    try:
        with warnings.catch_warnings(action="ignore"):
            return shown(scaler().fit_transform(df)[:, 0])
    except ValueError:
        return "an error"


print("| Input | polars_norm | One-line formula | scikit-learn |\n| --- | --- | --- | --- |")
for name, label, values in CASES:
    df, (formula, scaler) = pl.DataFrame({"x": values}), RIVALS[name]
    ours, theirs = getattr(df.norm, name)()["x"], df.select(formula)["x"]
    print(
        f"| {name} of {label} | {shown(ours)} | {shown(theirs)} | {with_scikit_learn(scaler, df)} |"
    )
