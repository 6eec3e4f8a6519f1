"""Which rows belong together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import or_
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_norm._engines.blocks.threads import CHUNK, slices
from polars_norm._engines.columns import frame_of, numbered_names
from polars_norm._math.operands import Array

NO_KEYS = pl.DataFrame()


class Piece(NamedTuple):
    """Some consecutive rows, arranged so that each of their groups is a run."""

    rows: slice
    order: Array | None
    groups: slice | Array
    starts: Array
    sizes: Array

    def take(self, block: Array) -> Array:
        part = block[:, self.rows]
        return part if self.order is None else gather(part, self.order)

    def reduce(self, how: np.ufunc, x: Array) -> Array:
        if self.starts.size > 1:  # only in one dimension does NumPy release the GIL
            starts = self.starts + x.shape[1] * np.arange(len(x))[:, None]
            return how.reduceat(x.ravel(), starts.ravel()).reshape(starts.shape)
        if how is np.add and x.dtype == float:
            total: Array = np.einsum("ij->i", x)
        else:
            total = how.reduce(x, axis=1)
        return total[:, None]

    def dot(self, x: Array, y: Array) -> Array:
        if self.starts.size > 1:
            return self.reduce(np.add, x * y)
        # `einsum` releases the GIL and, unlike `dot`, starts no BLAS threads.
        total: Array = np.einsum("ij,ij->i", x, y)[:, None]
        return total

    def spread(self, cells: Array) -> Array:
        """Return each group's value on its rows."""
        own = cells[:, self.groups]
        return own if self.starts.size == 1 else own.repeat(self.sizes, axis=1)


class Groups:
    """A partition of rows. The groups are numbered in the order of their first rows.

    Attributes
    ----------
    sizes, starts
        Each group's rows, and where they start once the rows are in `order`.
    keys
        A row for each group. It has no columns if there are no keys.
    """

    def __init__(
        self,
        sizes: Array,
        keys: pl.DataFrame = NO_KEYS,
        numbers: Array | None = None,
        firsts: Array | None = None,
    ) -> None:
        """Without each row's number and each group's first row, the groups are runs of rows."""
        self.sizes, self.keys, self.in_runs = sizes, keys, numbers is None
        ends = sizes.cumsum()
        self.starts, self.count = ends - sizes, sizes.size
        self.firsts = self.starts if firsts is None else firsts
        self.rows: int = ends.item(-1) if self.count else 0
        self._lock = Lock()
        self._pieces: dict[tuple[int, int], Piece] = {}
        if numbers is not None:
            self.numbers = numbers

    @classmethod
    def of(cls, keys: Sequence[pl.Series], rows: int) -> Groups:
        if not keys:
            return cls(np.array([rows]))
        plain = numbered_names(keys)
        heads = None
        if rows > CHUNK and lie_in_runs(keys):  # hash one row per run
            heads = _run_starts(plain)
        numbers, firsts = _numbered(plain if heads is None else plain[heads])
        firsts = firsts if heads is None else heads[firsts]
        distinct = frame_of(key[firsts] for key in keys)
        if (numbers[1:] >= numbers[:-1]).all():
            return cls(np.diff(firsts, append=rows), distinct)
        numbers = numbers if heads is None else numbers.repeat(np.diff(heads, append=rows))
        return cls(np.bincount(numbers), distinct, numbers, firsts)

    def repeated(self, rows: Array) -> Groups:
        """Return the groups of values that come from these rows. Some may be empty."""
        if self.count == 1:
            return Groups(np.array([rows.size]), self.keys)
        numbers = self.numbers[rows]
        return Groups(np.bincount(numbers, minlength=self.count), self.keys, numbers)

    @cached_property
    def numbers(self) -> Array:
        """The group of each row."""
        return np.arange(self.count).repeat(self.sizes)

    @cached_property
    def order(self) -> Array | None:
        """The rows by group and then as they came, or None if they are so already."""
        return None if self.in_runs else _stable_order(self.numbers, self.count)

    @cached_property
    def rectangles(self) -> tuple[Array, Array, list[tuple[int, int]]]:
        """Return a layout in which groups of about one size form a rectangle, to be sorted.

        That is the row in each place, with `rows` as padding; each group's first place; and the
        shapes of the rectangles.
        """
        step = 2 ** np.maximum(np.frexp(self.sizes)[1] - 3, 0)
        padded = np.maximum(-(-self.sizes // step) * step, 1)
        if self.count * (widest := padded.max(initial=1)) <= CHUNK // 32:
            padded[:] = widest  # padding is cheaper than many small calls
        by_size = padded.argsort(kind="stable")
        firsts = np.empty_like(padded)
        firsts[by_size] = padded[by_size].cumsum() - padded[by_size]
        members, rows = np.full(padded.sum(), self.rows), np.arange(self.rows)
        places = rows + (firsts - self.starts).repeat(self.sizes)
        members[places] = rows if self.order is None else self.order
        widths, heights = np.unique(padded, return_counts=True)
        return members, firsts, list(zip(heights.tolist(), widths.tolist(), strict=True))

    def pieces(self, width: int) -> list[Piece]:
        """Return rows of this many values in pieces that fit the cache, as far as groups allow."""
        length = max(2 * CHUNK // width, 256) if self.in_runs else max(CHUNK, 64 * self.count)
        length = min(length, self.rows)
        return list(map(self._piece, slices(self.rows, length)))

    def spread(self, cells: Array, rows: slice = slice(None)) -> Array:
        """Return each group's value on some rows, in a shape that goes with a block."""
        if self.count == 1:
            return cells
        if self.in_runs:
            return self._piece(slice(*rows.indices(self.rows)[:2])).spread(cells)
        return cells.take(self.numbers[rows], axis=1, mode="wrap")

    def _piece(self, rows: slice) -> Piece:
        with self._lock:  # or each thread would arrange it
            if (ends := (rows.start, rows.stop)) not in self._pieces:
                self._pieces[ends] = self._arranged(rows)
        return self._pieces[ends]

    def _arranged(self, rows: slice) -> Piece:
        if rows.stop - rows.start == self.rows and self.sizes.all():
            return Piece(rows, self.order, slice(None), self.starts, self.sizes)
        if self.in_runs:
            first, last = self.starts.searchsorted([rows.start, rows.stop - 1], "right")
            edges = np.append(self.starts[first - 1 : last], rows.stop) - rows.start
            edges[0] = 0
            return Piece(rows, None, slice(first - 1, last), edges[:-1], edges[1:] - edges[:-1])
        numbers = self.numbers[rows]
        counts = np.bincount(numbers)
        present = np.flatnonzero(counts)
        sizes = counts[present]
        order = _stable_order(numbers, self.count)
        return Piece(rows, order, present, sizes.cumsum() - sizes, sizes)


def gather(x: Array, order: Array) -> Array:
    """Return `x[..., order]`. Reading `x` in turn first brings it into the cache much sooner."""
    x[..., ::8].sum()
    return x.take(order, axis=-1, mode="wrap")


def _run_starts(keys: pl.DataFrame) -> Array:
    changed = reduce(or_, (key.slice(1).ne_missing(key.slice(0, len(key) - 1)) for key in keys))
    return np.append(0, changed.arg_true().to_numpy().astype(np.intp) + 1)


def lie_in_runs(keys: Sequence[pl.Series]) -> bool:
    """Whether the first rows of some long keys mostly repeat the row before."""
    pairs = min(len(keys[0]) - 1, 1000)
    return all((key.slice(0, pairs) != key.slice(1, pairs)).sum() < 0.3 * pairs for key in keys)


def _numbered(keys: pl.DataFrame) -> tuple[Array, Array]:
    """Return the number of each row's key, and the first row with each."""
    rows = keys.with_row_index()
    first = rows.select(pl.first("index").over(keys.columns)).to_series().to_numpy()
    firsts = np.flatnonzero(first == rows["index"].to_numpy())
    number = np.empty(firsts[-1] + 1 if firsts.size else 0, np.intp)
    number[firsts] = np.arange(firsts.size)
    return number[first], firsts


def _stable_order(numbers: Array, count: int) -> Array:
    if count <= 2**16:  # NumPy sorts small integers by radix
        return numbers.astype(np.min_scalar_type(count - 1)).argsort(kind="stable")
    return np.sort(numbers << 32 | np.arange(numbers.size)) & (2**32 - 1)


def sort_order(keys: pl.DataFrame) -> Array:
    """Return the order in which results with a row per group are shown."""
    if not keys.width:
        return np.zeros(1, np.intp)
    plain = numbered_names(keys)
    order = plain.select(pl.arg_sort_by(plain.columns, nulls_last=True))
    return order.to_series().to_numpy().astype(np.intp)
