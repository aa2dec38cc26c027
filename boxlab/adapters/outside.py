"""The episode loop turned inside out: an agent whose every move arrives as a call from elsewhere.

It enforces nothing. A call is passed to the loop only when the loop asks for that kind of move.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from boxlab.adapters.moves import ANSWER, FINISH, RUN, check_size, read_answers, read_proposal
from boxlab.core.agent import FINISHED, Agent, Answers, Briefing, Question
from boxlab.core.reading import count_of
from boxlab.core.space import Observation
from boxlab.core.words import count_words
from boxlab.errors import InputError, unknown_name
from boxlab.llm.prompts import Prompts
from boxlab.runner.episode import ATTEMPTS
from boxlab.runner.record import Event, RecordError
from boxlab.suites.challenges.asking import SUBMIT

PROMPTS = Prompts(__file__)
GIVE_UP = object()  # in place of a tool's name: no more experiments, and no answers

Taken = TypeVar("Taken")


class Reply(NamedTuple):
    """Only `text` is for the agent's eyes."""

    text: str
    ok: bool = True  # if not, the text is a correction
    is_over: bool = False
    step: Event | None = None  # the experiment that the call made or lost, as it is recorded


class Line(Protocol):
    def __call__(self, reply: Reply) -> tuple[Any, Any]:
        """Reply to the last call, and wait for the next one's name and arguments."""


class OutsideAgent(Agent):
    """`events` is the growing record. An `answerer` takes over once the experiments are made."""

    def __init__(self, line: Line, events: Sequence[Event], answerer: Agent | None = None) -> None:
        self._line, self._events, self._answerer = line, events, answerer
        self.model_informed = bool(answerer and answerer.model_informed)
        self.observations: Sequence[Observation] = ()
        self.request = ""  # what it is to do now
        self._told = self._steps = 0
        self._has_given_up = False
        self._unsaid: list[str] = []

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        if self._answerer:
            self._answerer.begin(briefing)
        self._tools = [tool.name for tool in briefing.toolbox.tools] if briefing.toolbox else []
        budget = count_of(briefing.budget, "experiment")
        self.opening = PROMPTS("opening", briefing=briefing, budget=budget, attempts=ATTEMPTS)
        self._unsaid.append(self.opening)

    @property
    def left(self) -> int:
        return self.briefing.budget - self._steps

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        def run(arguments: object) -> object:
            return read_proposal(RUN.values(arguments)[0], self.briefing.space)

        def finish(arguments: object) -> object:
            FINISH.values(arguments)
            return FINISHED

        self.observations, news = observations, self.news()
        request = f"Experiments left: {self.left}."
        return self._await(news, request, {RUN.name: run, FINISH.name: finish}, FINISHED)

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> Answers | Sequence[Any]:
        def answer(arguments: object) -> list[Any]:
            return read_answers(ANSWER.values(arguments)[0], questions, self.briefing)

        def submit(arguments: Any) -> list[Any]:
            self._unsaid.append(self._use(SUBMIT, arguments))
            return [arguments["code"]]

        self.observations = observations
        if self._answerer:
            return self._answerer.answer(observations, questions)
        submits, answers = SUBMIT in self._tools, count_of(len(questions), "answer")
        request = PROMPTS("questions", questions=questions, answers=answers, submits=submits)
        name, move = (SUBMIT, submit) if submits else (ANSWER.name, answer)
        return self._await(self.news(), request, {name: move}, [None] * len(questions))

    def explain(self, observations: Sequence[Observation], request: str, limit: int) -> str:
        def explain(arguments: object) -> str:
            (text,) = read_answers(ANSWER.values(arguments)[0], [Question(request)], plain_text)
            if not isinstance(text, str) or not 0 < count_words(text) <= limit:
                raise InputError(f"Give a text of at least one word, and at most {limit}.")
            return text

        self.observations, plain_text = observations, Briefing("", 0, 0)
        asked = f"{request}\n\nCall answer, with a list that holds your explanation."
        return self._await(self.news(), asked, {ANSWER.name: explain}, "")

    def news(self) -> Reply:
        """What has happened since the last reply. Of the record, it tells only these fields."""
        lines, self._unsaid, ok, step = self._unsaid, [], True, None
        written = self.briefing.space.format if self.briefing.space else json.dumps
        for event in self._events[self._told :]:
            if event["event"] == "experiment":
                lines.append(f"The input {written(event['design'])} gave: {event['outcome']}")
            elif event["event"] == "refused":
                lines.append(f"That input was refused. {event['correction']}")
                ok = False
            elif event["event"] == "lost":
                lines.append(f"After {ATTEMPTS} refusals in a row, that experiment is lost.")
            if event["event"] in ("experiment", "lost"):
                step, self._steps = event, event["step"]
        self._told = len(self._events)
        return Reply("\n".join(lines), ok, step=step)

    def _await(
        self, news: Reply, request: str, moves: dict[str, Callable[[Any], Taken]], otherwise: Taken
    ) -> Taken:
        """Serve calls until one is among `moves`, and can be read."""
        self.request = request
        reply = news._replace(text=f"{news.text}\n\n{request}".strip())
        while not self._has_given_up:
            name, arguments = self._line(reply)
            if name is GIVE_UP:
                self._has_given_up = True
                self.briefing.warn("The outside agent stopped before it had answered.")
                break
            try:
                check_size([name, arguments])
                if name in moves:
                    return moves[name](arguments)
                if name not in self._tools:
                    raise self._misplaced(name, list(moves))
                reply = Reply(self._use(name, arguments))
            except RecordError:  # no correction: it names the record, and so the problem and seed
                raise
            except InputError as error:
                reply = Reply(str(error), ok=False)
        return otherwise

    def _use(self, name: str, arguments: object) -> str:
        assert self.briefing.toolbox is not None
        value, ok = self.briefing.toolbox.use(name, arguments)
        if not ok:
            raise InputError(value)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def _misplaced(self, name: str, due: list[str]) -> InputError:
        if name in (RUN.name, FINISH.name):
            return InputError(f"No experiment is left. Call {due[0]}.")
        if name == ANSWER.name and RUN.name in due:
            return InputError(f"No question has been asked yet. To see them, call {FINISH.name}.")
        return unknown_name("tool", name[:100], {*due, *self._tools})
