"""Everything that the symbolic regressors share. A library supplies only the search."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy

from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel, Modeller, Progress, no_progress
from boxlab.errors import BoxlabError, InputError, Unsupported, unknown_name

from .algebra import (
    FUNCTIONS,
    Formula,
    FormulaError,
    constants,
    digits_needed,
    evaluate,
    exponential,
    label,
    parse,
    rescaled,
    show,
    size,
    variable,
)
from .losses import Attempt, Loss, attempts, has_one_sign, logarithms, spans_decades
from .selection import Candidate, Judge, power_laws

MOST_INDICATORS = 20

DEFAULT_FUNCTIONS = ("sqrt", "exp", "log")
ERRORS = ("auto", "absolute", "relative")
FEWEST_ROWS = 3  # almost any formula passes through two points
SEARCH_ROWS = 256
FIT_ROWS = 5000
BUSIEST = 10  # seconds on the clock for each of CPU time, beyond which a search has hung
_ENDLESS = 10**6


@dataclass(frozen=True)
class Feature:
    """A variable of the formulas: an input minus `origin`, or the indicator of one level."""

    label: str
    column: int
    origin: float = 0.0
    level: int | None = None

    def values(self, x: Floats) -> Floats:
        if self.level is None:
            return x[:, self.column] - self.origin
        return np.asarray(x[:, self.column] == self.level, dtype=np.float64)


def choose_features(inputs: Sequence[Column], x: Floats) -> list[Feature]:
    """The features of the columns that vary: a constant one could only stand in for a number.

    A group has none, since a formula is meant to hold for the next subject too.
    """
    features = []
    for index, column in enumerate(inputs):
        seen, counts = np.unique(x[:, index], return_counts=True)
        if len(seen) < 2 or column.role == "group":
            continue
        name = label(column.name)
        if column.kind == "category":
            commonest = np.sort(seen[np.argsort(-counts, kind="stable")[:MOST_INDICATORS]])
            for level in map(int, commonest[1:] if len(seen) == 2 else commonest):
                level_name = label(column.levels[level])
                features.append(Feature(f"[{name} = {level_name}]", index, level=level))
        elif origin := origin_of(x[:, index]):
            sign = "-" if origin > 0 else "+"
            features.append(Feature(f"({name} {sign} {abs(origin):.15g})", index, origin))
        else:
            features.append(Feature(name, index))
    return features


def feature_matrix(features: Sequence[Feature], x: Floats) -> Floats:
    columns = [feature.values(x) for feature in features]
    return np.column_stack(columns) if columns else np.empty((len(x), 0))


def origin_of(values: Floats) -> float:
    """0, or a round number near values that differ only in their late digits, such as years."""
    low, spread = float(values.min()), float(np.ptp(values))
    if spread == 0 or abs(low) < 50 * spread:
        return 0.0
    step = 10.0 ** math.floor(math.log10(spread))
    return float(f"{(math.ceil(low / step) - 1) * step:.15g}")


def unit_of(values: Floats) -> float:
    """1, or the power of ten that brings very large or small values between 1 and 10.

    Both libraries draw their first constants near 1, and search in single precision.
    """
    sizes = np.abs(values)
    typical = float(np.median(sizes) if spans_decades(values) else sizes.mean())
    if typical < 1e-300 or 0.1 <= typical < 10 or np.isin(values, (0, 1)).all():
        return 1.0
    return 10.0 ** math.floor(math.log10(typical))


def probe_rows(inputs: Sequence[Column], x: Floats, rng: np.random.Generator) -> Floats:
    """Inputs spread evenly over where predictions will be asked for."""
    rows = 512
    probes = x[rng.integers(len(x), size=rows)]
    for index, column in enumerate(inputs):
        if column.kind in ("real", "count"):
            low = x[:, index].min() if column.low is None else column.low
            high = x[:, index].max() if column.high is None else column.high
            shares = (rng.permutation(rows) + 0.5) / rows
            grid = low + (high - low) * shares
            if spans_decades(np.array([low, high])):  # an even grid would skip the small values
                grid[::2] = low * (high / low) ** shares[::2]
            probes[:, index] = grid.round() if column.kind == "count" else grid
    return probes


def limits_of(outcome: Column) -> tuple[float, float]:
    """The outcome's hard limits, stated or implied by its kind."""
    implied = {"count": (0.0, math.inf), "binary": (0.0, 1.0)}
    low, high = implied.get(outcome.kind, (-math.inf, math.inf))
    return (
        low if outcome.low is None else outcome.low,
        high if outcome.high is None else outcome.high,
    )


@dataclass(frozen=True)
class Equation:
    """An outcome's formula, and the value that stands in wherever the formula is undefined."""

    outcome: Column
    formula: Formula
    fallback: float
    front: Sequence[Mapping[str, Any]] = field(default_factory=list)

    def predict(self, features: Floats) -> Floats:
        values = evaluate(self.formula, features)
        low, high = limits_of(self.outcome)
        values = np.clip(values, low, high)  # first, so that an overflow lands on its limit
        return np.where(np.isfinite(values), values, np.clip(self.fallback, low, high))


class FormulaModel(FittedModel):
    """Point predictions from formulas. It has no likelihood."""

    def __init__(
        self,
        equations: Sequence[Equation],
        features: Sequence[Feature],
        x: Floats,
        details: Mapping[str, Any],
        cautions: Sequence[str],
    ) -> None:
        self._equations, self._features = equations, features
        labels, rows = [feature.label for feature in features], feature_matrix(features, x)
        lines = [
            f"{label(each.outcome.name)} = "
            + show(each.formula, labels, digits_needed(each.formula, rows))
            for each in equations
        ]
        self.summary = "; ".join(lines)
        self.source = "\n".join(lines)
        self.cautions = tuple(cautions)
        self.details = {
            **details,
            "variables": {f"x{index}": text for index, text in enumerate(labels)},
            "outcomes": [
                {"name": each.outcome.name, "formula": show(each.formula), "front": each.front}
                for each in equations
            ],
        }

    def predict(self, x: Floats) -> Floats:
        rows = feature_matrix(self._features, np.asarray(x, dtype=np.float64))
        return np.column_stack([equation.predict(rows) for equation in self._equations])[None]


def whole_number(key: str, value: object, least: int, most: int = 10**6) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{key} must be a whole number from {least} to {most}, not {value!r}.")
    return value


class SymbolicRegression(Modeller):
    """Searches for formulas, one outcome at a time, and keeps the best by `Judge`'s rule."""

    name: str
    relative_losses: tuple[Loss, ...] = ("logarithms",)  # those it has, the most useful first

    def __init__(
        self,
        max_size: int,
        functions: Sequence[str],
        seconds: int | None = None,
        evaluations: int | None = None,
        errors: str = "auto",
    ) -> None:
        if errors not in ERRORS:
            raise unknown_name("kind of errors", errors, ERRORS)
        self.errors = errors
        self.seconds = None if seconds is None else whole_number("seconds", seconds, 1, 10**5)
        self.evaluations = (
            None if evaluations is None else whole_number("evaluations", evaluations, 1, 10**12)
        )
        self.max_size = whole_number("max_size", max_size, 7, 60)
        if isinstance(functions, str) or not isinstance(functions, Sequence):
            raise InputError(f"functions must be a list such as [exp,log], not {functions!r}.")
        for function in functions:
            if function not in FUNCTIONS:
                raise unknown_name("function", function, FUNCTIONS)
        self.functions = tuple(name for name in FUNCTIONS if name in functions)
        self._bound: float | None = None

    def stop_after(self, seconds: float) -> None:
        """An outcome's searches end by then, if nothing else ends them. `seconds` overrules it."""
        self._bound = seconds

    @property
    def time_limit(self) -> int | None:
        """Of one outcome's searches. The libraries count whole seconds."""
        return self.seconds or (None if self._bound is None else min(math.ceil(self._bound), 10**5))

    def _rounds(self, key: str, given: int | None, default: int) -> int:
        """Generations or iterations. A budget of time or evaluations lifts the default."""
        if given is not None:
            return whole_number(key, given, 1)
        return _ENDLESS if self.seconds or self.evaluations else default

    @abstractmethod
    def _search(self, x: Floats, y: Floats, seed: int, attempt: Attempt) -> list[str]:
        """The library's Pareto front of error against size, as text in x0, x1…"""

    def search(self, x: Floats, y: Floats, seed: int) -> list[str]:
        """The front by squared errors, with the whole budget and with no column rescaled."""
        return self._search(x, y, seed, Attempt("squares", self.time_limit, self.evaluations))

    @abstractmethod
    def version(self) -> str:
        """The library's version."""

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        for outcome in outcomes:
            if outcome.kind == "category":
                raise Unsupported(
                    f"{self.name} fits formulas to numbers, "
                    f"so it cannot model the category {outcome.name!r}."
                )

    def fit(self, data: Dataset, seed: int, progress: Progress = no_progress) -> list[FittedModel]:
        self.check(data.inputs, data.outcomes)
        if data.censored is not None and data.censored.any():
            raise Unsupported(f"{self.name} fits by least squares, which censored values bias.")
        used = [column.role != "group" for column in data.inputs]
        if np.isnan(np.asarray(data.x, float)[:, used]).any():
            raise Unsupported(f"{self.name} takes no gaps. Give it the complete rows.")
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(data))[:FIT_ROWS]
        x, y = np.asarray(data.x[rows], np.float64), np.asarray(data.y[rows], np.float64)
        features = choose_features(data.inputs, x)
        searchable = len(x) >= FEWEST_ROWS and bool(features)

        equations = []
        for outcome, values in zip(data.outcomes, y.T, strict=True):
            if searchable and np.ptp(values) > 0:
                progress(f"{self.name} is searching for a formula for {outcome.name}")
                probes = feature_matrix(features, probe_rows(data.inputs, x, rng))
                matrix, search_seed = feature_matrix(features, x), int(rng.integers(2**31))
                equations.append(self._equation(outcome, matrix, values, probes, search_seed))
            else:
                constant = float(values.mean()) if len(values) else _blind_guess(outcome)
                equations.append(Equation(outcome, sympy.Float(constant), constant))

        details = {"library": self.name, "version": self.version(), "rows": len(data)}
        cautions = _cautions(len(data)) + [
            f"It counts {c.name!r} in days since 1970-01-01." for c in data.inputs if c.dates
        ]
        return [FormulaModel(equations, features, x, details, cautions)]

    def _equation(
        self, outcome: Column, x: Floats, y: Floats, probes: Floats, seed: int
    ) -> Equation:
        units = [unit_of(column) for column in x.T]
        origin = origin_of(y)
        unit = unit_of(y - origin)
        low, high = ((limit - origin) / unit for limit in limits_of(outcome))
        judge = Judge(x / units, (y - origin) / unit, probes / units, (low, high))

        ranked: list[tuple[Formula, dict[str, Any]]] = []
        for candidate in self._candidates(judge, seed):
            with contextlib.suppress(FormulaError):
                formula = rescaled(candidate.formula, units, unit) + (origin or 0)
                entry: dict[str, Any] = {
                    "formula": show(formula),
                    "size": size(formula),
                    "constants": len(constants(formula)),
                    "rmse": candidate.rmse * unit,
                    "cost": candidate.cost,
                    "errors": "relative" if candidate.is_relative else "absolute",
                }
                ranked.append((formula, entry))
        entries: dict[str, dict[str, Any]] = {}
        for _, entry in ranked:
            entries.setdefault(entry["formula"], entry)
        return Equation(outcome, ranked[0][0], float(y.mean()), list(entries.values()))

    def _candidates(self, judge: Judge, seed: int) -> list[Candidate]:
        """Of a search under each loss, until one is exact. The best is first."""
        judges, losses, y = [judge], list[Loss](["squares"]), judge.y
        has_exp = "exp" in self.functions
        is_relative = self.errors == "relative" or (self.errors == "auto" and spans_decades(y))
        found: list[Candidate] = []
        if is_relative and y.all() and np.ptp(np.abs(y)) > 0:
            judges.append(replace(judge, is_relative=True))
            laws = power_laws(judge.x, y, has_exp)
            found = judges[1].rank([law for law in laws if size(law) <= self.max_size])
            has_log = has_exp and has_one_sign(y)
            losses[:0] = [each for each in self.relative_losses if has_log or each != "logarithms"]
            if self.errors == "relative" and has_one_sign(y):
                judges, losses = judges[1:], losses[:2]
        for attempt in attempts(losses, self.time_limit, self.evaluations):
            front = self._front(judge.x[:SEARCH_ROWS], y[:SEARCH_ROWS], seed, attempt)
            found += [candidate for each in judges for candidate in each.rank(front)]
            found.sort(key=lambda candidate: candidate.cost)
            if judge.is_exact(found[0]):
                break
        return found

    def _front(self, x: Floats, y: Floats, seed: int, attempt: Attempt) -> list[Formula]:
        """As formulas of y, whatever the loss."""
        is_logarithm, sign = attempt.loss == "logarithms", int(np.sign(y[0]))
        logs = logarithms(x) if is_logarithm else []  # in which a power is a linear term
        meanings = {variable(x.shape[1] + place): log for place, (log, _) in enumerate(logs)}
        x = np.column_stack([x, *(values for _, values in logs)])
        texts = self._search(x, np.log(np.abs(y)) if is_logarithm else y, seed, attempt)
        front = []
        for text in texts:
            with contextlib.suppress(FormulaError):  # searches do breed overflowing constants
                front.append(parse(text, x.shape[1]).xreplace(meanings))
        if texts and not front:
            raise BoxlabError(f"{self.name} gave no formula that can be read: {texts[0][:80]!r}")
        return [sign * exponential(formula) for formula in front] if is_logarithm else front


def _blind_guess(outcome: Column) -> float:
    """The middle of the outcome's limits, or else the allowed value nearest 0."""
    low, high = limits_of(outcome)
    return (low + high) / 2 if math.isfinite(high - low) else min(max(0.0, low), high)


def _cautions(rows: int) -> list[str]:
    if rows < FEWEST_ROWS:
        return [f"A search needs {FEWEST_ROWS} rows, so this is a constant."]
    if rows > SEARCH_ROWS:
        fitted = "all of them" if rows <= FIT_ROWS else f"{FIT_ROWS:,}"
        return [
            f"The search saw {SEARCH_ROWS} of the {rows:,} rows, drawn at random; "
            f"the formula was chosen and its constants fitted on {fitted}."
        ]
    return []
