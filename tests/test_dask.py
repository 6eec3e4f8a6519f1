"""Fitting and transforming files on a real cluster of two worker processes."""

import os

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import polars_norm as pn
import polars_norm.dask as pnd

pytestmark = pytest.mark.xdist_group("dask")
RNG = np.random.default_rng(0)
DATA = pl.DataFrame(
    {"g": np.arange(2000) // 300, "x": RNG.normal(1e9, 1, 2000), "y": RNG.random(2000)}
)
METHODS = pn.ZScore("x"), pn.MinMax(pl.selectors.starts_with("y"))


@pytest.fixture(scope="module")
def client():
    options = {"processes": True, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "in" / f"day={i:02}" / "part[0].parquet" for i in range(11)]
    for i, path in enumerate(paths):  # the last is empty
        path.parent.mkdir(parents=True)
        DATA.slice(i * 200, 200).write_parquet(path)
    return paths


def read(paths):
    return pl.concat(pl.read_parquet(path, glob=False) for path in paths)


@pytest.mark.parametrize("by", [None, "g"])
def test_the_cluster_gives_what_one_machine_gives(client, files, tmp_path, by):
    params = pnd.fit(client, tmp_path / "in/**/*.parquet", *METHODS, by=by, progress=by is None)
    written = pnd.transform(client, files, params, tmp_path / "out")
    assert written == [tmp_path / "out" / path.relative_to(tmp_path / "in") for path in files]
    expected = DATA.norm.transform(DATA.norm.fit(*METHODS, by=by))
    assert_frame_equal(read(written), expected, rel_tol=1e-9, abs_tol=1e-9)
    assert_frame_equal(read(files), DATA)


def test_a_retried_task_gives_the_same_result(client, files, tmp_path):
    def fail_first_write():
        sink = pl.LazyFrame.sink_parquet

        def flaky(frame, path):
            pl.LazyFrame.sink_parquet = sink
            path.write_bytes(b"half a file")
            raise OSError("the disk hiccuped")

        pl.LazyFrame.sink_parquet = flaky

    params = DATA.norm.fit(*METHODS)
    client.run(fail_first_write)
    written = pnd.transform(client, files, params, tmp_path / "out")
    assert_frame_equal(read(written), DATA.norm.transform(params))
    assert sorted(path for path in (tmp_path / "out").rglob("*") if path.is_file()) == written


def test_a_changed_file_is_read_again(client, files):
    assert pnd.fit(client, files[0], pn.ZScore("x"))["n"].item() == 200
    DATA.write_parquet(files[0])
    assert pnd.fit(client, files[0], pn.ZScore("x"))["n"].item() == 2000


def test_refusals(client, files, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(ValueError, match="overwrite the input"):
        pnd.transform(client, files, DATA.norm.fit(*METHODS), tmp_path / "link")
    with pytest.raises(ValueError, match="`robust` cannot be merged"):
        pnd.fit(client, files, pn.Robust())
    with pytest.raises(ValueError, match="chain"):
        pnd.fit(client, files[:1], pn.ZScore(), pn.MinMax())
    with pytest.raises(FileNotFoundError, match="no file matches"):
        pnd.fit(client, tmp_path / "*.none", pn.ZScore())

    for url in ("s3://bucket/*.parquet", ["https://example.org/a.parquet"]):
        with pytest.raises(ValueError, match="is a URL"):
            pnd.fit(client, url, pn.ZScore())
    with pytest.raises(ValueError, match="is a URL"):
        pnd.transform(client, files, DATA.norm.fit(*METHODS), "s3://bucket/out")


def test_days_that_are_written_in_turn_are_all_kept(client, files, tmp_path):
    params, out = DATA.norm.fit(*METHODS), tmp_path / "out"
    for day in ("00", "01"):
        pnd.transform(client, tmp_path / f"in/day={day}/*.parquet", params, out)
    assert pl.read_parquet(out)["day"].to_list() == [0] * 200 + [1] * 200
    with pytest.raises(FileExistsError, match="overwrite=True"):
        pnd.transform(client, files, params, out)
    assert pl.read_parquet(out).height == 400
    pnd.transform(client, files, params, out, overwrite=True)
    assert pl.read_parquet(out).height == 2000


def test_a_folder_with_hive_keys(client, files, tmp_path):
    whole = pl.read_parquet(tmp_path / "in")
    params = pnd.fit(client, tmp_path / "in", pn.MinMax(), by="day")
    assert_frame_equal(params, whole.norm.fit(pn.MinMax(), by="day"))
    options = {"min_samples": 201, "unseen": [DATA.norm.fit(pn.MaxAbs())]}
    written = pnd.transform(client, tmp_path / "in", params, tmp_path / "out", **options)
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), whole.norm.transform(params, **options))
    assert read(written).columns == DATA.columns


def test_a_worker_that_dies_leaves_nothing_in_the_folder(client, files, tmp_path):
    def die_while_writing(flag):
        sink = pl.LazyFrame.sink_parquet

        def fatal(frame, path):
            pl.LazyFrame.sink_parquet = sink
            if flag.exists():
                return sink(frame, path)
            flag.touch(), path.write_bytes(b"half a file")
            return os._exit(1)

        pl.LazyFrame.sink_parquet = fatal

    client.run(die_while_writing, tmp_path / "died")
    pnd.transform(client, files, DATA.norm.fit(*METHODS), tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out").height == 2000
    assert sorted(path.name for path in tmp_path.iterdir()) == ["died", "in", "out"]
    client.wait_for_workers(2)


def test_an_error_names_its_file(client, files, tmp_path):
    DATA.drop("x").write_parquet(files[3])
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match=r"day=03.*`x` is missing"):
        pnd.fit(client, files, *METHODS, retries=0)
    files[3].write_bytes(b"not Parquet")
    with pytest.raises(pl.exceptions.PolarsError, match="day=03"):
        pnd.transform(client, files, DATA.norm.fit(*METHODS), tmp_path / "out", retries=0)
