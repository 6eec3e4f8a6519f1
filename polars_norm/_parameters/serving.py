"""Applying a fit to arrays and single records, without building a frame where none is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_norm._engines.blocks.table import fits_float
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.columns import frame_of
from polars_norm._engines.links import in_float32, on_array
from polars_norm._math.exact import Exact
from polars_norm._math.operands import Array, is_large
from polars_norm._methods import Affine
from polars_norm._parameters.model import Model

OnFrame: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
Record: TypeAlias = dict[str, Any]
_NONE = type(None)
_NUMBERS = {float, int, _NONE}


class Server:
    """Runs a model's formulas on NumPy. For whatever is unusual it returns None."""

    def __init__(self, model: Model) -> None:
        self.model, self.columns, self.by = model, model.columns, model.groups.columns

    def array(self, data: Array, inverse: bool) -> Array | None:
        if self.by or not self._complete or data.ndim > 2:
            return None
        kind = data.dtype.char
        if data.shape[-1:] != (len(self.columns),):
            return None
        if kind != "d" and not (kind in "ef" or (data.dtype.kind in "iu" and fits_float(data))):
            return None
        if kind == "d" and data.size <= CHUNK:
            y = self._run(data.T if data.ndim == 2 else data[:, None], None, inverse)
            return y.T if data.ndim == 2 else y[:, 0]
        rows = np.atleast_2d(data)
        result = np.empty_like(rows, dtype=np.float32 if kind in "ef" else np.float64)

        chain, *others = self.model.all_chains
        narrow = kind == "f" and is_large(rows) and not others and in_float32(chain.links, inverse)

        def work(batch: slice) -> None:
            if narrow:
                result[batch] = on_array([narrow], Exact(rows[batch].T), None, inverse).T
            else:
                result[batch] = self._run(rows[batch].T.astype(float, copy=False), None, inverse).T

        in_threads(work, slices(len(rows), CHUNK // rows.shape[1]), rows.size)
        return result.reshape(data.shape)

    def record(self, record: Record, inverse: bool) -> Record | None:
        if self._lines and not inverse:
            return self._by_lines(record)
        try:
            values = [record[name] for name in self.columns]
            group = self._group(record) if self.by else None
        except (KeyError, TypeError):
            return None
        kinds = set(map(type, values))
        if not (kinds <= _NUMBERS and (self.by or self._complete)):
            return None
        x = np.array(values, dtype=float)
        if int in kinds and not fits_float(x):
            return None
        y = self._run(x[:, None], group, inverse).ravel().tolist()
        if _NONE in kinds:
            y = [None if value is None else result for value, result in zip(values, y, strict=True)]
        result = record.copy()
        result.update(zip(self.columns, y, strict=True))
        return result

    def lacks(self, record: Record) -> bool:
        """Whether the record's group surely has no parameters for any column."""
        try:
            key = tuple([record[name] for name in self.by])
        except KeyError:
            return False
        plain = all(x is None or type(x) is t for x, t in zip(key, self._key_types, strict=True))
        return plain and key not in self._covered

    def _by_lines(self, record: Record) -> Record | None:
        """For one record, Python's own arithmetic takes a third of NumPy's time."""
        result = record.copy()
        try:
            for name, center, scale, offset in self._lines:
                x = record[name]
                if type(x) is float or type(x) is int:
                    result[name] = (x - center) / scale + offset
                elif x is not None:
                    return None
        except (KeyError, OverflowError):
            return None
        return result

    def _run(self, x: Array, group: slice | None, inverse: bool) -> Array:
        chains = self.model.all_chains
        pick = None if group is None else lambda cells: cells[:, group]
        if len(chains) == 1 and self._quiet:
            y = on_array(chains[0].links, Exact(x), pick, inverse)
            return y.copy() if y is x else y
        y = np.empty_like(x)
        with np.errstate(all="ignore"):
            for places, links in chains:
                y[places] = on_array(links, Exact(x[places]), pick, inverse)
        return y

    def _group(self, record: Record) -> slice:
        key = tuple([record[name] for name in self.by])
        number, kinds = self._groups[key]
        if kinds != tuple(map(type, key)):  # True equals 1, but is another key
            raise KeyError(key)
        return number

    @cached_property
    def _known(self) -> Array:
        return np.array([self.model.coverage(name)[1] for name in self.columns])

    @cached_property
    def _groups(self) -> dict[tuple[object, ...], tuple[slice, tuple[type, ...]]]:
        """The place of each group that has all its parameters."""
        groups = self.model.groups
        # Python's times stop at microseconds, so finer keys could be confused.
        if any(getattr(dtype, "time_unit", None) == "ns" for dtype in groups.dtypes):
            return {}
        rows = zip(groups.iter_rows(), slices(groups.height, 1), self._known.min(0), strict=True)
        return {key: (place, tuple(map(type, key))) for key, place, whole in rows if whole}

    @cached_property
    def _covered(self) -> set[tuple[object, ...]]:
        """The keys of the groups that have any parameters."""
        some = self._known.max(axis=0)
        return (
            set(self.model.groups.filter(some).iter_rows()) if self.by else {()} if some else set()
        )

    @cached_property
    def _key_types(self) -> list[type | None]:
        """The types whose values Python compares just as the keys are matched."""
        types = (dtype.to_python() for dtype in self.model.groups.dtypes)
        return [kind if kind in (str, int, bool, date) else None for kind in types]

    @cached_property
    def _lines(self) -> list[tuple[str, float, float, float]]:
        """Each column's `center`, `scale` and `offset`, if these say all that the fit does."""
        if self.by or not self._complete:
            return []
        lines = []
        for _, (link, *later) in self.model.all_chains:
            for method, (name,), p, _, _ in link.each():
                if later or not (isinstance(method, Affine) and method._is_plain(p)):
                    return []
                lines.append((name, float(p["center"]), float(p["scale"]), float(p["offset"])))
        return lines

    @cached_property
    def _complete(self) -> bool:
        return bool(self.columns) and self.model.complete

    @cached_property
    def _quiet(self) -> bool:
        """Whether the formulas never make NumPy warn. Silencing it costs as much as running one."""
        return all(isinstance(step.method, Affine) for step in self.model.steps)


def record_as_frame(
    record: Mapping[str, Any],
    names: Sequence[str],
    keys: Sequence[str],
    suffix: str,
    apply: OnFrame,
) -> Record:
    def column(name: str) -> pl.Series:
        value = record[name]
        if isinstance(value, list | tuple):  # whose numbers may mix int and float
            return pl.Series(name, [value], strict=False)
        return pl.Series(name, value[None] if isinstance(value, np.ndarray) else [value])

    present = [name for name in names if name in record]
    result = apply(frame_of(column(name) for name in {*present, *keys} if name in record))
    scaled = {}
    for name in present:
        y = result[name + suffix]
        is_array = isinstance(record[name], np.ndarray)
        scaled[y.name] = y.to_numpy(writable=True)[0] if is_array else y.to_list()[0]
    return {**record, **scaled}


def array_as_frame(data: Array, names: list[str], apply: OnFrame) -> Array:
    rows = data[:, None] if data.ndim == 1 and len(names) == 1 else np.atleast_2d(data)
    if data.ndim not in (1, 2) or rows.shape[1] != len(names):
        raise ValueError(
            f"the array has shape {data.shape}, but its last axis must hold the "
            f"{len(names)} columns {names[:12]}; choose others with `columns=`"
        )
    frame = frame_of([pl.Series(*pair) for pair in zip(names, rows.T, strict=True)])
    return apply(frame).to_numpy(writable=True).reshape(data.shape)
