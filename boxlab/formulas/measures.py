"""How well predictions fit observations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from boxlab.errors import InputError


@dataclass(frozen=True)
class FitMeasures:
    """A measure is None where it is undefined or overflows, as R² is for constant observations."""

    r2: float | None
    mse: float | None
    nmse: float | None  # MSE over the observations' variance
    kendall_tau: float | None  # tau-b
    mape: float | None  # a fraction, over the observations that are not zero
    points: int
    failures: int  # points whose prediction is complex, infinite or undefined


def fit_measures(observed: ArrayLike, predicted: ArrayLike) -> FitMeasures:
    """Measures over all points, so that failing at the hard ones gains nothing.

    A failed prediction is charged the error of the observation farthest from its own, or the
    worst error of the others if that is larger. In tau, each pair that holds one is discordant.
    """
    from scipy.stats import kendalltau  # slow to import

    truth, guess = np.asarray(observed, float).ravel(), np.asarray(predicted, complex).ravel()
    if len(truth) != len(guess):
        raise InputError(f"There are {len(truth)} observations but {len(guess)} predictions.")
    if not np.isfinite(truth).all():
        raise InputError("Every observation must be a finite number.")
    good = np.isfinite(guess) & (guess.imag == 0)
    points, kept = len(truth), int(good.sum())
    if not kept:
        return FitMeasures(None, None, None, None, None, points, points)

    with np.errstate(all="ignore"):
        errors = np.abs(guess.real - truth)
        farthest = np.maximum(truth.max() - truth, truth - truth.min())
        errors = np.where(good, errors, np.maximum(farthest, errors[good].max()))
        unit = np.abs(truth).max()  # so that the squares of values like 1e-200 do not vanish
        nmse = np.mean((errors / unit) ** 2) / np.var(truth / unit)
        shares = errors[truth != 0] / np.abs(truth[truth != 0])
        tau = kendalltau(truth[good], guess.real[good]).statistic if kept > 1 else np.nan
        sound_pairs = kept * (kept - 1) / max(points * (points - 1), 1)
        return FitMeasures(
            r2=_finite(1 - nmse),
            mse=_finite(np.mean(errors**2)),
            nmse=_finite(nmse),
            kendall_tau=_finite(tau * sound_pairs - (1 - sound_pairs)),
            mape=_finite(shares.mean()) if len(shares) else None,
            points=points,
            failures=points - kept,
        )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
