"""Partial centring, learned from the particles. Arrays have one column for each point.

A group's effect is `mean + scale * z`, in a program's coordinates or as its author wrote it. Where
the data pin the effects down, `z` must shrink as the scale grows: a funnel, whose tail no sampler
reaches. In the coordinates `z * scale ** power` it is gone. The power is near 1 for a group with
many rows, and near 0 for one with few.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from boxlab.core.data import Floats
from boxlab.inference.density import latents_at
from boxlab.inference.program import Program

_KNOTS = np.linspace(-8, 8, 1024)
_MAX_CANDIDATES, _MAX_SCALES = 12, 4
_POWERS = 1.0, 0.5, -0.5  # for a standard deviation, a variance and a precision


class _Scale(NamedTuple):
    """A latent that may be a scale, as a function of its own coordinate."""

    coordinate: int
    log_values: Floats  # at the knots

    def at(self, z: Floats) -> Floats:
        return np.asarray(np.interp(z[self.coordinate], _KNOTS, self.log_values))

    def slope(self, z: Floats) -> Floats:
        slopes = np.gradient(self.log_values, _KNOTS)
        return np.asarray(np.interp(z[self.coordinate], _KNOTS, slopes, 0, 0))


@dataclass(frozen=True)
class Centring:
    """A change of coordinates. It leaves the scales' own alone, so it is easily undone."""

    scales: tuple[_Scale, ...] = ()
    powers: tuple[Floats, ...] = ()  # for each scale, one for each coordinate

    @classmethod
    def fit(cls, program: Program, z: Floats) -> "Centring":
        """Add the scale that makes the points most nearly Gaussian, while that pays."""
        centring, z = cls(), z[:, :: max(1, z.shape[1] // 1024)]
        while len(centring.scales) < _MAX_SCALES:
            w = centring.forward(z)[0]
            starts = list(centring._starts(program, z))
            if not starts:
                break
            scale, first = min(
                starts, key=lambda s: _log_volume(w * np.exp(np.outer(s[1], s[0].at(z))))
            )
            free = np.ones(len(z))
            free[[each.coordinate for each in (*centring.scales, scale)]] = 0
            powers, log_volume = _best_powers(w, scale.at(z), first, free)
            # The particles are not independent, so the penalty is several times Akaike's.
            if (_log_volume(w) - log_volume) * z.shape[1] < 4 * len(z) + 30:
                break
            kept = (np.where(free, each, 0.0) for each in centring.powers)
            centring = cls((*centring.scales, scale), (*kept, powers))
        return centring

    def forward(self, z: Floats) -> tuple[Floats, Floats | float]:
        """The new coordinates, and the log Jacobian of the way back."""
        if not self.scales:
            return z, 0.0
        logs = self._log_factors(z)
        return z * np.exp(logs), -logs.sum(axis=0)

    def back(self, w: Floats) -> tuple[Floats, Floats | float]:
        """The program's coordinates, and the same log Jacobian."""
        if not self.scales:
            return w, 0.0
        logs = self._log_factors(w)
        return w * np.exp(-logs), -logs.sum(axis=0)

    def pull_back(self, w: Floats, gradient: Floats) -> Floats:
        """From a log-density's gradient in the program's coordinates to that in the new ones."""
        if not self.scales:
            return gradient
        result = gradient * np.exp(-self._log_factors(w))
        along = self._matrix.T @ (result * w + 1)
        for scale, change in zip(self.scales, along, strict=True):
            result[scale.coordinate] -= change * scale.slope(w)
        return np.asarray(result)

    @cached_property
    def _matrix(self) -> Floats:
        return np.column_stack(self.powers)

    def _log_factors(self, z: Floats) -> Floats:
        return np.clip(self._matrix @ np.array([scale.at(z) for scale in self.scales]), -100, 100)

    def _starts(self, program: Program, z: Floats) -> Iterator[tuple[_Scale, Floats]]:
        """Each unused scale, with a usual power on one vector site, or on all but the scales."""
        used = [scale.coordinate for scale in self.scales]
        scales, groups = _candidates(program)
        for scale in scales:
            if scale.coordinate not in used:
                centred = scale._replace(log_values=scale.log_values - scale.at(z).mean())
                for group in groups:
                    members = np.setdiff1d(group, [*used, scale.coordinate])
                    for power in _POWERS if len(members) > 1 else ():
                        yield centred, power * np.isin(np.arange(len(z)), members)


@cache
def _candidates(program: Program) -> tuple[list[_Scale], list[list[int]]]:
    """Positive latents, then real ones, which may be logs; and the sets that they may scale."""
    latents = latents_at(program, np.tile(_KNOTS[:, None], program.dim), np.int64(0))
    positive, real, groups, children = [], [], [], []
    for name, values in latents.items():
        coordinates = program.coordinates_of([name])
        columns = np.asarray(values, float).reshape(len(_KNOTS), -1).T
        if len(coordinates) > 1:
            groups.append(coordinates)
        elif program.parents[name]:
            children += coordinates
        if len(columns) != len(coordinates) or name in program.discrete_latents:
            continue
        for coordinate, column in zip(coordinates, columns, strict=True):
            if not np.isfinite(column).all():
                continue
            if column.min() >= 0 and len(columns) <= _MAX_SCALES:
                positive.append(_Scale(coordinate, np.log(column + 1e-300)))
            elif len(columns) == 1:
                real.append(_Scale(coordinate, column))
    if len(children) > 1:  # effects that were written as a site each
        groups.append(children)
    return (positive + real)[:_MAX_CANDIDATES], groups


def _log_volume(w: Floats) -> float:
    """Minus a fitted Gaussian's mean log-density. The log scale has mean 0, as its Jacobian has."""
    value = np.linalg.slogdet(np.cov(w))[1] / 2
    return float(value) if np.isfinite(value) else np.inf


def _best_powers(w: Floats, log_scale: Floats, first: Floats, free: Floats) -> tuple[Floats, float]:
    def objective(powers: Floats) -> tuple[float, Floats]:
        scaled = w * np.exp(np.outer(powers, log_scale))
        centred = scaled - scaled.mean(axis=1, keepdims=True)
        pulls = np.linalg.solve(centred @ centred.T, centred)
        return _log_volume(scaled), free * ((pulls * scaled) @ log_scale)

    try:
        bounds = [(-1.5, 1.5)] * len(first)
        best = minimize(objective, first, jac=True, bounds=bounds, options={"maxiter": 15})
    except np.linalg.LinAlgError:  # a power under which one particle outweighs all the others
        return first, np.inf
    return best.x * free, float(best.fun)
