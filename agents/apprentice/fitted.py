"""A fitted program. It keeps its own draws, so it outlives later fits and the worker itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.errors import InputError

from .client import ask, table
from .coding import checked_inputs, decode, possible
from .writing import Form, write_program

GOOD_R_HAT = 1.05
GOOD_ESS = 100
FEW_ROWS = 10
ROWS_PER_REQUEST = 1000


@dataclass(frozen=True, eq=False)
class Fit:
    """What the worker found for one outcome."""

    form: Form
    draws: Floats  # (draws, parameters)
    elpd: Floats  # one term for each row
    diagnostics: Mapping[str, Any]
    versions: Mapping[str, str]

    def cautions(self) -> Iterator[str]:
        if not self.diagnostics:
            return
        name, found = self.form.outcome.name, self.diagnostics
        if found["r_hat"] > GOOD_R_HAT or found["ess"] < GOOD_ESS:
            yield (
                f"The chains for {name!r} mixed poorly: R-hat is {found['r_hat']:.2f} "
                f"and the effective sample size is {found['ess']:.0f}."
            )
        if found["divergences"]:
            yield f"{found['divergences']} of {len(self.draws)} draws for {name!r} diverged."
        if found["unreliable_rows"]:
            yield (
                f"Pareto k for {name!r} is too high in {found['unreliable_rows']} of "
                f"{len(self.elpd)} rows that were not refitted, so the elpd may be too good."
            )


class FittedProgram(FittedModel):
    """One fit for each outcome. They share no parameters, so their draws and scores just join."""

    def __init__(
        self, fits: Sequence[Fit], data: Dataset, dropped: Sequence[str], seed: int, timeout: float
    ) -> None:
        self._inputs, self._outcomes = data.inputs, data.outcomes
        self._draws = np.hstack([fit.draws for fit in fits])
        self._seed, self._timeout = seed, timeout
        self.summary = "; ".join(fit.form.summary for fit in fits)
        self.source = write_program([fit.form for fit in fits])
        rows = len(data)
        elpd = np.sum([fit.elpd for fit in fits], axis=0)
        self.elpd_loo = float(elpd.sum()) if rows else None
        self.elpd_se = float(np.sqrt(rows * elpd.var(ddof=1))) if rows > 1 else None
        self.details = {
            "rows": rows,
            "draws": len(self._draws),
            "elpd_by_row": elpd.tolist(),
            "outcomes": {fit.form.outcome.name: dict(fit.diagnostics) for fit in fits},
            "dropped": list(dropped),
            "versions": dict(fits[0].versions),
        }
        cautions = [caution for fit in fits for caution in fit.cautions()]
        if not rows:
            cautions.append("There are no data, so predictions come from the priors alone.")
        elif rows < FEW_ROWS:
            cautions.append("With so few rows the elpd is too good: they also scaled the priors.")
        if dropped:
            cautions.append(f"Programs that failed and were dropped: {len(dropped)}. {dropped[0]}")
        self.cautions = tuple(cautions)

    def predict(self, x: Floats) -> Floats:
        x = checked_inputs(self._inputs, x)
        unknown = np.zeros((len(x), len(self._outcomes)))
        blocks = [
            np.array(self._ask("predict", data, seed=self._seed + place))
            for place, data in enumerate(self._tables(x, unknown))
        ]
        draws = np.concatenate([np.empty((len(self._draws), 0, len(self._outcomes))), *blocks], 1)
        for place, outcome in enumerate(self._outcomes):
            draws[..., place] = decode(outcome, draws[..., place])
        if not np.isfinite(draws).all():
            raise InputError(f"Some inputs lie too far from the data for the model {self.summary}.")
        return draws

    def log_density(self, x: Floats, y: Floats) -> Floats:
        x, y = checked_inputs(self._inputs, x), np.asarray(y, dtype=np.float64)
        if y.shape != (len(x), len(self._outcomes)) or not np.isfinite(y).all():
            raise InputError(f"Outcomes must be finite and shaped {len(x), len(self._outcomes)}.")
        nearest = np.column_stack(list(map(possible, self._outcomes, y.T)))
        found = [
            term for data in self._tables(x, nearest) for term in self._ask("log_density", data)
        ]
        return np.where(np.isclose(nearest, y, rtol=1e-12).all(axis=1), found, -np.inf)

    def _tables(self, x: Floats, y: Floats) -> Iterator[dict[str, list[float]]]:
        rows = np.hstack([x, y])
        for start in range(0, len(rows), ROWS_PER_REQUEST):
            yield table(self._inputs + self._outcomes, rows[start : start + ROWS_PER_REQUEST])

    def _ask(self, job: str, data: Mapping[str, list[float]], **more: int) -> Any:
        draws = self._draws.tolist()
        return ask(job, self._timeout, source=self.source, data=data, draws=draws, **more)
