"""Box's Apprentice: propose programs, screen them, sample the best few and rank those by LOO."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import FittedModel, Modeller, Progress, no_progress
from boxlab.errors import BoxlabError, InputError, Unsupported
from boxlab.workers.process import WorkerError

from .client import as_list, ask, table
from .coding import check_values, encode
from .fitted import Fit, FittedProgram
from .proposer import plainest_forms, search
from .writing import Form, write_program


class Apprentice(Modeller):
    """Writes PyMC programs for a data set, fits them in a worker and ranks them by LOO.

    For each outcome it screens at most `max_programs` programs. It samples `finalists` of them,
    shared among the outcomes. A program that takes over `timeout` seconds is dropped.
    """

    def __init__(self, max_programs: int = 40, finalists: int = 3, timeout: float = 120.0) -> None:
        for name, value in (("max_programs", max_programs), ("finalists", finalists)):
            if isinstance(value, bool) or not isinstance(value, int) or value < 1:
                raise InputError(f"{name} must be a whole number, at least 1, not {value!r}.")
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if not (is_number and 0 < timeout <= 1e6):
            raise InputError(f"timeout must be above 0 and at most 1e6 seconds, not {timeout!r}.")
        self.max_programs = max_programs
        self.finalists = finalists
        self.timeout = timeout

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        if not outcomes:
            raise Unsupported("The Apprentice needs an outcome to model.")
        for outcome in outcomes:
            if outcome.kind == "category":
                raise Unsupported(
                    f"The Apprentice cannot model {outcome.name!r}, which is a category. "
                    "It models real, count and binary outcomes."
                )
        names = [column.name for column in (*inputs, *outcomes)]
        for name in names:
            if names.count(name) > 1:
                raise Unsupported(f"The Apprentice cannot tell apart two columns named {name!r}.")

    def fit(self, data: Dataset, seed: int, progress: Progress = no_progress) -> list[FittedModel]:
        self.check(data.inputs, data.outcomes)
        check_values(data)
        *seeds, prediction_seed = map(
            int, np.random.SeedSequence(seed % 2**64).generate_state(len(data.outcomes) + 1)
        )
        trials = [
            _Trial(data, outcome, outcome_seed, self.timeout, progress)
            for outcome, outcome_seed in enumerate(seeds)
        ]
        finalists = math.ceil(self.finalists / len(trials))
        ranked = [trial.run(self.max_programs, finalists) for trial in trials]
        dropped = [note for trial in trials for note in trial.dropped]
        models = [
            FittedProgram(fits, data, dropped, prediction_seed, self.timeout)
            for fits in zip(*ranked, strict=False)
        ]
        return list(models)


class _Trial:
    """The search for one outcome's model."""

    def __init__(
        self, data: Dataset, outcome: int, seed: int, timeout: float, progress: Progress
    ) -> None:
        self._data, self._outcome = data, outcome
        self._timeout, self._progress = timeout, progress
        column, y = data.outcomes[outcome], data.y[:, outcome]
        rows = np.column_stack([data.x, y]) if len(data) else np.zeros((1, len(data.inputs) + 1))
        # A program is given no other outcome, and a row of zeros when there are no data.
        self._request: dict[str, Any] = {"data": table((*data.inputs, column), rows), "seed": seed}
        if len(data):
            self._request["outcomes"] = [as_list(column, encode(column, y))]
        self.dropped: list[str] = []

    def run(self, max_programs: int, finalists: int) -> list[Fit]:
        """Fits, best first."""
        if len(self._data):
            job, forms = "sample", search(self._data, self._outcome, self._screen, max_programs)
        else:
            job, forms = "sample_prior", plainest_forms(self._data, self._outcome)[:1]
        fits: list[Fit] = []
        for form in forms:
            if len(fits) < finalists and (fit := self._sample(job, form)):
                fits.append(fit)
        if not fits:
            name = self._data.outcomes[self._outcome].name
            raise BoxlabError(f"No program could be fitted to {name!r}. {self.dropped[0]}")
        return sorted(fits, key=lambda fit: -fit.elpd.sum())

    def _screen(self, form: Form) -> float:
        self._progress(f"Screening {form.summary}")
        log_evidence = self._ask("screen", form)
        return -math.inf if log_evidence is None else float(log_evidence)

    def _sample(self, job: str, form: Form) -> Fit | None:
        self._progress(f"Sampling {form.summary}")
        result = self._ask(job, form)
        if result is None:
            return None
        draws, elpd = np.array(result["draws"]), np.array(result["elpd"])
        if not np.isfinite(elpd).all():
            self.dropped.append(f"{form.summary}: Its leave-one-out score is not finite.")
            return None
        return Fit(form, draws, elpd, result["diagnostics"], result["versions"])

    def _ask(self, job: str, form: Form) -> Any:
        try:
            return ask(job, self._timeout, source=write_program([form]), **self._request)
        except WorkerError as error:
            self.dropped.append(f"{form.summary}: {str(error).splitlines()[0]}")
            return None
