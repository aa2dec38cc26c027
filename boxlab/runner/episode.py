"""The episode loop. It alone enforces the budget, and it records each event as it happens."""

import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from boxlab.core.agent import FINISHED, Agent, Answers, Question
from boxlab.core.chat import Tool, ToolResult, checked_arguments
from boxlab.core.modelling import Progress, no_progress
from boxlab.core.reading import count_words, first_words
from boxlab.core.seeds import Seeds
from boxlab.core.space import Observation
from boxlab.errors import BoxlabError, InferenceWarning, InputError, Unsupported, unknown_name
from boxlab.files import plain
from boxlab.runner.assembly import make_agent, make_novice, make_task
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.folder import opening
from boxlab.runner.record import Record, RecordError
from boxlab.runner.services import GlobalStream, Services
from boxlab.runner.sources import files_read

_TYPES: dict[str, Any] = {
    "array": list,
    "boolean": bool,
    "integer": int,
    "number": int | float,
    "object": dict,
    "string": str,
}

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)

ATTEMPTS = 3  # at a valid design, before the experiment is lost


class EpisodeToolbox:
    def __init__(self, tools: Sequence[Tool], record: Record, services: Services) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._record, self._turns = record, services.shared.turns
        self._earlier = [e for e in services.earlier if e["event"] == "tool" and not e["replayed"]]
        self._used: Counter[str] = Counter()

    @property
    def tools(self) -> Sequence[Tool]:
        """Their `run` leads back here, so that no use goes past the quota or the record."""
        return [replace(tool, run=partial(self._run, name)) for name, tool in self._tools.items()]

    def left(self, name: str) -> int | None:
        quota = self._tools[name].quota
        return None if quota is None else quota - self._used[name]

    def use(self, name: str, arguments: object) -> ToolResult:
        replayed = False
        try:
            tool, given = self._checked(name, arguments)
            if replayed := bool(earlier := self._recall(tool, given)):
                result = ToolResult(earlier["value"], earlier["ok"])
            else:
                with self._turns.waiting() if tool.slow else nullcontext():
                    result = ToolResult(plain(tool.run(**given)), True)
        except InputError as error:
            result = ToolResult(str(error), False)
        self._used[name] += result.ok
        self._record.append(
            "tool", name=name, arguments=arguments, **result._asdict(), replayed=replayed
        )
        return result

    def _run(self, name: str, /, **arguments: Any) -> Any:
        return self.use(name, arguments).value

    def _checked(self, name: str, arguments: object) -> tuple[Tool, Mapping[str, Any]]:
        if name not in self._tools:
            raise unknown_name("tool", name, self._tools)
        tool = self._tools[name]
        if self.left(name) == 0:
            raise InputError(f"All {tool.quota} uses of {name} are spent.")
        given = checked_arguments(name, tool.parameters, arguments)
        for key, schema in tool.parameters.items():
            if not isinstance(given[key], _TYPES.get(str(schema.get("type")), object)):
                raise InputError(f"The argument {key} of {name} must be of type {schema['type']}.")
        return tool, given

    def _recall(self, tool: Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """An earlier attempt's result for the same call, once. Empty if there is none."""
        for place, event in enumerate(self._earlier if tool.slow else ()):
            if (event["name"], event["arguments"]) == (tool.name, plain(arguments)):
                return self._earlier.pop(place)
        return {}


@contextmanager
def routing_warnings() -> Iterator[None]:
    """Round a whole run, because the warning filters are shared by all its threads."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def route(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if issubclass(category, InferenceWarning) and (listen := _listener.get()):
                listen(str(message))
            else:
                show(message, category, *where)

        warnings.simplefilter("always", InferenceWarning)
        warnings.showwarning = route  # type: ignore[assignment]
        yield


@contextmanager
def warnings_to(listen: Callable[[str], None]) -> Iterator[None]:
    """Round one episode, in its own thread."""
    token = _listener.set(listen)
    try:
        yield
    finally:
        _listener.reset(token)


def run_episode(
    config: EpisodeConfig,
    record: Record,
    services: Services,
    progress: Progress = no_progress,
    agent: Agent | None = None,
) -> None:
    """Play one episode into `record`. Whatever goes wrong in it is recorded as its failure.

    `agent` plays in place of the one that the config names.
    """
    started = time.monotonic()
    record.append("start", **opening(config))
    ending: dict[str, Any] = {"status": "ok"}
    try:
        # The task borrows other streams for its own calls, so this one is the agent's.
        with warnings_to(record.warn), GlobalStream(Seeds.split(config.seed).agent):
            _Episode(config, record, services, progress, agent).play()
    except RecordError:
        raise
    except BoxlabError as error:
        ending = {"status": "failed", "reason": str(error)}
    except (Exception, SystemExit) as error:  # noqa: BLE001  (the other episodes must go on)
        reason = f"{type(error).__name__}: {error}"
        ending = {"status": "failed", "reason": reason, "traceback": traceback.format_exc()}
    if files := files_read(config):
        ending["files"] = files
    record.append("end", **ending, seconds=round(time.monotonic() - started, 3))


class _Episode:
    def __init__(
        self,
        config: EpisodeConfig,
        record: Record,
        services: Services,
        progress: Progress,
        agent: Agent | None,
    ) -> None:
        self.config, self.record, self.services, self.progress = config, record, services, progress
        self.task, self.agent = make_task(config, services), agent or make_agent(config, services)
        self.observations: list[Observation] = []
        self.has_finished = False

    def play(self) -> None:
        checkpoints = self.config.exp.num_experiments
        asked = self.task.questions(self.config.envs.num_evals)
        questions, truths = [question for question, _ in asked], [truth for _, truth in asked]
        briefing = self.task.briefing(checkpoints[-1], self.agent.model_informed)
        tools = self.task.tools()
        toolbox = EpisodeToolbox(tools, self.record, self.services) if tools else None
        self.agent.begin(replace(briefing, toolbox=toolbox, warn=self.record.warn))
        if self.config.exp.has_novice and not self.agent.can_explain():
            raise Unsupported("This agent cannot explain what it found, so give it exp=oed.")
        if self.config.envs.goal_name == "direct_discovery" and not self.config.exp.has_novice:
            self.record.warn(
                "This is the experimenter's own error. For a novice's, give exp=discovery."
            )
        is_informed = self.agent.model_informed or (
            self.config.exp.has_novice and make_novice(self.config, self.services).model_informed
        )
        metric = None if self.task.has_own_error() else briefing.metric
        norm_mu, norm_sigma = self.task.norm_factors() or (None, None)
        self.record.append(
            "briefing",
            text=briefing.text,
            model_informed=is_informed,
            metric=metric.name if metric else None,
            norm_mu=norm_mu,
            norm_sigma=norm_sigma,
            questions=[question.text for question in questions],
            truths=truths,
        )
        for step in range(checkpoints[-1] + 1):
            if step and not self.has_finished:
                self.progress(f"experiment {step} of {checkpoints[-1]}")
                self._experiment(step)
            if step in checkpoints:
                self.progress(f"answering after {step} of {checkpoints[-1]}")
                self._checkpoint(step, questions, truths)

    def _experiment(self, step: int) -> None:
        correction = None
        for _ in range(ATTEMPTS):
            proposal = self.agent.propose(tuple(self.observations), correction)
            if proposal is FINISHED:
                self.has_finished = True
                self.record.append("finished", step=step - 1)
                return
            if proposal is None:
                break
            result = design = self.task.validate(proposal)
            if not isinstance(design, str):
                scores = self.task.score_design(design, self.config.exp.regret)
                result = self.task.run(proposal, design)
            if isinstance(result, Observation):
                self.observations.append(result)
                self.record.append(
                    "experiment", step=step, design=design, outcome=result.report, **scores
                )
                return
            correction = result
            self.record.append("refused", step=step, proposal=proposal, correction=correction)
        self.record.append("lost", step=step, **self.task.score_nothing(self.config.exp.regret))

    def _checkpoint(self, step: int, questions: list[Question], truths: list[Any]) -> None:
        if self.config.exp.has_novice:
            agent, observations = self._briefed_novice(step), []
        else:
            agent, observations = self.agent, self.observations
        values: list[Any] = []
        notes: dict[str, Any] = {}
        while asked := tuple(self.task.next_questions(questions, tuple(values))):
            answers = agent.answer(tuple(observations), asked)
            if not isinstance(answers, Answers):
                answers = Answers(list(answers))
            if len(answers.values) != len(asked):
                raise InputError(
                    f"The agent gave {len(answers.values)} answers to {len(asked)} questions."
                )
            values += answers.values
            notes |= answers.notes
        scores = self.task.score_answers(values, truths)
        self.record.append("checkpoint", step=step, answers=values, notes=notes, **scores)

    def _briefed_novice(self, step: int) -> Agent:
        """A new agent that has the scientist's explanation, cut to the limit, and no results."""
        limit = self.config.envs.com_limit
        request = self.task.explanation_request(limit)
        whole = self.agent.explain(tuple(self.observations), request, limit)
        text, words = first_words(whole, limit), count_words(whole)
        self.record.append("explanation", step=step, text=text, words=words, limit=limit)
        if not 0 < words <= limit:
            fault = f"was cut to the limit of {limit} words" if words else "was empty"
            self.record.warn(f"The explanation {fault}.")
        novice = make_novice(self.config, self.services)
        briefing = self.task.novice_briefing(novice.model_informed)
        novice.begin(replace(briefing, explanation=text, warn=self.record.warn))
        return novice
