"""The tools that an outside agent is offered, and the reading of their arguments."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from boxlab.core.agent import Briefing, Question, answer_fault
from boxlab.core.chat import Tool, checked_arguments, object_schema
from boxlab.core.reading import count_of, read_answer
from boxlab.core.space import Space
from boxlab.errors import InputError
from boxlab.formulas import parse
from boxlab.suites.challenges.asking import SUBMIT
from boxlab.suites.laws.bench import NO_FORMULA
from boxlab.suites.systems.bench import read_system

MAX_CHARACTERS = 1_000_000  # in the arguments of one call
_MAX_DEPTH = 20


class Move(NamedTuple):
    name: str
    description: str
    parameters: Mapping[str, Mapping[str, Any]]  # as a `Tool` has them

    @property
    def schema(self) -> dict[str, Any]:
        return object_schema(self.parameters)

    def values(self, arguments: object) -> list[Any]:
        given = checked_arguments(self.name, self.parameters, arguments)
        return [given[key] for key in self.parameters]


# The schemas ask for text, which every provider can write. Numbers and lists are taken as well.
RUN = Move(
    "run_experiment",
    "Run one experiment, and see its result.",
    {"design": {"type": "string", "description": "The input, written like the example."}},
)
FINISH = Move("finish_experiments", "Give up the experiments that are left, and go on.", {})
ANSWER = Move(
    "answer",
    "Answer the questions, once they have been asked. Answers are final.",
    {
        "answers": {
            "type": "array",
            "items": {"type": "string"},
            "description": "One for each question, in their order.",
        }
    },
)
START = Move(
    "start_episode", "Start the next episode, or see the briefing of the one under way.", {}
)


def moves_for(budget: int, tools: Sequence[Tool]) -> list[Move]:
    """A task that has its own way to hand in an answer gets no second one."""
    own = [Move(tool.name, tool.description, tool.parameters) for tool in tools]
    names = {move.name for move in own}
    if taken := names & {move.name for move in (RUN, FINISH, ANSWER, START)}:
        raise InputError(f"A tool of your own cannot be called {min(taken)!r} here.")
    return [*([RUN, FINISH] if budget else []), *own, *([] if SUBMIT in names else [ANSWER])]


def check_size(arguments: object) -> None:
    level: list[Any] = [arguments]
    size = 0
    for _ in range(_MAX_DEPTH):
        size += sum(1 + len(item) if isinstance(item, str) else 1 for item in level)
        if size > MAX_CHARACTERS:
            raise InputError(f"The arguments have more than {MAX_CHARACTERS:,} characters.")
        if not (level := [part for item in level for part in _parts(item)]):
            return
    raise InputError("The arguments are nested too deeply.")


def _parts(value: object) -> Sequence[object]:
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    return value if isinstance(value, list | tuple) else ()


def read_proposal(design: object, shown: Space | None) -> object:
    """A mapping is read by the names that were shown, so that no correction tells the real ones."""
    if design is None:
        raise InputError("The design is missing.")
    if shown is None:
        return design
    if isinstance(design, str) and design.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            check_size(design := json.loads(design))
    if not isinstance(design, Mapping):
        return design
    if set(design) != set(names := list(shown.json_parts())):
        raise InputError(f"As an object, a design has these keys: {', '.join(names)}.")
    return design[names[0]] if len(names) == 1 else [design[name] for name in names]


def read_answers(given: object, questions: Sequence[Question], briefing: Briefing) -> list[Any]:
    """Checks only their form. None is no answer."""
    answers = list(given) if isinstance(given, list) else [given]
    if len(questions) == 1 and questions[0].size > 1 and len(answers) > 1:
        answers = [answers]  # the numbers of the one answer
    if len(answers) != len(questions):
        raise InputError(
            f"Give a list of {count_of(len(questions), 'answer')}, not {len(answers)}."
        )
    is_law = briefing.facts.get("kind") == "law"
    for place, (answer, question) in enumerate(zip(answers, questions, strict=True)):
        if answer is None:
            continue
        try:
            if is_law and question.inputs:
                (answers[place],) = read_answer(answer, 1)
            elif is_law and answer != NO_FORMULA:
                parse(str(answer), [column.name for column in briefing.inputs])
            elif briefing.facts.get("kind") == "system":
                read_system(str(answer), [column.name for column in briefing.inputs])
            elif fault := answer_fault(answer, question, briefing.metric):
                raise InputError(fault)
        except InputError as error:
            raise InputError(
                f"Answer {place + 1} cannot be read, so none is taken. {error}"
            ) from None
    return answers
