"""Each row's log-likelihood in NumPy, as PyMC gives it. Its parameters are unbounded."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betaln, expit, gammaln, log_expit

from boxlab.core.data import Floats


def normal(y: Floats, curve: Floats, log_sigma: Floats) -> Any:
    return -(((y - curve) * np.exp(-log_sigma)) ** 2 + np.log(2 * np.pi)) / 2 - log_sigma


def student(y: Floats, curve: Floats, log_sigma: Floats, log_tails: Floats) -> Any:
    nu, z = 2 + np.exp(log_tails), (y - curve) * np.exp(-log_sigma)
    return -(nu + 1) / 2 * np.log1p(z**2 / nu) - betaln(nu / 2, 0.5) - np.log(nu) / 2 - log_sigma


def log_normal(logs: Floats, curve: Floats, log_sigma: Floats) -> Any:
    return normal(logs, curve, log_sigma) - logs


def gamma(logs: Floats, curve: Floats, log_sigma: Floats) -> Any:
    shape, excess = np.exp(-2 * log_sigma), logs - curve
    # Stirling's series, where the exact terms would cancel and leave only rounding error.
    stirling = -log_sigma - np.log(2 * np.pi) / 2 - 1 / (12 * shape)
    height = np.where(shape > 100, stirling, shape * (np.log(shape) - 1) - gammaln(shape))
    return height + shape * (excess - np.expm1(excess)) - logs


def beta(y: Floats, curve: Floats, log_size: Floats) -> Any:
    a, b = np.exp(log_size) * expit(curve), np.exp(log_size) * expit(-curve)
    return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - betaln(a, b)


def poisson(y: Floats, curve: Floats) -> Any:
    return y * curve - np.exp(curve) - gammaln(y + 1)


def negative_binomial(y: Floats, curve: Floats, log_shape: Floats) -> Any:
    shape, log_odds = np.exp(log_shape), curve - log_shape
    ways = -betaln(y + 1, shape) - np.log(y + shape)
    return ways + y * log_expit(log_odds) + shape * log_expit(-log_odds)


def zero_inflated(
    y: Floats, counts: Callable[..., Floats], curve: Floats, zeros: Floats, *extras: Floats
) -> Any:
    counted = counts(curve, *extras) + log_expit(-zeros)
    return np.where(y == 0, np.logaddexp(counted, log_expit(zeros)), counted)


def binomial(y: Floats, trials: Any, curve: Floats) -> Any:
    return _ways(y, trials) + y * curve + trials * log_expit(-curve)


def cloglog_binomial(y: Floats, trials: Floats, curve: Floats) -> Any:
    hazard = np.exp(curve)
    return _ways(y, trials) + y * np.log(-np.expm1(-hazard)) - (trials - y) * hazard


def beta_binomial(y: Floats, trials: Floats, curve: Floats, log_size: Floats) -> Any:
    a, b = np.exp(log_size) * expit(curve), np.exp(log_size) * expit(-curve)
    return _ways(y, trials) + betaln(y + a, trials - y + b) - betaln(a, b)


def ordinal(lowest: Any, highest: Any, over: Floats, under: Floats, gap: Floats) -> Any:
    """The curve is `over` the grade's lower cutpoint and `under` its upper, `gap` apart."""
    between = np.log(-np.expm1(-np.where(lowest | highest, np.inf, gap)))
    return np.where(lowest, 0, log_expit(over)) + np.where(highest, 0, log_expit(under)) + between


def _ways(y: Floats, trials: Any) -> Any:
    return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
