"""Where a fit's residuals point. These score statistics only choose what is worth fitting."""

from itertools import combinations

import numpy as np

from boxlab.core.data import Floats

from .axes import Axis
from .evidence import Estimate
from .forms import Form, Pair

WORTH_A_LOOK = 0.5  # in standard deviations of a statistic above its mean under no effect
FEWEST_TURNS = 1.25  # across the data, below which a wave is just a bend
MOST_TURNS = 300
OVERSAMPLING = 8
_LEVELS_IN_A_PAIR = 20


def trends(form: Form, estimate: Estimate) -> dict[Axis, float]:
    """High for inputs to add, and then for inputs that the model could do without."""
    strengths = {}
    for axis in form.axes:
        if form.term_in(axis) is None:
            strengths[axis] = _strength(_features(axis), estimate.pull, estimate.weights)
        elif clarity := _clarity(estimate, axis):
            strengths[axis] = -clarity
    return strengths


def group_differences(form: Form, estimate: Estimate) -> dict[Axis, float]:
    return {
        axis: _strength(_features(axis), estimate.pull, estimate.weights)
        for axis in form.setting.labelled
    }


def bends(form: Form, estimate: Estimate) -> dict[Axis, float]:
    return {
        axis: _strength(_bendy_features(axis), estimate.pull, estimate.weights)
        for axis in form.axes
        if not axis.is_group and axis.distinct > 2
    }


def spreads(form: Form, estimate: Estimate) -> dict[Axis, float]:
    sizes = np.abs(estimate.pull) / np.sqrt(estimate.weights + 1e-300)
    ranks = np.argsort(np.argsort(sizes)) / len(sizes) - 0.5
    return {
        axis: _strength(
            _features(axis) if axis.is_group else _bendy_features(axis),
            ranks,
            np.full(len(ranks), 1 / 12),
        )
        for axis in form.axes
    }


def joint_effects(form: Form, estimate: Estimate) -> dict[Pair, float]:
    axes = form.axes
    blocks = [_features(axis)[:, :_LEVELS_IN_A_PAIR] for axis in axes]
    features, starts = np.hstack(blocks), np.cumsum([0, *(block.shape[1] for block in blocks)])
    scores = (features.T * estimate.pull) @ features
    variances = (features.T**2 * estimate.weights) @ features**2
    excess = np.where(variances > 0, scores**2 / np.where(variances > 0, variances, 1) - 1, 0)
    strengths = {}
    for i, j in combinations(range(len(axes)), 2):
        block = excess[starts[i] : starts[i + 1], starts[j] : starts[j + 1]]
        strengths[Pair(axes[i], axes[j])] = float(block.sum() / np.sqrt(2 * block.size))
    return strengths


def period(axis: Axis, estimate: Estimate) -> float | None:
    """The highest peak of the residuals' periodogram, unless chance would give one as high."""
    width = float(np.ptp(axis.values))
    most = min((axis.distinct - 1) / 2, MOST_TURNS)
    if not estimate.pull.any():
        return None
    bins = 2 ** int(np.log2(16 * most))
    places = np.rint((axis.values - axis.values.min()) / width * bins).astype(int)
    power = abs(np.fft.rfft(np.bincount(places, estimate.pull), bins * OVERSAMPLING)) ** 2
    turns = np.arange(len(power)) / OVERSAMPLING
    power[(turns < FEWEST_TURNS) | (turns >= most)] = 0
    # Under noise the power is exponential, and there are about `most` independent frequencies.
    if power.max() / np.square(estimate.pull).sum() < np.log(most) + 1:
        return None
    return width / float(turns[power.argmax()])


def _clarity(estimate: Estimate, axis: Axis) -> float | None:
    """The z-score of an input's plain slope, or None if that is beyond doubt."""
    for parameter, guess in estimate.guesses.items():
        if parameter.name == f"slope{axis.tag}" and parameter.owner.startswith("linear"):
            z = float(abs(guess.z[0] / guess.sd[0]))
            return z + 1e-9 if z < 5 else None
    return 5.0


def _features(axis: Axis) -> Floats:
    raw = axis.indicators if axis.has_levels else (axis.values[:, None] - axis.middle) / axis.span
    return np.asarray(raw - raw.mean(axis=0))


def _bendy_features(axis: Axis) -> Floats:
    """Low powers of the input's rank, and the input itself."""
    ranks = np.searchsorted(np.sort(axis.values), axis.values) / len(axis.values)
    raw = np.hstack([np.vander(2 * ranks - 1, 5)[:, :-1], _features(axis)])
    return np.asarray(raw - raw.mean(axis=0))


def _strength(features: Floats, pull: Floats, weights: Floats) -> float:
    """A score test of the features, standardised by its degrees of freedom."""
    score, information = pull @ features, (features.T * weights) @ features
    solution, _, rank, _ = np.linalg.lstsq(information, score, rcond=1e-9)
    return float((score @ solution - rank) / np.sqrt(2 * max(int(rank), 1)))
