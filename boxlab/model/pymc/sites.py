"""The distribution of one PyMC variable, with all that its transform does to it."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pymc as pm
import pytensor.tensor as pt
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import Chain, _default_transform
from pymc.distributions.transforms import Ordered as OrderedTransform
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors

from boxlab.errors import InputError
from boxlab.model.censoring import Censored
from boxlab.model.distributions import Choice, draw, log_density
from boxlab.model.priors import unwrap
from boxlab.model.pymc.graphs import Graphs, Values, generators, shape_of
from boxlab.model.pymc.logp import own_distribution
from boxlab.model.sites import improper_prior, mixed_prior

_MOST_ATTEMPTS = 1_000_000

Site = Callable[[Values], Any]

_LEAST_SHARE = 1e-4  # of draws that are in order, for an ordered prior to be drawn by rejection
_DRAWS = 20_000  # from a prior, to measure it
# What is made of these alone is jointly normal.
_NORMAL = frozenset(
    ["Normal", "MvNormal", "MatrixNormal", "KroneckerNormal", "CAR", "AutoRegressive", "RandomWalk"]
)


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
    if isinstance(censored := unwrap(base), Censored) and not base.support.is_discrete:
        ends = [
            None if end is None else origin + step * end for end in (censored.low, censored.high)
        ]
        whole = recoded(censored.base.expand(base.shape()), origin, step)
        return Censored(whole, *(ends if step > 0 else ends[::-1]))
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


def _bound(value: Any) -> Any:
    return None if isinstance(value, np.ndarray) and np.isinf(value).all() else value


def _truncated_normal(mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
    return dist.TruncatedNormal(mu, sigma, low=_bound(lower), high=_bound(upper))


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
    "MvStudentT": lambda nu, mu, scale: dist.MultivariateStudentT(
        nu, mu, jnp.linalg.cholesky(scale)
    ),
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


def latent_site(name: str, variable: Any, model: Any, graphs: Graphs) -> Site:
    shape, alone = shape_of(variable), graphs.alone(variable)
    kinds = {_kind(each) for each in _draws_in(alone)}
    if kinds & {"Flat", "HalfFlat", "ICAR"}:
        raise improper_prior(name)
    if "Censored" in kinds or ("DiracDelta" in kinds and len(kinds) > 1):
        raise mixed_prior(name)
    steps = _steps(model.rvs_to_transforms[variable])
    order = steps.pop() if steps and isinstance(steps[-1], OrderedTransform) else None
    is_fixed = not graphs.inputs_of([alone])
    if _kind(alone).startswith("Custom") and steps and not order:
        return _site(name, alone, shape, _declared(name, variable, Chain(steps)), graphs)
    limited, is_rising = _limited(name, alone, steps, order, is_fixed)
    site = _site(name, limited, shape, _default_transform(limited.owner.op, limited), graphs)
    if order is None:
        return site
    alike = all(
        all(each.type.broadcastable) or (is_fixed and not np.ptp(each.eval(mode="FAST_COMPILE")))
        for each in _parameters(alone)
    )
    sign, log_share = 1 if is_rising == order.ascending else -1, -np.inf
    if len(shape) == 1 and not alone.owner.op.ndim_supp and (alike or is_fixed):
        log_share = -math.lgamma(shape[0] + 1) if alike else _log_share_in_order(limited, sign)
    if np.isinf(log_share) or (not alike and log_share < math.log(_LEAST_SHARE)):
        raise InputError(
            f"The ordered site {name!r} has a prior that cannot be sampled. "
            "Write it as the cumulative sum of positive gaps."
        )
    return lambda values: Ordered(site(values), alike, sign, log_share)


def outcome_site(
    name: str, variable: Any, model: Any, shape: tuple[int, ...], graphs: Graphs
) -> Site:
    """Its parameters may make it larger than `shape`."""
    alone = graphs.alone(variable)
    if not _is_default(alone, _steps(model.rvs_to_transforms[variable])):
        raise _changed_by_transform(name)
    for each in _draws_in(alone):
        moving = graphs.inputs_of(each.owner.inputs[1:] if _kind(each) == "Censored" else [])
        if set(moving) - set(graphs.rows):
            raise InputError(f"The site {name!r} is censored at a limit that is itself a latent.")

    def resized(batch: tuple[int, ...]) -> Any:
        # In this order, since resizing a CustomDist brings its first parameters back.
        return graphs.alone(change_dist_size(variable, batch))

    return _site(name, alone, shape, None, graphs, resized)


def _site(
    name: str,
    variable: Any,
    shape: tuple[int, ...],
    transform: Any,
    graphs: Graphs,
    resized: Callable[[tuple[int, ...]], Any] | None = None,
) -> Site:
    kind, split = _kind(variable), len(shape) - variable.owner.op.ndim_supp
    for each in _draws_in(variable):
        if "not_implemented" in repr(getattr(each.owner.op, "_random_fn", "")):
            raise InputError(
                f"The site {name!r} is a CustomDist that cannot be drawn from, which EIG needs. "
                "Give it `random` or `dist` too."
            )
    if kind == "Censored" and resized:
        with suppress(NotImplementedError):  # PyMC may know tails that we do not
            return _censored(name, variable, shape, graphs, resized)
    if kind not in DISTRIBUTIONS:
        support, is_normal = _support(variable), _NORMAL.issuperset(map(_kind, _draws_in(variable)))
        return own_distribution(variable, shape, transform, support, graphs, resized, is_normal)
    if any(map(generators, parameters := _parameters(variable))):
        raise InputError(f"The site {name!r} depends on a random variable that has no name.")
    # One at a time, so that those which are constant stay plain numbers.
    family, functions = DISTRIBUTIONS[kind], list(map(graphs.in_jax, parameters))

    def site(values: Values) -> Any:
        built = family(*(function(values) for function in functions))
        return built.expand(jnp.broadcast_shapes(built.batch_shape, shape[:split]))

    return site


def _censored(
    name: str,
    variable: Any,
    shape: tuple[int, ...],
    graphs: Graphs,
    resized: Callable[[tuple[int, ...]], Any],
) -> Site:
    """As `limits` would have it, so that tables and the critic know the limits too."""
    inner, *ends = variable.owner.inputs
    base = _site(name, inner, shape, None, graphs, lambda batch: resized(batch).owner.inputs[0])
    limits = list(map(graphs.in_jax, ends))

    def site(values: Values) -> Any:
        return Censored(base(values), *(_bound(limit(values)) for limit in limits))

    jax.eval_shape(site, graphs.ones)
    return site


def _limited(
    name: str, variable: Any, steps: list[Any], order: Any, is_fixed: bool
) -> tuple[Any, bool]:
    """The prior, cut to what its transform reaches, and whether that transform rises.

    PyMC does not normalise it again, so a cut that moved with a latent would change that one too.
    """
    is_positive = order is not None and order.positive
    is_whole = _is_default(variable, steps) and not is_positive
    if is_whole and not (order and steps and is_fixed):
        return variable, True
    is_monotone = all(step.name in ("log", "logodds", "interval", "log_exp_m1") for step in steps)
    if not (is_fixed and is_monotone and variable.owner.op.ndim_supp == 0):
        raise _changed_by_transform(name)
    ends = [pt.full(shape_of(variable), at) for at in (0.0 if is_positive else -np.inf, np.inf)]
    for step in reversed(steps):
        ends = [step.backward(end.astype("float64"), *variable.owner.inputs) for end in ends]
    low, high = (end.eval(mode="FAST_COMPILE") for end in ends)
    is_rising = bool(np.all(low < high))
    if is_whole:
        return variable, is_rising
    bounds = (None if np.isinf(each).all() else each for each in np.sort([low, high], axis=0))
    variable.name = None
    return pm.Truncated.dist(variable, *bounds), is_rising


def _declared(name: str, variable: Any, transform: Any) -> Any:
    """A custom distribution has no other way to state its support than by a transform."""
    free = transform.forward(variable, *variable.owner.inputs)
    with np.errstate(all="ignore"):
        if np.isnan(pm.draw(free, 1000, random_seed=0, mode="FAST_COMPILE")).any():
            raise _changed_by_transform(name)
    return transform


def _changed_by_transform(name: str) -> InputError:
    return InputError(
        f"The site {name!r} has a transform that changes its distribution into one that cannot be "
        "drawn from. State the distribution itself, as with pm.Truncated."
    )


def _steps(transform: Any) -> list[Any]:
    """From the variable towards the real line."""
    if not hasattr(transform, "transform_list"):
        return [] if transform is None else [transform]
    return [step for each in transform.transform_list for step in _steps(each)]


def _is_default(variable: Any, steps: list[Any]) -> bool:
    """Whether the steps reach all of the variable's support."""
    default = _default_transform(variable.owner.op, variable)
    if not steps or default is None or len(steps) > 1:
        return not steps
    value = variable.type()
    ours, theirs = (each.forward(value, *variable.owner.inputs) for each in (steps[0], default))
    return bool(equal_computations([ours], [theirs]))


def _log_share_in_order(variable: Any, sign: int) -> float:
    many = change_dist_size(variable, _DRAWS, expand=True)
    columns = np.sort(sign * pm.draw(many, random_seed=0, mode="FAST_COMPILE"), axis=0).T
    chances = np.ones(_DRAWS)  # that all before are in order, given this one
    for before, this in itertools.pairwise(columns):
        chances = np.r_[0, np.cumsum(chances)][np.searchsorted(before, this)] / _DRAWS
    return math.log(max(chances.mean(), 1e-300))


def _support(variable: Any) -> Any:
    if "int" not in variable.dtype:
        return constraints.real
    for each in _draws_in(variable):
        kind = _kind(each)
        is_zero = kind == "DiracDelta" and pt.get_underlying_scalar_constant_value(
            each.owner.inputs[-1], raise_not_constant=False
        ) == np.zeros(())
        if kind.startswith(("Custom", "DiscreteUniform", "DiracDelta")) and not np.all(is_zero):
            is_scalar = not variable.owner.op.ndim_supp
            return constraints.integer_interval(-np.inf, np.inf) if is_scalar else constraints.real
    return constraints.nonnegative_integer


def _draws_in(variable: Any) -> list[Any]:
    """The variable, and the unnamed ones that it is made of."""
    return [v for v in ancestors([variable]) if v.owner and hasattr(v.owner.op, "ndim_supp")]


def _parameters(variable: Any) -> list[Any]:
    op = variable.owner.op
    if getattr(op, "extended_signature", "") is None:
        return [each for each in variable.owner.inputs if isinstance(each.type, pt.TensorType)]
    return list(op.dist_params(variable.owner))


def _kind(variable: Any) -> str:
    return type(variable.owner.op).__name__.removesuffix("RV").lstrip("_")
