"""What an agent needs of a language model, and the tools that either may be lent."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from boxlab.errors import BoxlabError, InputError

Message: TypeAlias = Mapping[str, Any]  # {"role": ..., "content": ...}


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


def object_schema(parameters: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The JSON schema of all of a tool's arguments."""
    properties = {name: dict(schema) for name, schema in parameters.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}


def checked_arguments(
    tool: str, parameters: Collection[str], arguments: object
) -> Mapping[str, Any]:
    if not isinstance(arguments, Mapping) or set(arguments) != set(parameters):
        raise InputError(f"{tool} takes these arguments: {', '.join(parameters) or 'none'}.")
    return arguments


class ToolResult(NamedTuple):
    value: Any  # what the tool gave, or else text that says what to correct
    ok: bool


class Toolbox(Protocol):
    """The episode loop's, which records each use and enforces the quotas."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    def left(self, name: str) -> int | None: ...

    def use(self, name: str, arguments: object) -> ToolResult: ...


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: object  # a dict, or whatever else the model wrote
    extras: Mapping[str, Any] = field(default_factory=dict)  # a provider's, to be sent back

    def entry(self) -> dict[str, Any]:
        """As part of a message. Servers refuse a conversation with malformed arguments in it."""
        arguments = self.arguments if isinstance(self.arguments, dict) else {}
        function = {"name": self.name, "arguments": json.dumps(arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function, **self.extras}

    def result(self, text: str) -> Message:
        return {"role": "tool", "tool_call_id": self.id, "content": text}


@dataclass(frozen=True)
class Reply:
    text: str  # what the model said, with its reasoning taken out; may be empty
    reasoning: str = ""
    truncated: bool = False  # it was cut off at the token limit
    tool_calls: tuple[ToolCall, ...] = ()  # each needs its `result` before the next user message
    extras: Mapping[str, Any] = field(default_factory=dict)  # a provider's, to be sent back

    def message(self) -> Message:
        """For the conversation. Some providers refuse one that holds an empty message."""
        said = self.text.strip() or (None if self.tool_calls else "…")
        calls = {"tool_calls": [call.entry() for call in self.tool_calls]}
        return {"role": "assistant", "content": said, **self.extras} | (
            calls if self.tool_calls else {}
        )


class ChatError(BoxlabError):
    """A call failed, and trying it again would not help."""


class ContextOverflow(ChatError):
    """The messages do not fit the model's context. Shorter ones may."""


class RunStopped(ChatError):
    """A bad key, a dead server or a spent budget: later calls would fail too."""


class Chat(ABC):
    """A language model with no memory: each call brings the whole conversation."""

    model_name: str
    structured: bool = False  # whether `ask` holds the reply to its `schema`
    temperature: float | None = 0.0  # None for a model that should be given none

    @abstractmethod
    def ask(
        self,
        messages: Sequence[Message],
        *,
        purpose: str = "",
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        tools: Sequence[Tool] = (),
    ) -> Reply:
        """The next message. `purpose` labels the call in the record.

        `max_tokens` is a floor under the configured limit, for replies that must be long.
        `tools` are offered, never run. With `native_tools` off, only the messages tell of them.
        """
