"""A few quantiles of a long array, without sorting or copying it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_norm._numerics import np

_SAMPLE = 20_000


def select(x: Any, positions: Sequence[float]) -> list[float]:
    """Return the sorted values at these fractional positions.

    A sample brackets each position, as in Floyd and Rivest's selection. That leaves the values
    below the bracket to count, and the few inside it to order.
    """
    sample = np.sort(x[:: max(x.size // _SAMPLE, 1)])
    column = pl.Series(x)  # its masks are bits, and so are quicker than NumPy's
    found = []
    for position in positions:
        low, high = _bracket(sample, position / x.size)
        under = column < low
        skipped, near = int(under.sum()), column.filter((column <= high) ^ under).to_numpy()
        if not skipped <= position <= skipped + near.size - 1:  # the data is periodic in the stride
            skipped, near = 0, x
        rank = int(position) - skipped
        near = np.partition(near, rank)
        lower, upper = near[rank], near[rank + (position % 1 > 0) :].min()
        found.append(lower + (upper - lower) * (position % 1))
    return found


def _bracket(sample: Any, share: float) -> tuple[float, float]:
    middle = share * sample.size
    margin = 3.5 * math.sqrt(middle * (1 - share)) + 4
    low, high = int(middle - margin), int(middle + margin)
    least = sample.item(low) if low > 0 else -math.inf
    return least, sample.item(high) if high < sample.size else math.inf
