"""A scikit-learn transformer, and conversion of fitted scalers. Needs the `sklearn` extra."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from polars_norm._engines.columns import (
    By,
    Schema,
    expand,
    frame_of,
    key_names,
    schema_of,
    unused_prefix,
)
from polars_norm._extras import extra
from polars_norm._math.operands import Array
from polars_norm._methods import Fixed, Method, ZScore
from polars_norm._parameters import format, keys, merge, streaming
from polars_norm._parameters.converted import READERS, model_from
from polars_norm._parameters.empty import as_fitted
from polars_norm._parameters.fit import check_methods
from polars_norm._parameters.fitted import Fitted, Unseen, model_of
from polars_norm._parameters.model import Model

if not TYPE_CHECKING:
    extra("sklearn", "sklearn")

from sklearn import get_config, preprocessing
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    validate_data,
)

__all__ = ["Scaler", "to_params"]

_PLAIN = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "string", "empty"}
_PLAIN |= {"date", "datetime", "datetime64", "timedelta64"}


def _mergeable(scaler: Scaler) -> bool:
    for method in scaler._methods():
        merge.check_mergeable(method)
    return True


def _takes_weights(method: Method) -> bool:
    return isinstance(method, Fixed) or method.options.get("weights", "") is None


class _WeightedIfPossible:
    """A `fit` whose signature has `sample_weight`, where scikit-learn looks, only if it works."""

    def __init__(self, fit: Callable[..., Any]) -> None:
        self.fit = fit

    def __get__(self, scaler: Scaler | None, owner: type) -> Callable[..., Any]:
        if scaler is None:
            return self.fit
        bound: Callable[..., Any] = self.fit.__get__(scaler)
        given = scaler.methods if isinstance(scaler.methods, list | tuple) else [scaler.methods]
        if all(not isinstance(method, Method) or _takes_weights(method) for method in given):
            return bound
        plain: Any = wraps(bound)(lambda *args, **kwargs: bound(*args, **kwargs))
        plain.__signature__ = inspect.signature(lambda X, y=None: None)
        return plain  # type: ignore[no-any-return]


class Scaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Any mix of methods as a scikit-learn transformer.

    It takes arrays, whose columns are named `x0`, `x1` and so on, and Polars or pandas frames.
    A method without columns picks the numeric and Boolean ones. Columns that no method picks pass
    through untouched. As scikit-learn expects, infinities and an empty fit are errors, and the
    result is an array unless `set_output` says otherwise.

    Parameters
    ----------
    methods
        A method object or a list of them, as for `fit`. None is `ZScore()`.
    by
        The keys of the groups, each of which gets its own parameters.
    unseen, min_samples
        As for `transform`.
    keep_keys
        False drops the keys from the result, so that a model can follow.

    Attributes
    ----------
    params_
        The parameter frame.

    Examples
    --------
    >>> from polars_norm.sklearn import Scaler
    >>> Scaler(pn.MinMax()).fit_transform([[1.0], [2.0], [5.0]]).ravel().tolist()
    [0.0, 0.25, 1.0]
    """

    def __init__(
        self,
        methods: Method | Sequence[Method] | None = None,
        by: By = None,
        unseen: Unseen = "raise",
        keep_keys: bool = True,
        min_samples: int | None = None,
    ) -> None:
        self.methods = methods
        self.by = by
        self.unseen = unseen
        self.keep_keys = keep_keys
        self.min_samples = min_samples

    @_WeightedIfPossible
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the methods, and forget any earlier fit. `sample_weight` needs `ZScore`."""
        frame = self._frame(X, reset=True)
        if frame.is_empty():
            raise ValueError(
                f"Found a frame of shape {X.shape}, while a row and a column are required"
            )
        return self._keep(self._fit(frame, sample_weight, partial=False))

    @available_if(_mergeable)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fold more rows into the fit. Only `ZScore`, `MinMax` and `MaxAbs` have this."""
        frame = self._frame(X, reset=not hasattr(self, "params_"))
        parts = []
        if hasattr(self, "params_") and (old := model_of(self._fitted)).steps:
            # A column that has had no value is judged by its dtype in this chunk.
            old = old.only([name for name in old.columns if old.coverage(name)[1].any()])
            frame, parts = keys.with_empty_keys(as_fitted(frame, old), old.groups), [old]
        parts.append(self._fit(frame, sample_weight, partial=True))
        return self._keep(merge.finished(merge.pooled([part for part in parts if part.steps])))

    def transform(self, X: Any) -> Any:
        """Apply the fit."""
        check_is_fitted(self)
        result = self._apply(self._fitted.transform, self._frame(X, reset=False))
        names = self.get_feature_names_out().tolist()
        default = get_config()["transform_output"]
        wanted = getattr(self, "_sklearn_output_config", {}).get("transform", default)
        if wanted == "pandas" and hasattr(X, "iloc"):
            table = X.set_axis(result.columns, axis=1)[names].copy()
            for name in self._fitted._model.sources:
                table[name] = result[name].to_pandas().set_axis(X.index)
            return table
        result = frame_of(result[name] for name in names)
        if wanted == "pandas":
            return result.to_pandas()
        return result if wanted == "polars" else _array(result)

    def inverse_transform(self, X: Any) -> Any:
        """Return scaled data to its own units, as an array. It must have the keys."""
        check_is_fitted(self)
        X = X if _is_frame(X) else check_array(X, dtype=None, ensure_all_finite=False)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but Scaler is expecting {self.n_features_in_} "
                "features as input, the keys among them"
            )
        if _is_frame(X) and hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        frame = self._named(X)
        if not _is_frame(X):  # an array has no dtypes of its own
            frame = frame_of(
                s.cast(self._keys[s.name]) if s.name in self._keys else s for s in frame
            )
        return _array(self._apply(self._fitted.inverse, frame))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of the result."""
        names: Array = super().get_feature_names_out(input_features)
        own = super().get_feature_names_out()
        return names if self.keep_keys else names[[name not in self._keys for name in own]]

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `with_mean` goes to each `ZScore`.

        scikit-learn's checks set `with_mean` on any class that is called `Scaler`.
        """
        change = {"with_mean": params.pop("with_mean")} if "with_mean" in params else {}
        super().set_params(**params)
        if change:
            self.methods = [
                m.on(m.columns, **change) if isinstance(m, ZScore) else m for m in self._methods()
            ]
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _methods(self) -> list[Method]:
        return check_methods([ZScore() if self.methods is None else self.methods])

    def _fit(self, frame: pl.DataFrame, sample_weight: Any, partial: bool) -> Model:
        schema, methods = schema_of(frame), self._methods()
        by = key_names(self.by, schema)
        self._keys = {name: schema[name] for name in by}
        reserved = {*by, *(method._weights for method in methods)}
        empty = [s.name for s in frame if not (s.count() or s.dtype.is_numeric())]
        picks = [_picked(method, schema, reserved) for method in methods]
        if partial:  # a chunk may have nothing yet for some methods, or for any
            pairs = [(m, names) for m, names in zip(methods, picks, strict=True) if names]
            waiting = [(methods[0], [name for name in empty if name not in reserved])]
            methods, picks = map(list, zip(*pairs or waiting, strict=True))
        frame = _as_numbers(frame, {name for names in picks for name in names}, empty)
        chosen = [m.on(names or m.columns) for m, names in zip(methods, picks, strict=True)]
        if sample_weight is None:
            return streaming.fit(frame, chosen, by)
        return _weighted_fit(frame, chosen, by, sample_weight)

    def _keep(self, model: Model) -> Self:
        self.params_ = format.write(model)
        self._fitted = Fitted(self.params_)
        return self

    def _apply(self, way: Callable[..., pl.DataFrame], frame: pl.DataFrame) -> pl.DataFrame:
        frame = _as_numbers(frame, set(self._fitted._model.sources), [])
        return way(frame, unseen=self.unseen, min_samples=self.min_samples)

    def _frame(self, X: Any, reset: bool) -> pl.DataFrame:
        if not _is_frame(X):
            return self._named(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = self._named(X)
        if any(s.dtype.is_float() and s.is_infinite().any() for s in frame):
            raise ValueError("Input X contains infinity; replace it by null or NaN")
        return frame

    def _named(self, X: Any) -> pl.DataFrame:
        """Return the input as a frame, with the names that the fit uses."""
        names = super().get_feature_names_out()
        if isinstance(X, pl.DataFrame):
            return frame_of(map(pl.Series.alias, X, names))
        if _is_frame(X):
            return frame_of(
                _from_pandas(column).alias(name)
                for name, (_, column) in zip(names, X.items(), strict=True)
            )
        columns = X.T.tolist() if X.dtype == object else X.T
        return frame_of(pl.Series(*pair, strict=False) for pair in zip(names, columns, strict=True))


def _weighted_fit(frame: pl.DataFrame, methods: list[Method], by: list[str], given: Any) -> Model:
    for method in methods:
        if not _takes_weights(method):
            raise ValueError(
                f"{method.on(None)!r} cannot use `sample_weight`; leave that out, or use a "
                "`ZScore` that has no `weights` of its own"
            )
    name = unused_prefix(frame.columns) if "sample_weight" in frame else "sample_weight"
    weights = _check_sample_weight(given, np.empty((frame.height, 1)), dtype=float)
    weighted = [m.on(m.columns, weights=name) if "weights" in m.options else m for m in methods]
    model = streaming.fit(frame.hstack([pl.Series(name, weights)]), weighted, by)
    for step in model.steps:  # it is the fit of repeated rows, and new data has no such column
        if step.method._weights:
            step.method = step.method.on(None, weights=None)
    return model


def _picked(method: Method, schema: Schema, reserved: set[str | None]) -> list[str]:
    if method.columns is None:
        names = [
            name for name, dtype in schema.items() if dtype.is_numeric() or dtype == pl.Boolean
        ]
        return [name for name in names if name not in reserved]
    found = (
        [c] if isinstance(c, str) else [n for n in expand(c, schema) if n not in reserved]
        for c in method.columns
    )
    return [name for names in found for name in names]


def _as_numbers(frame: pl.DataFrame, names: set[str], empty: list[str]) -> pl.DataFrame:
    return frame_of(
        s.cast(pl.Float64) if s.name in names and (s.dtype == pl.Boolean or s.name in empty) else s
        for s in frame
    )


def _from_pandas(column: Any) -> pl.Series:
    """Convert a column. One that can be neither scaled nor a key stays a column of objects."""
    from pandas.api.types import infer_dtype

    values = column.cat.categories if column.dtype == "category" else column
    if infer_dtype(values) not in _PLAIN:
        return pl.Series(column.tolist(), dtype=pl.Object)
    return pl.Series(pl.from_pandas(column, nan_to_null=column.dtype == object))


def _array(frame: pl.DataFrame) -> Array:
    """Return an array of floats, or of objects if floats cannot hold every column."""

    def fits(s: pl.Series) -> bool:
        whole = s.dtype.is_integer() and s.cast(pl.Float64).cast(s.dtype, strict=False).equals(s)
        return whole or s.dtype.is_float() or s.dtype == pl.Boolean

    if all(map(fits, frame)):
        return frame.to_numpy(writable=True)
    columns = (
        np.fromiter(s.to_numpy() if s.dtype.is_float() else s, object, len(s)) for s in frame
    )
    return np.column_stack([*columns])


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def to_params(scaler: Any, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Convert a fitted scikit-learn scaler to a parameter frame that gives the same results.

    Parameters
    ----------
    scaler
        A StandardScaler, MinMaxScaler, RobustScaler or MaxAbsScaler.
    columns
        The names of its columns. By default those that it was fitted with, or `x0`, `x1`, ...

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from polars_norm.sklearn import to_params
    >>> params = to_params(StandardScaler().fit([[1.0], [5.0]]), columns=["x"])
    >>> params.select("column", "method", "center", "scale").row(0)
    ('x', 'zscore', 3.0, 2.0)
    """
    kinds = [kind for kind in READERS if isinstance(scaler, getattr(preprocessing, kind))]
    if not kinds:
        known = ", ".join(READERS)
        raise TypeError(
            f"`to_params` converts {known}, got {type(scaler).__name__}; fit again here"
        )
    check_is_fitted(scaler)
    names = list(scaler.get_feature_names_out() if columns is None else columns)
    if len(set(names)) != len(names) or len(names) != scaler.n_features_in_:
        raise ValueError(
            f"`columns` must be {scaler.n_features_in_} distinct names, got {columns!r}"
        )
    return format.write(model_from(scaler, kinds[0], names))
