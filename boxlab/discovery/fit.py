"""Screens and samples programs. A fit keeps its draws, so it outlives the worker that made it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy.special import logsumexp

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import Screening
from boxlab.core.posterior import Places
from boxlab.discovery.extraction import extract_code
from boxlab.errors import InputError, Unsupported
from boxlab.process.sandbox import Limits, Sandbox
from boxlab.process.wire import pack, unpack
from boxlab.process.worker import WorkerError

_HANDLER = Path(__file__).parent / "worker" / "handler.py"
_LIMITS = Limits(memory_mb=8192, reply_bytes=400_000_000)
_ENVIRONMENT = {
    # PyTensor only builds graphs and runs them in NumPy: no compiler, no shared lock.
    "PYTENSOR_FLAGS": "cxx=,mode=FAST_COMPILE,floatX=float64",
    # Passing small arrays between XLA's threads takes longer than computing them.
    "PJRT_NPROC": "1",
}

GOOD_R_HAT = 1.05
HOPELESS_R_HAT = 1.2
GOOD_ESS = 100
SCREENED_ROWS = 10_000
CRITICISED_ROWS = 5000
RUN_OF_ROWS = 100
CELLS_PER_REPLY = 4_000_000
COMPARED_DRAWS = 4


class ProgramError(InputError):
    """A program cannot be fitted or used. The message is short, and says what to repair."""


@cache
def worker_for(trusted: bool) -> Sandbox:
    return Sandbox("PyMC", _HANDLER, environment=_ENVIRONMENT, limits=_LIMITS, trusted=trusted)


def ask(trusted: bool, job: str, timeout: float, **arguments: Any) -> Any:
    """The result of the function `job` in `worker/jobs.py`."""
    request = pack({"job": job, "trusted": trusted, **arguments})
    try:
        reply = worker_for(trusted).call(request, timeout)
    except WorkerError as error:
        raise ProgramError(str(error).splitlines()[0]) from None
    if "fault" in reply:
        fault = str(reply["fault"])[:1000]
        raise ProgramError("".join(char if char.isprintable() else " " for char in fault))
    return unpack(reply["result"])


class Fit(ABC):
    """A model's posterior, or its prior if there are no data."""

    source: str
    data: Dataset
    seed: int
    chains: Floats  # (chains, draws, parameters)
    elpd: Floats  # one term for each row, or none after a rough fit
    parameters: Mapping[str, Floats]  # (chains * draws, ...), as the program states them
    diagnostics: Mapping[str, Any]
    versions: Mapping[str, str]
    sandboxed: ClassVar[bool]

    @property
    def draws(self) -> Floats:
        return self.chains.reshape(-1, self.chains.shape[-1])

    @property
    def converged(self) -> bool:
        """Whether the chains agree on how well it fits, without which its elpd means little."""
        return bool(self.diagnostics.get("r_hat_of_likelihood", 1) < HOPELESS_R_HAT)

    def cautions(self) -> Iterator[str]:
        if "r_hat" not in (found := self.diagnostics):
            return
        name = ", ".join(repr(outcome.name) for outcome in self.data.outcomes)
        if found["r_hat"] > GOOD_R_HAT or found["ess"] < GOOD_ESS or not self.converged:
            yield (
                f"The chains for {name} mixed poorly: R-hat is {found['r_hat']:.2f} "
                f"and the effective sample size is {found['ess']:.0f}."
            )
        if found["divergences"]:
            yield f"{found['divergences']} of {len(self.draws)} draws for {name} diverged."
        if found["refitted_rows"] > max(found["refits"], len(self.data) / 10):
            yield (
                f"Pareto k for {name} is too high in {found['refitted_rows']} of {len(self.data)} "
                f"rows. They were scored by {found['refits']}-fold cross-validation instead."
            )

    def posterior_sample(self) -> PosteriorSample:
        """What a critic needs. A large table gives fewer draws, and then a subset of its rows."""
        rows = _subset(len(self.data), CRITICISED_ROWS)
        count = min(max(2_000_000 // len(rows), 200), 1000, len(self.draws))
        draws, data = np.linspace(0, len(self.draws) - 1, count).astype(int), self.data.rows(rows)
        parameters = {name: values[draws] for name, values in self.parameters.items()}
        found: dict[str, Any] = {"parameters": parameters} | self.replicate(rows, draws)
        if (sides := data.censored) is not None and sides.any():
            found["bounds"] = tuple(np.where(sides == s, s * np.inf, data.y) for s in (-1, 1))
        return PosteriorSample(data, **found, source=self.source)

    def log_density(self, x: Floats, y: Floats, censored: Floats | None) -> Floats:
        """Each row's predictive one."""
        if censored is not None:
            raise Unsupported("A program in the sandbox cannot score a censored outcome.")
        draws = np.arange(len(self.draws))
        parts = [
            logsumexp(self.log_likelihood(x[rows], y[None, rows], draws)[0], axis=0)
            for rows in _chunks(len(x), len(draws))
        ]
        return np.concatenate([np.zeros(0), *parts]) - math.log(len(draws))

    @property
    @abstractmethod
    def derived(self) -> Mapping[str, Floats]:
        """The draws of each Deterministic, except those with a value for each row."""

    @abstractmethod
    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        """Outcomes shaped (draws, rows, outcomes)."""

    @abstractmethod
    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        """Of each table of outcomes in `y` under each draw, shaped (tables, draws, rows)."""

    @abstractmethod
    def pointwise_log_likelihood(self, draws: Places) -> Floats:
        """Of the measured rows, shaped (draws, rows)."""

    @abstractmethod
    def replicate(self, rows: Places, draws: Places) -> dict[str, Any]:
        """The `replicates`, `log_likelihood` and `log_prior` of a `PosteriorSample`."""

    @abstractmethod
    def again(self, data: Dataset) -> "Fit":
        """The same model, with the same priors, on other rows. Raises `ProgramError`."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """All but its data, as numbers, arrays and text."""


@dataclass(frozen=True, eq=False)
class SandboxedFit(Fit):
    """Of a PyMC program, whose draws are on the sampler's scale."""

    source: str
    data: Dataset
    seed: int
    trusted: bool
    timeout: float
    chains: Floats
    elpd: Floats
    parameters: Mapping[str, Floats]
    diagnostics: Mapping[str, Any]
    versions: Mapping[str, str]

    sandboxed = True

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        found = np.empty((len(draws), len(x), len(self.data.outcomes)))
        for place, rows in enumerate(_chunks(len(x), len(draws) * len(self.data.outcomes))):
            given = {"x": x[rows], "draws": self.draws[draws]}
            found[:, rows] = self._ask("simulate", **given, seed=seed + 100 * place)
        return found

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        y, places = _distinct_by_row(y)
        found = np.empty((len(y), len(draws), len(x)))
        for rows in _chunks(len(x), len(y) * len(draws)):
            given = {"x": x[rows], "y": y[:, rows], "draws": self.draws[draws]}
            found[..., rows] = self._ask("log_likelihood", **given, seed=self.seed)
        return np.take_along_axis(found, places[:, None], axis=0)

    def pointwise_log_likelihood(self, draws: Places) -> Floats:
        chunks = _chunks(len(draws), len(self.data))
        return np.vstack([self._ask("pointwise", draws=self.draws[draws[one]]) for one in chunks])

    @cached_property
    def derived(self) -> Mapping[str, Floats]:
        return dict(self._ask("derived", draws=self.draws))

    def standalone_source(self) -> str:
        """As a plain module, whose `build(data)` was seen to have the same density."""
        draws = self.draws[np.linspace(0, len(self.draws) - 1, COMPARED_DRAWS).astype(int)]
        return str(self._ask("standalone", draws=draws))

    def replicate(self, rows: Places, draws: Places) -> dict[str, Any]:
        return dict(self._ask("replicate", draws=self.draws[draws], rows=rows, seed=self.seed))

    def again(self, data: Dataset) -> "SandboxedFit":
        return Fitter(data, self.seed, self.trusted, self.timeout).sample(self.source)

    def stored(self) -> dict[str, Any]:
        """A file cannot vouch for itself, so `trusted` is left out too."""
        names = (each.name for each in fields(self) if each.name not in ("data", "trusted"))
        return {name: getattr(self, name) for name in names}

    def _ask(self, job: str, **arguments: Any) -> Any:
        given = {"source": self.source, "data": self.data, **arguments}
        return ask(self.trusted, job, self.timeout, **given)


@dataclass(frozen=True, eq=False)
class Fitter:
    """Runs programs on one data set.

    `trusted` is for those that boxlab 0.1.0 wrote, which run even where they cannot be confined.
    """

    data: Dataset
    seed: int = 0
    trusted: bool = False
    timeout: float = 120.0
    rough: bool = False  # short chains, with no diagnostics and no refits

    def screen(self, source: str) -> Screening:
        """The Laplace approximation to the log evidence, after every check on the program."""
        data = self.data.rows(_subset(len(self.data), SCREENED_ROWS))
        try:
            return Screening(float(self._ask("screen", extract_code(source), data)))
        except ProgramError as error:
            return Screening(-math.inf, str(error))

    def sample(self, source: str) -> SandboxedFit:
        """Raises `ProgramError`."""
        found = self._ask("sample", source := extract_code(source), self.data)
        fit = SandboxedFit(source, self.data, self.seed, self.trusted, self.timeout, **found)
        if fit.elpd.shape != (len(self.data),) or not np.isfinite(fit.elpd).all():
            raise ProgramError("Its leave-one-out score is not finite.")
        return fit

    def _ask(self, job: str, source: str, data: Dataset) -> Any:
        given = {"source": source, "data": data, "seed": self.seed, "rough": self.rough}
        return ask(self.trusted, job, self.timeout, **given)


def _subset(rows: int, most: int) -> Places:
    """Evenly spread runs of rows, in which a pattern between neighbours still shows."""
    if rows <= most:
        return np.arange(rows)
    starts = np.linspace(0, rows - RUN_OF_ROWS, most // RUN_OF_ROWS).astype(np.intp)
    return np.ravel(starts[:, None] + np.arange(RUN_OF_ROWS))


def _distinct_by_row(y: Floats) -> tuple[Floats, Places]:
    """The fewest tables that hold each row's outcomes, and the table in which each one now is.

    Simulated ratings and counts repeat, and each value needs scoring only once.
    """
    places = np.zeros(y.shape[:2], dtype=np.intp)
    if len(y) < 2:
        return y, places
    distinct, most = y.copy(), 1
    for row in range(y.shape[1]):
        values, inverse = np.unique(y[:, row], axis=0, return_inverse=True)
        distinct[: len(values), row], places[:, row] = values, inverse.ravel()
        most = max(most, len(values))
    return distinct[:most], places


def _chunks(count: int, cells_each: int) -> list[slice]:
    size = max(CELLS_PER_REPLY // max(cells_each, 1), 1)
    return [slice(start, start + size) for start in range(0, count if cells_each else 0, size)]
