"""A law as a product of simple factors: log |y| is then a sparse sum of their logarithms."""

from fractions import Fraction

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import apply

from .constants import exponent_near, monomial, snapped, times, total
from .effort import Effort
from .lab import values
from .lattices import cost_of, directions, monomials
from .relations import sparse_relation
from .views import View, parsed
from .writing import Factors, assembled

_EXP = "exp(x0)"
_EITHER_WAY = ("1 + x0", "1 - x0", "log(x0)")  # the same, but for a monomial, if x0 is inverted
# Functions of a monomial, and how unusual each is.
_FACTORS = {
    **{
        f"1 {sign} {k}x0": r for sign in "+-" for k, r in {"": 0, "2*": 2, "3*": 3, "4*": 3}.items()
    },
    **{
        f"{name}({k}x0)": rarity
        for name in ("sin", "cos")
        for k, rarity in {"": 1, "1/2*": 2, "2*": 3, "pi*": 2.5, "2*pi*": 2.5}.items()
    },
    _EXP: 1,
    "1 - exp(-x0)": 2,
    "1 + exp(-x0)": 3,
    "log(x0)": 1.5,
    "log(1 + x0)": 2,
    "tanh(x0)": 3,
    "atan(x0)": 3,
}


def factorised(
    view: View, table: Floats, x: Floats, y: Floats, effort: Effort
) -> Expression | None:
    """`table` holds the view's bases at the points `x`."""
    free = np.column_stack([np.log(np.abs(table)), np.ones(len(y))])
    if not (table.all() and y.all()) or len(y) < free.shape[1] + 6:
        return None
    is_large, half = view.cost < 3, directions(table.shape[1], 100)
    exponents, kinds = np.vstack([half, -half]), list(_FACTORS)
    costs = np.add.outer(list(_FACTORS.values()), cost_of(exponents))
    costs[np.isin(kinds, _EITHER_WAY), len(half) :] = np.inf
    chosen = np.sort(
        np.argsort(costs, None, "stable")[: min(350 * len(free.T), 900) if is_large else 250]
    )
    chosen = chosen[np.isfinite(costs.flat[chosen])]
    which, rows = np.divmod(chosen, len(exponents))
    terms, logs = monomials(table, exponents), [np.log(np.abs(y))[:, None]]
    effort.spend(3000 + 0.06 * len(y) * len(chosen))
    for place, kind in enumerate(kinds):
        part = terms[:, rows[which == place]]
        sizes = np.abs(values(parsed(kind), part.reshape(-1, 1))).reshape(part.shape)
        logs.append(part if kind == _EXP else np.log(sizes))
    columns = np.hstack(logs)
    columns[:, ~(np.abs(columns) < 1e9).all(axis=0)] = 0

    # What a power law explains is taken out of every column.
    rest = np.linalg.svd(free)[0][:, free.shape[1] :].T @ columns
    sizes = np.mean(rest**2, axis=0)
    priors = np.where(sizes > 1e-16, np.exp(-np.append(-3, costs.flat[chosen])) / sizes, 0)
    relation = sparse_relation(rest[:, :1], rest[:, 1:], priors, 54 if is_large else 32, effort)
    if relation is None:
        return None
    is_right, error = relation.columns > 0, max(10 * relation.tolerance, 1e-9)
    used = relation.columns[is_right]
    slopes = -relation.weights[is_right] / relation.weights[~is_right]
    trend = np.linalg.lstsq(free, columns[:, 0] - columns[:, used] @ slopes)[0].tolist()
    bases, rates = list(map(parsed, view.bases)), []
    factors: Factors = [(base, exponent_near(trend[k], error)) for k, base in enumerate(bases)]
    for column, slope in zip(used - 1, slopes.tolist(), strict=True):
        kind, term = kinds[which[column]], monomial(bases, exponents[rows[column]])
        if kind == _EXP:
            rates.append(times(snapped(slope, error), term))
        else:
            factors.append((parsed(kind).substitute({"x0": term}), exponent_near(slope, error)))
    factors += [(apply("exp", total(rates)), Fraction(1))] if rates else []
    return assembled(factors, bases, x, y, relation.tolerance)
