"""Imagined results of a plan, and their likelihood. Only this is compiled; the rest is NumPy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.core.seeds import subseed
from boxlab.model.program import Program
from boxlab.model.unrolling import SMALL_LOOPS, hoisted

# Compiled calls have fixed shapes, so that no plan needs a new compilation.
_RESULTS = 64  # in one call
_WIDTH = 16  # points that share a result
_PARTICLES = 1024  # points that share all results
_REPLICATES = 16  # outcomes that share one evaluation of the model

_compiled = partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)


class _Setting(NamedTuple):
    program: Program
    inputs: Floats  # (results, inputs)
    outcomes: Floats  # (results, replicates, outcome size)

    def arguments(self, rows: Places) -> tuple[Floats, Floats, int]:
        count = self.outcomes.shape[1]
        outcomes = np.zeros((_REPLICATES, len(rows), self.outcomes.shape[2]))
        outcomes[:count] = self.outcomes[rows].swapaxes(0, 1)
        return self.inputs[rows], outcomes, count


@dataclass(frozen=True)
class Results:
    """Each is a whole table of outcomes. Points are shaped (results, points, dim)."""

    settings: Sequence[_Setting]
    factor: int

    @classmethod
    def simulate(cls, program: Program, plan: Floats, z: Floats, factor: int, seed: int) -> Self:
        """One from each row of `z`. `plan` is shaped (runs, inputs), or has a last axis of results.

        A run's noise depends on its place in the plan, so that plans are compared on equal terms.
        """
        plan = np.broadcast_to(plan.reshape(*plan.shape[:2], -1), (*plan.shape[:2], len(z)))
        runs: dict[bytes, tuple[Floats, list[Floats]]] = {}
        for place, inputs in enumerate(plan.mT):
            drawn = [
                _simulate(program, subseed(seed, place, start), z[rows], inputs[rows], factor)
                for start, rows in enumerate(_chunks(len(z), _RESULTS))
            ]
            replicates = runs.setdefault(inputs.tobytes(), (inputs, []))[1]
            replicates.append(np.concatenate(drawn)[: len(z)])
        settings = [
            _Setting(program, inputs, np.stack(drawn[start : start + _REPLICATES], axis=1))
            for inputs, drawn in runs.values()
            for start in range(0, len(drawn), _REPLICATES)
        ]
        return cls(settings, factor)

    def __add__(self, other: Self) -> Self:
        return replace(self, settings=[*self.settings, *other.settings])

    def take(self, rows: Places) -> Self:
        settings = [_Setting(p, inputs[rows], y[rows]) for p, inputs, y in self.settings]
        return replace(self, settings=settings)

    def under(self, program: Program) -> Self:
        return replace(self, settings=[each._replace(program=program) for each in self.settings])

    @property
    def cost(self) -> int:
        """Of the likelihood at one point, in nanoseconds or so. It is the same on every machine."""
        return sum(
            each.program.cost * (10 + 3 * math.prod(each.outcomes.shape[1:]))
            for each in self.settings
        )

    @property
    def is_differentiable(self) -> bool:
        return all(is_differentiable(each.program) for each in self.settings)

    def are_defined(self, z: Floats) -> np.ndarray:
        """Whether the point that gave each result gave numbers."""
        defined = np.isfinite(self.log_likelihood(z[:, None])[:, 0])
        for setting in self.settings:
            defined &= np.isfinite(setting.outcomes).all(axis=(1, 2))
        return np.asarray(defined)

    def log_likelihood(self, points: Floats) -> Floats:
        count, size, dim = points.shape
        groups = -(-size // _WIDTH)
        if size % _WIDTH:
            points = points[:, np.arange(groups * _WIDTH) % size]
        grouped, parts = points.reshape(-1, _WIDTH, dim), []
        for rows in _chunks(len(grouped), _RESULTS):
            z = np.ascontiguousarray(grouped[rows].T)
            parts.append(
                [
                    _at_points(each.program, z, *each.arguments(rows // groups), self.factor)
                    for each in self.settings
                ]
            )
        total = np.hstack(
            [sum(map(np.asarray, part), np.zeros((_WIDTH, _RESULTS))) for part in parts]
        )
        return _defined(total.T[: len(grouped)].reshape(count, -1)[:, :size])

    def log_likelihood_at(self, particles: Floats, count: int) -> Floats:
        """Of `count` results at the same points, at each of which the model runs only once."""
        total = np.zeros((count, len(particles)))
        blocks = [particles[rows].T.copy() for rows in _chunks(len(particles), _PARTICLES)]
        for each in self.settings:
            kinds = np.unique(np.nan_to_num(each.inputs), axis=0, return_inverse=True)[1].ravel()
            for kind in range(kinds.max() + 1):
                own = np.flatnonzero(kinds == kind)
                for start, rows in enumerate(_chunks(len(own), _RESULTS)):
                    inputs, *rest = each.arguments(own[rows])
                    found = [
                        _at_particles(each.program, z, inputs[0], *rest, self.factor)
                        for z in blocks
                    ]
                    kept = own[start * _RESULTS : (start + 1) * _RESULTS]
                    total[kept] += np.hstack(found)[: len(kept), : len(particles)]
        return _defined(total)

    def derivatives(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """At one point for each result: the log-likelihood, its gradient and the information."""
        total = np.zeros((len(z), 1 + z.shape[1] + z.shape[1] ** 2))
        for each in self.settings:
            parts = [
                _derivatives(each.program, z[rows], *each.arguments(rows), self.factor)
                for rows in _chunks(len(z), _RESULTS)
            ]
            total += np.concatenate(parts)[: len(z)]
        value, gradient, information = np.split(total, [1, 1 + z.shape[1]], axis=1)
        value = np.where(np.isfinite(total).all(axis=1), value[:, 0], -np.inf)
        return value, gradient, information.reshape(*z.shape, z.shape[1])


def sites_at(program: Program, points: Floats, factor: int) -> dict[str, Floats]:
    """The latents and the derived sites, at points on the last axis."""
    flat = points.reshape(-1, program.dim)
    parts = [_sites(program, flat[rows], factor) for rows in _chunks(len(flat), _PARTICLES)]
    joined = {
        name: np.concatenate([part[name] for part in parts])[: len(flat)] for name in parts[0]
    }
    return {name: v.reshape(*points.shape[:-1], *v.shape[1:]) for name, v in joined.items()}


def _chunks(count: int, size: int) -> Places:
    """Rows of places. The last row is filled up with the last place."""
    return np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)


def _defined(log_likelihood: Floats) -> Floats:
    return np.where(log_likelihood < np.inf, log_likelihood, -np.inf)


def _sum_over(
    density: Callable[[Array], Array], outcomes: Array, count: Array, shape: tuple[int, ...]
) -> Array:
    term = hoisted(density, outcomes[0])
    total = lax.fori_loop(0, count, lambda i, total: total + term(outcomes[i]), jnp.zeros(shape))
    return jnp.asarray(total)


@_compiled
def _sites(program: Program, z: Array, factor: Array) -> dict[str, Array]:
    def sites(point: Array) -> dict[str, Array]:
        latents = program.latents(point, factor)[0]
        return latents | program.derived(latents, factor)

    return jax.vmap(sites)(z)


@_compiled
def _simulate(program: Program, seed: int, z: Array, inputs: Array, factor: Array) -> Array:
    def one(key: Array, point: Array, row: Array) -> Array:
        return program.simulate(key, program.latents(point, factor)[0], row, factor)

    return jax.vmap(one)(jax.random.split(jax.random.key(seed), len(z)), z, inputs)


def _outcomes(program: Program, factor: Array, z: Array, inputs: Array) -> object:
    return program.outcomes(program.latents(z, factor)[0], inputs, factor)


@_compiled
def _at_points(
    program: Program, z: Array, inputs: Array, outcomes: Array, count: Array, factor: Array
) -> Array:
    """`z` is shaped (dim, points, results)."""
    at = jax.vmap(partial(_outcomes, program, factor), (1, 0))
    sites = jax.vmap(at, (1, None))(z, inputs)
    density = partial(jax.vmap(jax.vmap(program.log_density), (0, None)), sites)
    return _sum_over(density, outcomes, count, z.shape[1:])


@_compiled
def _at_particles(
    program: Program, z: Array, inputs: Array, outcomes: Array, count: Array, factor: Array
) -> Array:
    sites = jax.vmap(partial(_outcomes, program, factor), (1, None))(z, inputs)
    density = partial(jax.vmap(jax.vmap(program.log_density, (0, None)), (None, 0)), sites)
    return _sum_over(density, outcomes, count, (outcomes.shape[1], z.shape[1]))


@_compiled
def _derivatives(
    program: Program, z: Array, inputs: Array, outcomes: Array, count: Array, factor: Array
) -> Array:
    def one(point: Array, row: Array, replicates: Array) -> Array:
        def log_likelihood(point: Array) -> tuple[Array, Array]:
            density = partial(program.log_density, _outcomes(program, factor, point, row))
            total = lax.fori_loop(0, count, lambda i, t: t + density(replicates[i]), jnp.zeros(()))
            return total, total

        gradient, value = jax.jacfwd(log_likelihood, has_aux=True)(point)
        information = count * program.fisher(point, row, factor)
        return jnp.concatenate([value[None], gradient, information.ravel()])

    return jax.vmap(one, (0, 0, 1))(z, inputs, outcomes)


@cache
def is_differentiable(program: Program) -> bool:
    """A call out of JAX has no derivative, and a custom one may work only in reverse."""
    z, inputs = np.zeros((_RESULTS, program.dim)), np.zeros((_RESULTS, len(program.inputs)))
    outcomes = np.zeros((_REPLICATES, _RESULTS, program.outcome_size))
    try:
        _derivatives.trace(program, z, inputs, outcomes, 1, 0).lower()
    except (ValueError, TypeError, NotImplementedError):
        return False
    return True
