"""The rows at which a regression is evaluated: those that it is fitted to, or new ones."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Dataset, Floats
from boxlab.data.gaps import Imputation
from boxlab.discovery.regression.expressions import Input
from boxlab.discovery.values import encode

FAR = 1e30  # the distance to a neighbour that does not exist


class Rows:
    def __init__(self, data: Dataset) -> None:
        self.data, self.x = data, data.x
        self.y = encode(data.outcomes[0], data.y[:, 0])
        self.distance = np.zeros(len(data))  # in time, from the rows whose neighbours these are
        self.compiled: dict[int, Any] = {}
        self._fitted, self._imputations = self, dict[int, Imputation]()

    def __len__(self) -> int:
        return len(self.x)

    def at(self, x: Floats) -> "Rows":
        rows = Rows(self.data)
        rows.x, rows._fitted, rows._imputations = x, self._fitted, self._imputations
        return rows

    def imputation(self, place: int) -> Imputation:
        if place not in self._imputations:
            self._imputations[place] = Imputation.of(self.data, place)
        return self._imputations[place]

    def read(self, given: Input) -> Floats:
        if given.reading in ("outcome", "distance"):
            return self.y if given.reading == "outcome" else self.distance
        values = self.x[:, given.place]
        if given.reading == "code":
            labels = np.array(given.labels)
            places = np.searchsorted(labels, values).clip(max=len(labels) - 1)
            return np.where(labels[places] == values, places, len(labels)).astype(float)
        gaps = np.isnan(values)
        if given.reading == "gap":
            return 1.0 * gaps
        return (
            np.where(gaps, self.imputation(given.place).at(self.x), values)
            if gaps.any()
            else values
        )

    @cached_property
    def previous(self) -> "Rows":
        """For each row, the last fitted row of its series that is earlier."""
        return self._neighbours(later=False)

    @cached_property
    def next(self) -> "Rows":
        return self._neighbours(later=True)

    def _neighbours(self, later: bool) -> "Rows":
        fitted, time = self.data.x, time_place(self.data)
        assert time is not None
        both = np.vstack([fitted, self.x])
        series = series_of(self.data, both)
        moments = np.unique(both[:, time], return_inverse=True)[1]
        keys = series * len(both) + moments
        order = np.argsort(keys[: len(fitted)])
        places = np.searchsorted(keys[order], keys[len(fitted) :], "right" if later else "left")
        places -= not later
        found = order[places.clip(0, len(fitted) - 1)]
        exists = (places >= 0) & (places < len(fitted)) & (series[found] == series[len(fitted) :])
        rows = self.at(fitted[found])
        rows.y = self._fitted.y[found]
        rows.distance = np.where(exists, abs(fitted[found, time] - self.x[:, time]), FAR)
        return rows


def time_place(data: Dataset) -> int | None:
    return next((place for place, each in enumerate(data.inputs) if each.role == "time"), None)


def group_places(data: Dataset) -> list[int]:
    return [place for place, each in enumerate(data.inputs) if each.role == "group"]


def series_of(data: Dataset, x: Floats) -> NDArray[np.intp]:
    """A number for each row, which those in the same groups share."""
    labels = np.c_[np.zeros(len(x)), np.nan_to_num(x[:, group_places(data)], nan=-1)]
    return np.unique(labels, axis=0, return_inverse=True)[1].ravel()
