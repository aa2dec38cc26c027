"""The structures of systems, the prior over them, and the system that each one stands for."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from boxlab.core.courses import Courses
from boxlab.discovery.dynamics.system import System, variable
from boxlab.discovery.regression.equation import plain_name
from boxlab.discovery.regression.expressions import named, parameters_of, rounded, unknown
from boxlab.discovery.regression.parameters import Parameter
from boxlab.formulas import Expression
from boxlab.formulas.tree import apply, chain, number

from . import terms
from .smoothing import Smooth
from .terms import DOMAINS, FAMILIES, SHAPES, Constant, Extent, Term
from .theories import Theory

Slot: TypeAlias = tuple[int, Term]  # a term in the rate of a state
Values: TypeAlias = Mapping[Hashable, float]  # by slot, by (constants, name), or by a theory's name

USUAL_TERMS = 2.0  # in an equation
SHARED = 1.5  # nats, at most, for a term that another equation has
AKIN = 2.0  # nats that are saved by a factor whose constants or angle another term has
UNPHYSICAL = 1.5  # nats, for a loss that goes on when nothing is left to lose
RUNAWAY = 3.0  # nats, for a state that would blow up by itself
TIMES_FOR_A_CYCLE = 20  # through fewer, some sine will always pass
# The prior odds of a tie: a flow from one state to another, its mirror, a difference, a velocity.
FLOW, TWIN, DIFFERENCE, VELOCITY = 0.7, 0.1, 0.15, 0.5


class Tie(NamedTuple):
    """The coefficient of `slot` is `sign` times that of `leader`, or if there is none, `sign`."""

    slot: Slot
    leader: Slot | None
    sign: int


@dataclass(frozen=True)
class Form:
    slots: frozenset[Slot] = frozenset()
    ties: frozenset[Tie] = frozenset()
    theory: int = 0  # the place of the part that was given, by the user or a language model
    varies: bool = False  # whether each run has constants of its own

    @property
    def is_polynomial(self) -> bool:
        return not any(term.factor.shape for _, term in self.slots)

    def of(self, state: int) -> list[Term]:
        return sorted((term for own, term in self.slots if own == state), key=_order)

    def plus(self, slots: Iterable[Slot]) -> "Form":
        return replace(self, slots=self.slots.union(slots))

    def minus(self, slots: Iterable[Slot]) -> "Form":
        left = self.slots.difference(slots)
        ties = (tie for tie in self.ties if tie.slot in left and tie.leader in {*left, None})
        return replace(self, slots=left, ties=frozenset(ties))

    def tied(self, tie: Tie) -> "Form":
        return replace(self, ties=self.ties | {tie})

    def values(self, keys: Sequence[Hashable], theta: Sequence[float]) -> dict[Hashable, float]:
        """Its parameters' by their keys, and those of the coefficients that are tied."""
        found = dict(zip(keys, theta, strict=True))
        return found | {t.slot: t.sign * (found[t.leader] if t.leader else 1) for t in self.ties}


class Built(NamedTuple):
    system: System
    keys: list[Hashable]  # of its parameters in `Values`


class Grammar:
    """Each term is in each equation independently, with odds that fall with its complexity.

    The data set only the units: each variable's range, and each state's usual rate.
    """

    def __init__(self, smooth: Smooth, theories: Sequence[Theory]) -> None:
        self.courses: Courses = smooth.courses
        self.theories = list(theories)
        self.states = len(self.courses.states)
        self.hidden = [place for place in range(self.states) if not self.courses.counts[place]]
        self.extents, self.rates = _units(smooth)
        self._built: dict[Form, Built] = {}
        self._costs: dict[int, dict[Term, float]] = {}

    @cached_property
    def library(self) -> list[Term]:
        return sorted({term for group, _ in self._groups() for term in group}, key=_by_factor)

    def costs(self, state: int) -> dict[Term, float]:
        """Minus the log prior odds of each term in this state's rate."""
        if state not in self._costs:
            costs = self._costs[state] = {}
            for group, share in self._groups():
                weights = [terms.OWN if state in term.variables else 1.0 for term in group]
                unit = USUAL_TERMS * share / max(sum(weights), 1)
                costs |= {t: -math.log(unit * w) for t, w in zip(group, weights, strict=True)}
        return self._costs[state]

    def cost(self, state: int, term: Term, others: Iterable[Term]) -> float:
        """Beside the terms that the system has already."""
        cost = self.costs(state)[term.with_copy(0)]
        if term in (others := list(others)):
            return min(cost, SHARED)
        is_akin = term.kin is not None and any(other.kin == term.kin for other in others)
        return cost - (AKIN if is_akin else 0.0)

    def allows(self, form: Form) -> bool:
        """One that was found for other runs may have a factor that these rule out."""
        return all(term.with_copy(0) in self.costs(state) for state, term in form.slots)

    def log_prior(self, form: Form, values: Values) -> float:
        """The signs of the coefficients count as part of the structure."""
        total, seen = self.theories[form.theory].cost, list[Term]()
        for state, term in sorted(
            form.slots, key=lambda slot: (self.cost(slot[0], slot[1], ()), slot)
        ):
            total += self.cost(state, term, seen)
            seen.append(term)
            is_amount = state not in self.hidden and DOMAINS["amount"](self.extents[state])
            is_loss = values[state, term] < 0 and term.factor.shape not in ("sin", "cos", "cycle")
            if is_amount and is_loss and state not in term.variables:
                total += UNPHYSICAL
        total += RUNAWAY * sum(self._runs_away(form, values, state) for state in range(self.states))
        return -total + sum(math.log(self.odds(form, tie)) for tie in form.ties)

    def _runs_away(self, form: Form, values: Values, state: int) -> bool:
        """Whether its highest power of itself would take a state to infinity in a finite time."""
        own = [t for t in form.of(state) if set(t.places) == {state} and not t.factor.shape]
        if not own or len((top := own[-1]).places) < 2:
            return False
        is_amount = DOMAINS["amount"](self.extents[state])
        return values[state, top] > 0 and (is_amount or len(top.places) % 2 == 1)

    def cleared(self, form: Form, state: int) -> Form:
        """Without this state's terms, but for those that set a hidden state's unit."""
        return form.minus(slot for slot in form.slots - self.anchors(form) if slot[0] == state)

    def ties(self, form: Form) -> Iterator[Tie]:
        """Those that the form could have next."""
        followers = {tie.slot for tie in form.ties}
        leaders, free = {tie.leader for tie in form.ties}, sorted(form.slots - followers)
        for place, slot in enumerate(free):
            if slot not in leaders:
                rivals = [other for other in free if other in leaders or other in free[:place]]
                ties = (Tie(slot, other, sign) for other in [None, *rivals] for sign in (-1, 1))
                yield from (tie for tie in ties if self.odds(form, tie) and not self.is_anchor(tie))

    def odds(self, form: Form, tie: Tie) -> float:
        (state, term), leader = tie.slot, tie.leader
        if self.is_anchor(tie):
            return 1.0
        if leader is None and state in self.hidden:
            return 0.0
        if leader is None:
            is_state = term == Term(term.places[:1]) and 0 <= min(term.places or [-1]) < self.states
            is_alone = len(form.of(state)) == 1 and self.theories[form.theory].rates[state] is None
            return VELOCITY * (is_state and is_alone and tie.sign > 0 and state not in term.places)
        if leader[0] != state:
            return (leader[1] == term) * (FLOW if tie.sign < 0 else TWIN)
        alone = {Term((place,)) for place in range(self.states)}
        return DIFFERENCE * ({term, leader[1]} <= alone and tie.sign < 0)

    def is_anchor(self, tie: Tie) -> bool:
        """Whether it sets the unit of a hidden state, which no reading could."""
        return tie.leader is None and not tie.slot[1].variables.isdisjoint(self.hidden)

    def anchors(self, form: Form) -> set[Slot]:
        return {tie.slot for tie in form.ties if self.is_anchor(tie)}

    def without_stale_ties(self, form: Form) -> Form:
        """A new term can rule out a tie, such as a velocity's."""
        return replace(form, ties=frozenset(tie for tie in form.ties if self.odds(form, tie)))

    def constants(self, term: Term) -> list[Constant]:
        if not term.constants:
            return []
        return FAMILIES[term.constants[0]](self.extents[term.factor.places[0]])

    def sizes(self, form: Form) -> list[float]:
        """Of all variables. A hidden state's is what its anchor makes it."""
        sizes = [extent.size for extent in self.extents]
        for (state, term), _, _ in sorted(filter(self.is_anchor, form.ties), key=lambda t: t.slot):
            others = math.prod(sizes[place] for place in term.places if place not in self.hidden)
            rate = self.rate(state, sizes)
            sizes[max(set(term.places) & set(self.hidden) - {state})] = rounded(rate / others)
        return sizes

    def rate(self, state: int, sizes: Sequence[float]) -> float:
        return float(self.rates[state] * sizes[state] / self.extents[state].size)

    def scale(self, slot: Slot, sizes: Sequence[float]) -> float:
        """Of a coefficient's prior: the value at which the term is as large as the whole rate."""
        state, term = slot
        return rounded(self.rate(state, sizes) / math.prod(sizes[place] for place in term.places))

    def factor(self, term: Term, constants: Mapping[str, Expression]) -> tuple[Expression, ...]:
        """The factor and its norm."""
        shape, extent = SHAPES[term.factor.shape], self.extents[term.factor.places[0]]
        top = rounded(max(extent.high, -extent.low))
        given = {"size": extent.size, "high": top, "middle": extent.middle} | dict(constants)
        given |= dict(zip("vu", map(variable, term.factor.places), strict=False))
        return shape.formula.substitute(given), shape.norm.substitute(given)

    def build(self, form: Form) -> Built:
        if form not in self._built:
            self._built[form] = _Builder(self, form, self.theories[form.theory]).built()
        return self._built[form]

    def label(self, slot: Slot) -> str:
        """Such as `prey': prey/(K + prey)`."""
        alone = frozenset([(0, slot[1])])
        system = _Builder(self, Form(alone), Theory([None], [True]), numbered=False).built().system
        name = plain_name(self.courses.states[slot[0]].name)
        return f"{name}': {system.texts(self.courses)[0] if slot[1] != Term(()) else 'constant'}"

    def _groups(self) -> Iterator[tuple[list[Term], float]]:
        """Terms that are alike in complexity, and their share of the prior."""
        time, inputs = len(self.extents) - 1, self.courses.inputs
        pulsed = [self.states + i for i, c in enumerate(inputs) if c.name in self.courses.pulsed]
        places = [place for place in range(time) if place not in pulsed]
        for degree, group in enumerate(terms.plain_terms(places)):
            # A switch is its own square.
            group = [term for term in group if not self._repeats_a_switch(term)]
            group += [Term((place,)) for place in pulsed if degree == 1]
            yield group, terms.PLAIN * terms.DEGREES[degree]
        extents = {
            place: self.extents[place]
            for place in places
            if place not in self.hidden and place not in self._switches
        }
        clock = time if len(np.unique(self.courses.times)) >= TIMES_FOR_A_CYCLE else None
        for name, shape in SHAPES.items():
            for factor in (factors := terms.factors_of(name, extents, clock)):
                share = (1 - terms.PLAIN) * shape.share / len(factors)
                if shape.domain.startswith("angle"):
                    is_amount = DOMAINS["amount"](extents[factor.places[0]])
                    share *= terms.ANGLE_OF_ONE_SIGN if is_amount else 1
                for degree, group in enumerate(terms.partners_of(factor, places)):
                    yield group, share * terms.PARTNERS[degree]

    @cached_property
    def _switches(self) -> set[int]:
        """The inputs that take only two values, of which every function is a line."""
        rows = np.concatenate([run.schedule for run in self.courses.runs])
        levels = rows[:, 1 : 1 + len(self.courses.inputs)].T
        return {self.states + i for i, each in enumerate(levels) if len(np.unique(each)) <= 2}

    def _repeats_a_switch(self, term: Term) -> bool:
        return any(term.places.count(place) > 1 for place in self._switches)


class _Builder:
    """Unless `numbered`, terms have no coefficients, and constants have their plain names."""

    def __init__(self, grammar: Grammar, form: Form, theory: Theory, numbered: bool = True) -> None:
        self._grammar, self._form, self._sizes = grammar, form, grammar.sizes(form)
        self._theory, self._numbered = theory, numbered
        given = parameters_of(*filter(None, self._theory.rates))
        self._keys: dict[str, Hashable] = {each.name: each.name for each in given}
        self._taken = {*self._keys, *(column.name for column in grammar.courses.variables)}
        self._numbers = Counter[str]()
        self._ties = {tie.slot: tie for tie in form.ties}
        self._constants: dict[Hashable, dict[str, Expression]] = {}
        self._coefficients: dict[Slot, Expression] = {}

    def built(self) -> Built:
        grammar, rates = self._grammar, []
        for state, given in enumerate(self._theory.rates):
            summed = [] if given is None else [given]
            for term in self._form.of(state):
                summed.append(self._product(term, self._coefficient((state, term))))
            rates.append(chain("add", *summed) if summed else number(0))
        sizes = tuple(self._sizes[: grammar.states])
        system = System(tuple(rates), sizes, len(grammar.courses.inputs))
        return Built(system, [self._keys[each.name] for each in system.parameters])

    def _product(self, term: Term, coefficient: Expression) -> Expression:
        is_negated = coefficient.op == "neg"
        coefficient = coefficient.args[0] if is_negated else coefficient
        powers = Counter(term.places).items()
        above = [coefficient, *(variable(i) ** n if n > 1 else variable(i) for i, n in powers)]
        below = None
        if term.factor.shape:
            factor = self._grammar.factor(term, self._constants_of(term))[0]
            top, below = factor.args if factor.op == "div" else (factor, None)
            above.append(top)
        product = chain("mul", *([each for each in above if each != number(1)] or [number(1)]))
        product = product if below is None else product / below
        return apply("neg", product) if is_negated else product

    def _coefficient(self, slot: Slot) -> Expression:
        if not self._numbered:
            return number(1)
        if tie := self._ties.get(slot):
            leader = number(1) if tie.leader is None else self._coefficient(tie.leader)
            return leader if tie.sign > 0 else -leader
        if slot not in self._coefficients:
            term, name = slot[1], self._name("c")
            prior = "Cauchy", (0.0, self._grammar.scale(slot, self._sizes))
            if not term.factor.shape or SHAPES[term.factor.shape].norm_text == "1":
                found = self._unknown(Parameter(name, prior=prior), slot)
            else:  # so that the posterior has no curved ridge between it and the constants
                norm = self._grammar.factor(term, self._constants_of(term))[1]
                scaled = self._unknown(Parameter(f"{name}_scaled", prior=prior), slot)
                found = named(name, scaled * norm)
            self._coefficients[slot] = found
        return self._coefficients[slot]

    def _constants_of(self, term: Term) -> dict[str, Expression]:
        if term.constants not in self._constants:
            self._constants[term.constants] = {
                prior.name: self._unknown(
                    replace(prior, name=self._name(prior.name)), (term.constants, prior.name)
                )
                for prior, _ in self._grammar.constants(term)
            }
        return self._constants[term.constants]

    def _unknown(self, parameter: Parameter, key: Hashable) -> Expression:
        self._keys[parameter.name] = key
        return unknown(parameter)

    def _name(self, stem: str) -> str:
        while self._numbered:
            self._numbers[stem] += 1
            if (name := f"{stem}{self._numbers[stem]}") not in self._taken:
                return name
        return stem


def _order(term: Term) -> tuple[bool, int, Term]:
    return bool(term.factor.shape), len(term.places), term


def _by_factor(term: Term) -> tuple[terms.Factor, Term]:
    return term.factor, term


def _units(smooth: Smooth) -> tuple[list[Extent], np.ndarray]:
    """Each variable's extent, and each state's usual rate. One never seen has the size 1."""
    courses, extents = smooth.courses, []
    grids = [np.linspace(run.begin, run.times[-1], 200) for run in courses.runs]
    runs = list(zip(courses.runs, grids, strict=True))
    inputs = np.concatenate([run.inputs_at(np.r_[run.schedule[:, 0], t]) for run, t in runs])
    seen = np.r_[courses.values, [run.start for run in courses.runs]]
    for column, values in zip(courses.variables, [*seen.T, *inputs.T], strict=False):
        if not (values := values[~np.isnan(values)]).any():
            values = np.array([0.0, math.sqrt(2)])
        size = math.sqrt(np.mean(values**2))
        if column.name in courses.pulsed:  # its mean over time, so that all of it moves a state
            size = max(_amount(run.schedule, courses.inputs.index(column)) for run in courses.runs)
            size /= courses.span
        extents.append(Extent(values.min(), values.max(), rounded(size) or 1.0))
    steps = np.diff(courses.times)[np.diff(courses.run_of_row) == 0]
    times = [*courses.times, *(run.begin for run in courses.runs)]
    step = np.median(steps[steps > 0]) if steps.any() else courses.span
    extents.append(Extent(min(times), max(times), courses.span, float(step)))

    slopes = np.concatenate([smooth.at(place, grid, 1) for place, grid in enumerate(grids)])
    # Weighted by the distance that is covered, so that a long rest at the end does not count.
    rates = np.nansum(slopes**2, axis=0) / np.maximum(np.nansum(np.abs(slopes), axis=0), 1e-300)
    own = extents[: len(rates)]
    widths = np.array([extent.width or extent.size for extent in own])
    rates = np.maximum(rates, widths / courses.span)
    is_read = courses.counts > 0
    paces = np.where(is_read, rates / widths, np.median((rates / widths)[is_read]))
    # A state that stays far from 0 has gains and losses that nearly cancel.
    return extents, paces * np.maximum(widths, [extent.size for extent in own])


def _amount(schedule: np.ndarray, place: int) -> float:
    return float(np.abs(schedule[:-1, 1 + place]) @ np.diff(schedule[:, 0]))
