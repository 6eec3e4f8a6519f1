"""Statistics per group as query plans, built of aggregates and joins so that they stream.

Aggregates come out *wide*, with a column per statistic and data column. The arithmetic on them is
done *long*, with a row per group and data column, so a plan holds it once however wide the data is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl
import polars.selectors as cs

from polars_norm._methods import Estimator, Method
from polars_norm._numerics.caching import cached
from polars_norm._numerics.conditioning import conclude, condition, conditioned, trusted
from polars_norm._numerics.number import Number, as_result, is_wide, number
from polars_norm._numerics.ops import Record, in_memory, keep
from polars_norm._numerics.sample import ExprSample
from polars_norm._scopes import passes
from polars_norm._scopes.columns import Schema, col


@dataclass
class Plan:
    """Plans for one method on some columns. `temp` starts the name of every column they make."""

    data: pl.LazyFrame
    chosen: Schema
    by: list[str]
    method: Estimator
    temp: str

    @property
    def keys(self) -> list[str]:
        return [f"{self.temp}key{i}" for i in range(len(self.by))]

    @cached
    def numbers(self) -> list[Number]:
        return [number(col(name), dtype) for name, dtype in self.chosen.items()]

    def names(self, field: str) -> list[str]:
        """Return the wide columns of a statistic."""
        return [self._name(field, i) for i in range(len(self.chosen))]

    def only(self, columns: Iterable[int]) -> Plan:
        items = list(self.chosen.items())
        return replace(self, chosen=dict(items[i] for i in columns))

    def quick(self) -> tuple[pl.LazyFrame, list[str]]:
        """Return the quick statistics, wide, and their names."""
        return self._aggregate(
            self.data, lambda i: passes.quick(self.method, ExprSample(self.numbers[i].value))
        )

    def careful(self, doubts: pl.LazyFrame | None) -> tuple[pl.LazyFrame, list[str]]:
        """Return the careful statistics, wide, and their names.

        `doubts` has the keys and a wide `doubt` flag. Only its groups are measured, and if it is
        empty the joins end without reading the data.
        """
        method, sources = self.method, list(self.chosen.items())
        weights = passes.named_weights(method.weights)

        def masked(
            rows: pl.LazyFrame, values: Callable[[int, Number], pl.Expr], gated: bool
        ) -> pl.LazyFrame:
            columns = []
            for i, x in enumerate(self.numbers):
                usable = passes.usable(x.value, weights)
                usable = usable & self._cell("doubt", i) if gated else usable
                columns.append(keep(usable, values(i, x)).alias(self._name("x", i)))
                if weights is not None:
                    columns.append(keep(usable, weights).alias(self._name("w", i)))
            return rows.with_columns(columns)

        def sample(i: int) -> ExprSample:
            return ExprSample(self._cell("x", i), None if weights is None else self._cell("w", i))

        def second_pass(i: int) -> Record:
            own = self._cells(frame, i)
            anchored = replace(sample(i), anchor=own["anchor"], source=sources[i])
            stats = passes.careful(method, anchored) | {k: x.first() for k, x in own.items()}
            if "knots" in stats:
                stats["knots"] = stats["knots"].head(stats["size"].cast(pl.Int64)).implode()
            return stats

        rows = self.data if doubts is None else self._attach(doubts)
        rows = masked(rows, lambda i, x: x.value, gated=doubts is not None)
        bounds, fields = self._aggregate(rows, lambda i: passes.bounds(method, sample(i)))
        frame = condition(_columns(fields), pl.col("wide"), method.averages)
        frame["anchor"] = keep(pl.col("low").is_not_null(), frame["anchor"])  # null skips a column
        frames = self._widen(self._lengthen(bounds, fields).with_columns(**frame), frame)
        if doubts is not None:
            frames = frames.filter(
                pl.any_horizontal(cs.by_name(self.names("anchor")).is_not_null())
            )
        rows = masked(
            self._attach(frames), lambda i, x: conditioned(x, self._cells(frame, i)), gated=False
        )
        return self._aggregate(rows, second_pass)

    def statistics(self) -> tuple[pl.LazyFrame, Record]:
        """Return exact statistics, long, and the expressions that read them."""
        if not passes.has_quick(self.method):
            careful, fields = self.careful(None)
            stats = conclude(_columns(fields), pl.col("float64"))
            return self._lengthen(careful, fields).with_columns(**stats), _columns(stats)
        quick, fields = self.quick()
        sound = trusted(_columns(fields), pl.col("wide")).fill_null(False)
        long = self._lengthen(quick, fields).with_columns(doubt=~sound).cache()
        doubts = self._widen(long.filter(pl.col("doubt").any().over("row")), ["doubt"])
        careful, careful_fields = self.careful(doubts)
        again = conclude(_columns(careful_fields), pl.col("float64"))
        on = [*self.keys, "column"]
        careful = self._lengthen(careful, careful_fields).select(*on, **_renamed(again))
        usual = _columns(fields) | passes.TRUSTED
        stats = {
            name: pl.when("doubt").then(pl.col(f"again {name}")).otherwise(usual.get(name))
            for name in again
        }
        long = long.join(careful, on=on, how="left", nulls_equal=True, maintain_order="left")
        return long.with_columns(**stats), _columns(stats)

    def summarize(self, outputs: list[str]) -> pl.LazyFrame:
        long, stats = self.statistics()
        wide = self._widen(long.with_columns(**self.method.parameters(stats)), ["value"])
        values = zip(self.names("value"), self.chosen.values(), outputs, strict=True)
        return (wide.sort(self.keys, nulls_last=True) if self.by else wide).select(
            *(pl.col(key).alias(name) for key, name in zip(self.keys, self.by, strict=True)),
            *(as_result(pl.col(value), dtype).alias(output) for value, dtype, output in values),
        )

    def transform(self, outputs: list[str]) -> pl.LazyFrame:
        method = self.method
        assert isinstance(method, Method)
        long, stats = self.statistics()
        found = method.parameters(stats)
        long = long.with_columns(**_expressions(found))
        constants = method.constants(stats | found | _columns(_expressions(found)))
        constants.pop("divides", None)  # only NumPy reads it
        varying = _expressions(constants)
        table = self._widen(long.with_columns(**varying), varying)
        results = []
        for i, (dtype, output) in enumerate(zip(self.chosen.values(), outputs, strict=True)):
            x = self.numbers[i]
            y = method.forward(x, constants | self._cells(varying, i))
            # Parameters are null only where no value is finite, and those values stay.
            results.append(as_result(y.fill_null(x.value), dtype).alias(output))
        return self._broadcast(table).with_columns(results).drop(cs.starts_with(self.temp))

    def _name(self, field: str, i: int) -> str:
        return f"{self.temp}{field}:{i}"

    def _cell(self, field: str, i: int) -> pl.Expr:
        return pl.col(self._name(field, i))

    def _cells(self, fields: Iterable[str], i: int) -> Record:
        return {field: self._cell(field, i) for field in fields}

    def _aggregate(
        self, rows: pl.LazyFrame, ask: Callable[[int], Record]
    ) -> tuple[pl.LazyFrame, list[str]]:
        aggregates = []
        for i in range(len(self.chosen)):
            stats = ask(i)
            aggregates += [value.alias(self._name(field, i)) for field, value in stats.items()]
        if not self.by and self.method.streams:
            return rows.select(aggregates), list(stats)
        if not self.by:  # as one node: the streaming engine chokes on hundreds that hold a column
            packed = rows.select(in_memory(pl.struct(aggregates)).alias(self.temp))
            return packed.unnest(self.temp), list(stats)
        keys = (col(name).alias(key) for name, key in zip(self.by, self.keys, strict=True))
        return rows.group_by(keys).agg(aggregates), list(stats)

    def _attach(self, table: pl.LazyFrame, keep_all: bool = False) -> pl.LazyFrame:
        """Join a wide table onto the rows of its groups."""
        order: Literal["left", "none"] = "left" if keep_all else "none"
        if not self.by:
            return self.data.join(
                table, how="cross", maintain_order=order, build_side="force_right"
            )
        return self.data.join(
            table,
            left_on=[col(name) for name in self.by],
            right_on=self.keys,
            how="left" if keep_all else "inner",
            nulls_equal=True,
            coalesce=False,
            maintain_order=order,
            build_side="force_right",
        )

    def _broadcast(self, table: pl.LazyFrame) -> pl.LazyFrame:
        # A join streams but copies the parameters to every row. `first` leaves them scalar but
        # holds the data, which costs nothing if that is in memory already.
        if self.by or " SCAN " in self.data.explain(optimized=False):
            return self._attach(table, keep_all=True)
        table = table.join(self.data.select(pl.first().alias(self.temp)).head(1), how="cross")
        both = pl.concat([self.data, table], how="horizontal_extend")
        return both.with_columns(cs.starts_with(self.temp).first())

    def _lengthen(self, wide: pl.LazyFrame, fields: list[str]) -> pl.LazyFrame:
        dtypes = self.chosen.values()
        lists = {field: pl.concat_list(cs.by_name(self.names(field))) for field in fields}
        column = pl.col("column")
        return (
            wide.select(*self.keys, **lists)
            .with_row_index("row")
            .with_columns(column=pl.int_ranges(pl.col(fields[0]).list.len()))
            .explode(*fields, "column", empty_as_null=False)
            .with_columns(
                wide=pl.lit(pl.Series([is_wide(dtype) for dtype in dtypes])).gather(column),
                float64=pl.lit(pl.Series([dtype == pl.Float64 for dtype in dtypes])).gather(column),
            )
        )

    def _widen(self, long: pl.LazyFrame, fields: Iterable[str]) -> pl.LazyFrame:
        fields = list(fields)
        return (
            long.group_by("row")
            .agg(pl.col(self.keys).first(), *fields)
            .select(*self.keys, *(pl.col(f).list.to_struct(self.names(f)) for f in fields))
            .unnest(fields)
        )


def _columns(fields: Iterable[str]) -> Record:
    return {field: pl.col(field) for field in fields}


def _renamed(stats: Record) -> Record:
    return {f"again {name}": value for name, value in stats.items()}


def _expressions(record: Record) -> Record:
    return {name: value for name, value in record.items() if isinstance(value, pl.Expr)}
