"""A fitted program, as a model of a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel, Proposal
from boxlab.core.posterior import Places, checked_draws
from boxlab.discovery.fit import Fit
from boxlab.discovery.values import checked_inputs, possible
from boxlab.errors import InputError
from boxlab.inference.average import pool_weights, standard_error

FEW_ROWS = 10
MOST_CELLS = 20_000_000  # of draws by rows that are held at once
MOST_SUMMARISED = 200  # entries of a parameter whose mean and spread go in the record


class FittedProgram(FittedModel):
    """One fit of all the outcomes, or one of each. Those share no parameters, so scores add up."""

    def __init__(
        self, fits: Sequence[Fit], program: Proposal, data: Dataset, dropped: Sequence[str]
    ) -> None:
        self.fits, self.data = fits, data
        self.summary, self.source = program.summary, program.source
        self.converged = all(fit.converged for fit in fits)
        self.draw_count, rows = len(fits[0].draws), len(data)
        elpd = np.sum([fit.elpd for fit in fits], axis=0)
        if rows:
            self.elpd_by_row, self.elpd_loo = elpd, float(elpd.sum())
        self.elpd_se = standard_error(elpd)
        self.details = {
            "rows": rows,
            "draws": self.draw_count,
            "elpd_by_row": elpd.tolist(),
            "outcomes": {one.name: _described(fit) for fit in fits for one in fit.data.outcomes},
            "dropped": list(dropped),
            "versions": dict(fits[0].versions),
        }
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

    def predict(self, x: Floats) -> Floats:
        draws = self.simulate(x, np.arange(self.draw_count), self.fits[0].seed)
        for place, outcome in enumerate(self.data.outcomes):
            draws[..., place] = possible(outcome, draws[..., place])
        valid = np.asarray(np.isfinite(draws).all(axis=2))
        if (valid.mean(axis=0) < 0.5).any():
            raise InputError(f"Some inputs lie too far from the data for the model {self.summary}.")
        for row in np.flatnonzero(~valid.all(axis=0)):  # such as where a draw's rate is negative
            draws[:, row] = np.resize(draws[valid[:, row], row], draws[:, row].shape)
        return draws

    def log_density(self, x: Floats, y: Floats) -> Floats:
        x, y = checked_inputs(self.data.inputs, x), np.asarray(y, dtype=np.float64)
        shape = len(x), len(self.data.outcomes)
        if y.shape != shape or not np.isfinite(y).all():
            raise InputError(f"Outcomes must be finite and shaped {shape}.")
        nearest = np.column_stack(list(map(possible, self.data.outcomes, y.T)))
        draws, found = np.arange(self.draw_count), np.zeros(len(x))
        for start in range(0, len(x), size := MOST_CELLS // 5 // self.draw_count):
            rows = slice(start, start + size)
            # Independent parts are averaged apart, with less noise than their product would be.
            for terms in self._each_log_likelihood(x[rows], nearest[None, rows], draws):
                found[rows] += logsumexp(terms[0], axis=0) - np.log(len(draws))
        return np.where(np.isclose(nearest, y, rtol=1e-12).all(axis=1), found, -np.inf)

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        x, draws = checked_inputs(self.data.inputs, x), checked_draws(draws, self.draw_count)
        seeds = np.random.SeedSequence(seed % 2**64).generate_state(len(self.fits)).tolist()
        parts = [fit.simulate(x, draws, own) for fit, own in zip(self.fits, seeds, strict=True)]
        return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        x, draws = checked_inputs(self.data.inputs, x), checked_draws(draws, self.draw_count)
        y, outcomes = np.asarray(y, dtype=np.float64), len(self.data.outcomes)
        if y.shape[1:] != (len(x), outcomes):
            raise InputError(f"Outcomes must be shaped (tables, {len(x)}, {outcomes}).")
        return np.asarray(sum(self._each_log_likelihood(x, y, draws)))

    def parameter_draws(self) -> Mapping[str, Floats]:
        kept, joined = (
            self._kept_draws(),
            _joined([{**f.parameters, **f.derived} for f in self.fits]),
        )
        return {name: values[kept] for name, values in joined.items()}

    def sample(self, draws: int, outcomes: Places, seed: int) -> PosteriorSample:
        parts = [fit.posterior_sample() for fit in self.fits]
        kept = slice(None, None, max(len(parts[0].replicates) // draws, 1))
        y = np.hstack([part.data.y for part in parts])[:, outcomes]
        columns = tuple(self.data.outcomes[place] for place in outcomes)
        log_priors = [part.log_prior[kept] for part in parts if part.log_prior is not None]
        return PosteriorSample(
            replace(parts[0].data, outcomes=columns, y=y),
            np.dstack([part.replicates[kept] for part in parts])[..., outcomes],
            np.sum([part.log_likelihood[kept] for part in parts], axis=0),
            np.sum(log_priors, axis=0) if len(log_priors) == len(parts) else None,
            {name: v[kept] for name, v in _joined([part.parameters for part in parts]).items()},
            self.source,
            all(part.independent_rows for part in parts),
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
        if (len(self.data),) not in shapes:
            return False
        x, y = self.data.x[[0, 0]], self.data.y[None, [0, 0]]
        (terms,) = self.log_likelihood(x, y, np.arange(8))
        return not np.allclose(terms[:, 0], terms[:, 1])

    def standalone_source(self) -> str:
        """A module whose `build(data)` gives this model in plain PyMC. Raises `ProgramError`."""
        fit = self.fits[0]
        return self.source if fit.trusted or len(self.fits) > 1 else fit.standalone_source()

    def _kept_draws(self) -> Places:
        """Shaped (chains, draws). A large table's are thinned."""
        every = -(-self.draw_count * max(len(self.data), 1) // MOST_CELLS)
        return np.arange(self.draw_count).reshape(len(self.fits[0].chains), -1)[:, ::every]

    def _each_log_likelihood(self, x: Floats, y: Floats, draws: Places) -> list[Floats]:
        parts = np.split(y, len(self.fits), axis=2)
        return [
            fit.log_likelihood(x, own, draws) for fit, own in zip(self.fits, parts, strict=True)
        ]


def rank_and_weigh(models: list[FittedProgram]) -> None:
    """Sorts models of the same rows, best first, and gives each its weight in the pool."""
    models.sort(key=lambda model: (not model.converged, -(model.elpd_loo or 0)))
    elpd = np.array([model.details["elpd_by_row"] for model in models])
    pooled = sum(model.converged for model in models) or len(models)
    weights = np.pad(pool_weights(elpd[:pooled]), (0, len(models) - pooled))
    for model, weight, differences in zip(models, weights, elpd - elpd[0], strict=True):
        model.weight = float(weight)
        if len(model.data):
            model.elpd_diff = float(differences.sum())
            model.elpd_diff_se = standard_error(differences)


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
