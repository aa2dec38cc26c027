"""EIG to a loose tolerance, from as few particles as will do, for many designs at once.

A first look takes a few hundred particles, and a second look a few thousand. Each keeps only the
estimates that show themselves good enough, and leaves the others to the full estimators.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy

from boxlab.core.data import Floats
from boxlab.design.eig.channels import channel_information
from boxlab.design.eig.estimators import channel_of, has_steps, in_chunks, structure_of
from boxlab.design.eig.jackknife import KEPT, Jackknifed, entropy, jackknife
from boxlab.design.eig.precision import InformationGain, is_loose
from boxlab.inference.quadrature import GROUPS, Particles, prior_particles
from boxlab.inference.sampler import Sampler
from boxlab.model.distributions import BERNOULLI
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program, in_single_precision
from boxlab.model.unrolling import SMALL_LOOPS

_SECOND_LOOK = 4096  # particles
_MAX_BLOCK = 2**13  # particles times designs, so that the work stays in the processor's cache
_PROBES = 16  # particles at which single precision is checked against double


def suits_fast_eig(program: Program) -> bool:
    return structure_of(program).method != "nested" and program.num_factors == 1


def fast_eig(sampler: Sampler, inputs: Floats, tolerance: float | None) -> InformationGain:
    """Each design's EIG about all latents and its standard error, or NaN if it needs more work."""
    program, method = sampler.program, structure_of(sampler.program).method
    value, stderr = np.full((2, len(inputs)), np.nan)
    if tolerance is None or not is_loose(tolerance) or not suits_fast_eig(program):
        return InformationGain(value, stderr)
    # A region that the first look is likely to miss holds too little mass to matter.
    first = (256 if method == "finite" else 512) * (1 if tolerance >= 0.02 else 2)
    pending = np.arange(len(inputs))
    for size in (first, _SECOND_LOOK):
        if not pending.size or size > sampler.size:
            break
        source = sampler.replicate(0)[0].particles if len(sampler) else sampler.seed
        values, errors = in_chunks(partial(_look, program, size, source), inputs[pending]).T
        is_good = errors <= tolerance
        # Where many designs fail the first look, the rest are likely to have passed by luck.
        if size == _SECOND_LOOK or 4 * np.count_nonzero(is_good) >= 3 * len(pending):
            value[pending[is_good]], stderr[pending[is_good]] = values[is_good], errors[is_good]
            pending = pending[~is_good]
    return InformationGain(np.maximum(value, 0.0), stderr)


@partial(jax.jit, static_argnames=["program", "size"], compiler_options=SMALL_LOOPS)
def _look(
    program: Program, size: int, source: Particles | int, inputs: Array, count: Array
) -> Array:
    """Value and error for the first `count` rows. `source` is a posterior, or the prior's seed."""
    if isinstance(source, Particles):
        particles = jax.tree.map(lambda leaf: leaf[:: len(leaf) // size], source)
    else:
        particles = prior_particles(program, size, source)
    estimator = _finite if structure_of(program).method == "finite" else _channel
    blocks = inputs.reshape(-1, min(16, _MAX_BLOCK // size), inputs.shape[1])

    def row(inputs: Array) -> Array:
        (value, stderr, correction), error = estimator(program, particles, inputs)
        # With so few particles, what the correction leaves can be as large as the correction.
        return jnp.stack([value, jnp.sqrt(stderr**2 + correction**2 + error**2)])

    def add_block(number: Array, results: Array) -> Array:
        return results.at[number].set(jax.vmap(row)(blocks[number]))

    needed = -(-count // blocks.shape[1])
    results = lax.fori_loop(0, needed, add_block, jnp.zeros((*blocks.shape[:2], 2)))
    # A few heavy particles can give a small standard error for the wrong reason.
    is_even = jnp.sum(particles.weights) ** 2 > jnp.sum(particles.weights**2) * size / 4
    return jnp.where(is_even, results.reshape(-1, 2), jnp.nan)


def _finite(program: Program, particles: Particles, inputs: Array) -> tuple[Jackknifed, Array]:
    """The estimate, and an infinite error if single precision spoils it. NaN stays NaN."""
    size, arguments = len(particles.weights), (particles.latents, inputs)
    rounded = in_single_precision(arguments) if program.takes_single_precision else arguments
    chances = lax.optimization_barrier(in_single_precision(_chances(program, *rounded)))
    shares = np.repeat(KEPT.T, size // GROUPS, axis=0) * particles.weights[:, None]
    shares = in_single_precision(shares / shares.sum(axis=0))
    noise = -jnp.sum(xlogy(chances, chances), axis=0)
    estimate = jackknife(entropy((chances @ shares).T).astype(float) - noise @ shares)
    probes = {name: values[:: size // _PROBES] for name, values in particles.latents.items()}
    rounding = jnp.abs(_chances(program, probes, inputs) - chances[:, :: size // _PROBES])
    return estimate, jnp.where(rounding.max() < 1e-3, 0.0, jnp.inf)


def _chances(program: Program, latents: Latents, inputs: Array) -> Array:
    """A row for each outcome, and a column for each particle."""
    sites = jax.vmap(program.outcomes, (0, None, None))(latents, inputs, jnp.zeros((), int))
    if program.outcome_size == 1 and isinstance(coin := unwrap(sites[0]), BERNOULLI):
        chance = lax.optimization_barrier(coin.probs.ravel())
        return jnp.where(np.array([[False], [True]]), chance, 1 - chance)
    outcomes = jnp.array(structure_of(program).outcomes, inputs.dtype)
    return jnp.exp(jax.vmap(jax.vmap(program.log_density, (0, None)), (None, 0))(sites, outcomes))


def _channel(program: Program, particles: Particles, inputs: Array) -> tuple[Jackknifed, Array]:
    """The estimate, and the error of its bins: infinite if an outcome is undefined."""
    family, parameter, kept = channel_of(program, particles, inputs, jnp.zeros((), int))
    bins = 16 if len(kept) < _SECOND_LOOK else 32
    estimate, coarseness, within = channel_information(family, parameter, kept, bins, True)
    # So few particles cannot show clusters, which would void all that lies within bins.
    coarseness += within * has_steps(program)
    return estimate, jnp.where(jnp.all(kept == particles.weights), coarseness, jnp.inf)
