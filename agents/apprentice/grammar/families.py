"""The grammar's likelihoods: how an outcome scatters round its curve.

Each gives a row's log-likelihood in NumPy, as PyMC does, from unbounded parameters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln, expit, gammaln, log_expit, logit

from boxlab.core.data import Column, Floats
from boxlab.formulas.tree import Expression, apply

from .curves import Axis, parameter, positive
from .expressions import SUFFIX, combination, named, rounded, source, unknown

ROWS_FOR_TAILS = 5  # fewer rows say nothing about skew, outliers or overdispersion
ROWS_FOR_SUPPORT = 20  # fewer say too little about which values can occur
MOST_GRADES = 12


def normal(y: Floats, curve: Floats, log_sigma: Floats) -> Any:
    return -(((y - curve) * np.exp(-log_sigma)) ** 2 + np.log(2 * np.pi)) / 2 - log_sigma


def student(y: Floats, curve: Floats, log_sigma: Floats, log_tails: Floats) -> Any:
    nu, z = 2 + np.exp(log_tails), (y - curve) * np.exp(-log_sigma)
    return -(nu + 1) / 2 * np.log1p(z**2 / nu) - betaln(nu / 2, 0.5) - np.log(nu) / 2 - log_sigma


def log_normal(logs: Floats, curve: Floats, log_sigma: Floats) -> Any:
    return normal(logs, curve, log_sigma) - logs


def gamma(logs: Floats, curve: Floats, log_sigma: Floats) -> Any:
    shape, excess = np.exp(-2 * log_sigma), logs - curve
    # Stirling's series, where the exact terms would cancel and leave only rounding error.
    stirling = -log_sigma - np.log(2 * np.pi) / 2 - 1 / (12 * shape)
    normaliser = np.where(shape > 100, stirling, shape * (np.log(shape) - 1) - gammaln(shape))
    return normaliser + shape * (excess - np.expm1(excess)) - logs


def beta(y: Floats, curve: Floats, log_size: Floats) -> Any:
    a, b = np.exp(log_size) * expit(curve), np.exp(log_size) * expit(-curve)
    return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - betaln(a, b)


def poisson(y: Floats, curve: Floats) -> Any:
    return y * curve - np.exp(curve) - gammaln(y + 1)


def negative_binomial(y: Floats, curve: Floats, log_shape: Floats) -> Any:
    shape, log_odds = np.exp(log_shape), curve - log_shape
    ways = -betaln(y + 1, shape) - np.log(y + shape)
    return ways + y * log_expit(log_odds) + shape * log_expit(-log_odds)


def zero_inflated(
    y: Floats, counts: Callable[..., Floats], curve: Floats, zeros: Floats, *extras: Floats
) -> Any:
    counted = counts(curve, *extras) + log_expit(-zeros)
    return np.where(y == 0, np.logaddexp(counted, log_expit(zeros)), counted)


def binomial(y: Floats, trials: Any, curve: Floats) -> Any:
    return _ways(y, trials) + y * curve + trials * log_expit(-curve)


def cloglog_binomial(y: Floats, trials: Floats, curve: Floats) -> Any:
    hazard = np.exp(curve)
    return _ways(y, trials) + y * np.log(-np.expm1(-hazard)) - (trials - y) * hazard


def beta_binomial(y: Floats, trials: Floats, curve: Floats, log_size: Floats) -> Any:
    a, b = np.exp(log_size) * expit(curve), np.exp(log_size) * expit(-curve)
    return _ways(y, trials) + betaln(y + a, trials - y + b) - betaln(a, b)


def ordinal(lowest: Any, highest: Any, over: Floats, under: Floats, gap: Floats) -> Any:
    """The curve is `over` the grade's lower cutpoint and `under` its upper, `gap` apart."""
    between = np.log(-np.expm1(-np.where(lowest | highest, np.inf, gap)))
    return np.where(lowest, 0, log_expit(over)) + np.where(highest, 0, log_expit(under)) + between


def _ways(y: Floats, trials: Any) -> Any:
    return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)


@dataclass(frozen=True, eq=False)
class Link:
    """The scale on which curves add up. Likelihoods that share one can share a curve."""

    name: str
    centre: float
    spread: float
    ceiling: float | None = None
    floor: float | None = None


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    link: Link
    arguments: str  # of the PyMC distribution, with `curve`, `sigma` and the extras' names
    log_density: Callable[..., Floats]  # of the curve, log sigma if there is one, and `extras`
    noise: tuple[float, float] | None = None  # a typical sigma, and the least
    extras: tuple[Expression, ...] = ()
    cutpoints: tuple[Expression, Expression] | None = None  # below and above each row's grade
    trials: Axis | None = None
    penalty: float = 0.0  # minus its log prior probability, up to a constant
    plain: bool = True  # tried before any criticism


def families_for(outcome: Column, y: Floats, all_y: Floats, trials: Sequence[Axis]) -> list[Family]:
    """The likelihoods that could have given `all_y`, plainest first. Their densities are of `y`.

    Both are as programs observe them. `trials` are the inputs that the outcome never exceeds.
    """
    if outcome.kind == "binary":
        density = partial(binomial, y, 1.0)
        link = Link("logit", 0.0, 1.0)
        if len(y) >= ROWS_FOR_SUPPORT:
            link = Link("logit", float(logit((y.sum() + 1) / (len(y) + 2))), 1.5)
        return [Family("Bernoulli", link, "Bernoulli(logit_p=curve$)", density)]
    if outcome.kind == "real":
        found = _measurements(outcome, y, all_y)
    elif outcome.levels:
        return [_ordinal(y, len(outcome.levels))]
    else:
        found = _counts(outcome, y, all_y, trials)
    if len(y) < ROWS_FOR_TAILS:
        return found[:2] if found[0].name.startswith("binomial") else found[:1]
    return found


def _measurements(outcome: Column, y: Floats, all_y: Floats) -> list[Family]:
    whole = outcome.kind == "count"
    link = _identity(outcome, y)
    # Without a floor, data that lie exactly on the curve have no proper posterior.
    noise = (link.spread / 3, 0.4 if whole else link.spread / 1e4)
    tails = apply("log", unknown(positive("tails", 3.0)))
    found = [
        Family("Normal", link, "Normal(curve$, sigma$)", partial(normal, y), noise),
        Family(
            "Student-t",
            link,
            "StudentT(nu=2 + tails$, mu=curve$, sigma=sigma$)",
            partial(student, y),
            noise,
            (tails,),
            penalty=0.5,
            plain=False,
        ),
    ]
    if len(y) < 2 or all_y.min() <= (2 if whole else 0) or np.ptp(np.log(y)) == 0:
        return found
    logs = np.log(y)
    link = Link("log", *_centre_and_spread(logs, 0.0), ceiling=_ceiling(np.log(all_y)))
    noise = (min(link.spread, 1.5) / 3, 0.3 / float(np.median(y)) if whole else link.spread / 1e4)
    # A value of 0 or less may simply not have turned up yet.
    penalty = 0.5 if outcome.low is not None and outcome.low >= 0 else 1.5
    by_mean = "Gamma(alpha=sigma$**-2, beta=sigma$**-2 * pm.math.exp(-curve$))"
    for name, arguments, density in (
        ("log-normal", "LogNormal(curve$, sigma$)", log_normal),
        ("Gamma", by_mean, gamma),
    ):
        found.append(Family(name, link, arguments, partial(density, logs), noise, penalty=penalty))
    if len(y) >= ROWS_FOR_SUPPORT and all_y.max() < 1:
        found.append(_proportions(y, penalty=0.0 if outcome.high == 1 else 3.0))
    return found


def _identity(outcome: Column, y: Floats) -> Link:
    if len(y) > 1 and np.ptp(y) > 0:
        return Link("identity", *_centre_and_spread(y, least=0.0))
    if len(y):
        return Link("identity", float(y[0]), abs(float(y[0])) / 4 or 1.0)
    ends = [end for end in (outcome.low, outcome.high) if end is not None and math.isfinite(end)]
    ends = ends or [0.0]
    return Link("identity", (ends[0] + ends[-1]) / 2, (ends[-1] - ends[0]) / 6 or 1.0)


def _proportions(y: Floats, penalty: float) -> Family:
    return Family(
        "Beta",
        Link("logit", *_centre_and_spread(logit(y), least=0.0)),
        f"Beta({_SHARES})",
        partial(beta, y),
        extras=(apply("log", unknown(positive("size", 20.0, 2.0))),),
        penalty=penalty,
    )


def _counts(outcome: Column, y: Floats, all_y: Floats, trials: Sequence[Axis]) -> list[Family]:
    found = []
    for axis in trials:
        if (penalty := _penalty_for_trials(axis.values, y)) == math.inf:
            continue
        families = _out_of(source(axis.expression), axis.column.name, axis.values, y)
        found += [replace(each, trials=axis, penalty=each.penalty + penalty) for each in families]
    if outcome.high is None:
        found += _unbounded(y, all_y)
        # One grade more than was seen, for whatever lies above.
        grades = int(all_y.max()) + 2 if len(y) >= 2 * ROWS_FOR_SUPPORT else 0
    else:
        most = int(outcome.high - (outcome.low or 0))
        found += _out_of(str(most), str(most), np.full(len(y), float(most)), y)
        grades = most + 1
    if 3 <= grades <= MOST_GRADES:
        found.append(replace(_ordinal(y, grades), penalty=3.0 if outcome.high is None else 0.0))
    at_limit = len(y) and (all_y.min() == 0 or outcome.high is not None)
    if len(y) >= (ROWS_FOR_SUPPORT if at_limit else ROWS_FOR_TAILS) and len(np.unique(y)) > 3:
        found += [
            replace(each, penalty=each.penalty + 1) for each in _measurements(outcome, y, all_y)
        ]
    return found


def _penalty_for_trials(trials: Floats, y: Floats) -> float:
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
        return -2.0
    return 0.0 if np.ptp(shares) > 0.5 or (varies and shares.max() > 0.5) else 3.0


def _unbounded(y: Floats, all_y: Floats) -> list[Family]:
    centre, spread = _centre_and_spread(np.log(y + 0.5), 0.5)
    rare = math.log((y.sum() + 0.5) / max(len(y), 1))  # below the centre if most counts are 0
    link = Link("log", min(centre, rare) if len(y) else centre, spread, _ceiling(np.log1p(all_y)))
    mean = "mu=pm.math.exp(curve$)"
    found = [
        Family("Poisson", link, f"Poisson({mean})", partial(poisson, y)),
        Family(
            "negative binomial",
            link,
            f"NegativeBinomial({mean}, alpha=shape$)",
            partial(negative_binomial, y),
            extras=(apply("log", unknown(positive("shape", 7.0, 1.5))),),
            penalty=0.5,
        ),
    ]
    if len(y) < ROWS_FOR_SUPPORT or (y == 0).sum() < 3:
        return found
    zeros = unknown(parameter("zeros", -1.0, 1.5))  # the log odds of a structural zero
    return found + [
        Family(
            f"zero-inflated {each.name}",
            link,
            f"ZeroInflated{each.arguments.replace('(', '(psi=pm.math.sigmoid(-zeros$), ', 1)}",
            partial(zero_inflated, y, each.log_density),
            extras=(zeros, *each.extras),
            penalty=each.penalty + 0.5,
            plain=False,
        )
        for each in found
    ]


_SHARES = "alpha=size$ * pm.math.sigmoid(curve$), beta=size$ * pm.math.sigmoid(-curve$)"


def _out_of(symbol: str, label: str, trials: Floats, y: Floats) -> list[Family]:
    shares = (y + 0.5) / (trials + 1)
    odds = Link("logit", *_centre_and_spread(logit(shares), least=0.7))
    # Beyond these limits the probability rounds to 0 or 1.
    hazard = Link("cloglog", *_centre_and_spread(np.log(-np.log1p(-shares)), 0.7), 3.0, -25.0)
    return [
        Family(
            f"binomial out of {label}",
            odds,
            f"Binomial(n={symbol}, logit_p=curve$)",
            partial(binomial, y, trials),
        ),
        Family(
            f"binomial (cloglog) out of {label}",
            hazard,
            f"Binomial(n={symbol}, p=1 - pm.math.exp(-pm.math.exp(curve$)))",
            partial(cloglog_binomial, y, trials),
            penalty=0.5,
        ),
        Family(
            f"beta-binomial out of {label}",
            odds,
            f"BetaBinomial(n={symbol}, {_SHARES})",
            partial(beta_binomial, y, trials),
            extras=(apply("log", unknown(positive("size", 10 / _variance(shares), 1.5))),),
            penalty=0.5,
        ),
    ]


def _variance(shares: Floats) -> float:
    """Relative to even odds. A rare event needs a larger beta size for the same spread in odds."""
    mean = float(shares.mean()) if len(shares) else 0.5
    return 4 * mean * (1 - mean)


def _ordinal(y: Floats, grades: int) -> Family:
    """The first cutpoint is 0, and the curve's level takes its place."""
    typical = min(7 / grades, 2.0)
    gaps = positive("gaps", typical, size=max(grades - 2, 1))
    below, above = (
        combination("", gaps, (np.arange(grades - 2 or 1) < y[:, None] - step).astype(float))
        for step in (1, 0)
    )
    grade = float(y.mean()) if len(y) else (grades - 1) / 2
    cutpoints = "pt.concatenate([pt.zeros(1), pt.cumsum(gaps$)])" if grades > 2 else "pt.zeros(1)"
    return Family(
        "ordinal",
        Link("cumulative logit", typical * (grade - 0.5), 1.8),
        f"OrderedLogistic(eta=curve$, cutpoints={cutpoints}, compute_p=False)",
        partial(ordinal, y == 0, y == grades - 1),
        cutpoints=(below, above),
    )


def sigma_of(family: Family, log_factor: Expression | None) -> Expression:
    assert family.noise is not None
    typical, least = family.noise
    noise = unknown(positive("noise", typical, 1.2, elusive=True))
    if log_factor is not None:
        noise = noise * apply("exp", log_factor)
    return named("sigma" + SUFFIX, noise + rounded(least))


def _centre_and_spread(linked: Floats, least: float) -> tuple[float, float]:
    if not len(linked):
        return 0.0, least
    # A few rows tend to understate the spread, so it is widened for them.
    spread = math.hypot(*(linked - linked.mean())) / math.sqrt(len(linked))
    return float(linked.mean()), max(spread * (1 + 1 / len(linked)), least)


def _ceiling(logs: Floats) -> float:
    """A log link turns a wayward curve into astronomical values, so the curve has a limit.

    It is 1.5 to 10 times the largest outcome seen: the more rows, the more the curve is trusted.
    """
    headroom = min(max(len(logs) / 6, 1.5), 10)
    return float(logs.max() if len(logs) else 3.0) + math.log(headroom)
