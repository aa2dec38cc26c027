"""A regression's unknowns and their priors, and one vector that holds them all."""

import ast
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from scipy.special import ndtr, ndtri

from boxlab.core.data import Floats
from boxlab.errors import InputError

Prior: TypeAlias = tuple[str, tuple[float, ...]]  # PyMC's name, and its arguments in order
Key: TypeAlias = tuple[str, str]
OF_THE_MEAN = "the mean"  # no parameter's name

# PyMC's arguments, then SciPy's distribution and how its arguments follow from them.
PRIORS: dict[str, tuple[tuple[str, ...], str, Callable[..., tuple[float, ...]]]] = {
    "Normal": (("mu", "sigma"), "norm", lambda mu, sigma: (mu, sigma)),
    "LogNormal": (("mu", "sigma"), "lognorm", lambda mu, sigma: (sigma, 0, math.exp(mu))),
    "HalfNormal": (("sigma",), "halfnorm", lambda sigma: (0, sigma)),
    "Uniform": (("lower", "upper"), "uniform", lambda lower, upper: (lower, upper - lower)),
    "Exponential": (("lam",), "expon", lambda lam: (0, 1 / lam)),
    "Gamma": (("alpha", "beta"), "gamma", lambda alpha, beta: (alpha, 0, 1 / beta)),
    "Beta": (("alpha", "beta"), "beta", lambda alpha, beta: (alpha, beta)),
    "Cauchy": (("alpha", "beta"), "cauchy", lambda alpha, beta: (alpha, beta)),
    "HalfCauchy": (("beta",), "halfcauchy", lambda beta: (0, beta)),
}


@dataclass(frozen=True)
class Parameter:
    """An unknown with a Normal prior, which is on its logarithm if it is `positive`."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    positive: bool = False
    size: int | None = None  # of a vector
    labels: tuple[str, ...] = ()  # of those of its elements that mean something alone
    pool: "Parameter | None" = None  # a learnt factor of `scale`, which others may share
    prior: Prior | None = None  # in place of the Normal
    vague: bool = False  # its prior only fills in for one, and must not decide the evidence
    curved: bool = False  # from a poor start, an optimiser may end at the wrong mode
    start: float | None = None  # for the optimiser; it is no part of the prior
    owner: str = ""  # tells apart namesakes, so that neither starts from the other's estimate

    @property
    def key(self) -> Key:
        return self.name, self.owner

    @property
    def typical_scale(self) -> float:
        return self.scale * (math.exp(self.pool.centre) if self.pool else 1.0)


def read_prior(name: str, text: object) -> Parameter:
    """From PyMC's spelling, such as `LogNormal(0.4, sigma=0.5)`. It is parsed, never evaluated."""
    try:
        call = ast.parse(str(text)[:200].strip().removeprefix("pm."), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise TypeError
        family = {each.lower(): each for each in PRIORS}[call.func.id.lower()]
        keys = PRIORS[family][0]
        given = dict(zip(keys, call.args, strict=False))
        given |= {str(each.arg): each.value for each in call.keywords}
        numbers = tuple(float(ast.literal_eval(given[key])) for key in keys)
        if len(call.args) + len(call.keywords) != len(keys):
            raise TypeError
        if not np.isfinite(_distribution((family, numbers)).ppf([0.1, 0.9])).all():
            raise ValueError
    except (SyntaxError, ValueError, TypeError, LookupError, ArithmeticError):
        known = ", ".join(f"{each}({', '.join(keys)})" for each, (keys, *_) in PRIORS.items())
        raise InputError(
            f"Cannot read {str(text)[:80]!r} as the prior of {name!r}. Write one of {known}, "
            "with valid numbers, and in quotes on a command line."
        ) from None
    if family in ("Normal", "LogNormal"):
        return Parameter(name, numbers[0], numbers[1], family == "LogNormal", curved=True)
    return Parameter(name, prior=(family, numbers), curved=True)


@cache
def _distribution(prior: Prior) -> Any:
    from scipy import stats

    _, name, arguments = PRIORS[prior[0]]
    return getattr(stats, name)(*arguments(*prior[1]))


class Values(dict[Any, Any]):
    """Parameters by name, with 1 entry on the last axis for a scalar. It also keeps results."""

    def __init__(self, vector: Floats, places: Mapping[str, slice]) -> None:
        self._vector, self._places = vector, places

    def __call__(self, name: str) -> Floats:
        return self[name] if name == OF_THE_MEAN else self._vector[..., self._places[name]]


class Layout:
    """Coordinates u that are standard normal a priori, times their pool's relative spread.

    A vector of natural values has the pools' after the others'.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = list(parameters)
        self.pools = list(dict.fromkeys(each.pool for each in self.parameters if each.pool))
        self.places, end = dict[str, slice](), 0
        for each in (*self.parameters, *self.pools):
            self.places[each.name] = slice(end, end := end + (each.size or 1))
        self.size = end - len(self.pools)
        traits = [(each.centre, each.typical_scale, each.positive) for each in self.parameters]
        sizes = [each.size or 1 for each in self.parameters]
        self._centre, self._scale, positive = np.repeat(np.reshape(traits, (-1, 3)), sizes, 0).T
        self._positive = np.flatnonzero(positive)
        self._custom = [(self.places[e.name], e.prior) for e in self.parameters if e.prior]
        self.members = np.zeros((len(self.pools), self.size))  # which coordinates each pool has
        for each in self.parameters:
            if each.pool:
                self.members[self.pools.index(each.pool), self.places[each.name]] = 1
        self.pool_scales = np.array([pool.scale for pool in self.pools])

    def natural(self, u: Floats) -> tuple[Floats, Floats]:
        """The values, and their derivatives along u."""
        values = self._centre + self._scale * u
        stretch = np.ones(u.shape) * self._scale
        values[..., self._positive] = grown = np.exp(values[..., self._positive])
        stretch[..., self._positive] *= grown
        for place, prior in self._custom:
            z, distribution = np.clip(u[..., place], -30, 30), _distribution(prior)
            tail = ndtr(-abs(z))
            values[..., place] = np.where(z < 0, distribution.ppf(tail), distribution.isf(tail))
            log_ratio = -(z**2 + np.log(2 * np.pi)) / 2 - distribution.logpdf(values[..., place])
            stretch[..., place] = np.exp(log_ratio)
        return values, stretch

    def standard(self, known: Mapping[Key, Floats]) -> tuple[Floats, Floats, list[Parameter]]:
        """u and the pools' log relative spreads, at what is `known`. Also the other parameters."""
        u, fresh = np.zeros(self.size), []
        for each in self.parameters:
            value: Any = known.get(each.key)
            if value is None or len(value) != (each.size or 1):
                fresh.append(each)
                if (value := each.start) is None:
                    continue
            if each.prior:
                u[self.places[each.name]] = ndtri(_distribution(each.prior).cdf(value))
            else:
                value = np.log(value) if each.positive else value
                u[self.places[each.name]] = (value - each.centre) / each.typical_scale
        u = np.where(np.isfinite(u), u, 0.0)
        # A spread that starts below its members' would shrink them, and then stay there.
        seen = np.log(np.maximum(self.members @ u**2 / self.members.sum(axis=1), 1e-300)) / 2
        spreads = np.maximum(seen, 0)
        for place, pool in enumerate(self.pools):
            if pool.key in known and seen[place] < np.log(known[pool.key][0]) - pool.centre + 1.5:
                spreads[place] = np.log(known[pool.key][0]) - pool.centre
        return u, spreads, fresh

    def with_pools(self, values: Floats, log_spreads: Floats) -> Floats:
        centres = np.array([pool.centre for pool in self.pools])
        return np.concatenate([values, np.exp(centres + log_spreads)], axis=-1)

    def values(self, vector: Floats) -> Values:
        return Values(vector, self.places)

    def named(self, vectors: Floats) -> dict[str, Floats]:
        """Each parameter's draws, in its own shape."""
        return {
            each.name: vectors[..., place if each.size else place.start]
            for each, place in zip(self._all, self.places.values(), strict=True)
        }

    def keyed(self, vector: Floats) -> dict[Key, Floats]:
        return {each.key: vector[self.places[each.name]] for each in self._all}

    def log_prior(self, vectors: Floats) -> Floats:
        """Of natural values."""
        values, total = self.values(vectors), np.zeros(len(vectors))
        for each in self._all:
            value = values(each.name)
            if each.prior:
                total += _distribution(each.prior).logpdf(value).sum(axis=1)
                continue
            scale = each.scale * (values(each.pool.name) if each.pool else np.ones((1, 1)))
            value = np.log(value) if each.positive else value
            z = (value - each.centre) / scale
            terms = -(z**2 + np.log(2 * np.pi)) / 2 - np.log(scale) - each.positive * value
            total += terms.sum(axis=1)
        return total

    @property
    def _all(self) -> Sequence[Parameter]:
        return *self.parameters, *self.pools
