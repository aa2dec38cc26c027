"""Checks of the shape of the noise, on leave-one-out residuals: one row at a time is well defined
there, whatever its leverage, and the reference tables are drawn from the same distributions.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from boxlab.core.data import Floats
from boxlab.criticism import charts
from boxlab.criticism.regression import DrawRegression
from boxlab.criticism.residuals import LeftOut, Residuals, Scores
from boxlab.criticism.significance import (
    Check,
    calibrated_tail,
    recalibrated,
    two_sided,
    upper_tail,
)

_COMPONENTS = 6


class Margins:
    """`rows` are those that could be left out. `inflation` is for their residuals' dependence."""

    def __init__(
        self,
        residuals: Residuals,
        left_out: LeftOut,
        rows: np.ndarray,
        regression: DrawRegression,
        inflation: float,
    ) -> None:
        self._residuals, self._left_out, self._rows = residuals, left_out, rows
        self._regression, self._inflation = regression, inflation
        self._name = f"'{residuals.name}'"
        self._tables = [
            scores if rows.all() else Scores(*(part[rows] for part in vars(scores).values()))
            for scores in (left_out.observed, left_out.reference, residuals.replicated)
        ]
        observed, reference, _ = self._tables
        self._quantiles = partial(charts.quantiles, observed.stretched[:, 0], reference.stretched)

    def checks(self, rng: np.random.Generator) -> Iterator[Check]:
        yield from self._dispersion()
        y = self._residuals.y
        kind = self._residuals.column.kind
        if kind == "count" or (kind == "real" and y.min() == 0 and (y == 0).sum() > 2):
            yield from self._zeros()
        yield from self._tails_and_skew()
        yield from self._uniformity(rng)

    def _measure(self, statistic: Callable[[Scores], Floats]) -> tuple[float, Floats, float]:
        """Its observed value, its reference values, and the free share of their variance."""
        observed, reference, replicated = map(statistic, self._tables)
        free = self._regression.free_share(replicated) + self._inflation - 1
        return float(observed[0]), reference, free

    def _check(self, name: str, p_value: float, statistic: float, fault: str, **rest: Any) -> Check:
        rest.setdefault("chart", self._quantiles)
        rest.setdefault("subject", f"the {name} of {self._name}")
        return Check(name, p_value, statistic, fault=fault, outcome=self._residuals.name, **rest)

    def _dispersion(self) -> Iterator[Check]:
        found, reference, free = self._measure(lambda s: np.sqrt(np.mean(s.normal**2, axis=0)))
        if free - (self._inflation - 1) < 0.5:  # the model has a parameter for it
            return
        observed, simulated = (float(np.mean(s.stretched**2)) for s in self._tables[:2])
        ratio = float(observed / max(simulated, 1e-9))
        is_over = found > np.median(reference)
        # A few outliers raise the variance, but leave the other residuals as they should be.
        bulk, usual = (np.minimum(np.abs(s.normal), 1.5).mean(axis=0) for s in self._tables[:2])
        is_general = abs(bulk[0] - usual.mean()) > 2.5 * usual.std()
        yield self._check(
            "dispersion",
            two_sided(found, reference, free),
            ratio,
            f"{self._name} is {'over' if is_over else 'under'}dispersed: its residuals have "
            f"{ratio:.2g} times the variance that the model allows.",
            yields_to=(() if is_general else ("tails",))
            + (("zeros",) if self._zeros_explain_more() else ()),
        )

    def _zeros(self) -> Iterator[Check]:
        found, reference, free = self._measure(lambda s: (s.values <= 0).sum(axis=0).astype(float))
        if found or reference.any():
            expected = float(reference.mean())
            yield self._check(
                "zeros",
                two_sided(found, reference, free, step=1.0),
                found - expected,
                f"{self._name} has too {'many' if found > expected else 'few'} zeros: "
                f"{found:.0f}, where the model expects {expected:.1f}.",
                chart=partial(charts.histogram, found, reference, "number of zeros"),
                yields_to=() if self._zeros_explain_more() else ("dispersion",),
            )

    def _zeros_explain_more(self) -> bool:
        """Whether extra zeros, or none at all, fit the residuals better than another variance."""
        is_zero = self._residuals.y == 0
        if not self._residuals.discrete or self._residuals.column.kind == "category":
            return bool(is_zero.any())
        if not is_zero.any():
            return bool((self._left_out.reference.values == 0).sum(axis=0).mean() > 10)
        rows = slice(None, None, len(is_zero) // 300 + 1)
        low, high = (
            ndtri(np.clip(edge[rows], 1e-12, 1 - 1e-12))
            for edge in (self._left_out.below, self._left_out.up_to)
        )
        shifts = np.linspace(-1, 3, 17)[:, None, None]

        def mass(scales: Floats) -> Floats:
            return np.asarray(ndtr((high - shifts) / scales) - ndtr((low - shifts) / scales))

        shares = np.linspace(0.02, 0.7, 10)[:, None]
        wider = mass(np.geomspace(0.5, 4, 10)[:, None])
        inflated = (1 - shares) * mass(np.ones(1)) + shares * is_zero[rows]
        best = [np.log(masses + 1e-6).sum(axis=-1).max() for masses in (wider, inflated)]
        return bool(best[1] > best[0])

    def _tails_and_skew(self) -> Iterator[Check]:
        moments = {id(s): _l_moment_ratios(s.stretched) for s in self._tables}
        skew, skews, free = self._measure(lambda s: moments[id(s)][0])
        weight, weights, weight_free = self._measure(lambda s: moments[id(s)][1])
        lean, excess = skew - float(skews.mean()), weight - float(weights.mean())
        # Skew lengthens one tail, and heavy tails look lopsided by chance.
        is_skew = abs(lean) > 1.7 * abs(excess)
        general = ("zeros",) if self._residuals.discrete else ()
        tails_yield = (("skew",) if is_skew else ()) + general
        yield self._check(
            "skew",
            two_sided(skew, skews, free),
            lean,
            f"The residuals of {self._name} are skewed to the {'right' if lean > 0 else 'left'}: "
            f"their L-skewness is {skew:.2f}, where the model expects {skews.mean():.2f}.",
            yields_to=(() if is_skew else ("tails",)) + general,
        )
        yield self._check(
            "tails",
            two_sided(weight, weights, weight_free),
            excess,
            f"The residuals of {self._name} have {'heavier' if excess > 0 else 'lighter'} tails "
            f"than the model allows: their L-kurtosis is {weight:.2f}, not {weights.mean():.2f}.",
            yields_to=tails_yield,
        )
        # Every row counts here, since an outlier is the very row that is hard to leave out.
        observed = self._left_out.observed.stretched
        found = float(np.log(_largest(observed))[0])
        reference = np.log(_largest(self._left_out.reference.stretched))
        worst = float(self._residuals.y[np.abs(observed).argmax()])
        yield self._check(
            "tails",
            calibrated_tail(found, reference, 1.0),
            float(np.exp(found)),
            f"{self._name} has outliers, or heavier tails than the model allows: the residual of "
            f"the value {worst:g} is {np.exp(found):.1f} times the typical one, where the largest "
            f"should be about {np.exp(np.median(reference)):.1f} times.",
            chart=partial(charts.quantiles, observed[:, 0], self._left_out.reference.stretched),
            yields_to=tails_yield,
        )

    def _uniformity(self, rng: np.random.Generator) -> Iterator[Check]:
        """Neyman's smooth test, on those of six components of the PIT that were not fitted."""
        observed, reference, replicated = self._tables
        if self._residuals.discrete:  # a random place within the tie is uniform
            pit = rng.uniform(self._left_out.below, self._left_out.up_to + 1e-12)[self._rows, None]
            uniform = rng.random(reference.normal.shape)
            free, turn = np.ones(_COMPONENTS), np.eye(_COMPONENTS)
        else:
            pit, uniform = ndtr(observed.normal), ndtr(reference.normal)
            loadings, _ = self._regression.split(_components(ndtr(replicated.normal)))
            absorbed, turn = np.linalg.eigh(loadings @ loadings.T)
            free = np.minimum(1 - absorbed + self._regression.chance, 1)
        turn, free = turn.T[free > 0.4], free[free > 0.4]
        if not len(free):
            return
        simulated = turn @ _components(uniform)
        centre = simulated.mean(axis=1)
        found = float((((turn @ _components(pit))[:, 0] - centre) ** 2 / free).sum())
        found /= self._inflation
        distances = ((simulated - centre[:, None]) ** 2).sum(axis=0)
        yield self._check(
            "loo_pit",
            recalibrated(float(chdtrc(len(free), found)), lambda: chdtrc(len(free), distances)),
            found,
            f"The leave-one-out predictions of {self._name} are not calibrated: the smooth test "
            f"of their PIT values gives {found:.1f}, where about {len(free)} is expected.",
            subject=f"the leave-one-out PIT values of {self._name}",
            chart=partial(charts.uniformity, pit[:, 0], uniform),
            yields_to=("dispersion", "zeros", "skew", "tails"),
        )


def size_checks(residuals: Residuals) -> Iterator[Check]:
    """A plain posterior predictive check, which is conservative but leaves no row out."""
    if residuals.two_valued:
        return
    observed, replicated = residuals.observed.stretched, residuals.replicated.stretched
    (found,), reference = (np.mean(scores**2, axis=0) + 1e-9 for scores in (observed, replicated))
    ratio = float(found / reference.mean())
    yield Check(
        "dispersion",
        upper_tail(float(np.log(found)), np.log(reference), least_scale=0.1),
        ratio,
        f"the size of the residuals of '{residuals.name}'",
        f"'{residuals.name}' is far from the model's predictions: its residuals have "
        f"{ratio:,.0f} times the variance that the model allows.",
        partial(charts.quantiles, observed[:, 0], replicated),
        residuals.name,
    )


def _l_moment_ratios(tables: Floats) -> Floats:
    """L-skewness and L-kurtosis, which one wild value sways less than it does the moments."""
    count = len(tables)
    below = np.arange(count)
    first = below / (count - 1)
    second = first * (below - 1) / (count - 2)
    third = second * (below - 2) / (count - 3)
    weights = [2 * first - 1, 6 * (second - first) + 1, 20 * third - 30 * second + 12 * first - 1]
    moments = np.sort(tables.T, axis=1) @ np.transpose(weights)
    return np.asarray(moments[:, 1:].T / np.maximum(moments[:, 0], 1e-9))


def _largest(tables: Floats) -> Floats:
    sizes = np.abs(tables) + 1e-9
    return np.asarray(sizes.max(axis=0) / np.maximum(np.minimum(sizes, 2.5).mean(axis=0), 0.1))


def _components(pit: Floats) -> Floats:
    """Sums of Legendre polynomials: uncorrelated, with variance 1, if the values are uniform."""
    centred = 2 * pit - 1
    before, current, sums = np.ones_like(centred), centred, []
    for k in range(1, _COMPONENTS + 1):
        sums.append(current.sum(axis=0) * np.sqrt((2 * k + 1) / len(pit)))
        before, current = current, ((2 * k + 1) * centred * current - k * before) / (k + 1)
    return np.array(sums)
