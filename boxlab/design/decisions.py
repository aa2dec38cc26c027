"""Design for a decision, by the expected value of sample information: E max E[u | y] - max E u.

A maximum of noisy means is too high. So each imagined result's decision is also made under other
draws than those that value it, which is too low, and the gap counts in the error.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from scipy.special import ndtr, softmax

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation
from boxlab.design.belief import Watch, plan_gain
from boxlab.design.eig.draws import gains_of
from boxlab.design.eig.nested import Predictive
from boxlab.design.eig.precision import Evaluation, InformationGain
from boxlab.design.eig.sampled import Effort
from boxlab.design.inquiry import Inquiry, WorldInquiry
from boxlab.design.stakes import Stakes
from boxlab.errors import InputError, warn
from boxlab.inference.quadrature import Particles
from boxlab.model.loader import decision_in
from boxlab.model.program import Program, derived_rows
from boxlab.text import spelled

_ROUGH, _PRECISE = 1024, 8192  # particles
_BLOCK = 128  # outcomes in one compiled call, and strata of a single number
_RESULTS = 256  # for each half of the particles, where an outcome is several numbers
_FEWEST, _MOST = 4, 16  # replicates
_SHORT = 4  # runs, up to which a plan is weighed by the particles
_LONG, _SETTLED = 32, 0.05  # and where the decision is this unlikely to be wrong
_FUTURES = 2048
_CONTROL_BIAS = 0.001  # as a share of a value: that of fitting control variates to so few results
_BEYOND = 0.002  # as a share of perfect information: what results beyond all strata may be worth


class _Draws(NamedTuple):
    """Two halves of one replicate's particles, which are independent of each other."""

    particles: Particles
    key: Array
    weights: Floats  # (2, draws)
    advantages: Floats  # (2, draws, decisions)


class DecisionInquiry(WorldInquiry):
    """Of one world, which has a `utility`."""

    for_decision = True
    most_options = 64

    def linearised(self, draws: int = 0) -> None:
        """Its gains would be in nats."""

    def record(self, design: object, outcome: object) -> Observation:
        observation = super().record(design, outcome)
        for derived in ("_stakes", "_draws"):
            vars(self).pop(derived, None)
        return observation

    def score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design] = ()) -> Floats:
        if (len(given) >= _SHORT or self._is_dear) and (linearised := super().linearised()):
            added = linearised.information(*self.each_alone(designs))
            before = linearised.information(*self.units(given)).sum(0) if given else 0 * added[0]
            values = self._stakes.linearised_value(linearised, np.r_[[before], before + added])
            return np.outer(values[1:] - values[0], [1, 0.2])
        size = _ROUGH if rough or given or self._is_dear else _PRECISE
        earlier = self._log_likelihoods(given, 0, size, 1) if given else None
        found = np.array([self._by_particles([d], 0, size, earlier) for d in designs])[..., :2]
        if earlier is not None:
            found -= self._values(self._draws_of(0, size), earlier)[:, :2]
        # Where the particles are too few, the upper estimate is the same for every design.
        values, gaps = found[..., 0].mean(axis=1), np.diff(found).mean(axis=(1, 2))
        return np.column_stack([values, np.hypot(np.ptp(found[..., 0], axis=1), gaps) / 2])

    def gain(
        self, designs: Sequence[Design], tolerance: float | None, watch: Watch | None = None
    ) -> InformationGain:
        return gains_of(lambda design: self._value([design], tolerance), designs, watch)

    def eig(self, designs: object, tolerance: float | None) -> InformationGain:
        return Inquiry.eig(self, designs, tolerance)

    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        sds = plan_gain([self.first], plan, self.aim, Effort(0.05, with_sds=True))[1]
        value = self._value(plan, tolerance)
        return replace(sds, eig=value.eig, stderr=value.stderr, bounds=value.bounds)

    def compare(self, plans: Sequence[Sequence[Design]], rough: bool = True) -> Floats:
        found = [self._value(plan, self._stakes.perfect / 20 if rough else None) for plan in plans]
        return np.array([(each.eig, each.stderr) for each in found])

    def notes(self) -> list[str]:
        return [*super().notes(), self._stakes.note()]

    @property
    def _is_dear(self) -> bool:
        """Whether each density is an integral, so that all particles cannot weigh each result."""
        return self.first.sampler.program.cost > 1

    @cached_property
    def _stakes(self) -> Stakes:
        decision = decision_in(self.first.world)
        parts = [self._thinned(replicate, _PRECISE) for replicate in range(_FEWEST)]
        assert decision is not None
        joined = jax.tree.map(
            lambda *each: np.concatenate(each), *((p.z, self._sites(p), p.weights) for p in parts)
        )
        return Stakes(decision, *joined)

    @cached_property
    def _draws(self) -> dict[tuple[int, int], _Draws]:
        return {}

    def _thinned(self, replicate: int, size: int) -> Particles:
        particles = self.first.sampler.replicate(replicate)[0].particles
        step = max(1, len(particles.z) // size)
        thinned: Particles = jax.tree.map(lambda each: np.asarray(each)[::step], particles)
        return thinned

    def _sites(self, particles: Particles) -> Mapping[str, Any]:
        program = self.first.sampler.program
        sites = particles.latents | derived_rows(program, particles.latents, 0)
        whole = {name: sites[name].astype(int) for name in program.discrete_latents}
        return {name: np.asarray(values) for name, values in (sites | whole).items()}

    def _draws_of(self, replicate: int, size: int) -> _Draws:
        if (replicate, size) not in self._draws:
            particles = self._thinned(replicate, size)
            weights = np.reshape(particles.weights, (2, -1))
            advantages = self._stakes.advantages_at(self._sites(particles), weights.ravel())
            self._draws[replicate, size] = _Draws(
                particles,
                self.first.sampler.replicate(replicate)[0].key,
                weights / weights.sum(axis=1, keepdims=True),
                advantages.reshape(*weights.shape, -1),
            )
        return self._draws[replicate, size]

    def _value(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        if not (perfect := self._stakes.perfect) or not plan:
            return Evaluation(0.0, 0.0)
        found, low, high, stderr = [], 0.0, np.inf, 0.0
        longest = _LONG if self._chance_of_error < _SETTLED else _SHORT
        for replicate in range(_MOST if len(plan) <= longest and not self._is_dear else 0):
            found += list(self._by_particles(plan, replicate, _PRECISE))
            low, high, undefined = np.mean(found, axis=0)
            if undefined > 0.999:
                where = spelled(self.space.named(plan[0]))
                raise InputError(f"The model's outcome is undefined (NaN or infinite) at {where}.")
            stderr = np.array(found)[:, :2].mean(axis=1).std(ddof=1) / len(found) ** 0.5
            aim = tolerance or 0.005 * low + 0.001 * perfect
            if replicate + 1 >= _FEWEST and stderr < max(aim, (high - low) / 4):
                if undefined > 1e-6:
                    warn(f"The model's outcome is undefined for {undefined:.2%} of the posterior.")
                break
        if high - low > 0.02 * low + 0.002 * perfect:
            other = self._by_futures(plan)
            if other[1] - other[0] + 4 * other[2] < high - low + 4 * stderr:
                low, high, stderr = other
        value, gap = max(float(low + high) / 2, 0.0), max(float(high - low), 0.0)
        bounds = max(float(low - 2 * stderr), 0.0), float(high + 2 * stderr)
        error = math.hypot(stderr, gap / 4, self._stakes.grid_error, _CONTROL_BIAS * value)
        error = math.hypot(error, _BEYOND * perfect)
        is_known = gap < 0.1 * value + 0.01 * perfect
        return Evaluation(value, error, None if is_known else bounds)

    def _by_particles(
        self,
        plan: Sequence[Design],
        replicate: int,
        size: int,
        earlier: tuple[Floats, Floats] | None = None,
    ) -> Floats:
        terms, masses = self._log_likelihoods(plan, replicate, size, 0, earlier is None)
        terms = terms if earlier is None else terms + earlier[0]
        return self._values(self._draws_of(replicate, size), (terms, masses))

    def _log_likelihoods(
        self, plan: Sequence[Design], replicate: int, size: int, stream: int, is_all: bool = False
    ) -> tuple[Floats, Floats]:
        """Of each half's results, shaped (2, results, 2, draws), and the results' shares.

        Results are strata, narrow in the tails, where a settled decision would change: of the
        outcome if the plan `is_all` and gives one number, and else of the best rival's advantage.
        """
        draws, (program, rows) = self._draws_of(replicate, size), self.first.units(plan)
        rng, total = np.random.default_rng(subseed(self.seed, replicate)), np.zeros(())
        is_number = is_all and len(rows) == program.outcome_size == program.cost == 1
        particles = draws.particles if is_number else draws.particles._replace(noise=None)
        edges = np.r_[0, ndtr(np.linspace(-3.5, 3.5, (_BLOCK if is_number else _RESULTS) - 1)), 1]
        rivals = np.max(draws.advantages, axis=2, where=draws.advantages != 0, initial=-np.inf)
        marks = edges[:-1] + np.diff(edges) * rng.random((2, len(edges) - 1))
        for place, inputs in enumerate(rows):
            key = jax.random.fold_in(draws.key, 2 * place + stream)
            halves, chosen = np.split(np.asarray(_outcomes(program, key, particles, inputs)), 2), []
            for outcomes, weights, own, rival in zip(
                halves, draws.weights, marks, rivals, strict=True
            ):
                order = np.argsort(outcomes[:, 0] if is_number else rival, kind="stable")
                below = np.cumsum(weights[order])
                chosen.append(outcomes[order[np.searchsorted(below, own * below[-1])]])
            blocks = np.reshape(chosen, (-1, _BLOCK, program.outcome_size))
            total = total + np.array([_terms(program, key, particles, inputs, y) for y in blocks])
        return total.reshape(2, marks.shape[1], 2, -1), np.diff(edges)

    def _values(self, draws: _Draws, results: tuple[Floats, Floats]) -> Floats:
        """For each half: the lower and the upper estimate, and the share that has no outcome."""
        (terms, masses), found = results, []
        with np.errstate(divide="ignore", invalid="ignore"):
            after = np.nan_to_num(softmax(terms + np.log(draws.weights), axis=-1))
        for own in 0, 1:
            weights, advantages = after[own, :, own], draws.advantages[own]
            chosen = (after[own, :, 1 - own] @ draws.advantages[1 - own]).argmax(axis=1)
            shares = masses * weights.any(axis=1)
            controls = _controls(advantages, draws.weights[own])
            means = weights @ advantages
            sides = np.column_stack([means[np.arange(len(means)), chosen], means.max(axis=1)])
            found.append([*_adjusted(sides, weights @ controls, shares)[0], 1 - shares.sum()])
        return np.array(found)

    def _by_futures(self, plan: Sequence[Design]) -> tuple[float, float, float]:
        """From draws round each result's own posterior, which no sharpness exhausts."""
        (sites, weights), stakes = self.futures(plan, _FUTURES), self._stakes
        if len(weights) < _FUTURES / 2:
            raise InputError("The model's outcome is mostly undefined (NaN or infinite) here.")
        sites = {name: values.reshape(-1, *values.shape[2:]) for name, values in sites.items()}
        whole = {n: sites[n].astype(int) for n in self.first.sampler.program.discrete_latents}
        advantages = stakes.advantages_at(sites | whole, weights.ravel()).reshape(
            *weights.shape, -1
        )
        # Any draw may be the true one, by its weight. The choice is then made by all the others.
        parts = weights[..., None] * advantages
        means = parts.sum(axis=1)
        chosen = (means[:, None] - parts).argmax(axis=2)[..., None]
        low = np.take_along_axis(parts, chosen, axis=2).sum(axis=(1, 2))
        sides = np.column_stack([low, means.max(axis=1)])
        control = np.sum(weights * advantages.max(axis=2), axis=1) - stakes.perfect
        (low, high), stderr = _adjusted(
            sides, control[:, None], np.full(len(means), 1 / len(means))
        )
        # Where hardly a result changes the decision their scatter says nothing, so count one more.
        one_more = stakes.perfect / max(self._chance_of_error, 1e-9) / len(means)
        return low, high, math.hypot(stderr, self._perfect_error, min(one_more, stakes.perfect / 2))

    @property
    def _chance_of_error(self) -> float:
        """That the decision which is best now is not the best."""
        draws = self._draws_of(0, _PRECISE)
        return float(np.sum(draws.weights * (draws.advantages.max(axis=2) > 0)) / 2)

    @property
    def _perfect_error(self) -> float:
        parts = [self._draws_of(replicate, _PRECISE) for replicate in range(_FEWEST)]
        each = [np.sum(part.weights * part.advantages.max(axis=2), axis=1) for part in parts]
        return float(np.std(each, ddof=1) / np.sqrt(np.size(each)))


def _controls(advantages: Floats, weights: Floats) -> Floats:
    """The advantages of knowing all and of the chief rival, less their means."""
    rival = np.argmax(weights @ advantages.clip(0))
    both = np.column_stack([advantages.max(axis=1), advantages[:, rival]])
    return np.asarray(both - weights @ both)


def _adjusted(values: Floats, controls: Floats, shares: Floats) -> tuple[Floats, float]:
    """Means by control variates, and their standard error were the results independent."""
    roots = np.sqrt(shares)[:, None]
    columns = roots * np.column_stack(
        [np.ones(len(values)), controls / (np.abs(values).max() or 1)]
    )
    slopes = np.linalg.lstsq(columns, roots * values, rcond=1e-6)[0]
    left = (roots * values - columns @ slopes).mean(axis=1)
    return slopes[0], float(np.sqrt(left @ left / len(left)))


def _predictive(program: Program, key: Array, particles: Particles, inputs: Array) -> Predictive:
    factor = jax.numpy.zeros((), int)
    latents = program.all_latents(particles.z, factor)[0]
    return Predictive(program, key, particles._replace(latents=latents), inputs, factor)


@partial(jax.jit, static_argnames="program")
def _outcomes(program: Program, key: Array, particles: Particles, inputs: Array) -> Array:
    return _predictive(program, key, particles, inputs).draws


@partial(jax.jit, static_argnames="program")
def _terms(program: Program, key: Array, particles: Particles, inputs: Array, y: Array) -> Any:
    return lax.map(_predictive(program, key, particles, inputs).log_likelihoods, y)
