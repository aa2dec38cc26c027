"""What the prior and the observations say about a world. It never holds the drawn latents."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.metrics import ErrorRate, Metric
from boxlab.core.reading import quote
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.design.eig.fast import glance, suits_a_glance
from boxlab.design.eig.precision import InformationGain, check_tolerance, converge, is_loose
from boxlab.design.eig.targets import TargetView
from boxlab.design.search import search
from boxlab.errors import ImpossibleObservation, InputError, warn
from boxlab.inference.posterior import Posterior
from boxlab.model.program import density_rows
from boxlab.model.world import Target, World, plain_numbers, program_of

MAX_REPLICATES = 16


class Belief:
    """A posterior over one world, and what follows from it: EIG, best designs, predictions."""

    def __init__(self, world: World, space: Space, seed: int) -> None:
        self.world, self.space, self.seed = world, space, seed
        self.posterior = Posterior(program_of(world), seed, world.num_particles)
        self.known: dict[str, tuple[float, ...]] = {}  # fixed outcomes, by design
        self.num_observations = 0

    def observe(self, observation: Observation, check: bool = False) -> None:
        """With `check` it is a measurement, not a draw from the model: see `Posterior.observe`."""
        name = self.space.format(observation.design)
        if name not in self.known:
            self.posterior.observe(observation.inputs, observation.outcome, check)
        elif self.known[name] != observation.outcome:
            raise ImpossibleObservation(
                "that design has one fixed outcome, and gave another before"
            )
        if self.world.fixed_outcomes:
            self.known[name] = observation.outcome
        self.num_observations += 1

    def observation(self, design: Design, report: object) -> Observation:
        """It holds what was reported, and nothing that was kept back."""
        outcome = self.world.read_report(report)
        if not isinstance(report, str):
            report = plain_numbers(outcome, self.world.outcomes())
        return Observation(design, report, self.space.inputs(design), tuple(outcome.tolist()))

    def record(self, design: object, outcome: object) -> Observation:
        """Observe what a user typed. An impossible outcome raises, and changes nothing."""
        parsed = self.space.read(design)
        try:
            observation = self.observation(parsed, outcome)
            self.observe(observation, check=True)
        except InputError as error:
            cause = str(error).rstrip(".")
            raise ImpossibleObservation(
                f"Impossible observation {quote(outcome)} at {self.space.state(parsed, True)}: "
                f"{cause[0].lower()}{cause[1:]}."
            ) from None
        return observation

    def catch_up(self, observations: Sequence[Observation]) -> None:
        """Take in the observations beyond those already held."""
        for observation in observations[self.num_observations :]:
            self.observe(observation)

    def branch(self, replicate: int) -> "Belief":
        """A copy that can be told outcomes which have not happened."""
        twin = copy.copy(self)
        twin.posterior, twin.known = self.posterior.branch(replicate), dict(self.known)
        return twin

    def gain(
        self,
        designs: Sequence[Design],
        target: str | Target | None = None,
        replicates: Sequence[int] = (),
        at_least: int = 1,
    ) -> InformationGain:
        """The EIG of each design, about the target or else about all latents."""
        replicates = replicates or range(max(MAX_REPLICATES, at_least))
        return precise_gain(partial(self.estimate, target=target), designs, replicates, at_least)

    def gain_at(self, inputs: Floats, tolerance: float | None = None) -> InformationGain:
        """The EIG about all latents at each row of inputs, were none of their outcomes known."""
        check_tolerance(tolerance)
        settled = glance(self.posterior, inputs, tolerance)
        if not np.isnan(settled.value).any():
            if self.num_observations:
                self._check_particles(0)
            return settled
        # Of the other kinds, a rough estimate would be no better than the glance was.
        rough = is_loose(tolerance) and not suits_a_glance(self.posterior.program)

        def estimate(rows: NDArray[np.intp], replicate: int) -> Floats:
            self._check_particles(replicate)
            return self.posterior.estimate(inputs[rows], replicate, rough)

        return converge(estimate, len(inputs), range(MAX_REPLICATES), 1, tolerance, settled)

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
            values = self.estimate(designs, 0, rough, target)[:, 0]
            if watch and rough:
                watch(designs, values)
            return values

        seed = subseed(self.seed, self.num_observations)
        return search(self.space, score, self.posterior.draws().values(), effort, seed)[0]

    def predict(self, inputs: Sequence[float]) -> Floats:
        """Draws of what predictions are about."""
        return self.posterior.predict(np.array(inputs))

    def best_prediction(self, inputs: Sequence[float], metric: Metric) -> Floats:
        """The answer with the least expected loss."""
        is_plain = len(self.world.outcomes()) == 1 and not self.world.predicted
        if not (is_plain and isinstance(metric, ErrorRate)):
            return metric.decide(self.predict(inputs))
        # Near even odds, the noise of simulated outcomes would decide the answer.
        particles = self.posterior.replicate(0)[0].particles
        high = np.array([metric.high], float)
        chances = density_rows(self.posterior.program, particles.latents, np.array(inputs), high)
        margin = particles.weights @ (chances - 0.5)
        return high if margin >= 0 else np.array([metric.low], float)

    def target_draws(self, name: str, replicate: int = 0) -> Floats:
        target = self.world.target(name)
        if not target.on_outcomes and self.world.plate:
            return target.rows(self.posterior.draws(replicate))
        view = TargetView(target, self.posterior, replicate, self.space, self.known)
        return view.values()[view.run.resampled]

    def estimate(
        self,
        designs: Sequence[Design],
        replicate: int,
        rough: bool = False,
        target: str | Target | None = None,
    ) -> Floats:
        """One replicate's rows, as `Posterior.estimate` gives them."""
        target = self.world.target(target) if isinstance(target, str) else target
        if target is None or set(target.reveals) >= set(self.posterior.program.latent_names):
            inputs = np.array([self.space.inputs(design) for design in designs])
            rows = self.posterior.estimate(inputs, replicate, rough)
        else:
            view = TargetView(target, self.posterior, replicate, self.space, self.known)
            rows = view.estimate(designs, rough)
        if self.known:
            rows[[self.space.format(design) in self.known for design in designs]] = 0.0
        if not rough:
            self._check_particles(replicate)
        return rows

    def _check_particles(self, replicate: int) -> None:
        if any(run.stuck_share > 0.5 for run in self.posterior.replicate(replicate)):
            warn("Most particles have stopped moving, so EIG may be off. Raise num_particles.")


def precise_gain(
    estimate: Callable[[Sequence[Design], int, bool], Floats],
    designs: Sequence[Design],
    replicates: Sequence[int] = range(MAX_REPLICATES),
    at_least: int = 1,
    tolerance: float | None = None,
) -> InformationGain:
    """Repeat `estimate(designs, replicate, rough)` until each standard error is small enough."""
    check_tolerance(tolerance)

    def of_rows(rows: NDArray[np.intp], replicate: int) -> Floats:
        return estimate([designs[row] for row in rows], replicate, is_loose(tolerance))

    return converge(of_rows, len(designs), replicates, at_least, tolerance)
