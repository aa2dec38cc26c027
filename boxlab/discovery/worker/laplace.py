"""Laplace's approximation, which screens a program and starts its chains.

At the joint mode of a hierarchical model the groups' spread is far too large, or zero. So vector
parameters are integrated out, to second order, while the scalar ones are optimised.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.discovery.worker.posterior import Posterior
from boxlab.discovery.worker.sampler import Potential
from boxlab.errors import InputError

PRIOR_DRAWS = 32  # from which the optimiser takes its scales and starting points
LEAST_VECTOR = 4
LEAST_CURVATURE = 0.25  # a flat direction is at most twice as wide as the prior
MOST_PARAMETERS = 2000


@dataclass(frozen=True)
class Laplace:
    """A Gaussian at the mode: `mode + root @ z` for standard normal z."""

    mode: Floats
    root: Floats
    log_evidence: float


@np.errstate(all="ignore")
def approximate(posterior: Posterior, seed: int) -> Laplace:
    program = posterior.bound.filled()
    if (size := sum(program.sizes)) > MOST_PARAMETERS:
        raise InputError(f"It has {size} parameters, and at most {MOST_PARAMETERS} can be fitted.")
    centre, scale, prior = _prior_scales(posterior, seed)
    sized = zip(program.latents, program.sizes, strict=True)
    inner = program.coordinates([rv for rv, count in sized if count >= LEAST_VECTOR])
    # Holding the parents of centred effects at first keeps the search out of their funnel.
    held = (program.coordinates(program.parents()) & ~inner) * 2.0 * inner.sum()

    def scaled(z: Floats) -> tuple[Floats, Floats]:
        height, gradient = posterior.potential(centre + scale * z)
        usable = np.isfinite(height + gradient.sum(axis=1))
        return np.where(usable, height, np.inf), np.where(usable[:, None], scale * gradient, 0)

    def restrained(z: Floats) -> tuple[Floats, Floats]:
        height, gradient = scaled(z)
        return height + np.square(z) @ held / 2, gradient + held * z

    starts = (prior - centre) / scale
    starts = np.vstack([np.zeros(size), starts[np.argsort(restrained(starts)[0])]])
    z, height = _descend(restrained, starts[: posterior.width])
    if not np.isfinite(height):
        raise InputError(
            "It gives the data no probability, wherever it starts. Check that each outcome is in "
            "its distribution's range, that rates and scales stay positive and probabilities "
            "between 0 and 1, and that nothing is divided by zero."
        )
    nothing, width = np.zeros_like(inner), posterior.width
    if inner.any():  # the volume term means nothing until the inner coordinates have settled
        z = _polish(restrained, z, nothing, width)[0]
    z, height, hessian = _polish(scaled, z, nothing if inner.all() else inner, width)
    curvature, axes = _spectrum(hessian)
    log_volume = np.log(np.sqrt(2 * np.pi / curvature) * scale).sum()
    root = scale[:, None] * axes / np.sqrt(curvature)
    return Laplace(centre + scale * z, root, float(log_volume - height))


def _prior_scales(posterior: Posterior, seed: int) -> tuple[Floats, Floats, Floats]:
    """Each coordinate's centre and width under the prior, and draws from it."""
    program = posterior.bound.filled()
    prior = program.draw_prior(PRIOR_DRAWS, seed)
    with warnings.catch_warnings(action="ignore"):
        lower, centre, upper = np.nanpercentile(prior, [16, 50, 84], axis=0)
    scale = (upper - lower) / 2
    transformed = [rv for rv in program.latents if program.model.rvs_to_transforms[rv]]
    vague = ~(scale > 0) | (program.coordinates(transformed) & (scale > 4))
    vague |= np.isnan(prior).mean(axis=0) > 0.5
    if program.key is None or vague.any():  # the prior's median may be a hopeless start
        centre, scale = program.initial_point(), np.where(vague, 2.0, scale)
    jittered = centre + np.random.default_rng(seed).uniform(-1, 1, prior.shape)
    return centre, scale, np.where(vague | np.isnan(prior), jittered, prior)


def _descend(potential: Potential, z: Floats) -> tuple[Floats, float]:
    """BFGS from every start in lockstep, one trial step for each call. Gives the lowest point."""
    count, size = z.shape
    height, gradient = potential(z)
    inverse = np.tile(np.eye(size), (count, 1, 1))
    reach = np.ones(count)
    for iteration in range(150 if size <= 40 else 40 if size <= 300 else 0):
        direction = -(inverse @ gradient[..., None])[..., 0]
        promise = -(direction * gradient).sum(axis=1)
        settled = (promise < 1e-3) | (reach < 1e-12)
        if settled.all() or (iteration > 30 and settled[np.argmin(height)]):
            break
        length = reach / np.maximum(np.linalg.norm(direction, axis=1) / size**0.5, 1)
        step = length[:, None] * direction
        new_height, new_gradient = potential(z + step)
        moved = new_height < height - 1e-4 * length * promise
        change = new_gradient - gradient
        bend = (step * change).sum(axis=1)
        weight = np.where(moved & (bend > 1e-12), 1 / bend, 0)[:, None]
        turned = weight * (inverse @ change[..., None])[..., 0]
        half = step * weight * (1 + (change * turned).sum(axis=1, keepdims=True)) / 2 - turned
        update = np.nan_to_num(half)[:, :, None] * step[:, None, :]
        inverse += update + update.swapaxes(1, 2)
        z = np.where(moved[:, None], z + step, z)
        height = np.where(moved, new_height, height)
        gradient = np.where(moved[:, None], new_gradient, gradient)
        reach = np.where(moved, np.minimum(4 * reach, 1), reach / 4)
    return z[np.argmin(height)], float(height.min())


def _polish(
    potential: Potential, z: Floats, inner: NDArray[np.bool_], width: int
) -> tuple[Floats, float, Floats]:
    """Newton's method with the `inner` coordinates integrated out. Gives point, height, Hessian."""
    lengths = np.geomspace(1, 1e-4 if width > 4 else 0.02, width)[:, None]
    visited, scores = [], []
    for _ in range(60 if len(z) <= 300 else 20):
        heights, gradients = potential(np.vstack([z, z + 1e-7 * np.eye(len(z))]))
        height, gradient = float(heights[0]), gradients[0]
        hessian = (gradients[1:] - gradient) / 1e-7
        hessian = (hessian + hessian.T) / 2
        volume, tilt = _volume(potential, z, gradient, hessian, inner)
        damping = 2 * np.abs(tilt)  # about the curvature of the volume term
        visited.append((z, height, hessian + np.diag(damping / 2)))
        scores.append(height + volume)
        curvature, axes = _spectrum(hessian + np.diag(damping))
        direction = -axes @ ((gradient + tilt) @ axes / curvature)
        promise = -direction @ (gradient + tilt)
        if promise < (0.02 if inner.any() else 1e-3) or np.argmin(scores) < len(scores) - 4:
            break
        steps = lengths * direction
        trials = potential(z + steps)[0] + steps @ tilt + np.square(steps) @ damping / 2
        if not trials.min() < height:
            break
        z = z + steps[np.argmin(trials)]
    return visited[np.argmin(scores)]


def _volume(
    potential: Potential, z: Floats, gradient: Floats, hessian: Floats, inner: NDArray[np.bool_]
) -> tuple[float, Floats]:
    """Half the log determinant of the Hessian's inner block, and its slope along the others."""
    if not inner.any():
        return 0.0, np.zeros_like(z)
    curvature, axes = _spectrum(hessian[np.ix_(inner, inner)])
    offsets = np.zeros((len(curvature), len(z)))
    offsets[:, inner] = (axes / np.sqrt(curvature)).T
    heights, gradients = potential(np.vstack([z + offsets, z - offsets]))
    slope = (gradients - gradient)[np.isfinite(heights)].sum(axis=0) / 2
    return float(np.log(curvature).sum() / 2), slope * ~inner


def _spectrum(hessian: Floats) -> tuple[Floats, Floats]:
    curvature, axes = np.linalg.eigh(hessian)
    return np.maximum(np.abs(curvature), LEAST_CURVATURE), axes
