"""NumPyro's counterpart of each PyMC distribution."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from boxlab.model.distributions import Choice, draw, log_density

_MOST_ATTEMPTS = 1_000_000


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
    """Independent numbers, given that they are in order: a prior under PyMC's `ordered` transform.

    They ascend if `sign` is 1, and descend if it is -1. `log_share` is the log of the chance of
    that. Numbers that are `alike` are sorted, and others rejected.
    """

    pytree_data_fields = ("base",)
    pytree_aux_fields = ("alike", "sign", "log_share")

    def __init__(self, base: Any, alike: bool, sign: int = 1, log_share: float = 0.0) -> None:
        self.base, self.alike, self.sign, self.log_share = base, alike, sign, log_share
        super().__init__((), base.batch_shape)

    @property
    def support(self) -> Any:
        return constraints.ordered_vector if self.sign == 1 else _Descending()

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def one(key: Array) -> Array:
            def attempt(number: Array) -> Any:
                return self.sign * self.base.sample(jax.random.fold_in(key, number))

            def fails(number: Array) -> Array:
                return (jnp.diff(attempt(number)) < 0).any() & (number < _MOST_ATTEMPTS)

            first = jnp.zeros((), int)
            accepted = first if self.alike else jax.lax.while_loop(fails, lambda n: n + 1, first)
            return self.sign * jnp.sort(attempt(accepted))

        keys = jax.random.split(key, int(np.prod(sample_shape)))
        return jax.vmap(one)(keys).reshape(self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        return jnp.sum(log_density(self.base, value), axis=-1) - self.log_share


class _Descending(constraints.ParameterFreeConstraint):  # type: ignore[misc]
    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return jnp.all(jnp.diff(value) < 0, axis=-1)


def _to_descending(_: _Descending) -> Any:
    steps = [dist.transforms.OrderedTransform(), dist.transforms.AffineTransform(0.0, -1.0)]
    return dist.transforms.ComposeTransform(steps)


dist.biject_to.register(_Descending, _to_descending)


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
    return dist.ZeroSumNormal(jnp.reshape(sigma, ()), tuple(map(int, np.ravel(shape))))


# By the class of PyTensor's operation. The arguments are its parameters, in its order.
DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "Bernoulli": lambda p: dist.Bernoulli(p),
    "Beta": dist.Beta,
    "BetaBinomial": BetaBinomial,
    "Binomial": lambda n, p: dist.Binomial(n, p),
    "Categorical": lambda p: dist.Categorical(p),
    "Cauchy": dist.Cauchy,
    "DiracDelta": lambda value: dist.Delta(1.0 * value),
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
    "VonMises": dist.VonMises,
    "Weibull": lambda shape, scale: dist.Weibull(scale, shape),
    "WeibullBeta": lambda shape, scale: dist.Weibull(scale, shape),
    "ZeroSumNormal": _zero_sum_normal,
}
