"""What tokens cost, in dollars. An unknown cost is None, never 0."""

import threading

from boxlab.llm.providers import price_list
from boxlab.llm.replies import at
from boxlab.llm.settings import LanguageModelConfig

_CACHE_WRITE_FACTOR = 1.25  # at OpenAI and at Anthropic
_LISTED_LIFETIMES = (None, "30m")  # a cache that is kept for longer costs more than the list says
_LOCK = threading.Lock()  # genai-prices loads its tables on first use


def estimate_cost(
    config: LanguageModelConfig, prompt_tokens: int, completion_tokens: int
) -> float | None:
    """The cost of so many tokens over any number of calls, none of them cached or very long."""
    # Some models charge more for a very long prompt, which a whole run's total is not.
    reading, writing = call_cost(config, 1000, 0), call_cost(config, 0, 1000)
    if reading is None or writing is None:
        return None
    return (reading * prompt_tokens + writing * completion_tokens) / 1000


def most_cost(config: LanguageModelConfig, prompt_tokens: int, max_tokens: int) -> float | None:
    """The dearest outcome: a reply of full length, to a prompt that may all go into a cache."""
    costs = [
        call_cost(config, prompt_tokens, max_tokens, cache_write_tokens=written)
        for written in (0, prompt_tokens)
    ]
    return None if None in costs else max(cost or 0.0 for cost in costs)


def call_cost(
    config: LanguageModelConfig,
    prompt_tokens: int,
    completion_tokens: int,
    cached_tokens: int = 0,
    cache_write_tokens: int = 0,
    service_tier: str | None = None,
) -> float | None:
    """By the config's own prices for this model, or else by its hosted provider's list."""
    written = min(cache_write_tokens, prompt_tokens)
    if (own := config.prices) and own.model == config.model_name:
        writing = _CACHE_WRITE_FACTOR * own.input if own.cache_write is None else own.cache_write
        prompt = (prompt_tokens - written) * own.input + written * writing
        return (prompt + completion_tokens * own.output) / 1e6
    lifetime = at(config.extra_body, "prompt_cache_options", "ttl")
    if (provider := price_list(config.url)) is None or lifetime not in _LISTED_LIFETIMES:
        return None
    name = config.model_name.removeprefix("models/")  # as Gemini lists them
    tier = service_tier or config.extra_body.get("service_tier")
    with _LOCK:
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=prompt_tokens,
            output_tokens=completion_tokens,
            cache_read_tokens=min(cached_tokens, prompt_tokens - written),
            cache_write_tokens=written,
        )
        context = {"service_tier": str(tier)} if tier else None
        try:
            price = calc_price(usage, name, provider_id=provider, price_context=context)
        except LookupError:
            return None
    return float(price.total_price) or None  # the list also has models that it gives no price
