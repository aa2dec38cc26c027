"""Laws to discover by experiment: PhysGym's problems, the user's own, or boxlab's."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt

from boxlab.core.agent import Workload
from boxlab.core.task import Suite
from boxlab.suites.choosing import Ids, chosen
from boxlab.suites.laws.bench import LEVELS, WORKLOAD, LawSetup, Level, read_level
from boxlab.suites.laws.problems import PHYSGYM, Entry, load_problems


class PhysGym(Suite):
    """PhysGym's 97 problems: choose the inputs, see one number, and name the formula."""

    stand_ins: ClassVar[Mapping[str, str]] = {
        "llm": "law_prompter",
        "operon": "law_operon",
        "pysr": "law_pysr",
    }

    path: str | None = Field(None, coerce_numbers_to_str=True)  # a problem file of your own
    url: str = PHYSGYM.url  # a mirror of the pinned file, if there is no path
    ids: Ids = Field(default_factory=list)  # such as [457,10-99]; none means all
    start: NonNegativeInt = 0  # with `stop`, a slice of those, in the file's order
    stop: NonNegativeInt | None = None  # the first place that is left out
    level: str = Field("L1", coerce_numbers_to_str=True)  # what the agent is told, from L1 to L4
    statement: bool | None = None  # whether it is shown, whatever the level
    descriptions: bool | None = None  # likewise, with the units
    names: bool | None = None  # likewise
    include_prior: bool = True  # without it, the level is L4
    test_quota: NonNegativeInt = 2  # tests of a hypothesis; the final answer needs none
    noise: float = Field(0, ge=0, le=1)  # the standard deviation of the outcome's logarithm
    constant_tolerance: float = Field(0.05, gt=0)  # each constant's, relatively, under noise
    counterfactual: bool = False  # whether the seed changes the law's constants and exponents

    def _default_file(self) -> Path:
        return PHYSGYM.cached(self.url)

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
        names = chosen(self._entries, self.ids)
        return {name: self._entries[name].digest for name in names[self.start : self.stop]}

    def make(self, problem: str, seed: int) -> LawSetup:
        return LawSetup(self._entries[problem], seed, self._level, **self._rules())

    def deciding(self) -> dict[str, Any]:
        name = self.path and PHYSGYM.own_name(Path(self.path).expanduser())
        return {"level": self._level.label} | self._rules() | ({"file": name} if name else {})

    def _rules(self) -> dict[str, Any]:
        unused = set() if self.noise else {"constant_tolerance"}
        keys = {"test_quota", "noise", "counterfactual", "constant_tolerance"}
        return self.model_dump(include=keys - unused)

    def briefing_length(self, problem: str) -> int:
        found = self._entries[problem].problem
        return 3000 + (len(found.content) if found and self._level.statement else 0)

    def workload(self, problem: str) -> Workload:
        return WORKLOAD

    def judging(self, problem: str) -> tuple[int, int]:
        return 1, 400


class TextbookLaws(PhysGym):
    """Textbook laws with ranges and units, played like PhysGym's. They need no download."""

    def _default_file(self) -> Path:
        return Path(__file__).with_name("laws") / "textbook.yaml"
