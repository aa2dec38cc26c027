"""ODEBench's systems, or your own in its format, as problems to experiment on."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from boxlab.errors import InputError
from boxlab.suites.choosing import Ids, chosen
from boxlab.suites.systems.bench import SystemSetup
from boxlab.suites.systems.problems import ODEBENCH, Entry, load_systems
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
    ids: Ids = Field(default_factory=list)

    @cached_property
    def _entries(self) -> Mapping[str, Entry]:
        path = self.path and Path(self.path).expanduser()
        return load_systems(path or ODEBENCH.cached(self.url))

    def problems(self) -> Mapping[str, str]:
        level = self.shown()  # before any download
        entries = {name: self._entries[name] for name in chosen(self._entries, self.ids)}
        for name, entry in entries.items():
            if (level.statement or level.descriptions) and not entry.is_described:
                raise InputError(
                    f"The level {level.label} shows descriptions, but {self.path} has none of "
                    f"system {name}. Use envs.level=L3, or leave out envs.path."
                )
        return {name: entry.digest for name, entry in entries.items()}

    def make(self, problem: str, seed: int) -> SystemSetup:
        return SystemSetup(self._entries[problem].problem, seed, self.shown(), **self.rules())

    def deciding(self) -> dict[str, Any]:
        name = self.path and ODEBENCH.own_name(Path(self.path).expanduser())
        return super().deciding() | ({"file": name} if name else {})
