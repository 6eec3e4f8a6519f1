"""Least squares for many groups at once, by a Gram-Schmidt QR of centred and scaled columns."""

from __future__ import annotations

import numpy as np

from polars_norm._math.operands import Array, is_zero

_EPSILON = 2.0**-52


class Runs:
    """Groups, as consecutive runs of rows, none of them empty."""

    def __init__(self, lengths: Array) -> None:
        self.lengths = lengths
        self.starts = lengths.cumsum() - lengths
        self.single = lengths.size == 1

    def reduce(self, how: np.ufunc, x: Array) -> Array:
        return how.reduceat(x, self.starts, axis=-1)

    def spread(self, x: Array) -> Array:
        """Return each group's value on its rows."""
        return x if self.single else np.repeat(x, self.lengths, axis=-1)

    def dot(self, rows: Array, x: Array) -> Array:
        return (rows @ x)[..., None] if self.single else self.reduce(np.add, rows * x)

    def combine(self, weights: Array, rows: Array) -> Array:
        """Return the sum of the rows, with weights that differ by group."""
        return (
            weights[:, 0] @ rows
            if self.single
            else np.einsum("ij,ij->j", self.spread(weights), rows)
        )


class Regression:
    """The fit of the last column on those before it.

    Parameters
    ----------
    columns
        A row for each predictor and one for the response. It is overwritten.
    rests
        What rounding each column to Float64 lost.
    precisions
        The relative rounding error that each column's values came with.

    Attributes
    ----------
    dependent
        Where a column is, within rounding, a combination of those before it. For a predictor that
        is collinearity, and for the response a perfect fit.
    """

    def __init__(
        self,
        columns: Array,
        rests: list[Array | float],
        precisions: list[float],
        runs: Runs,
        intercept: bool,
    ) -> None:
        width, groups = len(columns), runs.lengths.size
        self.runs, self.intercept = runs, intercept
        self.df = runs.lengths - (width - 1) - intercept
        self.means, self.units = np.zeros((2, width, groups))
        # Column j of the QR's R⁻¹, before it is divided by the length left of column j.
        self.recipes = np.zeros((width, width, groups))
        self.lengths, noise = np.zeros((2, width, groups))
        self.dependent = np.zeros((width, groups), bool)
        for j, x in enumerate(columns):
            self._standardize(j, x, rests[j])
            size = np.sqrt(runs.dot(x, x))
            raw = np.hypot(size, self.means[j] / self.units[j] * np.sqrt(runs.lengths))
            noise[j] = 32 * _EPSILON * size + 2 * precisions[j] * raw
            self.recipes[j, j] = 1.0
            for _ in range(2 if j else 0):  # once more removes what rounding left
                parts = runs.dot(columns[:j], x)
                x -= runs.combine(parts, columns[:j])
                self.recipes[j] -= np.einsum("ig,ikg->kg", parts, self._inverse(j))
            self.lengths[j] = np.sqrt(runs.dot(x, x))
            self.dependent[j] = self.lengths[j] <= (abs(self.recipes[j]) * noise).sum(axis=0)
            x *= runs.spread(np.where(self.dependent[j], 0.0, 1 / self.lengths[j]))
        self.basis, self.residuals = columns[:-1], columns[-1]
        self.noise = (abs(self.recipes[-1]) * noise).sum(axis=0) / self.lengths[-1]
        self.solved = (self.df >= 0) & ~self.dependent[:-1].any(axis=0)

    def coefficients(self) -> tuple[Array, Array]:
        """Return the estimates and their standard errors, the intercept first."""
        p = len(self.basis)
        slopes, inverse = -self.recipes[-1, :p], self._inverse(p)[:, :p]
        means = self.means / self.units
        estimates, factors, units = slopes, np.square(inverse).sum(axis=0), self.units[:p]
        if self.intercept:
            level = means[-1] - (slopes * means[:p]).sum(axis=0)
            reach = np.square(np.einsum("ikg,kg->ig", inverse, means[:p])).sum(axis=0)
            estimates = np.vstack([level, slopes])
            factors = np.vstack([1 / self.runs.lengths + reach, factors])
            units = np.vstack([np.ones_like(level), units])
        sigma = np.where(self.dependent[-1], 0.0, self.lengths[-1]) / np.sqrt(self.df)
        scale = np.where(self.solved, self.units[-1] / units, np.nan)
        return estimates * scale, np.where(self.df > 0, sigma * np.sqrt(factors) * scale, np.nan)

    def studentized(self, external: bool) -> Array:
        """Return the studentized residuals, NaN where they are undefined."""
        runs = self.runs
        free = 1 - np.einsum("ij,ij->j", self.basis, self.basis)
        if self.intercept:
            free -= runs.spread(1 / runs.lengths)
        free[free < 1e-12] = np.nan  # a leverage of 1
        ratios = self.residuals / np.sqrt(free)  # the residuals have length 1
        df = self.df - external
        factor = np.where(self.solved & ~self.dependent[-1] & (df > 0), np.sqrt(df), np.nan)
        if external:
            ratios /= np.sqrt(self._left_without(ratios, free))
        ratios *= runs.spread(factor)
        return np.asarray(ratios)

    def _left_without(self, ratios: Array, free: Array) -> Array:
        """Return the share of the squared residuals that is left in the fit without each row."""
        runs = self.runs
        left = 1 - np.square(ratios)
        close = np.flatnonzero(left < 1e-5)
        if close.size:
            # Nearly all of it is one row's, so the difference has few digits. Sum what is left.
            group = np.searchsorted(runs.starts, close, side="right") - 1
            group, first = np.unique(group, return_index=True)
            row, pull = close[first], np.zeros(runs.lengths.size)
            pull[group] = self.residuals[row] / free[row]
            weights = np.zeros((len(self.basis), pull.size))
            weights[:, group] = self.basis[:, row]
            others = self.residuals + runs.combine(weights * pull, self.basis)
            others += runs.spread(pull / runs.lengths * self.intercept)
            others[row] = 0.0
            left[close[left[close] < 1e-13]] = np.nan
            left[row] = runs.dot(others, others)[group]
        left[left <= runs.spread(np.square(self.noise))] = np.nan  # a perfect fit of the rest
        return left

    def _standardize(self, j: int, x: Array, rest: Array | float) -> None:
        runs = self.runs
        if self.intercept:  # the first value comes off exactly, and then the mean is small
            self.means[j] = x[runs.starts]
            x -= runs.spread(self.means[j])
        if not is_zero(rest):
            x += rest
        size = np.maximum(runs.reduce(np.maximum, x), -runs.reduce(np.minimum, x))
        self.units[j] = np.exp2(np.maximum(np.frexp(size)[1] - 1.0, -1000))
        x *= runs.spread(1 / self.units[j])
        for _ in range(2 * self.intercept):
            mean = runs.reduce(np.add, x) / runs.lengths
            x -= runs.spread(mean)
            self.means[j] += mean * self.units[j]

    def _inverse(self, j: int) -> Array:
        """Return the first j basis vectors as combinations of the standardized columns."""
        return self.recipes[:j] * np.where(self.dependent[:j], 0.0, 1 / self.lengths[:j])[:, None]
