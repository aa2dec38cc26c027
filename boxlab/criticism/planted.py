"""Tables with a planted fault, and the score of critics on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, gammaln
from scipy.stats import norm

from boxlab.core.criticism import Critic, Finding, PosteriorSample
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import Progress, no_progress
from boxlab.core.seeds import subseed
from boxlab.core.settings import build
from boxlab.errors import InputError, unknown_name
from boxlab.inference.laplace import approximate, by_differences
from boxlab.registry import CRITICS

__all__ = ["FAULTS", "MODELS", "make_case", "score_critics"]

TRIALS = 20
_HALF_LOG_TAU = 0.5 * np.log(2 * np.pi)

DRAWS = 1000
_PROPOSALS = 3000
_FREEDOM = 8  # of the proposal's t distribution
_TAU = 0.5  # the prior median of the groups' standard deviation


@dataclass(frozen=True)
class Likelihood:
    """It takes a linear predictor `eta` and `extra`, its other parameters on the log scale."""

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

FAMILIES: Mapping[str, Likelihood] = {
    "normal": Likelihood(
        Column("y"),
        _normal,
        lambda rng, eta, extra: rng.normal(eta, np.exp(extra[0])),
        "Normal(eta, sigma)",
        level=1.0,
        noise=0.5,
        extra=(("sigma", 0.5),),
    ),
    "student_t": Likelihood(
        Column("y"),
        _student,
        lambda rng, eta, extra: eta + np.exp(extra[0]) * rng.standard_t(4, eta.shape),
        "StudentT(nu=4, mu=eta, sigma=sigma)",
        level=1.0,
        noise=0.6,
        extra=(("sigma", 0.5),),
    ),
    "gamma": Likelihood(
        Column("y"),
        _gamma,
        lambda rng, eta, extra: rng.gamma(np.exp(extra[0]), np.exp(eta - extra[0])),
        "Gamma(alpha=alpha, beta=alpha / pm.math.exp(eta))",
        level=1.0,
        noise=0.45,
        extra=(("alpha", 5.0),),
    ),
    "poisson": Likelihood(
        _COUNT,
        lambda y, eta, extra: y * eta - np.exp(eta) - gammaln(y + 1),
        lambda rng, eta, extra: rng.poisson(np.exp(eta)),
        "Poisson(pm.math.exp(eta))",
        level=1.8,
        noise=0.4,
    ),
    "negative_binomial": Likelihood(
        _COUNT,
        _negative_binomial,
        lambda rng, eta, extra: rng.poisson(rng.gamma(np.exp(extra[0]), np.exp(eta - extra[0]))),
        "NegativeBinomial(mu=pm.math.exp(eta), alpha=alpha)",
        level=2.5,
        noise=0.5,
        extra=(("alpha", 6.0),),
    ),
    "binomial": Likelihood(
        Column("y", "count", 0, TRIALS),
        _binomial(TRIALS),
        lambda rng, eta, extra: rng.binomial(TRIALS, expit(eta)),
        f"Binomial(n={TRIALS}, logit_p=eta)",
        level=-0.3,
        noise=0.48,
    ),
    "bernoulli": Likelihood(
        Column("y", "binary"),
        _binomial(1),
        lambda rng, eta, extra: rng.random(eta.shape) < expit(eta),
        "Bernoulli(logit_p=eta)",
        level=0.0,
        noise=2.4,
    ),
    "ordinal": Likelihood(
        Column("y", "count", 0, 3, ("none", "mild", "moderate", "severe")),
        _ordinal,
        _draw_ordinal,
        "OrderedLogistic(eta, pm.math.stack([-lower, 0, upper]), compute_p=False)",
        level=0.0,
        noise=1.9,
        extra=(("lower", 1.3), ("upper", 1.3)),
    ),
}


@dataclass(frozen=True)
class Regression:
    """`eta = a + b x + c w`, with a saturating curve in x or with normal effects of `site`."""

    family: Likelihood
    saturating: bool = False
    grouped: bool = False  # for the Normal family only
    slope_prior: tuple[float, float] = (0.0, 3.0)

    def priors(self) -> dict[str, tuple[float, float]]:
        """Normal priors: of the coefficients, then of the logarithms of the positive parameters."""
        positive = [*self.family.extra, *[("rate", 3.0)] * self.saturating]
        positive += [("tau", _TAU)] * self.grouped
        coefficients = {"a": (0.0, 3.0), "b": self.slope_prior, "c": (0.0, 3.0)}
        return coefficients | {name: (round(np.log(usual), 2), 1.0) for name, usual in positive}

    def eta(self, point: Any, data: Dataset) -> Any:
        x, w = data.x[:, 0], data.x[:, 1]
        if self.saturating:
            x = 1 - np.exp(-np.exp(point[3 + len(self.family.extra)]) * x)
        return point[0] + point[1] * x + point[2] * w

    def source(self, data: Dataset) -> str:
        lines = [f'{name} = pm.Data("{name}", data["{name}"])' for name in ("x", "w")]
        for place, (name, (centre, width)) in enumerate(self.priors().items()):
            kind = "Normal" if place < 3 else "LogNormal"
            lines.append(f'{name} = pm.{kind}("{name}", {centre:.4g}, {width:.4g})')
        eta = f"eta = a + b * {'(1 - pm.math.exp(-rate * x))' if self.saturating else 'x'} + c * w"
        if self.grouped:
            lines.append(f'u = pm.Normal("u", 0, 1, shape={len(data.inputs[3].levels)})')
            eta += ' + tau * u[pm.Data("site", data["site"])]'
        observed = self.family.source.replace("(", '("y", ', 1).removesuffix(")")
        lines += [eta, f'pm.{observed}, observed=data["y"])']
        body = "".join(f"        {line}\n" for line in lines)
        head = "import pymc as pm\n\n\ndef build(data):\n    with pm.Model() as model:\n"
        return f"{head}{body}    return model\n"

    def fit(self, data: Dataset, rng: np.random.Generator) -> PosteriorSample:
        priors, y = self.priors(), data.y[:, 0]
        centres, widths = np.transpose(list(priors.values()))
        members = np.eye(len(data.inputs[3].levels))[data.x[:, 3].astype(int)]

        def log_posterior(points: Floats) -> Floats:
            point = points.T[:, :, None]
            eta = self.eta(point, data)
            total = self.family.log_density(y, eta, point[3:]).sum(axis=1)
            if self.grouped:  # the effects are integrated out
                mean, variance = _effects(point, y - eta, members)
                total += 0.5 * (mean**2 / variance + np.log(variance) - 2 * point[-1]).sum(axis=1)
            return np.asarray(total - 0.5 * (((points - centres) / widths) ** 2).sum(axis=1))

        points = _resampled(log_posterior, np.r_[self.family.level, centres[1:]], rng)
        point = points.T[:, :, None]
        eta = self.eta(point, data)
        log_prior = norm.logpdf(points, centres, widths).sum(axis=1) - points[:, 3:].sum(axis=1)
        stated = np.hstack([points[:, :3], np.exp(points[:, 3:])])
        parameters = dict(zip(priors, stated.T, strict=True))
        if self.grouped:
            mean, variance = _effects(point, y - eta, members)
            effects = rng.normal(mean, np.sqrt(variance))
            eta = eta + effects @ members.T
            parameters["u"] = effects / np.exp(point[-1])
            log_prior += norm.logpdf(parameters["u"]).sum(axis=1)
        replicates = np.asarray(self.family.draw(rng, eta, point[3:]), dtype=float)
        terms = self.family.log_density(y, eta, point[3:])
        source = self.source(data)
        return PosteriorSample(data, replicates[..., None], terms, log_prior, parameters, source)


def _effects(point: Floats, residuals: Floats, members: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of each group's effect, given the other parameters."""
    precision = np.exp(-2 * point[3])
    variance = 1 / (members.sum(axis=0) * precision + np.exp(-2 * point[-1]))
    return residuals @ members * precision * variance, variance


def _resampled(
    log_density: Callable[[Floats], Floats], start: Floats, rng: np.random.Generator
) -> Floats:
    """Draws by importance resampling, from a t distribution that starts as Laplace's Gaussian."""
    size = len(start)
    found = approximate(by_differences(log_density, 1e-4), start[None], np.ones(size), 1, step=1e-4)
    assert found is not None
    centre: Any = found.mode
    root: Any = found.root
    with np.errstate(all="ignore"):
        for attempt in range(5):
            spread = np.sqrt(rng.chisquare(_FREEDOM, (_PROPOSALS * 2**attempt, 1)) / _FREEDOM)
            standard = rng.standard_normal((len(spread), size)) / spread
            points = centre + standard @ root.T
            log_weights = np.nan_to_num(log_density(points), nan=-np.inf)
            log_weights += (_FREEDOM + size) / 2 * np.log1p((standard**2).sum(axis=1) / _FREEDOM)
            weights = np.exp(log_weights - log_weights.max())
            weights /= weights.sum()
            if 1 / (weights**2).sum() > 0.8 * DRAWS:
                break
            centre = weights @ points
            covariance = np.cov(points.T, aweights=weights, ddof=0)
            root = np.linalg.cholesky(0.8 * covariance + 0.2 * root @ root.T)
    picks = np.searchsorted(np.cumsum(weights), (np.arange(DRAWS) + rng.random()) / DRAWS)
    return np.asarray(points[rng.permutation(np.minimum(picks, len(points) - 1))])


MODELS: Mapping[str, Regression] = {
    **{name: Regression(family) for name, family in FAMILIES.items()},
    "saturating": Regression(FAMILIES["normal"], saturating=True),
    "hierarchical": Regression(FAMILIES["normal"], grouped=True),
}
LAYOUTS = ("shuffled", "sorted", "tied", "skewed", "blocks")
SOUND_ROWS = (12, 30, 60, 120, 250)
FAULTY_ROWS = (100, 200)
_SIGNAL = 60  # a missed pattern's sum of squares, in units of the noise's variance


class Fault(NamedTuple):
    name: str  # of the finding that is right for it
    models: tuple[str, ...]
    inputs: tuple[str, ...] = ()


_ALL = tuple(MODELS)
_STRAIGHT = tuple(name for name in MODELS if name != "saturating")
_NORMAL = ("normal", "saturating", "hierarchical")
_COUNTS = ("poisson", "binomial")

FAULTS: Mapping[str, Fault] = {
    "curve": Fault("residual_shape", _STRAIGHT, ("x",)),
    "wave": Fault("residual_shape", _ALL, ("x",)),
    "unused_input": Fault("residual_shape", _ALL, ("z",)),
    "interaction": Fault("interaction", _ALL, ("x", "w")),
    "groups": Fault("groups", tuple(name for name in MODELS if name != "hierarchical"), ("site",)),
    "autocorrelation": Fault("autocorrelation", ("normal", "saturating", "gamma", *_COUNTS)),
    "changing_spread": Fault("changing_spread", (*_NORMAL, "student_t", "gamma"), ("x",)),
    "heavy_tails": Fault("tails", _NORMAL),
    "outliers": Fault("tails", (*_NORMAL, "poisson")),
    "skew": Fault("skew", (*_NORMAL, "student_t")),
    "overdispersion": Fault("dispersion", _COUNTS),
    "underdispersion": Fault("dispersion", _COUNTS),
    "zeros": Fault("zeros", (*_COUNTS, "negative_binomial")),
    "prior_conflict": Fault(
        "prior_sensitivity", ("normal", "gamma", "negative_binomial", *_COUNTS)
    ),
}


@dataclass(frozen=True, eq=False)
class Case:
    """Show a critic only `sample`."""

    sample: PosteriorSample
    fault: str | None
    model: str
    layout: str


def make_case(
    seed: int,
    fault: str | None = None,
    model: str | None = None,
    rows: int | None = None,
    layout: str | None = None,
) -> Case:
    """The seed chooses whatever is not given. The model uses `x` and `w`, and never `z`."""
    for what, name, known in (
        ("fault", fault, FAULTS),
        ("model", model, FAULTS[fault].models if fault in FAULTS and fault else MODELS),
        ("layout", layout, LAYOUTS),
    ):
        if name is not None and name not in known:
            raise unknown_name(what, name, known)
    if rows is not None and rows < 8:
        raise InputError(f"A planted table has at least 8 rows, not {rows}.")
    rng = np.random.default_rng([seed, 0 if fault is None else 1 + list(FAULTS).index(fault)])
    model = model or str(rng.choice(FAULTS[fault].models if fault else _ALL))
    rows = rows or int(rng.choice(FAULTY_ROWS if fault else SOUND_ROWS))
    layout = layout or str(rng.choice(LAYOUTS))
    fitted, family = MODELS[model], MODELS[model].family
    sites = max(rows // int(rng.choice([4, 10])), 3) if fitted.grouped else min(rows // 4, 8)
    data = _inputs(rng, rows, sites, layout, family.column)

    slopes = min(family.noise, 0.7) * rng.choice([-1, 1], 2) * rng.uniform([1, 0.2], [3, 0.8])
    slopes[0] *= 2 if fitted.saturating else 1
    logs = np.array([centre for centre, _ in fitted.priors().values()][3:])
    point = np.r_[0.0, slopes, logs + rng.uniform(-0.2, 0.2, len(logs))]
    eta = fitted.eta(point, data)
    eta += family.level + rng.uniform(-0.3, 0.3) - eta.mean()
    if fitted.grouped:
        eta += rng.normal(0, rng.uniform(0.15, 1.0), sites)[data.x[:, 3].astype(int)]
    if fault == "prior_conflict":  # as tight as the data are, and eight such widths away
        error = family.noise / np.sqrt(rows) / data.x[:, 0].std()
        fitted = replace(fitted, slope_prior=(round(slopes[0] + 8 * error, 3), round(error, 3)))
    eta += family.noise * _missed_pattern(fault, data, rng)
    y = _outcomes(fault, model, eta, point[3:], data.x[:, 0], rng)
    data = replace(data, y=np.asarray(y, dtype=float)[:, None])
    return Case(fitted.fit(data, rng), fault, model, layout)


def _inputs(
    rng: np.random.Generator, rows: int, sites: int, layout: str, outcome: Column
) -> Dataset:
    x, site = rng.random(rows), rng.permutation(np.arange(rows) % sites)
    if layout == "sorted":
        x = np.sort(x)
    elif layout == "tied":
        x = np.sort(np.arange(rows) % 8) / 7
    elif layout == "skewed":
        x = x**3
    elif layout == "blocks":
        site = np.sort(site)
    labels = Column("site", "category", levels=tuple(f"s{code:03}" for code in range(sites)))
    values = np.column_stack([x, rng.standard_normal(rows), rng.lognormal(0, 0.5, rows), site])
    inputs = (Column("x"), Column("w"), Column("z"), labels)
    return Dataset(inputs, (outcome,), values, np.zeros((rows, 1)))


def _missed_pattern(fault: str | None, data: Dataset, rng: np.random.Generator) -> Floats:
    """What the fault adds to the linear predictor, in units of the noise."""
    x, w, z, site = data.x.T
    if fault == "autocorrelation":
        series = rng.standard_normal(len(x))
        for row in range(1, len(x)):
            series[row] = 0.8 * series[row - 1] + 0.6 * series[row]
        return 1.8 * series
    shapes = {
        "curve": x**2,
        "wave": np.sin(2 * np.pi * (2 * x + rng.random())),
        "unused_input": np.log(z),
        "interaction": x * w,
        "groups": rng.standard_normal(len(x))[site.astype(int)],
    }
    if fault not in shapes:
        return np.zeros(len(x))
    fitted = np.column_stack([np.ones(len(x)), x, w])
    missed = shapes[fault] - fitted @ np.linalg.lstsq(fitted, shapes[fault])[0]
    return np.asarray(rng.choice([-1, 1]) * np.sqrt(_SIGNAL) * missed / np.linalg.norm(missed))


def _outcomes(
    fault: str | None, model: str, eta: Floats, extra: Any, x: Floats, rng: np.random.Generator
) -> Any:
    family, rows = MODELS[model].family, len(eta)
    if fault == "changing_spread":
        log_ratio = rng.choice([-1, 1]) * 0.55 * (x - x.mean()) / x.std()
        extra = [extra[0] + (-2 if model == "gamma" else 1) * log_ratio]
    y = family.draw(rng, eta, extra)
    if fault == "heavy_tails":
        return eta + family.noise * rng.standard_t(2, rows)
    if fault == "skew":
        return eta + rng.choice([-1, 1]) * family.noise * (rng.exponential(size=rows) - 1)
    if fault == "outliers":
        wild = rng.choice(rows, max(rows // 40, 1), replace=False)
        sizes = rng.uniform(6, 9, len(wild))
        if model == "poisson":
            y[wild] = np.rint((np.exp(eta[wild] / 2) + sizes / 2) ** 2)
        else:
            y[wild] = eta[wild] + rng.choice([-1, 1], len(wild)) * family.noise * sizes
    if fault == "overdispersion":
        return family.draw(rng, eta + 1.5 * family.noise * rng.standard_normal(rows), extra)
    if fault == "underdispersion":
        mean = np.exp(eta) if model == "poisson" else TRIALS * expit(eta)
        return np.rint(mean + 0.5 * (y - mean))
    return np.where(rng.random(rows) < 0.2, 0, y) if fault == "zeros" else y


@dataclass(frozen=True)
class Trial:
    fault: str | None
    model: str
    rows: int
    findings: tuple[str, ...]
    is_named: bool  # the first finding has the fault's name and its columns


@dataclass
class Score:
    """Each rate is NaN if no table counts towards it."""

    trials: list[Trial] = field(default_factory=list)

    def false_alarms(self, model: str | None = None, rows: int | None = None) -> float:
        """The share of sound tables with any finding."""
        sound = [trial for trial in self.trials if trial.fault is None]
        return _share(
            [bool(t.findings) for t in sound if model in (None, t.model) and rows in (None, t.rows)]
        )

    def found(self, fault: str | None = None) -> float:
        """The share of faulty tables with any finding."""
        return _share([bool(trial.findings) for trial in self._faulty(fault)])

    def named(self, fault: str | None = None) -> float:
        """The share of faulty tables whose first finding has the fault's name and columns."""
        return _share([trial.is_named for trial in self._faulty(fault)])

    def _faulty(self, fault: str | None) -> list[Trial]:
        return [trial for trial in self.trials if trial.fault and fault in (None, trial.fault)]


def score_critics(
    critics: Mapping[str, Critic | str | Mapping[str, Any]],
    sound: int = 1000,
    each_fault: int = 50,
    seed: int = 0,
    progress: Progress = no_progress,
) -> dict[str, Score]:
    """Every critic meets the same tables.

    Each is an object, a name such as "predictive", or a mapping of `name` and options.
    """
    built = {name: _critic(choice) for name, choice in critics.items()}
    scores = {name: Score() for name in critics}
    for fault in (None, *FAULTS):
        progress(fault or "sound tables")
        for number in range(each_fault if fault else sound):
            case = make_case(subseed(seed, number), fault)
            for name, critic in built.items():
                findings = critic.criticise(case.sample, subseed(seed, number, 1)).findings
                names = tuple(finding.name for finding in findings)
                scores[name].trials.append(
                    Trial(fault, case.model, len(case.sample.data), names, _names(findings, fault))
                )
    return scores


def _critic(choice: Critic | str | Mapping[str, Any]) -> Critic:
    if isinstance(choice, Critic):
        return choice
    options = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    if not isinstance(name := options.pop("name", None), str):
        raise InputError(f"A critic is a Critic, a name or a mapping with 'name', not {choice!r}.")
    critic: Critic = build(CRITICS.load(name), options, f"the critic {name!r}")
    return critic


def _names(findings: Sequence[Finding], fault: str | None) -> bool:
    if not findings or fault is None:
        return False
    right, first = FAULTS[fault], findings[0]
    return first.name == right.name and (not right.inputs or set(first.inputs) == set(right.inputs))


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags) if flags else float("nan")
