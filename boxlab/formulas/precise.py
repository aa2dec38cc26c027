"""Expressions evaluated at one point, to hundreds of digits.

Every inexact result is jittered in its last bits. A value that cancellation has emptied then
changes from run to run, so it cannot pass for a real difference.
"""

import random
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import mpmath

from boxlab.formulas.functions import COMPARISONS, FUNCTIONS
from boxlab.formulas.tree import BINDERS, Expression
from boxlab.formulas.verdicts import Deadline

_JITTER_BITS = 24
_MOST_TERMS = 2000
_LARGEST_SPECIAL = 200  # beyond it most special functions take seconds
_ARITHMETIC = {"add", "mul", "div", "neg"}
_EXACT = {"neg", "sign", "floor", "ceil", "Heaviside", "And", "Or", "Not", *COMPARISONS}
_EXACT_IF_SHORT = {"add", "mul", "div", "pow", "sqrt", "abs", "mod", "factorial", "binomial"}
_SATURATING = {"tanh": 1, "coth": 1, "expm1": 1, "erf": 2, "erfc": 2}  # to 1, as exp(-x**power)
_ANY_SIZE = {"gamma", "factorial", "loggamma", "erf", "erfc", "binomial", "beta", "LambertW"}
_GROWING = {"exp", "expm1", "sin", "cos", "tan", "cot", "sec", "csc", "unknown"} | _ANY_SIZE
_GROWING |= {"sinh", "cosh", "tanh", "coth", "sech", "csch"}
_CURVED = {name for name, function in FUNCTIONS.items() if 1 in function.arity}
_CURVED -= {"sqrt", "cbrt", "abs", "log", "re", "im", "arg", "conjugate", *_EXACT}

_threads = threading.local()


class Undefined(Exception):
    """No value. `witness` is the imaginary part that was not allowed, which may be mere noise."""

    def __init__(self, witness: Any = 1) -> None:
        self.witness = witness


class Unresolved(Exception):
    """A value that cannot be worked out at a fair cost."""


class TooLarge(Unresolved):
    """An exponent that itself has dozens of digits."""


class Gigantic(Exception):
    """A constant that is too large, so that no point can help."""


@dataclass(eq=False)
class Step:
    """A distinct subexpression. `decimals` are the adjustable constants that it holds."""

    op: str
    args: tuple["Step", ...]
    value: Any
    decimals: frozenset[Decimal]
    is_constant: bool


def link(expression: Expression, known: dict[Any, Step]) -> Step:
    """Steps in which equal parts, here or in `known`, are one, and so are evaluated once."""
    args = tuple([link(arg, known) for arg in expression.args])
    key = (expression.op, args, expression.value)
    if key not in known:
        own = [expression.value] if expression.op == "decimal" and expression.value else []
        decimals = frozenset(own).union(*(arg.decimals for arg in args))
        known[key] = Step(expression.op, args, expression.value, decimals, not expression.symbols)
    return known[key]


def context() -> Any:
    """This thread's own mpmath context: the precision of the shared one is global."""
    if not hasattr(_threads, "mp"):
        _threads.mp = mpmath.mp.clone()
    return _threads.mp


@dataclass
class Run:
    """One evaluation, at the precision that the context has."""

    point: Mapping[str, Any]
    real: bool
    deadline: Deadline
    decimals: Mapping[Decimal, Any]  # those that differ from what was written
    noise: random.Random | None = None
    room: int = 1  # multiplies the limits on size
    values: dict[Step, Any] = field(default_factory=dict)
    mp: Any = field(default_factory=context)

    def value(self, step: Step) -> Any:
        if step not in self.values:
            self.values[step] = self._work_out(step)
        return self.values[step]

    def jitter(self, value: Any, bits: int) -> Any:
        if self.noise is None:
            return value
        if isinstance(value, self.mp.mpc):
            return self.mp.mpc(self.jitter(value.real, bits), self.jitter(value.imag, bits))
        shift = self.noise.getrandbits(_JITTER_BITS + 1) - (1 << _JITTER_BITS)
        return value * self.mp.mpf(((1 << bits) + shift, -bits))

    def faintness(self) -> dict[tuple[Step, int], float]:
        """How many bits below its surroundings each term, or each function's curvature, lies."""
        mp = self.mp
        found: dict[tuple[Step, int], float] = {}
        for step in self.values:
            args = [self.values.get(arg) for arg in step.args]
            if step.op == "add":
                largest = max(map(mp.mag, args))
                found |= {(step, i): largest - mp.mag(x) for i, x in enumerate(args) if x}
            elif step.op in _SATURATING and args[0] and mp.mag(args[0]) > 0:
                found[step, 0] = 3 * float(min(abs(args[0]), 1e6)) ** _SATURATING[step.op]
            elif step.op == "pow" and args[1]:
                found[step, 0] = -mp.mag(args[1])
            elif step.op in _CURVED and args[0] and mp.isfinite(args[0]):
                found[step, 0] = abs(mp.mag(args[0]))
        return found

    def extremity(self, steps: Iterable[Step]) -> float:
        """How many bits the most extreme or saturated value that feeds `steps` is from 1."""
        feeding: set[Step] = set()
        pending = [arg for step in steps for arg in step.args]
        while pending:
            if (step := pending.pop()) in self.values and step not in feeding:
                feeding.add(step)
                pending += step.args
        sizes = [abs(self.mp.mag(x)) for step in feeding if (x := self.values[step])]
        depths = self.faintness().items()
        sizes += [
            depth for (step, _), depth in depths if step in feeding and step.op in _SATURATING
        ]
        return max((size for size in sizes if size != self.mp.inf), default=0)

    def _work_out(self, step: Step) -> Any:
        mp, op = self.mp, step.op
        match op:
            case "symbol":
                return mp.convert(self.point[step.value])
            case "decimal" if step.value in self.decimals:
                return self.decimals[step.value]
            case "integer" | "decimal":
                top, bottom = step.value.as_integer_ratio()
                return mp.mpf(top) / bottom
            case "pi":
                return self.jitter(+mp.pi, mp.prec)
            case "imaginary":
                return mp.mpc(0, 1)
            case "infinity":
                return mp.inf
            case "Piecewise":
                for piece, condition in zip(step.args[::2], step.args[1::2], strict=True):
                    if self.value(condition):
                        return self.value(piece)
                raise Undefined
        args = [self.value(arg) for arg in (step.args[2:] if op in BINDERS else step.args)]
        if op not in _ARITHMETIC:
            self.deadline.left()
            self._check_size(step, args)
        try:
            result = mp.convert(
                self._bind(step, *args) if op in BINDERS else self._apply(step, args)
            )
        except (ZeroDivisionError, ValueError, TypeError):
            raise Undefined from None
        except (mp.NoConvergence, OverflowError, NotImplementedError, RecursionError):
            raise Unresolved from None
        if not mp.isfinite(result) and (op not in _ARITHMETIC or mp.isnan(result)):
            raise Undefined
        if isinstance(result, mp.mpc):
            if not result.imag:
                result = result.real
            elif self.real:
                raise Undefined(result.imag)
        if op in _EXACT or (op in _EXACT_IF_SHORT and all(map(self._is_short, (result, *args)))):
            return result
        return self.jitter(result, mp.prec)

    def _is_short(self, value: Any) -> bool:
        """Arithmetic on these is exact, which keeps the exponent of (-1)**(n + 1) whole."""
        if isinstance(value, self.mp.mpc):
            return self._is_short(value.real) and self._is_short(value.imag)
        return bool(value.bc <= 60 and abs(value.exp) <= 60)

    def _apply(self, step: Step, args: list[Any]) -> Any:
        mp = self.mp
        match step.op:
            case "add":
                return sum(args[1:], args[0])
            case "mul":
                return mp.fprod(args)
            case "div":
                return args[0] / args[1]
            case "neg":
                return -args[0]
            case "pow":
                return args[0] ** args[1]
            case "Eq" | "Ne" | "KroneckerDelta":
                return mp.almosteq(*args, mp.ldexp(1, -mp.prec // 2), 0) != (step.op == "Ne")
            case "unknown":  # any function that has no symmetry will do
                draw = random.Random(step.value).random
                waves = [mp.sin(draw() + mp.fsum(draw() * x for x in args)) for _ in range(3)]
                return mp.fdot((1 + draw(), wave) for wave in waves)
        precise = FUNCTIONS[step.op].precise
        return precise(mp, *args) if precise else getattr(mp, step.op)(*args)

    def _check_size(self, step: Step, args: list[Any]) -> None:
        """Keep every call to a few milliseconds, since a deadline cannot interrupt one."""
        mp, op = self.mp, step.op
        if op in BINDERS:
            return
        sizes = [mp.mag(x) if x and mp.isfinite(x) else 0 for x in args]
        if op == "pow":
            digits = sizes[1] + abs(sizes[0]).bit_length()
        else:
            digits = max(sizes) if op in _GROWING else 0
        parts = [part for x in args if isinstance(x, mp.mpc) for part in (x.real, x.imag) if part]
        widest = max((abs(mp.mag(part)) for part in parts), default=0)
        if digits > 200 * self.room or widest > 10_000 * self.room**2:
            raise Gigantic if step.is_constant and digits > 400 else TooLarge
        if op in FUNCTIONS and FUNCTIONS[op].special:
            large = op not in _ANY_SIZE and any(abs(x) > _LARGEST_SPECIAL for x in args)
            if (large and not step.is_constant) or min(sizes) < -2000:
                raise Unresolved

    def _bind(self, step: Step, low: Any, high: Any) -> Any:
        mp, (body, variable) = self.mp, step.args[:2]

        def at(value: Any) -> Any:
            self.deadline.left()
            point = {**self.point, variable.value: value}
            return Run(point, self.real, self.deadline, self.decimals, room=2).value(body)

        try:
            if step.op == "Integral":
                result, error = mp.quad(at, [low, high], error=True)
                if error > mp.ldexp(abs(result), -mp.prec // 3):
                    raise Unresolved
                return result
            if not all(mp.isint(end) or mp.isinf(end) for end in (low, high)):
                raise Unresolved
            if mp.isinf(high - low):
                if step.op == "Product":
                    return mp.nprod(at, [low, high], strict=True)
                return mp.nsum(at, [low, high], strict=True)
        except Undefined:  # perhaps only at a node of the rule
            raise Unresolved from None
        if not -1 <= high - low <= _MOST_TERMS:
            raise Unresolved
        terms = [self.jitter(at(index), mp.prec) for index in range(int(low), int(high) + 1)]
        return mp.fsum(terms) if step.op == "Sum" else mp.fprod(terms)
