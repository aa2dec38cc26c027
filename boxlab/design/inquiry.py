"""What a planner asks of a posterior, and how the particles of one or several worlds answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from boxlab.core.criticism import Criticism
from boxlab.core.data import Column, Floats
from boxlab.core.posterior import Posterior
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import (
    ROUGH,
    STEADY,
    UNRESOLVED,
    Belief,
    Watch,
    added_gains,
    plan_gain,
    precise_gain,
)
from boxlab.design.eig.discrimination import model_information
from boxlab.design.eig.estimators import in_chunks, resolution_of, structure_of
from boxlab.design.eig.linearised import DRAWS, Linearised
from boxlab.design.eig.precision import (
    Evaluation,
    InformationGain,
    check_defined,
    combine,
    is_biased,
    warn_of_bounds,
)
from boxlab.design.eig.sampled import Aim, Effort, Futures, Trial
from boxlab.errors import ImpossibleObservation, InputError, Unsupported, unknown_name
from boxlab.inference.average import ModelAverage
from boxlab.model.program import Program
from boxlab.model.world import Target, World, program_of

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
    most_runs: int | None = None  # in one plan
    has_precision = True  # whether `evaluate` gives standard deviations
    for_decision = False  # if so, gains are in the utility's units, not in nats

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

    def compare(self, plans: Sequence[Sequence[Design]], rough: bool = True) -> Floats:
        """Rows of each plan's gain and its standard error, from one pass, on equal terms."""
        found = (self.evaluate(plan, 0.05) for plan in plans)
        return np.array([(each.eig, each.stderr) for each in found])

    def linearised(self, draws: int = DRAWS) -> Linearised | None:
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
    def criticism(self) -> Criticism | None:
        """If its posterior's was settled when it was fitted."""
        return None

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


class WorldInquiry(Inquiry):
    """The worlds that are still possible, by name. They were equally likely before any data."""

    def __init__(self, worlds: Mapping[str, World], space: Space, aim: Aim, seed: int) -> None:
        self.space, self.aim, self.seed, self._worlds = space, aim, seed, worlds
        self.beliefs = {
            name: Belief(world, space, seed + place)
            for place, (name, world) in enumerate(worlds.items())
        }
        self.outcomes = self.first.world.outcomes()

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
        return len(self.beliefs) == 1 and self.aim == Aim() and self.first.scores_inputs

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
        self.beliefs = {name: self.beliefs[name] for name in observations}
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
        if len(self.beliefs) == 1 and not self.aim.model_only:
            return self.first.score(designs, rough, self.aim, given)
        rows = (
            np.tile(UNRESOLVED, (len(designs), 1)) if given else self._estimate(designs, 0, rough)
        )
        is_lost = is_biased(rows, 0.25 if rough else 0.05) & (rows[:, 3] < 0.999)
        if len(places := np.flatnonzero(is_lost)):
            some, effort = [designs[place] for place in places.tolist()], ROUGH if rough else STEADY
            rows[places, :2] = added_gains(self._beliefs, some, self.aim, given, effort)
        return rows

    def gain(
        self, designs: Sequence[Design], tolerance: float | None, watch: Watch | None = None
    ) -> InformationGain:
        if self.is_plain:
            inputs = np.array(list(map(self.space.inputs, designs)))
            return self.first.gain_at(inputs, tolerance, watch)
        return precise_gain(
            self._beliefs, self._estimate, designs, self.aim, tolerance=tolerance, watch=watch
        )

    def eig(self, designs: object, tolerance: float | None) -> InformationGain:
        if self.is_plain:  # an array of designs then needs no reading one by one
            return self.first.gain_at(self.space.read_inputs(designs), tolerance)
        return super().eig(designs, tolerance)

    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        undefined, found = plan_gain(
            self._beliefs, plan, self.aim, Effort(tolerance, with_sds=True)
        )
        if undefined > 0.999:
            raise InputError("The model's outcome is undefined (NaN or infinite) in this plan.")
        check_defined(np.array([found.eig]), np.array([undefined]))
        if found.bounds:
            warn_of_bounds(found.bounds)
        return found

    def compare(self, plans: Sequence[Sequence[Design]], rough: bool = True) -> Floats:
        effort = Effort(results=256, rough=True) if rough else Effort(results=2048)
        if self.first.sampler.program.cost > 1:
            effort = replace(effort, results=64 if rough else 128)
        found = (plan_gain(self._beliefs, plan, self.aim, effort)[1] for plan in plans)
        return np.array([(each.eig, each.stderr) for each in found])

    def futures(self, plan: Sequence[Design], count: int, draws: int = 64) -> Futures:
        """Of the first model. Results whose outcomes are undefined are left out."""
        run, *others = self.first.sampler.replicate(0)
        if others:
            raise Unsupported("This world splits along a plate, so EIG is about all its latents.")
        return Trial(self.first, run, plan, Aim(), Effort()).futures(count, draws)

    def linearised(self, draws: int = DRAWS) -> Linearised | None:
        is_single = len(self.beliefs) == 1 and not self.aim.model_only
        return self.first.linearised(self.aim, draws) if is_single else None

    def units(self, plan: Sequence[Design]) -> tuple[Program, Floats]:
        return self.first.units(plan, checked=False)

    def each_alone(self, designs: Sequence[Design]) -> tuple[Program, Floats]:
        return self.first.each_alone(designs, checked=False)

    @property
    def _beliefs(self) -> list[Belief]:
        return list(self.beliefs.values())

    def _estimate(self, designs: Sequence[Design], replicate: int, rough: bool) -> Floats:
        """Rows as `particle_eig` gives them."""
        if len(self.beliefs) == 1 and self.aim.model_only:
            return np.zeros((len(designs), 4))
        if self.aim.predict_at or any(each.sampler.program.cost > 1 for each in self._beliefs):
            return np.tile(UNRESOLVED, (len(designs), 1))
        if len(self.beliefs) == 1:
            return self.first.estimate(designs, replicate, rough, self.aim.target)
        probabilities = softmax(self.log_evidences(replicate))
        runs = [belief.sampler.replicate(replicate)[0] for belief in self._beliefs]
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
            for probability, belief in zip(probabilities, self._beliefs, strict=True):
                rows = combine(rows, probability * belief.estimate(designs, replicate, rough))
        return rows


def _without_last(belief: Belief) -> Belief:
    before = belief.prior()
    for observation in belief.observations[:-1]:
        before.observe(observation, check=True)
    return before


def aim_of(worlds: Mapping[str, World], about: Sequence[str], predict_at: Sequence[Design]) -> Aim:
    if len(worlds) > 1:
        _require_comparable(worlds)
    if predict_at:
        if about:
            raise InputError("Ask about latents or about predictions, not both.")
        if len(predict_at) > MAX_PREDICTIONS:
            raise InputError(f"Predictions can be at no more than {MAX_PREDICTIONS} inputs.")
        groups = _groups_of(next(iter(worlds.values())))
        if any(name in design for name in groups for design in predict_at):
            raise Unsupported(f"Predictions are for a new {groups[0]}, so they cannot name one.")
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
        if name in getattr(program_of(world), "local", ()):
            raise InputError(
                f"{name!r} is each experiment's or each group's own, so it is integrated out. Ask "
                f"about a latent that all share: {', '.join(latents)}."
            )
        if name not in latents:
            raise unknown_name("latent", name, [*latents, *(targets if len(about) == 1 else ())])

    def joined(draws: Mapping[str, Floats]) -> Floats:
        return np.hstack([draws[name].reshape(len(draws[name]), -1) for name in about])

    return Aim(Target(", ".join(about), joined, reveals=tuple(about)))


def _groups_of(world: World) -> tuple[str, ...]:
    return world.design_space(np.random.default_rng(0)).groups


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
        if _groups_of(world) != _groups_of(first):
            raise InputError(f"{name} and {first_name} must name the same column in `per_group`.")
        for ours, theirs in zip(first.outcomes(), world.outcomes(), strict=True):
            if ours.levels != theirs.levels:
                raise InputError(
                    f"{name} and {first_name} must list the same labels of {ours.name!r}, in the "
                    "same order."
                )
    if any(world.plate or world.fixed_outcomes for world in worlds.values()):
        raise Unsupported("A world with a plate or with fixed outcomes cannot be one of several.")
