"""The grammar's productions: the forms that lie one step from a form.

Score statistics of a fit's residuals only choose which of them are worth fitting.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.regression.evidence import Mode
from boxlab.discovery.regression.functions import function_of

from .curves import CURVES, GROUPS, LINEAR, PROPORTIONAL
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
    term,
)
from .prior import MOST_HARMONICS, ROWS_FOR_STRUCTURE, Grammar
from .setting import Axis

WORTH_A_FIT = 0.8  # in standard deviations of a statistic above its mean under no effect
SHORTLIST = 4  # the most inputs, or pairs of them, that are fitted in one pass
CLEAR = 6.0  # the z-score of an input that is not worth dropping
FEWEST_TURNS, MOST_TURNS, OVERSAMPLING = 1.5, 300, 8
MOST_PAIRED = 60  # inputs; among more, only those in the model are paired
_LEVELS = 20


@dataclass(frozen=True, eq=False)
class Position:
    """Where a search stands. `suspects` are the inputs that a finding has named."""

    form: Form
    grammar: Grammar
    fit: Callable[[Form], Mode]
    suspects: Sequence[int] = ()

    def strength(self, features: Floats, of_noise: bool = False) -> float:
        """A score test of the features, standardised by its degrees of freedom."""
        found = [-1.0]
        for scores, weights in self.fit(self.form).residuals:
            if of_noise:
                ranks = np.argsort(np.argsort(np.abs(scores) / np.sqrt(weights + 1e-300)))
                scores, weights = ranks / len(ranks) - 0.5, np.full(len(ranks), 1 / 12)
            score, information = scores @ features, (features.T * weights) @ features
            solution, _, rank, _ = np.linalg.lstsq(information, score, rcond=1e-9)
            found.append(float((score @ solution - rank) / np.sqrt(2 * max(int(rank), 1))))
        return max(found)

    def clarity(self, axis: Axis) -> float:
        """The largest z-score among the parameters of an input's term."""
        z_scores = self.fit(self.form).z_scores.items()
        own = [z for name, z in z_scores if f"_{axis.word}" in name]
        return max(own, default=CLEAR)

    def shortlist(self, strengths: Mapping[int, float], present: Iterable[int]) -> list[int]:
        """The inputs under suspicion, the most promising others, and those already `present`."""
        ranked = sorted(strengths, key=lambda place: -strengths[place])
        if len(ranked) > 2:
            ranked = [place for place in ranked if strengths[place] > WORTH_A_FIT]
        suspects = [place for place in self.suspects if place in strengths]
        return list(dict.fromkeys([*suspects, *ranked[:SHORTLIST], *present]))


def _features(axis: Axis, as_labels: bool = False) -> Floats:
    key = f"features {as_labels}"
    if key not in vars(axis):
        raw = (axis.values[:, None] - axis.middle) / axis.span
        if axis.has_levels or as_labels:
            codes = function_of(axis.code, axis.rows).offset.astype(int)
            raw = 1.0 * (codes[:, None] == np.argsort(-np.bincount(codes))[:_LEVELS])
        vars(axis)[key] = raw - raw.mean(axis=0)
    return np.asarray(vars(axis)[key])


def _bendy_features(axis: Axis) -> Floats:
    """Low powers of the input's rank, and the input itself."""
    if "bendy" not in vars(axis):
        ranks = np.searchsorted(np.sort(axis.values), axis.values) / len(axis.values)
        raw = np.hstack([np.vander(2 * ranks - 1, 5)[:, :-1], _features(axis)])
        vars(axis)["bendy"] = raw - raw.mean(axis=0)
    return np.asarray(vars(axis)["bendy"])


# A move gives groups of rivals. Each group is made afresh, after the last one's winner was taken.
Rivals: TypeAlias = Callable[[Form], Iterable[Form]]
Move: TypeAlias = Callable[[Position], Iterator[Rivals]]


def _each(*parts: Part) -> Rivals:
    return lambda form: [form.toggled(part) for part in parts]


def likelihoods(position: Position) -> Iterator[Rivals]:
    """On any link. Noise that changed under one likelihood may be even under another."""

    def rivals(form: Form) -> Iterator[Form]:
        families = position.grammar.setting.families
        link, even = families[form.family].link.name, form.minus(*form.of("noise"))
        for name, family in families.items():
            if family.link.name == link or form.mechanism:
                yield from (even.under(name), form.under(name))

    yield rivals


def links(position: Position) -> Iterator[Rivals]:
    def rivals(form: Form) -> Iterator[Form]:
        even = form.minus(*form.of("noise"))
        return map(even.under, position.grammar.setting.families)

    yield rivals


def inputs(position: Position) -> Iterator[Rivals]:
    """Add an input that was left out, or leave one out."""
    form, grammar, strengths = position.form, position.grammar, {}

    def toggle(place: int) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            if place in form.terms:
                yield form.minus(form.terms[place])
                return
            yield form.plus(grammar.plain(place, form))
            if form.mechanism or grammar.setting.axes[place].is_skewed:
                yield from (
                    form.plus(term(place, *s)) for s in ((LINEAR, "log"), (PROPORTIONAL, ""))
                )

        return rivals

    for axis in grammar.axes if not form.is_regularised else ():
        if axis.place not in form.terms:
            strengths[axis.place] = position.strength(_features(axis))
        elif (clarity := position.clarity(axis)) < CLEAR:
            strengths[axis.place] = -1 - clarity
    ranked = sorted(strengths, key=lambda place: -strengths[place])
    absent = [place for place in ranked if place not in form.terms]
    yield from (toggle(place) for place in ranked if place not in absent[4 * SHORTLIST :])


def swaps(position: Position) -> Iterator[Rivals]:
    """An input for the one that is most like it."""
    form, grammar = position.form, position.grammar
    absent = [axis for axis in grammar.axes if axis.place not in form.inputs]
    for place, part in form.terms.items() if absent and not form.is_regularised else ():
        if place != FORMULA and place not in grammar.fixed:
            own = _unit(_features(grammar.setting.axes[place]))
            likeness = [float(np.abs(own.T @ _unit(_features(axis))).max()) for axis in absent]
            if max(likeness) > 0.5:
                other = absent[int(np.argmax(likeness))].place
                alike = dict.fromkeys([grammar.plain(other, form), part._replace(inputs=(other,))])
                yield lambda form, alike=alike, place=place: map(
                    form.without_input(place).plus, alike
                )  # type: ignore[misc]


def _unit(features: Floats) -> Floats:
    return np.asarray(features / np.maximum(np.linalg.norm(features, axis=0), 1e-300))


def labels(position: Position) -> Iterator[Rivals]:
    """Read an input of whole numbers as the names of groups."""
    form, grammar = position.form, position.grammar
    axes = [axis for axis in grammar.axes if axis.can_be_labels]
    strengths = {axis.place: position.strength(_features(axis, True)) for axis in axes}
    for place in position.shortlist(strengths, ()):
        if term(place, GROUPS) not in form:
            yield _each(term(place, GROUPS))


def curves(position: Position) -> Iterator[Rivals]:
    form, grammar = position.form, position.grammar
    strengths = {
        a.place: position.strength(_bendy_features(a)) for a in grammar.numbers if a.distinct > 2
    }
    bent = [p for p in form.terms if p in strengths and form.terms[p] != grammar.plain(p, form)]

    def along(place: int, generic: bool) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            shapes = [p for p in grammar.shapes(place) if p.name != GROUPS]
            if generic:
                yield from (form.plus(p) for p in shapes if CURVES[p.name].is_generic)
                return
            # The other curves are slow to fit, so among several inputs they wait for a bend.
            straight = form.terms.get(place) in (None, grammar.plain(place, form))
            if len(grammar.numbers) == 1 or not straight or place in grammar.knowledge.signs:
                yield from (
                    form.plus(p)
                    for p in shapes
                    if not (CURVES[p.name].is_generic or p.is_mechanism)
                )

        return rivals

    for place in position.shortlist(strengths, bent):
        yield along(place, True)
        if not form.is_regularised or len(grammar.axes) <= 3:
            yield along(place, False)


def mechanisms(position: Position) -> Iterator[Rivals]:
    """A whole curve in the input that matters most, which the other inputs then scale."""
    form, grammar = position.form, position.grammar

    def along(place: int) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            others = [each for each in form.terms.values() if each.inputs != (place,)]
            scaling = [
                grammar.plain(each.inputs[0], form) if each.is_mechanism else each
                for each in others
            ]
            base = Form(
                form.family,
                frozenset([*scaling, *form.of("cycle"), *{SERIAL, IN_PROPORTION} & form.parts]),
            )
            base = form if form.mechanism and form.mechanism.inputs == (place,) else base
            for each in (base.plus(each) for each in grammar.shapes(place) if each.is_mechanism):
                yield each.plus(dose) if (dose := grammar.dosed(each)) else each

        return rivals

    if FORMULA not in form.terms and not form.is_regularised and len(form.terms) <= 5:
        axes = [a for a in grammar.numbers if a.place in form.terms or len(grammar.numbers) == 1]
        is_bent = {a: form.terms.get(a.place) != grammar.plain(a.place, form) for a in axes}
        axes.sort(key=lambda axis: (not is_bent[axis], -position.clarity(axis)))
        if form.mechanism:
            axes.sort(key=lambda axis: (axis.place,) != form.mechanism.inputs)  # type: ignore[union-attr]
        yield from (along(a.place) for a in axes[:1] if is_bent[a] or len(grammar.numbers) <= 2)


def powers(position: Position) -> Iterator[Rivals]:
    """Every line in the logarithm of its input."""

    def rivals(form: Form) -> Iterator[Form]:
        logs = [
            term(axis.place, LINEAR, "log") for axis in position.grammar.numbers if axis.low > 0
        ]
        if len(logs := [each for each in logs if each.inputs[0] in form.terms]) > 1:
            yield form.plus(*logs).minus(*form.of("pair"))

    yield rivals


def seasons(position: Position) -> Iterator[Rivals]:
    yield from map(_each, position.grammar.calendar())


def pruning(position: Position) -> Iterator[Rivals]:
    """What was added early may have stood in for what came later."""
    for part in position.form.ordered:
        if part.kind in ("cycle", "pair", "variation", "noise"):
            yield lambda form, part=part: [form.minus(part)]  # type: ignore[misc]


def cycles(position: Position) -> Iterator[Rivals]:
    grammar = position.grammar

    def along(axis: Axis) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            waves = [each for each in form.of("cycle") if each.inputs == (axis.place,)]
            if wave := next((each for each in waves if each.harmonics), None):
                yield form.minus(wave)
                yield from (
                    form.plus(wave._replace(harmonics=k + 1)) for k in range(MOST_HARMONICS)
                )
                return
            # A bendy trend may have swallowed the wave, and a straight one may hide it.
            straight = form.plus(grammar.plain(axis.place, form)).minus(WALK, SERIAL)
            for trend in dict.fromkeys([form, straight]):
                length = _period(axis, position.fit(trend))
                overtones = [each.period / length for each in waves if length]  # of its seasons
                if length and all(abs(k - round(k)) > 0.1 or k < 0.5 for k in overtones):
                    yield (
                        waved := trend.plus(
                            Part("cycle", (axis.place,), period=length, harmonics=1)
                        )
                    )
                    if axis.place in waved.terms and not waved.is_regularised:
                        yield waved.minus(waved.terms[axis.place])

        return rivals

    yield from (along(axis) for axis in grammar.numbers if axis.distinct >= ROWS_FOR_STRUCTURE)


def _period(axis: Axis, mode: Mode) -> float | None:
    """The highest peak of the residuals' periodogram, unless chance would give one as high."""
    if not mode.residuals or not (scores := mode.residuals[0][0]).any():
        return None
    width, most = float(np.ptp(axis.values)), min((axis.distinct - 1) / 2, MOST_TURNS)
    bins = 2 ** int(np.log2(16 * most))
    places = np.rint((axis.values - axis.values.min()) / width * bins).astype(int)
    power = abs(np.fft.rfft(np.bincount(places, scores), bins * OVERSAMPLING)) ** 2
    turns = np.arange(len(power)) / OVERSAMPLING
    # A series that wanders always seems to turn once or twice, and would be forecast to go on so.
    power[(turns < FEWEST_TURNS * (1 + (axis.column.role == "time"))) | (turns >= most)] = 0
    # Under noise the power is exponential, and there are about `most` independent frequencies.
    if power.max() / np.square(scores).sum() < np.log(most) + 1:
        return None
    period = width / float(turns[power.argmax()])
    # A wave through values that bunch together only tells the bunches apart.
    counts = np.histogram(axis.values, max(int(width / period), 3))[0]
    is_even = (counts**2).sum() * len(counts) < 1.3 * counts.sum() ** 2 + len(counts) * counts.sum()
    return float(f"{period:.5g}") if is_even else None


def processes(position: Position) -> Iterator[Rivals]:
    """What wanders in time."""

    def rivals(form: Form) -> Iterator[Form]:
        families = position.grammar.setting.families
        even = form.minus(*form.of("noise"))
        serial = [
            even.under(name).plus(SERIAL) for name in ("Normal", "log-normal") if name in families
        ]
        for each in dict.fromkeys([form, form.minus(SERIAL), *serial]):
            yield from (each, each.toggled(WALK))
            if time and not each.is_regularised:
                yield each.plus(WALK, position.grammar.plain(time.place, each))

    if (time := position.grammar.setting.time) and time in position.grammar.axes:
        yield rivals


def interactions(position: Position) -> Iterator[Rivals]:
    form, grammar = position.form, position.grammar

    def between(pair: tuple[int, int]) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            form = form.plus(*(grammar.plain(i, form) for i in pair if i not in form.terms))
            return map(form.toggled, grammar.interactions(form, *pair))

        return rivals

    taken = form.inputs - form.terms.keys() if FORMULA in form.terms else set()
    axes = [
        axis for axis in grammar.axes if axis.place not in taken and axis.column.role != "offset"
    ]
    if len(axes) > MOST_PAIRED:
        axes = [axis for axis in axes if axis.place in form.terms][:MOST_PAIRED]
    present = [(min(p.inputs), max(p.inputs)) for p in (*form.of("pair"), *form.of("variation"))]
    present += [(FORMULA, axis.place) for axis in axes if FORMULA in form.terms and axis.is_group]
    if len(position.suspects) == 2 and {axis.place for axis in axes} >= set(position.suspects):
        present.append((min(position.suspects), max(position.suspects)))
    strengths = _joint_effects(position, axes) if len(axes) > 1 else {}
    others = sorted(strengths, key=lambda pair: -strengths[pair])
    if len(others) > SHORTLIST:
        others = [pair for pair in others[:SHORTLIST] if strengths[pair] > WORTH_A_FIT]
    if form.mechanism and FORMULA not in form.terms:  # whose parameters may differ with any group
        own = form.mechanism.inputs[0]
        others += [
            (min(own, a.place), max(own, a.place))
            for a in axes
            if a.is_group and a.place in form.terms
        ]
    yield from map(between, dict.fromkeys([*present, *others]))
    yield _each(CORRELATED)


def _joint_effects(position: Position, axes: Sequence[Axis]) -> dict[tuple[int, int], float]:
    terms, excess = position.form.terms, np.zeros(())
    blocks = [_features(a, a.place in terms and terms[a.place].name == GROUPS) for a in axes]
    features, starts = np.hstack(blocks), np.cumsum([0, *(block.shape[1] for block in blocks)])
    for scores, weights in position.fit(position.form).residuals:
        totals = (features.T * scores) @ features
        variances = (features.T**2 * weights) @ features**2
        excess = excess + np.where(variances > 0, totals**2 / np.maximum(variances, 1e-300) - 1, 0)
    strengths = {}
    for i, j in combinations(range(len(axes)), 2) if np.ndim(excess) else ():
        block = np.asarray(excess)[starts[i] : starts[i + 1], starts[j] : starts[j + 1]]
        strengths[axes[i].place, axes[j].place] = float(block.sum() / np.sqrt(2 * block.size))
    return strengths


def noise(position: Position) -> Iterator[Rivals]:
    form, grammar = position.form, position.grammar
    if (
        grammar.setting.families[form.family].noise
        and len(grammar.setting.rows) >= ROWS_FOR_STRUCTURE
    ):
        strengths = {
            axis.place: position.strength(
                _features(axis) if axis.is_group else _bendy_features(axis), True
            )
            for axis in grammar.axes
        }
        places = position.shortlist(strengths, [p.inputs[0] for p in form.of("noise") if p.inputs])
        parts = [part for place in places for part in grammar.noise_terms(place)]
        yield _each(WITH_THE_MEAN, IN_PROPORTION, *parts)


def shrinkage(position: Position) -> Iterator[Rivals]:
    yield from (_each(BENDS), _each(CROSSED)) if position.form.is_regularised else ()


def priors(position: Position) -> Iterator[Rivals]:
    if position.form.terms and not position.form.is_regularised:
        yield _each(WIDE)


ADDITIVE: tuple[Move, ...] = (
    *(powers, inputs, shrinkage, seasons, processes),
    *(curves, mechanisms, cycles, likelihoods, pruning),
)
EVERY_MOVE: tuple[Move, ...] = (
    *(noise, labels, interactions, likelihoods, inputs, swaps, shrinkage),
    *(seasons, processes, curves, mechanisms, cycles, priors, pruning),
)
REMEDIES: Mapping[str, tuple[Move, ...]] = {
    "residual_shape": (curves, mechanisms, cycles, inputs, shrinkage),
    "autocorrelation": (seasons, processes, cycles, curves, inputs),
    "interaction": (interactions, shrinkage),
    "groups": (labels, inputs, interactions),
    "changing_spread": (noise, links),
    "tails": (links, noise),
    "skew": (links,),
    "dispersion": (links,),
    "zeros": (links,),
    "loo_pit": (links, noise),
    "prior_sensitivity": (priors,),
}
