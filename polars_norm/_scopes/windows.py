"""A method with its parameters from each row's past."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from polars_norm._methods import Affine, Method, ZScore, options
from polars_norm._numerics import np
from polars_norm._numerics.conditioning import NOISE, centre_and_spread, conclude
from polars_norm._numerics.moving import EVERYTHING, RowsSample, SpanSample, fading
from polars_norm._numerics.number import Number, as_result, is_wide, number
from polars_norm._numerics.ops import (
    Record,
    Value,
    alarm,
    branch,
    field,
    in_memory,
    is_zero,
    keep,
    pipeline,
    plus,
)
from polars_norm._scopes.columns import (
    By,
    Frame,
    Schema,
    choose,
    col,
    key_names,
    numbered_names,
    output_names,
    schema_of,
    with_series,
)
from polars_norm._scopes.table import SHORT

_NULL_ORDER = "`order_by` has a null, so that row has no place in time; fill it or drop the row"


class Window(ABC):
    """Which rows a row is scored against. The options are checked here.

    The work is a pipeline over `value`, `rest` and `time`, in time order. It finds the statistics
    relative to an `anchor`, and each row's distance `x` from that.
    """

    span: str | timedelta | None = None

    def __init__(self, method: Any, min_samples: int, include_current: bool) -> None:
        if not isinstance(method, Method):
            raise TypeError(f'expected a method object, such as `pn.ZScore("x")`, got {method!r}')
        if not isinstance(method, Affine):
            raise ValueError(
                f"`{method.name}` does not work in windows; use ZScore, MinMax or MaxAbs, "
                "or Robust in `rolling`"
            )
        if method.weights is not None:
            raise ValueError("`weights` do not work in windows; leave them out")
        self.method: Any = method
        self.min_samples = options.whole("min_samples", min_samples, 1)
        self.include_current = options.flag("include_current", include_current)

    def on_frame(self, frame: Frame, order_by: By, by: By, suffix: str) -> Frame:
        schema = schema_of(frame)
        keys: list[str] = key_names(by, schema)
        order: list[str] = key_names(order_by, schema, "order_by")
        chosen = choose(self.method.columns, schema, keys + order)
        self.check_order(order)
        if self.span is not None:
            _check_times(self.span, order[0], schema[order[0]])
        if isinstance(frame, pl.DataFrame) and any(frame[name].has_nulls() for name in order):
            raise ValueError(_NULL_ORDER)
        outputs = output_names(chosen, suffix, schema)
        if isinstance(frame, pl.DataFrame) and 0 < frame.height <= SHORT and len(chosen) > 4:
            results = self._stacked(frame, chosen, order, keys)
            return with_series(
                frame, map(pl.Series.alias, map(results.__getitem__, chosen), outputs)
            )
        columns = (
            self.expression(col(name), dtype, [*map(col, order)], [*map(col, keys)])
            for name, dtype in chosen.items()
        )
        return frame.with_columns(map(pl.Expr.alias, columns, outputs))

    def _stacked(
        self, frame: pl.DataFrame, chosen: Schema, order: list[str], keys: list[str]
    ) -> dict[str, pl.Series]:
        """Treat short columns as groups of one long column, so that only one is planned."""
        results: dict[str, pl.Series] = {}
        rows = frame.height
        for dtype in set(chosen.values()):
            names = [name for name in chosen if chosen[name] == dtype]
            row = np.tile(np.arange(rows), len(names))
            which = np.arange(len(names)).repeat(rows)
            x = pl.concat([frame[name] for name in names])
            long = numbered_names([x, *(frame[n][row] for n in order + keys), pl.Series(which)])
            value, *others = map(pl.col, long.columns)
            y = long.select(
                self.expression(value, dtype, others[: len(order)], others[len(order) :])
            )
            results |= {name: y.to_series().slice(i * rows, rows) for i, name in enumerate(names)}
        return results

    def check_order(self, order_by: Sequence[object]) -> None:
        if self.span is not None and len(order_by) != 1:
            raise ValueError(f"a duration such as {self.span!r} needs one column in `order_by`")

    def expression(
        self, x: pl.Expr, dtype: pl.DataType, order_by: list[pl.Expr], by: list[pl.Expr]
    ) -> pl.Expr:
        time = None if self.span is None else order_by[0]
        y = self._score(number(x, dtype)._asdict() | {"time": time}, dtype)
        if order_by:
            y = y.over(by or None, order_by=order_by)
            null = pl.any_horizontal(column.is_null() for column in order_by)
            y = keep(alarm(null, pl.lit(_NULL_ORDER)), y)
        elif by:
            y = y.over(by)
        return as_result(in_memory(y), dtype)

    @abstractmethod
    def _score(self, start: Record, dtype: pl.DataType) -> Value: ...

    def _forward(self, s: Record, overrides: Record) -> Value:
        fit = s | self.method.parameters(s)
        x = s["value"] if is_zero(fit["origin"]) else s["x"]
        p = self.method.constants(fit | {"origin": 0.0}) | overrides
        return self.method.forward(Number(x), p)

    def _finish(self, s: Record, extremes: Callable[[Record], Record], dtype: pl.DataType) -> Value:
        """Return the result from the statistics, and from the `extremes` only if they matter."""

        def carefully() -> Value:
            return pipeline(
                extremes(s) | s,
                lambda s: conclude(s, dtype == pl.Float64),
                lambda s: self._forward(s, {}),
            )

        # The rules for flat windows cost more than all the rest, and most data has none.
        warm, size = s["n"] >= self.min_samples, s["value"].max().clip(-s["value"].min())
        flat = centre_and_spread(s)[1] <= size * (4 * NOISE) + 1e-280
        y = branch(
            ~(flat & warm).any(),
            lambda: self._forward(s | {"noise": False}, {"plain": True, "hits": False}),
            carefully,
        )
        return pl.when(warm).then(y).when(s["value"].is_nan()).then(s["value"])


def _first(s: Record) -> Value:
    return s["value"].filter(s["value"].is_finite()).first()


def _distance(s: Record) -> Record:
    return {"x": plus(s["value"] - _first(s), s["rest"])}


def _mask(s: Record) -> Record:
    return {"usable": keep(s["x"].is_finite(), s["x"])}


class Rolling(Window):
    def __init__(
        self, method: Any, window_size: Any, min_samples: int | None, include_current: bool
    ) -> None:
        self.size = EVERYTHING
        if isinstance(window_size, str | timedelta):
            self.span = _duration("window_size", window_size)
        else:
            self.size = min(options.whole("window_size", window_size, 1), EVERYTHING)
        default = 2 if self.size == EVERYTHING else self.size
        super().__init__(method, default if min_samples is None else min_samples, include_current)
        if self.min_samples > self.size:
            raise ValueError(
                f"`min_samples` must be at most `window_size`, {self.size}, got {min_samples}"
            )

    def _score(self, start: Record, dtype: pl.DataType) -> Value:
        def sample(s: Record) -> RowsSample | SpanSample:
            if self.span is None:
                return RowsSample(s["usable"], self.include_current, self.size)
            return SpanSample(s["usable"], self.include_current, self.span, s["time"])

        def finish(s: Record) -> Value:
            return self._finish(
                s | {"anchor": _first(s)},
                lambda s: {"min": sample(s).min(), "max": sample(s).max()},
                dtype,
            )

        return pipeline(
            start, _distance, _mask, lambda s: self.method.statistics(sample(s)), finish
        )


class Expanding(Rolling):
    def __init__(self, method: Any, min_samples: int | None, include_current: bool) -> None:
        super().__init__(method, EVERYTHING, min_samples, include_current)
        if not method.streams:
            raise ValueError(
                f"`{method.name}` does not work in expanding windows; use ZScore, MinMax or "
                "MaxAbs, or `rolling`"
            )


class Fading(Window):
    """Every earlier row, with a weight that halves with each half-life."""

    def __init__(
        self, method: ZScore, half_life: Any, min_samples: int | None, include_current: bool
    ) -> None:
        super().__init__(method, 2 if min_samples is None else min_samples, include_current)
        self.half_life: float | str | timedelta
        if isinstance(half_life, str | timedelta):
            self.half_life = self.span = _duration("half_life", half_life)
            if isinstance(half_life, str) and any(unit in half_life for unit in ("mo", "q", "y")):
                raise ValueError(
                    f"`half_life` must have a fixed length, got {half_life!r}; use days"
                )
        else:
            self.half_life = options.real("half_life", half_life)
            if self.half_life <= 0:
                raise ValueError(f"`half_life` must be above 0, got {half_life!r}")

    def _score(self, start: Record, dtype: pl.DataType) -> Value:
        def anchor(s: Record) -> Record:
            if is_wide(dtype):
                return _distance(s) | {"anchor": _first(s)}
            return {"anchor": 0.0, "x": s["value"]}

        def known(s: Record, **running: pl.Expr) -> Record:
            return {name: self._as_known(value, s["time"]) for name, value in running.items()}

        def measure(s: Record) -> Record:
            x = s["usable"]
            return known(s, moments=fading(x, self.half_life, s["time"]), n=x.cum_count())

        def extremes(s: Record) -> Record:
            x = s["usable"]
            ends = known(s, min=x.cum_min().forward_fill(), max=x.cum_max().forward_fill())
            return {name: end - s["latest"] for name, end in ends.items()}

        def finish(s: Record) -> Value:
            stats = {name: field(s["moments"], name) for name in ("latest", "mean", "spread")}
            moved = {"x": s["x"] - stats["latest"], "anchor": plus(stats["latest"], s["anchor"])}
            return self._finish(s | stats | moved | {"moments": None}, extremes, dtype)

        return pipeline(start, anchor, _mask, measure, finish)

    def _as_known(self, running: pl.Expr, time: Value) -> pl.Expr:
        """Return a running statistic as each row may know it. Rows tied in time know the same."""
        if time is None:
            return running if self.include_current else running.shift(1)
        if self.include_current:
            return running.gather(time.rank("max") - 1)
        return running.shift(1).gather(time.rank("min") - 1)


def _duration(name: str, span: str | timedelta) -> str | timedelta:
    counted = isinstance(span, str) and span.endswith("i")
    try:
        _try_span(span, pl.Series([0] if counted else [datetime(2000, 1, 1)]))
    except pl.exceptions.PolarsError:
        raise ValueError(
            f'`{name}` must be a count of rows or a positive duration such as "30d", got {span!r}'
        ) from None
    return span


def _check_times(span: str | timedelta, name: str, dtype: pl.DataType) -> None:
    try:
        _try_span(span, pl.Series([0]).cast(dtype))
    except pl.exceptions.PolarsError:
        raise TypeError(
            f"`order_by` column `{name}` is {dtype}, which does not go with the duration {span!r}; "
            'use a Date or Datetime, or an integer column with a span such as "30i"'
        ) from None


def _try_span(span: str | timedelta, time: pl.Series) -> None:
    """Have Polars check the span, on one row."""
    if (
        pl.select(pl.lit(pl.Series([1])).rolling_sum_by(pl.lit(time), span, min_samples=1)).item()
        != 1
    ):
        raise pl.exceptions.InvalidOperationError("the window is empty")
