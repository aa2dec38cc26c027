"""One history's terms in the bounds on a policy's total information.

Each compares the likelihood at the true latents with an estimate of the evidence, from L contrasts.
With the truth counted among them the mean term is a lower bound, and without it an upper bound.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import logsumexp

from boxlab.core.data import Floats
from boxlab.design.policies.sampling import log_densities, log_likelihood, prior_draws
from boxlab.inference import smc
from boxlab.inference.density import Labels
from boxlab.inference.mixture import Mixture
from boxlab.model.program import Program, in_single_precision

_CENTRES = 12
# In turn, each Gaussian's share of the draws as neighbours, and how much it is widened.
_SHAPES = ((1 / 16, 1.5), (1 / 4, 1.2), (1 / 8, 4.0))

_CHUNK = 4096  # contrasts in memory at once
_MANY = 50_000  # contrasts, beyond which single precision is tried
_SINGLE_ERROR = 1e-3  # nats
_PRIOR_SHARE = 1 / 16  # of the near contrasts, in case the particles have missed a mode


def _proposal(draws: Floats) -> Mixture:
    """One Gaussian for all the draws, which are in random order, and more for parts of them.

    That is several times quicker than `Mixture.fit`, and a poor fit does no harm here.
    """
    dim, size = draws.shape
    groups = [(draws, 1.1)]
    for centre in draws.T[:_CENTRES]:
        nearest = np.argsort(np.sum((draws - centre[:, None]) ** 2, axis=0))
        groups += [
            (draws[:, nearest[: max(int(share * size), 4 * dim)]], widen)
            for share, widen in _SHAPES
        ]
    covariances = np.array([widen**2 * np.atleast_2d(np.cov(g)) for g, widen in groups])
    # Copies of a few particles would otherwise make a covariance singular.
    jitter = 1e-9 * np.trace(covariances, axis1=1, axis2=2) + 1e-20
    roots = np.linalg.cholesky(covariances + jitter[:, None, None] * np.eye(dim))
    means = np.array([group.mean(axis=1, keepdims=True) for group, _ in groups])
    return Mixture(np.full(len(groups), 1 / len(groups)), means, roots)


class Bracket(NamedTuple):
    lower: float
    upper: float


def prior_bracket(
    program: Program, truth: Array, histories: Sequence[smc.History], contrasts: int, seed: int
) -> Bracket:
    """sPCE and sNMC, whose contrasts come from the prior. sPCE is at most ln(L + 1)."""
    chunk = min(contrasts, _CHUNK)

    def terms(precision: type, number: int) -> Floats:
        return np.asarray(_prior_terms(program, chunk, precision, truth, histories, number, seed))

    # Single precision is three times as quick, where the truth and one chunk show that it will do.
    is_single = contrasts > _MANY and program.takes_single_precision
    is_single = is_single and np.allclose(
        terms(np.float32, chunk), terms(np.float64, chunk), rtol=0, atol=_SINGLE_ERROR
    )
    at_truth, log_total = terms(np.float32 if is_single else np.float64, contrasts).tolist()
    return _bracket(at_truth, at_truth, log_total, contrasts)


def posterior_bracket(
    program: Program,
    truth: Array,
    histories: Sequence[smc.History],
    states: Sequence[smc.State],
    contrasts: int,
    seed: int,
) -> Bracket:
    """sACE and sVNMC, whose contrasts are drawn near the posterior and importance weighted.

    Both hold for any `states` that depend on the history alone. Poor ones only widen the bracket.
    """
    rng, total = np.random.default_rng(seed), np.zeros(2)
    for factor, z, history, state in zip(
        np.arange(len(states)), np.asarray(truth), histories, states, strict=True
    ):
        evaluate = partial(_log_densities, program, history, factor)
        weights = np.exp(np.asarray(state.log_weights))
        draws = np.asarray(state.z)[rng.choice(len(weights), 1024, p=weights / weights.sum())].T
        # The particles may have lost some of the mirror modes.
        mixture = _proposal(Labels.of(program, evaluate, draws).shuffled(draws, rng))
        log_totals = []
        for start in range(0, contrasts, _CHUNK):
            size = min(contrasts - start, _CHUNK)
            far = np.asarray(_far_draws(program, rng.integers(2**31), size, factor))
            is_far = rng.random(size) < _PRIOR_SHARE
            white = rng.standard_normal((program.dim, size))
            near = mixture.colour(white, mixture.pick(np.asarray(rng.random(size))))
            points = np.column_stack([z, np.where(is_far, far.T, near)])
            log_prior, log_fit = evaluate(points)
            log_near = np.log1p(-_PRIOR_SHARE) + mixture.log_density(points)
            log_proposal = np.logaddexp(log_near, np.log(_PRIOR_SHARE) + log_prior)
            log_weights = log_prior + log_fit - log_proposal
            log_totals.append(logsumexp(log_weights[1:]))
        total += _bracket(log_fit[0], log_weights[0], logsumexp(log_totals), contrasts)
    return Bracket(*total.tolist())


def _bracket(at_truth: float, truth_weight: float, log_total: float, contrasts: int) -> Bracket:
    lower = at_truth - np.logaddexp(truth_weight, log_total) + np.log(contrasts + 1)
    return Bracket(float(lower), float(at_truth - log_total + np.log(contrasts)))


@partial(jax.jit, static_argnames=["program", "chunk", "precision"])
def _prior_terms(
    program: Program,
    chunk: int,
    precision: type,
    truth: Array,
    histories: Sequence[smc.History],
    contrasts: int,
    seed: int,
) -> Array:
    """The log-likelihood of the truth, and the log of the contrasts' summed likelihoods."""

    def joint(by_factor: Sequence[Array]) -> Array:
        total = jnp.zeros(())
        for factor, z, history in zip(jnp.arange(len(truth)), by_factor, histories, strict=True):
            latents = program.all_latents(z, factor)[0]
            if precision is np.float32:
                latents, history = in_single_precision((latents, history))
            total += log_likelihood(program, latents, history, factor)
        return total

    def add_chunk(number: Array, total: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), number)
        terms = joint([prior_draws(program, key, chunk, f) for f in range(len(truth))])
        is_wanted = number * chunk + jnp.arange(chunk) < contrasts
        return jnp.logaddexp(total, jax.nn.logsumexp(jnp.where(is_wanted, terms, -jnp.inf)))

    log_total = lax.fori_loop(0, -(-contrasts // chunk), add_chunk, jnp.full((), -jnp.inf, float))
    return jnp.stack([joint(list(truth[:, None]))[0], log_total])


@partial(jax.jit, static_argnames=["program", "size"])
def _far_draws(program: Program, seed: int, size: int, factor: Array) -> Array:
    return jnp.asarray(prior_draws(program, jax.random.key(seed), size, factor))


def _log_densities(
    program: Program, history: smc.History, factor: np.int64, z: Floats
) -> tuple[Floats, Floats]:
    """The normalised log prior, and the log-likelihood, at each column of `z`."""
    log_prior, log_fit = map(np.asarray, log_densities(program, z.T, history, factor))
    log_prior = np.where(np.isnan(log_prior), -np.inf, log_prior)
    return log_prior + program.log_prior_constant, log_fit
