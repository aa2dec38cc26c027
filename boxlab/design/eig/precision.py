"""Averages independent replicates of an EIG estimate until it is precise, unless it is biased."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import InputError, warn


@dataclass(frozen=True)
class InformationGain:
    """Expected information gain in nats, with its standard error, for each design.

    Where a value cannot be known, its row of `bounds` has a lower and an upper one, and is not NaN.
    """

    value: Floats
    stderr: Floats
    bounds: Floats | None = None

    def bounds_of(self, place: int) -> tuple[float, float] | None:
        if self.bounds is None or np.isnan(self.bounds[place, 0]):
            return None
        return float(self.bounds[place, 0]), float(self.bounds[place, 1])


@dataclass(frozen=True)
class Evaluation:
    """What a plan is expected to teach. Each `sd` is a latent's, by name, and shaped as it is."""

    eig: float
    stderr: float
    bounds: tuple[float, float] | None = None  # only where `eig` cannot be known
    sd: Mapping[str, Floats] = field(default_factory=dict)  # the posterior's, on average
    sd_stderr: Mapping[str, Floats] = field(default_factory=dict)
    sd_now: Mapping[str, Floats] = field(default_factory=dict)


def allowed_error(value: Any) -> Any:
    """In nats: how far from the truth a figure may be."""
    return 0.02 + 0.01 * abs(value)


def enough_error(value: Any) -> Any:
    """The standard error that keeps a figure within `allowed_error`."""
    return allowed_error(value) / 3.5


def usual_error(value: Any) -> Any:
    """The standard error to aim for."""
    return 0.002 + 0.002 * np.abs(value)


def is_biased(rows: Floats, tolerance: float | None = None) -> NDArray[np.bool_]:
    """Whether the particles cannot resolve these rows' designs."""
    return np.asarray(
        np.abs(rows[:, 2]) > np.maximum(allowed_error(rows[:, 0]) / 2, tolerance or 0)
    )


def converge(
    estimate: Callable[[NDArray[np.intp], int], Floats],
    resolve: Callable[[int], tuple[float, Evaluation]],
    size: int,
    replicates: Iterable[int],
    at_least: int = 1,
    tolerance: float | None = None,
    settled: Floats | None = None,
) -> InformationGain:
    """Each design gets further replicates until its standard error is small, or they run out.

    `estimate(designs, replicate)` gives rows of value, standard error, likely bias and undefined
    weight. Where that bias is large, `resolve(design)` gives the undefined weight and the figure.
    `tolerance` is the standard error to aim for. A row of value and error in `settled` stands,
    unless it is NaN.
    """
    rows, (scatter, variance), bounds = (
        np.zeros((size, 4)),
        np.zeros((2, size)),
        np.full((size, 2), np.nan),
    )
    value, stderr, bias, undefined = rows.T
    pending = np.arange(size)
    if settled is not None:
        rows[:, :2], pending = np.nan_to_num(settled), np.flatnonzero(np.isnan(settled[:, 0]))
    for done, replicate in enumerate(replicates, start=1):
        if not pending.size:
            break
        values, errors, biases, dropped = estimate(pending, replicate).T
        scatter[pending] += (values - value[pending]) ** 2 * (done - 1) / done
        for mean, new in (value, values), (variance, errors**2), (bias, biases):
            mean[pending] += (new - mean[pending]) / done
        undefined[pending] = np.maximum(undefined[pending], dropped)
        # Whichever is larger: the scatter between replicates, or what each expects of itself.
        stderr[pending] = np.sqrt(np.maximum(scatter / max(1, done - 1), variance)[pending] / done)
        is_unresolved = is_biased(rows[pending], tolerance) & (undefined[pending] < 0.999)
        for place in pending[is_unresolved]:
            undefined[place], found = resolve(place)
            rows[place, :3], bounds[place] = (found.eig, found.stderr, 0), found.bounds or np.nan
        pending = pending[~is_unresolved]
        if done >= at_least:
            aim = tolerance or usual_error(value[pending])
            pending = pending[stderr[pending] > aim]
    check_defined(value, undefined)
    if has_bounds := not np.isnan(bounds).all():
        warn_of_bounds(bounds[np.isnan(bounds[:, 0]).argmin()])
    return InformationGain(
        np.maximum(value, 0.0), np.hypot(stderr, bias / 2), bounds if has_bounds else None
    )


def check_tolerance(tolerance: object) -> None:
    is_good = isinstance(tolerance, Real) and 0 < float(tolerance) < np.inf
    if tolerance is not None and not is_good:
        raise InputError(f"A tolerance is a standard error above 0, in nats, not {tolerance!r}.")


def is_loose(tolerance: float | None) -> bool:
    """Whether fewer particles will do. Their bias would spoil a tighter tolerance."""
    return tolerance is not None and tolerance >= 0.01


def stratified_mean(rows: Floats) -> Floats:
    """From estimates at ordered strata, on axis 1, to one row for each design.

    Differences between neighbouring strata give the standard error.
    """
    mean: Floats = rows.mean(axis=1)
    values = rows[..., 0]
    mean[:, 1] = np.sqrt(np.mean(np.diff(values, axis=1) ** 2, axis=1) / (2 * values.shape[1]))
    return mean


def combine(first: Floats, second: Floats, sign: float = 1.0) -> Floats:
    """The rows of `first + sign * second`, for independent estimates."""
    rows = np.maximum(first, second)
    rows[:, 0] = first[:, 0] + sign * second[:, 0]
    rows[:, 1] = np.hypot(first[:, 1], second[:, 1])
    rows[:, 2] = np.abs(first[:, 2]) + np.abs(second[:, 2])
    return rows


def warn_of_bounds(bounds: Iterable[float]) -> None:
    low, high = bounds
    where = f"between {low:.2f} and {high:.2f}" if high < np.inf else f"at least {low:.2f}"
    warn(f"An EIG could only be bounded: it is {where} nats. Closing that gap would take too long.")


def check_defined(value: Floats, undefined: Floats) -> None:
    is_lost = ~np.isfinite(value) | (undefined > 0.999)
    if is_lost.any():
        raise InputError(
            f"The model's outcome is undefined (NaN or infinite) at design {is_lost.argmax() + 1}."
        )
    if np.any(undefined > 1e-6):
        warn(
            f"The model's outcome is undefined (NaN or infinite) for up to {undefined.max():.2%} "
            "of the posterior, which EIG leaves out. Constrain the prior or the design space."
        )
