"""Fixed lists of designs, by coordinate exchange: for total information, or D-optimal."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.eig.estimators import structure_of
from boxlab.design.policies.problem import Policy, Problem, fixed_policy
from boxlab.design.policies.sampling import prior_draws
from boxlab.errors import InputError, Unsupported
from boxlab.inference.smc import systematic_resample
from boxlab.model.program import Latents, Program

_SWEEPS = 2
_CANDIDATES = 48  # in each exchange
_MAX_TRIES = 10_000  # to find them
_POOL = 4096  # prior draws, which every simulated history reweights
_HISTORIES = 512
_DRAWS = 16  # from each history's posterior

_D_SWEEPS = 3
_D_CANDIDATES = 256
_OUTCOMES = 16  # simulated for each Fisher information, unless they can be listed
_TABLE_NUMBERS = 2**23  # in all the information matrices


def static_policy(problem: Problem) -> Policy:
    """The most total information.

    By the chain rule, a design adds its EIG given the outcomes of the others. So each exchange
    simulates those outcomes afresh, keeps a few posterior draws for each, and scores on those.
    """
    space, rng = problem.space, np.random.default_rng(problem.seed)
    points = np.empty((0, space.dim))  # the first sweep grows the list
    for exchange in range(_SWEEPS * problem.steps):
        leaving, others = np.split(points, [int(len(points) == problem.steps)])
        candidates = _candidates(space, leaving, others, rng)
        values = _added_information(
            problem,
            [space.from_unit(point) for point in others],
            [space.from_unit(point) for point in candidates],
            jax.random.fold_in(jax.random.key(problem.seed), exchange),
        )
        points = np.vstack([others, candidates[np.argmax(values)]])
    return fixed_policy([space.from_unit(point) for point in points])


def _candidates(space: Space, leaving: Floats, others: Floats, rng: np.random.Generator) -> Floats:
    """Allowed points of the unit cube: the leaving one, some near the list, some anywhere."""
    held, points = np.vstack([leaving, others]), list(leaving)
    small = space.small_points(_CANDIDATES // 3, rng)
    points += [point for point in small if space.allows(space.from_unit(point))]
    for _ in range(_MAX_TRIES):
        point = rng.uniform(-0.05, 1.05, space.dim)  # so that some lie on the faces
        if len(held) and rng.random() < 0.5:
            parent = held[rng.integers(len(held)) if rng.random() < 0.5 else 0]
            step = 10 ** rng.uniform(-2, -0.7) * rng.normal(size=space.dim)
            point = parent + step * space.step_sizes(parent)
        if space.allows(space.from_unit(point := np.clip(point, 0, 1))):
            points.append(point)
        if len(points) == _CANDIDATES:
            break
    if not points:
        raise InputError("No design that was tried is allowed. Loosen the constraint.")
    return np.resize(points, (_CANDIDATES, space.dim))


def _added_information(
    problem: Problem, others: list[Design], candidates: list[Design], key: Array
) -> Floats:
    padded = np.zeros((problem.steps, len(problem.space.columns)))
    padded[: len(others)] = problem.inputs(others)
    arguments = problem.program, key, padded, len(others), problem.inputs(candidates)
    values = np.sum([_exchange(*arguments, f) for f in range(problem.program.num_factors)], axis=0)
    return problem.without_spent(values, candidates, problem.spent(others))


@partial(jax.jit, static_argnames="program")
def _exchange(
    program: Program, key: Array, others: Array, count: int, candidates: Array, factor: Array
) -> Array:
    """Each candidate's contrastive EIG, given the outcomes of the first `count` of `others`."""
    pool_key, past_key, pick_key, next_key = jax.random.split(jax.random.fold_in(key, factor), 4)
    pool = program.all_latents(prior_draws(program, pool_key, _POOL, factor), factor)[0]

    def log_likelihoods(key: Array, latents: Latents, sources: int, inputs: Array) -> Array:
        """Of an outcome from each of the first `sources` draws (rows), under each draw."""
        first = {name: values[:sources] for name, values in latents.items()}
        simulate = partial(program.simulate, inputs=inputs, factor=factor)
        outcomes = jax.vmap(simulate)(jax.random.split(key, sources), first)
        sites = jax.vmap(program.outcomes, (0, None, None))(latents, inputs, factor)
        # Without the barrier, XLA would work out each draw's distribution again for every outcome.
        sites, outcomes = lax.optimization_barrier((sites, outcomes))
        table = jax.vmap(jax.vmap(program.log_density, (0, None)), (None, 0))(sites, outcomes)
        return jnp.where(table < jnp.inf, table, -jnp.inf)

    def add_row(row: Array, total: Array) -> Array:
        row_key = jax.random.fold_in(past_key, row)
        return total + log_likelihoods(row_key, pool, _HISTORIES, others[row])

    weights = jax.nn.softmax(lax.fori_loop(0, count, add_row, jnp.zeros((_HISTORIES, _POOL))))
    resample = partial(systematic_resample, size=_DRAWS)
    picks = jax.vmap(resample)(jax.random.split(pick_key, _HISTORIES), weights)
    posteriors = {name: values[picks] for name, values in pool.items()}

    def gain(inputs: Array) -> Array:
        tables = jax.vmap(partial(log_likelihoods, sources=_DRAWS, inputs=inputs))(
            jax.random.split(next_key, _HISTORIES), posteriors
        )
        # The divergence that each outcome moves the draws by: far steadier than one log-ratio.
        entropies = jax.scipy.special.entr(jax.nn.softmax(tables.astype(jnp.float32))).sum(axis=-1)
        return jnp.log(_DRAWS) - jnp.nanmean(entropies.astype(float))

    return jnp.asarray(lax.map(gain, candidates))


def d_optimal_policy(problem: Problem) -> Policy:
    """The highest prior mean of log det(I + Fisher information).

    The information is about the program's coordinates, so I is the prior's precision wherever those
    are standard normal. A linear model with normal noise and priors makes the criterion exact.
    """
    program, space = problem.program, problem.space
    if program.discrete_latents:
        raise Unsupported("D-optimal design needs continuous latents. Use the policy 'static'.")
    rng, key = np.random.default_rng(problem.seed), jax.random.key(problem.seed)
    candidates = space.choices()
    if candidates is None:
        spread = map(space.from_unit, space.starting_points(_D_CANDIDATES, rng))
        candidates = [*filter(space.allows, spread), space.example]
    each = len(candidates) * program.num_factors * program.dim**2
    draws, inputs = int(np.clip(_TABLE_NUMBERS // each, 8, 256)), problem.inputs(candidates)
    tables = [_fisher(program, key, draws, inputs, f) for f in range(program.num_factors)]
    fisher = np.concatenate(tables, axis=1)  # (candidates, draws, dim, dim)

    chosen: list[int] = []  # the first sweep grows the list
    for _ in range(_D_SWEEPS * problem.steps):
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
