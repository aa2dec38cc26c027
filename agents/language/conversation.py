"""A model's memory of an episode, and what happens when it outgrows the context."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from boxlab import Briefing
from boxlab.core.chat import Chat, ContextOverflow, Message, Reply
from boxlab.core.space import Observation
from boxlab.llm.prompts import Prompts

PROMPTS = Prompts(__file__)


class Conversation:
    """Each request opens with the results that the model has not yet been told."""

    def __init__(self, chat: Chat, briefing: Briefing) -> None:
        self._chat, self._briefing = chat, briefing
        system = PROMPTS("system", briefing=briefing, structured=chat.structured)
        self._system: Message = {"role": "system", "content": system}
        self._turns: tuple[Message, ...] = ()
        self._told = 0

    def aside(self) -> "Conversation":
        """A copy, so that what is said in it leaves no trace here."""
        return copy.copy(self)

    def say(
        self,
        request: str,
        observations: Sequence[Observation],
        purpose: str,
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        while True:
            results = result_lines(self._briefing, observations[self._told :])
            turn = {"role": "user", "content": PROMPTS("turn", results=results, request=request)}
            try:
                reply = self._chat.ask(
                    [self._system, *self._turns, turn],
                    purpose=purpose,
                    schema=schema if self._chat.structured else None,
                    max_tokens=max_tokens,
                )
            except ContextOverflow:
                if not self._shorten(len(observations)):
                    raise
                continue
            # Some providers refuse a conversation that holds an empty message.
            self._turns += (turn, {"role": "assistant", "content": reply.text.strip() or "…"})
            self._told = len(observations)
            return reply

    def _shorten(self, results: int) -> bool:
        """Trade the turns for a list of all results; failing that, drop its older half."""
        if self._turns:
            self._turns, self._told = (), 0
            self._briefing.warn(
                "The conversation outgrew the model's context, so its earlier turns were replaced "
                "by a list of the results."
            )
        elif results - self._told > 1:
            self._told += (results - self._told) // 2
            self._briefing.warn("The model's context is too small, so it lost its oldest results.")
        else:
            return False
        return True


def result_lines(briefing: Briefing, observations: Sequence[Observation]) -> list[str]:
    written = briefing.space.format if briefing.space else str
    return [
        PROMPTS("result", design=written(seen.design), report=seen.report) for seen in observations
    ]
