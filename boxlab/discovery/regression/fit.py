"""A regression's posterior. It predicts in NumPy, and its PyMC program is written on demand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
from scipy.special import logsumexp

from boxlab.core.data import Dataset, Floats
from boxlab.core.posterior import Places
from boxlab.data.gaps import is_labelled
from boxlab.discovery.fit import Fit, ProgramError
from boxlab.discovery.regression.equation import Equation
from boxlab.discovery.regression.functions import function_of
from boxlab.discovery.regression.likelihoods import LIKELIHOODS
from boxlab.discovery.regression.model import Argument, Problem, Regression, evaluated
from boxlab.discovery.regression.parameters import Key
from boxlab.discovery.regression.rows import Rows
from boxlab.discovery.regression.sampling import Sampler
from boxlab.discovery.regression.writing import Draft, write_program
from boxlab.discovery.values import encode, origin_and_step
from boxlab.inference.corrected import CHAINS, DRAWS
from boxlab.inference.loo import leave_one_out

# A few draws; all of them, with LOO; also chains that are checked; and run again if need be.
Care = Literal["rough", "scored", "checked", "careful"]

ROUGH_DRAWS = 512
MOST_LOO_CELLS = 10_000_000  # of draws by rows
IMPUTATIONS = 16
_CELLS_AT_ONCE = 200_000
_KERNEL = 0.1  # the share of a prediction's variance that is moved into its noise
_SMALL_MASS = 0.1  # below which a density at a whole number is its mass to within 1%


@dataclass(frozen=True, eq=False)
class RegressionFit(Fit):
    regression: Regression
    data: Dataset
    seed: int
    chains: Floats  # of natural values
    log_evidence: float
    elpd: Floats = field(default_factory=lambda: np.zeros(0))
    diagnostics: Mapping[str, Any] = field(default_factory=dict)

    sandboxed = False
    versions = {name: version(name) for name in ("numpy", "scipy", "arviz")}  # noqa: RUF012

    @cached_property
    def parameters(self) -> Mapping[str, Floats]:  # type: ignore[override]
        return self.regression.layout.named(self.draws)

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        return write_program([self.draft])

    @property
    def draft(self) -> Draft:
        return Draft(self.regression, self.data, self.parameters)

    @cached_property
    def equation(self) -> Equation:
        return Equation(self.regression, self._rows)

    @cached_property
    def derived(self) -> Mapping[str, Floats]:
        values, derived = self.regression.layout.values(self.draws), self.equation.derived.items()
        return {name: function_of(each, self._rows)(values)[0][:, 0] for name, each in derived}

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if not len(self.data):
            return
        if LIKELIHOODS[self.regression.likelihood].noisy:
            floor = float(self.regression.arguments[1].meaning.args[1].value)
            if np.median(self.parameters["noise"]) < floor and "sigma" in self.equation.derived:
                yield "The rows fit to within their rounding, so sigma is only a bound."
        for place in sorted({each.place for each in self.regression.inputs if not each.labels}):
            if (value := _stray(self.data.x[:, place])) is not None:
                name = self.data.inputs[place].name
                yield f"One row's {name!r}, {value:g}, is so far out that it may decide the curve."
        for each in self.regression.layout.parameters:
            if each.positive and not each.size and np.log(self.parameters[each.name]).std() > 3:
                yield f"The rows do not determine {each.name}, even to within orders of magnitude."

    @np.errstate(all="ignore")
    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        origin, step = origin_and_step(self.data.outcomes[0])
        return origin + step * self._simulated(x, draws, seed, True)[..., None]

    @np.errstate(all="ignore")
    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        y = encode(self.data.outcomes[0], y[:, None, :, 0])
        found = np.empty((len(y), len(draws), len(x)))
        for which, rows, arguments in self._arguments(x, draws, True, len(y)):
            found[:, which, rows] = self._terms(y[..., rows], None, arguments)
        return found

    @np.errstate(all="ignore")
    def log_density(self, x: Floats, y: Floats, censored: Floats | None) -> Floats:
        y, found = encode(self.data.outcomes[0], y[:, 0]), np.full(len(x), -np.inf)
        draws = self._some(max(MOST_LOO_CELLS // max(len(self.data), 1), 200))
        for _, rows, arguments in self._arguments(x, draws, True):
            if LIKELIHOODS[self.regression.likelihood].noisy:
                arguments[:2] = _smoothed(*arguments[:2])
            terms = self._terms(y[rows], None if censored is None else censored[rows, 0], arguments)
            found[rows] = np.logaddexp(found[rows], logsumexp(terms, axis=0))
        return np.asarray(found - np.log(len(draws)))

    def pointwise_log_likelihood(self, draws: Places) -> Floats:
        return self._pointwise(self.data, draws)

    @np.errstate(all="ignore")
    def replicate(self, rows: Places, draws: Places) -> dict[str, Any]:
        data, (origin, step) = self.data.rows(rows), origin_and_step(self.data.outcomes[0])
        simulated = self._simulated(data.x, draws, self.seed, False)
        return {
            "replicates": origin + step * simulated[..., None],
            "log_likelihood": self._pointwise(data, draws),
            "log_prior": self.regression.layout.log_prior(self.draws[draws]),
            "parameters": self.equation.named(self.draws[draws]),
        }

    def again(self, data: Dataset) -> "RegressionFit":
        known = self.regression.layout.keyed(np.median(self.draws, axis=0))
        care: Care = "careful" if "r_hat" in self.diagnostics else "scored"
        return fit_regression(self.regression, Rows(data), known, self.seed, care)

    def stored(self) -> dict[str, Any]:
        keys = "seed", "chains", "log_evidence", "elpd", "diagnostics"
        return {"regression": self.regression.as_json()} | {key: getattr(self, key) for key in keys}

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.data)

    @cached_property
    def _never_negative(self) -> list[int]:
        """Below 0 in these inputs, the model says nothing."""
        return [
            i for i in sorted(self.regression.never_negative) if not (self.data.x[:, i] < 0).any()
        ]

    def _some(self, count: int) -> Places:
        return np.linspace(0, len(self.draws) - 1, min(count, len(self.draws))).astype(np.intp)

    @np.errstate(all="ignore")
    def _pointwise(self, data: Dataset, draws: Places) -> Floats:
        """With autoregressive errors, each row's is given the rows before it."""
        y, found = encode(data.outcomes[0], data.y[:, 0]), np.empty((len(draws), len(data)))
        for which, rows, arguments in self._arguments(data.x, draws, False):
            sides = None if data.censored is None else data.censored[rows, 0]
            found[which, rows] = self._terms(y[rows], sides, arguments)
        return found

    def _simulated(self, x: Floats, draws: Places, seed: int, both_sides: bool) -> Floats:
        rng, found = np.random.default_rng(seed % 2**64), np.empty((len(draws), len(x)))
        for which, rows, arguments in self._arguments(x, draws, both_sides):
            _, *every = np.broadcast_arrays(found[which, rows], *arguments)
            drawn = LIKELIHOODS[self.regression.likelihood].draw(rng, *every)
            found[which, rows] = np.where(np.isnan(every[0]), np.nan, drawn)
        return np.rint(found) if self.regression.rounded else found

    def _terms(self, y: Floats, sides: Floats | None, arguments: Sequence[Any]) -> Floats:
        likelihood = LIKELIHOODS[self.regression.likelihood].censored(sides)
        is_narrow = self.regression.rounded and self._is_narrow
        terms = (likelihood.log_mass if is_narrow else likelihood.log_density)(y, *arguments)
        return np.asarray(np.fmax(terms, -np.inf))

    @cached_property
    def _is_narrow(self) -> bool:
        rows = np.linspace(0, len(self.data) - 1, min(len(self.data), 500)).astype(int)
        log_density, y = LIKELIHOODS[self.regression.likelihood].log_density, self._rows.y[rows]
        blocks = self._arguments(self.data.x[rows], self._some(8), False)
        return any(
            (log_density(y[some], *each) > np.log(_SMALL_MASS)).any() for _, some, each in blocks
        )

    @cached_property
    def _expressions(self) -> dict[bool, Sequence[Any]]:
        return {side: self.regression.given_neighbours(side) for side in (False, True)}

    def _arguments(
        self, x: Floats, draws: Places, both_sides: bool, tables: int = 1
    ) -> Iterator[tuple[Any, slice, list[Any]]]:
        """For blocks of the draws and the rows."""
        size = max(_CELLS_AT_ONCE // max(len(draws) * tables, 1), 128)
        for rows in (
            slice(start, start + size) for start in range(0, len(x) * bool(len(draws)), size)
        ):
            for which, filled in self._imputed(x[rows], draws):
                at, layout = self._rows.at(filled), self.regression.layout
                functions = (function_of(each, at) for each in self._expressions[both_sides])
                arguments = [Argument(each, layout, len(at)) for each in functions]
                mu, *rest = evaluated(arguments, layout, self.draws[draws[which]], False)[0]
                mu = np.where((filled[:, self._never_negative] < 0).any(axis=1), np.nan, mu)
                yield which, rows, [np.broadcast_to(mu, (len(draws[which]), len(at))), *rest]

    def _imputed(self, x: Floats, draws: Places) -> Iterator[tuple[Any, Floats]]:
        """A gap that the fit never met has no terms of its own, so it takes several values."""
        places = {each.place for each in self.regression.inputs if np.isnan(x[:, each.place]).any()}
        places -= {each.place for each in self.regression.inputs if each.reading == "gap"}
        places -= self.regression.open_groups
        if not places:
            yield slice(None), x
            return
        for number in np.unique(draws % IMPUTATIONS):
            filled, rng = x.copy(), np.random.default_rng(number)
            for place in sorted(places):
                values = self._rows.imputation(place).at(x, rng)
                values = values.round() if is_labelled(self.data.inputs[place]) else values
                filled[:, place] = np.where(np.isnan(x[:, place]), values, x[:, place])
            yield draws % IMPUTATIONS == number, filled


def _stray(values: Floats) -> float | None:
    """One that lies ten times the others' range from them, and far in its logarithm too."""
    values = np.sort(values[~np.isnan(values)])
    for value, others in (
        ((values[-1], values[:-1]), (values[0], values[1:])) if len(values) > 8 else ()
    ):
        is_far = abs(others - value).min() > 10 * np.ptp(others) > 0
        if is_far and (
            values[0] <= 0 or abs(np.log(others / value)).min() > np.ptp(np.log(others)) / 2
        ):
            return float(value)
    return None


def _smoothed(mu: Floats, sigma: Any) -> tuple[Floats, Any]:
    """Where the draws lie far apart beside the noise, as in a forecast, their mixture has holes.

    Liu and West's kernel fills those, and keeps the variance.
    """
    low, middle, high = np.quantile(mu[:256], [0.16, 0.5, 0.84], axis=0)
    spread = (high - low) / 2
    share = _KERNEL * (spread > np.median(np.atleast_2d(sigma)[:256], axis=0))
    return middle + np.sqrt(1 - share) * (mu - middle), np.sqrt(sigma**2 + share * spread**2)


def fit_regression(
    regression: Regression, rows: Rows, known: Mapping[Key, Floats], seed: int, care: Care
) -> RegressionFit:
    """Start from what is `known` of its parameters. Raises `ProgramError`."""
    rng = np.random.default_rng(seed % 2**64)
    try:
        sampler = Sampler(Problem(regression, rows), known)
    except (ArithmeticError, ValueError):
        raise ProgramError("It gives the data no probability.") from None
    diagnostics: dict[str, Any] = {}
    if care in ("checked", "careful") and len(rows):
        chains = sampler.careful(rng, patient=care == "careful")
        from boxlab.compat import r_hat  # ArviZ takes seconds to load

        points, sizes = chains.draws, chains.effective_sizes
        if not np.isfinite([chains.r_hat, *sizes]).all():
            raise ProgramError("Its chains did not move.")
        diagnostics = {"r_hat": chains.r_hat, "ess": min(sizes), "divergences": chains.divergences}
    else:
        count = ROUGH_DRAWS if care == "rough" else CHAINS * DRAWS
        points = sampler.rough(count, rng).reshape(CHAINS, count // CHAINS, -1)
    with np.errstate(all="ignore"):
        fit = RegressionFit(
            regression, rows.data, seed, sampler.natural(points), sampler.start.log_evidence
        )
    if care == "rough" or not len(rows):
        return fit

    def refit(left_out: Sequence[int], power: float) -> Floats:
        powers = np.ones(len(rows))
        powers[left_out] = power
        draws = sampler.natural(sampler.with_powers(powers, np.concatenate(points), rng))
        without = replace(fit, chains=draws[None])
        return without._pointwise(rows.data.rows(left_out), np.arange(len(draws)))

    terms = fit.pointwise_log_likelihood(fit._some(max(MOST_LOO_CELLS // len(rows), 100)))
    with np.errstate(all="ignore"):
        loo = leave_one_out(terms, 0.5, refit, 4 if diagnostics and len(rows) <= 100 else 1)
    if not np.isfinite(loo.elpd).all():
        raise ProgramError("Its leave-one-out score is not finite.")
    p_loo = float((logsumexp(terms, axis=0, b=1 / len(terms)) - loo.elpd).sum())
    if diagnostics:
        totals = terms.sum(axis=1)[: len(terms) // len(points) * len(points)].reshape(
            len(points), -1
        )
        diagnostics |= {
            "r_hat_of_likelihood": r_hat(totals) if np.ptp(totals) > 1e-9 else 1.0,
            **loo.diagnostics,
        }
    return replace(fit, elpd=loo.elpd, diagnostics=diagnostics | {"p_loo": p_loo})
