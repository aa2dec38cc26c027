"""What a server sends back: an error and its remedy, or what was said, thought and used."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from boxlab.core.chat import Tool, ToolCall, object_schema

_OPEN = r"<think>|<thinking>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>"
_CLOSE = r"</think>|</thinking>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>"
_TAG = re.compile(f"(?P<open>{_OPEN})|{_CLOSE}", re.I)
_CUT_OFF = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_BROKEN_OFF = ("error", "insufficient_system_resource", "abort")
# Beside tools, DeepSeek and OpenRouter refuse a conversation that has lost these, even if empty.
_SENT_BACK = ("reasoning_content", "reasoning_details")


class Kind(Enum):
    UNREACHABLE = auto()
    TIMEOUT = auto()
    PASSING = auto()  # a rate limit, an overloaded server, a broken reply
    KEY = auto()
    CREDIT = auto()
    SPEND_LIMIT = auto()  # one that is set at the provider
    ADDRESS = auto()  # no such route or model
    OVERFLOW = auto()
    CUT_OFF = auto()  # the token limit ran out, and the server gave nothing of the reply
    REFUSED = auto()  # this request, as it stands


class Fault(Exception):
    """It may be billed unless the request was never sent, or was turned away."""

    def __init__(
        self,
        kind: Kind,
        message: str,
        retry_after: float | None = None,
        *,
        may_be_billed: bool = True,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.may_be_billed = may_be_billed


_NO_CREDIT = re.compile(
    r"insufficient.(quota|balance|credits)|credit.balance.(is too low|exhausted)", re.I
)
_SPEND_LIMIT = re.compile(
    r"(spend|usage)_limit_(exceeded|reached)|reached your specified (workspace )?API usage limits"
    r"|(budget|key) limit exceeded|\bbudget_exceeded|billing.hard.limit",
    re.I,
)
_BAD_KEY = re.compile(
    r"(invalid|incorrect|valid|missing).(x-)?api.?key|api.key.(not valid|invalid|expired)"
    r"|authentication.error",
    re.I,
)
_OVERFLOW = re.compile(
    r"context.(length|window|size)|(prompt|input) is too long|maximum model length"
    r"|input token count.{0,40}exceeds|exceed context limit|request too large",
    re.I,
)
_NO_MODEL = re.compile(r"model.not.(found|exist)|not a valid model|invalid.model", re.I)
_PASSING = re.compile(r"rate.?limit|overloaded|server.error|unavailable|time.?d?.?out", re.I)
_UNSUPPORTED = re.compile(r"unsupported|not supported|invalid.request|jinja", re.I)
_POLICY = re.compile(r"invalid_prompt|bio_policy|policy_violation")  # in a failed response
# The model may have worked, and only its reply been lost: a gateway's timeout does not stop it.
_MAY_BE_BILLED = (200, 408, 502, 504, 520, 524)
_RETRY_DELAY = re.compile(r'"retryDelay": "(\d+(?:\.\d+)?)s"')  # Gemini sends no header


def read_fault(status: int, body: Any, headers: Mapping[str, str]) -> Fault:
    """`body` is JSON or plain text. An error inside a 200 reply brings its own status."""
    if isinstance(body, list) and body:  # as Gemini wraps it
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    was_accepted = status == 200
    if was_accepted and isinstance(error, dict):
        codes = (str(error.get(name)) for name in ("code", "status", "status_code"))
        status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), status)
    whole = json.dumps(error)
    message = f"HTTP {status}: {_message(error)}" if status != 200 else _message(error)
    kind = _kind(status, whole)
    may_be_billed = status in _MAY_BE_BILLED or kind is Kind.CUT_OFF
    may_be_billed |= was_accepted and status >= 500  # it may have failed halfway through the reply
    return Fault(kind, message, _delay(headers, whole), may_be_billed=may_be_billed)


def _kind(status: int, text: str) -> Kind:
    if "in_flight_budget_exhausted" in text:  # OpenRouter, until its other calls are settled
        return Kind.PASSING
    if _SPEND_LIMIT.search(text):
        return Kind.SPEND_LIMIT
    if "model output limit was reached" in text:
        return Kind.CUT_OFF
    if status == 402 or _NO_CREDIT.search(text):
        return Kind.CREDIT
    if status == 403 and re.search(r"moderation|flagged", text, re.I):
        return Kind.REFUSED
    if status == 200 and _POLICY.search(text):
        return Kind.REFUSED
    if status in (401, 403, 407) or (status in (200, 400) and _BAD_KEY.search(text)):
        return Kind.KEY
    if status == 413 or _OVERFLOW.search(text):
        return Kind.OVERFLOW
    if status == 404 and "support tool use" in text:  # OpenRouter, of a model that it has
        return Kind.REFUSED
    if status in (404, 405, 410, 501) or _NO_MODEL.search(text):
        return Kind.ADDRESS
    if status == 500 and _UNSUPPORTED.search(text):  # as llama.cpp reports a template's objection
        return Kind.REFUSED
    if status in (408, 409, 425, 429) or status >= 500:
        return Kind.PASSING
    if status == 200 and (_PASSING.search(text) or not _UNSUPPORTED.search(text)):
        return Kind.PASSING
    return Kind.REFUSED


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        text = str(error)
        title = re.search(r"<title>([^<]*)</title>", text, re.I)
        return title[1] if title else text or "no reason given"
    text = str(error.get("message") or json.dumps(error))
    if isinstance(param := error.get("param"), str) and param not in text:
        text += f" (parameter: {param})"
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        text += f": {metadata['raw']}"  # OpenRouter keeps the upstream error here
    return text


def _delay(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return float(found[1]) if (found := _RETRY_DELAY.search(body)) else None


@dataclass(frozen=True)
class Completion:
    reply: str = ""
    reasoning: str = ""
    refusal: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)  # fields of the message, to be sent back
    finish_reason: str | None = None
    truncated: bool = False
    served_model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None  # reasoning included
    cached_tokens: int | None = None  # these and the next are among the prompt's
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    service_tier: str | None = None
    cost: float | None = None


def read_completion(body: Any) -> Completion:
    """Raises `Fault` if the body holds no reply."""
    choices = at(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if error := at(choice, "error"):
        raise read_fault(200, {"error": error}, {})
    message = at(choice, "message")
    finish_reason = text_of(at(choice, "finish_reason")).lower()
    if finish_reason in _BROKEN_OFF:
        raise Fault(Kind.PASSING, f"the reply broke off ({finish_reason})")
    if not isinstance(message, dict) and not finish_reason:
        raise Fault(Kind.PASSING, "the reply held no choices")
    content, in_parts = _content(at(message, "content"))
    reply, in_tags = split_reasoning(content)
    thoughts = (_reasoning_field(message), in_parts, in_tags)
    return Completion(
        reply=reply,
        reasoning="\n\n".join(filter(None, map(str.strip, thoughts))),
        refusal=text_of(at(message, "refusal")),
        tool_calls=_tool_calls(at(message, "tool_calls")),
        extras={name: message[name] for name in _SENT_BACK if at(message, name) is not None},
        finish_reason=finish_reason or None,
        truncated=finish_reason in _CUT_OFF,
        served_model=text_of(at(body, "model")) or None,
        service_tier=text_of(at(body, "service_tier")) or None,
        **_usage(at(body, "usage")),
    )


def split_reasoning(content: str) -> tuple[str, str]:
    """What was said, and what was thought.

    Reasoning that is never closed runs to the end. A closing tag alone ends reasoning that the
    chat template opened, so all that comes before it is reasoning.
    """
    if not _TAG.search(content) or is_json_object(content):
        return content.strip(), ""
    said: list[str] = []
    thought: list[str] = []
    position, is_thinking = 0, False
    for tag in _TAG.finditer(content):
        (thought if is_thinking else said).append(content[position : tag.start()])
        if not tag["open"] and not is_thinking:
            thought, said = thought + said, []
        position, is_thinking = tag.end(), bool(tag["open"])
    (thought if is_thinking else said).append(content[position:])
    return "".join(said).strip(), "\n\n".join(filter(None, map(str.strip, thought)))


def is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _content(content: Any) -> tuple[str, str]:
    if not isinstance(content, list):
        return text_of(content), ""
    said, thought = "", ""
    for part in content:
        if at(part, "type") in (None, "text", "output_text") and not at(part, "thought"):
            said += text_of(part)
        else:
            thought += text_of(part)
    return said, thought


def _tool_calls(calls: Any) -> list[dict[str, Any]]:
    """The arguments stay text, as the model wrote them. Gemini signs a call in `extra_content`."""
    found = []
    for call in calls if isinstance(calls, list) else ():
        arguments, signed = at(call, "function", "arguments"), at(call, "extra_content")
        if name := text_of(at(call, "function", "name")):
            found.append(
                {
                    "id": text_of(at(call, "id")),
                    "name": name,
                    "arguments": text_of(
                        json.dumps(arguments) if isinstance(arguments, dict) else arguments
                    ),
                    "extras": {"extra_content": signed} if signed else {},
                }
            )
    return found


def _reasoning_field(message: Any) -> str:
    """Servers repeat the same text under several names, so the first is taken."""
    names = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
    return next(filter(None, (text_of(at(message, name)) for name in names)), "")


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # half a surrogate pair cannot be sent back
    if isinstance(value, list):
        return "".join(map(text_of, value))
    if isinstance(value, dict):
        return text_of([value.get(name) for name in ("text", "thinking", "reasoning", "summary")])
    return ""


def _usage(usage: Any) -> dict[str, Any]:
    prompt = _count(usage, "prompt_tokens") or None  # a server that does not count says 0
    completion = _count(usage, "completion_tokens") if prompt else None
    if prompt and (total := _count(usage, "total_tokens")):
        completion = max(completion or 0, total - prompt)  # Gemini has reasoning only in the total
    cost = _amount(at(usage, "cost"))
    if cost is not None and at(usage, "is_byok"):  # OpenRouter's fee, on a key of one's own
        cost += _amount(at(usage, "cost_details", "upstream_inference_cost")) or 0.0
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "cached_tokens": _count(usage, "prompt_tokens_details", "cached_tokens")
        or _count(usage, "prompt_cache_hit_tokens"),
        "cache_write_tokens": _count(usage, "prompt_tokens_details", "cache_write_tokens"),
        "reasoning_tokens": _count(usage, "completion_tokens_details", "reasoning_tokens"),
        "cost": cost,
    }


def _count(usage: Any, *path: str) -> int | None:
    amount = _amount(at(usage, *path))
    return None if amount is None else int(amount)


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e12 else None


def at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def declaration(tool: Tool) -> dict[str, Any]:
    parameters = object_schema(tool.parameters)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def tool_calls(recorded: Sequence[Mapping[str, Any]], turn: int) -> tuple[ToolCall, ...]:
    """A missing or repeated id is replaced by one that a replay would give too."""
    calls: dict[str, ToolCall] = {}
    for place, call in enumerate(recorded):
        label = call["id"] if call["id"] and call["id"] not in calls else f"c{turn:05}{place:03}"
        calls[label] = ToolCall(label, call["name"], read_json(call["arguments"]), call["extras"])
    return tuple(calls.values())


def read_json(text: str) -> object:
    """The text itself if it is not JSON. Models leave real line breaks inside strings."""
    try:
        value = json.loads(text.strip() or "{}", strict=False)
        json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair cannot be sent back
    except (ValueError, RecursionError):
        return text
    return value
