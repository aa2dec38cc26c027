"""Exact relations and fitted trees as formulas, with the signs and exponents that data show."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression, parse
from boxlab.formulas.tree import apply, number

from .constants import (
    ONE,
    Power,
    exponent_near,
    fraction_near,
    monomial,
    negated,
    power,
    product,
    rounded,
    snapped,
    times,
    total,
    written,
)
from .effort import Effort
from .lab import values
from .relations import Wholes
from .trees import Models, Table, Term, fitted, linearised

Factors = list[tuple[Expression, Power]]
Polynomial = dict[tuple[int, ...], float]  # each term's exponents, and its weight
_AGREEMENT = 1e-6

_SIMPLE = sorted({Fraction(n, d) for d in (1, 2, 3, 4) for n in range(-8 * d, 8 * d + 1)})
_VALUES = np.array(_SIMPLE, float)
# Of describing each, in nats.
_COSTS = np.array(
    [(0, 0, 1.2, 4, 4.5)[f.denominator] + 1.2 * bool(f) + 0.6 * abs(f) for f in _SIMPLE]
)
_NODE_COST = 3.0
_ROUNDING = 1e-11  # stands in for the noise where there is none


def agrees(predicted: Floats, y: Floats) -> bool:
    """Nearly everywhere, as rounding can spoil a value beside a zero or a pole."""
    misses = ~(np.abs(predicted - y) <= _AGREEMENT * np.abs(y))
    return bool(
        misses.sum() <= len(y) // 25
        and np.allclose(predicted, y, 1e-2, 1e-9 * np.median(np.abs(y)))
    )


def polynomial(exponents: Wholes, weights: Floats) -> Polynomial:
    return dict(zip(map(tuple, exponents.tolist()), weights.tolist(), strict=True))


def summed(terms: Polynomial, bases: Sequence[Expression], tolerance: float) -> Expression:
    return total(times(snapped(w, tolerance), monomial(bases, e)) for e, w in sorted(terms.items()))


def factored(terms: Polynomial, bases: Sequence[Expression], tolerance: float) -> Factors:
    """Its factors, without a constant. It is split only if its weights are rational."""
    common, lead = np.min(list(terms), axis=0), terms[min(terms)]
    shared: Factors = [(base, Fraction(int(e))) for base, e in zip(bases, common, strict=True)]
    terms = {tuple((np.array(e) - common).tolist()): w / lead for e, w in terms.items()}
    if len(terms) == 1:
        return shared
    ratios = {e: fraction_near(w, tolerance * abs(w), 400) for e, w in terms.items()}
    if not all(ratio and abs(ratio) * tolerance < 1e-7 for ratio in ratios.values()):
        return [*shared, (summed(terms, bases, tolerance), Fraction(1))]
    import sympy  # slow to import

    whole = sympy.Poly.from_dict(ratios, *sympy.symbols(f"g:{len(bases)}"), domain="QQ")
    for factor, count in whole.factor_list()[1]:
        parts = (times(written(Fraction(int(w))), monomial(bases, e)) for e, w in factor.terms())
        shared.append((total(parts), Fraction(count)))
    return shared


def assembled(
    factors: Factors, signs: Sequence[Expression], x: Floats, y: Floats, tolerance: float
) -> Expression | None:
    """A constant times the factors, whose sizes are right. `signs` may explain the sign of `y`."""
    outside: Factors = []
    inside: dict[Expression, Fraction] = {}
    for base, exponent in factors:
        if base.op == "add" and np.median(values(base, x)) < 0:
            base = negated(base)
        if isinstance(exponent, Fraction) and exponent.denominator > 1:
            inside[base] = inside.get(base, 0) + exponent
        else:
            outside.append((base, exponent))
    if inside:  # one root for all, as two factors may be negative together
        root = math.lcm(*(exponent.denominator for exponent in inside.values()))
        radicand = product((base, exponent * root) for base, exponent in inside.items())
        is_negative = values(radicand, x) < 0
        if is_negative.any():
            radicand = negated(radicand) if is_negative.all() else apply("abs", radicand)
        outside.append((power(radicand, Fraction(1, root)), Fraction(1)))
    shape = product(outside)
    ratios = y / values(shape, x)
    if not agrees(np.full(len(y), np.median(np.abs(ratios))), np.abs(ratios)):
        return None
    bases = dict.fromkeys([*(base for base, _ in factors), *signs])
    changing = {base: sign for base in bases if np.ptp(sign := np.sign(values(base, x)))}
    for count in range(4):
        for chosen in itertools.combinations(changing, count):
            signed = ratios * np.prod([changing[base] for base in chosen], axis=0)
            if not np.ptp(np.sign(signed)):
                lead = snapped(float(np.median(signed)), tolerance)
                return times(lead, shape, *(apply("sign", base) for base in chosen))
    return None


def quadratic_root(
    sides: Sequence[Polynomial], bases: Sequence[Expression], x: Floats, y: Floats, tolerance: float
) -> Expression | None:
    """The solution of `c + b*y + a*y**2 = 0`, given as `[c, b, a]`."""
    if not all(sides):
        return None
    lead = sides[2][min(sides[2])]
    c, b, a = ({e: w / lead for e, w in side.items()} for side in sides)
    parts: dict[tuple[int, ...], list[float]] = {}
    for first, second, weight in ((b, b, 1), (a, c, -4)):
        for (e, v), (f, w) in itertools.product(first.items(), second.items()):
            parts.setdefault(tuple(np.add(e, f).tolist()), []).append(weight * v * w)
    discriminant = {e: sum(w) for e, w in parts.items() if abs(sum(w)) > 1e-7 * np.abs(w).max()}
    if not discriminant:
        return None
    slope, curve = (
        summed(b, bases, tolerance),
        summed({e: 2 * w for e, w in a.items()}, bases, tolerance),
    )
    halves: Factors = [(f, e / 2) for f, e in factored(discriminant, bases, 10 * tolerance)]
    root = assembled(halves, bases, x, values(curve, x) * y + values(slope, x), 10 * tolerance)
    return root and product(
        [(total([root, negated(slope)]), Fraction(1)), (curve, Fraction(-1))], ONE
    )


@dataclass(frozen=True)
class Settled:
    formula: Expression
    loss: float  # the mean squared relative error
    length: float  # of the data's and the formula's description, in nats
    is_simple: bool  # whether all the exponents that should be simple are


def settle(
    model: Models, table: Table, noise: float, any_exponent: bool, effort: Effort
) -> Settled:
    """`any_exponent` says that the variables' exponents are not expected to be simple."""
    model, (loss,) = fitted(model, table, 30, effort)
    sigma, count = max(noise, _ROUNDING, np.sqrt(loss) * 0.8), len(table.y)
    is_power = np.zeros(model.free.shape, bool)
    is_power[[factor.row for factor in model.root.all_factors()], 0] = True
    is_exponent = is_power | (np.arange(len(table.centre)) > 0)
    may_be_odd = ~is_power & (np.arange(len(table.centre)) <= table.size) & any_exponent
    barred = np.zeros((*is_power.shape, len(_VALUES)), bool)
    barred[is_power] |= _VALUES == 0
    barred[may_be_odd] |= (_VALUES != 0) & (noise > 0)
    length, is_bold = 0.0, True
    for _ in range(2 * int(model.free.sum())):
        errors = np.zeros(is_power.shape)
        errors[model.free] = np.sqrt(np.diag(_covariance(model, table, sigma)))
        open_ = model.free & is_exponent
        loose = np.log1p(1.5 / errors[open_]) + np.where(may_be_odd, 2, 8)[open_]
        misses = (model.weights[0][open_, None] - _VALUES) / errors[open_, None]
        costs = np.where(barred[open_], np.inf, _COSTS + misses**2 / 2)
        choice, ranked = costs.argmin(axis=1), np.sort(costs, axis=1)
        margins = np.minimum(ranked[:, 1], loose) - ranked[:, 0]
        if not (margins > 0).any():
            break
        chosen = margins > 6 if is_bold and (margins > 6).any() else margins == margins.max()
        rows, columns = (each[chosen] for each in np.nonzero(open_))
        trial = replace(model, weights=model.weights.copy(), free=model.free.copy())
        trial.weights[0, rows, columns], trial.free[rows, columns] = _VALUES[choice[chosen]], False
        trial, (worse,) = fitted(trial, table, 25, effort)
        price = _COSTS[choice[chosen]].sum()
        if count * (worse - loss) / (2 * sigma**2) + price < loose[chosen].sum():
            model, loss, length = trial, worse, length + price
        elif len(rows) > 1:
            is_bold = False
        else:
            barred[rows, columns, choice[chosen]] = True
    covariance = _covariance(model, table, sigma)
    unusual = model.free & is_exponent & ~may_be_odd
    length += np.log1p(1.5 / np.sqrt(np.diag(covariance))).sum() + 8 * unusual.sum()
    length += 2 * (model.free & is_exponent & may_be_odd).sum()
    length += _NODE_COST * (len(list(model.root.terms())) + model.root.functions)
    floor = max(noise, _ROUNDING) ** 2
    length += count / 2 * (loss / floor if loss < 2 * floor else 2 + 2 * np.log(loss / floor / 2))
    formula = _Writer(model, table, covariance).term(model.root)
    return Settled(formula, float(loss), float(length), not unusual.any())


def _covariance(model: Models, table: Table, sigma: float) -> Floats:
    jacobian = linearised(model, table, table.signs(model.odd))[1][0]
    prior = np.eye(len(jacobian)) / 3
    _, sizes, axes = np.linalg.svd(np.vstack([jacobian.T / sigma, prior]), full_matrices=False)
    return np.asarray(axes.T / np.maximum(sizes, 1 / 3) ** 2 @ axes)


class _Writer:
    def __init__(self, model: Models, table: Table, covariance: Floats) -> None:
        self._weights, self._odd, self._free = model.weights[0], model.odd[0], model.free
        self._table, self._covariance = table, covariance

    def term(self, term: Term) -> Expression:
        table, row = self._table, term.row
        parts = [(base, row, column) for column, base in enumerate(table.bases, start=1)]
        for factor in term.factors:
            argument = total(map(self.term, factor.terms))
            base = parse(factor.kind).substitute({"x0": argument})
            base = base.map(lambda node: total(node.args) if node.op == "add" else node)
            parts.append((base, factor.row, 0))
        factors: Factors = []
        is_negative = bool(self._odd[row, 0])
        for base, *place in parts:
            exponent, is_odd = self._exponent(*place), bool(self._odd[*place])
            negative = values(base, table.x) < 0
            if negative.all():
                base, is_negative = negated(base), is_negative ^ is_odd
            elif negative.any() and exponent % 2 != is_odd:
                factors += [(apply("sign", base), Fraction(is_odd))]
                base = apply("abs", base)
            factors.append((base, exponent))
        direction = np.zeros(self._free.shape)
        direction[row] = [1, *-table.centre[1:]]
        error = self._error(direction)
        size = float(np.exp(np.clip(direction[row] @ self._weights[row], -600, 600)))
        lead = (
            snapped(size, max(2.5 * error, 1e-11)) if error < 0.01 else number(rounded(size, 1e-4))
        )
        return product(factors, negated(lead) if is_negative else lead)

    def _exponent(self, row: int, column: int) -> Power:
        value = float(self._weights[row, column])
        if not self._free[row, column]:
            return Fraction(value).limit_denominator(4)
        direction = np.zeros(self._free.shape)
        direction[row, column] = 1
        error = self._error(direction)
        return exponent_near(value, 3 * error) if error < 1e-7 else rounded(value, 1e-5)

    def _error(self, direction: Floats) -> float:
        along = direction[self._free]
        return float(np.sqrt(abs(along @ self._covariance @ along)))
