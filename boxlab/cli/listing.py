"""`boxlab list`: the names that can be chosen."""

import inspect
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from boxlab.cli.options import AsJson, ConfigFolder
from boxlab.cli.output import print_json, results
from boxlab.errors import InputError
from boxlab.progress import messages

if TYPE_CHECKING:
    from boxlab.registry import Registry


def list_names(config_dir: ConfigFolder = None, as_json: AsJson = False) -> None:
    """Show the worlds, their parameters, the agents and the configs."""
    from boxlab.registry import AGENTS, WORLDS
    from boxlab.runner.config import GROUPS, choices

    worlds = _described(WORLDS, _world)
    groups = {group: choices(group, config_dir) for group in GROUPS}
    if as_json:
        print_json({"worlds": worlds, **groups})
        return

    rows = {
        name: Text.assemble(
            f"{world['summary']}\n",
            (" ".join(f"{key}={value}" for key, value in world["parameters"].items()), "dim"),
        )
        for name, world in worlds.items()
    }
    _section("Worlds, with their envs.env_params", rows)
    _section("Agents", _described(AGENTS, lambda agent: Text(_summary(agent))))
    _section("Configs, for boxlab run", {f"{g}=": Text(", ".join(n)) for g, n in groups.items()})


def _described(registry: "Registry", describe: Callable[[Any], Any]) -> dict[str, Any]:
    """A plug-in that cannot be loaded is left out, with a message."""
    found = {}
    for name in registry.names():
        try:
            with redirect_stdout(sys.stderr):  # what it prints must not get into the results
                found[name] = describe(registry.load(name))
        except InputError as error:
            messages.print(f"The {registry.what} {name!r} is left out. {error}", soft_wrap=True)
    return found


def _world(world: object) -> dict[str, Any]:
    from boxlab.files import plain
    from boxlab.model.world import World

    if not callable(world):
        raise InputError("It is not a class.")
    fields: dict[str, Any] = {}
    if inspect.isclass(world) and issubclass(world, World):
        fields = world.model_fields
    defaults = {
        key: None if field.is_required() or field.default_factory else plain(field.default)
        for key, field in fields.items()
        if key not in World.model_fields
    }
    return {"summary": _summary(world), "parameters": defaults}


def _summary(described: object) -> str:
    return (inspect.getdoc(described) or "").partition("\n")[0]


def _section(title: str, rows: dict[str, Text]) -> None:
    table = Table.grid(padding=(0, 2))
    for name, text in rows.items():
        table.add_row(Text(name, "bold"), text)
    results.print(title, style="underline")
    results.print(Padding(table, (0, 0, 1, 2), expand=False))
