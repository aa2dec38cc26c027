"""EIG when one number, such as a mean or a rate, carries all that the latents do to the outcome.

The particles are binned on that number, and each bin becomes one overdispersed component with the
bin's mean and variance. The chain rule, I(latents; y) = I(bin; y) + I(latents; y | bin), then needs
only a sum over bins and outcomes, so the cost is linear in the particles.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.design.eig.families import Family
from boxlab.design.eig.jackknife import Estimate, entropy, group_of, jackknife, leave_out
from boxlab.inference.quadrature import GROUPS

_EVEN_REACH = 8.0  # in noise widths: bins are even this near the median, and widen further out
_TAIL = 7.0  # in noise widths: how far outcomes are followed beyond the particles
_QUICK_TAIL = 4.5


def channel_information(family: Family, parameter: Array, weights: Array, bins: int) -> Estimate:
    """I(parameter; y) for weighted particles, whose parameters must be finite."""
    binned = _bin(family, parameter, weights, bins)
    grid = _outcome_grid(family, binned, _TAIL, 2 * bins + 16)
    between, within = _chain_rule(family, binned, leave_out(binned.moments[..., 0]), grid, float)
    return jackknife(between + within.sum(axis=1))


def quick_channel_information(
    family: Family, parameter: Array, weights: Array, bins: int
) -> tuple[Estimate, Array]:
    """The same with fewer digits, and the error that so few bins may cause."""

    def parts(binned: _Binned, masses: Array) -> tuple[Array, Array]:
        grid = _outcome_grid(family, binned, _QUICK_TAIL, 2 * masses.shape[1] + 8)
        between, within = _chain_rule(family, binned, masses, grid, jnp.float32)
        return between + within.sum(axis=1), within

    binned = _bin(family, parameter, weights, bins)
    values, within = parts(binned, leave_out(binned.moments[..., 0]))
    # Where the density is smooth, the error falls quickly with the bins' width, so pairs show it.
    pairs = binned.moments.sum(axis=0).reshape(1, bins // 2, 2, 3).sum(axis=2)
    merged, _ = parts(binned._replace(moments=pairs), pairs[..., 0])
    # A wide bin at either end may blur a sharp edge, which costs up to half of what lies within it.
    at_ends = within[0, 0] + within[0, -1]
    return jackknife(values), jnp.maximum(jnp.abs(merged[0] - values[0]), at_ends) / 2


class _Binned(NamedTuple):
    pivot: Array  # the parameter that the moments are taken about
    moments: Array  # (groups, bins, 3)
    centre: Array  # the pivot, stabilised
    ends: Array  # the least and the greatest parameter, stabilised


class _Grid(NamedTuple):
    y: Array  # outcomes
    log_width: Array  # that each stands for


def _bin(family: Family, parameter: Array, weights: Array, bins: int) -> _Binned:
    stride = max(1, len(weights) // 32)
    pivot = _weighted_median(parameter[::stride], weights[::stride] + 1e-300)
    # A particle of no weight must not stretch the grid.
    parameter = jnp.where(weights > 1e-7 / len(weights), parameter, pivot)
    centre, ends = (
        family.stabilise(pivot),
        family.stabilise(jnp.stack([parameter.min(), parameter.max()])),
    )
    low, high = _warp(ends - centre)
    position = (_warp(family.stabilise(parameter) - centre) - low) / jnp.maximum(high - low, 1e-6)
    return _Binned(pivot, _bin_moments(position, parameter - pivot, weights, bins), centre, ends)


def _chain_rule(
    family: Family, binned: _Binned, masses: Array, grid: _Grid, precision: type
) -> tuple[Array, Array]:
    """For each row of `masses`: I(bin; y), and each bin's part of I(parameter; y | bin)."""
    mass, first, second = binned.moments.sum(axis=0).T
    offset = first / jnp.maximum(mass, 1e-300)
    variance = jnp.maximum(second / jnp.maximum(mass, 1e-300) - offset**2, 1e-300)
    density, noise = family.component((binned.pivot + offset)[:, None], variance[:, None], grid.y)
    density = lax.optimization_barrier(density + grid.log_width)
    density = (density - density.max(axis=1, keepdims=True)).astype(precision)
    unscaled = jnp.exp(density)
    total = unscaled.sum(axis=1)
    table = unscaled / total[:, None]
    spread = jnp.log(total) - jnp.sum(jnp.where(table > 0, table * density, 0.0), axis=1)
    within = 0.5 * jnp.log1p(variance / noise[:, 0])
    shares = masses / masses.sum(axis=1, keepdims=True)
    return entropy(shares.astype(precision) @ table) - shares @ spread, shares * within


def _warp(distance: Array) -> Array:
    """The inverse hyperbolic sine. It only picks bins, so quick single precision will do."""
    size = jnp.minimum(jnp.abs(distance) / _EVEN_REACH, 1e18).astype(jnp.float32)
    return jnp.copysign(jnp.log(size + jnp.sqrt(1 + size**2)), distance.astype(jnp.float32))


def _weighted_median(values: Array, weights: Array) -> Array:
    below = (values[:, None] >= values) @ weights
    return jnp.min(jnp.where(below >= weights.sum() / 2, values, jnp.inf))


def _bin_moments(position: Array, values: Array, weights: Array, bins: int) -> Array:
    """Weight, first and second moment by group and bin, for positions from 0 to 1.

    Particles are dithered between their two nearest bins, so that the components overlap smoothly.
    """
    dither = np.random.default_rng(0).random(len(weights), np.float32)
    nearest = jnp.clip((position * (bins - 1) + dither).astype(jnp.int32), 0, bins - 1)
    cell = lax.optimization_barrier(group_of(len(weights)) * bins + nearest)
    sums = [jax.ops.segment_sum(weights * values**power, cell, GROUPS * bins) for power in range(3)]
    return jnp.stack(sums, axis=1).reshape(GROUPS, bins, 3)


def _outcome_grid(family: Family, binned: _Binned, tail: float, size: int) -> _Grid:
    centre, ends = binned.centre, binned.ends + jnp.array([-tail, tail])
    if not family.is_discrete:
        ends = family.outcome_at(ends)
    first, last = jnp.arcsinh((ends - centre) / _EVEN_REACH)
    growth = jnp.exp(first + (last - first) * np.linspace(0, 1, size))
    y = family.outcome_at(centre + _EVEN_REACH * (growth - 1 / growth) / 2)  # the hyperbolic sine
    margin = 0.5 if family.is_discrete else 0.0
    edges = jnp.concatenate([y[:1] - margin, (y[1:] + y[:-1]) / 2, y[-1:] + margin])
    return _Grid(y, jnp.log(jnp.diff(edges)))
