"""Leave-one-out cross-validation: PSIS, and refits where that fails. Worker side."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from boxlab.compat import leave_out_weights
from boxlab.core.data import Floats

GOOD_PARETO_K = 0.7


@dataclass(frozen=True)
class Loo:
    elpd: Floats  # one term for each row
    pareto_k: Floats  # infinite where it could not be estimated
    refitted: int
    unreliable: int  # rows with a bad k that were not refitted


def leave_one_out(
    log_likelihood: Floats, efficiency: float, refit: Callable[[int], Floats], max_refits: int
) -> Loo:
    """Score `log_likelihood`, shaped (draws, rows), whose ESS per draw is `efficiency`.

    `refit(row)` gives that row's log-likelihood under draws from a fit that has not seen it.
    """
    elpd, pareto_k = np.array([_smoothed(row, efficiency) for row in log_likelihood.T]).T
    bad = [int(row) for row in np.argsort(-pareto_k) if pareto_k[row] > GOOD_PARETO_K]
    for row in bad[:max_refits]:
        elpd[row] = log_mean_exp(refit(row))
    return Loo(elpd, pareto_k, len(bad[:max_refits]), len(bad[max_refits:]))


def log_mean_exp(terms: Floats) -> Floats:
    """The log of the mean density over draws, which are the first axis."""
    return np.asarray(logsumexp(terms, axis=0) - np.log(len(terms)))


def _smoothed(log_likelihood: Floats, efficiency: float) -> tuple[float, float]:
    if np.ptp(log_likelihood) < 1e-9:  # such as 0 of 0 trials: removing the row changes nothing
        return float(log_likelihood[0]), 0.0
    log_weights, k = leave_out_weights(log_likelihood, efficiency)
    elpd = float(logsumexp(log_weights + log_likelihood))
    return elpd, k if np.isfinite([elpd, k]).all() else np.inf
