"""What an agent needs of a language model. `boxlab.llm` speaks to the real ones."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from boxlab.errors import BoxlabError

Message: TypeAlias = Mapping[str, Any]  # {"role": ..., "content": ...}


@dataclass(frozen=True)
class Reply:
    text: str  # what the model said, with its reasoning taken out; may be empty
    reasoning: str = ""
    truncated: bool = False  # it was cut off at the token limit


class ChatError(BoxlabError):
    """A call failed, and trying it again would not help."""


class ContextOverflow(ChatError):
    """The messages do not fit the model's context. Shorter ones may."""


class RunStopped(ChatError):
    """A bad key, a dead server or a spent budget: later calls would fail too."""


class Chat(ABC):
    """A language model with no memory: each call brings the whole conversation."""

    model_name: str
    structured: bool = False  # whether `ask` holds the reply to its `schema`

    @abstractmethod
    def ask(
        self,
        messages: Sequence[Message],
        *,
        purpose: str = "",
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
    ) -> Reply:
        """The next message. `purpose` labels the call in the record.

        `max_tokens` is a floor under the configured limit, for replies that must be long.
        """
