"""Compares models of the same rows, and predicts from a weighted mixture of them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from boxlab.core.data import Floats
from boxlab.core.modelling import FittedModel
from boxlab.errors import InputError

BOOTSTRAPS = 2000
MANY_ROWS = 500  # from which a sum over rows is as good as Gaussian
LEAST_WEIGHT = 0.002


def standard_error(terms: Floats) -> float | None:
    """Of the sum of one term for each row."""
    return float(np.sqrt(len(terms) * terms.var(ddof=1))) if len(terms) > 1 else None


def pool_weights(elpd: Floats) -> Floats:
    """Pseudo-BMA+ weights from leave-one-out terms shaped (models, rows). No rows give equal ones.

    They are `exp(elpd)`, normalised, and averaged over a Bayesian bootstrap of the rows. Stacking
    would optimise the weights, which with a few rows puts them all on one lucky model.
    """
    rng, (models, rows) = np.random.default_rng(0), elpd.shape
    differences = elpd - elpd[0]
    if not rows or models == 1:
        return np.full(models, 1 / models)
    if rows < MANY_ROWS:
        totals = rows * rng.dirichlet(np.ones(rows), BOOTSTRAPS) @ differences.T
    else:
        mean, covariance = differences.sum(axis=1), rows * np.cov(differences)
        totals = rng.multivariate_normal(mean, covariance, BOOTSTRAPS, check_valid="ignore")
    return np.asarray(softmax(totals, axis=1).mean(axis=0))


def checked_draws(draws: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    draws = np.asarray(draws)
    if draws.ndim != 1 or draws.dtype.kind not in "iu" or not np.isin(draws, range(count)).all():
        raise InputError(f"Draws must be a list of whole numbers from 0 to {count - 1}.")
    return draws


class Pool(FittedModel):
    """A mixture of models by their `weight`. Each of its draws is a draw of one member."""

    def __init__(self, models: Sequence[FittedModel]) -> None:
        least = min(LEAST_WEIGHT, max(model.weight or 0 for model in models))
        self.members = [model for model in models if (model.weight or 0) >= least]
        weights = np.array([model.weight or 1 for model in self.members])
        self.weights = weights / weights.sum()
        self.draw_count = count = min(model.draw_count for model in self.members)
        owners = np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count)
        self.member_of_draw = np.random.default_rng(0).permutation(owners)
        shares = list(zip(self.weights.tolist(), self.members, strict=True))
        self.summary = " | ".join(f"{weight:.0%} {model.summary}" for weight, model in shares)
        self.source, self.cautions = self.members[0].source, self.members[0].cautions
        self.details = {
            "members": [
                {"summary": model.summary, "weight": weight, "elpd_loo": model.elpd_loo}
                for weight, model in shares
            ]
        }

    def predict(self, x: Floats) -> Floats:
        found = self._from_those_able(lambda model: model.predict(x)[: self.draw_count])
        able, owners = list(found), self.member_of_draw.copy()
        lost = ~np.isin(owners, able)
        owners[lost] = np.resize(owners[~lost] if not lost.all() else able, lost.sum())
        mixed = found[able[0]]
        for place in able[1:]:
            mixed[owners == place] = found[place][owners == place]
        return mixed

    def log_density(self, x: Floats, y: Floats) -> Floats:
        found = self._from_those_able(lambda model: np.asarray(model.log_density(x, y)))
        weights = self.weights[list(found), None]
        return np.asarray(logsumexp(list(found.values()), axis=0, b=weights / weights.sum()))

    def simulate(self, x: Floats, draws: NDArray[np.intp], seed: int) -> Floats:
        parts = [
            model.simulate(x, own, seed + 1000 * place)
            for place, (model, own) in enumerate(self._shared_out(draws))
        ]
        return np.concatenate(parts)[self._original_order(draws)]

    def log_likelihood(self, x: Floats, y: Floats, draws: NDArray[np.intp]) -> Floats:
        parts = [model.log_likelihood(x, y, own) for model, own in self._shared_out(draws)]
        return np.concatenate(parts, axis=1)[:, self._original_order(draws)]

    def _shared_out(
        self, draws: NDArray[np.intp]
    ) -> Iterator[tuple[FittedModel, NDArray[np.intp]]]:
        draws = checked_draws(draws, self.draw_count)
        for place, model in enumerate(self.members):
            yield model, draws[self.member_of_draw[draws] == place]

    def _original_order(self, draws: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.argsort(np.argsort(self.member_of_draw[draws], kind="stable"))

    def _from_those_able(self, compute: Callable[[FittedModel], Floats]) -> dict[int, Floats]:
        """A member that breaks down at these inputs gives its weight to the others."""
        found, faults = {}, []
        for place, model in enumerate(self.members):
            try:
                found[place] = compute(model)
            except InputError as fault:
                faults.append(fault)
        if not found:
            raise faults[0]
        return found
