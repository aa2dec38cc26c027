"""Tempered SMC along a path of densities. Only the model is compiled; the rest is NumPy."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import ImpossibleObservation
from boxlab.inference.density import BLOCK, Density, latents_at
from boxlab.inference.mixture import Mixture
from boxlab.inference.smc import FINE_RATE, FINEST, LOCAL_DECADES, MOST_DECADES
from boxlab.model.program import Program

_KNOTS = np.linspace(-8, 8, BLOCK)
_MAX_SCALES = 6
_TRIED = 3  # candidates for each scale that is added
_DAMPING = 0.01

IMPOSSIBLE = "the model gives it no probability"
UNREACHABLE = "it is too improbable for the posterior to reach"
MAX_STAGES = 1000
_PENALTY = 50.0  # for each impossible row, on the way to where there is none
_FORGOTTEN = 0.25  # the correlation with their starting points at which particles count as fresh
_HMC_DIM = 8  # from here, gradients take over where the other moves are slow
_FEW_MOVES, _MAX_MOVES, _MAX_ROUNDS = 4, 16, 5
_MAX_LEAPFROGS, _MAX_TRAJECTORIES = 24, 4
_BURN_IN = 2  # rounds of moves


class _Scale(NamedTuple):
    """A latent that may be a scale, as a function of its own coordinate."""

    coordinate: int
    log_values: Floats  # at the knots

    def at(self, z: Floats) -> Floats:
        return np.asarray(np.interp(z[self.coordinate], _KNOTS, self.log_values))

    def slope(self, z: Floats) -> Floats:
        slopes = np.gradient(self.log_values, _KNOTS)
        return np.asarray(np.interp(z[self.coordinate], _KNOTS, slopes, 0, 0))


@dataclass(frozen=True)
class Centring:
    """A change of coordinates. It leaves the scales' own alone, so it is easily undone.

    A group's effect is `mean + scale * z`, in a program's coordinates or as its author wrote it.
    Where the data pin the effects down, `z` must shrink as the scale grows: a funnel, whose tail no
    sampler reaches. In the coordinates `z * scale ** power` it is gone. The power, learned from the
    particles, is near 1 for a group with many rows, and near 0 for one with few.
    """

    scales: tuple[_Scale, ...] = ()
    powers: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (coordinates, scales)

    def refitted(self, program: Program, z: Floats) -> "Centring":
        """Tune the powers, and add the scale that makes the points most Gaussian while it pays."""
        if len(z) < 2 or not (candidates := _candidates(program)):
            return self
        z = z[:, :: max(1, z.shape[1] // 1024)]
        logs = np.array([scale.at(z) for scale in candidates])
        offsets = logs.mean(axis=1)
        logs -= offsets[:, None]
        places = np.array([scale.coordinate for scale in candidates])
        chosen = [places.tolist().index(scale.coordinate) for scale in self.scales]
        best = _Fit.of(z, self.powers.reshape(len(z), len(chosen)), logs[chosen])
        # The particles are not independent, so this is several times Akaike's penalty.
        penalty = (4 * len(z) + 30) / z.shape[1]
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            best = best.improved(z, places[chosen], 6 if chosen else 0)
            while len(chosen) < min(_MAX_SCALES, len(candidates), len(z) - 1):
                promise = best.promise(logs)
                promise[chosen] = -np.inf
                trials = {}
                for new in np.argsort(-promise)[: min(_TRIED, len(candidates) - len(chosen))]:
                    powers = np.column_stack([best.powers, np.zeros(len(z))])
                    powers[places[new]] = 0
                    start = _Fit.of(z, powers, logs[[*chosen, new]])
                    trials[int(new)] = start.improved(z, places[[*chosen, new]], 2)
                winner = min(trials, key=lambda new: trials[new].log_volume)
                if not trials[winner].log_volume < best.log_volume - penalty:
                    break
                best = trials[winner].improved(z, places[[*chosen, winner]], 6)
                chosen.append(winner)
        scales = (_Scale(int(places[k]), candidates[k].log_values - offsets[k]) for k in chosen)
        return Centring(tuple(scales), best.powers)

    def forward(self, z: Floats) -> tuple[Floats, Floats | float]:
        """The new coordinates, and the log Jacobian of the way back."""
        if not self.scales:
            return z, 0.0
        logs = self._log_factors(z)
        return z * np.exp(logs), -logs.sum(axis=0)

    def back(self, w: Floats) -> tuple[Floats, Floats | float]:
        """The program's coordinates, and the same log Jacobian."""
        if not self.scales:
            return w, 0.0
        logs = self._log_factors(w)
        return w * np.exp(-logs), -logs.sum(axis=0)

    def pull_back(self, w: Floats, gradient: Floats) -> Floats:
        """From a log-density's gradient in the program's coordinates to that in the new ones."""
        if not self.scales:
            return gradient
        result = gradient * np.exp(-self._log_factors(w))
        along = self.powers.T @ (result * w + 1)
        for scale, change in zip(self.scales, along, strict=True):
            result[scale.coordinate] -= change * scale.slope(w)
        return np.asarray(result)

    def _log_factors(self, z: Floats) -> Floats:
        logs: Floats = self.powers @ np.array([scale.at(z) for scale in self.scales])
        return logs.clip(-100, 100)


class _Fit(NamedTuple):
    """The points' Gaussian under some powers. The logs have mean 0, as the log Jacobian has."""

    powers: Floats
    logs: Floats  # of each scale, at each point
    w: Floats
    centred: Floats
    log_volume: float  # minus the Gaussian's mean log-density, up to a constant

    @classmethod
    def of(cls, z: Floats, powers: Floats, logs: Floats) -> "_Fit":
        w = z * np.exp(powers @ logs)
        centred = w - w.mean(axis=1, keepdims=True)
        log_volume = float(np.linalg.slogdet(centred @ centred.T)[1]) / 2
        return cls(powers, logs, w, centred, log_volume if np.isfinite(log_volume) else np.inf)

    def promise(self, logs: Floats) -> Floats:
        """A score statistic for each of these scales, to rank them by."""
        slopes = np.linalg.inv(self.centred @ self.centred.T) @ self.centred * self.w
        return np.asarray(np.nansum((slopes @ logs.T) ** 2 / (slopes**2 @ logs.T**2), axis=0))

    def improved(self, z: Floats, fixed: NDArray[np.intp], steps: int) -> "_Fit":
        """By Gauss-Newton steps on the powers of all but the `fixed` coordinates."""
        fit, count = self, len(self.logs)
        free = np.setdiff1d(np.arange(len(z)), fixed)
        for _ in range(steps):
            precision = np.linalg.inv(fit.centred @ fit.centred.T)
            changes = (fit.w[free, None] * fit.logs).reshape(-1, z.shape[1])
            changes -= changes.mean(axis=1, keepdims=True)
            linear = changes @ fit.centred.T
            rows = np.repeat(free, count)
            gradient = np.sum(linear * precision[rows], axis=1)
            # A change that is linear in the points only shears the Gaussian.
            bends = changes @ changes.T - linear @ precision @ linear.T
            curvature = precision[np.ix_(rows, rows)] * bends + _DAMPING * np.eye(len(rows))
            step = np.zeros_like(fit.powers)
            step[free] = -np.linalg.solve(curvature, gradient).reshape(-1, count)
            step = step.clip(-0.6, 0.6)  # where a few points dominate, the curvature is too low
            tries = (_Fit.of(z, fit.powers + length * step, fit.logs) for length in (0.2, 1, 1.7))
            before, fit = fit, min((fit, *tries), key=lambda each: each.log_volume)
            if fit.log_volume > before.log_volume - 0.01:
                break
        return fit


@cache
def _candidates(program: Program) -> list[_Scale]:
    """The positive latents, and the single real ones, which may be logs of scales."""
    latents = latents_at(program, np.tile(_KNOTS[:, None], program.dim), np.int64(0))
    scales = []
    for name, values in latents.items():
        coordinates = program.coordinates_of([name])
        columns = np.asarray(values, float).reshape(len(_KNOTS), -1).T
        if len(columns) != len(coordinates) or name in program.discrete_latents:
            continue
        for coordinate, column in zip(coordinates, columns, strict=True):
            if np.isfinite(column).all() and (column.min() >= 0 or len(columns) == 1):
                logs = np.log(column + 1e-300) if column.min() >= 0 else column
                scales.append(_Scale(coordinate, logs))
    return scales


def compile_moves(density: Density, z: Floats) -> None:
    """What only a posterior that is hard to sample calls for. `z` is a block of points."""
    _candidates(density.program)
    if density.program.dim >= _HMC_DIM and density.is_differentiable:
        density.gradients(z)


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
    """To the posterior, from `reference` or else from the prior, in the coordinates of `centring`.

    A path `to_support` ends at the prior within the region where every row is possible.
    """

    density: Density
    reference: Mixture | None = None
    centring: Centring = field(default_factory=Centring)
    to_support: bool = False

    def at(self, points: Floats) -> Population:
        z, log_jacobian = self.centring.back(points)
        log_prior, log_likelihood = self.density(z, self.to_support)
        log_prior += log_jacobian
        if self.reference is None:
            return Population(
                points, log_prior, log_likelihood * (_PENALTY if self.to_support else 1)
            )
        log_reference = self.reference.log_density(points)
        return Population(points, log_reference, log_prior + log_likelihood - log_reference)

    def gradient(self, points: Floats, temperature: float) -> Floats:
        prior, likelihood = self.density.gradients(self.centring.back(points)[0])
        if self.reference is None:
            return self.centring.pull_back(points, prior + temperature * likelihood)
        target = self.centring.pull_back(points, prior + likelihood)
        return np.asarray(
            (1 - temperature) * self.reference.gradient(points) + temperature * target
        )

    def into(self, population: Population) -> Population:
        """From the program's coordinates to this path's."""
        points, log_jacobian = self.centring.forward(population.z)
        return Population(points, population.log_base + log_jacobian, population.log_ratio)

    def out_of(self, population: Population) -> Population:
        z, log_jacobian = self.centring.back(population.z)
        return Population(z, population.log_base - log_jacobian, population.log_ratio)


class Tempered(NamedTuple):
    population: Population  # evenly weighted
    log_evidence: float  # the mass at the path's end, over that at its start
    centring: Centring  # that suited the last stage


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
    marks = (np.arange(size) + 1 - rng.random()) / size * below[-1]
    return np.asarray(np.searchsorted(below, marks))


def temper(path: Path, population: Population, size: int, rng: np.random.Generator) -> Tempered:
    """From draws at the path's start to draws at its end.

    The draws come in the path's coordinates, and leave in the program's.
    """
    mover, temperature, log_evidence = Mover(path, rng), 0.0, 0.0
    for _ in range(MAX_STAGES):
        if not np.isfinite(population.log_ratio).any():
            raise ImpossibleObservation(IMPOSSIBLE)
        rise = _rise(population.log_ratio, 1 - temperature, size)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        weights, gain = normalised(rise * population.log_ratio)
        log_evidence += gain
        ancestors = resample(weights, size, rng)
        if path.reference is None and mover.is_slow:
            population = mover.path.out_of(population)
            centring = mover.path.centring.refitted(
                path.density.program, population.z[:, ancestors]
            )
            mover.path = replace(path, centring=centring)
            population = mover.path.into(population)
        proposal = Mixture.fit(population.z, weights)
        population = mover.settle(population.take(ancestors), temperature, proposal)
        if temperature == 1:
            # A log-likelihood this low would round away the differences between particles.
            if population.log_target.max() < -1e10 * path.density.num_rows:
                break
            for _ in range(_BURN_IN if mover.is_slow and path.reference is None else 0):
                # A mode that was found late is still too narrow.
                population = mover.settle(population, 1.0, Mixture.fit(population.z, np.ones(size)))
            return Tempered(mover.path.out_of(population), log_evidence, mover.path.centring)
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
        self.path, self._rng = path, rng
        self._masks = path.density.program.neighbourhoods.T
        self.is_slow = False
        self._step, self._leapfrog_step = 1.0, 0.3
        self._decades = LOCAL_DECADES
        self._uses_gradients = False

    def settle(self, start: Population, temperature: float, proposal: Mixture) -> Population:
        """Move, and again while the particles drift: then they lag behind the temperature.

        Steps about a mixture that is fitted to the laggards would make them look fresh.
        """
        population = self.move(start, temperature, proposal)
        for _ in range(_MAX_ROUNDS * (4 if temperature == 1 else 1)):
            if not _has_drifted(start, population):
                break
            self._try_harder()
            start, proposal = population, Mixture.fit(population.z, np.ones(start.z.shape[1]))
            population = self.move(start, temperature, proposal)
        return population

    def move(
        self, start: Population, temperature: float, proposal: Mixture, most: int = _MAX_MOVES
    ) -> Population:
        """Until the particles forget where they began, or the moves run out."""
        population = start
        with np.errstate(all="ignore"):  # a proposal that overflows is rejected
            for number in range(_FEW_MOVES if self._uses_gradients else most):
                is_local = number % (4 if self._step > 0.3 else 2) == 1
                kernel = self._local if is_local else self._crank_nicolson
                population = kernel(population, temperature, proposal)
                is_done = number >= 2 and not self._uses_gradients
                if is_done and _memory(start, population) < _FORGOTTEN:
                    self.is_slow |= number > 5
                    return population
            self._try_harder()
            for _ in range(_MAX_TRAJECTORIES if self._uses_gradients else 0):
                population = self._hamiltonian(population, temperature, proposal)
                if _memory(start, population) < _FORGOTTEN:
                    break
        return population

    def sample(self, start: Population, size: int) -> Population:
        """Draws at temperature 1, in the program's coordinates. Each chain's lie side by side.

        Tempering thins out curved tails, and steps about a fitted mixture are slow to fill them
        again. So these chains follow gradients where they can, after a burn-in.
        """
        self.is_slow = True
        self._try_harder()
        count = start.z.shape[1]
        proposal = Mixture.fit(start.z, np.ones(count))
        for _ in range(_BURN_IN if self._uses_gradients else 0):
            start = self.settle(start, 1.0, proposal)
            proposal = Mixture.fit(start.z, np.ones(count))
        states = [start]
        while len(states) * count < size:
            states.append(self.move(states[-1], 1.0, proposal, _FEW_MOVES))
        kept = zip(*states, strict=True)
        joined = (np.stack(each, axis=-1).reshape(*each[0].shape[:-1], -1) for each in kept)
        return self.path.out_of(Population(*joined))

    def _try_harder(self) -> None:
        """First by centring, which `temper` sees to, and then by gradients."""
        density = self.path.density
        if self.is_slow and density.program.dim >= _HMC_DIM and not self.path.to_support:
            self._uses_gradients = density.is_differentiable
        self.is_slow = True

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
        z = mixture.colour(white, np.where(stays, own, mixture.pick(np.asarray(rng.random(size)))))
        moved, accepted = self._accept(now, z, log_before - mixture.log_density(z), temperature)
        self._step = np.clip(self._step * np.exp(2 * (accepted[stays].mean() - 0.35)), 1e-3, 2)
        return moved

    def _local(self, now: Population, temperature: float, mixture: Mixture) -> Population:
        """A step in one latent. Small ones follow thin modes, and prior-sized ones find others."""
        rng, size = self._rng, now.z.shape[1]
        spread = np.linalg.norm(mixture.within_root, axis=1, keepdims=True)
        reach = rng.random(size)
        depth = rng.random(size) ** 2
        small = 3 * spread * 10 ** (-self._decades * depth)
        scale = np.where(reach < 0.6, small, np.where(reach < 0.8, spread ** rng.random(size), 1))
        masks = self._masks.take(rng.integers(self._masks.shape[1], size=size), axis=1)
        z = now.z + masks * scale * rng.standard_normal(now.z.shape)
        moved, accepted = self._accept(now, z, np.zeros(size), temperature)
        if accepted[(reach < 0.6) & (depth > FINEST)].mean() < FINE_RATE:
            self._decades = min(self._decades + 0.5, MOST_DECADES)
        return moved

    def _hamiltonian(self, now: Population, temperature: float, mixture: Mixture) -> Population:
        """One trajectory. Step sizes differ between particles, so that some fit a funnel's neck."""
        rng, root = self._rng, mixture.within_root
        step = self._leapfrog_step * np.exp(rng.uniform(-1, 0.4, now.z.shape[1]))
        first = rng.standard_normal(now.z.shape)
        z, momentum = now.z, first + step / 2 * (root.T @ self.path.gradient(now.z, temperature))
        for left in reversed(range(min(_MAX_LEAPFROGS, int(2 / self._leapfrog_step) + 1))):
            z = z + step * (root @ momentum)
            momentum += step / (1 if left else 2) * (root.T @ self.path.gradient(z, temperature))
        moved, accepted = self._accept(now, z, np.sum(first**2 - momentum**2, 0) / 2, temperature)
        self._leapfrog_step = min(1, self._leapfrog_step * np.exp(2 * (accepted.mean() - 0.7)))
        return moved

    def _accept(
        self, now: Population, z: Floats, log_correction: Floats, temperature: float
    ) -> tuple[Population, NDArray[np.bool_]]:
        proposed = self.path.at(z)
        log_odds = proposed.log_base - now.log_base + log_correction
        log_odds += temperature * (proposed.log_ratio - now.log_ratio)
        accepted = log_odds > -self._rng.standard_exponential(len(log_odds))
        pairs = zip(proposed, now, strict=True)
        return Population(*(np.where(accepted, new, old) for new, old in pairs)), accepted


def _traces(population: Population, most: int) -> Floats:
    stride = max(1, population.z.shape[1] // most)
    return np.vstack([population.z[:, ::stride], population.log_ratio[::stride]])


def _memory(start: Population, now: Population) -> float:
    """The largest correlation of a coordinate, or of the log ratio, with its starting value."""
    before, after = _traces(start, 1024), _traces(now, 1024)
    variance = before.var(axis=1) + after.var(axis=1)
    travelled = np.mean((after - before) ** 2, axis=1)
    return float(1 - np.min(travelled[variance > 0] / variance[variance > 0], initial=1))


def _has_drifted(start: Population, now: Population) -> bool:
    """Whether a mean has changed by about 3.5 standard errors, given the copies in `start`."""
    before, after = _traces(start, 4096), _traces(now, 4096)
    variance = (before.var(axis=1) + after.var(axis=1)) / before.shape[1]
    return bool(np.any((after - before).mean(axis=1) ** 2 > 20 * variance))
