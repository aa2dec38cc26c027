"""The grammar's likelihoods: how an outcome scatters round its curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from boxlab.core.data import Column, Floats

from .coding import encode
from .curves import Axis, number

ROWS_FOR_TAILS = 5  # fewer rows say nothing about skew, outliers or overdispersion


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Source text, in which `{curve}` and `{name}` stand for the curve and for parameters."""

    name: str
    distribution: str
    linked: Floats  # the outcomes, on the curve's scale
    centre: float
    spread: float
    priors: dict[str, str] = field(default_factory=dict)
    ceiling: float | None = None


def likelihoods_for(
    outcome: Column, y: Floats, axes: Sequence[Axis], x: Floats
) -> list[Likelihood]:
    """The likelihoods that could have given `y`, plainest first."""
    if outcome.kind == "binary":
        linked = 2 * encode(outcome, y) - 1
        return [Likelihood("Bernoulli", "Bernoulli(logit_p={curve})", linked, 0.0, 1.0)]
    if outcome.kind == "real":
        families = [_for_reals(outcome, y)]
    else:
        counts = encode(outcome, y)
        bounds = [
            (axis, trials)
            for axis, trials in zip(axes, x.T, strict=True)
            if axis.column.kind == "count" and len(y) and not outcome.low and (y <= trials).all()
        ]
        families = []
        if bounds:
            axis, trials = min(bounds, key=lambda bound: bound[1].sum())
            families.append(_out_of(axis.symbol, axis.column.name, trials, counts))
        if outcome.high is None:
            families.append(_unbounded(counts))
        else:
            most = int(outcome.high - (outcome.low or 0))
            families.append(_out_of(str(most), str(most), np.full(len(y), most), counts))
    if len(y) < ROWS_FOR_TAILS:
        return [family[0] for family in families]
    return [likelihood for family in families for likelihood in family]


def _for_reals(outcome: Column, y: Floats) -> list[Likelihood]:
    if len(y) > 1 and np.ptp(y) > 0:
        centre, spread = _centre_and_spread(y, least=0.0)
    elif len(y):
        centre, spread = float(y[0]), abs(float(y[0])) / 4 or 1.0
    elif outcome.low is not None and outcome.high is not None:
        centre, spread = (outcome.low + outcome.high) / 2, (outcome.high - outcome.low) / 6
    else:
        centre, spread = outcome.low or outcome.high or 0.0, 1.0
    sigma, noise = _noise(spread)
    found = [
        Likelihood("Normal", f"Normal({{curve}}, {sigma})", y, centre, spread, noise),
        Likelihood(
            "Student-t",
            f"StudentT(nu=2 + {{tails}}, mu={{curve}}, sigma={sigma})",
            y,
            centre,
            spread,
            noise | {"tails": "LogNormal(1, 1)"},
        ),
    ]
    if len(y) and y.min() > 0 and np.ptp(np.log(y)) > 0:
        logs = np.log(y)
        centre, spread = _centre_and_spread(logs, least=0.0)
        sigma, noise = _noise(min(spread, 1.0))
        distribution = f"LogNormal({{curve}}, {sigma})"
        found.append(
            Likelihood("log-normal", distribution, logs, centre, spread, noise, _ceiling(logs))
        )
    return found


def _noise(spread: float) -> tuple[str, dict[str, str]]:
    # Without the floor, data that lie exactly on the curve have no proper posterior.
    return f"{{noise}} + {number(spread / 1e4)}", {"noise": f"Gamma(2, {number(3 / spread)})"}


def _unbounded(counts: Floats) -> list[Likelihood]:
    logs = np.log(counts + 0.5)
    centre, spread = _centre_and_spread(logs, least=0.5)
    ceiling = _ceiling(np.log1p(counts))
    rate = "pm.math.exp({curve})"
    return [
        Likelihood("Poisson", f"Poisson({rate})", logs, centre, spread, {}, ceiling),
        Likelihood(
            "negative binomial",
            f"NegativeBinomial(mu={rate}, alpha={{shape}})",
            logs,
            centre,
            spread,
            {"shape": "LogNormal(2, 1.5)"},
            ceiling,
        ),
    ]


def _out_of(symbol: str, label: str, trials: Floats, counts: Floats) -> list[Likelihood]:
    logits = np.log((counts + 0.5) / (trials - counts + 0.5))
    centre, spread = _centre_and_spread(logits, least=0.7)
    share, rest = "pm.math.sigmoid({curve})", "pm.math.sigmoid(-{curve})"
    return [
        Likelihood(
            f"binomial out of {label}",
            f"Binomial(n={symbol}, logit_p={{curve}})",
            logits,
            centre,
            spread,
        ),
        Likelihood(
            f"beta-binomial out of {label}",
            f"BetaBinomial(n={symbol}, alpha={{size}} * {share}, beta={{size}} * {rest})",
            logits,
            centre,
            spread,
            {"size": "LogNormal(2.5, 1.5)"},
        ),
    ]


def _centre_and_spread(linked: Floats, least: float) -> tuple[float, float]:
    if not len(linked):
        return 0.0, least
    # A few rows tend to understate the spread, so it is widened for them.
    return float(linked.mean()), max(float(linked.std()) * (1 + 1 / len(linked)), least)


def _ceiling(logs: Floats) -> float:
    """A log link turns a wayward curve into astronomical values, so the curve has a limit.

    It is 2 to 10 times the largest outcome seen: the more rows, the more the curve is trusted.
    """
    headroom = min(max(len(logs) / 4, 2), 10)
    return float(logs.max() if len(logs) else 3.0) + math.log(headroom)
