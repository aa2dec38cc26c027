"""A form's Laplace evidence, in NumPy: some milliseconds, where compiling a program takes a second.

The mode is found by Gauss-Newton steps. Between them, pooled scales take MacKay's update, and the
noise is corrected for each row's leverage, as in restricted maximum likelihood.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from boxlab.core.data import Floats
from boxlab.inference.laplace import Laplace

from .expressions import Parameter, Slope, differentiable
from .forms import Form

MOST_STEPS = 60
TOLERANCE = 0.02  # in nats
OUT_OF_THE_RACE = 5.0  # nats behind, from which the tolerance grows
SCALE_OF_LOG_SPREAD = 1.0  # of the log-normal prior on a pooled scale
NEAR_THE_MODE = 30.0  # in nats
_DIFFERENCE = 1e-3
_LONGEST_STEP = 3.0  # in prior standard deviations


class Guess(NamedTuple):
    """An estimate of one parameter, in prior standard deviations from the prior's centre."""

    z: Floats
    sd: Floats
    log_spread: float  # of a pooled vector, relative to the typical one
    information: Floats  # the rows' precision, were the other parameters known


@dataclass(frozen=True, eq=False)
class FormFit:
    log_evidence: float
    elpd: float = -math.inf  # as the corrected AIC estimates it
    guesses: Mapping[Parameter, Guess] = field(default_factory=dict)
    scores: Floats = field(default_factory=lambda: np.empty(0))  # each row's, along the curve
    weights: Floats = field(default_factory=lambda: np.empty(0))  # their variances


@np.errstate(all="ignore")  # a step that overflows is rejected
def estimate(
    form: Form, known: Mapping[Parameter, Guess] | None = None, best: float = -math.inf
) -> FormFit:
    """Start from what is `known` of its parameters. The evidence is -inf on failure.

    The further it lies behind the `best` evidence of any form, the less exactly it is found.
    """
    known = known or {}
    try:
        problem = _Problem(form)
    except (ArithmeticError, ValueError):  # the table's units are beyond double precision
        return FormFit(-math.inf)
    lost = [each for each in form.parameters if each.elusive and not each.positive]
    lost = [each for each in lost if each not in known and not form.formula]
    found = []
    for offset in (0.0, -0.9, 0.9) if lost else (0.0,):
        try:
            found.append(problem.solve(known, dict.fromkeys(lost, offset), best))
        except (ArithmeticError, ValueError):
            continue
    return max(found, key=lambda each: each.log_evidence, default=FormFit(-math.inf))


def natural(parameter: Parameter, z: Any) -> Any:
    value = parameter.centre + parameter.scale * z
    return np.exp(value) if parameter.positive else value


class _Point(NamedTuple):
    z: Floats
    values: dict[str, Any]
    predictors: list[Any]
    slopes: list[list[Slope]]
    log_likelihood: Floats


class _Local(NamedTuple):
    """The log posterior's quadratic expansion at a point."""

    precision: Floats  # of the prior
    gradient: Floats
    hessian: Floats
    covariance: Floats
    log_evidence: float  # given the pooled scales
    leverage: Any
    scores: Sequence[Floats]
    weights: Sequence[Floats]


class _Pool(NamedTuple):
    """The next step in the log of a pooled scale, what it would gain, and the scale's evidence."""

    step: float
    gain: float
    evidence: float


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
        self._predictors = list(map(differentiable, form.predictors))
        self._named = {each.name: each for each in form.parameters}

    def solve(
        self, known: Mapping[Parameter, Guess], offsets: Mapping[Parameter, float], best: float
    ) -> FormFit:
        z = np.zeros(self._size)
        for each in self._form.parameters:
            z[self._places[each.name]] = known[each].z if each in known else offsets.get(each, 0.0)
        log_spreads = {
            each: known[each].log_spread if each in known else 0.0
            for each in self._form.parameters
            if each.pooled
        }
        point, damping, stalls = self._at(z), 0.0, 0
        for number in range(MOST_STEPS + 1):
            local = self._expand(point, log_spreads)
            gain = local.gradient @ local.covariance @ local.gradient / 2
            pools = [self._pool(each, now, point, local) for each, now in log_spreads.items()]
            pool_gain = sum(pool.gain for pool in pools)
            log_evidence = local.log_evidence + sum(pool.evidence for pool in pools)
            tolerance = TOLERANCE * (1 + min(max(best - log_evidence - OUT_OF_THE_RACE, 0), 50))
            if gain + pool_gain < tolerance or number == MOST_STEPS:
                break
            point, damping, risen = self._improved(point, local, damping)
            # Along a curved ridge, steps deliver little of what they promise.
            stalls = stalls + 1 if risen + pool_gain < tolerance else 0
            if stalls and (damping == math.inf or stalls == 3):
                break
            damping = 0.0 if damping == math.inf else damping
            if gain < NEAR_THE_MODE:  # further off, effects that have yet to grow would seem absent
                for each, now in log_spreads.items():
                    log_spreads[each] += self._pool(each, now, point, local).step
        return self._summarise(point, local, log_spreads, log_evidence)

    def _summarise(
        self,
        point: _Point,
        local: _Local,
        log_spreads: Mapping[Parameter, float],
        log_evidence: float,
    ) -> FormFit:
        fit, variances = float(point.log_likelihood.sum()), np.diag(local.covariance)
        if not math.isfinite(log_evidence):
            raise ValueError("It gives the data no probability.")
        used = float((1 - local.precision * variances).sum())
        optimism = used * self._rows / max(self._rows - used - 1, 1)
        sd, information = np.sqrt(variances), np.diag(local.hessian) - local.precision
        guesses = {
            each: Guess(point.z[place], sd[place], log_spreads.get(each, 0.0), information[place])
            for each, place in zip(self._form.parameters, self._places.values(), strict=True)
        }
        score, weights = local.scores[0], local.weights[0]
        if self._form.family.cutpoints:
            score, weights = score - local.scores[1], weights + local.weights[1]
        return FormFit(log_evidence, fit - optimism, guesses, score, weights)

    def _expand(self, point: _Point, log_spreads: Mapping[Parameter, float]) -> _Local:
        precision = np.ones(self._size)
        for each, log_spread in log_spreads.items():
            precision[self._places[each.name]] = math.exp(-2 * log_spread)
        gradient, hessian = -precision * point.z, np.diag(precision)
        jacobians = [self._jacobian(point, slopes) for slopes in point.slopes]
        scores, weights = zip(*(self._along(point, n) for n in range(len(jacobians))), strict=True)
        for (places, jacobian), score, weight in zip(jacobians, scores, weights, strict=True):
            gradient[places] += jacobian @ score
            hessian[places[:, None], places] += (jacobian * weight) @ jacobian.T
        log_prior = (np.log(precision / (2 * np.pi)) - precision * point.z**2).sum() / 2
        energy = -point.log_likelihood.sum() - log_prior
        _, root, log_evidence = Laplace.at(point.z, energy, hessian)
        covariance = root @ root.T
        leverage: Any = 0.0
        if self._has_noise:
            (places, jacobian), (noise_places, noise_jacobian) = jacobians[:2]
            variance = ((covariance[places[:, None], places] @ jacobian) * jacobian).sum(axis=0)
            leverage = np.minimum(variance * weights[0], 1)
            gradient[noise_places] += noise_jacobian @ leverage
        if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
            raise ValueError("It has no gradient.")
        return _Local(
            precision, gradient, hessian, covariance, log_evidence, leverage, scores, weights
        )

    def _at(self, z: Floats) -> _Point:
        values = {
            name: natural(each, z[self._places[name] if each.size else self._places[name].start])
            for name, each in self._named.items()
        }
        parts = [part(values) for part in self._predictors]
        predictors, slopes = [part[0] for part in parts], [part[1] for part in parts]
        return _Point(z, values, predictors, slopes, self._form.family.log_density(*predictors))

    def _jacobian(self, point: _Point, slopes: Sequence[Slope]) -> tuple[Any, Floats]:
        """The places in z on which a predictor depends, and its derivatives (places, rows)."""
        jacobian, used = np.zeros((self._size, self._rows)), np.zeros(self._size, dtype=bool)
        for name, factor, basis in slopes:
            each, place = self._named[name], self._places[name]
            stretch = each.scale * (point.values[name] if each.positive else 1.0)
            jacobian[place] += factor * (stretch if basis is None else (basis * stretch).T)
            used[place] = True
        return np.flatnonzero(used), jacobian[used]

    def _along(self, point: _Point, place: int) -> tuple[Floats, Floats]:
        """The slope and curvature of each row's log-likelihood along one predictor."""
        family, predictors = self._form.family, point.predictors
        step = _DIFFERENCE
        if self._has_noise and place == 0:
            step *= np.exp(predictors[1])
        elif family.cutpoints and place == 2:
            step *= np.maximum(predictors[2], 1e-9)
        up, down = (
            family.log_density(*predictors[:place], moved, *predictors[place + 1 :])
            for moved in (predictors[place] + step, predictors[place] - step)
        )
        # The tails of a Student-t curve the wrong way.
        return (up - down) / (2 * step), np.abs(up + down - 2 * point.log_likelihood) / step**2

    def _improved(
        self, point: _Point, local: _Local, damping: float
    ) -> tuple[_Point, float, float]:
        """A Levenberg-Marquardt step, the next damping (infinite if none helps), and the gain."""

        def log_posterior(at: _Point) -> float:
            tilt = (local.leverage * at.predictors[1]).sum() if self._has_noise else 0.0
            return float(at.log_likelihood.sum() + tilt - local.precision @ at.z**2 / 2)

        start = log_posterior(point)
        for attempt in range(10):
            damped = local.hessian + np.diag(damping * local.precision)
            step = dposv(damped, local.gradient)[1]
            step /= max(1.0, np.abs(step * np.sqrt(local.precision)).max() / _LONGEST_STEP)
            for share in (1.0, 0.3):
                moved = self._at(point.z + share * step)
                if (risen := log_posterior(moved) - start) > 0:
                    return moved, damping / (8 if share == 1 else 1), risen
            damping = max(damping * 10 ** (1 + attempt // 2), 1.0)
        return point, math.inf, 0.0

    def _pool(self, parameter: Parameter, log_spread: float, point: _Point, local: _Local) -> _Pool:
        place, precision = self._places[parameter.name], math.exp(-2 * log_spread)
        z = point.z[place]
        used = max(float((1 - precision * local.covariance.diagonal()[place]).sum()), 0)
        needed, push = precision * float(z @ z), log_spread / SCALE_OF_LOG_SPREAD**2
        step = math.log((needed + max(-push, 0) + 0.5) / (used + max(push, 0) + 0.5)) / 2
        information = 2 * used**2 / len(z) * SCALE_OF_LOG_SPREAD**2
        evidence = -(push * log_spread + math.log1p(information)) / 2
        return _Pool(step, abs(step * (needed - used - push)), evidence)
