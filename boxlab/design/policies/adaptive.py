"""Policies that choose each design from the posterior so far."""

from collections.abc import Sequence
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation
from boxlab.design.eig.estimators import (
    Resolution,
    information,
    particle_eig,
    resolution_of,
    structure_of,
)
from boxlab.design.policies.problem import Problem, Rows
from boxlab.design.search import search
from boxlab.inference.quadrature import Particles
from boxlab.inference.sampler import Sampler
from boxlab.inference.smc import systematic_resample
from boxlab.model.program import Program, simulate_rows

_HINTS, _RECENT = 64, 8  # starting points of a search, from so many of the last designs
_RIVALS = 4  # first designs that look-ahead compares
_SEQUELS = 16  # second designs that may follow each
_BRANCHES = 8  # outcomes of a first design that are followed up


class Greedy:
    """The design with the highest EIG for the next step alone."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        # Where outcomes are discrete, most rollouts tread paths that others have trodden.
        self._remembered = lru_cache(2**16)(self._decide)

    def __call__(self, history: Sequence[Observation], rng: np.random.Generator) -> Design:
        spent = self.problem.spent([seen.design for seen in history])
        return self._remembered(self.problem.rows(history), spent)

    def _decide(self, rows: Rows, spent: frozenset[str]) -> Design:
        return self._search(rows, spent)[0]

    def _search(self, rows: Rows, spent: frozenset[str]) -> list[Design]:
        """Every design that was tried, best first."""
        sampler = self.problem.posterior(rows)
        draws = list(sampler.draws().values())
        if rows:  # good designs often lie on a thin ridge, which the last few have already found
            recent = np.array([inputs for inputs, _ in rows[-_RECENT:]])
            draws.append(np.resize(recent, (_HINTS, recent.shape[1])))
        score, seed = partial(self._gains, sampler, spent), subseed(self.problem.seed, len(rows))
        return search(self.problem.space, score, draws, 1, seed)

    def _gains(
        self, sampler: Sampler, spent: frozenset[str], designs: Sequence[Design], rough: bool
    ) -> Floats:
        gains = particle_eig(sampler, self.problem.inputs(designs), 0, rough)[:, 0]
        return self.problem.without_spent(gains, designs, spent)


class LookAhead(Greedy):
    """The design that gains most over two steps, when the second may depend on its outcome."""

    def _decide(self, rows: Rows, spent: frozenset[str]) -> Design:
        ranked, sampler = self._search(rows, spent), self.problem.posterior(rows)
        if len(rows) + 1 >= self.problem.steps:
            return ranked[0]
        # The very best designs are near copies of each other, so the ranks are spread out.
        rivals = _spread(ranked[: max(_RIVALS + 1, len(ranked) // 4)], _RIVALS)
        sequels = _spread(ranked[: max(_SEQUELS + 1, 3 * len(ranked) // 4)], _SEQUELS)
        inputs = self.problem.inputs(rivals), self.problem.inputs(sequels)
        resolution = resolution_of(sampler, rough=True)
        branches = [
            _branches(run.program, resolution, run.key, run.particles, *inputs, run.factor)
            for run in sampler.replicate(0)
        ]
        chances = np.asarray(branches[0][0])
        gains = np.sum([np.asarray(gains) for _, gains in branches], axis=0)
        totals = self._gains(sampler, spent, rivals, False)
        for row, rival in enumerate(rivals):
            then_spent = spent | self.problem.spent([rival])
            best = self.problem.without_spent(gains[row], sequels, then_spent).max(axis=1)
            totals[row] += chances[row] @ np.maximum(best, 0.0)
        return rivals[int(np.argmax(np.nan_to_num(totals, nan=-np.inf)))]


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
