"""EIG of many designs whose outcome is several normal numbers, from draws that they all share.

An imagined outcome's density is averaged over the particles, and over draws of the nuisances given
its chosen latents. Either log is too low on average without the draw that gave the outcome, and
too high with it. A design whose bounds lie too far apart is left to the full estimators.
"""

from collections.abc import Collection
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.design.eig.channels import split_channel
from boxlab.design.eig.knowledge import Knowledge
from boxlab.design.eig.precision import enough_error
from boxlab.design.eig.results import cost_of
from boxlab.inference.proposals import log_sum, resample_rows, shares_of
from boxlab.inference.quadrature import GROUPS
from boxlab.inference.sampler import Sampler
from boxlab.model.kept import remembered, stored
from boxlab.model.program import Latents, Program, in_single_precision
from boxlab.model.unrolling import SMALL_LOOPS


class _Pass(NamedTuple):
    sets: int  # of draws that share their chosen latents
    results: int  # imagined in each set
    nuisances: int  # draws in each set
    particles: int


class _Draws(NamedTuple):
    """Points, or else their latents, on leading axes. Weights add up to 1."""

    truths: Any  # (sets, results)
    noise: Any  # of each truth's outcome, standardised
    particles: Any
    weights: Any
    moments: Any  # of each particle, in the chosen coordinates
    nuisances: Any  # (sets, nuisances), or None
    nuisance_weights: Any


_REPEATS = 6  # of the last pass, with new results
_PASSES = (
    _Pass(128, 2, 256, 1024),
    _Pass(256, 4, 512, 2048),
    *[_Pass(512, 8, 2048, 4096)] * _REPEATS,
)
_SOURCES = 32  # draws of the nuisances, from which those of a set's truths are picked
_MOST_COST = 400  # of one evaluation. A dearer model is better served by a search for each mode
_MOST_DIM, _MOST_NUMBERS = 12, 16
_REACH = 1e4  # in noise widths: how far apart outcomes may lie in single precision


@cache
@remembered
def suits_contrasts(program: Program) -> bool:
    is_small = program.dim <= _MOST_DIM and 1 < program.outcome_size <= _MOST_NUMBERS
    if not is_small or program.cost > 1 or program.num_factors > 1 or program.discrete_latents:
        return False

    def means(z: Array, inputs: Array) -> object:
        return _normals(program, program.latents(z, jnp.zeros((), int))[0], inputs)

    found = jax.eval_shape(means, np.zeros(program.dim), np.zeros(len(program.inputs)))
    return found is not None and cost_of(program, 1, 1) <= _MOST_COST


def contrasted_eig(
    sampler: Sampler,
    replicate: int,
    chosen: Collection[str],
    inputs: Floats,
    tolerance: float | None,
) -> Floats:
    """Rows of each design's EIG and its error, or NaN. With nothing chosen, about all latents."""
    rows, pending = np.full((len(inputs), 2), np.nan), np.arange(len(inputs))
    (run,) = sampler.replicate(replicate)
    knowledge = Knowledge.of(sampler, run, chosen)
    totals = np.zeros((len(inputs), 3))
    for number, each in enumerate(_PASSES):
        if not len(pending) or 2 * each.particles > len(knowledge.z) or run.stuck_share > 0.5:
            break
        repeats = _PASSES[: number + 1].count(each)
        with np.errstate(all="ignore"):
            found = _Contrasts(knowledge, each, number).estimate(inputs[pending])
        totals[pending] = found + (totals[pending] if repeats > 1 else 0)
        value, variance, bias = totals[pending].T / repeats
        error, aim = np.sqrt(variance / repeats + bias**2), tolerance or enough_error(value)
        is_good = error <= aim
        if each == _PASSES[-1] or 4 * is_good.sum() >= 3 * len(pending):  # or else it was luck
            rows[pending[is_good]] = np.c_[np.maximum(value, 0), error][is_good]
        # What the passes that are left could make of it.
        growth = _PASSES[-1].particles / each.particles
        is_hopeful = np.sqrt(variance / _REPEATS + bias**2) < aim * growth**1.5
        pending = pending[np.isnan(rows[pending, 0]) & is_hopeful]
    return rows


class _Contrasts:
    def __init__(self, knowledge: Knowledge, effort: _Pass, number: int) -> None:
        self.knowledge, program = knowledge, knowledge.program
        rng, half = np.random.default_rng(subseed(knowledge.seed, number)), len(knowledge.z) // 2
        self.aimed = knowledge.held if len(knowledge.held) else knowledge.free
        # The truths come from one half of the particles, and are contrasted with the other.
        count = effort.sets * (1 if len(knowledge.held) else effort.results)
        picks = resample_rows(knowledge.weights[None, half:], count, rng.random(1))[0]
        truths = knowledge.z[half + picks].reshape(effort.sets, -1, program.dim)
        particles, weights = knowledge.z[: effort.particles], knowledge.weights[: effort.particles]
        weights = weights / weights.sum()
        # The weight that each truth would have among the particles, and among its nuisances.
        self.shares = [np.full((effort.sets, effort.results), weights @ weights)]
        nuisances = nuisance_weights = None
        if len(knowledge.held):
            points, logs = self._nuisances(truths, _SOURCES + effort.nuisances, rng)
            own = resample_rows(shares_of(logs[:, :_SOURCES]), effort.results, rng.random(count))
            truths, nuisances = np.take_along_axis(points, own[..., None], 1), points[:, _SOURCES:]
            relative = np.exp(logs - log_sum(logs[:, _SOURCES:], 1)[:, None])
            nuisance_weights = relative[:, _SOURCES:]
            self.shares.append(np.take_along_axis(relative, own, 1))
        noise = rng.standard_normal((effort.sets, effort.results, program.outcome_size))
        self.count = count
        moments, self.own = self._moments(particles), self._moments(truths)
        self.draws = _Draws(truths, noise, particles, weights, moments, nuisances, nuisance_weights)

    def _nuisances(
        self, truths: Floats, size: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Points with each truth's chosen latents, itself first, and their log weights."""
        knowledge, points = self.knowledge, np.repeat(truths, size, axis=1)
        reference = knowledge.reference(truths[:, 0, knowledge.held])
        points[:, 1:, knowledge.free] = reference.sample(size - 1, rng)
        if knowledge.is_standard_normal:
            return points, np.zeros(points.shape[:2])
        logs = knowledge.log_density(points) - reference.log_density(points[..., knowledge.free])
        return points, np.nan_to_num(logs, nan=-np.inf)

    def _moments(self, points: Floats) -> Floats:
        dim = self.knowledge.program.dim
        return self.knowledge.moments(points)[..., np.r_[self.aimed, dim + self.aimed]]

    def estimate(self, inputs: Floats) -> Floats:
        """Rows of value, the variance that new results would lower, and the error that stays."""
        program, knowledge = self.knowledge.program, self.knowledge
        prepared = _prepared(program, self.draws)
        squares = self._moments(knowledge.z)[:, len(self.aimed) :].sum(axis=1).reshape(GROUPS, -1)
        weights = knowledge.weights.reshape(GROUPS, -1)
        by_group = np.sum(weights * squares, axis=1) / weights.sum(axis=1)
        remoteness = self.own[..., len(self.aimed) :].sum(axis=2) - np.sum(weights * squares)
        found = [_sums(program, prepared, row) for row in inputs]
        return np.array([self._row(remoteness, by_group.var(), sums) for sums in found])

    def _row(self, remoteness: Floats, scatter: float, sums: list[Array]) -> tuple[float, ...]:
        """Control variates take out what the truth and each result's posterior predict."""
        sides, controls = [], [np.ones_like(remoteness), remoteness]
        for each, share in zip(sums, self.shares, strict=True):
            means = np.asarray(each, float)
            total = means[..., 0] + share
            sides.append(np.log([means[..., 0], total / (1 + share)]))
            controls.append(means[..., 1] / total)
            if means.shape[2] > 2:
                part = share[..., None] / 4  # particles are too even for the truth to count whole
                posterior = (means[..., 2:] + part * self.own) / (means[..., :1] + part)
                centre, square = np.split(posterior, 2, axis=2)
                spread, miss = square - centre**2, self.own[..., : len(self.aimed)] - centre
                controls.append(np.sum((miss**2 - spread) / (spread + 1e-4), axis=2))
        gaps = [np.mean(within - without) for without, within in sides]
        values, columns = np.mean(sum(sides[1:]) - sides[0], axis=(0, 2)), np.mean(controls, 2).T
        if not (np.isfinite(columns).all() and np.isfinite(values).all()):
            return np.nan, np.nan, np.nan
        # Each set is corrected by the slopes that the others give, or the correction is biased.
        inverse = np.linalg.pinv(columns, rcond=1e-9)
        slopes = inverse @ values
        residuals = (values - columns @ slopes) / (1 - np.sum(columns * inverse.T, axis=1))
        corrected = slopes[0] + residuals * (1 - inverse[0])
        # All the truths may have missed a rare and telling one.
        variance = corrected.var(ddof=1) / len(values) + (2 / self.count) ** 2
        # The particles are more even than random draws, whose two biases nearly cancel.
        bias = gaps[0] / 2 + sum(gaps[1:]) / 4
        return (
            corrected.mean(),
            variance,
            np.sqrt(scatter * slopes[1] ** 2 / (GROUPS - 1) + bias**2),
        )


@stored()
@partial(jax.jit, static_argnums=0, compiler_options=SMALL_LOOPS)
def _prepared(program: Program, draws: _Draws) -> _Draws:
    def latents(z: Array) -> Latents:
        flat = program.all_latents(z.reshape(-1, program.dim), jnp.zeros((), int))[0]
        return {name: v.reshape(*z.shape[:-1], *v.shape[1:]) for name, v in flat.items()}

    points = draws.truths, draws.particles, draws.nuisances
    truths, particles, nuisances = jax.tree.map(latents, points)
    rounded = in_single_precision(draws)
    return rounded._replace(truths=truths, particles=particles, nuisances=nuisances)


def _normals(program: Program, latents: Latents, inputs: Array) -> tuple[Array, Array] | None:
    """The mean and the standard deviation of each number, if all are normal."""
    parts, sites = [], program.outcomes(latents, inputs, jnp.zeros((), int))
    for site, shape in zip(sites, program.outcome_shapes, strict=True):
        if (channel := split_channel(site)) is None or channel[0] is not dist.Normal:
            return None
        parts.append([jnp.broadcast_to(each, shape).ravel() for each in channel[1:]])
    ratio, scale = map(jnp.concatenate, zip(*parts, strict=True))
    return ratio * scale, scale


@stored()
@partial(jax.jit, static_argnums=0, compiler_options=SMALL_LOOPS)
def _sums(program: Program, draws: _Draws, inputs: Array) -> list[Array]:
    """For each result, means of the ratio of other draws' densities to its own.

    They are of the ratio itself, of it times its log, and of it times each moment.
    """
    normals: Any = jax.vmap(partial(_normals, program, inputs=inputs))
    mean, scale = lax.optimization_barrier(jax.vmap(normals)(draws.truths))
    origin = mean[0, 0]
    outcomes = mean - origin + scale * draws.noise
    own = -jnp.sum(draws.noise**2 / 2 + jnp.log(scale / scale[0, 0]), axis=2)
    own = jnp.where(jnp.all(jnp.abs(outcomes) < _REACH * scale), own, jnp.nan)
    unit = scale[0, 0]
    results = lax.optimization_barrier(in_single_precision((outcomes / unit, own)))

    def against(latents: Latents, weights: Array, moments: Array | None) -> Any:
        mean, scale = normals(latents)
        # A row for each number, since XLA vectorises only along the last axis.
        columns = list(((mean - origin) / unit).T), list((unit / scale).T)
        centres, precisions = lax.optimization_barrier(in_single_precision(columns))
        height = lax.optimization_barrier(sum(map(jnp.log, precisions)))

        def means(outcome: Array, own: Array) -> Array:
            terms = zip(outcome, centres, precisions, strict=True)
            logs = height - own - sum(((y - c) * p) ** 2 for y, c, p in terms) / 2
            logs = lax.optimization_barrier(jnp.maximum(logs, -60))
            ratios = lax.optimization_barrier(weights * jnp.exp(logs))
            found = jnp.stack([ratios.sum(), (ratios * logs).sum()])
            return found if moments is None else jnp.concatenate([found, ratios @ moments])

        return jax.vmap(means)

    whole = against(draws.particles, draws.weights, draws.moments)
    sums = [lax.map(lambda each: whole(*each), results)]
    if draws.nuisances is not None:
        sets = draws.nuisances, draws.nuisance_weights, results
        sums.append(lax.map(lambda each: against(each[0], each[1], None)(*each[2]), sets))
    return sums
