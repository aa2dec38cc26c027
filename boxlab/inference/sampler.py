"""Independent runs of SMC on a program, given a growing list of observations."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.errors import ImpossibleObservation, InputError, warn
from boxlab.inference import smc
from boxlab.inference.density import Density, latents_at
from boxlab.inference.quadrature import Particles, best_particles, sobol_normal
from boxlab.inference.table import TableFit, Witnesses, updated
from boxlab.model.program import Program, simulate_rows

MAX_OBSERVATIONS = 1_000_000
_FIRST_CAPACITY = 4096  # observations; only past this does a buffer grow, and JAX compile again


class Run:
    """One replicate for one factor. Its state depends on its seed and the observations alone."""

    def __init__(self, sampler: "Sampler", seed: int, factor: int) -> None:
        self.program, self.factor = sampler.program, np.int64(factor)
        self._sampler, self._seed = sampler, seed
        start_key, self._step_key, self.key = jax.random.split(jax.random.key(seed), 3)
        self.length, self.stuck_share, self.is_confirmed = sampler.table_length, 0.0, True
        self._particles: Particles | None = None
        self.memo: dict[object, Any] = {}  # whatever was derived from the current particles
        if self.length:
            self.cloud, noise, self.is_confirmed = sampler.table(factor).replicate(seed)
            latents = latents_at(self.program, self.cloud.z, self.factor)
            weighing = jax.device_put((np.exp(self.cloud.log_weights), noise))
            self._particles = Particles(self.cloud.z, latents, *weighing)
        else:
            self.cloud = smc.init(self.program, start_key, self._normal[:, 1:], self.factor)

    @cached_property
    def _normal(self) -> Array:
        normal = sobol_normal(self._sampler.size, self.program.dim + 1, self._seed)
        return cast(Array, jax.device_put(normal))

    def within(self, sampler: "Sampler") -> "Run":
        twin = copy.copy(self)
        twin._sampler, twin.memo = sampler, dict(self.memo)
        return twin

    def catch_up(self) -> None:
        while self.length < len(self._sampler):
            history = self._sampler.history(self.length + 1, self.factor)
            self.cloud, stuck = updated(
                self.program, self._step_key, self.cloud, history, self.factor
            )
            self.stuck_share, self._particles, self.memo = stuck or self.stuck_share, None, {}
            self.length += 1

    @property
    def particles(self) -> Particles:
        if self._particles is None:
            history = self._sampler.history(self.length, self.factor)
            self._particles = best_particles(
                self.program, self.cloud, self._normal, history, self.factor
            )
        return self._particles

    @property
    def resampled(self) -> NDArray[np.intp]:
        """Indices that pick each particle in proportion to its weight."""
        below = np.cumsum(np.asarray(self.particles.weights))
        marks = (np.arange(len(below)) + 0.5) / len(below) * below[-1]
        return np.asarray(np.searchsorted(below, marks))

    def simulate(self, inputs: Floats, stream: int, predicted: bool = False) -> Floats:
        """One draw from each particle. Different streams have independent noise."""
        rows = np.broadcast_to(inputs, (self._sampler.size, len(self.program.inputs)))
        key, latents = jax.random.fold_in(self.key, stream), self.particles.latents
        return np.asarray(simulate_rows(self.program, key, latents, rows, self.factor, predicted))


class Sampler:
    """Independent replicates of the posterior, each made and updated only when it is asked for.

    The first `table_length` observations are fitted as a whole, in no order. Any later ones were
    drawn from the model itself, as in an episode, and are taken in one at a time.
    """

    def __init__(self, program: Program, seed: int, size: int) -> None:
        self.program, self.seed, self.size = program, seed, size
        self._inputs = np.zeros((_FIRST_CAPACITY, len(program.inputs)))
        self._outcomes = np.zeros((program.num_factors, _FIRST_CAPACITY, program.outcome_size))
        self._length = self.table_length = 0
        self._is_sorted = True
        self._replicates: dict[int, list[Run]] = {}
        self._tables: dict[int, TableFit] = {}  # by factor, as the witnesses are
        self._witnesses: dict[int, Witnesses] = {}

    def __len__(self) -> int:
        return self._length

    def history(self, length: int, factor: np.int64) -> smc.History:
        if not self._is_sorted:  # so that sums over the table round alike in any order of rows
            rows = slice(self.table_length)
            order = np.lexsort(np.hstack([self._inputs[rows], *self._outcomes[:, rows]]).T)
            self._inputs[rows], self._outcomes[:, rows] = (
                self._inputs[order],
                self._outcomes[:, order],
            )
            self._is_sorted = True
        buffers = self._inputs, self._outcomes[factor], np.int64(length)
        return smc.History(*buffers)  # type: ignore[arg-type]  # JAX takes NumPy arrays

    def observe(self, inputs: Sequence[float], outcome: Sequence[float], check: bool) -> None:
        """Add an observation.

        With `check` it is a measurement, which may be anything. If it is impossible it raises, and
        changes nothing; else it makes one table with all the observations before it.
        """
        if self._length == MAX_OBSERVATIONS:
            raise InputError(f"A posterior holds at most {MAX_OBSERVATIONS:,} observations.")
        if self._length == len(self._inputs):
            self._inputs = np.concatenate([self._inputs, self._inputs])
            self._outcomes = np.concatenate([self._outcomes, self._outcomes], axis=1)
        self._inputs[self._length] = inputs
        self._outcomes[:, self._length] = np.reshape(outcome, (self.program.num_factors, -1))
        if check:
            self._extend_table(self._length + 1)
        self._length += 1

    def table(self, factor: int) -> TableFit:
        if factor not in self._tables:
            try:
                self._tables[factor] = self._fit(self.table_length, factor)
            except ImpossibleObservation as error:
                raise ImpossibleObservation(f"The table cannot be fitted: {error}.") from None
        return self._tables[factor]

    def _extend_table(self, length: int) -> None:
        """Fit nothing yet, unless only a fit can tell whether the new rows are possible."""
        witnesses, tables = {}, {}
        for factor in range(self.program.num_factors):
            added = self._density(slice(self.table_length, length), factor)
            before = self._witnesses.get(factor) or Witnesses.of_prior(added, self.size, self.seed)
            witnesses[factor] = before.after(added)
            if not witnesses[factor].vouch:
                tables[factor] = self._fit(length, factor)
                witnesses[factor] = before.renewed(tables[factor], added)
        self._witnesses, self._tables, self._replicates = witnesses, tables, {}
        self.table_length, self._is_sorted = length, False

    def _fit(self, length: int, factor: int) -> TableFit:
        return TableFit(self._density(slice(length), factor), self.size, subseed(self.seed, factor))

    def _density(self, rows: slice, factor: int) -> Density:
        return Density(self.program, self._inputs[rows], self._outcomes[factor, rows], factor)

    def branch(self, index: int) -> "Sampler":
        """A copy that can take further observations, and starts with one replicate up to date."""
        runs, twin = self.replicate(index), copy.copy(self)
        twin._inputs, twin._outcomes = self._inputs.copy(), self._outcomes.copy()
        twin._replicates = {index: [run.within(twin) for run in runs]}
        return twin

    def replicate(self, index: int) -> list[Run]:
        """One run for each factor, up to date."""
        if index not in self._replicates:
            seeds = np.random.SeedSequence([self.seed, index]).generate_state(
                self.program.num_factors
            )
            self._replicates[index] = [Run(self, int(s), f) for f, s in enumerate(seeds)]
        for run in self._replicates[index]:
            run.catch_up()
            if not run.is_confirmed:
                warn(
                    "Independent runs of the sampler disagree about the posterior, so it and all "
                    "that follows from it may be off. Raise num_particles, or narrow the priors."
                )
        return self._replicates[index]

    def draws(self, replicate: int = 0) -> dict[str, Floats]:
        """Evenly weighted draws of each latent. Factors are joined along their plate."""
        runs = self.replicate(replicate)
        return {
            name: np.concatenate(
                [np.asarray(run.particles.latents[name])[run.resampled] for run in runs], axis=-1
            )
            for name in self.program.latent_names
        }

    def predict(self, inputs: Floats, replicate: int = 0) -> Floats:
        """Evenly weighted draws of what predictions are about: at one input, or at one each."""
        runs = self.replicate(replicate)
        return np.hstack([run.simulate(inputs, 0, predicted=True)[run.resampled] for run in runs])
