"""Independent runs of SMC on a program, given a growing list of observations."""

import copy
from collections.abc import Sequence
from contextlib import suppress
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
from boxlab.inference.table import Replicate, TableFit, Witnesses
from boxlab.inference.tempering import IMPOSSIBLE, UNREACHABLE, compile_moves
from boxlab.model.program import Program, simulate_rows

MAX_OBSERVATIONS = 1_000_000
_FOLLOWED = 16  # measurements after an answer that update it; more make a new table
_LEAST_SURVIVORS = 256  # of a measurement: fewer particles cannot spread over the posterior again


def _is_sound(report: smc.Diagnostics) -> bool:
    return bool(report.survivors >= _LEAST_SURVIVORS and report.reached)


class Run:
    """One replicate for one factor."""

    def __init__(self, sampler: "Sampler", seed: int, factor: int) -> None:
        self.program, self.factor = sampler.program, np.int64(factor)
        self._sampler, self.seed = sampler, seed
        start_key, self._step_key, self.key = jax.random.split(jax.random.key(seed), 3)
        self.length, self.stuck_share, self.is_confirmed = sampler.table_length, 0.0, True
        self.is_searched = True  # whether the whole table has been, since the last measurement
        self._particles: Particles | None = None
        self.memo: dict[object, Any] = {}  # whatever was derived from the current particles
        if self.length:
            self.adopt(sampler.table(factor).replicate(seed))
        else:
            self.state = smc.init(self.program, start_key, self._normal[:, 1:], self.factor)

    def adopt(self, replicate: Replicate) -> None:
        self.state, noise, self.is_confirmed = replicate
        if noise is not None:
            latents = latents_at(self.program, np.asarray(self.state.z), self.factor)
            rest = jax.device_put((latents, np.exp(self.state.log_weights), noise))
            self._particles = Particles(self.state.z, *rest)
            self.stuck_share, self.memo = 0.0, {}

    @cached_property
    def _normal(self) -> Array:
        normal = sobol_normal(self._sampler.size, self.program.dim + 1, self.seed)
        return cast(Array, jax.device_put(normal))

    def within(self, sampler: "Sampler") -> "Run":
        twin = copy.copy(self)
        twin._sampler, twin.memo = sampler, dict(self.memo)
        return twin

    def catch_up(self) -> None:
        """Where a step cannot be trusted, all the rows up to it are fitted as a table."""
        while self.length < len(self._sampler):
            state, report = self._step()
            is_measured = self.length < self._sampler.num_measured
            if report.lost_a_mode or (is_measured and not _is_sound(report)):
                seed = subseed(self.seed, self.length)
                density = self._sampler.density(slice(self.length + 1), int(self.factor))
                self._take(TableFit(density, len(state.z), seed).replicate(seed).state, 0.0)
            elif report.survivors and report.reached:
                self._take(state, float(report.stuck_share))
            else:
                raise ImpossibleObservation(UNREACHABLE if report.survivors else IMPOSSIBLE)

    def following(self) -> "Run | None":
        """A copy with the next row, a measurement. None if only a fit can tell what that does."""
        state, report = self._step()
        if not _is_sound(report):
            return None
        twin = self.within(self._sampler)
        twin._take(state, float(report.stuck_share))
        twin.is_searched = False
        return twin

    def _step(self) -> tuple[smc.State, smc.Diagnostics]:
        history = self._sampler.history(self.length + 1, self.factor)
        state, report = smc.step(self.program, self._step_key, self.state, history, self.factor)
        return state, jax.tree.map(np.asarray, report)

    def _take(self, state: smc.State, stuck_share: float) -> None:
        self.state, self.stuck_share = state, stuck_share or self.stuck_share
        self.length, self._particles, self.memo = self.length + 1, None, {}

    @property
    def log_evidence(self) -> float:
        return float(self.state.log_evidence)

    @property
    def particles(self) -> Particles:
        if self._particles is None:
            history = self._sampler.history(self.length, self.factor) if self.length else None
            self._particles = best_particles(
                self.program, self.state, self._normal, history, self.factor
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

    The first `table_length` observations are fitted as a whole, in no order. Later ones are taken
    in one at a time. If they were drawn from the model itself, as in an episode, that is all. But
    measurements may favour a mode that the particles have dropped. Nothing short of a search can
    rule that out, so there is one before each answer, in which the particles count as one run.

    Only past `capacity` observations does a buffer grow. Draws from the model then make JAX compile
    again, and measurements are no longer followed, so that they do not.
    """

    witness_floor = -1000.0  # as in `Witnesses`
    follows = True  # if not, telling is quick, and each answer fits a new table

    def __init__(self, program: Program, seed: int, size: int, capacity: int = 4096) -> None:
        self.program, self.seed, self.size, self._capacity = program, seed, size, capacity
        self._inputs = np.zeros((capacity, len(program.inputs)))
        self._outcomes = np.zeros((program.num_factors, capacity, program.outcome_size))
        self._length = self.table_length = 0
        self.num_measured = 0  # rows up to the last measurement
        self._answered = self._witnessed = 0  # rows at the last answer, and at the last witnessing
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
        changes nothing.
        """
        if self._length == MAX_OBSERVATIONS:
            raise InputError(f"A posterior holds at most {MAX_OBSERVATIONS:,} observations.")
        if self._length == len(self._inputs):
            self._inputs = np.concatenate([self._inputs, self._inputs])
            self._outcomes = np.concatenate([self._outcomes, self._outcomes], axis=1)
        self._inputs[self._length] = inputs
        self._outcomes[:, self._length] = np.reshape(outcome, (self.program.num_factors, -1))
        if check:
            if not self._follow():
                self._extend_table(self._length + 1)
            self.num_measured = self._length + 1
        self._length += 1

    def table(self, factor: int) -> TableFit:
        if factor not in self._tables:
            try:
                self._tables[factor] = self._fit(self.table_length, factor)
            except ImpossibleObservation as error:
                raise ImpossibleObservation(f"The table cannot be fitted: {error}.") from None
        return self._tables[factor]

    def compile(self) -> None:
        """What a later measurement may need, though those so far did not. There must be one."""
        table = self.table(0)
        compile_moves(table.searched, table.draws)
        if self.follows and self.program.cost == 1:
            run = self.replicate(0)[0]
            history = self.history(run.length, run.factor)
            best_particles(self.program, run.state, run._normal, history, run.factor)

    def _follow(self) -> bool:
        """Update the first replicate by the new measurement, if it was in use just before."""
        runs, end = self._replicates.get(0), min(self._answered + _FOLLOWED, self._capacity)
        if not (self.follows and runs) or runs[0].length < self._length or self._length >= end:
            return False
        followers = [twin for run in runs if (twin := run.following())]
        if is_followed := len(followers) == len(runs):
            self._replicates[0] = followers
        return is_followed

    def _search_again(self) -> None:
        """After new measurements, make a table of all that the first replicate holds."""
        runs = self._replicates.get(0, [])
        for factor, run in enumerate(runs):
            if run.is_searched:
                continue
            with suppress(ImpossibleObservation):  # the run has got where no search can
                table = self._fit(run.length, factor, run.state if run.is_confirmed else None)
                run.adopt(table.replicate(subseed(run.seed, run.length), may_be_known=True))
                others = self._tables if self.table_length == run.length else {}
                self._start_table(run.length, others | {factor: table})
                self._replicates[0] = runs
                # The table's rows will be sorted, so the witnessed ones no longer come first.
                self._witnesses, self._witnessed = {}, 0
            run.is_searched = True

    def _extend_table(self, length: int) -> None:
        """Fit nothing yet, unless only a fit can tell whether the new rows are possible."""
        witnesses, tables = {}, {}
        for factor in range(self.program.num_factors):
            added = self._added(length, factor)
            before = self._witnesses.get(factor) or Witnesses.of_prior(
                added, self.size, self.seed, self.witness_floor
            )
            witnesses[factor] = before.after(added)
            if not witnesses[factor].vouch:
                tables[factor] = self._fit(length, factor)
                witnesses[factor] = before.renewed(tables[factor], added)
        self._witnesses, self._witnessed = witnesses, length
        self._start_table(length, tables)

    def _added(self, length: int, factor: int) -> Density:
        return self.density(slice(self._witnessed, length), factor)

    def _start_table(self, length: int, tables: dict[int, TableFit]) -> None:
        self.table_length, self._tables, self._replicates = length, tables, {}
        self._is_sorted = False

    def _fit(self, length: int, factor: int, known: smc.State | None = None) -> TableFit:
        # Each search of a growing table starts from other draws.
        seed = subseed(self.seed, factor, *([] if known is None else [length]))
        return TableFit(self.density(slice(length), factor), self.size, seed, known)

    def density(self, rows: slice, factor: int, program: Program | None = None) -> Density:
        """`program` is ours in other coordinates, as `centring` gives it."""
        outcomes = self._outcomes[factor, rows]
        return Density(program or self.program, self._inputs[rows], outcomes, factor)

    def branch(self, index: int) -> "Sampler":
        """A copy that can take further observations, and starts with one replicate up to date."""
        runs, twin = self.replicate(index), copy.copy(self)
        twin._inputs, twin._outcomes = self._inputs.copy(), self._outcomes.copy()
        twin._replicates = {index: [run.within(twin) for run in runs]}
        return twin

    def replicate(self, index: int) -> list[Run]:
        """One run for each factor, up to date."""
        self._answered = self._length
        self._search_again()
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
