"""A form's Laplace evidence, in NumPy: some milliseconds, where compiling a program takes a second.

The mode is found by Gauss-Newton steps. Between them, pooled scales take MacKay's update, and the
noise is corrected for each row's leverage, as in restricted maximum likelihood.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from boxlab.core.data import Floats

from .expressions import Parameter, Slope
from .forms import Form

MOST_STEPS = 60
TOLERANCE = 0.01  # in nats
SCALE_OF_LOG_SPREAD = 1.0  # of the log-normal prior on a pooled scale
_DIFFERENCE = 1e-3


class Guess(NamedTuple):
    """An estimate of one parameter, in prior standard deviations from the prior's centre."""

    z: Floats
    sd: Floats
    log_spread: float  # of a pooled vector, relative to the typical one


@dataclass(frozen=True, eq=False)
class Estimate:
    log_evidence: float
    guesses: Mapping[Parameter, Guess] = field(default_factory=dict)
    pull: Floats = field(default_factory=lambda: np.empty(0))  # of each row on the curve
    weights: Floats = field(default_factory=lambda: np.empty(0))  # the variance of that pull


@np.errstate(all="ignore")  # a step that overflows is rejected
def estimate(form: Form, near: Estimate | None = None) -> Estimate:
    """Start from `near` in the parameters that it shares. The evidence is -inf on failure."""
    known = near.guesses if near else {}
    try:
        problem = _Problem(form)
    except (ArithmeticError, ValueError):  # the table's units are beyond double precision
        return Estimate(-math.inf)
    lost = [each for each in form.parameters if each.elusive and not each.positive]
    lost = [each for each in lost if each not in known and not form.formula]
    found = []
    for offset in (0.0, -0.9, 0.9) if lost else (0.0,):
        try:
            found.append(problem.solve(known, dict.fromkeys(lost, offset)))
        except (LinAlgError, ValueError):
            continue
    return max(found, key=lambda each: each.log_evidence, default=Estimate(-math.inf))


def natural(parameter: Parameter, z: Any) -> Any:
    value = parameter.centre + parameter.scale * z
    return np.exp(value) if parameter.positive else value


class _Point(NamedTuple):
    z: Floats
    values: dict[str, Any]
    predictors: list[Any]
    slopes: list[list[Slope]]
    log_likelihood: Floats


class _Problem:
    """All parameters in one vector z, scaled so that each prior is a standard normal."""

    def __init__(self, form: Form) -> None:
        self._form, self._rows = form, form.setting.rows
        self._has_noise = form.family.noise is not None
        self._places, self._size = {}, 0
        for each in form.parameters:
            width = each.fitted or each.size or 1
            self._places[each.name] = slice(self._size, self._size + width)
            self._size += width
        self._named = {each.name: each for each in form.parameters}

    def solve(
        self, known: Mapping[Parameter, Guess], offsets: Mapping[Parameter, float]
    ) -> Estimate:
        z, precision = np.zeros(self._size), np.ones(self._size)
        log_spreads = {each: 0.0 for each in self._form.parameters if each.pooled}
        for each in self._form.parameters:
            z[self._places[each.name]] = known[each].z if each in known else offsets.get(each, 0.0)
            if each.pooled and each in known:
                log_spreads[each] = known[each].log_spread
        point, damping = self._at(z), 0.0
        for number in range(MOST_STEPS + 1):
            for each, log_spread in log_spreads.items():
                precision[self._places[each.name]] = math.exp(-2 * log_spread)
            jacobians, pulls, weights = self._linearised(point)
            gradient, hessian = -precision * point.z, np.diag(precision)
            for (places, jacobian), pull, weight in zip(jacobians, pulls, weights, strict=True):
                gradient[places] += pull @ jacobian
                hessian[np.ix_(places, places)] += (jacobian.T * weight) @ jacobian
            root = cho_factor(hessian)
            covariance = cho_solve(root, np.eye(self._size), check_finite=False)
            leverage: Any = 0.0
            if self._has_noise:
                (places, jacobian), (noise_places, noise_jacobian) = jacobians[:2]
                variance = ((jacobian @ covariance[np.ix_(places, places)]) * jacobian).sum(axis=1)
                leverage = np.minimum(variance * weights[0], 1)
                gradient[noise_places] += leverage @ noise_jacobian
            changes = {
                each: self._pool(each, log_spread, point.z, covariance)
                for each, log_spread in log_spreads.items()
            }
            gain = gradient @ covariance @ gradient / 2 + sum(each[1] for each in changes.values())
            if gain < TOLERANCE or number == MOST_STEPS:
                break
            point, damping = self._improved(point, gradient, hessian, precision, leverage, damping)
            if damping == math.inf:
                break
            if gain < 30:  # far from the mode, effects that have yet to grow would seem absent
                for each in log_spreads:
                    log_spreads[each] += self._pool(each, log_spreads[each], point.z, covariance)[0]
        log_evidence = (
            point.log_likelihood.sum()
            + (np.log(precision) - precision * point.z**2).sum() / 2
            - np.log(np.diag(root[0])).sum()
            + sum(each[2] for each in changes.values())
        )
        if not np.isfinite(log_evidence):
            raise ValueError("It gives the data no probability.")
        sd = np.sqrt(np.diag(covariance))
        guesses = {
            each: Guess(point.z[place], sd[place], log_spreads.get(each, 0.0))
            for each, place in zip(self._form.parameters, self._places.values(), strict=True)
        }
        if self._form.family.cutpoints:
            return Estimate(
                float(log_evidence), guesses, pulls[0] - pulls[1], weights[0] + weights[1]
            )
        return Estimate(float(log_evidence), guesses, pulls[0], weights[0])

    def _at(self, z: Floats) -> _Point:
        values = {
            name: natural(each, z[self._places[name] if each.size else self._places[name].start])
            for name, each in self._named.items()
        }
        parts = [part.evaluate(values) for part in self._form.predictors]
        predictors, slopes = [part[0] for part in parts], [part[1] for part in parts]
        return _Point(z, values, predictors, slopes, self._form.family.log_density(*predictors))

    def _linearised(
        self, point: _Point
    ) -> tuple[list[tuple[Any, Floats]], list[Floats], list[Floats]]:
        """For each predictor: its Jacobian, and each row's slope and curvature along it."""
        jacobians, pulls, weights = [], [], []
        for place, slopes in enumerate(point.slopes):
            jacobian, used = np.zeros((self._size, self._rows)), np.zeros(self._size, dtype=bool)
            for name, factor, basis in slopes:
                each, rows = self._named[name], self._places[name]
                stretch = each.scale * (point.values[name] if each.positive else 1.0)
                jacobian[rows] += factor * (stretch if basis is None else (basis * stretch).T)
                used[rows] = True
            jacobians.append((np.flatnonzero(used), jacobian[used].T))
            step = _DIFFERENCE * (
                np.exp(point.predictors[1]) if self._has_noise and not place else 1
            )
            if self._form.family.cutpoints and place == 2:
                step = _DIFFERENCE * np.maximum(point.predictors[2], 1e-9)
            before, after = point.predictors[:place], point.predictors[place + 1 :]
            up, down = (
                self._form.family.log_density(*before, point.predictors[place] + shift, *after)
                for shift in (step, -step)
            )
            pulls.append((up - down) / (2 * step))
            # The tails of a Student-t curve the wrong way.
            weights.append(np.abs(up + down - 2 * point.log_likelihood) / step**2)
        return jacobians, pulls, weights

    def _improved(
        self,
        point: _Point,
        gradient: Floats,
        hessian: Floats,
        precision: Floats,
        leverage: Any,
        damping: float,
    ) -> tuple[_Point, float]:
        """A Levenberg-Marquardt step, and the next damping, which is infinite if none helps."""

        def height(at: _Point) -> float:
            tilt = (leverage * at.predictors[1]).sum() if self._has_noise else 0.0
            return float(at.log_likelihood.sum() + tilt - precision @ at.z**2 / 2)

        start = height(point)
        for attempt in range(12):
            step = np.linalg.solve(hessian + np.diag(damping * precision), gradient)
            for share in (1.0, 0.3):
                moved = self._at(point.z + share * step / max(1.0, np.abs(step).max() / 3))
                if height(moved) > start:
                    return moved, damping / (8 if share == 1 else 1)
            damping = max(damping * 10 ** (1 + attempt // 2), 1.0)
        return point, math.inf

    def _pool(
        self, parameter: Parameter, log_spread: float, z: Floats, covariance: Floats
    ) -> tuple[float, float, float]:
        """A pooled scale's next step, what that would gain, and its share of the evidence."""
        place, precision = self._places[parameter.name], math.exp(-2 * log_spread)
        used = float((1 - precision * np.diag(covariance)[place]).sum())
        needed = precision * float(z[place] @ z[place])
        push = log_spread / SCALE_OF_LOG_SPREAD**2
        step = math.log((needed + max(-push, 0) + 0.5) / (max(used, 0) + max(push, 0) + 0.5)) / 2
        information = 2 * used**2 / len(z[place])
        share = -(push * log_spread + math.log1p(information * SCALE_OF_LOG_SPREAD**2)) / 2
        return step, abs(step * (needed - used - push)), share
