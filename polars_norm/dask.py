"""Fitting and transforming Parquet files on a Dask cluster. Needs the `dask` extra.

Each task is Polars on one file. Every worker must see the files under the same paths.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import polars as pl
import polars.selectors as cs

from polars_norm._engines.columns import By, Schema, key_names
from polars_norm._extras import extra
from polars_norm._methods import Method
from polars_norm._namespaces.functions import merge, norm
from polars_norm._parameters.fit import check_methods
from polars_norm._parameters.fitted import Fitted, Pairs, Params, Unseen
from polars_norm._parameters.merge import check_mergeable

distributed = extra("distributed", "dask")

__all__ = ["fit", "transform"]

Files: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
T = TypeVar("T")
_FAN_IN = 8


def fit(
    client: Any,
    files: Files,
    *methods: Method | Sequence[Method],
    by: By = None,
    retries: int = 2,
    progress: bool = False,
) -> pl.DataFrame:
    """Fit each file on a worker and merge the fits in a tree. Return the parameter frame.

    Parameters
    ----------
    client
        A `distributed.Client`.
    files
        A folder, a glob, or a list of Parquet files.
    *methods, by
        As for `norm.fit`, with `ZScore`, `MinMax` or `MaxAbs`. A key may come from
        `key=value` folders.
    retries
        How often Dask runs a failed task again.
    progress
        Whether to show Dask's progress bar.
    """
    chosen = check_methods(methods)
    for method in chosen:
        check_mergeable(method)
    submit = {"retries": retries, "pure": False}  # the files may have changed since an earlier call
    paths = _paths(files)
    in_file, in_folders = _schemas(paths)
    keys = key_names(by, in_file | in_folders)
    hive = in_folders if in_folders.keys() & keys else {}
    level = client.map(_fit_file, paths, methods=chosen, by=keys, hive=hive, **submit)
    merged = False  # even a lone fit goes through `merge`, which refuses chains
    while not merged:
        merged = len(level) <= _FAN_IN
        parts = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
        level = client.map(merge, parts, **submit)
    params: pl.DataFrame = _gather(client, level, progress)[0]
    return params


def transform(
    client: Any,
    files: Files,
    params: Params,
    directory: str | os.PathLike[str],
    *,
    columns: Pairs = None,
    suffix: str = "",
    unseen: Unseen = "raise",
    strict: bool = True,
    min_samples: int | None = None,
    overwrite: bool = False,
    retries: int = 2,
    progress: bool = False,
) -> list[Path]:
    """Write a transformed copy of each file, and return the new paths in the order of the files.

    The copies keep their names, their layout below the files' common folder, and every `key=value`
    folder of their paths. A copy appears only when it is whole: until then it is in a hidden
    folder beside `directory`. An input file is never overwritten.

    Parameters
    ----------
    client, files, retries, progress
        As for `fit`.
    params, columns, suffix, unseen, strict, min_samples
        As for `norm.transform`.
    directory
        The folder to write to.
    overwrite
        Whether to replace copies that exist. Otherwise one is an error, before any work starts.
    """
    sources, folder = _paths(files), _local(directory)
    root = Path(os.path.commonpath([source.parent for source in sources]))
    below = folder.joinpath(*(part for part in root.parts if "=" in part))
    targets = [below / source.relative_to(root) for source in sources]
    for clash in {path.resolve() for path in sources} & {path.resolve() for path in targets}:
        raise ValueError(
            f"the output would overwrite the input {clash}; choose another `directory`"
        )
    for target in (target for target in targets if not overwrite and target.exists()):
        raise FileExistsError(
            f"{target} exists; choose another `directory`, or pass `overwrite=True`"
        )
    own = Fitted(params)
    keys = {key for fit in (own, *own._fallbacks(unseen)[0]) for key in fit.by}
    in_folders = _schemas(sources)[1]
    # Any other file inside the folder, hidden or not, would break a read of it.
    top = next(
        path for path in (folder.resolve(), *folder.resolve().parents) if "=" not in path.name
    )
    drafts = top.parent / f".{top.name}.{uuid4().hex}.drafts"
    options = {"columns": columns, "suffix": suffix, "strict": strict, "min_samples": min_samples}
    # As a task's result, the fit is sent once per worker, and is made again if a worker is lost.
    fitted = client.submit(Fitted, own, pure=False)
    hive = in_folders if in_folders.keys() & keys else {}
    futures = client.map(
        _transform_file, sources, targets, drafts=drafts, hive=hive, fitted=fitted,
        unseen=unseen, retries=retries, pure=False, **options,
    )  # fmt: skip
    try:
        _gather(client, futures, progress)
    finally:
        client.cancel(futures)
        shutil.rmtree(drafts, ignore_errors=True)
    return targets


def _local(path: str | os.PathLike[str]) -> Path:
    if re.match(r"[a-zA-Z][\w+.-]+:/", text := os.fspath(path)):
        raise ValueError(
            f"{text!r} is a URL, but the workers need paths that they share; mount the storage, or "
            "use `scan_parquet` and `sink_parquet` with `norm.fit` and `norm.transform`"
        )
    return Path(os.path.abspath(text))


def _paths(files: Files) -> list[Path]:
    paths: list[Path] = []
    for given in [files] if isinstance(files, str | os.PathLike) else files:
        path = _local(given)
        pattern = (
            os.path.join(glob.escape(str(path)), "**", "*.parquet") if path.is_dir() else given
        )
        found = [str(path)] if path.is_file() else glob.glob(os.fspath(pattern), recursive=True)
        if not (found := [file for file in sorted(found) if os.path.isfile(file)]):
            raise FileNotFoundError(f"no file matches {os.fspath(pattern)!r}; check the pattern")
        paths += map(_local, found)
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("`files` must name at least one file, and each file only once")
    return paths


def _schemas(paths: list[Path]) -> tuple[Schema, Schema]:
    """Return the columns of the first file, and those that the `key=value` folders add."""
    own = _naming(paths[0], lambda: dict(_scan(paths[0], {}).collect_schema()))
    layouts = {
        tuple(part.split("=")[0] for part in path.parent.parts if "=" in part) for path in paths
    }
    if len(layouts) > 1 or not (names := set[str](*layouts)) - own.keys():
        return own, {}
    # From all the paths, since one alone could make a number of text.
    schema = pl.scan_parquet(paths, hive_partitioning=True, glob=False).collect_schema()
    return own, {name: dtype for name, dtype in schema.items() if name in names}


def _scan(path: Path, hive: Schema) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=bool(hive), hive_schema=hive or None)


def _naming(path: Path, work: Callable[[], T]) -> T:
    try:
        return work()
    except (pl.exceptions.PolarsError, ValueError, TypeError) as error:
        raise type(error)(f"in {path}: {error}") from error


def _gather(client: Any, futures: list[Any], progress: bool) -> Any:
    if progress:
        distributed.progress(futures, notebook=False)
    return client.gather(futures)


def _fit_file(path: Path, methods: list[Method], by: list[str], hive: Schema) -> pl.DataFrame:
    def work() -> pl.DataFrame:
        unused = hive.keys() - _scan(path, {}).collect_schema().keys() - set(by)
        return norm(_scan(path, hive).drop(cs.by_name(unused))).fit(methods, by=by)

    return _naming(path, work)


def _transform_file(
    source: Path, target: Path, drafts: Path, hive: Schema, fitted: Fitted, **options: Any
) -> None:
    draft = drafts / f"{uuid4().hex}.tmp"

    def work() -> None:
        in_folders = hive.keys() - _scan(source, {}).collect_schema().keys()
        scaled = fitted.transform(_scan(source, hive), **options)
        scaled.drop(cs.by_name(in_folders)).sink_parquet(draft)

    drafts.mkdir(parents=True, exist_ok=True)
    _naming(source, work)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(target)
