"""The built-in proposer: a greedy search through the grammar, one outcome at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from boxlab.core.data import Dataset, Floats

from .curves import Axis, Curve, other_curves, plainest_curve
from .likelihoods import likelihoods_for
from .writing import Form

ROWS_PER_BINARY_PARAMETER = 3  # a yes or no says far less than a measurement
RETRIED_MEANS = 2


def plainest_forms(data: Dataset, outcome: int) -> list[Form]:
    """A straight line in every input, under each likelihood that suits the outcome."""
    several = len(data.inputs) > 1
    axes = tuple(
        Axis.of(column, f"x{place + 1}" if several else "x", data.x[:, place])
        for place, column in enumerate(data.inputs)
    )
    curves = tuple(plainest_curve(axis) for axis in axes)
    column = data.outcomes[outcome]
    likelihoods = likelihoods_for(column, data.y[:, outcome], axes, data.x)
    return [Form(column, axes, curves, likelihood) for likelihood in likelihoods]


def search(data: Dataset, outcome: int, score: Callable[[Form], float], budget: int) -> list[Form]:
    """Forms with different means, best first. `score` is -inf for a form that fails.

    At most `budget` forms are scored.
    """
    plainest = plainest_forms(data, outcome)
    scores: dict[Form, float] = {}

    def attempt(forms: Iterable[Form], limit: int) -> None:
        for form in forms:
            if form not in scores and len(scores) < limit:
                scores[form] = score(form)

    def leaders() -> list[Form]:
        by_mean: dict[tuple[Curve | None, ...], Form] = {}
        for form in sorted(scores, key=lambda form: -scores[form]):
            by_mean.setdefault(form.curves, form)
        return list(by_mean.values())

    attempt(plainest, budget)
    reserve = min(RETRIED_MEANS * (len(plainest) - 1), budget // 4)
    attempt([replace(leaders()[0], curves=(None,) * len(data.inputs))], budget)
    linear = max(scores.keys() & plainest, key=lambda form: (scores[form], -plainest.index(form)))
    current = linear
    for place in _most_curved_first(data.x, linear.likelihood.linked):
        variants = _variants(current, place, len(data))
        attempt(variants, budget - reserve)
        current = max([current, *variants], key=lambda form: scores.get(form, -np.inf))
    # A likelihood that hid a straight line's misfit may not be the best for the right curve.
    for leader in leaders()[:RETRIED_MEANS]:
        attempt((replace(leader, likelihood=form.likelihood) for form in plainest), budget)
    return [form for form in leaders() if np.isfinite(scores[form])]


def _variants(form: Form, place: int, rows: int) -> list[Form]:
    """`form` without one input, and with each curve in it for which there are enough rows."""
    affordable = rows // ROWS_PER_BINARY_PARAMETER if form.outcome.kind == "binary" else rows - 1
    before, after = form.curves[:place], form.curves[place + 1 :]
    spent = 1 + sum(curve.parameters for curve in before + after if curve)
    curves = [c for c in other_curves(form.axes[place]) if spent + c.parameters <= affordable]
    return [replace(form, curves=(*before, curve, *after)) for curve in (None, *curves)]


def _most_curved_first(x: Floats, y: Floats) -> Sequence[int]:
    """Inputs by how well a cubic in their ranks explains what a plane leaves over."""
    scaled = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    left_over = _residuals(np.column_stack([np.ones(len(x)), scaled]), y)
    ranks = [np.searchsorted(np.sort(values), values) / len(x) for values in x.T]
    misfits = [np.square(_residuals(np.vander(rank, 4), left_over)).sum() for rank in ranks]
    return [int(place) for place in np.argsort(misfits, kind="stable")]


def _residuals(design: Floats, y: Floats) -> Floats:
    return np.asarray(y - design @ np.linalg.lstsq(design, y)[0])
