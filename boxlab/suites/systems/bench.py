"""One episode's hidden system, the runs of it, and a hypothesis against both.

Agents never get these objects.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.reading import quote
from boxlab.core.seeds import Seeds, subseed
from boxlab.errors import InputError
from boxlab.formulas import Expression, parse
from boxlab.formulas.arrays import is_computable
from boxlab.formulas.pulses import TIME
from boxlab.suites.laws.bench import Assessment, Level, Variable, View, compare_with_truth
from boxlab.suites.systems.solving import MOST_STEPS, solve, solve_finely, solve_or_refuse

if TYPE_CHECKING:
    from boxlab.suites.families.prior import FormPrior

HORIZON, POINTS = 10.0, 512  # of the paths that are predicted, as in ODEBench
FRESH_STARTS, GOOD_R2 = 10, 0.9
_GRADING_POINTS = 200
_RATE = re.compile(
    r"\s*(?:(\w+)\s*['\u2032\u2019]|d\s*\(?\s*(\w+)\s*\)?\s*/\s*dt)\s*=(.*)", re.DOTALL
)


@dataclass(frozen=True, eq=False)
class Problem:
    id: str
    rates: Mapping[str, Expression]  # by state
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of the starts
    starts: Sequence[Sequence[float]] = ()  # whose paths give the ranges, if there are none
    descriptions: Mapping[str, str] = field(default_factory=dict)
    statement: str = ""
    topic: str = ""


@dataclass(frozen=True)
class SystemSetup:
    """With a `prior`, the noise is in the states' unit. Without one it is relative."""

    problem: Problem | str  # or why it cannot be run
    seed: int
    level: Level
    noise: float
    duration: float
    readings: int
    test_quota: int
    constant_tolerance: float
    prior: "FormPrior | None" = None  # from which the problem was drawn


class SystemBench:
    """Its states are in the order in which they are shown, under their real names."""

    def __init__(self, setup: SystemSetup) -> None:
        if isinstance(problem := setup.problem, str):
            raise InputError(problem)
        self.setup, self.problem, level = setup, problem, setup.level
        seeds, path = Seeds.split(setup.seed), ascii(problem.id).encode()
        states, ranges = list(problem.rates), problem.ranges or _ranges_reached(problem)
        if not level.names:
            order = np.random.default_rng(subseed(seeds.world, 0, *path)).permutation(len(states))
            states = [states[place] for place in order]
        shown = states if level.names else [f"var_{place + 1}" for place in range(len(states))]
        self.real_names = dict(zip(shown, states, strict=True))
        self.truth = {state: problem.rates[state] for state in states}
        told = problem.descriptions if level.descriptions else {}
        variables = tuple(
            Variable(name, told.get(state, ""), "", *ranges[state])
            for name, state in self.real_names.items()
        )
        self.view = View(problem.statement if level.statement else "", variables, Variable(TIME))
        times = setup.duration * np.arange(1, setup.readings + 1) / setup.readings
        self.times = np.array([float(f"{time:.6g}") for time in times])
        self._ranges, self._seed = ranges, subseed(seeds.questions, *path)
        self._noise = np.random.default_rng(subseed(seeds.noise, *path))

    def measure(self, start: Sequence[float]) -> Floats:
        """Shaped (times, states), and NaN from where the path blows up."""
        solver = solve if self.setup.prior else solve_finely
        path = solver(self.truth, np.array(start, float), self.times)
        # Drawn in the problem's own order, so that the level changes nothing but what is shown.
        errors = self._in_shown_order(self._noise.standard_normal(path.shape))
        return path + self.setup.noise * errors * (1 if self.setup.prior else path)

    @cached_property
    def fresh(self) -> list[tuple[Floats, Floats]]:
        """Starts within the ranges, each with its path. Those that blow up are passed over."""
        found = []
        for start in self._starts(10 * FRESH_STARTS):
            if np.isfinite(path := solve(self.truth, start, _horizon())).all():
                found.append((start, path))
            if len(found) == FRESH_STARTS:
                break
        return found

    @cached_property
    def grading(self) -> dict[str, Floats]:
        times = np.random.default_rng(self._seed).permutation(_horizon()[1:])[:_GRADING_POINTS]
        return dict(zip(self.truth, self._starts(_GRADING_POINTS).T, strict=True)) | {TIME: times}

    def _starts(self, count: int) -> Floats:
        low, high = np.transpose([self._ranges[state] for state in self.problem.rates])
        drawn = np.random.default_rng(self._seed).uniform(low, high, (count, len(low)))
        return self._in_shown_order(drawn)

    def _in_shown_order(self, columns: Floats) -> Floats:
        return columns[:, [list(self.problem.rates).index(state) for state in self.truth]]


def _horizon() -> Floats:
    return np.linspace(0, HORIZON, POINTS)


def _ranges_reached(problem: Problem) -> dict[str, tuple[float, float]]:
    """As far from 0 as the problem's own paths go, and positive where they are."""
    starts = map(np.array, problem.starts)
    paths = np.concatenate([solve_or_refuse(problem.rates, start, _horizon()) for start in starts])
    if not np.isfinite(paths).all():
        raise InputError(
            f"System {problem.id} blows up or is undefined from one of its own starts, or needs "
            f"over {MOST_STEPS:,} steps to reach t = {HORIZON:g}. If so, rescale its time."
        )
    ranges = {}
    for state, path in zip(problem.rates, paths.T, strict=True):
        top = float(np.abs(path).max()) or 1.0
        unit = 10 ** (np.floor(np.log10(top)) - 1)
        top = float(f"{np.floor(top / unit + 1e-6) * unit:.2g}")  # down, to stay in its domain
        ranges[state] = (float(f"{top / 50:.2g}") if path.min() >= -1e-6 * top else -top), top
    return ranges


def write_system(rates: Mapping[str, object]) -> str:
    return "; ".join(f"{state}' = {rate}" for state, rate in rates.items())


def read_system(text: str, names: Sequence[str]) -> dict[str, Expression]:
    """Each state's rate, in the order of `names`, from text such as `x' = -y; y' = x`."""
    rates = {}
    for equation in filter(str.strip, re.split(r"[;\n]", text)):
        if not (sides := _RATE.fullmatch(equation)):
            raise InputError(
                f"Cannot read {quote(equation.strip())} as a rate. Write each as "
                f"{names[0]}' = FORMULA, with ; between them."
            )
        if (state := sides[1] or sides[2]) in rates or state not in names:
            why = "twice" if state in rates else f"but the states are {', '.join(names)}"
            raise InputError(f"There is a rate of {quote(state)}, {why}.")
        rates[state] = parse(sides[3], [*names, TIME])
        if not is_computable(rates[state]):
            raise InputError("Write each rate in closed form, without sums or integrals.")
    if missing := [name for name in names if name not in rates]:
        raise InputError(f"The system needs a rate for {', '.join(missing)}.")
    return {name: rates[name] for name in names}


def read_hypothesis(bench: SystemBench, text: str) -> dict[str, Expression]:
    """In the real names. An error speaks of the shown ones only."""
    real, rates = bench.real_names, read_system(text, bench.view.names)
    return {real[state]: rate.rename(real) for state, rate in rates.items()}


def verdict_on(bench: SystemBench, hypothesis: Mapping[str, Expression]) -> Assessment:
    """A system is right if every rate is. `rates` tells of the truth, so it is not for agents."""
    tolerance = bench.setup.constant_tolerance if bench.setup.noise else None
    rates = {
        state: compare_with_truth(truth, hypothesis[state], bench.grading, tolerance)
        for state, truth in bench.truth.items()
    }
    order = ("different", "undecided", "equivalent").index
    worst = min(rates, key=lambda state: order(rates[state]["verdict"]))
    found = {"verdict": rates[worst]["verdict"], "reason": rates[worst]["reason"], "rates": rates}
    if found["verdict"] != "equivalent":
        found["reason"] = f"{worst}': {found['reason']}"
    if tolerance is not None:
        found["structure"] = min((each["structure"] for each in rates.values()), key=order)
    return found


def r_squared(truth: Floats, path: Floats) -> float | None:
    """Weighted by the states' variances. None if the path blows up."""
    with np.errstate(all="ignore"):
        spread = max(truth.var(axis=0).sum(), 1e-12 * np.square(truth).mean(), 1e-300)
        found = 1 - np.square(path - truth).sum() / len(truth) / spread
    return float(found) if np.isfinite(found) else None


def prediction(bench: SystemBench, hypothesis: Mapping[str, Expression]) -> Assessment:
    """Each fresh start's R², the share that pass, and the mean of their relative errors.

    That error is the RMSE over the path's spread. It is cut at 1, or one path would rule the mean.
    """
    found = [r_squared(path, solve(hypothesis, start, _horizon())) for start, path in bench.fresh]
    if not found:
        return {"r2": found, "passed": None, "error": None}
    fits = np.array([max(each or 0.0, 0.0) for each in found])
    return {
        "r2": found,
        "passed": float(np.mean(fits > GOOD_R2)),
        "error": float(np.sqrt(1 - fits).mean()),
    }
