"""The built-in proposer, which needs no language model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from boxlab.core.criticism import Finding
from boxlab.core.modelling import Proposal, Proposer, Round
from boxlab.errors import InputError

from . import moves
from .forms import Form
from .formulas import read_formula
from .moves import EVERY_MOVE, REMEDIES
from .search import HillClimb, distinct, finalists, is_close
from .setting import Setting
from .writing import Draft, write_program

ROWS_FOR_REVISION = 12  # with fewer, only a finding prompts one
FEW_ROWS = 100
QUICK_ROWS, QUICK_PARAMETERS = 1000, 32


def describe_change(old: Form, new: Form, findings: Sequence[Finding]) -> str:
    """A sentence for each finding that it answers, and one for whatever else scored better."""
    by_cause: dict[str, list[str]] = {}
    for text, causes in _changes(old, new):
        prompts = (each for each in findings if _asks_for(each, text, causes))
        by_cause.setdefault(next(map(_cited, prompts), ""), []).append(text)
    unasked = by_cause.pop("", None)
    sentences = [f"For the finding {why}: {'; '.join(texts)}." for why, texts in by_cause.items()]
    if unasked:
        lead = "From a wider search" if sentences else "From a wider search, not a finding"
        sentences.append(f"{lead}: {'; '.join(unasked)}.")
    return " ".join(" ".join(sentences).split())


def _asks_for(finding: Finding, change: str, causes: Sequence[moves.Move]) -> bool:
    """A finding that names inputs speaks only of those, unless the remedy is in no input."""
    in_no_input = moves.likelihoods in causes or change.endswith("the mean")
    on_topic = in_no_input or not finding.inputs or any(name in change for name in finding.inputs)
    return on_topic and any(move in causes for move in moves.REMEDIES.get(finding.name, ()))


def _cited(finding: Finding) -> str:
    place = f" in {' and '.join(finding.inputs)}" if finding.inputs else ""
    p_value = "" if finding.p_value is None else f" (p = {finding.p_value:.2g})"
    return f"{finding.name}{place}{p_value}"


def _changes(old: Form, new: Form) -> Iterator[tuple[str, tuple[moves.Move, ...]]]:
    if old.family is not new.family:
        yield (
            f"changed the likelihood from {old.family.name} to {new.family.name}",
            (moves.likelihoods,),
        )
    aspects = (
        (Form.mean_parts, (moves.curves, moves.cycles, moves.inputs, moves.labels)),
        (Form.interaction_parts, (moves.interactions,)),
        (Form.noise_parts, (moves.noise,)),
    )
    for parts, causes in aspects:
        if text := _difference(parts(old), parts(new)):
            yield text, causes
    if old.looseness != new.looseness:
        verb = "widened" if new.looseness > old.looseness else "narrowed"
        yield f"{verb} the priors", (moves.priors,)


def _difference(old: Iterable[str], new: Iterable[str]) -> str:
    before, after = list(old), list(new)
    gone = " and ".join(part for part in before if part not in after)
    come = " and ".join(part for part in after if part not in before)
    if gone and come:
        return f"replaced {gone} by {come}"
    return f"dropped {gone}" if gone else f"added {come}" if come else ""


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
            self._search = HillClimb(Setting.of(round.data, round.seed))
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
