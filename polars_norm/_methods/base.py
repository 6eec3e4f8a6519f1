"""The contract between a method and the code that runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Self, TypeAlias

import polars as pl

from polars_norm._numerics.number import Number
from polars_norm._numerics.ops import Record, Value, refuse
from polars_norm._numerics.sample import WholeSample

Columns: TypeAlias = str | pl.Expr | Iterable[str | pl.Expr]
"""A name, a selector, or a list of these."""


class Estimator(ABC):
    """An immutable choice of columns and options, and the statistics to take from each column.

    Attributes
    ----------
    columns
        The names and selectors given, or None for every numeric column.
    options
        The keyword arguments. Each is an attribute too.
    """

    name: ClassVar[str]
    streams: ClassVar[bool] = False
    """Whether the statistics are sums and extremes, which are cheap and hold no column."""
    averages: ClassVar[bool] = False
    """Whether the mean is among the statistics, where any value that is not finite shows."""
    scalar: ClassVar[bool] = True
    """Whether each statistic is a single number, so that a quick pass can be checked."""

    columns: tuple[str | pl.Expr, ...] | None
    weights: str | None = None

    def __init__(self, columns: tuple[Columns, ...], **options: Any) -> None:
        vars(self).update(options, columns=selection(columns), _options=tuple(options))

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in vars(self)["_options"]}

    @abstractmethod
    def statistics(self, x: WholeSample) -> Record:
        """Return the named aggregates of one column."""

    def pilot(self, x: WholeSample) -> Value:
        """Return the value to anchor the data at, if the minimum will not do."""
        return None if x.weights is None else x.mean()

    def parameters(self, stats: Record) -> Record:
        """Return what is to be stored beside the statistics."""
        return {}

    def on(self, columns: Sequence[str | pl.Expr] | None, **changes: Any) -> Self:
        """Return the same method for other columns."""
        build: Any = type(self)
        method: Self = build(*[] if columns is None else [columns], **self.options | changes)
        return method

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; make a new one")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or other.options != self.options:
            return False
        if self.columns is None or other.columns is None:
            return self.columns is other.columns
        return len(self.columns) == len(other.columns) and all(
            map(_same_column, self.columns, other.columns)
        )

    def __hash__(self) -> int:
        return hash((type(self), *self.options.values()))

    def __repr__(self) -> str:
        defaults = type(self).__init__.__kwdefaults__ or {}
        columns = [repr(c) if isinstance(c, str) else str(c) for c in self.columns or ()]
        changed = [f"{k}={v!r}" for k, v in self.options.items() if v != defaults.get(k)]
        return f"{type(self).__name__}({', '.join(columns + changed)})"


class Method(Estimator):
    """A transform that can be fitted: pass instances to `fit`.

    Examples
    --------
    >>> pn.ZScore("height", cs.float(), ddof=1)
    ZScore('height', cs.float(), ddof=1)
    >>> isinstance(pn.MinMax(), pn.Method)
    True
    """

    needs: ClassVar[tuple[str, ...]]
    """The stored fields that `constants` and the transform read."""
    refusal: ClassVar[str]
    """The error for a value outside the domain, with `{}` for the column."""

    def constants(self, fit: Record) -> Record:
        """Return all that `forward` and `inverse` use, worked out once per column and group."""
        return {name: fit[name] for name in self.needs}

    def accepts(self, x: Value) -> Value:
        """Return which values are in the method's domain."""
        return True

    def check(self, x: Value, columns: Sequence[str]) -> Value:
        """Return `x`, but raise the method's `refusal` if a value is outside its domain."""
        accepted = self.accepts(x)
        return x if accepted is True else refuse(~accepted, self.refusal, columns, x)

    @abstractmethod
    def forward(self, x: Number, p: Record) -> Value: ...

    @abstractmethod
    def inverse(self, y: Value, p: Record) -> Value: ...

    def baseline(self, fit: Record) -> Record:
        """Return what the fit knows of its data, for a drift report.

        That is a `center`, a `spread`, and their `kind`: "moments", "range", "reach" (from 0),
        "mad", or "iqr" with its `levels`. A fitted range adds `low`, `high` and the share of the
        data `beyond` them. Locations are relative to the anchor, and are those of the method's
        input unless `after` is set.
        """
        low, high = fit["min"], fit["max"]
        ends = {"low": low, "high": high, "beyond": 0.0}
        return {"kind": "range", "center": low, "spread": high - low} | ends

    def combine(self, parts: Record) -> Record:
        """Merge the statistics of parts, along the first axis. Only methods that stream can."""
        raise NotImplementedError


def selection(columns: tuple[Columns, ...]) -> tuple[str | pl.Expr, ...] | None:
    """Return the names and selectors in a flat tuple, or None if none were given."""
    return tuple(flatten(columns)) if columns else None


def flatten(columns: Iterable[Columns]) -> Iterator[str | pl.Expr]:
    for item in columns:
        if isinstance(item, str) or (isinstance(item, pl.Expr) and item.meta.is_column_selection()):
            yield item
        elif isinstance(item, Iterable) and not isinstance(item, bytes | pl.Expr):
            yield from flatten(item)
        else:
            raise TypeError(
                f"columns must be names, lists of names or selectors, got {item!r}; "
                "options go by keyword, and a computed column takes `expr.norm`"
            )


def _same_column(a: str | pl.Expr, b: str | pl.Expr) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return type(a) is type(b) and bool(a == b)
    return a.meta.eq(b)  # `==` would build an expression
