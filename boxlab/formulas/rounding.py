"""Finding the exact constants that rounded decimals stand for."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from boxlab.formulas.precise import Run, Step, Undefined, Unresolved, context
from boxlab.formulas.tree import Expression, apply, number

MOST_DECIMALS = 40
_MOST_STEPS = 25


def exact(decimal: Decimal | Fraction) -> Expression:
    top, bottom = decimal.as_integer_ratio()
    return number(top) if bottom == 1 else apply("div", number(top), number(bottom))


def fix_exponents(expression: Expression, tolerance: float) -> Expression:
    """Make exact each exponent that is written as quarters, or is whole but for rounding.

    The first keeps the slack of x**0.5 from hiding a wrong factor. The second lets
    (x - y)**2.0000001 have a value where x < y.
    """

    def fixed(part: Expression) -> Expression:
        if part.op == "neg":
            return part.with_args(fixed(part.args[0]))
        if part.op != "decimal":
            return part
        value = Fraction(part.value)
        if abs(value - round(value)) <= Fraction(min(tolerance, 1e-5)) * value and value < 20:
            return number(round(value))
        return exact(value) if (4 * value).denominator == 1 else part

    return expression.map(
        lambda node: node.with_args(node.args[0], fixed(node.args[1])) if node.op == "pow" else node
    )


def reconcile(
    reference: Step, other: Step, runs: Sequence[Run], tolerance: float, bits: int
) -> dict[Decimal, Any] | None:
    """The nearby decimals with which both agree best at the runs' points. None if they are far.

    This is Levenberg–Marquardt with damping in proportion to the residual, which converges
    quadratically, to a near solution, even if constants are redundant (Yamashita and Fukushima).
    """
    mp = context()
    mp.prec = 3 * bits
    written = sorted(reference.decimals | other.decimals)
    start = [mp.mpf(str(decimal)) for decimal in written]
    moves, nudge = mp.zeros(len(written), 1), mp.ldexp(1, -bits)

    def gap(run: Run) -> Any:
        return run.value(reference) - run.value(other)

    def slope(run: Run, index: int) -> Any:
        decimal = written[index]
        unchanged = {step: x for step, x in run.values.items() if decimal not in step.decimals}
        nudged = {**run.decimals, decimal: run.decimals[decimal] + start[index] * nudge}
        return (gap(replace(run, decimals=nudged, values=unchanged)) - gap(run)) / nudge

    def rows(values: list[Any]) -> list[Any]:
        scaled = [value / scale for value, scale in zip(values, scales, strict=True)]
        return scaled if runs[0].real else [part for x in scaled for part in (x.real, x.imag)]

    try:
        scales = [max(abs(run.value(reference)), abs(run.value(other))) or 1 for run in runs]
        previous, stalls = mp.inf, 0
        for _ in range(_MOST_STEPS):
            decimals = {d: x * (1 + move) for d, x, move in zip(written, start, moves, strict=True)}
            runs = [replace(run, decimals=decimals, values={}) for run in runs]
            residuals = rows([gap(run) for run in runs])
            size = mp.norm(residuals)
            stalls += size > 0.9 * previous
            if size < mp.ldexp(1, -2 * bits) or stalls == 2:
                break
            previous = size
            columns = [rows([slope(run, i) for run in runs]) for i in range(len(written))]
            damping = max(size * max(0.3, 0.003 / tolerance), mp.ldexp(1, -3 * bits // 4))
            normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
            normal += damping**2 * mp.eye(len(written))
            moves -= mp.lu_solve(normal, [mp.fdot(column, residuals) for column in columns])
            if mp.norm(moves, mp.inf) > min(10 * tolerance, 0.9):
                return None
    except (Undefined, Unresolved, ZeroDivisionError):
        return None

    # The two sides share one tolerance: 1.0 does not meet 1.00002 half way.
    shifts = {d: abs(decimals[d] / x - 1) for d, x in zip(written, start, strict=True)}
    own = (reference.decimals - other.decimals, other.decimals - reference.decimals)
    apart = sum(max((shifts[decimal] for decimal in side), default=0) for side in own)
    return decimals if max(apart, *shifts.values()) <= tolerance * (1 + 1e-3) else None
