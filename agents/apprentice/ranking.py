"""From finished searches to ranked models. A model has one program from each search."""

from collections.abc import Sequence

import numpy as np

from boxlab.core.criticism import Criticism
from boxlab.core.data import Dataset
from boxlab.core.modelling import FittedModel, Revision
from boxlab.core.proposals import Proposal, Proposer
from boxlab.discovery.fitted import FittedProgram, rank_and_weigh

from .loop import Candidate, Search


def ranked_models(
    searches: Sequence[Search], data: Dataset, proposer: Proposer
) -> list[FittedModel]:
    """The best of each search make the first model, their runners-up the second, and so on."""
    dropped = [note for search in searches for note in search.dropped]
    models = []
    for rank in range(max(len(search.ranked) for search in searches)):
        parts = [search.ranked[rank if rank < len(search.ranked) else 0] for search in searches]
        model = FittedProgram([part.fit for part in parts], _joined(parts, proposer), data, dropped)
        model.criticism = _criticism(parts)
        models.append(model)
    rank_and_weigh(models)
    models[0].revisions = _revisions(searches, proposer)
    return list(models)


def _revisions(searches: Sequence[Search], proposer: Proposer) -> list[Revision]:
    revisions: list[Revision] = []
    before: list[Candidate] = []
    for number in range(max(len(search.leaders) for search in searches)):
        parts = [search.leaders[min(number, len(search.leaders) - 1)] for search in searches]
        changes = [part.proposal.change for part in parts if part not in before]
        change = " ".join(filter(None, changes)) if changes else "No new program did better."
        joined, scores = _joined(parts, proposer), [part.elpd_loo for part in parts]
        elpd = None if None in scores else float(np.sum(np.array(scores)))
        revisions.append(Revision(joined.summary, joined.source, change, elpd, _criticism(parts)))
        before = parts
    return revisions


def _joined(parts: Sequence[Candidate], proposer: Proposer) -> Proposal:
    if len(parts) > 1:
        return proposer.join([part.proposal for part in parts])
    return Proposal(parts[0].fit.source, parts[0].proposal.summary)


def _criticism(parts: Sequence[Candidate]) -> Criticism | None:
    made = [part.criticism for part in parts if part.criticism is not None]
    if len(made) < len(parts):
        return None
    if len(made) == 1:
        return made[0]
    return Criticism(
        [finding for each in made for finding in each.findings],
        [check for each in made for check in each.passed],
        list(dict.fromkeys(note for each in made for note in each.notes)),
    )
