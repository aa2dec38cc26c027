"""Power laws, which least squares on logarithms finds without a search."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy

from boxlab.core.data import Floats

from .algebra import Formula, variable

DECADES = 3
_MOST_FACTORS = 8


def spans_decades(y: Floats) -> bool:
    """Whether its values have one sign, and the small ones are nothing to squared errors."""
    sizes = y * np.sign(y[0])
    return bool(sizes.min() > 0 and sizes.max() >= 10**DECADES * sizes.min())


def power_laws(x: Floats, y: Floats, exponentials: bool) -> Iterator[Formula]:
    """Products of ever more factors x**a, or exp(a*x), by forward selection."""
    terms: list[tuple[Formula, Floats]] = [
        (sympy.log(variable(index) * int(np.sign(column[0]))), np.log(np.abs(column)))
        for index, column in enumerate(x.T)
        if (column * np.sign(column[0]) > 0).all()
    ]
    powers = list(range(len(terms)))
    if exponentials:
        terms += [(variable(index), column) for index, column in enumerate(x.T)]
    logs = np.log(np.abs(y))

    def fit(chosen: Sequence[int]) -> tuple[float, Floats]:
        matrix = np.column_stack([np.ones(len(y)), *(terms[term][1] for term in chosen)])
        weights = np.linalg.lstsq(matrix, logs)[0]
        return float(np.sum((matrix @ weights - logs) ** 2)), weights

    # Among correlated inputs the first choices can be wrong, so all the powers are tried too.
    subsets, chosen = [powers] if 0 < len(powers) <= _MOST_FACTORS else [], list[int]()
    for _ in range(min(len(terms), _MOST_FACTORS, len(y) - 2)):
        longer = ([*chosen, term] for term in range(len(terms)) if term not in chosen)
        subsets.append(chosen := min(longer, key=lambda subset: fit(subset)[0]))
    for subset in subsets:
        intercept, *weights = map(sympy.Float, fit(subset)[1])
        factors = (sympy.exp(w * terms[term][0]) for w, term in zip(weights, subset, strict=True))
        yield sympy.Mul(int(np.sign(y[0])) * sympy.exp(intercept), *factors)
