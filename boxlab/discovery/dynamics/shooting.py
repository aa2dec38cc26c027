"""Fits a system's paths to the readings by least squares, and gives Laplace's evidence.

From a poor guess a whole path drifts out of phase, and the fit ends at a false minimum. Multiple
shooting avoids that: runs are cut into pieces, whose ends are then pulled together by degrees.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.noise import FLOOR, MEMORY_COST, Correlation, Noise
from boxlab.discovery.dynamics.paths import Pieces, Tolerance
from boxlab.discovery.dynamics.system import START_WIDTH, System
from boxlab.inference.laplace import Laplace

NOISE_WIDTH = 3.0  # of the Normal prior of the noise's logarithm
_PSEUDO_READINGS = 0.5  # at the level of the given noise, which keep each scale above 0
_STIFFNESSES = (1.0, 20.0, 500.0)  # of the joints, relative to a reading
_SHRUNK = 0.25  # the share of a run's effect that its prior decides, about
_NEAR = 0.25  # the share of a state's variance that a guess may miss, and yet be fitted whole


@dataclass(frozen=True, eq=False)
class Mode:
    """`laplace` is of the parameters' standard coordinates, and then of the free starts'."""

    theta: Floats
    starts: Floats  # (runs, states)
    path: Floats  # at the readings
    laplace: Laplace
    misfit: float  # minus the profile log-likelihood, up to a constant
    spreads: Floats  # of each state's residuals, relative to the given noise
    rtol: float  # that the solver needed

    @property
    def log_evidence(self) -> float:
        return self.laplace.log_evidence


class _Point(NamedTuple):
    z: Floats
    energy: float
    gradient: Floats
    hessian: Floats
    path: Floats
    squares: Floats  # each state's sum of them
    prior: float
    growth: float  # the most that a change of a start is magnified


class _Weighted:
    """Pieces, with a weight for each of their rows."""

    def __init__(self, pieces: Pieces, courses: Courses, noise: Noise, path: Floats) -> None:
        self.pieces, shape = pieces, (len(pieces.times), len(courses.states))
        self.values, self.weights = np.zeros(shape), np.zeros(shape)
        is_read = ~np.isnan(courses.values)
        self.values[pieces.readings] = np.nan_to_num(courses.values)
        self.weights[pieces.readings] = np.where(is_read, 1 / noise.sd(path), 0)
        self.correlation = Correlation(noise, pieces.times, pieces.piece_of_row, self.weights > 0)
        self.log_scale = float(np.log(self.weights[self.weights > 0]).sum())
        self.log_scale -= self.correlation.log_determinant / 2

    def whitened(self, terms: Floats) -> Floats:
        """Of an array shaped (rows, states, columns)."""
        return self.correlation.whitened(terms * self.weights[..., None])


class Shooting:
    """Under the weights that `noise` gives along `path`. Each state's scale is fitted anew.

    `cut` has the runs in pieces, and `guide` the states at the start of each piece. `work`
    counts, in seconds of an ordinary core, what all fits have cost.
    """

    def __init__(
        self,
        courses: Courses,
        noise: Noise,
        path: Floats,
        cut: Pieces,
        guide: Floats,
        effects: int = 0,
    ) -> None:
        self.courses, self.noise, self._guide, self.work = courses, noise, guide, 0.0
        self.whole = _Weighted(Pieces(courses.runs, effects=effects), courses, noise, path)
        self._cut = _Weighted(cut, courses, noise, path)
        self._joint_sd = noise.sd(guide[~cut.is_first])
        self._counts = courses.counts
        weights = self.whole.weights**2
        means = (weights * self.whole.values).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
        self._variation = (weights * (self.whole.values - means) ** 2).sum(axis=0)
        self._floors = (FLOOR * np.where(np.isinf(noise.knees), noise.sizes, 1) / noise.scales) ** 2

    @np.errstate(all="ignore")
    def fit(
        self, system: System, theta: Floats, starts: Floats | None = None, bar: float = math.inf
    ) -> Mode | None:
        """None if it has no path, or once its misfit is seen to stay above `bar`."""
        cut, u = self._cut.pieces, system.priors.standard(theta)
        guide = np.where(np.isnan(self._guide), system.sizes, self._guide)
        starts = guide[cut.is_first] if starts is None else starts
        whole = _Problem(self, self.whole, system)
        first = whole.at(whole.joined(u, starts))
        is_near = first and (first.squares <= _NEAR * self._variation + 2 * self._counts).all()
        if is_near or len(cut) == len(starts) or system.varied:
            return whole.mode(first and whole.descend(first, 40, bar))
        guide[cut.is_first] = starts
        pieces = _Problem(self, self._cut, system)
        z = pieces.joined(u, guide)
        for stiffness in _STIFFNESSES:
            pieces.stiffness = stiffness
            point = pieces.at(z)
            if not (point := point and pieces.descend(point, 14, bar, precision=0.3)):
                break
            z = point.z
            u, ends = pieces.parted(z)
            second = whole.at(whole.joined(u, ends[cut.is_first]))
            if second and (not first or second.energy < first.energy):
                first = second
            if first and (first.squares <= 3 * point.squares + 0.02 * self._variation).all():
                break
        if not point and bar < math.inf:
            return None
        return whole.mode(first and whole.descend(first, 40, bar))

    @np.errstate(all="ignore")
    def misfits(self, system: System, thetas: Floats) -> Floats:
        """Of guesses, in pieces and unfitted: a cheap way to choose among them."""
        cut = self._cut
        guide = np.where(np.isnan(self._guide), system.sizes, self._guide)
        starts = np.where(cut.pieces.is_free, guide, cut.pieces.known)
        tolerance = Tolerance(1e-4, 0.01 * np.array(system.sizes), 0.3)
        every = np.broadcast_to(starts, (len(thetas), *starts.shape))
        paths = cut.pieces.solve(system, thetas, every, tolerance, False)
        self.work += solver_work(system, paths.steps, paths.values.size, 1)
        squares = (((paths.values - cut.values) * cut.weights) ** 2).sum(axis=1)
        return np.asarray(np.nan_to_num(np.log1p(squares) @ self._counts, nan=np.inf))


class _Problem:
    """One system on one layout. A point has the parameters' coordinates, then the free starts'."""

    def __init__(self, shooting: Shooting, weighted: _Weighted, system: System) -> None:
        self._shooting, self._weighted, self._system = shooting, weighted, system
        self._pieces = pieces = weighted.pieces
        self._count, self._sizes = len(system.parameters), np.array(system.sizes)
        self._counts, self.stiffness = shooting._counts, 0.0
        self._tolerance = self._usual = shooting.noise.tolerance(self._sizes)
        self._free = np.flatnonzero(np.r_[np.ones(self._count), pieces.is_free.ravel()])
        self._widths = np.broadcast_to(system.widths, pieces.known.shape)
        unknowns = self._count + pieces.is_free[pieces.is_first].sum()
        unknowns -= _SHRUNK * len(pieces) * len(system.varied)
        freedom = self._counts * max(1 - unknowns / self._counts.sum(), 0.1)
        self._freedom = freedom + _PSEUDO_READINGS
        self._least = _PSEUDO_READINGS + freedom * shooting._floors
        self._is_effect = np.nonzero(pieces.is_free)[1] >= len(self._sizes)
        is_hidden = self._counts == 0
        self._joint_sd = np.where(is_hidden, 0.05 * self._sizes, shooting._joint_sd)

    def joined(self, u: Floats, starts: Floats) -> Floats:
        return np.concatenate([u, (starts / self._widths)[self._pieces.is_free]])

    def parted(self, z: Floats) -> tuple[Floats, Floats]:
        starts, is_free = self._pieces.known.copy(), self._pieces.is_free
        starts[is_free] = z[self._count :] * self._widths[is_free]
        return z[: self._count], starts

    def at(self, z: Floats) -> _Point | None:
        system, pieces, count, d = self._system, self._pieces, self._count, self._widths.shape[1]
        u, starts = self.parted(z)
        theta, stretch = system.priors.natural(u)
        paths = pieces.solve(system, theta[None], starts[None], self._tolerance, True)
        self._shooting.work += solver_work(system, paths.steps, paths.slopes.size, 1 + count + d)
        self._shooting.work += 1.5e-4 + 1.2e-5 * len(pieces) + 3e-10 * len(z) ** 3
        path, slopes = paths.values[0], paths.slopes[0] * np.r_[stretch, self._widths[0]]
        terms = np.concatenate([(path - self._weighted.values)[..., None], slopes], axis=2)
        terms = self._weighted.whitened(terms)
        squares = np.einsum("rs,rs->s", terms[..., 0], terms[..., 0])
        variances = (squares + self._least) / self._freedom
        terms /= np.sqrt(variances)[:, None]
        prior, weights = system.priors.energy(u)
        prior += (z[count:] @ z[count:] + (len(z) - count) * math.log(2 * math.pi)) / 2
        energy = prior + self._freedom @ np.log(variances) / 2

        # The residual is column 0, so one product gives the gradient and the Hessian.
        gram = np.zeros((1 + count + starts.size,) * 2)
        shared = 1 + count
        for piece, (first, end) in enumerate(pieces.table[:, :2].tolist()):
            own, rows = shared + piece * d, terms[first:end].reshape(-1, shared + d)
            block = rows.T @ rows
            if piece + 1 < len(pieces) and not pieces.is_first[piece + 1]:
                tension = self.stiffness / self._joint_sd[piece - pieces.run_of_piece[piece]]
                gap = path[end - 1] - starts[piece + 1]
                rows = tension[:, None] * np.c_[gap, slopes[end - 1], -np.diag(self._widths[0])]
                block, smaller = rows.T @ rows, block
                energy += block[0, 0] / 2
                block[: shared + d, : shared + d] += smaller
            places = slice(own, own + len(block) - shared)
            gram[:shared, :shared] += block[:shared, :shared]
            gram[places, :shared] += block[shared:, :shared]
            gram[places, places] += block[shared:, shared:]
        if not (math.isfinite(energy) and np.isfinite(gram).all()):
            return None
        gram[:shared, shared:] = gram[shared:, :shared].T
        weights = np.r_[weights, np.ones(len(z) - count)]
        gradient = gram[1 + self._free, 0] + weights * z
        hessian = gram[np.ix_(1 + self._free, 1 + self._free)] + np.diag(weights)
        growth = np.abs(
            slopes[-1, :, count : count + len(self._sizes)] / self._sizes[:, None]
        ).max()
        growth /= START_WIDTH
        return _Point(z, float(energy), gradient, hessian, path, squares, float(prior), growth)

    def descend(
        self, point: _Point, steps: int, bar: float, precision: float = 0.01
    ) -> _Point | None:
        """Levenberg and Marquardt's method, with a trust region."""
        radius, fresh = 2.0, True
        for step in range(steps * bool(len(point.z))):
            if fresh:
                point = self._accurate(point)
                reach = np.full(len(point.z), 1 / START_WIDTH)
                reach[self._count :][self._is_effect] = 1.0
                reach[: self._count] = self._system.priors.reach(point.z[: self._count])
                curvature, axes = np.linalg.eigh(point.hessian * np.outer(reach, reach))
                curvature = np.maximum(curvature, max(1e-15 * curvature[-1], 1e-4))
                gradient = axes.T @ (reach * point.gradient)
                # Under a fitted scale, a gain g in the quadratic model is worth more.
                share = min(float(gradient @ (gradient / curvature)) / self._freedom.sum(), 0.999)
                hope = -self._freedom.sum() / 2 * math.log1p(-share)
                if hope < precision:
                    break
                if step > 1 and self._misfit(point) - 2 * hope > bar:
                    return None
            move = _within(radius, gradient, curvature)
            expected = move @ (gradient - curvature * move / 2)
            trial = self.at(point.z - reach * (axes @ move))
            gain, length = point.energy - trial.energy if trial else -1.0, math.sqrt(move @ move)
            if gain < 0.25 * expected:
                radius = length / (2 if gain > 0 else 4)
            elif gain > 0.6 * expected:
                radius = max(radius, 2 * length)
            if fresh := bool(trial and gain > 0):
                point = trial or point
            if expected < precision / 10 or (step > 12 and 0 < gain < 3 * precision):
                break
        return None if self._misfit(point) > bar else point

    def mode(self, point: _Point | None) -> Mode | None:
        if point is None:
            return None
        is_read = self._counts > 0
        counts, freedom = self._counts[is_read], self._freedom[is_read]
        variances = ((point.squares + self._least) / self._freedom)[is_read]
        energy = point.prior - self._weighted.log_scale
        energy += (freedom - _PSEUDO_READINGS / variances).sum() / 2
        energy += (counts @ np.log(2 * np.pi * variances)) / 2
        energy += np.log(NOISE_WIDTH * np.sqrt(2 * freedom)).sum()  # the scales, integrated out
        energy += MEMORY_COST * bool(self._shooting.noise.memory)
        u, starts = self.parted(point.z)
        laplace = Laplace(point.z, np.zeros((0, 0)), -float(energy))
        if len(point.z):
            units = np.sqrt(point.hessian.diagonal())
            scaled = point.hessian / np.outer(units, units) + 1e-14 * np.eye(len(units))
            try:
                _, root, log_evidence = Laplace.at(point.z, energy + np.log(units).sum(), scaled)
            except ValueError:
                return None
            laplace = Laplace(point.z, root / units[:, None], log_evidence)
        spreads = np.sqrt(point.squares / self._freedom)
        theta = self._system.priors.natural(u)[0]
        return Mode(
            theta,
            starts,
            point.path,
            laplace,
            self._misfit(point),
            spreads,
            self._tolerance.relative,
        )

    def _misfit(self, point: _Point) -> float:
        return float(self._counts @ np.log(point.squares + self._least)) / 2

    def _accurate(self, point: _Point) -> _Point:
        """A chaotic path magnifies the solver's errors as it does a change of its start."""
        wanted = max(self._usual.relative * min(30 / max(point.growth, 1), 1), 1e-10)
        if wanted > self._tolerance.relative / 5:
            return point
        self._tolerance = self._usual._replace(relative=wanted)
        return self.at(point.z) or point


def _within(radius: float, gradient: Floats, curvature: Floats) -> Floats:
    """The damped Newton step, on the Hessian's axes, that is about as long as `radius` at most."""
    damping = 0.0
    for _ in range(12):
        move = gradient / (curvature + damping)
        if (length := math.sqrt(move @ move)) <= 1.1 * radius:
            break
        damping += (length / radius - 1) * length**2 / float(move @ (move / (curvature + damping)))
    return move


def solver_work(system: System, steps: int, cells: int, width: int) -> float:
    """In seconds of an ordinary core."""
    states, operations = len(system.rates), len(system.tape.code)
    each = operations * (3 + states * (width > 1)) + states * width * (3 + states / 2)
    return 8e-9 * steps * each + 1.2e-8 * cells
