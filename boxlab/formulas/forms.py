"""Structure and constants graded apart, for formulas that were fitted to noisy data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxlab.formulas.arrays import compute, is_computable
from boxlab.formulas.comparison import Points, Region
from boxlab.formulas.domains import Domain
from boxlab.formulas.equivalence import TOLERANCE, decide, read_region
from boxlab.formulas.rounding import MOST_DECIMALS, exact, fix_exponents
from boxlab.formulas.tree import Expression, ExpressionError, apply, number, symbol
from boxlab.formulas.verdicts import Equivalence, OutOfTime, Verdict

_ROWS = 120
_POLISH = 0.1  # what is left for precise arithmetic: constants too faint to fit in doubles
_FARTHEST = 200.0  # the logarithm of the largest factor by which a constant may be wrong
_STEP = 1e-6  # of a derivative, in a constant's logarithm
_IMPLIED = Expression("decimal", value=Decimal(1))


@dataclass(frozen=True)
class Constant:
    """A number of the hypothesis, without its sign. An implied factor is written as 1."""

    written: float
    exact: float
    error: float  # relative to the exact value


@dataclass(frozen=True)
class FormComparison:
    """The verdict is about the structure. `constants` are empty unless it is "equivalent"."""

    verdict: Verdict
    reason: str
    constants: tuple[Constant, ...] = ()

    @property
    def worst_error(self) -> float | None:
        if self.verdict != "equivalent":
            return None
        return max((constant.error for constant in self.constants), default=0.0)


def compare_forms(
    truth: Any,
    hypothesis: Any,
    domain: Domain = None,
    timeout: float = 10.0,
    *,
    points: Points = None,
    names: Iterable[str] | None = None,
    seed: int = 0,
) -> FormComparison:
    """Whether other constants would make the hypothesis the truth, and how far off each is.

    The constants are its decimals and, if those do not suffice, the factors implied before its
    terms. None may vanish or change sign, so a spurious term is a different structure. So is
    another exponent, if it is written as a whole number, a fraction or in quarters.
    """
    region = read_region(truth, hypothesis, domain, timeout, points, names, False, seed)
    try:
        return _compare(region)
    except OutOfTime:
        return FormComparison("undecided", region.deadline.missed().reason)


def _compare(region: Region) -> FormComparison:
    hypothesis = fix_exponents(region.other, TOLERANCE)
    written = _decimals(hypothesis)
    as_it_stands = decide(region, TOLERANCE)
    if as_it_stands:
        return _same(written, written, _held_exact(region, hypothesis, as_it_stands))
    if not (is_computable(region.reference) and is_computable(hypothesis)):
        return FormComparison("undecided", "Their constants cannot be fitted on arrays.")

    truth = _made_exact(region.reference)
    columns, valid = region.candidates() if region.spans else ({}, np.ones(1, bool))
    columns = {name: column[valid][:_ROWS] for name, column in columns.items()}
    why_undecided = as_it_stands.reason if as_it_stands.verdict == "undecided" else None

    def matched(form: Expression) -> FormComparison:
        fitted = _fit(region, form, written := _decimals(form), columns)
        other = _with(form, fitted, number)
        result = decide(replace(region, reference=truth, other=other), _POLISH)
        return (
            _same(written, fitted, result)
            if result
            else FormComparison(result.verdict, result.reason)
        )

    for form in _forms(fix_exponents(hypothesis.map(_folded), TOLERANCE)) if valid.any() else ():
        if len(_decimals(form)) > MOST_DECIMALS:
            why_undecided = f"The hypothesis has over {MOST_DECIMALS} constants."
            continue
        if (found := matched(form)).verdict == "equivalent":
            # Sharing an error among redundant constants would pass 1.04*a*1.04*b for a*b.
            fewer = _without_spare(form, [c.exact for c in found.constants], columns, region.kind)
            if fewer == form:
                return found
            found = again if (again := matched(fewer)).verdict == "equivalent" else found
            return _with_overall_factor(found, region, hypothesis, columns)
        if found.verdict == "undecided":
            why_undecided = found.reason
    if why_undecided:
        return FormComparison("undecided", why_undecided)
    return FormComparison("different", "No constants were found that make the two equal.")


def _with_overall_factor(
    found: FormComparison, region: Region, hypothesis: Expression, columns: dict[str, NDArray[Any]]
) -> FormComparison:
    """Redundant terms can cancel: 1002.0*x - 1000.0*x is twice x, with no constant 1% off."""
    with np.errstate(all="ignore"):
        truth = compute(region.reference, columns, region.kind)
        ratios = np.atleast_1d(np.real(compute(hypothesis, columns, region.kind) / truth))
    factor = float(np.median(ratios[np.isfinite(ratios)])) if np.isfinite(ratios).any() else 1.0
    if abs(factor - 1) <= 2 * (found.worst_error or 0) + TOLERANCE:
        return found
    return replace(found, constants=(*found.constants, Constant(factor, 1.0, abs(factor - 1))))


def _held_exact(region: Region, hypothesis: Expression, result: Equivalence) -> Equivalence:
    """The same result with only the hypothesis's decimals moving, where that is possible."""
    if not (result.moved and _decimals(region.reference)):
        return result
    truth = _made_exact(region.reference)
    return decide(replace(region, reference=truth, other=hypothesis), 2 * TOLERANCE) or result


def _made_exact(formula: Expression) -> Expression:
    return formula.map(lambda node: exact(node.value) if node.op == "decimal" else node)


def _same(written: list[float], fitted: list[float], result: Equivalence) -> FormComparison:
    moved = {float(decimal): value for decimal, value in result.moved}
    pairs = [(was, moved.get(now, now)) for was, now in zip(written, fitted, strict=True)]
    constants = tuple(Constant(was, now, abs(was / now - 1)) for was, now in pairs)
    return FormComparison("equivalent", "They are equal but for their constants.", constants)


def _is_free(node: Expression) -> bool:
    return node.op == "decimal" and 1e-300 < node.value < 1e300


def _decimals(expression: Expression) -> list[float]:
    return [float(node.value) for node in expression.walk() if _is_free(node)]


def _with(form: Expression, values: Iterable[Any], leaf: Callable[[Any], Expression]) -> Expression:
    remaining = iter(values)
    return form.map(lambda node: leaf(next(remaining)) if _is_free(node) else node)


def _folded(node: Expression) -> Expression:
    """A part without symbols is one constant, or 1002.0 - 1000.0 would be 0.1% away from 1."""
    if node.symbols or node.op in ("decimal", "neg") or not _decimals(node):
        return node
    value = float(compute(node, {}))
    return number(value) if 1e-299 < abs(value) < 1e299 else node


def _without_spare(
    form: Expression, fitted: list[float], columns: dict[str, NDArray[Any]], kind: type
) -> Expression:
    """Each constant whose effect stronger ones can have is held as it was written."""
    from scipy.linalg import qr  # slow to import

    model, slots = _model(form)

    def values(nudges: NDArray[Any]) -> NDArray[Any]:
        constants = dict(zip(slots, fitted * np.exp(nudges), strict=True))
        return np.atleast_1d(compute(model, columns | constants, kind))

    with np.errstate(all="ignore"):
        ratios = [values(step) / values(-step) for step in _STEP * np.eye(len(slots))]
        slopes = np.nan_to_num(np.log(np.abs(ratios)).T / (2 * _STEP), posinf=0, neginf=0)
    slopes /= np.abs(slopes).max(axis=1, keepdims=True, initial=1)  # beside a zero they are huge
    triangle, order = qr(slopes, mode="r", pivoting=True)
    own, whole = np.zeros(len(slots)), np.linalg.norm(slopes, axis=0)
    own[order[: len(slopes)]] = np.abs(np.diag(triangle))
    is_spare = iter((own < 1e-6 * whole) & (whole > 1e-3))  # rounding hides a faint one's effect
    return form.map(lambda node: exact(node.value) if _is_free(node) and next(is_spare) else node)


def _model(form: Expression) -> tuple[Expression, list[str]]:
    """With a symbol for each constant, and their names, which no variable can have."""
    slots = [f"constant {index}\n" for index in range(len(_decimals(form)))]
    return _with(form, slots, symbol), slots


def _forms(hypothesis: Expression) -> Iterator[Expression]:
    """As it is; with a factor in front; and with one before every term and argument."""

    def has_factor(node: Expression) -> bool:
        if node.op in ("mul", "div", "neg"):
            return any(map(has_factor, node.args))
        return _is_free(node)

    def scaled(node: Expression) -> Expression:
        return node if has_factor(node) else apply("mul", _IMPLIED, node)

    def inside(node: Expression) -> Expression:
        if not node.symbols or node.op in ("mul", "div", "neg", "sqrt", "abs"):
            return node
        if node.op == "pow":
            base, exponent = node.args
            return node.with_args(base, scaled(exponent) if exponent.symbols else exponent)
        return node.with_args(*map(scaled, node.args))

    try:
        every = hypothesis.map(inside)
        forms = [hypothesis, scaled(hypothesis), every if every.op == "add" else scaled(every)]
    except ExpressionError:  # too large to take more factors
        forms = [hypothesis]
    return (form for form in dict.fromkeys(forms) if _decimals(form))


def _fit(
    region: Region, form: Expression, written: list[float], columns: dict[str, NDArray[Any]]
) -> list[float]:
    """The constants that bring `form` nearest to the truth, in double precision."""
    from scipy.optimize import least_squares  # slow to import

    model, slots = _model(form)
    target = np.atleast_1d(compute(region.reference, columns, region.kind))

    def residuals(logs: NDArray[Any]) -> NDArray[Any]:
        region.deadline.left()
        constants = dict(zip(slots, written * np.exp(logs), strict=True))
        ratio = compute(model, columns | constants, region.kind) / target
        # Near 1 this is the relative error; far from it, it keeps a slope at every scale.
        errors = np.where(np.real(ratio) > 0, np.log(np.abs(ratio)), 3 + np.arcsinh(np.abs(ratio)))
        both = np.concatenate([errors, np.imag(ratio)])
        return np.concatenate([np.where(np.isfinite(both), both, 10.0), 1e-7 * logs])

    logs = np.zeros(len(written))
    with np.errstate(all="ignore"):
        # The second loss ignores the points where a wrong constant has put a pole or a zero astray.
        for loss, scale in (("soft_l1", 0.1), ("cauchy", 0.01)):
            logs = least_squares(
                residuals, logs, loss=loss, f_scale=scale, gtol=1e-12, max_nfev=60
            ).x
    values = written * np.exp(np.clip(logs, -_FARTHEST, _FARTHEST))
    return [float(value) for value in np.clip(values, 1e-299, 1e299)]
