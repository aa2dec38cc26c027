"""Sobol points, and the quadrature rule that they give for a posterior with few latents."""

from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jax.scipy.special import logsumexp
from scipy.special import ndtri
from scipy.stats import qmc

from boxlab.core.data import Floats
from boxlab.inference.smc import (
    Gaussian,
    History,
    State,
    effective_size,
    log_likelihood,
    squared_norm,
)
from boxlab.model.kept import stored
from boxlab.model.program import Latents, Program

GROUPS = 8  # consecutive blocks of particles that are nearly independent of each other
MAX_DIM = 10

# The proposal's parts: the fitted Gaussian a little and much widened, and the prior.
_SHARES = np.array([5, 2, 1]) / 8
_NEAR, _WIDE = 1.15, 2.5


class Particles(NamedTuple):
    """Weighted draws of the latents, in `GROUPS` blocks."""

    z: Array
    latents: Latents
    weights: Array  # they sum to 1
    noise: Array | None = None  # standard normal, and as evenly spread as the particles are


@lru_cache(maxsize=32)
def sobol_normal(size: int, dim: int, seed: int) -> Floats:
    """Standard normal points: `GROUPS` independently scrambled Sobol sets, one after another.

    Each set is in bit-reversed order, so that every 2^k-th point is again a Sobol set.
    """
    bits = (size // GROUPS).bit_length() - 1
    order = np.arange(2**bits).reshape((2,) * bits).T.ravel()
    rng = np.random.default_rng(seed)
    sets = [qmc.Sobol(dim, rng=rng).random_base2(bits)[order] for _ in range(GROUPS)]
    return np.asarray(ndtri(np.concatenate(sets) + 2.0**-31))


@stored()
@partial(jax.jit, static_argnames="program")
def best_particles(
    program: Program, state: State, normal: Array, history: History | None, factor: Array
) -> Particles:
    """Sobol points laid over the state and weighted exactly, where they fit; else its particles.

    `normal` has one column more than the state, which picks the part of the proposal.
    """
    z, log_weights = state.z, state.log_weights

    def laid_over(history: History) -> tuple[Array, Array]:
        points, log_proposal = _propose(Gaussian.fit(z, jnp.exp(log_weights)), normal)
        latents, log_prior = program.all_latents(points, factor)
        first = jnp.zeros_like(history.length)
        exact = log_prior - log_proposal
        exact += log_likelihood(program, latents, history, factor, first, history.length)
        exact = jnp.where(jnp.isnan(exact), -jnp.inf, exact)
        # In few dimensions even a small share of Sobol points beats all the random ones.
        fits = effective_size(exact) > min(0.04 * program.dim, 0.3) * len(z)
        return jnp.where(fits, points, z), jnp.where(fits, exact - logsumexp(exact), log_weights)

    if history and program.dim <= MAX_DIM:
        z, log_weights = laid_over(history)
    # The digits of the extra column that the proposal has not used.
    noise = special.ndtri((special.ndtr(normal[:, 0]) * 8 % 1).clip(1e-12))
    return Particles(z, program.all_latents(z, factor)[0], jnp.exp(log_weights), noise)


def _propose(fit: Gaussian, normal: Array) -> tuple[Array, Array]:
    """Points from the three-part proposal, and their log-density up to a constant."""
    pick, white = normal[:, :1], normal[:, 1:]
    dim = white.shape[1]
    near_end, wide_end = ndtri(np.cumsum(_SHARES)[:2])
    points = jnp.where(
        pick < wide_end, fit.colour(jnp.where(pick < near_end, _NEAR, _WIDE) * white), white
    )
    distance = squared_norm(fit.whiten(points))
    log_volume = jnp.sum(jnp.log(jnp.diag(fit.root)))
    parts = [
        -distance / (2 * widen**2) - dim * np.log(widen) - log_volume for widen in (_NEAR, _WIDE)
    ]
    parts.append(-squared_norm(points) / 2)
    return points, logsumexp(jnp.stack(parts) + np.log(_SHARES)[:, None], axis=0)
