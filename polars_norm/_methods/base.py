"""The contract between a method and the engines that run it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal, NoReturn, Self, TypeAlias

import polars as pl

from polars_norm._math.exact import Exact
from polars_norm._math.operands import V, refuse
from polars_norm._methods.statistics import Statistic, Statistics

Columns: TypeAlias = str | pl.Expr | Iterable[str | pl.Expr]
"""A name, a selector, or a list of these."""
Per: TypeAlias = Literal["column", "row", "all"]
Selection: TypeAlias = Sequence[str | pl.Expr] | None
"""Names and selectors, or None for every numeric column."""
Parameters: TypeAlias = dict[str, V]
METHODS: dict[str, type[Method]] = {}
"""Each method's class, by the name that its fits are saved under."""
NEGATIVE_WEIGHT = "weights `{}` hold a negative value; frequency weights must be 0 or more"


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
    columns: tuple[str | pl.Expr, ...] | None
    _statistics: tuple[Statistic, ...]
    """The statistics that the method reads. The one that it centres on comes first."""

    def __init__(self, *columns: Columns, **options: object) -> None:
        vars(self).update(options, columns=selection(columns), _options=options)

    @property
    def options(self) -> dict[str, object]:
        return dict(vars(self)["_options"])

    @property
    def _weights(self) -> str | None:
        return vars(self).get("weights")

    @property
    def _per(self) -> str:
        return str(vars(self).get("per", "column"))

    def on(self, columns: Selection, **changes: object) -> Self:
        """Return the same method for other columns, or with other options."""
        return type(self)(*[] if columns is None else [columns], **self.options | changes)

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

    _stored: ClassVar[tuple[str, ...]] = ()
    """The parameters that a fit stores. With none, they come from its stored statistics."""
    _refusal: ClassVar[str | None] = None
    """The error for a value that `_refuses`, with `{}` for the column."""

    def __init_subclass__(cls) -> None:
        """Register the class under its own name, and never under one that it inherits."""
        path = f"{cls.__module__}.{cls.__qualname__}"
        cls.name = vars(cls).get("name", path)
        owner = METHODS.get(cls.name, cls)
        if f"{owner.__module__}.{owner.__qualname__}" != path:
            raise TypeError(f"the name `{cls.name}` belongs to {owner.__name__}; choose another")
        METHODS[cls.name] = cls

    @abstractmethod
    def _parameters(self, stats: Statistics[V]) -> Parameters[V]: ...

    @abstractmethod
    def _forward(self, x: Exact[V], p: Parameters[V]) -> V: ...

    @abstractmethod
    def _inverse(self, y: V, p: Parameters[V]) -> V: ...

    def _prepared(self, p: Parameters[V]) -> Parameters[V]:
        """Return the parameters, with what the formulas need worked out once per group."""
        return p

    def _refuses(self, x: V) -> V:
        """Return which values lie outside the domain, for a method with a `_refusal`."""
        raise NotImplementedError

    def _checked(self, x: V, columns: Sequence[str]) -> V:
        return refuse(self._refuses(x), self._refusal, columns, x) if self._refusal else x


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
