"""Laws that nobody remembers: a known one, with constants and exponents drawn from a prior."""

from collections.abc import Collection

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression, evaluate
from boxlab.formulas.tree import apply, number, symbol
from boxlab.suites.laws.simulator import Table, joined

SCALE_SD, WEIGHT_SD, EXPONENT_SD = 0.7, 0.2, 0.15
_RESTARTS = 3
_STEP = 1e-5  # of a derivative, in prior standard deviations


class LawFamily:
    """The law times a scale, with a power on each of `powered` and a weight on each sum's end.

    The logarithms of the scale and of the weights are normal about 0, and the exponents about 1.
    A member is a vector of independent standard normals.
    """

    def __init__(self, law: Expression, powered: Collection[str]) -> None:
        self._slots: dict[Expression | None, str] = {}
        spreads: list[float] = []

        def slot(owner: Expression | None, spread: float) -> Expression:
            if owner not in self._slots:
                self._slots[owner] = f"parameter {len(spreads)}\n"  # no variable is named so
                spreads.append(spread)
            return symbol(self._slots[owner])

        def change(node: Expression) -> Expression:
            if node.op == "symbol" and node.value in powered:
                return apply("pow", node, slot(node, EXPONENT_SD))
            if node.op == "add" and node.symbols:
                *others, last = node.args
                return node.with_args(*others, apply("mul", slot(node, WEIGHT_SD), last))
            return node

        self._form = apply("mul", slot(None, SCALE_SD), law.map(change))
        self._spreads, self.size = np.array(spreads), len(spreads)
        self._is_exponent = np.array([bool(o and o.op == "symbol") for o in self._slots])

    def member(self, z: Floats) -> Expression:
        """With parameters of four digits."""
        values = [number(float(f"{value:.4g}")) for value in self._parameters(z)]
        return self._form.substitute(dict(zip(self._slots.values(), values, strict=True)))

    def values(self, z: Floats, table: Table) -> Floats:
        """Shaped (members, rows)."""
        columns = self._parameters(np.atleast_2d(z)).T[:, :, None]
        parameters = dict(zip(self._slots.values(), columns, strict=True))
        return evaluate(self._form, {**table, **parameters})

    def log_sizes(self, z: Floats, table: Table) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.abs(self.values(z, table))), np.float64)

    def slopes(self, z: Floats, table: Table) -> Floats:
        """Of log |y|, shaped (rows, parameters), and 0 where it has none."""
        steps = _STEP * np.eye(self.size)
        up, down = np.split(self.log_sizes(np.vstack([z + steps, z - steps]), table), 2)
        with np.errstate(invalid="ignore"):
            return _finite((up - down).T / (2 * _STEP), 0)

    def _parameters(self, z: Floats) -> Floats:
        shifts = z * self._spreads
        with np.errstate(over="ignore"):
            return np.asarray(np.where(self._is_exponent, 1 + shifts, np.exp(shifts)), np.float64)


class LawBelief:
    """A Laplace posterior over a family, under log-normal noise. It never sees the drawn member.

    It is exact for a power law, whose logarithm is linear in the parameters.
    """

    def __init__(self, family: LawFamily, noise: float) -> None:
        self._family, self._noise = family, noise
        # The posterior's precision is the triangle's transpose times the triangle.
        self._mode, self._triangle = np.zeros(family.size), np.eye(family.size)
        self._seen: list[Table] = []
        self._values: list[float] = []
        count = 32 + family.size
        half = np.linalg.qr(np.random.default_rng(0).standard_normal((count, family.size)))[0]
        self._normals = np.sqrt(count) * np.vstack([half, -half])  # of mean 0 and covariance I
        self.fits = True  # whether the mode explains the data

    def gain(self, table: Table) -> Floats:
        """Each row's expected information gain, in nats, as if log |y| were normal.

        Its variance is the smaller of two: by slopes, which overstate it beside a zero or a pole,
        and by draws, which overstate it where the posterior is curved.
        """
        root = np.linalg.inv(self._triangle).T
        by_slopes = np.sum((self._family.slopes(self._mode, table) @ root.T) ** 2, axis=1)
        drawn = self._family.log_sizes(self._mode + self._normals @ root, table)
        by_draws = np.ma.masked_invalid(drawn).var(axis=0).filled(0)
        return np.asarray(np.log1p(np.minimum(by_slopes, by_draws) / self._noise**2) / 2)

    def observe(self, row: Table, value: float) -> None:
        from scipy.optimize import least_squares  # slow to import

        if value == 0:
            return
        self._seen.append(row)
        self._values.append(value)
        table, family, seen = joined(*self._seen), self._family, np.array(self._values)

        def residuals(z: Floats) -> Floats:
            with np.errstate(all="ignore"):
                misses = _finite(np.log(family.values(z, table)[0] / seen), 10)
            return np.concatenate([misses / self._noise, z])

        def jacobian(z: Floats) -> Floats:
            return np.vstack([family.slopes(z, table) / self._noise, np.eye(family.size)])

        def rough(z: Floats) -> Floats:
            """Unlike the logarithm, it lets a prediction change its sign."""
            with np.errstate(all="ignore"):
                misses = _finite(np.arcsinh(family.values(z, table)[0] / seen - 1), 10)
            return np.concatenate([misses / max(self._noise, 0.01), z])

        fit = least_squares(residuals, self._mode, jacobian, max_nfev=30)
        plausible = len(seen) + 15  # twice the cost is about chi-squared, with that many rows
        for start in (self._mode, np.zeros(family.size), *self._normals[:_RESTARTS]):
            if fit.cost <= plausible:
                break
            near = least_squares(rough, start, max_nfev=30).x
            again = least_squares(residuals, near, jacobian, max_nfev=30)
            fit = min(fit, again, key=lambda each: each.cost)
        self._mode, self._triangle = fit.x, np.linalg.qr(fit.jac).R
        self.fits = bool(fit.cost <= plausible)


def _finite(values: Floats, instead: float) -> Floats:
    return np.where(np.isfinite(values), values, instead)
