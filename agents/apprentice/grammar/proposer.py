"""The built-in proposer, which needs no language model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from boxlab.core.proposals import Proposal, Proposer, Round
from boxlab.errors import InputError

from .changes import describe_change
from .finalists import distinct, finalists, is_close
from .forms import Form
from .formulas import read_formula
from .moves import EVERY_MOVE, REMEDIES
from .search import Search
from .setting import Setting
from .writing import Draft, write_program

ROWS_FOR_REVISION = 12  # with fewer, only a finding prompts one
FEW_ROWS = 100
QUICK_ROWS, QUICK_PARAMETERS = 1000, 32


@dataclass(frozen=True)
class _Written(Proposal):
    draft: Draft = field(kw_only=True, compare=False, repr=False)


class GrammarProposer(Proposer):
    """Searches a grammar of regression models, one outcome at a time.

    In each round it scores at most `max_forms` forms in NumPy. `formula`, in the columns' names,
    is also tried as the mean, with its constants as parameters.
    """

    joint = False
    trusted = True

    def __init__(self, max_forms: int = 1000, formula: str | None = None) -> None:
        if isinstance(max_forms, bool) or not isinstance(max_forms, int) or max_forms < 1:
            raise InputError(f"max_forms must be a whole number, at least 1, not {max_forms!r}.")
        if formula is not None and not isinstance(formula, str):
            raise InputError(f"formula must be text, not {formula!r}.")
        self.max_forms, self.formula = max_forms, formula

    def propose(self, round: Round) -> Sequence[Proposal]:
        if round.number == 0:
            self._search = Search(Setting.of(round.data, round.seed))
            self._proposed: list[Form] = []
        self._search.allowance = self.max_forms
        with threadpool_limits(1, "blas"):  # on matrices this small, threads only wait
            proposals = self._revise(round) if round.number else self._begin(round.wanted)
        self._proposed += [each.draft.form for each in proposals]
        return proposals

    def join(self, proposals: Sequence[Proposal]) -> Proposal:
        """One standalone program for several outcomes, from a proposal for each."""
        source = write_program([_draft(each) for each in proposals])
        return Proposal(source, "; ".join(each.summary for each in proposals))

    def _begin(self, wanted: int) -> list[_Written]:
        search = self._search
        formula = read_formula(self.formula, search.setting) if self.formula else None
        linear = search.linear(search.setting.families[0])
        if not search.setting.rows:
            return [_written(Draft(next(iter(search.around(formula)), linear)), "")]
        given = max(search.around(formula), key=search.score, default=None)
        if given and not math.isfinite(search.score(given)):
            given = None
        search.start()
        forms = [form for form in finalists(search, wanted) if form != given]
        if forms and _is_costly(forms[0]):  # its rivals can wait until it has been criticised
            del forms[1:]
        elif forms[1:] and search.setting.rows >= ROWS_FOR_REVISION:
            search.widen()  # so that no rival is sampled which the next round would outclass
            lasting = self._leaders(wanted)
            forms[1:] = [form for form in forms[1:] if form in lasting]
        if given:
            forms.insert(min(1, wanted - 1), given)
        if not forms:  # the worker's error will say what is wrong
            return [_written(Draft(linear), "")]
        return [
            self._write(form, "Started from the formula." if form == given else "")
            for form in forms[:wanted]
        ]

    def _revise(self, round: Round) -> list[_Written]:
        search, rows = self._search, self._search.setting.rows
        findings = round.criticism.findings if round.criticism else ()
        if not rows or (rows < ROWS_FOR_REVISION and round.best and not findings):
            return []
        current = _draft(round.best[0].proposal).form if round.best else self._proposed[0]
        remedied = current
        for finding in findings:
            suspects = [axis for axis in remedied.axes if axis.column.name in finding.inputs]
            remedied = search.climb(remedied, REMEDIES.get(finding.name, EVERY_MOVE), suspects)
        search.widen()
        failed = len(self._proposed) - len(round.best)
        forms = self._leaders(round.wanted + failed)
        if not round.best:
            forms = distinct(search.ranked())[: round.wanted + failed]
        elif forms and _is_costly(forms[0]):
            del forms[2 + failed :]
        elif forms and findings and is_close(search, remedied):
            forms.append(remedied)
        fresh = [form for form in dict.fromkeys(forms) if form not in self._proposed]
        return [
            self._write(form, describe_change(current, form, findings))
            for form in fresh[: round.wanted]
        ]

    def _leaders(self, count: int) -> list[Form]:
        """One more for a small table, where the best is least certain and sampling is quick."""
        return finalists(self._search, count + (self._search.setting.rows < FEW_ROWS))

    def _write(self, form: Form, change: str) -> _Written:
        return _written(Draft(form, self._search.fit(form)), change)


def _is_costly(form: Form) -> bool:
    """Whether it takes much longer to sample than to compile."""
    size = sum(each.size or 1 for each in form.parameters)
    return form.setting.rows > QUICK_ROWS or size > QUICK_PARAMETERS


def _written(draft: Draft, change: str) -> _Written:
    return _Written(write_program([draft]), draft.form.summary, change, draft=draft)


def _draft(proposal: Proposal) -> Draft:
    if not isinstance(proposal, _Written):
        raise InputError("The grammar can revise and join only its own proposals.")
    return proposal.draft
