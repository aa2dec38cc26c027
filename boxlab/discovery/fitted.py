"""A fitted program, as a model of a data set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from boxlab.core.criticism import Criticism, PosteriorSample
from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel, ParameterSummary, Proposal
from boxlab.core.posterior import Places, checked_draws
from boxlab.discovery.fit import Fit, SandboxedFit
from boxlab.discovery.regression.fit import RegressionFit
from boxlab.discovery.regression.writing import write_program
from boxlab.discovery.values import checked_inputs, nearest_possible, without_failures
from boxlab.errors import InputError
from boxlab.inference.average import standard_error

FEW_ROWS = 10
MOST_CELLS = 20_000_000  # of draws by rows that are held at once
MOST_SUMMARISED = 200  # entries of a parameter whose mean and spread go in the record
WINDOW = math.log(60 / 40)  # the data cannot tell apart models whose odds are nearer than this
LEAST_WEIGHT = 0.001  # which keeps a model in the average, for rows that are unlike all so far


class FittedProgram(FittedModel):
    """One fit of all the outcomes, or one of each. Those share no parameters, so scores add up.

    Regressions need no `program.source`, since they write their own.
    """

    evidence: float | None = None  # by which it was weighed

    def __init__(
        self, fits: Sequence[Fit], program: Proposal, data: Dataset, dropped: Sequence[str]
    ) -> None:
        self.fits, self.data, self._dropped = fits, data, dropped
        self.summary, self._source = program.summary, program.source
        self._regressions = [fit for fit in fits if isinstance(fit, RegressionFit)]
        self.converged = all(fit.converged for fit in fits)
        self.draw_count, rows = min(len(fit.draws) for fit in fits), len(data)
        if rows and all(len(fit.elpd) for fit in fits):
            self.elpd_by_row = elpd = np.sum([fit.elpd for fit in fits], axis=0)
            self.elpd_loo, self.elpd_se = float(elpd.sum()), standard_error(elpd)
        cautions = [caution for fit in fits for caution in fit.cautions()]
        if not self.converged:
            cautions.append("Its chains disagree on how well it fits, so its elpd means little.")
        if not rows:
            cautions.append("There are no data, so predictions come from the priors alone.")
        elif rows < FEW_ROWS:
            cautions.append("With so few rows the elpd is too good: they also scaled the priors.")
        if dropped:
            cautions.append(f"Programs that failed and were dropped: {len(dropped)}. {dropped[0]}")
        self.cautions = tuple(cautions)

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        return self._source or write_program([fit.draft for fit in self._regressions])

    @cached_property
    def details(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {
            "rows": len(self.data),
            "draws": self.draw_count,
            "elpd_by_row": [] if self.elpd_by_row is None else self.elpd_by_row.tolist(),
            "outcomes": {one.name: _described(f) for f in self.fits for one in f.data.outcomes},
            "dropped": list(self._dropped),
            "versions": dict(self.fits[0].versions),
        }

    @cached_property
    def equation(self) -> str:  # type: ignore[override]
        return "\n".join(str(fit.equation) for fit in self._regressions)

    @cached_property
    def estimates(self) -> Sequence[ParameterSummary]:  # type: ignore[override]
        """Only from chains that were checked. With several outcomes, each names its own."""
        if not all("r_hat" in fit.diagnostics for fit in self._regressions):
            return ()
        return [
            replace(each, name=f"{fit.data.outcomes[0].name}: " * (len(self.fits) > 1) + each.name)
            for fit in self._regressions
            for each in fit.equation.estimates(fit.draws)
        ]

    @property
    def inputs_used(self) -> list[str] | None:
        """The names of those that it depends on. That is not known of a sandboxed program."""
        places = {each.place for fit in self._regressions for each in fit.regression.inputs}
        names = [self.data.inputs[place].name for place in sorted(places)]
        return names if self._regressions else None

    @property
    def grouped(self) -> list[str]:
        """The inputs of whole numbers that it reads as labels."""
        read = {each for fit in self._regressions for each in fit.regression.inputs}
        columns = {self.data.inputs[each.place] for each in read if each.reading == "code"}
        return sorted(column.name for column in columns if column.kind != "category")

    @property
    def has_serial_errors(self) -> bool:
        return any(fit.regression.memory for fit in self._regressions)

    def log_evidence(self) -> float | None:
        return self.evidence

    def predict(self, x: Floats) -> Floats:
        draws = self.simulate(x, np.arange(self.draw_count), self.fits[0].seed)
        refusal = f"Some inputs lie too far from the data for the model {self.summary}."
        return without_failures(nearest_possible(self.data.outcomes, draws), refusal)

    def log_density(self, x: Floats, y: Floats) -> Floats:
        return self._log_scores(x, y, None)

    def log_tail(self, x: Floats, y: Floats, censored: Floats) -> Floats:
        return self._log_scores(x, y, censored)

    def _log_scores(self, x: Floats, y: Floats, censored: Floats | None) -> Floats:
        x, y = self._checked(x), np.asarray(y, dtype=np.float64)
        shape, count = (len(x), len(self.data.outcomes)), len(self.fits)
        if y.shape != shape or not np.isfinite(y).all():
            raise InputError(f"Outcomes must be finite and shaped {shape}.")
        nearest = nearest_possible(self.data.outcomes, y)
        sides = [None] * count if censored is None else np.hsplit(censored, count)
        # Independent parts are averaged apart, with less noise than their product would be.
        parts = zip(self.fits, np.hsplit(nearest, count), sides, strict=True)
        found = sum(fit.log_density(x, own, side) for fit, own, side in parts)
        return np.where(np.isclose(nearest, y, rtol=1e-12).all(axis=1), found, -np.inf)

    def _checked(self, x: Floats) -> Floats:
        return checked_inputs(self.data.inputs, x, gaps=bool(self._regressions))

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        x, draws = self._checked(x), checked_draws(draws, self.draw_count)
        seeds = np.random.SeedSequence(seed % 2**64).generate_state(len(self.fits)).tolist()
        parts = [fit.simulate(x, draws, own) for fit, own in zip(self.fits, seeds, strict=True)]
        return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        x, draws = self._checked(x), checked_draws(draws, self.draw_count)
        y, outcomes = np.asarray(y, dtype=np.float64), len(self.data.outcomes)
        if y.shape[1:] != (len(x), outcomes):
            raise InputError(f"Outcomes must be shaped (tables, {len(x)}, {outcomes}).")
        parts = zip(self.fits, np.split(y, len(self.fits), axis=2), strict=True)
        return np.asarray(sum(fit.log_likelihood(x, own, draws) for fit, own in parts))

    def parameter_draws(self) -> Mapping[str, Floats]:
        kept = self._kept_draws()
        joined = _joined([{**fit.parameters, **fit.derived} for fit in self.fits])
        return {name: values[kept] for name, values in joined.items()}

    def sample(self, draws: int, outcomes: Places, seed: int) -> PosteriorSample:
        parts = [fit.posterior_sample() for fit in self.fits]
        kept = slice(None, None, max(len(parts[0].replicates) // draws, 1))
        y = np.hstack([part.data.y for part in parts])[:, outcomes]
        columns = tuple(self.data.outcomes[place] for place in outcomes)
        log_priors = [part.log_prior[kept] for part in parts if part.log_prior is not None]
        low, high = (
            np.hstack([(part.bounds or [part.data.y] * 2)[end] for part in parts])[:, outcomes]
            for end in (0, 1)
        )
        sides = np.isinf(high) - 1.0 * np.isinf(low) if (low < high).any() else None
        return PosteriorSample(
            replace(parts[0].data, outcomes=columns, y=y, censored=sides),
            np.dstack([part.replicates[kept] for part in parts])[..., outcomes],
            np.sum([part.log_likelihood[kept] for part in parts], axis=0),
            np.sum(log_priors, axis=0) if len(log_priors) == len(parts) else None,
            {name: v[kept] for name, v in _joined([part.parameters for part in parts]).items()},
            self.source,
            all(part.independent_rows for part in parts),
            bounds=None if sides is None else (low, high),
        )

    def pointwise_log_likelihood(self) -> Floats | None:
        if not len(self.data):
            return None
        kept = self._kept_draws()
        terms = sum(fit.pointwise_log_likelihood(kept.ravel()) for fit in self.fits)
        return np.reshape(terms, (*kept.shape, -1))

    def has_row_latents(self) -> bool:
        """Whether each new row gets latents of its own, so that twin rows differ under one draw."""
        shapes = (values.shape[1:2] for fit in self.fits for values in fit.parameters.values())
        if self._regressions or (len(self.data),) not in shapes:
            return False
        x, y = self.data.x[[0, 0]], self.data.y[None, [0, 0]]
        (terms,) = self.log_likelihood(x, y, np.arange(8))
        return not np.allclose(terms[:, 0], terms[:, 1])

    def standalone_source(self) -> str:
        """A module whose `build(data)` gives this model in plain PyMC. Raises `ProgramError`."""
        fit = self.fits[0]
        if isinstance(fit, SandboxedFit) and len(self.fits) == 1:
            return fit.standalone_source()
        return self.source

    def _kept_draws(self) -> Places:
        """Shaped (chains, draws). A large table's are thinned."""
        every = -(-self.draw_count * max(len(self.data), 1) // MOST_CELLS)
        return np.arange(self.draw_count).reshape(len(self.fits[0].chains), -1)[:, ::every]


def log_evidences(models: Sequence[Sequence[Fit]]) -> Floats:
    """Of models of the same rows, each given as its fits, on equal terms.

    A program's own priors may be absurdly vague, or may have seen the rows. So if any is among the
    models, each gets the evidence that it would have under a prior worth one row.
    """
    if all(isinstance(fit, RegressionFit) for fits in models for fit in fits):
        return np.array([sum(vars(fit)["log_evidence"] for fit in fits) for fits in models])
    return np.array([sum(map(_unit_information, fits)) for fits in models])


def _unit_information(fit: Fit) -> float:
    """Schwarz's approximation, from an elpd that lies one nat a parameter below the best fit."""
    charge = max(math.log(max(len(fit.data), 1)) / 2 - 1, 0)
    return float(fit.elpd.sum() - charge * parameter_count(fit))


def parameter_count(fit: Fit) -> float:
    return float(max(fit.diagnostics.get("p_loo", 0), len(fit.parameters)))


def floored(log_weights: Sequence[float] | Floats, rows: int) -> Floats:
    """Probabilities, of which none is under LEAST_WEIGHT.

    A model whose errors are hundreds of times the best's gets less, or it would bias the mean.
    """
    lags = np.fmax(log_weights, -1e300) - np.max(log_weights)
    floors = LEAST_WEIGHT * np.clip(200 * np.exp(lags / max(rows, 1)), 1e-9, 1)
    is_low = (shares := softmax(lags)) < floors
    rest = shares * (1 - floors[is_low].sum()) / shares[~is_low].sum()
    return np.asarray(np.where(is_low, floors, rest))


def compare(models: Sequence[FittedProgram], weights: Sequence[float] | Floats) -> None:
    """Gives each its weight and evidence, and its elpd's difference from the first's."""
    evidences, first = log_evidences([model.fits for model in models]), models[0].elpd_by_row
    for model, weight, evidence in zip(models, weights, evidences, strict=True):
        model.weight = float(weight)
        model.evidence = float(evidence) if len(model.data) else None
        if model.elpd_by_row is not None and first is not None:
            model.elpd_diff = float((model.elpd_by_row - first).sum())
            model.elpd_diff_se = standard_error(model.elpd_by_row - first)


def joined_criticism(parts: Sequence[Criticism]) -> Criticism:
    """Of a model whose outcomes were checked apart."""
    return Criticism(
        [finding for each in parts for finding in each.findings],
        [check for each in parts for check in each.passed],
        list(dict.fromkeys(note for each in parts for note in each.notes)),
    )


def _joined(parts: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    """The parameters of several fits, whose names gain `_1`, `_2`..."""
    return {
        name + f"_{place}" * (len(parts) > 1): values
        for place, part in enumerate(parts, start=1)
        for name, values in part.items()
    }


def _described(fit: Fit) -> dict[str, Any]:
    parameters = {
        name: {"mean": values.mean(axis=0).tolist(), "sd": values.std(axis=0).tolist()}
        for name, values in fit.parameters.items()
        if values[0].size <= MOST_SUMMARISED and np.isfinite(values.std(axis=0)).all()
    }
    return {**fit.diagnostics, "parameters": parameters}
