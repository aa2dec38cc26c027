"""Hamiltonian Monte Carlo with many short chains in lockstep.

A library's NUTS must be compiled together with each program, which takes several times as long
as all the rest of a fit. Here only the program's gradient is compiled, and each call to it moves
every chain. The chains also pool what they learn about the step size and the mass matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from boxlab.core.data import Floats

# Minus the log density and its gradient, at points shaped (chains, parameters).
Potential: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
_State: TypeAlias = tuple[Floats, Floats, Floats]  # points, and the potential and gradient there

CHAINS = 16
DRAWS_PER_CHAIN = 125
WARMUP_WINDOWS = (20, 30, 40, 20)  # the mass matrix is estimated again between them
LONGEST_PATH = 3.0  # in posterior standard deviations
MOST_STEPS = 48
DIVERGENT_ENERGY = 1000.0


@dataclass(frozen=True)
class Chains:
    draws: Floats  # (chains, draws, parameters)
    root: Floats  # `root @ root.T` estimates the posterior covariance
    divergences: int


def run_chains(
    potential: Potential,
    first: Floats,
    root: Floats,
    rng: np.random.Generator,
    acceptance: float = 0.85,
    thinning: int = 1,
) -> Chains:
    """Run a chain from each row of `first`, given a guess `root` as in `Chains`."""
    state = (first, *potential(first))
    step = 0.3
    visited: list[Floats] = []
    for window in WARMUP_WINDOWS:
        if visited:
            root = _better_root(root, np.concatenate(visited[len(visited) // 3 :]))
        visited = []
        for iteration in range(window * thinning):
            state, energy_error = _transition(potential, state, root, step, rng)
            accepted = np.exp(-np.maximum(energy_error, 0)).mean()
            step *= np.exp(2 * (accepted - acceptance) / np.sqrt(1 + iteration))
            visited.append(state[0])
    draws, divergences = [], 0
    for _ in range(DRAWS_PER_CHAIN):
        diverged = np.zeros(len(first), dtype=bool)
        for _ in range(thinning):
            state, energy_error = _transition(potential, state, root, step, rng)
            diverged |= energy_error > DIVERGENT_ENERGY
        draws.append(state[0])
        divergences += int(diverged.sum())
    return Chains(np.stack(draws, axis=1), root, divergences)


@np.errstate(all="ignore")  # a divergent path overflows, and is then rejected
def _transition(
    potential: Potential, state: _State, root: Floats, step: float, rng: np.random.Generator
) -> tuple[_State, Floats]:
    """A leapfrog path of random length and a Metropolis test. Also gives the energy errors."""
    point, height, gradient = state
    # A small step now and then lets a chain into and out of narrow places.
    sizes = step * rng.uniform(0.3, 1.3, (len(point), 1))
    steps = rng.integers(int(np.clip(LONGEST_PATH / step, 3, MOST_STEPS))) + 1
    momentum = rng.standard_normal(point.shape)
    energy = height + np.square(momentum).sum(axis=1) / 2
    for leap in range(steps):
        momentum -= (sizes if leap else sizes / 2) * (gradient @ root)
        point = point + (sizes * momentum) @ root.T
        height, gradient = potential(point)
    momentum -= sizes / 2 * (gradient @ root)
    error = height + np.square(momentum).sum(axis=1) / 2 - energy
    error = np.where(np.isfinite(height) & ~np.isnan(error), error, np.inf)
    moved = error < rng.standard_exponential(len(point))
    return (
        np.where(moved[:, None], point, state[0]),
        np.where(moved, height, state[1]),
        np.where(moved[:, None], gradient, state[2]),
    ), error


def _better_root(root: Floats, points: Floats) -> Floats:
    """The points' covariance, shrunk towards the last guess by more in more dimensions."""
    whitened = np.linalg.solve(root, (points - points.mean(axis=0)).T)
    count, prior_count = len(points), 3 * len(root)
    covariance = (whitened @ whitened.T + prior_count * np.eye(len(root))) / (count + prior_count)
    return np.asarray(root @ np.linalg.cholesky(covariance))
