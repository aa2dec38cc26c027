"""What an agent may do besides experimenting, such as run code or test a hypothesis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


@dataclass(frozen=True)
class Tool:
    """`run` takes the arguments by name and gives plain data. An `InputError` costs no quota.

    A `slow` tool runs while other episodes play, so it must be thread-safe and keep no state: a
    resumed episode gets its recorded results.
    """

    name: str
    description: str
    parameters: Mapping[str, Mapping[str, Any]]  # the JSON schema of each; all are required
    run: Callable[..., Any]
    quota: int | None = None
    slow: bool = False


class ToolResult(NamedTuple):
    value: Any  # what the tool gave, or else text that says what to correct
    ok: bool


class Toolbox(Protocol):
    """The episode loop's, which records each use and enforces the quotas."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    def left(self, name: str) -> int | None: ...

    def use(self, name: str, arguments: object) -> ToolResult: ...
