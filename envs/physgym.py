"""Laws to discover by experiment: PhysGym's problems, the user's own, or boxlab's."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt, field_validator

from boxlab.core.agent import Workload
from boxlab.core.task import Suite
from boxlab.errors import InputError, unknown_name
from boxlab.suites.laws.bench import LEVELS, LawSetup, Level, read_level
from boxlab.suites.laws.problems import PINNED_URL, Entry, load_problems, own_name, pinned_file

_TURNS, _HISTORY_TOKENS = 20, 3000  # guesses, for the forecast of a run's cost


class PhysGym(Suite):
    """PhysGym's 97 problems: choose the inputs, see one number, and name the formula."""

    stand_ins: ClassVar[Mapping[str, str]] = {
        "llm": "law_prompter",
        "operon": "law_operon",
        "pysr": "law_pysr",
    }

    path: str | None = Field(None, coerce_numbers_to_str=True)
    url: str = PINNED_URL  # of the pinned file, if there is no path
    ids: list[str] = Field(default_factory=list)  # or ranges of them, as 10-99; none means all
    start: NonNegativeInt = 0  # with `stop`, a slice of those, in the file's order
    stop: NonNegativeInt | None = None
    level: str = Field("L1", coerce_numbers_to_str=True)
    statement: bool | None = None  # each of these three overrules the level
    descriptions: bool | None = None
    names: bool | None = None
    include_prior: bool = True  # without it, the level is L4
    test_quota: NonNegativeInt = 2
    noise: float = Field(0, ge=0, le=1)  # the standard deviation of the outcome's logarithm
    constant_tolerance: float = Field(0.05, gt=0)  # under noise
    counterfactual: bool = False

    @field_validator("ids", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> list[str]:
        return list(map(str, [] if value is None else value if type(value) is list else [value]))

    def _default_file(self) -> Path:
        return pinned_file(self.url)

    @cached_property
    def _entries(self) -> Mapping[str, Entry]:
        file = self._default_file() if self.path is None else Path(self.path).expanduser()
        return load_problems(file)

    @cached_property
    def _level(self) -> Level:
        level = read_level(self.level)
        mix = {part: told for part in Level._fields if (told := getattr(self, part)) is not None}
        return (level if self.include_prior else LEVELS["L4"])._replace(**mix)

    def problems(self) -> Mapping[str, str]:
        read_level(self.level)  # before any download
        chosen = {name for choice in self.ids for name in self._matching(choice)}
        names = [name for name in self._entries if name in chosen or not self.ids]
        return {name: self._entries[name].digest for name in names[self.start : self.stop]}

    def _matching(self, choice: str) -> list[str]:
        if choice in self._entries:
            return [choice]
        if not (ends := re.fullmatch(r"(\d{1,18})-(\d{1,18})", choice)):
            raise unknown_name("problem", choice, self._entries)
        numbered = (name for name in self._entries if re.fullmatch(r"\d{1,18}", name))
        if not (found := [n for n in numbered if int(ends[1]) <= int(n) <= int(ends[2])]):
            raise InputError(f"No problem has an id from {ends[1]} to {ends[2]}.")
        return found

    def make(self, problem: str, seed: int) -> LawSetup:
        return LawSetup(self._entries[problem], seed, self._level, **self._rules())

    def deciding(self) -> dict[str, Any]:
        name = self.path and own_name(Path(self.path).expanduser())
        return {"level": self._level.label} | self._rules() | ({"file": name} if name else {})

    def _rules(self) -> dict[str, Any]:
        unused = set() if self.noise else {"constant_tolerance"}
        keys = {"test_quota", "noise", "counterfactual", "constant_tolerance"}
        return self.model_dump(include=keys - unused)

    def briefing_length(self, problem: str) -> int:
        found = self._entries[problem].problem
        return 3000 + (len(found.content) if found and self._level.statement else 0)

    def workload(self, problem: str) -> Workload:
        return Workload(per_question=_TURNS + 1, history_tokens=_HISTORY_TOKENS)

    def judging(self, problem: str) -> tuple[int, int]:
        return 1, 400


class TextbookLaws(PhysGym):
    """Textbook laws with ranges and units, played like PhysGym's. They need no download."""

    def _default_file(self) -> Path:
        return Path(__file__).with_name("laws") / "textbook.yaml"
