"""BoxingGym's way for the Apprentice to experiment: a language model chooses."""

from collections.abc import Sequence

from boxlab.core.chat import Chat
from boxlab.core.space import Observation

from ..explaining import model_notes
from ..notebook import Entry, Notebook
from .llm import LanguageModelAgent


class LanguageModelDesigner(LanguageModelAgent):
    """It is shown the best program and its criticism each time there is a new fit."""

    def __init__(self, chat: Chat, notebook: Notebook, reminders: int = 3) -> None:
        super().__init__(chat, reminders=reminders)
        self._notebook = notebook
        self._shown: Entry | None = None

    def _advice(self, observations: Sequence[Observation]) -> str | None:
        if (entry := self._notebook.latest) is None or entry is self._shown:
            return None
        self._shown = entry
        return model_notes(entry)
