"""`boxlab list`: the names that can be chosen."""

import inspect
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from boxlab.cli.options import AsJson, ConfigFolder
from boxlab.cli.output import print_json, results


def list_names(config_dir: ConfigFolder = None, as_json: AsJson = False) -> None:
    """Show the worlds, their parameters, the agents and the configs."""
    from boxlab.core.world import World
    from boxlab.registry import AGENTS, WORLDS
    from boxlab.runs.config import GROUPS, choices

    worlds: dict[str, dict[str, Any]] = {}
    for name in WORLDS.names():
        world = WORLDS.load(name)
        fields = world.model_fields if inspect.isclass(world) and issubclass(world, World) else {}
        own = {key: field for key, field in fields.items() if key not in World.model_fields}
        defaults = {key: None if f.is_required() else f.default for key, f in own.items()}
        worlds[name] = {"summary": _summary(world), "parameters": defaults}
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
    _section("Agents", {name: Text(_summary(AGENTS.load(name))) for name in AGENTS.names()})
    _section("Configs, for boxlab run", {f"{g}=": Text(", ".join(n)) for g, n in groups.items()})


def _summary(described: object) -> str:
    return (inspect.getdoc(described) or "").partition("\n")[0]


def _section(title: str, rows: dict[str, Text]) -> None:
    table = Table.grid(padding=(0, 2))
    for name, text in rows.items():
        table.add_row(Text(name, "bold"), text)
    results.print(title, style="underline")
    results.print(Padding(table, (0, 0, 1, 2), expand=False))
