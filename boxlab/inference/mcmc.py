"""Hamiltonian Monte Carlo with many short chains in lockstep.

A library's NUTS must be compiled together with each model, which takes several times as long as
all the rest of a fit. Here only the model's gradient is compiled, and each call to it moves every
chain. The chains also pool what they learn about the step size and a dense mass matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.inference.laplace import Laplace, Potential

_State: TypeAlias = tuple[Floats, Floats, Floats]  # points, and the potential and gradient there

DIVERGENT_ENERGY = 1000.0


@dataclass(frozen=True)
class Schedule:
    draws: int = 125  # for each chain
    warmup: tuple[int, ...] = (15, 20, 30, 15)  # the mass matrix is estimated between these windows
    acceptance: float = 0.85
    longest_path: float = 3.0  # in posterior standard deviations
    most_steps: int = 32
    thinning: int = 1


@dataclass(frozen=True)
class Chains:
    draws: Floats  # (chains, draws, parameters)
    root: Floats  # `root @ root.T` is the inverse of the mass matrix
    step: float
    divergences: int
    schedule: Schedule

    @cached_property
    def r_hat(self) -> float:
        """The worst parameter's."""
        from boxlab.compat import r_hat  # ArviZ takes seconds to load

        return float(np.max([r_hat(one) for one in np.moveaxis(self.draws, -1, 0)]))

    @cached_property
    def effective_sizes(self) -> list[float]:
        from boxlab.compat import effective_size

        return [effective_size(one) for one in np.moveaxis(self.draws, -1, 0)]

    @property
    def diverged(self) -> bool:
        return self.divergences > 0.005 * self.draws[..., 0].size

    @property
    def mixed(self) -> bool:
        enough = min(self.effective_sizes) > 0.1 * self.draws[..., 0].size
        return self.r_hat < 1.05 and enough and not self.diverged


def begin(
    potential: Potential,
    starts: Sequence[Laplace],
    count: int,
    rng: np.random.Generator,
    schedule: Schedule,
) -> Chains:
    """Run `count` chains from near the modes, of which the first is the best."""
    start = starts[0]
    first = rng.uniform(-1, 1, (count, len(start.mode)))
    for place, (mode, root, _) in enumerate(starts):
        first[place :: len(starts)] = mode + first[place :: len(starts)] @ root.T / 2
    energy, gradient = potential(first)
    # Along a curved ridge the Gaussian can put a chain far up the side.
    lost = ~(energy + 0 * gradient.sum(axis=1) < np.nanmin([*energy, np.inf]) + 20 + len(first.T))
    first[lost] = start.mode
    return run_chains(potential, first, start.root, rng, schedule)


def resume(
    potential: Potential, last: Chains, rng: np.random.Generator, schedule: Schedule
) -> Chains:
    """New chains from where these ended, with their step size and mass matrix."""
    return run_chains(potential, last.draws[:, -1], last.root, rng, schedule, last.step)


def run_again(
    potential: Potential, last: Chains, rng: np.random.Generator, draws: int, diverged: bool
) -> Chains:
    """For chains that have not mixed: smaller steps, longer paths and twice the iterations."""
    acceptance = 0.95 if diverged else 0.88
    schedule = Schedule(draws, acceptance=acceptance, longest_path=6, most_steps=64, thinning=2)
    return resume(potential, last, rng, schedule)


def extend(potential: Potential, last: Chains, rng: np.random.Generator, draws: int) -> Chains:
    """The same chains, with so many more draws each."""
    more = resume(potential, last, rng, replace(last.schedule, draws=draws, warmup=()))
    joined = np.concatenate([last.draws, more.draws], axis=1)
    return replace(last, draws=joined, divergences=last.divergences + more.divergences)


@np.errstate(all="ignore")  # a divergent path overflows, and is then rejected
def run_chains(
    potential: Potential,
    first: Floats,
    root: Floats,
    rng: np.random.Generator,
    schedule: Schedule,
    step: float = 0.4,
) -> Chains:
    """Run a chain from each row of `first`, given guesses at `root` and `step` as in `Chains`."""
    state = (first, *potential(first))
    visited: list[_State] = []
    for window in schedule.warmup:
        if visited:
            root = _better_root(root, visited[len(visited) // 3 :])
        visited = []
        for iteration in range(window * schedule.thinning):
            state, energy_error = _transition(potential, state, root, step, rng, schedule)
            accepted = np.exp(-np.maximum(energy_error, 0)).mean()
            step *= np.exp(2 * (accepted - schedule.acceptance) / np.sqrt(1 + iteration))
            visited.append(state)
    draws, divergences = [], 0
    for _ in range(schedule.draws):
        diverged = np.zeros(len(first), dtype=bool)
        for _ in range(schedule.thinning):
            state, energy_error = _transition(potential, state, root, step, rng, schedule)
            diverged |= energy_error > DIVERGENT_ENERGY
        draws.append(state[0])
        divergences += int(diverged.sum())
    return Chains(np.stack(draws, axis=1), root, step, divergences, schedule)


def _transition(
    potential: Potential,
    state: _State,
    root: Floats,
    step: float,
    rng: np.random.Generator,
    schedule: Schedule,
) -> tuple[_State, Floats]:
    """A leapfrog path of random length and a Metropolis test. Also gives the energy errors."""
    point, energy, gradient = state
    # A small step now and then lets a chain into and out of narrow places.
    sizes = step * rng.uniform(0.3, 1.3, (len(point), 1))
    steps = rng.integers(int(min(max(schedule.longest_path / step, 3), schedule.most_steps))) + 1
    momentum = rng.standard_normal(point.shape)
    hamiltonian = energy + np.square(momentum).sum(axis=1) / 2
    for leap in range(steps):
        momentum -= (sizes if leap else sizes / 2) * (gradient @ root)
        point = point + (sizes * momentum) @ root.T
        energy, gradient = potential(point)
    momentum -= sizes / 2 * (gradient @ root)
    error = energy + np.square(momentum).sum(axis=1) / 2 - hamiltonian
    error = np.where(np.isfinite(energy) & ~np.isnan(error), error, np.inf)
    moved = error < rng.standard_exponential(len(point))
    return (
        np.where(moved[:, None], point, state[0]),
        np.where(moved, energy, state[1]),
        np.where(moved[:, None], gradient, state[2]),
    ), error


def _better_root(root: Floats, visited: list[_State]) -> Floats:
    """The geometric mean of the points' covariance and the inverse of their gradients'.

    For a Gaussian the two err in opposite ways, so that few points give a good estimate.
    """
    points, _, gradients = (np.concatenate(part) for part in zip(*visited, strict=True))
    whitened = np.linalg.solve(root, (points - points.mean(axis=0)).T)
    slopes = ((gradients - gradients.mean(axis=0)) @ root).T
    last_guess = (2 + len(root) / 4) * np.eye(len(root))
    spread, steepness = (part @ part.T + last_guess for part in (whitened, slopes))
    try:
        factor = np.linalg.cholesky(spread)
        values, axes = np.linalg.eigh(factor.T @ steepness @ factor)
    except np.linalg.LinAlgError:
        return root
    better = root @ factor @ axes * values**-0.25
    return np.asarray(better) if np.isfinite(better).all() else root
