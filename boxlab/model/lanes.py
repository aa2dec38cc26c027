"""Work that `vmap` would lay out badly, done in chunks whose members lie along the last axis.

JAX puts a mapped axis first in every loop's state, where XLA cannot vectorise over it. A mapped
`while` also runs until the slowest of all is done, and holds them all in memory.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap


def in_lanes(kernel: Callable[..., Any], size: int) -> Callable[..., Any]:
    """The function of one member, from that of up to `size` along the last axis of every array."""

    @custom_vmap
    def flat(*members: Any) -> Any:
        count = len(jax.tree.leaves(members)[0])
        lanes = min(size, count)
        chunks = -(-count // lanes)

        def split(leaf: Any) -> Any:
            padding = [(0, chunks * lanes - count)] + [(0, 0)] * (leaf.ndim - 1)
            leaf = (
                jnp.pad(leaf, padding, "edge" if leaf.size else "constant")
                if count % lanes
                else leaf
            )
            return jnp.moveaxis(leaf.reshape(chunks, lanes, *leaf.shape[1:]), 1, -1)

        def join(leaf: Any) -> Any:
            return jnp.moveaxis(leaf, -1, 1).reshape(chunks * lanes, *leaf.shape[1:-1])[:count]

        return jax.tree.map(join, lax.map(lambda own: kernel(*own), jax.tree.map(split, members)))

    @flat.def_vmap
    def _(outer: int, are_mapped: Any, *members: Any) -> Any:
        def merged(leaf: Any, is_mapped: bool) -> Any:
            leaf = leaf if is_mapped else jnp.broadcast_to(leaf, (outer, *leaf.shape))
            return leaf.reshape(outer * leaf.shape[1], *leaf.shape[2:])

        def parted(leaf: Any) -> Any:
            return leaf.reshape(outer, len(leaf) // outer, *leaf.shape[1:])

        found = jax.tree.map(parted, flat(*jax.tree.map(merged, members, tuple(are_mapped))))
        return found, jax.tree.map(lambda _: True, found)

    def one(*member: Any) -> Any:
        found = flat(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], member))
        return jax.tree.map(lambda leaf: leaf[0], found)

    return one


def repeated(tree: Any, times: int) -> Any:
    """Each lane, so many times in a row."""
    return jax.tree.map(lambda leaf: jnp.repeat(leaf, times, -1), tree) if times > 1 else tree


def at_points(function: Callable[..., Any], varying: Any, *fixed: Any) -> Any:
    """`function(varying, *fixed)` in each lane, and at the points on `varying`'s axis -2."""
    in_each_lane = jax.vmap(function, -1, -1)
    return jax.vmap(in_each_lane, (-2, *[None] * len(fixed)), -2)(varying, *fixed)


def in_chunks(function: Callable[..., Any], size: int, *trees: Any) -> Any:
    """`function` of `size` rows at a time, so that no number of rows needs a new compilation."""
    count, parts = len(jax.tree.leaves(trees)[0]), []
    for start in range(0, count, size):
        places = np.arange(start, start + size) % count
        parts.append(function(*jax.tree.map(partial(np.take, indices=places, axis=0), trees)))
    return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)
