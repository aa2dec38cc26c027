"""A fitted tree as a formula, with the signs that the data show and no needless digits."""

from fractions import Fraction

import numpy as np
from scipy.linalg import cho_solve

from boxlab.core.data import Floats
from boxlab.formulas import Expression, parse
from boxlab.formulas.tree import apply, number

from ..constants import (
    Power,
    exact_form,
    exponent_near,
    negated,
    product,
    rounded,
    snapped,
    tidied,
    times,
    total,
)
from ..effort import Effort
from ..lab import values
from ..writing import Factors
from . import kernels as k
from .fits import NEAR, ROUNDING, Fit, Table

_KINDS = [parse(text) for text in k.KINDS]
_DIGITS = 3e-4  # the largest relative error that rounding may add
_VAGUE = 0.0015  # a constant with a larger relative error is never taken for a whole number


def formula_of(fit: Fit, table: Table) -> Expression:
    """The shorter of two ways to write it. If rounding would spoil its fit, with more digits."""
    fit = table.purified(fit, Effort(1))
    ways = (tidied(_Writer(fit, table, expands, True).term([0])) for expands in (True, False))
    short = min(ways, key=lambda formula: formula.size)
    shifts = np.log(np.abs(values(short, table.x))) - table.state(fit.tree)[k.LOGS, 0]
    if fit.scale < NEAR or not np.abs(shifts).max(initial=0) > max(fit.scale / 3, 2 * _DIGITS):
        return short
    return tidied(_Writer(fit, table, False, False).term([0]))


class _Writer:
    """Once a constant is written as a round number, those still to come follow it."""

    def __init__(self, fit: Fit, table: Table, expands: bool, rounds: bool) -> None:
        """If it `expands`, a monomial times one sum is multiplied out."""
        self._tree, self._table, self._expands = fit.tree.copy(), table, expands
        self._rounds = rounds
        self._covariance = cho_solve((fit.root, True), np.eye(fit.size), check_finite=False)
        self._is_exact = table.noise == ROUNDING and fit.scale < NEAR

    def term(self, rows: list[int], is_plain: bool = False) -> Expression:
        """These rows' monomials times, unless `is_plain`, the last one's factors."""
        tree, bases = self._tree, self._table.bases
        factors = [] if is_plain else tree.children(rows[-1])
        shapes = [(tree.nodes[each, k.KIND], tree.weights[each, 0]) for each in factors]
        if self._expands and shapes == [(k.SUM, 1)]:
            others = [self.term([*rows, each]) for each in tree.children(factors[0])]
            return total([self.term(rows, is_plain=True), *others])
        powers: list[tuple[Expression, Power]] = []
        rates = []
        for factor in factors:
            argument = total(self.term([each]) for each in tree.children(factor))
            power, kind = self._exponent([factor], 0), tree.nodes[factor, k.KIND]
            if kind == k.EXP:
                rates.append(argument if power > 0 else negated(argument))
            else:
                base = _KINDS[kind].substitute({"x0": argument})
                powers.append((base.map(lambda n: total(n.args) if n.op == "add" else n), power))
        for place in np.flatnonzero(tree.weights[rows, 1:].sum(axis=0)).tolist():
            if bases.each[place].is_rate:
                rate = self._number(self._along(rows, place + 1) / bases.scale[place + 1], False)
                rates.append(times(rate, bases.each[place].formula))
            elif power := self._exponent(rows, place + 1):
                powers.append((bases.each[place].formula, power))
        is_negative, signed = self._signed(powers)
        signed += [(apply("exp", total(rates)), Fraction(1))] if rates else []
        direction = self._along(rows, 0)
        direction[rows, 1:] = -(bases.centre / bases.scale)[1:]
        lead = self._number(direction, True)
        is_negative ^= bool(tree.nodes[rows, k.SIGN].prod() < 0)
        return product(signed, negated(lead) if is_negative else lead)

    def _signed(self, powers: Factors) -> tuple[bool, Factors]:
        """Whether a minus sign comes out, and the powers with no negative base under a root."""
        is_negative, found = False, Factors()
        for base, power in powers:
            negative, is_odd = values(base, self._table.x) < 0, round(power) % 2 == 1
            if negative.all():
                base, is_negative = negated(base), is_negative ^ is_odd
            elif negative.any() and power != round(power):
                found += [(apply("sign", base), Fraction(is_odd))]
                base = apply("abs", base)
            found.append((base, power))
        return is_negative, found

    def _along(self, rows: list[int], base: int) -> Floats:
        direction = np.zeros(self._tree.weights.shape)
        direction[rows, base] = 1
        return direction

    def _estimate(self, direction: Floats) -> tuple[float, float]:
        along = direction[self._tree.free]
        error = np.nan_to_num(np.sqrt(abs(along @ self._covariance @ along)), nan=1e-12)
        return float((direction * self._tree.weights).sum()), float(error)

    def _hold(self, direction: Floats, target: float) -> None:
        value, error = self._estimate(direction)
        if 0 < abs(target - value) < 4 * error:
            column = self._covariance @ direction[self._tree.free] / error
            self._tree.weights[self._tree.free] += column * (target - value) / error
            self._covariance -= np.outer(column, column) * (1 - 1e-9)

    def _number(self, direction: Floats, is_logarithm: bool) -> Expression:
        value, error = self._estimate(direction)
        size = float(np.exp(np.clip(value, -600, 600))) if is_logarithm else value
        error = error if is_logarithm else error / abs(value)
        if self._is_exact or not error:  # with no error, it is a pure number already
            return snapped(size, float(np.clip(2.5 * error, 1e-11, 1e-3)))
        form = exact_form(size, 2 * error) if error < _VAGUE and self._rounds else None
        found = form or number(rounded(size, self._precision(error)))
        size = float(values(found, np.zeros((1, 1)))[0])
        self._hold(direction, np.log(size) if is_logarithm else size)
        return found

    def _exponent(self, rows: list[int], base: int) -> Power:
        value, error = self._estimate(direction := self._along(rows, base))
        if not self._tree.free[rows, base].any():
            return Fraction(value).limit_denominator(12)
        if self._is_exact:
            found = exponent_near(value, float(np.clip(3 * error, 1e-11, 1e-3)))
            is_decimal = isinstance(found, Fraction) and found.denominator in (5, 10)
            return float(found) if is_decimal else found
        found = rounded(value, self._precision(error / abs(value)))
        self._hold(direction, found)
        return found

    def _precision(self, error: float) -> float:
        """Of a decimal, for a constant with this relative error."""
        return float(np.clip(error / 10, 1e-9, _DIGITS if self._rounds else 1e-7))
