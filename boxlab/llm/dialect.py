"""The request that one endpoint accepts, learnt from those that it refuses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boxlab.core.chat import Message
from boxlab.llm.providers import hosted_at
from boxlab.llm.settings import LanguageModelConfig

_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_FORMATS = ("strict", "json_schema", "json_object", None)  # from the firmest hold to none
_OUT_OF_RANGE = re.compile(
    r"too large|at (most|least)|range|between|maximum|minimum|(less|greater) than|exceed", re.I
)
_FORMAT = re.compile(r"response.format|json.(schema|object|mode)|structured.output|schema", re.I)
_SYSTEM_ROLE = re.compile(
    r"system.{0,20}(not supported|not allowed)|not support.{0,20}system"
    r"|developer instruction is not enabled",
    re.I,
)
_NO_TOOLS = re.compile(
    r"(not support|unsupported|unknown|unrecognized|no endpoints found).{0,40}(tool|function)"
    r"|(tools?|tool.choice|tool use|function call(s|ing))\b.{0,60}"
    r"(not (supported|enabled|permitted|allowed)|unsupported|requires)",
    re.I,
)
_SMALLEST_LIMIT = 512  # a smaller number in a message is its status, or part of a name


@dataclass(frozen=True)
class Request:
    """What the caller asked for."""

    messages: Sequence[Message]
    max_tokens: int
    temperature: float | None
    schema: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] = ()


class Dialect:
    def __init__(self, config: LanguageModelConfig) -> None:
        self._config = config
        host = hosted_at(config.url)
        first = host.limit_name if host else "max_tokens"
        self._limit_names = sorted(_LIMIT_NAMES, key=lambda name: name != first)
        self._largest_limit: int | None = None
        self._takes_temperature = True
        self._takes_tools = True
        self._formats = list(_FORMATS)
        self.folds_system = False

    def parameters(self, request: Request) -> dict[str, Any]:
        """The body to send, apart from its messages."""
        limit = min(request.max_tokens, self._largest_limit or request.max_tokens)
        body: dict[str, Any] = {"model": self._config.model_name, self._limit_names[0]: limit}
        if request.temperature is not None and self._takes_temperature:
            body["temperature"] = request.temperature
        if request.schema is not None and (kind := self._formats[0]):
            body["response_format"] = _response_format(kind, request.schema)
        if request.tools and self._takes_tools:
            body["tools"] = list(request.tools)
        return body | self._config.extra_body

    def adapt(self, request: Request, refusal: str) -> str | None:
        """Changes what `refusal` objects to. Returns None if there is nothing to change.

        Otherwise it returns a warning, which is empty if the model's replies are not affected.
        """
        sent = self.parameters(request)
        is_out_of_range = bool(_OUT_OF_RANGE.search(refusal))
        if (name := self._limit_names[0]) in refusal or "max_tokens" in refusal:
            numbers = map(int, re.findall(r"\b\d{1,9}\b", refusal))
            limits = [number for number in numbers if _SMALLEST_LIMIT <= number < sent[name]]
            if limits and is_out_of_range:
                self._largest_limit = max(limits)
                return f"allows replies of only {self._largest_limit} tokens, not {sent[name]}"
            if len(self._limit_names) > 1 and not is_out_of_range:
                del self._limit_names[0]
                return ""
        is_mistake = is_out_of_range and sent.get("temperature", 0) > 1  # for the user to correct
        if "temperature" in sent and "temperature" in refusal.lower() and not is_mistake:
            self._takes_temperature = False
            return f"refused temperature {request.temperature}, so it samples at its own default"
        if "tools" in sent and self._takes_tools and _NO_TOOLS.search(refusal):
            self._takes_tools = False
            return "takes no native tool calls, so it can ask for a tool only in its text"
        if request.schema is not None and self._formats[0] and _FORMAT.search(refusal):
            del self._formats[0]
            return "refused the strict JSON schema, so its replies may stray from it"
        if not self.folds_system and _SYSTEM_ROLE.search(refusal):
            self.folds_system = True
            return "takes no system message, so that text opens the first user message"
        return None


def fold_system(messages: Sequence[Message]) -> list[Message]:
    """The same conversation for a model that has no system role."""
    if not messages or messages[0]["role"] != "system":
        return list(messages)
    system, *rest = messages
    if rest and rest[0]["role"] == "user" and isinstance(rest[0]["content"], str):
        return [{**rest[0], "content": f"{system['content']}\n\n{rest[0]['content']}"}, *rest[1:]]
    return [{**system, "role": "user"}, *rest]


def _response_format(kind: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    if kind == "json_object":
        return {"type": "json_object"}
    described = {"name": "reply", "schema": dict(schema), "strict": kind == "strict"}
    return {"type": "json_schema", "json_schema": described}
