"""One episode's hidden law, the experiments on it, and a hypothesis against both.

Agents never get these objects.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.reading import count_of, quote, read_numbers
from boxlab.core.seeds import Seeds, subseed
from boxlab.core.space import Observation
from boxlab.errors import InputError, unknown_name
from boxlab.formulas import (
    Expression,
    ExpressionError,
    compare_forms,
    equivalent,
    evaluate,
    faults,
    fit_measures,
    parse,
)
from boxlab.formulas.arrays import is_computable
from boxlab.process.worker import CallError
from boxlab.suites.laws.counterfactual import LawFamily
from boxlab.suites.laws.problems import Problem
from boxlab.suites.laws.simulator import FAULTS, Simulator, Table, count_rows, rows_of, valid_points
from boxlab.suites.problem_files import Entry

if TYPE_CHECKING:
    from boxlab.suites.families.prior import FormPrior

NO_FORMULA = "no formula"  # the answer of an agent that would rather be asked for predictions
TEST = "test_hypothesis"
_HELD_OUT = 200  # points at most, in each of the two sets

Assessment = dict[str, Any]


class Level(NamedTuple):
    """What is shown. Units go with the descriptions."""

    statement: bool
    descriptions: bool
    names: bool

    @property
    def label(self) -> str:
        mix = "+".join(part for part, shown in self._asdict().items() if shown)
        return next((name for name, level in LEVELS.items() if level == self), mix)


LEVELS = {
    "L1": Level(True, True, True),
    "L2": Level(False, True, True),
    "L3": Level(False, False, True),
    "L4": Level(False, False, False),
}
_MODES = {"default": LEVELS["L1"], "no_context": LEVELS["L2"], "no_description": LEVELS["L3"]}
_MODES |= {f"{mode}_anonymous": level._replace(names=False) for mode, level in _MODES.items()}
_MODES["anonymous"] = _MODES["default_anonymous"]


def read_level(name: str) -> Level:
    if level := LEVELS.get("L" + name.upper().removeprefix("L")) or _MODES.get(name.lower()):
        return level
    raise unknown_name("level", name, LEVELS | _MODES)


@dataclass(frozen=True)
class Variable:
    name: str
    description: str = ""
    unit: str = ""
    low: float | None = None
    high: float | None = None
    whole: bool = False


@dataclass(frozen=True)
class View:
    statement: str
    variables: tuple[Variable, ...]
    output: Variable

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    def read(self, proposal: object) -> dict[str, float]:
        """A value for every variable, from a mapping, a list in their order, or text of either."""
        if isinstance(proposal, str) and proposal.lstrip().startswith("{"):
            try:
                proposal = json.loads(proposal)
            except (ValueError, RecursionError):
                raise InputError("The experiment is not valid JSON.") from None
        if not isinstance(proposal, Mapping):
            if len(numbers := read_numbers(proposal)) != len(self.names):
                wanted = count_of(len(self.names), "number")
                raise InputError(f"An experiment has {wanted}, not {len(numbers)}.")
            proposal = dict(zip(self.names, numbers, strict=True))
        for name in proposal:
            if name not in self.names:
                raise unknown_name("variable", name, self.names)
        if missing := [name for name in self.names if name not in proposal]:
            raise InputError(f"The experiment needs a value for {', '.join(missing)}.")
        return {each.name: _value(each, proposal[each.name]) for each in self.variables}


def _value(variable: Variable, given: object) -> float:
    try:
        is_number = isinstance(given, Real | str) and not isinstance(given, bool)
        value = float(given) if is_number else math.nan  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{variable.name} must be a finite number, not {quote(given)}.")
    low, high = variable.low, variable.high
    if low is not None and high is not None and not low <= value <= high:
        raise InputError(f"{variable.name} must be from {low:g} to {high:g}, not {value:.12g}.")
    if variable.whole and not value.is_integer():
        raise InputError(f"{variable.name} must be a whole number, not {value:.12g}.")
    return value


def view_of(problem: Problem, level: Level, seed: int) -> tuple[View, dict[str, str]]:
    """The view, and the real name behind each that it shows. Dummies are shuffled in."""

    def shown(name: str, description: str, alias: str) -> Variable:
        low, high = problem.ranges.get(name, (None, None))
        told = (description, problem.units.get(name, "")) if level.descriptions else ("", "")
        return Variable(name if level.names else alias, *told, low, high, name in problem.integers)

    names = sorted(problem.variables)
    order = [names[place] for place in np.random.default_rng(seed).permutation(len(names))]
    variables = tuple(
        shown(name, problem.variables[name], f"var_{place}")
        for place, name in enumerate(order, start=1)
    )
    ((output, description),) = problem.output_variable.items()
    statement = problem.content if level.statement else ""
    view = View(statement, variables, shown(output, description, "var_obs"))
    return view, dict(zip(view.names, order, strict=True))


@dataclass(frozen=True)
class LawSetup:
    entry: Entry[Problem]
    seed: int
    level: Level
    test_quota: int = 2
    noise: float = 0.0
    counterfactual: bool = False
    constant_tolerance: float = 0.05
    prior: "FormPrior | None" = None  # from which the problem was drawn


class Bench:
    """`truth` and the tables of points are in the real names, and designs in the shown ones."""

    def __init__(self, setup: LawSetup) -> None:
        if setup.entry.problem is None:
            raise InputError(setup.entry.fault)
        self.setup, self.problem = setup, setup.entry.problem
        seeds, path = Seeds.split(setup.seed), ascii(self.problem.id).encode()
        self.view, self.real_names = view_of(
            self.problem, setup.level, subseed(seeds.world, 0, *path)
        )
        self._noise = np.random.default_rng(subseed(seeds.noise, *path))
        self.simulator = Simulator(self.problem)
        try:
            points = valid_points(self.simulator, subseed(seeds.questions, *path))
        except CallError as error:
            raise InputError(f"The code of problem {self.problem.id} cannot run. {error}") from None
        self.truth, self.family = self.problem.law, None
        if setup.counterfactual:
            usual = points.usual
            powered = [n for n, x in usual.items() if (x > 0).all() and (x != x.round()).any()]
            self.family = LawFamily(self.truth, powered)
            rng = np.random.default_rng(subseed(seeds.world, 1, *path))
            self.truth = self.family.member(rng.standard_normal(self.family.size))
        self.grading = self._defined(points.grading)
        self.usual = rows_of(self._defined(points.usual), slice(_HELD_OUT))
        self.beyond = rows_of(self._defined(points.beyond), slice(_HELD_OUT))
        if not count_rows(self.usual):
            raise InputError("The law drawn at this seed has no valid input. Try another seed.")

    def table(self, *designs: Mapping[str, float]) -> Table:
        return {
            real: np.array([design[shown] for design in designs], float)
            for shown, real in self.real_names.items()
        }

    def exact(self, design: Mapping[str, float]) -> float | str:
        """The noise-free outcome, or a sentence that is the same for every problem."""
        row = self.table(design)
        try:
            (value,), (fault,) = self.simulator(row)
        except CallError:
            return "The simulator gave no result."
        if self.family and not fault:
            (value,), (fault,) = evaluate(self.truth, row), faults(self.truth, row)
        return FAULTS[fault] if fault else float(value)

    def measure(self, design: Mapping[str, float]) -> float | str:
        factor = float(np.exp(self.setup.noise * self._noise.standard_normal()))
        if isinstance(value := self.exact(design), str):
            return value
        return value * factor if np.isfinite(value * factor) else FAULTS["infinite"]

    def _defined(self, table: Table) -> Table:
        return rows_of(table, np.isfinite(evaluate(self.truth, table)))


def read_hypothesis(bench: Bench, text: str) -> Expression:
    """In the real names. An error speaks of the shown ones only."""
    hypothesis = parse(text, bench.view.names)
    if not is_computable(hypothesis):
        raise ExpressionError("Write the formula in closed form, without sums or integrals.")
    return hypothesis.rename(bench.real_names)


def verdict_on(bench: Bench, hypothesis: Expression) -> Assessment:
    tolerance = bench.setup.constant_tolerance if bench.setup.noise else None
    return compare_with_truth(
        bench.truth, hypothesis, bench.grading, tolerance, bool(bench.setup.prior)
    )


def compare_with_truth(
    truth: Expression,
    hypothesis: Expression,
    points: Table,
    tolerance: float | None,
    is_drawn: bool = False,
) -> Assessment:
    """With a `tolerance` for its constants, the form is graded apart from them.

    If the truth `is_drawn`, its own constants count, however the hypothesis is written.
    `reason`, `counterexample` and `constants` tell of the truth, so they are not for agents.
    """
    if tolerance is None:
        result = equivalent(truth, hypothesis, points=points)
        return {key: getattr(result, key) for key in ("verdict", "reason", "counterexample")}
    form = compare_forms(truth, hypothesis, points=points)
    if is_drawn and form.verdict == "equivalent":
        own = compare_forms(hypothesis, truth, points=points)
        form = own if own.verdict == "equivalent" else form
    worst = form.worst_error
    is_off = worst is not None and worst > tolerance
    return {
        "verdict": "different" if is_off else form.verdict,
        "reason": f"The form is right, but a constant is {worst:.1%} off."
        if is_off
        else form.reason,
        "structure": form.verdict,
        "constant_error": worst,
        "constants": [asdict(constant) for constant in form.constants],
    }


def fit_to(bench: Bench, hypothesis: Expression, observations: Sequence[Observation]) -> Assessment:
    """On the agent's own valid experiments, so it may be shown to it."""
    valid = [observation for observation in observations if observation.outcome]
    table = bench.table(*(observation.design for observation in valid))
    fit = fit_measures([each.outcome[0] for each in valid], evaluate(hypothesis, table))
    counts = Counter(filter(None, faults(hypothesis, table).tolist()))
    said = [f"The formula is {kind} at {n} of {len(valid)} points." for kind, n in counts.items()]
    return {"fit": asdict(fit)} | ({"message": " ".join(said)} if said else {})


def held_out_error(bench: Bench, table: Table, predicted: Floats) -> Assessment | None:
    """Against the noise-free law. A prediction that fails has an infinite relative error."""
    if not count_rows(table):
        return None
    truth = evaluate(bench.truth, table)
    median = float(np.median(relative_errors(truth, predicted)))
    typical = {"median_relative_error": median if np.isfinite(median) else None}
    return asdict(fit_measures(truth, predicted)) | typical


def relative_errors(truth: Floats, predicted: Floats) -> Floats:
    with np.errstate(all="ignore"):
        errors = np.where(predicted == truth, 0, np.abs(predicted / truth - 1))
    return np.where(np.isnan(errors), np.inf, errors)


def difficulty(bench: Bench) -> Assessment:
    problem, used = bench.problem, len(bench.truth.symbols)
    return {
        "variables": used,
        "dummies": len(problem.variables) - used,
        "size": bench.truth.size,
        "depth": bench.truth.depth,
        "answer_length": len(problem.answer),
        "solution_length": len(problem.solution),
    }
