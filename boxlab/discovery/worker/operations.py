"""Replacements for a few of PyTensor's operations, in JAX and in NumPy."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax import Array
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.scalar import basic, math
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Max

from boxlab.compat import erfcx

__all__ = ["jax_funcify"]


# Truncated normals need it, and PyTensor would ask for TensorFlow Probability.
jax_funcify.register(math.Erfcx, lambda op, **_: erfcx)


def scaled_bessel(order: Array, x: Array) -> Array:
    """exp(-x) I(order, x) for positive x, which the periodic HSGP needs."""
    k, order, near = jnp.arange(512.0), jnp.asarray(order, float), jnp.minimum(x, 800.0)
    orders, log_gamma = order[..., None], jax.scipy.special.gammaln
    powers = (2 * k + orders) * jnp.log(near / 2)[..., None]
    series = jax.nn.logsumexp(powers - log_gamma(k + 1) - log_gamma(k + orders + 1), axis=-1)
    far = -(order**2 - 0.25) / (2 * x) - jnp.log(2 * jnp.pi * x) / 2
    return jnp.exp(jnp.where(x < 800, series - near, far))


jax_funcify.register(math.Ive, lambda op, **_: scaled_bessel)


# JAX differentiates a maximum by testing which argument equals it. XLA may compute the two sides
# of that test with different rounding, and the gradient is then zero or NaN.
def _larger(first: Array, *others: Array) -> Array:
    for other in others:
        first = jnp.where(first < other, other, first)
    return first


def _smaller(first: Array, *others: Array) -> Array:
    for other in others:
        first = jnp.where(first > other, other, first)
    return first


def _largest(op: Any, **_: Any) -> Any:
    def largest(values: Array) -> Array:
        if not jnp.issubdtype(values.dtype, jnp.floating):
            return jnp.max(values, axis=op.axis)
        fixed = jax.lax.stop_gradient(values)
        top = jnp.max(fixed, axis=op.axis, keepdims=True)
        near = jnp.isfinite(fixed) & (fixed >= top - 1e-12 * (1 + jnp.abs(top)))
        moving = jnp.where(near, values - fixed, 0).sum(axis=op.axis)
        return top.reshape(moving.shape) + moving / jnp.maximum(near.sum(axis=op.axis), 1)

    return largest


jax_funcify.register(type(pt.maximum.scalar_op), lambda op, **_: _larger)
jax_funcify.register(type(pt.minimum.scalar_op), lambda op, **_: _smaller)
jax_funcify.register(Max, _largest)


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


# With no C compiler PyTensor loops over these in Python, at ten microseconds an element, which
# would make prediction cost several times as much as all the rest of a fit.
# Each is given the result's type, then the operands.
_FORMS: dict[type, Callable[..., Any]] = {
    basic.Add: lambda kind, first, *others: reduce(np.add, others, first.astype(kind)),
    basic.Mul: lambda kind, first, *others: reduce(np.multiply, others, first.astype(kind)),
    basic.Cast: lambda kind, x: x,
    basic.Identity: lambda kind, x: x,
    basic.Second: lambda kind, like, x: np.broadcast_arrays(like, x)[1],
    basic.Clip: lambda kind, x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    math.Softplus: lambda kind, x: np.logaddexp(0, x.astype(kind)),
    math.Log1mexp: lambda kind, x: _log1mexp(x.astype(kind)),
}
_perform = Elemwise.perform


def perform(self: Any, node: Any, inputs: Any, results: Any) -> None:
    form = _FORMS.get(type(self.scalar_op))
    is_looped = not self.nfunc_spec or self.nfunc_spec[1] != len(inputs)
    if form is None or not is_looped:
        _perform(self, node, inputs, results)
        return
    self._check_runtime_broadcast(node, inputs)
    kind = node.outputs[0].dtype
    with np.errstate(all="ignore"):
        results[0][0] = np.array(form(kind, *map(np.asarray, inputs)), dtype=kind)


def use_array_forms() -> None:
    Elemwise.perform = perform
