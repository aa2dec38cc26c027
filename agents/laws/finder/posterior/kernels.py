"""The compiled inner loops: a tree's values and slopes, its prior, and its mode and evidence.

A tree is three arrays with a row for each node, parents first; `trees.Tree` describes them. The
residuals are those of log |y|.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.discovery.dynamics.kernels import Ints, compiled, inlined
from boxlab.formulas import evaluate, parse

Flags = NDArray[np.bool_]

# Each function of a sum, and minus the logarithm of its prior probability.
KINDS = {
    "1 + x0": 0.6,
    "exp(x0)": 1.6,
    "1 - exp(x0)": 3.0,
    "1 + exp(x0)": 3.6,
    "log(x0)": 3.6,
    "log(1 + x0)": 4.0,
    "sin(x0)": 4.6,
    "cos(x0)": 4.6,
    "tan(x0)": 6.0,
    "tanh(x0)": 4.2,
    "atan(x0)": 4.6,
    "asin(x0)": 5.6,
    "acos(x0)": 6.0,
    "sinh(x0)": 5.2,
    "cosh(x0)": 5.2,
    "sqrt(1 + x0) - 1": 4.6,
}
SUM, EXP, RISE, LOGISTIC, LOG, LOG1P, SIN, COS, TAN, TANH, ATAN, ASIN, ACOS = range(13)
SINH, COSH, ROOT = range(13, len(KINDS))
TERM = -1
PARENT, KIND, SIGN = range(3)  # the columns of `nodes`
VARIABLE, RARITY, IS_RATE, LOOSENESS = range(4)  # the rows of `traits`, which describe the bases

_KIND_COSTS = np.array(list(KINDS.values()))
_SIMPLE = sorted({Fraction(n, d) for d in (1, 2, 3, 4) for n in range(-8 * d, 8 * d + 1)})
SIMPLE = np.array(_SIMPLE, float)  # the exponents that have a probability of their own
_USUAL = {0: 0.0, 1: 1.1, 2: 2.7, 0.5: 2.9, 3: 4.0, 1.5: 4.3, 4: 4.6}
SIMPLE_COSTS = np.array(
    [
        _USUAL.get(float(abs(f)), (0, 3.0, 3.8, 4.6, 4.8)[f.denominator] + 0.7 * abs(f))
        for f in _SIMPLE
    ]
)
_BY_TWELFTHS = np.full(193, 12.0)
_BY_TWELFTHS[np.rint(12 * SIMPLE).astype(int) + 96] = SIMPLE_COSTS
FREE_COST, TERM_COST, MINUS_COST, NESTING_COST = 2.0, 1.0, 1.2, 1.0
INNER_COST, VARIABLE_COST, REPEAT_COST, ROOT_COST = 1.0, 1.2, 3.0, 1.5
WEIGHT_SCALE, EXPONENT_SCALE = 3.0, 1.3  # of Student-t priors with 3 degrees of freedom
IDLE_COST = 20.0  # of a constant term, where other weights can take its place
MISFIT_COST = 4.0  # of errors beyond the stated noise
POLE_COST = 10.0  # of a zero, a pole or a gap that is within the ranges and was not seen
_FRACTIONS = {Fraction(n, d) for n in range(1, 13) for d in range(1, 13) if n * d <= 40}
# Coefficients of laws that hide no constant with a unit, and their prior odds.
PURE = {str(f): (f.numerator * f.denominator) ** -1.5 for f in sorted(_FRACTIONS)}
PURE |= {"pi": 0.03, "2*pi": 0.03, "pi/2": 0.01, "1/pi": 0.01, "2/pi": 0.01, "pi/180": 0.003}
_PURE_LOGS = np.log([float(evaluate(parse(text), {})) for text in PURE])
_PURE_ODDS = np.array(list(PURE.values())) / sum(PURE.values())
_PURE_SHARES = 0.05, 0.9  # of the coefficients, in a law of the laboratory and in one of theory
_WORST = 30.0  # the residual of a point at which the tree has no value


@inlined
def _function(kind: int, s: float) -> tuple[float, float]:
    """Its value, and its derivative."""
    if kind == SUM:
        return 1 + s, 1.0
    if kind == RISE:
        value = -np.expm1(min(s, 300.0))
        return value, value - 1
    if kind == LOGISTIC:
        value = np.exp(min(s, 300.0))
        return 1 + value, value
    if kind == LOG:
        return np.log(s), 1 / s
    if kind == LOG1P:
        return np.log1p(s), 1 / (1 + s)
    if kind == SIN:
        return np.sin(s), np.cos(s)
    if kind == COS:
        return np.cos(s), -np.sin(s)
    if kind == TAN:
        value = np.tan(s)
        return value, 1 + value * value
    if kind == TANH:
        value = np.tanh(s)
        return value, 1 - value * value
    if kind == ATAN:
        return np.arctan(s), 1 / (1 + s * s)
    if kind == ASIN:
        return np.arcsin(s), 1 / np.sqrt(1 - s * s)
    if kind == ACOS:
        return np.arccos(s), -1 / np.sqrt(1 - s * s)
    if kind == SINH:
        return np.sinh(s), np.cosh(s)
    if kind == COSH:
        return np.cosh(s), np.sinh(s)
    root = np.sqrt(1 + s)
    return s / (root + 1), 0.5 / root


@compiled
def function_of(kind: int, sums: Floats) -> Floats:
    """Of any kind but EXP."""
    found = np.empty(len(sums))
    for i in range(len(sums)):
        found[i] = _function(kind, sums[i])[0]
    return found


LOGS, SIGNS, SUMS, ADJOINTS, SLOPES = range(5)  # the parts of a state


@compiled
def run(nodes: Ints, weights: Floats, logs: Floats, signs: Floats, state: Floats) -> None:
    """Fills `state`, shaped (5, rows, points), at the first points of the bases.

    LOGS and SIGNS give each term, or each factor's base. SUMS holds a term's value or a factor's
    argument, ADJOINTS the slope of log |y| in that argument, and SLOPES its slope in the row's
    first weight. A negative base keeps its sign under the powers nearest to an odd number.
    """
    rows, count = len(nodes), state.shape[2]
    for row in range(rows):
        for i in range(count):
            state[LOGS, row, i], state[SIGNS, row, i] = weights[row, 0], nodes[row, SIGN]
            state[SUMS, row, i] = 0.0
        for base in range(1, len(logs) if nodes[row, KIND] == TERM else 0):
            exponent = weights[row, base]
            if exponent != 0:
                for i in range(count):
                    state[LOGS, row, i] += exponent * logs[base, i]
                if np.rint(exponent) % 2:
                    for i in range(count):
                        state[SIGNS, row, i] *= signs[base, i]
    for row in range(rows - 1, 0, -1):
        parent, kind, power = nodes[row, PARENT], nodes[row, KIND], weights[row, 0]
        is_odd = np.rint(power) % 2 != 0
        for i in range(count):
            if kind == TERM:
                value = state[SIGNS, row, i] * np.exp(min(state[LOGS, row, i], 300.0))
                state[SUMS, row, i] = value
                state[SUMS, parent, i] += value
                continue
            if kind == EXP:
                size, sign, rate = state[SUMS, row, i], 1.0, 1.0
            else:
                value, slope = _function(kind, state[SUMS, row, i])
                size, sign, rate = np.log(abs(value)), 1.0 if value > 0 else -1.0, slope / value
            state[LOGS, row, i], state[SIGNS, row, i] = size, sign
            state[ADJOINTS, row, i] = power * rate
            state[LOGS, parent, i] += power * size
            if is_odd:
                state[SIGNS, parent, i] *= sign
    for i in range(count):
        state[SLOPES, 0, i] = 1.0
    for row in range(1, rows):
        parent = nodes[row, PARENT]
        for i in range(count):
            if nodes[row, KIND] == TERM:
                slope = state[ADJOINTS, parent, i] * state[SUMS, row, i]
            else:
                state[ADJOINTS, row, i] *= state[SLOPES, parent, i]
                slope = state[SLOPES, parent, i] * state[LOGS, row, i]
            state[SLOPES, row, i] = slope if abs(slope) < 1e12 else 0.0


@inlined
def _exponent_cost(value: float, is_free: bool, row: int, base: int, traits: Floats) -> float:
    """Base 0 stands for a factor's power."""
    if value == 0 and not is_free:
        return 0.0
    cost = traits[RARITY, base] + (INNER_COST if row and base else 0.0)
    if traits[IS_RATE, base]:
        return float(cost)
    if is_free:
        return float(cost + FREE_COST - traits[LOOSENESS, base])
    place = np.rint(12 * value) + 96
    simple = _BY_TWELFTHS[int(place)] if 0 <= place <= 192 else 12.0
    return float(cost + simple + traits[LOOSENESS, base])


@compiled
def idle_term(nodes: Ints, weights: Floats, free: Flags) -> int:
    """The row of a constant term whose place other weights can take, or else 0."""
    phases = 0
    for row in range(2, len(nodes)):
        is_constant, siblings = nodes[row, KIND] == TERM, 0
        for base in range(1, weights.shape[1]):
            is_constant &= weights[row, base] == 0 and not free[row, base]
        for other in range(len(nodes) if is_constant else 0):
            is_constant &= nodes[other, PARENT] != row
            siblings += other != row and nodes[other, PARENT] == nodes[row, PARENT]
        if is_constant:
            if (
                phases
                or not siblings
                or nodes[nodes[row, PARENT], KIND] not in (SIN, COS, LOGISTIC)
            ):
                return row
            phases += 1
    return 0


@compiled
def prior_cost(nodes: Ints, weights: Floats, free: Flags, traits: Floats) -> float:
    """Minus the log prior probability of the form, up to a constant."""
    total = IDLE_COST if idle_term(nodes, weights, free) else 0.0
    is_used = np.zeros(weights.shape[1])
    rooted = ROOT_COST  # how much more it costs as the square root of its square
    for row in range(len(nodes)):
        kind = nodes[row, KIND]
        for base in range(0 if row else 1, weights.shape[1] if nodes[row, PARENT] <= 0 else 0):
            if weights[row, base] and not free[row, base] and kind != EXP:
                rooted += _exponent_cost(2 * weights[row, base], False, row, base, traits)
                rooted -= _exponent_cost(weights[row, base], False, row, base, traits)
        if kind != TERM:
            total += _KIND_COSTS[kind] + (NESTING_COST if nodes[row, PARENT] else 0.0)
            if kind != EXP:
                total += _exponent_cost(weights[row, 0], free[row, 0], row, 0, traits)
            continue
        own = 0.0
        for base in range(1, weights.shape[1]):
            if weights[row, base] != 0 or free[row, base]:
                own += _exponent_cost(weights[row, base], free[row, base], row, base, traits)
                is_used[int(traits[VARIABLE, base])] = 1.0
        for other in range(row if own > REPEAT_COST else 0):  # laws repeat their groups
            for multiple in (1.0, -1.0, 2.0, 0.5):
                is_same = nodes[other, KIND] == TERM
                for base in range(1, weights.shape[1] if is_same else 0):
                    if weights[row, base] != multiple * weights[other, base]:
                        is_same = False
                        break
                if is_same:
                    own = min(own, REPEAT_COST + (multiple != 1))
        total += own
        if row:
            is_signed = nodes[nodes[row, PARENT], KIND] == SUM and nodes[row, SIGN] < 0
            total += TERM_COST + (MINUS_COST if is_signed else 0.0)
    return float(total + min(rooted, 0.0) + VARIABLE_COST * is_used.sum())


@inlined
def _cholesky(matrix: Floats, damping: float, root: Floats) -> float:
    """Fills `root`, and gives the logarithm of its determinant."""
    volume = 0.0
    for a in range(len(matrix)):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            if a == b:
                root[a, a] = np.sqrt(max(rest, 0.0) + 1e-14 * matrix[a, a] + damping)
                volume += np.log(root[a, a])
            else:
                root[a, b] = rest / root[b, b]
    return volume


@compiled
def _solve(root: Floats, vector: Floats) -> None:
    """In place, by the matrix whose Cholesky factor is `root`."""
    for a in range(len(root)):
        for b in range(a):
            vector[a] -= root[a, b] * vector[b]
        vector[a] /= root[a, a]
    for a in range(len(root) - 1, -1, -1):
        for b in range(a + 1, len(root)):
            vector[a] -= root[b, a] * vector[b]
        vector[a] /= root[a, a]


@compiled
def _inverse(root: Floats) -> Floats:
    covariance = np.eye(len(root))
    for a in range(len(root)):
        _solve(root, covariance[a])
    return covariance


@compiled
def _hold(
    weights: Floats, free: Flags, rows: Ints, bases: Ints, covariance: Floats, a: int, value: float
) -> None:
    """Fixes the free weight `a`, and conditions the Gaussian of the others on that."""
    column = covariance[a].copy()
    variance = max(column[a], 1e-22)
    shift = (value - weights[rows[a], bases[a]]) / variance
    for b in range(len(rows)):
        if free[rows[b], bases[b]]:
            weights[rows[b], bases[b]] += shift * column[b]
        for c in range(len(rows)):
            covariance[b, c] -= column[b] * column[c] / variance
    weights[rows[a], bases[a]], free[rows[a], bases[a]] = value, False


@compiled
def fit(
    nodes: Ints,
    weights: Floats,
    free: Flags,
    logs: Floats,
    signs: Floats,
    y: Floats,
    noise: float,
    steps: int,
    by_angle: bool,
) -> tuple[float, float, float, float, int, Floats]:
    """Levenberg and Marquardt's method, in place. `y` has rows of log |y| and of its sign.

    It gives Laplace's log evidence, the sum of squares, the errors' scale and their checksum, the
    steps taken, and the Cholesky factor of the precision. The scale is the noise, or the misfit if
    that is likelier. Logarithms trap each zero between the two points where it starts. An error
    `by_angle` is the same while it is small, and passes smoothly through zeros and poles.
    """
    rows, bases = np.nonzero(free)
    size, count = len(rows), y.shape[1]
    state, errors, rates = np.empty((5, len(nodes), count)), np.empty(count), np.ones(count)
    jacobian, gram = np.empty((size, count)), np.empty((size, size))
    precision, root = np.empty((size, size)), np.zeros((size, size))
    theta, gradient, step, widths = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for a in range(size):
        is_weight = bases[a] == 0 and nodes[rows[a], KIND] == TERM
        scale = (WEIGHT_SCALE if rows[a] else 1e3) if is_weight else EXPONENT_SCALE
        theta[a], widths[a] = weights[rows[a], bases[a]], 3 * scale**2
    squares = penalty = variance = checksum = np.inf
    damping, wrong, taken, freedom = 0.5, 0, 0, max(count - size, 1)
    while True:
        run(nodes, weights, logs, signs, state)
        taken, new_squares, new_penalty, new_wrong = taken + 1, 0.0, 0.0, 0
        shift = 0.0
        for i in range(count):
            errors[i] = y[0, i] - state[LOGS, 0, i]
            new_wrong += state[SIGNS, 0, i] != y[1, i]
            if by_angle:
                ratio = state[SIGNS, 0, i] * y[1, i] * np.exp(errors[i])
                errors[i] = 2 * np.arctan((ratio - 1) / (ratio + 1))
                rates[i] = 2 / (ratio + 1 / ratio)
                if np.isnan(errors[i]):
                    errors[i], rates[i] = np.pi, 0.0
            elif abs(errors[i]) < 1e4:
                shift += errors[i]
        weights[0, 0] += shift / count  # the outermost weight has a closed form
        for i in range(count):
            errors[i] -= shift / count
            if not abs(errors[i]) < 1e4:
                errors[i] = _WORST
            new_squares += errors[i] ** 2
        for a in range(size):
            new_penalty += 2 * np.log1p(weights[rows[a], bases[a]] ** 2 / widths[a])
        gain = (squares - new_squares) / (2 * variance) + penalty - new_penalty
        if taken == 1 or gain > 0:
            squares, penalty, wrong = new_squares, new_penalty, new_wrong
            variance, damping = max(noise**2, squares / freedom), damping * 0.2
            checksum = 0.0
            for i in range(count):
                checksum += errors[i] * (i * i % 7 - 2)
            for a in range(size):
                theta[a], total = weights[rows[a], bases[a]], 0.0
                for i in range(count):
                    jacobian[a, i] = rates[i] * state[SLOPES, rows[a], i] * logs[bases[a], i]
                    total += jacobian[a, i] * errors[i]
                gradient[a] = total / variance - 4 * theta[a] / (widths[a] + theta[a] ** 2)
                for b in range(a + 1):
                    total = 0.0
                    for i in range(count):
                        total += jacobian[a, i] * jacobian[b, i]
                    gram[a, b], precision[a, b] = total, total / variance
                precision[a, a] += 4 / (widths[a] + theta[a] ** 2)
        else:
            along = length = 1e-300
            for a in range(size):
                along, length = along + step[a] * gradient[a], length + step[a] ** 2
            damping = max(4 * damping, along / length)  # which at least halves the step
        _cholesky(precision, damping, root)
        for a in range(size):
            step[a] = gradient[a]
        _solve(root, step)
        promise, longest = 0.0, 2.5
        for a in range(size):
            promise, longest = promise + step[a] * gradient[a] / 2, max(longest, abs(step[a]))
        is_done = taken > steps or not promise > (0.02 if steps < 50 else 1e-4)
        for a in range(size):
            step[a] *= 2.5 / longest
            weights[rows[a], bases[a]] = theta[a] + (0.0 if is_done else step[a])
        if is_done:
            break

    if 2 * wrong > count:
        nodes[0, SIGN], wrong = -nodes[0, SIGN], count - wrong
    if (squares / noise**2 - freedom * (1 + np.log(variance / noise**2))) / 2 < MISFIT_COST:
        variance = noise**2
    evidence = -squares / (2 * variance) - count / 2 * np.log(variance) - penalty
    evidence -= MISFIT_COST if variance > noise**2 else 0.0
    if wrong:
        evidence -= 8 + wrong * np.log(count / wrong) + (count - wrong) * wrong / count
    for a in range(size):
        evidence += np.log(8 / (np.pi * widths[a])) / 2
        for b in range(a + 1):
            precision[a, b] = gram[a, b] / variance
        precision[a, a] += 4 / (widths[a] + theta[a] ** 2)
    evidence -= _cholesky(precision, 0.0, root)
    return float(evidence), float(squares), float(np.sqrt(variance)), float(checksum), taken, root


@compiled
def simplify(nodes: Ints, weights: Floats, free: Flags, root: Floats, traits: Floats) -> int:
    """Fixes exponents at simple values while that is likelier, the surest first. Gives how many.

    The other constants move as the Gaussian whose precision has the factor `root` says.
    """
    rows, bases = np.nonzero(free)
    size, done, covariance = len(rows), 0, _inverse(root)
    while True:
        surest, chosen, target = -np.inf, -1, 0.0
        for a in range(size):
            row, base, variance = rows[a], bases[a], max(covariance[a, a], 1e-22)
            if not free[row, base] or (base == 0 and nodes[row, KIND] == TERM):
                continue
            now = weights[row, base]
            loose = _exponent_cost(now, True, row, base, traits)
            loose += max(np.log(3 * np.pi / 8 * EXPONENT_SCALE**2 / variance) / 2, 0.0)
            loose += 2 * np.log1p(now**2 / (3 * EXPONENT_SCALE**2))
            first, second, best = np.inf, loose, 0.0
            for value in SIMPLE:
                cost = (now - value) ** 2 / (2 * variance)
                if cost > second or (traits[IS_RATE, base] and value) or not (base or value):
                    continue
                cost += _exponent_cost(value, False, row, base, traits)
                if cost < first:
                    first, second, best = cost, min(first, second), value
                else:
                    second = min(second, cost)
            if first < loose and second - first > surest:
                surest, chosen, target = second - first, a, best
        if chosen < 0:
            return done
        _hold(weights, free, rows, bases, covariance, chosen, target)
        done += 1


@compiled
def purify(nodes: Ints, weights: Floats, free: Flags, root: Floats, centre: Floats) -> float:
    """The log Bayes factor for letting inner coefficients be pure numbers, such as 1 or 2/3.

    Those that probably are so are fixed, the surest first. `centre` is NaN for a rate.
    """
    rows, bases = np.nonzero(free)
    covariance, offsets = _inverse(root), np.full(len(rows), np.nan)
    for a in range(len(rows)):
        if rows[a] and not bases[a] and nodes[rows[a], KIND] == TERM:
            offsets[a] = 0.0
            for base in range(1, len(centre)):
                if weights[rows[a], base]:
                    exponent = np.nan if free[rows[a], base] else weights[rows[a], base]
                    offsets[a] += exponent * centre[base]
    rare = common = 0.0
    for a in range(len(rows)):  # one whose exponents are not simple is no pure number
        if rows[a] and not bases[a] and nodes[rows[a], KIND] == TERM and np.isnan(offsets[a]):
            rare, common = rare + np.log1p(-_PURE_SHARES[0]), common + np.log1p(-_PURE_SHARES[1])
    while True:
        chosen, best, total, target = -1, -1.0, 0.0, 0.0
        for a in range(len(rows)):
            if np.isnan(offsets[a]):
                continue
            now, variance = weights[rows[a], 0], max(covariance[a, a], 1e-20)
            slab = 2 / (np.pi * np.sqrt(3) * WEIGHT_SCALE) / (1 + now**2 / 3 / WEIGHT_SCALE**2) ** 2
            whole = top = at = 0.0
            for j in range(len(_PURE_LOGS)):
                miss = (now - offsets[a] - _PURE_LOGS[j]) ** 2 / (2 * variance)
                if miss < 12:
                    odds = _PURE_ODDS[j] * np.exp(-miss) / np.sqrt(2 * np.pi * variance) / slab
                    whole += odds
                    if odds > top:
                        top, at = odds, offsets[a] + _PURE_LOGS[j]
            if top > best:
                chosen, best, total, target = a, top, whole, at
        if chosen < 0:
            return float(np.logaddexp(rare, common) - np.log(2))
        share = _PURE_SHARES[0] + (_PURE_SHARES[1] - _PURE_SHARES[0]) / (1 + np.exp(rare - common))
        rare += np.log1p(_PURE_SHARES[0] * (total - 1))
        common += np.log1p(_PURE_SHARES[1] * (total - 1))
        offsets[chosen] = np.nan
        if 2 * share * best > 1 + share * (total - 1):
            _hold(weights, free, rows, bases, covariance, chosen, target)


@compiled
def has_pole(nodes: Ints, weights: Floats, logs: Floats, signs: Floats) -> bool:
    """Whether, among these points, the tree has no value or one of its factors changes sign."""
    state = np.empty((5, len(nodes), logs.shape[1]))
    run(nodes, weights, logs, signs, state)
    for i in range(logs.shape[1]):
        if not abs(state[LOGS, 0, i]) < 700:
            return True
        for row in range(len(nodes)):
            has_changed = state[SIGNS, row, i] != state[SIGNS, row, 0]
            if has_changed and (row == 0 or nodes[row, KIND] != TERM):
                return True
    return False
