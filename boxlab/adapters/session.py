"""The episode loop turned inside out: it runs in a thread, and each move arrives as a call."""

import atexit
import json
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from boxlab.adapters.moves import ANSWER, FINISH, RUN, check_size, read_answers, read_proposal
from boxlab.core.agent import FINISHED, Agent, Answers, Briefing, Question
from boxlab.core.reading import count_of, count_words
from boxlab.core.space import Observation
from boxlab.errors import BoxlabError, InputError, unknown_name
from boxlab.files import plain
from boxlab.llm.budget import Budget
from boxlab.llm.prompts import Prompts
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.episode import ATTEMPTS, routing_warnings, run_episode
from boxlab.runner.record import Event, Record, RecordError
from boxlab.runner.scores import EpisodeScores, summarise
from boxlab.runner.services import Services, Shared, Turns, restoring_generators
from boxlab.suites.challenges.asking import SUBMIT

PROMPTS = Prompts(__file__)
GIVE_UP = object()  # in place of a tool's name: no more experiments, and no answers

Taken = TypeVar("Taken")

MAX_IDLE_TURNS = 5  # in a row with no valid call, after which a harness of ours gives up
_PATIENCE = 10.0  # seconds that closing waits for an episode that is computing
_LEAVE = object()


class Response(NamedTuple):
    """Only `text` is for the agent's eyes."""

    text: str
    ok: bool = True  # if not, the text is a correction
    is_over: bool = False
    step: Event | None = None  # the experiment that the call made or lost, as it is recorded


class Line(Protocol):
    def __call__(self, reply: Response) -> tuple[Any, Any]:
        """Reply to the last call, and wait for the next one's name and arguments."""


class OutsideAgent(Agent):
    """`events` is the growing record. An `answerer` takes over once the experiments are made.

    It enforces nothing. A call is passed to the loop only when the loop asks for that kind of move.
    """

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

    def news(self) -> Response:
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
        return Response("\n".join(lines), ok, step=step)

    def _await(
        self,
        news: Response,
        request: str,
        moves: dict[str, Callable[[Any], Taken]],
        otherwise: Taken,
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
                reply = Response(self._use(name, arguments))
            except RecordError:  # no correction: it names the record, and so the problem and seed
                raise
            except InputError as error:
                reply = Response(str(error), ok=False)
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


class _GuestTurns(Turns):
    """For a process that is someone else's: between turns, its generators and warnings are too."""

    def __enter__(self) -> None:
        super().__enter__()
        self._borrowed = ExitStack()
        self._borrowed.enter_context(routing_warnings())
        self._borrowed.enter_context(restoring_generators())

    def __exit__(self, *_: object) -> None:
        self._borrowed.close()
        super().__exit__()


TURNS = _GuestTurns()  # one for the process, whichever adapters it runs


class _Transcript(Record):
    """Keeps the events at hand, and in a file if there is one."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(path or Path())
        self._has_file = path is not None
        self.kept: list[Event] = []

    def append(self, event: str, **fields: Any) -> None:
        if self._has_file:
            super().append(event, **fields)
        self.kept.append(plain({"event": event, **fields}))

    def events(self) -> list[Event]:
        return list(self.kept)


class Session:
    """Calls are served in their order, and each gets a reply, whatever becomes of the episode."""

    def __init__(
        self,
        config: EpisodeConfig,
        path: Path | None,
        budget: Budget,
        answerer: Agent | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        self.config, self.path = config, path
        self.scores: EpisodeScores | None = None  # once it is over
        self._record, self._warnings = _Transcript(path), list(warnings)
        self.agent = OutsideAgent(self._exchange, self._record.kept, answerer)
        self._calls: queue.SimpleQueue[tuple[Any, Any, Future[Response]]] = queue.SimpleQueue()
        self._ending = threading.RLock()  # the collector may call `leave` while it is held
        self.opening = self._owed = _promise()
        self.ended: Future[EpisodeScores] = Future()
        self.thread = threading.Thread(
            target=self._play, args=(budget,), name="boxlab-outside", daemon=True
        )
        _OPEN.add(self)
        self.thread.start()

    def call(self, name: object, arguments: object) -> Future[Response]:
        reply = _promise()
        with self._ending:
            if self.scores is None:
                self._calls.put((name, arguments, reply))
            else:
                reply.set_result(Response("This episode is over.", ok=False, is_over=True))
        return reply

    def give_up(self) -> Future[Response]:
        """End it as an agent would that has no answers, so that it is scored."""
        return self.call(GIVE_UP, {})

    def leave(self) -> Future[Response]:
        """End it as failed, unless the calls that are still to be served complete it."""
        return self.call(_LEAVE, {})

    def close(self) -> None:
        _close([self])

    def raise_if_failed(self) -> None:
        """For the operator alone, since a reason may tell of the truth."""
        if self.scores and self.scores.status != "ok":
            raise BoxlabError(f"The episode failed. {self.scores.reason}")

    def _exchange(self, reply: Response) -> tuple[Any, Any]:
        while self._warnings:  # only now has the record begun
            self._record.warn(self._warnings.pop(0))
        with TURNS.waiting():
            self._owed.set_result(reply)
            name, arguments, self._owed = self._calls.get()
        if name is _LEAVE:
            raise BoxlabError("The outside agent left before the end.")
        return name, arguments

    def _play(self, budget: Budget) -> None:
        config = self.config
        reply = Response("The episode failed. Its record says why.", ok=False, is_over=True)
        try:
            with TURNS:
                services = Services(self._record, Shared(budget=budget, turns=TURNS))
                run_episode(config, self._record, services, agent=self.agent)
            scores = summarise(self._record.kept)
            if scores.status == "ok":
                news = self.agent.news()
                reply = news._replace(
                    text=f"{news.text}\nThe episode is over.".strip(), is_over=True
                )
        except BaseException as error:  # noqa: BLE001  (such as a full disk; no caller may hang)
            scores = EpisodeScores(config.env, config.agent, config.seed, "failed", str(error))
        with self._ending:
            self.scores = scores
        _OPEN.discard(self)
        self.ended.set_result(scores)
        self._owed.set_result(reply)
        while not self._calls.empty():
            self._calls.get()[2].set_result(self.call(None, None).result())


_OPEN: set[Session] = set()


@atexit.register
def close_all() -> None:
    """So that each record has its end, and no thread is inside JAX when Python exits."""
    _close(list(_OPEN))


def _close(sessions: Sequence[Session]) -> None:
    deadline = time.monotonic() + _PATIENCE
    for session in sessions:
        session.leave()
    for session in sessions:
        session.thread.join(max(0.0, deadline - time.monotonic()))


def _promise() -> Future[Response]:
    future: Future[Response] = Future()
    future.set_running_or_notify_cancel()  # so that a caller who stops waiting cannot cancel it
    return future


def goal_score(scores: EpisodeScores) -> float | None:
    """Higher is better: 1 or 0 for a law or a challenge, and else −z. None if it is ungraded."""
    if scores.solved is not None or scores.details.get("verdict") == "undecided":
        return float(bool(scores.solved))
    loss = scores.error if scores.z is None else scores.z
    return None if loss is None else -loss
