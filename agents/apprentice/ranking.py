"""Joins what the searches of each outcome found into one ranking of models."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from boxlab.core.criticism import Critic, Criticism
from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel, Proposal, Proposer, Revision, Validation
from boxlab.criticism.censoring import completed
from boxlab.discovery.fit import Fit, ProgramError
from boxlab.discovery.fitted import LEAST_WEIGHT, FittedProgram, compare, joined_criticism

STRATA = 16  # of the weights, by which several outcomes' models are paired off


@dataclass(eq=False)
class Candidate:
    """A model of some of the outcomes. A regression's proposal has no source."""

    proposal: Proposal
    fits: Sequence[Fit]
    weight: float = 1.0
    criticism: Criticism | None = None
    terms: Mapping[str, float] = field(default_factory=dict)
    reference: int | None = None  # its place among those that are always listed

    @property
    def elpd_loo(self) -> float | None:
        is_scored = all(len(fit.elpd) for fit in self.fits)
        return float(sum(fit.elpd.sum() for fit in self.fits)) if is_scored else None

    def criticise(self, critic: Critic | None, data: Dataset, seed: int) -> None:
        if critic is None or self.criticism is not None or not len(data):
            return
        try:
            model, outcomes = FittedProgram(self.fits, self.proposal, data, ()), len(data.outcomes)
            sample = model.sample(model.draw_count, np.arange(outcomes), seed)
        except ProgramError as error:
            self.criticism = Criticism(notes=[f"No check could be made. {error}"])
        else:
            notes: list[str] = []
            if sample.bounds:
                sample, notes = completed(sample, *sample.bounds, seed)
            found = critic.criticise(sample, seed)
            self.criticism = replace(found, notes=[*notes, *found.notes])


Joint = tuple[Candidate, ...]  # one for each loop


@dataclass(frozen=True)
class HeldOut:
    """The log densities that the whole search gave to each fold's rows."""

    folds: Sequence[Floats]
    method: str
    are_forecasts: bool = False


class Loop(Protocol):
    """Box's loop, on some of the outcomes."""

    ranked: list[Candidate]  # once it has concluded
    leaders: list[Candidate]  # after each round
    dropped: list[str]
    other_terms: Mapping[str, float]
    held_out: HeldOut | None

    def run(self, rounds: int) -> None: ...

    def conclude(self, hurry: bool = False) -> None:
        """Rank and weigh what there is. In a `hurry` that takes only moments."""

    def validate(self, seed: int) -> None: ...


def ranked_models(loops: Sequence[Loop], data: Dataset, proposer: Proposer) -> list[FittedModel]:
    dropped, models = [note for loop in loops for note in loop.dropped], []
    choices = _paired_off([loop.ranked for loop in loops])
    for parts in choices:
        fits = [fit for part in parts for fit in part.fits]
        models.append(FittedProgram(fits, _joined(parts, proposer), data, dropped))
        models[-1].criticism = _criticism(parts)
        models[-1].terms = _by_outcome([part.terms for part in parts], data)
    compare(models, list(choices.values()))
    first = models[0]
    first.other_terms = _by_outcome([loop.other_terms for loop in loops], data)
    first.validation = _validation([loop.held_out for loop in loops])
    if all(loop.leaders for loop in loops):
        first.revisions = _revisions(loops, data, proposer)
    return list(models)


def _paired_off(lists: Sequence[Sequence[Candidate]]) -> dict[Joint, float]:
    """Joint models, under which each outcome's models keep their weights to within a stratum."""
    if len(lists) == 1:
        return {(each,): each.weight for each in lists[0]}
    ends, shares = [np.cumsum([each.weight for each in own]) for own in lists], Counter[Joint]()
    for mark in (np.arange(STRATA) + 0.5) / STRATA:
        shares[
            tuple(own[end.searchsorted(mark)] for own, end in zip(lists, ends, strict=True))
        ] += 1
    weights = {parts: count / STRATA for parts, count in shares.items()}
    first = tuple(own[0] for own in lists)
    places = sorted({each.reference for own in lists for each in own if each.reference is not None})
    references = [
        tuple(next((e for e in own if e.reference == i), own[0]) for own in lists) for i in places
    ]
    for parts in (first, *references):
        weights.setdefault(parts, min(LEAST_WEIGHT, *(each.weight for each in parts)))
    order = sorted(weights, key=lambda parts: (parts != first, -weights[parts]))
    return {parts: weights[parts] / sum(weights.values()) for parts in order}


def _by_outcome(terms: Sequence[Mapping[str, float]], data: Dataset) -> dict[str, float]:
    if len(terms) == 1:
        return dict(terms[0])
    pairs = zip(data.outcomes, terms, strict=True)
    return {
        f"{outcome.name}: {name}": share for outcome, own in pairs for name, share in own.items()
    }


def _validation(scores: Sequence[HeldOut | None]) -> Validation | None:
    made = [each for each in scores if each and each.folds]
    if len(made) < len(scores):
        return None
    folds = [np.sum(own, axis=0) for own in zip(*(each.folds for each in made), strict=False)]
    terms = np.concatenate(folds)
    if not np.isfinite(terms).all():
        return None
    stderr = float(terms.std(ddof=1) / np.sqrt(len(terms))) if len(terms) > 1 else None
    if made[0].are_forecasts and len(folds) > 1:  # whose errors go together
        stderr = max(stderr or 0.0, float(np.std([fold.mean() for fold in folds], ddof=1)))
    return Validation(-float(terms.mean()), stderr, min(made, key=lambda e: len(e.folds)).method)


def _revisions(loops: Sequence[Loop], data: Dataset, proposer: Proposer) -> list[Revision]:
    revisions: list[Revision] = []
    before: list[Candidate] = []
    for number in range(max(len(loop.leaders) for loop in loops)):
        parts = [loop.leaders[min(number, len(loop.leaders) - 1)] for loop in loops]
        changes = [part.proposal.change for part in parts if part not in before]
        change = " ".join(filter(None, changes)) if changes else "No new program did better."
        fits = [fit for part in parts for fit in part.fits]
        model = FittedProgram(fits, _joined(parts, proposer), data, ())
        revisions.append(
            Revision(model.summary, model.source, change, model.elpd_loo, _criticism(parts))
        )
        before = parts
    return revisions


def _joined(parts: Sequence[Candidate], proposer: Proposer) -> Proposal:
    summary = "; ".join(part.proposal.summary for part in parts)
    if not any(fit.sandboxed for part in parts for fit in part.fits):
        return Proposal("", summary)
    if len(parts) == 1:
        return Proposal(parts[0].fits[0].source, summary)
    return proposer.join([part.proposal for part in parts])


def _criticism(parts: Sequence[Candidate]) -> Criticism | None:
    made = [part.criticism for part in parts if part.criticism is not None]
    if len(made) < len(parts):
        return None
    return made[0] if len(made) == 1 else joined_criticism(made)
