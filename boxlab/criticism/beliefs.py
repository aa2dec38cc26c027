"""A belief, as a `Lab` or a NumPyro file has it, in the form that a critic takes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.space import Observation
from boxlab.criticism.censoring import completed
from boxlab.criticism.predictive import MOST_DRAWS, draws_for, outcomes_to_check
from boxlab.inference.posterior import WorldPosterior
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import SMALL_LOOPS

_PRIOR_DRAWS = 4 * MOST_DRAWS

_compiled = partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)


class Draws:
    """Evenly weighted draws of a belief's latents, and others from its prior."""

    def __init__(self, belief: WorldPosterior, observations: Sequence[Observation]) -> None:
        self.belief, self._program = belief, belief.sampler.program
        self._runs = belief.sampler.replicate(0)
        if belief.world.fixed_outcomes:  # a repeated design repeats its outcome
            observations = list({seen.inputs: seen for seen in observations}.values())
        self.observations = observations
        self._count = draws_for(len(observations) * self._program.outcome_size)
        rng = np.random.default_rng(belief.seed)
        # Shuffled, since relatives lie side by side, and factors must be paired at random.
        picks = [rng.permutation(run.resampled)[:MOST_DRAWS] for run in self._runs]
        self._posterior, self._prior, self._log_prior = [], [], np.zeros(MOST_DRAWS)
        for run, chosen in zip(self._runs, picks, strict=True):
            z = np.asarray(run.particles.z)[chosen]
            normal = rng.standard_normal((_PRIOR_DRAWS, self._program.dim))
            inputs = np.array(observations[0].inputs)
            prior, log_prior = _priors(self._program, run.key, normal, z, inputs, run.factor)
            self._posterior.append(
                {n: np.asarray(v)[chosen] for n, v in run.particles.latents.items()}
            )
            self._prior.append({name: np.asarray(values) for name, values in prior.items()})
            self._log_prior += np.asarray(log_prior)

    def sample(
        self, seed: int, inputs: Mapping[Column, Floats] | None = None
    ) -> tuple[PosteriorSample, list[str]]:
        """With notes. `inputs` are the columns to look along, if not the design's."""
        if inputs is None:
            by_column = np.transpose([seen.inputs for seen in self.observations])
            inputs = dict(zip(self.belief.space.columns, by_column, strict=True))
        outcomes, count = self.belief.world.outcomes(), self._count
        places, notes = outcomes_to_check(len(outcomes))
        replicates = np.empty((count, len(self.observations), len(places)))
        terms, sides = np.empty(replicates.shape[:2]), np.empty(replicates.shape[1:])
        for row, seen in enumerate(self.observations):
            drawn, density, side = self._at(self._posterior, seen.inputs, seen.outcome, row)
            replicates[:, row], terms[:, row] = drawn[:count, places], density[:count]
            sides[row] = side[0, places]
        data = Dataset(
            tuple(inputs),
            tuple(outcomes[place] for place in places),
            np.column_stack([np.empty((len(self.observations), 0)), *inputs.values()]),
            np.array([seen.outcome for seen in self.observations])[:, places],
        )
        posterior, prior = (
            {
                name: np.concatenate([each[name] for each in runs], -1).astype(float)
                for name in runs[0]
            }
            for runs in (self._posterior, self._prior)
        )
        sample = PosteriorSample(
            data,
            replicates,
            terms,
            self._log_prior[:count] if len(self._runs) == 1 else None,
            {name: values[:count] for name, values in posterior.items()},
            prior=prior,
        )
        bounds = np.where(sides < 0, -np.inf, data.y), np.where(sides > 0, np.inf, data.y)
        sample, remarks = completed(sample, *bounds, seed)
        return sample, [*notes, *remarks]

    def predictions(self, inputs: Sequence[float]) -> tuple[Floats, Floats]:
        """Outcomes under the prior and under the posterior, each shaped (draws, outcomes)."""
        prior = [{name: v[:MOST_DRAWS] for name, v in each.items()} for each in self._prior]
        outcome = self.observations[0].outcome
        return self._at(prior, inputs, outcome, 0)[0], self._at(
            self._posterior, inputs, outcome, 0
        )[0]

    def _at(
        self,
        latents: Sequence[dict[str, Floats]],
        inputs: Sequence[float],
        outcome: Sequence[float],
        row: int,
    ) -> tuple[Floats, Floats, Floats]:
        parts = np.reshape(outcome, (len(self._runs), -1))
        found = [
            _row(self._program, run.key, row, values, np.array(inputs), part, run.factor)
            for run, values, part in zip(self._runs, latents, parts, strict=True)
        ]
        drawn, terms, sides = zip(*found, strict=True)
        return np.hstack(drawn), np.sum(terms, axis=0), np.hstack(sides)


@_compiled
def _row(
    program: Program,
    key: Array,
    row: int,
    latents: Latents,
    inputs: Array,
    outcome: Array,
    factor: Array,
) -> tuple[Array, Array, Array]:
    """For each draw: a replicate of one row, its outcome's log-likelihood and its censoring."""

    def one(key: Array, draw: Latents) -> tuple[Array, Array, Array]:
        sites = program.outcomes(draw, inputs, factor)
        sides = [
            jnp.broadcast_to(_censored_side(unwrap(site)), shape).ravel()
            for site, shape in zip(sites, program.outcome_shapes, strict=True)
        ]
        replicate = program.simulate(key, draw, inputs, factor)
        return replicate, program.log_density(sites, outcome), jnp.concatenate(sides)

    return jax.vmap(one)(jax.random.split(jax.random.fold_in(key, row), MOST_DRAWS), latents)


def _censored_side(site: Any) -> Any:
    """NumPyro's censored distributions take a flag, and draw uncensored values. 0.19 lacks them."""
    side = {"LeftCensoredDistribution": -1, "RightCensoredDistribution": 1}.get(type(site).__name__)
    return side * site.censored if side else 0


@_compiled
def _priors(
    program: Program, key: Array, normal: Array, z: Array, inputs: Array, factor: Array
) -> tuple[Latents, Array]:
    """Prior draws, and at each of `z` the log prior on the scale on which the model states it."""

    def log_prior(point: Array) -> Array:
        priors = program.distributions(point, inputs)
        latents = program.latents(point, factor)[0]
        return jnp.asarray(sum(priors[name].log_prob(v).sum() for name, v in latents.items()))

    starts = jax.vmap(program.start, (0, 0, None))(
        jax.random.split(key, len(normal)), normal, factor
    )
    stated = jax.vmap(log_prior)(z) if program.num_factors == 1 else jnp.zeros(len(z))
    return program.all_latents(starts, factor)[0], stated
