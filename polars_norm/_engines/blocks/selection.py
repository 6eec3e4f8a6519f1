"""A few order statistics of a long array, without sorting or copying it."""

from __future__ import annotations

import math

import numpy as np
import polars as pl

from polars_norm._math.operands import Array

_SAMPLE = 20_000


def select(x: Array, ranks: Array) -> Array:
    """Return the sorted values at these ranks. Along the first axis, the ranks are neighbours.

    A sample brackets each rank, as in Floyd and Rivest's selection. That leaves the values below
    the bracket to count, and the few inside it to order.
    """
    sample = np.sort(x[:: max(x.size // _SAMPLE, 1)])
    column = pl.Series(x)  # its masks are bits, and so are quicker than NumPy's
    found = []
    for first, second in ranks.reshape(2, -1).T.tolist():
        low, high = _bracket(sample, first / x.size)
        under = column < low
        skipped, near = int(under.sum()), column.filter((column <= high) ^ under).to_numpy()
        if not skipped <= first <= second < skipped + near.size:  # x is periodic in the stride
            skipped, near = 0, x
        near = np.partition(near, first - skipped)
        found.append((near[first - skipped], near[second - skipped :].min()))
    return np.transpose(found).reshape(ranks.shape)


def _bracket(sample: Array, share: float) -> tuple[float, float]:
    middle = share * sample.size
    margin = 3.5 * math.sqrt(middle * (1 - share)) + 4
    low, high = int(middle - margin), int(middle + margin)
    least = sample.item(low) if low > 0 else -math.inf
    return least, sample.item(high) if high < sample.size else math.inf
