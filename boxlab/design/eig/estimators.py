"""EIG from weighted particles, by the most exact method that the outcome's structure allows."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from numpyro.ops.provenance import eval_provenance

from boxlab.core.data import Floats
from boxlab.design.eig.channels import (
    BinomialFamily,
    OutcomeFamily,
    channel_information,
    family_of,
    split_channel,
)
from boxlab.design.eig.jackknife import Jackknifed, entropy, group_of, jackknife, leave_out
from boxlab.design.eig.nested import MAX_LABELS, nested_information
from boxlab.design.eig.precision import allowed_error
from boxlab.design.eig.spacings import most_entropy
from boxlab.inference.quadrature import GROUPS, Particles
from boxlab.inference.sampler import Run, Sampler
from boxlab.model.distributions import BERNOULLI, Choice
from boxlab.model.kept import remembered, stored
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import SMALL_LOOPS

_MAX_OUTCOMES = 256  # the most joint outcomes that are summed over
_CHUNK = 256  # designs in one call
_AT_ONCE = 8  # designs whose draws are fetched in one call
# The bias that the jackknife leaves, as a multiple of what it removes. It takes that bias to fall
# as 1/n, but where some outcomes single out a particle, it falls far more slowly.
_LEFT, _LEFT_WITH_LABELS, _LEFT_IN_TAILS = 0.2, 0.5, 2.0
_SPACINGS_ERROR = 0.035  # in nats
_STEPS = re.compile(r"= (floor|ceil|round|sign|rem|argmax|argmin)\b|:i\d+\[\S* = convert_element")


class Resolution(NamedTuple):
    """How much work one estimate gets."""

    stride: int  # every so many particles are used
    bins: int  # of a one-parameter channel
    outer: int  # simulated outcomes of the nested estimate


class Structure(NamedTuple):
    method: Literal["finite", "channel", "nested"]
    outcomes: tuple[tuple[float, ...], ...] = ()  # all of them, when finite


@cache
@remembered
def structure_of(program: Program) -> Structure:
    """Read from the program's graph, without running it."""
    if program.cost > 1:  # its outcome is no distribution, but an integral
        return Structure("nested")
    supports: list[tuple[float, ...] | None] = []

    def survey(z: Array, inputs: Array, factor: Array) -> Array | None:
        sites = program.outcomes(program.latents(z, factor)[0], inputs, factor)
        for site, shape in zip(sites, program.outcome_shapes, strict=True):
            supports.extend([_finite_support(unwrap(site))] * math.prod(shape))
        channel = split_channel(sites[0]) if program.outcome_size == 1 else None
        return None if channel is None else jnp.asarray(channel[2])

    sources = eval_provenance(
        survey, z=np.zeros(program.dim), inputs=np.zeros(len(program.inputs)), factor=0
    )
    finite = [support for support in supports[: program.outcome_size] if support is not None]
    if len(finite) == program.outcome_size and math.prod(map(len, finite)) <= _MAX_OUTCOMES:
        return Structure("finite", tuple(itertools.product(*finite)))
    # Bins would blur the separate values of a discrete latent into a continuum.
    if sources is not None and "z" not in sources and not program.discrete_latents:
        return Structure("channel")
    return Structure("nested")


def _finite_support(site: Any) -> tuple[float, ...] | None:
    if isinstance(site, BERNOULLI):
        return (0.0, 1.0)
    if isinstance(site, Choice):
        return tuple(map(float, site.values))
    if site.has_enumerate_support and not hasattr(site, "total_count") and hasattr(site, "probs"):
        return tuple(map(float, range(site.probs.shape[-1])))
    return None


def information(
    program: Program,
    resolution: Resolution,
    key: Array,
    particles: Particles,
    labels: Array | None,
    inputs: Array,
    count: Array | int,
    factor: Array,
) -> Array:
    """For the first `count` rows of `inputs`: value, standard error, likely bias, undefined weight,
    and the part of the value that assumes a smooth density.

    With `labels`, one for each particle, the information is about the label alone.
    """
    particles, labels = jax.tree.map(lambda leaf: leaf[:: resolution.stride], (particles, labels))
    structure = structure_of(program)

    def add_row(row: Array, results: Array) -> Array:
        bias, within, left = jnp.zeros(()), jnp.zeros(()), _LEFT
        if structure.method == "finite":
            estimate, kept = _finite(program, particles, labels, factor, inputs[row])
        elif structure.method == "channel" and labels is None:
            family, parameter, kept = channel_of(program, particles, inputs[row], factor)
            estimate, bias, within = channel_information(family, parameter, kept, resolution.bins)
        else:
            arguments = particles, labels, resolution.outer, factor, inputs[row]
            estimate, kept = nested_information(program, key, *arguments)
            left = _LEFT_IN_TAILS if labels is None else _LEFT_WITH_LABELS
        undefined = 1 - jnp.sum(kept) / jnp.sum(particles.weights)
        bias += left * jnp.abs(estimate.correction)
        return results.at[row].set(jnp.stack([*estimate[:2], bias, undefined, within]))

    return jnp.asarray(lax.fori_loop(0, count, add_row, jnp.zeros((len(inputs), 5))))


_STATIC = ["program", "resolution"]
_in_threads = stored(2)(jax.jit(information, static_argnames=_STATIC))
_in_one_thread = stored(2)(
    jax.jit(information, static_argnames=_STATIC, compiler_options=SMALL_LOOPS)
)


def resolution_of(sampler: Sampler, rough: bool) -> Resolution:
    if not rough:
        return Resolution(stride=1, bins=64 if sampler.size <= 8192 else 128, outer=2048)
    is_slow = structure_of(sampler.program).method == "nested"
    kept = 1024 if is_slow else max(512, sampler.size // 8 // sampler.program.num_factors)
    return Resolution(stride=max(1, sampler.size // kept), bins=24, outer=128)


def particle_eig(
    sampler: Sampler,
    inputs: Floats,
    replicate: int,
    rough: bool = False,
    labels: NDArray[np.intp] | None = None,
) -> Floats:
    """One replicate's rows of value, standard error, likely bias and undefined weight."""
    is_large = not rough and structure_of(sampler.program).method == "nested"
    by_factor, compiled = [], _in_threads if is_large else _in_one_thread
    for run in sampler.replicate(replicate):
        arguments = sampler.program, resolution_of(sampler, rough), run.key, run.particles, labels
        rows = in_chunks(partial(compiled, *arguments, factor=run.factor), inputs)
        if not rough:
            doubtful = np.flatnonzero(rows[:, 4] > allowed_error(rows[:, 0]))
            for row, draws in zip(doubtful, _stabilised_draws(run, inputs[doubtful]), strict=True):
                rows[row, 2] = _checked_bias(*draws, rows[row])
        rows[:, 2] += 0.06 * (run.stuck_share > 0.5)  # most particles are then copies
        by_factor.append(rows[:, :4])
    total: Floats = np.sum(by_factor, axis=0)
    total[:, 1] = np.linalg.norm(np.array(by_factor)[..., 1], axis=0)
    return total


def _checked_bias(means: Floats, weights: Floats, row: Floats) -> float:
    """Of a binned row, by the spacings of the particles, which show clusters that bins merge."""
    value, _, bias, _, within = row.tolist()

    def excess_with(seed: int) -> float:
        most = most_entropy(means + _noise(len(means), seed), weights)
        return float(value - most + (1 + np.log(2 * np.pi)) / 2)

    if (excess := excess_with(0)) > _SPACINGS_ERROR:  # a false alarm is dear, so make sure
        excess = (excess + sum(map(excess_with, (1, 2, 3)))) / 4
    if excess > _SPACINGS_ERROR:
        return float(bias + (within if excess > 0.3 else excess))
    return float(min(bias, _SPACINGS_ERROR))


@cache
def _noise(size: int, seed: int) -> Floats:
    return np.random.default_rng(seed).standard_normal(size)


def _stabilised_draws(run: Run, inputs: Floats) -> Iterator[tuple[Floats, Floats]]:
    """At each design, the parameter in noise widths and its weights, which may be 0."""
    for start in range(0, len(inputs), _AT_ONCE):
        rows = inputs[start : start + _AT_ONCE]
        padded = np.resize(rows, (_AT_ONCE, rows.shape[1]))
        means, weights = map(
            np.asarray, _stabilised(run.program, run.particles, padded, run.factor)
        )
        yield from zip(means[: len(rows)], weights, strict=False)


@stored()
@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _stabilised(
    program: Program, particles: Particles, inputs: Array, factor: Array
) -> tuple[Array, Array]:
    def at(row: Array) -> tuple[Array, Array]:
        family, parameter, weights = channel_of(program, particles, row, factor)
        if isinstance(family, BinomialFamily):  # its own is a rough one
            return 2 * jnp.sqrt(family.trials) * jnp.arcsin(jnp.sqrt(parameter)), weights
        return family.stabilise(parameter), weights

    return jax.vmap(at)(inputs)


@cache
def has_steps(program: Program) -> bool:
    """Whether the model rounds, or does anything else that gathers its outcomes into clusters."""
    latents = jax.eval_shape(program.latents, np.zeros(program.dim), 0)[0]
    traced = jax.make_jaxpr(program.outcomes)(latents, np.zeros(len(program.inputs)), 0)
    return bool(_STEPS.search(str(traced)))


def in_chunks(compiled: Callable[[Floats, int], Any], inputs: Floats) -> Floats:
    """`compiled(rows, count)` on blocks of one size, so that no count needs a new compilation."""
    results = []
    for start in range(0, len(inputs), _CHUNK):
        rows = inputs[start : start + _CHUNK]
        padded = np.zeros((_CHUNK, inputs.shape[1]))
        padded[: len(rows)] = rows
        results.append(compiled(padded, len(rows)))
    return np.concatenate([np.asarray(result) for result in results])[: len(inputs)]


@jax.jit
def label_information(weights: Array, labels: Array, probabilities: Array) -> Jackknifed:
    """I(label; y), from each particle's label and its probability of each outcome."""
    cell = group_of(len(weights)) * MAX_LABELS + labels
    sums = jax.ops.segment_sum(weights[:, None] * probabilities, cell, GROUPS * MAX_LABELS)
    joint = leave_out(sums.reshape(GROUPS, MAX_LABELS, -1))
    joint /= joint.sum(axis=(1, 2), keepdims=True)
    return jackknife(entropy(joint.sum(1)) + entropy(joint.sum(2)) - entropy(joint).sum(1))


def channel_parameters(
    program: Program, latents: Latents, inputs: Array, factor: Array
) -> tuple[OutcomeFamily, Array]:
    """The outcome's family, and each particle's parameter."""
    kinds = []

    def parameters(latents: Latents) -> tuple[Array, Array]:
        channel = split_channel(program.outcomes(latents, inputs, factor)[0])
        assert channel is not None
        kinds.append(channel[0])
        return jnp.reshape(channel[1], ()).astype(inputs.dtype), jnp.reshape(channel[2], ())

    by_coordinate = {name: jnp.moveaxis(v, 0, -1) for name, v in latents.items()}
    varying, fixed = jax.vmap(parameters, -1)(by_coordinate)
    return family_of(kinds[0], fixed[0]), lax.optimization_barrier(varying)


def channel_of(
    program: Program, particles: Particles, inputs: Array, factor: Array
) -> tuple[OutcomeFamily, Array, Array]:
    """As `channel_parameters`, with the weights where the parameter is defined."""
    family, varying = channel_parameters(program, particles.latents, inputs, factor)
    defined = jnp.abs(family.stabilise(varying)) < 1e100
    return family, jnp.where(defined, varying, 0.0), jnp.where(defined, particles.weights, 0.0)


def _finite(
    program: Program, particles: Particles, labels: Array | None, factor: Array, inputs: Array
) -> tuple[Jackknifed, Array]:
    """The entropy of the mean outcome distribution, minus the mean entropy."""

    def log_densities(outcome: Array) -> Array:
        return jax.vmap(
            lambda latents: program.log_density(program.outcomes(latents, inputs, factor), outcome)
        )(particles.latents)

    log_p = jax.vmap(log_densities)(jnp.array(structure_of(program).outcomes))
    defined = ~jnp.isnan(log_p).any(axis=0)
    weights = jnp.where(defined, particles.weights, 0.0)
    p = jnp.where(defined, jnp.exp(log_p), 0.0)
    if labels is not None:
        return label_information(weights, labels, p.T), weights
    noise = -jnp.sum(jnp.where(p > 0, p * log_p, 0.0), axis=0)
    marginal = leave_out((weights * p).reshape(len(p), GROUPS, -1).sum(2).T)
    total = marginal.sum(axis=1)
    mean_noise = leave_out((weights * noise).reshape(GROUPS, -1).sum(1)) / total
    return jackknife(entropy(marginal / total[:, None]) - mean_noise), weights
