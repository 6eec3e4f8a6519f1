"""A fit as a query, run on DuckDB and SQLite."""

import sqlite3
from datetime import date, datetime

import duckdb
import numpy as np
import polars as pl
import pytest
from methods import ENTRIES
from surfaces import assert_close

import polars_norm as pn

RNG = np.random.default_rng(0)
DATA = pl.DataFrame(
    {
        "g": ["it's", None, "\\'); DROP TABLE t; --"] * 20,
        "h": [1, 2] * 30,
        "x": RNG.lognormal(size=60),
        "i": pl.Series(RNG.integers(1, 99, 60)).scatter([4], None),
    }
).with_row_index("id")
CHAINS = [[entry.method] for entry in ENTRIES if entry.method.name != "quantile"] + [
    [pn.Log(offset=1), pn.ZScore(), pn.Squash()],
    [pn.Robust(spread="mad"), pn.YeoJohnson(), pn.ZScore()],
    [pn.ZScore(), pn.Clip(bounds=(-1, 2)), pn.MaxAbs()],
    [pn.MinMax(feature_range=(0.1, 0.9)), pn.Logit(), pn.Asinh()],
]
dialects = pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def run(dialect, data, query, table="orders"):
    if dialect == "duckdb":
        return duckdb.connect().register(table, data).sql(query).pl()
    data = data.with_columns(pl.selectors.temporal().dt.to_string().str.strip_suffix(".000000"))
    with sqlite3.connect(":memory:") as db:
        db.execute(f"CREATE TABLE {quoted(table)} ({', '.join(map(quoted, data.columns))})")
        db.executemany(
            f"INSERT INTO {quoted(table)} VALUES ({','.join('?' * data.width)})", data.rows()
        )
        return pl.read_database(query, db, infer_schema_length=None)


def check(dialect, data, fitted, **options):
    query = fitted.to_sql("orders", dialect=dialect, suffix="_z", **options)
    if isinstance(options.get("unseen"), list):
        options["unseen"] = [*options["unseen"], "null"]
    actual, expected = (
        run(dialect, data, query).sort("id"),
        fitted.transform(data, suffix="_z", **options),
    )
    assert actual.columns == expected.columns
    for name in expected.columns[data.width :]:
        assert_close(actual[name], expected[name], label=name)


@dialects
@pytest.mark.parametrize("by", [None, ["g", "h"]])
@pytest.mark.parametrize("methods", CHAINS, ids=repr)
def test_the_query_gives_what_transform_gives(dialect, by, methods):
    params = DATA.norm.fit([method.on(["x", "i"]) for method in methods], by=by)
    check(dialect, DATA, pn.Fitted(params), unseen="null")


@dialects
def test_fallbacks_and_thin_groups(dialect):
    fine = DATA[:14].norm.fit(pn.ZScore("x", "i"), by=["g", "h"])
    coarse, overall = (
        DATA[:41].filter(h=1).norm.fit(pn.MinMax("x", "i"), by=by) for by in ("h", None)
    )
    for unseen in ("null", [coarse], [coarse, overall]):
        check(dialect, DATA, pn.Fitted(fine), unseen=unseen, min_samples=3)


@dialects
@pytest.mark.parametrize(
    "keys",
    [
        [date(2024, 1, 1), None],
        [datetime(2024, 1, 1, 5), None],
        [True, False],
        [0.1, None],
        [2**60, 2**60 + 1],
    ],
)
def test_keys_of_any_plain_dtype_and_integers_beyond_a_double(dialect, keys):
    data = DATA.with_columns(g=pl.Series(keys * 30), i=pl.col("i") + 18 * 10**17)
    check(
        dialect,
        data,
        pn.Fitted(data.norm.fit(pn.ZScore("i"), pn.MinMax("x"), by="g")),
        unseen="null",
    )


@dialects
def test_names_stay_text(dialect):
    names = {"x": 'a"; DROP TABLE t; --', "g": "select *", "i": "t"}
    data = DATA.rename(names)
    fitted = pn.Fitted(data.norm.fit(pn.ZScore(names["x"], "t"), by="select *"))
    check(dialect, data, fitted, unseen="null")
    query = fitted.to_sql(
        "my orders", dialect=dialect, unseen="null", columns={"h": "t"}, keep=["id"]
    )
    expected = fitted.transform(data, columns={"h": "t"})
    assert_close(run(dialect, data, query, "my orders").sort("id")["h"], expected["h"])


def test_which_columns_are_selected():
    fitted = pn.Fitted(DATA.norm.fit(pn.ZScore("x"), by="g"))
    found = {
        d: run(d, DATA, fitted.to_sql("orders", dialect=d, unseen="null"))
        for d in ("duckdb", "sqlite")
    }
    assert (found["duckdb"].columns, found["sqlite"].columns) == (DATA.columns, ["g", "x"])
    assert_close(found["duckdb"].sort("id")["x"], fitted.transform(DATA)["x"])


@dialects
def test_a_value_outside_the_domain_is_null(dialect):
    for method in (pn.Log("x"), pn.BoxCox("x")):
        query = pn.Fitted(DATA.norm.fit(method)).to_sql("orders", dialect=dialect)
        assert run(dialect, pl.DataFrame({"x": [-1.0]}), query).item() is None


def test_refusals():
    grouped = pn.Fitted(DATA.norm.fit(pn.ZScore("x"), by="g"))
    for options in ({}, {"unseen": "raise"}):
        with pytest.raises(ValueError, match="SQL cannot raise"):
            grouped.to_sql("orders", **options)
    with pytest.raises(ValueError, match="`x` goes through `quantile`"):
        pn.Fitted(DATA.norm.fit(pn.Quantile("x"))).to_sql("orders")
    with pytest.raises(ValueError, match="`v` holds vectors"):
        pn.Fitted(pl.DataFrame({"v": [[1, 2]]}).norm.fit(pn.ZScore("v"))).to_sql("orders")
