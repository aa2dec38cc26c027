"""Laws to discover by experiment: PhysGym's problems, the user's own, or boxlab's."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt

from boxlab.suites.laws.bench import LawSetup, Level
from boxlab.suites.laws.problems import PHYSGYM, Problem, load_problems
from boxlab.suites.laws.suite import LawSuite
from boxlab.suites.problem_files import Entry, Names, chosen


class PhysGym(LawSuite):
    """PhysGym's 97 problems: choose the inputs, see one number, and name the formula."""

    path: str | None = Field(None, coerce_numbers_to_str=True)  # a problem file of your own
    url: str = PHYSGYM.url  # a mirror of the pinned file, if there is no path
    ids: Names = Field(default_factory=list)  # such as [457,10-99]; none means all
    start: NonNegativeInt = 0  # with `stop`, a slice of those, in the file's order
    stop: NonNegativeInt | None = None  # the first place that is left out
    statement: bool | None = None  # whether it is shown, whatever the level
    descriptions: bool | None = None  # likewise, with the units
    names: bool | None = None  # likewise
    test_quota: NonNegativeInt = 2  # tests of a hypothesis; the final answer needs none
    noise: float = Field(0, ge=0, le=1)  # the standard deviation of the outcome's logarithm
    constant_tolerance: float = Field(0.05, gt=0)  # each constant's, relatively, under noise
    counterfactual: bool = False  # whether the seed changes the law's constants and exponents

    def _default_file(self) -> Path:
        return PHYSGYM.cached(self.url)

    @cached_property
    def _entries(self) -> Mapping[str, Entry[Problem]]:
        file = self._default_file() if self.path is None else Path(self.path).expanduser()
        return load_problems(file)

    def shown(self) -> Level:
        mix = {part: told for part in Level._fields if (told := getattr(self, part)) is not None}
        return super().shown()._replace(**mix)

    def rules(self) -> dict[str, Any]:
        unused = set() if self.noise else {"constant_tolerance"}
        return self.model_dump(include=self.rule_keys - unused)

    def problems(self) -> Mapping[str, str]:
        self.shown()  # refuses an unknown level before any download
        names = chosen(self._entries, self.ids)
        return {name: self._entries[name].digest for name in names[self.start : self.stop]}

    def make(self, problem: str, seed: int) -> LawSetup:
        return LawSetup(self._entries[problem], seed, self.shown(), **self.rules())

    def deciding(self) -> dict[str, Any]:
        return super().deciding() | PHYSGYM.own_name(self.path)

    def briefing_length(self, problem: str) -> int:
        found = self._entries[problem].problem
        statement = found.content if found and self.shown().statement else ""
        return super().briefing_length(problem) + len(statement)


class TextbookLaws(PhysGym):
    """Textbook laws with ranges and units, played like PhysGym's. They need no download."""

    def _default_file(self) -> Path:
        return Path(__file__).with_name("laws") / "textbook.yaml"
