"""What a search concludes: the model average, the model to report, and each term's probability."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.special import softmax

from boxlab.discovery.fitted import WINDOW, floored
from boxlab.errors import Unsupported

from .curves import CURVES
from .forms import BENDS, CROSSED, FORMULA, REGULARISED, WIDE, Form, Part, label
from .prior import GIVEN
from .search import Search

STRONG_EVIDENCE = 20.0  # Kass and Raftery's Bayes factor
LEAST_MEMBER = 0.005
WORTH_LISTING = 20.0  # nats behind, within which a mechanism is
ODDS_FOR_REGULARISED = 10.0  # against all the sparse forms together, for it to come first
LEADERS = 4  # round which a term's probability is worked out
LEAST_LISTED = 0.05  # the probability of a part that the first model lacks


def candidates_for_first(search: Search) -> list[Form]:
    """Those that the data cannot tell from the best, simplest first. Then the next best."""
    sparse, dense = search.ranked(False), search.ranked(True)
    if not (sparse or dense):
        name = search.grammar.setting.outcome.name
        raise Unsupported(f"No model of {name!r} could be fitted. Its values may be beyond 1e±150.")
    odds = _mass(search, dense) - _mass(search, sparse)
    forms = dense if odds > math.log(ODDS_FOR_REGULARISED) else sparse
    # One small model can outweigh each of many larger ones, which together hold far more.
    needed = {
        place
        for place in {i for form in forms[:20] for i in form.inputs}
        if _odds_on(search, forms, place) > WINDOW
    }
    forms = [form for form in forms if form.inputs >= needed] or forms
    close = [form for form in forms if search.scores[form] > search.scores[forms[0]] - WINDOW]
    close.sort(key=search.grammar.size)
    plainer = [form for form in forms if _is_plainer(search, form, close[0])]
    return list(dict.fromkeys([*sorted(plainer, key=search.grammar.size)[:1], *close, *forms[:4]]))


def _odds_on(search: Search, forms: Sequence[Form], place: int) -> float:
    masses = [
        _mass(search, (f for f in forms if (place in f.inputs) == has)) for has in (True, False)
    ]
    return masses[0] - masses[1]


def _is_plainer(search: Search, form: Form, other: Form) -> bool:
    """Whether it has a curve with fewer parameters, which the evidence does not strongly reject."""
    differing = form.parts ^ other.parts
    if (
        form.family != other.family
        or len(differing) != 2
        or form.terms.keys() != other.terms.keys()
    ):
        return False
    odds = search.scores[other] - search.scores[form]
    bayes_factor = search.modes[other].log_evidence - search.modes[form].log_evidence
    is_curve = all(part.kind == "term" and not CURVES[part.name].is_generic for part in differing)
    is_smaller = search.grammar.size(form) < search.grammar.size(other)
    return is_curve and is_smaller and max(odds, bayes_factor) < math.log(STRONG_EVIDENCE)


def references(search: Search) -> list[Form]:
    """The best constant, the best regularised model of all inputs, and each bare formula."""
    grammar, families = search.grammar, search.grammar.setting.families
    constants = [form for form in map(grammar.constant, families) if form in search.modes]
    constants.sort(key=lambda form: families[form.family].cost - search.modes[form].log_evidence)
    found = [*constants[:1], *search.ranked(True)[:1]]
    # Noise that changes can be far too small for a new row.
    found += [form for form in search.ranked(True) if not form.of("noise")][:1]
    if all(families[form.family].has_limits for form in found):  # a new outcome may be beyond them
        found += [f for f in search.ranked(True) if not families[f.family].has_limits][:1]
    for name in grammar.formulas:
        own = [form for form in search.ranked(False) if grammar.formula(name) in form]
        found += [form for form in own if form.terms.keys() <= {FORMULA, *grammar.fixed}][:1]
    return [form for form in dict.fromkeys(found) if math.isfinite(search.modes[form].log_evidence)]


def formula_of(form: Form) -> str | None:
    return form.terms[FORMULA].name if FORMULA in form.terms else None


def weights_of(search: Search, forms: Sequence[Form]) -> dict[Form, float]:
    """Their posterior probabilities, with a floor that keeps each of them in the average."""
    shares = floored([search.scores[form] for form in forms], len(search.grammar.setting.rows))
    return dict(zip(forms, shares.tolist(), strict=True))


def members(search: Search, first: Form, most: int) -> list[Form]:
    """The first, the `most` probable, the best mechanism, and the references."""
    ranked = search.ranked()[:most]
    shares = softmax([search.scores[form] for form in ranked])
    likely = [form for form, share in zip(ranked, shares, strict=True) if share >= LEAST_MEMBER]
    bar = search.scores[ranked[0]] - WORTH_LISTING
    mechanisms = [f for f in search.ranked(False) if f.mechanism and search.scores[f] > bar]
    return list(dict.fromkeys([first, *likely, *mechanisms[:1], *references(search)]))


class Probabilities:
    """That an input or a part belongs, given the rest of each of the leading forms.

    Counting only the forms that a search happened to visit would flatter what it kept. A
    regularised model has every input whatever the data, so it has no say on those.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._setting = search, search.grammar.setting
        self._known: dict[object, float] = {}
        given = search.grammar.formulas.get(GIVEN)  # whose inputs stand or fall together
        self._assumed = search.grammar.fixed | set(given.inputs if given else ())
        is_slow = search.work > 0.02 * len(search.modes)
        self._leaders = {
            kind: search.ranked(kind)[: 1 if is_slow else LEADERS] for kind in (False, True)
        }

    def within(self, form: Form) -> dict[str, float]:
        """Of its inputs, unless the user put them in, then of its curves and other parts."""
        grammar, found = self._search.grammar, {}
        for place in sorted(form.inputs - self._assumed):
            found[self._setting.axes[place].column.name] = self._of_input(place)
        required = [each for each in grammar.knowledge.required if each.name or each.inputs[1:]]
        for part in form.ordered:
            is_plain = part.kind == "term" and part == grammar.plain(part.inputs[0], form)
            is_required = any(each.matches(part) for each in required)
            if not (is_plain or is_required) and part not in (REGULARISED, WIDE):
                found[label(part, self._setting)] = self._of_part(part, form.is_regularised)
        return found

    def beyond(self, form: Form) -> dict[str, float]:
        """Of the inputs that it lacks, and of the likely parts that it lacks."""
        absent = [axis for axis in self._search.grammar.axes if axis.place not in form.inputs]
        trials = self._setting.families[form.family].trials
        found = {
            axis.column.name: self._of_input(axis.place)
            for axis in absent
            if axis.place != trials and axis.place not in self._assumed
        }
        rivals = {part for rival in self._leaders[form.is_regularised] for part in rival.parts}
        for part in sorted(rivals - form.parts - {WIDE, BENDS, CROSSED}):
            is_new_input = part.kind == "term" and part.inputs[0] not in form.terms
            probability = 0.0 if is_new_input else self._of_part(part, form.is_regularised)
            if probability >= LEAST_LISTED:
                found[label(part, self._setting)] = probability
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def _of_input(self, place: int) -> float:
        grammar = self._search.grammar

        return self._share(
            place,
            False,
            lambda form: form.without_input(place),
            lambda form: form.plus(grammar.plain(place, form)),
            lambda form: place in form.inputs,
        )

    def _of_part(self, part: Part, regularised: bool) -> float:
        if part.is_mechanism:  # its rivals differ from it in much else
            forms = self._search.ranked(False)
            return math.exp(
                _mass(self._search, (f for f in forms if part in f)) - _mass(self._search, forms)
            )

        def strip(form: Form) -> Form:
            if part.kind == "term":
                return form.without_input(part.inputs[0])
            return form.minus(
                *(p for p in form.parts if p == part or (p[:2] == part[:2] and p.kind == "noise"))
            )

        return self._share(
            part, regularised, strip, lambda form: form.plus(part), lambda form: part in form
        )

    def _share(
        self,
        key: object,
        regularised: bool,
        strip: Callable[[Form], Form],
        add: Callable[[Form], Form],
        has: Callable[[Form], bool],
    ) -> float:
        if (key, regularised) not in self._known:
            search, bases = self._search, {strip(form): form for form in self._leaders[regularised]}
            for base, leader in bases.items():
                if not regularised or len(base.terms) == len(leader.terms):
                    search.score(base, leader)
                search.score(add(base), leader)
            alike = [form for form in search.ranked(regularised)[:400] if strip(form) in bases]
            share = _mass(search, filter(has, alike)) - _mass(search, alike)
            self._known[key, regularised] = min(math.exp(share), 1.0) if alike else 0.0
        return self._known[key, regularised]


def settle(search: Search) -> None:
    """Whatever the budget, score what the probabilities will, so that the weights agree."""
    for _ in range(4):
        before, probabilities = candidates_for_first(search)[0], Probabilities(search)
        probabilities.within(before)
        probabilities.beyond(before)
        if candidates_for_first(search)[0] == before:
            return


def _mass(search: Search, forms: Iterable[Form]) -> float:
    return float(np.logaddexp.reduce([-1e300, *(search.scores[form] for form in forms)]))
