"""What the user knows: terms that are required or forbidden, and trends."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from boxlab.core.data import Column
from boxlab.data.gaps import is_labelled
from boxlab.errors import InputError

from .curves import CURVES, LINEAR, MONOTONE
from .forms import BENDS, CROSSED, FORMULA, REGULARISED, SERIAL, WALK, Part

_TRANSFORMS = ("log", "sqrt", "inverse")
_KINDS: dict[str, Callable[[Part], bool]] = {
    "interactions": lambda part: part.kind in ("pair", "variation") or part == CROSSED,
    "periodic": lambda part: part.kind == "cycle",
    "changing noise": lambda part: part.kind == "noise",
    "random walk": lambda part: part == WALK,
    "autoregressive": lambda part: part == SERIAL,
    "curves": lambda part: (
        part == BENDS
        or (
            part.kind == "term"
            and part[2:4] not in ((LINEAR, ""), ("groups", ""), ("proportional", ""))
        )
    ),
}
_SHAPES = {re.sub(r" \(.*", "", name).casefold(): name for name in CURVES}


class Pattern(NamedTuple):
    """An input, a curve in one, an interaction of two, or with no inputs a kind of part."""

    inputs: tuple[int, ...]
    name: str = ""
    transform: str = ""

    @property
    def part(self) -> Part:
        if len(self.inputs) == 2:
            return Part("pair", self.inputs)
        return Part("term", self.inputs, self.name or LINEAR, self.transform)

    def matches(self, part: Part) -> bool:
        if self.name in _KINDS:
            return bool(_KINDS[self.name](part))
        if len(self.inputs) == 2:
            return part.kind in ("pair", "variation") and set(part.inputs) == set(self.inputs)
        if not self.name:
            return self.inputs[0] in part.inputs and part.inputs[0] != FORMULA
        if part == BENDS:
            return self.name == "smooth"
        is_shape = part.transform == self.transform if self.transform else part.name == self.name
        return part.kind == "term" and is_shape and self.inputs in ((), part.inputs)


class Knowledge:
    def __init__(
        self,
        inputs: Sequence[Column],
        require: Sequence[str] = (),
        forbid: Sequence[str] = (),
        increasing: Sequence[str] = (),
        decreasing: Sequence[str] = (),
    ) -> None:
        self._inputs = inputs
        self.required = [self._pattern(text, "require") for text in require]
        self.forbidden = [self._pattern(text, "forbid") for text in forbid]
        self.signs: dict[int, int] = {}
        for key, sign, names in (("increasing", 1, increasing), ("decreasing", -1, decreasing)):
            for name in names:
                if is_labelled(inputs[place := self._place(name, key)]):
                    raise InputError(f"{name!r} is a category, so it cannot be {key}.")
                if self.signs.setdefault(place, sign) != sign:
                    raise InputError(f"{name!r} cannot be both increasing and decreasing.")
        for text, pattern in zip(require, self.required, strict=True):
            if not pattern.inputs:
                raise InputError(f"To require {text!r}, name its input, as in smooth(age).")
            is_input = not pattern.name and len(pattern.inputs) == 1
            if self.forbids(*pattern.inputs) if is_input else not self.allows(pattern.part):
                raise InputError(
                    f"{text!r} is required, but is forbidden or breaks a declared trend."
                )

    @property
    def is_empty(self) -> bool:
        return not (self.required or self.forbidden or self.signs)

    def forbids(self, place: int) -> bool:
        return Pattern((place,)) in self.forbidden

    def allows(self, part: Part) -> bool:
        if any(each.matches(part) for each in self.forbidden):
            return False
        if part == CROSSED:
            return not any(len(each.inputs) == 2 for each in self.forbidden)
        signs = [self.signs.get(place, 0) for place in part.inputs]
        if part.kind != "term":  # a factor on a positive parameter keeps the trend of its own input
            breaks = signs[1:] if part.kind == "variation" else signs
            return part.kind in ("noise", "formula") or part == REGULARISED or not any(breaks)
        if not signs[0]:
            return part.name != MONOTONE
        curve = CURVES[part.name]
        is_fixed = curve.whole or not curve.size
        return part.transform != "inverse" and (
            curve.trend == signs[0] if is_fixed else bool(curve.trend)
        )

    def _pattern(self, text: str, key: str) -> Pattern:
        text = str(text).strip()
        folded = text.casefold()
        if any(folded == column.name.casefold() for column in self._inputs):
            return Pattern((self._place(text, key),))
        if folded in _KINDS:
            return Pattern((), folded)
        shape, bracket, name = text.removesuffix(")").partition("(")
        places = (
            (self._place(name, key),)
            if bracket and shape.casefold() in (*_SHAPES, *_TRANSFORMS)
            else ()
        )
        if places or not bracket:
            if (shape := shape.casefold()) in _TRANSFORMS:
                return Pattern(places, LINEAR, shape)
            if shape in _SHAPES:
                return Pattern(places, _SHAPES[shape])
        if len(names := re.split("[:×]", text)) == 2 and names[0] != names[1]:
            return Pattern(tuple(sorted(self._place(name, key) for name in names)))
        return Pattern((self._place(text, key),))

    def _place(self, name: str, key: str) -> int:
        names = [column.name for column in self._inputs]
        found = [i for i, each in enumerate(names) if each == name.strip()]
        found = found or [
            i for i, each in enumerate(names) if each.casefold() == name.strip().casefold()
        ]
        if len(found) != 1:
            listed = ", ".join(map(repr, names))
            raise InputError(
                f"`{key}` names {name[:80]!r}, which is no input or term. The inputs are {listed}."
            )
        return found[0]
