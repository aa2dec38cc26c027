"""EIG for any outcome: the mean KL divergence that a simulated outcome moves the weights by.

The particle that gave an outcome is among those reweighted. So each term lies between 0 and the log
of the number of particles, however sharp the likelihood is.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy
from scipy.special import ndtr

from boxlab.design.eig.jackknife import KEPT, Jackknifed, group_of, jackknife, leave_out
from boxlab.inference.quadrature import GROUPS, Particles
from boxlab.inference.smc import systematic_resample
from boxlab.model.priors import quantile_map
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import hoisted

MAX_LABELS = 256


class Predictive:
    """The particles' outcome distributions at one design, and one draw from each."""

    def __init__(
        self, program: Program, key: Array, particles: Particles, inputs: Array, factor: Array
    ) -> None:
        def simulate(key: Array, latents: Latents, noise: Array | None) -> Array:
            (site, *others) = program.outcomes(latents, inputs, factor)
            is_single = noise is not None and not others and program.outcome_size == 1
            quantile = quantile_map(site) if is_single and not site.support.is_discrete else None
            if quantile is None or noise is None:
                return program.simulate(key, latents, inputs, factor)
            return jnp.reshape(quantile(jnp.full(site.shape(), noise)), (1,))

        self._program = program
        self._pick_key, noise_key = jax.random.split(key)
        keys = jax.random.split(noise_key, len(particles.weights))
        self.draws = jax.vmap(simulate)(keys, particles.latents, particles.noise)
        sites = jax.vmap(program.outcomes, (0, None, None))(particles.latents, inputs, factor)
        defined = jnp.isfinite(jax.vmap(program.log_density)(sites, self.draws))
        defined &= jnp.isfinite(self.draws).all(axis=1)
        at_all = jax.vmap(program.log_density, (0, None))
        self._log_likelihoods = hoisted(lambda outcome: at_all(sites, outcome), self.draws[0])
        self.weights = jnp.where(defined, particles.weights, 0.0)

    def log_likelihoods(self, outcome: Array) -> Array:
        log_p = self._log_likelihoods(outcome)
        return jnp.where((self.weights > 0) & (log_p < jnp.inf), log_p, -jnp.inf)

    def mean(self, function: Callable[[Array], Array], outer: int) -> Array:
        """The expectation of `function(outcome)`, which has a value for each row of `KEPT`."""
        chosen, shares = self._nodes(outer)
        size = len(self.weights)
        terms = lax.map(function, self.draws[chosen], batch_size=max(1, 2**15 // size))
        # Without the particle that gave an outcome a term is unbounded, so the others stand in.
        has_own = jnp.asarray(KEPT, bool).T[group_of(size)[chosen]]
        stand_in = jnp.mean(terms[:, 1:], axis=1, keepdims=True, where=has_own[:, 1:])
        terms = jnp.where(has_own, terms, stand_in)
        return jnp.sum(jnp.where(shares > 0, shares * terms, 0.0), axis=0) / shares.sum(axis=0)

    def _nodes(self, outer: int) -> tuple[Array, Array]:
        """The particles whose draws are averaged over, and their shares by row of `KEPT`."""
        group = group_of(len(self.weights))
        if self._program.outcome_size > 1:
            chosen = systematic_resample(self._pick_key, self.weights, outer)
            return chosen, jnp.asarray(KEPT).T[group[chosen]]
        # A single number can be sorted into strata, narrow ones in the tails, and then few will do.
        strata = max(48, outer // 16)
        order = jnp.argsort(self.draws[:, 0])
        below = jnp.cumsum(self.weights[order]) / self.weights.sum()
        scores = np.linspace(-3.7, 3.7, strata + 1)
        edges = np.r_[0.0, ndtr(scores[1:-1]), 1.0]
        middles = jnp.searchsorted(below, (edges[1:] + edges[:-1]) / 2, method="scan_unrolled")
        ends = jnp.searchsorted(below, edges[1:-1], method="scan_unrolled")
        stratum = jnp.cumsum(jnp.zeros(len(order), jnp.int32).at[ends].add(1))
        mass = jax.ops.segment_sum(
            self.weights[order], group[order] * strata + stratum, GROUPS * strata
        )
        return order[middles], leave_out(mass.reshape(GROUPS, strata)).T


def nested_information(
    program: Program,
    key: Array,
    particles: Particles,
    labels: Array | None,
    outer: int,
    factor: Array,
    inputs: Array,
) -> tuple[Jackknifed, Array]:
    """The estimate, about the labels if there are any, and the weights that it could use."""
    predictive = Predictive(program, key, particles, inputs, factor)
    weights = predictive.weights
    totals = partial(_totals, labels=labels)
    before = totals(weights)

    def divergence(outcome: Array) -> Array:
        log_p = predictive.log_likelihoods(outcome)
        log_p = jnp.maximum(log_p - jnp.max(log_p), -600.0)
        moved = weights * jnp.exp(log_p)
        after = totals(moved)
        if labels is None:
            return jnp.asarray(totals(moved * log_p) / after - jnp.log(after / before))
        after /= after.sum(axis=1, keepdims=True)
        prior = before / before.sum(axis=1, keepdims=True)
        return jnp.sum(xlogy(after, after) - xlogy(after, prior), axis=1)

    return jackknife(predictive.mean(divergence, outer)), weights


def _totals(values: Array, labels: Array | None) -> Array:
    """Sums under each row of `KEPT`, and by label if there are any."""
    if labels is None:
        return leave_out(values.reshape(GROUPS, -1).sum(axis=1))
    cell = group_of(len(values)) * MAX_LABELS + labels
    return leave_out(jax.ops.segment_sum(values, cell, GROUPS * MAX_LABELS).reshape(GROUPS, -1))
