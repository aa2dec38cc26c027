"""What a term's monomial is made of: the variables, their exponentials, sines and cosines."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression, parse

from ..constants import rounded
from ..lab import values

_NARROW = 25.0  # the largest ratio of a range's ends at which its exponentials are bases
_LOOSENESS = 1.7  # nats by which a counterfactual law's exponents are likelier to be odd


class Base(NamedTuple):
    """If it is a rate, it stands for the exponential of its formula."""

    formula: Expression
    variable: int
    rarity: float = 0.0
    is_rate: bool = False
    turn: float = 0.0  # of a sine or a cosine: the radians in a unit of its variable


def _bases_of(place: int, column: Floats) -> Iterator[Base]:
    def base(text: str, rarity: float, is_rate: bool = False, turn: float = 0.0) -> Base:
        return Base(parse(text.replace("x0", f"x{place}")), place, rarity, is_rate, turn)

    low, high, largest = column.min(), column.max(), np.abs(column).max()
    has_one_sign = low * high > 0
    if low < high and (not has_one_sign or largest < _NARROW * np.abs(column).min()):
        yield base("x0", 2.2, True)
        if has_one_sign:
            yield base("1/x0", 2.2, True)
        middle = rounded((low + high) / 2, 0.1 * (high - low) / largest)
        yield base(f"(x0 - {middle!r})**2" if has_one_sign else "x0**2", 3.5, True)
    if low < 0 < high:
        yield base("abs(x0)", 2.5)
    if largest > 0.3 and np.median(np.abs(column)) < 7 and (largest < 20 or low < 0.5):
        yield from (base(f"{name}(x0)", 2.5, turn=1) for name in ("sin", "cos"))
    if 20 <= largest <= 360:
        yield from (base(f"{name}(pi*x0/180)", 3.0, turn=np.pi / 180) for name in ("sin", "cos"))


class Bases:
    """Base 0 is the constant, and the variables follow. `region` has points that span the inputs.

    Each base's logarithm is centred there, and a rate's is scaled too, so priors know no units.
    """

    def __init__(self, region: Floats, has_odd_exponents: bool = False) -> None:
        self.size = region.shape[1]
        self.each = [Base(parse(f"x{place}"), place) for place in range(self.size)]
        self.each += [base for place, x in enumerate(region.T) for base in _bases_of(place, x)]
        self.is_rate = np.array([False, *(base.is_rate for base in self.each)])
        self.variables = np.array([0, *(base.variable for base in self.each)])
        self.is_variable = np.isin(np.arange(len(self.is_rate)), range(1, self.size + 1))
        rarities = [0, *(base.rarity for base in self.each)]
        looseness = self.is_variable * _LOOSENESS * has_odd_exponents
        self.traits = np.array([self.variables, rarities, self.is_rate, looseness], float)
        logs = self._logs(region)[0]
        self.centre = np.median(logs, axis=1)
        self.scale = np.where(self.is_rate, logs.std(axis=1), 1)
        self.offsets = np.where(self.is_rate, np.nan, self.centre)
        self._last: tuple[Floats, tuple[Floats, Floats]] | None = None

    def __len__(self) -> int:
        return len(self.centre)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """Logarithms and signs, shaped (bases, points)."""
        if self._last is None or self._last[0] is not x:  # rivals ask about the same points
            logs, signs = self._logs(x)
            logs = (logs - self.centre[:, None]) / self.scale[:, None]
            logs[0] = 1
            self._last = x, (logs, signs)
        return self._last[1]

    def _logs(self, x: Floats) -> tuple[Floats, Floats]:
        raw = np.array(
            [np.ones(len(x)), *x.T, *(values(b.formula, x) for b in self.each[self.size :])]
        )
        logs = np.where(self.is_rate[:, None], raw, np.log(np.abs(raw).clip(1e-100)))
        return np.ascontiguousarray(logs), np.where(self.is_rate[:, None] | (raw >= 0), 1.0, -1.0)
