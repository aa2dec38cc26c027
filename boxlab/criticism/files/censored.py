"""Finds the censoring in a PyMC model: declared by `pm.Censored`, or written out by hand."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.distributions.censored import CensoredRV
from pytensor.graph.traversal import ancestors

from boxlab.core.data import Floats
from boxlab.criticism.files.binding import evaluated
from boxlab.criticism.files.columns import Columns
from boxlab.criticism.files.sampling import at_draws, log_densities
from boxlab.errors import InputError
from boxlab.model.pymc.graphs import observed_values

_MOST_KINDS = 3  # of censored row: left, right and interval
_MOST_BOUNDS = 6  # columns that are tried as bounds
_TRIED_DRAWS = 8


def uncensored(model: Any, site: Any) -> tuple[Any, Floats, Floats]:
    """The variable before `pm.Censored` clips it, and each observed value's bounds."""
    y = np.atleast_1d(observed_values(model, site)).astype(float)
    inner, low, high = site, y, y
    is_censored = isinstance(site.owner.op, CensoredRV)
    if is_censored and set(model.basic_RVs).isdisjoint(ancestors(site.owner.inputs[1:])):
        inner, lower, upper = site.owner.inputs
        low = np.where(y <= evaluated(lower), -np.inf, y)
        high = np.where(y >= evaluated(upper), np.inf, y)
    return inner, low.reshape(len(y), -1), high.reshape(len(y), -1)


@dataclass(frozen=True, eq=False)
class UncensoredModel:
    """A model that observes only the exact rows, built again as if every row were exact."""

    model: Any
    site: Any
    exact: NDArray[np.bool_]
    kinds: Floats  # of each row: its value in the column that tells the exact rows

    def bounds(
        self, original: Any, parameters: Mapping[str, Floats], columns: Columns
    ) -> tuple[Floats, Floats, Floats] | None:
        """The bounds that give the original's likelihood, if any do, and each row's term."""
        few = {name: values[:_TRIED_DRAWS] for name, values in parameters.items()}
        terms, rest = log_densities(self.model, [self.site], few)[1:]
        target = log_densities(original, [], few)[-1] - rest - terms[:, self.exact].sum(axis=1)
        values = [columns[header].astype(float) for header in list(columns.used)]
        values = sorted(values, key=lambda column: -len(np.unique(column)))[:_MOST_BOUNDS]
        y = observed_values(self.model, self.site).astype(float)
        values.insert(0, y)  # it may be a column's logarithm
        is_discrete = self.site.dtype.startswith("int")
        values += [column - 1 for column in values if is_discrete]
        try:
            below = self._log_cdfs(values, few)
        except NotImplementedError:
            return None
        # Places in these lists stand for bounds. A true value is above its lower one.
        values += [np.full(len(self.exact), bound) for bound in (-np.inf, np.inf)]
        below += [np.full_like(terms, bound) for bound in (-np.inf, 0.0)]
        kinds = np.unique(self.kinds[~self.exact])
        groups = (
            [self.kinds == kind for kind in kinds] if len(kinds) <= _MOST_KINDS else [~self.exact]
        )
        options = [
            {
                (first, last): _log_mass(below[first][:, rows], below[last][:, rows]).sum(axis=1)
                for first, last in permutations(range(len(values)), 2)
                if (values[first][rows] < values[last][rows]).all()
            }
            for rows in groups
        ]
        for pairs in product(*options):
            # A constant may have been dropped from the potential.
            gap = target - sum(sums[pair] for sums, pair in zip(options, pairs, strict=True))
            if np.ptp(gap) < 1e-5 * np.ptp(target):
                low, high = y.copy(), y.copy()
                for rows, (first, last) in zip(groups, pairs, strict=True):
                    low[rows], high[rows] = values[first][rows], values[last][rows]
                return low + is_discrete * ~self.exact, high, self._terms(low, high, parameters)
        return None

    def _terms(self, low: Floats, high: Floats, parameters: Mapping[str, Floats]) -> Floats:
        lower, upper = self._log_cdfs(
            list(np.nan_to_num([low, high], posinf=0, neginf=0)), parameters
        )
        masses = _log_mass(
            np.where(np.isinf(low), -np.inf, lower), np.where(np.isinf(high), 0, upper)
        )
        return np.where(self.exact, log_densities(self.model, [self.site], parameters)[1], masses)

    def _log_cdfs(self, values: list[Floats], parameters: Mapping[str, Floats]) -> list[Floats]:
        outputs = [pm.logcdf(self.site, column, warn_rvs=False) for column in values]
        return at_draws(self.model, outputs, parameters)


def find_uncensored(
    model: Any, columns: Columns, rebuild: Callable[[Mapping[str, NDArray[Any]]], Any]
) -> UncensoredModel | None:
    """`rebuild` takes columns, by their headers, to use in place of the table's."""
    observed = {rv.name: observed_values(model, rv) for rv in model.observed_RVs}
    if any(values.shape[:1] == (columns.rows,) for values in observed.values()):
        return None
    for (name, seen), header in product(observed.items(), list(columns.used)):
        column = columns[header]
        for exact in _selections(column):
            if seen.shape != (exact.sum(),) or not exact.any():
                continue
            try:
                rebuilt = rebuild({header: np.where(exact, column, column[exact][0])})
            except InputError:
                continue
            site = next((rv for rv in rebuilt.observed_RVs if rv.name == name), None)
            whole = np.empty(0) if site is None else observed_values(rebuilt, site)
            if whole.shape == exact.shape and np.array_equal(whole[exact], seen):
                return UncensoredModel(rebuilt, site, exact, column)
    return None


def _selections(column: NDArray[Any]) -> Iterator[NDArray[np.bool_]]:
    """The exact rows may have a status, or else a value that is not at a limit."""
    levels = np.unique(column)
    yield from (column == level for level in levels if len(levels) <= _MOST_KINDS + 1)
    above, below = column > levels[0], column < levels[-1]
    yield from (above, below, above & below)


def _log_mass(log_lower: Floats, log_upper: Floats) -> Floats:
    return np.asarray(log_upper + np.log(-np.expm1(log_lower - log_upper)))
