"""A regression's posterior density, and draws from it."""

from collections.abc import Mapping
from copy import copy

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.regression.coordinates import Coordinates
from boxlab.discovery.regression.evidence import Scoring
from boxlab.discovery.regression.model import Problem
from boxlab.discovery.regression.parameters import Key
from boxlab.inference.corrected import MOST_HMC_CELLS, CorrectedLaplace
from boxlab.inference.laplace import Laplace
from boxlab.inference.mcmc import Schedule, run_chains


class Sampler(CorrectedLaplace):
    def __init__(self, problem: Problem, known: Mapping[Key, Floats]) -> None:
        self.problem, self._layout = problem, problem.layout
        self.rows, self.cost = len(problem.rows), max(len(problem.rows), 1)
        self.is_linear = problem.is_linear
        with np.errstate(all="ignore"):
            local, pools = (scoring := Scoring(problem)).solve(known)
            self._coordinates = found = Coordinates(scoring, local, pools)
        evidence = scoring.log_evidence(local, pools)
        self.start = Laplace(found.mode, found.root, evidence)

    @np.errstate(all="ignore")
    def natural(self, points: Floats) -> Floats:
        flat = points.reshape(-1, points.shape[-1])
        values = self._layout.natural(self._coordinates(flat).u)[0]
        return self._layout.with_pools(values, flat[:, self._layout.size :]).reshape(points.shape)

    @np.errstate(all="ignore")
    def potential(self, points: Floats, derive: bool = True) -> tuple[Floats, Floats]:
        at = self._coordinates(points)
        log_likelihood, gradient = self.problem.log_likelihood(at.u, derive)
        energy = np.where(np.isnan(log_likelihood), np.inf, at.energy - log_likelihood)
        return energy, self._coordinates.gradient(points, at, -gradient) if derive else gradient

    def with_powers(self, powers: Floats, points: Floats, rng: np.random.Generator) -> Floats:
        """Some draws in which each row's likelihood has a power, from these draws of the whole."""
        other, width = copy(self), int(np.clip(MOST_HMC_CELLS // len(powers), 4, 32))
        other.problem = Problem(self.problem.regression, self.problem.rows, powers)
        first = points[rng.integers(len(points), size=width)]
        schedule = Schedule(16, (8,), 0.8, most_steps=10)
        return np.concatenate(
            run_chains(other.potential, first, self.start.root, rng, schedule).draws
        )
