"""What each method computes. Nothing here knows of frames, groups or windows."""

from polars_norm._methods.affine import Affine, Given, MaxAbs, MinMax, Robust, ZScore
from polars_norm._methods.base import METHODS, Columns, Estimator, Method
from polars_norm._methods.fixed import Asinh, Clip, Fixed, Log, Logit, Squash
from polars_norm._methods.power import BoxCox, YeoJohnson
from polars_norm._methods.quantile import Quantile
from polars_norm._methods.winsorize import Winsorize

__all__ = [
    "METHODS",
    "Affine",
    "Asinh",
    "BoxCox",
    "Clip",
    "Columns",
    "Estimator",
    "Fixed",
    "Given",
    "Log",
    "Logit",
    "MaxAbs",
    "Method",
    "MinMax",
    "Quantile",
    "Robust",
    "Squash",
    "Winsorize",
    "YeoJohnson",
    "ZScore",
]
