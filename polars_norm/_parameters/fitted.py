"""`Fitted`: a parameter frame that has been checked once and is ready to apply."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import polars as pl

from polars_norm._engines.columns import Frame, Schema, col, expand, output_names, schema_of
from polars_norm._engines.dtypes import not_numeric, with_dtype
from polars_norm._methods import Columns
from polars_norm._methods.base import flatten
from polars_norm._parameters import format, linear
from polars_norm._parameters.apply import Policy, Task, apply, of_column
from polars_norm._parameters.empty import blank
from polars_norm._parameters.model import Model
from polars_norm._parameters.serving import Server

if TYPE_CHECKING:
    from numpy.typing import NDArray

Params: TypeAlias = "pl.DataFrame | Fitted"
Unseen: TypeAlias = "Literal['raise', 'null'] | Params"
Pairs: TypeAlias = Columns | Mapping[str, str] | None


class Fitted:
    """A parameter frame, checked once. It is accepted wherever the frame is.

    It is immutable, so it can be pickled and shared between threads.

    Parameters
    ----------
    params
        What `fit` returned, as it is or read from a file, or a frame typed by hand with
        `column`, `center` and `scale`.

    Examples
    --------
    >>> fitted = pn.Fitted(pl.DataFrame({"x": [1, 3]}).norm.fit(pn.ZScore()))
    >>> fitted.transform({"x": 5, "id": "a"})
    {'x': 3.0, 'id': 'a'}
    >>> fitted.inverse(np.array([[3.0]]))
    array([[5.]])
    """

    def __init__(self, params: Params) -> None:
        if isinstance(params, Fitted):
            vars(self).update(vars(params))
            return
        self._model: Model = format.read(params)
        self._params: pl.DataFrame = params.clone()
        self._server = Server(self._model)

    @property
    def params(self) -> pl.DataFrame:
        """The parameter frame."""
        return self._params.clone()

    @property
    def columns(self) -> list[str]:
        """The fitted columns, in the order that an array must have them."""
        return list(self._model.columns)

    @property
    def by(self) -> list[str]:
        """The key columns."""
        return self._model.groups.columns

    @overload
    def transform(
        self,
        data: Frame,
        *,
        columns: Pairs = ...,
        suffix: str = ...,
        unseen: Unseen = ...,
        strict: bool = ...,
    ) -> Frame: ...
    @overload
    def transform(
        self,
        data: Mapping[str, Any],
        *,
        columns: Pairs = ...,
        suffix: str = ...,
        unseen: Unseen = ...,
        strict: bool = ...,
    ) -> dict[str, Any]: ...
    @overload
    def transform(
        self, data: NDArray[Any], *, columns: Pairs = ..., unseen: Unseen = ...
    ) -> NDArray[Any]: ...
    def transform(
        self,
        data: Any,
        *,
        columns: Pairs = None,
        suffix: str = "",
        unseen: Unseen = "raise",
        strict: bool = True,
    ) -> Any:
        """Apply the fit to a frame, a dict or an array, and return the same kind.

        Parameters
        ----------
        data
            A DataFrame or LazyFrame. Or a dict: one record, with its keys. Or a NumPy array with
            the columns in the order of `Fitted.columns`, or of `columns` if that is given.
        columns, suffix, unseen, strict
            As for `norm.transform`. An array has NaN where a frame would have null.

        Examples
        --------
        >>> train = pl.DataFrame({"site": ["a", "a", "b", "b"], "x": [0, 2, 10, 30]})
        >>> pn.Fitted(train.norm.fit(pn.ZScore(), by="site")).transform({"site": "b", "x": 40})
        {'site': 'b', 'x': 2.0}
        """
        if columns is None and suffix == "" and type(unseen) is str and unseen == "raise":
            result = self._server.serve(data, False)
            if result is not None:
                return result
        return self._apply(data, columns, suffix, unseen, strict, False)

    @overload
    def inverse(
        self,
        data: Frame,
        *,
        columns: Pairs = ...,
        suffix: str = ...,
        unseen: Unseen = ...,
        strict: bool = ...,
    ) -> Frame: ...
    @overload
    def inverse(
        self,
        data: Mapping[str, Any],
        *,
        columns: Pairs = ...,
        suffix: str = ...,
        unseen: Unseen = ...,
        strict: bool = ...,
    ) -> dict[str, Any]: ...
    @overload
    def inverse(
        self, data: NDArray[Any], *, columns: Pairs = ..., unseen: Unseen = ...
    ) -> NDArray[Any]: ...
    def inverse(
        self,
        data: Any,
        *,
        columns: Pairs = None,
        suffix: str = "",
        unseen: Unseen = "raise",
        strict: bool = True,
    ) -> Any:
        """Return scaled data to its own units. It takes what `transform` takes.

        Examples
        --------
        >>> fitted = pn.Fitted(pl.DataFrame({"price": [100, 300]}).norm.fit(pn.MinMax()))
        >>> fitted.inverse({"pred": 0.75}, columns={"pred": "price"})
        {'pred': 250.0}
        """
        if columns is None and suffix == "" and type(unseen) is str and unseen == "raise":
            result = self._server.serve(data, True)
            if result is not None:
                return result
        return self._apply(data, columns, suffix, unseen, strict, True)

    def wide(self) -> pl.DataFrame:
        """Return a row per group, for joining by hand.

        It has the keys, and `<column>_center`, `_scale` and `_offset`, plus `_origin` where that
        is not 0. The transform is `offset + ((x - origin) - center) / scale`. Affine chains are
        composed, and other steps are refused. Join with
        `how="left", nulls_equal=True, maintain_order="left"`.

        Examples
        --------
        >>> pn.Fitted(pl.DataFrame({"x": [1, 5]}).norm.fit(pn.ZScore())).wide().to_dicts()
        [{'x_center': 3.0, 'x_scale': 2.0, 'x_offset': 0.0}]
        """
        return linear.wide(self._model)

    def exprs(self) -> list[pl.Expr]:
        """Return the transform as an expression per column, for a fit without groups.

        Examples
        --------
        >>> fitted = pn.Fitted(pl.DataFrame({"x": [1, 3]}).norm.fit(pn.ZScore()))
        >>> pl.DataFrame({"x": [5]}).with_columns(fitted.exprs()).item()
        3.0
        """
        if self.by or not self.columns:
            raise ValueError("a fit by groups needs a join on its keys; use `transform` or `wide`")

        def build(x: pl.Expr, dtype: pl.DataType, name: str) -> pl.Expr:
            if not dtype.is_numeric():
                return blank(x, pl.Float64(), not_numeric(name, dtype))
            return of_column(self._model, name, x, dtype)

        return [with_dtype(col(name), build) for name in self.columns]

    def _apply(
        self, data: Any, columns: Pairs, suffix: str, unseen: Unseen, strict: bool, inverse: bool
    ) -> Any:
        def on_frame(frame: Frame) -> Frame:
            task = self._task(schema_of(frame), columns, suffix, strict, inverse)
            return apply(frame, self._model, task, _policy(unseen, task))

        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            return on_frame(data)  # type: ignore[type-var]
        if isinstance(data, Mapping):
            pairs = self._pairs(dict.fromkeys(data, pl.Float64()), columns)
            return self._server.record_as_frame(data, list(pairs), suffix, on_frame)
        if suffix:
            raise ValueError("an array has no names to put a `suffix` on; leave it out")
        pairs = self._pairs(dict.fromkeys(self.columns, pl.Float64()), columns)
        return self._server.array_as_frame(data, list(pairs), on_frame)

    def _pairs(self, schema: Schema, columns: Pairs) -> dict[str, str]:
        """Return the fitted column for each column of the data that is asked for."""
        fitted = self._model.columns
        if columns is None:
            return dict(zip(fitted, fitted, strict=True))
        if isinstance(columns, Mapping):
            pairs = dict(columns)
        else:
            known = self._model.cells
            items = flatten([columns])
            names = (
                [c] if isinstance(c, str) else filter(known.get, expand(c, schema)) for c in items
            )
            pairs = {name: name for part in names for name in part}
        if not pairs:
            raise ValueError(f"`columns={columns}` matches no fitted column; these are {fitted}")
        for name in pairs.values():
            if name not in self._model.cells:
                raise ValueError(
                    f"column `{name}` was not fitted; the fit has {fitted}. To use one of these "
                    f"for it, pass `columns={{{name!r}: fitted_name}}`"
                )
        return pairs

    def _task(
        self, schema: Schema, columns: Pairs, suffix: str, strict: bool, inverse: bool
    ) -> Task:
        pairs = self._pairs(schema, columns)
        for name in [name for name in pairs if name not in schema]:
            if strict:
                raise pl.exceptions.ColumnNotFoundError(
                    f"column `{name}` is missing from the data; add it, choose others with "
                    "`columns=`, or skip it with `strict=False`"
                )
            del pairs[name]
        return Task(list(pairs), list(pairs.values()), output_names(pairs, suffix, schema), inverse)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self._params,)

    def __repr__(self) -> str:
        title, rows = self._overview()
        width = max((len(name) for name, _ in rows), default=0)
        return "\n".join([title, *(f"  {name:<{width}}  {text}".rstrip() for name, text in rows)])

    def _repr_html_(self) -> str:
        title, rows = self._overview()
        cell = '<td style="text-align: left"><code>{}</code></td>'
        body = "".join(f"<tr>{''.join(cell.format(escape(c)) for c in row)}</tr>" for row in rows)
        return f"<div><strong>{escape(title)}</strong><table>{body}</table></div>"

    def _overview(self, most: int = 12) -> tuple[str, list[tuple[str, str]]]:
        model = self._model

        def count(n: int, noun: str) -> str:
            return f"{n:,} {noun}{'' if n == 1 else 's'}"

        def describe(s: int, row: int) -> str:
            step = model.steps[s]
            text = repr(step.method)
            shown = [f for f in ("lambda", "center", "scale", "min", "max") if f in step.parameters]
            if self.by or not step.known[row].all() or not shown:
                return text
            return (
                f"{text} [{', '.join(f'{f} {step.parameters[f][row].item():.6g}' for f in shown)}]"
            )

        title = f"Fitted: {count(len(model.columns), 'column')}"
        if self.by:
            title += f" in {count(model.groups.height, 'group')} by {', '.join(self.by)}"
        rows = [
            (name, " → ".join(describe(*cell) for cell in model.cells[name]))
            for name in model.columns[:most]
        ]
        more = len(model.columns) - most
        return title, rows + [("…", f"and {more:,} more")] * (more > 0)


def model_of(params: Params) -> Model:
    return params._model if isinstance(params, Fitted) else format.read(params)


def _policy(unseen: Unseen, task: Task) -> Policy:
    if isinstance(unseen, str) and unseen in ("raise", "null"):
        return Policy(null=unseen == "null")
    if not isinstance(unseen, pl.DataFrame | Fitted):
        raise ValueError(f'`unseen` must be "raise", "null" or a parameter frame, got {unseen!r}')
    fallback = model_of(unseen)
    for name in task.fitted:
        if name not in fallback.cells:
            raise ValueError(f"the `unseen` parameters lack column `{name}`; fit them on it too")
    return Policy([fallback])
