"""EIG about a target that is less than all the latents."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.eig.estimators import label_information, structure_of
from boxlab.design.eig.nested import MAX_LABELS
from boxlab.design.eig.nuisance import conditional_clouds, conditional_information
from boxlab.design.eig.precision import combine, stratified_mean
from boxlab.errors import Unsupported, warn
from boxlab.inference.posterior import Posterior, in_chunks
from boxlab.model.program import derived_rows
from boxlab.model.world import Target

Derived = TypeVar("Derived")


class TargetView:
    """A target, as one replicate of the posterior sees it."""

    def __init__(
        self,
        target: Target,
        posterior: Posterior,
        replicate: int,
        space: Space,
        known: Mapping[str, tuple[float, ...]],
    ) -> None:
        self.run, *other_factors = posterior.replicate(replicate)
        if other_factors:
            raise Unsupported("This world splits along a plate, so EIG is about all its latents.")
        self._target, self._posterior, self._replicate = target, posterior, replicate
        self._space, self._known = space, known

    def values(self) -> Floats:
        """The target at each particle."""
        latents = self.run.particles.latents
        if self.run.program.derived_names:
            latents = latents | derived_rows(self.run.program, latents, self.run.factor)
        draws = {name: np.asarray(value) for name, value in latents.items()}
        if self._target.on_outcomes:
            draws["outcomes"] = np.column_stack(list(self._outcome_table().values()))
        return self._target.rows(draws)

    def estimate(self, designs: Sequence[Design], rough: bool) -> Floats:
        if self._target.on_outcomes:
            return self._about_outcomes(designs)
        inputs = np.array([self._space.inputs(design) for design in designs])
        program, chosen = self.run.program, frozenset(self._target.reveals)
        # Bins of one number suit a finite outcome. A continuous one can see inside a bin.
        is_binned = len(program.coordinates_of(chosen)) == 1 and structure_of(program).outcomes
        if not chosen or is_binned or chosen <= program.discrete_latents:
            rows = self._posterior.estimate(inputs, self._replicate, rough, self._labels())
            if not rough and self._labels().max() > MAX_LABELS / 2 and rows[:, 0].max() > 2.7:
                warn(
                    "An experiment pins the target down more finely than its bins, so its EIG is a "
                    "lower bound. Make the target a latent site, and name that."
                )
            return rows
        history = self._posterior.history(self.run.length, self.run.factor)
        clouds = self._once(
            ("clouds", chosen),
            lambda: conditional_clouds(program, chosen, self.run.key, self.run.particles, history),
        )
        if clouds.growth > 0.01:
            warn("The other latents mix slowly with the chosen ones held, so EIG may be too high.")
        within = partial(conditional_information, program, rough, self.run.key, clouds.particles)
        about_all = self._posterior.estimate(inputs, self._replicate, rough)
        return combine(about_all, stratified_mean(in_chunks(within, inputs)), sign=-1)

    def _about_outcomes(self, designs: Sequence[Design]) -> Floats:
        """Here the outcome is itself part of the target, so each particle carries all outcomes."""
        table, labels = self._outcome_table(), self._labels()
        possible = self._once("possible", lambda: np.unique(list(table.values())))
        rows = []
        for design in designs:
            seen = table[self._space.format(design)][:, None] == possible
            rows.append([*label_information(self.run.particles.weights, labels, seen), 0.0])
        return np.array(rows)

    def _outcome_table(self) -> dict[str, Floats]:
        """Each particle's draw of every design's fixed outcome."""

        def column(stream: int, design: Design) -> Floats:
            drawn = self.run.simulate(np.array(self._space.inputs(design)), stream)[:, 0]
            known = self._known.get(self._space.format(design))
            return drawn if known is None else np.full_like(drawn, known[0])

        designs = enumerate(self._space.every_design() or [], start=1)
        return self._once(
            "table", lambda: {self._space.format(d): column(i, d) for i, d in designs}
        )

    def _labels(self) -> NDArray[np.intp]:
        weights = np.asarray(self.run.particles.weights)
        return self._once(("labels", self._target.question), lambda: _label(self.values(), weights))

    def _once(self, key: Any, compute: Callable[[], Derived]) -> Derived:
        if key not in self.run.memo:
            self.run.memo[key] = compute()
        result: Derived = self.run.memo[key]
        return result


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
    raise Unsupported("EIG about several real numbers needs them to be latent sites.")
