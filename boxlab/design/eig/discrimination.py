"""EIG about which of several models is true."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from boxlab.design.eig.estimators import Resolution
from boxlab.design.eig.jackknife import entropy, jackknife, leave_out
from boxlab.design.eig.nested import Predictive
from boxlab.inference.quadrature import GROUPS, Particles
from boxlab.model.program import Program


@partial(jax.jit, static_argnames=["programs", "resolution"])
def model_information(
    programs: tuple[Program, ...],
    resolution: Resolution,
    key: Array,
    particles: tuple[Particles, ...],
    probabilities: Array,
    inputs: Array,
    count: Array,
) -> Array:
    """As `information`: the mean KL divergence that an outcome moves `probabilities` by."""
    particles = jax.tree.map(lambda leaf: leaf[:: resolution.stride], particles)
    keys, factor = jax.random.split(key, len(programs)), jnp.zeros((), int)
    log_before = jnp.log(jnp.maximum(probabilities, 1e-300))

    def add_row(row: Array, results: Array) -> Array:
        models = [
            Predictive(*parts, inputs[row], factor)
            for parts in zip(programs, keys, particles, strict=True)
        ]

        def divergence(outcome: Array) -> Array:
            joint = jnp.stack([_log_predictive(model, outcome) for model in models], 1) + log_before
            after = jnp.exp(joint - logsumexp(joint, axis=1, keepdims=True))
            return -entropy(after) - after @ log_before

        total, undefined, lonely = jnp.zeros(GROUPS + 1), jnp.zeros(()), jnp.zeros(())
        for model, own, probability in zip(models, particles, probabilities, strict=True):
            total += probability * model.mean(divergence, resolution.outer)
            # An outcome that only its own particle explains would count for that particle's model.
            lonely += probability * model.mean(partial(_top_share, model), resolution.outer // 8)[0]
            undefined += probability * (1 - model.weights.sum() / own.weights.sum())
        value, stderr, correction = jackknife(total)
        return results.at[row].set(
            jnp.stack([value, stderr, 2 * jnp.abs(correction) + lonely, undefined])
        )

    return jnp.asarray(lax.fori_loop(0, count, add_row, jnp.zeros((len(inputs), 4))))


def _log_predictive(model: Predictive, outcome: Array) -> Array:
    """Under each row of `KEPT`."""
    log_p = jnp.maximum(model.log_likelihoods(outcome), -1e300)
    top = jnp.max(log_p)
    terms = model.weights * jnp.exp(jnp.maximum(log_p - top, -600.0))
    sums = leave_out(jnp.stack([terms, model.weights]).reshape(2, GROUPS, -1).sum(axis=2).T)
    return top + jnp.log(sums[:, 0] / sums[:, 1])


def _top_share(model: Predictive, outcome: Array) -> Array:
    """The largest weight after an outcome, for each row of `KEPT`."""
    weights = jax.nn.softmax(jnp.log(model.weights) + model.log_likelihoods(outcome))
    return jnp.full(GROUPS + 1, jnp.max(weights))
