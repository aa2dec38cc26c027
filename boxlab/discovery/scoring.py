"""How well a fitted model predicts rows: their log density, its errors, and its bands' coverage."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.discovery.values import nearest_possible
from boxlab.errors import Unsupported

BAND = 0.9

_ROWS_AT_ONCE = 2000  # a prediction holds thousands of draws for each row
_MOST_CELLS = 4_000_000  # of draws by rows, in a whole table
_FEWEST_DRAWS = 64
_WILD = 20  # times the width of the central 95% of a row's draws


class RowScores(NamedTuple):
    """Each is shaped (rows, outcomes)."""

    squared_errors: Floats  # of the predictive mean; NaN if censored, or for a category
    covered: Floats | None  # None for a formula, which has no band


def log_scores(model: FittedModel, data: Dataset) -> Floats | None:
    """Each row's log predictive density, or if it is censored, the log probability beyond it."""
    parts = []
    for rows in _batches(data):
        if rows.censored is not None and rows.censored.any():
            part = model.log_tail(rows.x, rows.y, rows.censored)
        else:
            part = model.log_density(rows.x, rows.y)
        if part is None:
            return None
        parts.append(part)
    return np.concatenate(parts)


def coverage(model: FittedModel, data: Dataset) -> Floats | None:
    """`covered`, under the model's predictions. None for a formula."""
    return row_scores(model, data, np.ptp(data.y, axis=0)).covered


def row_scores(model: FittedModel, data: Dataset, span: Floats, bands: bool = True) -> RowScores:
    """`span` is as for `predictive_mean`. A large table gets fewer draws for each row."""
    count, errors, inside = draws_for(model, len(data)), [], []
    for seed, rows in enumerate(_batches(data)):
        draws = predictive_draws(model, rows.x, count, seed)
        mean, variance = predictive_mean(draws, span)
        with np.errstate(over="ignore", invalid="ignore"):
            # The noise in a mean of few draws would add its variance to the squared error.
            squared = (mean - rows.y) ** 2 - (variance if count else 0)
        errors.append(np.where(np.isnan(squared), np.inf, squared))
        if bands and len(draws) > 1:
            inside.append(covered(draws, rows))
    squared = np.concatenate(errors)
    squared[:, [outcome.kind == "category" for outcome in data.outcomes]] = np.nan
    if data.censored is not None:
        squared[data.censored != 0] = np.nan
    return RowScores(squared, np.concatenate(inside) if inside else None)


def draws_for(model: FittedModel, rows: int) -> int | None:
    """How many draws each of so many rows gets, or None if it gets all."""
    count = max(_MOST_CELLS // rows, _FEWEST_DRAWS)
    return count if count < model.draw_count else None


def predictive_draws(model: FittedModel, x: Floats, count: int | None, seed: int = 0) -> Floats:
    """As `predict`, but `count` draws of a model that can simulate."""
    if count and model.draw_count:
        which = np.resize(np.random.default_rng(seed).permutation(model.draw_count), count)
        with suppress(Unsupported):
            draws = model.simulate(x, which, seed)
            if np.isfinite(draws).all():  # or else `predict` knows what to do
                return nearest_possible(model.data.outcomes, draws)
    return model.predict(x)


def predictive_mean(draws: Floats, span: Floats | float) -> tuple[Floats, Floats]:
    """The mean along the first axis without wild draws, and that mean's Monte Carlo variance.

    Far from the data, a few draws under a log link can be astronomical. A draw is wild if it lies
    far outside the central 95%, and also by more than `span`, the range of the measured outcomes.
    That costs a log-normal of scale 1 under 0.01% of its mean, and a rare event none.
    """
    ordered, tail = np.sort(draws, axis=0), len(draws) // 40
    low, high = ordered[tail], ordered[-1 - tail]
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.maximum(_WILD * (high - low), span)
        tame = ~((draws < low - reach) | (draws > high + reach))
        mean, count = draws.mean(axis=0, where=tame), tame.sum(axis=0)
        return mean, draws.var(axis=0, where=tame) / np.maximum(count - 1, 1)


def covered(draws: Floats, data: Dataset) -> Floats:
    """The chance that each outcome's randomised PIT is in the central 90%, shaped (rows, outcomes).

    The PIT is the outcome's rank among its `draws`, spread evenly over ties, and over all that lies
    beyond a censored value. So a right model covers 90% with any kind of outcome and any number of
    draws. A category has no centre: its band holds the likeliest labels.
    """
    found, total = np.empty(data.y.shape), len(draws) + 1
    for place, outcome in enumerate(data.outcomes):
        own, y, start = draws[..., place], data.y[:, place], (1 - BAND) / 2
        if outcome.kind == "category":
            labels = range(len(outcome.levels))
            counts = np.array([(own == label).sum(axis=0) + (y == label) for label in labels])
            seen, start = counts[y.astype(int), np.arange(len(y))], 0.0
            low, high = (counts.sum(axis=0, where=rows) for rows in (counts > seen, counts >= seen))
        else:
            low, high = (own < y).sum(axis=0), (own <= y).sum(axis=0) + 1
        if data.censored is not None:
            side = data.censored[:, place]
            low, high = np.where(side < 0, 0, low), np.where(side > 0, total, high)
        ends = np.clip([low, high], start * total, (start + BAND) * total)
        found[:, place] = (ends[1] - ends[0]) / (high - low)
    return found


def _batches(data: Dataset) -> Iterator[Dataset]:
    for start in range(0, len(data), _ROWS_AT_ONCE):
        yield data.rows(slice(start, start + _ROWS_AT_ONCE))
