"""A language model that is told what its candidate experiments are worth."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt, validate_call

from boxlab import Briefing, InputError
from boxlab.core.agent import Workload
from boxlab.core.chat import Chat
from boxlab.core.space import Observation

from ..designers import belief_after, space_of
from .conversation import PROMPTS
from .llm import LanguageModelAgent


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
