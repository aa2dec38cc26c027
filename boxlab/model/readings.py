"""What a measurement may say beside plain numbers: that a reading is lost, or beyond a limit."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from boxlab.core.data import Column, Floats
from boxlab.core.reading import Exact, count_of, quote
from boxlab.data.cells import Bound, is_missing, read_bound
from boxlab.errors import InputError
from boxlab.model.censoring import Censored
from boxlab.model.distributions import log_density
from boxlab.model.joint import marginal_of
from boxlab.model.priors import unwrap
from boxlab.model.program import arguments_of
from boxlab.model.sites import outline

_ROUNDING = 1e-6  # by which a typed limit may differ from the model's


def parts_of(report: Any, columns: Sequence[Column]) -> list[Any]:
    """Its readings, with None for a lost one and a `Bound` for a censored one.

    There are none if it does not have a part for each column, as words may not.
    """
    if hasattr(report, "keys") and all(column.name in report for column in columns):
        report = [report[column.name] for column in columns]
    elif isinstance(report, str) and len(columns) > 1:
        report = report.strip().strip("[]()").split(";" if ";" in report else ",")
    parts = _flat(report)
    found = list(map(_special, parts, columns)) if len(parts) == len(columns) else []
    for part in found or parts:
        is_text = isinstance(part, str) and not any(part in column.levels for column in columns)
        if is_text and re.search(r"(?<![-=\w])[<>≤≥]=?\s*[-+]?[\d.]", part):
            raise InputError(
                f"Cannot read the limit in {quote(part)}. Give a list with "
                f"{count_of(len(columns), 'reading')}, and write a censored one as '<0.5'."
            )
    return found


def is_special(part: Any) -> bool:
    return part is None or isinstance(part, Bound)


def _flat(value: Any) -> list[Any]:
    if hasattr(value, "__array__"):
        value = value.tolist() if np.ma.isMaskedArray(value) else np.asarray(value).tolist()
    return (
        [x for each in value for x in _flat(each)] if isinstance(value, list | tuple) else [value]
    )


def _special(part: Any, column: Column) -> Any:
    if part is None or (isinstance(part, float) and math.isnan(part)) or repr(part) == "<NA>":
        return None
    if not isinstance(part, str) or part in column.levels:
        return part
    return None if is_missing(part.strip(), among_numbers=True) else read_bound(part) or part


class Limits:
    """Where a model's outcomes are censored, and which of them must be read together."""

    def __init__(
        self, model: Callable[..., object], inputs: Sequence[Column], outcomes: Sequence[str]
    ) -> None:
        self._sites: list[str] = []  # of each reading
        self._joint: list[tuple[str, slice, int]] = []  # what cannot lose a part, and its size
        self.is_censored = False

        def survey(row: Array) -> Array:
            sites = {site["name"]: site for site in outline(model, arguments_of(inputs, row))}
            self._sites, self._joint, found = [], [], [jnp.empty((2, 0))]
            for name in outcomes:
                if (whole := sites.get(name, {}).get("fn")) is None:
                    continue
                base, size, start = unwrap(whole), math.prod(whole.shape()), len(self._sites)
                self._sites += [name] * size
                if base.event_shape and not marginal_of(base, log_density):
                    self._joint.append(
                        (name, slice(start, start + size), math.prod(base.event_shape))
                    )
                self.is_censored |= isinstance(base, Censored)
                ends = base.limits if isinstance(base, Censored) else (-jnp.inf, jnp.inf)
                found.append(jnp.stack([jnp.full(whole.shape(), end).ravel() for end in ends]))
            return jnp.hstack(found)

        self._at = jax.jit(survey)
        self._at.trace(np.zeros(len(inputs)))

    def at(self, inputs: Sequence[float], size: int) -> Floats:
        """The lower and the upper limit of each of `size` readings."""
        if not self.is_censored:
            return np.outer([-np.inf, np.inf], np.ones(size))
        return np.asarray(self._at(np.array(inputs, float)))

    def outcome(
        self, parts: Sequence[Any], numbers: Floats, columns: Sequence[Column], at: Sequence[float]
    ) -> Floats:
        """As the model's density takes it: NaN where lost, and the limit where censored.

        `numbers` has the values of the parts that are not special.
        """
        lost = np.array([part is None for part in parts])
        if lost.all():
            raise InputError("It has no reading at all.")
        for name, place, size in self._joint:
            events = lost[place].reshape(-1, size)
            if (events.any(axis=1) & ~events.all(axis=1)).any():
                raise InputError(
                    f"Some readings of {name!r} are lost, and its joint distribution has no exact "
                    "form for the rest, as a MultivariateNormal has. Give all of them, or none."
                )
        sites = self._sites if len(self._sites) == len(columns) else [c.name for c in columns]
        low, high = self.at(at, len(columns))
        return np.array(list(map(_value, parts, numbers, columns, sites, low, high)))


def _value(part: Any, value: float, column: Column, site: str, low: float, high: float) -> float:
    if part is None:
        return math.nan
    if isinstance(part, Bound):
        return _limit(part, column, site, low, high)
    for limit, sign in ((low, "<"), (high, ">")):
        if math.isclose(value, limit, rel_tol=1e-12):
            # Beside cells such as <1, a plain 1 was measured.
            is_exact = isinstance(part, Exact) and column.kind == "real"
            return limit + is_exact * (1 if sign == "<" else -1) * (1e-9 * abs(limit) or 1e-12)
        if value < limit if sign == "<" else value > limit:
            raise InputError(
                f"The model censors {column.name!r} at {limit:g}, so it cannot be {value:g}. "
                f"Write {sign}{limit:g} if it was censored, or else move the model's limit."
            )
    return value


def _limit(bound: Bound, column: Column, site: str, low: float, high: float) -> float:
    limit, side = (low, "lower") if bound.is_below else (high, "upper")
    if math.isinf(limit):
        number = "LIMIT" if bound.value is None else f"{bound.value:g}"
        ends = ["None" if math.isinf(end) else f"{end:g}" for end in (low, high)]
        pair = f"({number}, {ends[1]})" if bound.is_below else f"({ends[0]}, {number})"
        raise InputError(
            f"The model has no {side} limit for {column.name!r}, and leaving out a censored "
            f'reading would bias the fit. Declare limits = {{"{site}": {pair}}}.'
            + " If it marks a gap, leave it empty."
            * (bound.value is None)
        )
    if bound.value is None or math.isclose(bound.value, limit, rel_tol=_ROUNDING):
        return limit
    if column.kind != "real" and bound.is_strict and bound.value == limit + 2 * bound.is_below - 1:
        return limit  # of counts, <6 is ≤5
    raise InputError(
        f"The model's {side} limit for {column.name!r} is {limit:g}, not {bound.value:g}. If it "
        "differs between rows, make it a design variable, and name that in `limits`."
    )
