"""Policies that choose each design from the posterior so far."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.belief import Belief
from boxlab.design.eig.estimators import (
    Resolution,
    in_chunks,
    information,
    particle_eig,
    resolution_of,
    structure_of,
)
from boxlab.design.policies.problem import History, Policy, Problem, inputs_of, remembered
from boxlab.design.search import search
from boxlab.errors import Unsupported
from boxlab.inference.quadrature import Particles
from boxlab.inference.sampler import Sampler
from boxlab.inference.smc import systematic_resample
from boxlab.model.program import Program, simulate_rows
from boxlab.model.unrolling import SMALL_LOOPS

_HINTS, _RECENT = 64, 8  # starting points of a search, from so many of the last designs
_SCREENING = 256  # particles
_RIVALS = 4  # first designs that look-ahead compares
_SEQUELS = 16  # second designs that may follow each
_BRANCHES = 8  # outcomes of a first design that are followed up


class Greedy(Policy):
    """The design with the highest EIG for the next step alone.

    `experience` holds designs that were the best after other histories. Those that suit this one
    are among the starting points of its search.
    """

    def __init__(self, experience: Sequence[Design] = ()) -> None:
        self.experience = experience

    @remembered  # where outcomes are discrete, most rollouts tread paths that others have trodden
    def decide(self, history: History) -> Design:
        return self._best(history, self._search(history))

    def _best(self, history: History, ranked: list[Design]) -> Design:
        return ranked[0]

    def _search(self, history: History) -> list[Design]:
        """Every design that was tried, best first."""
        belief = self.problem.posterior(history)
        draws = list(belief.sampler.draws().values())
        size = len(belief.space.columns) - len(belief.space.carried)
        if history:  # good designs often lie on a thin ridge, which the last few have already found
            recent = [seen.inputs[:size] for seen in history[-_RECENT:]]
            draws.append(np.resize(recent, (_HINTS, size)))
        score = partial(self._worth, belief, history.designs)
        if self.experience:
            best = np.argsort(-score(self.experience, True))[: _HINTS // 2]
            rows = inputs_of(belief.space, [self.experience[place] for place in best])
            draws.append(np.resize(rows[:, :size], (_HINTS, size)))
        return search(belief.space, score, draws, 1, subseed(self.problem.seed, len(history)))

    def _worth(
        self, belief: Belief, before: Sequence[Design], designs: Sequence[Design], rough: bool
    ) -> Floats:
        if self.problem.aim.target:
            gains = belief.score(designs, rough, self.problem.aim)[:, 0]
        else:
            gains = _gains(belief.sampler, inputs_of(belief.space, designs), rough)
        return self.problem.worth(gains, designs, before)


class LookAhead(Greedy):
    """The design that gains most over two steps, when the second may depend on its outcome."""

    def prepare(self) -> None:
        if not self.suits(self.problem):
            raise Unsupported(
                "The policy 'lookahead' is about all latents, and knows no cost or state. "
                "Use 'greedy' or 'auto'."
            )

    @staticmethod
    def suits(problem: Problem) -> bool:
        return not (problem.aim.target or problem.cost or problem.space.carried)

    def _best(self, history: History, ranked: list[Design]) -> Design:
        if len(history) + 1 >= self.problem.steps:
            return ranked[0]
        belief = self.problem.posterior(history)
        # The very best designs are near copies of each other, so the ranks are spread out.
        rivals = _spread(ranked[: max(_RIVALS + 1, len(ranked) // 4)], _RIVALS)
        sequels = _spread(ranked[: max(_SEQUELS + 1, 3 * len(ranked) // 4)], _SEQUELS)
        inputs = inputs_of(belief.space, rivals), inputs_of(belief.space, sequels)
        resolution = resolution_of(belief.sampler, rough=True)
        branches = [
            _branches(run.program, resolution, run.key, run.particles, *inputs, run.factor)
            for run in belief.sampler.replicate(0)
        ]
        chances = np.asarray(branches[0][0])
        gains = np.sum([np.asarray(gains) for _, gains in branches], axis=0)
        totals = self._worth(belief, history.designs, rivals, False)
        for row, rival in enumerate(rivals):
            best = self.problem.worth(gains[row], sequels, [*history.designs, rival]).max(axis=1)
            totals[row] += chances[row] @ np.maximum(best, 0.0)
        return rivals[int(np.argmax(np.nan_to_num(totals, nan=-np.inf)))]


def _gains(sampler: Sampler, inputs: Floats, rough: bool) -> Floats:
    """The nested estimator is slow, so it screens with few particles while those resolve a gain."""
    gains = np.full(len(inputs), np.inf)
    if rough and structure_of(sampler.program).method == "nested":
        resolution = resolution_of(sampler, rough)._replace(stride=sampler.size // _SCREENING)
        gains[:] = 0.0
        for run in sampler.replicate(0):
            arguments = run.program, resolution, run.key, run.particles, None
            gains += in_chunks(partial(_information, *arguments, factor=run.factor), inputs)[:, 0]
    if (is_open := gains > np.log(_SCREENING) - 1.5).any():
        gains[is_open] = particle_eig(sampler, inputs[is_open], 0, rough)[:, 0]
    return gains


_information = jax.jit(
    information, static_argnames=["program", "resolution"], compiler_options=SMALL_LOOPS
)


def _spread(ranked: list[Design], number: int) -> list[Design]:
    """`number` designs from the first to the last, more of them near the first."""
    ranks = np.linspace(0, 1, number) ** 1.5 * (len(ranked) - 1)
    return [ranked[rank] for rank in np.ceil(ranks).astype(int)]


@partial(jax.jit, static_argnames=["program", "resolution"])
def _branches(
    program: Program,
    resolution: Resolution,
    key: Array,
    particles: Particles,
    firsts: Array,
    seconds: Array,
    factor: Array,
) -> tuple[Array, Array]:
    """For each first design: the chance of each outcome, and each second design's EIG after it."""
    every_outcome = structure_of(program).outcomes
    is_exact = 0 < len(every_outcome) <= _BRANCHES and program.num_factors == 1

    def follow(first: Array) -> tuple[Array, Array]:
        sites = jax.vmap(program.outcomes, (0, None, None))(particles.latents, first, factor)

        def after(outcome: Array) -> tuple[Array, Array]:
            log_p = jax.vmap(program.log_density, (0, None))(sites, outcome)
            joint = jnp.log(particles.weights) + jnp.where(log_p < jnp.inf, log_p, -jnp.inf)
            updated = particles._replace(weights=jax.nn.softmax(joint))
            rows = information(program, resolution, key, updated, None, seconds, _SEQUELS, factor)
            return jnp.sum(jnp.exp(joint)), rows[:, 0]

        if is_exact:
            chances, gains = lax.map(after, jnp.array(every_outcome))
            return chances, gains
        _, gains = lax.map(after, _typical_outcomes(program, key, particles, first, factor))
        return jnp.full(_BRANCHES, 1 / _BRANCHES), gains

    chances, gains = lax.map(follow, firsts)
    return chances, gains


def _typical_outcomes(
    program: Program, key: Array, particles: Particles, inputs: Array, factor: Array
) -> Array:
    """Equally likely outcomes: the middles of equal slices of a sorted predictive sample."""
    per_slice = 32
    size = per_slice * _BRANCHES
    pick_key, noise_key, order_key = jax.random.split(jax.random.fold_in(key, factor), 3)
    picks = systematic_resample(pick_key, particles.weights, size)
    latents = {name: values[picks] for name, values in particles.latents.items()}
    drawn = simulate_rows(program, noise_key, latents, jnp.tile(inputs, (size, 1)), factor, False)
    middles = jnp.argsort(drawn[:, 0])[per_slice // 2 :: per_slice]
    # Shuffled, or the outcomes of independent factors would all be low together.
    return jnp.asarray(drawn[jax.random.permutation(order_key, middles)])
