"""One try at an HTTP request, and whether an endpoint is ready. Only this imports `openai`."""

import json
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import httpx2
import openai

from boxlab.core.chat import RunStopped
from boxlab.errors import unknown_name
from boxlab.llm.keys import find_key, key_remedy
from boxlab.llm.replies import Fault, Kind, read_fault
from boxlab.llm.settings import PROVIDERS, LanguageModelConfig, hosted_at, is_loopback
from boxlab.text import harmless

CONNECT_SECONDS = 10.0
CHECK_SECONDS = 10.0

_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": f"OpenAI/Python {openai.__version__}",
}
_LONGEST_MESSAGE = 600
_LOCK = threading.Lock()


class Endpoint:
    """Requests raise `Fault`, which may quote the key: show it only by `explain` or `clean`."""

    def __init__(self, config: LanguageModelConfig) -> None:
        self._config = config
        self.key = find_key(config)
        try:
            httpx2.URL(config.url)
            with _LOCK:
                http_client = _connections(is_loopback(config.url))
        except (httpx2.InvalidURL, ValueError, ImportError, OSError) as error:
            # Its text may hold the password of a proxy.
            raise RunStopped(
                f"Cannot set up a connection to {config.url} ({type(error).__name__}). "
                "Check llms.base_url, and any HTTPS_PROXY, ALL_PROXY or SSL_CERT_FILE."
            ) from None
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key="unused",  # so that the package looks for none of its own
            max_retries=0,
            timeout=httpx2.Timeout(config.timeout, connect=min(config.timeout, CONNECT_SECONDS)),
            http_client=http_client,
        )
        # The package fills headers from OPENAI_ORG_ID and the like, which are for OpenAI alone.
        is_openai = hosted_at(config.url) is PROVIDERS["openai"]
        withheld = () if is_openai else self._client.default_headers
        self._headers: dict[str, str | openai.Omit] = {
            name.title(): openai.Omit() for name in withheld
        }
        bearer = f"Bearer {self.key.value}" if self.key.value else openai.Omit()
        self._headers |= {**_HEADERS, "Authorization": bearer}

    def post(self, route: str, body: Mapping[str, Any]) -> Any:
        # Typed calls such as `chat.completions.create` take longer the longer the conversation.
        return self._request(self._client.post, route, {}, body=body)

    def get(self, route: str, headers: Mapping[str, str]) -> Any:
        return self._request(self._client.get, route, headers)

    def clean(self, message: str) -> str:
        """A server's words as one short line, without the key or control characters."""
        line = " ".join(self.key.hide_in_error(harmless(message[:20_000])).split())
        return line[:_LONGEST_MESSAGE].rstrip(".")

    def explain(self, fault: Fault) -> tuple[str, str]:
        """What went wrong, and the remedy."""
        config = self._config
        where = f"{config.model_name} at {config.url}"
        start = PROVIDERS[config.provider].start
        what, remedy = {
            Kind.UNREACHABLE: (
                f"Cannot reach {config.url}",
                f"Start the server (`{start}`), or correct llms.base_url."
                if start
                else "Check llms.base_url, the network, and that the server is running.",
            ),
            Kind.TIMEOUT: (f"{where} is too slow", "Raise llms.timeout, or try again later."),
            Kind.PASSING: (f"{where} is failing or busy", "Try again later."),
            Kind.KEY: (f"{config.url} refused access", key_remedy(config, self.key)),
            Kind.CREDIT: (f"The account at {config.url} has no credit left", "Add credit."),
            Kind.SPEND_LIMIT: (
                f"The account at {config.url} has reached a spending limit",
                "Raise it at the provider, or wait until it resets.",
            ),
            Kind.CUT_OFF: (f"{where} ran out of tokens", "Raise llms.max_tokens."),
            Kind.ADDRESS: (
                f"Cannot find {where}",
                "Check llms.model_name and llms.base_url, which usually ends in /v1.",
            ),
            Kind.OVERFLOW: (
                f"The conversation is too long for {where}",
                "Give the server a larger context, or lower llms.max_tokens.",
            ),
            Kind.REFUSED: (f"{where} refused the request", "Check the llms settings."),
        }[fault.kind]
        return f"{what} ({self.clean(str(fault))}).", remedy

    def _request(self, send: Any, route: str, headers: Mapping[str, str], **content: Any) -> Any:
        options = {"headers": {**self._headers, **headers}}
        try:
            response = send(route, cast_to=httpx2.Response, options=options, **content)
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            raise self._connection_fault(error.__cause__ or error) from None
        return _read(response)

    def _connection_fault(self, cause: BaseException) -> Fault:
        message = self.clean(str(cause) or type(cause).__name__)
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return Fault(Kind.UNREACHABLE, message, may_be_billed=False)
        if isinstance(cause, httpx2.TimeoutException):
            return Fault(Kind.TIMEOUT, f"no reply within {self._config.timeout:g} s")
        return Fault(Kind.PASSING, message)


def _read(response: httpx2.Response) -> Any:
    status, headers = response.status_code, response.headers
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0]
        message = f"HTTP {status} redirects to {target}, and boxlab follows none"
        raise Fault(Kind.ADDRESS, message, may_be_billed=False)
    text = response.text.removeprefix("\ufeff").strip()
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        if not response.is_success:
            raise read_fault(status, text, headers) from None
        if text.startswith("<"):
            raise Fault(Kind.ADDRESS, "the reply is a web page", may_be_billed=False) from None
        raise Fault(Kind.PASSING, "the reply is not JSON") from None
    if not response.is_success:
        raise read_fault(status, body, headers)
    if isinstance(body, dict) and (body.get("error") or body.get("object") == "error"):
        raise read_fault(200, body, headers)
    return body


@lru_cache
def _connections(is_local: bool) -> httpx2.Client:
    """One pool and TLS context for all threads. A redirect would take the prompt elsewhere."""
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=256)
    # A proxy cannot reach this machine's own servers, and should not see their keys.
    return httpx2.Client(limits=limits, follow_redirects=False, trust_env=not is_local)


@dataclass(frozen=True)
class EndpointCheck:
    ok: bool
    detail: str
    remedy: str = ""


def check_endpoint(config: LanguageModelConfig) -> EndpointCheck:
    """Contacts nothing if a key is needed and there is none."""
    config = config.model_copy(update={"timeout": min(config.timeout, CHECK_SECONDS)})
    try:
        endpoint = Endpoint(config)
    except RunStopped as error:
        detail, _, remedy = str(error).partition(". ")
        return EndpointCheck(False, f"{detail.rstrip('.')}.", remedy or "Correct it.")
    try:
        models = _models(endpoint, config)
    except Fault as fault:
        return EndpointCheck(False, *endpoint.explain(fault))
    key, name = endpoint.key, config.model_name
    reached = f"{config.url} answers" + (f" to {key.variable}" if key.value else " without a key")
    found = [listed for listed in models if _is_spelling(listed, name)]
    if config.provider == "llamacpp" and len(models) == 1:  # it answers to any name
        found = list(models)
    if found:
        last_day = models[found[0]].get("shutdown_date")
        until = f" until {endpoint.clean(str(last_day))}" if last_day else ""
        return EndpointCheck(True, f"{reached}, and serves {found[0]}{until}.")
    remedy = endpoint.clean(str(unknown_name("llms.model_name", name, models))) + "."
    if config.provider == "ollama":
        remedy += f" Or fetch it: `ollama pull {name}`."
    return EndpointCheck(False, f"{reached}, but does not list {name}.", remedy)


def _models(endpoint: Endpoint, config: LanguageModelConfig) -> dict[str, dict[str, Any]]:
    host, route, headers = hosted_at(config.url), "/models", {}
    if host is PROVIDERS["anthropic"]:  # this route belongs to its own API
        route += "?limit=1000"
        headers = {"x-api-key": endpoint.key.value, "anthropic-version": "2023-06-01"}
    if host is PROVIDERS["openrouter"]:  # its list of models takes any key
        endpoint.get("/key", {})
    body = endpoint.get(route, headers)
    models = (body.get("data") or []) if isinstance(body, dict) and "data" in body else body
    if not isinstance(models, list):
        raise Fault(Kind.ADDRESS, "the reply is not a list of models")
    return {endpoint.clean(str(item.get("id"))): item for item in models if isinstance(item, dict)}


def _is_spelling(listed: str, name: str) -> bool:
    """Gemini lists models/NAME, Ollama NAME:latest, and Anthropic NAME-DATE for an alias."""
    return bool(re.fullmatch(rf"(models/)?{re.escape(name)}(:latest|-\d{{8}})?", listed))
