"""A program with its data: densities, and Laplace's approximation to screen it. Worker side."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from boxlab.compat import compiler_options
from boxlab.core.data import Floats

from .program import Program, Slots
from .sampler import CHAINS

PRIOR_DRAWS = 48  # from which the optimiser takes its scales and starting points
STARTS = 3
SMALL_TABLE = 500  # rows up to which compiling costs more than computing


@dataclass(frozen=True)
class Laplace:
    """A Gaussian at the mode: `mode + root @ z` for standard normal z."""

    mode: Floats
    root: Floats
    log_evidence: float


@dataclass(frozen=True)
class Posterior:
    """A row of weight 0 is padding, or is being left out."""

    program: Program
    slots: Slots
    weights: Floats

    def potential(self, points: Floats) -> tuple[Floats, Floats]:
        """Minus the unnormalised log posterior, and its gradient, at each point."""
        found = self._evaluate(points)
        return found[:, 0], found[:, 1 : 1 + points.shape[1]]

    def log_likelihood(self, points: Floats) -> Floats:
        """Shaped (points, rows), padding included."""
        terms = self._evaluate(points)[:, 1 + points.shape[1] :]
        return np.where(np.isnan(terms), -np.inf, terms)

    def laplace(self, seed: int) -> Laplace:
        prior = self.program.draw_prior(self.slots, PRIOR_DRAWS, seed)
        centre, scale = prior.mean(axis=0), prior.std(axis=0)

        def objective(z: Floats) -> tuple[float, Floats]:
            (height,), (gradient,) = self.potential((centre + scale * z)[None])
            if not (np.isfinite(height) and np.isfinite(gradient).all()):
                return np.inf, np.zeros_like(z)
            return height, scale * gradient

        likeliest = prior[np.argsort(self.potential(prior)[0])[: STARTS - 1]]
        starts = (np.vstack([centre, likeliest]) - centre) / scale
        found = [minimize(objective, z, jac=True, method="BFGS", tol=1e-2) for z in starts]
        best = min(found, key=lambda result: result.fun)
        if not np.isfinite(best.fun):
            raise ValueError("It gives the data no probability.")
        mode, step = centre + scale * best.x, 1e-5
        above, below = (self.potential(mode + h * np.diag(scale))[1] for h in (step, -step))
        hessian = scale * (above - below) / (2 * step)
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        # A flat or hollow direction gets the prior's width, which is 1 on this scale.
        widths = np.maximum(curvature, 1.0) ** -0.5
        log_volume = np.log(np.sqrt(2 * np.pi) * scale * widths).sum()
        return Laplace(mode, scale[:, None] * axes * widths, float(log_volume - best.fun))

    def _evaluate(self, points: Floats) -> Floats:
        count, size = points.shape
        small = len(self.weights) <= SMALL_TABLE
        kernel = _kernel(self.program, small)
        if count == CHAINS or (count == 1 and not small):
            return np.asarray(kernel(points, *self._on_device))
        # Any other number of points would mean another compilation.
        blocks = np.resize(points, (-(-count // CHAINS), CHAINS, size))
        return np.concatenate([kernel(block, *self._on_device) for block in blocks])[:count]

    @cached_property
    def _on_device(self) -> Any:
        return jax.device_put((self.weights, self.slots))


@lru_cache(maxsize=256)
def _kernel(program: Program, small: bool) -> Any:
    """A program's only compiled function: for each point, potential, gradient and row terms."""
    log_densities = program.log_densities

    def potential(point: jax.Array, weights: jax.Array, slots: Slots) -> tuple[jax.Array, Any]:
        log_prior, terms = log_densities(point, slots)
        return -log_prior - jnp.where(weights > 0, terms, 0).sum(), terms

    def everything(point: jax.Array, weights: jax.Array, slots: Slots) -> jax.Array:
        (height, terms), gradient = jax.value_and_grad(potential, has_aux=True)(
            point, weights, slots
        )
        return jnp.concatenate([height[None], gradient, terms])

    options = compiler_options(optimise=not small)
    return jax.jit(jax.vmap(everything, (0, None, None)), compiler_options=options)
