"""Coordinates in which a hierarchical posterior is close to a standard normal.

Centred and non-centred effects can both make a funnel. Here each block of parameters is
standardised by the mean and spread that Laplace's approximation gives it, given the earlier blocks
and the scales: those of the noise, and each pool's spread. The scales are the last coordinates.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from boxlab.core.data import Floats
from boxlab.discovery.regression.evidence import Expansion, Pools, Scoring
from boxlab.discovery.regression.model import Problem

_NUDGE = 0.05


class _Block(NamedTuple):
    """A Gaussian in information form, along its `axes` and with the later blocks integrated out.

    Its information vector is `shift - ties @ earlier`.
    """

    span: slice  # in the coordinates
    axes: Floats
    information: Floats
    shift: Floats
    ties: Floats


class Transformed(NamedTuple):
    u: Floats
    energy: Floats  # of the priors, less the log Jacobian
    rotated: Floats
    mean: Floats
    variance: Floats
    precision: Floats
    growth: Floats  # of the information, since the mode


class Coordinates:
    def __init__(self, scoring: Scoring, local: Expansion, pools: Pools) -> None:
        layout, mode = scoring.problem.layout, local.point.u
        in_mean, noise = _roles(scoring.problem, local)
        groups = [np.flatnonzero(each) for each in layout.members]
        groups.sort(key=len)
        groups.append(np.setdiff1d(np.flatnonzero(~layout.members.any(axis=0)), noise))
        groups = [each for each in groups if len(each)]
        self._order = np.concatenate([noise, *groups]).astype(int)
        self._first, self._pool_scales = len(noise), layout.pool_scales
        self._members = layout.members[:, self._order[self._first :]]
        self._centre = np.r_[mode[noise], local.log_spreads]
        self.mode = np.r_[np.zeros(len(mode) - len(noise)), self._centre]
        widths = (pools.information + layout.pool_scales**-2.0) ** -0.5
        of_noise = np.linalg.cholesky(local.covariance[np.ix_(noise, noise)])
        self.root = block_diag(np.eye(len(mode) - len(noise)), of_noise, np.diag(widths))

        def ordered(hessian: Floats) -> Floats:
            return np.asarray(hessian[self._order[:, None], self._order])

        ends = np.cumsum([len(noise), *map(len, groups)])
        spans = [slice(*each) for each in pairwise(ends)]
        hessian, precision = ordered(local.hessian), local.precision[self._order]
        self._blocks, self._rotation = [], np.eye(len(mode))
        for span, own, ties, shift in _eliminated(hessian, hessian @ mode[self._order], spans):
            information, axes = np.linalg.eigh(own)
            self._rotation[span, span] = axes
            information = np.maximum(information - precision[span], 1e-9 * precision[span])
            ties = axes.T @ ties @ self._rotation[: span.start, : span.start]
            self._blocks.append(_Block(span, axes, information, shift @ axes, ties))
        self._information = np.concatenate([np.zeros(0), *(b.information for b in self._blocks)])
        # How the information grows with each scale, taken as a power of it.
        powers = []
        for nudged, prior in _nudged(scoring, local, in_mean, noise):
            eliminated = _eliminated(ordered(nudged), np.zeros(len(mode)), spans)
            diagonals = [
                ((own @ block.axes) * block.axes).sum(axis=0) - prior[self._order][span]
                for (span, own, _, _), block in zip(eliminated, self._blocks, strict=True)
            ]
            floor = 1e-6 * precision[self._first :]
            ratios = (np.concatenate([np.zeros(0), *diagonals]).clip(0) + floor) / (
                self._information + floor
            )
            powers.append(np.log(ratios) / _NUDGE)
        self._powers = np.reshape(powers, (len(self._centre), len(self._information))).clip(-8, 8)

    def __call__(self, points: Floats) -> Transformed:
        """Of points shaped (points, coordinates)."""
        first, size = self._first, len(self._information)
        scales, log_spreads = points[:, size:], points[:, size + first :]
        growth = np.exp((scales - self._centre) @ self._powers)
        precision = np.exp(-2 * log_spreads @ self._members)
        variance = 1 / (self._information * growth + precision)
        mean, rotated = np.empty((len(points), size)), np.empty((len(points), first + size))
        rotated[:, :first], steps = scales[:, :first], np.sqrt(variance) * points[:, :size]
        for span, _, _, shift, ties in self._blocks:
            own = slice(span.start - first, span.stop - first)
            mean[:, own] = (variance * growth)[:, own] * (shift - rotated[:, : span.start] @ ties.T)
            rotated[:, span] = mean[:, own] + steps[:, own]
        u = np.empty(rotated.shape)
        u[:, self._order] = rotated @ self._rotation.T
        energy = (precision * rotated[:, first:] ** 2 - np.log(precision * variance)).sum(axis=1)
        energy += (scales[:, :first] ** 2).sum(axis=1) + (
            (log_spreads / self._pool_scales) ** 2
        ).sum(axis=1)
        return Transformed(u, energy / 2, rotated, mean, variance, precision, growth)

    def gradient(self, points: Floats, at: Transformed, along_u: Floats) -> Floats:
        """Of the energy plus something whose gradient along u is given."""
        first, size = self._first, len(self._information)
        values, along = at.rotated[:, first:], along_u[:, self._order] @ self._rotation
        along[:, :first] += at.rotated[:, :first]
        along[:, first:] += at.precision * values
        for span, _, _, _, ties in reversed(self._blocks):
            own = slice(span.start - first, span.stop - first)
            along[:, : span.start] -= (along[:, span] * (at.variance * at.growth)[:, own]) @ ties
        slopes, share = along[:, first:], at.precision * at.variance
        by_growth = (
            slopes * (at.mean * share - (values - at.mean) * (1 - share) / 2) + (1 - share) / 2
        )
        by_spread = slopes * share * (at.mean + values) - at.precision * values**2 + 1 - share
        by_pool = by_spread @ self._members.T + points[:, size + first :] / self._pool_scales**2
        by_scale = np.hstack([along[:, :first], by_pool]) + by_growth @ self._powers.T
        return np.hstack([slopes * np.sqrt(at.variance), by_scale])


def _eliminated(
    hessian: Floats, shift: Floats, spans: Sequence[slice]
) -> list[tuple[slice, Floats, Floats, Floats]]:
    """For each block, with the later ones integrated out: its Hessian, ties and shift."""
    found = []
    for span in reversed(spans):
        own, ties = hessian[span, span], hessian[span, : span.start]
        found.append((span, own, ties, shift[span]))
        solved = np.linalg.solve(own, ties)
        hessian = hessian[: span.start, : span.start] - ties.T @ solved
        shift = shift[: span.start] - shift[span] @ solved
    return found[::-1]


def _roles(problem: Problem, local: Expansion) -> tuple[NDArray[np.bool_], list[int]]:
    """Which coordinates are in the mean, and the unpooled ones that are only in the noise."""
    used = np.zeros((2, problem.layout.size), dtype=bool)
    for place in range(2 * problem.likelihood.noisy):
        for places, _ in problem.arguments[place].jacobian(local.point.slopes[place]):
            used[place, places] = True
    is_scale = used[1] & ~used[0] & ~problem.layout.members.any(axis=0)
    return used[0], np.flatnonzero(is_scale).tolist()


def _nudged(
    scoring: Scoring, local: Expansion, in_mean: NDArray[np.bool_], noise: Sequence[int]
) -> Iterator[tuple[Floats, Floats]]:
    """The Hessian and the prior's precision after a small step in each scale."""
    of_rows, layout = local.hessian - np.diag(local.precision), scoring.problem.layout
    for place in noise:
        point = scoring.problem.at(local.point.u + _NUDGE * (np.arange(layout.size) == place))
        hessian = scoring.expand(point, local.log_spreads).hessian
        yield np.where(np.outer(in_mean, in_mean), hessian, local.hessian), local.precision
    for members in layout.members:
        precision = local.precision * np.exp(-2 * _NUDGE * members)
        yield of_rows + np.diag(precision), precision
