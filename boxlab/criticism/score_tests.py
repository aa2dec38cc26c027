"""Tests for a pattern in one number per row, in the directions that the fit has left free."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, fdtrc, ndtr

from boxlab.core.data import Floats
from boxlab.criticism.regression import DrawRegression
from boxlab.criticism.significance import recalibrated

_MOST_ABSORBED = 0.6  # a direction beyond this belongs to the model
_LEAST_SPARE = 3  # degrees of freedom that a test must leave, to measure the noise by


@dataclass(frozen=True)
class Result:
    p_value: float
    statistic: float
    gain: float


class ScoreTests:
    """The observed numbers and their replicates, scaled so that each row's noise has variance 1.

    For a Normal linear model, `along` is the F test of added terms, and `in_order` is close to
    Durbin and Watson's. With `known_scale`, as for counts, `along` is the score test. `leverage` is
    another measure of each row's, for where the regression sees only a part of the fit.
    """

    def __init__(
        self,
        observed: Floats,
        replicated: Floats,
        regression: DrawRegression,
        known_scale: bool,
        leverage: Floats | None = None,
    ) -> None:
        loadings, noise = regression.split(replicated)
        self.sizes = np.sqrt(np.mean(noise**2, axis=1))
        varies = self.sizes > 1e-9
        scale = np.where(varies, 1 / np.maximum(self.sizes, 0.1), 0.0)
        self.observed, self.noise = observed * scale, noise * scale[:, None]
        self._loadings, self._known_scale = loadings * scale[:, None], known_scale
        self._variance = (self.sizes * scale) ** 2  # below 1 only where a row hardly ever varies
        self._chance = regression.chance
        self.leverage = (self._loadings**2).sum(axis=1) - self._chance * self._variance
        if leverage is not None:
            self.leverage = np.maximum(self.leverage, np.minimum(leverage, 1) * self._variance)
        self.rows = float(self._variance.sum())
        self.fitted_size = float(np.clip(self.leverage.sum(), 0, self.rows))
        self.freedom = self.rows - self.fitted_size
        self._total = float(self.observed @ self.observed)
        self._noise_totals = np.maximum((self.noise**2).sum(axis=0), 1e-300)

    def fitted_in(self, basis: Floats) -> Floats:
        """The directions within an orthonormal basis that the model has fitted."""
        loadings = basis.T @ self._loadings
        absorbed, turn = np.linalg.eigh(loadings @ loadings.T)
        return np.asarray(basis @ turn[:, absorbed - self._chance > _MOST_ABSORBED])

    def along(self, basis: Any, inflation: float = 1.0) -> Result | None:
        """The share of the sum of squares that lies in the basis. None if nothing is free there."""
        basis, free = self._free_part(basis)
        count = basis.shape[1]
        spare = self.freedom - free
        if count == 0 or spare < _LEAST_SPARE or not self._total > 0:
            return None
        degrees = free if sparse.issparse(basis) else count
        coefficients = basis.T @ self.observed
        explained = float(coefficients @ coefficients)
        rest = max(self._total - explained, 1e-9 * self._total)
        if self._known_scale:
            # Extra noise in the rows that matter is overdispersion, and no pattern.
            reach = np.asarray((basis * basis).sum(axis=1)).ravel()
            left = self.observed - basis @ coefficients
            noise = max(1.0, float(reach @ left**2) / count * self.rows / spare)
        else:
            noise = rest / spare
        ratio = explained / free / noise / inflation

        def simulated() -> Floats:
            found = ((basis.T @ self.noise) ** 2).sum(axis=0)
            if self._known_scale:
                return np.asarray(chdtrc(count, found))
            others = np.maximum(self._noise_totals - found, 1e-300) / (self.rows - count)
            return np.asarray(fdtrc(count, self.rows - count, found / count / others))

        nominal = (
            chdtrc(degrees, degrees * ratio) if self._known_scale else fdtrc(degrees, spare, ratio)
        )
        # Autocorrelated noise mimics a pattern that is smooth in the order of the rows.
        pattern = basis @ coefficients
        autocorrelation = max(_lag_one(pattern), 0.0) * max(_lag_one(self.observed - pattern), 0.0)
        gain = self._gain(
            explained / self._total, degrees, (1 + autocorrelation) / (1 - autocorrelation)
        )
        return Result(recalibrated(float(nominal), simulated), explained / self._total, gain)

    def in_order(self, neighbours: Floats) -> Result | None:
        """The correlation of each row with the next, where `neighbours` is 1."""
        pairs = float(neighbours @ (self._variance[1:] * self._variance[:-1]))
        if min(self.freedom, pairs) < 2 * _LEAST_SPARE or not self._total > 0:
            return None
        shared = neighbours @ (self._loadings[1:] * self._loadings[:-1]).sum(axis=1)
        found = float(neighbours @ (self.observed[1:] * self.observed[:-1])) / self._total
        excess = found + float(shared) / self.freedom
        # Fitting makes neighbours disagree, so that is a fault only where little was fitted.
        both_ways = self.fitted_size < min(0.15 * self.rows, 20)

        def tail(correlation: Any, freedom: float) -> Any:
            score = correlation * np.sqrt(freedom * (freedom + 2) / pairs)
            return 2 * ndtr(-np.abs(score)) if both_ways else ndtr(-score)

        def simulated() -> Floats:
            products = neighbours @ (self.noise[1:] * self.noise[:-1])
            return np.asarray(tail(products / self._noise_totals, self.rows))

        def shuffled() -> Floats:
            rng = np.random.default_rng(0)
            tables = rng.permuted(np.tile(self.observed, (500, 1)), axis=1)
            products = (tables[:, 1:] * tables[:, :-1]) @ neighbours
            return np.asarray(tail(products / self._total, self.rows))

        nominal = float(tail(excess, self.freedom))
        # Two rare events side by side are no evidence, and only shuffling the rows shows that.
        p_value = max(recalibrated(nominal, simulated), recalibrated(nominal, shuffled))
        return Result(p_value, found, self._gain(found**2, 1))

    def _free_part(self, basis: Any) -> tuple[Any, float]:
        """The directions that the model did not fit, and the noise that is expected in them."""
        loadings = basis.T @ self._loadings
        if sparse.issparse(basis):
            count = basis.shape[1]
            share = max(float((loadings**2).sum()) / max(count, 1) - self._chance, 0.0)
            return (basis, count * (1 - share)) if share < 0.4 else (basis[:, :0], 0.0)
        absorbed, turn = np.linalg.eigh(loadings @ loadings.T)
        kept = absorbed - self._chance < _MOST_ABSORBED
        count = int(kept.sum())
        return basis @ turn[:, kept], count - max(float((absorbed - self._chance)[kept].sum()), 0.0)

    def _gain(self, share: float, degrees: float, inflation: float = 1.0) -> float:
        return float(-self.freedom * np.log1p(-min(share, 1 - 1e-9)) / inflation - 3 * degrees)


def _lag_one(values: Floats) -> float:
    return float(values[1:] @ values[:-1]) / max(float(values @ values), 1e-300)
