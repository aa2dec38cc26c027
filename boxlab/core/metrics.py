"""How an answer is scored, and the best answer for each score. Lower is always better."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.reading import read_answer
from boxlab.errors import InputError


class Metric(ABC):
    """Answers and truths are flat vectors; `draws` and `truths` hold one in each row."""

    name: ClassVar[str]

    @abstractmethod
    def loss(self, answer: Floats, truths: Floats) -> Floats:
        """The answer's error against each truth."""

    def decide(self, draws: Floats) -> Floats:
        """The answer with the least expected loss."""
        return self.guess(draws)

    def guess(self, draws: Floats) -> Floats:
        """The mean, as an answer. Under the prior, this is the baseline that z is measured from."""
        return np.asarray(draws.mean(axis=0))

    def read(self, answer: object, size: int, names: Sequence[str] = ()) -> Floats:
        """The answer to a question whose truth has `size` numbers. Raises `InputError`."""
        return np.array(read_answer(answer, size, names))

    def answer_schema(self, size: int) -> tuple[dict[str, Any], int]:
        """The JSON schema of an answer's numbers, and how many there are."""
        return {"type": "number"}, size


@dataclass(frozen=True)
class SquaredError(Metric):
    """With `whole`, an answer's fraction is cut off."""

    name = "mean squared error"
    whole: bool = False

    def loss(self, answer: Floats, truths: Floats) -> Floats:
        answer = np.trunc(answer) if self.whole else answer
        return np.asarray(np.mean((answer - truths) ** 2, axis=-1))

    def guess(self, draws: Floats) -> Floats:
        return np.round(super().guess(draws)) if self.whole else super().guess(draws)


@dataclass(frozen=True)
class AbsoluteError(Metric):
    name = "mean absolute error"

    def loss(self, answer: Floats, truths: Floats) -> Floats:
        return np.asarray(np.mean(np.abs(answer - truths), axis=-1))

    def decide(self, draws: Floats) -> Floats:
        return np.asarray(np.median(draws, axis=0))


@dataclass(frozen=True)
class LogSquaredError(Metric):
    """For a positive quantity with rare spikes. A value under `floor` counts as `floor`."""

    name = "mean squared log error"
    floor: float

    def loss(self, answer: Floats, truths: Floats) -> Floats:
        return np.asarray(np.mean((self._log(answer) - self._log(truths)) ** 2, axis=-1))

    def guess(self, draws: Floats) -> Floats:
        return np.asarray(np.exp(self._log(draws).mean(axis=0)))

    def _log(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, self.floor))


@dataclass(frozen=True)
class ErrorRate(Metric):
    """For an outcome that is `low` or `high`. An answer counts as the nearer of the two."""

    name = "error rate"
    low: float = 0
    high: float = 1

    def loss(self, answer: Floats, truths: Floats) -> Floats:
        return np.asarray(np.mean(self._nearer(answer) != truths, axis=-1))

    def guess(self, draws: Floats) -> Floats:
        return self._nearer(super().guess(draws))

    def read(self, answer: object, size: int, names: Sequence[str] = ()) -> Floats:
        numbers = super().read(answer, size, names)
        if np.any((numbers < self.low) | (numbers > self.high)):
            raise InputError(f"The answer must be from {self.low:g} to {self.high:g}.")
        return numbers

    def answer_schema(self, size: int) -> tuple[dict[str, Any], int]:
        return {"type": "number", "enum": [self.low, self.high]}, size

    def _nearer(self, values: Floats) -> Floats:
        return np.where(values >= (self.low + self.high) / 2, self.high, self.low).astype(float)


@dataclass(frozen=True)
class MatchedSquaredError(Metric):
    """For points of `dim` coordinates in no order: the error under the best pairing."""

    name = "mean squared error, best pairing"
    dim: int

    def loss(self, answer: Floats, truths: Floats) -> Floats:
        return np.asarray(np.mean((answer - self._paired(answer, truths)) ** 2, axis=-1))

    def decide(self, draws: Floats) -> Floats:
        """As in k-means: pair each draw with the answer, average and repeat, from a few starts."""
        draws = draws[:: max(1, len(draws) // 1024)]
        answers = []
        for answer in draws[:: max(1, len(draws) // 4)]:
            for _ in range(8):
                answer = self._paired(answer, draws).mean(axis=0)
            answers.append(answer)
        return np.asarray(min(answers, key=lambda answer: self.loss(answer, draws).mean()))

    def _paired(self, answer: Floats, truths: Floats) -> Floats:
        from scipy.optimize import linear_sum_assignment  # it takes a second to load

        points = truths.reshape(len(truths), -1, self.dim)
        costs = np.sum((answer.reshape(-1, 1, self.dim) - points[:, None]) ** 2, axis=-1)
        orders = np.array([linear_sum_assignment(cost)[1] for cost in costs])
        return np.take_along_axis(points, orders[..., None], axis=1).reshape(truths.shape)


@dataclass(frozen=True)
class WrongIndex(Metric):
    """The answer is an index. The truth marks every right index with 1, since there can be ties."""

    name = "error rate"

    def loss(self, answer: Floats, truths: Floats) -> Floats:
        return 1 - truths[:, int(answer[0])]

    def guess(self, draws: Floats) -> Floats:
        return np.array([np.argmax(draws.mean(axis=0))], float)

    def read(self, answer: object, size: int, names: Sequence[str] = ()) -> Floats:
        index = super().read(answer, 1)
        if index[0] not in range(size):
            raise InputError(f"The answer must be a whole number from 0 to {size - 1}.")
        return index

    def answer_schema(self, size: int) -> tuple[dict[str, Any], int]:
        return {"type": "integer", "minimum": 0, "maximum": size - 1}, 1
