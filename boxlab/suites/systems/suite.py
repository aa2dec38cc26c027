"""The keys and the agents that all suites of systems share."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt

from boxlab.core.agent import Workload
from boxlab.core.task import Suite
from boxlab.suites.laws.bench import LEVELS, WORKLOAD, Level, read_level


class SystemSuite(Suite):
    stand_ins: ClassVar[Mapping[str, str]] = {
        "apprentice": "system_apprentice",
        "llm": "law_prompter",
        "operon": "system_operon",
        "pysr": "system_pysr",
    }

    level: str = Field("L3", coerce_numbers_to_str=True)
    include_prior: bool = True  # without it, the level is L4
    noise: float = Field(0.01, ge=0, le=0.5)
    duration: float = Field(1.0, ge=1e-3, le=1e3)  # of a run
    readings: int = Field(20, ge=1, le=512)  # of each state, evenly spaced over a run
    test_quota: NonNegativeInt = 0
    constant_tolerance: float = Field(0.05, gt=0)  # under noise

    def shown(self) -> Level:
        level = read_level(self.level)
        return level if self.include_prior else LEVELS["L4"]

    def rules(self) -> dict[str, Any]:
        return self.model_dump(include=SystemSuite.model_fields.keys() - {"level", "include_prior"})

    def deciding(self) -> dict[str, Any]:
        return {"level": self.shown().label} | self.rules()

    def workload(self, problem: str) -> Workload:
        return WORKLOAD
