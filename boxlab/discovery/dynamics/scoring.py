"""Fitted systems as a discovery: their errors on the fitted runs, and their forecasts' scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.discovery.results import Discovery, Errors, ScoredModel, finite, too_sure
from boxlab.discovery.scoring import BAND
from boxlab.inference.average import Pool, standard_error

_MOST_CELLS = 4_000_000  # of draws by readings


class _Forecast(NamedTuple):
    """Each is shaped (rows, states)."""

    median: Floats  # of the readings' means
    log_density: Floats
    pit: Floats


def score(
    agent: str, models: Sequence[FittedSystem], test: Courses | None, interrupted: bool
) -> Discovery:
    courses, weights = models[0].courses, np.array([model.weight for model in models])
    paths = [model.paths(courses.runs)[0] for model in models]
    forecasts = [_forecast(model, test) for model in models] if test else []
    scored = []
    for place, model in enumerate(models):
        errors = _errors(courses, paths[place], test, forecasts[place] if test else None)
        scored.append(ScoredModel(agent, model, errors, list(model.cautions), takes_gaps=True))
    mixed, contradictions, remarks = None, list[str](), []
    if test:
        medians, densities, pits = map(np.array, zip(*forecasts, strict=True))
        shares = weights[:, None, None] * np.isfinite(medians)
        median = (shares * np.nan_to_num(medians)).sum(axis=0) / np.maximum(
            shares.sum(axis=0), 1e-300
        )
        density = logsumexp(densities, axis=0, b=weights[:, None, None])
        mixed = _Forecast(median, density, np.tensordot(weights, pits, 1))
        remarks.append("Test figures are for each reading, apart from a new run's first ones.")
    pool = _errors(courses, np.tensordot(weights, paths, 1), test, mixed)
    for place in courses.measured if test else ():
        assert test
        name, count = courses.states[place].name, int(_scored(test, courses)[:, place].sum())
        contradictions += too_sure(name, pool.by_target[name]["test_coverage"], count)
    return Discovery(scored, Pool(models), pool, {}, interrupted, contradictions, remarks)


def some_draws(model: FittedSystem, cells: int) -> np.ndarray:
    count = min(max(_MOST_CELLS // cells, 100), model.draw_count)
    return np.linspace(0, model.draw_count - 1, count).astype(np.intp)


def _scored(test: Courses, fitted: Courses) -> np.ndarray:
    """The readings that did not serve as a new run's start."""
    is_read, labels = ~np.isnan(test.values), {run.label for run in fitted.runs}
    for run, own in zip(test.runs, test.by_run(is_read), strict=True):
        if run.label not in labels:
            own[np.outer(run.times == run.begin, np.isnan(run.start))] = False
    return np.asarray(is_read)


@np.errstate(all="ignore")
def _forecast(model: FittedSystem, test: Courses) -> _Forecast:
    """A draw whose path has blown up gives a reading no density, and lies above it."""
    which = some_draws(model, test.values.size)
    mean, sd = model.forecast(test.runs, which)
    z = (test.values - mean) / sd
    terms = np.fmax(-(z**2 + np.log(2 * np.pi * sd**2)) / 2, -np.inf)
    median = np.median(np.where(np.isnan(mean), np.inf, mean), axis=0)
    density = logsumexp(terms, axis=0, b=1 / len(which))
    return _Forecast(median, density, np.nan_to_num(ndtr(z)).mean(axis=0))


def _errors(
    courses: Courses, path: Floats, test: Courses | None, found: _Forecast | None
) -> Errors:
    def figures(states: list[int]) -> dict[str, float | None]:
        misses = (courses.values - path)[:, states]
        own = {
            "train_rmse": _rmse(misses[~np.isnan(misses)]),
            "test_rmse": None,
            "test_coverage": None,
        }
        if test and found and (cells := _scored(test, courses)[:, states]).any():
            own["test_rmse"] = _rmse((test.values - found.median)[:, states][cells])
            own["test_coverage"] = float((abs(found.pit[:, states][cells] - 0.5) < BAND / 2).mean())
        return own

    by_target = {courses.states[place].name: figures([place]) for place in courses.measured}
    nlpd = error = None
    if test and found and len(terms := found.log_density[_scored(test, courses)]):
        nlpd = finite(-terms.mean())
        error = standard_error(terms / len(terms)) if nlpd is not None else None
    return Errors(
        **figures(courses.measured), test_nlpd=nlpd, test_nlpd_se=error, by_target=by_target
    )


def _rmse(misses: Floats) -> float | None:
    return finite(np.sqrt(np.mean(misses**2)))
