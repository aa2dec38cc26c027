"""EIG under any posterior, from its draws alone.

The draws simulate outcomes, and the gain is how far an outcome moves their weights. Its
expectation is that of the contrastive bound, with far less variance, and cannot pass log(draws).
Beyond that, one number's gain is a difference of entropies, and a plan's has only bounds.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, logsumexp, ndtr, softmax
from scipy.stats import rankdata

from boxlab.core.data import Floats
from boxlab.core.posterior import Posterior
from boxlab.core.space import Design
from boxlab.design.belief import Watch
from boxlab.design.eig.entropies import entropy
from boxlab.design.eig.precision import Evaluation, InformationGain

DRAWS = 128
_BLOCKS = 16  # of the jackknife: as many as a fit has chains
_FARTHEST_STRATUM = 3.3  # in normal scores


class Gains:
    """Outcomes at each row of `x`, each with its likelihood under `size` draws.

    Every draw simulates `repeats` outcomes. With `strata`, that many stand for them all.
    """

    def __init__(
        self,
        posterior: Posterior,
        x: Floats,
        rng: np.random.Generator,
        size: int = DRAWS,
        repeats: int = 1,
        strata: int | None = None,
    ) -> None:
        self.draws = spread_draws(posterior, size)
        count = len(self.draws)
        outcomes = posterior.simulate(x, np.tile(self.draws, repeats), int(rng.integers(2**31)))
        is_finite = np.asarray(np.isfinite(outcomes).all(axis=2))
        self.undefined: Floats = 1 - is_finite.mean(axis=0)  # the share of each row's outcomes
        self._simulated, self._is_scalar = len(outcomes), outcomes.shape[2] == 1
        masses = np.full(is_finite.shape, 1 / len(outcomes))
        self._is_summed = np.zeros(len(x), dtype=bool)
        if strata is not None:
            rows = [_strata(outcomes[is_finite[:, i], i], strata) for i in range(len(x))]
            outcomes, masses, self._is_summed = (
                np.stack(part, axis=min(1, np.ndim(part[0]))) for part in zip(*rows, strict=True)
            )
        terms = posterior.log_likelihood(x, outcomes, self.draws).transpose(2, 0, 1)
        with np.errstate(invalid="ignore"):
            # Shaped (rows, outcomes, draws): the draws' weights after each outcome.
            self._weights = np.nan_to_num(softmax(terms, axis=2), nan=1 / count)
        self._masses = masses.T
        exact = np.exp(terms[self._is_summed]).mean(axis=2) * (self._masses[self._is_summed] > 0)
        self._masses[self._is_summed] = exact / exact.sum(axis=1, keepdims=True)
        self._entropies = entr(self._weights)
        self._divergences = np.log(count) - self._entropies.sum(axis=2)

    @property
    def value(self) -> Floats:
        return np.asarray((self._masses * self._divergences).sum(axis=1))

    @property
    def stderr(self) -> Floats:
        """From a jackknife over the draws, and from the simulation of outcomes."""
        blocks = np.arange(len(self.draws)) * _BLOCKS // len(self.draws)
        variance = (_BLOCKS - 1) * self.given(blocks != np.arange(_BLOCKS)[:, None]).var(axis=0)
        spread = (self._masses * (self._divergences - self.value[:, None]) ** 2).sum(axis=1)
        noise = spread / self._simulated
        if not self._is_scalar:  # the outcomes in a stratum are then unlike each other
            noise += ((self._masses[:, 1:] * np.diff(self._divergences)) ** 2).sum(axis=1) / 2
        return np.asarray(np.sqrt(variance + noise * ~self._is_summed))

    def given(self, weights: NDArray[np.float64 | np.bool_]) -> Floats:
        """The gain at each row, for each row of `weights` that the draws might have by then."""
        weights = weights / weights.sum(axis=1, keepdims=True)
        evidence, entropy = (
            (each.reshape(-1, len(self.draws)) @ weights.T).reshape(*self._masses.shape, -1)
            for each in (self._weights, self._entropies)
        )
        gain = np.einsum("ro,rof->fr", self._masses, entr(evidence) - entropy)
        total = np.einsum("ro,rof->fr", self._masses, evidence)
        return np.asarray(gain / np.maximum(total, 1e-300))


def spread_draws(posterior: Posterior, size: int) -> NDArray[np.intp]:
    count = min(size, posterior.draw_count)
    return np.linspace(0, posterior.draw_count - 1, count).round().astype(np.intp)


def entropy_gains(posterior: Posterior, x: Floats, rng: np.random.Generator, size: int) -> Floats:
    """Rows of H(y) + E log p(y | latents) and its standard error, for an outcome of one number."""
    draws = spread_draws(posterior, min(size, posterior.draw_count) // _BLOCKS * _BLOCKS)
    outcomes = posterior.simulate(x, draws, int(rng.integers(2**31)))
    blocks = zip(np.split(outcomes, _BLOCKS), np.split(draws, _BLOCKS), strict=True)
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


def pool_gain(
    posterior: Posterior, x: Floats, rng: np.random.Generator, size: int = DRAWS
) -> Floats:
    """The EIG at each row of `x`, from one outcome for each of `size` draws."""
    return Gains(posterior, x, rng, size).value


def _strata(outcomes: Floats, count: int) -> tuple[Floats, Floats, bool]:
    """Outcomes that stand for these, and their shares. Also whether they are all that differ.

    The strata are narrow in the tails, where an outcome tells the most.
    """
    if len(outcomes) < count:
        return np.zeros((count, outcomes.shape[1])), np.full(count, np.nan), False
    is_scalar = outcomes.shape[1] == 1
    distinct = np.unique(outcomes)[:, None] if is_scalar else np.unique(outcomes, axis=0)
    if len(distinct) <= count:
        shares = (np.arange(count) < len(distinct)) / len(distinct)
        return np.resize(distinct, (count, outcomes.shape[1])), shares, True
    if is_scalar:
        keys, levels = outcomes[:, 0], ndtr(np.linspace(-1, 1, count - 1) * _FARTHEST_STRATUM)
    else:
        ranks = rankdata(outcomes, axis=0) / (len(outcomes) + 1)
        keys, levels = np.log(ranks * (1 - ranks)).sum(axis=1), (np.arange(1, count) / count) ** 1.5
    edges = np.round(np.r_[0, levels, 1] * len(outcomes)).astype(int)
    middles = np.minimum((edges[:-1] + edges[1:]) // 2, len(outcomes) - 1)
    return outcomes[np.argsort(keys)[middles]], np.diff(edges) / len(outcomes), False
