"""The providers, and the `llms` config group, which is stored in records and so holds no key."""

import ipaddress
import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from boxlab.core.settings import Settings, build
from boxlab.errors import unknown_name

# OpenAI's models that reason unless told otherwise, under any gateway's prefix.
_REASONING_MODEL = re.compile(r"(.*/)?(o[134]|gpt-(5\.[5-9]|[6-9]|5(?!\.|-chat)))\b")

VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*|[a-z_]+")  # keys mix their cases, or hold hyphens
_SECRET_NAME = re.compile(r"api.?key|authorization|password|secret|access.?token", re.I)
_OUR_PARAMETERS = re.compile(
    r"model|messages|input|stream|background|n|tools|temperature|max_(completion_|output_)?tokens"
)


@dataclass(frozen=True)
class Provider:
    url: str
    key_variables: tuple[str, ...] = ()  # the first that is set is used
    price_list: str | None = None  # its name in genai-prices; None for a server of one's own
    limit_name: str = "max_tokens"
    tool_api: str = "chat_completions"  # for a call that offers tools
    needs_reasoning_content: bool = False  # in every assistant message, beside tools
    reports_cost: bool = False
    start: str = ""  # the command that starts a server of one's own
    regional_urls: tuple[str, ...] = ()  # they take the same key, at prices of their own

    @property
    def hosted(self) -> bool:
        return self.price_list is not None


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "openai",
        "max_completion_tokens",
        tool_api="responses",
        regional_urls=tuple(
            f"https://{region}.api.openai.com/v1" for region in ("us", "eu", "ae", "au", "in", "jp")
        ),
    ),
    "anthropic": Provider("https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "anthropic"),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "google",
    ),
    "deepseek": Provider(
        "https://api.deepseek.com", ("DEEPSEEK_API_KEY",), "deepseek", needs_reasoning_content=True
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter", reports_cost=True
    ),
    "ollama": Provider("http://localhost:11434/v1", start="ollama serve"),
    "vllm": Provider("http://localhost:8000/v1", ("VLLM_API_KEY",), start="vllm serve MODEL"),
    "llamacpp": Provider(
        "http://localhost:8080/v1", ("LLAMA_API_KEY",), start="llama-server -m MODEL.gguf"
    ),
}


def model_defaults(model_name: str) -> dict[str, int | None]:
    """A reasoning model takes no temperature, and its reasoning counts against the limit."""
    is_reasoning = _REASONING_MODEL.match(model_name)
    return {"temperature": None, "max_tokens": 25_000} if is_reasoning else {}


def hosted_at(url: str) -> Provider | None:
    """The hosted provider that answers at `url`, going by scheme, host and port."""
    for provider in PROVIDERS.values():
        if provider.hosted and _origin(url) in map(
            _origin, (provider.url, *provider.regional_urls)
        ):
            return provider
    return None


def price_list(url: str) -> str | None:
    host = hosted_at(url)
    return host.price_list if host and _origin(host.url) == _origin(url) else None


def is_same_endpoint(url: str, other: str) -> bool:
    """The path counts too: on a shared gateway, it tells one customer from another."""
    try:
        return _origin(url) == _origin(other) and urlsplit(url).path == urlsplit(other).path
    except ValueError:  # one of them is no address
        return False


def without_route(url: str) -> str:
    return url.strip().rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")


def reports_cost(url: str) -> bool:
    host = hosted_at(url)
    return host is not None and host.reports_cost


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


class Prices(Settings):
    """Dollars for a million tokens. They name their model, so that no other inherits them."""

    model: str = Field(coerce_numbers_to_str=True)
    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_write: float | None = Field(default=None, ge=0)  # None: 1.25 times `input`


class LanguageModelConfig(Settings):
    model_name: str = Field(min_length=1, coerce_numbers_to_str=True)  # as the server knows it
    provider: str = "openai"  # decides the default address and key
    base_url: str | None = None  # with no password or query; None: the provider's own
    api_key_env: str | None = None  # the variable that holds the key; None: the provider's own
    temperature: float | None = Field(default=0.0, ge=0)  # None: the server's default
    max_tokens: int = Field(default=512, ge=1)  # for one reply, with its reasoning
    structured: bool = False  # hold replies to a JSON schema, so that small models can play
    # `chat_completions` or `responses`, for every call. None: what the provider needs.
    api: Literal["chat_completions", "responses"] | None = None
    native_tools: bool = True  # with `false`, the model writes its calls of tools as text
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)  # sent with each request
    # The id that every reply must carry. Another is recorded, and stops the run.
    pinned_id: str | None = Field(default=None, coerce_numbers_to_str=True)
    # `model`, then `input`, `output` and `cache_write` (1.25 × input) in dollars a million tokens.
    prices: Prices | None = None
    max_cost: float | None = Field(default=None, ge=0)  # the cap in dollars, for a whole run
    timeout: float = Field(default=600.0, gt=0, le=86_400)  # seconds, for one try
    max_retries: int = Field(default=8, ge=0, le=100)  # while a server is busy or failing

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Self:
        """What `llms=NAME` gives on the command line."""
        from omegaconf import OmegaConf

        if name not in PROVIDERS:
            raise unknown_name("llms config", name, PROVIDERS)
        text = (files("boxlab.conf") / "llms" / f"{name}.yaml").read_text(encoding="utf-8")
        values: Any = OmegaConf.to_container(OmegaConf.create(text), resolve=True)
        return build(cls, values | overrides, "llms")

    @property
    def url(self) -> str:
        return self.base_url or PROVIDERS[self.provider].url

    def identity(self) -> dict[str, Any]:
        """The settings that change what the model replies."""
        keys = {"model_name", "temperature", "max_tokens", "structured", "extra_body"}
        keys |= {name for name in ("pinned_id", "api") if getattr(self, name)}
        keys |= set() if self.native_tools else {"native_tools"}
        return {"base_url": self.url, **self.model_dump(include=keys)}

    @model_validator(mode="before")
    @classmethod
    def _defaults_suit_the_model(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return model_defaults(str(values.get("model_name"))) | values

    @field_validator("provider")
    @classmethod
    def _known_provider(cls, name: str) -> str:
        if name not in PROVIDERS:
            raise ValueError(f"Choose from {', '.join(PROVIDERS)}, or set base_url alone")
        return name

    @field_validator("base_url")
    @classmethod
    def _without_route(cls, url: str | None) -> str | None:
        return without_route(url or "") or None

    @field_validator("extra_body", mode="before")
    @classmethod
    def _none_is_empty(cls, body: Any) -> Any:
        return {} if body is None else body

    @field_validator("prices", mode="before")
    @classmethod
    def _complete_prices(cls, prices: Any) -> Any:
        if isinstance(prices, dict) and not {"model", "input", "output"} <= set(prices):
            raise ValueError("Give prices.model, prices.input and prices.output")
        return prices

    # These are checked together because the error for a single field would show its value.
    @model_validator(mode="after")
    def _holds_no_key(self) -> Self:
        _check_url(self.url)
        if self.api_key_env is not None and not VARIABLE.fullmatch(self.api_key_env):
            raise ValueError("api_key_env is the name of a variable, such as MY_KEY, not the key")
        for name in self.extra_body:
            if _OUR_PARAMETERS.fullmatch(name):
                raise ValueError(f"extra_body cannot set {name!r}, which boxlab manages")
        if _names_a_secret(self.extra_body):
            raise ValueError("extra_body is stored in records, so it cannot hold a key")
        return self


def _check_url(url: str) -> None:
    if re.search(r"[?#]|^[^/]*(//)?[^/]*@", url):
        raise ValueError(
            "base_url is stored in records, so it cannot hold a password or a query. "
            "Put the key in a variable, and name that in api_key_env"
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        raise ValueError("base_url must be an address such as http://localhost:8000/v1")


def _names_a_secret(value: JsonValue) -> bool:
    if isinstance(value, dict):
        return any(_SECRET_NAME.search(key) or _names_a_secret(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_names_a_secret, value))
