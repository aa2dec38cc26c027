"""Standard errors and bias correction, from leaving out each block of particles in turn."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlogy

from boxlab.inference.quadrature import GROUPS

# Row 0 keeps every group, and row g + 1 leaves out group g.
KEPT = np.concatenate([np.ones((1, GROUPS)), 1 - np.eye(GROUPS)])


class Jackknifed(NamedTuple):
    value: Array
    stderr: Array
    correction: Array  # added for the finite number of particles; large when they are too few


def group_of(size: int) -> Array:
    return jnp.arange(size, dtype=jnp.int32) >> (size // GROUPS).bit_length() - 1


def leave_out(group_sums: Array) -> Array:
    """From sums within groups, on axis 0, to the totals that `KEPT` describes."""
    return jnp.tensordot(KEPT, group_sums, 1)


def jackknife(values: Array) -> Jackknifed:
    """From an estimate under each row of `KEPT`."""
    whole, parts = values[0], values[1:]
    parts = jnp.where(jnp.isfinite(parts), parts, 0.0)  # a group may hold all the weight
    correction = (GROUPS - 1) * (whole - jnp.mean(parts))
    return Jackknifed(whole + correction, jnp.sqrt((GROUPS - 1) * jnp.var(parts)), correction)


def entropy(probabilities: Array) -> Array:
    return -jnp.sum(xlogy(probabilities, probabilities), axis=-1)
