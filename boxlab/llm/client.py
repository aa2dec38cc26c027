"""A language model at any OpenAI-compatible endpoint."""

import logging
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from boxlab.core.chat import Chat, ChatError, ContextOverflow, Message, Reply, RunStopped, Tool
from boxlab.llm.budget import Budget, call_cost, most_cost
from boxlab.llm.dialect import Dialect, Post, Request, fold_system
from boxlab.llm.journal import Journal
from boxlab.llm.keys import key_variables
from boxlab.llm.replies import Completion, Fault, Kind, declaration, is_json_object, tool_calls
from boxlab.llm.settings import LanguageModelConfig, reports_cost

if TYPE_CHECKING:
    from boxlab.llm.endpoint import Endpoint

_FEWEST_WORDS = 500

FIRST_DELAY = 0.5  # seconds; it doubles with each retry
LONGEST_DELAY = 30.0
LONGEST_RETRY_AFTER = 600.0  # a server that asks for more has a daily limit

_TOOL_REMEDY = (
    " If it objects to the tools, set llms.api=responses for an OpenAI model behind a gateway, or "
    "llms.native_tools=false to have the model write its calls as text."
)

_logger = logging.getLogger("boxlab.llm")
_jitter = random.Random()


class CutDetector:
    def __init__(self) -> None:
        self._counted: dict[int, int] = {}  # the tokens of each earlier prompt, by its hash

    def is_cut(self, messages: Sequence[Message], prompt_tokens: int) -> bool:
        """Whether the server counted no more than for an opening of it, or far too few tokens."""
        opening, opening_tokens, words = 0, 0, 0
        for message in messages:
            opening_tokens = self._counted.get(opening, opening_tokens)
            text = str(message.get("content"))
            opening = hash((opening, message.get("role"), text))
            words += len(text.split())
        self._counted[opening] = prompt_tokens
        # A word takes about a token at the least.
        is_too_few = words >= _FEWEST_WORDS and prompt_tokens < 0.75 * words
        return prompt_tokens <= opening_tokens or is_too_few


class LanguageModel(Chat):
    """A model at an OpenAI-compatible endpoint. Threads may share one, and so its `max_cost`."""

    def __init__(
        self,
        config: LanguageModelConfig,
        journal: Journal | None = None,
        budget: Budget | None = None,
        given_up: dict[tuple[object, ...], str] | None = None,
    ) -> None:
        """It needs no key and no server until a call is not in the `journal`.

        Models that share `given_up` do not each wait for a server that has stopped one of them.
        """
        self.config = config
        self.model_name = config.model_name
        self.structured = config.structured
        self.temperature = config.temperature
        self.budget = budget or Budget(config.max_cost)
        self._journal = journal or Journal([], _log_warnings)
        self._given_up = given_up
        self._dialect = Dialect(config)
        self._cuts = CutDetector()
        self._warned: set[str] = set()
        self._has_answered = False

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Self:
        """Such as `LanguageModel.preset("ollama", model_name="qwen3")`."""
        return cls(LanguageModelConfig.preset(name, **overrides))

    def ask(
        self,
        messages: str | Sequence[Message],
        *,
        purpose: str = "",
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        tools: Sequence[Tool] = (),
    ) -> Reply:
        self.budget.raise_if_stopped()
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        request = Request(
            messages=[dict(message) for message in messages],
            max_tokens=max(self.config.max_tokens, max_tokens or 0),
            temperature=self.config.temperature if temperature is None else float(temperature),
            schema=schema if self.structured else None,
            tools=list(map(declaration, tools)),
        )
        ticket = self._journal.ticket(self.config.identity() | vars(request))
        recalled = self._journal.recall(ticket)
        if recalled and self._is_other_model(recalled):
            recalled = None
        try:
            outcome = recalled or self._call_unless_given_up(request)
        except RunStopped as stop:
            self._journal.note_unanswered(purpose, request.messages, str(stop))
            raise
        sent = fold_system(request.messages) if outcome["system_folded"] else request.messages
        self._journal.write(ticket, purpose, sent, outcome, replayed=recalled is not None)
        self._warn(request, outcome)
        if self._is_other_model(outcome):
            reason = (
                f"The reply came from {outcome['served_model']!r}, but {self.config.pinned_id!r} "
                "is pinned. If that is the model you mean, set pinned_id to it, as in "
                "llms.pinned_id=ID."
            )
            self.budget.stop(reason, at_once=False)
            raise RunStopped(reason)
        if error := outcome["error"]:
            raise (ContextOverflow if error["overflow"] else ChatError)(error["message"])
        reply = Reply(outcome["reply"], outcome["reasoning"], outcome["truncated"])
        if not tools:
            return reply
        calls = tool_calls(outcome["tool_calls"], len(messages))
        return replace(reply, tool_calls=calls, extras=outcome["extras"])

    def _is_other_model(self, outcome: Mapping[str, Any]) -> bool:
        pinned = self.config.pinned_id
        return bool(pinned) and outcome.get("served_model") not in (None, pinned)

    @cached_property
    def _endpoint(self) -> "Endpoint":
        from boxlab.llm.endpoint import Endpoint

        self.budget.require_prices(self.config)
        return Endpoint(self.config)

    def _call_unless_given_up(self, request: Request) -> dict[str, Any]:
        given_up = {} if self._given_up is None else self._given_up
        name = self.config.url, self.model_name, key_variables(self.config)
        if name in given_up:
            raise RunStopped(given_up[name])
        try:
            return self._call(request)
        except RunStopped as stop:
            given_up.setdefault(name, str(stop))
            raise

    def _call(self, request: Request) -> dict[str, Any]:
        """The fields of a "call" event. Only a fault that stops the run is raised."""
        outcome: dict[str, Any] = {"model": self.model_name, "error": None}
        outcome |= {"tries": 0, "adaptations": [], "seconds": 0.0}
        try:
            completion = self._persist(request, outcome)
        except Fault as fault:
            message = " ".join(self._endpoint.explain(fault))
            if fault.kind not in (Kind.OVERFLOW, Kind.REFUSED):
                raise RunStopped(message) from None
            if fault.kind is Kind.REFUSED and "tools" in outcome["sent"]:
                message += _TOOL_REMEDY
            outcome |= asdict(Completion())
            outcome["error"] = {"overflow": fault.kind is Kind.OVERFLOW, "message": message}
        else:
            outcome |= asdict(completion if request.tools else replace(completion, extras={}))
            for name in ("reply", "reasoning", "refusal", "tool_calls", "extras"):
                outcome[name] = self._endpoint.key.hide_in_data(outcome[name])
        return outcome | {"seconds": round(outcome["seconds"], 4)}

    def _persist(self, request: Request, outcome: dict[str, Any]) -> Completion:
        """Adapts and retries until there is a reply, and notes in `outcome` what it took."""
        retries = 0
        while True:
            post = self._dialect.post(request)
            outcome["tries"] += 1
            outcome |= {"api": post.api, "sent": post.parameters}
            outcome["system_folded"] = post.capabilities.folds_system
            try:
                # Each try is admitted by itself, since the last one may have been billed.
                with self.budget.hold(self._most_cost(post) if self.budget.max_cost else None):
                    endpoint = self._endpoint
                    with _timed(outcome):
                        return self._try(post, endpoint)
            except Fault as fault:
                reason = self._endpoint.clean(str(fault))
                if fault.kind in (Kind.REFUSED, Kind.OVERFLOW):
                    adaptation = self._dialect.adapt(request, post, fault.kind, reason)
                    if adaptation is None:
                        raise
                    outcome["adaptations"] += [adaptation] if adaptation else []
                    continue
                delay = self._delay(fault, retries)
            if delay >= 5:
                _logger.warning("%s: %s. Trying again in %.0f s.", self.model_name, reason, delay)
            with _timed(outcome):
                self.budget.sleep(delay)
            retries += 1

    def _try(self, post: Post, endpoint: "Endpoint") -> Completion:
        """Sends it once, and charges the budget with all that this may have cost."""
        send = partial(endpoint.post, post.route, post.body())
        try:
            completion = post.read(self.budget.wait_for(send, self.config.timeout))
        except TimeoutError:
            reason = f"no reply within {self.config.timeout:g} s"
            self._charge_lost_reply(post, reason)
            raise Fault(Kind.TIMEOUT, reason) from None
        except Fault as fault:
            if fault.kind is not Kind.CUT_OFF:
                if fault.may_be_billed:
                    self._charge_lost_reply(post, endpoint.clean(str(fault)))
                raise
            completion = Completion(finish_reason="length", truncated=True)
            cost = self._most_cost(post)  # it wrote to the limit, and gives no counts
        except BaseException:
            self._charge_lost_reply(post, "interrupted")
            raise
        else:
            cost = self._cost(completion)
        self._has_answered = True
        self.budget.charge(cost, "the server did not say how many tokens a call used")
        return replace(completion, cost=cost)

    def _charge_lost_reply(self, post: Post, reason: str) -> None:
        most = self._most_cost(post)
        why = f"a reply was lost ({reason}), and llms.prices does not say what it can have cost"
        self.budget.charge(most, why)
        self._journal.note_lost_reply(self.model_name, reason, most)

    def _delay(self, fault: Fault, retries: int) -> float:
        """How long to wait before the next try. Raises the fault if there is to be none."""
        allowed = {
            Kind.PASSING: self.config.max_retries,
            Kind.UNREACHABLE: 5 if self._has_answered else 2,  # the address is probably wrong
            Kind.TIMEOUT: 2,  # each may be billed
        }
        if retries >= min(allowed.get(fault.kind, 0), self.config.max_retries):
            raise Fault(fault.kind, f"after {retries + 1} tries, {fault}") if retries else fault
        # Threads that were refused together should not return together.
        spread = _jitter.uniform(1.0, 1.25)
        if fault.retry_after is None:
            return min(FIRST_DELAY * 2.0**retries, LONGEST_DELAY) * spread
        if fault.retry_after > LONGEST_RETRY_AFTER:
            raise Fault(fault.kind, f"it asks for a wait of {fault.retry_after:.0f} s; {fault}")
        return fault.retry_after * spread

    def _most_cost(self, post: Post) -> float | None:
        sent = str((post.parameters, post.messages)).encode(errors="replace")
        return most_cost(self.config, len(sent), post.limit)  # a token takes a byte or more

    def _cost(self, completion: Completion) -> float | None:
        # A gateway says 0 for a model whose prices it does not know.
        if completion.cost or (completion.cost == 0 and reports_cost(self.config.url)):
            return completion.cost
        if completion.prompt_tokens is None or completion.completion_tokens is None:
            return None
        if not completion.completion_tokens and (completion.reply or completion.tool_calls):
            return None  # the server counts only the prompt
        tokens = completion.prompt_tokens, completion.completion_tokens
        cached = completion.cached_tokens or 0, completion.cache_write_tokens or 0
        return call_cost(self.config, *tokens, *cached, completion.service_tier)

    def _warn(self, request: Request, outcome: Mapping[str, Any]) -> None:
        """Each warning once. They follow from the outcome alone, so a replay has the same."""
        warnings = list(outcome["adaptations"])
        if outcome["truncated"]:
            during = "" if outcome["reply"] else " before it said anything"
            warnings.append(f"was cut off at the token limit{during}. Raise llms.max_tokens")
        if self.config.pinned_id and not outcome["error"] and not outcome.get("served_model"):
            warnings.append("is pinned, but its server does not say which model replied")
        if outcome["refusal"] or outcome["finish_reason"] in ("content_filter", "refusal"):
            warnings.append("declined to reply, or its reply was filtered")
        expects_object = (request.schema or {}).get("type") == "object" and not outcome["truncated"]
        if expects_object and outcome["reply"] and not is_json_object(outcome["reply"]):
            warnings.append("is not held to the JSON schema by this server")
        # The Responses API refuses a long prompt, and its count may fall as old reasoning lapses.
        tokens = None if outcome.get("api") == "responses" else outcome["prompt_tokens"]
        if tokens and self._cuts.is_cut(request.messages, tokens):
            warnings.append(
                "counts fewer prompt tokens than were sent, so the server may be cutting the "
                "conversation short. Give it a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH)"
            )
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._journal.warn(f"{self.model_name} {warning}.")


@contextmanager
def _timed(outcome: dict[str, Any]) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        outcome["seconds"] += time.perf_counter() - start


def _log_warnings(event: str, **fields: Any) -> None:
    if event == "warning":
        _logger.warning(fields["message"])
