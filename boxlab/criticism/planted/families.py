"""The likelihoods of the planted tables, in NumPy and as PyMC source.

Each takes a linear predictor `eta` and `extra`, its other parameters on the log scale.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, gammaln

from boxlab.core.data import Column, Floats

TRIALS = 20
_HALF_LOG_TAU = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Family:
    column: Column
    log_density: Callable[[Floats, Floats, Any], Any]  # of y, eta and extra
    draw: Callable[[np.random.Generator, Floats, Any], Any]
    source: str  # the observed variable, without its name and data
    level: float  # a typical eta
    noise: float  # the change in eta that moves an outcome by about one standard deviation
    extra: tuple[tuple[str, float], ...] = ()  # each one's name, and its typical value


def _normal(y: Floats, eta: Floats, extra: Any) -> Any:
    return -0.5 * ((y - eta) * np.exp(-extra[0])) ** 2 - extra[0] - _HALF_LOG_TAU


def _student(y: Floats, eta: Floats, extra: Any) -> Any:
    return np.log(3 / 8) - 2.5 * np.log1p(((y - eta) * np.exp(-extra[0])) ** 2 / 4) - extra[0]


def _gamma(y: Floats, eta: Floats, extra: Any) -> Any:
    shape = np.exp(extra[0])
    return shape * (extra[0] - eta + np.log(y) - y * np.exp(-eta)) - np.log(y) - gammaln(shape)


def _negative_binomial(y: Floats, eta: Floats, extra: Any) -> Any:
    shape = np.exp(extra[0])
    values, places = np.unique(y, return_inverse=True)
    ways = (gammaln(values + shape) - gammaln(shape) - gammaln(values + 1))[..., places]
    return ways + shape * extra[0] + y * eta - (y + shape) * np.log(shape + np.exp(eta))


def _binomial(trials: int) -> Callable[[Floats, Floats, Any], Any]:
    def log_mass(y: Floats, eta: Floats, extra: Any) -> Any:
        ways = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
        return ways + y * eta - trials * np.logaddexp(0, eta)

    return log_mass


def _ordinal(y: Floats, eta: Floats, extra: Any) -> Any:
    def cut(level: Floats) -> Any:
        return (level >= 3) * np.exp(extra[1]) - (level <= 1) * np.exp(extra[0])

    at_least = np.where(y == 0, 1.0, expit(eta - cut(y)))
    return np.log(at_least - np.where(y == 3, 0.0, expit(eta - cut(y + 1))))


def _draw_ordinal(rng: np.random.Generator, eta: Floats, extra: Any) -> Any:
    latent = rng.logistic(eta)
    return 1.0 * (latent > -np.exp(extra[0])) + (latent > 0) + (latent > np.exp(extra[1]))


_COUNT = Column("y", "count", low=0)

FAMILIES: Mapping[str, Family] = {
    "normal": Family(
        Column("y"),
        _normal,
        lambda rng, eta, extra: rng.normal(eta, np.exp(extra[0])),
        "Normal(eta, sigma)",
        level=1.0,
        noise=0.5,
        extra=(("sigma", 0.5),),
    ),
    "student_t": Family(
        Column("y"),
        _student,
        lambda rng, eta, extra: eta + np.exp(extra[0]) * rng.standard_t(4, eta.shape),
        "StudentT(nu=4, mu=eta, sigma=sigma)",
        level=1.0,
        noise=0.6,
        extra=(("sigma", 0.5),),
    ),
    "gamma": Family(
        Column("y"),
        _gamma,
        lambda rng, eta, extra: rng.gamma(np.exp(extra[0]), np.exp(eta - extra[0])),
        "Gamma(alpha=alpha, beta=alpha / pm.math.exp(eta))",
        level=1.0,
        noise=0.45,
        extra=(("alpha", 5.0),),
    ),
    "poisson": Family(
        _COUNT,
        lambda y, eta, extra: y * eta - np.exp(eta) - gammaln(y + 1),
        lambda rng, eta, extra: rng.poisson(np.exp(eta)),
        "Poisson(pm.math.exp(eta))",
        level=1.8,
        noise=0.4,
    ),
    "negative_binomial": Family(
        _COUNT,
        _negative_binomial,
        lambda rng, eta, extra: rng.poisson(rng.gamma(np.exp(extra[0]), np.exp(eta - extra[0]))),
        "NegativeBinomial(mu=pm.math.exp(eta), alpha=alpha)",
        level=2.5,
        noise=0.5,
        extra=(("alpha", 6.0),),
    ),
    "binomial": Family(
        Column("y", "count", 0, TRIALS),
        _binomial(TRIALS),
        lambda rng, eta, extra: rng.binomial(TRIALS, expit(eta)),
        f"Binomial(n={TRIALS}, logit_p=eta)",
        level=-0.3,
        noise=0.48,
    ),
    "bernoulli": Family(
        Column("y", "binary"),
        _binomial(1),
        lambda rng, eta, extra: rng.random(eta.shape) < expit(eta),
        "Bernoulli(logit_p=eta)",
        level=0.0,
        noise=2.4,
    ),
    "ordinal": Family(
        Column("y", "count", 0, 3, ("none", "mild", "moderate", "severe")),
        _ordinal,
        _draw_ordinal,
        "OrderedLogistic(eta, pm.math.stack([-lower, 0, upper]), compute_p=False)",
        level=0.0,
        noise=1.9,
        extra=(("lower", 1.3), ("upper", 1.3)),
    ),
}
