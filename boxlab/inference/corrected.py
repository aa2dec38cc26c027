"""Draws from a posterior near its Laplace approximation: corrected by weights, or else by HMC."""

import math
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.inference.laplace import Laplace
from boxlab.inference.mcmc import Chains, Schedule, begin, resume, run_chains

CHAINS, DRAWS = 16, 125
PROBES = 256
MOST_CELLS = 10_000_000  # of proposals by rows, in a rough fit
MOST_HMC_CELLS = 100_000  # of chains by rows, in one gradient


class CorrectedLaplace(ABC):
    start: Laplace
    rows: int
    cost: int  # of one point's density, in rows of a regression
    most_gradients = math.inf  # that a run of HMC may take
    is_linear = False  # if so, the approximation is close in any number of dimensions

    @abstractmethod
    def potential(self, points: Floats, derive: bool = True) -> tuple[Floats, Floats]:
        """The energy, and if asked its gradient."""

    @property
    def _probes(self) -> int:
        return int(np.clip(MOST_CELLS // self.cost, 64, PROBES))

    def around(self, start: Laplace) -> Self:
        other = copy(self)
        other.start = start
        return other

    def log_evidence(self, rng: np.random.Generator) -> float:
        """By importance sampling, so on average it errs low."""
        size, freedom = len(self.start.mode), self._freedom
        volume = gammaln(freedom / 2) - gammaln((freedom + size) / 2)
        volume += size / 2 * np.log(freedom * np.pi) + np.linalg.slogdet(self.start.root)[1]
        return float(logsumexp(self._proposals(self._probes, rng)[1], b=1 / self._probes) + volume)

    def rough(self, count: int, rng: np.random.Generator) -> Floats:
        """So many draws with no diagnostics, of which some may be alike."""
        rows = self.cost
        points, log_weights = self._proposals(self._probes, rng)
        if (efficiency := _efficiency(log_weights)) > 0.15:
            wanted = min(int(count / efficiency**0.5), MOST_CELLS // rows) - self._probes
            if wanted > 0:
                more = self._proposals(wanted, rng)
                points, log_weights = np.vstack([points, more[0]]), np.r_[log_weights, more[1]]
            return points[_resampled(log_weights, count, rng)]
        width = min(32, MOST_HMC_CELLS // rows)
        if (self.is_linear and len(points.T) > 20) or width < 4:  # where weights always fail
            return self.start.mode + rng.standard_normal((count, len(points.T))) @ self.start.root.T
        first = points[_resampled(log_weights, width, rng)]
        schedule = Schedule(min(-(-count // width), 32), (6, 6, 4), 0.8, most_steps=8)
        chains = run_chains(self.potential, first, self.start.root, rng, schedule)
        return np.resize(np.concatenate(chains.draws), (count, len(points.T)))

    def careful(self, rng: np.random.Generator, patient: bool = True) -> Chains:
        """Independence chains where the approximation is close, as it is on a large table."""
        rows = self.cost
        if (efficiency := _efficiency(self._proposals(self._probes, rng)[1])) > 0.4:
            chains = self._independent(1 if efficiency > 0.8 and rows > 2000 else 3, rng)
            if chains.mixed:
                return chains
        width = CHAINS if rows * CHAINS <= MOST_HMC_CELLS else 4
        schedule = Schedule(DRAWS * (1 + (width == 4)))
        leaps = self.most_gradients / (width * (schedule.draws + sum(schedule.warmup)))
        if leaps < schedule.most_steps / 2:
            draws = int(np.clip(schedule.draws * leaps / 4, 50, schedule.draws))
            warmup = schedule.warmup if leaps > 4 else (8, 12, 8)
            schedule = Schedule(draws, warmup, most_steps=max(int(2 * leaps), 6))
        patient &= leaps >= schedule.most_steps
        chains = begin(self.potential, [self.start], width, rng, schedule)
        if patient and not chains.mixed:
            draws, acceptance = chains.draws.shape[1], 0.95 if chains.diverged else 0.88
            schedule = Schedule(draws, (20, 30, 15), acceptance, 5, 24, thinning=2)
            chains = resume(self.potential, chains, rng, schedule)
        if patient and 1.05 <= chains.r_hat < 1.2 and width * rows <= MOST_HMC_CELLS / 4:
            schedule = replace(chains.schedule, warmup=(5,), thinning=6)
            chains = resume(self.potential, chains, rng, schedule)
        return chains

    @property
    def _freedom(self) -> float:
        return float(np.clip(self.rows / 4, 5, 10 + 4 * len(self.start.mode)))

    def _proposals(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """From a Student-t, whose tails keep the importance weights bounded. Also their logs."""
        size, freedom = len(self.start.mode), self._freedom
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


def _resampled(log_weights: Floats, count: int, rng: np.random.Generator) -> Places:
    marks = (np.arange(count) + rng.random()) / count
    places = np.searchsorted(np.cumsum(softmax(log_weights)), marks).clip(max=len(log_weights) - 1)
    return rng.permutation(places)
