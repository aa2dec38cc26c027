"""A world's posterior, with the EIG that follows from it.

The particles' own estimators are quick and say how biased they may be. Where that is too much,
`sampled_gain` takes over, or in a search the linearised gain.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.eig.contrasts import contrasted_eig, suits_contrasts
from boxlab.design.eig.estimators import particle_eig, structure_of
from boxlab.design.eig.fast import fast_eig, suits_fast_eig
from boxlab.design.eig.linearised import DRAWS, Linearised, about_outcomes, about_sites, linearise
from boxlab.design.eig.precision import (
    Evaluation,
    InformationGain,
    check_tolerance,
    combine,
    converge,
    is_biased,
    is_loose,
)
from boxlab.design.eig.results import is_differentiable
from boxlab.design.eig.sampled import Aim, Effort, Trial, sampled_gain
from boxlab.design.eig.targets import SET_SIZE, TargetView, mean_information
from boxlab.design.search import search
from boxlab.inference.posterior import WorldPosterior
from boxlab.inference.quadrature import Particles
from boxlab.model.world import Target

MAX_REPLICATES = 16
UNRESOLVED = 0.0, 0.0, 1e9, 0.0  # the row of a design that no particle estimator can score
ROUGH, STEADY = (
    Effort(results=128, rough=True, is_hurried=True),
    Effort(results=512, is_hurried=True),
)

_MANY = 12  # designs, from which each gets only the precision that it needs

Watch = Callable[[NDArray[np.intp], Floats], None]  # the places of some designs, and their rows


class Belief(WorldPosterior):
    """What a model-informed agent is handed. It never holds the drawn latents."""

    def gain(
        self,
        designs: Sequence[Design],
        target: str | Target | None = None,
        replicates: Sequence[int] = (),
        at_least: int = 1,
        tolerance: float | None = None,
        watch: Watch | None = None,
    ) -> InformationGain:
        """The EIG of each design, about the target or else about all latents."""
        aim, replicates = self._aim(target), replicates or range(max(MAX_REPLICATES, at_least))
        estimate = partial(self.estimate, target=aim.target)
        return precise_gain([self], estimate, designs, aim, replicates, at_least, tolerance, watch)

    @property
    def scores_inputs(self) -> bool:
        """Whether `gain_at` applies: a design's EIG then depends on its inputs alone."""
        return not self.known and self._suits_particles(rough=False)

    def gain_at(
        self, inputs: Floats, tolerance: float | None = None, watch: Watch | None = None
    ) -> InformationGain:
        """The EIG about all latents at each row of inputs."""
        check_tolerance(tolerance)
        settled = fast_eig(self.sampler, inputs, tolerance)
        if not np.isnan(settled[:, 0]).any():
            return InformationGain(settled[:, 0], settled[:, 1])
        _show_settled(settled, watch)
        # Of the other kinds, a rough estimate would be no better than the fast one was.
        rough = is_loose(tolerance) and not suits_fast_eig(self.sampler.program)

        def estimate(rows: NDArray[np.intp], replicate: int) -> Floats:
            found = particle_eig(self.sampler, inputs[rows], replicate, rough)
            if watch:
                watch(rows, found)
            return found

        def resolve(row: int) -> tuple[float, Evaluation]:
            effort = Effort(tolerance, is_hurried=len(inputs) > _MANY)
            found, evaluation = sampled_gain([self], inputs[row : row + 1], Aim(), effort)
            return found.undefined, evaluation

        replicates = range(MAX_REPLICATES)
        return converge(estimate, resolve, len(inputs), replicates, 1, tolerance, settled)

    def best_design(
        self,
        target: str | None = None,
        effort: int = 1,
        watch: Callable[[Sequence[Design], Floats], None] | None = None,
    ) -> Design:
        """The design in the box with the highest EIG, as replicate 0 sees it.

        `watch` is shown the rough values of all the designs that are tried.
        """

        def score(designs: Sequence[Design], rough: bool) -> Floats:
            values = self.score(designs, rough, self._aim(target))[:, 0]
            if watch and rough:
                watch(designs, values)
            return values

        seed = subseed(self.seed, len(self.observations))
        return search(self.space, score, self.sampler.draws().values(), effort, seed)[0]

    def target_draws(self, name: str, replicate: int = 0) -> Floats:
        target = self.world.target(name)
        if not target.on_outcomes and self.world.plate:
            return target.rows(self.sampler.draws(replicate))
        view = self.view(target, replicate)
        return view.values()[view.run.resampled]

    def view(self, target: Target, replicate: int) -> TargetView:
        return TargetView(target, self.sampler, replicate, self.space, self.known)

    def estimate(
        self,
        designs: Sequence[Design],
        replicate: int,
        rough: bool = False,
        target: Target | None = None,
    ) -> Floats:
        """One replicate's rows, as `particle_eig` gives them."""
        if not self._suits_particles(rough) and not (target and target.on_outcomes):
            return np.tile(UNRESOLVED, (len(designs), 1))
        if target is None or self._is_whole(target):
            inputs = np.array([self.space.inputs(design) for design in designs])
            rows = particle_eig(self.sampler, inputs, replicate, rough)
        else:
            rows = self.view(target, replicate).estimate(designs, rough)
        if self.known:
            rows[[self.space.format(design) in self.known for design in designs]] = 0.0
        return rows

    def score(
        self, designs: Sequence[Design], rough: bool, aim: Aim, given: Sequence[Design] = ()
    ) -> Floats:
        """For a search: rows of what each design adds to those `given`, from a single pass."""
        if given or aim.predict_at:
            rows = self._after_futures(designs, aim, given) if rough else None
            rows = np.tile(UNRESOLVED, (len(designs), 1)) if rows is None else rows
        else:
            rows = self.estimate(designs, 0, rough, aim.target)
        is_whole = self._is_whole(aim.target) and not aim.predict_at
        is_dear = self.sampler.program.cost > 1  # only the figures that are reported are simulated
        is_lost = rows[:, 2] > (0.3 if is_whole else 0.12 + 0.05 * np.abs(rows[:, 0]))
        if not rough:
            is_lost = is_biased(rows, 0.25 if is_whole else 0.05)
        elif is_whole and not given and suits_fast_eig(self.sampler.program):
            return rows  # these estimators have no ceiling
        places = np.flatnonzero(is_lost & (rows[:, 3] < 0.999))
        if not len(places):
            return rows
        some, linearised = (
            [designs[p] for p in places.tolist()],
            self.linearised(aim) if rough or is_dear else None,
        )
        values = (
            self._linearised_gains(linearised, some, given) if linearised else np.zeros(len(some))
        )
        # On a plateau the linearised gain is 0. What the particles resolve is then a floor.
        rows[places, 0] = np.maximum(values, rows[places, 0] * is_whole)
        if not linearised:
            rows[places, :2] = added_gains([self], some, aim, given, ROUGH if rough else STEADY)
        rows[places, 2] = 0.0
        return rows

    def linearised(self, aim: Aim, draws: int = DRAWS) -> Linearised | None:
        program, target = self.sampler.program, aim.target
        if program.num_factors > 1 or program.discrete_latents or self.world.fixed_outcomes:
            return None
        if not is_differentiable(self.each_alone([self.space.example], checked=False)[0]):
            return None
        (run,) = self.sampler.replicate(0)
        if (key := (Linearised, draws)) not in run.memo:
            run.memo[key] = linearise(program, run.particles, not len(self.sampler), draws)
        whole: Linearised = run.memo[key]
        if aim.predict_at:
            return about_outcomes(whole, *self.each_alone(aim.predict_at, checked=False))
        if target is None or self._is_whole(target):
            return whole
        # A model file's target that is a derived site goes by that site's name.
        named = self.world.targets().items()
        derived = [n for n, t in named if t.question == target.question and n in whole.slopes]
        names = target.reveals or tuple(derived[:1])
        return about_sites(whole, names) if names else None

    def _linearised_gains(
        self, linearised: Linearised, designs: Sequence[Design], given: Sequence[Design]
    ) -> Floats:
        def total(plan: Sequence[Design]) -> Floats:
            units = self.units(plan, checked=False)
            return np.asarray(linearised.information(*units).sum(axis=0))

        before = total(given) if given else 0 * linearised.precision
        if given and self.space.groups:  # a design may join a subject of the plan
            after = np.array([total([*given, design]) for design in designs])
        else:
            after = before + linearised.information(*self.each_alone(designs, checked=False))
        return linearised.gain(after) - linearised.gain(before)

    def _after_futures(
        self, designs: Sequence[Design], aim: Aim, given: Sequence[Design]
    ) -> Floats | None:
        """By the chain rule, from particle estimators on imagined posteriors, if they apply."""
        (run, *others), program = self.sampler.replicate(0), self.sampler.program
        is_whole, trial = self._is_whole(aim.target), Trial(self, run, given, aim, ROUGH)
        if others or program.cost > 1 or not (is_whole or trial.knowledge.chosen):
            return None
        inputs = np.array([self.space.inputs(design) for design in designs])
        count = 16 if len(aim.predict_at) < 3 else 64
        key = (
            tuple(map(self.space.format, [*given, *aim.predict_at])),
            len(given),
            trial.knowledge.chosen,
        )
        if run.memo.get("futures", (None,))[0] != key:
            run.memo["futures"] = key, {}
        known = run.memo["futures"][1]

        def within(name: str, trial: Trial, is_held: bool = False) -> Floats:
            if name not in known:
                futures = trial.futures(count, SET_SIZE, is_held)
                latents = {name: futures.sites[name] for name in program.latent_names}
                parts: Any = futures.weights[..., None], latents, futures.weights
                known[name] = Particles(*parts)
            if not len(known[name].weights):
                return np.tile(UNRESOLVED, (len(designs), 1))
            return mean_information(run, known[name], inputs)

        if given:
            rows = within("all", Trial(self, run, given, replace(aim, predict_at=()), ROUGH))
        else:
            rows = particle_eig(self.sampler, inputs, 0, True)
        if aim.predict_at or not is_whole:
            rows = combine(rows, within("rest", trial, not aim.predict_at), sign=-1)
        if self.world.fixed_outcomes:
            spent = {*self.known, *map(self.space.format, given)}
            rows[[self.space.format(design) in spent for design in designs]] = 0.0
        return rows

    def contrasted(
        self, designs: Sequence[Design], aim: Aim, replicate: int, tolerance: float | None
    ) -> Floats | None:
        """Rows of value and error from the quick pass for several readings, if that applies."""
        target, program = aim.target, self.sampler.program
        if len(designs) <= _MANY or aim != Aim(target) or self.world.fixed_outcomes:
            return None
        if (target and (target.on_outcomes or not target.reveals)) or not suits_contrasts(program):
            return None
        chosen = () if target is None or self._is_whole(target) else target.reveals
        if not program.can_hold(chosen):
            return None
        inputs = np.array([self.space.inputs(design) for design in designs])
        return contrasted_eig(self.sampler, replicate, chosen, inputs, tolerance)

    def _suits_particles(self, rough: bool) -> bool:
        """Every particle against every outcome of many numbers takes long, and seldom resolves."""
        program = self.sampler.program
        is_long = program.outcome_size > 2 and structure_of(program).method == "nested"
        return program.cost == 1 and (rough or not is_long)

    def _aim(self, target: str | Target | None) -> Aim:
        return Aim(self.world.target(target) if isinstance(target, str) else target)

    def _is_whole(self, target: Target | None) -> bool:
        return target is None or set(target.reveals) >= set(self.sampler.program.latent_names)


def plan_gain(
    beliefs: Sequence[Belief], plan: Sequence[Design], aim: Aim, effort: Effort, replicate: int = 0
) -> tuple[float, Evaluation]:
    """The share of the posterior that gives no outcome, and what the plan is expected to teach."""
    first = beliefs[0]
    if first.world.fixed_outcomes:  # a repeated design teaches nothing
        distinct = {first.space.format(design): design for design in plan}
        plan = [design for name, design in distinct.items() if name not in first.known]
    if aim.target and aim.target.on_outcomes:
        row = first.view(aim.target, replicate).about_outcomes(plan) if plan else np.zeros(2)
        return 0.0, Evaluation(max(float(row[0]), 0.0), float(row[1]))
    found, evaluation = sampled_gain(beliefs, plan, aim, effort, replicate)
    return found.undefined, evaluation if plan else replace(evaluation, eig=0.0, stderr=0.0)


def added_gains(
    beliefs: Sequence[Belief],
    designs: Sequence[Design],
    aim: Aim,
    given: Sequence[Design],
    effort: Effort,
) -> Floats:
    """Rows of what each design adds to those `given`, and its standard error."""
    before = plan_gain(beliefs, given, aim, effort)[1].eig if given else 0.0
    found = (plan_gain(beliefs, [*given, design], aim, effort)[1] for design in designs)
    return np.array([(each.eig - before, each.stderr) for each in found])


def precise_gain(
    beliefs: Sequence[Belief],
    estimate: Callable[[Sequence[Design], int, bool], Floats],
    designs: Sequence[Design],
    aim: Aim,
    replicates: Sequence[int] = range(MAX_REPLICATES),
    at_least: int = 1,
    tolerance: float | None = None,
    watch: Watch | None = None,
) -> InformationGain:
    """Repeat `estimate(designs, replicate, rough)` until each standard error is small enough."""
    check_tolerance(tolerance)

    def of_rows(rows: NDArray[np.intp], replicate: int) -> Floats:
        found = estimate([designs[row] for row in rows], replicate, is_loose(tolerance))
        if watch and (is_shown := ~is_biased(found, 0.1)).any():
            watch(rows[is_shown], found[is_shown])
        return found

    def resolve(row: int) -> tuple[float, Evaluation]:
        effort = Effort(tolerance, is_hurried=len(designs) > _MANY)
        undefined, found = plan_gain(beliefs, [designs[row]], aim, effort, replicates[0])
        if watch:
            watch(np.array([row]), np.array([[found.eig, found.stderr, 0.0, undefined]]))
        return undefined, found

    is_alone = len(beliefs) == 1 and at_least == 1
    settled = beliefs[0].contrasted(designs, aim, replicates[0], tolerance) if is_alone else None
    _show_settled(settled, watch)
    return converge(of_rows, resolve, len(designs), replicates, at_least, tolerance, settled)


def _show_settled(rows: Floats | None, watch: Watch | None) -> None:
    """Those of a quick pass's rows that are not NaN."""
    if watch and rows is not None and len(places := np.flatnonzero(~np.isnan(rows[:, 0]))):
        watch(places, rows[places])
