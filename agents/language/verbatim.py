"""A language model that is given each question as it stands, and nothing else."""

from collections.abc import Sequence

from boxlab import Agent, Briefing
from boxlab.core.agent import FINISHED, Question, Workload
from boxlab.core.chat import Chat, ChatError
from boxlab.core.space import Observation

ESSAY_TOKENS = 4096


class Verbatim(Agent):
    """A language model that meets each question in a fresh conversation, with no reminders."""

    workload = Workload(per_question=1)

    def __init__(self, chat: Chat, *, reminders: int = 0) -> None:
        """`reminders` comes with the config of `llm`, for which this agent stands in."""
        self._chat = chat

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        for caution in briefing.facts.get("cautions", ()):
            briefing.warn(caution)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return FINISHED

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> list[str]:
        return [self._ask(question) for question in questions]

    def _ask(self, question: Question) -> str:
        purpose = " ".join(question.names) or "answer"  # what is asked for labels the call
        message = {"role": "user", "content": question.text}
        reply = self._chat.ask([message], purpose=purpose, max_tokens=ESSAY_TOKENS)
        if reply.truncated:
            raise ChatError(f"The {purpose} reply was cut off. Raise llms.max_tokens.")
        if not reply.text:
            raise ChatError(f"The {purpose} reply was empty.")
        return reply.text
