"""What a run may spend, and the switch that stops all of its calls.

Costs are in dollars. An unknown cost is None, never 0.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from boxlab.core.chat import RunStopped
from boxlab.llm.replies import at
from boxlab.llm.settings import LanguageModelConfig, price_list, reports_cost

_CACHE_WRITE_FACTOR = 1.25  # at OpenAI and at Anthropic
_LISTED_LIFETIMES = (None, "30m")  # a cache that is kept for longer costs more than the list says
_LOCK = threading.Lock()  # genai-prices loads its tables on first use

__all__ = ["Budget", "estimate_cost"]

Result = TypeVar("Result")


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


class Budget:
    """Shared by the threads of a run. `max_cost` and `spent` are in dollars."""

    def __init__(self, max_cost: float | None = None, spent: float = 0.0) -> None:
        self.max_cost = max_cost
        self.spent = spent
        self.stop_reason: str | None = None
        self._held: list[float] = []  # the most that each call in flight can cost
        self._blind_reason: str | None = None
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._waiting: set[threading.Event] = set()

    def stop(self, reason: str, *, at_once: bool = True) -> None:
        """Makes every later call raise `RunStopped`, and if `at_once` those in flight too.

        The first reason stands.
        """
        with self._changed:
            if self.stop_reason is None:
                self.stop_reason = reason
            for event in (self._stopped, *(self._waiting if at_once else ())):
                event.set()
            self._changed.notify_all()

    def raise_if_stopped(self) -> None:
        if self.stop_reason is not None:
            raise RunStopped(self.stop_reason)

    def require_prices(self, config: LanguageModelConfig, key: str = "llms") -> None:
        """Raises `RunStopped` if there is a cap that the model at `key` could not be held to."""
        if not self.max_cost or reports_cost(config.url):
            return
        if estimate_cost(config, 1000, 1000) is None:
            raise RunStopped(
                f"The spending cap cannot be kept, since the prices of {config.model_name} at "
                f"{config.url} are unknown. Drop llms.max_cost, or give them in dollars for a "
                f"million tokens: {key}.prices.model={config.model_name} {key}.prices.input=X "
                f"{key}.prices.output=Y (0 for a free model)."
            )

    @contextmanager
    def hold(self, most: float | None) -> Iterator[None]:
        """Admits a try that can cost up to `most`, once those in flight cannot reach the cap.

        So a run passes its cap by one try at most. A try of unknown cost goes alone.
        """
        amount = float("inf") if most is None else most
        with self._changed:
            self._changed.wait_for(self._is_decided)
            self.raise_if_stopped()
            self._raise_if_spent()
            self._held.append(amount)
        try:
            yield
        finally:
            with self._changed:
                self._held.remove(amount)
                self._changed.notify_all()

    def charge(self, cost: float | None, if_unknown: str) -> None:
        """`if_unknown` says why a cost may be None, and so the cap cannot be kept."""
        with self._changed:
            self.spent += cost or 0.0
            if cost is None:
                self._blind_reason = if_unknown

    def sleep(self, seconds: float) -> None:
        self._stopped.wait(seconds)
        self.raise_if_stopped()

    def wait_for(self, work: Callable[[], Result], timeout: float) -> Result:
        """`work()`, unless the run stops first or `timeout` passes, which raises `TimeoutError`.

        A blocked read of a socket cannot be interrupted, so it gets a thread that can be left.
        """
        future: Future[Result] = Future()
        finished = threading.Event()

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001  (raised again in the caller's thread)
                future.set_exception(error)
            finished.set()

        with self._changed:
            self.raise_if_stopped()
            self._waiting.add(finished)
        try:
            threading.Thread(target=run, name="boxlab-call", daemon=True).start()
            finished.wait(timeout)
        finally:
            with self._changed:
                self._waiting.remove(finished)
        if not future.done():
            self.raise_if_stopped()
            raise TimeoutError
        return future.result()

    def _is_decided(self) -> bool:
        if self.max_cost is None or self.stop_reason is not None or not self._held:
            return True
        return self.spent + sum(self._held) < self.max_cost

    def _raise_if_spent(self) -> None:
        if self.max_cost is None:
            return
        if self.spent >= self.max_cost:
            raise RunStopped(
                f"The spending cap of ${self.max_cost:g} is reached (${self.spent:.4g} spent). "
                "Raise llms.max_cost to go on."
            )
        if self._blind_reason:
            raise RunStopped(
                f"The spending cap cannot be kept, since {self._blind_reason}. "
                "Drop llms.max_cost to go on."
            )
