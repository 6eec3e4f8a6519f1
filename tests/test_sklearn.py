"""The scikit-learn transformer, and conversion of fitted scalers."""

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from sklearn import preprocessing as sk
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_checks

import polars_norm as pn
from polars_norm.sklearn import Scaler, to_params

X, Y = load_wine(return_X_y=True)
GROUPED = pl.DataFrame({"g": ["a", "a", "b", "b"], "x": [0, 2, 10, 30]})


@pytest.mark.parametrize("methods", [None, pn.MinMax(), [pn.Robust(), pn.MaxAbs()]], ids=repr)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(methods):
    estimator_checks.check_estimator(Scaler(methods))


@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_the_checks_of_names_and_output(check):
    getattr(estimator_checks, check)("Scaler", Scaler())


def test_a_search_refits_on_each_fold():
    def search(scaler, grid):
        pipeline = Pipeline([("scale", scaler), ("model", KNeighborsClassifier())])
        return GridSearchCV(pipeline, grid, n_jobs=2).fit(X, Y).cv_results_["mean_test_score"]

    ours = search(Scaler(), {"scale__methods": [pn.ZScore(cs.all()), [pn.MinMax()]]})
    theirs = search("passthrough", {"scale": [sk.StandardScaler(), sk.MinMaxScaler()]})
    np.testing.assert_allclose(ours, theirs)


def test_a_scaled_target():
    data = load_diabetes(return_X_y=True)
    ours, theirs = (
        TransformedTargetRegressor(Ridge(), transformer=scaler).fit(*data).predict(data[0])
        for scaler in (Scaler(), sk.StandardScaler())
    )
    np.testing.assert_allclose(ours, theirs)


def test_with_mean_reaches_the_z_scores():
    scaler = Scaler([pn.ZScore("x0"), pn.MinMax()]).set_params(with_mean=False)
    assert scaler.methods == [pn.ZScore("x0", with_mean=False), pn.MinMax()]


def test_partial_fit():
    scaler = Scaler()
    for part in np.array_split(X, 5):
        scaler.partial_fit(part)
    np.testing.assert_allclose(scaler.transform(X), sk.scale(X), atol=1e-12)
    assert scaler.params_["n"].to_list() == [len(X)] * X.shape[1]
    assert not hasattr(Scaler(pn.Robust()), "partial_fit")
    with pytest.raises(ValueError, match="chain"):
        Scaler([pn.ZScore(), pn.MinMax()]).partial_fit(X)


def test_groups_and_frames():
    expected = GROUPED.norm.zscore(by="g")
    assert_frame_equal(
        Scaler(by="g").set_output(transform="polars").fit_transform(GROUPED), expected
    )
    table = GROUPED.to_pandas().set_axis([9, 8, 7, 6])
    scaler = Scaler(by="g", unseen="null").set_output(transform="pandas").fit(table)
    pd.testing.assert_frame_equal(
        scaler.transform(table), expected.to_pandas().set_axis(table.index)
    )
    assert scaler.transform(table.assign(g="new"))["x"].isna().all()
    plain = Scaler(by="g").fit(GROUPED)
    assert plain.inverse_transform(plain.transform(GROUPED)).tolist() == GROUPED.to_numpy().tolist()
    with pytest.raises(ValueError, match="shape"):
        Scaler().fit(GROUPED.clear())


@pytest.mark.parametrize(
    "scaler",
    [
        sk.StandardScaler(),
        sk.StandardScaler(with_mean=False),
        sk.StandardScaler(with_mean=False, with_std=False),
        sk.MinMaxScaler((-1, 2), clip=True),
        sk.RobustScaler(quantile_range=(10, 90), unit_variance=True),
        sk.RobustScaler(with_centering=False),
        sk.RobustScaler(with_scaling=False),
        sk.MaxAbsScaler(),
        sk.MaxAbsScaler(clip=True),
    ],
    ids=repr,
)
def test_to_params(scaler):
    frame = pl.DataFrame(X).with_columns(constant=7.0)
    params, new = to_params(scaler.fit(frame)), frame * 1.3
    np.testing.assert_allclose(new.norm.transform(params), scaler.transform(new), atol=1e-12)
    assert "drift" not in frame.norm.drift(params)["status"]


def test_a_converted_scaler_can_be_updated():
    params = pl.DataFrame(X[90:], ["x" + str(i) for i in range(13)]).norm.update(
        to_params(sk.StandardScaler().fit(X[:90]))
    )
    np.testing.assert_allclose(pn.Fitted(params).transform(X), sk.scale(X), atol=1e-12)
    with pytest.raises(TypeError, match="Normalizer"):
        to_params(sk.Normalizer())
