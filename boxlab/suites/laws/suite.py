"""The keys and the rules that the suites of laws and of systems share."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from boxlab.core.agent import Workload
from boxlab.core.task import Suite
from boxlab.suites.laws.bench import LEVELS, Level, read_level


class RecoverySuite(Suite):
    """Hidden equations, of which the level says how much an agent is told."""

    rule_keys: ClassVar[set[str]]  # those that an episode's setup takes as they are
    is_drawn: ClassVar[bool] = False  # whether each seed is another problem, and not another try

    level: str = Field("L1", coerce_numbers_to_str=True)  # what the agent is told, from L1 to L4
    include_prior: bool = True  # without it, the level is L4

    def shown(self) -> Level:
        level = read_level(self.level)
        return level if self.include_prior else LEVELS["L4"]

    def rules(self) -> dict[str, Any]:
        return self.model_dump(include=self.rule_keys)

    def deciding(self) -> dict[str, Any]:
        """A report has only the record, so that is where it says `drawn`."""
        drawn = {"drawn": True} if self.is_drawn else {}
        return {"level": self.shown().label} | self.rules() | drawn

    def workload(self, problem: str) -> Workload:
        return Workload(per_question=21, history_tokens=3000)  # a guess, to forecast a run's cost


class LawSuite(RecoverySuite):
    stand_ins: ClassVar[Mapping[str, str]] = {
        "llm": "law_prompter",
        "operon": "law_operon",
        "pysr": "law_pysr",
    }
    rule_keys: ClassVar[set[str]] = {"test_quota", "noise", "counterfactual", "constant_tolerance"}

    def briefing_length(self, problem: str) -> int:
        return 3000

    def judging(self, problem: str) -> tuple[int, int]:
        return 1, 400
