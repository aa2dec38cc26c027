"""What tokens cost, in dollars. An unknown cost is None, never 0."""

import threading

from boxlab.llm.providers import price_list
from boxlab.llm.settings import LanguageModelConfig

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


def call_cost(
    config: LanguageModelConfig, prompt_tokens: int, completion_tokens: int, cached_tokens: int = 0
) -> float | None:
    """By the config's own prices for this model, or else by its hosted provider's list."""
    if (own := config.prices) and own.model == config.model_name:
        return (prompt_tokens * own.input + completion_tokens * own.output) / 1e6
    if (provider := price_list(config.url)) is None:
        return None
    name = config.model_name.removeprefix("models/")  # as Gemini lists them
    with _LOCK:
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=prompt_tokens,
            output_tokens=completion_tokens,
            cache_read_tokens=min(cached_tokens, prompt_tokens),
        )
        try:
            price = calc_price(usage, name, provider_id=provider)
        except LookupError:
            return None
    return float(price.total_price) or None  # the list also has models that it gives no price
