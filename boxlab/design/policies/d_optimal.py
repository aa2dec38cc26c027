"""Bayesian D-optimal designs: the highest prior mean of log det(I + Fisher information).

The information is about the program's coordinates, so I is the prior's precision wherever those
are standard normal. A linear model with normal noise and priors makes the criterion exact.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.design.eig.estimators import structure_of
from boxlab.design.policies.problem import Policy, Problem, fixed_policy
from boxlab.design.policies.sampling import prior_draws
from boxlab.errors import Unsupported
from boxlab.model.program import Program

_SWEEPS = 3
_CANDIDATES = 256
_OUTCOMES = 16  # simulated for each Fisher information, unless they can be listed
_TABLE_NUMBERS = 2**23  # in all the information matrices


def d_optimal_policy(problem: Problem) -> Policy:
    program, space = problem.program, problem.space
    if program.discrete_latents:
        raise Unsupported("D-optimal design needs continuous latents. Use the policy 'static'.")
    rng, key = np.random.default_rng(problem.seed), jax.random.key(problem.seed)
    candidates = space.choices()
    if candidates is None:
        spread = map(space.from_unit, space.starting_points(_CANDIDATES, rng))
        candidates = [*filter(space.allows, spread), space.example]
    each = len(candidates) * program.num_factors * program.dim**2
    draws, inputs = int(np.clip(_TABLE_NUMBERS // each, 8, 256)), problem.inputs(candidates)
    tables = [_fisher(program, key, draws, inputs, f) for f in range(program.num_factors)]
    fisher = np.concatenate(tables, axis=1)  # (candidates, draws, dim, dim)

    chosen: list[int] = []  # the first sweep grows the list
    for _ in range(_SWEEPS * problem.steps):
        others = chosen[len(chosen) == problem.steps :]
        precision = np.eye(program.dim) + fisher[others].sum(axis=0)
        values = np.linalg.slogdet(precision + fisher).logabsdet.mean(axis=1)
        spent = problem.spent([candidates[index] for index in others])
        chosen = [*others, int(np.argmax(problem.without_spent(values, candidates, spent)))]
    return fixed_policy([candidates[index] for index in chosen])


@partial(jax.jit, static_argnames=["program", "draws"])
def _fisher(program: Program, key: Array, draws: int, candidates: Array, factor: Array) -> Array:
    """The covariance of the score, for each candidate and each prior draw."""
    prior_key, noise_key = jax.random.split(key)
    every_outcome = structure_of(program).outcomes

    def one(key: Array, z: Array, inputs: Array) -> Array:
        def log_density(z: Array, outcome: Array) -> Array:
            sites = program.outcomes(program.latents(z, factor)[0], inputs, factor)
            return program.log_density(sites, outcome)

        if every_outcome:
            outcomes = jnp.array(every_outcome)
        else:
            latents = program.latents(z, factor)[0]
            simulate = partial(program.simulate, latents=latents, inputs=inputs, factor=factor)
            outcomes = jax.vmap(simulate)(jax.random.split(key, _OUTCOMES))
        # Forward mode, because reverse mode cannot pass through a model's while loops.
        scores = jax.vmap(jax.jacfwd(log_density), (None, 0))(z, outcomes)
        scores = jnp.where(jnp.isfinite(scores), scores, 0.0)
        if not every_outcome:
            return jnp.asarray(scores.T @ scores / _OUTCOMES)
        chances = jnp.nan_to_num(jnp.exp(jax.vmap(log_density, (None, 0))(z, outcomes)))
        return jnp.asarray(scores.T @ (chances[:, None] * scores))

    keys, z = jax.random.split(noise_key, draws), prior_draws(program, prior_key, draws, factor)
    return jnp.asarray(lax.map(partial(jax.vmap(one, (0, 0, None)), keys, z), candidates))
