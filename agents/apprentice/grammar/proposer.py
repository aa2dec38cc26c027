"""The built-in proposer, which needs no language model: its settings, and how a search begins."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Proposal, Proposer, Round
from boxlab.core.settings import listed
from boxlab.discovery.regression.writing import Draft, write_program
from boxlab.errors import InputError

from ..settings import checked_count, read_priors
from .forms import summary
from .formulas import left_sides, read_formula
from .knowledge import Knowledge
from .prior import BASELINE, GIVEN, Grammar
from .search import Search
from .setting import Setting

Names = str | Sequence[str]


class GrammarProposer(Proposer):
    """Searches a grammar of regression models, one outcome at a time.

    `formula` is the user's theory of the mean, and `priors` are those of its named parameters.
    `baseline` is a formula that was fitted to the rows, or what fits one, so it pays for that.
    """

    joint = False

    def __init__(
        self,
        max_forms: int = 1000,
        formula: str | None = None,
        priors: Mapping[str, str] | None = None,
        require: Names = (),
        forbid: Names = (),
        increasing: Names = (),
        decreasing: Names = (),
        baseline: str | Callable[[Dataset], str | None] | None = None,
    ) -> None:
        self.max_forms = checked_count("max_forms", max_forms)
        self.formula, self.baseline, self._priors = formula, baseline, read_priors(formula, priors)
        self._known = [listed(each) for each in (require, forbid, increasing, decreasing)]

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        knowledge, text = Knowledge(inputs, *self._known), self.formula or ""
        for name in left_sides(text):
            if all(name != outcome.name for outcome in outcomes):
                raise InputError(f"The formula is for {name!r}, which is no target.")
        formulas = [read_formula(text, inputs, outcome, self._priors) for outcome in outcomes]
        named = {name for each in formulas if each for name in each.parameters}
        for name in self._priors:
            if not {name, name + "_"} & named:
                raise InputError(
                    f"There is a prior for {name!r}, but no such parameter in a formula."
                )
        for formula, outcome in zip(formulas, outcomes, strict=True):
            if formula and (
                outcome.kind == "category" or (outcome.kind == "count" and outcome.levels)
            ):
                raise InputError(
                    f"A formula cannot give {outcome.name!r}, whose values are labels."
                )
            for place in filter(knowledge.forbids, formula.inputs if formula else ()):
                raise InputError(f"The formula uses {inputs[place].name!r}, which is forbidden.")

    def search(
        self, data: Dataset, deadline: float = math.inf, baseline: str | None = None
    ) -> Search:
        """One that has scored nothing yet. `baseline` is that formula's text, for these rows."""
        setting, knowledge = Setting(data), Knowledge(data.inputs, *self._known)
        if not setting.families:
            raise InputError(
                f"{setting.outcome.name!r} is not positive, so it cannot have an offset."
            )
        formulas = {
            GIVEN: read_formula(self.formula or "", data.inputs, setting.outcome, self._priors)
        }
        if baseline and knowledge.is_empty:
            with suppress(InputError):  # it may use what the grammar cannot
                formulas[BASELINE] = read_formula(baseline, data.inputs, setting.outcome, {})
        scaled = {
            name: each.scaled_to(setting, name == GIVEN) for name, each in formulas.items() if each
        }
        return Search(Grammar(setting, knowledge, scaled), deadline)

    def baseline_for(self, data: Dataset) -> str | None:
        return self.baseline(data) if callable(self.baseline) else self.baseline

    def propose(self, round: Round) -> Sequence[Proposal]:
        """The programs of the likeliest forms. The Apprentice itself fits the forms directly."""
        search = self.search(round.data)
        search.allow(2.0, self.max_forms)
        search.start()
        search.widen()
        return [
            Proposal(
                write_program([Draft(search.regression(form), round.data, {})]),
                summary(form, search.grammar.setting),
            )
            for form in search.ranked()[: round.wanted * (not round.number)]
        ]
