"""A smooth curve through each run's readings. It only guides the search; no evidence uses it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import eigh
from scipy.ndimage import gaussian_filter1d

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.noise import Noise

KNOTS = 130, 400  # at most: the first, or for a long run a quarter of its times, up to the second
_PENALTIES = np.geomspace(1e-9, 1e7, 49)


@dataclass(frozen=True, eq=False)
class Smooth:
    """For each run and state a spline, or None if the run has no reading of that state."""

    courses: Courses
    splines: list[list[BSpline | None]]
    freedom: float  # the effective number of all their coefficients

    @classmethod
    def of(cls, courses: Courses) -> "Smooth":
        """Later passes weigh by the noise, and are less stiff where the curve was seen to bend."""
        found, sd = None, np.ones(courses.values.shape)
        for _ in range(3):
            splines, freedom = [], 0.0
            for place, (run, own) in enumerate(zip(courses.runs, courses.by_run(sd), strict=True)):
                earlier = found.splines[place] if found else [None] * len(courses.states)
                columns = zip(run.values.T, own.T, earlier, strict=True)
                fits = [_spline(run.times, *each) for each in columns]
                splines.append([spline for spline, _ in fits])
                freedom += sum(size for _, size in fits)
            found = cls(courses, splines, freedom)
            sd = found.noise.sd(found.path)
        assert found is not None
        return found

    @cached_property
    def path(self) -> Floats:
        runs = enumerate(self.courses.runs)
        return np.concatenate([self.at(place, run.times) for place, run in runs])

    @cached_property
    def noise(self) -> Noise:
        return Noise.of(self.courses, self.path, self.freedom)

    def at(self, run: int, times: Floats, order: int = 0) -> Floats:
        """The curves or their derivatives. Beyond its readings a curve is flat."""
        found = np.full((len(times), len(self.courses.states)), np.nan)
        for column, spline in zip(found.T, self.splines[run], strict=True):
            if spline is not None:
                inside = times.clip(spline.t[0], spline.t[-1])
                column[:] = spline(inside, order) * (inside == times if order else 1)
        return found


def _spline(
    times: Floats, values: Floats, sd: Floats, earlier: BSpline | None
) -> tuple[BSpline | None, float]:
    """Cubic, with a penalty on the third derivative that is chosen by restricted likelihood."""
    is_read = ~np.isnan(values)
    times, values, sd = times[is_read], values[is_read], sd[is_read]
    distinct, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        level = len(distinct) and BSpline([times[0], times[0] + 1], [values.mean()], 0)
        return level or None, len(distinct)
    if len(distinct) < 5:
        means = np.bincount(places, values) / counts
        return BSpline(np.r_[distinct[0], distinct, distinct[-1]], means, 1), len(distinct)
    most = int(np.clip(len(distinct) // 4, *KNOTS))
    ranks = np.linspace(0, len(distinct) - 1, min(len(distinct) - 2, most))
    inner = np.interp(ranks, np.arange(len(distinct)), distinct)
    knots, middles = np.r_[[inner[0]] * 3, inner, [inner[-1]] * 3], (inner[1:] + inner[:-1]) / 2
    basis = BSpline(knots, np.eye(len(knots) - 4), 3)
    # Times are dense where things happen fast, so each interval's roughness is in its own unit.
    widths = gaussian_filter1d(np.diff(inner), 1.0, mode="nearest") ** 2
    roughness = basis(middles, 3) * widths[:, None]
    if earlier is not None:
        bends = (earlier(middles, 3) * widths) ** 2
        bends = gaussian_filter1d(bends, max(len(bends) / 40, 2), mode="nearest")
        roughness /= np.sqrt(bends + 1e-3 * bends.mean() + 1e-300)[:, None]
    design, y = basis(times) / sd[:, None], (values - values.mean()) / sd
    fit, penalty = design.T @ design, roughness.T @ roughness
    penalty *= fit.trace() / penalty.trace()
    ridge = 1e-12 * np.diag((fit + penalty).diagonal())
    shares, axes = eigh(fit, fit + penalty + ridge)
    shares, projections = shares.clip(1e-12, 1), axes.T @ (design.T @ y)
    totals = shares + np.outer(_PENALTIES, 1 - shares)
    squares = np.maximum(y @ y - (projections**2 / totals).sum(axis=1), 1e-11 * (y @ y) + 1e-300)
    energy = (len(y) - 3) * np.log(squares) + np.log(totals).sum(axis=1)
    best = totals[np.argmin(energy - (len(shares) - 3) * np.log(_PENALTIES))]
    return BSpline(knots, axes @ (projections / best) + values.mean(), 3), float(
        (shares / best).sum()
    )
