"""Agents that look for differential equations, and know no prior."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, validate_call

from boxlab import Briefing, Column
from boxlab.core.agent import Answers, Question, Workload
from boxlab.core.chat import Chat
from boxlab.core.courses import Courses, Run, steady
from boxlab.core.data import Dataset, Floats
from boxlab.core.seeds import subseed
from boxlab.core.settings import build
from boxlab.core.space import Design, Observation
from boxlab.design.eig.courses import CourseGains
from boxlab.design.search import search
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.formulas import Expression, parse
from boxlab.formulas.pulses import TIME
from boxlab.model.spaces import Box, Real
from boxlab.suites.systems.bench import write_system
from boxlab.suites.systems.solving import solve

from ..apprentice.dynamics.modeller import Dynamics
from ..apprentice.dynamics.smoothing import Smooth
from ..scientist import notes_on
from ..symbolic.operon import Operon
from ..symbolic.pysr import PySR
from ..symbolic.regression import SymbolicRegression
from .sampling import RandomStarts

CANDIDATES = 48  # starts, half of them on the faces of the box
SIZES = (np.inf, 24, 18, 14, 11, 8, 5, 3)  # in nodes, of the formulas that a baseline's paths try


def courses_of(briefing: Briefing, observations: Sequence[Observation]) -> Courses:
    """The runs that gave readings."""
    states = tuple(Column(column.name) for column in briefing.inputs)
    times = np.array(briefing.facts["times"])
    runs = tuple(
        _run(str(number), times, np.array(seen.inputs), np.reshape(seen.outcome, (len(times), -1)))
        for number, seen in enumerate(observations, start=1)
        if seen.outcome
    )
    starts = {column.name: "start" for column in states}
    return Courses(states, (), Column(TIME, role="time"), runs, (), starts, briefing.text)


def _run(label: str, times: Floats, start: Floats, values: Floats | None = None) -> Run:
    unread = np.full((len(times), len(start)), np.nan)
    return Run(label, times, unread if values is None else values, steady(0.0), start)


class SystemApprentice(RandomStarts):
    """The Apprentice's search for systems, with each start chosen by EIG under those it has."""

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        designer: Literal["pool", "random"] = "pool",
        proposer: Literal["grammar", "llm"] = "grammar",
        rounds: int = 2,
        seconds: PositiveFloat | None = None,
        chat: Chat | None = None,
    ) -> None:
        self._chooses, self._rough_modeller = designer == "pool", Dynamics()
        self._modeller = Dynamics(proposer=proposer, rounds=rounds, chat=chat, seconds=seconds)
        calls = self._modeller.calls_per_fit
        self.workload = Workload(per_fit=calls) if calls else None

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._models: list[FittedSystem] = []

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        courses, seed = courses_of(self.briefing, observations), self.briefing.seed
        # After a run that blew up, the same systems would ask for the same start again.
        if not (self._chooses and courses.runs and observations[-1].outcome):
            return super().propose(observations, correction)
        self._models = self._rough_modeller.update(self._models, courses, seed, rough=True)
        if not (shared := [model for model in self._models if not model.system.varied]):
            return super().propose(observations, correction)
        gains, times = CourseGains(shared, np.ones(len(self.low), bool)), courses.runs[0].times

        def score(designs: Sequence[Design], rough: bool) -> Floats:
            runs = (_run("new", times, np.atleast_1d(design)) for design in designs)
            return np.nan_to_num([gains.linearised([run]) for run in runs])

        ranges = zip(courses.states, self.low, self.high, strict=True)
        space = Box(**{column.name: Real(low, high) for column, low, high in ranges})
        rng = np.random.default_rng(seed := subseed(seed, len(observations)))
        points = rng.random((CANDIDATES, space.dim))
        points[::2] = np.clip(2 * points[::2] - 0.5, 0, 1)
        best, *_ = search(space, score, (), 1, seed, list(map(space.from_unit, points)))
        return list(space.inputs(best))

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        if not (courses := courses_of(self.briefing, observations)).runs:
            return Answers([None])
        models = self._modeller.fit(courses, self.briefing.seed)
        return Answers([write_system(models[0].equations)], notes_on(models))


def random_starts() -> SystemApprentice:
    """Random starts, and the Apprentice's way of answering, for a system that has no prior."""
    return SystemApprentice("random")


class RateSearch(RandomStarts):
    """Symbolic regression of each state's smoothed derivative on the smoothed states.

    The curves' errors are smooth too, and a long formula fits them. So the paths choose its size.
    """

    def __init__(self, modeller: SymbolicRegression) -> None:
        self._modeller = modeller

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._modeller.check(briefing.inputs, briefing.outcomes)

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        if not (courses := courses_of(self.briefing, observations)).runs:
            return Answers([None])
        # The start is a point of the curve too.
        runs = [
            _run(run.label, np.r_[0, run.times], run.start, np.vstack([run.start, run.values]))
            for run in courses.runs
        ]
        smooth, times = Smooth.of(courses.with_runs(runs)), courses.runs[0].times
        x, slopes = (
            np.concatenate([smooth.at(place, times, order) for place in range(len(runs))])
            for order in (0, 1)
        )
        rates = tuple(Column(f"rate of {column.name}") for column in courses.states)
        data = Dataset(courses.states, rates, x, slopes)
        details = self._modeller.fit(data, self.briefing.seed)[0].details
        names = [column.name for column in courses.states]
        features = {name: parse(text, names) for name, text in details["variables"].items()}
        fronts = [
            [parse(entry["formula"]).substitute(features) for entry in each["front"] or [each]]
            for each in details["outcomes"]
        ]
        systems = {
            write_system(system := dict(zip(names, _within(fronts, size), strict=True))): system
            for size in SIZES
        }
        answer = min(systems, key=lambda text: _bic(systems[text], courses))
        return Answers([answer], {"model": {"summary": answer, "details": dict(details)}})


def _within(fronts: Sequence[Sequence[Expression]], size: float) -> Iterator[Expression]:
    """Each state's best formula of at most this size, or else its smallest."""
    for front in fronts:
        yield min(front, key=lambda formula: max(formula.size, size))


def _bic(rates: Mapping[str, Expression], courses: Courses) -> float:
    paths = np.concatenate([solve(rates, run.start, run.times) for run in courses.runs])
    with np.errstate(all="ignore"):
        fit = len(paths) * np.log(np.square(paths - courses.values).mean(axis=0)).sum()
    constants = sum(node.op == "decimal" for rate in rates.values() for node in rate.walk())
    return float(np.nan_to_num(fit, nan=np.inf) + constants * np.log(paths.size))


def _search(library: Any, options: dict[str, Any]) -> RateSearch:
    defaults = {"functions": ["sin", "cos", "exp", "log"]}
    return RateSearch(build(library, defaults | options, library.name))


@validate_call
def operon(designer: Literal["random"] = "random", **options: Any) -> Any:
    """Operon on the derivatives along random runs. For systems, `agents=operon` means this."""
    return _search(Operon, options)


@validate_call
def pysr(designer: Literal["random"] = "random", **options: Any) -> Any:
    """PySR on the derivatives along random runs. For systems, `agents=pysr` means this."""
    return _search(PySR, options)
