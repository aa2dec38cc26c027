"""Leave-one-out cross-validation: PSIS, and refits where that fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from boxlab.core.data import Floats

MILD_LOG_WEIGHT = 1.0  # weights that stay below e times their typical size need no smoothing
FEW_ROWS = 3
ROWS_AT_ONCE = 2000
LEAST_OVERLAP = 20  # draws that two fits must have in common to be bridged directly
MIDWAY = 0.25  # the power of a row's likelihood in a fit between them


@dataclass(frozen=True)
class Loo:
    elpd: Floats  # one term for each row
    pareto_k: Floats  # infinite where it could not be estimated, and 0 where it was not needed
    refitted: int  # rows
    refits: int

    @property
    def diagnostics(self) -> dict[str, float | None]:
        worst = float(self.pareto_k.max()) if np.isfinite(self.pareto_k).all() else None
        return {"pareto_k": worst, "refitted_rows": self.refitted, "refits": self.refits}


def leave_one_out(
    log_likelihood: Floats,
    efficiency: float,
    refit: Callable[[Sequence[int], float], Floats],
    most_refits: int,
) -> Loo:
    """Score `log_likelihood`, shaped (draws, rows), whose ESS per draw is `efficiency`.

    `refit(rows, power)` gives those rows' log-likelihood under draws from a fit in which their
    likelihood has that power, so that at 0 it has not seen them.
    Every row with a bad Pareto k is refitted. If there are too many, several are left out at once.
    """
    draws, rows = log_likelihood.shape
    elpd, pareto_k = importance_sampled(log_likelihood, efficiency)
    bad = np.flatnonzero(pareto_k > min(1 - 1 / np.log10(draws), 0.7))
    if rows <= FEW_ROWS or len(bad) > rows / 2:  # then a low k is likely to be luck
        bad = np.arange(rows)
    # No refit leaves out more than a tenth of the rows.
    refits = min(len(bad), max(most_refits, -(-10 * len(bad) // rows)))
    for fold in range(refits):
        left_out = bad[fold::refits]
        unseen, seen = refit(left_out.tolist(), 0.0), log_likelihood[:, left_out]
        elpd[left_out] = found = _bridged(unseen, seen)
        is_alone = len(left_out) == 1 and np.isfinite(found).all()
        if is_alone and expit(unseen - found).sum() < LEAST_OVERLAP:
            midway = refit(left_out.tolist(), MIDWAY)
            elpd[left_out] = _bridged(MIDWAY * unseen, MIDWAY * midway)
            elpd[left_out] += _bridged((1 - MIDWAY) * midway, (1 - MIDWAY) * seen)
    return Loo(elpd, pareto_k, len(bad), refits)


def importance_sampled(log_likelihood: Floats, efficiency: float) -> tuple[Floats, Floats]:
    """Each row's elpd and Pareto k."""
    rows = log_likelihood.shape[1]
    elpd, pareto_k = np.empty(rows), np.zeros(rows)
    for start in range(0, rows, ROWS_AT_ONCE):
        block = log_likelihood[:, start : start + ROWS_AT_ONCE]
        elpd[start : start + ROWS_AT_ONCE] = -_log_mean_exp(-block)
        for row in start + np.flatnonzero(~(block.mean(0) - block.min(0) < MILD_LOG_WEIGHT)):
            elpd[row], pareto_k[row] = _smoothed(log_likelihood[:, row], efficiency)
    return elpd, pareto_k


def _log_mean_exp(terms: Floats) -> Floats:
    """The log of the mean density over draws, which are the first axis."""
    return np.asarray(logsumexp(terms, axis=0) - np.log(len(terms)))


def _bridged(unseen: Floats, seen: Floats) -> Floats:
    """Each row's log density given the others, from its terms under fits without it and with it.

    The mean over `unseen` alone misses the few draws that matter for a surprising row. This is
    Meng and Wong's optimal bridge between the two samples, solved by bisection.
    """
    possible = np.isfinite(unseen).any(axis=0)
    lowest = np.where(np.isfinite(unseen), unseen, np.inf).min(axis=0)
    low = np.minimum(lowest, seen.min(axis=0)) - 30
    high, odds = np.maximum(unseen.max(axis=0), seen.max(axis=0)), np.log(len(seen) / len(unseen))
    while np.max(np.where(np.isfinite(low), (high - low) / (1 + np.abs(high)), 0)) > 1e-7:
        middle = (low + high) / 2
        above = expit(unseen - middle + odds).sum(0) > expit(middle - seen - odds).sum(0)
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return np.where(possible, (low + high) / 2, -np.inf)


def _smoothed(log_likelihood: Floats, efficiency: float) -> tuple[float, float]:
    from boxlab.compat import leave_out_weights  # ArviZ takes seconds to load

    log_weights, k = leave_out_weights(log_likelihood, efficiency)
    elpd = float(np.logaddexp.reduce(log_weights + log_likelihood))
    return elpd, k if np.isfinite([elpd, k]).all() else np.inf
