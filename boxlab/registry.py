"""Finds worlds, goals and agents by name, so that the engine never imports them."""

import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from inspect import isabstract
from operator import attrgetter
from typing import Any

from boxlab.errors import InputError, unknown_name
from boxlab.reads import watch


@cache
def _plugged_in(group: str, searched: tuple[str, ...]) -> dict[str, str]:
    """Reading every package's metadata takes 10 ms, and an episode looks up 20 names."""
    # A value may have spaces round its colon, and extras in brackets.
    points = entry_points(group=group)
    return {point.name: "".join(point.value.partition("[")[0].split()) for point in points}


@dataclass(frozen=True)
class Registry:
    """The built-in names in `package.table`, plus the entry points of the group `group`."""

    what: str
    package: str
    table: str
    group: str | None = None

    def paths(self) -> dict[str, str]:
        built_in: dict[str, str] = getattr(import_module(self.package), self.table)
        return (_plugged_in(self.group, tuple(sys.path)) if self.group else {}) | built_in

    def names(self) -> list[str]:
        return sorted(self.paths())

    def load(self, name: str) -> Any:
        """The object registered as `name`, or found at the import path `module.Class`."""
        paths = self.paths()
        path = paths.get(name, name) if isinstance(name, str) else ""
        module_name, _, attribute = path.rpartition(":" if ":" in path else ".")
        if not module_name:
            raise unknown_name(self.what, name, paths)
        if not module_name.startswith((".", "boxlab.")):
            watch(module_name)
        try:
            module = import_module(module_name, self.package)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"Cannot import the {self.what} {name!r}: {cause}") from error
        try:
            found = attrgetter(attribute)(module)
        except AttributeError:
            public = (key for key in vars(module) if not key.startswith("_"))
            raise unknown_name(f"name in {module_name}:", attribute, public) from None
        if isabstract(found):
            missing = ", ".join(sorted(vars(found)["__abstractmethods__"]))
            raise InputError(f"The {self.what} {name!r} is not complete: it lacks {missing}.")
        return found


WORLDS = Registry("world", "boxlab.envs", "WORLDS", "boxlab.envs")
GOALS = Registry("goal", "boxlab.goals", "GOALS", "boxlab.goals")
AGENTS = Registry("agent", "boxlab.agents", "AGENTS", "boxlab.agents")
DESIGNERS = Registry("designer", "boxlab.agents", "DESIGNERS", "boxlab.designers")
MODELLERS = Registry("modeller", "boxlab.agents", "MODELLERS")
DYNAMICS = Registry("modeller of time courses", "boxlab.agents", "DYNAMICS")
PROPOSERS = Registry("proposer", "boxlab.agents", "PROPOSERS", "boxlab.proposers")
CRITICS = Registry("critic", "boxlab.agents", "CRITICS", "boxlab.critics")
TOOLS = Registry("tool", "boxlab.agents", "TOOLS", "boxlab.tools")
