"""Checks of the priors: a posterior far out in their tails, and sensitivity by power-scaling.

Raising the prior to the power a moves a posterior mean at the rate Cov(parameter, log prior). In
posterior standard deviations, and for a Normal prior that holds the share r of the posterior's
precision, that rate has the variance r (1 - r) <= 1/4 over data that the prior itself generates. A
far larger rate is a conflict, and a finding. A prior that is merely informative gets a note.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import ndtr

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Floats
from boxlab.criticism import charts
from boxlab.criticism.regression import normal_scores, orthonormal, unit_columns
from boxlab.criticism.significance import SMALLEST_P, Check, upper_tail

_MOST_PARAMETERS = 500
_NOTABLE_SHIFT = 0.5  # posterior standard deviations
_NOTABLE_SHARE = 0.6  # of the posterior's precision


def conflict_checks(sample: PosteriorSample) -> list[Check]:
    """Data that overrule a prior leave it no pull, so power-scaling misses the grossest conflicts.

    Over data that the prior generates, a posterior draw is a prior draw. So the posterior's median
    lies in a tail of the prior with at most twice that tail's probability.
    """
    tails: dict[str, tuple[float, float, Floats]] = {}
    for name, index, draws in _numbers(sample):
        if name in sample.prior and len(tails) < _MOST_PARAMETERS:
            drawn = np.moveaxis(sample.prior[name], 0, -1)[index]
            drawn, median = drawn[np.isfinite(drawn)], float(np.median(draws))
            if len(np.unique(drawn[:200])) > 10 and np.isfinite(median):
                tails[_element(name, index)] = _tail(median, drawn), median, drawn
    if not tails:
        return []
    worst = min(tails, key=lambda name: tails[name][0])
    tail, median, drawn = tails[worst]
    low, high = np.quantile(drawn, [0.025, 0.975])
    check = Check(
        "prior_conflict",
        min(4 * tail * len(tails), 1.0),
        median,
        "where the posterior lies among the priors' draws",
        f"The data put '{worst}' near {median:.4g}, but its prior expects {low:.3g} to {high:.3g}. "
        "Check the units, the prior and the form of the model.",
        partial(charts.in_prior, worst, median, drawn),
    )
    return [check]


def _tail(value: float, drawn: Floats) -> float:
    """The smaller tail, extrapolated on a scale on which none is heavier than an exponential."""
    points = np.append(drawn, value)
    if value > 0 and drawn.min() >= 0:
        points = np.log(np.maximum(points, 1e-300))
        # A prior whose density does not fall towards 0 is not contradicted by a tiny value.
        signs = (1, -1) if _tail_scale(-points[:-1]) < 0.7 else (1,)
    else:
        low, middle, high = np.quantile(drawn, [0.25, 0.5, 0.75])
        points, signs = np.arcsinh((points - middle) / ((high - low) or drawn.std())), (1, -1)
    sides = (sign * points for sign in signs)
    return min(upper_tail(side[-1], side[:-1], _tail_scale(side[:-1])) for side in sides)


def _tail_scale(drawn: Floats) -> float:
    """The mean excess of the top 5% or 1%: the tail of a truncated prior flattens only far out."""
    ordered = np.sort(drawn)
    tops = (ordered[-max(len(drawn) // share, 20) - 1 :] for share in (20, 100))
    return max(float(np.mean(top[1:] - top[0])) for top in tops)


def _numbers(sample: PosteriorSample) -> Iterator[tuple[str, tuple[int, ...], Floats]]:
    """Each parameter's name with an index and the draws there, the smallest arrays first."""
    for name, values in sorted(sample.parameters.items(), key=lambda item: np.size(item[1])):
        for index in np.ndindex(values.shape[1:]):
            yield name, index, values[:, *index]


def _element(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def sensitivity_checks(sample: PosteriorSample) -> tuple[list[Check], list[str]]:
    """By power-scaling. Also gives notes."""
    names, values, is_single = _scalars(sample)
    if sample.log_prior is None or not names or not np.isfinite(sample.log_prior).all():
        return [], ["Prior sensitivity was not checked: it needs parameters and their log prior."]
    draws = len(values)
    scores = normal_scores(values)
    scales = _group_scales(sample, scores, is_single)
    # The prior of group effects rises and falls with their scale, with no conflict in that.
    held = np.hstack([np.ones((draws, 1)), *(scores[:, scales] ** k for k in (1, 2, 3))])
    held = orthonormal(unit_columns(held))
    prior, likelihood = (
        total - held @ (held.T @ total)
        for total in (sample.log_prior, sample.log_likelihood.sum(axis=1))
    )
    shifts, opposed = prior @ scores / draws, likelihood @ scores / draws
    # In a conflict, the likelihood pulls as hard the other way.
    conflicts = np.where(shifts * opposed < 0, np.minimum(np.abs(shifts), np.abs(opposed)), 0.0)
    error = prior.var() / (draws / 5)  # the draws may be far from independent
    worst = int(conflicts.argmax())
    tail = 2 * ndtr(-conflicts[worst] / np.sqrt(0.25 + error)) * len(names)
    check = Check(
        "prior_sensitivity",
        float(np.clip(tail, SMALLEST_P, 1)),
        float(conflicts[worst]),
        "the agreement of the priors with the data",
        f"The priors conflict with the data: they pull '{names[worst]}' "
        f"{'up' if shifts[worst] > 0 else 'down'} by about {conflicts[worst]:.1f} posterior "
        "standard deviations.",
        partial(charts.power_scaled, names[worst], values[:, worst], prior),
    )
    shares = -prior @ (scores**2 - 1) / draws
    margin = 3 * np.sqrt(error)
    swayed = (conflicts > _NOTABLE_SHIFT + margin) | (shares > _NOTABLE_SHARE + margin)
    if scales.any():
        swayed &= is_single
    listed = list(dict.fromkeys(f"'{names[i].partition('[')[0]}'" for i in np.flatnonzero(swayed)))
    note = f"The posterior of {', '.join(listed[:6])} depends much on the priors. Be sure of them."
    return [check], [note] if listed else []


def _scalars(sample: PosteriorSample) -> tuple[list[str], Floats, np.ndarray]:
    """Every number that varies: its name, its draws, and whether it is of a small array."""
    names: list[str] = []
    columns, is_single = [], []
    for name, index, draws in _numbers(sample):
        if len(names) == _MOST_PARAMETERS:
            break
        if np.isfinite(draws).all() and len(np.unique(draws)) > 10:
            names.append(_element(name, index))
            columns.append(draws)
            is_single.append(sample.parameters[name][0].size < 3)
    return names, np.transpose(columns), np.array(is_single)


def _group_scales(sample: PosteriorSample, scores: Floats, is_single: np.ndarray) -> np.ndarray:
    """Which of the small parameters rise or fall with the spread of a larger array."""
    found = np.zeros(len(is_single), dtype=bool)
    sizes = [values[0].size for values in sample.parameters.values()]
    small = is_single | (np.arange(len(is_single)) < sum(n for n in sizes if 4 * n <= max(sizes)))
    for values in sample.parameters.values():
        if values[0].size >= 3 and np.isfinite(values).all():
            spread = normal_scores(values.reshape(len(values), -1).std(axis=1))
            found |= small & (np.abs(spread @ scores) / len(spread) > 0.15)
    return found
