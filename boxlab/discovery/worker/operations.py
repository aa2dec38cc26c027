"""PyTensor's translation to JAX, with a few of its operations replaced."""

from typing import Any

import jax
import jax.numpy as jnp
import pytensor.tensor as pt
from jax import Array
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.scalar.math import Erfcx, Ive
from pytensor.tensor.math import Max

__all__ = ["jax_funcify"]


def scaled_erfc(x: Array) -> Array:
    """exp(x²) erfc(x), which the JAX of Intel Macs lacks. Far out, its asymptotic series."""
    near, far = jnp.minimum(x, 25.0), jnp.maximum(x, 25.0)
    step = -0.5 / far**2
    series = 1 + step * (1 + 3 * step * (1 + 5 * step * (1 + 7 * step * (1 + 9 * step))))
    direct = jnp.exp(near**2) * jax.scipy.special.erfc(near)
    return jnp.where(x < 25, direct, series / (far * jnp.sqrt(jnp.pi)))


# Truncated normals need it, and PyTensor would ask for TensorFlow Probability.
jax_funcify.register(Erfcx, lambda op, **_: getattr(jax.scipy.special, "erfcx", scaled_erfc))


def scaled_bessel(order: Array, x: Array) -> Array:
    """exp(-x) I(order, x) for positive x, which the periodic HSGP needs."""
    k, order, near = jnp.arange(512.0), jnp.asarray(order, float), jnp.minimum(x, 800.0)
    orders, log_gamma = order[..., None], jax.scipy.special.gammaln
    powers = (2 * k + orders) * jnp.log(near / 2)[..., None]
    series = jax.nn.logsumexp(powers - log_gamma(k + 1) - log_gamma(k + orders + 1), axis=-1)
    far = -(order**2 - 0.25) / (2 * x) - jnp.log(2 * jnp.pi * x) / 2
    return jnp.exp(jnp.where(x < 800, series - near, far))


jax_funcify.register(Ive, lambda op, **_: scaled_bessel)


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
