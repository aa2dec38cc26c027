"""Runs answers in the sandbox, and compares what they return with the truth outside it."""

import ast
import os
import random
import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from boxlab.core.modelling import Progress, no_progress
from boxlab.errors import InputError
from boxlab.process.sandbox import Limits, Sandbox, require_confinement, run_code
from boxlab.process.worker import CallError, Outcome
from boxlab.suites.challenges.comparing import Comparison, Difference, Returned, misfit
from boxlab.suites.challenges.problems import Problem
from boxlab.suites.challenges.source import (
    answer_function,
    check_fit,
    code_in,
    declared_shape,
    parameters,
)

SECONDS = 30.0
MEMORY_MB = 2048

_RUNNER = Path(__file__).with_name("runner.py")
_EXPORT = _RUNNER.parents[2] / "formulas" / "export.py"
_MOST_AT_ONCE = 8
_MOST_FAILURES = 10  # that a grade lists
_TRIALS = 8


@dataclass(frozen=True)
class Grade:
    """`solved` is None where there is no truth, whatever the answer does."""

    problem_id: str
    verdict: str
    solved: bool | None
    detail: str = ""
    failed_parts: tuple[str, ...] = ()

    @property
    def is_faulty(self) -> bool:
        """Whether the answer is missing, does not run, or does not fit its template."""
        return self.verdict not in ("correct", "wrong", "undecided", "ungraded")


def grade_answers(answers: Sequence[tuple[Problem, str | None]], **options: Any) -> list[Grade]:
    return list(each_grade(answers, **options))


def each_grade(
    answers: Sequence[tuple[Problem, str | None]],
    *,
    seconds: float = SECONDS,
    memory_mb: int = MEMORY_MB,
    strict: bool = False,
    progress: Progress = no_progress,
) -> Iterator[Grade]:
    """A grade for each problem with its reply or code, which is None if there is none.

    `strict` only checks answers, as for a grader elsewhere: it uses no truth, and the code gets
    no import or symbol from the template.
    """
    require_confinement()
    limits = Limits(seconds=seconds, memory_mb=memory_mb, reply_bytes=8_000_000)
    jobs: list[tuple[_Job, Future[Outcome | None]]] = []
    with _Truths(seconds, memory_mb) as truths:
        for problem, reply in answers:
            progress(f"Preparing {len(jobs) + 1} of {len(answers)}")
            job = _Job(problem, reply, None if strict else truths.of(problem), strict)
            jobs.append((job, Future()))
    waiting = deque(jobs)

    def work() -> None:
        with suppress(IndexError):  # none is left
            while True:
                job, outcome = waiting.popleft()
                try:
                    outcome.set_result(job.run(limits))
                except BaseException as error:  # noqa: BLE001  (the caller raises it)
                    outcome.set_exception(error)

    try:
        # Daemons, since an executor's threads would hold up the exit after Ctrl-C.
        for _ in range(min(usable_cores(), _MOST_AT_ONCE)):
            threading.Thread(target=work, daemon=True).start()
        for count, (job, outcome) in enumerate(jobs, start=1):
            progress(f"Checking {count} of {len(jobs)}")
            yield job.grade(outcome.result(), seconds)
    finally:
        waiting.clear()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Truths(Sandbox):
    """References share one worker, in which no answer ever runs."""

    def __init__(self, seconds: float, memory_mb: int) -> None:
        # A short limit on answers is not meant for the references.
        limits = Limits(seconds=max(seconds, SECONDS), memory_mb=max(memory_mb, MEMORY_MB))
        super().__init__("reference", _RUNNER, limits=limits)
        self._known: dict[str, Returned | str] = {}

    def of(self, problem: Problem) -> Returned | str | None:
        """Text says why its reference gives no truth."""
        if problem.reference is None:
            return None
        if (key := problem.digest()) not in self._known:
            self._known[key] = self._compute(problem, problem.reference)
        return self._known[key]

    def _compute(self, problem: Problem, reference: str) -> Returned | str:
        request = _request(problem, reference) | {"test_cases": problem.test_cases}
        try:
            truth = Returned.model_validate(self.call(request))
        except CallError as error:
            return f"Its own answer code fails ({error.verdict}). {error.outcome.detail}"
        except ValidationError:
            return "Its own answer code returns something that cannot be read."
        if truth.needs:
            return f"It needs test cases that give {', '.join(truth.needs)}."
        if not all(value.is_comparable for value in truth.values):
            return "Its own answer code returns None, NaN or an object that cannot be compared."
        return truth


class _Job:
    """Only `run` is for other threads."""

    def __init__(
        self, problem: Problem, reply: str | None, truth: Returned | str | None, strict: bool
    ) -> None:
        self._problem, self._shape = problem, declared_shape(problem.template)
        self._truth = truth if isinstance(truth, Returned) else None
        self._why_ungraded = truth if isinstance(truth, str) else ""
        self._request: dict[str, Any] = {}
        self._fault = "missing", "There is no answer."
        if (code := code_in(reply or "")) is None:
            if reply and reply.strip():
                self._fault = "missing", "The reply holds no code."
            return
        try:
            check_fit(code, problem.template)
        except InputError as error:
            self._fault = "template", str(error)
            return
        self._request = _request(problem, code) | {"alone": strict}
        if self._truth:
            self._request["cases"] = self._truth.cases
        else:
            self._request["trials"] = _trials(problem.template)

    def run(self, limits: Limits) -> Outcome | None:
        if not self._request:
            return None
        script = f"{_source(_RUNNER)}\nresult = handle(request)"
        return run_code(script, limits, inputs={"request": self._request})

    def grade(self, outcome: Outcome | None, seconds: float) -> Grade:
        if outcome is None:
            return self._grade(*self._fault)
        if not outcome.ok:
            return self._grade(outcome.verdict, outcome.detail)
        try:
            returned = Returned.model_validate(outcome.result)
        except ValidationError:
            returned = Returned()
        if len(returned.values) != (len(self._truth.values) if self._truth else 1):
            return self._grade("protocol", "It ended early, or returned what cannot be read.")
        whole = self._shape.name or "answer"
        if self._truth is None:
            if fault := misfit(returned.values[0], self._shape, returned.symbols, whole):
                return self._grade("template", ": ".join(fault), fault[:1])
            return self._grade("ungraded", self._why_ungraded)
        found = list(islice(self._differences(self._truth, returned, whole, seconds), 1000))
        if not found:
            return self._grade("correct", "")
        certain = [difference for difference in found if difference.is_certain]
        first, *_ = shown = (certain or found)[:_MOST_FAILURES]
        parts = tuple(dict.fromkeys(difference.part for difference in shown))
        verdict = "wrong" if certain else "undecided"
        return self._grade(verdict, f"{first.part}: {first.reason}", parts)

    def _differences(
        self, truth: Returned, answer: Returned, whole: str, seconds: float
    ) -> Iterator[Difference]:
        comparison = Comparison(self._problem, truth.domain, max(seconds, SECONDS))
        for case, pair in enumerate(zip(truth.values, answer.values, strict=True)):
            where = f" at {truth.labels[case][:200]}" if truth.labels else ""
            for difference in comparison.differences(*pair, self._shape, whole):
                yield difference._replace(part=difference.part + where)

    def _grade(self, verdict: str, detail: str, parts: tuple[str, ...] = ()) -> Grade:
        solved = verdict == "correct" if self._truth else None
        return Grade(self._problem.problem_id, verdict, solved, detail[:1000], parts)


def _request(problem: Problem, code: str) -> dict[str, Any]:
    return {"export": _source(_EXPORT), "template": problem.template, "code": code}


@cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _trials(template: str) -> list[dict[str, float]]:
    """Made-up inputs, only to see that a function runs where there are no test cases."""
    function, generator = answer_function(template), random.Random(0)
    described = ast.get_docstring(function) or ""

    def draw(name: str) -> float:
        is_whole = re.search(rf"\b{name}\b[\w, ]*:\s*int", described)
        return generator.randint(1, 4) if is_whole else generator.uniform(0.2, 3.0)

    return [{name: draw(name) for name in parameters(function)} for _ in range(_TRIALS)]
