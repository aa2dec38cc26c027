"""A person at the terminal."""

from collections.abc import Sequence

from boxlab import Agent, Briefing
from boxlab.core.agent import Question, answer_fault
from boxlab.core.reading import count_words
from boxlab.core.space import Observation
from boxlab.runner.services import Terminal

from .conversation import PROMPTS, result_lines
from .replies import read_design


class Human(Agent):
    """You, at the terminal, told just what a language model would be."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._step = self._told = 0
        self._terminal.show(f"\n{PROMPTS('welcome', briefing=briefing)}\n")

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        self._tell(observations)
        self._step += correction is None
        if correction:
            self._terminal.show(correction)
        while not (line := self._terminal.ask(f"Experiment {self._step}/{self.briefing.budget}")):
            pass
        return read_design(line, self.briefing.space)

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> list[str | None]:
        self._tell(observations)
        return [
            self._answer(question, f"Answer {place}/{len(questions)}")
            for place, question in enumerate(questions, start=1)
        ]

    def explain(self, observations: Sequence[Observation], request: str, limit: int) -> str:
        self._tell(observations)
        self._terminal.show(f"\n{request}\nEnd with an empty line.")
        while True:
            text = "\n".join(iter(lambda: self._terminal.ask("Explanation"), ""))
            if count_words(text) <= limit:
                return text
            self._terminal.show(f"That is {count_words(text)} words. Write at most {limit}.")

    def _answer(self, question: Question, prompt: str) -> str | None:
        self._terminal.show(f"\n{question.text}")
        if question.size > 1:
            self._terminal.show("Type it all on one line.")
        while line := self._terminal.ask(prompt):
            if (fault := answer_fault(line, question, self.briefing.metric)) is None:
                return line
            self._terminal.show(fault)
        return None

    def _tell(self, observations: Sequence[Observation]) -> None:
        for line in result_lines(self.briefing, observations[self._told :]):
            self._terminal.show(line)
        self._told = len(observations)
