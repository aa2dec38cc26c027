"""A fixed list of designs with the most total information, by coordinate exchange."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.policies.planner import DOptimal
from boxlab.design.policies.problem import Problem, inputs_of
from boxlab.design.policies.sampling import prior_draws
from boxlab.errors import InputError
from boxlab.inference.smc import systematic_resample
from boxlab.model.program import Latents, Program

_SWEEPS = 2
_CANDIDATES = 48  # in each exchange
_MAX_TRIES = 10_000  # to find them
_POOL = 4096  # prior draws, which every simulated history reweights
_HISTORIES = 512
_DRAWS = 16  # from each history's posterior


class Static(DOptimal):
    """One list for all rollouts, with the most total information.

    By the chain rule, a design adds its EIG given the outcomes of the others. So each exchange
    simulates those outcomes afresh, keeps a few posterior draws for each, and scores on those.
    That needs independent steps and EIG about all latents. Otherwise it is the D-optimal list.
    """

    def prepare(self) -> None:
        problem = self.problem
        if problem.space.carried or problem.aim.target:
            super().prepare()
            return
        space, rng = problem.space, np.random.default_rng(problem.seed)
        points = np.empty((0, space.dim))  # the first sweep grows the list
        # Under a budget only the list's start is run, so its order must stay.
        for exchange in range((_SWEEPS if problem.budget == np.inf else 1) * problem.steps):
            leaving, others = np.split(points, [int(len(points) == problem.steps)])
            candidates = _candidates(space, leaving, others, rng)
            values = _added_information(
                problem,
                [space.from_unit(point) for point in others],
                [space.from_unit(point) for point in candidates],
                jax.random.fold_in(jax.random.key(problem.seed), exchange),
            )
            points = np.vstack([others, candidates[np.argmax(values)]])
        self.designs = [space.from_unit(point) for point in points]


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
    padded[: len(others)] = inputs_of(problem.space, others)
    arguments = problem.program, key, padded, len(others), inputs_of(problem.space, candidates)
    values = np.sum([_exchange(*arguments, f) for f in range(problem.program.num_factors)], axis=0)
    return problem.worth(values, candidates, others)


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
