"""Formulas whose leaves are monomials with free exponents, evaluated many at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import apply

from .effort import Effort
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


def linearised(models: Models, table: Table, signs: Floats) -> tuple[Floats, Floats]:
    """Residuals, and their derivatives shaped (batch, parameters, points).

    A residual is an angle. It is the relative error when small, and passes smoothly through zeros
    and poles, where a logarithm would trap the fit.
    """
    slopes = np.zeros(signs.shape)
    ratio = predicted(models, table, signs, slopes) / table.y
    residuals = np.where(np.isnan(ratio), np.pi, 2 * np.arctan((ratio - 1) / (ratio + 1)))
    slopes *= (2 / (ratio + 1 / ratio))[:, None]
    slopes[~(np.abs(slopes) < 1e30)] = 0
    rows, columns = np.nonzero(models.free)
    return np.where(np.isnan(residuals), np.pi / 2, residuals), slopes[:, rows] * table.logs.T[
        columns
    ]


def fitted(models: Models, table: Table, steps: int, effort: Effort) -> tuple[Models, Floats]:
    """The models and their mean squared residuals, the best first."""
    signs, (batch, rows, _), count = (
        table.signs(models.odd),
        models.weights.shape,
        models.free.sum(),
    )
    residuals, jacobian = linearised(models, table, signs)
    losses, damping, idle = np.mean(residuals**2, axis=1), np.full(batch, 1e-2), 0
    for _ in range(steps):
        effort.spend(170 + 45 * rows + batch * len(table.y) * (0.05 * rows + 0.012 * count + 0.05))
        normal = jacobian @ jacobian.transpose(0, 2, 1)
        diagonal = np.einsum("bii->bi", normal)
        diagonal += damping[:, None] * (0.1 * diagonal + 1)
        try:
            change = np.linalg.solve(normal, jacobian @ residuals[..., None])[..., 0]
        except np.linalg.LinAlgError:
            break
        weights = models.weights.copy()
        weights[:, models.free] -= change
        new_residuals, new_jacobian = linearised(replace(models, weights=weights), table, signs)
        new_losses = np.mean(new_residuals**2, axis=1)
        idle = 0 if new_losses.min() < 0.997 * losses.min() else idle + 1
        is_worse = ~(new_losses < losses)
        weights[is_worse], new_losses[is_worse] = models.weights[is_worse], losses[is_worse]
        new_residuals[is_worse], new_jacobian[is_worse] = residuals[is_worse], jacobian[is_worse]
        models, losses = replace(models, weights=weights), new_losses
        residuals, jacobian = new_residuals, new_jacobian
        damping = np.maximum(damping * np.where(is_worse, 8, 0.15), 1e-12)
        if idle >= 5 or losses.min() < 1e-29:
            break
    order = np.argsort(losses)
    return models[order], losses[order]
