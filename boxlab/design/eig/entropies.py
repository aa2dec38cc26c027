"""The information in one simulated number, as a difference of entropies: H(y) - E H(y | latents).

Entropies are Grassberger's (2003) where values repeat, and else Kozachenko and Leonenko's.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import digamma

from boxlab.core.data import Floats
from boxlab.inference.summaries import NormalScores, dequantised

_FEW_SINGLETONS = 0.04  # as a share of the replicates


def entropy_difference(
    marginal: Floats, replicates: Floats, controls: Floats, rng: np.random.Generator
) -> tuple[float, float]:
    """The estimate and its standard error.

    The bias falls as 1 / replicates, so halving them measures it. Half of that counts as error.

    `marginal` has one outcome from each of many draws. Each row of `replicates` shares a draw, and
    its row of `controls` has functions of that draw whose mean over all draws is zero.
    """
    entropies: Callable[[Floats], Floats]
    if max(np.mean(_counts(each) == 1) for each in (marginal[None], replicates)) > _FEW_SINGLETONS:
        values, edges = dequantised(np.r_[marginal, replicates.ravel()], rng)
        values = NormalScores(values[: len(marginal)], edges)(values)
        marginal, replicates = (
            values[: len(marginal)],
            values[len(marginal) :].reshape(replicates.shape),
        )
        # Evenly spread draws have regular gaps, which only a far neighbour does not notice.
        entropies, whole = _of_distances, _of_distances(marginal[None], len(marginal) // 256)[0]
    else:
        entropies, whole = _of_counts, _of_counts(marginal[None])[0]
    given = entropies(replicates).mean(axis=1)
    bias = entropies(replicates.reshape(2 * len(given), -1)).mean() - given.mean()
    columns = np.column_stack([np.ones(len(given)), controls])
    slopes = np.linalg.lstsq(columns, given, rcond=1e-8)[0]
    left, freedom = given - columns @ slopes, len(given) - len(slopes)
    variance = whole.var() / len(whole) + left @ left / freedom**2 + bias**2 / 4
    return float(whole.mean() - slopes[0] + bias), float(np.sqrt(variance))


def entropy(sample: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """Of one continuous number, or of counts, with its standard error."""
    if (sample == sample.round()).all():
        sample = sample + rng.random(len(sample))
    terms = _of_distances(sample[None], 8)[0]  # so that a repeated draw does no harm
    return float(terms.mean()), float(terms.std() / np.sqrt(len(terms)))


def has_no_noise(marginal: Floats, replicates: Floats) -> bool:
    """Whether draws repeat a real number of their own, which then tells infinitely much."""
    is_fixed = (replicates == replicates[:, :1]).all(axis=1)
    distinct, counts = np.unique(marginal, return_counts=True)
    fixed = replicates[is_fixed, 0]
    own = fixed[(fixed != fixed.round(6)) & ~np.isin(fixed, distinct[counts > 1])]
    return len(own) > max(2, len(replicates) / 20)


def _counts(rows: Floats) -> Floats:
    """How often each value occurs in its row, with the rows sorted."""
    starts = np.diff(np.sort(rows, axis=1), axis=1, prepend=-np.inf).ravel() > 0
    runs = np.cumsum(starts)
    return np.bincount(runs)[runs].reshape(rows.shape).astype(float)


def _of_counts(rows: Floats) -> Floats:
    def log_count(n: Floats) -> Floats:
        return np.asarray(digamma(n) + (-1) ** n * (digamma((n + 1) / 2) - digamma(n / 2)) / 2)

    return np.asarray(np.log(rows.shape[1]) - log_count(_counts(rows)))


def _of_distances(rows: Floats, k: int = 2) -> Floats:
    ordered, size = np.sort(rows, axis=1), rows.shape[1]
    padded = np.pad(ordered, [(0, 0), (k, k)], constant_values=(-np.inf, np.inf))
    # The k nearest lie side by side, with from none to all of them on the left.
    reaches = [
        np.maximum(ordered - padded[:, i : i + size], padded[:, i + k : i + k + size] - ordered)
        for i in range(k + 1)
    ]
    return np.asarray(digamma(size) - digamma(k) + np.log(2 * np.min(reaches, axis=0) + 1e-17))
