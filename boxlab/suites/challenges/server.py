"""One request to a grading server. It is never repeated, since a day allows so few."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx2

from boxlab.core.modelling import Progress
from boxlab.errors import BoxlabError, InputError
from boxlab.files import json_values
from boxlab.llm.faults import read_fault
from boxlab.llm.keys import Key
from boxlab.llm.providers import is_loopback
from boxlab.suites.challenges.ledger import State
from boxlab.text import tidy

TIMEOUT = 7200.0  # seconds of silence
_LONGEST_REPLY = 10_000_000
_NEVER_TAKEN = (401, 403, 404, 405, 429)
_REMEDIES = {401: "Check the key.", 429: "The server counts 10 batches in 24 hours."}


class ServerError(BoxlabError):
    def __init__(self, message: str, state: State) -> None:
        super().__init__(message)
        self.state = state


def check_address(url: str) -> str:
    try:
        address = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        raise InputError("--server-url is not an address.") from None
    is_local = address.scheme == "http" and address.host and is_loopback(str(address))
    if not address.host or address.userinfo or not (address.scheme == "https" or is_local):
        raise InputError(
            "--server-url must begin with https:// (or http:// on this machine), since the key "
            "goes there, and cannot hold a password."
        )
    return str(address)


def send(
    url: str, key: Key, body: Mapping[str, Any], streaming: bool, progress: Progress
) -> dict[str, Any]:
    """The server's result, which has an `accuracy`."""

    def clean(text: object) -> str:
        return key.hide_in_error(tidy(str(text)[:20_000]))[:1000].rstrip(".")

    address = httpx2.URL(url).copy_merge_params({"stream_progress": "true"} if streaming else {})
    headers = {"x-api-key": key.value, "content-type": "application/json"}
    content, lost = b"", ""
    try:
        with (
            httpx2.Client(trust_env=not is_loopback(url)) as client,
            client.stream(
                "POST",
                address,
                content=json.dumps(body),
                headers=headers,
                timeout=httpx2.Timeout(TIMEOUT, connect=30.0),
            ) as response,
        ):
            for chunk in response.iter_bytes():
                content += chunk
                _show_progress(chunk, progress)
                if len(content) > _LONGEST_REPLY:
                    raise ServerError("The server's reply is endless.", "sent")
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise ServerError(f"Cannot reach {url} ({clean(error)}).", "unsent") from None
    except httpx2.HTTPError as error:
        lost = f"The connection was lost ({clean(error) or type(error).__name__})."
        if not content:
            raise ServerError(f"{lost} The batch may still be graded.", "sent") from None
    text = content.decode("utf-8-sig", errors="replace")
    values, status = _values(text), response.status_code
    if not response.is_success:
        said = read_fault(status, values[0] if values else text, {})
        if response.is_redirect:
            raise ServerError(f"HTTP {status}: the address redirects elsewhere.", "unsent")
        state: State = "unsent" if status in _NEVER_TAKEN else "failed"
        remedy = _REMEDIES.get(status, "")
        raise ServerError(f"The server refused. {clean(said)}. {remedy}".strip(), state)
    for value in values:
        result = value.get("payload") if value.get("type") == "result" else value
        if value.get("type") == "error" or value.get("error"):
            said_text = value.get("message") or value.get("error") or value
            raise ServerError(f"The server failed: {clean(said_text)}.", "failed")
        if value.get("type") in (None, "result") and _has_accuracy(result):
            return dict(key.hide_in_data(result))
    ending = clean(text.strip()[-500:]) or "nothing"
    raise ServerError(f"{lost} The reply has no accuracy. It ends with: {ending}".strip(), "sent")


def _values(text: str) -> list[dict[str, Any]]:
    """The objects of a JSON reply, or of those lines of a stream that can be read."""
    try:
        values = json_values(text)
    except InputError:
        values = []
        for line in text.splitlines():
            with suppress(InputError):
                values += json_values(line.removeprefix("data:"))
    # NaN is not JSON, so it could not be printed.
    values = json.loads(json.dumps(values), parse_constant=lambda _: None)
    return [value for value in values if isinstance(value, dict)]


def _has_accuracy(result: Any) -> bool:
    accuracy: Any = result.get("accuracy") if isinstance(result, dict) else None
    return type(accuracy) in (int, float) and bool(0 <= accuracy <= 1)


def _show_progress(chunk: bytes, progress: Progress) -> None:
    for value in _values(chunk.decode(errors="replace")):
        done, total = value.get("completed"), value.get("total")
        if value.get("type") == "progress" and isinstance(done, int) and isinstance(total, int):
            progress(f"The server has graded {done} of {total}")
