"""An inquiry under a simulator, which has no likelihood.

One number's EIG is a difference of entropies. Anything else gets the variational lower bound of
Barber and Agakov, on simulations that its network has not seen, and an upper bound where one can.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Posterior
from boxlab.core.reading import quote
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import Watch
from boxlab.design.eig.draws import gains_of
from boxlab.design.eig.entropies import entropy_difference, has_no_noise
from boxlab.design.eig.linearised import DRAWS as FISHER_DRAWS
from boxlab.design.eig.linearised import Linearised, about_sites
from boxlab.design.eig.precision import Evaluation, InformationGain
from boxlab.design.eig.synthetic import Smoother
from boxlab.design.inquiry import Inquiry
from boxlab.design.stakes import Stakes
from boxlab.errors import ImpossibleObservation, InputError, unknown_name
from boxlab.inference.average import ModelAverage
from boxlab.inference.likelihood_free import DRAWS, SimulatedPosterior
from boxlab.inference.networks import MOST_CORRELATED, ConditionalDensity, ConditionalMean
from boxlab.inference.summaries import Summaries, as_normal
from boxlab.model.loader import decision_in, simulator_of
from boxlab.model.world import World, plain_numbers
from boxlab.progress import report
from boxlab.text import spelled

T = TypeVar("T")

_CALLS = 2**19  # of the simulator for one plan, down to `_FEWEST` draws
_FEWEST = 2048
_FOR_SDS = 512, 64  # results, and draws of each one's posterior


class _Effort(NamedTuple):
    draws: int  # that each give one outcome
    groups: int  # draws that each give `replicates`
    replicates: int


_ROUGH, _FAIR = _Effort(1024, 32, 16), _Effort(4096, 64, 64)
_QUICK, _FULL = _Effort(8192, 128, 64), _Effort(DRAWS, 256, 128)


class SimulatorInquiry(Inquiry):
    """About all latents, those in `about`, or else the model's decision if it has one."""

    noise, most_rounds, most_options = 0.03, 3, 96

    def __init__(
        self, name: str, world: World, space: Space, about: Sequence[str], seed: int
    ) -> None:
        simulator = simulator_of(world)
        assert simulator is not None
        self.space, self.seed, self.outcomes = space, seed, world.outcomes()
        self._name, self._world, self._simulator, self._about = name, world, simulator, about
        self._told: list[Observation] = []
        self._prior = SimulatedPosterior(simulator, self.outcomes, (), seed)
        self._decision = None if about else decision_in(world)
        self.for_decision = self._decision is not None
        is_all = list(about) == ["all"] and "all" not in self._prior.sites
        self._chosen = () if is_all or set(about) >= set(simulator.prior.latent_names) else about
        for each in self._chosen:
            if each not in self._prior.sites:
                raise unknown_name("latent", each, self._prior.sites)

    @property
    def posterior(self) -> ModelAverage[Posterior]:
        return ModelAverage({self._name: self._estimates.posterior}, np.ones(1))

    @property
    def rows(self) -> int:
        return len(self._told)

    @property
    def measured(self) -> list[Design]:
        return [seen.design for seen in self._told]

    def record(self, design: object, outcome: object) -> Observation:
        parsed = self.space.read(design)
        simulated = self._prior.run(slice(256), parsed, self.seed)
        try:
            y = self._world.read_report(outcome)
            if not np.isfinite(y).all():
                raise InputError("A simulator's outcome must be whole, with no reading lost.")
            is_whole = (simulated == simulated.round()).all(axis=0) & (
                simulated != simulated[0]
            ).any(0)
            if (is_whole & (y != y.round())).any():
                raise InputError("The simulator gives only whole numbers there.")
        except InputError as error:
            raise ImpossibleObservation(
                f"Impossible observation {quote(outcome)} at {spelled(parsed)}. {error}"
            ) from None
        told = plain_numbers(y, self.outcomes)
        self._told.append(Observation(parsed, told, self.space.inputs(parsed), tuple(y.tolist())))
        vars(self).pop("_estimates", None)
        return self._told[-1]

    def anew(self) -> Self:
        return type(self)(self._name, self._world, self.space, self._about, self.seed)

    def score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design] = ()) -> Floats:
        estimates = self._estimates
        if given or (rough and not estimates.has_entropies):
            return np.outer(estimates.linearised_gains(designs, given), [1, 0.2])
        found = [estimates.alone(design, _ROUGH if rough else _FAIR) for design in designs]
        return np.array([(each.eig, each.stderr) for each in found])

    def gain(
        self, designs: Sequence[Design], tolerance: float | None, watch: Watch | None = None
    ) -> InformationGain:
        return gains_of(lambda d: self._estimates.alone(d, self._effort(tolerance)), designs, watch)

    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        return self._estimates.together(plan, self._effort(tolerance))

    def compare(self, plans: Sequence[Sequence[Design]], rough: bool = True) -> Floats:
        found = [self._estimates.learned(plan, _FAIR if rough else _FULL, False) for plan in plans]
        return np.array([(each.eig, each.stderr) for each in found])

    def cost(self, design: Design) -> float | None:
        return self._world.cost(design)

    def hints(self) -> Iterable[Floats]:
        return self._estimates.posterior.sites.values()

    def notes(self) -> list[str]:
        estimates = self._estimates
        several = "a variational lower bound, on held-out simulations, unless an upper one meets it"
        if estimates.stakes:
            notes = ["A decision is learned from simulations, and valued on others."]
        elif estimates.has_entropies:
            notes = ["A design's EIG is a difference of entropies, from repeated simulations."]
            notes.append(f"That of a plan is {several}.")
        else:
            notes = [f"EIG is {several}."]
        if self._told:
            notes.append("The posterior is by sequential neural posterior estimation.")
        stated = " ".join(["The model is a simulator, with no likelihood.", *notes])
        return [stated, *([estimates.stakes.note()] if estimates.stakes else [])]

    def _effort(self, tolerance: float | None) -> _Effort:
        return _QUICK if tolerance and tolerance >= 0.025 and not self.for_decision else _FULL

    @cached_property
    def _estimates(self) -> "_Estimates":
        posterior, stakes = self._prior, None
        if self._told:
            posterior = SimulatedPosterior(self._simulator, self.outcomes, self._told, self.seed)
        if self._decision:
            stakes = Stakes(self._decision, posterior.z, posterior.sites, np.ones(DRAWS))
        return _Estimates(posterior, self._chosen, stakes)


class _Estimates:
    """Under one posterior. Designs share their random numbers, so that differences are steady."""

    def __init__(
        self, posterior: SimulatedPosterior, chosen: Sequence[str], stakes: Stakes | None
    ) -> None:
        self.posterior, self.stakes, self._chosen = posterior, stakes, chosen
        self._seed, prior = posterior.seed, posterior.simulator.prior
        self._is_scalar = len(posterior.data.outcomes) == 1
        # The coordinates that fix the chosen sites and nothing else, if there are such.
        are_roots = all(name in prior.latent_names and not prior.parents[name] for name in chosen)
        self._held = prior.coordinates_of(chosen or prior.latent_names) if are_roots else None
        self._can_redraw = are_roots and prior.is_standard_normal and not len(posterior.data)
        self.has_entropies = self._is_scalar and not stakes and (not chosen or self._can_redraw)
        self._known: dict[object, Any] = {}
        self._smoother = cache(lambda count: Smoother(posterior.z[:count]))
        self._neg_log_prior = lru_cache(4)(self._neg_log_prior_of)

    def alone(self, design: Design, effort: _Effort) -> Evaluation:
        def estimate() -> Evaluation:
            if self.has_entropies:
                return self._with_error(Evaluation(*self._by_entropies(design, effort)))
            return self.learned([design], effort, False)

        return self._once(("alone", repr(design), effort), estimate)

    def together(self, plan: Sequence[Design], effort: _Effort) -> Evaluation:
        found = self.learned(plan, effort, True)
        if len(plan) == 1 and self.has_entropies:
            exact = self.alone(plan[0], effort)
            return replace(found, eig=exact.eig, stderr=exact.stderr, bounds=None)
        return found

    def linearised_gains(self, designs: Sequence[Design], given: Sequence[Design]) -> Floats:
        count, linearised = _FEWEST, self._linearised

        def information(design: Design) -> Floats:
            def estimate() -> Floats:
                outcomes = self.posterior.run(slice(count), design, self._seed)
                return self._smoother(count).information(outcomes)

            return self._once(("information", repr(design)), estimate)

        added = np.array(list(map(information, designs)))
        totals = sum(map(information, given)) + np.r_[0 * added[:1], added]
        stakes = self.stakes
        gains = stakes.linearised_value(linearised, totals) if stakes else linearised.gain(totals)
        return np.asarray(gains[1:] - gains[0])

    def _once(self, key: object, compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        found: T = self._known[key]
        return found

    @cached_property
    def _target(self) -> Floats:
        """What EIG is about, as continuous numbers."""
        z, sites = self.posterior.z, self.posterior.sites
        if self._held is not None:
            return z[:, self._held]
        values = np.hstack([sites[name].reshape(DRAWS, -1) for name in self._chosen])
        return as_normal(values.astype(float), np.random.default_rng(self._seed))

    @cached_property
    def _linearised(self) -> Linearised:
        z = self.posterior.z
        slopes = {"": self._smoother(_FEWEST).fit(self._target[:_FEWEST])[1]}
        whole = Linearised(z[:FISHER_DRAWS], np.linalg.inv(np.atleast_2d(np.cov(z.T))), slopes)
        return about_sites(whole, ("",)) if self._chosen else whole

    def _by_entropies(self, design: Design, effort: _Effort) -> tuple[float, float]:
        posterior, count = self.posterior, min(effort.draws, DRAWS // 2)
        outcomes, rng = (
            posterior.run(slice(count), design, self._seed),
            np.random.default_rng(self._seed),
        )
        controls = np.empty((effort.groups, 0))
        if effort != _ROUGH:  # what a draw's entropy follows
            mean, _, variance, _ = self._smoother(_FEWEST).moments(outcomes[:_FEWEST])
            target = self._target[:_FEWEST, : effort.groups // 64]
            controls = np.tanh(np.hstack([mean, variance - 1, target]) / 3)
            controls = np.hstack([controls, controls**2])
            controls = (controls - controls.mean(axis=0))[: effort.groups]
        draws, seed = np.repeat(np.arange(effort.groups), effort.replicates), subseed(self._seed, 2)
        if self._chosen:
            z = rng.normal(size=(len(draws), posterior.z.shape[1]))
            z[:, self._held] = posterior.z[draws][:, self._held]
            repeated = posterior.simulator.run(posterior.simulator.sites_at(z)[0], design, seed)
        else:
            repeated = posterior.run(draws, design, seed)
        repeated = repeated.reshape(effort.groups, -1)
        if has_no_noise(outcomes[:, 0], repeated):
            raise self._deterministic(design)
        value, stderr = entropy_difference(outcomes[:, 0], repeated, controls, rng)
        return max(value, 0.0), stderr

    def learned(self, plan: Sequence[Design], effort: _Effort, with_sds: bool) -> Evaluation:
        """Half of the draws fit a network, and the others score it."""
        posterior, counts = self.posterior, Counter(map(repr, plan))
        count = int(np.clip(2 ** int(np.log2(_CALLS / len(plan))), _FEWEST, effort.draws))
        designs, half, tables = {repr(design): design for design in plan}, count // 2, []
        for place, (name, design) in enumerate(sorted(designs.items())):
            if len(plan) > 1:
                report(f"Simulating setting {place + 1} of {len(designs)}")
            if not (self.stakes or self._chosen):
                self._require_noise(design)
            seeds = (subseed(self._seed, 3, place, again) for again in range(counts[name]))
            tables.append(np.stack([posterior.run(slice(count), design, s) for s in seeds], axis=1))
        x = Summaries(posterior.z[:half], [table[:half] for table in tables])(tables)
        density = cache(lambda: ConditionalDensity(x[:half], posterior.z[:half], self._seed))
        if self.stakes:
            found = self._value_of_choosing(self.stakes, x, len(plan) == 1 and self._is_scalar)
        else:
            target = self._target[:count]
            own = (
                ConditionalDensity(x[:half], target[:half], self._seed)
                if self._chosen
                else density()
            )
            terms = own.log_density(x[half:], target[half:]) + self._neg_log_prior(count)
            low = max(float(terms.mean()), 0.0), float(terms.std() / len(terms) ** 0.5)
            can_bound = self._is_scalar and len(plan) <= MOST_CORRELATED and not self._chosen
            settings = [(design, counts[name]) for name, design in designs.items()]
            high = self._upper(settings, tables, effort) if can_bound else (np.inf, 0.0)
            found = _between(low, high)
        found = self._with_error(found)
        return self._with_sds(found, density(), x[half:]) if with_sds else found

    def _neg_log_prior_of(self, count: int) -> Floats:
        """Minus the log density of the target, at the later half of so many draws."""
        target = self._target
        if self._can_redraw or (self._held is None and target.shape[1] == 1):  # it is normal
            return np.asarray(np.sum(target[count // 2 : count] ** 2 + np.log(2 * np.pi), 1) / 2)
        others, none = np.delete(target, slice(count // 2, count), axis=0), np.zeros((DRAWS, 0))
        density = ConditionalDensity(none[: len(others)], others, self._seed)
        return -density.log_density(none[: count // 2], target[count // 2 : count])

    def _upper(
        self, settings: Sequence[tuple[Design, int]], tables: Sequence[Floats], effort: _Effort
    ) -> tuple[float, float]:
        """The runs' own gains, less a lower bound on what their outcomes tell of each other."""
        each = [(self.alone(design, effort), count) for design, count in settings]
        scores = as_normal(np.hstack(tables)[..., 0], np.random.default_rng(self._seed))
        half, none = len(scores) // 2, np.zeros((len(scores) // 2, 0))
        terms = ConditionalDensity(none, scores[:half], self._seed).log_density(none, scores[half:])
        terms += np.sum(scores[half:] ** 2 + np.log(2 * np.pi), axis=1) / 2
        total, error = np.sum([(count * own.eig, count * own.stderr) for own, count in each], 0)
        return float(total - terms.mean()), float(np.hypot(error, terms.std() / half**0.5))

    def _value_of_choosing(self, stakes: Stakes, x: Floats, is_known: bool) -> Evaluation:
        """Each half's decisions are made by what the other half taught, so chance cannot help."""
        advantages, gains = stakes.advantages[: len(x)], []
        halves = slice(len(x) // 2), slice(len(x) // 2, None)
        for fitted, scored in halves, halves[::-1]:
            chosen = ConditionalMean(x[fitted], advantages[fitted], self._seed)(x[scored]).argmax(1)
            gains.append(advantages[scored][np.arange(len(chosen)), chosen])
        terms = np.concatenate(gains)
        value, stderr = max(float(terms.mean()), 0.0), float(terms.std() / len(terms) ** 0.5)
        bounds = max(value - 2 * stderr, 0.0), max(stakes.perfect, value) + 2 * stderr
        stderr = float(np.hypot(stderr, 0.002 * stakes.perfect))  # for the network's wrong choices
        return Evaluation(value, stderr, None if is_known else bounds)

    def _with_error(self, found: Evaluation) -> Evaluation:
        """With that of the posterior's width, which a gain follows less the smaller it is."""
        if self.stakes:
            error = 3 * self.posterior.error * found.eig
        else:
            size = self._target.shape[1]
            error = float(self.posterior.error * size**0.5 * -np.expm1(-2 * found.eig / size))
        bounds = found.bounds and (max(found.bounds[0] - 2 * error, 0), found.bounds[1] + 2 * error)
        return replace(found, stderr=float(np.hypot(found.stderr, error)), bounds=bounds)

    def _with_sds(self, found: Evaluation, density: ConditionalDensity, x: Floats) -> Evaluation:
        (results, draws), rng = _FOR_SDS, np.random.default_rng(self._seed)
        z = np.vstack([mixture.sample(draws, rng) for mixture in density.at(x[:results])])
        sds: Mapping[str, Floats] = {
            # The mean of a sample's sd falls short by this factor.
            name: values.reshape(results, draws, *values.shape[1:]).std(1, ddof=1)
            * (1 + 0.25 / draws)
            for name, values in self.posterior.simulator.sites_at(z)[0].items()
        }
        sd = {name: each.mean(axis=0) for name, each in sds.items()}
        share = np.hypot(0.02, self.posterior.error)  # the network's own error
        errors = {n: np.hypot(each.std(0) / results**0.5, share * sd[n]) for n, each in sds.items()}
        now = {name: values.std(axis=0) for name, values in self.posterior.sites.items()}
        return replace(found, sd=sd, sd_stderr=errors, sd_now=now)

    def _require_noise(self, design: Design) -> None:
        outcomes = self.posterior.run(np.repeat(np.arange(64), 4), design, self._seed)
        for column in outcomes.T.reshape(-1, 64, 4):
            if has_no_noise(column[:, 0], column):
                raise self._deterministic(design)

    def _deterministic(self, design: Design) -> InputError:
        return self.posterior.simulator.source.fault(
            f"At {spelled(design)} the simulator gives the same real number whenever the latents "
            "are the same. It is deterministic, so its information is infinite. Add the noise of "
            "measurement."
        )


def _between(low: tuple[float, float], high: tuple[float, float]) -> Evaluation:
    """From each bound's estimate and standard error. Where they meet, the value is known."""
    gap, slack = high[0] - low[0], 0.04 + 0.02 * low[0]
    if gap < slack + 2 * np.hypot(low[1], high[1]) and high[1] < 2 * slack:
        shift = max(gap, 0) * min(0.5, low[1] / high[1])
        return Evaluation(low[0] + shift, float(np.hypot(low[1], (max(gap, 0) + high[1]) / 2)))
    bounds = max(low[0] - 2 * low[1], 0), max(high[0], low[0]) + 2 * high[1]
    return Evaluation(low[0], float(np.hypot(low[1], slack / 4)), bounds)
