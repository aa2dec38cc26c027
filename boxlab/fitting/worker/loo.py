"""Leave-one-out cross-validation: PSIS, and refits where that fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from boxlab.compat import leave_out_weights
from boxlab.core.data import Floats

MILD_LOG_WEIGHT = 1.0  # weights that stay below e times their typical size need no smoothing
ROWS_AT_ONCE = 2000


@dataclass(frozen=True)
class Loo:
    elpd: Floats  # one term for each row
    pareto_k: Floats  # infinite where it could not be estimated, and 0 where it was not needed
    refitted: int  # rows
    refits: int


def leave_one_out(
    log_likelihood: Floats,
    efficiency: float,
    refit: Callable[[Sequence[int]], Floats],
    most_refits: int,
) -> Loo:
    """Score `log_likelihood`, shaped (draws, rows), whose ESS per draw is `efficiency`.

    `refit(rows)` gives those rows' log-likelihood under draws from a fit that has not seen them.
    Every row with a bad Pareto k is refitted. If there are too many, several are left out at once.
    """
    draws, rows = log_likelihood.shape
    elpd, pareto_k = np.empty(rows), np.zeros(rows)
    for start in range(0, rows, ROWS_AT_ONCE):
        block = log_likelihood[:, start : start + ROWS_AT_ONCE]
        elpd[start : start + ROWS_AT_ONCE] = -log_mean_exp(-block)
        for row in start + np.flatnonzero(~(block.mean(0) - block.min(0) < MILD_LOG_WEIGHT)):
            elpd[row], pareto_k[row] = _smoothed(log_likelihood[:, row], efficiency)
    bad = np.flatnonzero(pareto_k > min(1 - 1 / np.log10(draws), 0.7))
    # No refit leaves out more than a tenth of the rows.
    refits = min(len(bad), max(most_refits, -(-10 * len(bad) // rows)))
    for fold in range(refits):
        elpd[bad[fold::refits]] = log_mean_exp(refit(bad[fold::refits].tolist()))
    return Loo(elpd, pareto_k, len(bad), refits)


def log_mean_exp(terms: Floats) -> Floats:
    """The log of the mean density over draws, which are the first axis."""
    return np.asarray(logsumexp(terms, axis=0) - np.log(len(terms)))


def _smoothed(log_likelihood: Floats, efficiency: float) -> tuple[float, float]:
    log_weights, k = leave_out_weights(log_likelihood, efficiency)
    elpd = float(np.logaddexp.reduce(log_weights + log_likelihood))
    return elpd, k if np.isfinite([elpd, k]).all() else np.inf
