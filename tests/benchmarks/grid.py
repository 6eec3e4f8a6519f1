"""A sample of the methods, surfaces, shapes and kinds of data, against each cell's fastest peer."""

import contextlib
import random
import sys
from typing import NamedTuple

import numpy as np
import peers
import polars as pl
from data import make
from timing import US, pretty, race, table

import polars_norm as pn
from polars_norm._methods import METHODS as FITTABLE

X = pl.exclude("g")
SUMMARIES, WINDOWS = ("cv", "moment", "tstat"), ("rolling", "expanding", "ewm_zscore")
SLOW = ("yeo_johnson", "box_cox", "quantile")
METHODS = [*peers.FORMULAS, *SLOW, "normal rank", "residualize", "zscore of vectors"]
ON_FRAMES = ("unit", "log, zscore", "zscore per row", "residualize")
SURFACES = ["eager", "lazy", "expr", "series", "fitted", "inverse", "array", "dict"]
SHAPES = [(1, 20), (1000, 20), (100_000, 20), (2_000_000, 20), (20_000_000, 2), (1000, 5000)]
CALLS = {
    "moment": lambda norm, **by: norm.moment(order=4, **by),
    "rolling": lambda norm, **by: norm.rolling(pn.ZScore(), 20, min_samples=2, **by),
    "expanding": lambda norm, **by: norm.expanding(pn.ZScore(), **by),
    "ewm_zscore": lambda norm, **by: norm.ewm_zscore(half_life=10, **by),
    "normal rank": lambda norm: norm.rank(output_distribution="normal"),
    "log, zscore": lambda norm, **by: norm.fit_transform(FITS["log, zscore"], **by),
    "zscore per row": lambda norm: norm.zscore(per="row"),
    "residualize": lambda norm, **by: norm.residualize(on="x0", **by),
}
FITS = {name: FITTABLE[name]() for name in METHODS if name in FITTABLE}
FITS |= {"log, zscore": [pn.Log(), pn.ZScore()], "zscore of vectors": pn.ZScore("v")}


class Cell(NamedTuple):
    method: str
    surface: str
    shape: tuple[int, int]
    dtype: str
    state: str
    groups: int
    keys: str

    def makes_sense(self):
        """Leave out what has no peer or no meaning, and what takes minutes."""
        method, surface, (rows, columns) = self[:3]
        served = surface in ("fitted", "inverse", "array", "dict")
        grouped = peers.AFFINE if served else [*peers.FORMULAS, "residualize"]
        grouped_peer = method in grouped and method not in ("unit", "zscore per row")
        return not (
            (served and method not in FITS)
            or (served and method == "winsorize" and surface != "fitted")
            or (method in ON_FRAMES and surface in ("expr", "series"))
            or (method == "zscore of vectors" and surface in ("array", "dict"))
            or (method in ("zscore per row", "residualize") and columns != 20)
            or (self.groups and (not grouped_peer or surface in ("series", "array", "dict")))
            or self.groups * 10 > rows
            or (rows == 1) != (surface == "dict" or (served and rows == 1))
            or (self.state == "NaN" and self.dtype == "Int64")
            or (rows * columns > 3e6 and (method in (*SLOW, "normal rank") or method in WINDOWS))
            or (columns > 20 and surface in ("lazy", "expr") and not self.plans_quickly())
        )

    def plans_quickly(self):
        """With 5,000 columns, the other plans take minutes, for us or for the formula."""
        return (
            self.method in ("zscore", "minmax", "cv", "tstat")[: 4 if self.surface == "lazy" else 1]
        )

    def __str__(self):
        groups = f", {self.groups:,} {self.keys} groups" if self.groups else ""
        alone = self.surface == "series" and self.method != "zscore of vectors"
        columns = 1 if alone else self.shape[1]
        return f"{self.shape[0]:,} × {columns:,} {self.dtype}, {self.state}{groups}"


def sample(count, seed, match):
    """Draw as many cells from each surface. The two largest shapes, being slow, come up less."""
    rng, cells, words = random.Random(seed), [], match.split("+")
    surfaces = [word for word in words if word in SURFACES] or SURFACES
    while len(cells) < count:
        cell = Cell(
            rng.choice(METHODS),
            surfaces[len(cells) % len(surfaces)],
            rng.choices(SHAPES, [3, 3, 3, 1, 0.5, 1])[0],
            rng.choice(["Float64", "Float32", "Int64"]),
            rng.choice(["clean", "nulls", "NaN", "constant", "chunks"]),
            rng.choice([0, 100, 100_000]),
            rng.choice(["int", "string"]),
        )
        if cell.makes_sense() and all(w in f"{cell.method} {cell}" or w in surfaces for w in words):
            cells.append(cell)
    return cells


def one_step(cell, df):
    name, by = cell.method, "g" if cell.groups else None
    if cell.surface == "series":
        df = df.select("x0")

    def call(target, **more):
        return (
            CALLS[name](target.norm, **more)
            if name in CALLS
            else getattr(target.norm, name)(**more)
        )

    def evaluate(frame, expr):
        if by and name in SUMMARIES:
            return frame.group_by(by).agg(expr).sort(by)
        return frame.select(expr.over(by) if by else expr)

    grouping = {"by": by} if by else {}
    ours = {
        "eager": lambda: call(df, **grouping),
        "lazy": lambda: call(df.lazy(), **grouping).collect(),
        "expr": lambda: evaluate(df, call(X)),
        "series": lambda: (
            np.ravel(call(df["x0"]) or np.nan) if name in SUMMARIES else call(df["x0"])
        ),
    }[cell.surface]
    if name == "residualize":
        theirs = peers.residuals(df.columns[1 : cell.shape[1]], ["x0"], by, cell.state == "nulls")
        return {US: ours, "polars-ds": lambda: df.lazy().with_columns(theirs).collect()}
    if name not in peers.FORMULAS or (name == "unit" and df.width > 1000):  # it runs out of memory
        return {US: ours} | peers.libraries(name, df)
    bare = peers.FORMULAS[name]
    if cell.surface == "lazy":
        return {US: ours, "formula": lambda: evaluate(df.lazy(), bare(X)).collect()}
    others = {} if by or cell.surface == "expr" else peers.libraries(name, df)
    return {US: ours, "formula": lambda: evaluate(df, bare(X))} | others


def served(cell, train):
    name, by, inverse = cell.method, "g" if cell.groups else None, cell.surface == "inverse"
    fitted = pn.Fitted(train.norm.fit(FITS[name], by=by))
    new = (fitted.transform(train) if inverse else train).head(cell.shape[0])
    if by:
        join = peers.by_hand(name, train, fitted.columns, inverse)
        return {
            US: lambda: (fitted.inverse if inverse else fitted.transform)(new),
            "formula": lambda: join(new),
        }
    if cell.surface in ("array", "dict"):
        array = new.to_numpy(order="c")
        scaler = peers.SKLEARN[name]().fit(train.to_numpy())
        data = array if cell.surface == "array" else new.row(0, named=True)
        runners = {
            US: lambda: fitted.transform(data),
            "scikit-learn": lambda: scaler.transform(array),
        }
        if cell.surface == "dict" and name in peers.RIVER:
            online = peers.RIVER[name]()
            with contextlib.suppress(TypeError):  # it takes no None, and is then found wrong
                for seen in train.iter_rows(named=True):
                    online.learn_one(seen)
            runners["river"] = lambda: online.transform_one(data)
        return runners
    runners = {US: lambda: (fitted.inverse if inverse else fitted.transform)(new)}
    for peer, fit in peers.fitters(name, train).items():
        apply = getattr(fit(), "inverse_transform" if inverse else "transform", None)
        if apply:
            runners[peer] = lambda apply=apply: apply(new)
    return runners


def of_vectors(cell, df):
    """The columns as one Array column, which scikit-learn gets as the array that it is."""
    train = df.select(v=pl.concat_arr(X))
    fitted = pn.Fitted(train.norm.fit(FITS[cell.method]))
    new = (fitted.transform(train) if cell.surface == "inverse" else train).head(cell.shape[0])
    array, scaler = new["v"].to_numpy(), peers.SKLEARN["zscore"]
    known = scaler().fit(train["v"].to_numpy())
    ours = {
        "eager": lambda: new.norm.zscore("v")["v"],
        "lazy": lambda: new.lazy().norm.zscore("v").collect()["v"],
        "expr": lambda: new.select(X.norm.zscore())["v"],
        "series": lambda: new["v"].norm.zscore(),
        "fitted": lambda: fitted.transform(new)["v"],
        "inverse": lambda: fitted.inverse(new)["v"],
    }[cell.surface]
    theirs = {"fitted": known.transform, "inverse": known.inverse_transform}
    run = theirs.get(cell.surface, scaler().fit_transform)
    return {US: ours, "scikit-learn": lambda: run(array)}


def measure(cell, seed):
    """Return our time, the formula's, and the fastest library with a right result."""
    rows, columns = cell.shape
    state = "clean" if (cell.method, cell.state) == ("box_cox", "constant") else cell.state
    skewed = cell.method in (*SLOW, "log, zscore")
    options = {"dtype": cell.dtype, "state": state, "groups": cell.groups, "keys": cell.keys}
    df = make(max(rows, 1000), columns, **options, skewed=skewed, seed=seed)
    build = one_step if cell.surface in SURFACES[:4] else served
    build = of_vectors if cell.method == "zscore of vectors" else build
    seconds, wrong = race(build(cell, df), budget=0.3)
    ours, formula = seconds.pop(US), seconds.pop("formula", None)
    library = min(seconds.keys() - set(wrong), key=seconds.get, default=None)
    return ours, formula, library, seconds.get(library)


def main(seed, match, count):
    results = []
    for cell in sample(count, seed, match):
        ours, formula, library, theirs = measure(cell, seed)
        for rival, seconds in ((library, theirs), ("formula", formula)):
            if seconds:
                results.append((seconds / ours, cell, ours, rival))
                print(
                    f"{seconds / ours:6.2f} {pretty(ours):>8}",
                    *cell[:2],
                    cell,
                    rival,
                    file=sys.stderr,
                )

    def summary(surface, formula):
        own = (r for r in results if r[1].surface == surface and (r[3] == "formula") == formula)
        ratios = np.array([result[0] for result in own])
        if not ratios.size:
            return "no rival"
        cells = f"{ratios.size} cell{'s' * (ratios.size > 1)}"
        return f"{np.exp(np.log(ratios).mean()):.2f}× ({ratios.min():.2f}×, {cells})"

    rows = [[surface, summary(surface, False), summary(surface, True)] for surface in SURFACES]
    print(
        table(["Surface", "Against the fastest library", "Against the formula"], rows), end="\n\n"
    )
    losses = [
        [f"{ratio:.2f}×", f"`{cell.method}`", cell.surface, cell, pretty(ours), rival]
        for ratio, cell, ours, rival in sorted(r for r in results if r[3] != "formula")[:10]
    ]
    print(table(["Speed", "Method", "Surface", "Data", "Time", "Against"], losses))
