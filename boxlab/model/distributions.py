"""Outcome distributions that NumPyro lacks, and log-densities that hold at a support's edge."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln, logsumexp
from numpyro.distributions import constraints

from boxlab.model.joint import anywhere, marginal_of
from boxlab.model.priors import stabilised, unwrap

BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits)


class Choice(dist.Distribution):  # type: ignore[misc]
    """One of the numbers `values`, with the probabilities on the last axis of `probs`."""

    has_enumerate_support = True
    support = constraints.nonnegative_integer
    pytree_data_fields = ("probs",)
    pytree_aux_fields = ("values",)

    def __init__(self, values: tuple[int, ...], probs: Array) -> None:
        self.values, self.probs = values, probs
        super().__init__(probs.shape[:-1])

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        uniform = jax.random.uniform(key, (*self.shape(sample_shape), 1))
        return jnp.array(self.values)[jnp.sum(jnp.cumsum(self.probs, -1)[..., :-1] < uniform, -1)]

    def log_prob(self, value: Array) -> Array:
        chosen = jnp.expand_dims(value, -1) == jnp.array(self.values)
        return jnp.log(jnp.sum(chosen * self.probs, axis=-1))

    def enumerate_support(self, expand: bool = True) -> Array:
        values = jnp.array(self.values).reshape((-1,) + (1,) * len(self.batch_shape))
        return jnp.broadcast_to(values, (len(values), *self.batch_shape)) if expand else values


class NoisyCount(dist.Distribution):  # type: ignore[misc]
    """A whole number k >= 0 near `loc`, with weight exp(-(k - loc)^2 / (2 scale^2)).

    As `scale` shrinks, this becomes rounding. `scale` must be a plain number.
    """

    support = constraints.nonnegative_integer
    pytree_data_fields = ("loc", "log_total")
    pytree_aux_fields = ("scale",)

    def __init__(self, loc: Array, scale: float) -> None:
        self.loc, self.scale = loc, scale
        self.log_total = logsumexp(self._window()[1], axis=0)
        super().__init__(jnp.shape(loc))

    def _window(self) -> tuple[Array, Array]:
        """The counts that hold all but 1e-9 of the mass, and their log weights."""
        reach = int(np.ceil(6 * self.scale))
        offsets = jnp.arange(2 * reach + 1).reshape((-1,) + (1,) * jnp.ndim(self.loc))
        counts = jnp.maximum(jnp.round(self.loc) - reach, 0) + offsets
        return counts, -0.5 * ((counts - self.loc) / self.scale) ** 2

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        counts, log_weights = self._window()
        below = jnp.moveaxis(jnp.cumsum(jnp.exp(log_weights - self.log_total), axis=0), 0, -1)
        uniform = jax.random.uniform(key, (*self.shape(sample_shape), 1))
        return counts[0] + jnp.sum(below[..., :-1] < uniform, axis=-1)

    def log_prob(self, value: Array) -> Array:
        return jnp.asarray(-0.5 * ((value - self.loc) / self.scale) ** 2 - self.log_total)


class Tally(dist.Distribution):  # type: ignore[misc]
    """A multinomial, with Dirichlet chances if `mixed`. NumPyro's cannot trace their `total`."""

    pytree_data_fields = ("total", "weights")
    pytree_aux_fields = ("mixed",)

    def __init__(self, total: Array, weights: Array, mixed: bool) -> None:
        self.total, self.weights, self.mixed = total, weights, mixed
        super().__init__(weights.shape[:-1], weights.shape[-1:])

    @property
    def support(self) -> Any:
        return constraints.multinomial(self.total)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        chance_key, count_key = jax.random.split(key)
        chances = jnp.broadcast_to(self.weights, self.shape(sample_shape))
        chances = jax.random.dirichlet(chance_key, chances) if self.mixed else chances
        # Each count is binomial in what is left. The JAX of Intel Macs has no multinomial.
        chances = jnp.moveaxis(chances, -1, 0)
        rest = jax.lax.cumsum(chances, reverse=True)
        shares = jnp.clip(chances / jnp.where(rest == 0, 1, rest), 0, 1)

        def draw(left: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            count = jax.random.binomial(step[0], left, step[1])
            return left - count, count

        total = jnp.broadcast_to(jnp.asarray(self.total, float), shares.shape[1:])
        _, counts = jax.lax.scan(draw, total, (jax.random.split(count_key, len(shares)), shares))
        return jnp.moveaxis(counts, 0, -1)

    def log_prob(self, value: Array) -> Array:
        orders = gammaln(self.total + 1.0) - jnp.sum(gammaln(value + 1.0), axis=-1)
        if not self.mixed:
            return orders + jnp.sum(_times(value, jnp.log(self.weights)), axis=-1)
        mass = self.weights.sum(axis=-1)
        rising = jnp.sum(gammaln(self.weights + value) - gammaln(self.weights), axis=-1)
        return orders + rising + gammaln(mass) - gammaln(mass + self.total)


def traceable(outcome: Any) -> Any:
    """The same distribution, in a form whose every parameter may depend on the design."""
    base = unwrap(outcome)
    if (stable := stabilised(base, outcome.shape())) is not base:
        return stable
    mixed = isinstance(base, dist.DirichletMultinomial)
    if not (mixed or isinstance(base, dist.MultinomialProbs | dist.MultinomialLogits)):
        return outcome
    weights = jnp.broadcast_to(base.concentration if mixed else base.probs, outcome.shape())
    return Tally(jnp.asarray(base.total_count, float), weights, mixed)


def log_density(outcome: Any, value: Array) -> Array:
    """The log-density of each independent element of `value`: -inf where it is impossible.

    NaN in `value` is a lost reading, which is integrated out: the density is NaN where that has no
    exact form. So a density does not show that a draw is undefined.
    """
    base, lost = unwrap(outcome), jnp.isnan(value)
    # The stand-in has a finite density, so that no NaN reaches a gradient through `where`.
    density = _whole_density(base, jnp.where(lost, _stand_in(base), value))
    if not base.event_shape:
        return jnp.where(lost, 0.0, density)
    event = tuple(range(-base.event_dim, 0))
    is_partial = lost.any(event) & ~lost.all(event)
    if marginal := marginal_of(base, log_density):
        rest = jax.lax.cond(
            anywhere(is_partial),
            lambda: jnp.full_like(density, marginal(value)),
            lambda: jnp.zeros_like(density),
        )
        density = jnp.where(is_partial, rest, density)
    else:
        density = jnp.where(is_partial, jnp.nan, density)
    return jnp.where(lost.all(event), 0.0, density)


def _stand_in(base: Any) -> Any:
    try:
        return jax.lax.stop_gradient(base.support.feasible_like(np.zeros(base.shape())))
    except NotImplementedError:  # a user's own constraint
        return 1.0


def _whole_density(base: Any, value: Array) -> Array:
    """NumPyro clamps probabilities, which makes impossible counts possible, and gives NaN for
    infinite logits. So the families that models push to their edges are written out here.
    """
    if isinstance(base, BERNOULLI + BINOMIAL):
        trials = getattr(base, "total_count", 1)
        log_yes, log_no = _log_odds_parts(base)
        density = _times(value, log_yes) + _times(trials - value, log_no)
        if isinstance(base, BINOMIAL):
            density += gammaln(trials + 1.0) - gammaln(value + 1.0) - gammaln(trials - value + 1.0)
    elif isinstance(base, dist.Poisson):
        density = _times(value, _log(base.rate)) - base.rate - gammaln(value + 1.0)
        density = jnp.where(jnp.isposinf(base.rate), -jnp.inf, density)
    elif isinstance(base, dist.FoldedDistribution):
        density = jnp.logaddexp(base.base_dist.log_prob(value), base.base_dist.log_prob(-value))
        return jnp.where(value >= 0, density, -jnp.inf)
    elif isinstance(base, dist.CategoricalProbs):
        is_whole = jnp.abs(jnp.sum(base.probs, axis=-1) - 1) < 1e-3
        density = jnp.where(is_whole, base.log_prob(value.astype(int)), jnp.nan)
    elif base.has_enumerate_support:
        density = base.log_prob(value.astype(int))
    else:
        density = base.log_prob(value)
    return jnp.where(base.support(value), density, -jnp.inf)


def draw(outcome: Any, key: Array) -> Array:
    """One draw. NumPyro's own binomial sampler refuses a number of trials that is a float."""
    base = unwrap(outcome := traceable(outcome))
    if isinstance(base, BINOMIAL):
        return jax.random.binomial(key, base.total_count, base.probs, outcome.shape(), float)
    if isinstance(base, dist.Poisson):
        # JAX's sampler loses precision at huge rates, and then overflows.
        limit = base.rate + jnp.sqrt(base.rate) * jax.random.normal(key, outcome.shape())
        exact = jax.random.poisson(key, jnp.minimum(base.rate, 1e5), outcome.shape())
        return jnp.where(base.rate < 1e5, exact, jnp.round(limit))
    return jnp.asarray(outcome.sample(key), float)


def _log_odds_parts(outcome: Any) -> tuple[Array, Array]:
    if isinstance(outcome, dist.BernoulliLogits | dist.BinomialLogits):
        return jax.nn.log_sigmoid(outcome.logits), jax.nn.log_sigmoid(-outcome.logits)
    is_sure = outcome.probs == 1
    log_no = jnp.where(is_sure, -jnp.inf, jnp.log1p(-jnp.where(is_sure, 0.0, outcome.probs)))
    return _log(outcome.probs), log_no


def _log(x: Array) -> Array:
    """With a finite gradient at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1.0, x)))


def _times(count: Array, log_probability: Array) -> Array:
    """The product, with 0 × -inf = 0. An undefined probability stays undefined."""
    return jnp.where((count == 0) & jnp.isneginf(log_probability), 0.0, count * log_probability)
