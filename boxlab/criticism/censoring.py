"""Randomised quantile residuals for censored outcomes.

A censored value is replaced by a draw from its row's predictive distribution within its bounds.
Its rank among the uncensored replicates is then uniform, as an exact value's is.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Floats
from boxlab.criticism.residuals import leave_out_weights

_MOST_STATUSES = 6


def beyond_limits(sample: PosteriorSample, low: Floats, high: Floats, seed: int) -> PosteriorSample:
    """With the bounds of what lies at a model's limits, and replicates that go on past them."""
    y, values = sample.data.y, sample.replicates
    least, most = sample.bounds or (y, y)
    bounds = np.where(y <= low, -np.inf, least), np.where(y >= high, np.inf, most)
    if not ((y <= low) | (y >= high)).any():
        return sample
    is_real = [column.kind == "real" for column in sample.data.outcomes]  # counts tie anyway
    rng = np.random.default_rng([seed, 3])
    tails = _tail(values, high, rng) - _tail(-values, -low, rng)
    return replace(sample, replicates=values + tails * is_real, bounds=bounds)


def _tail(values: Floats, limit: Floats, rng: np.random.Generator) -> Floats:
    """How far past the limit each value would lie, in the normal that the others' depths suggest.

    Any tail gives the right ranks. This one also gives a finding the right size.
    """
    is_past = _reaches(values, limit)
    share = is_past.mean(axis=0).clip(1e-3, 1 - 1e-3)
    edge, inside = ndtri(share), (~is_past).sum(axis=0)
    depth = np.where(is_past | np.isinf(limit), 0, limit - values).sum(axis=0)
    scale = (
        depth
        / np.maximum(inside, 1)
        / (np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) / (1 - share) - edge)
    )
    # A row whose values are all past the limit takes the scale of the others.
    usual = np.sum(scale * (inside > 4), axis=0) / np.maximum(np.sum(inside > 4, axis=0), 1)
    scale = np.where(inside > 4, scale, usual) + 1e-9
    return np.asarray(is_past * scale * (edge - ndtri(share * (1 - rng.random(values.shape)))))


def _reaches(values: Floats, limit: Floats) -> Any:
    return (values >= limit) | np.isclose(values, limit, rtol=1e-14, atol=0)


def with_gaps(sample: PosteriorSample) -> PosteriorSample:
    """A lost reading is one that is censored to the whole line."""
    y = sample.data.y
    if not (lost := np.isnan(y)).any():
        return sample
    low, high = sample.bounds or (y, y)
    return replace(sample, bounds=(np.where(lost, -np.inf, low), np.where(lost, np.inf, high)))


def completed(
    sample: PosteriorSample, low: Floats, high: Floats, seed: int, designed: Collection[str] = ()
) -> tuple[PosteriorSample, list[str]]:
    """Each true value lies from `low` to `high`, which are equal where it is known.

    The sample's replicates must be uncensored. The `designed` columns are known to have been set
    before any censoring.
    """
    if np.array_equal(low, high):
        return sample, []
    lost = np.isneginf(low) & np.isposinf(high)
    least, most = np.where(lost, np.nan, [low, high])
    sample, notes = _without_status(sample, least, most, designed)
    if lost.any():
        notes.append(f"Checked {lost.sum():,} lost reading(s) at values that the model predicts.")
    rng = np.random.default_rng([seed, 1])
    y, replicates = sample.data.y.copy(), sample.replicates.copy()
    terms = np.nan_to_num(sample.log_likelihood, nan=0.0, neginf=-1e300)
    weights = leave_out_weights(terms * sample.independent_rows) if len(terms) > 8 else terms.T**0
    for place, column in enumerate(sample.data.outcomes):
        lows, highs = low[:, place], high[:, place]
        if not (lows < highs).any():
            continue
        if count := int((lows < highs).sum() - lost[:, place].sum()):
            notes.append(
                f"{column.name!r} is censored in {count:,} row(s). Each was checked at a random "
                "value within its bounds, so another seed gives slightly other p-values."
            )
        tops, bottoms = _limits(lows, highs, rng), -_limits(-highs, -lows, rng)
        for row, values in enumerate(replicates[:, :, place].T):
            inside = (lows[row] <= values) & (values <= highs[row])
            if lows[row] < highs[row]:
                chances = weights[row, inside] + 1e-300
                y[row, place] = (
                    rng.choice(values[inside], p=chances / chances.sum())
                    if inside.any()
                    else np.clip(np.nanmedian(values), lows[row], highs[row])
                )
            # What censoring hides says nothing of the parameters. If the replicates still showed
            # it, the critic would overrate how much of each statistic the fit has absorbed.
            for hidden in (inside, values >= tops[row], values <= bottoms[row]):
                values[hidden] = rng.permutation(values[hidden])
    data = replace(sample.data, y=y)
    return replace(sample, data=data, replicates=replicates, bounds=(low, high)), notes


def from_ties(sample: PosteriorSample, seed: int) -> tuple[PosteriorSample, list[str]]:
    """For replicates that come already censored, and so pile up at their limits.

    Limits that were set beforehand need nothing, since tied values share a rank. But a model of
    survival gives a limit only to the rows that were censored, where it is the observed value.
    """
    y, replicates = sample.data.y, sample.replicates.copy()
    rng, low, high = np.random.default_rng([seed, 2]), y.copy(), y.copy()
    limited_low, limited_high = y.copy(), y.copy()
    for place in range(y.shape[1]):
        values = replicates[:, :, place]
        is_whole = np.array_equal(values, np.rint(values))
        edges = values.min(axis=0), values.max(axis=0)
        sides = zip((-1, 1), edges, (low, high), (limited_low, limited_high), strict=True)
        for sign, edge, bound, limited in sides:
            tied = values == edge
            piles = tied.mean(axis=0)
            piles[tied.sum(axis=0) < (0.02 * len(values) if is_whole else 2)] = 0
            censored = (piles > 0) & np.isclose(y[:, place], edge, rtol=1e-6, atol=0)
            if not is_whole:
                limited[censored, place] = sign * np.inf
            elif sign < 0 or len(np.unique(edge[censored])) < 3:  # counts pile up at their ends
                continue
            if piles[~censored].sum() < 0.05 * piles[censored].sum() and not censored.all():
                bound[censored, place] = sign * np.inf
                # Only ranks matter beyond the limit, so any tail will do.
                tail = rng.exponential(np.std(y[:, place]) or 1.0, values.shape)
                values += sign * (np.rint(tail) if is_whole else tail) * (tied & censored)
    if np.array_equal(low, high):
        return _without_status(sample, limited_low, limited_high)
    return completed(replace(sample, replicates=replicates), low, high, seed)


def _limits(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """Where each row was censored on the right, or a Kaplan-Meier draw of where it would be."""
    is_open = np.isposinf(high)
    limits = np.where(is_open, low, np.inf)
    order = np.lexsort((is_open, np.where(is_open, low, high)))
    for place in range(len(order) - 2, -1, -1):
        if not is_open[order[place]]:
            limits[order[place]] = limits[order[rng.integers(place + 1, len(order))]]
    return limits


def _without_status(
    sample: PosteriorSample, low: Floats, high: Floats, designed: Collection[str] = ()
) -> tuple[PosteriorSample, list[str]]:
    """Residuals of a sound model do differ between the rows that were censored and the rest."""
    data = sample.data
    kept = [
        column.name in designed or not any(map(_is_status, [x] * low.shape[1], low.T, high.T))
        for column, x in zip(data.inputs, data.x.T, strict=True)
    ]
    notes = [
        f"Did not look along the column {column.name!r}: it describes the censoring."
        for column, is_kept in zip(data.inputs, kept, strict=True)
        if not is_kept
    ]
    inputs = tuple(column for column, is_kept in zip(data.inputs, kept, strict=True) if is_kept)
    data = replace(data, inputs=inputs, x=data.x[:, np.array(kept, bool)])
    return replace(sample, data=data), notes


def _is_status(x: Floats, low: Floats, high: Floats) -> bool:
    censored = low < high
    for bound in (low, high):
        rows = censored & np.isfinite(bound)
        if rows.any() and np.allclose(x[rows], bound[rows], atol=0):
            return True
    codes = np.unique(x, return_inverse=True)[1]
    if codes.max() >= _MOST_STATUSES:
        return False
    for rows in (censored, np.isneginf(low), np.isposinf(high)):
        inside, outside = np.bincount(codes, rows), np.bincount(codes, ~rows)
        # A few censored rows may lie beyond all their replicates, and so pass for exact ones.
        if np.minimum(inside, outside).sum() < 0.2 * min(inside.sum(), outside.sum()):
            return True
    return False
