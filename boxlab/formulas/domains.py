"""The values that symbols may take, and random draws from them over many scales."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.errors import InputError, unknown_name

Values: TypeAlias = str | Sequence[float] | Set[float]
Domain: TypeAlias = str | Mapping[str, Values] | None
Columns: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Span:
    """An open interval, the whole numbers in a closed one, some choices, or the complex plane."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False
    choices: tuple[float, ...] = ()
    is_complex: bool = False

    def assumptions(self) -> dict[str, bool]:
        """What SymPy may take for granted."""
        if self.is_complex:
            return {"complex": True}
        closed = self.whole or bool(self.choices)
        facts = {
            "real": True,
            "integer": self.whole,
            "positive": self.low > 0 or (self.low == 0 and not closed),
            "negative": self.high < 0 or (self.high == 0 and not closed),
        }
        return {fact: True for fact, holds in facts.items() if holds}

    def draw(self, rng: np.random.Generator, sizes: NDArray[Any]) -> NDArray[Any]:
        """One value for each of `sizes`, of that magnitude if the span has one."""
        count = len(sizes)
        if self.choices:
            return rng.choice(self.choices, count)
        if self.is_complex:
            return np.asarray(sizes * np.exp(2j * np.pi * rng.random(count)))
        low, high = self.low, self.high
        if self.whole:
            steps = np.floor(np.minimum(np.maximum(sizes, 1 / sizes), 1e6 * rng.random(count) + 9))
            sizes, low, high = steps + rng.integers(-1, 3, count), low - 0.5, high + 0.5
        signed = sizes * rng.choice([-1, 1], count) if low < 0 else sizes
        if math.isfinite(high - low):
            share = np.where(rng.random(count) < 0.5, rng.random(count), 1 / (1 + sizes))
            other = low + (high - low) * share
            if low > 0:
                other = np.where(rng.random(count) < 0.5, other, low * (high / low) ** share)
        elif math.isfinite(low):
            other = low + sizes * (abs(low) or 1) ** (not self.whole)
        else:
            other = high - sizes * (abs(high) or 1) ** (not self.whole)
        typical = rng.random(count) < (0.5 if math.isfinite(high - low) else 1)
        values = np.where(typical & (low < signed) & (signed < high), signed, other)
        if self.whole:
            return np.asarray(np.clip(np.round(values), self.low, self.high) + 0.0)
        return np.where((low < values) & (values < high), values, np.nan)


_NAMED = {
    "positive": Span(0),
    "negative": Span(high=0),
    "real": Span(),
    "integer": Span(whole=True),
    "natural": Span(1, whole=True),
    "complex": Span(is_complex=True),
}


def read_domain(domain: Domain, symbols: Sequence[str]) -> dict[str, Span]:
    if domain is None or isinstance(domain, str):
        return dict.fromkeys(symbols, _span("every symbol", domain or "positive"))
    if not isinstance(domain, Mapping):
        raise InputError("A domain is a word such as 'real', or a mapping from symbols to values.")
    spans = {str(name): _span(str(name), values) for name, values in domain.items()}
    return {name: spans.get(name, _NAMED["positive"]) for name in symbols}


def _span(name: str, values: Any) -> Span:
    if isinstance(values, str):
        if values not in _NAMED:
            raise unknown_name("domain", values, _NAMED)
        return _NAMED[values]
    try:
        if isinstance(values, range) and values.step == 1 and values:
            return Span(values[0], values[-1], whole=True)
        if isinstance(values, Set) or (isinstance(values, range) and len(values) <= 10**6):
            choices = tuple(sorted(map(float, values)))
            if choices and all(map(math.isfinite, choices)):
                return Span(choices[0], choices[-1], choices=choices)
        else:
            low, high = (
                end if value is None else float(value)
                for value, end in zip(values, (-math.inf, math.inf), strict=True)
            )
            if low < high:
                return Span(low, high)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"The domain of {name} must be (low, high) with low < high, a range, a set of numbers, "
        f"or one of {', '.join(_NAMED)}; it is {values!r}."
    )


def draw(
    spans: Mapping[str, Span], landmarks: NDArray[Any], rng: np.random.Generator, count: int
) -> Columns:
    """Points from ordinary to extreme, in that order. A value that left its span is NaN.

    `landmarks` are the formulas' constants. The widest draws reach past them, and some draws lie
    close to one, or to another symbol, since that is where formulas change their behaviour.
    """
    reach = min(300.0, 30 + 2 * np.abs(np.log10(landmarks)).sum())
    tiers = np.array([1, 1, 1, 0.3, 2, 3, 6, 12, 30, reach])[np.arange(count) * 10 // count]
    shape = (len(spans), count)
    # In half of the rows some symbols stay ordinary, so that the others stand out.
    stays = (rng.random(shape) < 0.6) & (rng.random(count) < 0.5)
    sizes = 10 ** (np.where(stays, np.minimum(tiers, 1), tiers) * rng.uniform(-1, 1, shape))

    marks = rng.choice(landmarks, shape) ** rng.choice([1, 1, -1, 0.5], shape)
    marks = np.where(rng.random(shape) < 0.3, rng.permuted(sizes, axis=0), marks)
    marks *= 1 + rng.choice([-1, 1], shape) * 10 ** rng.uniform(-7, -0.1, shape)
    sizes = np.where((tiers != 1) & (rng.random(shape) < 0.2), marks, sizes)
    with np.errstate(all="ignore"):
        return {name: spans[name].draw(rng, row) for name, row in zip(spans, sizes, strict=True)}
