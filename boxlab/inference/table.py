"""The posterior of a whole table. It depends on the seed and the set of rows, not on their order.

Independent runs temper the whole likelihood in from the prior, and grow until they agree. A mixture
is fitted to all that they found. Each replicate then starts afresh from that mixture, which gives
the modes their weights and the table its evidence.
"""

from contextlib import ContextDecorator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.errors import ImpossibleObservation
from boxlab.inference import smc
from boxlab.inference.density import BLOCK, Density
from boxlab.inference.mixture import Mixture
from boxlab.inference.quadrature import sobol_normal
from boxlab.inference.tempering import (
    IMPOSSIBLE,
    UNREACHABLE,
    Mover,
    Path,
    Population,
    Tempered,
    effective_size,
    normalised,
    resample,
    temper,
)
from boxlab.model.program import Program

_GROWTH = 1, 1, 4, 4, 16, 16  # of successive runs
_ROUGH_SIZE = 4096  # the least size of run to trust with a rough likelihood
_WORK = 500_000  # rows evaluated for each of `num_particles`, after which no further run starts
_AGREEMENT = 0.15  # the largest Kolmogorov distance, in any coordinate, between runs that agree
_IN_THE_RACE = 12.0  # nats of evidence behind the best run

# On matrices this small, threads only wait.
_one_thread: ContextDecorator = threadpool_limits.wrap(1, "blas")


class Replicate(NamedTuple):
    cloud: smc.Cloud
    noise: Floats  # standard normal, and as evenly spread as the particles are
    is_confirmed: bool  # whether independent runs found this posterior


class TableFit:
    """Raises `ImpossibleObservation` if no latents can be found that give all the rows."""

    @_one_thread
    def __init__(self, density: Density, size: int, seed: int) -> None:
        self._density, self._size, self._seed = density, size, seed
        self._least = max(BLOCK, size // 16) * (2 if density.program.dim > 12 else 1)
        rng, runs = np.random.default_rng(seed), []
        for number, growth in enumerate(_GROWTH):
            runs.append(self._from_prior(number, growth * self._least, rng))
            if len(runs) < 2:
                continue
            self._best = max(runs, key=lambda run: run.log_evidence)
            rivals = [r for r in runs if r.log_evidence > self._best.log_evidence - _IN_THE_RACE]
            self._is_confirmed = any(
                _agree(run.population, self._best.population)
                for run in rivals
                if run is not self._best
            )
            pool = Population(
                *map(np.hstack, zip(*(run.population for run in rivals), strict=True))
            )
            self._direct = Path(
                density, centring=self._best.centring.refitted(density.program, pool.z)
            )
            pool = self._direct.into(pool)
            mixture = Mixture.fit(pool.z, np.ones(len(pool.log_base)))
            # Where many rows make a rough likelihood, small runs may all miss its highest peak.
            is_rough = len(mixture.shares) > 2 and density.num_rows > 4 * density.program.dim
            is_searched = not is_rough or growth * self._least >= _ROUGH_SIZE
            if (self._is_confirmed and is_searched) or density.work > _WORK * size:
                break
        self._path = replace(self._direct, reference=self._covering(mixture, pool, rng).defensive())

    @_one_thread
    def replicate(self, seed: int) -> Replicate:
        """Sobol points from the mixture, weighted exactly; tempered on if too few carry weight."""
        path, size, dim = self._path, self._size, self._density.program.dim
        assert path.reference is not None
        rng, normal = np.random.default_rng(seed), sobol_normal(size, dim + 2, seed).T
        # Sobol's first dimensions are its most even, so the noise gets the last.
        components = path.reference.pick(ndtr(normal[0]))
        population = path.at(path.reference.colour(normal[1:-1].copy(), components))
        # In few dimensions even a small share of Sobol points beats all the random ones.
        if effective_size(population.log_ratio) > min(0.08 * dim, 0.3) * size:
            weights, log_evidence = normalised(population.log_ratio)
            log_weights = population.log_ratio - log_evidence - np.log(size)
            population = path.out_of(population)
            even = population.take(resample(weights, BLOCK, rng))
        else:
            even, log_evidence, _ = temper(path, population, max(size // 4, min(size, BLOCK)), rng)
            even = Mover(self._direct, rng).sample(self._direct.at(path.into(even).z), size)
            population, log_weights = even, np.full(size, -np.log(size))
        # A replicate may differ from the runs by weighing better what they found.
        is_sound = log_evidence > self._best.log_evidence - 1 or _agree(even, self._best.population)
        parts = population.z.T, log_weights, population.log_target - self._log_constant
        cloud = smc.Cloud(*jax.device_put((*parts, np.float64(log_evidence), *self._scouts)))
        return Replicate(cloud, normal[-1], self._is_confirmed and is_sound)

    @property
    def _log_constant(self) -> float:
        return self._density.program.log_prior_constant

    @property
    def draws(self) -> Floats:
        """A block of posterior draws, as columns."""
        z = self._best.population.z
        return z[:, :: z.shape[1] // BLOCK]

    def _from_prior(self, number: int, size: int, rng: np.random.Generator) -> Tempered:
        seeds = [subseed(self._seed, number, part) for part in range(-(-2 * size // self._size))]
        z = np.hstack([_prior_draws(self._density, self._size, seed) for seed in seeds])
        path, log_share = Path(self._density), 0.0
        population = path.at(z)
        if number == 0:
            scouts = slice(0, self._size, smc.SCOUT_STRIDE)
            self._scouts = z.T[scouts], population.log_ratio[scouts]
        if np.isfinite(population.log_ratio).sum() < size / 2:
            approach = Path(self._density, to_support=True)
            inside, log_share, _ = temper(approach, approach.at(z), size, rng)
            population = path.at(inside.z)
        run = temper(path, population, size, rng)
        return run._replace(log_evidence=log_share + run.log_evidence)

    def _covering(self, mixture: Mixture, pool: Population, rng: np.random.Generator) -> Mixture:
        """`mixture`, with components added where it would seldom or never propose a particle.

        That is a mode which holds too few particles for a fit, or which one reached at the last.
        """
        log_ratio = pool.log_target - mixture.defensive().log_density(pool.z)
        missed = np.flatnonzero(log_ratio > np.median(log_ratio) + np.log(self._size / 50))
        if not len(missed):
            return mixture
        population = pool.take(np.sort(np.resize(rng.permutation(missed), BLOCK)))
        mover, local = Mover(self._direct, rng), mixture
        for _ in range(4):
            population = mover.move(population, 1.0, local)
            local = Mixture.fit(population.z, np.ones(BLOCK))
        return Mixture(
            np.concatenate([0.8 * mixture.shares, 0.2 * local.shares]),
            np.concatenate([mixture.means, local.means]),
            np.concatenate([mixture.roots, local.roots]),
        )


class Witnesses(NamedTuple):
    """Points at which every row so far is possible. They spare a fit for each row that is told."""

    z: Floats
    are_left: NDArray[np.bool_]
    floor: float = -1000.0  # a row's log-likelihood from which tempering is sure to reach it
    vouch: bool = True  # for the last rows

    @classmethod
    def of_prior(cls, density: Density, size: int, seed: int) -> "Witnesses":
        z = _prior_draws(density, size, seed)[:, :: max(1, size // BLOCK)]
        return cls(z, np.ones(z.shape[1], bool))

    def after(self, added: Density) -> "Witnesses":
        fit = np.where(self.are_left, added(self.z)[1], -np.inf) / added.num_rows
        return self._replace(are_left=fit > -np.inf, vouch=bool(fit.max() > self.floor))

    def renewed(self, table: TableFit, added: Density) -> "Witnesses":
        """The floor sinks with each misfit, so that a table of them is not fitted at every row."""
        fit = added(table.draws)[1] / added.num_rows
        return Witnesses(table.draws, fit > -np.inf, min(2 * self.floor, 10 * fit.max()))


def updated(
    program: Program, key: Array, cloud: smc.Cloud, history: smc.History, factor: np.int64
) -> tuple[smc.Cloud, float]:
    """The cloud with the last row of `history` too, and the share of particles that are stuck.

    If earlier rows turn out to have hidden a mode, all the rows are fitted again as a table.
    """
    cloud, report = smc.step(program, key, cloud, history, factor)
    if report.lost_a_mode:
        inputs, outcomes = (np.asarray(values)[: history.length] for values in history[:2])
        seed = subseed(0, *jax.random.key_data(key).tolist())
        fit = TableFit(Density(program, inputs, outcomes, int(factor)), len(cloud.z), seed)
        return fit.replicate(seed).cloud, 0.0
    if not (report.possible and report.reached):
        raise ImpossibleObservation(UNREACHABLE if report.possible else IMPOSSIBLE)
    return cloud, float(report.stuck_share)


def _prior_draws(density: Density, size: int, seed: int) -> Floats:
    """As columns, from Sobol points."""
    program = density.program
    normal = sobol_normal(size, program.dim, seed)
    return np.asarray(smc.init(program, jax.random.key(seed), normal, density.factor).z).T


def _agree(first: Population, second: Population) -> bool:
    columns = (np.sort(np.vstack([each.z, each.log_target])) for each in (first, second))
    return all(
        np.abs(np.searchsorted(b, a) / len(b) - np.searchsorted(a, a) / len(a)).max() < _AGREEMENT
        for a, b in zip(*columns, strict=True)
    )
