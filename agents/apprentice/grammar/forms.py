"""A sentence of the grammar: one outcome's model, as a set of choices.

A form holds no data, so it can be scored again on other rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from .curves import CURVES, GROUPS, LINEAR, PROPORTIONAL
from .setting import Axis, Setting

Kind = Literal["formula", "term", "cycle", "pair", "variation", "noise", "option"]


class Part(NamedTuple):
    """One choice, about the `inputs` at these places.

    In a `variation`, the parameter `name` of the first input's curve (or of the formula, at -1)
    differs along the second. A `formula` has its text as `transform`.
    A `cycle` with no `harmonics` is a season of the calendar.
    """

    kind: Kind
    inputs: tuple[int, ...] = ()
    name: str = ""
    transform: str = ""
    period: float = 0.0
    harmonics: int = 0

    @property
    def is_mechanism(self) -> bool:
        return self.kind == "formula" or (self.kind == "term" and CURVES[self.name].whole)


_CALENDAR = {1.0: "a daily", 7.0: "a weekly", 365.25: "a yearly"}
FORMULA = -1
REGULARISED = Part("option", name="regularised slopes")
BENDS = Part("option", name="regularised bends")
CROSSED = Part("option", name="regularised interactions")
WALK = Part("option", name="a random walk")
SERIAL = Part("option", name="autoregressive errors")
CORRELATED = Part("option", name="correlated group effects")
WIDE = Part("option", name="wide priors")
WITH_THE_MEAN = Part("noise", name="noise that follows the mean")
IN_PROPORTION = Part("noise", name="additive and proportional noise")


def term(place: int, name: str, transform: str = "") -> Part:
    return Part("term", (place,), name, transform)


def plain_term(axis: Axis, regularised: bool = False) -> Part:
    if axis.column.role == "offset":
        return term(axis.place, PROPORTIONAL)
    if axis.has_levels:
        return term(axis.place, GROUPS)
    return term(axis.place, LINEAR, "log" * (regularised and axis.is_skewed))


@dataclass(frozen=True)
class Form:
    family: str
    parts: frozenset[Part] = frozenset()

    def __contains__(self, part: Part) -> bool:
        return part in self.parts

    @cached_property
    def ordered(self) -> list[Part]:
        return sorted(self.parts)

    def of(self, kind: Kind) -> list[Part]:
        return [part for part in self.ordered if part.kind == kind]

    @cached_property
    def terms(self) -> dict[int, Part]:
        """By input. A formula is at -1."""
        parts = (*self.of("formula"), *self.of("term"))
        return {part.inputs[0] if part.kind == "term" else FORMULA: part for part in parts}

    @cached_property
    def mechanism(self) -> Part | None:
        return next((part for part in self.terms.values() if part.is_mechanism), None)

    @cached_property
    def inputs(self) -> frozenset[int]:
        """Those that move the mean."""
        return frozenset(i for p in self.parts if p.kind != "noise" for i in p.inputs) - {FORMULA}

    @property
    def is_regularised(self) -> bool:
        return REGULARISED in self.parts

    def under(self, family: str) -> "Form":
        return Form(family, self.parts)

    def plus(self, *parts: Part) -> "Form":
        """A new curve replaces its input's old one, and keeps the variations that it can."""
        kept = set(self.parts)
        for new in parts:
            if new.kind == "term" and (old := self.terms.get(new.inputs[0])):
                kept = {_carried(part, old, new) for part in kept}
            if new.kind in ("term", "noise"):
                kept -= {old for old in kept if old[:2] == new[:2]}
            if new.kind == "cycle":
                kept -= {old for old in kept if old[:2] == new[:2] and old.period == new.period}
            kept.add(new)
        return Form(self.family, frozenset(kept))._tidied()

    def minus(self, *parts: Part) -> "Form":
        return Form(self.family, self.parts - set(parts))._tidied()

    def toggled(self, part: Part) -> "Form":
        return self.minus(part) if part in self else self.plus(part)

    def without_input(self, place: int) -> "Form":
        return self.minus(*(p for p in self.parts if place in p.inputs and p.kind != "noise"))

    def _supports(self, part: Part) -> bool:
        if not self.terms.keys() >= set(part.inputs):
            return False
        own = self.terms[part.inputs[0]]
        return (
            part.kind == "pair" or own.kind == "formula" or part.name in CURVES[own.name].variable
        )

    def _tidied(self) -> "Form":
        """Without what has lost its footing."""
        joint = (part for part in self.parts if part.kind in ("pair", "variation"))
        lost = {part for part in joint if not self._supports(part)}
        if not any(part.kind == "variation" for part in self.parts - lost):
            lost.add(CORRELATED)
        return Form(self.family, self.parts - lost) if lost & self.parts else self


def _carried(part: Part, old: Part, new: Part) -> Part:
    """Groups that scale one curve scale the next."""
    before, after = (
        CURVES[each.name].variable[: not CURVES[each.name].whole] for each in (old, new)
    )
    is_gain = part.kind == "variation" and part.inputs[0] == old.inputs[0] and part.name in before
    return part._replace(name=after[0]) if is_gain and after else part


def label(part: Part, setting: Setting) -> str:
    names = ["the formula" if i == FORMULA else setting.axes[i].column.name for i in part.inputs]
    along = " ".join(filter(None, [part.transform, *names[:1]]))
    match part.kind:
        case "formula":
            return part.transform
        case "term" if part.name == PROPORTIONAL:
            return f"proportional to {along}"
        case "term" | "noise" if names:
            is_shift = part.name == GROUPS or setting.axes[part.inputs[0]].column.kind == "category"
            shape = "group effects" if is_shift else part.name
            return f"{'noise ' * (part.kind == 'noise')}{shape} in {along}"
        case "cycle" if part.harmonics:
            overtones = f" with {part.harmonics} harmonics" * (part.harmonics > 1)
            return f"periodic{overtones} in {along}"
        case "cycle":
            if setting.axes[part.inputs[0]].column.dates:
                return f"{_CALENDAR[part.period]} pattern in {along}"
            return f"seasons of period {part.period:.6g} in {along}"
        case "pair":
            return " × ".join(names)
        case "variation":
            return f"{part.name} in {names[0]} by {names[1]}"
    return part.name


def summary(form: Form, setting: Setting) -> str:
    mean = " + ".join(_mean_parts(form, setting)) or "constant"
    others = [*form.of("noise"), *(each for each in (SERIAL, CORRELATED, WIDE) if each in form)]
    parts = [form.family, mean, *(label(each, setting) for each in others)]
    return " ".join(f"{setting.outcome.name} ~ {', '.join(parts)}".split())


def _mean_parts(form: Form, setting: Setting) -> Iterator[str]:
    terms = sorted(form.terms.values(), key=lambda part: not part.is_mechanism)
    if form.is_regularised:
        more = [
            name for part, name in ((BENDS, "bends"), (CROSSED, "interactions")) if part in form
        ]
        yield "regularised, all inputs" + (f" with {' and '.join(more)}" if more else "")
        terms = [each for each in terms if each != plain_term(setting.axes[each.inputs[0]], True)]
    powers = [each for each in terms if each[2:4] == (LINEAR, "log")]
    if len(powers) > 1 and (form.mechanism or setting.families[form.family].link.name == "log"):
        yield f"power law in {' and '.join(setting.axes[p.inputs[0]].column.name for p in powers)}"
        terms = [each for each in terms if each not in powers]
    rest = [*form.of("cycle"), *[WALK] * (WALK in form), *form.of("variation"), *form.of("pair")]
    yield from (label(part, setting) for part in (*terms, *rest))
