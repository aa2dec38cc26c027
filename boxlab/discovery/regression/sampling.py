"""Draws from a regression's posterior: corrected draws of its Laplace approximation, or else HMC."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from boxlab.core.data import Floats
from boxlab.discovery.regression.evidence import Scoring
from boxlab.discovery.regression.model import Problem
from boxlab.discovery.regression.parameters import Key
from boxlab.inference.laplace import Laplace
from boxlab.inference.mcmc import Chains, Schedule, begin, run_again, run_chains

CHAINS, DRAWS = 16, 125
PROBES = 256
MOST_CELLS = 10_000_000  # of proposals by rows, in a rough fit
MOST_HMC_CELLS = 100_000  # of chains by rows, in one gradient


class Sampler:
    """Its coordinates are between the centred and the non-centred, either of which can be a funnel.

    Each pooled element is as centred as the data pin it down. The pools' log spreads come last.
    """

    def __init__(self, problem: Problem, known: Mapping[Key, Floats]) -> None:
        self.problem, self._layout = problem, problem.layout
        with np.errstate(all="ignore"):
            local, pools = Scoring(problem).solve(known)
        self._centring = np.clip(1 - local.precision * local.covariance.diagonal(), 0, 1)
        shrink = np.exp((self._centring - 1) * (local.log_spreads @ self._layout.members))
        widths = (pools.information + self._layout.pool_scales**-2.0) ** -0.5
        self.start = Laplace(
            np.r_[local.point.u * shrink, local.log_spreads],
            block_diag(shrink[:, None] * local.root, np.diag(widths)),
            local.log_evidence + pools.log_evidence,
        )

    def natural(self, points: Floats) -> Floats:
        u, _, log_spreads = self._standard(points)
        return self._layout.with_pools(self._layout.natural(u)[0], log_spreads)

    @np.errstate(all="ignore")
    def potential(self, points: Floats, derive: bool = True) -> tuple[Floats, Floats]:
        u, each, log_spreads = self._standard(points)
        log_likelihood, pull = self.problem.log_likelihood(u, derive)
        centring, z = self._centring, u * np.exp(-each)
        push = log_spreads / self._layout.pool_scales**2
        energy = (z**2 / 2 + centring * each).sum(axis=1) + (push * log_spreads).sum(axis=1) / 2
        energy = np.where(np.isnan(log_likelihood), np.inf, energy - log_likelihood)
        along = z * np.exp(-centring * each) - pull * np.exp((1 - centring) * each)
        across = centring * (1 - z**2) - (1 - centring) * pull * u
        return energy, np.hstack([along, across @ self._layout.members.T + push])

    def rough(self, count: int, rng: np.random.Generator) -> Floats:
        """So many draws with no diagnostics, of which some may be alike."""
        rows = max(len(self.problem.rows), 1)
        points, log_weights = self._proposals(PROBES, rng)
        if (efficiency := _efficiency(log_weights)) > 0.15:
            wanted = min(int(count / efficiency**0.5), MOST_CELLS // rows) - PROBES
            if wanted > 0:
                more = self._proposals(wanted, rng)
                points, log_weights = np.vstack([points, more[0]]), np.r_[log_weights, more[1]]
            return points[_resampled(log_weights, count, rng)]
        width = min(32, MOST_HMC_CELLS // rows)
        if (self.problem.is_linear and len(points.T) > 20) or width < 4:  # where weights always fail
            return self.start.mode + rng.standard_normal((count, len(points.T))) @ self.start.root.T
        first = points[_resampled(log_weights, width, rng)]
        schedule = Schedule(min(-(-count // width), 32), (6, 6, 4), 0.8, most_steps=8)
        chains = run_chains(self.potential, first, self.start.root, rng, schedule)
        return np.resize(np.concatenate(chains.draws), (count, len(points.T)))

    def careful(self, rng: np.random.Generator, patient: bool = True) -> Chains:
        """Independence chains where the approximation is close, as it is on a large table."""
        rows = max(len(self.problem.rows), 1)
        if (efficiency := _efficiency(self._proposals(PROBES, rng)[1])) > 0.4:
            chains = self._independent(1 if efficiency > 0.8 and rows > 2000 else 3, rng)
            if chains.mixed:
                return chains
        width = CHAINS if rows * CHAINS <= MOST_HMC_CELLS else 4
        chains = begin(
            self.potential, [self.start], width, rng, Schedule(DRAWS * (1 + (width == 4)))
        )
        if not chains.mixed and patient:
            chains = run_again(self.potential, chains, rng, chains.draws.shape[1], chains.diverged)
        return chains

    def _standard(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """u, the log relative spread of each of its elements, and that of each pool."""
        log_spreads = points[..., self._layout.size :]
        each = log_spreads @ self._layout.members
        return (
            points[..., : self._layout.size] * np.exp((1 - self._centring) * each),
            each,
            log_spreads,
        )

    def _proposals(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """From a Student-t, whose tails keep the importance weights bounded. Also their logs."""
        size = len(self.start.mode)
        freedom = float(np.clip(len(self.problem.rows) / 4, 5, 10 + 4 * size))
        z = rng.standard_normal((count, size)) / np.sqrt(
            rng.chisquare(freedom, (count, 1)) / freedom
        )
        points = self.start.mode + z @ self.start.root.T
        log_density = -(freedom + size) / 2 * np.log1p((z**2).sum(axis=1) / freedom)
        log_weights = -self.potential(points, False)[0] - log_density
        return points, np.where(np.isfinite(log_weights), log_weights, -1e300)

    def _independent(self, thinning: int, rng: np.random.Generator) -> Chains:
        points, log_weights = self._proposals(CHAINS * (DRAWS + 4) * thinning, rng)
        places = np.arange(len(points)).reshape(-1, CHAINS)
        for step, bars in enumerate(rng.standard_exponential(places[1:].shape), start=1):
            stays = log_weights[places[step - 1]] - log_weights[places[step]] > bars
            places[step, stays] = places[step - 1, stays]
        kept = places[4 * thinning :: thinning].T
        return Chains(points[kept], self.start.root, 0.0, 0, Schedule())


def _efficiency(log_weights: Floats) -> float:
    return float(1 / (softmax(log_weights) ** 2).sum() / len(log_weights))


def _resampled(log_weights: Floats, count: int, rng: np.random.Generator) -> Floats:
    marks = (np.arange(count) + rng.random()) / count
    places = np.searchsorted(np.cumsum(softmax(log_weights)), marks).clip(max=len(log_weights) - 1)
    return rng.permutation(places)
