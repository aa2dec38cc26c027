"""Lends a task's tools to an agent, within their quotas, and records each use."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from boxlab.core.tools import Tool, ToolResult
from boxlab.errors import InputError, unknown_name
from boxlab.files import plain
from boxlab.runner.record import Record
from boxlab.runner.services import Services

_TYPES: dict[str, Any] = {
    "array": list,
    "boolean": bool,
    "integer": int,
    "number": int | float,
    "object": dict,
    "string": str,
}


class EpisodeToolbox:
    def __init__(self, tools: Sequence[Tool], record: Record, services: Services) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._record, self._turns = record, services.shared.turns
        self._earlier = [e for e in services.earlier if e["event"] == "tool" and not e["replayed"]]
        self._used: Counter[str] = Counter()

    @property
    def tools(self) -> Sequence[Tool]:
        """Their `run` leads back here, so that no use goes past the quota or the record."""
        return [replace(tool, run=partial(self._run, name)) for name, tool in self._tools.items()]

    def left(self, name: str) -> int | None:
        quota = self._tools[name].quota
        return None if quota is None else quota - self._used[name]

    def use(self, name: str, arguments: object) -> ToolResult:
        replayed = False
        try:
            tool, given = self._checked(name, arguments)
            if replayed := bool(earlier := self._recall(tool, given)):
                result = ToolResult(earlier["value"], earlier["ok"])
            else:
                with self._turns.waiting() if tool.slow else nullcontext():
                    result = ToolResult(plain(tool.run(**given)), True)
        except InputError as error:
            result = ToolResult(str(error), False)
        self._used[name] += result.ok
        self._record.append(
            "tool", name=name, arguments=arguments, **result._asdict(), replayed=replayed
        )
        return result

    def _run(self, name: str, /, **arguments: Any) -> Any:
        return self.use(name, arguments).value

    def _checked(self, name: str, arguments: object) -> tuple[Tool, Mapping[str, Any]]:
        if name not in self._tools:
            raise unknown_name("tool", name, self._tools)
        tool = self._tools[name]
        if self.left(name) == 0:
            raise InputError(f"All {tool.quota} uses of {name} are spent.")
        if not isinstance(arguments, Mapping) or set(arguments) != set(tool.parameters):
            raise InputError(
                f"{name} takes these arguments: {', '.join(tool.parameters) or 'none'}."
            )
        for key, schema in tool.parameters.items():
            if not isinstance(arguments[key], _TYPES.get(str(schema.get("type")), object)):
                raise InputError(f"The argument {key} of {name} must be of type {schema['type']}.")
        return tool, arguments

    def _recall(self, tool: Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """An earlier attempt's result for the same call, once. Empty if there is none."""
        for place, event in enumerate(self._earlier if tool.slow else ()):
            if (event["name"], event["arguments"]) == (tool.name, plain(arguments)):
                return self._earlier.pop(place)
        return {}
