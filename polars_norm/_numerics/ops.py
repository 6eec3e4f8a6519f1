"""Operations that mean the same on Polars expressions, NumPy arrays and Python numbers.

A formula written with these and the arithmetic operators serves every surface. A Python number
or bool is known while the formula is built, so the work that it makes needless is left out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import polars as pl

from polars_norm._numerics import np

Value: TypeAlias = Any
"""An expression, an array or a number."""
Record: TypeAlias = dict[str, Value]
"""Named values: the statistics or the parameters of a method."""


def let(formula: Callable[..., Value], *values: Value) -> Value:
    """Return `formula(*values)`, with each expression among the values evaluated only once.

    Polars evaluates a subexpression again wherever it is written, unless it is a struct field.
    A field hides those of outer structs, so the formula must use only its own arguments.
    """
    fields: Record = {
        f"_{i}": value for i, value in enumerate(values) if isinstance(value, pl.Expr)
    }
    if not fields:
        return formula(*values)
    names = (pl.field(f"_{i}") if f"_{i}" in fields else value for i, value in enumerate(values))
    # The literal puts the struct in one chunk. With more, Polars 2.0 can panic when it streams.
    return pl.struct(**fields, _=True).struct.with_fields(_=formula(*names)).struct.field("_")


def pipeline(values: Record, *stages: Callable[[Record], Any]) -> Value:
    """Like `let`, in stages that each add named expressions. The last gives the result."""

    def pack(values: Record) -> tuple[pl.Expr, Record]:
        fields = {name: x.alias(name) for name, x in values.items() if isinstance(x, pl.Expr)}
        return pl.struct(fields.values()), values | {name: pl.field(name) for name in fields}

    record, known = pack(values)
    for stage in stages[:-1]:
        # A new struct each time: with no groups, a scalar added to the old one loses its dtype.
        following, known = pack(known | stage(known))
        record = record.struct.with_fields(_=following).struct.field("_")
    return record.struct.with_fields(_=stages[-1](known)).struct.field("_")


def in_memory(column: pl.Expr) -> pl.Expr:
    """Have the in-memory engine evaluate this, since only it skips a branch with aggregates.

    The streaming engine hands over whatever lies under an `implode`.
    """
    return column.implode().explode(empty_as_null=False)


def shared(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Decorate a formula that uses its arguments several times, so that it runs under `let`."""
    return wraps(formula)(lambda *values: let(formula, *values))


def where(condition: Value, then: Value, otherwise: Value) -> Value:
    if isinstance(condition, bool):
        return then if condition else otherwise
    if isinstance(condition, pl.Expr):
        return pl.when(condition).then(then).otherwise(otherwise)
    return np.where(condition, then, otherwise)


def branch(condition: Value, usual: Callable[[], Value], rare: Callable[[], Value]) -> Value:
    """Like `where`, but the rare side is computed only if something needs it."""
    if condition is True or surely(condition):
        return usual()
    return rare() if condition is False else where(condition, usual(), rare())


def surely(condition: Value) -> bool:
    """Whether a condition is known to hold everywhere. In an expression that is never known."""
    if isinstance(condition, bool | pl.Expr):
        return condition is True
    return bool(condition.all())


def both(a: Value, b: Value) -> Value:
    return False if a is False or b is False else a if b is True else a & b


def keep(condition: Value, x: Value) -> Value:
    """Return `x` where the condition holds. Elsewhere it is missing: null, or NaN in an array."""
    return where(condition, x, None if isinstance(condition, pl.Expr) else float("nan"))


def refuse(fault: Value, message: str, columns: Sequence[str], x: Value) -> Value:
    """Return `x`, but raise if a value has the fault: in a plan, when the plan runs.

    `columns` names the expression, or each row of the array, for the `{}` in the message.
    """
    if isinstance(fault, pl.Expr):
        return pl.when(alarm(fault, pl.lit(message.format(*columns)))).then(x)
    if fault.any():
        raise ValueError(message.format(columns[fault.any(axis=-1).argmax()]))
    return x


def alarm(fault: pl.Expr, message: pl.Expr) -> pl.Expr:
    """Return a condition that is true on every row, or raises on a row with the fault.

    A strict cast is the only way for a plan to raise without calling back into Python.
    """
    return pl.when(fault).then(message).cast(pl.Int8).is_null()


def is_zero(x: Value) -> bool:
    """Whether `x` is known to be zero while the formula is built."""
    return type(x) is float and x == 0.0


def plus(x: Value, y: Value) -> Value:
    return x if is_zero(y) else y if is_zero(x) else x + y


def minus(x: Value, y: Value) -> Value:
    return x if is_zero(y) else x - y


def times(x: Value, y: Value) -> Value:
    return x if type(y) is float and y == 1.0 else x * y


def uniform(x: Value) -> Value:
    """Return an array that holds a single value as that Python number, and all else unchanged."""
    if not isinstance(x, np.ndarray) or not x.size:
        return x
    first = x.item(0)
    return first if x.size == 1 or (first == x.item(-1) and (x == first).all()) else x


def in_every_group(flags: Value) -> Value:
    """Keep an array's flags only for the columns that have them in all groups: a mix is slow."""
    if isinstance(flags, pl.Expr):
        return flags
    return np.broadcast_to(flags.all(axis=1, keepdims=True), flags.shape)


def clip(x: Value, low: Value = None, high: Value = None) -> Value:
    if isinstance(x, pl.Expr):
        return x.clip(low, high)
    if isinstance(low, pl.Expr) or isinstance(high, pl.Expr):
        return pl.lit(x, pl.Int64 if type(x) is int else pl.Float64).clip(low, high)
    numbers = all(type(value) in (int, float, type(None)) for value in (x, low, high))
    larger, smaller = (max, min) if numbers else (np.maximum, np.minimum)
    x = x if low is None else larger(x, low)
    return x if high is None else smaller(x, high)


def between(x: Value, low: Value, high: Value) -> Value:
    return x.is_between(low, high) if isinstance(x, pl.Expr) else (x >= low) & (x <= high)


def indicator(condition: Value) -> Value:
    return condition.cast(pl.Float64) if isinstance(condition, pl.Expr) else condition * 1.0


def zero_to_one(x: Value) -> Value:
    return x.replace(0.0, 1.0) if isinstance(x, pl.Expr) else where(x == 0, 1.0, x)


def take(table: Value, index: Value) -> Value:
    if isinstance(index, int):
        return (
            table.get(index, null_on_oob=True) if isinstance(table, pl.Expr) else table.item(index)
        )
    if isinstance(table, pl.Expr):
        return table.gather(index) + 0.0  # with no groups to gather from, Polars loses the dtype
    if isinstance(index, pl.Expr):
        return pl.lit(pl.Series(table)).gather(index)
    return table.take(index, mode="clip")


def field(record: Value, name: str) -> Value:
    return record.struct.field(name) if isinstance(record, pl.Expr) else record[name]


def whole_part(x: Value) -> Value:
    return x.cast(pl.Int64, strict=False) if isinstance(x, pl.Expr) else x.astype(np.int64)


def _function(on_expression: str, on_array: str) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        if isinstance(x, pl.Expr):
            return getattr(x, on_expression)()
        return getattr(np, on_array)(x)

    return function


sqrt = _function("sqrt", "sqrt")
exp = _function("exp", "exp")
log = _function("log", "log")
log1p = _function("log1p", "log1p")
is_finite = _function("is_finite", "isfinite")
is_nan = _function("is_nan", "isnan")


def expm1(x: Value) -> Value:
    if not isinstance(x, pl.Expr):
        return np.expm1(x)
    half = x * 0.5  # Polars has no expm1, and this form keeps its digits near 0
    return where(x.abs() < 0.01, 2 * half.sinh() * half.exp(), x.exp() - 1)


def erfc(x: Value) -> Value:
    if isinstance(x, pl.Expr):
        return x.erfc()
    return pl.Series(x.ravel()).erfc().to_numpy().reshape(x.shape)  # NumPy has none
