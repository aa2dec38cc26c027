"""What the prior and the observations say about a world. It never holds the drawn latents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.spaces import Design, Space
from boxlab.core.world import Target, World, program_of
from boxlab.errors import ImpossibleObservation, Unsupported
from boxlab.inference.estimators import MAX_LABELS, label_information
from boxlab.inference.posterior import Posterior, Run
from boxlab.inference.precision import InformationGain, converge, warn
from boxlab.inference.search import finalists

MAX_REPLICATES = 16


@dataclass(frozen=True)
class Observation:
    design: Design
    report: Any  # what the experimenter was told
    inputs: tuple[float, ...] = ()  # empty, like `outcome`, in a world without a program
    outcome: tuple[float, ...] = ()


class Belief:
    """A posterior over one world, and what follows from it: EIG, best designs, predictions."""

    def __init__(self, world: World, space: Space, seed: int) -> None:
        self.world, self.space, self.seed = world, space, seed
        self.posterior = Posterior(program_of(world), seed, world.num_particles)
        self.known: dict[str, tuple[float, ...]] = {}  # fixed outcomes, by design
        self.num_observations = 0

    def observe(self, observation: Observation, check: bool = False) -> None:
        """With `check`, an impossible observation raises and leaves the belief as it was."""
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

    def catch_up(self, observations: Sequence[Observation]) -> None:
        """Take in the observations beyond those already held."""
        for observation in observations[self.num_observations :]:
            self.observe(observation)

    def gain(
        self,
        designs: Sequence[Design],
        target: str | None = None,
        replicates: Sequence[int] = (),
        at_least: int = 1,
    ) -> InformationGain:
        """The EIG of each design, about the named target or else about all latents."""

        def estimate(rows: NDArray[np.intp], replicate: int) -> Floats:
            return self._estimate([designs[row] for row in rows], target, replicate)

        replicates = replicates or range(max(MAX_REPLICATES, at_least))
        gain = converge(estimate, len(designs), replicates, at_least)
        if designs and any(r.stuck_share > 0.5 for r in self.posterior.replicate(replicates[0])):
            warn("Most particles have stopped moving, so EIG may be off. Raise num_particles.")
        return gain

    def best_design(self, target: str | None = None, effort: int = 1) -> Design:
        """The design in the box with the highest EIG, as replicate 0 sees it."""

        def score(designs: Sequence[Design], rough: bool) -> Floats:
            return np.nan_to_num(self._estimate(designs, target, 0, rough)[:, 0], nan=-np.inf)

        seed = subseed(self.seed, self.num_observations)
        draws = [values[:: len(values) // 64] for values in self.posterior.draws().values()]
        best = finalists(self.space, partial(score, rough=True), draws, effort, seed)
        return best[int(np.argmax(score(best, rough=False)))]

    def predict(self, inputs: Sequence[float]) -> Floats:
        """Draws of what predictions are about."""
        return self.posterior.predict(np.array(inputs))

    def target_draws(self, name: str, replicate: int = 0) -> Floats:
        target = self.world.target(name)
        if not target.on_outcomes:
            return target.rows(self.posterior.draws(replicate))
        run = self._only_run(replicate)
        return self._target_values(target, run)[run.resampled]

    def _estimate(
        self, designs: Sequence[Design], name: str | None, replicate: int, rough: bool = False
    ) -> Floats:
        target = None if name is None else self.world.target(name)
        inputs = np.array([self.space.inputs(design) for design in designs])
        if target is None or set(target.reveals) >= set(self.posterior.program.latent_names):
            rows = self.posterior.estimate(inputs, replicate, rough)
        elif target.on_outcomes:
            rows = self._estimate_on_outcomes(designs, target, self._only_run(replicate))
        else:
            labels = self._labels(target, self._only_run(replicate))
            rows = self.posterior.estimate(inputs, replicate, rough, labels)
        if self.known:
            rows[[self.space.format(design) in self.known for design in designs]] = 0.0
        return rows

    def _only_run(self, replicate: int) -> Run:
        runs = self.posterior.replicate(replicate)
        if len(runs) > 1:
            raise Unsupported(
                "A target that spans a world's plate needs the world without `plate`."
            )
        return runs[0]

    def _estimate_on_outcomes(self, designs: Sequence[Design], target: Target, run: Run) -> Floats:
        """Here the outcome is itself part of the target, so each particle carries all outcomes."""
        table, labels = self._outcome_table(run), self._labels(target, run)
        rows = []
        for design in designs:
            outcome = table[self.space.format(design)]
            seen = outcome[:, None] == np.unique(table["all"])
            rows.append([*label_information(run.particles.weights, labels, seen), 0.0])
        return np.array(rows)

    def _outcome_table(self, run: Run) -> dict[str, Floats]:
        """Each particle's draw of every design's fixed outcome: by design, and under "all"."""
        key = "outcomes", self.num_observations
        if key not in run.memo:
            table = {}
            for stream, design in enumerate(self.space.every_design() or [], start=1):
                name = self.space.format(design)
                table[name] = run.simulate(np.array(self.space.inputs(design)), stream)[:, 0]
                if name in self.known:
                    table[name] = np.full_like(table[name], self.known[name][0])
            run.memo[key] = table | {"all": np.column_stack(list(table.values()))}
        return dict(run.memo[key])

    def _target_values(self, target: Target, run: Run) -> Floats:
        draws = {name: np.asarray(value) for name, value in run.particles.latents.items()}
        if target.on_outcomes:
            draws["outcomes"] = self._outcome_table(run)["all"]
        return target.rows(draws)

    def _labels(self, target: Target, run: Run) -> NDArray[np.intp]:
        key = "labels", target.question
        if key not in run.memo:
            weights = np.asarray(run.particles.weights)
            run.memo[key] = _label(self._target_values(target, run), weights)
        return np.asarray(run.memo[key])


def _label(values: Floats, weights: Floats) -> NDArray[np.intp]:
    """A discrete target's values, or the bins of equal weight that a continuous one falls in."""
    distinct, labels = np.unique(values, axis=0, return_inverse=True)
    if len(distinct) <= MAX_LABELS:
        return labels
    mass = np.bincount(labels, weights)
    if values.shape[1] == 1:
        middle = np.cumsum(mass) - mass / 2
        return np.minimum(middle * MAX_LABELS, MAX_LABELS - 1).astype(np.intp)[labels]
    if np.all(values == np.round(values)):  # the rarest values share one label
        return np.minimum(np.argsort(np.argsort(-mass)), MAX_LABELS - 1)[labels]
    raise Unsupported("EIG about several real numbers needs a target that reveals every latent.")
