"""The posterior of a whole table. It depends on the seed and the set of rows, not on their order.

Independent runs temper the whole likelihood in from the prior, and grow until they agree. A mixture
is fitted to all that they found. Each replicate then starts afresh from that mixture, which gives
the modes their weights and the table its evidence.
"""

from contextlib import ContextDecorator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.inference import smc
from boxlab.inference.density import BLOCK, Density, Labels
from boxlab.inference.mixture import Mixture
from boxlab.inference.quadrature import sobol_normal
from boxlab.inference.tempering import (
    Mover,
    Path,
    Population,
    Tempered,
    effective_size,
    normalised,
    resample,
    temper,
)

_GROWTH = 1, 1, 4, 4, 16, 16  # of successive runs
_ROUGH_SIZE = 4096  # the least size of run to trust with a rough likelihood
_WORK = 500_000  # rows evaluated for each of `num_particles`, after which no further run starts
_AGREEMENT = 0.15  # the largest Kolmogorov distance, in any coordinate, between runs that agree
_IN_THE_RACE, _BEHIND = 12.0, 1.0  # nats of evidence behind the best run

# On matrices this small, threads only wait.
_one_thread: ContextDecorator = threadpool_limits.wrap(1, "blas")


class Replicate(NamedTuple):
    state: smc.State
    noise: Floats | None  # standard normal, and as evenly spread as the particles are
    is_confirmed: bool  # whether independent runs found this posterior


class _Search(NamedTuple):
    best: Tempered  # the run with the most evidence
    is_confirmed: bool  # by another run
    path: Path  # to the posterior with its labels sorted, in coordinates that suit it
    pool: Population  # of all the runs that count, on that path
    mixture: Mixture  # fitted to the pool


class TableFit:
    """Raises `ImpossibleObservation` if no latents can be found that give all the rows.

    `known` is a posterior of these rows that was found otherwise. It counts as one of the runs.
    """

    @_one_thread
    def __init__(
        self, density: Density, size: int, seed: int, known: smc.State | None = None
    ) -> None:
        self.searched, self._size, self._seed = density, size, seed
        self.density, self._offset = density, 0.0  # the replicates', and its excess over the runs'
        least = max(BLOCK, size // 16) * (2 if density.program.dim > 12 else 1)
        self._least = least * density.block // BLOCK
        self._rng = np.random.default_rng(seed)
        self._first = self._from_prior(0)
        self._labels = Labels.of(density.program, density, self.draws)
        self._state, self._known = known, None if known is None else self._as_run(known)

    def refine(self, density: Density) -> None:
        """Weigh the replicates by a more exact density than the one that is searched."""
        gaps = density(self.draws)[1] - self.searched(self.draws)[1]
        self.density, self._offset = density, float(np.median(gaps))

    @cached_property
    @_one_thread
    def _search(self) -> _Search:
        density, runs = self.searched, [self._known] if self._known else []
        folded = density.folded(self._labels)
        for number, growth in enumerate(_GROWTH):
            runs.append(self._sorted(self._from_prior(number) if number else self._first))
            if len(runs) < 2:
                continue
            best = max(runs, key=lambda run: run.log_evidence)
            rivals = [r for r in runs if r.log_evidence > best.log_evidence - _IN_THE_RACE]
            is_confirmed = any(
                _agree(run.population, best.population) for run in rivals if run is not best
            )
            if self._known and all(_upholds(run, self._known) for run in runs[1:]):
                best, is_confirmed = self._known, True
            pool = Population(
                *map(np.hstack, zip(*(run.population for run in rivals), strict=True))
            )
            path = Path(folded, centring=best.centring.refitted(density.program, pool.z))
            pool = path.into(pool)
            mixture = Mixture.fit(pool.z, np.ones(len(pool.log_base)))
            # Where many rows make a rough likelihood, small runs may all miss its highest peak.
            is_rough = len(mixture.shares) > 2 and density.num_rows > 4 * density.program.dim
            is_searched = (
                not is_rough or growth * self._least >= _ROUGH_SIZE * density.block // BLOCK
            )
            if (is_confirmed and is_searched) or density.work > _WORK * self._size:
                break
        return _Search(best, is_confirmed, path, pool, mixture)

    @_one_thread
    def replicate(self, seed: int, may_be_known: bool = False) -> Replicate:
        """Sobol points from the mixture, weighted exactly; tempered on if too few carry weight.

        With `may_be_known`, the known posterior spares the tempering if the search upholds it.
        """
        (best, is_confirmed, direct, *_), proposal = self._search, self._proposal
        direct = replace(direct, density=self.density.folded(self._labels))
        path, dim = replace(direct, reference=proposal), self.searched.program.dim
        # Of a dear density, each particle stands for several.
        copies = min(4, self._size // BLOCK) if self.density.is_dear else 1
        rng, size = np.random.default_rng(seed), self._size // copies
        noise = sobol_normal(self._size, dim + 2, seed).T
        normal = noise[:, ::copies]
        # Sobol's first dimensions are its most even, so the noise gets the last.
        population = path.at(proposal.colour(normal[1:-1].copy(), proposal.pick(ndtr(normal[0]))))
        # In few dimensions even a small share of Sobol points beats all the random ones.
        if effective_size(population.log_ratio) > min(0.08 * dim, 0.3) * size:
            weights, log_evidence = normalised(population.log_ratio)
            log_weights = population.log_ratio - log_evidence - np.log(size)
            population = path.out_of(population)
            even = population.take(resample(weights, BLOCK, rng))
        elif may_be_known and self._state and best is self._known and is_confirmed:
            return Replicate(self._state, None, True)
        else:
            even, log_evidence, _ = temper(
                path, population, max(size // 4, min(size, self.density.block)), rng
            )
            even = Mover(direct, rng).sample(direct.at(path.into(even).z), size)
            population, log_weights = even, np.full(size, -np.log(size))
        # A replicate may differ from the runs by weighing better what they found.
        shifted = even._replace(log_base=even.log_base - self._offset)
        is_sound = log_evidence - self._offset > best.log_evidence - _BEHIND
        is_sound = is_sound or _agree(shifted, best.population)
        log_target = population.log_target - self._labels.log_copies - self._log_constant
        own = self._labels.shuffled(population.z, rng).T, log_weights - np.log(copies), log_target
        parts = [np.repeat(part, copies, axis=0) for part in own]
        state = smc.State(*jax.device_put((*parts, np.float64(log_evidence), *self._scouts)))
        return Replicate(state, noise[-1], is_confirmed and is_sound)

    @property
    def _log_constant(self) -> float:
        return self.searched.program.log_prior_constant

    @property
    def draws(self) -> Floats:
        """A block of posterior draws, as columns."""
        z = self._first.population.z
        return z[:, :: z.shape[1] // self.searched.block]

    def _as_run(self, state: smc.State) -> Tempered:
        z, log_weights, log_target, log_evidence = map(np.asarray, state[:4])
        whole = Population(z.T, log_target + self._log_constant, np.zeros(len(z)))
        even = whole.take(resample(np.exp(log_weights), 2 * self._least, self._rng))
        return self._sorted(Tempered(even, float(log_evidence), self._first.centring))

    def _sorted(self, run: Tempered) -> Tempered:
        z, log_base, log_ratio = run.population
        folded = Population(self._labels.sorted(z), log_base + self._labels.log_copies, log_ratio)
        return run._replace(population=folded)

    def _from_prior(self, number: int) -> Tempered:
        size, rng = _GROWTH[number] * self._least, self._rng
        seeds = [subseed(self._seed, number, part) for part in range(-(-2 * size // self._size))]
        z = np.hstack([_prior_draws(self.searched, self._size, seed) for seed in seeds])
        path, log_share = Path(self.searched), 0.0
        population = path.at(z)
        if number == 0:
            scouts = slice(0, self._size, smc.SCOUT_STRIDE)
            self._scouts = z.T[scouts], population.log_ratio[scouts]
        if np.isfinite(population.log_ratio).sum() < size / 2:
            approach = Path(self.searched, to_support=True)
            inside, log_share, _ = temper(approach, approach.at(z), size, rng)
            population = path.at(inside.z)
        run = temper(path, population, size, rng)
        return run._replace(log_evidence=log_share + run.log_evidence)

    @cached_property
    def _proposal(self) -> Mixture:
        """The search's mixture, with components added where it would seldom propose a particle.

        That is a mode which holds too few particles for a fit, or which one reached at the last.
        """
        (_, _, path, pool, mixture), rng = self._search, self._rng
        log_ratio = pool.log_target - mixture.defensive().log_density(pool.z)
        missed = np.flatnonzero(log_ratio > np.median(log_ratio) + np.log(self._size / 50))
        if not len(missed):
            return mixture.defensive()
        block = self.searched.block
        population = pool.take(np.sort(np.resize(rng.permutation(missed), block)))
        mover, local = Mover(path, rng), mixture
        for _ in range(4):
            population = mover.move(population, 1.0, local)
            local = Mixture.fit(population.z, np.ones(block))
        return Mixture(
            np.concatenate([0.8 * mixture.shares, 0.2 * local.shares]),
            np.concatenate([mixture.means, local.means]),
            np.concatenate([mixture.roots, local.roots]),
        ).defensive()


class Witnesses(NamedTuple):
    """Points at which every row so far is possible. They spare a fit for each row that is told."""

    z: Floats
    are_left: NDArray[np.bool_]
    floor: float  # a row's log-likelihood from which tempering is sure to reach it
    vouch: bool = True  # for the last rows

    @classmethod
    def of_prior(cls, density: Density, size: int, seed: int, floor: float) -> "Witnesses":
        z = _prior_draws(density, size, seed)[:, :: max(1, size // BLOCK)]
        return cls(z, np.ones(z.shape[1], bool), floor)

    def after(self, added: Density) -> "Witnesses":
        fit = np.where(self.are_left, added(self.z)[1], -np.inf) / added.num_rows
        return self._replace(are_left=fit > -np.inf, vouch=bool(fit.max() > self.floor))

    def renewed(self, table: TableFit, added: Density) -> "Witnesses":
        """The floor sinks with each misfit, so that a table of them is not fitted at every row."""
        fit = added(table.draws)[1] / added.num_rows
        return Witnesses(table.draws, fit > -np.inf, min(2 * self.floor, 10 * fit.max()))


def _prior_draws(density: Density, size: int, seed: int) -> Floats:
    """As columns, from Sobol points."""
    program = density.program
    normal = sobol_normal(size, program.dim, seed)
    if program.is_standard_normal:
        return normal.T.copy()
    return np.asarray(smc.init(program, jax.random.key(seed), normal, density.factor).z).T


def _upholds(run: Tempered, known: Tempered) -> bool:
    """A small run with less evidence has missed something, and not found something new."""
    is_behind = run.log_evidence < known.log_evidence - _BEHIND
    return is_behind or _agree(run.population, known.population)


def _agree(first: Population, second: Population) -> bool:
    columns = (np.sort(np.vstack([each.z, each.log_target])) for each in (first, second))
    most = _AGREEMENT * np.sqrt(BLOCK / min(BLOCK, first.z.shape[1], second.z.shape[1]))
    return all(
        np.abs(np.searchsorted(b, a) / len(b) - np.searchsorted(a, a) / len(a)).max() < most
        for a, b in zip(*columns, strict=True)
    )
