"""Applying a fit to arrays and single records, without building a frame where none is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import date
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_norm._engines.apply import on_array
from polars_norm._engines.blocks.table import fits_float
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.columns import frame_of
from polars_norm._math.exact import Exact
from polars_norm._math.operands import Array
from polars_norm._methods import Affine
from polars_norm._parameters.model import Chain, Model

OnFrame: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]


class Server:
    """Runs a model's formulas on NumPy. Whatever is unusual goes through a frame."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.columns = model.columns
        self.grouped = bool(model.groups.width)

    def serve(self, data: Any, inverse: bool) -> Any:
        """Return the result for an ordinary array or record, and None for anything else."""
        if type(data) is dict:
            return self._record(data, inverse)
        if type(data) is not np.ndarray or self.grouped or not self._complete:
            return None
        if data.shape[-1:] != (len(self.columns),) or data.ndim > 2:
            return None
        kind = data.dtype.char
        if kind != "d" and not (kind in "ef" or (data.dtype.kind in "iu" and fits_float(data))):
            return None
        if kind == "d" and data.size <= CHUNK:
            y = self._run(data.T if data.ndim == 2 else data[:, None], None, inverse)
            return y.T if data.ndim == 2 else y[:, 0]
        rows = np.atleast_2d(data)
        result = np.empty_like(rows, dtype=np.float32 if kind in "ef" else np.float64)

        def work(batch: slice) -> None:
            result[batch] = self._run(rows[batch].T.astype(float, copy=False), None, inverse).T

        in_threads(work, slices(len(rows), CHUNK // rows.shape[1]), rows.size)
        return result.reshape(data.shape)

    def record_as_frame(
        self, record: Mapping[str, Any], names: list[str], suffix: str, apply: OnFrame
    ) -> dict[str, Any]:
        by = self.model.groups.columns
        values = [
            pl.Series(name, [record[name]], pl.Float64 if record[name] is None else None)
            for name in names
            if name in record
        ]
        # A fallback may have keys of its own, and a record's other fields may be anything.
        others = [
            pl.Series(name, [value])
            for name, value in record.items()
            if name not in names and isinstance(name, str) and (name in by or _is_scalar(value))
        ]
        result = apply(frame_of(values + others))
        return {**record, **{s.name + suffix: result[s.name + suffix].item() for s in values}}

    def array_as_frame(self, data: Any, names: list[str], apply: OnFrame) -> Any:
        if not isinstance(data, np.ndarray):
            raise TypeError(
                f"expected a Polars DataFrame or LazyFrame, a dict or a NumPy array, got "
                f"{type(data).__name__} from `{type(data).__module__.split('.')[0]}`; convert it "
                "to one of these, as `pl.from_pandas` does"
            )
        if self.grouped:
            raise ValueError(
                f"this fit is by {self.model.groups.columns}, and an array has no keys; "
                "pass a frame or a dict"
            )
        rows = data[:, None] if data.ndim == 1 and len(names) == 1 else np.atleast_2d(data)
        if data.ndim not in (1, 2) or rows.shape[1] != len(names):
            raise ValueError(
                f"the array has shape {data.shape}, but its last axis must hold the "
                f"{len(names)} columns {names}; choose others with `columns=`"
            )
        frame = frame_of([pl.Series(*pair) for pair in zip(names, rows.T, strict=True)])
        return apply(frame).to_numpy(writable=True).reshape(data.shape)

    def _record(self, record: dict[str, Any], inverse: bool) -> dict[str, Any] | None:
        try:
            values = [record[name] for name in self.columns]
            group = self._group(record) if self.grouped else None
        except (KeyError, TypeError):
            return None
        kinds = set(map(type, values))
        if not (kinds and kinds <= {float, int} and (self.grouped or self._complete)):
            return None
        x = np.array(values, dtype=float)
        if int in kinds and not fits_float(x):
            return None
        result = record.copy()
        result.update(zip(self.columns, self._run(x[:, None], group, inverse).ravel().tolist()))  # noqa: B905
        return result

    def _run(self, x: Array, group: slice | None, inverse: bool) -> Array:
        chains = self._chains
        pick = None if group is None else lambda cells: cells[:, group]
        if len(chains) == 1 and self._quiet:
            y = on_array(chains[0].links, Exact(x), pick, inverse)
            return y.copy() if y is x else y
        y = np.empty_like(x)
        with np.errstate(all="ignore"):
            for places, links in chains:
                y[places] = on_array(links, Exact(x[places]), pick, inverse)
        return y

    def _group(self, record: dict[str, Any]) -> slice:
        key = tuple([record[name] for name in self._by])
        number, kinds = self._groups[key]
        if kinds != tuple(map(type, key)):  # True equals 1, but is another key
            raise KeyError(key)
        return number

    @cached_property
    def _by(self) -> list[str]:
        return self.model.groups.columns

    @cached_property
    def _groups(self) -> dict[tuple[Any, ...], tuple[slice, tuple[type, ...]]]:
        """The number of each group that has all its parameters."""
        model = self.model
        whole = np.all([model.coverage(name)[1] for name in self.columns], axis=0)
        # Python's times stop at microseconds, so finer keys could be confused.
        if any(getattr(dtype, "time_unit", None) == "ns" for dtype in model.groups.dtypes):
            return {}
        numbers = slices(whole.size, 1)
        rows = zip(model.groups.iter_rows(), numbers, whole, strict=True)
        return {key: (number, tuple(map(type, key))) for key, number, usable in rows if usable}

    @cached_property
    def _chains(self) -> list[Chain]:
        return self.model.chains(self.columns)

    @cached_property
    def _complete(self) -> bool:
        return bool(self.columns) and self.model.complete

    @cached_property
    def _quiet(self) -> bool:
        """Whether the formulas never make NumPy warn. Silencing it costs as much as running one."""
        return all(isinstance(step.method, Affine) for step in self.model.steps)


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | date)
