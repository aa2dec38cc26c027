"""The built-in proposer, which needs no language model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from boxlab.core.proposals import Proposal, Proposer, Round

from ..proposer import plainest_forms, search
from ..writing import Form, write_program


@dataclass(frozen=True)
class _Written(Proposal):
    form: Form = field(kw_only=True, compare=False, repr=False)


def _written(form: Form) -> _Written:
    return _Written(write_program([form]), form.summary, form=form)


class GrammarProposer(Proposer):
    """Searches a grammar of regression models, one outcome at a time."""

    joint = False

    def __init__(self, max_programs: int = 12, formula: str | None = None) -> None:
        self.max_programs, self.formula = max_programs, formula

    def propose(self, round: Round) -> Sequence[Proposal]:
        if round.number:
            return []
        if not len(round.data):
            return [_written(plainest_forms(round.data, 0)[0])]
        forms = search(
            round.data, 0, lambda form: round.screen(_written(form)).score, self.max_programs
        )
        return [_written(form) for form in forms[: round.wanted]]

    def join(self, proposals: Sequence[Proposal]) -> Proposal:
        """One program for several outcomes, from the proposal made for each."""
        forms = [each.form for each in proposals if isinstance(each, _Written)]
        return Proposal(write_program(forms), "; ".join(each.summary for each in proposals))
