"""Draws by PyTensor's JAX backend, with its faults mended and its gaps filled from SciPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.scalar as ps
from jax import Array
from pymc.distributions.dist_math import SplineWrapper
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.link.jax.dispatch.random import jax_sample_fn
from pytensor.scan.op import Scan
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from boxlab.core.data import Floats
from boxlab.model.pymc.graphs import generators, in_jax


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


def _erfcx(x: Array) -> Array:
    """PyMC's normal distribution function calls it on both sides of a switch."""
    x = jnp.maximum(x, -25.0)
    return 2 * jnp.exp(x**2 + jax.scipy.special.log_ndtr(-np.sqrt(2) * x))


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
jax_funcify.register(ps.Erfcx, lambda op, **_: _erfcx)
for _op, _function in {
    ps.BetaIncInv: special.betaincinv,
    ps.Erfcinv: special.erfcinv,
    ps.GammaIncCInv: special.gammainccinv,
    ps.GammaIncInv: special.gammaincinv,
    ps.Ive: special.ive,
    ps.Kve: special.kve,
}.items():
    jax_funcify.register(_op, partial(_in_scipy, _function))
