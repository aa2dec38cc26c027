"""A sentence of the grammar: one outcome's model, as a set of choices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from boxlab.formulas.tree import Expression, apply

from .curves import GROUPS, LINEAR, Axis, Shape, Unknowns, cycle, interaction, parameter
from .expressions import SUFFIX, Parameter, named, parameters_of, rounded, total, unknown
from .families import Family, sigma_of
from .formulas import Formula
from .setting import Setting

LOG_NOISE_CHANGE = 2.0  # a plausible change in the log of sigma across an input


class Term(NamedTuple):
    axis: Axis  # as it is in the table
    curve: Shape
    transform: str = ""

    @classmethod
    def plain(cls, axis: Axis) -> "Term":
        return cls(axis, GROUPS if axis.has_levels else LINEAR)

    @property
    def along(self) -> Axis:
        return self.axis.transformed[self.transform] if self.transform else self.axis

    @property
    def is_plain(self) -> bool:
        return self == Term.plain(self.axis)

    def __str__(self) -> str:
        is_shift = self.axis.column.kind == "category"
        return f"{GROUPS.name if is_shift else self.curve.name} in {self.along.label}"


class Cycle(NamedTuple):
    axis: Axis
    period: float
    harmonics: int

    def __str__(self) -> str:
        overtones = f" with {self.harmonics} harmonics" if self.harmonics > 1 else ""
        return f"periodic{overtones} in {self.axis.label}"


class Variation(NamedTuple):
    """The parameter at `place` in the curve along `axis` differs from group to group."""

    axis: Axis
    place: int
    group: Axis


class Pair(NamedTuple):
    first: Axis
    second: Axis

    def __str__(self) -> str:
        return f"{self.first.label} × {self.second.label}"


@dataclass(frozen=True)
class Form:
    setting: Setting
    family: Family
    terms: frozenset[Term] = frozenset()  # at most one for each input
    cycles: frozenset[Cycle] = frozenset()
    variations: frozenset[Variation] = frozenset()
    pairs: frozenset[Pair] = frozenset()
    formula: Formula | None = None
    level: bool = True
    noise_terms: frozenset[Term] = frozenset()
    noise_follows_mean: bool = False
    looseness: float = 1.0  # widens the priors of the curves

    def term_in(self, axis: Axis) -> Term | None:
        return next((term for term in self.terms if term.axis is axis), None)

    def with_term(self, axis: Axis, term: Term | None, level: bool = True) -> "Form":
        """With another curve in one input, or none, and without what no longer makes sense."""
        others = frozenset(each for each in self.terms if each.axis.place != axis.place)
        old = next(iter(self.terms - others), None)
        stale = old.axis if old and old.axis is not axis else None  # the column's other reading
        kept = term.curve.variable if term else 0
        variations = frozenset(
            each
            for each in self.variations
            if (each.axis is not axis or each.place < kept) and stale not in (each.axis, each.group)
        )
        changed = replace(
            self,
            terms=others | {term} if term else others,
            variations=variations,
            pairs=frozenset(
                pair for pair in self.pairs if stale not in pair and (term or axis not in pair)
            ),
            noise_terms=frozenset(each for each in self.noise_terms if each.axis is not stale),
            cycles=frozenset(wave for wave in self.cycles if wave.axis is not stale),
        )
        is_shift = axis.is_group and (stale is None or stale.is_group)
        return changed if is_shift or self.formula else replace(changed, level=level)

    @property
    def axes(self) -> list[Axis]:
        """The usable inputs, each as this form reads it."""
        groups = [term.axis for term in self.terms] + [each.group for each in self.variations]
        groups += [axis for pair in self.pairs for axis in pair]
        labelled = {axis.place: axis for axis in self.setting.labelled if axis in groups}
        return [labelled.get(axis.place, axis) for axis in self.setting.usable]

    def rests_on(self, axis: Axis) -> bool:
        """Whether a curve in this input could be the whole mean, but for differences by group."""
        alone = all(each.axis is axis or each.axis.is_group for each in self.terms)
        return alone and self.family.link.name == "identity" and not self.formula

    @property
    def mean_choices(self) -> object:
        return self.terms, self.cycles, self.variations, self.pairs, self.formula

    @property
    def curve_choices(self) -> object:
        return frozenset(term for term in self.terms if not term.is_plain), self.level

    def extends(self, other: "Form") -> bool:
        """Whether `other` is this form with some inputs or interactions left out."""
        alike = self.family.link is other.family.link and self.curve_choices == other.curve_choices
        alike &= (self.cycles, self.formula) == (other.cycles, other.formula)
        ours, theirs = ({*each.terms, *each.pairs, *each.variations} for each in (self, other))
        return alike and ours > theirs

    @property
    def size(self) -> int:
        """Roughly how many parameters the mean has, counting a set of group effects as one."""
        curves = sum(term.curve.parameters for term in self.terms)
        waves = sum(1 + 2 * each.harmonics for each in self.cycles)
        constants = len(self.formula.constants) if self.formula else 0
        return self.level + curves + waves + constants + len(self.variations) + len(self.pairs)

    @property
    def penalty(self) -> float:
        """Minus the log of its prior probability: a choice among many has to earn its place."""
        inputs = max(len(self.setting.usable), 1)
        which_input, which_pair = math.log(inputs), math.log(max(inputs * (inputs - 1) / 2, 1))
        penalty = self.family.penalty + math.log(self.looseness)
        penalty += self.formula.penalty if self.formula else 0.0
        for term in _in_order(self.terms):
            # Among a few inputs most matter, and among dozens most do not.
            is_usual = term.is_plain or (term[1:] == (LINEAR, "log") and term.axis.is_skewed)
            penalty += max(which_input - 3, -1.0) if is_usual else 0.5 + which_input
            penalty += 0.7 * (bool(term.transform) and term[1:] != (LINEAR, "log"))
            penalty += (2.0 + which_input) * (term.axis in self.setting.labelled)
            penalty += 4.0 * (term.axis is self.family.trials)  # then they are hardly trials
        for wave in self._cycles_in_order():
            penalty += 4.0 + math.log(wave.axis.distinct)  # for the choice of period
            # A trend and a turn or two of a wave can mimic any bend.
            penalty += 8.0 * bool(self.term_in(wave.axis) and wave.axis.width < 3 * wave.period)
        varied = {(each.axis, each.group) for each in self.variations}
        penalty += (len(varied) + len(self.pairs)) * which_pair
        penalty += 2.0 * (len(self.variations) - len(varied))
        # Two factors that were crossed on purpose are expected to act together.
        penalty -= sum(pair.first.is_group and pair.second.is_group for pair in self.pairs)
        for term in _in_order(self.noise_terms):
            penalty += 1.0 + which_input + 1.5 * (term.curve is not LINEAR)
        return penalty + 1.5 * self.noise_follows_mean

    @cached_property
    def summands(self) -> list[Expression]:
        link = self.family.link
        change = 3 * link.spread * self.looseness
        summands = []
        if self.level:
            scale = 2 * link.spread * self.looseness
            summands.append(unknown(parameter("level", link.centre, scale)))
        if self.formula:
            summands.append(self.formula.on(link))
        for term in _in_order(self.terms):
            varying = [(each.place, each.group) for each in self._variations_of(term.axis)]
            from_zero = not self.level and term.curve.without_level
            reach = max(change, self.setting.magnitude) if from_zero else change
            new = Unknowns("{}" + term.axis.tag, reach, str(term), varying)
            summands.append(term.curve.build(term.along, new))
        for wave in self._cycles_in_order():
            new = Unknowns("{}" + wave.axis.tag, change)
            summands.append(cycle(wave.axis, new, wave.period, wave.harmonics))
        for pair in self._pairs_in_order():
            summands.append(interaction(self._along(pair.first), self._along(pair.second), change))
        return summands

    @cached_property
    def curve(self) -> Expression:
        return named("curve" + SUFFIX, total(self.summands))

    @cached_property
    def sigma(self) -> Expression | None:
        if self.family.noise is None:
            return None
        factors = [
            term.curve.build(
                term.along, Unknowns("noise_{}" + term.axis.tag, LOG_NOISE_CHANGE, str(term))
            )
            for term in _in_order(self.noise_terms)
        ]
        if self.noise_follows_mean:
            link = self.family.link
            centre = rounded(link.centre, link.spread)
            excess = self.curve - centre if centre >= 0 else self.curve + -centre
            factors.append(unknown(parameter("noise_growth", 0, 0.5 / link.spread)) * excess)
        return sigma_of(self.family, total(factors) if factors else None)

    @cached_property
    def predictors(self) -> list[Expression]:
        """The arguments of the family's density."""
        if self.family.cutpoints:
            below, above = self.family.cutpoints
            return [self.curve - below, above - self.curve, above - below]
        noise = [] if self.sigma is None else [apply("log", self.sigma)]
        return [self.curve, *noise, *self.family.extras]

    @cached_property
    def parameters(self) -> list[Parameter]:
        return parameters_of(*self.predictors)

    def forget(self) -> None:
        """Let go of the expressions, which hold several arrays for each term."""
        for name in ("summands", "curve", "sigma", "predictors", "parameters"):
            vars(self).pop(name, None)

    def mean_parts(self) -> Iterator[str]:
        if self.formula:
            yield self.formula.text
        for term in _in_order(self.terms):
            yield f"{term}{'' if self.level or not term.curve.without_level else ' (no level)'}"
        yield from map(str, self._cycles_in_order())

    def interaction_parts(self) -> Iterator[str]:
        for term in _in_order(self.terms):
            new = Unknowns("{}", 1.0)
            names = [each.name for each in parameters_of(term.curve.build(term.along, new))]
            for each in self._variations_of(term.axis):
                name = "slope" if term.curve.is_smooth else names[each.place]
                yield f"{name} in {term.axis.label} by {each.group.label}"
        yield from map(str, self._pairs_in_order())

    def noise_parts(self) -> Iterator[str]:
        yield from (f"noise {term}" for term in _in_order(self.noise_terms))
        if self.noise_follows_mean:
            yield "noise that follows the mean"

    @property
    def summary(self) -> str:
        mean = " + ".join([*self.mean_parts(), *self.interaction_parts()]) or "constant"
        parts = [
            self.family.name,
            mean,
            *self.noise_parts(),
            *["wide priors"] * (self.looseness > 1),
        ]
        return " ".join(f"{self.setting.outcome.name} ~ {', '.join(parts)}".split())

    def _along(self, axis: Axis) -> Axis:
        term = self.term_in(axis)
        return term.along if term else axis

    def _variations_of(self, axis: Axis) -> list[Variation]:
        found = [each for each in self.variations if each.axis is axis]
        return sorted(found, key=lambda each: (each.place, each.group.place))

    def _cycles_in_order(self) -> list[Cycle]:
        return sorted(self.cycles, key=lambda wave: wave.axis.place)

    def _pairs_in_order(self) -> list[Pair]:
        return sorted(self.pairs, key=lambda pair: (pair.first.place, pair.second.place))


def _in_order(terms: frozenset[Term]) -> list[Term]:
    return sorted(terms, key=lambda term: term.axis.place)
