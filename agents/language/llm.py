"""A language model as the scientist, the novice, or the designer of a scientist's experiments."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt, validate_call

from boxlab import Agent, Briefing, InputError
from boxlab.core.agent import Question, Workload, answer_fault
from boxlab.core.chat import Chat
from boxlab.core.reading import count_words
from boxlab.core.space import Observation

from ..designers import belief_after, space_of
from ..explaining import model_notes
from ..notebook import Entry, Notebook
from .conversation import PROMPTS, Conversation
from .replies import (
    EXPLANATION_SCHEMA,
    answer_schema,
    answers_in,
    design_schema,
    designs_in,
    explanation_in,
)

TOKENS_PER_WORD = 3  # formulas and numbers take far more than prose


class LanguageModelAgent(Agent):
    """A language model, which chooses experiments and answers in one conversation."""

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(self, chat: Chat, *, reminders: NonNegativeInt = 3) -> None:
        self._chat, self._reminders = chat, reminders

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._memory = Conversation(self._chat, briefing)
        self._step = 0

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        self._step += correction is None
        request = PROMPTS(
            "design",
            step=self._step,
            budget=self.briefing.budget,
            lost=self._step - 1 - len(observations),
            correction=correction,
            advice=None if correction else self._advice(observations),
            structured=self._chat.structured,
        )
        return next(iter(self._ask_for_designs(request, observations, "design")), None)

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> list[object]:
        return [self._answer(observations, question) for question in questions]

    def explain(self, observations: Sequence[Observation], request: str, limit: int) -> str:
        aside, best, words = self._memory.aside(), "", None
        for _ in range(1 + self._reminders):
            prompt = PROMPTS(
                "explain",
                request=request,
                limit=limit,
                words=words,
                structured=self._chat.structured,
            )
            reply = aside.say(
                prompt, observations, "explanation", EXPLANATION_SCHEMA, TOKENS_PER_WORD * limit
            )
            text = explanation_in(reply)
            best, words = text or best, count_words(text)
            if 0 < words <= limit:
                break
        return best

    def _advice(self, observations: Sequence[Observation]) -> str | None:
        """What the model is told before it chooses a design."""
        return None

    def _ask_for_designs(
        self, request: str, observations: Sequence[Observation], purpose: str, count: int = 1
    ) -> list[object]:
        """Empty if no reply names one, in spite of the reminders."""
        space, prompt = self.briefing.space, request
        for _ in range(1 + self._reminders):
            reply = self._memory.say(prompt, observations, purpose, design_schema(space, count))
            if designs := designs_in(reply, space):
                return designs[:count]
            prompt = PROMPTS("reminder", truncated=reply.truncated, fault=None, request=request)
        return []

    def _answer(self, observations: Sequence[Observation], question: Question) -> object:
        """The first readable answer, or None."""
        aside, metric = self._memory.aside(), self.briefing.metric
        prompt = request = PROMPTS("question", text=question.text, structured=self._chat.structured)
        for _ in range(1 + self._reminders):
            reply = aside.say(prompt, observations, "answer", answer_schema(question, metric))
            answers = answers_in(reply)
            faults = [answer_fault(answer, question, metric) for answer in answers]
            if None in faults:
                return answers[faults.index(None)]
            fault = faults[0] if faults else None
            prompt = PROMPTS("reminder", truncated=reply.truncated, fault=fault, request=request)
        return None


class AdvisedAgent(LanguageModelAgent):
    """A language model that proposes several designs, hears each one's true EIG, and chooses."""

    model_informed = True
    workload = Workload(per_experiment=2, per_question=1)

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        chat: Chat,
        *,
        candidates: Annotated[int, Field(ge=2, le=100)] = 4,
        reminders: NonNegativeInt = 3,
    ) -> None:
        super().__init__(chat, reminders=reminders)
        self._candidates = candidates

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._space = space_of(briefing)

    def _advice(self, observations: Sequence[Observation]) -> str | None:
        request = PROMPTS("candidates", count=self._candidates, structured=self._chat.structured)
        designs, faults = {}, []
        for proposal in self._ask_for_designs(
            request, observations, "candidates", self._candidates
        ):
            try:
                design = self._space.parse(proposal)
                designs[self._space.format(design)] = design
            except InputError as error:
                faults.append((proposal, error))
        gains = []
        if designs:
            belief = belief_after(self.briefing, observations)
            values = belief.gain(list(designs.values()), self.briefing.target).value
            gains = list(zip(designs, values, strict=True))
        return PROMPTS("gains", gains=gains, faults=faults)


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
