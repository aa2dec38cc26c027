"""The built-in critic: calibrated predictive checks, corrected for their number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from boxlab.core.criticism import Critic, Criticism, PosteriorSample
from boxlab.core.data import Column, Floats
from boxlab.core.posterior import Places, evenly_spaced
from boxlab.criticism import patterns
from boxlab.criticism.directions import Axis
from boxlab.criticism.margins import Margins, size_checks
from boxlab.criticism.priors import conflict_checks, sensitivity_checks
from boxlab.criticism.regression import DrawRegression
from boxlab.criticism.residuals import LeftOut, Residuals, leave_out_weights, leverage
from boxlab.criticism.score_tests import ScoreTests
from boxlab.criticism.significance import Check, judge
from boxlab.errors import InputError

MOST_DRAWS, LEAST_DRAWS = 1000, 200
MOST_ROWS, LEAST_ROWS = 5000, 5
_MOST_CELLS = 20_000_000  # draws times rows
_LEAST_FOR_SHAPE = 10
_MOST_OUTCOMES = 12
_MOST_LABELS = 8  # of a category, the commonest, whose indicators are checked
_LEAST_EVENTS = 4  # two outcomes that hardly ever vary look alike
_FEW_ROWS = 20
_MOST_LEVERAGE = 0.55  # beyond it, importance weights cannot take a row out of the fit


class PredictiveCritic(Critic):
    """Reports a fault of a sound model with a probability of at most about `level`."""

    def __init__(self, level: float = 0.05) -> None:
        if isinstance(level, bool) or not isinstance(level, int | float) or not 0 < level < 1:
            raise InputError(f"The critic's level must be between 0 and 1, not {level!r}.")
        self.level = level

    def criticise(self, sample: PosteriorSample, seed: int) -> Criticism:
        examination = examine(sample, seed)
        return judge(examination.checks, examination.notes, self.level)


@dataclass(eq=False)
class Examination:
    """The built-in checks, before any correction."""

    sample: PosteriorSample  # the draws and rows that were used
    checks: list[Check]
    notes: list[str]
    regression: DrawRegression | None = None  # None if nothing could be checked


def outcomes_to_check(count: int) -> tuple[Places, list[str]]:
    """Their places, and a note if any are left out."""
    places = evenly_spaced(count, _MOST_OUTCOMES)
    note = f"Checked {len(places)} of the {count:,} outcomes, evenly spaced."
    return places, [note] if len(places) < count else []


def draws_for(rows: int) -> int:
    """How many draws a sample of so many rows should have."""
    return int(np.clip(_MOST_CELLS // rows, LEAST_DRAWS + 50, MOST_DRAWS))


def examine(sample: PosteriorSample, seed: int) -> Examination:
    _check_shapes(sample)
    is_short = len(sample.data) < LEAST_ROWS
    if is_short and not (sample.prior and len(sample.data)):
        return Examination(sample, [], [f"Nothing can be checked in under {LEAST_ROWS} rows."])
    sample, notes = _usable_draws(sample)
    if len(sample.replicates) < LEAST_DRAWS:
        note = f"Nothing can be checked with under {LEAST_DRAWS} usable draws."
        return Examination(sample, [], [*notes, note])
    prior, prior_notes = sensitivity_checks(sample)
    prior = [*conflict_checks(sample), *prior]
    if is_short:
        sizes = [c for _, residuals in _residuals(sample) for c in size_checks(residuals)]
        note = f"In under {LEAST_ROWS} rows, only the priors and the residuals' size are checked."
        return Examination(sample, [*sizes, *prior], [*notes, note])
    rows, rng = _chosen_rows(len(sample.data)), np.random.default_rng(seed)
    neighbours = np.diff(rows) == 1
    if len(rows) < len(sample.data):
        notes.append(f"Checked {len(rows):,} of the {len(sample.data):,} rows, in 50 even runs.")
    if timed := patterns.in_time(sample.data, rng):
        order, series = timed
        neighbours &= np.diff(series[rows]) == 0
        rows = order[rows]
    if timed or len(rows) < len(sample.data):
        sample = _with_rows(sample, rows)
    found = Examination(sample, [], notes, DrawRegression(sample, rng))
    _check_outcomes(found, neighbours.astype(float), rng)
    found.checks += prior
    found.notes += prior_notes
    if len(rows) < _FEW_ROWS:
        found.notes.append(f"In {len(rows)} rows, only a gross fault can show.")
    return found


def _check_outcomes(found: Examination, neighbours: Floats, rng: np.random.Generator) -> None:
    sample, data, regression = found.sample, found.sample.data, found.regression
    assert regression is not None
    columns = zip(data.inputs, data.x.T, strict=True)
    axes = [Axis.of(column, x) for column, x in columns if len(np.unique(x[~np.isnan(x)])) > 1]
    time = next((column.name for column in data.inputs if column.role == "time"), None)
    if len(axes) > patterns.MOST_PAIRED:
        found.notes.append(
            f"Interactions were sought among the {patterns.MOST_PAIRED} strongest inputs only."
        )
    keys = np.column_stack([np.empty((len(data), 0)), *map(_sort_key, data.outcomes, data.y.T)])
    if sample.bounds is not None:
        low, high = sample.bounds
        keys = np.hstack(
            [
                np.where(np.isfinite(low), low, high),
                np.isinf(high) - 1.0 * np.isinf(low),
                low < high,
            ]
        )
        # A lost reading takes the one before it, so that it breaks no order.
        known = np.where(np.isfinite(keys), np.arange(len(keys))[:, None], 0)
        keys = np.nan_to_num(np.take_along_axis(keys, np.maximum.accumulate(known), 0), posinf=0)
    is_sorted = time is None and any(patterns.is_sorted_by_outcome(key, axes) for key in keys.T)
    if is_sorted:
        found.notes.append("Autocorrelation was not checked: the rows are sorted by the outcome.")
    by_outcome = {}
    for outcome, residuals in _residuals(sample):
        column, first = residuals.column, len(found.checks)
        is_partial = regression.is_partial and sample.independent_rows and not residuals.two_valued
        leverages = _leverages(sample, residuals) if is_partial else None
        tests = patterns.mean_tests(residuals, regression, leverages)
        if residuals.events >= _LEAST_EVENTS and column is outcome:
            by_outcome[column.name] = tests
        found.checks += patterns.mean_checks(residuals, tests, axes)
        if not is_sorted:
            found.checks += patterns.order_checks(residuals, tests, neighbours, time)
        if tests.freedom < 6:
            found.notes.append(
                f"The model leaves too few rows of '{outcome.name}' free to seek most patterns."
            )
        if why_not := _check_noise(found, residuals, tests, axes, rng):
            found.checks += size_checks(residuals)
            found.notes.append(
                f"The spread and shape of the noise in '{outcome.name}' were not checked: "
                f"{why_not}."
            )
        found.checks[first:] = [replace(c, outcome=outcome.name) for c in found.checks[first:]]
    found.notes = list(dict.fromkeys(found.notes))
    found.checks += patterns.correlation_checks(by_outcome)


def _sort_key(outcome: Column, y: Floats) -> Floats:
    """Labels have no order, so each stands for the row where it first comes."""
    if outcome.kind != "category":
        return y
    _, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
    return firsts[codes].astype(float)


def _residuals(sample: PosteriorSample) -> Iterator[tuple[Column, Residuals]]:
    """Of each outcome, or for a category, of the indicator of each label."""
    for place, column in enumerate(sample.data.outcomes):
        y, replicates = sample.data.y[:, place], sample.replicates[:, :, place]
        if column.kind == "category" and len(column.levels) > 2:
            counts = np.bincount(y.astype(int), minlength=len(column.levels))
            for code in np.argsort(-counts, kind="stable")[:_MOST_LABELS]:
                label = Column(f"{column.name} = {column.levels[code]}", "binary")
                yield column, Residuals(label, 1.0 * (y == code), 1.0 * (replicates == code))
            continue
        residuals = Residuals(column, y, replicates)
        if sample.bounds is not None:  # beyond a limit the replicates may give only ranks
            residuals.fitted = np.zeros_like(residuals.fitted)
        yield column, residuals


def _leverages(sample: PosteriorSample, residuals: Residuals) -> Floats:
    squares = residuals.observed.stretched[:, 0] ** 2
    return leverage(sample.log_likelihood, squares) / len(sample.data.outcomes)


def _check_noise(
    found: Examination,
    residuals: Residuals,
    tests: ScoreTests,
    axes: list[Axis],
    rng: np.random.Generator,
) -> str | None:
    """Add the checks of one outcome's noise, or say why there are none."""
    sample, regression = found.sample, found.regression
    assert regression is not None
    if residuals.two_valued:
        is_label = residuals.column not in sample.data.outcomes
        return (
            "the labels' chances fix them" if is_label else "with two values, the mean fixes them"
        )
    if len(residuals.y) < _LEAST_FOR_SHAPE:
        return f"that takes {_LEAST_FOR_SHAPE} rows"
    if sample.independent_rows:
        rows = np.maximum(_leverages(sample, residuals), tests.leverage) < _MOST_LEVERAGE
        if rows.mean() < 0.7 or rows.sum() < _LEAST_FOR_SHAPE - 2:
            return "the model follows single rows too closely for them to be left out"
        left_out = residuals.left_out(leave_out_weights(sample.log_likelihood), rng)
        inflation = 1 / (1 - max(float(tests.leverage[rows].mean()), 0.0))
    else:
        rows, inflation = np.ones(len(residuals.y), dtype=bool), 1.0
        values, y = residuals.replicated.values, residuals.y[:, None]
        edges = (values < y).mean(axis=1), (values <= y).mean(axis=1)
        left_out = LeftOut(residuals.observed, residuals.replicated, *edges)
    axes = [*axes, *patterns.fitted_axes(residuals, tests, axes)]
    found.checks += patterns.spread_checks(residuals, left_out, rows, axes, regression, inflation)
    found.checks += Margins(residuals, left_out, rows, regression, inflation).checks(rng)
    return None


def _check_shapes(sample: PosteriorSample) -> None:
    draws, (rows, outcomes) = len(sample.replicates), sample.data.y.shape
    expected = {
        "replicates": (sample.replicates, (draws, rows, outcomes)),
        "log_likelihood": (sample.log_likelihood, (draws, rows)),
        "log_prior": (sample.log_prior, (draws,)),
    } | {name: (v, (draws, *np.shape(v)[1:])) for name, v in sample.parameters.items()}
    for name, (values, shape) in expected.items():
        if values is not None and np.shape(values) != shape:
            raise InputError(f"The sample's {name} is shaped {np.shape(values)}, not {shape}.")
    if np.isinf(sample.data.x).any() or not np.isfinite(sample.data.y).all():
        raise InputError("The sample's data must be finite, but for gaps in its inputs.")


def _usable_draws(sample: PosteriorSample) -> tuple[PosteriorSample, list[str]]:
    finite = (np.abs(sample.replicates) < 1e150).all(axis=(1, 2))
    finite &= (np.abs(sample.log_likelihood) < 1e150).all(axis=1)
    notes = [] if finite.all() else [f"Left out {(~finite).sum()} draws that are not finite."]
    draws = np.flatnonzero(finite)[evenly_spaced(finite.sum(), MOST_DRAWS)]
    chosen = slice(None) if len(draws) == finite.size else draws
    return replace(
        sample,
        replicates=np.asarray(sample.replicates[chosen], dtype=float),
        log_likelihood=np.asarray(sample.log_likelihood[chosen], dtype=float),
        log_prior=None if sample.log_prior is None else sample.log_prior[chosen],
        parameters={k: np.asarray(v, dtype=float)[chosen] for k, v in sample.parameters.items()},
    ), notes


def _chosen_rows(count: int) -> np.ndarray:
    """Runs of neighbours, so that autocorrelation still shows."""
    if count <= MOST_ROWS:
        return np.arange(count)
    length = MOST_ROWS // 50
    return np.ravel(np.linspace(0, count - length, 50).astype(int)[:, None] + np.arange(length))


def _with_rows(sample: PosteriorSample, rows: np.ndarray) -> PosteriorSample:
    return replace(
        sample,
        data=sample.data.rows(rows),
        replicates=sample.replicates[:, rows],
        log_likelihood=sample.log_likelihood[:, rows],
        bounds=sample.bounds and (sample.bounds[0][rows], sample.bounds[1][rows]),
    )
