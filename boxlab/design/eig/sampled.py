"""EIG of any plan, with no ceiling: a mean over imagined results of ratios of their evidences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import softmax, xlogy

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.eig.evidence import Evidences, Integrator
from boxlab.design.eig.knowledge import Knowledge, holding
from boxlab.design.eig.nested import MAX_LABELS
from boxlab.design.eig.precision import Evaluation, allowed_error, enough_error, usual_error
from boxlab.design.eig.results import Results, sites_at
from boxlab.design.eig.spacings import Quantiles, divergence_from_normal
from boxlab.design.eig.spreads import Spreads, variance
from boxlab.errors import Unsupported
from boxlab.inference.posterior import WorldPosterior
from boxlab.inference.proposals import log_sum
from boxlab.inference.quadrature import GROUPS
from boxlab.inference.sampler import Run
from boxlab.model.program import Program
from boxlab.model.world import Target

_ENDS = 64, 128, 256, 512, *range(1024, 16_385, 1024)  # of the successive sets of results
# Work, as `Results.cost` counts it, after which the aim is loosened, and after which it is dropped.
_PATIENCE, _MOST_WORK = 1e9, 1e10
_MOST_RUNS = 4  # of the sampler
_FOR_SDS = 2048  # results
_FOR_SHAPES = 1024  # draws of each posterior, where the target is a function of the latents

Plan: TypeAlias = Sequence[Design] | Floats  # or rows of inputs


@dataclass(frozen=True)
class Aim:
    """What EIG is about. By default: all latents, and the model if there are several."""

    target: Target | None = None
    model_only: bool = False
    predict_at: Sequence[Design] = ()


@dataclass(frozen=True)
class Effort:
    tolerance: float | None = None  # the standard error to aim for
    results: int | None = None  # exactly so many, so that plans share all their random numbers
    rough: bool = False  # where only annealing would do, the lower bound is given
    with_sds: bool = False
    is_hurried: bool = False  # it aims only for `enough_error`, and may stop short of `results`


class Estimate(NamedTuple):
    """The bounds hold on average. `value` lies midway, where their errors cancel to first order."""

    low: float
    high: float
    stderr: float
    undefined: float  # the share of the posterior that gives no outcome
    shared: float = 0.0  # the part of `stderr` that only other particles would lower

    @property
    def value(self) -> float:
        return (self.low + self.high) / 2 if self.high < np.inf else self.low

    def evaluation(self, effort: Effort) -> Evaluation:
        """Two standard errors reach both bounds, which are given if the value is too unsure."""
        gap, value = max(self.high - self.low, 0.0), max(self.value, 0.0)
        bounds = max(self.low - 2 * self.stderr, 0.0), self.high + 2 * self.stderr
        stderr = float(np.hypot(self.stderr, gap / 4 if gap < np.inf else 0))
        doubt = max(gap / 4, 0 if effort.results else stderr / 0.6)
        is_known = doubt <= max(allowed_error(value), 2 * (effort.tolerance or 0))
        return Evaluation(value, stderr, None if is_known else bounds)


def total_of(estimates: Sequence[Estimate], weights: Sequence[float] | Floats = ()) -> Estimate:
    """Of independent estimates."""
    rows = np.array(estimates)
    low, high, errors, _, shared = rows.T * (weights if len(weights) else 1)
    parts = low.sum(), high.sum(), np.linalg.norm(errors), rows[:, 3].max(), np.linalg.norm(shared)
    return Estimate(*map(float, parts))


class Futures(NamedTuple):
    """Imagined results' weighted posterior draws. The first of each gave its result."""

    sites: Mapping[str, Floats]  # latent and derived: (results, draws, ...)
    weights: Floats  # (results, draws)


class _Imagined(NamedTuple):
    number: int
    span: tuple[int, int]  # of the knowledge's picks
    kept: Places  # those of the set whose outcomes are defined
    truth: Floats
    results: Results


class _Terms(NamedTuple):
    """Each result's part of the EIG."""

    low: Floats
    high: Floats
    controls: Sequence[Floats] = ()  # with a mean of zero
    shared_error: float = 0.0


class Trial:
    """A plan, as one run of one posterior sees it."""

    def __init__(
        self, posterior: WorldPosterior, run: Run, plan: Plan, aim: Aim, effort: Effort
    ) -> None:
        self._aim, self._effort = aim, effort
        chosen, program = set(aim.target.reveals if aim.target else ()), run.program
        self._is_whole = aim.target is None or chosen >= set(program.latent_names)
        chosen = set() if self._is_whole or not program.can_hold(chosen) else chosen
        self.knowledge = Knowledge.of(posterior.sampler, run, chosen)
        self._memo = run.memo
        self._plan: tuple[Program, Floats] | None = None
        if isinstance(plan, np.ndarray):
            self._plan = program, plan
        elif plan:
            self._plan = posterior.units(plan)
        self._wanted = posterior.each_alone(aim.predict_at) if aim.predict_at else None
        self._by_values = not (self._is_whole or chosen)
        self._integrators: dict[str, Integrator] = {}
        self._latest = Results([], self.knowledge.factor)
        self._shifts: list[Floats] = []  # further controls, which many results can afford
        self._spreads = Spreads(), 0.0  # with the work that a result took

    def estimate(self) -> Estimate:
        if self._aim.predict_at:
            return self._mean(self._about_predictions)
        if self._is_whole:
            return self._mean(self._about_all)
        return self._mean(self._about_values if self._by_values else self._about_held)

    def among(self, rivals: Sequence["Trial"], probabilities: Floats) -> Estimate:
        """This model's part of the EIG about the model, or about predictions under all of them."""

        def log_joints(name: str, imagined: _Imagined, *parts: Results | None) -> Floats:
            """Of each model with the plan's results or the predictions', or both: low and high."""
            found, truth = [], imagined.truth
            for place, rival in enumerate(rivals):
                integrator = self._integrator(f"{name} {place}", rival.knowledge)
                results = Results([], 0)
                for part, units in zip(parts, (rival._plan, rival._wanted), strict=True):
                    results = results + part.under(units[0]) if part and units else results
                found.append(integrator(results, truth if rival is self else None, len(truth))[:2])
            return np.asarray(
                np.swapaxes(found, 0, 1).clip(-1e300) + np.log(probabilities)[:, None]
            )

        def about_model(imagined: _Imagined) -> _Terms:
            after = softmax(log_joints("plan", imagined, imagined.results, None), axis=1)
            sides = np.sum(xlogy(after, after / probabilities[:, None]), axis=1)
            middle, gap = sides.mean(axis=0), abs(np.mean(sides[1] - sides[0]))
            return _Terms(middle - gap / 2, middle + gap / 2, (), error / 4)

        def about_predictions(imagined: _Imagined) -> _Terms:
            results, wanted = imagined.results, self._predictions(imagined)
            parts = {"plan": (results, None), "wanted": (None, wanted), "both": (results, wanted)}
            alone, other, both = (log_sum(log_joints(n, imagined, *p), 1) for n, p in parts.items())
            low, high = both - alone[::-1] - other[::-1]
            return _Terms(low, high, (), error)

        error = float(np.linalg.norm([rival.knowledge.error for rival in rivals]))
        return self._mean(about_predictions if self._aim.predict_at else about_model)

    def sds(self) -> tuple[dict[str, Floats], dict[str, Floats], dict[str, Floats]]:
        """After `estimate`: each site's expected one, its standard error, and the one now."""
        knowledge, (spreads, cost) = self.knowledge, self._spreads
        now = {n: variance(v[None], knowledge.weights[None]) for n, v in self._sites.items()}
        if 8 * cost * 256 < _MOST_WORK / 2:  # eight times the draws can be had for enough results
            integrator = Integrator(knowledge, knowledge.seed, draws=512, for_tails=True)
            spreads = Spreads()
            for number, span in enumerate(pairwise((0, *_ENDS))):
                if len((imagined := self._imagine(number, span)).truth):
                    found = integrator(imagined.results, imagined.truth, len(imagined.truth))
                    spreads.add(self._sites_at(found.draws), found.weights, found.overlap)
                    is_precise = span[1] >= 256 and spreads.are_within(0.004)
                    if is_precise or span[1] >= _FOR_SDS or integrator.work > 2 * _PATIENCE:
                        break
            integrator = Integrator(knowledge, knowledge.seed, draws=512, for_tails=True)
            found = integrator(Results([], knowledge.factor), None, 128)
            sites = self._sites_at(found.draws.reshape(1, -1, knowledge.program.dim))
            now = {n: variance(v, found.weights.reshape(1, -1)) for n, v in sites.items()}
        return *spreads.means(), {name: each[0] ** 0.5 for name, each in now.items()}

    def futures(self, count: int, draws: int, is_held: bool = False) -> Futures:
        """Given the outcomes at the aim's `predict_at` too. If `is_held`, also given its target."""
        imagined = self._imagine(0, (0, count))
        results = imagined.results + self._predictions(imagined)
        if not len(imagined.truth):
            return Futures({name: v[:0] for name, v in self._sites.items()}, np.zeros((0, draws)))
        integrator = Integrator(
            self.knowledge, self.knowledge.seed, is_held, draws, self._effort.rough
        )
        found = integrator(results, imagined.truth, len(imagined.truth))
        return Futures(self._sites_at(found.draws), found.weights)

    def _mean(self, terms_of: Callable[[_Imagined], _Terms]) -> Estimate:
        effort, parts, picks = self._effort, [], []
        for number, (start, stop) in enumerate(pairwise((0, *_ENDS))):
            imagined = self._imagine(number, (start, stop))
            if len(imagined.truth):
                with np.errstate(all="ignore"):
                    parts.append(terms_of(imagined))
                picks.append(self.knowledge.picks(start, stop)[imagined.kept])
                self._latest = imagined.results
            if (count := sum(map(len, picks))) < 16:
                if stop >= 1024 or effort.results:
                    return Estimate(np.nan, np.nan, np.nan, 1.0)
                continue
            found = self._regressed(parts, np.concatenate(picks), 1 - count / stop)
            work = sum(integrator.work for integrator in self._integrators.values())
            aim = effort.tolerance or usual_error(found.value)
            if not effort.tolerance and (
                effort.is_hurried or work > _PATIENCE or imagined.results.is_marginal
            ):
                aim = enough_error(found.value)
            aim = max(aim, min((found.high - found.low) / 8, 1.0), 1.4 * found.shared)
            is_enough = stop >= 256 or work > _PATIENCE
            is_precise = (found.stderr <= aim and is_enough) or work > _MOST_WORK
            if effort.results:
                is_precise = stop >= effort.results or (effort.is_hurried and work > _PATIENCE / 2)
            if is_precise:
                break
        return (
            found._replace(high=found.low)
            if effort.rough and found.evaluation(effort).bounds
            else found
        )

    def _regressed(self, parts: Sequence[_Terms], picks: Places, undefined: float) -> Estimate:
        """Control variates take out what the results' own posteriors and the particles predict."""
        low, high = (np.concatenate([part[side] for part in parts]) for side in (0, 1))
        gap = float(np.mean(high - low)) if np.isfinite(high - low).all() else np.inf
        values = (low + high) / 2 if gap < np.inf else np.nan_to_num(low, posinf=0, neginf=0)
        controls = np.hstack([np.reshape(part.controls, (-1, len(part.low))) for part in parts]).T
        features, by_group = np.zeros((len(picks), 0)), np.zeros((1, 0))
        if not undefined:
            features, by_group = self._features(picks)
        size = min(features.shape[1], len(values) // 24)
        if self._shifts and size == features.shape[1] > 0:
            controls = np.hstack([controls, np.vstack(self._shifts)])
        columns = np.column_stack([np.ones(len(values)), features[:, :size], controls])
        columns = np.nan_to_num(columns, posinf=0, neginf=0)
        slopes = np.linalg.lstsq(columns, values, rcond=1e-9)[0]
        freedom = max(len(values) - columns.shape[1], 1)
        squared = np.sum((values - columns @ slopes) ** 2) * len(values) / freedom**3
        of_particles = np.std(by_group[:, :size] @ slopes[1 : 1 + size]) / (GROUPS - 1) ** 0.5
        shared = np.average(
            [part.shared_error for part in parts], None, [len(p.low) for p in parts]
        )
        shared = float(np.hypot(shared, of_particles))
        middle, stderr = float(slopes[0]), float(np.hypot(squared**0.5, shared))
        if self._is_whole and not self._aim.predict_at and not self._aim.model_only:
            middle += np.log1p(-undefined)  # the evidence is then that of the defined part
        if gap == np.inf:
            return Estimate(middle, np.inf, stderr, undefined, shared)
        return Estimate(middle - gap / 2, middle + gap / 2, stderr, undefined, shared)

    def _features(self, picks: Places) -> tuple[Floats, Floats]:
        """What these particles' gains vary with, less its mean; and its mean in each group."""
        knowledge = self.knowledge
        features = knowledge.features
        if len(picks) > 256 and self._volumes is not None:  # by then they are worth their cost
            features = np.column_stack([self._volumes, features])
        weights = knowledge.weights.reshape(GROUPS, 1, -1)
        sums = (weights @ features.reshape(GROUPS, weights.shape[2], -1))[:, 0]
        return features[picks] - sums.sum(axis=0), sums / (weights.sum(axis=2) + 1e-300)

    @cached_property
    def _volumes(self) -> Floats | None:
        """Each particle's linearised gain about all latents, and about those that are not held."""
        knowledge, results = self.knowledge, self._latest
        if results.is_marginal or results.cost > 1000 or not results.is_differentiable:
            return None
        if knowledge.z.size * knowledge.program.dim > 2**21:
            return None
        with np.errstate(all="ignore"):
            information = results.repeated(len(knowledge.z)).derivatives(knowledge.z)[2]
            after = np.linalg.inv(knowledge.covariance) + information
            parts = after, after[:, knowledge.free][:, :, knowledge.free]
            volumes = np.column_stack([np.linalg.slogdet(each)[1] for each in parts])
        return np.asarray(np.nan_to_num(volumes, posinf=0, neginf=0))

    def _imagine(self, number: int, span: tuple[int, int]) -> _Imagined:
        knowledge, results = self.knowledge, Results([], self.knowledge.factor)
        truth = knowledge.z[knowledge.picks(*span)]
        if self._plan:
            program, seed = (
                holding(self._plan[0], knowledge.chosen),
                subseed(knowledge.seed, number),
            )
            results = Results.simulate(program, self._plan[1], truth, knowledge.factor, seed)
        whole = _Imagined(number, span, np.arange(len(truth)), truth, results)
        kept = np.flatnonzero((results + self._predictions(whole)).are_defined(truth))
        return _Imagined(number, span, kept, truth[kept], results.take(kept))

    def _predictions(self, imagined: _Imagined) -> Results:
        """The results take turns at the aim's inputs, at random and yet evenly."""
        knowledge, seed = self.knowledge, subseed(self.knowledge.seed, imagined.number, 1)
        if not self._wanted:
            return Results([], knowledge.factor)
        (program, inputs), truth = self._wanted, knowledge.z[knowledge.picks(*imagined.span)]
        turns = np.random.default_rng(seed).permutation(np.arange(*imagined.span) % len(inputs))
        results = Results.simulate(program, inputs[turns].T[None], truth, knowledge.factor, seed)
        return results.take(imagined.kept)

    def _about_all(self, imagined: _Imagined) -> _Terms:
        found = self._posteriors(imagined)
        low, high = found.log_likelihood - found.high, found.log_likelihood - found.low
        return _Terms(low, high, self._controls(found), _shared_error(found))

    def _about_held(self, imagined: _Imagined) -> _Terms:
        """The log of the posterior's density over the prior's, at the true held values."""
        knowledge, truth = self.knowledge, imagined.truth
        whole, held = self._posteriors(imagined), truth[:, knowledge.held]
        part = self._integrator("held", is_held=True)(imagined.results, truth, len(truth))
        low, high = self._log_marginals(imagined)
        # The same ratio for two Gaussians follows it closely.
        after = np.asarray(np.linalg.pinv(whole.covariance, hermitian=True, rtol=1e-13), float)
        offsets = (held - whole.mean)[:, None]
        distance = np.sum(after * (offsets.mT * offsets - whole.covariance), axis=(1, 2))
        controls = [whole.is_even * distance, *self._controls(whole), part.is_even * part.excess]
        bounds = part.low - high - whole.high, part.high - low - whole.low
        return _Terms(*bounds, controls, _shared_error(whole))

    def _log_marginals(self, imagined: _Imagined) -> tuple[Floats, Floats]:
        """Bounds on the log density of the held values before the plan. All plans share them."""
        knowledge = self.knowledge
        if knowledge.is_standard_normal:
            return (knowledge.log_density(imagined.truth[:, knowledge.held]),) * 2
        key = "marginals", knowledge.chosen, self._effort.rough
        integrator = Integrator(
            knowledge, subseed(knowledge.seed, 2), True, rough=self._effort.rough
        )
        integrator, known = self._memo.setdefault(key, (integrator, {}))
        if imagined.number not in known:
            truth, integrator.work = knowledge.z[knowledge.picks(*imagined.span)], 0
            found = integrator(Results([], knowledge.factor), truth, len(truth))
            known[imagined.number] = found.low, found.high, integrator.work
        low, high, work = known[imagined.number]
        self._integrator("held", is_held=True).work += work
        return low[imagined.kept], high[imagined.kept]

    def _about_predictions(self, imagined: _Imagined) -> _Terms:
        truth, count = imagined.truth, len(imagined.truth)
        wanted = self._predictions(imagined)
        alone, both = self._posteriors(imagined), imagined.results + wanted
        other = self._integrator("predictions")(wanted, truth, count)
        joint = self._integrator("joint")(both, truth, count)
        controls = [each for found in (alone, other, joint) for each in self._controls(found)]
        bounds = joint.low - alone.high - other.high, joint.high - alone.low - other.low
        error = _shared_error(alone) + _shared_error(other) - _shared_error(joint)
        return _Terms(*bounds, controls, abs(error))

    def _about_values(self, imagined: _Imagined) -> _Terms:
        """The KL divergence of the target's values, from draws of each result's posterior."""
        target, knowledge = self._aim.target, self.knowledge
        assert target is not None
        draws = _FOR_SHAPES // (
            4 if self._effort.rough else 2 if imagined.results.is_marginal else 1
        )
        found, before = self._posteriors(imagined, draws), target.rows(self._sites)
        after = target.rows(self._sites_at(found.draws.reshape(-1, knowledge.program.dim)))
        self._integrator("whole").work += 400 * len(after)
        distinct = np.unique(before, axis=0)
        if len(distinct) <= MAX_LABELS or np.all(before == np.round(before)):
            labels = np.unique(np.vstack([before, after]), axis=0, return_inverse=True)[1].ravel()
            prior = np.bincount(labels[: len(before)], knowledge.weights, labels.max() + 1)
            rows = zip(
                labels[len(before) :].reshape(found.weights.shape), found.weights, strict=True
            )
            masses = np.array([np.bincount(*row, len(prior)) for row in rows])
            excess = (np.sum(masses > 0, axis=1) - 1) * found.overlap / 2
            value = np.sum(xlogy(masses, masses / np.maximum(prior, 0.5 / len(before))), axis=1)
            value, doubt = value - excess, excess + len(distinct) / len(before)
        elif before.shape[1] > 1:
            raise Unsupported("EIG about several real numbers needs them to be latent sites.")
        else:
            rng = np.random.default_rng(imagined.number)
            scores = Quantiles(before[:, 0], knowledge.weights).scores(after[:, 0], rng)
            scores = scores.reshape(found.weights.shape)
            value, doubt = divergence_from_normal(scores, found.weights)
        doubt += found.high - found.low  # what the draws miss of a posterior
        return _Terms(value - doubt / 2, value + doubt / 2)

    def _controls(self, found: Evidences) -> list[Floats]:
        """At the generating point, less their posterior means: the log-likelihood, and distance."""
        distances = self.knowledge.distances(found.draws)
        mean = np.sum(found.weights * distances, axis=1, where=found.weights > 0)
        return [found.is_even * found.excess, found.is_even * (distances[:, 0] - mean)]

    def _posteriors(self, imagined: _Imagined, draws: int = 64) -> Evidences:
        integrator = self._integrator("whole", draws=draws)
        found = integrator(imagined.results, imagined.truth, len(imagined.truth))
        if not self._by_values:
            white = self.knowledge.moments(found.draws)
            means = np.sum(found.weights[..., None] * white, axis=1)
            self._shifts.append(found.is_even[:, None] * (white[:, 0] - means))
        if self._effort.with_sds and imagined.span[1] <= _FOR_SDS:
            self._spreads = self._spreads[0], integrator.work / imagined.span[1]
            self._spreads[0].add(self._sites_at(found.draws), found.weights, found.overlap)
        return found

    def _integrator(
        self, name: str, knowledge: Knowledge | None = None, is_held: bool = False, draws: int = 64
    ) -> Integrator:
        seed = subseed(self.knowledge.seed, *name.encode())
        new = Integrator(knowledge or self.knowledge, seed, is_held, draws, self._effort.rough)
        return self._integrators.setdefault(name, new)

    def _sites_at(self, points: Floats) -> dict[str, Floats]:
        return sites_at(self.knowledge.program, points, self.knowledge.factor)

    @cached_property
    def _sites(self) -> dict[str, Floats]:
        return self._sites_at(self.knowledge.z)


def sampled_gain(
    posteriors: Sequence[WorldPosterior],
    plan: Plan,
    aim: Aim,
    effort: Effort,
    replicate: int = 0,
) -> tuple[Estimate, Evaluation]:
    """Under one posterior, whose factors' gains add up, or under rivals."""
    if len(posteriors) == 1 and not aim.model_only:
        runs = posteriors[0].sampler.replicate(replicate)
        each = replace(effort, tolerance=effort.tolerance and effort.tolerance / len(runs) ** 0.5)
        trials = [Trial(posteriors[0], run, plan, aim, each) for run in runs]
        found = [total := total_of([trial.estimate() for trial in trials])]
        # A posterior that is hard to sample needs several runs of the sampler.
        while len(found) < _MOST_RUNS and not effort.results and len(posteriors[0].sampler):
            if not total.shared > (effort.tolerance or enough_error(total.value)):
                break
            runs = posteriors[0].sampler.replicate(replicate + len(found))
            found.append(
                total_of([Trial(posteriors[0], r, plan, aim, each).estimate() for r in runs])
            )
            total = total_of(found, [1 / len(found)] * len(found))
        if not effort.with_sds or np.isnan(total.low):
            return total, total.evaluation(effort)
        sd, sd_stderr, sd_now = map(_joined, zip(*(trial.sds() for trial in trials), strict=True))
        return total, replace(total.evaluation(effort), sd=sd, sd_stderr=sd_stderr, sd_now=sd_now)
    shares = softmax([posterior.log_evidence(replicate) for posterior in posteriors])
    likely = [each for each, share in zip(posteriors, shares, strict=True) if share > 1e-5]
    shares, effort = shares[shares > 1e-5], replace(effort, with_sds=False)

    def trials_for(aim: Aim) -> list[Trial]:
        return [Trial(p, p.sampler.replicate(replicate)[0], plan, aim, effort) for p in likely]

    rivals = trials_for(replace(aim, model_only=True))
    parts = [total_of([trial.among(rivals, shares) for trial in rivals], shares)]
    if not aim.model_only and not aim.predict_at:
        parts.append(total_of([trial.estimate() for trial in trials_for(aim)], shares))
    total = total_of(parts)
    return total, total.evaluation(effort)


def _joined(factors: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    if len(factors) == 1:
        return dict(factors[0])
    return {name: np.concatenate([each[name] for each in factors], -1) for name in factors[0]}


def _shared_error(evidences: Evidences) -> float:
    return float(evidences.shared_error.mean())
