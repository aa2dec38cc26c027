"""The prior over structures: which forms there are, and how probable each is before the data.

Each choice among many has a beta-binomial prior, so that a larger search needs stronger evidence
(Scott and Berger, 2010).
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np
from scipy.special import betaln

from boxlab.discovery.regression.expressions import parameters_of
from boxlab.errors import InputError

from .building import Builder
from .curves import CURVES, GROUPS, LINEAR, MONOTONE, PROPORTIONAL, SMOOTH
from .forms import (
    BENDS,
    CORRELATED,
    CROSSED,
    FORMULA,
    IN_PROPORTION,
    REGULARISED,
    SERIAL,
    WALK,
    WIDE,
    WITH_THE_MEAN,
    Form,
    Part,
    plain_term,
    term,
)
from .formulas import Formula
from .knowledge import Knowledge
from .setting import FEW_LEVELS, LEVELS_FOR_POOLING, Axis, Setting

GIVEN, BASELINE = "given", "baseline"
REGULARISED_SHARE, POWER_LAW = 0.4, 0.4
OPTIONS = {BENDS: 0.5, CROSSED: 0.5, WALK: 0.4, SERIAL: 0.5, CORRELATED: 0.5, WIDE: 0.1}
ROWS_FOR_STRUCTURE = 12  # fewer rows cannot show a cycle, or noise that changes
ROWS_PER_NOISE_PARAMETER = 15
ROWS_PER_BINARY_PARAMETER = 3  # a yes or no says far less than a measurement
MOST_HARMONICS = 4
DOSE_ODDS = 50.0
_DOSE = re.compile(r"(dos(e|age|is)|amt)(?![a-z])", re.IGNORECASE)
_KINETICS = (
    "absorption and elimination",
    "exponential decay",
    "two exponentials",
    "three exponentials",
)
_USUAL_SHAPES = ((LINEAR, "log"), (SMOOTH, ""), (PROPORTIONAL, ""), (MONOTONE, ""))


class Grammar:
    """The forms that suit one table, and what the user knows."""

    def __init__(self, setting: Setting, knowledge: Knowledge, formulas: Mapping[str, Formula]):
        self.setting, self.knowledge, self.formulas = setting, knowledge, formulas
        self.builder = Builder(setting, knowledge.signs, formulas)
        self.axes = [axis for axis in setting.usable if not knowledge.forbids(axis.place)]
        self.numbers = [axis for axis in self.axes if not axis.is_group]
        roles = {axis.place for axis in self.axes if axis.column.role in ("group", "offset")}
        required = {place for each in knowledge.required for place in each.inputs}
        self.fixed = (roles | required) & {axis.place for axis in self.axes}
        self._shapes = {axis.place: dict.fromkeys(self._terms(axis)) for axis in self.axes}
        for each in knowledge.required:
            if each.name and each.part not in self._shapes.get(each.inputs[0], ()):
                name = setting.axes[each.inputs[0]].column.name
                raise InputError(f"The required curve does not suit the values of {name!r}.")

    def constant(self, family: str) -> Form:
        offset = self.setting.offset
        return Form(family, frozenset([plain_term(offset)] if offset in self.axes else []))

    def least(self, family: str, *parts: Part) -> Form:
        """With these parts, and those that are required."""
        form = Form(family).plus(*parts)
        for each in self.knowledge.required:
            form = form.plus(each.part) if each.name else form
        form = form.plus(*(self.plain(i, form) for i in self.fixed - form.inputs))
        for each in self.knowledge.required:
            if len(each.inputs) == 2 and not any(map(each.matches, form.parts)):
                form = form.plus(*list(self.interactions(form, *each.inputs))[:1])
        return form

    def regularised(self, family: str) -> Form:
        every = (
            self.plain(axis.place, Form(family, frozenset([REGULARISED]))) for axis in self.axes
        )
        trials = self.setting.families[family].trials
        return self.least(
            family, REGULARISED, *(each for each in every if each.inputs != (trials,))
        )

    def unshrunk(self, family: str) -> Form:
        """Every input, under wide priors. Only it can see an effect of two inputs' difference."""
        return self.regularised(family).minus(REGULARISED).plus(WIDE)

    def plain(self, place: int, form: Form) -> Part:
        usual = plain_term(self.setting.axes[place], form.is_regularised)
        others = sorted(self._shapes[place], key=lambda each: (each.name != LINEAR, each))
        return usual if usual in self._shapes[place] or not others else others[0]

    def dosed(self, form: Form) -> Part | None:
        """A drug's concentration is expected to be in proportion to an input named as its dose."""
        curve = form.mechanism
        for axis in self.numbers if curve and curve.name in _KINETICS else ():
            part = term(axis.place, PROPORTIONAL)
            is_dose = _DOSE.match(axis.column.name) and part in self._shapes[axis.place]
            if is_dose and curve and curve.inputs != part.inputs:
                return part
        return None

    def shapes(self, place: int) -> list[Part]:
        return sorted(self._shapes[place])

    def formula(self, name: str) -> Part:
        return Part("formula", self.formulas[name].inputs, name, self.formulas[name].text)

    def interactions(self, form: Form, first: int, second: int) -> Iterator[Part]:
        """The ways in which two terms can act together."""
        a, b = form.terms[first], form.terms[second]
        for own, other in ((first, b), (second, a)):
            if (
                own != FORMULA
                and other.name == GROUPS
                and self.setting.is_nested(own, other.inputs[0])
            ):
                return
        if a.is_mechanism or (not b.is_mechanism and self._is_group(b) and not self._is_group(a)):
            names = (
                self.formulas[a.name].parameters if first == FORMULA else CURVES[a.name].variable
            )
            yield from (Part("variation", (first, second), name) for name in names)
        elif b.is_mechanism or (self._is_group(a) and not self._is_group(b)):
            yield from self.interactions(form, second, first)
        else:
            sizes = [self.builder.along(each).size if each.name == GROUPS else 1 for each in (a, b)]
            if sizes[0] * sizes[1] <= 2 * FEW_LEVELS or min(sizes) == 1:
                yield Part("pair", (min(first, second), max(first, second)))

    def noise_terms(self, place: int) -> list[Part]:
        axis = self.setting.axes[place]
        shapes = [plain_term(axis)] if axis.column.role != "offset" else []
        if not axis.is_group:
            shapes += [term(place, LINEAR, "log")] * (
                "log" in axis.transformed and axis.starts_at_zero
            )
            shapes += [term(place, SMOOTH)] * (axis.distinct >= 8 and not axis.column.role)
        return [each._replace(kind="noise") for each in shapes]

    def calendar(self) -> list[Part]:
        """The seasons that the time could have."""
        if not (time := self.setting.time) or time not in self.axes:
            return []
        step = time.width / max(time.distinct - 1, 1)
        periods = [1.0, 7.0, 365.25] if time.column.dates else [1.0, 4.0, 7.0, 12.0, 24.0, 52.0]
        is_counted = time.column.dates or step > 0.75
        periods = [each for each in periods if 1.9 * step <= each <= time.width / 1.9]
        return [Part("cycle", (time.place,), period=p) for p in periods if is_counted or p == 1]

    def allows(self, form: Form) -> bool:
        setting, family = self.setting, self.setting.families.get(form.family)
        if family is None or not self.fixed <= form.inputs:
            return False
        if not self.knowledge.is_empty:
            if not all(self.knowledge.allows(part) for part in form.parts):
                return False
            if not all(any(map(each.matches, form.parts)) for each in self.knowledge.required):
                return False
        if not all(self._suits(part, form) for part in (*form.terms.values(), *form.ordered)):
            return False
        if (
            family.is_exponentiated
            and (form.mechanism or len(form.terms) < 2)
            and not setting.offset
        ):
            return False  # the mechanisms have these
        groups = (self.builder.along(part) for part in form.terms.values() if part.name == GROUPS)
        is_supple = family.likelihood == "Student-t" or form.of("noise")
        if is_supple and any(3 * axis.distinct > len(axis.rows) for axis in groups):
            return False  # a row's noise could not be told from its group's effect
        noise = sum(CURVES[each.name].size if each.inputs else 1 for each in form.of("noise"))
        if noise and (not family.noise or SERIAL in form or len(setting.rows) < ROWS_FOR_STRUCTURE):
            return False
        # With more freedom, the noise would swell round each outlier and vanish elsewhere.
        if noise > max(len(setting.rows) // ROWS_PER_NOISE_PARAMETER, 1):
            return False
        most = len(setting.rows) // (
            ROWS_PER_BINARY_PARAMETER if setting.outcome.kind == "binary" else 1
        )
        is_shrunk = all(
            p.kind == "option" or p.name in (LINEAR, GROUPS, SMOOTH) for p in form.parts
        )
        return is_shrunk or FORMULA in form.terms or bool(self.fixed) or self.size(form) <= most

    def size(self, form: Form) -> int:
        """About how many parameters it has."""
        family = self.setting.families[form.family]
        size = (not form.mechanism) + bool(family.noise) + len(parameters_of(*family.extras))
        for part in form.parts:
            if part.kind == "formula":
                size += len(self.formulas[part.name].parameters)
            elif part.kind in ("term", "noise") and part.inputs:
                size += CURVES[part.name].size
            else:
                size += (
                    (1 + 2 * part.harmonics if part.harmonics else 4) if part.kind == "cycle" else 1
                )
        return size

    def log_prior(self, form: Form) -> float:
        """Up to a constant."""
        family, terms = self.setting.families[form.family], form.of("term")
        cost = family.cost + 4.0 * (family.trials in form.inputs)  # then they are hardly trials
        free = {axis.place for axis in self.axes} - self.fixed - {family.trials}
        if dose := self.dosed(form):
            free.discard(*dose.inputs)
            terms = [part for part in terms if part != dose]
            cost += math.log(DOSE_ODDS) * (dose not in form)
        if formula := form.terms.get(FORMULA):
            free -= set(formula.inputs)
            cost += self.formulas[formula.name].cost
            if formula.name == BASELINE:
                cost += self.formulas[BASELINE].description_length(len(self.axes))

        if form.is_regularised:
            cost -= math.log(REGULARISED_SHARE * (1 - OPTIONS[BENDS]) * (1 - OPTIONS[CROSSED]))
        else:
            used = len(free & form.terms.keys())
            against = 2 + 4 * len(free) * bool(formula)
            cost += _subset(used, len(free), against, 2) - math.log(1 - REGULARISED_SHARE)
        numbers = [p for p in terms if self.setting.axes[p.inputs[0]] in self.numbers]
        cost += self._cost_of_curves(numbers, family.link.name == "log" or bool(form.mechanism))
        joint = {each.inputs for each in (*form.of("pair"), *form.of("variation"))}
        pairs = math.comb(len(form.terms), 2)
        cost += _subset(len(joint), pairs, pairs + 1)
        ways = (len(list(self.interactions(form, *each))) for each in joint)
        cost += sum(math.log(2**count - 1) for count in ways)
        for each in form.of("cycle"):
            axis = self.setting.axes[each.inputs[0]]
            choices = 4 * len(self.numbers) * axis.distinct * MOST_HARMONICS
            cost += math.log(choices if each.harmonics else max(len(self.calendar()), 1))
        if family.noise:
            changes = len(self.axes) + 2
            even = _subset(0, changes, 2 * changes)
            cost += _subset(len(form.of("noise")), changes, 2 * changes) - even
            cost += sum(
                math.log(len(self.noise_terms(*p.inputs))) for p in form.of("noise") if p.inputs
            )
        for option, share in OPTIONS.items():
            cost -= math.log(share / (1 - share)) * (option in form)
        return -cost

    def _cost_of_curves(self, terms: list[Part], are_factors: bool) -> float:
        """Most inputs have the usual term: a line, or where terms multiply, perhaps all a power."""
        lines = {plain_term(axis) for axis in self.numbers}
        if several := len(self.numbers) > 1:
            lines |= {plain_term(axis, True) for axis in self.numbers}
        lines |= {term(axis.place, SMOOTH) for axis in self.numbers if axis.column.role == "time"}
        usual, against = [(1.0, lines)], (len(terms) + 1) * min(len(self.numbers), 2) or 1
        if several and are_factors:
            powers = {term(axis.place, LINEAR, "log" * (axis.low > 0)) for axis in self.numbers}
            usual = [(1 - POWER_LAW, lines), (POWER_LAW, powers)]
        chances = []
        for share, plain in usual:
            bent = [part for part in terms if part not in plain]
            cost = _subset(len(bent), len(terms), against) + self._cost_of_shapes(bent)
            chances.append(math.log(share) - cost)
        return -float(np.logaddexp.reduce(chances))

    def _cost_of_shapes(self, bent: list[Part]) -> float:
        """A Pólya urn: a shape that one input has is likelier for the next, as in a power law.

        Each parameter past two halves a shape's chance. Among several inputs, the usual ones lead.
        """
        cost, seen, lead = 0.0, Counter[tuple[str, str]](), min(len(self.numbers), 4) ** 1.5
        for part in bent:
            weights = {
                p[2:4]: lead
                if p[2:4] in _USUAL_SHAPES
                else 2.0 ** (2 - max(CURVES[p.name].size, 2))
                for p in self._shapes[part.inputs[0]]
            }
            share = weights[part[2:4]] / sum(weights.values())
            cost -= math.log((seen[part[2:4]] + 2 * share) / (seen.total() + 2))
            seen[part[2:4]] += 1
        return cost

    def _is_group(self, part: Part) -> bool:
        return part.name == GROUPS or self.setting.axes[part.inputs[0]].is_group

    def _suits(self, part: Part, form: Form) -> bool:
        setting, family = self.setting, self.setting.families[form.family]
        link = family.link.name
        match part.kind:
            case "formula":
                is_known = part.name in self.formulas and part == self.formula(part.name)
                is_share = link == "logit" and setting.outcome.kind != "category"
                overlaps = form.terms.keys() & set(part.inputs) or form.is_regularised
                return (
                    is_known
                    and (link in ("identity", "log") or is_share)
                    and not overlaps
                    and not family.is_exponentiated
                )
            case "term":
                curve = CURVES[part.name]
                if part not in self._shapes.get(part.inputs[0], ()):
                    return False
                if curve.whole:
                    links = ("identity",) if curve.additive_noise else ("identity", "log")
                    return link in links and part is form.mechanism and not form.is_regularised
                if part.name == PROPORTIONAL:
                    return link == "log" or bool(
                        form.mechanism and setting.is_positive and link == "identity"
                    )
                return curve.is_generic or setting.outcome.kind != "category"
            case "pair" | "variation":
                return part in self.interactions(form, *part.inputs)
            case "cycle":
                return len(setting.rows) >= ROWS_FOR_STRUCTURE and (
                    bool(part.harmonics) or part in self.calendar()
                )
            case "noise" if part.inputs:
                return part in self.noise_terms(*part.inputs)
        is_additive = family.likelihood in ("Normal", "Student-t")
        if part in (WITH_THE_MEAN, IN_PROPORTION):
            suits = (
                is_additive and setting.is_positive
                if part == IN_PROPORTION
                else not family.is_exponentiated
            )
            return suits and bool(form.inputs)
        if part == SERIAL:
            return bool(setting.step) and family.likelihood in ("Normal", "log-normal")
        if part == WALK:
            time = setting.time
            return bool(
                time in self.axes
                and time
                and time.distinct >= 8
                and time.place not in self.knowledge.signs
            )
        if part == CORRELATED:
            others = (form.terms[each.inputs[1]] for each in form.of("variation"))
            return any(
                each.name == GROUPS and self.builder.along(each).distinct >= LEVELS_FOR_POOLING
                for each in others
            )
        if part in (BENDS, CROSSED):
            return form.is_regularised and bool(
                (self.builder.bent if part == BENDS else self.builder.crossed)(form)
            )
        return part == REGULARISED or not form.mechanism

    def _terms(self, axis: Axis) -> Iterator[Part]:
        """The curves that suit the axis, and that its distinct values can pin down."""
        found = [plain_term(axis)]
        if axis.can_be_labels:
            found.append(term(axis.place, GROUPS))
        for curve in CURVES.values() if not axis.is_group and axis.column.role != "offset" else ():
            least = 3 if curve.name == SMOOTH else curve.size + (not curve.whole)
            if curve.name == GROUPS or (curve.from_zero and not axis.starts_at_zero):
                continue
            if curve.whole and not (
                self.setting.is_positive and self.setting.outcome.kind != "binary"
            ):
                continue
            if axis.distinct < least or (curve.name == PROPORTIONAL and axis.low <= 0):
                continue

            # A forecast by a polynomial or a peak would be sure of itself, and wrong.
            is_trend = curve.whole or curve.name in (LINEAR, SMOOTH, MONOTONE)
            if axis.column.role == "time" and not is_trend:
                continue
            transforms = [
                each
                for each in curve.transforms
                if each in axis.transformed and axis.column.role != "time"
            ]
            if not axis.starts_at_zero:  # a logarithm is then nearly a line, except in a power law
                transforms = transforms[: curve.name == LINEAR]
            found += [term(axis.place, curve.name, each) for each in ("", *transforms)]
        yield from filter(self.knowledge.allows, found)


@cache
def _subset(chosen: int, among: int, against: int, favour: int = 1) -> float:
    """The cost of one subset, where each member's chance has a Beta(favour, against) prior."""
    return float(
        betaln(favour, against) - betaln(chosen + favour, max(among - chosen, 0) + against)
    )
