"""The keys and the agents that all suites of systems share."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field, NonNegativeInt

from boxlab.suites.laws.suite import RecoverySuite


class SystemSuite(RecoverySuite):
    stand_ins: ClassVar[Mapping[str, str]] = {
        "apprentice": "system_apprentice",
        "llm": "law_prompter",
        "operon": "system_operon",
        "pysr": "system_pysr",
    }
    rule_keys: ClassVar[set[str]] = {
        "noise",
        "duration",
        "readings",
        "test_quota",
        "constant_tolerance",
    }

    level: str = Field("L3", coerce_numbers_to_str=True)
    noise: float = Field(0.01, ge=0, le=0.5)
    duration: float = Field(1.0, ge=1e-3, le=1e3)  # of a run
    readings: int = Field(20, ge=1, le=512)  # of each state, evenly spaced over a run
    test_quota: NonNegativeInt = 0
    constant_tolerance: float = Field(0.05, gt=0)  # under noise
