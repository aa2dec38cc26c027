"""The density of samples that share random effects, with those integrated out."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from boxlab.model import cubature
from boxlab.model.cubature import Modes, Points, Rule
from boxlab.model.effects import Effects
from boxlab.model.lanes import at_points, in_lanes, repeated
from boxlab.model.linearisation import rough_features
from boxlab.model.program import Latents, Program

_LEAST_DRAWS = 64  # among which one is picked from the effects' posterior
_MOST_LANES, _MOST_NUMBERS = 256, 2**15  # in an array of one chunk, so that it stays in the cache
# Searches take finite differences, which compile fast and suit any solver of an ODE.
_STEP = 1e-6


class Samples(NamedTuple):
    """`x` and `y` have a row for each sample. NaN in `y` is no reading."""

    latents: Latents
    x: Array
    y: Array


class Integral:
    """`inner` is for effects that each sample has for itself, beside those that all share.

    `log_marginal`, `draw_given` and `simulate` take one unit: map them. The others take lanes.
    """

    def __init__(self, whole: Program, effects: Effects, inner: "Integral | None" = None) -> None:
        self.whole, self.effects, self.inner, self.dim = whole, effects, inner, effects.dim
        self._marginal = cache(self._in_lanes)

    def cost(self, rule: Rule) -> int:
        within = self.inner.cost(rule.inner) if self.inner and rule.inner else 1
        return len(self.effects.picks) * rule.cost(self.dim) * within

    def log_marginal(self, rule: Rule, samples: Samples) -> Array:
        return jnp.asarray(self._marginal(rule)(samples))

    def draw_given(self, rule: Rule, key: Array, samples: Samples) -> tuple[Array, Array]:
        """`u` and `pick` from their posterior, by importance resampling."""
        count = max(rule.points, _LEAST_DRAWS * (1 if rule.order and self.dim < 4 else 4))
        picks = self.effects.picks

        def kernel(words: Array, samples: Samples) -> tuple[Array, Array]:
            keys = jax.vmap(jax.random.split)(jax.random.wrap_key_data(words.T))
            each = jnp.repeat(keys[:, 0], len(picks))
            points = jax.vmap(partial(cubature.random_points, count=count, dim=self.dim))(each)
            u, terms = self._terms(rule, points, *self.by_pick(samples))
            terms = terms.T.reshape(len(keys), -1)
            below = jnp.cumsum(jnp.exp(terms - terms.max(axis=1, keepdims=True)), axis=1)
            marks = below[:, -1] * jax.vmap(jax.random.uniform)(keys[:, 1])
            pick, node = jnp.divmod(jnp.sum(below[:, :-1] < marks[:, None], axis=1), u.shape[1])
            return u[:, node, np.arange(len(keys)) * len(picks) + pick], jnp.asarray(picks)[pick].T

        lanes = self._lanes(count * rule.modes)
        u, pick = in_lanes(kernel, lanes)(jax.random.key_data(key), samples)
        return u, pick

    def simulate(self, key: Array, latents: Latents, x: Array, u: Array, pick: Array) -> Array:
        """Each sample's outcome under these effects."""
        latents = latents | self.effects.place(latents, u, pick, x[0])[0]

        def sample(key: Array, x: Array) -> Array:
            if self.inner is None:
                return self.whole.simulate(key, latents, x, jnp.zeros((), int))
            own_key, key = jax.random.split(key)
            own = self.inner.effects.draw(own_key, latents, x)
            return self.inner.simulate(key, latents, x[None], *own)[0]

        return jax.vmap(sample)(jax.random.split(key, len(x)), x)

    def log_joint(self, inner: Rule | None, samples: Samples, pick: Array, u: Array) -> Array:
        """Of the outcomes and the effects, at `u` shaped (dim, nodes, lanes)."""
        own, log_prior = self._placed(samples, pick, u)
        density = partial(at_points, partial(self._density, inner), own, samples.latents)
        total: Array = _sum_over(samples, density, log_prior)
        return jnp.where(total < jnp.inf, total, -jnp.inf)

    def search(
        self, inner: Rule | None, samples: Samples, pick: Array, start: Array, steps: Any
    ) -> Modes:
        dim, within = self.dim, self.inner.dim if self.inner else 0
        offsets = _STEP * np.eye(dim + within, 1 + dim + within, 1)[..., None]

        def evaluate(u: Array) -> tuple[Array, Array, Array]:
            own, log_prior = self._placed(samples, pick, u[:, None] + offsets[:dim])

            def term(x: Array, y: Array) -> tuple[Array, Array]:
                values = at_points(partial(self._density, inner), own, samples.latents, x, y)
                return values, self._information(samples.latents, own, offsets[dim:], x, y)

            prior = jnp.broadcast_to(np.eye(dim)[..., None], (dim, *u.shape))
            values, precision = _sum_over(samples, term, (log_prior, prior))
            return values[0], (values[1 : 1 + dim] - values[0]) / _STEP, precision

        return cubature.search(evaluate, start, steps)

    def _information(
        self, latents: Latents, own: Latents, within: Any, x: Array, y: Array
    ) -> Array:
        """Of one sample about the effects, from their values at a point and at steps from it."""

        def sites(moved: tuple[Latents, Array], latents: Latents, x: Array) -> Any:
            latents = latents | moved[0]
            if self.inner:
                effects = self.inner.effects
                latents = latents | effects.place(latents, moved[1], effects.picks[0], x)[0]
            return self.whole.outcomes(latents, x, jnp.zeros((), int))

        within = jnp.broadcast_to(within, (*within.shape[:2], x.shape[-1]))
        each = at_points(sites, (own, within), latents, x)
        first = jax.tree.map(lambda leaf: leaf[..., 0, :], each)
        features = at_points(partial(rough_features, self.whole), each, first, y)
        root = (features[:, 1:] - features[:, :1]) / _STEP
        root = jnp.where(jnp.isfinite(root), root, 0.0)
        if len(root) <= 4:
            found: Any = sum(row[:, None] * row for row in root)
        elif root.shape[1] <= 4:
            found = jnp.sum(root[:, :, None] * root[:, None], axis=0)
        else:
            found = jnp.einsum("fil,fjl->ijl", root, root)
        for last in reversed(range(self.dim, root.shape[1])):  # integrates the inner effects out
            cross = found[:last, last]
            found = found[:last, :last] - cross[:, None] * cross / (1 + found[last, last])
        return jnp.asarray(found)

    def _density(
        self, inner: Rule | None, own: Latents, latents: Latents, x: Array, y: Array
    ) -> Array:
        if self.inner is None or inner is None:
            sites = self.whole.outcomes(latents | own, x, jnp.zeros((), int))
            density = self.whole.log_density(sites, y)
        else:
            density = self.inner.log_marginal(inner, Samples(latents | own, x[None], y[None]))
        return jnp.where(jnp.isnan(y).all(), 0.0, density)

    def _placed(self, samples: Samples, pick: Array, u: Array) -> tuple[Latents, Array]:
        def place(u: Array, latents: Latents, pick: Array, x: Array) -> Any:
            return self.effects.place(latents, u, pick, x)

        own, log_prior = at_points(place, u, samples.latents, pick, samples.x[0])
        return own, log_prior

    def by_pick(self, samples: Samples) -> tuple[Samples, Array]:
        """With a lane for each value of the discrete effects."""
        picks = self.effects.picks
        return repeated(samples, len(picks)), jnp.tile(picks.T, samples.x.shape[-1])

    def _terms(
        self, rule: Rule, points: Points, samples: Samples, pick: Array
    ) -> tuple[Array, Array]:
        """The nodes, and the logs of the terms that sum to the marginal density."""
        lanes = pick.shape[-1]
        modes = cubature.prior_modes(lanes, self.dim)
        if rule.starts:
            starts = jnp.tile(cubature.starts(rule.starts, self.dim).T, lanes)
            many, picks = repeated((samples, pick), rule.starts)
            found = self.search(rule.inner, many, picks, starts, rule.steps)
            found = Modes(*(part.reshape(lanes, -1, *part.shape[1:]) for part in found))
            modes = cubature.best_modes(found, rule.modes)
        u, log_weights = cubature.nodes(lax.optimization_barrier(modes), points, self.effects.reach)
        u = lax.optimization_barrier(jnp.moveaxis(u, 0, -1))
        return u, log_weights.T + self.log_joint(rule.inner, samples, pick, u)

    def _lanes(self, nodes: int) -> int:
        numbers = nodes * len(self.effects.picks) * min(self.whole.outcome_size, 4)
        return int(np.clip(1 << (_MOST_NUMBERS // numbers).bit_length() >> 1, 8, _MOST_LANES))

    def _in_lanes(self, rule: Rule) -> Callable[[Samples], Any]:
        points = cubature.fixed_points(rule.order, rule.points, self.dim)

        @jax.jit
        def kernel(samples: Samples) -> Any:
            terms = self._terms(rule, points, *self.by_pick(samples))[1]
            return logsumexp(terms.reshape(len(terms), -1, len(self.effects.picks)), axis=(0, 2))

        return in_lanes(kernel, self._lanes(rule.size(self.dim)))


def _sum_over(samples: Samples, term: Callable[[Array, Array], Any], first: Any) -> Any:
    if len(samples.x) == 1:
        return jax.tree.map(jnp.add, first, term(samples.x[0], samples.y[0]))

    # The row travels in the loop's state: XLA would not vectorise a body that indexes the rows.
    def add(state: tuple[Any, Any], following: Any) -> tuple[tuple[Any, Any], None]:
        return (jax.tree.map(jnp.add, state[0], term(*state[1])), following), None

    later = jnp.roll(samples.x, -1, 0), jnp.roll(samples.y, -1, 0)
    return lax.scan(add, (first, (samples.x[0], samples.y[0])), later)[0][0]
