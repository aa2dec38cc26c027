"""EIG under any posterior, from its draws alone.

The draws simulate outcomes, and the gain is how far an outcome moves their weights. Its
expectation is that of the contrastive bound, with far less variance, and cannot pass log(draws).
Beyond that, one number's gain is a difference of entropies, and a plan's has only bounds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, logsumexp, ndtri, softmax
from scipy.stats import rankdata

from boxlab.core.data import Floats
from boxlab.core.posterior import Posterior
from boxlab.core.space import Design
from boxlab.design.belief import Watch
from boxlab.design.eig.entropies import entropy
from boxlab.design.eig.precision import Evaluation, InformationGain

BLOCKS = 16  # of draws, for a standard error: as many as a fit has chains
_FARTHEST_STRATUM = 3.3  # in normal scores


class Outcomes(ABC):
    """Outcomes at each row of `x`, each with its likelihood under `size` draws.

    Every draw simulates `repeats` outcomes, and `strata` of those stand for them all.
    """

    def __init__(
        self,
        posterior: Posterior,
        x: Floats,
        rng: np.random.Generator,
        size: int,
        repeats: int,
        strata: int,
    ) -> None:
        self.draws = spread_draws(posterior, size)
        outcomes = posterior.simulate(x, np.tile(self.draws, repeats), int(rng.integers(2**31)))
        is_finite = np.asarray(np.isfinite(outcomes).all(axis=2))
        self.undefined: Floats = 1 - is_finite.mean(axis=0)  # the share of each row's outcomes
        self.simulated, self.is_scalar = len(outcomes), outcomes.shape[2] == 1
        rows = [_strata(outcomes[is_finite[:, i], i], strata) for i in range(len(x))]
        outcomes, masses, self.is_summed = map(np.array, zip(*rows, strict=True))
        is_needed = (masses != 0).any(axis=0)
        self.masses: Floats = masses[:, is_needed]  # (rows, outcomes)
        tables = outcomes[:, is_needed].swapaxes(0, 1)
        terms = posterior.log_likelihood(x, tables, self.draws).transpose(2, 0, 1)
        exact = np.exp(terms[self.is_summed]).mean(axis=2) * (self.masses[self.is_summed] > 0)
        self.masses[self.is_summed] = exact / exact.sum(axis=1, keepdims=True)
        self._keep(terms)

    @abstractmethod
    def _keep(self, terms: Floats) -> None:
        """Store what is needed of the log-likelihoods, shaped (rows, outcomes, draws)."""


class Gains(Outcomes):
    """The EIG about all that the draws hold."""

    def _keep(self, terms: Floats) -> None:
        count = len(self.draws)
        with np.errstate(invalid="ignore"):  # the draws' weights after each outcome
            self._weights = np.nan_to_num(softmax(terms, axis=2), nan=1 / count)
        self._entropies = entr(self._weights)
        self._divergences = np.log(count) - self._entropies.sum(axis=2)

    @property
    def value(self) -> Floats:
        return np.asarray((self.masses * self._divergences).sum(axis=1))

    @property
    def stderr(self) -> Floats:
        """From a jackknife over the draws, and from the simulation of outcomes."""
        blocks = np.arange(len(self.draws)) * BLOCKS // len(self.draws)
        variance = (BLOCKS - 1) * self.given(blocks != np.arange(BLOCKS)[:, None]).var(axis=0)
        spread = (self.masses * (self._divergences - self.value[:, None]) ** 2).sum(axis=1)
        noise = spread / self.simulated
        if not self.is_scalar:  # the outcomes in a stratum are then unlike each other
            noise += ((self.masses[:, 1:] * np.diff(self._divergences)) ** 2).sum(axis=1) / 2
        return np.asarray(np.sqrt(variance + noise * ~self.is_summed))

    def given(self, weights: NDArray[np.float64 | np.bool_]) -> Floats:
        """The gain at each row, for each row of `weights` that the draws might have by then."""
        weights = weights / weights.sum(axis=1, keepdims=True)
        evidence, entropy = (
            (each.reshape(-1, len(self.draws)) @ weights.T).reshape(*self.masses.shape, -1)
            for each in (self._weights, self._entropies)
        )
        gain = np.einsum("ro,rof->fr", self.masses, entr(evidence) - entropy)
        total = np.einsum("ro,rof->fr", self.masses, evidence)
        return np.asarray(gain / np.maximum(total, 1e-300))


def spread_draws(posterior: Posterior, size: int) -> NDArray[np.intp]:
    count = min(size, posterior.draw_count)
    return np.linspace(0, posterior.draw_count - 1, count).round().astype(np.intp)


def entropy_gains(posterior: Posterior, x: Floats, rng: np.random.Generator, size: int) -> Floats:
    """Rows of H(y) + E log p(y | latents) and its standard error, for an outcome of one number."""
    draws = spread_draws(posterior, min(size, posterior.draw_count) // BLOCKS * BLOCKS)
    outcomes = posterior.simulate(x, draws, int(rng.integers(2**31)))
    blocks = zip(np.split(outcomes, BLOCKS), np.split(draws, BLOCKS), strict=True)
    fits = np.hstack([posterior.log_likelihood(x, y, own).diagonal() for y, own in blocks])
    rows = np.full((len(x), 2), np.nan)
    for row, y, fit in zip(rows, outcomes[..., 0].T, fits, strict=True):
        if (is_defined := np.isfinite(y + fit)).mean() > 0.5:
            (value, stderr), fit = entropy(y[is_defined], rng), fit[is_defined]
            row[:] = value + fit.mean(), np.hypot(stderr, fit.std() / np.sqrt(len(fit)))
    return rows


def contrastive_bounds(terms: Floats, truths: NDArray[np.intp]) -> tuple[float, float, float]:
    """The lower one, the upper one, and a standard error, from log-likelihoods (results, draws).

    The upper one leaves out the draw that gave each result, whose place is in `truths`.
    """
    count, is_own = terms.shape[1], np.arange(terms.shape[1]) == truths[:, None]
    weights = softmax(terms, axis=1)
    low = np.log(count) - entr(weights).sum(axis=1)
    # Results that favour unusual draws tell more, and how often they should is known.
    oddness = -np.log(rankdata(terms.mean(axis=0)) / count)
    control = weights @ (oddness - oddness.mean())
    low -= control * np.cov(low, control)[0, 1] / (control.var(ddof=1) + 1e-12)
    gap = logsumexp(terms, axis=1) - logsumexp(np.where(is_own, -np.inf, terms), axis=1)
    high = low + (gap + np.log1p(-1 / count)).clip(0)
    return float(low.mean()), float(high.mean()), float(low.std() / np.sqrt(len(low)))


def gains_of(
    evaluate: Callable[[Design], Evaluation], designs: Sequence[Design], watch: Watch | None
) -> InformationGain:
    rows = np.full((len(designs), 4), np.nan)
    for place, design in enumerate(designs):
        found = evaluate(design)
        rows[place] = found.eig, found.stderr, *(found.bounds or (np.nan, np.nan))
        if watch:
            watch(np.array([place]), rows[[place], :2])
    return InformationGain(rows[:, 0], rows[:, 1], rows[:, 2:])


def _strata(outcomes: Floats, count: int) -> tuple[Floats, Floats, bool]:
    """Outcomes that stand for these, and their shares. Also whether they are all that differ.

    The strata are narrow in the tails, where an outcome tells the most.
    """
    if len(outcomes) < count:
        return np.zeros((count, outcomes.shape[1])), np.full(count, np.nan), False
    if is_scalar := outcomes.shape[1] == 1:
        outcomes = np.sort(outcomes, axis=0)
        distinct = outcomes[np.append(True, outcomes[1:, 0] > outcomes[:-1, 0])]
    else:
        distinct = np.unique(outcomes, axis=0)
    if len(distinct) <= count:
        places = np.arange(count)
        return distinct[places % len(distinct)], (places < len(distinct)) / len(distinct), True
    if is_scalar:
        inner = _edges(outcomes[:, 0], count)
    else:
        ranks = rankdata(outcomes, axis=0) / (len(outcomes) + 1)
        outcomes = outcomes[np.argsort(np.log(ranks * (1 - ranks)).sum(axis=1))]
        inner = np.round((np.arange(1, count) / count) ** 1.5 * len(outcomes)).astype(np.intp)
    edges = np.concatenate([[0], inner, [len(outcomes)]])
    middles = np.minimum((edges[:-1] + edges[1:]) // 2, len(outcomes) - 1)
    return outcomes[middles], (edges[1:] - edges[:-1]) / len(outcomes), False


def _edges(ordered: Floats, count: int) -> NDArray[np.intp]:
    """Where strata meet: evenly in the mean of the normal score and the standardised value.

    By the score alone, one stratum would span the gap between two models that disagree.
    """
    scores, central, marks = _scores(len(ordered), count)
    low, high = ordered[central][[0, -1]]
    if high > low:
        scores = scores.copy()
        scores[central] = scores[central] / 2 + 2 * (ordered[central] - low) / (high - low) - 1
    return scores.searchsorted(marks)


@lru_cache(maxsize=8)
def _scores(size: int, count: int) -> tuple[Floats, slice, Floats]:
    """Those of a normal sample, the part of it within 2, and those of the edges of its strata."""
    scores = ndtri((np.arange(size) + 0.5) / size)
    marks = np.linspace(-_FARTHEST_STRATUM, _FARTHEST_STRATUM, count - 1)
    return scores, slice(*scores.searchsorted([-2, 2])), marks
