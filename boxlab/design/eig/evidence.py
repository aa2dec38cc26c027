"""Bounds on the evidence of each imagined result, by the cheapest method that proves itself.

Each method weighs points that it chose without knowing the one that gave the result. Their mean
weight is unbiased, so its log is low on average. With that point among them, its log is high on
average. So a mode or a ridge that a method misses shows as a gap, and a dearer one takes over.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.design.eig.knowledge import Knowledge
from boxlab.design.eig.results import Results
from boxlab.inference.annealing import anneal
from boxlab.inference.nested_laplace import Nested
from boxlab.inference.proposals import (
    Derivatives,
    Mixtures,
    laplace,
    log_sum,
    resample_rows,
    shares_of,
)

_PROBE = 64  # results on which a method is first tried
_MISSED = 0.3  # the share of the weight from which the generating point was not covered
_MOST_MISSED = 0.015  # of the results. The evidence of the others is about as much too low
_WIDEST_GAP = 0.4  # between SMC's bounds, in nats, beyond which it gets more particles
_MOST_FOR_A_MOVE = 2e8  # of annealing, as `Results.cost` counts. It makes hundreds
_MAX_POINTS = 2**19  # that are held at once


class Evidences(NamedTuple):
    """One row for each result. Each posterior includes the point that gave its result."""

    low: Floats  # log evidences
    high: Floats
    log_likelihood: Floats  # at the generating point
    excess: Floats  # of that over its posterior mean
    # 1 where the generating point had no say in the choice of method. Only there is a function's
    # value at that point, less its posterior mean, zero on average.
    is_even: Floats
    mean: Floats  # of the posterior, in the held coordinates
    covariance: Floats
    draws: Floats  # (results, draws, dim), with the generating point first
    weights: Floats
    overlap: Floats  # the chance that two draws are one, which makes their variance too small
    shared_error: Floats  # a standard error that is the same for all results

    def put(self, rows: Places, new: "Evidences") -> None:
        for values, replacement in zip(self, new, strict=True):
            values[rows] = replacement


class _Weighted(NamedTuple):
    """The generating point comes first. The others may be the same for all results."""

    low: Floats
    high: Floats
    points: Floats  # (results or 1, points, dim)
    log_weights: Floats
    log_likelihoods: Floats
    shared_error: float = 0.0
    is_resampled: bool = False


@dataclass(frozen=True)
class _Problem:
    knowledge: Knowledge
    results: Results
    truth: Floats  # (results, dim)
    is_true: bool  # or else a rival model gave the results, and `truth` only fills a place
    is_held: bool

    def take(self, rows: Places) -> "_Problem":
        return replace(self, results=self.results.take(rows), truth=self.truth[rows])

    @property
    def free(self) -> Places:
        return self.knowledge.free if self.is_held else np.arange(self.truth.shape[1])

    @property
    def reference(self) -> Mixtures:
        return self.knowledge.reference(np.delete(self.truth, self.free, axis=1))

    def whole(self, free: Floats) -> Floats:
        if not self.is_held:
            return free
        points = np.repeat(self.truth[:, None], free.shape[1], axis=1)
        points[..., self.free] = free
        return points


Method = Callable[[_Problem, int], _Weighted | None]  # with so many points, if it applies


@dataclass
class Integrator:
    """For results of one plan. It remembers which methods have failed on them.

    With `is_held` the evidence is a density in the knowledge's held coordinates too, at their
    values in the generating point. A `rough` one never anneals. One that is
    `for_tails` spends more draws where the posterior is thin, since variances are decided there.
    """

    knowledge: Knowledge
    seed: int
    is_held: bool = False
    draws: int = 64
    rough: bool = False
    for_tails: bool = False
    work: int = 0  # so far, as `Results.cost` counts it
    _verdicts: dict[int, bool] = field(default_factory=dict)  # on each method that was tried

    def __call__(self, results: Results, truth: Floats | None, count: int) -> Evidences:
        self._rng, self.seed = np.random.default_rng(self.seed), self.seed + 1
        points = np.tile(self.knowledge.z[0], (count, 1)) if truth is None else truth
        problem = _Problem(self.knowledge, results, points, truth is not None, self.is_held)
        held, size = len(self.knowledge.held), self.draws
        shapes = (), (), (), (), (), (held,), (held, held), (size, points.shape[1]), (size,), (), ()
        found = Evidences(*(np.zeros((count, *shape)) for shape in shapes))
        self._was_missed = np.zeros(count, bool)
        pending, methods = np.arange(count), self._methods(results)
        with np.errstate(all="ignore"):
            for number, (method, size, least) in enumerate(methods):
                if len(pending) and self._verdicts.get(number, True):
                    pending = self._try(number, method, size, least, problem, pending, found)
        return found

    def _methods(self, results: Results) -> list[tuple[Method, int, float | None]]:
        """Each with its points for a result, and the effective number that it must reach."""
        many, least = len(self.knowledge.z), max(12, self.draws / (10 if self.for_tails else 4) - 4)
        near, wide = self.draws - 1, max(511, 4 * self.draws - 1)
        size = max(256, self.draws, 16 * self.knowledge.program.dim)
        is_cheap = not results.is_marginal
        free = len(self.knowledge.free) if self.is_held else self.knowledge.program.dim
        shared = not self.is_held
        has_ridges = free > 1 and bool(results.blocks or self.knowledge.table)
        methods: list[tuple[bool, Method, int, float | None]] = [
            (
                shared and is_cheap and not self.for_tails,
                self._shared,
                min(many, 2048),
                max(48, least),
            ),
            (True, partial(self._importance, starts=1), near, least),
            (shared and is_cheap, self._shared, min(many, 8192), 1.3 * least),
            (has_ridges and is_cheap, partial(self._nested, has_scales=False), near, least),
            (free > 2 and is_cheap, partial(self._nested, has_scales=True), near, least),
            (not self.rough, partial(self._importance, starts=8), wide, least),
            (not self.rough, self._annealed, size, 0),
            (not self.rough, self._annealed, 4 * size, None),
            (True, partial(self._importance, starts=8), wide, None),  # if annealing costs too much
        ]
        return [(method, size, least) for applies, method, size, least in methods if applies]

    def _try(
        self,
        number: int,
        method: Method,
        size: int,
        least: float | None,
        problem: _Problem,
        pending: Places,
        found: Evidences,
    ) -> Places:
        """Fills `found`, and gives the rows for which the method was not good enough."""
        is_good, is_missed = np.ones(len(pending), bool), np.zeros(len(pending), bool)
        start, batch = 0, max(8, _MAX_POINTS // (size * (1 + problem.truth.shape[1] ** 2 // 16)))
        while start < len(pending):
            is_probe = least is not None and number not in self._verdicts and not start
            part = slice(start, start + (min(_PROBE, batch) if is_probe else batch))
            rows, start = pending[part], min(part.stop, len(pending))
            cost = (
                min(len(pending), 128) * size * (problem.results.cost + self.knowledge.cost + 100)
            )
            if method == self._annealed and cost * (1 + len(problem.free) // 6) > _MOST_FOR_A_MOVE:
                return pending
            if (weighted := method(some := problem.take(rows), size)) is None:
                return pending
            if least is not None and weighted.is_resampled:
                is_good[part] = not np.mean(weighted.high - weighted.low) > _WIDEST_GAP
            elif least is not None:
                is_good[part] = least * np.sum(shares_of(weighted.log_weights[:, 1:]) ** 2, 1) <= 1
                # Where it takes luck to pass, the points that passed would flatter the evidence.
                if 0.1 < is_good[part].mean() < 0.9 and size < len(self.knowledge.z):
                    weighted = method(some, size) or weighted
                is_good[part] &= np.isfinite(weighted.low)
            found.put(rows, self._summary(some, weighted, least or 0))
            found.is_even[rows] *= ~self._was_missed[rows]
            if least is None:
                continue
            is_missed[part] = is_good[part] & (found.weights[rows, 0] > _MISSED)
            is_sound = is_missed.sum() <= 1 + _MOST_MISSED * len(problem.truth)
            is_sound &= is_good[:start].mean() > 0.25
            if not is_sound:
                if len(pending) >= _PROBE // 2:
                    self._verdicts[number] = False
                return pending
        self._verdicts[number], self._was_missed[pending[is_missed]] = True, True
        found.high[pending] += is_missed.sum() / max(is_good.sum(), 8)
        return pending[~is_good | is_missed]

    def _shared(self, problem: _Problem, size: int) -> _Weighted:
        """The posterior's own particles, at which the model runs once for all results."""
        knowledge, truth = self.knowledge, problem.truth
        stride = len(knowledge.z) // size
        own = slice(int(self._rng.integers(stride)), None, stride)
        z, weights = knowledge.z[own], knowledge.weights[own] / knowledge.weights[own].sum()
        fits = problem.results.log_likelihood_at(z, len(truth))
        others = np.log(weights) + fits
        is_truth = (z.sum(axis=1) == truth.sum(axis=1)[:, None]) & problem.is_true
        others[is_truth] = -np.inf
        rest, share = 1 - is_truth @ weights, weights @ weights
        own_fit = self._own_fit(problem)
        low = log_sum(others, 1) - np.log(rest)
        high = np.logaddexp(low + np.log1p(-share), own_fit + np.log(share))
        self.work += fits.size * (15 + problem.results.cost // 16)
        return _Weighted(
            low,
            high if problem.is_true else low,
            np.vstack([z[:1], z])[None],
            np.column_stack([own_fit + np.log(share * rest / (1 - share)), others]),
            np.column_stack([own_fit, fits]),
        )

    def _importance(self, problem: _Problem, size: int, starts: int) -> _Weighted:
        """Student's t about the result's own modes, with a defensive share of the reference."""
        reference, free, rng = problem.reference, problem.free, self._rng
        defensive = (
            size // (8 if starts == 1 and not self.for_tails else 4)
            if problem.results.is_differentiable
            else size
        )
        drawn, modes = reference.sample(defensive, rng), None
        if defensive < size:
            modes = self._modes(problem, reference, starts, starts > 1 or self.is_held)
            drawn = np.concatenate([drawn, modes.sample(size - defensive, rng)], axis=1)
        drawn = np.concatenate([problem.truth[:, None, free], drawn], axis=1)
        log_proposal = reference.log_density(drawn) + np.log(defensive / size)
        if modes:
            near = modes.log_density(drawn) + np.log1p(-defensive / size)
            log_proposal = np.logaddexp(log_proposal, near)
        return self._weighed(problem, drawn, log_proposal)

    def _nested(self, problem: _Problem, size: int, has_scales: bool) -> _Weighted | None:
        if not problem.results.is_differentiable:
            return None
        modes, first = (
            self._modes(problem, problem.reference, 1, True),
            problem.truth[:, problem.free],
        )
        nested = Nested(*self._objective(problem, True), modes, first, self._rng)

        def log_target(free: Floats) -> Floats:
            points = problem.whole(free)
            return self.knowledge.log_density(points) + self._fits(problem.results, points)

        drawn = nested.given_scales(size, log_target) if has_scales else nested.along_ridges(size)
        return self._weighed(problem, *drawn)

    def _weighed(self, problem: _Problem, drawn: Floats, log_proposal: Floats) -> _Weighted:
        points, size = problem.whole(drawn), drawn.shape[1] - 1
        fits = self._fits(problem.results, points)
        log_weights = self.knowledge.log_density(points) + fits - log_proposal
        log_weights[np.isnan(log_weights)] = -np.inf
        low = log_sum(log_weights[:, 1:], 1) - np.log(size)
        if not problem.is_true:
            log_weights[:, 0] = -np.inf
        high = log_sum(log_weights, 1) - np.log(size + problem.is_true)
        error = 0.0 if self.is_held else self.knowledge.error
        return _Weighted(low, high, points, log_weights, fits, error)

    def _modes(
        self, problem: _Problem, reference: Mixtures, starts: int, is_exact: bool
    ) -> Mixtures:
        free, is_dear = problem.free, problem.results.cost > 3000
        tried = centre = np.exp(reference.log_shares)[:, None] @ reference.means
        if starts > 1 or not is_dear:
            others = reference.sample(15 if starts == 1 else 127 if is_dear else 1023, self._rng)
            others[:, ::4] += others[:, ::4] - centre  # an outlying result has a mode far out
            tried = np.concatenate([centre, others], axis=1)
            fits = self._fits(problem.results, problem.whole(tried))
            best = np.argpartition(-fits, starts, axis=1)[:, :starts, None]
            tried = np.take_along_axis(tried, best, axis=1)
        dof = 5 + 1.5 * len(free) if starts == 1 and not self.for_tails else 2 + len(free) / 2
        # An integral's own small error keeps the last steps from settling.
        steps = 12 if problem.results.is_marginal else None
        return laplace(*self._objective(problem, is_exact), tried, dof, steps)

    def _objective(self, problem: _Problem, is_exact: bool) -> tuple[Mixtures, Derivatives]:
        """The reference stands for the data so far. If `is_exact`, a short table speaks itself."""
        prior, free, count = problem.reference, problem.free, len(problem.truth)
        if is_exact and (table := self.knowledge.table):
            problem = replace(problem, results=problem.results + table.repeated(count))
            means = np.zeros((count, 1, len(free)))
            prior = Mixtures(np.zeros((count, 1)), means, np.eye(len(free))[None, None])

        def derivatives(rows: Places, z: Floats) -> tuple[Floats, Floats, Floats]:
            some = problem.take(rows)
            self.work += len(z) * (2000 + 6 * some.results.cost + 40 * len(free) ** 2)
            value, gradient, information = some.results.derivatives(some.whole(z[:, None])[:, 0])
            return value, gradient[:, free], information[:, free][:, :, free]

        return prior, derivatives

    def _annealed(self, problem: _Problem, size: int) -> _Weighted:
        """From the particles, or from the reference if coordinates are held."""
        knowledge, count, rng = self.knowledge, len(problem.truth), self._rng
        reference = problem.reference if self.is_held else None

        def evaluate(rows: Places, z: Floats) -> tuple[Floats, Floats]:
            some = problem if len(rows) == count else problem.take(rows)
            points = some.whole(z)
            log_prior, fits = knowledge.log_density(points), self._fits(some.results, points)
            if reference is None:
                return log_prior, fits
            log_base = reference.take(rows).log_density(z)
            return log_base, log_prior + fits - log_base

        def start(size: int) -> Floats:
            if reference:
                return reference.sample(size, rng)
            return knowledge.z[rng.choice(len(knowledge.z), (count, size), p=knowledge.weights)]

        truth = problem.truth[:, problem.free] if problem.is_true else None
        low, high, last = anneal(evaluate, start, size, truth, rng)
        points = problem.whole(last.z)
        fits = self._fits(problem.results, points) if reference else last.log_ratio
        return _Weighted(low, high, points, np.where(fits > -np.inf, 0, fits), fits, 0.0, True)

    def _fits(self, results: Results, points: Floats) -> Floats:
        self.work += (
            points[..., 0].size * (results.cost + self.knowledge.cost + 60) + 15 * points.size
        )
        return results.log_likelihood(points)

    def _own_fit(self, problem: _Problem) -> Floats:
        fits = self._fits(problem.results, problem.truth[:, None])[:, 0]
        return fits if problem.is_true else np.full(len(fits), -np.inf)

    def _summary(self, problem: _Problem, weighted: _Weighted, least: float) -> Evidences:
        count, held, others = len(problem.truth), self.knowledge.held, self.draws - 1
        weights = shares_of(weighted.log_weights)
        own, rest, overlap = weights[:, :1], weights[:, 1:], np.sum(weights**2, axis=1)
        points = np.broadcast_to(weighted.points, (count, *weighted.points.shape[1:]))[:, 1:]
        # About the generating point, which adds nothing to these sums and keeps their digits.
        offsets = points[..., held] - problem.truth[:, None, held]
        mean = (rest[:, None] @ offsets)[:, 0]
        covariance = (offsets * rest[..., None]).mT @ offsets - mean[:, None] * mean[..., None]
        if rest.shape[1] > others:
            chances = (np.sqrt(rest) if self.for_tails else rest) + 1e-300
            picks = (
                np.arange(count)[:, None],
                resample_rows(chances, others, self._rng.random(count)),
            )
            points, rest = points[picks], (rest + 1e-300)[picks] / chances[picks]
            rest, overlap = (
                rest / rest.sum(axis=1, keepdims=True) * (1 - own),
                overlap + 0.5 / others,
            )
        if weighted.is_resampled:  # the variance of SMC's evidence counts its lineages too
            overlap += np.clip(np.mean(np.minimum(weighted.high - weighted.low, 1)) / 2, 0, 0.3)
        fit = np.sum(weights * weighted.log_likelihoods, axis=1, where=weights > 0)
        return Evidences(
            weighted.low,
            weighted.high,
            weighted.log_likelihoods[:, 0],
            weighted.log_likelihoods[:, 0] - fit,
            1.0 * (np.sum(weights**2, axis=1) * (least + 1) <= 1),
            mean + problem.truth[:, held],
            covariance,
            np.concatenate([problem.truth[:, None], points], axis=1),
            np.hstack([own, rest]),
            np.minimum(overlap, 0.9),
            np.full(count, weighted.shared_error),
        )
