"""Reductions over windows in which nothing is ever subtracted.

Each window is split at a pivot, one of its rows. Scans run outward from the pivot both ways, and
the window joins one value from each. So only its own rows take part, and a spike leaves no trace.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from polars_norm._math.operands import Array


class Spans:
    """For some rows, the window `[start, stop)` and its pivot. Neighbours mostly share a pivot.

    Attributes
    ----------
    n
        The size of each window. An empty one is given a stand-in row, whose results mean nothing.
    """

    def __init__(self, start: Array, stop: Array, pivot: Array, total: int) -> None:
        self.total, self.given = total, (start, stop, pivot)
        sizes = stop - start
        self.n = sizes.astype(float)[None]
        if not sizes.all():
            start = np.minimum(start, total - 1)
            stop = np.maximum(stop, start + 1)
            pivot = np.where(sizes, pivot, start)
        self.start, self.stop, self.pivot = start, stop, pivot

    def among(self, rank: Array) -> Spans:
        """Return the windows once some rows are gone. `rank` counts those kept before each row."""
        start, stop, pivot = (rank.take(x, mode="wrap") for x in self.given)
        return Spans(start, stop, np.minimum(pivot, stop - 1), rank.item(-1))

    @cached_property
    def arms(self) -> Arms:
        return Arms(self.pivot, self.pivot - self.start, self.stop - 1 - self.pivot)


class Arms:
    """The scans, as the columns of a few rectangles. Each column starts at its pivot.

    Attributes
    ----------
    members
        The row in each place of the rectangles, which lie end to end.
    left, right
        The places at which each window's two scans end.
    """

    def __init__(self, pivot: Array, left: Array, right: Array) -> None:
        heads = np.append(0, np.flatnonzero(pivot[1:] != pivot[:-1]) + 1)
        reach = np.concatenate([np.maximum.reduceat(side, heads) for side in (left, right)])
        origin, direction = np.tile(pivot[heads], 2), np.repeat([-1, 1], heads.size)
        octave = np.frexp(reach)[1]
        first, stride = np.empty((2, reach.size), np.intp)
        self.shapes: list[tuple[int, int]] = []
        members, start = [], 0
        for size in np.flatnonzero(np.bincount(octave)):
            arms = np.flatnonzero(octave == size)
            steps = np.arange(reach[arms].max() + 1)[:, None]
            members.append((steps * direction[arms] + origin[arms]).ravel())
            first[arms], stride[arms] = np.arange(start, start + arms.size), arms.size
            self.shapes.append((steps.size, arms.size))
            start += members[-1].size
        self.members = np.concatenate(members)
        self.left_pivots, self.runs = first[: heads.size], np.diff(heads, append=pivot.size)
        self.left, self.right = (
            side * strides.repeat(self.runs) + firsts.repeat(self.runs)
            for side, strides, firsts in zip(
                (left, right), np.split(stride, 2), np.split(first, 2), strict=True
            )
        )

    def lay(self, x: Array) -> Array:
        return x.take(self.members, axis=-1, mode="wrap")

    def at_pivots(self, laid: Array) -> Array:
        return laid.take(self.left_pivots, axis=-1).repeat(self.runs, axis=-1)

    def rectangles(self, laid: Array) -> Iterator[Array]:
        start = 0
        for depth, width in self.shapes:
            yield laid[..., start : start + depth * width].reshape(*laid.shape[:-1], depth, width)
            start += depth * width

    def sides(self, laid: Array) -> tuple[Array, Array]:
        return laid.take(self.left, -1, mode="wrap"), laid.take(self.right, -1, mode="clip")

    def reduce(self, how: np.ufunc, laid: Array) -> Array:
        """Reduce each window, with its pivot counted twice. This overwrites the layout."""
        for rectangle in self.rectangles(laid):
            for earlier, later in scan(rectangle.shape[-2]):
                into = rectangle[..., later, :]
                how(rectangle[..., earlier, :], into, out=into)
        left, right = self.sides(laid)
        total: Array = how(left, right, out=left)
        return total


def scan(length: int) -> Iterator[tuple[slice, slice]]:
    """Yield the steps of Brent and Kung's scan: join the first slice into the second.

    Each step is one vector operation, rounding errors grow only with the logarithm of the length,
    and no result depends on what follows it.
    """
    gaps = [2**k for k in range(max(length.bit_length() - 1, 0))]
    for first, gap in [(g - 1, g) for g in gaps] + [(2 * g - 1, g) for g in reversed(gaps)]:
        if first + gap < length:
            yield slice(first, length - gap, 2 * gap), slice(first + gap, length, 2 * gap)
