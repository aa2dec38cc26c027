"""Partial centring, learned from the particles. Arrays have one column for each point.

A group's effect is `mean + scale * z`, in a program's coordinates or as its author wrote it. Where
the data pin the effects down, `z` must shrink as the scale grows: a funnel, whose tail no sampler
reaches. In the coordinates `z * scale ** power` it is gone. The power is near 1 for a group with
many rows, and near 0 for one with few.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.inference.density import latents_at
from boxlab.model.program import Program

_KNOTS = np.linspace(-8, 8, 1024)
_MAX_SCALES = 6
_TRIED = 3  # candidates for each scale that is added
_DAMPING = 0.01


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
    powers: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (coordinates, scales)

    def refitted(self, program: Program, z: Floats) -> "Centring":
        """Tune the powers, and add the scale that makes the points most Gaussian while it pays."""
        z, candidates = z[:, :: max(1, z.shape[1] // 1024)], _candidates(program)
        if not candidates or len(z) < 2:
            return self
        logs = np.array([scale.at(z) for scale in candidates])
        offsets = logs.mean(axis=1)
        logs -= offsets[:, None]
        places = np.array([scale.coordinate for scale in candidates])
        chosen = [places.tolist().index(scale.coordinate) for scale in self.scales]
        best = _Fit.of(z, self.powers.reshape(len(z), len(chosen)), logs[chosen])
        # The particles are not independent, so this is several times Akaike's penalty.
        penalty = (4 * len(z) + 30) / z.shape[1]
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            best = best.improved(z, places[chosen], 6 if chosen else 0)
            while len(chosen) < min(_MAX_SCALES, len(candidates), len(z) - 1):
                promise = best.promise(logs)
                promise[chosen] = -np.inf
                trials = {}
                for new in np.argsort(-promise)[: min(_TRIED, len(candidates) - len(chosen))]:
                    powers = np.column_stack([best.powers, np.zeros(len(z))])
                    powers[places[new]] = 0
                    start = _Fit.of(z, powers, logs[[*chosen, new]])
                    trials[int(new)] = start.improved(z, places[[*chosen, new]], 2)
                winner = min(trials, key=lambda new: trials[new].log_volume)
                if not trials[winner].log_volume < best.log_volume - penalty:
                    break
                best = trials[winner].improved(z, places[[*chosen, winner]], 6)
                chosen.append(winner)
        scales = (_Scale(int(places[k]), candidates[k].log_values - offsets[k]) for k in chosen)
        return Centring(tuple(scales), best.powers)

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
        along = self.powers.T @ (result * w + 1)
        for scale, change in zip(self.scales, along, strict=True):
            result[scale.coordinate] -= change * scale.slope(w)
        return np.asarray(result)

    def _log_factors(self, z: Floats) -> Floats:
        logs: Floats = self.powers @ np.array([scale.at(z) for scale in self.scales])
        return logs.clip(-100, 100)


class _Fit(NamedTuple):
    """The points' Gaussian under some powers. The logs have mean 0, as the log Jacobian has."""

    powers: Floats
    logs: Floats  # of each scale, at each point
    w: Floats
    centred: Floats
    log_volume: float  # minus the Gaussian's mean log-density, up to a constant

    @classmethod
    def of(cls, z: Floats, powers: Floats, logs: Floats) -> "_Fit":
        w = z * np.exp(powers @ logs)
        centred = w - w.mean(axis=1, keepdims=True)
        log_volume = float(np.linalg.slogdet(centred @ centred.T)[1]) / 2
        return cls(powers, logs, w, centred, log_volume if np.isfinite(log_volume) else np.inf)

    def promise(self, logs: Floats) -> Floats:
        """A score statistic for each of these scales, to rank them by."""
        pulls = np.linalg.inv(self.centred @ self.centred.T) @ self.centred * self.w
        return np.asarray(np.nansum((pulls @ logs.T) ** 2 / (pulls**2 @ logs.T**2), axis=0))

    def improved(self, z: Floats, fixed: NDArray[np.intp], steps: int) -> "_Fit":
        """By Gauss-Newton steps on the powers of all but the `fixed` coordinates."""
        fit, count = self, len(self.logs)
        free = np.setdiff1d(np.arange(len(z)), fixed)
        for _ in range(steps):
            precision = np.linalg.inv(fit.centred @ fit.centred.T)
            changes = (fit.w[free, None] * fit.logs).reshape(-1, z.shape[1])
            changes -= changes.mean(axis=1, keepdims=True)
            linear = changes @ fit.centred.T
            rows = np.repeat(free, count)
            gradient = np.sum(linear * precision[rows], axis=1)
            # A change that is linear in the points only shears the Gaussian.
            bends = changes @ changes.T - linear @ precision @ linear.T
            curvature = precision[np.ix_(rows, rows)] * bends + _DAMPING * np.eye(len(rows))
            step = np.zeros_like(fit.powers)
            step[free] = -np.linalg.solve(curvature, gradient).reshape(-1, count)
            step = step.clip(-0.6, 0.6)  # where a few points dominate, the curvature is too low
            tries = (_Fit.of(z, fit.powers + length * step, fit.logs) for length in (0.2, 1, 1.7))
            before, fit = fit, min((fit, *tries), key=lambda each: each.log_volume)
            if fit.log_volume > before.log_volume - 0.01:
                break
        return fit


@cache
def _candidates(program: Program) -> list[_Scale]:
    """The positive latents, and the single real ones, which may be logs of scales."""
    latents = latents_at(program, np.tile(_KNOTS[:, None], program.dim), np.int64(0))
    scales = []
    for name, values in latents.items():
        coordinates = program.coordinates_of([name])
        columns = np.asarray(values, float).reshape(len(_KNOTS), -1).T
        if len(columns) != len(coordinates) or name in program.discrete_latents:
            continue
        for coordinate, column in zip(coordinates, columns, strict=True):
            if np.isfinite(column).all() and (column.min() >= 0 or len(columns) == 1):
                logs = np.log(column + 1e-300) if column.min() >= 0 else column
                scales.append(_Scale(coordinate, logs))
    return scales
