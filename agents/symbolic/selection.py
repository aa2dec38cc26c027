"""One rule, for every library, that picks a formula from a Pareto front or among power laws."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from scipy.optimize import leastsq

from boxlab.core.data import Floats

from .algebra import (
    Formula,
    FormulaError,
    constants,
    evaluate,
    evaluator,
    size,
    tidy,
    variable,
    with_constants,
)
from .losses import has_one_sign, logarithms

NATS_PER_SYMBOL = 1.0
NATS_FOR_STRAYING = 10.0
STRAY_RANGES = 10.0
_EXACT = 1e-11  # relative errors below this are rounding
_FINALISTS = 3
_MOST_FACTORS = 8


@dataclass(frozen=True)
class Candidate:
    """A formula with fitted constants. The lowest cost wins."""

    formula: Formula
    rmse: float
    cost: float
    is_relative: bool = False


@dataclass(frozen=True, eq=False)
class Judge:
    """Fits and ranks formulas for `y`, which varies and has the hard limits `limits`.

    The noise has one size in all rows, or if `is_relative`, grows in proportion to `y`, which must
    then never be 0. Costs of the two kinds can be compared.
    """

    x: Floats
    y: Floats
    probes: Floats  # inputs at which a formula should behave
    limits: tuple[float, float] = (-math.inf, math.inf)
    is_relative: bool = False

    def rank(self, front: Sequence[Formula]) -> list[Candidate]:
        """The front and the mean, best first, without what is undefined at some row."""
        variants = _without_offset(front) if self.is_relative else _with_free_scale(front)
        fitted = map(self._fit, [sympy.Float(self.y.mean()), *front, *variants])
        ranked = sorted(filter(None, fitted), key=lambda candidate: candidate.cost)
        ranked[:_FINALISTS] = map(self._prune, ranked[:_FINALISTS])
        return sorted(ranked, key=lambda candidate: candidate.cost)

    def cost(self, formula: Formula, mse: float) -> float:
        """(n - k)/2 log(mse / var y) + k/2 log n + size, in nats, for n rows and k constants.

        This is BIC with a price on structure, and with the fit credited only for the n - k rows
        that the constants could not have absorbed. Relative errors are set against var log y, and
        the Jacobian of the logarithm then brings the cost back to the scale of y, as in Box-Cox.
        """
        rows, free = len(self.y), len(constants(formula))
        spread, floor, jacobian = float(self.y.var()), _EXACT**2 * float(np.mean(self.y**2)), 0.0
        if self.is_relative:
            logs = np.log(np.abs(self.y))
            jacobian = float(logs.sum()) + rows / 2 * math.log(logs.var() / spread)
            spread, floor = float(logs.var()), _EXACT**2
        misfit = max(rows - free, 0) / 2 * math.log(max(mse, floor) / spread) + jacobian
        price = free / 2 * math.log(rows) + NATS_PER_SYMBOL * size(formula)
        return misfit + price + NATS_FOR_STRAYING * self._strays(formula)

    def is_exact(self, candidate: Candidate) -> bool:
        return bool(np.allclose(evaluate(candidate.formula, self.x), self.y, rtol=1e-9, atol=0))

    def _strays(self, formula: Formula) -> bool:
        """Whether it is undefined, or far from every outcome, somewhere between the rows."""
        values, y = np.clip(evaluate(formula, self.probes), *self.limits), self.y
        if self.is_relative and has_one_sign(y):
            with np.errstate(all="ignore"):
                values, y = np.log(values / y[0]), np.log(y / y[0])
        margin = STRAY_RANGES * np.ptp(y)
        return not np.all((values >= y.min() - margin) & (values <= y.max() + margin))

    def _errors(self, fitted: Floats) -> Floats:
        """Gamma deviance residuals are log ratios when small, and their best fit is the mean."""
        if not self.is_relative:
            return fitted - self.y
        ratio = np.log(self.y / fitted)
        return np.asarray(-np.sign(ratio) * np.sqrt(2 * np.maximum(np.expm1(ratio) - ratio, 0)))

    def _fit(self, formula: Formula) -> Candidate | None:
        """Least squares in double precision, from the constants that the formula has."""
        try:
            with np.errstate(all="ignore"):
                formula = tidy(formula)
                formula = with_constants(formula, self._best_constants(formula))
                fitted = evaluate(formula, self.x)
                mse = float(np.mean(self._errors(fitted) ** 2))
                rmse = float(np.sqrt(np.mean((fitted - self.y) ** 2)))
        except FormulaError:
            return None
        if not math.isfinite(mse + rmse):
            return None
        return Candidate(formula, rmse, self.cost(formula, mse), self.is_relative)

    def _best_constants(self, formula: Formula) -> Floats:
        start, function = constants(formula), evaluator(formula)
        if not 0 < len(start) <= len(self.y):
            return start

        def residuals(values: Floats) -> Floats:
            # fmin and fmax turn NaN into a large error, from which the optimiser steps back.
            errors = self._errors(function(self.x, values))
            return np.asarray(np.fmax(np.fmin(errors, 1e30), -1e30))

        steps = 30 * (len(start) + 1)
        best, *_ = leastsq(residuals, start, full_output=True, ftol=1e-12, xtol=1e-13, maxfev=steps)
        return np.asarray(best)

    def _prune(self, candidate: Candidate) -> Candidate:
        """Fix constants at plain values, one at a time, for as long as that lowers the cost."""
        while True:
            simpler = filter(None, map(self._fit, _with_a_constant_fixed(candidate.formula)))
            best = min(simpler, key=lambda other: other.cost, default=candidate)
            if best.cost >= candidate.cost:
                return candidate
            candidate = best


def _with_free_scale(front: Sequence[Formula]) -> Iterator[Formula]:
    """a*f + b for each f that lacks them. Operon always adds both, so this levels the field."""
    for formula in front:
        freed = sympy.Float(1) * formula + sympy.Float(0.01)
        if len(constants(freed)) > len(constants(formula)):
            yield freed


def _without_offset(front: Sequence[Formula]) -> Iterator[Formula]:
    """An offset that is nothing to the large values can swamp the small ones."""
    for formula in front:
        offset, rest = formula.as_coeff_Add()
        if offset and rest.free_symbols:
            yield rest


def _with_a_constant_fixed(formula: Formula) -> Iterator[Formula]:
    """Each constant set to 0 or ±1, and each exponent to the nearest half."""
    if not formula.free_symbols:
        return
    values = list(constants(formula))
    exponents = {float(power.exp) for power in formula.atoms(sympy.Pow) if power.exp.is_Float}
    for slot, value in enumerate(values):
        if value in exponents and abs(value) < 10:
            plain = [sympy.Rational(round(2 * value), 2)]
        else:
            plain = [sympy.Integer(0), sympy.Integer(1 if value > 0 else -1)]
        for number in plain:
            with contextlib.suppress(FormulaError, ZeroDivisionError):
                yield with_constants(formula, [*values[:slot], number, *values[slot + 1 :]])


def power_laws(x: Floats, y: Floats, exponentials: bool) -> Iterator[Formula]:
    """Products of ever more factors x**a, or exp(a*x), by forward selection."""
    if not has_one_sign(y):
        return
    terms = logarithms(x)
    powers = list(range(len(terms)))
    if exponentials:
        terms += [(variable(index), column) for index, column in enumerate(x.T)]
    logs = np.log(np.abs(y))

    def fit(chosen: Sequence[int]) -> tuple[float, Floats]:
        matrix = np.column_stack([np.ones(len(y)), *(terms[term][1] for term in chosen)])
        weights = np.linalg.lstsq(matrix, logs)[0]
        return float(np.sum((matrix @ weights - logs) ** 2)), weights

    # Among correlated inputs the first choices can be wrong, so all the powers are tried too.
    subsets, chosen = [powers] if 0 < len(powers) <= _MOST_FACTORS else [], list[int]()
    for _ in range(min(len(terms), _MOST_FACTORS, len(y) - 2)):
        longer = ([*chosen, term] for term in range(len(terms)) if term not in chosen)
        subsets.append(chosen := min(longer, key=lambda subset: fit(subset)[0]))
    for subset in subsets:
        intercept, *weights = map(sympy.Float, fit(subset)[1])
        factors = (sympy.exp(w * terms[term][0]) for w, term in zip(weights, subset, strict=True))
        yield sympy.Mul(int(np.sign(y[0])) * sympy.exp(intercept), *factors)
