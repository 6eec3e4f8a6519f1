"""Sharing NumPy work among as many threads as Polars has."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
import polars as pl

T = TypeVar("T")
R = TypeVar("R")
CHUNK = 2**17
"""How many values are read at a time, so that a second pass over them finds them in the cache."""

_alone = ContextVar("alone", default=False)
"""Whether this thread must not wait for the pool, as those of the pool itself must not."""

# Once it has freed a block this large, glibc stops returning each piece's intermediates to the
# system, from which they would come back as page faults. The block is never touched.
np.empty(24 * CHUNK)


def in_threads(work: Callable[[T], R], items: Sequence[T], values: int) -> list[R]:
    """Map over the items, which hold this many values in all. NaN and infinities are data here."""

    def quietly(some: Sequence[T]) -> list[R]:
        with np.errstate(all="ignore"):
            np.setbufsize(1024)  # NumPy copies rows that are shorter; `errstate` resets this
            return list(map(work, some))

    if len(items) < 2 or values < 4 * CHUNK or _alone.get():
        return quietly(items)
    return [result for (result,) in _pool(os.getpid()).map(quietly, zip(items))]


@contextmanager
def in_this_thread() -> Iterator[None]:
    """Keep work out of the pool. A thread of Polars that waited for it could deadlock the query."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the pool of a process. A fork needs its own, since it inherits no threads."""
    return ThreadPoolExecutor(pl.thread_pool_size(), __name__, _alone.set, (True,))


def slices(total: int, length: int) -> list[slice]:
    length = max(length, 1)
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]
