"""A world's posterior, with the EIG that follows from its particles."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.eig.estimators import particle_eig
from boxlab.design.eig.fast import fast_eig, suits_fast_eig
from boxlab.design.eig.precision import InformationGain, check_tolerance, converge, is_loose
from boxlab.design.eig.targets import TargetView
from boxlab.design.search import search
from boxlab.errors import warn
from boxlab.inference.posterior import WorldPosterior
from boxlab.model.world import Target

MAX_REPLICATES = 16

Watch = Callable[[NDArray[np.intp], Floats], None]  # the places of some designs, and their rows


class Belief(WorldPosterior):
    """What a model-informed agent is handed. It never holds the drawn latents."""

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

    def gain_at(
        self, inputs: Floats, tolerance: float | None = None, watch: Watch | None = None
    ) -> InformationGain:
        """The EIG about all latents at each row of inputs, were none of their outcomes known."""
        check_tolerance(tolerance)
        settled = fast_eig(self.sampler, inputs, tolerance)
        if not np.isnan(settled.value).any():
            if self.observations:
                self._check_particles(0)
            return settled
        # Of the other kinds, a rough estimate would be no better than the fast one was.
        rough = is_loose(tolerance) and not suits_fast_eig(self.sampler.program)

        def estimate(rows: NDArray[np.intp], replicate: int) -> Floats:
            self._check_particles(replicate)
            found = particle_eig(self.sampler, inputs[rows], replicate, rough)
            if watch:
                watch(rows, found)
            return found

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

        seed = subseed(self.seed, len(self.observations))
        return search(self.space, score, self.sampler.draws().values(), effort, seed)[0]

    def target_draws(self, name: str, replicate: int = 0) -> Floats:
        target = self.world.target(name)
        if not target.on_outcomes and self.world.plate:
            return target.rows(self.sampler.draws(replicate))
        view = TargetView(target, self.sampler, replicate, self.space, self.known)
        return view.values()[view.run.resampled]

    def estimate(
        self,
        designs: Sequence[Design],
        replicate: int,
        rough: bool = False,
        target: str | Target | None = None,
    ) -> Floats:
        """One replicate's rows, as `particle_eig` gives them."""
        target = self.world.target(target) if isinstance(target, str) else target
        if target is None or set(target.reveals) >= set(self.sampler.program.latent_names):
            inputs = np.array([self.space.inputs(design) for design in designs])
            rows = particle_eig(self.sampler, inputs, replicate, rough)
        else:
            view = TargetView(target, self.sampler, replicate, self.space, self.known)
            rows = view.estimate(designs, rough)
        if self.known:
            rows[[self.space.format(design) in self.known for design in designs]] = 0.0
        if not rough:
            self._check_particles(replicate)
        return rows

    def _check_particles(self, replicate: int) -> None:
        if any(run.stuck_share > 0.5 for run in self.sampler.replicate(replicate)):
            warn("Most particles have stopped moving, so EIG may be off. Raise num_particles.")


def precise_gain(
    estimate: Callable[[Sequence[Design], int, bool], Floats],
    designs: Sequence[Design],
    replicates: Sequence[int] = range(MAX_REPLICATES),
    at_least: int = 1,
    tolerance: float | None = None,
    watch: Watch | None = None,
) -> InformationGain:
    """Repeat `estimate(designs, replicate, rough)` until each standard error is small enough."""
    check_tolerance(tolerance)

    def of_rows(rows: NDArray[np.intp], replicate: int) -> Floats:
        found = estimate([designs[row] for row in rows], replicate, is_loose(tolerance))
        if watch:
            watch(rows, found)
        return found

    return converge(of_rows, len(designs), replicates, at_least, tolerance)
