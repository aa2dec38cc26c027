"""A regression's mode and Laplace evidence, in a few milliseconds.

The mode is found by Fisher scoring. Between its steps, pooled spreads take MacKay's update, and the
noise is corrected for each row's leverage, as in restricted maximum likelihood.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from boxlab.core.data import Floats
from boxlab.discovery.regression.model import Block, Point, Problem, Regression, through_the_mean
from boxlab.discovery.regression.parameters import Key, Parameter
from boxlab.discovery.regression.rows import Rows
from boxlab.inference.laplace import Laplace

MOST_STEPS = 60
TOLERANCE = 0.02  # in nats
OUT_OF_THE_RACE = 6.0  # nats behind, from which the tolerance grows
NEAR_THE_MODE = 30.0  # in nats
STARTS = 12
_LONGEST_STEP = 3.0  # in prior standard deviations


@dataclass(frozen=True, eq=False)
class Mode:
    log_evidence: float  # -inf if the regression could not be fitted
    work: float  # about the seconds that it took on an ordinary core, counted and not timed
    values: Mapping[Key, Floats] = field(default_factory=dict)
    z_scores: Mapping[str, float] = field(default_factory=dict)  # the largest of each parameter
    # For each linear predictor, the rows' scores along it and their variances.
    residuals: Sequence[tuple[Floats, Floats]] = ()


class Expansion(NamedTuple):
    """The log posterior's quadratic expansion at a point, given the pools' spreads."""

    point: Point
    log_spreads: Floats
    precision: Floats  # of the prior
    gradient: Floats
    hessian: Floats
    root: Floats  # of the covariance
    covariance: Floats
    log_evidence: float
    leverage: Any
    residuals: Sequence[tuple[Any, Any]]


class Pools(NamedTuple):
    """The next step in each log spread, and its information. Then totals over them."""

    step: Floats
    information: Floats
    gain: float
    log_evidence: float


@np.errstate(all="ignore")  # a step that overflows is rejected
def mode_of(
    regression: Regression, rows: Rows, known: Mapping[Key, Floats], needed: float = -math.inf
) -> Mode:
    """Start from what is `known`. The further it is from the evidence `needed`, the rougher."""
    scoring = None
    try:
        scoring = Scoring(Problem(regression, rows))
        local, pools = scoring.solve(known, needed)
    except (ArithmeticError, ValueError):
        return Mode(-math.inf, scoring.work if scoring else 0.0)
    layout, variances = regression.layout, local.covariance.diagonal()
    z = np.abs(local.point.u) / np.sqrt(variances)
    return Mode(
        scoring.log_evidence(local, pools),
        scoring.work,
        layout.keyed(layout.with_pools(local.point.vector, local.log_spreads)),
        {each.name: float(z[layout.places[each.name]].max()) for each in layout.parameters},
        [(scores, np.broadcast_to(weights, len(rows))) for scores, weights in local.residuals],
    )


class Scoring:
    def __init__(self, problem: Problem) -> None:
        self.problem, self._layout = problem, problem.layout
        rows, size = len(problem.rows), problem.layout.size
        steps = sum(each.function.steps for each in problem.arguments)
        dense = sum(each.size or 1 for each in self._layout.parameters if (each.size or 1) <= 100)
        slow, free = 1 if problem.likelihood.scores else 2, len(problem.free)
        self._evaluation = 4e-5 + 5e-6 * steps + rows * (2e-8 * slow + 4e-9 * steps)
        self._expansion = 6e-5 * (1 + free) * slow + 3e-6 * steps + size**3 * 6e-11
        self._expansion += rows * (dense * (4e-9 + dense * 1e-10) + 3e-8 * free * slow)
        self.work = 3e-4 + 2e-5 * len(self._layout.parameters) + 4e-9 * rows * dense

    def solve(
        self, known: Mapping[Key, Floats], needed: float = -math.inf
    ) -> tuple[Expansion, Pools]:
        """Raises ValueError if it gives the data no probability."""
        u, log_spreads, fresh = self._layout.standard(known)
        if any(each.curved and each.start is None for each in fresh) and len(self.problem.rows):
            u = self._best_start(u, fresh)
        point, damping, stalls = self.problem.at(u), 0.0, 0
        for number in range(MOST_STEPS + 1):
            local = self.expand(point, log_spreads)
            gain, pools = local.gradient @ local.covariance @ local.gradient / 2, self._pools(local)
            behind = needed - self.log_evidence(local, pools)
            tolerance = TOLERANCE * (1 + min(max(behind - OUT_OF_THE_RACE, 0), 100))
            if gain + pools.gain < tolerance or number == MOST_STEPS:
                break
            point, damping, risen = self._improved(local, damping)
            # Along a curved ridge, steps deliver little of what they promise.
            stalls = stalls + 1 if risen + pools.gain < tolerance else 0
            if stalls and (damping == math.inf or stalls == 3):
                break
            damping = 0.0 if damping == math.inf else damping
            if gain < NEAR_THE_MODE:  # further off, effects that have yet to grow would seem absent
                log_spreads = log_spreads + self._pools(local._replace(point=point)).step
        if not math.isfinite(local.log_evidence + pools.log_evidence):
            raise ValueError("It gives the data no probability.")
        return local, pools

    def log_evidence(self, local: Expansion, pools: Pools) -> float:
        """Vague parameters count as if their prior were worth one row, as with Schwarz."""
        vague = [self._layout.places[p.name].start for p in self._layout.parameters if p.vague]
        refund = 0.0
        if vague:
            widths = len(self.problem.rows) * np.linalg.eigvalsh(
                local.covariance[np.ix_(vague, vague)]
            )
            refund = (local.point.u[vague] ** 2 - np.log(widths.clip(1e-300, 1))).sum() / 2
        return float(local.log_evidence + pools.log_evidence + refund)

    def _best_start(self, u: Floats, fresh: Sequence[Parameter]) -> Floats:
        """A few steps in the new parameters of the mean, from several draws of their prior."""
        problem, places = self.problem, self._layout.places
        linear = list(problem.arguments[0].function.slopes)
        in_mean = {name for name, _, _ in linear + problem.at(u).slopes[0]}
        free = [each for each in fresh if not each.size]
        free += [
            each for each in self._layout.parameters if each.name == "level" and each not in free
        ]
        free = [each for each in free if each.name in in_mean]
        columns = {each.name: column for column, each in enumerate(free)}
        spots, points = [places[name].start for name in columns], np.tile(u, (STARTS, 1))
        ranks = np.random.default_rng(0).permuted(
            np.tile(np.arange(STARTS - 1), (len(free), 1)), axis=1
        )
        points[1:, spots] += (ranks.T / (STARTS - 2) - 0.5) * [3.6 * each.curved for each in free]
        best, top, reach = points.copy(), np.full(STARTS, -np.inf), np.ones((STARTS, 1))
        step = np.zeros((STARTS, len(free)))
        for number in range(7):
            point = problem.at(points, number < 6)
            log_posteriors = point.terms.sum(axis=1) - (points[:, spots] ** 2).sum(axis=1) / 2
            better = log_posteriors > top
            best[better], top[better] = points[better], log_posteriors[better]
            if number == 6:
                break
            scores, information = problem.derivatives(point, True, [0])
            jacobian = np.zeros((STARTS, len(free), len(problem.rows)))
            for name, factor, _ in linear + point.slopes[0]:
                if name in columns:
                    jacobian[:, columns[name]] += factor
            jacobian *= point.stretch[:, spots, None]
            weighted = jacobian * np.atleast_2d(information[0, 0])[:, None]
            hessian = weighted @ jacobian.swapaxes(1, 2)
            gradient = jacobian @ scores[0][..., None] - points[:, spots, None]
            usable = better & np.isfinite(hessian.sum(axis=(1, 2)) + gradient.sum(axis=(1, 2)))
            hessian = (hessian * (1 + 1e-9 * np.eye(len(free))) + np.eye(len(free)))[usable]
            step[usable] = np.linalg.solve(hessian, gradient[usable])[..., 0]
            step /= np.maximum(np.abs(step).max(axis=1, keepdims=True, initial=0) / 1.5, 1)
            reach = np.where(better[:, None], 1.0, reach / 3)
            points = best.copy()
            points[:, spots] += reach * step
        self.work += 7 * (
            self._evaluation + 1.5e-4 + STARTS * len(problem.rows) * len(free) * 1.5e-8
        )
        return np.asarray(best[np.argmax(top)])

    def expand(self, point: Point, log_spreads: Floats) -> Expansion:
        problem, size = self.problem, self._layout.size
        self.work += self._expansion
        precision = np.exp(-2 * log_spreads @ self._layout.members)
        scores, information = problem.derivatives(point, True)
        jacobians = {k: problem.arguments[k].jacobian(point.slopes[k]) for k in problem.free}
        gradient, hessian = np.zeros(size), np.zeros((size, size))
        stretches, leverage = np.outer(point.stretch, point.stretch), np.zeros(1)
        noise = information.pop((1, 1)) if problem.likelihood.noisy else None
        if point.link is not None and 0 in scores:  # what it has in common with the noise is slight
            information[0, 0] = information[0, 0] + point.link**2 * noise
        for (first, second), weights in information.items():
            _add_products(hessian, jacobians[first], jacobians[second], weights, first != second)
            if noise is not None and second == 0:
                mean_only = hessian * stretches + np.diag(precision)
                leverage = _leverage(mean_only, jacobians[0], weights, point, precision)
        if noise is not None:
            sigma = point.arguments[1]
            scores[1] = scores[1] + leverage / sigma
            if problem.likelihood.information and len(problem.rows):
                # So that one step takes an even noise to its best value, however far that is.
                excess = (scores[1] * sigma).mean() / max(1 - leverage.mean(), 0.05)
                ratio = excess / math.log1p(max(excess, -0.999999)) if abs(excess) > 0.2 else 1.0
                noise = noise * ratio * np.maximum(1 - leverage, 0.05)
            if (1, 2) in information:  # which keeps the matrix positive
                noise = np.maximum(noise, information[1, 2] ** 2 / information[2, 2])
            _add_products(hessian, jacobians[1], jacobians[1], noise, False)
        scores = through_the_mean(scores, point)
        for place, blocks in jacobians.items():
            for places, matrix in blocks:
                gradient[places] += matrix @ scores[place]
        gradient = gradient * point.stretch - precision * point.u
        hessian = hessian * stretches + np.diag(precision)
        if not math.isfinite(hessian.sum() + gradient.sum()):
            raise ValueError("It has no gradient.")
        log_prior = (np.log(precision / (2 * np.pi)) - precision * point.u**2).sum() / 2
        _, root, log_evidence = Laplace.at(point.u, -point.terms.sum() - log_prior, hessian)
        predictors = problem.free if problem.regression.likelihood == "categorical" else [0]
        residuals = [(scores[k], information[k, k]) for k in predictors if k in scores]
        return Expansion(
            *(point, log_spreads, precision, gradient, hessian, root, root @ root.T),
            *(log_evidence, leverage, residuals),
        )

    def _improved(self, local: Expansion, damping: float) -> tuple[Point, float, float]:
        """A Levenberg-Marquardt step, the next damping (infinite if none helps), and the gain."""

        def log_posterior(at: Point) -> float:
            total = at.terms.sum() - local.precision @ at.u**2 / 2
            if self.problem.likelihood.noisy:
                total += (local.leverage * np.log(at.arguments[1])).sum()
            return float(total)

        start = log_posterior(local.point)
        for attempt in range(10):
            if damping:
                step = dposv(local.hessian + np.diag(damping * local.precision), local.gradient)[1]
            else:
                step = local.covariance @ local.gradient
            step /= max(1.0, np.abs(step * np.sqrt(local.precision)).max() / _LONGEST_STEP)
            for share in (1.0, 0.3):
                self.work += self._evaluation
                moved = self.problem.at(local.point.u + share * step)
                if (risen := log_posterior(moved) - start) > 0:
                    damping /= 8 if share == 1 else 1
                    return moved, damping * (damping > 0.01), risen
            damping = max(damping * 10 ** (1 + attempt // 2), 1.0)
        return local.point, math.inf, 0.0

    def _pools(self, local: Expansion) -> Pools:
        members, scales = self._layout.members, self._layout.pool_scales
        if not len(members):
            return Pools(scales, scales, 0.0, 0.0)
        learnt = np.eye(len(local.precision)) - local.precision[:, None] * local.covariance
        used = np.maximum(members @ learnt.diagonal(), 0)
        needed = members @ (local.precision * local.point.u**2)
        push = local.log_spreads / scales**2
        step = (
            np.log((needed + np.maximum(-push, 0) + 0.5) / (used + np.maximum(push, 0) + 0.5)) / 2
        )
        information = 2 * ((members @ learnt**2) * members).sum(axis=1)
        cost = push @ local.log_spreads + np.log1p(information * scales**2).sum()
        gain = np.abs(step * (needed - used - push)).sum()
        return Pools(step, information, float(gain), float(-cost / 2))


def _add_products(
    hessian: Floats, first: Sequence[Block], second: Sequence[Block], weights: Any, twice: bool
) -> None:
    for rows, left in first:
        weighted = left * weights if left.shape[1] else left
        for columns, right in second:
            product = weighted @ right.T
            product = product if isinstance(product, np.ndarray) else product.toarray()
            hessian[rows[:, None], columns] += product
            if twice:
                hessian[columns[:, None], rows] += product.T


def _leverage(
    hessian: Floats, blocks: Sequence[Block], weights: Any, point: Point, precision: Floats
) -> Floats:
    """Each row's, or their mean where groups are many or the noise is even."""
    root, rows = Laplace.at(point.u, 0.0, hessian).root, len(point.terms)
    (places, matrix), *others = blocks
    if others or np.size(weights) == 1 or not isinstance(matrix, np.ndarray):
        used = len(root) - precision @ (root**2).sum(axis=1)
        return np.full(rows, min(used / max(rows, 1), 1.0))
    whitened = (root[places].T * point.stretch[places]) @ matrix
    return np.asarray(np.minimum((whitened**2).sum(axis=0) * weights, 1))
