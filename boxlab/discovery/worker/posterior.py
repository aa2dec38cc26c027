"""A program with its outcomes: the densities that screening, sampling and scoring need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from boxlab.core.data import Floats
from boxlab.discovery.worker.densities import densities_of
from boxlab.discovery.worker.kernels import kernel
from boxlab.discovery.worker.program import Bound, Slots

LARGE_TABLE = 4096  # rows beyond which fewer points are taken at once
OUTCOMES_AT_ONCE = 16
NODES = 6  # of the quadrature that turns a density into a count's mass


@dataclass(frozen=True, eq=False)
class Posterior:
    bound: Bound
    y: Floats
    nodes: int = NODES
    left_out: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        """The number of points that one call of the compiled function takes."""
        return 16 if self.bound.program.rows <= LARGE_TABLE else 4

    def potential(self, points: Floats) -> tuple[Floats, Floats]:
        """Minus the unnormalised log posterior, and its gradient, at each point."""
        found = self._evaluate(points, slice(0, 1 + points.shape[1]))
        return found[:, 0], found[:, 1:]

    def log_prior(self, points: Floats) -> Floats:
        """On the scale on which the program states it."""
        return self._evaluate(points, slice(1 + points.shape[1], 2 + points.shape[1]))[:, 0]

    def log_likelihood(self, points: Floats) -> Floats:
        """Shaped (points, rows)."""
        start, rows = 2 + points.shape[1], self.bound.rows
        return _ruled_out(self._evaluate(points, slice(start + rows.start, start + rows.stop)))

    def _evaluate(self, points: Floats, part: slice) -> Floats:
        function, constants = self._compiled
        if len(points) == self.width:
            return np.asarray(function(points, constants))[:, part]
        # Any other number of points would mean another compilation.
        blocks = _blocks(points, self.width)
        found = np.empty((*blocks.shape[:2], part.stop - part.start))
        for block, result in zip(blocks, found, strict=True):
            result[:] = np.asarray(function(block, constants))[:, part]
        return found.reshape(-1, found.shape[-1])[: len(points)]

    @cached_property
    def _compiled(self) -> tuple[Any, Array]:
        """For each point: the potential, its gradient, the log prior and each row's term."""
        program = self.bound.program
        counted = np.zeros(program.rows, dtype=bool)
        counted[self.bound.rows] = True
        counted[self.bound.rows][list(self.left_out)] = False
        arrays = [counted, self.bound.padded(self.y), *self.bound.slots]

        def make() -> Any:
            densities = densities_of(program, self.nodes)

            def potential(point: Array, constants: Array) -> tuple[Array, Any]:
                counted, y, *slots = _unflatten(constants, arrays)
                log_prior, jacobian, terms = densities(point, y, slots)
                height = -log_prior - jnp.where(counted, terms, 0).sum()
                return height, (log_prior - jacobian, terms)

            def everything(point: Array, constants: Array) -> Array:
                differentiated = jax.value_and_grad(potential, has_aux=True)
                (height, (log_prior, terms)), gradient = differentiated(point, constants)
                return jnp.concatenate([height[None], gradient, log_prior[None], terms])

            return jax.vmap(everything, (0, None))

        points, constants = np.zeros((self.width, sum(program.sizes))), _flatten(arrays)
        nodes = self.nodes if program.rounded else 0
        return kernel(program, f"potential {nodes}", make, points, constants), constants


def crossed_log_likelihood(bound: Bound, draws: Floats, y: Floats) -> Floats:
    """Of each table of outcomes in `y` under each draw, shaped (tables, draws, rows)."""
    program = bound.program

    def make() -> Any:
        densities = densities_of(program, NODES)

        def terms(point: Array, table: Array, constants: Array) -> Array:
            return densities(point, table, _unflatten(constants, bound.slots))[2]

        return jax.vmap(jax.vmap(terms, (0, None, None)), (None, 0, None))

    points = _blocks(draws, int(np.clip(16384 // program.rows, 1, 64)))
    at_once = OUTCOMES_AT_ONCE if len(y) > 1 else 1
    tables, constants = _blocks(bound.padded(y), at_once), _flatten(bound.slots)
    function = kernel(program, f"crossed {at_once}", make, points[0], tables[0], constants)
    found = [
        np.hstack(
            [np.asarray(function(some, table, constants))[..., bound.rows] for some in points]
        )
        for table in tables
    ]
    return _ruled_out(np.concatenate(found)[: len(y), : len(draws)])


def _ruled_out(terms: Floats) -> Floats:
    terms[~(terms < np.inf)] = -np.inf
    return terms


def _blocks(items: Floats, size: int) -> Floats:
    return np.resize(items, (-(-len(items) // size), size, *items.shape[1:]))


def _flatten(arrays: Slots) -> Array:
    """One argument is much quicker to pass than many."""
    return jnp.asarray(jax.device_put(np.concatenate([np.zeros(0), *arrays], axis=None)))


def _unflatten(flat: Array, like: Slots) -> list[Any]:
    ends = np.cumsum([array.size for array in like])
    return [
        flat[end - array.size : end].reshape(array.shape).astype(array.dtype)
        for array, end in zip(like, ends, strict=True)
    ]
