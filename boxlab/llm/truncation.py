"""Notices a server that drops part of a long prompt without saying so, as Ollama does."""

from collections.abc import Sequence

from boxlab.core.chat import Message

_FEWEST_WORDS = 500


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
