"""The likelihoods that could have given an outcome, each with its link and its extra parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from boxlab.core.data import Column, Floats
from boxlab.discovery.regression.expressions import named, rounded, unknown
from boxlab.discovery.regression.parameters import Parameter
from boxlab.discovery.regression.rows import Rows
from boxlab.formulas.tree import Expression, number

ROWS_FOR_TAILS = 5  # fewer rows say nothing about skew, outliers or overdispersion
ROWS_FOR_SUPPORT = 20  # fewer say too little about which values can occur
MOST_GRADES = 12
EQUIDISPERSION = 0.7  # its cost, since most real counts vary more than a Poisson or a binomial


@dataclass(frozen=True)
class Link:
    """The scale on which terms add up."""

    name: str
    centre: float
    spread: float


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    likelihood: str
    link: Link
    noise: tuple[float, float] | None = None  # a typical sigma, and the least
    extras: tuple[Expression, ...] = ()  # the likelihood's further arguments
    cost: float = 0.0  # minus its log prior probability, up to a constant
    trials: int | None = None  # the place of the input that gives them
    rounded: bool = False
    has_limits: bool = False  # of its own, which a new outcome may break

    @property
    def is_exponentiated(self) -> bool:
        """Additive noise round a mean whose terms multiply."""
        return self.likelihood == "Normal" and self.link.name == "log"


def positive(name: str, typical: float, scale: float = 1.0, **traits: object) -> Parameter:
    return Parameter(name, round(math.log(typical), 2), scale, True, **traits)  # type: ignore[arg-type]


def families_for(rows: Rows, trials: Sequence[tuple[Expression, Floats]]) -> list[Family]:
    """Plainest first. `trials` are the inputs that the outcome never exceeds."""
    (outcome,), y = rows.data.outcomes, rows.y
    offset = next((i for i, each in enumerate(rows.data.inputs) if each.role == "offset"), None)
    has_offset = offset is not None
    if outcome.kind == "category":
        return [Family("categorical", "categorical", Link("logit", 0.0, 1.5))]
    if outcome.kind == "binary":
        share = (y.sum() + 1) / (len(y) + 2) if len(y) >= ROWS_FOR_SUPPORT else 0.5
        if has_offset:
            hazard = Link("log", math.log(-math.log1p(-share)), 1.0)
            return [
                Family("Bernoulli (cloglog)", "binomial (cloglog)", hazard, extras=(number(1),))
            ]
        return [Family("Bernoulli", "Bernoulli", Link("logit", float(logit(share)), 1.5))]
    if outcome.kind == "real":
        found = _measurements(outcome, y, rows.data.censored is not None)
    elif outcome.levels:
        return [_ordinal(y, len(outcome.levels))]
    else:
        found = _counts(outcome, y, [] if has_offset else trials)
    if has_offset:
        exposure = np.log(rows.data.x[:, offset])
        rates = np.log(y[y > 0]) - exposure[y > 0] + (np.median(exposure) if len(y) else 0)
        link = Link("log", *_centre_and_spread(rates, 0.5))
        found = [replace(each, link=link) for each in found if each.link.name == "log"]
    if len(y) < ROWS_FOR_TAILS:
        return found[:2] if found and found[0].name.startswith("binomial") else found[:1]
    return found


def _measurements(outcome: Column, y: Floats, is_censored: bool = False) -> list[Family]:
    whole, link = outcome.kind == "count", _identity(outcome, y)
    # Without a floor, rows that lie exactly on the curve have no proper posterior.
    floor = 0.4 if whole else max(0.3 * _resolution(y), link.spread / 1e8)
    noise, tails = (link.spread / 3, floor), unknown(positive("tails", 3.0)) + 2
    found = [
        Family("Normal", "Normal", link, noise),
        Family("Student-t", "Student-t", link, noise, (named("nu", tails),), 1.0),
    ]
    if len(logs := np.log(y[y > 0])) > 1 and np.ptp(logs) and y.min() > -0.25 * y.max():
        link = Link("log", *_centre_and_spread(logs, 0.0))
        found.append(Family("Normal (log link)", "Normal", link, noise, cost=1.0))
        if y.min() > (2 if whole else 0):
            noise = min(link.spread, 1.5) / 3, max(floor / float(y.max()), link.spread / 1e8)
            noise = (noise[0], 0.3 / float(np.median(y))) if whole else noise
            # A value of 0 or less may simply not have turned up yet.
            cost = 0.5 if is_censored or (outcome.low is not None and outcome.low >= 0) else 1.0
            names = (
                "log-normal",
                "Gamma",
                *["Weibull"] * (is_censored or len(y) >= ROWS_FOR_SUPPORT),
            )
            found += [Family(name, name, link, noise, cost=cost, has_limits=True) for name in names]
            found[-1] = replace(found[-1], cost=cost + (names[-1] == "Weibull" and not is_censored))
    if len(y) >= ROWS_FOR_SUPPORT and 0 < y.min() < y.max() < 1 and not is_censored:
        odds, size = Link("logit", *_centre_and_spread(logit(y), 0.0)), positive("size", 20.0, 2.0)
        cost = 0.0 if outcome.high == 1 else 2.0
        found.append(Family("Beta", "Beta", odds, None, (unknown(size),), cost, has_limits=True))
    return [replace(each, rounded=whole) for each in found]


def _resolution(y: Floats) -> float:
    """The last decimal place to which the values were written, or 0 if they have many."""
    if len(y) < ROWS_FOR_TAILS or not 0 < np.ptp(y) < np.inf:
        return 0.0
    first = math.floor(math.log10(np.ptp(y)))
    units = (10.0**power for power in range(first, first - 6, -1))
    return next((unit for unit in units if np.allclose(y / unit, np.rint(y / unit), 0, 1e-6)), 0.0)


def _identity(outcome: Column, y: Floats) -> Link:
    if len(y) > 1 and np.ptp(y) > 0:
        return Link("identity", *_centre_and_spread(y, least=0.0))
    if len(y):
        return Link("identity", float(y[0]), abs(float(y[0])) / 4 or 1.0)
    ends = [end for end in (outcome.low, outcome.high) if end is not None and math.isfinite(end)]
    ends = ends or [0.0]
    return Link("identity", (ends[0] + ends[-1]) / 2, (ends[-1] - ends[0]) / 6 or 1.0)


def _counts(
    outcome: Column, y: Floats, trials: Sequence[tuple[Expression, Floats]]
) -> list[Family]:
    found = []
    for expression, values in trials:
        if (cost := _cost_of_trials(values, y)) < math.inf:
            traits = {"trials": expression.meaning.place, "has_limits": True}
            families = _out_of(expression, values, y)
            found += [replace(each, cost=each.cost + cost, **traits) for each in families]
    if outcome.high is None:
        # Whole numbers that stay far from 0 are more often rounded measurements than counts.
        far = 1.5 * (len(y) >= ROWS_FOR_TAILS and y.min() >= 10)
        found += [
            replace(each, cost=each.cost + far * (2 - len(each.extras))) for each in _unbounded(y)
        ]
        # One grade more than was seen, for whatever lies above.
        grades = int(y.max()) + 2 if len(y) >= 2 * ROWS_FOR_SUPPORT else 0
    else:
        most = int(outcome.high - (outcome.low or 0))
        found += _out_of(number(most), np.full(len(y), float(most)), y)
        grades = most + 1
    if 3 <= grades <= MOST_GRADES:
        is_open = outcome.high is None
        found.append(replace(_ordinal(y, grades), cost=3.0 * is_open, has_limits=is_open))
    at_limit = len(y) and (y.min() == 0 or outcome.high is not None)
    if len(y) >= (ROWS_FOR_SUPPORT if at_limit else ROWS_FOR_TAILS) and len(np.unique(y)) > 3:
        found += [replace(each, cost=each.cost + 1) for each in _measurements(outcome, y)]
    return found


def _cost_of_trials(trials: Floats, y: Floats) -> float:
    """A year or a pressure may also exceed every count.

    Trials are sometimes used up, or else the count rises in proportion to them. A share that itself
    rises steeply with them marks an ordinary input.
    """
    if len(y) < ROWS_FOR_TAILS or ((y > 0) & (y >= 0.95 * trials)).any():
        return -2.0
    y, trials = y[trials > 0], trials[trials > 0]
    if not (len(y) and np.ptp(y) and np.ptp(trials)):
        return 3.0
    shares = y / trials
    if np.ptp(shares) and np.corrcoef(trials, shares)[0, 1] > max(0.5, 2.3 / math.sqrt(len(y))):
        return math.inf
    varies = trials.max() > 3 * trials.min()
    if varies and np.corrcoef(trials, y)[0, 1] > 0.3:
        return 0.0
    return 0.0 if np.ptp(shares) > 0.5 or (varies and shares.max() > 0.5) else 3.0


def _unbounded(y: Floats) -> list[Family]:
    centre, spread = _centre_and_spread(np.log(y + 0.5), 0.5)
    rare = math.log((y.sum() + 0.5) / max(len(y), 1))  # below the centre if most counts are 0
    link = Link("log", min(centre, rare) if len(y) else centre, spread)
    shape = unknown(positive("shape", 7.0, 2.0))
    found = [
        Family("Poisson", "Poisson", link, cost=EQUIDISPERSION),
        Family("negative binomial", "negative binomial", link, extras=(shape,)),
    ]
    if len(y) < ROWS_FOR_SUPPORT or (y == 0).sum() < 3:
        return found
    zeros = unknown(Parameter("zeros", -1.0, 1.5))
    return found + [
        Family(name := f"zero-inflated {each.name}", name, link, None, (*each.extras, zeros), 1.0)
        for each in found
    ]


def _out_of(trials: Expression, values: Floats, y: Floats) -> list[Family]:
    shares, label = (y + 0.5) / (values + 1), f" out of {trials.value}"
    odds = Link("logit" + label, *_centre_and_spread(logit(shares), least=0.7))
    hazard = Link("cloglog" + label, *_centre_and_spread(np.log(-np.log1p(-shares)), 0.7))
    # A rare event needs a larger size for the same spread in odds.
    mean = float(shares.mean()) if len(shares) else 0.5
    size = unknown(positive("size", 2.5 / (mean * (1 - mean)), 1.5))
    return [
        Family("binomial" + label, "binomial", odds, None, (trials,), EQUIDISPERSION),
        Family(
            "binomial (cloglog)" + label,
            "binomial (cloglog)",
            hazard,
            None,
            (trials,),
            EQUIDISPERSION + 0.5,
        ),
        Family("beta-binomial" + label, "beta-binomial", odds, None, (size, trials)),
    ]


def _ordinal(y: Floats, grades: int) -> Family:
    """The first cutpoint is 0, and the level takes its place."""
    typical, cuts = min(7 / grades, 2.0), list[Expression]()
    for place in range(1, grades - 1):
        gap = unknown(positive(f"gap{place}", typical))
        cuts.append(cuts[-1] + gap if cuts else gap)
    grade = float(y.mean()) if len(y) else (grades - 1) / 2
    link = Link("cumulative logit", rounded(typical * (grade - 0.5)), 1.8)
    return Family("ordinal", "ordinal", link, extras=tuple(cuts))


def _centre_and_spread(linked: Floats, least: float) -> tuple[float, float]:
    if not len(linked):
        return 0.0, least
    # A few rows tend to understate the spread, so it is widened for them.
    excess = linked - linked.mean()
    size = float(np.abs(excess).max()) or 1.0
    spread = size * math.sqrt(np.mean((excess / size) ** 2))
    return float(linked.mean()), max(spread * (1 + 1 / len(linked)), least)
