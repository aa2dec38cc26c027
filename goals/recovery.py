"""What the goals of recovering a law and a system share: the tests, and the verdict."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from boxlab.core.agent import Briefing, FormBelief
from boxlab.core.chat import Tool
from boxlab.core.data import Column
from boxlab.core.seeds import Seeds
from boxlab.core.space import Design, Observation
from boxlab.core.task import Scores, Task
from boxlab.errors import InputError
from boxlab.llm.prompts import Prompts
from boxlab.suites.laws.bench import TEST, Assessment, LawSetup, View
from boxlab.suites.systems.bench import SystemSetup

PROMPTS = Prompts(__file__)
_SOLVED = {"equivalent": True, "undecided": None}  # by verdict; any other is False
_SHOWN = ("verdict", "structure", "fit", "message")  # of a test's report

Setup = TypeVar("Setup", LawSetup, SystemSetup)
Hypothesis = TypeVar("Hypothesis")


class Recover(Task, Generic[Setup, Hypothesis]):
    """The answer is text in the shown names. None stands for the best that was tested."""

    kind: ClassVar[str]  # for the agents, and the name of the briefing's template
    sought: ClassVar[str]
    test_description: ClassVar[str]
    formula_description: ClassVar[str]

    def __init__(self, setup: Setup) -> None:
        self._setup: Setup = setup
        self._observations: list[Observation] = []
        self._history: list[Assessment] = []

    @property
    @abstractmethod
    def _view(self) -> View: ...

    @abstractmethod
    def _new_forms(self, seed: int) -> FormBelief | None:
        """A posterior that has seen nothing, if the problem was drawn from a prior."""

    @abstractmethod
    def _read(self, text: str) -> Hypothesis: ...

    @abstractmethod
    def _assess(self, text: str, hypothesis: Hypothesis) -> Assessment: ...

    @abstractmethod
    def _assess_answer(self, hypothesis: Hypothesis) -> Assessment:
        """What is worked out only for the final answer."""

    def _briefing(
        self, budget: int, model_informed: bool, outcome: str, own: dict[str, Any]
    ) -> Briefing:
        setup, seed = self._setup, Seeds.split(self._setup.seed).agent
        facts = own | {"kind": self.kind, "noise": setup.noise, "test_quota": setup.test_quota}
        return Briefing(
            PROMPTS(f"{self.kind}_briefing", budget=budget, **facts),
            budget,
            seed,
            inputs=tuple(Column(v.name, "real", v.low, v.high) for v in self._view.variables),
            outcomes=(Column(outcome),),
            forms=self._new_forms(seed) if model_informed else None,
            fixed_outcomes=not setup.noise,
            facts=facts,
        )

    def tools(self) -> Sequence[Tool]:
        parameters = {"formula": {"type": "string", "description": self.formula_description}}
        return [Tool(TEST, self.test_description, parameters, self._test, self._setup.test_quota)]

    def _test(self, formula: str) -> Assessment:
        report = self._assess(formula, self._read(formula))
        self._history.append(report | {"experiments": len(self._observations)})
        shown = {key: report[key] for key in _SHOWN if key in report}
        if report["verdict"] == "undecided":
            shown["message"] = "It could not be decided: a number is too large, or time ran out."
        return shown

    def validate(self, proposal: object) -> Design | str:
        try:
            return self._view.read(proposal)
        except InputError as error:
            return str(error)

    def _final(self, answer: object) -> Assessment:
        if (answer := self._best_tested() if answer is None else answer) is None:
            return {"verdict": "unanswered", "reason": f"The agent gave no {self.sought}."}
        try:
            hypothesis = self._read(text := str(answer))
        except InputError as error:
            return {"formula": text, "verdict": "unreadable", "reason": str(error)}
        return self._assess(text, hypothesis) | self._assess_answer(hypothesis)

    def _best_tested(self) -> str | None:
        """The formula that passed, or else the last."""
        tests = reversed(self._history)
        best = max(tests, key=lambda test: test["verdict"] == "equivalent", default=None)
        return None if best is None else str(best["formula"])

    def _scores(self, details: Assessment) -> Scores:
        """From the final answer's assessment, and what the goal tells of its problem."""
        details = details | {
            "level": self._setup.level.label,
            "experiments": len(self._observations),
            "invalid_experiments": sum(not each.outcome for each in self._observations),
            "hypotheses": list(self._history),
        }
        return {"solved": _SOLVED.get(details["verdict"], False), "details": details}
