"""Under noise: each experiment is the one with the most EIG about form and constants."""

import numpy as np
from scipy.stats import qmc

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .lab import Steps, values
from .posterior.average import Formulas
from .posterior.bases import Bases
from .posterior.fits import Fit, Table
from .posterior.search import Search
from .posterior.writing import formula_of
from .region import chances_at, moved, sample, within
from .strategy import APPROXIMATION, UNSETTLED, Strategy

_OPENING = 0.3  # of the experiments, which are spread evenly
_SHARE, _SECOND_SHARE = 0.5, 0.25  # of the work: between experiments, and after a failed test
_GROWTH = 1.08  # of the table, between searches
_PATIENCE, _LAST_PATIENCE = 3, 30
_RIVALS, _CONTENDERS = 40, (15, 4)  # that a design weighs, and that it takes seriously in turn
_CANDIDATES, _SHORTLIST = 600, 24
_SPREAD = 0.8  # of the logarithms of inputs that have no range
_REACH = 1.5  # that is added to it by the end, once a form fits
_SHOWN = 10
_SURE = 0.025  # the posterior sd of log |y| that a found law may have, nearly everywhere


class NoisyStrategy(Strategy):
    def _from(self, base: Floats) -> Steps[None]:
        lab, self._base = self.lab, base
        yield from self._opening(max(lab.size + 2, int(_OPENING * lab.budget)))
        lab.note("opening", valid=len(lab.data[1]))
        self._region = self._points(400, _SPREAD, is_even=True)
        self._bases = Bases(self._region, lab.has_odd_exponents)
        self._search = search = Search(self._table(), self.rng, self.effort)
        searches = min(lab.left, np.log(lab.budget / len(lab.y)) / np.log(_GROWTH)) + 1
        searched, gains, rivals = 0, [], list[Fit]()
        while lab.left:
            table = self._table()
            if table.count >= _GROWTH * searched:
                search.observe(table, self.effort)
                search.run(self.effort.part(_SHARE / searches), _PATIENCE)
                searched, rivals = table.count, search.ranked()[:_RIVALS]
            else:
                rivals = [table.settle(fit.tree.copy(), self.effort) for fit in rivals]
                rivals.sort(key=lambda fit: -fit.score)
            point, gain = self._most_informative(rivals, table)
            gains.append(round(gain, 2))
            yield from lab.measure(point)
        lab.note("design", gains=gains)
        search.observe(self._table(), self.effort)
        self._conclude()

    def _opening(self, count: int) -> Steps[None]:
        lab = self.lab
        if lab.is_bounded and count > len(lab.y):
            cube = qmc.LatinHypercube(lab.size, seed=lab.rng)
            shares = min((cube.random(count - len(lab.y)) for _ in range(50)), key=qmc.discrepancy)
            for point in within(lab, _outwards(shares)):
                yield from lab.measure(lab.allowed(point))
        spread = np.full(lab.size, _SPREAD)
        yield from sample(lab, self._base, spread, count - len(lab.data[1]), lab.budget // 4)

    def _points(self, count: int, spread: float, is_even: bool = False) -> Floats:
        """Within the ranges, and unless `is_even` more often near their ends. Else by `spread`."""
        lab = self.lab
        if lab.is_bounded:
            shares = lab.rng.random((count, lab.size))
            return lab.allowed(within(lab, shares if is_even else _outwards(shares)))
        steps = spread * lab.rng.standard_normal((count, lab.size))
        return moved(lab, self._base, steps)

    def _table(self) -> Table:
        lab = self.lab
        is_whole = lab.is_bounded and np.isfinite(lab.y).all() and not lab.spans_zero.any()
        return Table(self._bases, *lab.data, lab.noise, self._points(60, 0) if is_whole else None)

    def _most_informative(self, fits: list[Fit], table: Table) -> tuple[Floats, float]:
        """A search sees few of the forms that could be true, so it doubts its leader too little.

        The design therefore flattens the weights, until the first rivals all count.
        """
        lab = self.lab
        temperature = max((fits[0].score - fits[: _CONTENDERS[len(lab.y) % 2]][-1].score) / 2, 1)
        formulas = Formulas(fits, table, temperature)
        reach = _REACH * table.is_met_by(fits[0]) * len(lab.y) / lab.budget
        points = self._points(_CANDIDATES, _SPREAD + reach)
        # Beside a zero the outcome is very precise, but only a form that is already right fits it.
        is_ordinary = table.is_ordinary(fits[0].tree, points)
        chances = chances_at(lab, points) ** 2 * np.where(is_ordinary, 1, 0.01)
        bounds = np.log1p((formulas.spreads(points) / fits[0].scale) ** 2)  # for a normal outcome
        best = np.argsort(-bounds * chances)[:_SHORTLIST]
        gains = formulas.gains(points[best], self.rng)
        self.effort.spend(500 * len(fits))
        place = np.argmax(gains * chances[best])
        return points[best[place]], max(float(gains[place]), 0.0)

    def _conclude(self) -> None:
        """Tests the likeliest form. One that fails sends the search on, with all its patience."""
        search, table, refuted = self._search, self._search.table, list[Fit]()
        search.run(self.effort, _LAST_PATIENCE)
        while (fits := search.distinct(_SHOWN, refuted)) and table.is_met_by(fits[0]):
            law = formula_of(fits[0], table)
            if not self._has_its_zeros(law):
                break
            self.answer, self.sources[law] = law, "search"
            if self.verdict(law) != "different" or self.tests[law]["structure"] == "equivalent":
                formulas = Formulas(fits, table)
                for fit, probability in zip(fits, formulas.weights.tolist(), strict=True):
                    self.sources[rival := formula_of(fit, table)] = "search"
                    self.probabilities[rival] = self.probabilities.get(rival, 0) + probability
                self.warning = self._warning(law, formulas, bool(refuted))
                return
            refuted.append(fits[0])
            search.run(self.effort.part(_SECOND_SHARE), 10 * _LAST_PATIENCE)
        self.answer = formula_of(refuted[0] if refuted else search.approximation(), table)
        self.sources[self.answer] = APPROXIMATION

    def _has_its_zeros(self, law: Expression) -> bool:
        """The fits leave out outcomes of 0, which have no logarithm."""
        x, y = self.lab.data
        return bool((np.abs(values(law, x[y == 0])) <= 1e-9 * np.abs(y[y != 0]).min()).all())

    def _warning(self, law: Expression, formulas: Formulas, has_refuted: bool) -> str:
        verdict = self.tests[law].get("verdict")
        if verdict == "equivalent":
            return ""
        if verdict == "different":
            return f"{UNSETTLED}: a test passed the answer's form, but not its constants."
        if has_refuted:
            return f"{UNSETTLED}: a formula that is likelier than the answer failed its test."
        region = self._region[chances_at(self.lab, self._region) > 0.5]
        spread = np.quantile(formulas.spreads(region), 0.95) if len(region) else 0
        if spread <= _SURE:
            return ""
        return (
            f"{UNSETTLED}: formulas that fit them differ elsewhere by {100 * spread:.2g}% or more."
        )


def _outwards(shares: Floats) -> Floats:
    """Chebyshev's spacing, which keeps a fit as sure near the ends of a range as within it."""
    return np.asarray(np.sin(np.pi * shares / 2) ** 2)
