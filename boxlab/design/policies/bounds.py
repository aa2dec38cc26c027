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
from scipy.special import logsumexp, softmax

from boxlab.core.data import Floats
from boxlab.design.policies.sampling import prior_draws
from boxlab.inference import smc
from boxlab.inference.density import Labels
from boxlab.inference.mixture import Mixture
from boxlab.model.program import Program, in_single_precision

Held = tuple[str, ...]  # latents that are given, so that the information is about the others

_CENTRES = 12
# In turn, each Gaussian's share of the draws as neighbours, and how much it is widened.
_SHAPES = ((1 / 16, 1.5), (1 / 4, 1.2), (1 / 8, 4.0))

_CHUNK = 4096  # contrasts in memory at once
_MANY = 50_000  # contrasts, beyond which single precision is tried
_SINGLE_ERROR = 1e-3  # nats
_PRIOR_SHARE = 1 / 16  # of the near contrasts, in case the particles have missed a mode


def _proposal(draws: Floats, given: Floats) -> Mixture:
    """One Gaussian for all the draws, which are in random order, and more for parts of them.

    That is several times quicker than `Mixture.fit`, and a poor fit does no harm here. It is
    conditional on the values `given` of the first coordinates.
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
    held = len(given)
    white = np.linalg.solve(roots[:, :held, :held], given[:, None] - means[:, :held])
    log_scales = np.log(np.diagonal(roots, axis1=1, axis2=2)[:, :held]).sum(axis=1)
    shares = softmax(-np.sum(white**2, axis=(1, 2)) / 2 - log_scales) + 1e-300
    return Mixture(shares, means[:, held:] + roots[:, held:, :held] @ white, roots[:, held:, held:])


class Bracket(NamedTuple):
    lower: Floats
    upper: Floats

    def less(self, other: "Bracket") -> "Bracket":
        return Bracket(self.lower - other.upper, self.upper - other.lower)


def prior_bracket(
    program: Program,
    truth: Array,
    histories: Sequence[smc.History],
    contrasts: int,
    seed: int,
    held: Held = (),
) -> Bracket:
    """sPCE and sNMC after each row, with contrasts from the prior. sPCE is at most ln(L + 1)."""
    chunk, length = min(contrasts, _CHUNK), int(histories[0].length)

    def terms(precision: type, number: int) -> Floats:
        found = _prior_terms(program, chunk, precision, held, truth, histories, number, seed)
        return np.asarray(found)[:, :length]

    # Single precision is three times as quick, where the truth and one chunk show that it will do.
    is_single = contrasts > _MANY and program.takes_single_precision
    is_single = is_single and np.allclose(
        terms(np.float32, chunk), terms(np.float64, chunk), rtol=0, atol=_SINGLE_ERROR
    )
    at_truth, log_total = terms(np.float32 if is_single else np.float64, contrasts)
    return _bracket(at_truth, at_truth, log_total, contrasts)


def posterior_bracket(
    program: Program,
    truth: Array,
    histories: Sequence[smc.History],
    states: Sequence[smc.State],
    contrasts: int,
    seed: int,
    held: Held = (),
) -> Bracket:
    """sACE and sVNMC, whose contrasts are drawn near the posterior and importance weighted.

    Both hold for any `states` that depend on the history alone. Poor ones only widen the bracket.

    Two changes keep their means, and remove nearly all variance where the posterior is normal. Any
    of the L + 1 points is the truth with a chance in proportion to its weight, so the likelihood is
    averaged over them. And the truth's squared distance from the prior's centre has a known mean.
    """
    rng, total = np.random.default_rng(seed), np.zeros(2)
    names = tuple(name for name in program.latent_names if name not in held)
    given, free = program.coordinates_of(held), program.coordinates_of(names)
    normal = program.normal_coordinates(names)
    for factor, z, history, state in zip(
        np.arange(len(states)), np.asarray(truth), histories, states, strict=True
    ):
        evaluate = partial(_evaluated, program, names, history, factor)
        weights = np.exp(np.asarray(state.log_weights))
        draws = np.asarray(state.z)[rng.choice(len(weights), 1024, p=weights / weights.sum())].T
        # The particles may have lost some of the mirror modes.
        draws = Labels.of(program, evaluate, draws).shuffled(draws, rng)
        mixture, parts = _proposal(draws[given + free], z[given]), []
        for start in range(0, contrasts, _CHUNK):
            size = min(contrasts - start, _CHUNK)
            far = np.asarray(_far_draws(program, size, held, rng.integers(2**31), factor, z))
            is_far = rng.random(size) < _PRIOR_SHARE
            white = rng.standard_normal((len(free), size))
            near = mixture.colour(white, mixture.pick(np.asarray(rng.random(size))))
            points = np.column_stack([z, far.T])
            points[free, 1:] = np.where(is_far, points[free, 1:], near)
            log_prior, log_fit = evaluate(points)
            log_near = np.log1p(-_PRIOR_SHARE) + mixture.log_density(points[free])
            log_proposal = np.logaddexp(log_near, np.log(_PRIOR_SHARE) + log_prior)
            heights = log_fit - np.sum(points[normal] ** 2 - 1, axis=0) / 2
            parts.append(np.array([log_prior + log_fit - log_proposal, heights])[:, bool(start) :])
        log_weights, heights = np.hstack(parts)
        chances = softmax(log_weights)
        height = chances[chances > 0] @ heights[chances > 0]
        total += _bracket(height, log_weights[0], logsumexp(log_weights[1:]), contrasts)
    return Bracket(*total)


def _bracket(at_truth: Floats, truth_weight: Floats, log_total: Floats, contrasts: int) -> Bracket:
    lower = at_truth - np.logaddexp(truth_weight, log_total) + np.log(contrasts + 1)
    return Bracket(lower, at_truth - log_total + np.log(contrasts))


@partial(jax.jit, static_argnames=["program", "chunk", "precision", "held"])
def _prior_terms(
    program: Program,
    chunk: int,
    precision: type,
    held: Held,
    truth: Array,
    histories: Sequence[smc.History],
    contrasts: int,
    seed: int,
) -> Array:
    """After each row: the truth's log-likelihood, and the log of the contrasts' summed ones."""
    factors, capacity = jnp.arange(len(truth)), len(histories[0].inputs)

    def log_totals(by_factor: Sequence[Array], first: Array) -> Array:
        seen = [program.all_latents(*each)[0] for each in zip(by_factor, factors, strict=True)]
        latents, tables = seen, histories
        if precision is np.float32:
            latents, tables = in_single_precision((seen, histories))

        def add_row(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            terms, found = state
            for each in zip(latents, tables, factors, strict=True):
                terms += smc.log_likelihood(program, *each, row, row + 1)
            return terms, found.at[row].set(jax.nn.logsumexp(terms))

        empty = first, jnp.zeros(capacity)
        return jnp.asarray(lax.fori_loop(0, histories[0].length, add_row, empty)[1])

    def add_chunk(number: Array, total: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), number)
        draws = [prior_draws(program, key, chunk, f, held, truth[f]) for f in range(len(truth))]
        is_wanted = number * chunk + jnp.arange(chunk) < contrasts
        return jnp.logaddexp(total, log_totals(draws, jnp.log(is_wanted.astype(float))))

    nothing = jnp.full(capacity, -jnp.inf, float)
    log_total = lax.fori_loop(0, -(-contrasts // chunk), add_chunk, nothing)
    return jnp.stack([log_totals(list(truth[:, None]), jnp.zeros(1)), log_total])


@partial(jax.jit, static_argnames=["program", "size", "held"])
def _far_draws(
    program: Program, size: int, held: Held, seed: int, factor: Array, truth: Array
) -> Array:
    return jnp.asarray(prior_draws(program, jax.random.key(seed), size, factor, held, truth))


def _evaluated(
    program: Program, names: tuple[str, ...], history: smc.History, factor: np.int64, z: Floats
) -> tuple[Floats, Floats]:
    """The log prior of the named latents, and the log-likelihood, at each column of `z`."""
    log_prior, log_fit = map(np.asarray, _log_densities(program, names, z.T, history, factor))
    return np.where(np.isnan(log_prior), -np.inf, log_prior), log_fit


@partial(jax.jit, static_argnames=["program", "names"])
def _log_densities(
    program: Program, names: tuple[str, ...], z: Array, history: smc.History, factor: Array
) -> tuple[Array, Array]:
    latents, first = program.all_latents(z, factor)[0], jnp.zeros_like(history.length)
    log_fit = smc.log_likelihood(program, latents, history, factor, first, history.length)
    return jax.vmap(partial(program.log_prior, factor=factor, names=names))(z), log_fit
