"""The density of samples that share random effects, with those integrated out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from boxlab.model import cubature
from boxlab.model.cubature import Modes, Points, Rule
from boxlab.model.effects import Effects
from boxlab.model.linearisation import curvature
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import unrolled

_LEAST_DRAWS = 64  # among which one is picked from the effects' posterior


class Integral:
    """`x` and `y` have a row for each sample, and NaN in `y` is no reading.

    `inner` is for effects that each sample has for itself, beside those that all share.
    """

    def __init__(self, whole: Program, effects: Effects, inner: "Integral | None" = None) -> None:
        self.whole, self.effects, self.inner, self.dim = whole, effects, inner, effects.dim

    def cost(self, rule: Rule) -> int:
        within = self.inner.cost(rule.inner) if self.inner and rule.inner else 1
        return len(self.effects.picks) * rule.cost(self.dim) * within

    def log_marginal(self, rule: Rule, latents: Latents, x: Array, y: Array) -> Array:
        points = cubature.fixed_points(rule.order, rule.points, self.dim)
        return jnp.asarray(logsumexp(self._terms(rule, points, latents, x, y)[1]))

    def log_joint(
        self, inner: Rule | None, latents: Latents, x: Array, y: Array, pick: Array, u: Array
    ) -> Array:
        """Of the outcomes and the effects."""
        latents, log_prior = self.effects.place(latents, u, pick, x[0])
        return log_prior + jnp.sum(jax.vmap(partial(self._density, inner, latents))(x, y))

    def at_nodes(
        self, inner: Rule | None, latents: Latents, x: Array, y: Array, pick: Array, u: Array
    ) -> Array:
        """`log_joint` at each column. The nodes lie along the last axis, where XLA vectorises."""
        placed, log_prior = jax.vmap(self.effects.place, (None, 1, None, None), -1)(
            latents, u, pick, x[0]
        )
        own = {name: placed[name] for name in self.effects.names}

        def sample(x: Array, y: Array) -> Array:
            return jax.vmap(lambda own: self._density(inner, latents | own, x, y), -1)(own)

        total = log_prior + unrolled(partial(jnp.sum, axis=0))(jax.vmap(sample)(x, y))
        return jnp.where(total < jnp.inf, total, -jnp.inf)

    def search(
        self,
        inner: Rule | None,
        latents: Latents,
        x: Array,
        y: Array,
        pick: Array,
        start: Array,
        steps: Any,
    ) -> Modes:
        def information(u: Array, x: Array, y: Array) -> Array:
            within = self.inner.effects if self.inner else None
            return curvature(self.whole, self.effects, within, latents, u, pick, x, y)

        def evaluate(u: Array) -> tuple[Array, Array, Array]:
            def twice(u: Array) -> tuple[Array, Array]:
                return (self.log_joint(inner, latents, x, y, pick, u),) * 2

            gradient, value = jax.jacfwd(twice, has_aux=True)(u)
            precision = jax.vmap(information, (None, 0, 0))(u, x, y).sum(axis=0)
            return value, gradient, precision + jnp.eye(self.dim)

        return cubature.search(evaluate, start, steps)

    def draw_given(
        self, rule: Rule, key: Array, latents: Latents, x: Array, y: Array
    ) -> tuple[Array, Array]:
        """`u` and `pick` from their posterior, by importance resampling."""
        point_key, pick_key = jax.random.split(key)
        count = max(rule.points, _LEAST_DRAWS * (1 if rule.order and self.dim < 4 else 4))
        points = cubature.random_points(point_key, count, self.dim)
        u, terms = self._terms(rule, points, latents, x, y)
        below = jnp.cumsum(jnp.exp(terms - terms.max()).ravel())
        chosen = jnp.sum(below[:-1] < below[-1] * jax.random.uniform(pick_key))
        pick, node = jnp.divmod(chosen, terms.shape[1])
        return u[pick, :, node], jnp.asarray(self.effects.picks)[pick]

    def simulate(self, key: Array, latents: Latents, x: Array, u: Array, pick: Array) -> Array:
        """Each sample's outcome under these effects."""
        latents = self.effects.place(latents, u, pick, x[0])[0]

        def sample(key: Array, x: Array) -> Array:
            if self.inner is None:
                return self.whole.simulate(key, latents, x, jnp.zeros((), int))
            own_key, key = jax.random.split(key)
            own = self.inner.effects.draw(own_key, latents, x)
            return self.inner.simulate(key, latents, x[None], *own)[0]

        return jax.vmap(sample)(jax.random.split(key, len(x)), x)

    def _density(self, inner: Rule | None, latents: Latents, x: Array, y: Array) -> Array:
        if self.inner is None or inner is None:
            sites = self.whole.outcomes(latents, x, jnp.zeros((), int))
            density = self.whole.log_density(sites, y)
        else:
            density = self.inner.log_marginal(inner, latents, x[None], y[None])
        return jnp.where(jnp.isnan(y).all(), 0.0, density)

    def _terms(
        self, rule: Rule, points: Points, latents: Latents, x: Array, y: Array
    ) -> tuple[Array, Array]:
        """For each pick: the nodes, and the logs of the terms that sum to the marginal density."""
        held = lax.stop_gradient((latents, x, y))

        def of_pick(pick: Array) -> tuple[Array, Array]:
            modes = cubature.prior_modes(self.dim)
            if rule.starts:
                search = partial(self.search, rule.inner, *held, pick, steps=rule.steps)
                found = _each(search, cubature.starts(rule.starts, self.dim))
                modes = cubature.best_modes(found, rule.modes)
            u, log_weights = lax.optimization_barrier(cubature.nodes(modes, points))
            return u, log_weights + self.at_nodes(rule.inner, latents, x, y, pick, u)

        u, terms = _each(of_pick, self.effects.picks)
        return u, terms


def _each(function: Callable[[Array], Any], rows: Any) -> Any:
    """`vmap`, without an axis of length 1 in all the work."""
    if len(rows) > 1:
        return jax.vmap(function)(jnp.asarray(rows))
    return jax.tree.map(lambda leaf: leaf[None], function(jnp.asarray(rows[0])))
