"""NumPyro's counterpart of each PyMC distribution."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln, logsumexp
from numpyro.distributions import constraints

from boxlab.inference.distributions import Choice, draw, log_density


class Mixture(dist.Distribution):  # type: ignore[misc]
    """Scalar components, with weights on the last axis. A point mass may join densities."""

    pytree_data_fields = ("weights", "components")

    def __init__(self, weights: Array, components: Sequence[Any]) -> None:
        self.weights, self.components = jnp.asarray(weights), tuple(components)
        shapes = (component.batch_shape for component in components)
        super().__init__(jnp.broadcast_shapes(self.weights.shape[:-1], *shapes))

    @property
    def support(self) -> Any:
        supports = [component.support for component in self.components]
        if all(support.is_discrete for support in supports):
            return constraints.nonnegative_integer
        is_positive = all(type(support) is type(constraints.positive) for support in supports)
        return constraints.positive if is_positive else constraints.real

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = self.shape(sample_shape)
        choice_key, *keys = jax.random.split(key, len(self.components) + 1)
        chosen = jax.random.categorical(choice_key, jnp.log(self.weights), shape=shape)
        draws = map(draw, (component.expand(shape) for component in self.components), keys)
        return jnp.choose(chosen, list(draws), mode="clip")

    def log_prob(self, value: Array) -> Array:
        value = jnp.asarray(value)
        parts = jnp.broadcast_arrays(*(log_density(each, value) for each in self.components))
        return jnp.asarray(logsumexp(jnp.stack(parts, -1) + jnp.log(self.weights), axis=-1))


class BetaBinomial(dist.Distribution):  # type: ignore[misc]
    """NumPyro's is slow to compile, and cannot draw if the trials are a float."""

    pytree_data_fields = ("trials", "alpha", "beta")

    def __init__(self, trials: Array, alpha: Array, beta: Array) -> None:
        self.trials, self.alpha, self.beta = jnp.asarray(trials, float), alpha, beta
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, (trials, alpha, beta))))

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.trials)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shape, (chance_key, count_key) = self.shape(sample_shape), jax.random.split(key)
        sizes = jnp.stack([jnp.broadcast_to(size, shape) for size in (self.alpha, self.beta)])
        yes, no = jax.random.loggamma(chance_key, sizes.astype(float))
        return jax.random.binomial(count_key, self.trials, jax.nn.sigmoid(yes - no))

    def log_prob(self, value: Array) -> Array:
        def log_ways(size: Array, count: Array) -> Array:
            return gammaln(size + count) - gammaln(size) - gammaln(count + 1.0)

        parts = log_ways(self.alpha, value) + log_ways(self.beta, self.trials - value)
        density = parts - log_ways(self.alpha + self.beta, self.trials)
        return jnp.where((self.alpha >= 0) & (self.beta >= 0), density, jnp.nan)


class Ordered(dist.Distribution):  # type: ignore[misc]
    """Independent numbers, given that they ascend: a prior under PyMC's `ordered` transform.

    Its density is known up to a constant. Numbers that are `alike` are sorted, others rejected.
    """

    support = constraints.ordered_vector
    pytree_data_fields = ("base",)
    pytree_aux_fields = ("alike",)

    def __init__(self, base: Any, alike: bool) -> None:
        self.base, self.alike = base, alike
        super().__init__((), base.batch_shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def one(key: Array) -> Array:
            def attempt(number: Array) -> Any:
                return self.base.sample(jax.random.fold_in(key, number))

            def fails(number: Array) -> Array:
                return (jnp.diff(attempt(number)) < 0).any() & (number < 100_000)

            first = jnp.zeros((), int)
            accepted = first if self.alike else jax.lax.while_loop(fails, lambda n: n + 1, first)
            return jnp.sort(attempt(accepted))

        keys = jax.random.split(key, int(np.prod(sample_shape)))
        return jax.vmap(one)(keys).reshape(self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        return jnp.sum(log_density(self.base, value), axis=-1)


class _Affine(dist.Distribution):  # type: ignore[misc]
    """`origin + step * base`. NumPyro's own transforms take no discrete base."""

    support = constraints.real
    pytree_data_fields = ("base",)
    pytree_aux_fields = ("origin", "step")

    def __init__(self, base: Any, origin: float, step: float) -> None:
        self.base, self.origin, self.step = base, origin, step
        super().__init__(base.batch_shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.origin + self.step * draw(self.base.expand(self.shape(sample_shape)), key)

    def log_prob(self, value: Array) -> Array:
        code = (value - self.origin) / self.step
        is_whole = jnp.abs(code - jnp.round(code)) < 1e-6
        return jnp.where(is_whole, log_density(self.base, jnp.round(code)), -jnp.inf)


def recoded(base: Any, origin: float, step: float) -> Any:
    """The distribution of `origin + step * base`."""
    if (origin, step) == (0, 1):
        return base
    if not base.support.is_discrete:
        return dist.TransformedDistribution(base, dist.transforms.AffineTransform(origin, step))
    if min(origin, step) >= 0 and origin.is_integer() and step.is_integer():
        probs = None
        if isinstance(base, dist.BernoulliProbs):
            probs = jnp.stack([1 - base.probs, base.probs], axis=-1)
        elif isinstance(base, dist.CategoricalProbs):
            probs = base.probs
        if probs is not None:  # the engine sums over these exactly
            return Choice(tuple(int(origin + step * i) for i in range(probs.shape[-1])), probs)
    return _Affine(base, origin, step)


def _truncated_normal(mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
    def bound(value: Any) -> Any:
        return None if isinstance(value, np.ndarray) and np.isinf(value).all() else value

    return dist.TruncatedNormal(mu, sigma, low=bound(lower), high=bound(upper))


def _shifted(base: Any, loc: Any) -> Any:
    if isinstance(loc, np.ndarray) and not loc.any():
        return base
    return dist.TransformedDistribution(base, dist.transforms.AffineTransform(loc, 1.0))


def _zero_sum_normal(sigma: Any, shape: Any) -> Any:
    return dist.ZeroSumNormal(jnp.reshape(sigma, ()), tuple(np.ravel(shape).tolist()))


# By the class of PyTensor's operation. The arguments are its parameters, in its order.
DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "Bernoulli": lambda p: dist.Bernoulli(p),
    "Beta": dist.Beta,
    "BetaBinomial": BetaBinomial,
    "Binomial": lambda n, p: dist.Binomial(n, p),
    "Categorical": lambda p: dist.Categorical(p),
    "Cauchy": dist.Cauchy,
    "DiracDelta": lambda value: Choice((np.ravel(value)[0].item(),), jnp.ones(1)),
    "Dirichlet": dist.Dirichlet,
    "DiscreteUniform": dist.DiscreteUniform,
    "Exponential": lambda scale: dist.Exponential(1 / scale),
    "Gamma": lambda shape, scale: dist.Gamma(shape, 1 / scale),
    "Gumbel": dist.Gumbel,
    "HalfCauchy": dist.HalfCauchy,
    "HalfNormal": lambda loc, sigma: _shifted(dist.HalfNormal(sigma), loc),
    "HalfStudentT": lambda nu, sigma: dist.FoldedDistribution(dist.StudentT(nu, 0.0, sigma)),
    "InvGamma": dist.InverseGamma,
    "Laplace": dist.Laplace,
    "Logistic": dist.Logistic,
    "LogNormal": dist.LogNormal,
    "MvNormal": lambda mu, covariance: dist.MultivariateNormal(mu, covariance),
    "NegBinomial": lambda n, p: dist.GammaPoisson(n, p / (1 - p)),
    "Normal": dist.Normal,
    "Poisson": dist.Poisson,
    "PyMCBeta": dist.Beta,
    "StudentT": dist.StudentT,
    "TruncatedNormal": _truncated_normal,
    "Uniform": dist.Uniform,
    "Weibull": lambda shape, scale: dist.Weibull(scale, shape),
    "WeibullBeta": lambda shape, scale: dist.Weibull(scale, shape),
    "ZeroSumNormal": _zero_sum_normal,
}
