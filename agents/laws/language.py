"""Language models that look for a law or a system: directly, or by a thought and an action."""

import json
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, validate_call

from boxlab import Agent, Briefing
from boxlab.core.agent import FINISHED, Answers, Question
from boxlab.core.chat import Chat, Message
from boxlab.core.space import Observation
from boxlab.llm.prompts import Prompts
from boxlab.suites.laws.bench import NO_FORMULA, TEST
from boxlab.text import last_object

from .sampling import require_law

PROMPTS = Prompts(__file__)

_ACTIONS = ("run_experiment", "test_hypothesis", "get_status", "final_answer")


class _TurnTaker(Agent):
    """A turn may queue experiments, which the episode loop then takes one at a time."""

    def __init__(self, chat: Chat, reminders: int, max_turns: int, per_turn: int) -> None:
        self._chat, self._reminders = chat, reminders
        self._max_turns, self._per_turn = max_turns, per_turn

    def begin(self, briefing: Briefing) -> None:
        if briefing.facts.get("kind") != "system":
            require_law(briefing)
        super().begin(briefing)
        assert briefing.toolbox is not None
        self._toolbox = briefing.toolbox
        self._queue: deque[object] = deque()
        self._remarks: list[str] = []  # for the next turn
        self._tests: list[dict[str, Any]] = []
        self._held: list[dict[str, Any]] = []  # each turn's formula
        self._final: str | None = None
        self._turns = 0

    @abstractmethod
    def _turn(self, observations: Sequence[Observation]) -> None: ...

    @abstractmethod
    def _conclude(self, observations: Sequence[Observation]) -> None:
        """A last call, after which `_hold` has the answer."""

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        if correction:  # the rest of the batch is likely to share the fault
            self._remarks.append(f"An experiment was refused, with those after it. {correction}")
            self._queue.clear()
        while not self._queue and self._may_go_on():
            self._turns += 1
            self._turn(observations)
        return self._queue.popleft() if self._queue else FINISHED

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        while len(observations) == self.briefing.budget and self._can_test():
            tests, self._turns = len(self._tests), self._turns + 1
            self._turn(observations)
            if len(self._tests) == tests:
                break
        if self._final is None:
            self._conclude(observations)
        formula = self._final or (self._held[-1]["formula"] if self._held else None)
        notes = {"turns": self._turns, "hypotheses": list(self._held)}
        return Answers([formula], notes | ({"model": {"summary": formula}} if formula else {}))

    def _may_go_on(self) -> bool:
        return self._final is None and self._turns < self._max_turns

    def _can_test(self) -> bool:
        return self._may_go_on() and bool(self._toolbox.left(TEST))

    def _hold(self, formula: object) -> str | None:
        if isinstance(formula, bool) or not isinstance(formula, str | int | float):
            return None
        if (text := str(formula).strip()) in ("", NO_FORMULA):  # which would ask for predictions
            return None
        self._held.append({"turn": self._turns, "formula": text})
        return text

    def _test(self, formula: str) -> None:
        result = self._toolbox.use(TEST, {"formula": formula})
        self._tests.append({"formula": formula, "result": result.value})
        if result.ok and result.value["verdict"] == "equivalent":
            self._final = formula

    def _plan(self, experiments: object, observations: Sequence[Observation]) -> None:
        listed = experiments if isinstance(experiments, list) else [experiments]
        if listed and all(isinstance(each, int | float) for each in listed):
            listed = listed if len(self.briefing.inputs) == 1 else [listed]
        listed = [each for each in listed if each is not None]
        room = min(self._per_turn, self.briefing.budget - len(observations))
        if len(listed) > room:
            self._remarks.append(f"Only {room} of your {len(listed)} experiments could be run.")
        self._queue = deque(listed[:room])

    def _status(self, observations: Sequence[Observation], first: int = 0) -> dict[str, Any]:
        remarks, self._remarks = self._remarks, []
        output = self.briefing.outcomes[0].name
        return {
            "experiments": [
                _json({"inputs": each.design, output: each.report}) for each in observations[first:]
            ],
            "tests": list(map(_json, self._tests)),
            "remarks": remarks,
            "experiments_left": self.briefing.budget - len(observations),
            "tests_left": self._toolbox.left(TEST),
            "turns_left": self._max_turns - self._turns,
        }

    def _ask(
        self, messages: list[Message], keys: Sequence[str], purpose: str
    ) -> tuple[str, Mapping[str, Any]]:
        """The reply's text and its JSON object, which is empty if reminders did not help."""
        for _ in range(self._reminders + 1):
            reply = self._chat.ask(messages, purpose=purpose)
            if not reply.truncated and (found := last_object(reply.text, keys)):
                return reply.text, found
            reminder = PROMPTS("reminder", truncated=reply.truncated, keys=keys)
            messages = [*messages, reply.message(), {"role": "user", "content": reminder}]
        self.briefing.warn("A turn was lost, because no reply held the JSON that was asked for.")
        return "…", {}


class DirectPrompter(_TurnTaker):
    """One call a turn, with all results so far. Where laws are sought, `agents=llm` means this."""

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        chat: Chat,
        *,
        reminders: NonNegativeInt = 3,
        max_turns: PositiveInt = 20,
        experiments_per_turn: PositiveInt = 20,
    ) -> None:
        super().__init__(chat, reminders, max_turns, experiments_per_turn)

    def _turn(self, observations: Sequence[Observation]) -> None:
        reply = self._call(observations, is_last=False)
        formula = self._hold(reply.get("current_hypothesis_formula"))
        if formula and str(reply.get("test_hypothesis_flag")).lower() == "true":
            self._test(formula)
        elif formula and not reply.get("next_experiments"):
            self._final = formula
        if self._final is None:
            self._plan(reply.get("next_experiments"), observations)

    def _conclude(self, observations: Sequence[Observation]) -> None:
        self._hold(self._call(observations, is_last=True).get("current_hypothesis_formula"))

    def _call(self, observations: Sequence[Observation], is_last: bool) -> Mapping[str, Any]:
        system = PROMPTS("direct", briefing=self.briefing.text, per_turn=self._per_turn)
        held = self._held[-1]["formula"] if self._held else None
        status = PROMPTS("status", **self._status(observations), held=held, is_last=is_last)
        messages: list[Message] = [_said("system", system), _said("user", status)]
        keys = ["next_experiments", "current_hypothesis_formula"]
        return self._ask(messages, keys, "answer" if is_last else "design")[1]


class React(_TurnTaker):
    """A language model that looks for a law, with one thought and one action a turn."""

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        chat: Chat,
        *,
        reminders: NonNegativeInt = 3,
        max_turns: PositiveInt = 20,
        experiments_per_turn: PositiveInt = 20,
        memory: PositiveInt = 5,
    ) -> None:
        super().__init__(chat, reminders, max_turns, experiments_per_turn)
        self._memory = memory

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._earlier: deque[Message] = deque(maxlen=2 * self._memory)
        self._told = 0  # experiments

    def _turn(self, observations: Sequence[Observation]) -> None:
        action = self._call(observations, is_last=False)
        kind, formula = action.get("type"), self._hold(action.get("hypothesis"))
        if kind == "run_experiment" and action.get("params"):
            self._plan(action["params"], observations)
        elif kind == "test_hypothesis" and formula:
            self._test(formula)
        elif kind == "final_answer" and formula:
            self._final = formula
        elif kind == "get_status":
            self._told = 0
        else:
            self._remarks.append(f"That was no complete action of {', '.join(_ACTIONS)}.")

    def _conclude(self, observations: Sequence[Observation]) -> None:
        self._told = 0
        self._hold(self._call(observations, is_last=True).get("hypothesis"))

    def _call(self, observations: Sequence[Observation], is_last: bool) -> Mapping[str, Any]:
        system = PROMPTS(
            "react", briefing=self.briefing.text, per_turn=self._per_turn, memory=self._memory
        )
        status = self._status(observations, self._told)
        told = _said("user", PROMPTS("status", **status, held=None, is_last=is_last))
        self._told = len(observations)
        messages = [_said("system", system), *self._earlier, told]
        text, action = self._ask(messages, ["type"], "answer" if is_last else "design")
        self._earlier += [told, _said("assistant", text)]
        return action


def _said(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
