"""How an outcome scatters: densities as PyMC gives them, derivatives, tails and simulation.

The first argument is the linear predictor `mu`. A `noisy` likelihood's second is its `sigma`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from scipy import special
from scipy.special import betaln, digamma, expit, gammaln, log_expit

from boxlab.core.data import Floats

Information: TypeAlias = dict[tuple[int, int], Any]  # each row's, by pair of arguments in order

_STEP = 1e-3
_LARGEST_RATE = 1e15
_NODES, _MASSES = np.polynomial.legendre.leggauss(3)


@dataclass(frozen=True)
class Likelihood:
    pymc: str  # its arguments are {0}, {1}..., or {all}, or {rest} after the first
    text: str  # the same for an equation, with the outcome as {y}
    log_density: Callable[..., Floats]
    draw: Callable[..., Any]  # from a generator, and arguments that all have one shape
    scores: Callable[..., Sequence[Any]] | None = None  # if not by differences
    information: Callable[..., Information] | None = None  # given the scores, then as they are
    log_tail: Callable[..., Floats] | None = None  # of what is above y at side 1, or below at -1
    noisy: bool = False
    positive: tuple[int, ...] = ()  # the places of such arguments

    def censored(self, sides: Floats | None) -> "Likelihood":
        if sides is None or not sides.any():
            return self
        log_tail, beyond = self.log_tail, sides != 0
        assert log_tail is not None

        def log_density(y: Floats, *arguments: Any) -> Floats:
            terms = np.array(self.log_density(y, *arguments))
            some = [
                each[..., beyond] if np.shape(each)[-1:] == y.shape else each for each in arguments
            ]
            terms[..., beyond] = log_tail(y[beyond], sides[beyond], *some)
            return terms

        return replace(self, log_density=log_density, scores=None, information=None)

    def log_mass(self, y: Floats, *arguments: Any) -> Floats:
        """Of a density, within a half of y."""
        terms = [self.log_density(y + node / 2, *arguments) for node in _NODES]
        weighted = (
            np.fmax(t, -np.inf) + np.log(m / 2) for t, m in zip(terms, _MASSES, strict=True)
        )
        return np.asarray(reduce(np.logaddexp, weighted))

    def derivatives(
        self, y: Floats, arguments: Sequence[Any], terms: Floats, free: Sequence[int], second: bool
    ) -> tuple[dict[int, Any], Information]:
        """Each row's scores along the `free` arguments, and if `second` its information."""
        if self.scores and self.information:
            every = self.scores(y, *arguments)
            pairs = self.information(every, y, *arguments) if second else {}
            pairs = {pair: w for pair, w in pairs.items() if pair[0] in free and pair[1] in free}
            return {place: every[place] for place in free}, pairs
        scores, information = {}, {}
        for place in free:
            value, is_positive = arguments[place], place in self.positive
            step = _STEP * (value if is_positive else arguments[1] if self.noisy else 1.0)
            ends = [value * np.exp(s * _STEP) if is_positive else value + s * step for s in (1, -1)]
            up, down = (
                self.log_density(y, *arguments[:place], end, *arguments[place + 1 :])
                for end in ends
            )
            scores[place] = (up - down) / (2 * step)
            information[place, place] = np.abs(up + down - 2 * terms) / step**2
        return scores, information


def _normal(y: Floats, mu: Any, sigma: Any) -> Any:
    return -0.5 * ((y - mu) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))


def _normal_scores(y: Floats, mu: Any, sigma: Any) -> Sequence[Any]:
    z = (y - mu) / sigma
    return z / sigma, (z**2 - 1) / sigma


def _normal_information(scores: Any, y: Floats, mu: Any, sigma: Any) -> Information:
    return {(0, 0): sigma**-2.0, (1, 1): 2 * sigma**-2.0}


def _normal_tail(y: Floats, side: Floats, mu: Any, sigma: Any) -> Any:
    return special.log_ndtr(side * (mu - y) / sigma)


def _student(y: Floats, mu: Any, sigma: Any, nu: Any) -> Any:
    constant = betaln(nu / 2, 0.5) + np.log(nu) / 2 + np.log(sigma)
    return -(nu + 1) / 2 * np.log1p(((y - mu) / sigma) ** 2 / nu) - constant


def _student_scores(y: Floats, mu: Any, sigma: Any, nu: Any) -> Sequence[Any]:
    z = (y - mu) / sigma
    influence = (nu + 1) * z / (nu + z**2)
    excess = influence * z - 1
    along_nu = digamma((nu + 1) / 2) - digamma(nu / 2) - np.log1p(z**2 / nu) + excess / nu
    return influence / sigma, excess / sigma, along_nu / 2


def _student_information(scores: Any, y: Floats, mu: Any, sigma: Any, nu: Any) -> Information:
    trigamma = special.zeta(2, nu / 2) - special.zeta(2, (nu + 1) / 2)
    return {
        (0, 0): (nu + 1) / (nu + 3) / sigma**2,
        (1, 1): 2 * nu / (nu + 3) / sigma**2,
        (1, 2): -2 / ((nu + 1) * (nu + 3) * sigma),
        (2, 2): np.abs(trigamma / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))),
    }


def _gamma(y: Floats, mu: Any, sigma: Any) -> Any:
    shape, excess = sigma**-2.0, np.log(y) - mu
    # Stirling's series, where the exact terms would cancel and leave only rounding error.
    stirling = -np.log(sigma * np.sqrt(2 * np.pi)) - 1 / (12 * shape)
    normaliser = np.where(shape > 100, stirling, shape * (np.log(shape) - 1) - gammaln(shape))
    return normaliser + shape * (excess - np.expm1(excess)) - np.log(y)


def _gamma_scores(y: Floats, mu: Any, sigma: Any) -> Sequence[Any]:
    shape, excess = sigma**-2.0, np.log(y) - mu
    lag = np.where(shape > 100, (0.5 + 1 / (12 * shape)) / shape, np.log(shape) - digamma(shape))
    return shape * np.expm1(excess), -2 * shape / sigma * (lag + excess - np.expm1(excess))


def _gamma_tail(y: Floats, side: Floats, mu: Any, sigma: Any) -> Any:
    shape, x = sigma**-2.0, y * np.exp(-mu) / sigma**2
    return np.log(np.where(side > 0, special.gammaincc(shape, x), special.gammainc(shape, x)))


def _weibull(y: Floats, mu: Any, sigma: Any) -> Any:
    z = (np.log(y) - mu) / sigma
    return z - np.exp(z) - np.log(sigma * y)


def _weibull_tail(y: Floats, side: Floats, mu: Any, sigma: Any) -> Any:
    hazard = np.exp((np.log(y) - mu) / sigma)
    return np.where(side > 0, -hazard, np.log(-np.expm1(-hazard)))


def _beta(y: Floats, mu: Any, size: Any) -> Any:
    a, b = size * expit(mu), size * expit(-mu)
    return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - betaln(a, b)


def _draw_beta(rng: Generator, mu: Any, size: Any) -> Any:
    return rng.beta(size * expit(mu) + 1e-300, size * expit(-mu) + 1e-300)


def _poisson(y: Floats, mu: Any) -> Any:
    return y * mu - np.exp(mu) - gammaln(y + 1)


def _draw_poisson(rng: Generator, mu: Any) -> Any:
    rate = np.exp(mu)
    return np.where(rate < _LARGEST_RATE, rng.poisson(np.fmin(rate, _LARGEST_RATE)), rate)


def _negative_binomial(y: Floats, mu: Any, shape: Any) -> Any:
    log_odds, ways = mu - np.log(shape), gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
    return ways + y * log_odds + (y + shape) * log_expit(-log_odds)


def _negative_binomial_scores(y: Floats, mu: Any, shape: Any) -> Sequence[Any]:
    rate = np.exp(mu)
    excess = (y - rate) / (rate + shape)
    return shape * excess, digamma(y + shape) - digamma(shape) - np.log1p(rate / shape) - excess


def _negative_binomial_information(scores: Any, y: Floats, mu: Any, shape: Any) -> Information:
    share = expit(mu - np.log(shape))
    # For the shape, what a Gamma's or a Normal's variance would have.
    return {(0, 0): shape * share, (1, 1): (share / shape) ** 2 / 2}


def _draw_negative_binomial(rng: Generator, mu: Any, shape: Any) -> Any:
    return _draw_poisson(rng, mu + np.log(rng.gamma(shape) / shape))


def _zero_inflated(counts: Likelihood, name: str, zeros: int) -> Likelihood:
    """Its last argument is the log odds of a structural zero."""

    def log_density(y: Floats, *arguments: Any) -> Any:
        counted = counts.log_density(y, *arguments[:-1]) + log_expit(-arguments[-1])
        return np.where(y == 0, np.logaddexp(counted, log_expit(arguments[-1])), counted)

    def draw(rng: Generator, *arguments: Any) -> Any:
        return counts.draw(rng, *arguments[:-1]) * (rng.logistic(arguments[-1]) < 0)

    psi, text = f"(psi=pm.math.sigmoid(-{{{zeros}}}), ", f", or 0 at the log odds {{{zeros}}}"
    pymc = name + psi + counts.pymc.split("(", 1)[1]
    return Likelihood(pymc, counts.text + text, log_density, draw, positive=counts.positive)


def _ways(y: Floats, trials: Any) -> Any:
    return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)


def _binomial(y: Floats, mu: Any, trials: Any = 1.0) -> Any:
    return _ways(y, trials) + y * mu + trials * log_expit(-mu)


def _binomial_scores(y: Floats, mu: Any, trials: Any = 1.0) -> Sequence[Any]:
    return (y - trials * expit(mu),)


def _binomial_information(scores: Any, y: Floats, mu: Any, trials: Any = 1.0) -> Information:
    return {(0, 0): trials * expit(mu) * expit(-mu)}


def _draw_binomial(rng: Generator, share: Any, trials: Any = 1) -> Any:
    counts = rng.binomial(np.maximum(trials, 0).astype(np.int64), np.nan_to_num(share))
    return counts + 0 * share


def _cloglog_binomial(y: Floats, mu: Any, trials: Any) -> Any:
    hazard = np.exp(np.clip(mu, -30, 3.4))  # beyond, PyMC's probability rounds to 0 or 1
    return _ways(y, trials) + y * np.log(-np.expm1(-hazard)) - (trials - y) * hazard


def _beta_binomial(y: Floats, mu: Any, size: Any, trials: Any) -> Any:
    a, b = size * expit(mu), size * expit(-mu)
    return _ways(y, trials) + betaln(y + a, trials - y + b) - betaln(a, b)


def _between(y: Floats, mu: Any, cuts: Sequence[Any]) -> tuple[Any, Any]:
    """How far mu is over the grade's lower cutpoint, and under its upper. The first one is 0."""
    same = (each[..., :1] for each in cuts)  # in all rows
    ends = np.concatenate(np.broadcast_arrays([-np.inf], 0.0, *same, np.inf), axis=-1)
    grades = np.clip(y, 0, len(cuts) + 1).astype(int)
    if y.ndim == 3:  # tables of outcomes, which go before the draws
        lower, upper = (np.atleast_2d(ends)[:, grades[:, 0] + i].swapaxes(0, 1) for i in (0, 1))
    else:
        lower, upper = ends[..., grades], ends[..., grades + 1]
    return mu - lower, upper - mu


def _ordinal(y: Floats, mu: Any, *cuts: Any) -> Any:
    over, under = _between(y, mu, cuts)
    terms = log_expit(over) + log_expit(under) + np.log(-np.expm1(-over - under))
    return np.where((y >= 0) & (y <= len(cuts) + 1), terms, -np.inf)


def _ordinal_scores(y: Floats, mu: Any, *cuts: Any) -> Sequence[Any]:
    over, under = _between(y, mu, cuts)
    low, high, gap = expit(-over), expit(-under), 1 / np.expm1(over + under)
    grades = range(1, len(cuts) + 1)
    return low - high, *((y == k) * (high + gap) - (y == k + 1) * (low + gap) for k in grades)


def _ordinal_information(scores: Any, y: Floats, mu: Any, *cuts: Any) -> Information:
    over, under = _between(y, mu, cuts)
    low, high = (expit(each) * expit(-each) for each in (over, under))
    gap, found = 0.25 / np.sinh((over + under) / 2) ** 2, {(0, 0): low + high}
    for k in range(1, len(cuts) + 1):
        found[0, k] = -(high * (y == k) + low * (y == k + 1))
        found[k, k] = gap * ((y == k) | (y == k + 1)) - found[0, k]
        found[k, k + 1] = -gap * (y == k + 1)
    return found


def _shares(logits: Sequence[Any]) -> list[Any]:
    """The probabilities of the categories after the first, against which are the log odds."""
    whole = reduce(np.logaddexp, logits, 0.0)
    return [np.exp(each - whole) for each in logits]


def _categorical(y: Floats, *logits: Any) -> Any:
    own = sum(each * (y == k) for k, each in enumerate(logits, start=1))
    return own - reduce(np.logaddexp, logits, 0.0)


def _categorical_information(scores: Any, y: Floats, *logits: Any) -> Information:
    shares = list(enumerate(_shares(logits)))
    return {(i, j): a * ((i == j) - b) for i, a in shares for j, b in shares[i:]}


def _draw_categorical(rng: Generator, *logits: Any) -> Any:
    return np.argmax(rng.gumbel(np.stack([0 * logits[0], *logits])), axis=0)


_noisy = partial(Likelihood, noisy=True, positive=(1,))
_SHARES = "alpha={1} * pm.math.sigmoid({0}), beta={1} * pm.math.sigmoid(-{0})"
_POISSON = Likelihood(
    "Poisson(mu=pm.math.exp({0}))",
    "{y} ~ Poisson(exp({0}))",
    _poisson,
    _draw_poisson,
    lambda y, mu: (y - np.exp(mu),),
    lambda scores, y, mu: {(0, 0): np.exp(mu)},
)
_NEGATIVE_BINOMIAL = Likelihood(
    "NegativeBinomial(mu=pm.math.exp({0}), alpha={1})",
    "{y} ~ NegativeBinomial(mean exp({0}), {1})",
    _negative_binomial,
    _draw_negative_binomial,
    _negative_binomial_scores,
    _negative_binomial_information,
    positive=(1,),
)
_BERNOULLI = Likelihood(
    "Bernoulli(logit_p={0})",
    "{y} ~ Bernoulli(sigmoid({0}))",
    _binomial,
    lambda rng, mu, trials=1: _draw_binomial(rng, expit(mu), trials),
    _binomial_scores,
    _binomial_information,
)

LIKELIHOODS = {
    "Normal": _noisy(
        "Normal({0}, {1})",
        "{y} ~ Normal({0}, {1})",
        _normal,
        Generator.normal,
        _normal_scores,
        _normal_information,
        _normal_tail,
    ),
    "Student-t": _noisy(
        "StudentT(nu={2}, mu={0}, sigma={1})",
        "{y} ~ StudentT({0}, {1}, {2} degrees of freedom)",
        _student,
        lambda rng, mu, sigma, nu: mu + sigma * rng.standard_t(nu),
        _student_scores,
        _student_information,
        lambda y, side, mu, sigma, nu: np.log(special.stdtr(nu, side * (mu - y) / sigma)),
        positive=(1, 2),
    ),
    "log-normal": _noisy(
        "LogNormal({0}, {1})",
        "log({y}) ~ Normal({0}, {1})",
        lambda y, mu, sigma: _normal(np.log(y), mu, sigma) - np.log(y),
        Generator.lognormal,
        lambda y, mu, sigma: _normal_scores(np.log(y), mu, sigma),
        _normal_information,
        lambda y, *rest: _normal_tail(np.log(np.maximum(y, 0)), *rest),
    ),
    "Gamma": _noisy(
        "Gamma(alpha={1} ** -2, beta={1} ** -2 * pm.math.exp(-{0}))",
        "{y} ~ Gamma(mean exp({0}), coefficient of variation {1})",
        _gamma,
        lambda rng, mu, sigma: rng.gamma(sigma**-2.0) * sigma**2 * np.exp(mu),
        _gamma_scores,
        _normal_information,
        _gamma_tail,
    ),
    "Weibull": _noisy(
        "Weibull(alpha=1 / {1}, beta=pm.math.exp({0}))",
        "{y} ~ Weibull(scale exp({0}), shape 1/{1})",
        _weibull,
        lambda rng, mu, sigma: np.exp(mu) * rng.weibull(1 / sigma),
        log_tail=_weibull_tail,
    ),
    "Beta": Likelihood(
        f"Beta({_SHARES})", "{y} ~ Beta(mean sigmoid({0}), {1})", _beta, _draw_beta, positive=(1,)
    ),
    "Poisson": _POISSON,
    "negative binomial": _NEGATIVE_BINOMIAL,
    "zero-inflated Poisson": _zero_inflated(_POISSON, "ZeroInflatedPoisson", 1),
    "zero-inflated negative binomial": _zero_inflated(
        _NEGATIVE_BINOMIAL, "ZeroInflatedNegativeBinomial", 2
    ),
    "Bernoulli": _BERNOULLI,
    "binomial": replace(
        _BERNOULLI, pymc="Binomial(n={1}, logit_p={0})", text="{y} ~ Binomial({1}, sigmoid({0}))"
    ),
    "binomial (cloglog)": Likelihood(
        "Binomial(n={1}, p=1 - pm.math.exp(-pm.math.exp(pm.math.clip({0}, -30, 3.4))))",
        "{y} ~ Binomial({1}, 1 - exp(-exp({0})))",
        _cloglog_binomial,
        lambda rng, mu, trials: _draw_binomial(rng, -np.expm1(-np.exp(mu)), trials),
    ),
    "beta-binomial": Likelihood(
        f"BetaBinomial(n={{2}}, {_SHARES})",
        "{y} ~ BetaBinomial({2}, mean sigmoid({0}), {1})",
        _beta_binomial,
        lambda rng, mu, size, trials: _draw_binomial(rng, _draw_beta(rng, mu, size), trials),
        positive=(1,),
    ),
    "ordinal": Likelihood(
        "OrderedLogistic(eta={0}, cutpoints=pt.stack([np.float64(0), {rest}]), compute_p=False)",
        "{y} ~ OrderedLogistic({0}, cutpoints 0, {rest})",
        _ordinal,
        lambda rng, mu, *cuts: (rng.logistic(mu) > np.stack([0 * mu, *cuts])).sum(axis=0),
        _ordinal_scores,
        _ordinal_information,
    ),
    "categorical": Likelihood(
        "Categorical(logit_p=pt.stack([each + 0.0 * {y} for each in (0, {all})], axis=1))",
        "{y} ~ Categorical(softmax(0, {all}))",
        _categorical,
        _draw_categorical,
        lambda y, *logits: [(y == k) - p for k, p in enumerate(_shares(logits), start=1)],
        _categorical_information,
    ),
}
