"""Tempered SMC along a path of densities. Only the model is compiled; the rest is NumPy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import ImpossibleObservation
from boxlab.inference.density import Density
from boxlab.inference.mixture import Mixture

IMPOSSIBLE = "the model gives it no probability"
UNREACHABLE = "it is too improbable for the posterior to reach"
MAX_STAGES = 1000
_PENALTY = 50.0  # for each impossible row, on the way to where there is none
_FORGOTTEN = 0.25  # the correlation with their starting points at which particles count as fresh
_HMC_DIM = 8  # from here, gradients take over where the other moves are slow
_MAX_LEAPFROGS, _MAX_TRAJECTORIES = 24, 4


class Population(NamedTuple):
    """At temperature t, the log-density is `log_base + t * log_ratio`."""

    z: Floats  # (dim, particles)
    log_base: Floats
    log_ratio: Floats

    @property
    def log_target(self) -> Floats:
        return self.log_base + self.log_ratio

    def take(self, indices: NDArray[np.intp]) -> "Population":
        return Population(*(values.take(indices, axis=-1) for values in self))


@dataclass(frozen=True)
class Path:
    """To the posterior, from `reference` or else from the prior.

    A path `to_support` ends at the prior within the region where every row is possible.
    """

    density: Density
    reference: Mixture | None = None
    to_support: bool = False

    def at(self, z: Floats) -> Population:
        log_prior, log_likelihood = self.density(z, self.to_support)
        if self.reference is None:
            return Population(z, log_prior, log_likelihood * (_PENALTY if self.to_support else 1))
        log_reference = self.reference.log_density(z)
        return Population(z, log_reference, log_prior + log_likelihood - log_reference)

    def gradient(self, z: Floats, temperature: float) -> Floats:
        prior, likelihood = self.density.gradients(z)
        if self.reference is None:
            return np.asarray(prior + temperature * likelihood * (not self.to_support))
        pull = (1 - temperature) * self.reference.gradient(z) if temperature < 1 else 0
        return np.asarray(pull + temperature * (prior + likelihood))


def normalised(log_weights: Floats) -> tuple[Floats, float]:
    """Weights that sum to 1, and the log of their mean before."""
    top = log_weights.max()
    weights = np.exp(log_weights - top)
    return weights / weights.sum(), float(top + np.log(weights.mean()))


def effective_size(log_weights: Floats) -> float:
    weights = np.exp(np.maximum(log_weights - log_weights.max(), -100))
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(weights: Floats, size: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Systematic, so ancestors come in order and relatives stay in one block of the particles."""
    below = np.cumsum(weights)
    return np.searchsorted(below, (np.arange(size) + 1 - rng.random()) / size * below[-1])


def temper(
    path: Path, population: Population, size: int, rng: np.random.Generator, final_size: int = 0
) -> tuple[Population, float]:
    """From draws at the path's start to even ones at its end, and the log ratio of their masses."""
    mover, temperature, log_evidence = Mover(path, rng), 0.0, 0.0
    for _ in range(MAX_STAGES):
        if not np.isfinite(population.log_ratio).any():
            raise ImpossibleObservation(IMPOSSIBLE)
        rise = _rise(population.log_ratio, 1 - temperature, size)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        weights, gain = normalised(rise * population.log_ratio)
        log_evidence += gain
        proposal = Mixture.fit(population.z, weights)
        count = max(size, final_size) if temperature == 1 else size
        population = population.take(resample(weights, count, rng))
        population = mover.move(population, temperature, proposal)
        if temperature == 1:
            # A log-likelihood this low would round away the differences between particles.
            if population.log_target.max() < -1e10 * path.density.num_rows:
                break
            return population, log_evidence
    raise ImpossibleObservation(UNREACHABLE)


def _rise(log_ratio: Floats, most: float, size: int) -> float:
    """The rise in temperature that leaves half the effective sample size, or `size` if less.

    The bisection is on a log scale: a sharp likelihood needs first steps of 1e-9 and less.
    """
    log_ratio = log_ratio[np.isfinite(log_ratio)]
    wanted = min(size, len(log_ratio) / 2)
    if effective_size(most * log_ratio) >= wanted:
        return most
    low, high = -80.0, np.log(most)
    for _ in range(11):
        middle = (low + high) / 2
        is_enough = effective_size(np.exp(middle) * log_ratio) >= wanted
        low, high = (middle, high) if is_enough else (low, middle)
    return float(np.exp(low))


class Mover:
    """Metropolis moves for a whole population. It tunes its steps from one stage to the next."""

    def __init__(self, path: Path, rng: np.random.Generator) -> None:
        self._path, self._rng = path, rng
        self._masks = path.density.program.neighbourhoods.T
        self._step, self._leapfrog_step = 1.0, 0.3
        self._needs_gradients = False

    def move(self, start: Population, temperature: float, proposal: Mixture) -> Population:
        """Until the particles forget where they began, or the moves run out."""
        dim, population = len(start.z), start
        with np.errstate(all="ignore"):  # a proposal that overflows is rejected
            for number in range(4 if self._needs_gradients else 12 + dim):
                is_local = number % (4 if self._step > 0.3 else 2) == 1
                kernel = self._local if is_local else self._crank_nicolson
                population = kernel(population, temperature, proposal)
                if number >= 2 and _memory(start, population) < _FORGOTTEN:
                    return population
            if dim >= _HMC_DIM and _memory(start, population) > 2 * _FORGOTTEN:
                self._needs_gradients = self._path.density.is_differentiable
            for _ in range(_MAX_TRAJECTORIES if self._needs_gradients else 0):
                population = self._hamiltonian(population, temperature, proposal)
                if _memory(start, population) < _FORGOTTEN:
                    break
        return population

    def _crank_nicolson(self, now: Population, temperature: float, mixture: Mixture) -> Population:
        """A step that leaves the mixture invariant: from a nudge to an independent draw.

        Half the particles carry their whitened place over to a component drawn afresh, which
        moves them between modes in any dimension.
        """
        rng, size = self._rng, now.z.shape[1]
        shares, log_before = mixture.responsibilities(now.z)
        own = np.sum(np.cumsum(shares[:-1], axis=0) < rng.random(size), axis=0)
        stays = rng.random(size) < 0.5
        step = np.minimum(1, self._step * np.exp(rng.uniform(-0.7, 0.7, size)))
        white = np.sqrt(1 - step**2) * mixture.whiten(now.z, own)
        white += step * rng.standard_normal(white.shape)
        z = mixture.colour(white, np.where(stays, own, mixture.pick(rng.random(size))))
        moved, accepted = self._accept(now, z, log_before - mixture.log_density(z), temperature)
        self._step = np.clip(self._step * np.exp(2 * (accepted[stays].mean() - 0.35)), 1e-3, 2)
        return moved

    def _local(self, now: Population, temperature: float, mixture: Mixture) -> Population:
        """A step in one latent. Small ones follow thin modes, and prior-sized ones find others."""
        rng, size = self._rng, now.z.shape[1]
        spread = np.linalg.norm(mixture.within_root, axis=1, keepdims=True)
        reach = rng.random(size)
        small = 3 * spread * 1e-4 ** (rng.random(size) ** 2)
        scale = np.where(reach < 0.6, small, np.where(reach < 0.8, spread ** rng.random(size), 1))
        masks = self._masks.take(rng.integers(self._masks.shape[1], size=size), axis=1)
        z = now.z + masks * scale * rng.standard_normal(now.z.shape)
        return self._accept(now, z, np.zeros(size), temperature)[0]

    def _hamiltonian(self, now: Population, temperature: float, mixture: Mixture) -> Population:
        """One trajectory. Step sizes differ between particles, so that some fit a funnel's neck."""
        rng, root = self._rng, mixture.within_root
        step = self._leapfrog_step * np.exp(rng.uniform(-1, 0.4, now.z.shape[1]))
        first = rng.standard_normal(now.z.shape)
        z, momentum = now.z, first + step / 2 * (root.T @ self._path.gradient(now.z, temperature))
        for left in reversed(range(min(_MAX_LEAPFROGS, int(2 / self._leapfrog_step) + 1))):
            z = z + step * (root @ momentum)
            momentum += step / (1 if left else 2) * (root.T @ self._path.gradient(z, temperature))
        moved, accepted = self._accept(now, z, np.sum(first**2 - momentum**2, 0) / 2, temperature)
        self._leapfrog_step = min(1, self._leapfrog_step * np.exp(2 * (accepted.mean() - 0.7)))
        return moved

    def _accept(
        self, now: Population, z: Floats, log_correction: Floats, temperature: float
    ) -> tuple[Population, NDArray[np.bool_]]:
        proposed = self._path.at(z)
        log_odds = proposed.log_base - now.log_base + log_correction
        log_odds += temperature * (proposed.log_ratio - now.log_ratio)
        accepted = log_odds > -self._rng.standard_exponential(len(log_odds))
        pairs = zip(proposed, now, strict=True)
        return Population(*(np.where(accepted, new, old) for new, old in pairs)), accepted


def _memory(start: Population, now: Population) -> float:
    """The largest correlation of a coordinate, or of the log ratio, with its starting value."""
    stride = max(1, start.z.shape[1] // 1024)
    before, after = (np.vstack([p.z[:, ::stride], p.log_ratio[::stride]]) for p in (start, now))
    variance = before.var(axis=1) + after.var(axis=1)
    travelled = np.mean((after - before) ** 2, axis=1)
    return float(1 - np.min(travelled[variance > 0] / variance[variance > 0], initial=1))
