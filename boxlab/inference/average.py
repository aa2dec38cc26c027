"""Compares models of the same rows, and predicts from a weighted mixture of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from scipy.special import logsumexp

from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.core.posterior import Places, Posterior, checked_draws
from boxlab.errors import InputError

HALVINGS = 8

Member = TypeVar("Member", bound=Posterior, covariant=True)


def standard_error(terms: Floats) -> float | None:
    """Of the sum of one term for each row."""
    return float(np.sqrt(len(terms) * terms.var(ddof=1))) if len(terms) > 1 else None


class ModelAverage(Posterior, Generic[Member]):
    """Rival models of the same rows, by their weights. Each of its draws is one member's."""

    def __init__(self, members: Mapping[str, Member], weights: Floats) -> None:
        self.names, self.members = list(members), list(members.values())
        self.weights = weights / weights.sum()
        self.draw_count = min(member.draw_count for member in self.members)

    @cached_property
    def data(self) -> Dataset:  # type: ignore[override]
        return self.members[0].data

    @cached_property
    def member_of_draw(self) -> Places:
        marks = (np.arange(self.draw_count) + 0.5) / self.draw_count
        return np.random.default_rng(0).permutation(np.searchsorted(np.cumsum(self.weights), marks))

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        parts = [
            model.simulate(x, own, seed + 1000 * place)
            for place, (model, own) in enumerate(self._shared_out(draws))
        ]
        return np.concatenate(parts)[self._original_order(draws)]

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        parts = [model.log_likelihood(x, y, own) for model, own in self._shared_out(draws)]
        return np.concatenate(parts, axis=1)[:, self._original_order(draws)]

    def _shared_out(self, draws: Places) -> Iterator[tuple[Member, Places]]:
        draws = checked_draws(draws, self.draw_count)
        for place, model in enumerate(self.members):
            yield model, draws[self.member_of_draw[draws] == place]

    def _original_order(self, draws: Places) -> Places:
        return np.argsort(np.argsort(self.member_of_draw[draws], kind="stable"))


class Pool(ModelAverage[FittedModel], FittedModel):
    """The average of the models of one fit, by their `weight`. It predicts as they do."""

    def __init__(self, models: Sequence[FittedModel]) -> None:
        named: dict[str, FittedModel] = {}
        for model in [model for model in models if model.weight] or models:
            named[model.summary + f" (model {len(named) + 1})" * (model.summary in named)] = model
        super().__init__(named, np.array([model.weight or 1 for model in named.values()]))
        shares = list(zip(self.weights.tolist(), self.members, strict=True))
        self.summary = " | ".join(f"{weight:.0%} {model.summary}" for weight, model in shares)
        self.cautions = self.members[0].cautions
        self.details = {
            "members": [
                {"summary": model.summary, "weight": weight, "elpd_loo": model.elpd_loo}
                for weight, model in shares
            ]
        }

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        return self.members[0].source

    def predict(self, x: Floats) -> Floats:
        return self._predict(x, HALVINGS)

    def _predict(self, x: Floats, halvings: int) -> Floats:
        found = self._from_those_able(lambda model: model.predict(x)[: self.draw_count])
        lost = ~np.isin(self.member_of_draw, list(found))
        if lost.mean() > 0.01 and len(x) > 1 and halvings:  # it may fail in only some rows
            return np.hstack([self._predict(half, halvings - 1) for half in np.array_split(x, 2)])
        able, owners = list(found), self.member_of_draw.copy()
        owners[lost] = np.resize(owners[~lost] if not lost.all() else able, lost.sum())
        mixed = found[able[0]]
        for place in able[1:]:
            mixed[owners == place] = found[place][owners == place]
        return mixed

    def log_density(self, x: Floats, y: Floats) -> Floats:
        return self._mixed(lambda model: np.asarray(model.log_density(x, y)))

    def log_tail(self, x: Floats, y: Floats, censored: Floats) -> Floats:
        return self._mixed(lambda model: np.asarray(model.log_tail(x, y, censored)))

    def _mixed(self, log_terms: Callable[[FittedModel], Floats]) -> Floats:
        found = self._from_those_able(log_terms)
        weights = self.weights[list(found), None]
        return np.asarray(logsumexp(list(found.values()), axis=0, b=weights / weights.sum()))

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
