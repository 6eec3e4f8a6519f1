"""Batches as they really arrive: with empty columns, whose dtype the reader had to guess."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_norm as pn

TRAIN = pl.DataFrame({"k": [1, 1], "a": [1, 3], "b": [10, 30]})
BATCHES = {
    "an empty CSV column": pl.read_csv(b"k,a,b\n1,1,\n1,3,\n"),
    "a header alone": pl.read_csv(b"k,a,b\n"),
    "a None field": pl.DataFrame([{"k": 1, "a": 1, "b": None}]),
    "Booleans": TRAIN.with_columns(b=pl.lit(None, pl.Boolean)),
}
ERRORS = (TypeError, pl.exceptions.InvalidOperationError)


@pytest.fixture(params=[False, True], ids=["eager", "lazy"])
def kind(request):
    return pl.DataFrame.lazy if request.param else pl.DataFrame.clone


@pytest.mark.parametrize("by", [None, "k"])
@pytest.mark.parametrize("name", BATCHES)
def test_an_empty_column_is_nulls(kind, name, by):
    batch, params = BATCHES[name], TRAIN.norm.fit(pn.ZScore("a", "b"), by=by)
    for way in (kind(batch).norm.transform, kind(batch).norm.inverse):
        result = way(params).lazy().collect()
        assert (result["b"].dtype, result["b"].count(), len(result)) == (pl.Float64, 0, len(batch))
        assert result["k"].equals(batch["k"], check_dtypes=True)
        assert_frame_equal(way(params, suffix="_z").lazy().collect()[batch.columns], batch)
    updated = kind(batch).norm.update(params).filter(column="b")
    assert_frame_equal(updated.drop("missing"), params.filter(column="b").drop("missing"))
    assert updated["missing"].item() == batch.height
    assert kind(batch).norm.drift(params).filter(column="b")["status"].item() == "missing"


def test_an_empty_column_in_expressions_and_records():
    fitted = pn.Fitted(TRAIN.norm.fit(pn.ZScore("a", "b")))
    assert BATCHES["an empty CSV column"].select(fitted.exprs()).rows() == [(-1, None), (1, None)]
    assert fitted.transform({"a": 3, "b": None}) == {"a": 1, "b": None}


def test_an_empty_key_is_the_null_group(kind):
    params = TRAIN.with_columns(k=pl.Series([1, None])).norm.fit(pn.ZScore(), by="k")
    batch = kind(pl.read_csv(b"k,a,b\n,4,30\n"))
    assert batch.norm.transform(params).lazy().collect().rows() == [(None, 1, 0)]


def test_markers_that_made_a_column_text_are_an_error(kind):
    batch, params = kind(pl.read_csv(b"k,a,b\n1,1,NA\n1,3,5\n")), TRAIN.norm.fit(pn.ZScore())
    acts = (
        lambda: batch.norm.zscore("b"),
        lambda: batch.norm.transform(params).lazy().collect(),
        lambda: batch.norm.update(params),
        lambda: batch.norm.drift(params),
    )
    for act in acts:
        with pytest.raises(ERRORS, match=r"`b` is String.*null_values"):
            act()
