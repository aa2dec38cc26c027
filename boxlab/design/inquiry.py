"""What a planner asks of a posterior, and how the particles of one or several worlds answer."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import rankdata

from boxlab.core.data import Column, Floats
from boxlab.core.posterior import Posterior
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import Belief, Watch, precise_gain
from boxlab.design.eig.discrimination import model_information
from boxlab.design.eig.estimators import in_chunks, resolution_of, structure_of
from boxlab.design.eig.linearised import Linearised, about_outcomes, about_sites, linearise
from boxlab.design.eig.precision import Evaluation, InformationGain, combine, stratified_mean
from boxlab.errors import ImpossibleObservation, InputError, Unsupported, unknown_name
from boxlab.inference.average import ModelAverage
from boxlab.model.program import Program
from boxlab.model.world import Target, World, program_of

_FUTURES, _ROUGH_FUTURES = 24, 6  # imagined outcomes that an expectation is taken over
_WEIGHED = 4  # replicates whose evidence gives the models' probabilities

MAX_PREDICTIONS = 50


class Inquiry(ABC):
    """A posterior that takes further rows, and the EIG about what the scientist wants to know."""

    space: Space
    outcomes: tuple[Column, ...]
    seed: int
    noise = 0.0  # these two are as `search` takes them
    most_rounds: int | None = None
    # If set, a batch is chosen among so many designs, since scoring one again costs little.
    most_options: int | None = None

    @property
    @abstractmethod
    def posterior(self) -> ModelAverage[Posterior]:
        """Of the models that are still possible."""

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @property
    @abstractmethod
    def measured(self) -> list[Design]:
        """The design of each row."""

    @abstractmethod
    def record(self, design: object, outcome: object) -> Observation:
        """Add a measurement. An impossible one raises, and changes nothing."""

    @abstractmethod
    def anew(self) -> Self:
        """As it was before anything was recorded."""

    @abstractmethod
    def score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design] = ()) -> Floats:
        """What each design adds to those in `given`, from one pass: rows of EIG and its error."""

    @abstractmethod
    def gain(
        self, designs: Sequence[Design], tolerance: float | None, watch: Watch | None = None
    ) -> InformationGain:
        """Each design's EIG, as it is reported. `watch` is shown each pass."""

    @abstractmethod
    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        """Of these runs together."""

    def linearised(self) -> Linearised | None:
        """A smooth stand-in for `score`, where the model has one."""
        return None

    def units(self, plan: Sequence[Design]) -> tuple[Program, Floats]:
        """As `WorldPosterior.units`, where there is a `linearised`."""
        raise NotImplementedError

    def each_alone(self, designs: Sequence[Design]) -> tuple[Program, Floats]:
        """As `WorldPosterior.each_alone`, where there is a `linearised`."""
        raise NotImplementedError

    def eig(self, designs: object, tolerance: float | None) -> InformationGain:
        """`gain`, of designs as a user gives them."""
        return self.gain(self.space.read_all(designs), tolerance)

    @property
    def informative(self) -> Space:
        """`space`, without the designs whose outcomes are fixed and known."""
        return self.space

    @property
    def searched(self) -> Space:
        """The part of `space` in which a new experiment may differ."""
        return self.space

    @property
    def is_slow(self) -> bool:
        return True

    def cost(self, design: Design) -> float | None:
        return None

    def hints(self) -> Iterable[Floats]:
        """Draws that may be good designs, if they are shaped like them."""
        return ()

    def notes(self) -> list[str]:
        return []


@dataclass(frozen=True)
class Aim:
    """What EIG is about. By default: all latents, and the model if there are several."""

    target: Target | None = None
    model_only: bool = False
    predict_at: Sequence[Design] = ()


class WorldInquiry(Inquiry):
    """The worlds that are still possible, by name. They were equally likely before any data."""

    def __init__(self, worlds: Mapping[str, World], space: Space, aim: Aim, seed: int) -> None:
        self.space, self.aim, self.seed, self._worlds = space, aim, seed, worlds
        self.beliefs = {
            name: Belief(world, space, seed + place)
            for place, (name, world) in enumerate(worlds.items())
        }
        self.outcomes = self.first.world.outcomes()
        self._given: list[Design] = []
        self._futures: dict[object, list[WorldInquiry]] = {}

    @property
    def posterior(self) -> ModelAverage[Posterior]:
        if len(self.beliefs) == 1:
            return ModelAverage(self.beliefs, np.ones(1))
        evidences = logsumexp([self.log_evidences(r) for r in range(_WEIGHED)], axis=0)
        return ModelAverage(self.beliefs, softmax(evidences))

    @property
    def rows(self) -> int:
        return len(self.first.observations)

    @property
    def measured(self) -> list[Design]:
        return [seen.design for seen in self.first.observations]

    @property
    def is_slow(self) -> bool:
        return structure_of(self.first.sampler.program).method == "nested"

    @property
    def informative(self) -> Space:
        known = self.first.known
        return self.space.without(self.measured) if known else self.space

    @property
    def first(self) -> Belief:
        return next(iter(self.beliefs.values()))

    @property
    def is_plain(self) -> bool:
        """Whether EIG is about all the latents of one model, and a function of the inputs alone."""
        return len(self.beliefs) == 1 and self.aim == Aim() and not self.first.known

    def record(self, design: object, outcome: object) -> Observation:
        """A model that cannot give the outcome drops out. If none can, nothing changes."""
        observations, refusals = {}, []
        for name, belief in self.beliefs.items():
            try:
                observations[name] = belief.record(design, outcome)
            except ImpossibleObservation as refusal:
                refusals.append(refusal)
            except BaseException:  # such as Ctrl-C, after which the rivals must have the same rows
                for done in observations:
                    self.beliefs[done] = _without_last(self.beliefs[done])
                raise
        if not observations:
            raise refusals[0]
        self.beliefs, self._futures = {name: self.beliefs[name] for name in observations}, {}
        return next(iter(observations.values()))

    def anew(self) -> Self:
        return type(self)(self._worlds, self.space, self.aim, self.seed)

    def cost(self, design: Design) -> float | None:
        return next(iter(self._worlds.values())).cost(design)

    def hints(self) -> Iterable[Floats]:
        return self.first.sampler.draws().values()

    def log_evidences(self, replicate: int) -> Floats:
        return np.array([belief.log_evidence(replicate) for belief in self.beliefs.values()])

    def score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design] = ()) -> Floats:
        return self.estimate(designs, 0, rough, given)

    def gain(
        self,
        designs: Sequence[Design],
        tolerance: float | None,
        watch: Watch | None = None,
        given: Sequence[Design] = (),
    ) -> InformationGain:
        if self.is_plain and not given:
            return self.first.gain_at(
                np.array(list(map(self.space.inputs, designs))), tolerance, watch
            )
        # Each replicate of an expectation over futures is itself dozens of posteriors.
        replicates = range(6 if given or self.aim.predict_at else 16)
        estimate = partial(self.estimate, given=given)
        return precise_gain(estimate, designs, replicates, 1, tolerance, watch)

    def eig(self, designs: object, tolerance: float | None) -> InformationGain:
        if self.is_plain:  # an array of designs then needs no reading one by one
            return self.first.gain_at(self.space.read_inputs(designs), tolerance)
        return super().eig(designs, tolerance)

    def linearised(self) -> Linearised | None:
        first, target = self.first, self.aim.target
        program, (run, *others) = first.sampler.program, first.sampler.replicate(0)
        is_smooth = not program.discrete_latents and not first.world.fixed_outcomes
        if others or len(self.beliefs) > 1 or self.aim.model_only or not is_smooth:
            return None
        if "linearised" not in run.memo:
            run.memo["linearised"] = linearise(program, run.particles, 0, not len(first.sampler))
        whole: Linearised = run.memo["linearised"]
        if self.aim.predict_at:
            return about_outcomes(whole, *first.each_alone(self.aim.predict_at))
        if target is None:
            return whole
        return about_sites(whole, target.reveals) if target.reveals else None

    def units(self, plan: Sequence[Design]) -> tuple[Program, Floats]:
        return self.first.units(plan)

    def each_alone(self, designs: Sequence[Design]) -> tuple[Program, Floats]:
        return self.first.each_alone(designs)

    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        """By the chain rule."""
        members = plan
        terms = [self.gain([d], tolerance, given=members[:i]) for i, d in enumerate(members)]
        stderr = np.linalg.norm([term.stderr[0] for term in terms])
        return Evaluation(float(sum(term.value[0] for term in terms)), float(stderr))

    def estimate(
        self, designs: Sequence[Design], replicate: int, rough: bool, given: Sequence[Design] = ()
    ) -> Floats:
        """Rows as `particle_eig` gives them: what each design adds to those in `given`."""
        if list(given) != self._given:  # each set of futures is dozens of posteriors
            self._given, self._futures = list(given), {}
        if given:
            futures = self._imagine(given, replicate, _ROUGH_FUTURES if rough else _FUTURES)
            return _expected(futures, lambda future: future.estimate(designs, replicate, rough))
        rows = self._direct(designs, replicate, rough)
        if not self.aim.predict_at:
            return rows
        # I(y; y*) = I(latents; y) - I(latents; y | y*), since the latents are all that links them.
        count = max(2, (_ROUGH_FUTURES if rough else _FUTURES) // len(self.aim.predict_at))
        left = np.array(
            [
                _expected(
                    self._imagine([where], replicate, count),
                    lambda future: future._direct(designs, replicate, rough),
                )
                for where in self.aim.predict_at
            ]
        )
        mean = left.mean(axis=0)
        mean[:, 1] = np.linalg.norm(left[..., 1], axis=0) / len(left)
        return combine(rows, mean, sign=-1)

    def _direct(self, designs: Sequence[Design], replicate: int, rough: bool) -> Floats:
        if len(self.beliefs) == 1:
            if self.aim.model_only:
                return np.zeros((len(designs), 4))
            return self.first.estimate(designs, replicate, rough, self.aim.target)
        probabilities = softmax(self.log_evidences(replicate))
        runs = [belief.sampler.replicate(replicate)[0] for belief in self.beliefs.values()]
        compiled = partial(
            model_information,
            tuple(run.program for run in runs),
            resolution_of(self.first.sampler, rough),
            runs[0].key,
            tuple(run.particles for run in runs),
            probabilities,
        )
        rows = in_chunks(compiled, np.array([self.first.space.inputs(d) for d in designs]))
        if not self.aim.model_only:
            for probability, belief in zip(probabilities, self.beliefs.values(), strict=True):
                rows = combine(rows, probability * belief.estimate(designs, replicate, rough))
        return rows

    def _imagine(
        self, designs: Sequence[Design], replicate: int, count: int
    ) -> list["WorldInquiry"]:
        """This inquiry after `count` sets of outcomes at `designs`, from low outcomes to high."""
        space = self.first.space
        key = tuple(map(space.format, designs)), replicate, count
        if key not in self._futures:
            rng = np.random.default_rng(subseed(self.first.seed, replicate, *str(key).encode()))
            outcomes = self._simulate(designs, replicate, rng)
            order = np.argsort(rankdata(outcomes.reshape(len(outcomes), -1), axis=0).sum(axis=1))
            picks = ((np.arange(count) + rng.random(count)) / count * len(order)).astype(int)
            chosen = outcomes[order[picks]]
            distinct = {row.tobytes(): row for row in chosen}
            futures = {name: self._after(designs, row, replicate) for name, row in distinct.items()}
            self._futures[key] = [futures[row.tobytes()] for row in chosen]
        return self._futures[key]

    def _simulate(
        self, designs: Sequence[Design], replicate: int, rng: np.random.Generator
    ) -> Floats:
        """Shaped (draws, designs, outcomes). One draw of the latents gives all of a row."""
        shares = softmax(self.log_evidences(replicate))
        parts = []
        for share, belief in zip(shares, self.beliefs.values(), strict=True):
            runs = belief.sampler.replicate(replicate)
            columns = [
                np.hstack(
                    [
                        run.simulate(np.array(belief.space.inputs(design)), stream)[run.resampled]
                        for run in runs
                    ]
                )
                for stream, design in enumerate(designs, start=int(rng.integers(2**30)))
            ]
            drawn = np.stack(columns, axis=1)
            drawn = drawn[np.isfinite(drawn).all(axis=(1, 2))]
            parts.append(rng.permutation(drawn)[: round(share * len(drawn))])
        return np.concatenate(parts)

    def _after(self, designs: Sequence[Design], outcomes: Floats, replicate: int) -> "WorldInquiry":
        beliefs = {}
        for name, belief in self.beliefs.items():
            twin = belief.branch(replicate)
            for design, outcome in zip(designs, outcomes, strict=True):
                if twin.space.format(design) not in twin.known:
                    twin.observe(
                        Observation(design, None, twin.space.inputs(design), tuple(outcome))
                    )
            with suppress(ImpossibleObservation):
                twin.sampler.replicate(replicate)
                beliefs[name] = twin
        if not beliefs:
            raise InputError(
                "An experiment is too informative to plan beyond. Raise num_particles."
            )
        future = copy.copy(self)
        future.beliefs, future._given, future._futures = beliefs, [], {}
        return future


def _without_last(belief: Belief) -> Belief:
    before = belief.prior()
    for observation in belief.observations[:-1]:
        before.observe(observation, check=True)
    return before


def _expected(
    futures: Sequence[WorldInquiry], estimate: Callable[[WorldInquiry], Floats]
) -> Floats:
    distinct = {id(future): future for future in futures}
    estimates = {key: estimate(future) for key, future in distinct.items()}
    rows = np.stack([estimates[id(future)] for future in futures], axis=1)
    mean = stratified_mean(rows)
    # The futures share their particles, so this part of the error does not average out.
    mean[:, 1] = np.hypot(mean[:, 1], rows[..., 1].mean(axis=1))
    return mean


def aim_of(worlds: Mapping[str, World], about: Sequence[str], predict_at: Sequence[Design]) -> Aim:
    if len(worlds) > 1:
        _require_comparable(worlds)
    if predict_at:
        if about:
            raise InputError("Ask about latents or about predictions, not both.")
        if len(predict_at) > MAX_PREDICTIONS:
            raise InputError(f"Predictions can be at no more than {MAX_PREDICTIONS} inputs.")
        return Aim(predict_at=predict_at)
    if len(worlds) > 1:
        if list(about) not in ([], ["model"], ["all"]):
            raise InputError("With several models, EIG is about 'model' or about 'all'.")
        return Aim(model_only=list(about) != ["all"])
    (world,) = worlds.values()
    targets, latents = world.targets(), program_of(world).latent_names
    if not about or (list(about) == ["all"] and "all" not in latents):
        return Aim()
    if len(about) == 1 and about[0] in targets:
        return Aim(targets[about[0]])
    for name in about:
        if name not in latents:
            raise unknown_name("latent", name, [*latents, *(targets if len(about) == 1 else ())])

    def joined(draws: Mapping[str, Floats]) -> Floats:
        return np.hstack([draws[name].reshape(len(draws[name]), -1) for name in about])

    return Aim(Target(", ".join(about), joined, reveals=tuple(about)))


def _require_comparable(worlds: Mapping[str, World]) -> None:
    def signature(world: World) -> tuple[object, object]:
        inputs = [(column.name, column.levels) for column in program_of(world).inputs]
        return inputs, [(column.name, column.kind == "real") for column in world.outcomes()]

    (first_name, first), *others = worlds.items()
    for name, world in others:
        if signature(world)[0] != signature(first)[0]:
            raise InputError(f"{name} and {first_name} must list the same design variables.")
        if signature(world)[1] != signature(first)[1]:
            raise InputError(
                f"{name} and {first_name} must have the same outcomes, both discrete or both "
                "continuous: a probability cannot be weighed against a density."
            )
        for ours, theirs in zip(first.outcomes(), world.outcomes(), strict=True):
            if ours.levels != theirs.levels:
                raise InputError(
                    f"{name} and {first_name} must list the same labels of {ours.name!r}, in the "
                    "same order."
                )
    if any(world.plate or world.fixed_outcomes for world in worlds.values()):
        raise Unsupported("A world with a plate or with fixed outcomes cannot be one of several.")
