"""An answer against its truth, part by part.

The answer comes from a sandbox that ran foreign code, so its form is checked first.
"""

import decimal
import time
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from boxlab.errors import InputError
from boxlab.suites.challenges.problems import Problem
from boxlab.suites.challenges.source import Shape

_Real = Annotated[Decimal, Field(allow_inf_nan=True)]
_FITS = {
    "number": ("number",),
    "integer": ("number",),
    "text": ("text",),
    "boolean": ("boolean",),
    "expression": ("expression", "number"),
    "interval": ("interval", "union", "set"),
    "list": ("list",),
    "tuple": ("list",),
    "set": ("set",),
}
_LONGEST_SHOWN = 80

DIGITS = 12  # significant, where a problem sets no tolerance

_ARITHMETIC = decimal.Context(prec=60, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
_SLACK = Decimal("1.001")  # so that binary rounding does not decide an answer on the boundary
_SECONDS_A_PAIR = 10.0


class Value(BaseModel):
    kind: Literal[
        "number", "expression", "text", "boolean", "list", "set", "interval", "union", "other"
    ]
    real: _Real = Decimal(0)
    imag: _Real = Decimal(0)
    is_integer: bool = False  # by its type, not only by its value
    text: str = ""
    truth: bool = False
    items: list["Value"] = []
    open: tuple[bool, bool] = (False, False)
    data: list[Any] | None = None  # for `boxlab.formulas.from_data`
    written: str | None = None  # of an expression that has no `data`
    symbols: list[str] = []

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.kind == "interval" and len(self.items) != 2:
            raise ValueError("an interval has two ends")
        if self.real.is_snan() or self.imag.is_snan():
            raise ValueError("a signalling NaN cannot be compared")
        return self

    @property
    def is_nan(self) -> bool:
        return self.real.is_nan() or self.imag.is_nan()

    @property
    def is_comparable(self) -> bool:
        is_usable = self.kind != "other" and not self.is_nan
        return is_usable and all(item.is_comparable for item in self.items)

    def __str__(self) -> str:
        text = self._text()
        return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 1] + "…"

    def _text(self) -> str:
        inner = ", ".join(map(str, self.items[:_LONGEST_SHOWN]))
        if self.kind == "interval":
            return "[("[self.open[0]] + inner + "])"[self.open[1]]
        if self.kind == "number" and self.is_integer:
            return str(self.real)
        if self.kind == "number":
            real, imag = (float("nan" if x.is_nan() else x) for x in (self.real, self.imag))
            return f"{complex(real, imag) if imag else real:.14g}"
        forms = {"list": f"({inner})", "set": f"{{{inner}}}", "union": f"Union({inner})"}
        forms |= {"boolean": str(self.truth), "text": repr(self.text)}
        return forms.get(self.kind, self.text)


class Returned(BaseModel):
    """The reply of `runner.handle`."""

    values: list[Value] = []  # one for each case
    labels: list[str] = []  # of the test cases, if there are any
    cases: str | None = None  # their inputs, pickled for the next sandbox and never opened here
    needs: list[str] = []  # the arguments that only a test case could give
    symbols: list[str] = []  # the template's
    domain: dict[str, str] = {}


def part_name(whole: str, shape: Shape, place: int) -> str:
    return shape.item(place).name or f"{whole}[{place}]"


def misfit(
    value: Value, shape: Shape, symbols: Collection[str], part: str
) -> tuple[str, str] | None:
    """The first part that is not of the type that the template declares, and why."""
    is_fraction = value.real.is_finite() and value.real != value.real.to_integral_value()
    if (
        value.kind == "other"
        or value.kind not in _FITS.get(shape.kind, value.kind)
        or (shape.kind == "integer" and is_fraction)
    ):
        return part, f"It is {value}, but the template declares {shape}."
    if value.is_nan:
        return part, "It is not a number."
    if shape.kind == "tuple" and shape.items and len(value.items) != len(shape.items):
        return part, f"It has {len(value.items)} parts, but the template has {len(shape.items)}."
    unknown = [name for name in value.symbols if name not in symbols and not is_derived(name)]
    if unknown and shape.kind != "any":
        return part, f"It uses {', '.join(unknown)}, which the template does not declare."
    faults = (
        misfit(item, shape.item(place), symbols, part_name(part, shape, place))
        for place, item in enumerate(value.items)
    )
    return next(filter(None, faults), None)


def is_derived(symbol: str) -> bool:
    """Whether the runner made this symbol, from an inner product or the quantum ħ."""
    return symbol.startswith("<") or symbol == "hbar"


class Difference(NamedTuple):
    part: str
    reason: str
    is_certain: bool = True


class Comparison:
    """For one answer. Expressions that are still to compare after `seconds` are undecided."""

    def __init__(self, problem: Problem, domain: Mapping[str, str], seconds: float) -> None:
        self._problem, self._domain = problem, {**domain, **problem.domain}
        self._deadline = time.monotonic() + seconds

    def differences(
        self, truth: Value, answer: Value, shape: Shape, part: str
    ) -> Iterator[Difference]:
        kinds = {truth.kind, answer.kind}
        unlike = Difference(part, f"It is {answer}, but should be {truth}.")
        if kinds == {"number"}:
            if not self._is_close(truth, answer, shape):
                yield unlike
        elif truth.kind == "text" or kinds == {"expression", "text"}:
            # SymPy's tuples and sets turn a word into a symbol.
            if answer.kind not in ("text", "expression") or _word(truth) != _word(answer):
                yield unlike
        elif kinds <= {"number", "expression"}:
            yield from self._expressions(truth, answer, part)
        elif kinds == {"list"}:
            yield from self._in_order(truth, answer, shape, part)
        elif kinds in ({"set"}, {"union"}) or (truth.kind, answer.kind) == ("set", "list"):
            yield from self._in_any_order(truth, answer, shape, part)
        elif kinds == {"interval"}:
            yield from self._intervals(truth, answer, part)
        elif kinds != {"boolean"} or truth.truth != answer.truth:
            yield unlike

    def _is_close(self, truth: Value, answer: Value, shape: Shape) -> bool:
        if truth.is_nan or answer.is_nan:
            return False
        if (truth.real, truth.imag) == (answer.real, answer.imag):
            return True
        if not all(x.is_finite() for x in (truth.real, truth.imag, answer.real, answer.imag)):
            return False
        error, absolute = self._problem.error, self._problem.absolute_error
        is_default = error is None and absolute is None
        are_counts = truth.is_integer and answer.is_integer and shape.kind != "number"
        if shape.kind == "integer" or (are_counts and is_default):
            return False
        with decimal.localcontext(_ARITHMETIC):
            size = (truth.real**2 + truth.imag**2).sqrt()
            gap = ((truth.real - answer.real) ** 2 + (truth.imag - answer.imag) ** 2).sqrt()
            if is_default:  # one unit in the last digit
                allowed = Decimal(1).scaleb(size.adjusted() + 1 - DIGITS if size else -DIGITS)
            else:
                scale = size or Decimal(absolute is None)
                allowed = max(Decimal(error or 0) * scale, Decimal(absolute or 0))
            return gap <= allowed * _SLACK

    def _expressions(self, truth: Value, answer: Value, part: str) -> Iterator[Difference]:
        from boxlab.formulas import equivalent, from_data
        from boxlab.formulas.equivalence import LOOSEST

        if any(v.is_nan or v.real.is_infinite() or v.imag.is_infinite() for v in (truth, answer)):
            yield Difference(part, f"It is {answer}, but should be {truth}.")
            return
        if (truth.kind, truth.data, truth.written) == (answer.kind, answer.data, answer.written):
            return
        if (seconds := min(_SECONDS_A_PAIR, self._deadline - time.monotonic())) <= 0:
            yield Difference(part, "The time for comparing expressions ran out.", False)
            return
        if truth.written is not None or answer.written is not None:
            yield Difference(part, f"{answer} is not written like {truth}.", False)
            return
        names = {*truth.symbols, *answer.symbols}
        domain: dict[str, Any] = {name: "complex" for name in names if _is_overlap(name)}
        domain |= {name: kind for name, kind in self._domain.items() if name in names}
        try:
            result = equivalent(
                from_data(_data(truth)),
                from_data(_data(answer)),
                domain=domain,
                tolerance=min(self._problem.error or 10.0 ** (1 - DIGITS), LOOSEST),
                timeout=seconds,
            )
        except InputError as error:
            yield Difference(part, str(error), False)
            return
        if result.verdict != "equivalent":
            reason = result.reason.replace("first is", "truth is").replace("e second", "e answer")
            yield Difference(part, reason, result.verdict == "different")

    def _in_order(
        self, truth: Value, answer: Value, shape: Shape, part: str
    ) -> Iterator[Difference]:
        if len(truth.items) != len(answer.items):
            yield _miscount(truth, answer, part)
            return
        for place, pair in enumerate(zip(truth.items, answer.items, strict=True)):
            yield from self.differences(*pair, shape.item(place), part_name(part, shape, place))

    def _in_any_order(
        self, truth: Value, answer: Value, shape: Shape, part: str
    ) -> Iterator[Difference]:
        """Within a tolerance an element may fit several, so they are paired one to one."""
        from scipy.optimize import linear_sum_assignment

        if len(truth.items) != len(answer.items):
            yield _miscount(truth, answer, part)
            return
        if truth.items == answer.items:
            return
        certain = len(truth.items) + 1  # costs more than all pairs being undecided

        def cost(true: Value, given: Value) -> int:
            total = 0
            for difference in self.differences(true, given, shape.item(0), part):
                if difference.is_certain:
                    return certain
                total = 1
            return total

        costs = [[cost(true, given) for given in answer.items] for true in truth.items]
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            if costs[row][column]:
                reason = f"It has {answer.items[column]}, and lacks {truth.items[row]}."
                yield Difference(part, reason, costs[row][column] == certain)

    def _intervals(self, truth: Value, answer: Value, part: str) -> Iterator[Difference]:
        for side, name in enumerate(("left", "right")):
            end = f"{part}, {name} end"
            yield from self.differences(truth.items[side], answer.items[side], Shape(), end)
            if truth.open[side] != answer.open[side]:
                yield Difference(end, f"It should be {'open' if truth.open[side] else 'closed'}.")


def _miscount(truth: Value, answer: Value, part: str) -> Difference:
    return Difference(part, f"It has {len(answer.items)} item(s), not {len(truth.items)}.")


def _word(value: Value) -> str:
    return " ".join(unicodedata.normalize("NFKC", value.text).casefold().split())


def _is_overlap(symbol: str) -> bool:
    """Of two different states: `<a|a>` is positive."""
    return symbol.startswith("<") and len(set(symbol.strip("<>").split("|"))) > 1


def _data(value: Value) -> Any:
    if value.kind == "expression":
        return value.data
    if value.is_integer:
        return ["Rational", str(value.real), "1"]
    real, imag = (["Float", str(part)] for part in (value.real, value.imag))
    return ["Add", real, ["Mul", imag, ["ImaginaryUnit"]]] if value.imag else real
