"""A system's posterior density, with the noise as an unknown that follows the system's own path."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.noise import Correlation, Noise
from boxlab.discovery.dynamics.paths import Pieces
from boxlab.discovery.dynamics.shooting import NOISE_WIDTH, Mode, solver_work
from boxlab.discovery.dynamics.system import System
from boxlab.inference.corrected import CorrectedLaplace
from boxlab.inference.laplace import Laplace

USUAL_NOISE = 0.03  # of a state's size: the centre of the noise's prior
MOST_WORK = 12.0  # in seconds, of HMC
_CELLS_AT_ONCE = 2_000_000


class Unknowns(NamedTuple):
    """Each has draws on its first axis."""

    theta: Floats
    starts: Floats  # (draws, runs, states and then effects)
    scales: Floats  # of each state's noise


class Space:
    """A point has the parameters' coordinates, the free starts', and the noise's scales'.

    The memory stays as it was estimated. Were it free, errors that last a whole run would let the
    path pass to one side of the readings.
    """

    def __init__(self, system: System, courses: Courses, noise: Noise) -> None:
        self.system, self.courses, self.noise = system, courses, noise
        self.pieces = Pieces(courses.runs, effects=len(system.varied))
        self.count = len(system.parameters)
        self.widths = np.broadcast_to(system.widths, self.pieces.known.shape)
        self.is_noisy = (courses.counts > 0) & ~noise.is_floored
        self.noise_centres = np.log(
            USUAL_NOISE * np.where(np.isinf(noise.knees), noise.sizes, 1)
        ).round(2)
        self.ends = np.cumsum([self.count, self.pieces.is_free.sum()])

    def unknowns(self, points: Floats) -> Unknowns:
        u, free, log_scales = np.split(points, self.ends, axis=1)
        starts = np.tile(self.pieces.known, (len(points), 1, 1))
        starts[:, self.pieces.is_free] = free * self.widths[self.pieces.is_free]
        scales = np.tile(self.noise.scales, (len(points), 1))
        scales[:, self.is_noisy] = np.exp(
            self.noise_centres[self.is_noisy] + NOISE_WIDTH * log_scales
        )
        return Unknowns(self.system.priors.natural(u)[0], starts, scales)


class Sampler(CorrectedLaplace):
    def __init__(self, space: Space, mode: Mode) -> None:
        self._space, courses, noise = space, space.courses, space.noise
        self._is_read = ~np.isnan(courses.values)
        self._correlation = Correlation(noise, courses.times, courses.run_of_row, self._is_read)
        self.rows = int(courses.counts.sum())
        self.tolerance = noise.tolerance(np.array(space.system.sizes), 4)._replace(
            relative=mode.rtol
        )
        steps = space.pieces.solve(
            space.system, mode.theta[None], mode.starts[None], self.tolerance, False
        ).steps
        self.cost = max(6500, self.rows + 3 * steps * len(mode.theta))  # so, four chains of HMC
        width = 1 + len(mode.theta) + len(courses.states)
        each = 1e-4 + solver_work(space.system, steps, 3 * self._is_read.size * width, width)
        self.most_gradients = MOST_WORK / each

        scales = (noise.scales * np.maximum(mode.spreads, 0.05))[space.is_noisy]
        centres = [
            mode.laplace.mode,
            (np.log(scales) - space.noise_centres[space.is_noisy]) / NOISE_WIDTH,
        ]
        freedom = courses.counts[space.is_noisy] * max(1 - len(centres[0]) / self.rows, 0.1)
        widths = 1 / np.sqrt(1 + 2 * NOISE_WIDTH**2 * freedom)
        root = block_diag(mode.laplace.root, np.diag(widths))
        self.start = Laplace(np.concatenate(centres), root, mode.log_evidence)

    @np.errstate(all="ignore")
    def potential(self, points: Floats, derive: bool = True) -> tuple[Floats, Floats]:
        size = max(_CELLS_AT_ONCE // (self._is_read.size * (1 + derive * points.shape[1])), 1)
        parts = [self._part(points[at : at + size], derive) for at in range(0, len(points), size)]
        energy, gradient = map(np.concatenate, zip(*parts, strict=True))
        return np.where(np.isnan(energy), np.inf, energy), gradient

    def _part(self, points: Floats, derive: bool) -> tuple[Floats, Floats]:
        space, is_read, count = self._space, self._is_read, self._space.count
        theta, starts, scales = space.unknowns(points)
        paths = space.pieces.solve(space.system, theta, starts, self.tolerance, derive)
        shapes = space.noise.shapes(paths.values)
        sd = np.where(is_read, scales[:, None] * shapes, 1)
        z = np.where(is_read, (space.courses.values - paths.values) / sd, 0)
        fresh = self._correlation.whitened(z.transpose(1, 2, 0))
        energy, weights = space.system.priors.energy(points[:, :count])
        energy = energy + np.log(sd).sum(axis=(1, 2)) + (fresh**2).sum(axis=(0, 1)) / 2
        energy += self._correlation.log_determinant / 2
        energy += (points[:, count:] ** 2).sum(axis=1) / 2
        energy += (self.rows + points.shape[1] - count) * np.log(2 * np.pi) / 2
        if not derive:
            return energy, points

        by_z = self._correlation.pulled_back(fresh).transpose(2, 0, 1)
        by_log_sd = is_read - by_z * z
        growth = np.where(np.isinf(space.noise.knees), 0, paths.values / shapes**2)
        by_row = np.einsum("brs,brsw->brw", by_log_sd * growth - by_z / sd, paths.slopes)
        by_start = np.add.reduceat(by_row[..., count:], space.pieces.table[:, 0], axis=1)
        gradient = np.hstack(
            [
                by_row[..., :count].sum(axis=1) * space.system.priors.natural(points[:, :count])[1],
                (by_start * space.widths)[:, space.pieces.is_free],
                NOISE_WIDTH * by_log_sd.sum(axis=1)[:, space.is_noisy],
            ]
        )
        return energy, gradient + np.hstack([weights * points[:, :count], points[:, count:]])
