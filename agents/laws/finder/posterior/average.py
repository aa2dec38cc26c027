"""The leading formulas as one posterior, and the information that an experiment would give it."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import softmax
from scipy.stats import norm

from boxlab.core.data import Floats
from boxlab.core.posterior import Places, Posterior
from boxlab.design.eig.entropies import entropy
from boxlab.inference.average import ModelAverage

from . import kernels as k
from .fits import Fit, Table

DRAWS = 1024
_FARTHEST = 3.0  # in log |y|: a prediction that far from the others tells no more by going further


class FittedFormula(Posterior):
    """Laplace's approximation, with the formula linearised at its mode. Outcomes are log |y|."""

    draw_count = DRAWS

    def __init__(self, fit: Fit, table: Table, seed: int) -> None:
        self.fit, self._table, self._seed = fit, table, seed

    def moments(self, at: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """At these values of the bases: the mean, and its slopes in standard normal coordinates."""
        state, (rows, bases) = self._table.state(self.fit.tree, at), np.nonzero(self.fit.tree.free)
        slopes = state[k.SLOPES, rows] * at[0][bases]
        return state[k.LOGS, 0], solve_triangular(
            self.fit.root, slopes, lower=True, check_finite=False
        )

    def _means(self, x: Floats, draws: Places) -> Floats:
        mean, slopes = self.moments(self._table.bases.at(x))
        z = np.random.default_rng(self._seed).standard_normal(
            (draws.max(initial=0) + 1, self.fit.size)
        )
        return np.asarray(mean + z[draws] @ slopes)

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        errors = np.random.default_rng(seed).standard_normal((len(draws), 1))
        return (self._means(x, draws) + self.fit.scale * errors)[..., None]

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        return np.asarray(norm.logpdf(y[:, None, :, 0], self._means(x, draws), self.fit.scale))


class Formulas(ModelAverage[FittedFormula]):
    """By their posterior probabilities, or with a `temperature`, by a root of those."""

    def __init__(self, fits: Sequence[Fit], table: Table, temperature: float = 1.0) -> None:
        members = {str(place): FittedFormula(fit, table, place) for place, fit in enumerate(fits)}
        super().__init__(members, softmax([fit.score / temperature for fit in fits]))
        self._table = table

    def predictions(self, x: Floats) -> tuple[Floats, Floats]:
        """Each formula's mean of log |y| and its variance, shaped (formulas, points)."""
        at = self._table.bases.at(x)
        means, slopes = zip(*(member.moments(at) for member in self.members), strict=True)
        return np.array(means), np.array([(each**2).sum(axis=0) for each in slopes])

    def spreads(self, x: Floats) -> Floats:
        """The posterior standard deviation of the law's logarithm at each row."""
        means, variances = self.predictions(x)
        gaps = np.nan_to_num(means - np.nanmedian(means, axis=0)).clip(-_FARTHEST, _FARTHEST)
        squares = (gaps - self.weights @ gaps) ** 2 + np.nan_to_num(variances)
        return np.asarray(np.sqrt(self.weights @ squares))

    def gains(self, x: Floats, rng: np.random.Generator) -> Floats:
        """The EIG of an experiment at each row, about the form and its constants, in nats."""
        outcomes = self.simulate(x, np.arange(DRAWS), int(rng.integers(2**31)))[..., 0]
        scales = np.array([member.fit.scale for member in self.members])
        known = self.weights @ np.log(scales) + (1 + np.log(2 * np.pi)) / 2
        defined = (each[np.abs(each) < 700] for each in outcomes.T)
        return np.array([entropy(y, rng)[0] - known if len(y) > DRAWS / 2 else 0 for y in defined])
