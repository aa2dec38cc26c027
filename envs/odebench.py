"""ODEBench's systems, or your own in its format, as problems to experiment on."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from boxlab.errors import InputError
from boxlab.suites.problem_files import Entry, Names, chosen
from boxlab.suites.systems.bench import Problem, SystemSetup
from boxlab.suites.systems.problems import ODEBENCH, load_systems
from boxlab.suites.systems.suite import SystemSuite


class OdeBench(SystemSuite):
    """ODEBench's 63 systems: choose the starts, see the paths, and name the equations."""

    stand_ins: ClassVar[Mapping[str, str]] = {
        **SystemSuite.stand_ins,
        "oracle": "form_oracle",
        "random": "random_starts",
    }

    path: str | None = Field(None, coerce_numbers_to_str=True)
    url: str = ODEBENCH.url  # of the pinned file, if there is no path
    ids: Names = Field(default_factory=list)

    @cached_property
    def _entries(self) -> Mapping[str, Entry[Problem]]:
        path = self.path and Path(self.path).expanduser()
        return load_systems(path or ODEBENCH.cached(self.url))

    def problems(self) -> Mapping[str, str]:
        level = self.shown()  # before any download
        entries = {name: self._entries[name] for name in chosen(self._entries, self.ids)}
        for name, entry in entries.items():
            is_bare = entry.problem is not None and not entry.problem.statement
            if (level.statement or level.descriptions) and is_bare:
                raise InputError(
                    f"The level {level.label} shows descriptions, but {self.path} has none of "
                    f"system {name}. Use envs.level=L3, or leave out envs.path."
                )
        return {name: entry.digest for name, entry in entries.items()}

    def make(self, problem: str, seed: int) -> SystemSetup:
        entry = self._entries[problem]
        return SystemSetup(entry.problem or entry.fault, seed, self.shown(), **self.rules())

    def deciding(self) -> dict[str, Any]:
        return super().deciding() | ODEBENCH.own_name(self.path)
