"""Which of the scored forms are worth sampling.

LOO chooses among the finalists, and among near-equal ones it chooses by chance. A form that leaves
out something real then costs far more on new rows than one that keeps something needless. So a
special case of another finalist has to earn its place.
"""

from collections.abc import Iterable
from dataclasses import replace

from .axes import ROWS_FOR_SPREAD
from .forms import Form
from .search import Search

WINDOW = 5.0  # nats behind the best, within which a form is still worth sampling
NARROW_WINDOW = 3.0  # with few rows, LOO would often prefer a poor form by chance
BENDIER_WINDOW = 2.0  # LOO flatters a bend that was picked from dozens
LEAD_OVER_OVERDISPERSION = 2.5  # in nats, which a Poisson or a binomial needs


def finalists(search: Search, count: int) -> list[Form]:
    """At most `count`, best first."""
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


def is_close(search: Search, form: Form) -> bool:
    best = search.best or form
    window = BENDIER_WINDOW if _bends(form) > _bends(best) else WINDOW
    if search.setting.rows < ROWS_FOR_SPREAD:
        window = NARROW_WINDOW
    return search.score(form) >= search.score(best) - window


def _bends(form: Form) -> int:
    return sum(term.curve.parameters - 1 for term in form.terms) + 3 * len(form.cycles)


def _kind(form: Form) -> object:
    return form.mean_choices, bool(form.family.extras)


def _overdispersed_if_in_doubt(search: Search, form: Form) -> Form:
    """Real counts mostly vary more than a Poisson's, and a few rows can hide it."""
    family = form.family
    if family.noise is None and not family.extras:
        for wider in form.setting.families:
            if wider.link is family.link and wider.extras and wider.plain:
                rival = replace(form, family=wider)
                if search.score(rival, form) > search.score(form) - LEAD_OVER_OVERDISPERSION:
                    return rival
    return form
