"""Whether an endpoint is ready, found by listing its models, which costs nothing."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from boxlab.core.chat import RunStopped
from boxlab.errors import unknown_name
from boxlab.llm.faults import Fault, Kind
from boxlab.llm.providers import PROVIDERS, hosted_at
from boxlab.llm.settings import LanguageModelConfig

if TYPE_CHECKING:
    from boxlab.llm.endpoint import Endpoint

CHECK_SECONDS = 10.0


@dataclass(frozen=True)
class EndpointCheck:
    ok: bool
    detail: str
    remedy: str = ""


def check_endpoint(config: LanguageModelConfig) -> EndpointCheck:
    """Contacts nothing if a key is needed and there is none."""
    from boxlab.llm.endpoint import Endpoint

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


def _models(endpoint: "Endpoint", config: LanguageModelConfig) -> dict[str, dict[str, Any]]:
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
