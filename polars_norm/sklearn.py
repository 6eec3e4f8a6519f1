"""A scikit-learn transformer, and conversion of fitted scalers. Needs the `sklearn` extra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from polars_norm._engines.columns import By, frame_of
from polars_norm._extras import extra
from polars_norm._methods import MaxAbs, Method, MinMax, Robust, ZScore
from polars_norm._parameters import format, merge, streaming
from polars_norm._parameters.fit import check_methods
from polars_norm._parameters.fitted import Fitted, Unseen, model_of
from polars_norm._parameters.model import Model, Step

if not TYPE_CHECKING:
    extra("sklearn", "sklearn")

from sklearn import get_config, preprocessing
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["Scaler", "to_params"]


def _mergeable(scaler: Scaler) -> bool:
    for method in scaler._methods():
        merge.check_mergeable(method)
    return True


class Scaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Any mix of methods as a scikit-learn transformer.

    It takes arrays, whose columns are named `x0`, `x1` and so on, and Polars or pandas frames.
    Columns that no method picks, such as the keys, pass through. As scikit-learn expects, empty
    input and infinities are errors, and the result is an array unless `set_output` says otherwise.

    Parameters
    ----------
    methods
        A method object or a list of them, as for `fit`. None is `ZScore()`.
    by
        The keys of the groups, each of which gets its own parameters.
    unseen
        As for `transform`.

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
    ) -> None:
        self.methods = methods
        self.by = by
        self.unseen = unseen

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the methods, and forget any earlier fit."""
        return self._keep(streaming.fit(self._frame(X, reset=True), self._methods(), self.by))

    @available_if(_mergeable)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Fold more rows into the fit. Only `ZScore`, `MinMax` and `MaxAbs` have this."""
        if hasattr(self, "params_"):
            return self._keep(streaming.update(self._frame(X, reset=False), model_of(self._fitted)))
        model = streaming.fit(self._frame(X, reset=True), self._methods(), self.by)
        merge.columns_by_method(model)
        return self._keep(model)

    def transform(self, X: Any) -> Any:
        """Apply the fit."""
        check_is_fitted(self)
        result = self._fitted.transform(self._frame(X, reset=False), unseen=self.unseen)
        return self._output(result, X)

    def inverse_transform(self, X: Any) -> Any:
        """Return scaled data to its own units, as an array."""
        check_is_fitted(self)
        if _is_frame(X):
            frame = self._frame(X, reset=False)
        else:  # what `transform` returned, with no names, and with objects if the keys are text
            array = check_array(X, dtype=None, ensure_all_finite=False)
            if array.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {array.shape[1]} features, but Scaler is expecting "
                    f"{self.n_features_in_} features as input"
                )
            frame = self._named(array)
        return self._fitted.inverse(frame, unseen=self.unseen).to_numpy(writable=True)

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

    def _keep(self, model: Model) -> Self:
        self.params_ = format.write(model)
        self._fitted = Fitted(self.params_)
        return self

    def _frame(self, X: Any, reset: bool) -> pl.DataFrame:
        if not _is_frame(X):
            return self._named(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        validate_data(self, X, reset=reset, skip_check_array=True)
        if 0 in X.shape:
            raise ValueError(
                f"Found a frame of shape {X.shape}, while a row and a column are required"
            )
        frame = X if isinstance(X, pl.DataFrame) else pl.from_pandas(X, nan_to_null=False)
        if any(s.dtype.is_float() and s.is_infinite().any() for s in frame):
            raise ValueError("Input X contains infinity; replace it by null or NaN")
        return frame.rename(dict(zip(frame.columns, self.get_feature_names_out(), strict=True)))

    def _named(self, array: Any) -> pl.DataFrame:
        array = array.astype(float) if array.dtype.kind == "b" else array
        columns = array.T.tolist() if array.dtype == object else array.T
        names = self.get_feature_names_out()
        return frame_of(
            [pl.Series(*pair, strict=False) for pair in zip(names, columns, strict=True)]
        )

    def _output(self, result: pl.DataFrame, X: Any) -> Any:
        """Return the frame itself where one is wanted, since an array would lose its dtypes."""
        default = get_config()["transform_output"]
        wanted = getattr(self, "_sklearn_output_config", {}).get("transform", default)
        if wanted == "pandas":
            table = result.to_pandas()
            return table.set_axis(X.index) if hasattr(X, "iloc") else table
        return result if wanted == "polars" else result.to_numpy(writable=True)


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
    kinds = [kind for kind in _READERS if isinstance(scaler, kind)]
    if not kinds:
        known = ", ".join(kind.__name__ for kind in _READERS)
        raise TypeError(
            f"`to_params` converts {known}, got {type(scaler).__name__}; fit again here"
        )
    check_is_fitted(scaler)
    names = list(scaler.get_feature_names_out() if columns is None else columns)
    if len(set(names)) != len(names) or len(names) != scaler.n_features_in_:
        raise ValueError(
            f"`columns` must be {scaler.n_features_in_} distinct names, got {columns!r}"
        )
    method, found = _READERS[kinds[0]](scaler)
    usual = {"n": getattr(scaler, "n_samples_seen_", np.nan), "center": 0, "scale": 1}
    given = usual | {"offset": 0, "origin": 0, "anchor": 0}
    given |= {name: value for name, value in found.items() if value is not None}
    fields = {k: np.broadcast_to(v, len(names)).astype(float)[:, None] for k, v in given.items()}
    known = np.isfinite(fields["center"] + fields["scale"])
    step = Step(method, 0, names, ["Float64"] * len(names), fields, np.ones_like(known), known)
    return format.write(Model(pl.DataFrame(), names, [step]))


def _standard(s: Any) -> tuple[Method, dict[str, Any]]:
    stats = {"mean": s.mean_, "std": None if s.var_ is None else np.sqrt(s.var_)}
    stats["spread"] = stats["std"]
    if s.var_ is None:
        stats["n"] = np.nan  # without the variance there is nothing to merge
    parameters = {"center": s.mean_ if s.with_mean else None, "scale": s.scale_}
    return ZScore(with_mean=s.with_mean, with_std=s.with_std), stats | parameters


def _min_max(s: Any) -> tuple[Method, dict[str, Any]]:
    parameters = {"center": s.data_min_, "scale": 1 / s.scale_, "offset": s.feature_range[0]}
    method = MinMax(feature_range=s.feature_range, clip=s.clip)
    return method, parameters | {"min": s.data_min_, "max": s.data_max_}


def _robust(s: Any) -> tuple[Method, dict[str, Any]]:
    low, high = s.quantile_range
    method = Robust(quantile_range=(low / 100, high / 100), unit_variance=s.unit_variance)
    # The scale that a spread of 1 gives, to get the spread back.
    unit = 1 / method._normal_spread if s.unit_variance else 1.0
    spread = np.nan if s.scale_ is None else s.scale_ / unit
    stats = {
        "median": s.center_,
        "spread": np.where(np.isclose(spread, 1, 1e-12), np.nan, spread),
    }  # 1 may be 0
    return method, stats | {"center": s.center_, "scale": s.scale_}


def _max_abs(s: Any) -> tuple[Method, dict[str, Any]]:
    if getattr(s, "clip", False):  # the same line, between -max and max
        line = {"n": np.nan, "center": -s.scale_, "scale": s.scale_, "offset": -1}
        return MinMax(feature_range=(-1, 1), clip=True), line
    return MaxAbs(), {"scale": s.scale_, "min": -s.max_abs_, "max": s.max_abs_}


_READERS = {
    preprocessing.StandardScaler: _standard,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.RobustScaler: _robust,
    preprocessing.MaxAbsScaler: _max_abs,
}
