"""One run's posterior, as the prior of what a plan will teach: particles, and their density."""

from collections.abc import Collection
from functools import cache, cached_property, partial

import jax
import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.design.eig.results import Results, cost_of
from boxlab.inference.density import BLOCK
from boxlab.inference.mixture import Mixture
from boxlab.inference.proposals import Mixtures, log_sum
from boxlab.inference.quadrature import GROUPS, Particles
from boxlab.inference.sampler import Run, Sampler
from boxlab.model.program import Program

_BITS = 15
_SHORT = 64  # rows in a table whose own derivatives are worth their cost


@cache
def holding(program: Program, chosen: frozenset[str]) -> Program:
    """The program in coordinates where holding a chosen site's coordinates holds its value."""
    children = {
        name for name in chosen if (program.parents[name] & {*program.latent_names}) - chosen
    }
    return program.centring(children) if children else program


@partial(jax.jit, static_argnames=["chart", "program"])
def coordinates_in(chart: Program, program: Program, particles: Particles) -> jax.Array:
    return jax.vmap(partial(chart.coordinates_from, program))(particles.z, particles.latents)


class Knowledge:
    """In coordinates of which those in `held` fix the `chosen` sites. Points are on a last axis."""

    def __init__(self, sampler: Sampler, run: Run, chosen: Collection[str] = ()) -> None:
        self.chosen, self.factor, self.seed = frozenset(chosen), int(run.factor), run.seed
        self.program, particles = holding(run.program, self.chosen), run.particles
        self.held = np.array(self.program.coordinates_of(chosen), np.intp)
        self.free = np.setdiff1d(np.arange(self.program.dim), self.held)
        is_own = self.program is run.program
        z = particles.z if is_own else coordinates_in(self.program, run.program, particles)
        self.weights = np.asarray(particles.weights) * np.isfinite(z).all(axis=1)
        self.weights /= self.weights.sum()
        self.z = np.where(self.weights[:, None] > 0, z, np.asarray(z)[self.weights.argmax()])
        self.is_standard_normal = not run.length and self.program.is_standard_normal
        self._density = sampler.density(slice(run.length), self.factor, self.program)
        # Of `log_density` at one point, as `Results.cost` is.
        self.cost = run.length * cost_of(run.program, 1, 1)
        self._table = None
        if 0 < run.length <= _SHORT and self.program.is_standard_normal and self.program.cost == 1:
            x, y = (
                np.array(each[: run.length]) for each in sampler.history(run.length, run.factor)[:2]
            )
            self._table = Results.measured(self.program, x, y, self.factor)

    @classmethod
    def of(cls, sampler: Sampler, run: Run, chosen: Collection[str] = ()) -> "Knowledge":
        if (key := (cls, frozenset(chosen))) not in run.memo:
            run.memo[key] = cls(sampler, run, chosen)
        found: Knowledge = run.memo[key]
        return found

    @property
    def table(self) -> Results | None:
        """The data so far, where their derivatives and a standard normal's are the posterior's."""
        return self._table if self._table and self._table.is_differentiable else None

    def picks(self, start: int, stop: int) -> Places:
        """Part of a sequence whose first 2^k are an even sample: of even weights, a Sobol set."""
        reversed_bits = np.arange(2**_BITS).reshape((2,) * _BITS).T.ravel()
        marks = (reversed_bits[np.arange(start, stop) % 2**_BITS] + 0.5) / 2**_BITS
        below = self.weights.cumsum()
        return np.asarray(np.searchsorted(below, marks * below[-1]))

    @cached_property
    def features(self) -> Floats:
        """Of each particle: what its result's gain is likely to vary with, the likeliest first."""
        with np.errstate(all="ignore"):
            log_density = self.reference(np.zeros((1, 0))).log_density(self.z[None])[0]
        return np.column_stack([self.distances(self.z), log_density, self.moments(self.z)])

    def moments(self, points: Floats) -> Floats:
        """The standardised coordinates, and their squares."""
        white = (points - self.mean) / np.sqrt(self.covariance.diagonal())
        return np.concatenate([white, white**2], axis=-1)

    def distances(self, points: Floats) -> Floats:
        """Squared Mahalanobis ones from the mean, in the held coordinates if there are any."""
        own = self.held if len(self.held) else self.free
        precision = np.linalg.pinv(self.covariance[np.ix_(own, own)], hermitian=True)
        offsets = (points - self.mean)[..., own]
        return np.asarray(np.sum(offsets @ precision * offsets, axis=-1))

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.weights @ self.z)

    @cached_property
    def covariance(self) -> Floats:
        return np.asarray(np.cov(self.z.T, aweights=self.weights) + 1e-28 * np.eye(len(self.mean)))

    def log_density(self, points: Floats) -> Floats:
        """Normalised, to within `error`."""
        if self.is_standard_normal:
            squares = np.einsum("...i,...i->...", points, points)
            return np.asarray(-(squares + points.shape[-1] * np.log(2 * np.pi)) / 2)
        return self._unnormalised(points) - self._normaliser[0]

    @property
    def error(self) -> float:
        return 0.0 if self.is_standard_normal else self._normaliser[1]

    def reference(self, held: Floats) -> Mixtures:
        """A wide approximation. Where `held` has columns, it is given each row's held values."""
        log_shares, means, covariances = self._components
        h, f = (self.held, self.free) if held.shape[1] else (self.held[:0], slice(None))
        precisions = np.linalg.inv(covariances)
        within, offsets = precisions[:, f][:, :, f], held[:, None] - means[:, h]
        shifts = np.linalg.solve(within, precisions[:, f][:, :, h]) @ offsets[..., None]
        outer = covariances[:, h][:, :, h]
        distances = np.sum(offsets * (np.linalg.inv(outer) @ offsets[..., None])[..., 0], axis=2)
        log_shares = log_shares - (distances + np.linalg.slogdet(outer)[1]) / 2
        log_shares -= log_sum(log_shares, 1)[:, None]
        factors = np.linalg.cholesky(
            (within + within.mT) / 2 * (1 + 1e-12 * np.eye(within.shape[1]))
        )
        return Mixtures(log_shares, means[:, f] - shifts[..., 0], factors[None].astype(float))

    def _unnormalised(self, points: Floats) -> Floats:
        flat = points.reshape(-1, points.shape[-1])
        columns = np.zeros((flat.shape[1], -(-len(flat) // BLOCK) * BLOCK))
        columns[:, : len(flat)] = flat.T
        return np.asarray(np.add(*self._density(columns))[: len(flat)].reshape(points.shape[:-1]))

    @cached_property
    def _components(self) -> tuple[Floats, Floats, Floats]:
        """Fitted to half the particles, so that the others can weigh it fairly."""
        dim, half = self.program.dim, slice(len(self.z) // 2)
        if self.is_standard_normal:
            return np.zeros(1), np.zeros((1, dim)), np.eye(dim)[None]
        fit = Mixture.fit(self.z[half].T, self.weights[half] + 1e-300)
        near, wide = 1 + 0.2 / max(2, dim**0.75), 1 + 3 / max(2, dim**0.75)
        covariances = np.concatenate(
            [near**2 * fit.roots @ fit.roots.mT, [wide**2 * self.covariance]]
        )
        return (
            np.log(np.append(0.9 * fit.shares, 0.1)),
            np.vstack([fit.means[..., 0], self.mean]),
            covariances * (1 + 1e-12 * np.eye(dim)) + 1e-28 * np.eye(dim),
        )

    @cached_property
    def _normaliser(self) -> tuple[float, float]:
        """Its log and that log's standard error, by bridge sampling (Meng and Wong 1996)."""
        half, groups = len(self.z) // 2, GROUPS // 2
        reference = self.reference(np.zeros((1, 0)))
        drawn = reference.sample(half, np.random.default_rng(self.seed))
        points = np.concatenate([self.z[None, half:], drawn], axis=1)
        log_ratios = self._unnormalised(points) - reference.log_density(points)
        own, other = log_ratios.reshape(2, groups, -1)
        weights = self.weights[half:].reshape(groups, -1) + 1e-300
        weights /= weights.sum(axis=1, keepdims=True)
        found = np.full((groups, 1), np.median(own))
        for _ in range(30):
            above = np.mean(1 / (1 + np.exp((found - other).clip(-300, 300))), axis=1)
            below = np.sum(weights / (1 + np.exp((own - found).clip(-300, 300))), axis=1)
            found += np.log(above / below)[:, None]
        return float(found.mean()), float(found.std(ddof=1) / groups**0.5)
