"""A program's posterior given a growing list of observations, and the EIG of the next one."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import ImpossibleObservation, InputError
from boxlab.inference import smc
from boxlab.inference.estimators import Resolution, information, structure_of
from boxlab.inference.program import Program, simulate_rows
from boxlab.inference.quadrature import Particles, best_particles, sobol_normal
from boxlab.inference.unrolling import SMALL_LOOPS

MAX_OBSERVATIONS = 1_000_000
_FIRST_CAPACITY = 4096  # observations; only past this does a buffer grow, and JAX compile again
_CHUNK = 256  # designs in one call

_STATIC = ["program", "resolution"]
_full_information = jax.jit(information, static_argnames=_STATIC)
_rough_information = jax.jit(information, static_argnames=_STATIC, compiler_options=SMALL_LOOPS)


class Run:
    """One SMC run for one factor. Its state depends on its seed and the observations alone."""

    def __init__(self, posterior: "Posterior", seed: int, factor: int) -> None:
        self.program, self.factor = posterior.program, np.int64(factor)
        self._posterior = posterior
        self._normal = jax.device_put(sobol_normal(posterior.size, self.program.dim + 1, seed))
        start_key, self._step_key, self.key = jax.random.split(jax.random.key(seed), 3)
        self.cloud = smc.init(self.program, start_key, self._normal[:, 1:], self.factor)
        self.length = 0
        self.stuck_share = 0.0
        self._particles: Particles | None = None
        self.memo: dict[object, Any] = {}  # whatever was derived from the current particles

    def advanced(self, history: smc.History) -> tuple[smc.Cloud, float]:
        """The cloud after one more observation. The run itself stays as it is."""
        cloud, report = smc.step(self.program, self._step_key, self.cloud, history, self.factor)
        if not report.possible:
            raise ImpossibleObservation("the model gives it no probability")
        if not report.reached:
            raise ImpossibleObservation("it is too improbable for the posterior to reach")
        return cloud, float(report.stuck_share) or self.stuck_share

    def adopt(self, cloud: smc.Cloud, stuck_share: float) -> None:
        self.cloud, self.stuck_share, self._particles, self.memo = cloud, stuck_share, None, {}
        self.length += 1

    def within(self, posterior: "Posterior") -> "Run":
        twin = copy.copy(self)
        twin._posterior, twin.memo = posterior, dict(self.memo)
        return twin

    def catch_up(self) -> None:
        while self.length < len(self._posterior):
            self.adopt(*self.advanced(self._posterior.history(self.length + 1, self.factor)))

    @property
    def particles(self) -> Particles:
        if self._particles is None:
            history = self._posterior.history(self.length, self.factor)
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
        rows = np.broadcast_to(inputs, (self._posterior.size, len(self.program.inputs)))
        key, latents = jax.random.fold_in(self.key, stream), self.particles.latents
        return np.asarray(simulate_rows(self.program, key, latents, rows, self.factor, predicted))


class Posterior:
    """Independent replicates of the posterior, each made and updated only when it is asked for."""

    def __init__(self, program: Program, seed: int, size: int) -> None:
        self.program, self.seed, self.size = program, seed, size
        self._inputs = np.zeros((_FIRST_CAPACITY, len(program.inputs)))
        self._outcomes = np.zeros((program.num_factors, _FIRST_CAPACITY, program.outcome_size))
        self._length = 0
        self._replicates: dict[int, list[Run]] = {}

    def __len__(self) -> int:
        return self._length

    def history(self, length: int, factor: np.int64) -> smc.History:
        buffers = self._inputs, self._outcomes[factor], np.int64(length)
        return smc.History(*buffers)  # type: ignore[arg-type]  # JAX takes NumPy arrays

    def observe(self, inputs: Sequence[float], outcome: Sequence[float], check: bool) -> None:
        """Add an observation. With `check`, one that is impossible raises, and changes nothing."""
        if self._length == MAX_OBSERVATIONS:
            raise InputError(f"A posterior holds at most {MAX_OBSERVATIONS:,} observations.")
        runs = self.replicate(0) if check else []
        if self._length == len(self._inputs):
            self._inputs = np.concatenate([self._inputs, self._inputs])
            self._outcomes = np.concatenate([self._outcomes, self._outcomes], axis=1)
        self._inputs[self._length] = inputs
        self._outcomes[:, self._length] = np.reshape(outcome, (self.program.num_factors, -1))
        states = [run.advanced(self.history(self._length + 1, run.factor)) for run in runs]
        for run, state in zip(runs, states, strict=True):
            run.adopt(*state)
        self._length += 1

    def branch(self, index: int) -> "Posterior":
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
        return self._replicates[index]

    def resolution(self, rough: bool) -> Resolution:
        if not rough:
            return Resolution(stride=1, bins=64 if self.size <= 8192 else 128, outer=2048)
        is_slow = structure_of(self.program).method == "nested"
        kept = 1024 if is_slow else max(512, self.size // 8 // self.program.num_factors)
        return Resolution(stride=max(1, self.size // kept), bins=24, outer=128)

    def estimate(
        self,
        inputs: Floats,
        replicate: int,
        rough: bool = False,
        labels: NDArray[np.intp] | None = None,
    ) -> Floats:
        """One replicate's rows of value, standard error, correction and undefined weight."""
        by_factor, compiled = [], _rough_information if rough else _full_information
        for run in self.replicate(replicate):
            arguments = self.program, self.resolution(rough), run.key, run.particles, labels
            by_factor.append(in_chunks(partial(compiled, *arguments, factor=run.factor), inputs))
        total: Floats = np.sum(by_factor, axis=0)
        total[:, 1] = np.linalg.norm(np.array(by_factor)[..., 1], axis=0)
        return total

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


def in_chunks(compiled: Callable[[Floats, int], Any], inputs: Floats) -> Floats:
    """`compiled(rows, count)` on blocks of one size, so that no count needs a new compilation."""
    results = []
    for start in range(0, len(inputs), _CHUNK):
        rows = inputs[start : start + _CHUNK]
        padded = np.zeros((_CHUNK, inputs.shape[1]))
        padded[: len(rows)] = rows
        results.append(compiled(padded, len(rows)))
    return np.concatenate([np.asarray(result) for result in results])[: len(inputs)]
