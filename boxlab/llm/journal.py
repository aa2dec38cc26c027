"""The "call" events of a record: writing them, replaying them and reading them back."""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from boxlab.core.chat import Message

Event = Mapping[str, Any]

_PLACEMENT = ("event", "number", "purpose", "request", "repeat", "replayed", "prompt")


class Ticket(NamedTuple):
    request: str  # a digest of everything that was asked for
    repeat: int  # how many identical requests came before it


class Journal:
    """One attempt at an episode. `past_events` are from the earlier ones, oldest first."""

    def __init__(self, past_events: Iterable[Event], append: Callable[..., None]) -> None:
        self._append = append
        self._past = _replayable(_calls(past_events))
        self._repeats: Counter[str] = Counter()
        self._written = 0
        # The prompts so far as a tree: a message leads to a call that had it, and to what followed.
        self._prompts: dict[str, tuple[int, Any]] = {}
        self._lock = threading.Lock()

    def ticket(self, request: Mapping[str, Any]) -> Ticket:
        digest = hashlib.sha256(_canonical(request).encode()).hexdigest()[:32]
        with self._lock:
            self._repeats[digest] += 1
            return Ticket(digest, self._repeats[digest] - 1)

    def recall(self, ticket: Ticket) -> dict[str, Any] | None:
        """The outcome that an earlier attempt wrote for this ticket."""
        if (event := self._past.get(ticket)) is None:
            return None
        return {name: value for name, value in event.items() if name not in _PLACEMENT}

    def write(
        self,
        ticket: Ticket,
        purpose: str,
        messages: Sequence[Message],
        outcome: Mapping[str, Any],
        *,
        replayed: bool,
    ) -> None:
        """Of the prompt, only what follows the longest opening seen before is written."""
        texts = [_canonical(message) for message in messages]
        with self._lock:
            branches, source, shared = self._prompts, None, 0
            while shared < len(texts) and texts[shared] in branches:
                source, branches = branches[texts[shared]]
                shared += 1
            self._append(
                "call",
                number=self._written,
                purpose=purpose,
                prompt={"call": source, "shared": shared, "messages": list(messages[shared:])},
                **outcome,
                **ticket._asdict(),
                replayed=replayed,
            )
            for text in texts[shared:]:
                branches = branches.setdefault(text, (self._written, {}))[1]
            self._written += 1

    def note_unanswered(self, purpose: str, messages: Sequence[Message], reason: str) -> None:
        """The prompt at which a run stopped. Earlier calls hold the rest of its conversation."""
        self._append("unanswered", purpose=purpose, message=messages[-1], reason=reason)

    def note_lost_reply(self, model: str, reason: str, most_cost: float | None) -> None:
        """A try that gave no reply, and may still be billed."""
        self._append("lost_reply", model=model, reason=reason, cost=most_cost)

    def warn(self, message: str) -> None:
        self._append("warning", message=message)


def prompts(events: Iterable[Event]) -> list[list[Message]]:
    """The messages that were sent, verbatim, for each "call" among a record's `events`."""
    by_number: dict[int, list[Message]] = {}
    recovered = []
    for call in _calls(events):
        prompt = call["prompt"]
        opening = by_number[prompt["call"]][: prompt["shared"]] if prompt["shared"] else []
        by_number[call["number"]] = [*opening, *prompt["messages"]]
        recovered.append(by_number[call["number"]])
    return recovered


def totals(events: Iterable[Event]) -> dict[str, Any]:
    """Calls, tokens and dollars. A total is None if any of its terms is unknown.

    `cost` counts replayed calls at what they first cost, so over the last attempt it is the cost
    of the episode. `paid` leaves them out, so over all attempts it is what was spent. It
    also counts each lost reply, at the most that it can have cost.
    """
    events = list(events)
    lost = [event for event in events if event.get("event") == "lost_reply"]
    calls = [call for call in _calls(events) if not call.get("error")]
    paid = [call for call in calls if not call["replayed"]]
    return {
        "calls": len(calls),
        "replayed": len(calls) - len(paid),
        "truncated": sum(call["truncated"] for call in calls),
        "prompt_tokens": _total(calls, "prompt_tokens"),
        "completion_tokens": _total(calls, "completion_tokens"),
        "cost": _total(calls, "cost"),
        "paid": _total(paid + lost, "cost"),
    }


def known_paid(events: Iterable[Event]) -> float:
    """As `paid` in `totals`, but without the calls whose cost is unknown."""
    return float(sum(totals([event])["paid"] or 0 for event in events))


def _total(calls: Sequence[Event], name: str) -> float | None:
    terms = [call[name] for call in calls]
    return None if None in terms else sum(terms)


def _calls(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if event.get("event") == "call"]


def _replayable(calls: Sequence[Event]) -> dict[Ticket, Event]:
    """A failure is replayed only if its attempt got past it. One that ended it is tried again."""
    found: dict[Ticket, Event] = {}
    went_on, later_number = False, 0
    for call in reversed(calls):
        if call["number"] >= later_number:  # the last call of an attempt
            went_on = False
        later_number = call["number"]
        went_on = went_on or not call.get("error")
        if went_on:
            found.setdefault(Ticket(call["request"], call["repeat"]), call)
    return found


_canonical = json.JSONEncoder(sort_keys=True, default=dict).encode
