"""Sharing NumPy work among as many threads as Polars has."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import polars as pl

T = TypeVar("T")
R = TypeVar("R")
CHUNK = 2**17
"""How many values are read at a time, so that a second pass over them finds them in the cache."""


def in_threads(work: Callable[[T], R], items: Sequence[T], values: int) -> list[R]:
    """Map over the items, which hold this many values in all. NaN and infinities are data here."""

    @np.errstate(all="ignore")
    def quiet(item: T) -> R:
        np.setbufsize(1024)  # NumPy copies rows that are shorter than this; `errstate` resets it
        return work(item)

    if len(items) < 2 or values < 4 * CHUNK or threading.current_thread().name.startswith(__name__):
        return list(map(quiet, items))
    # Once it has freed a block this large, glibc stops returning each piece's intermediates to
    # the system, from which they would come back as page faults. The block is never touched.
    np.empty(24 * CHUNK)
    with ThreadPoolExecutor(pl.thread_pool_size(), __name__) as pool:
        return list(pool.map(quiet, items))


def slices(total: int, length: int) -> list[slice]:
    length = max(length, 1)
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]
