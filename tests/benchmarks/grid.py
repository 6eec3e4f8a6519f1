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
METHODS = [*peers.FORMULAS, *SLOW]
SURFACES = ["eager", "lazy", "expr", "series", "fitted", "inverse", "array", "dict"]
SHAPES = [(1, 20), (1000, 20), (100_000, 20), (2_000_000, 20), (20_000_000, 2), (1000, 5000)]
ARGUMENTS = {
    "moment": ((), {"order": 4}),
    "rolling": ((pn.ZScore(), 20), {"min_samples": 2}),
    "expanding": ((pn.ZScore(),), {}),
    "ewm_zscore": ((), {"half_life": 10}),
}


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
        grouped_peer = method in (peers.AFFINE if served else peers.FORMULAS) and method != "unit"
        return not (
            (served and method not in FITTABLE)
            or (served and method == "winsorize" and surface != "fitted")
            or (method == "unit" and surface in ("expr", "series"))
            or (self.groups and (not grouped_peer or surface in ("series", "array", "dict")))
            or self.groups * 10 > rows
            or (rows == 1) != (surface == "dict" or (served and rows == 1))
            or (self.state == "NaN" and self.dtype == "Int64")
            or (rows * columns > 3e6 and (method in SLOW or (method in WINDOWS and self.groups)))
            or (columns > 20 and surface in ("lazy", "expr") and not self.plans_quickly())
        )

    def plans_quickly(self):
        """With 5,000 columns, the other plans take minutes, for us or for the formula."""
        return (
            self.method in ("zscore", "minmax", "cv", "tstat")[: 4 if self.surface == "lazy" else 1]
        )

    def __str__(self):
        groups = f", {self.groups:,} {self.keys} groups" if self.groups else ""
        columns = 1 if self.surface == "series" else self.shape[1]
        return f"{self.shape[0]:,} × {columns:,} {self.dtype}, {self.state}{groups}"


def sample(count, seed, match):
    """Draw as many cells from each surface. The two largest shapes, being slow, come up less."""
    rng, cells = random.Random(seed), []
    while len(cells) < count:
        cell = Cell(
            rng.choice(METHODS),
            rng.choice(SURFACES) if match else SURFACES[len(cells) % len(SURFACES)],
            rng.choices(SHAPES, [3, 3, 3, 1, 0.5, 1])[0],
            rng.choice(["Float64", "Float32", "Int64"]),
            rng.choice(["clean", "nulls", "NaN", "constant", "chunks"]),
            rng.choice([0, 100, 100_000]),
            rng.choice(["int", "string"]),
        )
        label = f"{cell.method} {cell.surface} {cell}"
        if cell.makes_sense() and all(word in label for word in match.split("+")):
            cells.append(cell)
    return cells


def one_step(cell, df):
    name, by = cell.method, "g" if cell.groups else None
    arguments, options = ARGUMENTS.get(name, ((), {}))
    if cell.surface == "series":
        df = df.select("x0")

    def call(target, **more):
        return getattr(target.norm, name)(*arguments, **options, **more)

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
    if name not in peers.FORMULAS or (name == "unit" and df.width > 1000):  # it runs out of memory
        return {US: ours} | peers.libraries(name, df)
    bare = peers.FORMULAS[name]
    if cell.surface == "lazy":
        return {US: ours, "formula": lambda: evaluate(df.lazy(), bare(X)).collect()}
    others = {} if by or cell.surface == "expr" else peers.libraries(name, df)
    return {US: ours, "formula": lambda: evaluate(df, bare(X))} | others


def served(cell, train):
    name, by, inverse = cell.method, "g" if cell.groups else None, cell.surface == "inverse"
    fitted = pn.Fitted(train.norm.fit(FITTABLE[name](), by=by))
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


def measure(cell, seed):
    """Return our time, the formula's, and the fastest library with a right result."""
    rows, columns = cell.shape
    state = "clean" if (cell.method, cell.state) == ("box_cox", "constant") else cell.state
    options = {"dtype": cell.dtype, "state": state, "groups": cell.groups, "keys": cell.keys}
    df = make(max(rows, 1000), columns, **options, skewed=cell.method in SLOW, seed=seed)
    build = one_step if cell.surface in SURFACES[:4] else served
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
        return f"{np.exp(np.log(ratios).mean()):.2f}× ({ratios.min():.2f}×, {ratios.size} cells)"

    rows = [[surface, summary(surface, False), summary(surface, True)] for surface in SURFACES]
    print(
        table(["Surface", "Against the fastest library", "Against the formula"], rows), end="\n\n"
    )
    losses = [
        [f"{ratio:.2f}×", f"`{cell.method}`", cell.surface, cell, pretty(ours), rival]
        for ratio, cell, ours, rival in sorted(r for r in results if r[3] != "formula")[:10]
    ]
    print(table(["Speed", "Method", "Surface", "Data", "Time", "Against"], losses))
