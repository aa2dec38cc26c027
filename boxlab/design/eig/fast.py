"""EIG for many designs at once, from as few particles as will do.

Each pass keeps only the estimates that show themselves good enough, and leaves the others to a
larger pass, and at last to the full estimators. Their sums are in single precision, but not the
model, in which that would round a Julian date to six hours.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.design.eig.channels import channel_information
from boxlab.design.eig.estimators import channel_parameters, has_steps, in_chunks, structure_of
from boxlab.design.eig.jackknife import Jackknifed, jackknife, leave_out
from boxlab.design.eig.nets import prior_particles
from boxlab.design.eig.precision import allowed_error, enough_error, is_loose
from boxlab.inference.quadrature import GROUPS, Particles
from boxlab.inference.sampler import Sampler
from boxlab.model.distributions import BERNOULLI
from boxlab.model.kept import stored
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program, in_single_precision
from boxlab.model.unrolling import SMALL_LOOPS, unrolled


class _Pass(NamedTuple):
    size: int  # particles, of which a finite outcome needs only half
    bins: int


_SECOND, _PRECISE = _Pass(2048, 32), _Pass(4096, 64)
_WORTH_COMPILING = 32  # designs: the full estimators score fewer in a few milliseconds
_FAINT = 0.01  # in nats: gains that are all below this need double precision to be ranked
_MAX_BLOCK = 2**14  # particles times designs, so that the work stays in the processor's cache


def suits_fast_eig(program: Program) -> bool:
    return structure_of(program).method != "nested" and program.num_factors == 1


def fast_eig(sampler: Sampler, inputs: Floats, tolerance: float | None) -> Floats:
    """Rows of each design's EIG about all latents and its error, or NaN if it needs more work."""
    rows, pending = np.full((len(inputs), 2), np.nan), np.arange(len(inputs))
    for each in _passes(sampler, len(inputs), tolerance):
        source = sampler.replicate(0)[0].particles if len(sampler) else sampler.seed
        found = in_chunks(partial(_score, sampler.program, each, source), inputs[pending])
        if each == _PRECISE and not (found[:, 0] > _FAINT).any():
            break
        is_good = found[:, 1] <= (tolerance or enough_error(found[:, 0]))
        if (count := np.count_nonzero(is_good)) == len(inputs):
            return found
        # Where many designs fail, the rest are likely to have passed by luck.
        if each == _SECOND or 4 * count >= 3 * len(pending):
            rows[pending[is_good]], pending = found[is_good], pending[~is_good]
    return rows


def _passes(sampler: Sampler, count: int, tolerance: float | None) -> list[_Pass]:
    if not count or not suits_fast_eig(sampler.program):
        return []
    if tolerance is None or not is_loose(tolerance):
        # Someone who asks for more particles than usual wants them all used.
        is_usual = _PRECISE.size <= sampler.size <= 2 * _PRECISE.size
        if count < _WORTH_COMPILING or not is_usual:
            return []
        return [] if len(sampler) and sampler.replicate(0)[0].stuck_share > 0.5 else [_PRECISE]
    # A region that the first pass is likely to miss holds too little mass to matter.
    size = 256 if tolerance >= 0.05 else 512 if tolerance >= 0.02 else 1024
    passes = _Pass(size, min(size // 32, 16)), _SECOND
    return [each for each in passes if each.size <= sampler.size]


@stored(static=2)
@partial(jax.jit, static_argnums=(0, 1), compiler_options=SMALL_LOOPS)
def _score(
    program: Program, effort: _Pass, source: Particles | int, inputs: Array, count: Array
) -> Array:
    """Value and error for the first `count` rows. `source` is a posterior, or the prior's seed."""
    is_finite = structure_of(program).method == "finite"
    size, estimator = (effort.size // 2, _finite) if is_finite else (effort.size, _channel)
    if isinstance(source, Particles):
        particles = jax.tree.map(lambda leaf: leaf[:: len(leaf) // size], source)
    else:
        particles = prior_particles(program, size, source)
    blocks = inputs.reshape(-1, min(16, _MAX_BLOCK // size), inputs.shape[1])
    particles = lax.optimization_barrier(particles._replace(z=None))

    def row(inputs: Array) -> Array:
        (value, stderr, correction), error = estimator(program, effort, particles, inputs)
        # With so few particles, what the correction leaves can be as large as the correction.
        # And all the groups may have missed a region that one particle's weight would stand for.
        error = jnp.sqrt(stderr**2 + correction**2 + error**2 + 1 / size**2)
        return jnp.stack([jnp.maximum(value, 0), error])

    def add_block(number: Array, results: Array) -> Array:
        return results.at[number].set(jax.vmap(row)(blocks[number]))

    needed = -(-count // blocks.shape[1])
    results = lax.fori_loop(0, needed, add_block, jnp.zeros((*blocks.shape[:2], 2)))
    # A few heavy particles can give a small standard error for the wrong reason.
    is_even = jnp.sum(particles.weights) ** 2 > jnp.sum(particles.weights**2) * size / 4
    return jnp.where(is_even, results.reshape(-1, 2), jnp.nan)


def _finite(
    program: Program, effort: _Pass, draws: Particles, inputs: Array
) -> tuple[Jackknifed, Array]:
    """The estimate, and an infinite error if the model magnifies what rough error functions do."""
    rough = unrolled(program.outcomes, rough_erf=True)
    chances = _chances(program, rough, draws.latents, inputs)
    weights = in_single_precision(draws.weights)
    terms = chances * weights, _entropies(chances)[None] * weights
    sums = [each.reshape(len(each), GROUPS, -1).sum(2) for each in lax.optimization_barrier(terms)]
    kept = leave_out(jnp.concatenate(sums).T)
    means = kept / kept[:, :-1].sum(axis=1, keepdims=True)
    marginal = lax.optimization_barrier(_entropies(in_single_precision(means[:, :-1].T)))
    estimate = jackknife(marginal - means[:, -1])
    stride = len(weights) // (4 if len(weights) <= 256 else 16)
    probes = {name: values[::stride] for name, values in draws.latents.items()}
    rounding = jnp.abs(_chances(program, program.outcomes, probes, inputs) - chances[:, ::stride])
    return estimate, jnp.where(rounding.max() < 1e-3, 0.0, jnp.inf)


@unrolled
def _entropies(chances: Array) -> Array:
    """Of each column."""
    return -jnp.sum(chances * jnp.log(chances + 1e-37), axis=0)


def _chances(
    program: Program, sites_of: Callable[..., Any], latents: Latents, inputs: Array
) -> Array:
    """A row for each outcome, and a column for each particle."""
    sites = jax.vmap(sites_of, (0, None, None))(latents, inputs, jnp.zeros((), int))
    if program.outcome_size == 1 and isinstance(coin := unwrap(sites[0]), BERNOULLI):
        chance = lax.optimization_barrier(in_single_precision(coin.probs.ravel()))
        return jnp.where(np.array([[False], [True]]), chance, 1 - chance)
    outcomes = jnp.array(structure_of(program).outcomes, inputs.dtype)
    logs = jax.vmap(jax.vmap(program.log_density, (0, None)), (None, 0))(sites, outcomes)
    return jnp.asarray(lax.optimization_barrier(jnp.exp(in_single_precision(logs))))


def _channel(
    program: Program, effort: _Pass, draws: Particles, inputs: Array
) -> tuple[Jackknifed, Array]:
    """The estimate, and the error of the bins."""
    factor = jnp.zeros((), int)
    family, parameter = channel_parameters(program, draws.latents, inputs, factor)
    estimate, error, within = channel_information(
        family, parameter, draws.weights, effort.bins, True
    )
    # Clusters void what lies within bins. So few particles show them only by ties, if at all.
    lag = effort.size // 3  # unlike any period of a net
    stabilised = lax.optimization_barrier(family.stabilise(parameter))
    ties = (jnp.abs(stabilised[lag:] - stabilised[:-lag]) < 0.01).astype(jnp.float32)
    error += within * (1 if has_steps(program) else lax.optimization_barrier(ties).mean())
    if effort == _PRECISE:  # it must be right even if there are clusters
        error = jnp.where(within < allowed_error(estimate.value), error, jnp.inf)
    return estimate, error
