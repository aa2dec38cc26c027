"""Hill-climbing through the grammar by Laplace evidence, for one outcome."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .curves import ROWS_FOR_SPREAD, Axis
from .evidence import FormFit, Guess, estimate
from .expressions import Parameter
from .families import Family
from .forms import Form, Term
from .formulas import Formula
from .moves import ADDITIVE, EVERY_MOVE, Move, Position, inputs, likelihoods
from .setting import Setting

LEAST_GAIN = 0.05  # in nats, for a step to be taken
ROWS_FOR_AIC = 12  # with fewer, it is too noisy
HOPELESS = 10.0  # nats behind the best, at which a link is searched no further

WINDOW = 5.0  # nats behind the best, within which a form is still worth sampling
NARROW_WINDOW = 3.0  # with few rows, LOO would often prefer a poor form by chance
BENDIER_WINDOW = 2.0  # LOO flatters a bend that was picked from dozens
LEAD_OVER_OVERDISPERSION = 2.5  # in nats, which a Poisson or a binomial needs


class HillClimb:
    """It remembers every form that it has scored. `allowance` is how many more it may fit."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.allowance = 0
        self._plain_only = False
        self._estimates: dict[Form, FormFit] = {}
        self._scores: dict[Form, float] = {}
        self.best: Form | None = None
        self._best_evidence = -math.inf
        self._by_curves: dict[object, list[Form]] = {}

    def fit(self, form: Form, near: Form | None = None) -> FormFit:
        if form not in self._estimates:
            self.allowance -= 1
            found = estimate(form, self._starts(form, near), self._best_evidence)
            self._best_evidence = max(self._best_evidence, found.log_evidence)
            self._scores[form] = _merit(found, self.setting.rows) - form.penalty
            if self.best is None or self._scores[form] > self._scores[self.best]:
                self.best = form
            self._estimates[form] = found
            self._by_curves.setdefault(form.curve_choices, []).append(form)
            form.forget()
        return self._estimates[form]

    def score(self, form: Form, near: Form | None = None) -> float:
        if form not in self._scores:
            self.fit(form, near)
        return self._scores[form]

    def ranked(self) -> list[Form]:
        """Those that give the data any probability, best first."""
        forms = [form for form, score in self._scores.items() if math.isfinite(score)]
        return sorted(forms, key=lambda form: -self._scores[form])

    def linear(self, family: Family) -> Form:
        return Form(self.setting, family, frozenset(map(Term.plain, self.setting.usable)))

    def start(self) -> None:
        """Search additive means under the plain likelihoods, on each link."""
        starts, self._plain_only = [], True
        for family in self._first_of_each_link():
            form = self.linear(family)
            if 2 * form.size > self.setting.rows:
                self.score(form)
                form = replace(form, terms=frozenset())
            starts.append(found := self.climb(form, (likelihoods, inputs)))
            # Overdispersion may only be hiding a straight line's misfit.
            if family.noise is None and found.family is not family:
                starts.append(replace(found, family=family))
        # A straight line says little about which link is right, so each gets a first pass.
        self._race(starts, ADDITIVE, grace=(math.inf, 0.05, 0, 0))
        self._plain_only = False

    def around(self, formula: Formula | None) -> list[Form]:
        """The formula as the mean of each plain likelihood that can take it."""
        links = ("identity", "log", *["logit"] * (self.setting.outcome.kind == "binary"))
        return [
            Form(self.setting, family, formula=formula, level=not formula.constants)
            for family in self.setting.families
            if formula and family.plain and family.link.name in links
        ]

    def widen(self) -> None:
        """Search the whole grammar, from the best form on each link."""
        leaders: dict[object, Form] = {}
        for form in sorted(self._scores, key=lambda form: -self._scores[form]):
            leaders.setdefault((form.family.link, form.formula), form)
        self._race(leaders.values(), EVERY_MOVE, grace=(0.25, 0.05, 0, 0))

    def climb(self, form: Form, moves: Sequence[Move], suspects: Sequence[Axis] = ()) -> Form:
        """One pass through the moves, taking each that helps."""
        if math.isfinite(self.score(form)):
            for move in moves:
                for rivals in move(Position(form, self.fit, suspects)):
                    if self.allowance > 0:
                        form = self._best_of(form, rivals(form))
        return form

    def _starts(self, form: Form, near: Form | None) -> Mapping[Parameter, Guess]:
        """From its neighbour, but for new curves from the best form that already had them."""
        known = dict(self._estimates[near].guesses) if near in self._estimates else {}
        if near is None or near.curve_choices == form.curve_choices:
            return known
        if earlier := self._by_curves.get(form.curve_choices):
            link = form.family.link
            donor = max(earlier, key=lambda each: (each.family.link is link, self._scores[each]))
            for parameter, guess in self._estimates[donor].guesses.items():
                if parameter not in known or parameter.name == "level":
                    known[parameter] = guess
        return known

    def _best_of(self, form: Form, rivals: Iterable[Form]) -> Form:
        best, bar = form, self.score(form) + LEAST_GAIN
        for rival in rivals:
            too_big = rival.size > max(self.setting.affordable, form.size) and not _is_linear(rival)
            if too_big or (self._plain_only and not rival.family.plain):
                continue
            if (self.allowance > 0 or rival in self._scores) and self.score(rival, form) > bar:
                best, bar = rival, self.score(rival)
        return best

    def _race(self, forms: Iterable[Form], moves: Sequence[Move], grace: Sequence[float]) -> None:
        """Passes from each form. Before each, a form may lag by `grace` more nats for each row."""
        for leeway in grace:
            forms = sorted(dict.fromkeys(forms), key=lambda form: -self.score(form))
            bar = self.score(forms[0]) - HOPELESS - leeway * self.setting.rows
            forms = [self.climb(form, moves) for form in forms if self.score(form) >= bar]

    def _first_of_each_link(self) -> list[Family]:
        firsts: dict[object, Family] = {}
        for family in self.setting.families:
            firsts.setdefault(family.link, family)
        return list(firsts.values())


def _merit(found: FormFit, rows: int) -> float:
    """Under wide priors the evidence drops small effects that would have helped to predict."""
    if rows < ROWS_FOR_AIC:
        return found.log_evidence
    share = 0.5 * min(rows / (2 * ROWS_FOR_AIC), 1)
    return (1 - share) * found.log_evidence + share * found.elpd


def _is_linear(form: Form) -> bool:
    return form.size == 1 + len(form.terms) and all(term.is_plain for term in form.terms)


def finalists(search: HillClimb, count: int) -> list[Form]:
    """At most `count`, best first.

    LOO chooses among the finalists, and among near-equal ones it chooses by chance. A form that
    leaves out something real then costs far more on new rows than one that keeps something
    needless. So a special case of another finalist has to earn its place.
    """
    chosen: list[Form] = []
    for found in distinct(each for each in search.ranked() if is_close(search, each)):
        form = _overdispersed_if_in_doubt(search, found)
        if not any(_kind(each) == _kind(form) or each.extends(form) for each in chosen):
            chosen.append(form)
        if len(chosen) == count:
            break
    return chosen


def distinct(forms: Iterable[Form]) -> list[Form]:
    """The first for each mean, with and without a likelihood's extra slack."""
    firsts: dict[object, Form] = {}
    for form in forms:
        firsts.setdefault(_kind(form), form)
    return list(firsts.values())


def is_close(search: HillClimb, form: Form) -> bool:
    best = search.best or form
    window = BENDIER_WINDOW if _bends(form) > _bends(best) else WINDOW
    if search.setting.rows < ROWS_FOR_SPREAD:
        window = NARROW_WINDOW
    return search.score(form) >= search.score(best) - window


def _bends(form: Form) -> int:
    return sum(term.curve.parameters - 1 for term in form.terms) + 3 * len(form.cycles)


def _kind(form: Form) -> object:
    return form.mean_choices, bool(form.family.extras)


def _overdispersed_if_in_doubt(search: HillClimb, form: Form) -> Form:
    """Real counts mostly vary more than a Poisson's, and a few rows can hide it."""
    family = form.family
    if family.noise is None and not family.extras:
        for wider in form.setting.families:
            if wider.link is family.link and wider.extras and wider.plain:
                rival = replace(form, family=wider)
                if search.score(rival, form) > search.score(form) - LEAD_OVER_OVERDISPERSION:
                    return rival
    return form
