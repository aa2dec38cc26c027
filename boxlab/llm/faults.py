"""What a server's error means: try again, ask differently, send less, or stop."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any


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
