"""Imagined results of a plan, and their likelihood. Only this is compiled; the rest is NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.core.seeds import subseed
from boxlab.model.kept import remembered
from boxlab.model.program import Program
from boxlab.model.unrolling import SMALL_LOOPS, hoisted

# Compiled calls have fixed shapes, so that no plan needs a new compilation.
_RESULTS = 64  # in one call
_WIDTH = 16  # points that share a result
_PARTICLES = 1024  # points that share all results
_RUNS = 16

_TURNS = 30

_compiled = partial(jax.jit, static_argnums=0, compiler_options=SMALL_LOOPS)


class _Block(NamedTuple):
    """Up to `_RUNS` runs, padded. Those of one setting share an evaluation of the model."""

    program: Program
    inputs: Floats  # (results or 1, settings, inputs)
    outcomes: Floats  # (results, runs, outcome size)
    ends: Places  # of each setting's runs, after a first 0
    settings: int

    @classmethod
    def of(cls, program: Program, runs: Sequence[tuple[Floats, Floats]]) -> "_Block":
        """From each run's inputs and outcomes. Those with the same inputs share the array."""
        ends = [
            i + 1
            for i, run in enumerate(runs)
            if i + 1 == len(runs) or runs[i + 1][0] is not run[0]
        ]
        inputs, outcomes = (np.zeros((len(each), _RUNS, each.shape[1])) for each in runs[0])
        inputs[:, : len(ends)] = np.stack([runs[end - 1][0] for end in ends], axis=1)
        outcomes[:, : len(runs)] = np.stack([run[1] for run in runs], axis=1)
        return cls(program, inputs, outcomes, np.resize([0, *ends], _RUNS + 1), len(ends))

    def take(self, rows: Places) -> "_Block":
        inputs = self.inputs[rows] if len(self.inputs) > 1 else self.inputs
        return self._replace(inputs=inputs, outcomes=self.outcomes[rows])


@dataclass(frozen=True)
class Results:
    """Each is a whole table of outcomes. Points are shaped (results, points, dim)."""

    blocks: Sequence[_Block]
    factor: int

    @classmethod
    def simulate(cls, program: Program, plan: Floats, z: Floats, factor: int, seed: int) -> Self:
        """One from each row of `z`. `plan` is shaped (runs, inputs), or has a last axis of results.

        A run's noise depends on its place in the plan, so that plans are compared on equal terms.
        """
        plan = plan.reshape(*plan.shape[:2], -1)
        runs: dict[bytes, tuple[Floats, list[Floats]]] = {}
        for place, inputs in enumerate(plan.mT):
            drawn = [
                _simulate(
                    program,
                    subseed(seed, place, start),
                    z[rows],
                    inputs[rows % len(inputs)],
                    factor,
                )
                for start, rows in enumerate(_chunks(len(z), _RESULTS))
            ]
            replicates = runs.setdefault(inputs.tobytes(), (inputs, []))[1]
            replicates.append(np.concatenate(drawn)[: len(z)])
        ordered = [(inputs, each) for inputs, drawn in runs.values() for each in drawn]
        starts = range(0, len(ordered), _RUNS)
        return cls([_Block.of(program, ordered[start : start + _RUNS]) for start in starts], factor)

    @classmethod
    def measured(cls, program: Program, inputs: Floats, outcomes: Floats, factor: int) -> Self:
        """One result, which is a table's rows."""
        runs = [(x[None], y[None]) for x, y in zip(inputs, outcomes, strict=True)]
        starts = range(0, len(runs), _RUNS)
        return cls([_Block.of(program, runs[start : start + _RUNS]) for start in starts], factor)

    def repeated(self, count: int) -> Self:
        return self.take(np.zeros(count, np.intp))

    def __add__(self, other: Self) -> Self:
        return replace(self, blocks=[*self.blocks, *other.blocks])

    def take(self, rows: Places) -> Self:
        return replace(self, blocks=[block.take(rows) for block in self.blocks])

    def under(self, program: Program) -> Self:
        return replace(self, blocks=[each._replace(program=program) for each in self.blocks])

    @property
    def cost(self) -> int:
        """Of the likelihood at one point, in nanoseconds or so. It is the same on every machine."""
        return sum(
            40 + cost_of(b.program, b.settings, int(b.ends[b.settings])) for b in self.blocks
        )

    @property
    def is_marginal(self) -> bool:
        """Whether each density is an integral, so that results can share none of its work."""
        return any(block.program.cost > 1 for block in self.blocks)

    @property
    def is_differentiable(self) -> bool:
        return all(is_differentiable(each.program) for each in self.blocks)

    def are_defined(self, z: Floats) -> np.ndarray:
        """Whether the point that gave each result gave numbers."""
        fits = np.zeros(len(z)) if self.is_marginal else self.log_likelihood(z[:, None])[:, 0]
        defined = np.isfinite(fits)
        for block in self.blocks:
            defined &= np.isfinite(block.outcomes).all(axis=(1, 2))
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
                [_at_points(*each.take(rows // groups), z, self.factor) for each in self.blocks]
            )
        total = np.hstack(
            [sum(map(np.asarray, part), np.zeros((_WIDTH, _RESULTS))) for part in parts]
        )
        return _defined(total.T[: len(grouped)].reshape(count, -1)[:, :size])

    def log_likelihood_at(self, particles: Floats, count: int) -> Floats:
        """Of `count` results at the same points, at each of which the model runs only once."""
        total = np.zeros((count, len(particles)))
        parts = [particles[rows].T.copy() for rows in _chunks(len(particles), _PARTICLES)]
        for block in self.blocks:
            inputs = np.nan_to_num(block.inputs[:, : block.settings]).reshape(len(block.inputs), -1)
            is_one = len(inputs) == 1
            kinds = np.zeros(count) if is_one else np.unique(inputs, axis=0, return_inverse=True)[1]
            for kind in np.unique(kinds):
                own = np.flatnonzero(kinds == kind)
                for start, rows in enumerate(_chunks(len(own), _RESULTS)):
                    some, kept = block.take(own[rows]), own[start * _RESULTS :][:_RESULTS]
                    found = np.hstack([_at_particles(*some, z, self.factor) for z in parts])
                    total[kept] += found[: len(kept), : len(particles)]
        return _defined(total)

    def derivatives(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """At one point for each result: the log-likelihood, its gradient and the information."""
        total = np.zeros((len(z), 1 + z.shape[1] + z.shape[1] ** 2))
        for each in self.blocks:
            parts = [
                _derivatives(*each.take(rows), z[rows], self.factor)
                for rows in _chunks(len(z), _RESULTS // (4 if self.is_marginal else 1))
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


def cost_of(program: Program, settings: int, runs: int) -> int:
    if program.cost > 1:
        return 12 * runs * program.outcome_size * program.cost
    return settings * _operations(program) // 2 + 2 * runs * program.outcome_size


def _chunks(count: int, size: int) -> Places:
    """Rows of places. The last row is filled up with the last place."""
    return np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)


def _defined(log_likelihood: Floats) -> Floats:
    return np.where(log_likelihood < np.inf, log_likelihood, -np.inf)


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


def _over_results(function: Callable[[Any, Array, Any], Any]) -> Callable[[Any, Array, Any], Any]:
    """Maps its first argument, and the inputs if they differ: a loop over them is then slower."""

    def mapped(own: Any, inputs: Array, shared: Any) -> Any:
        axis, inputs = (0, inputs) if len(inputs) > 1 else (None, inputs[0])
        return jax.vmap(function, (0, axis, None))(own, inputs, shared)

    return mapped


def _total(
    sites_at: Callable[[Array], Any],
    density: Callable[[Any, Array], Array],
    block: Sequence[Array],
    zeros: Array,
) -> Array:
    """The sum over a block's runs. Its arrays have the settings or the runs second."""
    inputs, outcomes, ends, count = block

    def add_setting(setting: Array, total: Array) -> Array:
        term = hoisted(partial(density, sites_at(inputs[:, setting])), outcomes[:, 0])
        first, last = ends[setting], ends[setting + 1]
        return jnp.asarray(lax.fori_loop(first, last, lambda i, t: t + term(outcomes[:, i]), total))

    return jnp.asarray(lax.fori_loop(0, count, add_setting, zeros))


@_compiled
def _at_points(program: Program, *arguments: Any) -> Array:
    """The points are shaped (dim, points, results)."""
    *block, z, factor = arguments
    latents = jax.vmap(jax.vmap(program.latents, (1, None)), (1, None))(z, factor)[0]
    outcomes = jax.vmap(_over_results(program.outcomes), (0, None, None))
    density = jax.vmap(jax.vmap(program.log_density), (0, None))
    zeros = jnp.zeros(z.shape[1:])
    return _total(lambda inputs: outcomes(latents, inputs, factor), density, block, zeros)


@_compiled
def _at_particles(program: Program, *arguments: Any) -> Array:
    """The points are shaped (dim, points), and all results have the inputs of the first."""
    *block, z, factor = arguments
    latents = jax.vmap(program.latents, (1, None))(z, factor)[0]
    outcomes = jax.vmap(program.outcomes, (0, None, None))
    density = jax.vmap(jax.vmap(program.log_density, (0, None)), (None, 0))
    zeros = jnp.zeros((_RESULTS, z.shape[1]))
    return _total(lambda inputs: outcomes(latents, inputs[0], factor), density, block, zeros)


@_compiled
def _derivatives(program: Program, *arguments: Any) -> Array:
    inputs, outcomes, ends, count, z, factor = arguments

    def one(own: tuple[Array, Array], row: Array, setting: Array) -> Array:
        (point, runs), first, last = own, ends[setting], ends[setting + 1]

        def sites_at(point: Array) -> list[Any]:
            return program.outcomes(program.latents(point, factor)[0], row, factor)

        def log_likelihood(point: Array) -> tuple[Array, Array]:
            term = partial(program.log_density, sites_at(point))
            total = lax.fori_loop(first, last, lambda i, total: total + term(runs[i]), 0.0)
            return total, total

        def add_run(run: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            term = jax.value_and_grad(lambda z: program.log_density(sites_at(z), runs[run]))(point)
            return totals[0] + term[0], totals[1] + term[1]

        try:
            gradient, value = jax.jacfwd(log_likelihood, has_aux=True)(point)
        except TypeError:  # only the reverse mode is left, which cannot pass through the loop
            value, gradient = lax.fori_loop(first, last, add_run, (0.0, 0 * point))
        information = (last - first) * program.fisher(point, row, factor)
        return jnp.concatenate([value[None], gradient, information.ravel()])

    def add_setting(setting: Array, total: Array) -> Array:
        mapped = _over_results(one)((z, outcomes), inputs[:, setting], setting)
        return total + jnp.asarray(mapped)

    zeros = jnp.zeros((len(z), 1 + program.dim + program.dim**2))
    return jnp.asarray(lax.fori_loop(0, count, add_setting, zeros))


@cache
@remembered
def is_differentiable(program: Program) -> bool:
    """A call out of JAX has no derivative."""
    run = np.zeros((1, len(program.inputs))), np.zeros((_RESULTS, program.outcome_size))
    try:
        _derivatives.trace(*_Block.of(program, [run]), np.zeros((_RESULTS, program.dim)), 0).lower()
    except (ValueError, TypeError, NotImplementedError):
        return False
    return True


@cache
def _operations(program: Program) -> int:
    """The numbers that one evaluation of the model computes, if an open loop takes `_TURNS`."""

    def count(jaxpr: Any) -> int:
        total = 0
        for equation in jaxpr.eqns:
            inner = [each for each in equation.params.values() if hasattr(each, "eqns")]
            turns = (
                _TURNS if equation.primitive is lax.while_p else equation.params.get("length", 1)
            )
            own = sum(getattr(result.aval, "size", 1) for result in equation.outvars)
            total += turns * sum(map(count, inner)) if inner else own
        return total

    latents = jax.eval_shape(program.latents, np.zeros(program.dim), 0)[0]
    return count(jax.make_jaxpr(program.outcomes)(latents, np.zeros(len(program.inputs)), 0))
