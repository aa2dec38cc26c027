"""Tables with a fitted model, which is either the one that made them or has one planted fault."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset, Floats
from boxlab.criticism.planted.families import FAMILIES, TRIALS
from boxlab.criticism.planted.fitting import Model
from boxlab.errors import InputError, unknown_name

MODELS: Mapping[str, Model] = {name: Model(family) for name, family in FAMILIES.items()} | {
    "saturating": Model(FAMILIES["normal"], saturating=True),
    "hierarchical": Model(FAMILIES["normal"], grouped=True),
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
