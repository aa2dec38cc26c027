"""EIG about a target that is less than all the latents.

About chosen latents it is by the chain rule: I(chosen; y) = I(all; y) - I(rest; y | chosen). The
last term is an ordinary EIG, averaged over sets of particles that share their chosen values.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.eig.estimators import (
    Resolution,
    in_chunks,
    information,
    label_information,
    particle_eig,
    structure_of,
)
from boxlab.design.eig.knowledge import coordinates_in, holding
from boxlab.design.eig.nested import MAX_LABELS
from boxlab.design.eig.precision import combine, stratified_mean
from boxlab.errors import Unsupported
from boxlab.inference.quadrature import Particles
from boxlab.inference.sampler import Run, Sampler
from boxlab.inference.smc import (
    Gaussian,
    History,
    log_likelihood,
    squared_norm,
    systematic_resample,
)
from boxlab.model.program import Program, derived_rows
from boxlab.model.world import Target

_SETS = 64
SET_SIZE = 512
_AT_ONCE = 8  # sets in one compiled call
_MAX_MOVES = 200

Derived = TypeVar("Derived")


class Conditionals(NamedTuple):
    particles: Particles  # with a leading axis of `_SETS`
    growth: Array  # of their variance in the last moves; high if they were still spreading out


class _Chain(NamedTuple):
    white: Array
    log_ratio: Array
    moves: Array
    spread: Array
    growth: Array


@partial(jax.jit, static_argnames=["program", "chosen"])
def conditional_particles(
    program: Program, chosen: frozenset[str], key: Array, particles: Particles, history: History
) -> Conditionals:
    """Copies of posterior draws, spread out by Metropolis moves on the other latents alone."""
    chart, factor = holding(program, chosen), jnp.zeros((), int)
    z = coordinates_in(chart, program, particles)
    held = chart.coordinates_of(chosen)
    # With the held coordinates first, moving the later whitened ones leaves them as they are.
    order = np.array(held + [i for i in range(chart.dim) if i not in held])
    z = jnp.where(particles.weights[:, None] > 0, z, 0.0)[:, order]
    fit, is_free = Gaussian.fit(z, particles.weights), np.arange(chart.dim) >= len(held)
    pick_key, move_key = jax.random.split(key)
    ranked = jnp.argsort(z[:, 0])  # so that the sets are stratified
    parents = ranked[systematic_resample(pick_key, particles.weights[ranked], _SETS)]
    start = jnp.repeat(fit.whiten(z[parents]), SET_SIZE, axis=0)

    def coordinates(white: Array) -> Array:
        return fit.colour(white)[:, np.argsort(order)]

    def log_ratio(white: Array) -> Array:
        """The posterior over the fitted Gaussian, which the proposals already follow."""
        latents, log_prior = chart.all_latents(coordinates(white), factor)
        fitted = log_likelihood(chart, latents, history, factor, factor, history.length)
        return log_prior + fitted + squared_norm(white) / 2

    def move(moves: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        white, current = state
        noise_key, other_key = jax.random.split(jax.random.fold_in(move_key, moves))
        size, accept = jax.random.uniform(other_key, (2, len(white)), jnp.float32).astype(float)
        step = jnp.minimum(1.0, 6 * jnp.exp(-5 * size))[:, None] * is_free
        noise = jax.random.normal(noise_key, white.shape, jnp.float32)
        proposed = jnp.sqrt(1 - step**2) * white + step * noise
        ratio = log_ratio(proposed)
        accepted = jnp.log(accept) < ratio - current
        return jnp.where(accepted[:, None], proposed, white), jnp.where(accepted, ratio, current)

    def spread_out(chain: _Chain) -> _Chain:
        moves = chain.moves + 8
        white, ratio = lax.fori_loop(chain.moves, moves, move, (chain.white, chain.log_ratio))
        spread = white.reshape(_SETS, SET_SIZE, -1).var(axis=1).sum()
        return _Chain(white, ratio, moves, spread, 1 - chain.spread / spread)

    chain = lax.while_loop(
        lambda chain: (chain.growth > 0.003) & (chain.moves < _MAX_MOVES),
        spread_out,
        _Chain(start, log_ratio(start), jnp.zeros((), int), jnp.zeros(()), jnp.ones(())),
    )
    z = coordinates(chain.white)
    weights = jnp.full(len(z), 1 / SET_SIZE)
    flat = Particles(z, chart.all_latents(z, factor)[0], weights)
    sets = jax.tree.map(lambda leaf: leaf.reshape(_SETS, SET_SIZE, *leaf.shape[1:]), flat)
    return Conditionals(sets, chain.growth)


@partial(jax.jit, static_argnames="program")
def _in_sets(program: Program, key: Array, sets: Particles, inputs: Array, count: Array) -> Array:
    resolution, factor = Resolution(stride=1, bins=32, outer=256), jnp.zeros((), int)

    def within(one: tuple[Array, Particles]) -> Array:
        return jnp.asarray(information(program, resolution, *one, None, inputs, count, factor))

    keys = jax.random.split(key, len(sets.weights))
    return jnp.swapaxes(lax.map(within, (keys, sets)), 0, 1)


def mean_information(run: Run, sets: Particles, inputs: Floats) -> Floats:
    """Rows as `particle_eig` gives them, on average over ordered sets of `SET_SIZE` particles."""
    parts = []
    for start in range(0, len(sets.weights), _AT_ONCE):
        places = np.arange(start, start + _AT_ONCE) % len(sets.weights)
        some = jax.tree.map(itemgetter(places), sets)
        key = jax.random.fold_in(run.key, start)
        parts.append(in_chunks(partial(_in_sets, run.program, key, some), inputs))
    rows = stratified_mean(np.concatenate(parts, axis=1)[:, : len(sets.weights)])
    # Sets are too small to show whether their bins hide clusters.
    rows[:, 2] += np.where(rows[:, 4] > 0.3, 0.06, 0.0)
    return rows[:, :4]


class TargetView:
    """A target, as one replicate of the posterior sees it."""

    def __init__(
        self,
        target: Target,
        sampler: Sampler,
        replicate: int,
        space: Space,
        known: Mapping[str, tuple[float, ...]],
    ) -> None:
        self.run, *other_factors = sampler.replicate(replicate)
        if other_factors:
            raise Unsupported("This world splits along a plate, so EIG is about all its latents.")
        self._target, self._sampler, self._replicate = target, sampler, replicate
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
            return np.array([self.about_outcomes([design]) for design in designs])
        inputs = np.array([self._space.inputs(design) for design in designs])
        program, chosen = self.run.program, frozenset(self._target.reveals)
        # Bins of one number suit a finite outcome. A continuous one can see inside a bin.
        is_binned = len(program.coordinates_of(chosen)) == 1 and structure_of(program).outcomes
        if (
            not (chosen and program.can_hold(chosen))
            or is_binned
            or chosen <= program.discrete_latents
        ):
            rows = particle_eig(self._sampler, inputs, self._replicate, rough, self._labels())
            if self._labels().max() > MAX_LABELS / 2:  # an experiment may see inside the bins
                rows[:, 2] += 2e-4 * np.expm1(2 * rows[:, 0].clip(0, 10))
            return rows
        history = self._sampler.history(self.run.length, self.run.factor)
        sets = self._once(
            ("sets", chosen),
            lambda: jax.tree.map(
                np.asarray,
                conditional_particles(program, chosen, self.run.key, self.run.particles, history),
            ),
        )
        some = jax.tree.map(itemgetter(slice(4, None, 8) if rough else slice(None)), sets.particles)
        about_all = particle_eig(self._sampler, inputs, self._replicate, rough)
        rows = combine(about_all, mean_information(self.run, some, inputs), sign=-1)
        rows[:, 2] += 0.06 * (sets.growth > 0.01)  # the other latents mix slowly
        return rows

    def about_outcomes(self, plan: Sequence[Design]) -> Floats:
        """The row of several designs together, where the target includes their outcomes."""
        table = self._outcome_table()
        seen = np.column_stack([table[self._space.format(design)] for design in plan])
        patterns = np.unique(seen, axis=0, return_inverse=True)[1].ravel()
        if patterns.max() >= MAX_LABELS:
            raise Unsupported(
                f"{len(plan)} runs are too many for a target that includes their outcomes."
            )
        one_hot = patterns[:, None] == np.arange(1 << int(patterns.max()).bit_length())
        value, stderr, correction = label_information(
            self.run.particles.weights, self._labels(), one_hot
        )
        return np.array([value, np.hypot(stderr, correction / 4), 0.0, 0.0])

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
    raise Unsupported(
        "EIG about several real numbers needs them to be latent sites. If other latents set the "
        "ends of their ranges, name those too."
    )
