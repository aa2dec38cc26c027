"""What the prior and the observations say about a world. It never holds the drawn latents."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.metrics import ErrorRate, Metric
from boxlab.core.reading import quote
from boxlab.core.space import Design, Observation, Space
from boxlab.errors import ImpossibleObservation, InputError
from boxlab.inference.sampler import Sampler
from boxlab.model.program import density_rows
from boxlab.model.world import World, plain_numbers, program_of


class WorldPosterior:
    """Its state depends on the world, the seed and the observations alone."""

    def __init__(self, world: World, space: Space, seed: int) -> None:
        self.world, self.space, self.seed = world, space, seed
        self.sampler = Sampler(program_of(world), seed, world.num_particles)
        self.known: dict[str, tuple[float, ...]] = {}  # fixed outcomes, by design
        self.num_observations = 0

    def observe(self, observation: Observation, check: bool = False) -> None:
        """With `check` it is a measurement, not a draw from the model: see `Sampler.observe`."""
        name = self.space.format(observation.design)
        if name not in self.known:
            self.sampler.observe(observation.inputs, observation.outcome, check)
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

    def branch(self, replicate: int) -> Self:
        """A copy that can be told outcomes which have not happened."""
        twin = copy.copy(self)
        twin.sampler, twin.known = self.sampler.branch(replicate), dict(self.known)
        return twin

    def predict(self, inputs: Sequence[float]) -> Floats:
        """Draws of what predictions are about."""
        return self.sampler.predict(np.array(inputs))

    def best_prediction(self, inputs: Sequence[float], metric: Metric) -> Floats:
        """The answer with the least expected loss."""
        is_plain = len(self.world.outcomes()) == 1 and not self.world.predicted
        if not (is_plain and isinstance(metric, ErrorRate)):
            return metric.decide(self.predict(inputs))
        # Near even odds, the noise of simulated outcomes would decide the answer.
        particles = self.sampler.replicate(0)[0].particles
        high = np.array([metric.high], float)
        chances = density_rows(self.sampler.program, particles.latents, np.array(inputs), high)
        margin = particles.weights @ (chances - 0.5)
        return high if margin >= 0 else np.array([metric.low], float)
