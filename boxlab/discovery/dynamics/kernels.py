"""The compiled inner loops: an interpreter of rates, and Dormand and Prince's method around it.

A search tries thousands of systems, and JAX would compile each for a second or more. Here the
system is data, so Numba compiles once and keeps the result.
"""

from typing import TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.integrate import RK45

from boxlab.core.data import Floats

Ints = NDArray[np.int64]

OPERATIONS = ("add", "mul", "neg", "div", "pow", "exp", "log", "sin", "cos", "tanh", "abs")
ADD, MUL, NEG, DIV, POW, EXP, LOG, SIN, COS, TANH, ABS = range(len(OPERATIONS))
TINY = 1e-100  # the least base of a power or a logarithm

_A = np.zeros((7, 7))
_A[:6, :5], _A[6, :6] = RK45.A, RK45.B
_C, _E, _DENSE = np.append(RK45.C, 1.0), RK45.E.copy(), RK45.P.copy()

Function = TypeVar("Function")


def compiled(function: Function) -> Function:
    return cast(Function, njit(function, cache=True, error_model="numpy", nogil=True))


def inlined(function: Function) -> Function:
    return cast(Function, njit(function, inline="always", error_model="numpy"))


@inlined
def _run(code: Ints, first: int, last: int, v: Floats, partials: Floats) -> None:
    """Each row of `code` is an operation and two registers, and fills one of the last registers."""
    base = len(v) - len(code)
    for i in range(first, last):
        op, a, b = code[i, 0], v[code[i, 1]], v[code[i, 2]]
        by_b = 0.0
        if op == MUL:
            value, by_a, by_b = a * b, b, a
        elif op == ADD:
            value, by_a, by_b = a + b, 1.0, 1.0
        elif op == NEG:
            value, by_a = -a, -1.0
        elif op == DIV:
            by_a = 1 / b
            value, by_b = a * by_a, -a * by_a * by_a
        elif op == POW:
            log = np.log(max(a, TINY))
            value = np.exp(b * log)
            by_a, by_b = b * value / a if a > TINY else 0.0, value * log
        elif op == EXP:
            value = by_a = np.exp(min(a, 300.0))  # so that a sigmoid's slope is 0, and not NaN
        elif op == LOG:
            value, by_a = np.log(max(a, TINY)), 1 / a if a > TINY else 0.0
        elif op == SIN:
            value, by_a = np.sin(a), np.cos(a)
        elif op == COS:
            value, by_a = np.cos(a), -np.sin(a)
        elif op == TANH:
            value = np.tanh(a)
            by_a = 1 - value * value
        else:
            value, by_a = abs(a), np.sign(a)
        v[base + i], partials[i, 0], partials[i, 1] = value, by_a, by_b


@inlined
def _backpropagate(code: Ints, outputs: Ints, partials: Floats, adjoints: Floats) -> None:
    """Each rate's derivative in every register."""
    base = adjoints.shape[1] - len(code)
    for k in range(len(outputs)):
        for i in range(adjoints.shape[1]):
            adjoints[k, i] = 0.0
        adjoints[k, outputs[k]] = 1.0
        for i in range(outputs[k] - base, -1, -1):
            adjoint = adjoints[k, base + i]
            if adjoint != 0:
                adjoints[k, code[i, 1]] += adjoint * partials[i, 0]
                adjoints[k, code[i, 2]] += adjoint * partials[i, 1]


@compiled
def rates_at(code: Ints, outputs: Ints, registers: Floats, leaves: Floats) -> Floats:
    """For each row of variables and parameters: each rate, then its derivatives in them."""
    v, partials = registers.copy(), np.empty((len(code), 2))
    adjoints, width = np.empty((len(outputs), len(v))), leaves.shape[1]
    found = np.empty((len(leaves), len(outputs), 1 + width))
    for row in range(len(leaves)):
        for i in range(width):
            v[i] = leaves[row, i]
        _run(code, 0, len(code), v, partials)
        _backpropagate(code, outputs, partials, adjoints)
        for k in range(len(outputs)):
            found[row, k, 0] = v[outputs[k]]
            for i in range(width):
                found[row, k, 1 + i] = adjoints[k, i]
    return found


@compiled
def integrate(
    code: Ints,
    fixed: int,
    outputs: Ints,
    registers: Floats,
    thetas: Floats,
    starts: Floats,
    begins: Floats,
    pieces: Ints,
    times: Floats,
    schedule: Floats,
    atol: Floats,
    rtol: float,
    patience: float,
    derive: bool,
) -> tuple[Floats, int]:
    """Paths shaped (draws, times, states, width), and how many steps they took.

    `thetas` and `starts` have a row for each draw and piece.
    A row of `pieces` bounds its rows of `times`, then of `schedule`. The first `fixed` operations
    need only the parameters. With `derive`, each value is followed by its derivatives in the
    parameters and in its piece's start. A path is NaN from where it runs out of steps.
    """
    d, count, m = len(outputs), thetas.shape[2], schedule.shape[1] // 2
    width = 1 + count + d if derive else 1
    first = d + m + 1  # the parameters' first register
    found = np.full((len(thetas), len(times), d, width), np.nan)
    v, partials = registers.copy(), np.empty((len(code), 2))
    adjoints, size = np.zeros((d, len(v))), d * width
    y, trial, slopes, dense = np.empty(size), np.empty(size), np.empty((7, size)), np.empty(7)
    taken = 0
    for draw in range(len(thetas)):
        for piece in range(len(pieces)):
            for i in range(count):
                v[first + i] = thetas[draw, piece, i]
            _run(code, 0, fixed, v, partials)
            t, at, end, row = begins[piece], pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
            last_row, h, is_fresh = pieces[piece, 3] - 1, 0.0, True
            left = patience * (300 + 3 * (end - at) + 10 * (last_row - row))
            for j in range(size):
                y[j] = 0.0
            for k in range(d):
                y[k * width] = starts[draw, piece, k]
                if derive:
                    y[k * width + 1 + count + k] = 1.0
            while at < end and times[at] <= t:
                for k in range(d):
                    for j in range(width):
                        found[draw, at, k, j] = y[k * width + j]
                at += 1
            longest = (times[end - 1] - t) / 6
            while at < end and left > 0:
                while row < last_row and schedule[row + 1, 0] <= t:
                    row, is_fresh = row + 1, True
                stop = times[end - 1]
                if row < last_row:
                    stop = min(stop, schedule[row + 1, 0])
                for stage in range(0 if is_fresh else 1, 7):
                    if stage == 1:
                        if h == 0:
                            h = longest
                            for k in range(d):
                                room = abs(y[k * width]) + 30 * atol[k] / rtol
                                h = min(h, 0.05 * room / (abs(slopes[0, k * width]) + 1e-300))
                        h = min(h, longest, stop - t)
                    for j in range(size):
                        trial[j] = y[j]
                    for earlier in range(stage):
                        weight = h * _A[stage, earlier]
                        for j in range(size):
                            trial[j] += weight * slopes[earlier, j]
                    now = t + h * _C[stage]
                    for k in range(d):
                        v[k] = trial[k * width]
                    for i in range(m):
                        since = now - schedule[row, 0]
                        v[d + i] = schedule[row, 1 + i] + since * schedule[row, 1 + m + i]
                    v[d + m] = now
                    _run(code, fixed, len(code), v, partials)
                    if derive:
                        _backpropagate(code, outputs, partials, adjoints)
                        for k in range(d):
                            for j in range(count):
                                slopes[stage, k * width + 1 + j] = adjoints[k, first + j]
                            for j in range(1 + count, width):
                                slopes[stage, k * width + j] = 0.0
                            for i in range(d):
                                adjoint = adjoints[k, i]
                                if adjoint != 0:
                                    for j in range(1, width):
                                        slopes[stage, k * width + j] += (
                                            adjoint * trial[i * width + j]
                                        )
                    for k in range(d):
                        slopes[stage, k * width] = v[outputs[k]]
                is_fresh, left, taken, error = False, left - 1, taken + 1, 0.0
                for k in range(d):
                    miss = 0.0
                    for stage in range(7):
                        miss += _E[stage] * slopes[stage, k * width]
                    allowed = atol[k] + rtol * max(abs(y[k * width]), abs(trial[k * width]))
                    error += (h * miss / allowed) ** 2
                    if error == 0:  # at rest, only this keeps the derivatives stable
                        error = (h * adjoints[k, k] / 2) ** 10
                if not error <= 1:
                    h *= max(0.2, 0.9 * error**-0.1) if error < 1e10 else 0.2
                    if t + h == t:
                        break
                    continue
                reached = stop if h >= stop - t else t + h
                while at < end and times[at] <= reached:
                    s = (times[at] - t) / h
                    for stage in range(7):
                        p = _DENSE[stage]
                        dense[stage] = h * s * (p[0] + s * (p[1] + s * (p[2] + s * p[3])))
                    for k in range(d):
                        for j in range(width):
                            value = y[k * width + j]
                            for stage in range(7):
                                value += dense[stage] * slopes[stage, k * width + j]
                            found[draw, at, k, j] = value
                    at += 1
                for j in range(size):
                    y[j], slopes[0, j] = trial[j], slopes[6, j]
                t = reached
                h *= min(5.0, 0.9 * (error + 1e-20) ** -0.1)
                for k in range(d):
                    if abs(y[k * width]) > 1e12 * atol[k] / rtol:
                        left = 0
    return found, taken
