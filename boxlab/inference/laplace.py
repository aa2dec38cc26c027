"""Laplace's approximation: a Gaussian at the mode, and the evidence that it gives. No JAX.

At the joint mode of a hierarchical model the groups' spread is far too large, or zero. So chosen
coordinates are integrated out, to second order, while the others are optimised.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtri

from boxlab.core.data import Floats

# Minus the log density (the energy) and its gradient, at points shaped (points, parameters).
Potential: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]

PRIOR_DRAWS = 32  # from which the optimiser takes its scales and starting points
LEAST_VECTOR = 4  # parameters of this size are integrated out
LEAST_CURVATURE = 0.25  # a flat direction is at most twice as wide as the prior


class Laplace(NamedTuple):
    """`mode + root @ z` for standard normal z."""

    mode: Floats
    root: Floats
    log_evidence: float

    @classmethod
    def at(cls, mode: Floats, energy: float, hessian: Floats, repair: bool = False) -> "Laplace":
        """A Hessian that is not positive definite raises ValueError, unless it may be repaired."""
        if repair:
            curvature, axes = _spectrum(hessian)
            root, log_volume = axes / np.sqrt(curvature), -np.log(curvature).sum() / 2
        else:  # straight from LAPACK, since the grammar's search asks for thousands
            factor, failed = dpotrf(hessian, lower=True)
            if failed:
                raise ValueError("The Hessian is not positive definite.")
            root, log_volume = dtrtri(factor, lower=True)[0].T, -np.log(factor.diagonal()).sum()
        return cls(mode, root, float(log_volume + len(mode) * np.log(2 * np.pi) / 2 - energy))


@np.errstate(all="ignore")
def approximate(
    potential: Potential,
    starts: Floats,
    scale: Floats,
    width: int,
    *,
    inner: NDArray[np.bool_] | None = None,
    held: NDArray[np.bool_] | None = None,
    step: float = 1e-7,
) -> Laplace | None:
    """At the best mode found from the first start and the best others. None if none has a density.

    `scale` is each coordinate's width under the prior, and `width` how many points to try at once.
    The `inner` coordinates are integrated out. Those `held` stay near the first start at first,
    which keeps the search out of a funnel. The Hessian is the gradient's change over `step`.
    """
    centre, nothing = starts[0], np.zeros(len(scale), dtype=bool)
    inner = nothing if inner is None else inner
    stiffness = (nothing if held is None else held & ~inner) * 2.0 * inner.sum()

    def scaled(z: Floats) -> tuple[Floats, Floats]:
        energy, gradient = potential(centre + scale * z)
        usable = np.isfinite(energy + gradient.sum(axis=1))
        return np.where(usable, energy, np.inf), np.where(usable[:, None], scale * gradient, 0)

    def restrained(z: Floats) -> tuple[Floats, Floats]:
        energy, gradient = scaled(z)
        return energy + np.square(z) @ stiffness / 2, gradient + stiffness * z

    z = (starts - centre) / scale
    z[1:] = z[1:][np.argsort(restrained(z)[0][1:])]
    z, energy = _descend(restrained, z[:width])
    if not np.isfinite(energy):
        return None
    if inner.any():  # the volume term means nothing until the inner coordinates have converged
        z = _polish(restrained, z, nothing, width, step)[0]
    found = Laplace.at(*_polish(scaled, z, nothing if inner.all() else inner, width, step), True)
    log_evidence = found.log_evidence + float(np.log(scale).sum())
    return Laplace(centre + scale * found.mode, scale[:, None] * found.root, log_evidence)


def prior_scales(
    prior: Floats, transformed: NDArray[np.bool_]
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """From draws that may be NaN: each coordinate's median and width, and whether it is too vague.

    A coordinate that is `transformed`, such as a logarithm, soon overflows.
    """
    with warnings.catch_warnings(action="ignore"):
        lower, median, upper = np.nanpercentile(prior, [16, 50, 84], axis=0)
    scale = (upper - lower) / 2
    vague = ~(scale > 0) | (transformed & (scale > 4)) | (np.isnan(prior).mean(axis=0) > 0.5)
    return median, np.where(vague, 2.0, scale), vague


def by_differences(log_density: Callable[[Floats], Floats], step: float) -> Potential:
    """For a log density, of many points at once, that has no gradient of its own."""

    def potential(points: Floats) -> tuple[Floats, Floats]:
        count, size = points.shape
        steps = step * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        energy = -log_density((points[:, None] + steps).reshape(-1, size)).reshape(count, -1)
        return energy[:, 0], (energy[:, 1 : size + 1] - energy[:, size + 1 :]) / (2 * step)

    return potential


def _descend(potential: Potential, z: Floats) -> tuple[Floats, float]:
    """BFGS from every start in lockstep, one trial step for each call. Gives the lowest point."""
    count, size = z.shape
    energy, gradient = potential(z)
    inverse = np.tile(np.eye(size), (count, 1, 1))
    reach = np.ones(count)
    for iteration in range(150 if size <= 40 else 40 if size <= 300 else 0):
        direction = -(inverse @ gradient[..., None])[..., 0]
        decrement = -(direction * gradient).sum(axis=1)
        converged = (decrement < 1e-3) | (reach < 1e-12)
        if converged.all() or (iteration > 30 and converged[np.argmin(energy)]):
            break
        length = reach / np.maximum(np.linalg.norm(direction, axis=1) / size**0.5, 1)
        step = length[:, None] * direction
        new_energy, new_gradient = potential(z + step)
        moved = new_energy < energy - 1e-4 * length * decrement
        change = new_gradient - gradient
        bend = (step * change).sum(axis=1)
        weight = np.where(moved & (bend > 1e-12), 1 / bend, 0)[:, None]
        turned = weight * (inverse @ change[..., None])[..., 0]
        half = step * weight * (1 + (change * turned).sum(axis=1, keepdims=True)) / 2 - turned
        update = np.nan_to_num(half)[:, :, None] * step[:, None, :]
        inverse += update + update.swapaxes(1, 2)
        z = np.where(moved[:, None], z + step, z)
        energy = np.where(moved, new_energy, energy)
        gradient = np.where(moved[:, None], new_gradient, gradient)
        reach = np.where(moved, np.minimum(4 * reach, 1), reach / 4)
    return z[np.argmin(energy)], float(energy.min())


def _polish(
    potential: Potential, z: Floats, inner: NDArray[np.bool_], width: int, step: float
) -> tuple[Floats, float, Floats]:
    """Newton's method with the `inner` coordinates integrated out. Gives point, energy, Hessian."""
    lengths = np.geomspace(1, 1e-4 if width > 4 else 0.02, width)[:, None]
    visited, scores = [], []
    for _ in range(60 if len(z) <= 300 else 20):
        energies, gradients = potential(np.vstack([z, z + step * np.eye(len(z))]))
        energy, gradient = float(energies[0]), gradients[0]
        hessian = (gradients[1:] - gradient) / step
        hessian = (hessian + hessian.T) / 2
        volume, tilt = _volume(potential, z, gradient, hessian, inner)
        damping = 2 * np.abs(tilt)  # about the curvature of the volume term
        visited.append((z, energy, hessian + np.diag(damping / 2)))
        scores.append(energy + volume)
        curvature, axes = _spectrum(hessian + np.diag(damping))
        direction = -axes @ ((gradient + tilt) @ axes / curvature)
        decrement = -direction @ (gradient + tilt)
        if decrement < (0.02 if inner.any() else 1e-3) or np.argmin(scores) < len(scores) - 4:
            break
        steps = lengths * direction
        trials = potential(z + steps)[0] + steps @ tilt + np.square(steps) @ damping / 2
        if not trials.min() < energy:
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
    energies, gradients = potential(np.vstack([z + offsets, z - offsets]))
    slope = (gradients - gradient)[np.isfinite(energies)].sum(axis=0) / 2
    return float(np.log(curvature).sum() / 2), slope * ~inner


def _spectrum(hessian: Floats) -> tuple[Floats, Floats]:
    curvature, axes = np.linalg.eigh(hessian)
    return np.maximum(np.abs(curvature), LEAST_CURVATURE), axes
