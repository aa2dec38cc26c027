"""What a function returned. It comes from a sandbox that ran foreign code, so it is checked."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from boxlab.suites.challenges.shapes import Shape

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
