"""Whether an endpoint is ready, found by listing its models, which costs nothing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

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
        names = _model_names(endpoint, config)
    except Fault as fault:
        return EndpointCheck(False, *endpoint.explain(fault))
    key = endpoint.key
    reached = f"{config.url} answers" + (f" to {key.variable}" if key.value else " without a key")
    if _is_listed(config.model_name, names):
        return EndpointCheck(True, f"{reached}, and serves {config.model_name}.")
    if config.provider == "llamacpp" and len(names) == 1:  # it answers to any name
        return EndpointCheck(True, f"{reached}, and serves {names[0]}.")
    remedy = str(unknown_name("llms.model_name", config.model_name, names[:1000]))
    if config.provider == "ollama":
        remedy += f" Or fetch it: `ollama pull {config.model_name}`."
    detail = f"{reached}, but does not list {config.model_name}."
    return EndpointCheck(False, detail, endpoint.clean(remedy) + ".")


def _model_names(endpoint: "Endpoint", config: LanguageModelConfig) -> list[str]:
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
    return [endpoint.clean(str(model.get("id"))) for model in models if isinstance(model, dict)]


def _is_listed(name: str, listed: list[str]) -> bool:
    """Gemini lists models/NAME, Ollama NAME:latest, and Anthropic NAME-DATE for an alias."""
    spellings = {name, f"models/{name}", f"{name}:latest"}
    return any(item in spellings or (item[:-9] == name and item[-8:].isdigit()) for item in listed)
