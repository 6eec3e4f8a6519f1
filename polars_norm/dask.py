"""Fitting and transforming Parquet files on a Dask cluster. Needs the `dask` extra.

Each task is Polars on one file. Every worker must see the files under the same paths.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias
from uuid import uuid4

import polars as pl

from polars_norm._engines.columns import By
from polars_norm._extras import extra
from polars_norm._methods import Method
from polars_norm._namespaces.functions import merge, norm
from polars_norm._parameters.fit import check_methods
from polars_norm._parameters.fitted import Fitted, Pairs, Params, Unseen
from polars_norm._parameters.merge import check_mergeable

distributed = extra("distributed", "dask")

__all__ = ["fit", "transform"]

Files: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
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
        A glob, or a list of Parquet files.
    *methods, by
        As for `norm.fit`, with `ZScore`, `MinMax` or `MaxAbs` and no chains.
    retries
        How often Dask runs a failed task again.
    progress
        Whether to show Dask's progress bar.
    """
    chosen = check_methods(methods)
    for method in chosen:
        check_mergeable(method)
    submit = {"retries": retries, "pure": False}  # the files may have changed since an earlier call
    level = client.map(_fit_file, _paths(files), methods=chosen, by=by, **submit)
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
    retries: int = 2,
    progress: bool = False,
) -> list[Path]:
    """Write a transformed copy of each file, and return the new paths in the order of the files.

    The copies keep their names and their layout below the files' common folder. A copy appears
    only when it is whole, and an input file is never overwritten.

    Parameters
    ----------
    client, files, retries, progress
        As for `fit`.
    params, columns, suffix, unseen, strict
        As for `norm.transform`.
    directory
        The folder to write to.
    """
    sources = _paths(files)
    root = os.path.commonpath([source.parent for source in sources])
    targets = [Path(directory).absolute() / source.relative_to(root) for source in sources]
    for clash in {path.resolve() for path in sources} & {path.resolve() for path in targets}:
        raise ValueError(
            f"the output would overwrite the input {clash}; choose another `directory`"
        )
    options = {"columns": columns, "suffix": suffix, "unseen": unseen, "strict": strict}
    # As a task's result, the fit is sent once per worker, and is made again if a worker is lost.
    fitted = client.submit(Fitted, Fitted(params), pure=False)
    futures = client.map(
        _transform_file, sources, targets, fitted=fitted, retries=retries, pure=False, **options
    )
    _gather(client, futures, progress)
    return targets


def _paths(files: Files) -> list[Path]:
    if isinstance(files, str | os.PathLike):
        pattern = os.fspath(files)
        files = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not files:
            raise FileNotFoundError(f"no file matches {pattern!r}; check the pattern")
    paths = [Path(os.path.abspath(file)) for file in files]
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("`files` must name at least one file, and each file only once")
    return paths


def _gather(client: Any, futures: list[Any], progress: bool) -> Any:
    if progress:
        distributed.progress(futures, notebook=False)
    return client.gather(futures)


def _fit_file(path: Path, methods: list[Method], by: By) -> pl.DataFrame:
    return norm(pl.scan_parquet(path, glob=False)).fit(methods, by=by)


def _transform_file(source: Path, target: Path, fitted: Fitted, **options: Any) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        fitted.transform(pl.scan_parquet(source, glob=False), **options).sink_parquet(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
