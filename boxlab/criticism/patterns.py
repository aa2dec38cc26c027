"""Checks for structure in the residuals: along inputs, between groups and in the order of rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, combinations

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.criticism import charts
from boxlab.criticism.directions import (
    Axis,
    Pattern,
    interaction_patterns,
    mean_patterns,
    spread_patterns,
    straight_lines,
    without,
)
from boxlab.criticism.regression import DrawRegression
from boxlab.criticism.residuals import LeftOut, Residuals
from boxlab.criticism.score_tests import ScoreTests
from boxlab.criticism.significance import Check, two_sided
from boxlab.data.dates import is_evenly_spaced

MOST_PAIRED = 15  # inputs whose pairs are searched for interactions


def mean_tests(
    residuals: Residuals, regression: DrawRegression, leverage: Floats | None = None
) -> ScoreTests:
    replicated = residuals.replicated.normal
    observed = residuals.observed.normal[:, 0] - replicated.mean(axis=1)
    return ScoreTests(observed, replicated, regression, residuals.discrete, leverage)


def fitted_axes(residuals: Residuals, tests: ScoreTests, axes: Sequence[Axis]) -> list[Axis]:
    """The fitted values, where they are more than one input and do not follow the noise."""
    is_rigid = tests.fitted_size < min(len(axes) + 4, tests.rows / 5)
    varies = residuals.fitted.std() > 0.2 * residuals.spread.mean()
    return [Axis(None, residuals.fitted)] if len(axes) > 1 and is_rigid and varies else []


def mean_checks(residuals: Residuals, tests: ScoreTests, axes: Sequence[Axis]) -> Iterator[Check]:
    weights = residuals.spread if residuals.discrete else np.ones(len(residuals.y))
    paired, fitted = axes, tests.fitted_in(straight_lines(axes, weights))
    if len(axes) > MOST_PAIRED:
        paired = sorted(axes, key=lambda axis: -abs(axis.line @ residuals.fitted))[:MOST_PAIRED]
    for pattern in chain(
        mean_patterns([*axes, *fitted_axes(residuals, tests, axes)], weights),
        interaction_patterns(paired, weights),
    ):
        if result := tests.along(without(fitted, pattern.basis)):
            subject, fault = _wording(pattern, f"'{residuals.name}'")
            yield Check(
                pattern.name,
                result.p_value,
                result.statistic,
                subject,
                f"{fault}, which accounts for {result.statistic:.0%} of the residual variance.",
                partial(_chart, pattern, tests.observed),
                residuals.name,
                tuple(name for axis in pattern.axes for name in axis.names),
                result.gain,
            )


def spread_checks(
    residuals: Residuals,
    left_out: LeftOut,
    rows: np.ndarray,
    axes: Sequence[Axis],
    regression: DrawRegression,
    inflation: float,
) -> Iterator[Check]:
    sizes = np.abs(left_out.observed.normal[rows, 0])
    expected = np.abs(left_out.reference.normal[rows]).mean(axis=1)
    replicated = np.abs(residuals.replicated.normal[rows])
    tests = ScoreTests(sizes - expected, replicated, regression, known_scale=False)
    for pattern in spread_patterns([axis.subset(rows) for axis in axes], tests.sizes):
        if result := tests.along(pattern.basis, inflation):
            (axis,) = pattern.axes
            parts = axis.codes if axis.is_label else (3 * axis.ranks).astype(int)
            totals = [np.bincount(parts, values * axis.known) for values in (sizes, expected)]
            levels = (totals[0] / np.maximum(totals[1], 1e-9))[totals[1] > 0]
            ratio = float(levels.max() / max(levels.min(), 0.01))
            part = "level" if axis.is_label else "third"
            yield Check(
                pattern.name,
                result.p_value,
                ratio,
                f"the spread of '{residuals.name}' along {axis.quoted}",
                f"The spread of '{residuals.name}' changes with {axis.quoted} in a way that the "
                f"model lacks: residuals are {ratio:.1f} times larger in one {part} than another.",
                partial(_spread_chart, axis, sizes, float(expected.mean())),
                residuals.name,
                axis.names,
                result.gain,
                yields_to=("dispersion", "zeros") if residuals.discrete else (),
            )


def order_checks(
    residuals: Residuals, tests: ScoreTests, neighbours: Floats, time: str | None
) -> Iterator[Check]:
    along = "the rows" if time is None else f"'{time}'"
    if result := tests.in_order(neighbours):
        yield Check(
            "autocorrelation",
            result.p_value,
            result.statistic,
            f"the residuals of '{residuals.name}' in the order of {along}",
            f"Neighbouring rows of '{residuals.name}' are not independent: each residual has a "
            f"correlation of {result.statistic:.2f} with the next{f' in {along}' * bool(time)}.",
            partial(charts.in_order, tests.observed),
            residuals.name,
            () if time is None else (time,),
            result.gain,
        )


def correlation_checks(by_outcome: dict[str, ScoreTests]) -> Iterator[Check]:
    for (first, one), (second, other) in combinations(by_outcome.items(), 2):
        freedom = min(one.freedom, other.freedom)
        if freedom < max(6, 0.6 * max(one.rows, other.rows)):
            continue
        found = float(_cosine(one.observed, other.observed))
        reference = np.arctanh(0.999999 * _cosine(one.noise, other.noise))
        reference += (reference - reference.mean()) * (np.sqrt((one.rows - 2) / (freedom - 2)) - 1)
        yield Check(
            "outcome_correlation",
            two_sided(float(np.arctanh(0.999999 * found)), reference, 1.0),
            found,
            f"the correlation of the residuals of '{first}' and '{second}'",
            f"The residuals of '{first}' and '{second}' have a correlation of {found:.2f}, where "
            f"the model expects {np.tanh(reference.mean()):.2f}.",
            partial(charts.against, first, one.observed, second, other.observed),
            first,
        )


def in_time(data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows along the time, one series after another, and the series of each; if there is one.

    The table's own order does not matter, not even among ties.
    """
    times = [x for column, x in zip(data.inputs, data.x.T, strict=True) if column.role == "time"]
    if not times:
        return None
    time, series = times[0], np.zeros(len(data), int)
    labels = [
        (column.role == "group", len(column.levels), x)
        for column, x in zip(data.inputs, data.x.T, strict=True)
        if column.kind in ("category", "binary")
    ]
    for place, (is_group, _, x) in enumerate(sorted(labels, key=lambda own: own[:2], reverse=True)):
        is_distinct = len(np.unique(np.c_[series, time], axis=0)) == len(data)
        if not is_distinct or (is_group and place == 0 and not is_evenly_spaced(time)):
            codes = np.unique(x, return_inverse=True)[1]
            series = np.unique(series * len(data) + codes, return_inverse=True)[1]
    order = rng.permutation(np.lexsort([*data.x.T, *data.y.T]))
    order = order[np.lexsort([time[order], series[order]])]
    return order, series[order]


def is_sorted_by_outcome(y: Floats, axes: Sequence[Axis]) -> bool:
    """In the whole table or within an input's levels, and with no input to account for it."""
    steps = np.sign(np.diff(y))
    moves = [np.sign(np.diff(axis.values)) for axis in axes]
    ties = [move == 0 for move in moves]
    for within in (steps == steps, *ties, np.all([steps == steps, *ties], axis=0)):
        changes = within & (steps != 0)
        count = int(changes.sum())
        # Without sorting, so many pairs would not all run one way, nor tie so often.
        is_long = count >= 8 or (count > 0 and within.sum() >= 12 * count)
        if is_long and within.mean() > 0.45 and abs(steps[changes].sum()) == count:
            is_series = any(abs(move[within].sum()) == within.sum() for move in moves)
            if not is_series:
                return True
    return False


def _cosine(first: Floats, second: Floats) -> Floats:
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.asarray((first * second).sum(axis=0) / np.maximum(lengths, 1e-300))


def _wording(pattern: Pattern, outcome: str) -> tuple[str, str]:
    names = [axis.quoted for axis in pattern.axes]
    if not names:
        return f"the level of {outcome}", f"The model misses the level of {outcome}"
    if pattern.name == "groups":
        return (
            f"{outcome} between the groups of {names[0]}",
            f"The model misses a difference in {outcome} between the groups of {names[0]}",
        )
    if pattern.name == "interaction":
        return (
            f"{outcome} along {names[0]} and {names[1]} together",
            f"The effect of {names[0]} on {outcome} depends on {names[1]}: the model misses an "
            "interaction",
        )
    return (
        f"the mean of {outcome} along {names[0]}",
        f"The model misses a trend or curve in the mean of {outcome} along {names[0]}",
    )


def _chart(pattern: Pattern, residuals: Floats) -> charts.Chart:
    if not pattern.axes:
        return charts.in_order(residuals)
    rows = np.all([axis.known for axis in pattern.axes], axis=0)
    first, *others = (axis.subset(rows) for axis in pattern.axes)
    if others:
        return charts.crossed(first, others[0], residuals[rows])
    return charts.along(first, residuals[rows], "residual", 0.0, pattern.name == "groups")


def _spread_chart(axis: Axis, sizes: Floats, level: float) -> charts.Chart:
    rows = axis.known > 0
    return charts.along(axis.subset(rows), sizes[rows], "size of residual", level)
