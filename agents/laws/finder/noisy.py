"""The plan under noise: look for curvature, grow formulas, and then set them against each other."""

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .charts import plain_chart
from .growth import Growth
from .inquiry import Inquiry, contested
from .lab import Flags, Steps
from .region import moved, sample
from .screening import Screen

_RIVALS = 5


class NoisyInquiry(Inquiry):
    def _from(self, base: Floats) -> Steps[None]:
        lab, effort = self.lab, self.effort
        self.chart = chart = plain_chart(lab, Screen(base, {}))
        bent = yield from self._bent(base)
        lab.note("curvature", variables=np.flatnonzero(bent))
        spread = np.where(bent, 0.7, 0.9)
        yield from sample(lab, base, spread, lab.left, spare=lab.budget // 4)
        growth = Growth(lab, *chart.reduce(*lab.data), self.rng, bent)

        def leaders() -> list[Expression]:
            found = [chart.law(each.formula) for each in growth.best(_RIVALS, effort)]
            self.sources |= dict.fromkeys(found, "growth")
            return found

        for widening in (1.6, 2.4):
            next((s for s in growth.run(effort.part(0.25)) if s.is_simple), None)
            rivals = leaders()
            lab.note("growth", formulas=rivals)
            for turn in range(lab.left // 2 if widening < 2 else lab.left):
                # Each rival takes its turn, or else all the points would gather in one place.
                pair = rivals[:1] + rivals[1:][turn % _RIVALS :][:1]
                yield from lab.measure(
                    contested(lab, base, widening * spread, pair or [chart.factor])
                )
            growth.observe(*chart.reduce(*lab.data), effort)
        lab.note("disagreement")
        for settled in growth.run(effort):
            self.sources[law := chart.law(settled.formula)] = "growth"
            if settled.is_simple and not self.is_refuted(law):
                self.answer = law
                return
            if self.tests.get(law, {}).get("structure") == "equivalent":
                self.answer = law  # no other form can do better
                return
        untried = (law for law in leaders() if law not in self.tests)
        self.answer = next(untried, None)

    def _bent(self, base: Floats) -> Steps[Flags]:
        """The variables along which log |y| is not seen to be straight in log |x|."""
        lab = self.lab
        bent = np.ones(lab.size, bool)
        if not 2 < lab.size < lab.left / 6:
            return bent
        repeats = [lab.y[(lab.x == base).all(axis=1)][0]]
        for _ in range(2):
            repeats.append((yield from lab.measure(base)))
        for place in np.flatnonzero(~lab.spans_zero):
            runs, rises = [], []
            for step in (-1, 1) if lab.is_bounded else (-1.3, 1.3):
                point = moved(lab, base, step * (np.arange(lab.size) == place))
                runs.append(np.log(point[place] / base[place]))
                rises.append(np.log((yield from lab.measure(point)) / np.mean(repeats)))
            kink = rises[0] * runs[1] - rises[1] * runs[0]
            error = lab.noise * np.sqrt(np.sum(np.square(runs)) + np.ptp(runs) ** 2 / 3)
            bent[place] = not abs(kink) < 2.5 * error
        return bent
