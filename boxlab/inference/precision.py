"""Averages independent replicates of an EIG estimate until it is precise, and reports doubts."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import InputError

# A standard error counts as small below this many nats, plus this share of the value.
_ABSOLUTE, _RELATIVE = 0.002, 0.002


class InferenceWarning(UserWarning):
    """An estimate that should not be taken at face value."""


@dataclass(frozen=True)
class InformationGain:
    """Expected information gain in nats, with its standard error, for each design."""

    value: Floats
    stderr: Floats


def converge(
    estimate: Callable[[NDArray[np.intp], int], Floats],
    size: int,
    replicates: Iterable[int],
    at_least: int = 1,
) -> InformationGain:
    """Each design gets further replicates until its standard error is small, or they run out.

    `estimate(designs, replicate)` gives rows of value, standard error, finite-sample correction
    and undefined weight.
    """
    results: list[list[Floats]] = [[] for _ in range(size)]
    value, stderr, correction, undefined = np.zeros((4, size))
    pending = np.arange(size)
    for done, replicate in enumerate(replicates, start=1):
        if not pending.size:
            break
        for row, result in zip(pending, estimate(pending, replicate), strict=True):
            results[row].append(result)
            values, errors, corrections, dropped = np.transpose(results[row])
            between = np.var(values, ddof=1) if done > 1 else 0.0
            value[row], correction[row] = values.mean(), corrections.mean()
            stderr[row] = np.sqrt(max(between, np.mean(errors**2)) / done)
            undefined[row] = dropped.max()
        if done >= at_least:
            pending = pending[stderr[pending] > _ABSOLUTE + _RELATIVE * value[pending]]
    _report_doubts(value, correction, undefined)
    return InformationGain(np.maximum(value, 0.0), stderr)


def _report_doubts(value: Floats, correction: Floats, undefined: Floats) -> None:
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
    if np.any(correction > 0.1):
        warn(
            "An experiment is too informative for the particles to resolve, so its EIG is a lower "
            "bound. Raise num_particles."
        )


def warn(message: str) -> None:
    warnings.warn(message, InferenceWarning, stacklevel=1)
