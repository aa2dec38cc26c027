"""Formulas whose leaves are monomials with free exponents, evaluated many at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import apply

from .lab import Flags, values, variable

SUM = "1 + x0"
_Function = Callable[[Floats], Floats]
# Each function of a sum, and its derivative.
KINDS: dict[str, tuple[_Function, _Function]] = {
    SUM: (lambda s: 1 + s, np.ones_like),
    "exp(x0)": (np.exp, np.exp),
    "1 - exp(x0)": (lambda s: -np.expm1(s), lambda s: -np.exp(s)),
    "1 + exp(x0)": (lambda s: 1 + np.exp(s), np.exp),
    "log(x0)": (np.log, np.reciprocal),
    "log(1 + x0)": (np.log1p, lambda s: 1 / (1 + s)),
    "sin(x0)": (np.sin, np.cos),
    "cos(x0)": (np.cos, lambda s: -np.sin(s)),
    "tan(x0)": (np.tan, lambda s: np.cos(s) ** -2),
    "tanh(x0)": (np.tanh, lambda s: np.cosh(s) ** -2),
    "atan(x0)": (np.arctan, lambda s: 1 / (1 + s * s)),
    "asin(x0)": (np.arcsin, lambda s: 1 / np.sqrt(1 - s * s)),
    "acos(x0)": (np.arccos, lambda s: -1 / np.sqrt(1 - s * s)),
}


@dataclass(frozen=True)
class Factor:
    """A function of a sum of terms, to the power that stands first in its row of parameters."""

    row: int
    kind: str
    terms: tuple["Term", ...]


@dataclass(frozen=True)
class Term:
    """A monomial times factors. Its row has the logarithm of its weight, then its exponents."""

    row: int
    factors: tuple[Factor, ...] = ()

    def terms(self) -> Iterator["Term"]:
        yield self
        for factor in self.factors:
            for term in factor.terms:
                yield from term.terms()

    def all_factors(self) -> list[Factor]:
        return [factor for term in self.terms() for factor in term.factors]

    @property
    def functions(self) -> int:
        """How many of the factors are more than powers of sums."""
        return sum(factor.kind != SUM for factor in self.all_factors())

    def with_factors(self, row: int, factors: tuple[Factor, ...]) -> "Term":
        """The tree in which the term with this row has these factors."""
        if row == self.row:
            return Term(row, factors)
        inner = (
            replace(factor, terms=tuple(term.with_factors(row, factors) for term in factor.terms))
            for factor in self.factors
        )
        return Term(self.row, tuple(inner))


@dataclass(frozen=True)
class Models:
    """A batch with one structure. Arrays are shaped (batch, rows, columns).

    `odd` says whose signs a term takes, where column 0 is a minus sign, and whether a factor
    keeps the sign of its base. `free`, shared by the batch, says what is fitted.
    """

    root: Term
    weights: Floats
    odd: Flags
    free: Flags

    def __getitem__(self, which: object) -> Self:
        places = np.atleast_1d(np.arange(len(self.weights))[which])  # type: ignore[call-overload]
        return replace(self, weights=self.weights[places], odd=self.odd[places])


class Table:
    """Data as logarithms. Column 0 is 1; then come the inputs, their sines and their cosines."""

    def __init__(self, x: Floats, y: Floats, centre: Floats | None = None) -> None:
        self.size = x.shape[1]
        plain = [variable(place) for place in range(self.size)]
        self.bases: list[Expression] = plain + [apply(f, b) for f in ("sin", "cos") for b in plain]
        rows = x.all(axis=1) & (y != 0)
        self.x, self.y = x[rows], y[rows]
        raw = np.column_stack([-np.ones(len(self.y)), *(values(b, self.x) for b in self.bases)])
        logs = np.log(np.abs(raw))
        self.centre = np.median(logs, axis=0) if centre is None else centre
        self.logs, self.is_negative = logs - self.centre, raw < 0
        self.logs[:, 0] = 1

    def signs(self, odd: Flags) -> Floats:
        return np.asarray(1 - 2 * (odd.astype(float) @ self.is_negative.T % 2))


def predicted(models: Models, table: Table, signs: Floats, slopes: Floats | None = None) -> Floats:
    """Shaped (batch, points). `slopes` is filled with those of log |value| in each row."""
    weights, inner = models.weights, dict[int, tuple[Floats, Floats]]()
    parts: dict[int, Floats] = {}

    def forward(term: Term) -> Floats:
        logs, sign = weights[:, term.row] @ table.logs.T, signs[:, term.row]
        for factor in term.factors:
            argument = sum(map(forward, factor.terms[1:]), forward(factor.terms[0]))
            function, derivative = KINDS[factor.kind]
            base, power = function(argument), weights[:, factor.row, :1]
            size = np.log(np.abs(base))
            logs = logs + power * size
            sign = np.where(models.odd[:, factor.row, :1] & (base < 0), -sign, sign)
            if slopes is not None:
                inner[factor.row] = size, power * derivative(argument) / base
        parts[term.row] = sign * np.exp(logs)
        return parts[term.row]

    def backward(term: Term, slope: Floats, into: Floats) -> None:
        into[:, term.row] = slope
        for factor in term.factors:
            size, rate = inner[factor.row]
            into[:, factor.row] = slope * size
            for child in factor.terms:
                backward(child, slope * rate * parts[child.row], into)

    result = forward(models.root)
    if slopes is not None:
        backward(models.root, np.ones_like(result), slopes)
    return result
