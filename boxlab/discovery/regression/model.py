"""A regression, and its likelihood on the rows that it is fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.discovery.regression.expressions import (
    Input,
    as_json,
    from_json,
    named,
    nodes,
    parameters_of,
)
from boxlab.discovery.regression.functions import Function, Slope, function_of
from boxlab.discovery.regression.likelihoods import LIKELIHOODS, Information
from boxlab.discovery.regression.parameters import OF_THE_MEAN, Layout, Values
from boxlab.discovery.regression.rows import Rows
from boxlab.formulas.tree import Expression, apply, number, symbol

CELLS_AT_ONCE = 32_768  # of points by rows, so that the arrays stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Regression:
    """One outcome's likelihood, whose arguments are expressions of the inputs."""

    likelihood: str
    arguments: tuple[Expression, ...]
    rounded: bool = False  # a density stands for whole numbers, and is scored by its mass
    # For autoregressive errors: the time over which they fade, and the step in which sigma adds up.
    memory: tuple[Expression, float] | None = None
    derived: Mapping[str, Expression] = field(default_factory=dict)  # of parameters alone

    @cached_property
    def layout(self) -> Layout:
        return Layout(parameters_of(*self.arguments, *(self.memory or ())[:1]))

    @cached_property
    def inputs(self) -> set[Input]:
        return {node.meaning for node in nodes(*self.arguments) if isinstance(node.meaning, Input)}

    @cached_property
    def open_groups(self) -> set[int]:
        """The places of the inputs whose effects all have an element for a gap or a new label."""
        lookups = [n for n in nodes(*self.arguments) if n.op in ("effect", "contrast")]
        codes = [(n.args[1].meaning, n.args[0].meaning) for n in lookups if not n.args[1].args]
        return {code.place for code, vector in codes if vector.size > len(code.labels)}

    @cached_property
    def never_negative(self) -> set[int]:
        """The places of the inputs that it takes to a power, or of which it takes the logarithm."""
        guarded = (node.args[0] for node in nodes(*self.arguments[:1]) if node.op == "positive")
        plain = (node for each in guarded if not parameters_of(each) for node in each.walk())
        return {node.meaning.place for node in plain if isinstance(node.meaning, Input)}

    def given_neighbours(self, both_sides: bool) -> tuple[Expression, ...]:
        """The arguments given the errors of the rows before, or also of those after.

        The errors are an Ornstein-Uhlenbeck process, which is AR(1) at even steps.
        """
        if self.memory is None:
            return self.arguments
        (mu, sigma), (length, step), one = self.arguments, self.memory, number(1)
        outcome, distance = symbol("y", Input(0, "outcome")), symbol("since", Input(0, "distance"))
        error = (apply("log", outcome) if self.likelihood == "log-normal" else outcome) - mu
        before, after = (
            named(f"{side}_share", apply("exp", -apply(side, distance) / length))
            for side in ("previous", "next")
        )
        shift = before * apply("previous", error)
        variance = (one - before**2) / (one - apply("exp", number(-2 * step) / length))
        if both_sides:
            whole = one - (before * after) ** 2
            shift = shift * (one - after**2) + after * (one - before**2) * apply("next", error)
            shift, variance = shift / whole, variance * (one - after**2) / whole
        return named("forecast", mu + shift), named("spread", sigma * apply("sqrt", variance))

    def as_json(self) -> dict[str, Any]:
        return {
            "likelihood": self.likelihood,
            "arguments": list(map(as_json, self.arguments)),
            "rounded": self.rounded,
            "memory": self.memory and [as_json(self.memory[0]), self.memory[1]],
            "derived": {name: as_json(each) for name, each in self.derived.items()},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Regression":
        arguments, memory = tuple(map(from_json, stored["arguments"])), stored["memory"]
        derived = {name: from_json(each) for name, each in stored["derived"].items()}
        memory = memory and (from_json(memory[0]), memory[1])
        return cls(stored["likelihood"], arguments, stored["rounded"], memory, derived)


Block = tuple[NDArray[np.intp], Any]  # places in the layout, and their derivatives by rows


class Argument:
    """One argument of a likelihood. What is linear in it becomes a design matrix."""

    def __init__(self, function: Function, layout: Layout, rows: int) -> None:
        self._layout, self._rows, self.function = layout, rows, function
        dense = [each for each in function.slopes if _is_dense(each)]
        self._rest = function._replace(slopes=tuple(s for s in function.slopes if not _is_dense(s)))
        self._design = self._dense_block(dense) if dense else None

    def __call__(
        self, vector: Floats, derive: bool, values: Values | None = None
    ) -> tuple[Any, list[Slope]]:
        """Its value, and the slopes that are not in the design matrix."""
        value, slopes = self._rest(
            self._layout.values(vector) if values is None else values, derive
        )
        if self._design:
            value = vector[..., self._design[0]] @ self._design[1] + value
        return value, slopes

    def pull_back(self, scores: Floats, slopes: Sequence[Slope], gradient: Floats) -> None:
        """Add what the rows' scores give along the parameters."""
        if self._design:
            gradient[..., self._design[0]] += scores @ self._design[1].T
        for name, factor, basis in slopes:
            terms = scores * factor
            summed = terms.sum(axis=-1, keepdims=True) if basis is None else terms @ basis.T
            gradient[..., self._layout.places[name]] += summed

    def jacobian(self, slopes: Sequence[Slope]) -> list[Block]:
        """At one point. The dense block is first."""
        dense, places = [each for each in slopes if _is_dense(each)], self._layout.places
        blocks = [self._dense_block(dense, self._design)] if dense else [self._design]
        return [block for block in blocks if block] + [
            (np.r_[places[name]], (basis * np.broadcast_to(factor, self._rows)).tocsr())
            for name, factor, basis in slopes
            if not _is_dense((name, factor, basis))
        ]

    def _dense_block(self, slopes: Sequence[Slope], base: Block | None = None) -> Block:
        spans = [self._layout.places[name] for name, _, _ in slopes]
        used = np.zeros(self._layout.size, dtype=bool)
        for span in (*spans, *(base or ())[:1]):
            used[span] = True
        lines = np.cumsum(used) - 1
        matrix = np.zeros((lines[-1] + 1, self._rows))
        if base:
            matrix[lines[base[0]]] = base[1]
        for span, (_, factor, basis) in zip(spans, slopes, strict=True):
            first = lines[span.start]
            own = factor if basis is None else factor * basis
            matrix[first : first + span.stop - span.start] += own
        return np.flatnonzero(used), matrix


def _is_dense(slope: Slope) -> bool:
    return slope[2] is None or isinstance(slope[2], np.ndarray)


def evaluated(
    arguments: Sequence[Argument], layout: Layout, vector: Floats, derive: bool
) -> tuple[list[Any], list[list[Slope]]]:
    values, found = layout.values(vector), []
    for each in arguments:
        found.append(each(vector, derive, values))
        values[OF_THE_MEAN] = found[0][0]
    return [each[0] for each in found], [each[1] for each in found]


def through_the_mean(scores: dict[int, Any], point: "Point") -> dict[int, Any]:
    if point.link is None or 0 not in scores:
        return scores
    return scores | {0: scores[0] + point.link * scores[1]}


class Point(NamedTuple):
    """The likelihood at one point u, or at many."""

    u: Floats
    vector: Floats
    stretch: Floats
    arguments: list[Any]
    slopes: list[list[Slope]]
    terms: Floats  # each row's log-likelihood
    link: Any  # sigma's derivative along the mean, if it follows that


class Problem:
    """A regression on the fitted rows. For sampling, each row's likelihood may have a power."""

    def __init__(self, regression: Regression, rows: Rows, powers: Floats | None = None) -> None:
        self.regression, self.rows, self.layout = regression, rows, regression.layout
        sides = rows.data.censored
        self.likelihood = LIKELIHOODS[regression.likelihood]
        self.likelihood = self.likelihood.censored(None if sides is None else sides[:, 0])
        functions = [function_of(each, rows) for each in regression.given_neighbours(False)]
        self.arguments = [Argument(each, self.layout, len(rows)) for each in functions]
        self.free = [place for place, each in enumerate(functions) if not each.is_constant]
        self.powers = powers

    @property
    def is_linear(self) -> bool:
        """In its mean, so that Laplace's approximation is close."""
        return not any(each.curved for each in self.layout.parameters)

    def at(self, u: Floats, derive: bool = True) -> Point:
        vector, stretch = self.layout.natural(u)
        arguments, slopes = evaluated(self.arguments, self.layout, vector, derive)
        link = None
        if self.likelihood.noisy and (links := [s for s in slopes[1] if s[0] == OF_THE_MEAN]):
            link = sum(s[1] for s in links)
            slopes[1] = [s for s in slopes[1] if s[0] != OF_THE_MEAN]
        terms = self.likelihood.log_density(self.rows.y, *arguments)
        if self.powers is not None:
            terms = np.where(self.powers > 0, terms * self.powers, 0.0)
        return Point(u, vector, stretch, arguments, slopes, terms, link)

    def derivatives(
        self, point: Point, second: bool, free: Sequence[int] | None = None
    ) -> tuple[dict[int, Any], Information]:
        y, terms = self.rows.y, point.terms
        if self.powers is not None:
            terms = self.likelihood.log_density(y, *point.arguments)
        found = self.likelihood.derivatives(y, point.arguments, terms, free or self.free, second)
        if (powers := self.powers) is None:
            return found
        return {k: np.where(powers > 0, each * powers, 0.0) for k, each in found[0].items()}, {}

    def log_likelihood(self, u: Floats, derive: bool) -> tuple[Floats, Floats]:
        """The totals at points shaped (points, coordinates), and if asked their gradients."""
        totals, gradient = np.empty(len(u)), np.zeros(u.shape)
        size = max(CELLS_AT_ONCE // max(len(self.rows), 1), 16)
        for some in (slice(start, start + size) for start in range(0, len(u), size)):
            point = self.at(u[some], derive)
            totals[some] = point.terms.sum(axis=-1)
            if derive:
                every = self.derivatives(point, False)[0]
                for place, scores in through_the_mean(every, point).items():
                    self.arguments[place].pull_back(scores, point.slopes[place], gradient[some])
                gradient[some] *= point.stretch
        return totals, gradient
