"""A PyMC variable that has no counterpart in NumPyro, by PyMC's own log-density and sampler."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from jax import Array
from numpyro.distributions import constraints
from pymc.distributions.dist_math import SplineWrapper
from pymc.distributions.truncated import TruncatedRV
from pymc.exceptions import TruncationError
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.link.jax.dispatch.random import jax_sample_fn
from pytensor.scan.op import Scan
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from scipy import special, stats

from boxlab.compat import erfcx
from boxlab.core.data import Floats
from boxlab.errors import InputError
from boxlab.model.pymc.graphs import Graphs, Values, generators, in_jax, in_python

Function = Callable[..., Array]  # of a value or a key, and then of the parents

_DRAWS = 600  # by PyMC, which takes about a millisecond for each


def sampler(inputs: list[Any], variable: Any) -> Callable[..., Array]:
    """PyMC's own way to draw `variable`, as a function of a key and then of the inputs."""
    rejected = {each: _by_rejection(each) for each in ancestors([variable]) if _is_slow(each)}
    (variable,) = clone_replace([variable], rejected, rebuild_strict=False)
    shared = generators(variable)
    given = [generator.type() for generator in shared]
    draw = in_jax([*given, *inputs], clone_replace(variable, dict(zip(shared, given, strict=True))))

    def sample(key: Array, *values: Array) -> Array:
        keys = jax.random.key_data(jax.random.split(key, len(shared)))
        return draw(*({"jax_state": each} for each in keys), *values)

    return sample


def _is_slow(variable: Any) -> bool:
    """Whether it is truncated, and PyMC draws it by a loop or by an inverse that JAX lacks."""
    op = variable.owner and variable.owner.op
    if not (isinstance(op, TruncatedRV) and variable is variable.owner.outputs[0]):
        return False
    inner = (getattr(node.op, "scalar_op", node.op) for node in op.fgraph.apply_nodes)
    return any(isinstance(each, Scan | ps.BetaIncInv | ps.GammaIncInv) for each in inner)


class _Rejection(RandomVariable):  # type: ignore[misc]
    """Draws of `base` between two bounds, its last parameters. NaN where none is found."""

    __props__ = (*RandomVariable.__props__, "base", "tries")

    def __init__(self, base: Any, tries: int, **props: Any) -> None:
        self.base, self.tries = base, tries
        signature = ",".join(["()"] * (len(base.ndims_params) + 2)) + "->()"
        super().__init__(**{"name": "truncated", "signature": signature} | props)

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> Floats:
        *given, size = arguments
        *parameters, lower, upper = (np.broadcast_to(each, size).ravel() for each in given)
        draws, pending = np.full(len(lower), np.nan), np.arange(len(lower))
        for _ in range(self.tries):
            tried = self.base.rng_fn(rng, *(each[pending] for each in parameters), pending.shape)
            is_inside = (lower[pending] <= tried) & (tried <= upper[pending])
            draws[pending[is_inside]] = tried[is_inside]
            if not (pending := pending[~is_inside]).size:
                break
        return draws.reshape(size)


def _by_rejection(variable: Any) -> Any:
    op, (rng, size, *parameters) = variable.owner.op, variable.owner.inputs
    if not isinstance(op.base_rv_op, RandomVariable):
        raise NotImplementedError(f"{op.base_rv_op.name} has no quantile function to truncate")
    rejection = _Rejection(op.base_rv_op, op.max_n_steps, dtype=variable.dtype)
    return rejection(*parameters, size=size, rng=rng)


def _sample_in_numpy(op: Any, node: Any) -> Callable[..., Array]:
    variable = node.outputs[1]
    event = variable.type.shape[variable.ndim - op.ndim_supp :]

    def sample(key: Array, size: Any, dtype: str, *parameters: Any) -> Array:
        if size is None:
            pairs = zip(parameters, op.ndims_params, strict=True)
            size = jnp.broadcast_shapes(*(jnp.shape(x)[: jnp.ndim(x) - core] for x, core in pairs))
        size = tuple(map(int, size))
        # Some samplers take no batch of what is always constant, such as a table.
        places = [i for i, each in enumerate(parameters) if isinstance(each, jax.core.Tracer)]
        fixed = [None if i in places else np.asarray(each) for i, each in enumerate(parameters)]

        def draw(keys: Any, *varying: Any) -> Floats:
            """Mapping puts its axes before those of each argument."""
            keys, varying = np.asarray(keys), tuple(map(np.asarray, varying))
            given, shape = dict(zip(places, varying, strict=True)), keys.shape[:-1] + size
            rng = np.random.default_rng(keys.ravel()[:8])
            try:
                values = op.rng_fn(rng, *(given.get(*each) for each in enumerate(fixed)), shape)
                return np.asarray(values, float).reshape(shape + event)
            except ValueError:  # an invalid parameter must spoil only its own draw
                if keys.ndim == 1:
                    return np.full(size + event, np.nan)
                return np.stack([draw(*each) for each in zip(keys, *varying, strict=True)])

        result = jax.ShapeDtypeStruct(size + event, float)
        return _call_out(draw, result, key, *(parameters[place] for place in places))

    return sample


def _sample_category(op: Any, node: Any) -> Callable[..., Array]:
    """PyTensor's own, up to 3.4 at least, draws in proportion to the odds, not the chances."""
    return lambda key, size, dtype, p: jax.random.categorical(key, jnp.log(p), shape=size)


def _without_side_effects(convert: Callable[..., Any], op: Any, **options: Any) -> Any:
    """PyTensor advances a key in place, so a draw that it has copied gives two values."""
    sample = convert(op, **options)
    return lambda rng, *arguments: sample(dict(rng), *arguments)


def _call_out(function: Callable[..., Floats], shape: Any, *arguments: Any) -> Array:
    return jnp.asarray(jax.pure_callback(function, shape, *arguments, vmap_method="broadcast_all"))


def _in_scipy(function: Callable[..., Floats], op: Any, **_: Any) -> Callable[..., Array]:
    def call(*arguments: Any) -> Array:
        arrays = [each.astype(float) for each in jnp.broadcast_arrays(*arguments)]
        return _call_out(function, arrays[0], *arrays)

    return call


def _interpolation(op: Any, **_: Any) -> Callable[[Array], Array]:
    """pm.Interpolated's spline is linear, and 0 outside its points."""
    points = op.spline.get_knots()
    return lambda x: jnp.interp(x, points, op.spline(points), 0.0, 0.0)


jax_funcify.register(
    RandomVariable, partial(_without_side_effects, jax_funcify.dispatch(RandomVariable))
)
jax_sample_fn.register(RandomVariable, _sample_in_numpy)
jax_sample_fn.register(CategoricalRV, _sample_category)
jax_funcify.register(SplineWrapper, _interpolation)
# PyTensor takes these from TensorFlow Probability, which is not installed.
jax_funcify.register(ps.Erfcx, lambda op, **_: erfcx)
for _op, _function in {
    ps.BetaIncInv: special.betaincinv,
    ps.Erfcinv: special.erfcinv,
    ps.GammaIncCInv: special.gammainccinv,
    ps.GammaIncInv: special.gammaincinv,
    ps.Ive: special.ive,
    ps.Kve: special.kve,
}.items():
    jax_funcify.register(_op, partial(_in_scipy, _function))


@dataclass(frozen=True, eq=False)
class _Functions:
    batch_shape: tuple[int, ...]
    event_shape: tuple[int, ...]
    log_prob: Function
    sample: Function
    in_pymc: Callable[[], Callable[..., Any]]  # compiles PyMC's sampler, a function of the parents
    support: Any  # where there is no transform
    transform: tuple[Function, Function, Function] | None  # backward, forward and log Jacobian
    log_cdf: Callable[[], Function]  # compiles it, or raises NotImplementedError
    is_normal: bool  # jointly


class PyMCDistribution(dist.Distribution):  # type: ignore[misc]
    pytree_data_fields = ("parents",)
    pytree_aux_fields = ("functions",)

    def __init__(self, functions: _Functions, parents: tuple[Array, ...]) -> None:
        self.functions, self.parents = functions, parents
        super().__init__(functions.batch_shape, functions.event_shape)

    @property
    def support(self) -> Any:
        return _Image(self) if self.functions.transform else self.functions.support

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, int(np.prod(sample_shape)))
        draws = jax.vmap(lambda key: self.functions.sample(key, *self.parents))(keys)
        return draws.reshape(self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        value = jnp.broadcast_to(value, self.shape())
        return self.functions.log_prob(value, *self.parents)

    def log_cdf(self, value: Array) -> Array:
        return self.functions.log_cdf()(jnp.broadcast_to(value, self.shape()), *self.parents)

    @property
    def is_normal(self) -> bool:
        return self.functions.is_normal

    def draws_as_pymc_does(self) -> bool:
        """By a Kolmogorov-Smirnov test of each number, at concrete parents."""
        draw = self.functions.in_pymc()
        try:
            with np.errstate(all="ignore"):
                theirs = np.array([draw(*self.parents) for _ in range(_DRAWS)], float)
        except (ValueError, OverflowError, TruncationError):  # nothing to compare with
            return True
        ours = jax.jit(lambda self: self.sample(jax.random.key(0), (4 * _DRAWS,)))(self)
        # The libraries may round a constant entry differently.
        both = (
            np.nan_to_num(np.reshape(each, (len(each), -1))).round(9) for each in (ours, theirs)
        )
        chances = stats.ks_2samp(*both, method="asymp").pvalue
        return bool(np.min(chances) * np.size(chances) > 1e-6)


def own_distribution(
    variable: Any,
    shape: tuple[int, ...],
    transform: Any,
    support: Any,
    graphs: Graphs,
    resized: Callable[[tuple[int, ...]], Any] | None,
    is_normal: bool = False,
) -> Callable[[Values], PyMCDistribution]:
    """`variable` is in terms of the inputs of `graphs`, and its parameters may enlarge `shape`.

    `resized` gives it another batch shape, if it does not have this one already.
    """
    split = len(shape) - variable.owner.op.ndim_supp
    batch, event = shape[:split], shape[split:]
    used, ones = graphs.inputs_of([variable]), graphs.ones
    parents, unsized = list(used.values()), variable
    for _ in range(2):
        variable = unsized
        with suppress(ValueError):  # its parameters are known to be larger
            variable = resized(batch) if resized and batch else unsized
        value = pt.tensor(dtype=variable.dtype, shape=batch + event)
        log_prob = in_jax([value, *parents], _log_density(variable, value))
        found = jax.eval_shape(log_prob, np.ones(batch + event), *map(ones.get, used)).shape
        if found == batch:
            break
        batch = found
    support = constraints.independent(support, len(event)) if event else support
    maps = None
    if transform is not None:
        inputs = variable.owner.inputs
        freed = transform.forward(value, *inputs)
        forward, free = in_jax([value, *parents], freed), freed.type()
        backward, jacobian = (
            in_jax([free, *parents], _without_draws(graph))
            for graph in (transform.backward(free, *inputs), transform.log_jac_det(free, *inputs))
        )
        maps = backward, forward, jacobian

    def in_pymc() -> Callable[..., Any]:
        draw = in_python(parents, variable)
        return lambda *values: draw(*map(np.asarray, values, (each.dtype for each in parents)))

    @cache
    def log_cdf() -> Function:
        with jax.ensure_compile_time_eval():  # it outlives the trace that asks for it
            found = in_jax([value, *parents], _log_density(variable, value, pm.logcdf))
        trial = [ones[name] * (0.7 if "float" in used[name].dtype else 1) for name in used]
        with ThreadPoolExecutor(1) as untraced:  # a sampler may call back into Python
            is_sound = untraced.submit(_is_cdf_of, found, sample, trial).result()
        if not is_sound:
            raise InputError(
                f"PyMC's logcdf of {variable.owner.op.name} disagrees with its draws, so it "
                "cannot be censored. Use another distribution."
            )
        return found

    sample = sampler(parents, variable)
    functions = _Functions(
        batch, event, log_prob, sample, in_pymc, support, maps, log_cdf, is_normal
    )
    return lambda values: PyMCDistribution(functions, tuple(values[name] for name in used))


def _is_cdf_of(log_cdf: Function, sample: Function, parents: list[Any]) -> bool:
    """At the quartiles. PyMC 5.28's own is wrong for a Wald distribution, for one."""

    def gap() -> Array:
        keys = jax.random.split(jax.random.key(0), 10_000)
        draws = jax.vmap(lambda key: sample(key, *parents))(keys)
        points = jnp.quantile(draws, np.array([0.25, 0.5, 0.75]), axis=0, method="lower")
        stated = jnp.exp(jax.vmap(lambda point: log_cdf(point, *parents))(points))
        gaps = jnp.abs(stated - jnp.mean(draws[:, None] <= points, axis=0))
        return jnp.where(stated > 0, gaps, 0.0).max()  # the trial parameters may be invalid

    return not jax.jit(gap)() > 0.025


def _log_density(variable: Any, value: Any, of: Callable[..., Any] = pm.logp) -> Any:
    """An invalid parameter gives -inf, as it does when PyMC samples."""
    density = _without_draws(of(variable, value, warn_rvs=False))
    if generators(density):
        raise NotImplementedError("its log-density depends on a random variable that has no name.")
    rewrite = in2out(local_check_parameter_to_ninf_switch)
    return rewrite_graph(density, include=(), custom_rewrite=rewrite)


def _without_draws(graph: Any) -> Any:
    """A density may refer to its variable, or to a component, for its shape alone."""
    return (
        rewrite_graph(graph, include=("ShapeOpt", "canonicalize")) if generators(graph) else graph
    )


class _Image(constraints.Constraint):  # type: ignore[misc]
    """All that the variable's transform reaches."""

    def __init__(self, distribution: PyMCDistribution) -> None:
        self.distribution = distribution

    def __call__(self, value: Array) -> Array:
        return jnp.ones((), bool)  # PyMC's density is -inf outside

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.distribution,), (("distribution",), {})


@dist.biject_to.register(_Image)
class _Backward(dist.transforms.Transform):  # type: ignore[misc]
    def __init__(self, image: _Image) -> None:
        self.distribution = image.distribution

    def __call__(self, x: Array) -> Array:
        return self._apply(0, x)

    def _inverse(self, y: Array) -> Array:
        return self._apply(1, y)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: object = None) -> Array:
        return self._apply(2, x)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(jax.eval_shape(self._inverse, np.zeros(shape)).shape)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.distribution,), (("distribution",), {})

    def _apply(self, which: int, argument: Array) -> Array:
        maps = self.distribution.functions.transform
        assert maps is not None
        return maps[which](argument, *self.distribution.parents)
