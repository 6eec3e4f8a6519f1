"""Each column's histogram before and after, with the fitted centre or range marked."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import altair as alt
import polars as pl

from polars_norm._fitting.fitted import Fitted
from polars_norm._fitting.model import Step, run
from polars_norm._methods import Affine, Columns
from polars_norm._numerics import np
from polars_norm._numerics.number import Number
from polars_norm._numerics.ops import Record
from polars_norm._plots import style
from polars_norm._plots.summary import STAGES, Stages, group_labels

_WIDTH, _HEIGHT = 290, 84


class Bins(NamedTuple):
    """Equal bins. Values are measured from `base` if they are too narrow for their own labels."""

    start: float
    step: float
    number: int
    base: float

    def edge(self, i: float) -> float:
        return float(f"{self.start - self.base + i * self.step:.9g}")


def chart(data: pl.LazyFrame, fitted: Fitted, columns: Columns | None) -> Any:
    groups = fitted._model.groups
    apart = 1 < groups.height <= len(style.GROUPS)
    stages = Stages(data, fitted, columns, most=6 if apart else 12)
    labels = group_labels(groups) if apart else [""]
    extents = stages.summarize(_extent)
    bins = {cell: _bins(found, len(labels)) for cell, found in extents.items()}
    for i, name in enumerate(stages.names):
        before, after = (f"{i} {stage}" for stage in STAGES)
        methods = [link.method for link in stages.model.chains([name])[0].links]
        if groups.height <= 1 and all(isinstance(m, Affine) and not m.clip for m in methods):
            bins[after] = _carried(bins[before], extents[before], extents[after]) or bins[after]
    counts = _counts(stages, bins, apart)
    legend = alt.Legend(
        title=", ".join(fitted.by), symbolType="stroke", symbolStrokeWidth=3, symbolOpacity=1
    )
    colour = alt.Color("g:N", scale=alt.Scale(domain=labels, range=style.GROUPS), legend=legend)
    rows = []
    for i, name in enumerate(stages.names):
        steps = [stages.model.steps[s] for s, _ in stages.model.cells[name]]
        titles = name, " → ".join(dict.fromkeys(step.method.name for step in steps))
        panels = []
        for stage, title, marks in zip(STAGES, titles, _marks(stages, i), strict=True):
            cell = f"{i} {stage}"
            paint = colour if apart else alt.value(style.STAGE_COLOURS[stage])
            marks = marks if apart or groups.height <= 1 else marks[:, :0]
            base = stages.bases[i] if stage == "Before" else 0.0
            panel = _panel(bins[cell], counts[cell], marks, base, labels, paint)
            weight: Any = "bold" if stage == "Before" else "normal"
            heading = alt.Title(title, anchor="start", fontSize=12, fontWeight=weight, limit=_WIDTH)
            panels.append(panel.properties(title=heading, width=_WIDTH, height=_HEIGHT))
        rows.append(alt.hconcat(*panels, spacing=28))
    pooled = f"All {groups.height:,} groups together" if groups.height > len(labels) else ""
    key = "" if pooled else "Dashed: the fitted centre or range"
    notes = ["Left: before. Right: after", key, pooled, stages.note]
    return style.finish(alt.vconcat(*rows, spacing=14), ". ".join(filter(None, notes)))


def _extent(x: pl.Expr) -> Record:
    return {"n": x.count(), "low": x.min(), "high": x.max(), "whole": (x == x.round()).all()}


def _bins(found: Record, groups: int) -> Bins:
    low, high = found["low"] or 0.0, found["high"] or 0.0
    if low == high:
        step = max(abs(low), 1.0) / 20
        return Bins(low - 10.5 * step, step, 21, 0.0)
    number = int(min(max(2 * math.sqrt(found["n"] / groups), 8), 50 if groups == 1 else 32))
    step, base = (high - low) / number, low if high - low < 1e-5 * abs(low) else 0.0
    if (
        found["whole"] and high - low > 1 and not base
    ):  # or some bins would hold one more integer than others
        step = math.ceil(step)
        return Bins(low - 0.5, step, int((high - low) // step) + 1, base)
    return Bins(low, step, number, base)


def _carried(bins: Bins, before: Record, after: Record) -> Bins | None:
    """Return the same bins after an affine map, which must not seem to change the shape."""
    if not after["n"] or before["low"] == before["high"] or after["low"] == after["high"]:
        return None
    slope = (after["high"] - after["low"]) / (before["high"] - before["low"])
    start = after["low"] + (bins.start - before["low"]) * slope
    return Bins(start, bins.step * slope, bins.number, _bins(after, 1).base)


def _counts(stages: Stages, bins: dict[str, Bins], apart: bool) -> dict[str, Any]:
    """Return each histogram as an array with a row per group that is drawn."""
    groups = stages.model.groups.height if apart else 1
    group = pl.col("group").cast(pl.Int64) if apart else 0

    def slot(cell: str) -> pl.Expr:
        start, step, number, _ = bins[cell]
        place = ((pl.col(cell) - start) / step).clip(0, number - 1).cast(pl.Int64, strict=False)
        return (place + group * number).alias("slot")

    # One at a time: collected together, they would hold the data that they share.
    plans = [stages.values.group_by(slot(cell)).len().drop_nulls() for cell in bins]
    tallies = zip(bins.items(), map(pl.LazyFrame.collect, plans), strict=True)
    return {
        cell: np.bincount(t["slot"].to_numpy(), t["len"].to_numpy(), groups * b.number).reshape(
            groups, -1
        )
        for (cell, b), t in tallies
    }


def _marks(stages: Stages, i: int) -> tuple[Any, Any]:
    """Return the first step's centre or range, with a column per group, before and after."""
    name = stages.names[i]
    s, row = stages.model.cells[name][0]
    anchor, marks = _landmarks(stages.model.steps[s], row)
    x = Number(
        (anchor + marks).reshape(1, -1), (marks - ((anchor + marks) - anchor)).reshape(1, -1)
    )
    group = np.tile(np.arange(marks.shape[1]), len(marks))
    with np.errstate(all="ignore"):
        after = run(stages.model.chains([name])[0].links, x, group, False)
    return (anchor - stages.bases[i]) + marks, after.reshape(marks.shape)


def _landmarks(step: Step, row: int) -> tuple[Any, Any]:
    baseline = step.baseline()
    if baseline.get("after"):  # the centre is known after the transform, so go back from there
        with np.errstate(all="ignore"):
            marks = [step.method.inverse(np.zeros(step.known.shape), step.constants)]
    else:
        ends = ("low", "high") if baseline["kind"] in ("range", "reach") else ("center",)
        marks = [np.broadcast_to(baseline[end], step.known.shape) for end in ends]
    anchor = np.broadcast_to(baseline["anchor"], step.known.shape)[row]
    return anchor, np.where(step.known[row], [mark[row] for mark in marks], np.nan)


def _panel(bins: Bins, counts: Any, marks: Any, base: float, labels: list[str], colour: Any) -> Any:
    if not counts.any():
        return (
            style.draw([{"text": "no usable value"}])
            .mark_text(color=style.GREY)
            .encode(text="text:N")
        )
    base += bins.base
    rules: list[Record] = [
        {"x": float(f"{x - bins.base:.9g}"), "g": label}
        for row in marks
        for x, label in zip(row, labels, strict=False)
        if math.isfinite(x)
    ]
    span = [bins.edge(0), bins.edge(bins.number), *(rule["x"] for rule in rules)]
    low, high = min(span), max(span)
    axis = alt.Axis(tickCount=5, format=style.number_format(low, high), labelFlush=False)
    scale = alt.Scale(domain=[low, high], nice=False, zero=False, padding=6)
    x = alt.X("x:Q", scale=scale, axis=axis, title=f"above {base:.19g}" if base else None)
    # A bin that is not empty stays visible, however few values it has.
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    heights = np.where(counts > 0, np.maximum(shares / (shares.max() or 1), 0.015), 0).round(3)
    edges = [bins.edge(max(i, 0)) for i in range(-1, bins.number + 1)]
    outline = [
        {"x": edges, "y": [0, *row, 0], "g": label}
        for label, row in zip(labels, heights.tolist(), strict=True)
    ]
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[0, 1.08]), stack=None)
    shape = style.draw(outline).transform_flatten(["x", "y"]).encode(x, y, color=colour)
    several = len(labels) > 1
    layers = [shape.mark_area(interpolate="step-after", opacity=0.1 if several else 0.85)]
    if several:
        layers.append(shape.mark_line(interpolate="step-after", strokeWidth=1.3))
    ink = colour if several else alt.value(style.INK)
    layers.append(
        style.draw(rules).mark_rule(strokeDash=[4, 3], strokeWidth=1.2).encode(x, color=ink)
    )
    return alt.layer(*layers)
