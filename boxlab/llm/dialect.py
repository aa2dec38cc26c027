"""The request that one endpoint accepts: as declared, and then as its refusals correct that.

Conversations are kept as chat completions, and translated to and from OpenAI's Responses API.
"""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from boxlab.core.chat import Message, Reply
from boxlab.llm.replies import Completion, Fault, Kind, at, read_completion, text_of
from boxlab.llm.settings import LanguageModelConfig, hosted_at

_FORMATS = ("strict", "json_schema", "json_object", None)  # from the firmest hold to none
_LIMIT = re.compile(r"max_(completion_|output_)?tokens")
_CONTEXT = re.compile(r"(?:max_model_len=(?:max_total_tokens=)?|maximum context length is )(\d+)")
_OUT_OF_RANGE = re.compile(
    r"too large|at (most|least)|range|between|maximum|minimum|(less|greater) than|exceed", re.I
)
_FORMAT = re.compile(r"response.format|json.(schema|object|mode)|structured.output|schema", re.I)
_SYSTEM_ROLE = re.compile(
    r"system.{0,20}(not supported|not allowed)|not support.{0,20}system"
    r"|developer instruction is not enabled",
    re.I,
)
_SMALLEST_LIMIT = 512  # a smaller number in a message is its status, or part of a name

OUTPUT_ITEMS = "output_items"  # the field of an assistant message

_NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


@dataclass(frozen=True)
class Request:
    """What the caller asked for."""

    messages: Sequence[Message]
    max_tokens: int
    temperature: float | None
    schema: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class Capabilities:
    limit_name: str  # in chat completions
    largest_limit: int | None = None
    takes_temperature: bool = True
    formats: tuple[str | None, ...] = _FORMATS
    folds_system: bool = False


@dataclass(frozen=True)
class Post:
    """A request as it goes out in one try."""

    api: str
    parameters: dict[str, Any]  # the body, apart from the conversation
    messages: Sequence[Message]
    limit: int
    capabilities: Capabilities

    @property
    def route(self) -> str:
        return "/responses" if self.api == "responses" else "/chat/completions"

    def body(self) -> dict[str, Any]:
        if self.api == "responses":
            return self.parameters | {"input": list(input_items(self.messages))}
        messages = [{k: v for k, v in m.items() if k != OUTPUT_ITEMS} for m in self.messages]
        return self.parameters | {"messages": messages}

    def read(self, body: Any) -> Completion:
        return read_response(body) if self.api == "responses" else read_completion(body)


class Dialect:
    def __init__(self, config: LanguageModelConfig) -> None:
        self._config = config
        self._host = hosted_at(config.url)
        self._capabilities = Capabilities(self._host.limit_name if self._host else "max_tokens")
        self._lock = threading.Lock()

    def post(self, request: Request) -> Post:
        config, host, can = self._config, self._host, self._capabilities
        tools = list(request.tools) if config.native_tools else []
        api = config.api or (host.tool_api if host and tools else "chat_completions")
        limit = min(request.max_tokens, can.largest_limit or request.max_tokens)
        limit_name = "max_output_tokens" if api == "responses" else can.limit_name
        body: dict[str, Any] = {"model": config.model_name, limit_name: limit}
        if request.temperature is not None and can.takes_temperature:
            body["temperature"] = request.temperature
        if request.schema is not None and (kind := can.formats[0]):
            body["response_format"] = _response_format(kind, request.schema)
        if tools:
            body["tools"] = tools
        body |= config.extra_body
        messages = fold_system(request.messages) if can.folds_system else request.messages
        if tools and host and host.needs_reasoning_content:
            blank = {"reasoning_content": ""}
            messages = [blank | dict(m) if m["role"] == "assistant" else m for m in messages]
        parameters = response_parameters(body) if api == "responses" else body
        return Post(api, parameters, messages, limit, can)

    def adapt(self, request: Request, post: Post, kind: Kind, refusal: str) -> str | None:
        """Changes what `refusal` objects to. Returns None if there is nothing to change.

        Otherwise it returns a warning, which is empty if the model's replies are not affected.
        """
        correction = _context_correction(post, refusal)
        if correction is None and kind is Kind.REFUSED:
            correction = _correction(request, post, refusal)
        if correction is None:
            return None
        changes, warning = correction
        with self._lock:
            self._capabilities = replace(self._capabilities, **changes)
        return warning


def _context_correction(post: Post, refusal: str) -> tuple[dict[str, Any], str] | None:
    """vLLM sets the whole limit aside, which must leave most of the context to the prompt."""
    context = int(found[1]) if (found := _CONTEXT.search(refusal)) else 0
    if context < _SMALLEST_LIMIT or post.limit <= context // 2:
        return None
    limit = context // 4
    warning = f"has a context of {context} tokens, so a reply gets {limit}, not {post.limit}"
    return {"largest_limit": limit}, warning


def _correction(request: Request, post: Post, refusal: str) -> tuple[dict[str, Any], str] | None:
    can, sent = post.capabilities, post.parameters
    is_out_of_range = bool(_OUT_OF_RANGE.search(refusal))
    if is_out_of_range and _LIMIT.search(refusal):
        numbers = map(int, re.findall(r"\b\d{1,9}\b", refusal))
        if limit := max((n for n in numbers if _SMALLEST_LIMIT <= n < post.limit), default=0):
            warning = f"allows replies of only {limit} tokens, not {post.limit}"
            return {"largest_limit": limit}, warning
    elif "max_tokens" in sent and "max_completion_tokens" in refusal:  # OpenAI's, by a gateway
        return {"limit_name": "max_completion_tokens"}, ""
    is_mistake = is_out_of_range and sent.get("temperature", 0) > 1  # for the user to correct
    if "temperature" in sent and "temperature" in refusal.lower() and not is_mistake:
        warning = f"refused temperature {request.temperature}, so it samples at its own default"
        return {"takes_temperature": False}, warning
    if request.schema is not None and can.formats[0] and _FORMAT.search(refusal):
        warning = "refused the strict JSON schema, so its replies may stray from it"
        return {"formats": can.formats[1:]}, warning
    if not can.folds_system and _SYSTEM_ROLE.search(refusal):
        warning = "takes no system message, so that text opens the first user message"
        return {"folds_system": True}, warning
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


def response_parameters(chat: Mapping[str, Any]) -> dict[str, Any]:
    """From those of a chat completion, apart from its messages and its token limit."""
    body = {"store": False, **chat}
    if tools := body.get("tools"):
        # Left out, `strict` would have the server rewrite a tool's schema.
        body["tools"] = [{"type": "function", **t["function"], "strict": False} for t in tools]
    if held := body.pop("response_format", None):
        described = {"type": held["type"], **held.get("json_schema", {})}
        body["text"] = {**body.get("text", {}), "format": described}
    for name, (group, member) in _NESTED.items():
        if name in body:
            body[group] = {**body.get(group, {}), member: body.pop(name)}
    return body


def input_items(messages: Sequence[Message]) -> Iterator[Mapping[str, Any]]:
    for message in messages:
        text = text_of(message.get("content"))
        if message["role"] == "tool":
            call_id = message["tool_call_id"]
            yield {"type": "function_call_output", "call_id": call_id, "output": text}
        elif _is_as_received(message):
            yield from message[OUTPUT_ITEMS]
        else:
            calls = message.get("tool_calls", ())
            if text or not calls:
                yield {"role": message["role"], "content": text}
            for call in calls:
                yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def read_response(body: Any) -> Completion:
    """Raises `Fault` if the body holds no reply."""
    status, output = at(body, "status"), at(body, "output")
    if status not in ("completed", "incomplete") or not isinstance(output, list):
        raise Fault(Kind.PASSING, f"the reply held no output (status: {status})")
    message = _message(output)
    finish_reason = "tool_calls" if message["tool_calls"] else "stop"
    if status == "incomplete":
        is_filtered = at(body, "incomplete_details", "reason") == "content_filter"
        finish_reason = "content_filter" if is_filtered else "length"
    usage = {
        "prompt_tokens": at(body, "usage", "input_tokens"),
        "prompt_tokens_details": at(body, "usage", "input_tokens_details"),
        "completion_tokens": at(body, "usage", "output_tokens"),
        "completion_tokens_details": at(body, "usage", "output_tokens_details"),
    }
    usage = (body["usage"] if isinstance(at(body, "usage"), dict) else {}) | usage
    choice = {"message": message, "finish_reason": finish_reason}
    completion = read_completion(body | {"choices": [choice], "usage": usage})
    if status == "completed" and _can_be_sent_back(output):
        return replace(completion, extras={OUTPUT_ITEMS: output})
    return completion


def _message(output: Sequence[Any]) -> dict[str, Any]:
    def items(kind: str) -> list[Any]:
        return [item for item in output if at(item, "type") == kind]

    def parts(kind: str, name: str) -> list[Any]:
        lists = (at(item, name) for item in items(kind))
        return [part for found in lists if isinstance(found, list) for part in found]

    thoughts = parts("reasoning", "content") or parts("reasoning", "summary")
    said = (text_of(at(item, "content")) for item in items("message"))
    return {
        "content": "\n\n".join(filter(None, said)),
        "refusal": [at(part, "refusal") for part in parts("message", "content")],
        "reasoning": "\n\n".join(map(text_of, thoughts)),
        "tool_calls": [{"id": at(c, "call_id"), "function": c} for c in items("function_call")],
    }


def _can_be_sent_back(output: Sequence[Any]) -> bool:
    """The server refuses reasoning that led to nothing, or that it would have to look up."""
    reasoning = [item for item in output if at(item, "type") == "reasoning"]
    has_result = bool(output) and at(output[-1], "type") != "reasoning"
    return has_result and all(item.get("encrypted_content") for item in reasoning)


def _is_as_received(message: Message) -> bool:
    """An agent may have shortened the text since, and a missing or repeated id is replaced."""
    if not (output := message.get(OUTPUT_ITEMS)):
        return False
    received = read_response({"status": "completed", "output": output})
    ids = [call["id"] for call in message.get("tool_calls", ())]
    said = received.reply or (None if ids else Reply("").message()["content"])
    return message.get("content") == said and ids == [call["id"] for call in received.tool_calls]
