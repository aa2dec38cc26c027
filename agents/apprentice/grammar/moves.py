"""The grammar's productions: the forms that lie one step from a form.

Score statistics of a fit's residuals only choose which of them are worth fitting.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from boxlab.core.data import Floats

from .curves import CURVES, GROUPS, LINEAR, MOST_LEVELS, SMOOTHS, Axis, cells
from .evidence import FormFit, natural
from .forms import Cycle, Form, Pair, Term, Variation

WORTH_A_LOOK = 0.5  # in standard deviations of a statistic above its mean under no effect
FEWEST_TURNS = 1.25  # across the data, below which a wave is just a bend
MOST_TURNS = 300
OVERSAMPLING = 8
_LEVELS_IN_A_PAIR = 20

SHORTLIST = 4  # the most inputs, or pairs of them, that get a close look in one pass
ROWS_FOR_STRUCTURE = 12  # fewer rows cannot show a cycle, or noise that changes
ROWS_PER_NOISE_PARAMETER = 15
MOST_HARMONICS = 4


def trends(form: Form, estimate: FormFit) -> dict[Axis, float]:
    """High for inputs to add, and then for inputs that the model could do without."""
    strengths = {}
    for axis in form.axes:
        if form.term_in(axis) is None:
            strengths[axis] = _strength(_features(axis), estimate.scores, estimate.weights)
        elif clarity := _clarity(estimate, axis):
            strengths[axis] = -clarity
    return strengths


def group_differences(form: Form, estimate: FormFit) -> dict[Axis, float]:
    return {
        axis: _strength(_features(axis), estimate.scores, estimate.weights)
        for axis in form.setting.labelled
    }


def bends(form: Form, estimate: FormFit) -> dict[Axis, float]:
    return {
        axis: _strength(_bendy_features(axis), estimate.scores, estimate.weights)
        for axis in form.axes
        if not axis.is_group and axis.distinct > 2
    }


def spreads(form: Form, estimate: FormFit) -> dict[Axis, float]:
    sizes = np.abs(estimate.scores) / np.sqrt(estimate.weights + 1e-300)
    ranks = np.argsort(np.argsort(sizes)) / len(sizes) - 0.5
    return {
        axis: _strength(
            _features(axis) if axis.is_group else _bendy_features(axis),
            ranks,
            np.full(len(ranks), 1 / 12),
        )
        for axis in form.axes
    }


def joint_effects(form: Form, estimate: FormFit) -> dict[Pair, float]:
    axes = form.axes
    blocks = [_features(axis)[:, :_LEVELS_IN_A_PAIR] for axis in axes]
    features, starts = np.hstack(blocks), np.cumsum([0, *(block.shape[1] for block in blocks)])
    scores = (features.T * estimate.scores) @ features
    variances = (features.T**2 * estimate.weights) @ features**2
    excess = np.where(variances > 0, scores**2 / np.where(variances > 0, variances, 1) - 1, 0)
    strengths = {}
    for i, j in combinations(range(len(axes)), 2):
        block = excess[starts[i] : starts[i + 1], starts[j] : starts[j + 1]]
        strengths[Pair(axes[i], axes[j])] = float(block.sum() / np.sqrt(2 * block.size))
    return strengths


def period(axis: Axis, estimate: FormFit) -> float | None:
    """The highest peak of the residuals' periodogram, unless chance would give one as high."""
    width = float(np.ptp(axis.values))
    most = min((axis.distinct - 1) / 2, MOST_TURNS)
    if not estimate.scores.any():
        return None
    bins = 2 ** int(np.log2(16 * most))
    places = np.rint((axis.values - axis.values.min()) / width * bins).astype(int)
    power = abs(np.fft.rfft(np.bincount(places, estimate.scores), bins * OVERSAMPLING)) ** 2
    turns = np.arange(len(power)) / OVERSAMPLING
    power[(turns < FEWEST_TURNS) | (turns >= most)] = 0
    # Under noise the power is exponential, and there are about `most` independent frequencies.
    if power.max() / np.square(estimate.scores).sum() < np.log(most) + 1:
        return None
    return width / float(turns[power.argmax()])


def _clarity(estimate: FormFit, axis: Axis) -> float | None:
    """The z-score of an input's plain slope, or None if that is beyond doubt."""
    for parameter, guess in estimate.guesses.items():
        if parameter.name == f"slope{axis.tag}" and parameter.owner.startswith("linear"):
            z = float(abs(guess.z[0] / guess.sd[0]))
            return z + 1e-9 if z < 5 else None
    return 5.0


def _features(axis: Axis) -> Floats:
    raw = axis.indicators if axis.has_levels else (axis.values[:, None] - axis.middle) / axis.span
    return np.asarray(raw - raw.mean(axis=0))


def _bendy_features(axis: Axis) -> Floats:
    """Low powers of the input's rank, and the input itself."""
    ranks = np.searchsorted(np.sort(axis.values), axis.values) / len(axis.values)
    raw = np.hstack([np.vander(2 * ranks - 1, 5)[:, :-1], _features(axis)])
    return np.asarray(raw - raw.mean(axis=0))


def _strength(features: Floats, row_scores: Floats, weights: Floats) -> float:
    """A score test of the features, standardised by its degrees of freedom."""
    score, information = row_scores @ features, (features.T * weights) @ features
    solution, _, rank, _ = np.linalg.lstsq(information, score, rcond=1e-9)
    return float((score @ solution - rank) / np.sqrt(2 * max(int(rank), 1)))


@dataclass(frozen=True, eq=False)
class Position:
    """Where a search stands. `suspects` are the inputs that a finding has named."""

    form: Form
    fit: Callable[[Form], FormFit]
    suspects: Sequence[Axis] = ()

    @property
    def estimate(self) -> FormFit:
        return self.fit(self.form)

    @property
    def shows_detail(self) -> bool:
        """Whether the residuals can: not if they are few, or all as good as zero."""
        if noise := self.form.family.noise:
            for parameter, guess in self.estimate.guesses.items():
                if parameter.name == "noise" and natural(parameter, guess.z[0]) < noise[1]:
                    return False
        return self.form.setting.rows >= ROWS_FOR_STRUCTURE


# A move gives groups of rivals. Each group is made afresh, after the last one's winner was taken.
Rivals = Callable[[Form], Iterator[Form]]
Move = Callable[[Position], Iterator[Rivals]]


def likelihoods(position: Position) -> Iterator[Rivals]:
    def rivals(form: Form) -> Iterator[Form]:
        for family in form.setting.families:
            if family.link is form.family.link:
                yield replace(form, family=family)

    yield rivals


def inputs(position: Position) -> Iterator[Rivals]:
    """Add an input that was left out, or leave one out."""

    def toggle(axis: Axis) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            yield form.with_term(axis, None if form.term_in(axis) else Term.plain(axis))

        return rivals

    strengths = trends(position.form, position.estimate)
    for axis in sorted(strengths, key=lambda axis: -strengths[axis]):
        yield toggle(axis)


def labels(position: Position) -> Iterator[Rivals]:
    """Read an input of whole numbers as the names of groups."""

    def switch(group: Axis) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            yield (grouped := form.with_term(group, Term.plain(group)))
            # Groups may differ more in a curve than in its level.
            curved = [axis for axis in grouped.axes if grouped.term_in(axis) and not axis.is_group]
            for axis in curved[:SHORTLIST]:
                yield replace(grouped, variations=grouped.variations | {Variation(axis, 0, group)})

        return rivals

    form = position.form
    strengths = group_differences(form, position.estimate)
    bent = [term.axis.place for term in form.terms if not term.is_plain]
    for group in sorted(strengths, key=lambda axis: -strengths[axis])[: 2 * SHORTLIST]:
        if group not in form.axes and (strengths[group] > WORTH_A_LOOK or group.place in bent):
            yield switch(group)


def curves(position: Position) -> Iterator[Rivals]:
    def along(axis: Axis) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            yield from (
                form.with_term(axis, each) for each in _terms(axis) if each.curve.with_level
            )
            yield from _without_level(form, axis)

        return rivals

    bent = [term.axis for term in position.form.terms if not term.is_plain]
    yield from map(along, _shortlist(position, bends, bent))


def cycles(position: Position) -> Iterator[Rivals]:
    def along(axis: Axis) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            others = frozenset(each for each in form.cycles if each.axis is not axis)
            if present := next(iter(form.cycles - others), None):
                yield replace(form, cycles=others)
                for harmonics in range(1, MOST_HARMONICS + 1):
                    yield replace(form, cycles=others | {present._replace(harmonics=harmonics)})
                return
            # A bendy trend may have swallowed the wave, and a straight one may hide it.
            straight = form.with_term(axis, form.term_in(axis) and Term.plain(axis), form.level)
            for trend in dict.fromkeys([form, straight]):
                if length := period(axis, position.fit(trend)):
                    waved = replace(trend, cycles=others | {Cycle(axis, length, 1)})
                    yield from (waved, waved.with_term(axis, None))

        return rivals

    if position.shows_detail:
        axes = [axis for axis in position.form.axes if not axis.is_group]
        yield from (along(axis) for axis in axes if axis.distinct >= ROWS_FOR_STRUCTURE)


def interactions(position: Position) -> Iterator[Rivals]:
    def between(pair: Pair) -> Rivals:
        def rivals(form: Form) -> Iterator[Form]:
            group, other = sorted(pair, key=lambda axis: not axis.is_group)
            term = form.term_in(other)
            if pair in form.pairs or other.is_group or not group.is_group or term is None:
                if not (group.has_levels and other.has_levels and cells(*pair) > 2 * MOST_LEVELS):
                    yield _with_inputs(replace(form, pairs=form.pairs ^ {pair}), pair)
                return
            for place in range(term.curve.variable):
                varied = replace(
                    form, variations=form.variations ^ {Variation(other, place, group)}
                )
                yield varied.with_term(group, None)
                yield varied.with_term(group, Term.plain(group))
                # A curve that the groups scale or stretch may fit where a shifted one did not.
                if place == 0 and not term.is_plain:
                    yield from _without_level(varied.with_term(group, None), other)

        return rivals

    form = position.form
    pairs = [Pair(*pair) for pair in combinations(form.axes, 2)]
    present = {frozenset(each) for each in form.pairs}
    present |= {frozenset((each.axis, each.group)) for each in form.variations}
    if len(position.suspects) == 2:
        present.add(frozenset(position.suspects))
    chosen = [pair for pair in pairs if frozenset(pair) in present]
    others = [pair for pair in pairs if frozenset(pair) not in present]
    if len(others) > SHORTLIST:
        strengths = joint_effects(form, position.estimate)
        others = sorted(others, key=lambda pair: -strengths[pair])[:SHORTLIST]
    yield from map(between, chosen + others)


def noise(position: Position) -> Iterator[Rivals]:
    def rivals(form: Form) -> Iterator[Form]:
        # With more freedom, the noise would swell round each outlier and vanish elsewhere.
        most = max(form.setting.rows // ROWS_PER_NOISE_PARAMETER, 1)
        for rival in changed(form):
            sizes = [term.curve.parameters for term in rival.noise_terms]
            if sum(sizes) + rival.noise_follows_mean <= most:
                yield rival

    def changed(form: Form) -> Iterator[Form]:
        if form.size > form.level or form.noise_follows_mean:
            yield replace(form, noise_follows_mean=not form.noise_follows_mean)
        for axis in axes:
            others = frozenset(term for term in form.noise_terms if term.axis is not axis)
            yield replace(form, noise_terms=others)
            for term in (Term.plain(axis), *_terms(axis)):
                if term.curve in (GROUPS, LINEAR, *SMOOTHS[:2]) and term.transform in ("", "log"):
                    yield replace(form, noise_terms=others | {term})

    form = position.form
    if form.family.noise and position.shows_detail:
        present = [term.axis for term in form.noise_terms]
        axes = _shortlist(position, spreads, present)
        yield rivals


def priors(position: Position) -> Iterator[Rivals]:
    def rivals(form: Form) -> Iterator[Form]:
        yield replace(form, looseness=3.0 if form.looseness == 1 else 1.0)

    if position.shows_detail:
        yield rivals


ADDITIVE: tuple[Move, ...] = (inputs, curves, cycles, likelihoods)
EVERY_MOVE: tuple[Move, ...] = (likelihoods, labels, *ADDITIVE[:-1], interactions, noise, priors)
REMEDIES: Mapping[str, tuple[Move, ...]] = {
    "residual_shape": (curves, cycles, inputs),
    "autocorrelation": (cycles, curves, inputs),
    "interaction": (interactions,),
    "groups": (labels, inputs, interactions),
    "changing_spread": (noise, likelihoods),
    "tails": (likelihoods, noise),
    "skew": (likelihoods,),
    "dispersion": (likelihoods,),
    "zeros": (likelihoods,),
    "loo_pit": (likelihoods, noise),
    "prior_sensitivity": (priors,),
}


def _terms(axis: Axis) -> Iterator[Term]:
    """The curves that suit the axis, and that its distinct values can pin down."""
    if axis.is_group:
        return
    for curve in CURVES:
        if curve.suits(axis) and (axis.distinct >= max(curve.parameters + 1, 3) or curve is LINEAR):
            yield Term(axis, curve)
            for transform in curve.transforms:
                if transform in axis.transformed:
                    yield Term(axis, curve, transform)


def _without_level(form: Form, axis: Axis) -> Iterator[Form]:
    if form.rests_on(axis):
        for term in _terms(axis):
            if term.curve.without_level:
                yield form.with_term(axis, term, level=False)


def _with_inputs(form: Form, pair: Pair) -> Form:
    for axis in pair:
        if not form.term_in(axis):
            form = form.with_term(axis, Term.plain(axis))
    return form


def _shortlist(
    position: Position,
    hint: Callable[[Form, FormFit], Mapping[Axis, float]],
    present: Sequence[Axis],
) -> list[Axis]:
    """The inputs under suspicion, the most promising others, and those already `present`."""
    strengths = hint(position.form, position.estimate)
    ranked = sorted(strengths, key=lambda axis: -strengths[axis])
    if len(ranked) > 2:
        ranked = [axis for axis in ranked if strengths[axis] > WORTH_A_LOOK]
    again = [axis for axis in position.form.axes if axis in present]
    return list(dict.fromkeys([*position.suspects, *ranked[:SHORTLIST], *again]))
