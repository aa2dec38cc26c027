"""Notices a server that drops part of a long prompt without saying so, as Ollama does."""

from collections.abc import Sequence

from boxlab.core.chat import Message

_FEWEST_WORDS = 500


class CutDetector:
    def __init__(self) -> None:
        self._earlier: list[tuple[Sequence[Message], int]] = []  # each opens the next

    def is_cut(self, messages: Sequence[Message], prompt_tokens: int) -> bool:
        """Whether the server counted no more than for an opening of it, or far too few tokens."""
        while self._earlier and not _opens(self._earlier[-1][0], messages):
            self._earlier.pop()
        stalled = bool(self._earlier) and prompt_tokens <= self._earlier[-1][1]
        self._earlier.append((messages, prompt_tokens))
        # A word takes a token or more.
        words = sum(len(str(message.get("content")).split()) for message in messages)
        return stalled or (words >= _FEWEST_WORDS and prompt_tokens < 0.75 * words)


def _opens(opening: Sequence[Message], messages: Sequence[Message]) -> bool:
    return len(opening) < len(messages) and messages[: len(opening)] == opening
