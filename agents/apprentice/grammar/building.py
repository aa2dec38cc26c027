"""From a form to the regression that it stands for."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from boxlab.discovery.regression.expressions import (
    MEAN,
    Input,
    kept_positive,
    named,
    rounded,
    total,
    unknown,
)
from boxlab.discovery.regression.model import Regression
from boxlab.discovery.regression.parameters import Parameter
from boxlab.discovery.regression.writing import identifiers
from boxlab.formulas.tree import Expression, apply, number, symbol

from .curves import CURVES, GROUPS, LINEAR, ONE, PROPORTIONAL, SMOOTH, Unknowns, group_effect, real
from .families import Family, Link, positive
from .forms import (
    BENDS,
    CORRELATED,
    CROSSED,
    FORMULA,
    IN_PROPORTION,
    SERIAL,
    WALK,
    WIDE,
    WITH_THE_MEAN,
    Form,
    Part,
)
from .formulas import Formula
from .setting import Axis, Setting

WIDENING = 3.0
NOISE_SPREAD = 0.5  # of the log of sigma along an input
LEAST_GAPS = 3  # for rows with a gap to get a shift of their own
MOST_CROSSED = 130  # parameters
_OVERTONES = ("", "_twice", "_thrice", "_fourfold")


class Builder:
    """It keeps each summand, so that the thousand forms of a search share their arrays."""

    def __init__(self, setting: Setting, signs: Mapping[int, int], formulas: Mapping[str, Formula]):
        self.setting, self.signs, self.formulas = setting, signs, formulas
        self._kept: dict[Hashable, Expression] = {}

    def regression(self, form: Form) -> Regression:
        setting, family = self.setting, self.setting.families[form.family]
        endings = [""]
        if family.likelihood == "categorical":
            endings = [f"_{word}" for word in identifiers(setting.outcome.levels)[1:]]
        arguments = [named(f"mu{end}", self._mean(form, family, end)) for end in endings]
        if family.noise:
            of_noise = Form(form.family, frozenset(form.of("noise")))
            arguments.append(self._keep(self._sigma, of_noise, *self._with_gaps(form)))
        memory, derived = None, self._correlations(form, arguments[0])
        if SERIAL in form and setting.step:
            length = unknown(positive("memory", 2 * setting.step, 1.5))
            memory = length, setting.step
            derived["rho"] = apply("exp", number(-setting.step) / length)
        arguments += family.extras
        return Regression(family.likelihood, tuple(arguments), family.rounded, memory, derived)

    def along(self, part: Part) -> Axis:
        axis = self.setting.axes[part.inputs[0]]
        return axis.transformed[part.transform] if part.transform else axis

    def crossed(self, form: Form) -> list[tuple[Part, Part]]:
        """The pairs of a regularised model's interactions. There are none if they are too many."""
        terms = [
            part
            for place, part in form.terms.items()
            if place not in self.signs and part.name != PROPORTIONAL
            if part.name != GROUPS or self.along(part).size <= 12
        ]
        sizes = {part: self.along(part).size if part.name == GROUPS else 1 for part in terms}
        pairs = list(combinations(terms, 2))
        return pairs if sum(sizes[a] * sizes[b] for a, b in pairs) <= MOST_CROSSED else []

    def bent(self, form: Form) -> list[Axis]:
        """The inputs that get a regularised model's bends."""
        parts = (
            part for part in form.of("term") if part.name not in (GROUPS, SMOOTH, PROPORTIONAL)
        )
        least = 3 if len(self.setting.rows) >= 20 else 2
        numbers = [a for a in map(self.along, parts) if a.distinct >= least and not a.is_group]
        return [axis for axis in numbers if axis.place not in self.signs][:40]

    def _keep(self, make: Callable[..., Expression], *arguments: Hashable) -> Expression:
        if (key := (make, arguments)) not in self._kept:
            self._kept[key] = make(*arguments)
        return self._kept[key]

    def _link(self, form: Form) -> Link:
        link = self.setting.families[form.family].link
        if form.mechanism and (
            link.name == "log" or (link.name == "identity" and self.setting.is_positive)
        ):
            return self.setting.factors
        return replace(link, spread=link.spread * WIDENING) if WIDE in form else link

    def _mean(self, form: Form, family: Family, ending: str) -> Expression:
        link = self._link(form)
        summands = list(self._summands(form, link, ending))
        if not form.mechanism:
            level = real("level" + ending, link.centre, 2 * link.spread, owner=link.name)
            mean = total([self._keep(unknown, level), *summands])
            return apply("exp", mean) if family.is_exponentiated else mean
        curve = self._term(form.mechanism, form, link, ending)
        if family.link.name == "log":
            return total([apply("log", kept_positive(curve)), *summands])
        if family.link.name != "identity":
            odds = kept_positive(curve, 1e-12) / kept_positive(ONE - curve, 1e-12)
            return total([apply("log", odds), *summands])
        if link.name == "identity":
            return total([curve, *summands])
        for part in (each for each in form.of("term") if each.name == PROPORTIONAL):
            summands.remove(self._term(part, form, link, ending))
            curve = curve * self.along(part).expression / self.along(part).typical
        return curve * apply("exp", total(summands)) if summands else curve

    def _summands(self, form: Form, link: Link, ending: str) -> Iterator[Expression]:
        new = Unknowns(ending, link.spread, link.name)
        for part in form.of("term"):
            if part is not form.mechanism:
                yield self._term(part, form, link, ending)
        for axis in (each for each in self._with_gaps(form) if each.gaps >= LEAST_GAPS):
            yield self._keep(_gap_shift, axis, new)
        yield from (self._keep(self._cycle, part, new) for part in form.of("cycle"))
        pairs = [tuple(map(form.terms.__getitem__, each.inputs)) for each in form.of("pair")]
        yield from (self._keep(self._interaction, *pair, None, new) for pair in pairs)
        if CROSSED in form and (
            others := [each for each in self.crossed(form) if each not in pairs]
        ):
            typical = 0.35 * link.spread / math.sqrt(len(others))
            pool = positive("interactions_sd", typical, 1.2, owner=link.name)
            products = (self._keep(self._interaction, *pair, pool, new) for pair in others)
            yield named("interactions" + ending, total(products))
        if BENDS in form and (axes := self.bent(form)):
            yield named(
                "bends" + ending,
                total(self._keep(self._bend, axis, new, len(axes)) for axis in axes),
            )
        if WALK in form and self.setting.time:
            yield self._keep(_walk, self.setting.time, new)

    def _term(self, part: Part, form: Form, link: Link, ending: str) -> Expression:
        place = FORMULA if part.kind == "formula" else part.inputs[0]
        variations = (each for each in form.of("variation") if each.inputs[0] == place)
        varying, couplings = [], []
        for each in variations:
            axis = self.along(other := form.terms[each.inputs[1]])
            varying.append((each.name, axis, other.name == GROUPS))
            if CORRELATED in form and other.name == GROUPS and axis.is_pooled:
                couplings.append(
                    (axis, self._keep(self._curve, other, Unknowns(ending, link.spread, link.name)))
                )
        is_pooled = form.is_regularised and part.name in (LINEAR, GROUPS)
        typical = 0.6 * link.spread / math.sqrt(max(len(self.setting.usable), 1))
        pool = positive("slopes_sd", typical, owner=link.name) if is_pooled else None
        inflation = self.setting.inflation.get(place, 1.0) if WIDE in form else 1.0
        new = Unknowns(
            ending, link.spread * inflation, link.name, pool=pool, varying=tuple(varying)
        )
        return self._keep(self._curve, part, replace(new, couplings=tuple(couplings)))

    def _curve(self, part: Part, new: Unknowns) -> Expression:
        new = replace(new, coupled_spread=new.spread / 2, is_factor=new.owner == "factor")
        if part.kind == "formula":
            return self.formulas[part.name].build(replace(new, owner=part.name))
        axis, curve = self.along(part), CURVES[part.name]
        owner = f"{part.name} {part.transform} {axis.place}"
        if curve.whole:
            return curve.build(
                axis, replace(new, spread=self.setting.magnitude, owner=owner, whole=True)
            )
        sign, ending = self.signs.get(axis.place, 0), f"_{axis.word}{new.ending}"
        if part.kind == "noise":
            sign, ending, axis = 0, f"_of_noise_{axis.word}", _held(axis)
        return curve.build(
            axis, replace(new, ending=ending, owner=f"{owner} {new.owner}", sign=sign)
        )

    def _bend(self, axis: Axis, new: Unknowns, count: int) -> Expression:
        pool = positive("bends_sd", 0.6 * new.spread / math.sqrt(count), 1.4, owner=new.owner)
        size = 8 if count > 3 else max(min(axis.distinct, len(axis.rows) // 5, 40 // count, 22), 8)
        name, owner = f"bend_heights_{axis.word}{new.ending}", f"{new.owner} {axis.transform}"
        return apply(
            "smooth", unknown(Parameter(name, size=size, pool=pool, owner=owner)), axis.unit
        )

    def _cycle(self, part: Part, new: Unknowns) -> Expression:
        axis, period = self.setting.axes[part.inputs[0]], part.period
        if not part.harmonics:
            steps = period / float(np.median(np.diff(axis.seen)))
            size = 2 * min(max(round(steps) // 2, 1), 12)
            name = f"season{period:.0f}_{axis.word}"
            return apply("season", new.vector(name, size, 0.3), axis.minus(axis.low) / period)
        # The prior over periods is cut into cells of half a turn across the axis, and this is one.
        new = replace(new, ending=f"_{axis.word}{new.ending}", owner=f"{new.owner} {period}")
        length = new.real("period", 0.2 * period * min(period / axis.width, 0.7), period)
        angle = named(f"angle{new.ending}", number(2) * Expression("pi") * axis.centred / length)
        return total(
            new.real(name + _OVERTONES[times - 1], new.spread / times)
            * apply(name, number(times) * angle if times > 1 else angle)
            for times in range(1, part.harmonics + 1)
            for name in ("sin", "cos")
        )

    def _interaction(
        self, first: Part, second: Part, pool: Parameter | None, new: Unknowns
    ) -> Expression:
        """What two inputs do together, beyond the sum of what each does alone."""
        first, second = sorted((first, second), key=lambda part: part.name != GROUPS)
        a, b = self.along(first), self.along(second)
        owner = f"{new.owner} {first[2:4]} {second[2:4]}"
        name = f"joint_{a.word}_{b.word}{new.ending}"
        if second.name == GROUPS:
            labels = tuple(
                f"{one}, {other}"
                for one in (*a.level_names, "new")[: a.size]
                for other in (*b.level_names, "new")[: b.size]
            )
            own = pool or positive(f"{name}_sd", new.spread / 3, owner=owner)
            cells = Parameter(name, size=len(labels), labels=labels, pool=own, owner=owner)
            return apply("effect", unknown(cells), number(b.size) * a.code + b.code)
        if first.name == GROUPS:
            if pool is None:
                return group_effect(name, a, new.spread / b.span, owner) * b.centred
            slopes = real(name, 0, 4 / b.span, size=a.size, pool=pool, owner=owner)
            return apply("effect", unknown(slopes), a.code) * b.centred
        scale = (16 if pool else 5 * new.spread) / a.span / b.span
        return unknown(real(name, 0, scale, pool=pool, owner=owner)) * a.centred * b.centred

    def _sigma(self, form: Form, *with_gaps: Axis) -> Expression:
        family = self.setting.families[form.family]
        assert family.noise is not None
        (typical, least), link, factors = family.noise, family.link, []
        owner = "additive" if family.likelihood in ("Normal", "Student-t") else "relative"
        for part in (each for each in form.of("noise") if each.inputs):
            new = Unknowns("", NOISE_SPREAD * (1 + self.along(part).is_group), "noise")
            factors.append(self._keep(self._curve, part, new))
        for axis in with_gaps:
            factors.append(unknown(Parameter(f"missing_{axis.word}_noise", 0.2, 0.7)) * _gap(axis))
        if WITH_THE_MEAN in form:
            growth = unknown(real("noise_growth", 0, 0.5 / link.spread, owner=link.name))
            ends = (number(rounded(link.centre + k * link.spread, link.spread)) for k in (-4, 4))
            factors.append(
                growth * (apply("clip", MEAN, *ends) + -rounded(link.centre, link.spread))
            )
        noise = unknown(positive("noise", typical, 2.0, owner=owner))
        noise = noise * apply("exp", total(factors)) if factors else noise
        if IN_PROPORTION in form:
            noise = apply("hypot", noise, unknown(positive("noise_share", 0.1, 1.5)) * MEAN)
        return named("sigma", apply("hypot", noise, number(rounded(least))))

    def _with_gaps(self, form: Form) -> list[Axis]:
        axes = (self.setting.axes[place] for place in sorted(form.inputs))
        is_labels = {place for place, part in form.terms.items() if part.name == GROUPS}
        return [axis for axis in axes if axis.gaps and axis.place not in is_labels]

    def _correlations(self, form: Form, mu: Expression) -> dict[str, Expression]:
        """Of a group's effect on a parameter with its effect on the level."""
        if CORRELATED not in form:
            return {}
        known, found = {each.name: each for each in Regression("", (mu,)).layout.parameters}, {}
        for name, tie in known.items():
            if name.endswith("_coupling"):
                own = known[name.removesuffix("_coupling")]
                level = known.get(f"effect_{own.name.rpartition('_by_')[2]}")
                if own.pool and level and level.pool:
                    shared = unknown(tie) * unknown(level.pool)
                    found[f"{own.name}_total_sd"] = whole = apply(
                        "hypot", shared, unknown(own.pool)
                    )
                    found[f"{own.name}_correlation"] = shared / whole
        return found


def _held(axis: Axis) -> Axis:
    """A little beyond the data, where noise that grew exponentially would soon be absurd."""
    if axis.is_group or axis.transform:
        return axis
    ends = (
        rounded(end, axis.width) for end in (axis.low - axis.width / 3, axis.high + axis.width / 3)
    )
    return replace(axis, expression=apply("clip", axis.expression, *map(number, ends)))


def _walk(time: Axis, new: Unknowns) -> Expression:
    return apply("walk", new.vector("walk", min(max(time.distinct // 2, 8), 40), 0.7), time.unit)


def _gap_shift(axis: Axis, new: Unknowns) -> Expression:
    return new.real(f"missing_{axis.word}_shift", new.spread / 3) * _gap(axis)


def _gap(axis: Axis) -> Expression:
    return symbol(axis.word, Input(axis.place, "gap"))
