"""Fills gaps in inputs from the other inputs, never from the outcome.

An input's expected value given the others leaves a linear model's slopes unbiased, where its plain
mean would not.
"""

from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Column, Dataset, Floats

MOST_HELPERS = 4
_LEAST_T = 2.5  # for another input to help


def is_labelled(column: Column) -> bool:
    """Whether its codes only name levels. Two levels are handled as the numbers 0 and 1."""
    return column.kind == "category" and (len(column.levels) != 2 or column.role == "group")


@dataclass(frozen=True, eq=False)
class Imputation:
    """`usual + sum(slope * (x[place] - centre))`, kept from `low` to `high`."""

    usual: float
    helpers: tuple[tuple[int, float, float], ...]  # place, slope, centre
    low: float
    high: float
    residuals: Floats

    @classmethod
    def of(cls, data: Dataset, place: int) -> "Imputation":
        """By forward selection among the inputs that have no gaps."""
        x = data.x[~np.isnan(data.x[:, place])]
        if not len(x):
            return cls(0.0, (), 0.0, 0.0, np.zeros(1))
        target, centred = x[:, place], x - x.mean(axis=0)
        is_number = np.array([not is_labelled(column) for column in data.inputs])
        usable = is_number & is_number[place] & np.isfinite(data.x).all(axis=0)
        usable &= (np.ptp(x, axis=0) > 0) & (np.arange(len(usable)) != place)
        chosen, slopes, residuals = list[int](), np.zeros(0), centred[:, place]
        while usable.any() and len(chosen) < min(MOST_HELPERS, len(x) // 5):
            columns = centred[:, usable] / np.linalg.norm(centred[:, usable], axis=0)
            strengths = np.abs(residuals @ columns)
            if strengths.max() <= _LEAST_T * residuals.std() + 1e-9 * target.std():
                break
            chosen.append(int(np.flatnonzero(usable)[strengths.argmax()]))
            usable[chosen[-1]] = False
            scales = centred[:, chosen].std(axis=0)
            slopes = np.linalg.lstsq(centred[:, chosen] / scales, centred[:, place])[0] / scales
            residuals = centred[:, place] - centred[:, chosen] @ slopes
        helpers = tuple(
            (other, _short(slope), _short(x[:, other].mean()))
            for other, slope in zip(chosen, slopes, strict=True)
        )
        ends = float(target.min()), float(target.max())
        return cls(_short(target.mean()), helpers, *ends, residuals)

    def at(self, x: Floats, rng: np.random.Generator | None = None) -> Floats:
        """For each row of inputs. With `rng`, a value that it might have had."""
        values = np.full(len(x), self.usual)
        for place, slope, centre in self.helpers:
            values += slope * np.nan_to_num(x[:, place] - centre)
        if rng is not None:
            values += rng.choice(self.residuals, len(x))
        return np.asarray(np.clip(values, self.low, self.high))


def _short(value: float) -> float:
    return float(f"{value:.9g}")
