"""Trial after trial with a participant waiting: the next design within milliseconds.

This only chooses designs. Every figure that a lab reports comes from its full posterior.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import entr

from boxlab.core.criticism import Finding, PosteriorSample
from boxlab.core.data import Dataset, Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.criticism.predictive import PredictiveCritic
from boxlab.design.eig.estimators import structure_of
from boxlab.design.inquiry import Inquiry, WorldInquiry
from boxlab.design.search import Pursuit
from boxlab.inference.posterior import priors_at
from boxlab.inference.quadrature import MAX_DIM
from boxlab.inference.tracker import Tracker
from boxlab.model.distributions import BERNOULLI
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import SMALL_LOOPS
from boxlab.model.world import limits_of

_MOST_OUTCOMES, _MOST_VARIABLES = 16, 4
_DRAWS, _CHECKED_DRAWS = 512, 256  # for EIG, and for the critic
_BLOCK = 64  # designs in one compiled call
_GROWTH = 1.25  # of the rows, from one look of the critic's to the next


class Trials:
    """For one model with a few possible outcomes, where the aim is all its latents."""

    def __init__(self, inquiry: WorldInquiry) -> None:
        self._belief = belief = inquiry.first
        self._program, self._seed = belief.sampler.program, inquiry.seed
        self._outcomes = np.array(structure_of(self._program).outcomes)
        self._tracker: Tracker | None = None
        self._pursuit = Pursuit(inquiry.space)
        self._findings: Sequence[Finding] = ()
        self._checked = 0  # rows at the critic's last look
        self._answered: int | None = None  # rows at the last full answer
        self._draws = np.empty((0, self._program.dim))  # of its posterior
        belief.sampler.follows = False

    @classmethod
    def of(cls, inquiry: Inquiry) -> Self | None:
        if type(inquiry) is not WorldInquiry or not inquiry.is_plain:
            return None
        world, program = inquiry.first.world, inquiry.first.sampler.program
        suits = (
            type(program) is Program
            and program.num_factors == 1
            and program.dim <= MAX_DIM
            and 0 < len(structure_of(program).outcomes) <= _MOST_OUTCOMES
            and inquiry.space.dim <= _MOST_VARIABLES
            and not (world.fixed_outcomes or limits_of(world).is_censored)
        )
        return cls(inquiry) if suits else None

    def best(
        self, cost: Callable[[Design], float | None], candidates: Sequence[Design] | None
    ) -> Design | None:
        """None if it takes the full posterior and search, of which `resume` must then be told."""
        belief, rows = self._belief, len(self._belief.observations)
        if rows == self._answered:
            return None
        if self._tracker is None:
            if not len(self._draws):
                return None
            seed = subseed(self._seed, rows)
            self._tracker = Tracker(self._program, belief.sampler.size, seed, self._draws)
        if not self._tracker.follow(belief.observations):
            self._tracker, self._draws = None, self._draws[:0]
            return None
        latents = self._tracker.draws(_DRAWS)[1]

        def score(designs: Sequence[Design], rough: bool) -> Floats:
            chances = self._chances(latents, np.array(list(map(belief.space.inputs, designs))))
            return _information(chances) / [cost(design) or 1.0 for design in designs]

        return self._pursuit.best(score, latents.values(), self._seed, rows, candidates)

    def resume(self, best: Design, findings: Sequence[Finding]) -> None:
        """From an answer that took the full posterior, the full search and the critic."""
        (run,) = self._belief.sampler.replicate(0)
        self._draws = np.asarray(run.particles.z)[run.resampled]
        self._pursuit.keep(best)
        self._findings = findings
        self._checked = self._answered = len(self._belief.observations)

    def begin(self) -> None:
        """After `resume`: no further answer is to take the full search, not even for these rows."""
        self._answered = None

    def findings(self) -> Sequence[Finding]:
        """After `best`. A look takes time in proportion to the rows, so looks grow rarer."""
        if (rows := len(self._belief.observations)) > _GROWTH * self._checked:
            data, self._checked = self._belief.data, rows
            if len(whole := np.flatnonzero(~np.isnan(data.y).any(axis=1))):
                sample = self._sample(data.rows(whole))
                self._findings = PredictiveCritic().criticise(sample, self._seed).findings
        return self._findings

    def _sample(self, data: Dataset) -> PosteriorSample:
        assert self._tracker is not None
        z, latents = self._tracker.draws(_CHECKED_DRAWS)
        rng = np.random.default_rng(subseed(self._seed, len(data)))
        chances = self._chances(latents, data.x)
        drawn = np.sum(chances.cumsum(axis=1)[:, :-1] < rng.random((len(data), 1, len(z))), axis=1)
        seen = (data.y[:, None] == self._outcomes).all(axis=2).argmax(axis=1)
        with np.errstate(divide="ignore"):
            terms = np.log(chances[np.arange(len(data)), seen])
        prior, log_prior = priors_at(self._program, z, data.x[0], np.int64(0), rng)
        parameters = {name: values.astype(float) for name, values in latents.items()}
        replicates = self._outcomes[drawn.T]
        return PosteriorSample(data, replicates, terms.T, log_prior, parameters, prior=prior)

    def _chances(self, latents: dict[str, Floats], inputs: Floats) -> Floats:
        """Shaped (designs, outcomes, draws)."""
        parts = []
        for start in range(0, len(inputs), _BLOCK):
            some = inputs[start : start + _BLOCK]
            block = np.resize(some, (_BLOCK, inputs.shape[1]))
            parts.append(
                np.asarray(_chances(self._program, latents, block, len(some)))[: len(some)]
            )
        return np.concatenate(parts)


def _information(chances: Floats) -> Floats:
    """The entropy of the mean less the mean entropy, over the draws that give an outcome."""
    is_defined = (chances >= 0).all(axis=1, keepdims=True)
    chances, count = np.where(is_defined, chances, 0.0), is_defined.sum(axis=2)
    with np.errstate(invalid="ignore"):
        noise = -np.sum(chances * np.log(chances + 1e-300), axis=2)
        return np.asarray(np.sum(entr(chances.sum(axis=2) / count) - noise / count, axis=1))


@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _chances(program: Program, latents: Latents, rows: Array, count: Array) -> Array:
    outcomes = jnp.array(structure_of(program).outcomes)

    def one(draw: Latents, inputs: Array) -> Array:
        sites = program.outcomes(draw, inputs, jnp.zeros((), int))
        if program.outcome_size == 1 and isinstance(coin := unwrap(sites[0]), BERNOULLI):
            chance = lax.optimization_barrier(jnp.reshape(coin.probs, ()))
            return jnp.where(outcomes[:, 0] == 1, chance, 1 - chance)
        return jnp.exp(jax.vmap(program.log_density, (None, 0))(sites, outcomes))

    def add(row: Array, found: Array) -> Array:
        return found.at[row].set(jax.vmap(one, (0, None), 1)(latents, rows[row]))

    empty = jnp.zeros((len(rows), len(outcomes), len(next(iter(latents.values())))))
    return jnp.asarray(lax.fori_loop(0, count, add, empty))
