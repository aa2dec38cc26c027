"""Where each provider is, which key is its own, and what its API and its models take."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

# OpenAI's models that reason unless told otherwise, under any gateway's prefix.
_REASONING_MODEL = re.compile(r"(.*/)?(o[134]|gpt-(5\.[5-9]|[6-9]|5(?!\.|-chat)))\b")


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
