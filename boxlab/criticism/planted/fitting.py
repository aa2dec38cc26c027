"""Quick posteriors for the planted tables: Laplace's approximation with importance resampling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Dataset, Floats
from boxlab.criticism.planted.families import Family

DRAWS = 1000
_PROPOSALS = 3000
_FREEDOM = 8  # of the proposal's t distribution
_TAU = 0.5  # the prior median of the groups' standard deviation


@dataclass(frozen=True)
class Model:
    """`eta = a + b x + c w`, with a saturating curve in x or with normal effects of `site`."""

    family: Family
    saturating: bool = False
    grouped: bool = False  # for the Normal family only
    slope_prior: tuple[float, float] = (0.0, 3.0)

    def priors(self) -> dict[str, tuple[float, float]]:
        """Normal priors: of the coefficients, then of the logarithms of the positive parameters."""
        positive = [*self.family.extra, *[("rate", 3.0)] * self.saturating]
        positive += [("tau", _TAU)] * self.grouped
        coefficients = {"a": (0.0, 3.0), "b": self.slope_prior, "c": (0.0, 3.0)}
        return coefficients | {name: (round(np.log(usual), 2), 1.0) for name, usual in positive}

    def eta(self, point: Any, data: Dataset) -> Any:
        x, w = data.x[:, 0], data.x[:, 1]
        if self.saturating:
            x = 1 - np.exp(-np.exp(point[3 + len(self.family.extra)]) * x)
        return point[0] + point[1] * x + point[2] * w

    def source(self, data: Dataset) -> str:
        lines = [f'{name} = pm.Data("{name}", data["{name}"])' for name in ("x", "w")]
        for place, (name, (centre, width)) in enumerate(self.priors().items()):
            kind = "Normal" if place < 3 else "LogNormal"
            lines.append(f'{name} = pm.{kind}("{name}", {centre:.4g}, {width:.4g})')
        eta = f"eta = a + b * {'(1 - pm.math.exp(-rate * x))' if self.saturating else 'x'} + c * w"
        if self.grouped:
            lines.append(f'u = pm.Normal("u", 0, 1, shape={len(data.inputs[3].levels)})')
            eta += ' + tau * u[pm.Data("site", data["site"])]'
        observed = self.family.source.replace("(", '("y", ', 1).removesuffix(")")
        lines += [eta, f'pm.{observed}, observed=data["y"])']
        body = "".join(f"        {line}\n" for line in lines)
        head = "import pymc as pm\n\n\ndef build(data):\n    with pm.Model() as model:\n"
        return f"{head}{body}    return model\n"

    def fit(self, data: Dataset, rng: np.random.Generator) -> PosteriorSample:
        priors, y = self.priors(), data.y[:, 0]
        centres, widths = np.transpose(list(priors.values()))
        members = np.eye(len(data.inputs[3].levels))[data.x[:, 3].astype(int)]

        def log_posterior(points: Floats) -> Floats:
            point = points.T[:, :, None]
            eta = self.eta(point, data)
            total = self.family.log_density(y, eta, point[3:]).sum(axis=1)
            if self.grouped:  # the effects are integrated out
                mean, variance = _effects(point, y - eta, members)
                total += 0.5 * (mean**2 / variance + np.log(variance) - 2 * point[-1]).sum(axis=1)
            return np.asarray(total - 0.5 * (((points - centres) / widths) ** 2).sum(axis=1))

        points = _resampled(log_posterior, np.r_[self.family.level, centres[1:]], rng)
        point = points.T[:, :, None]
        eta = self.eta(point, data)
        log_prior = norm.logpdf(points, centres, widths).sum(axis=1) - points[:, 3:].sum(axis=1)
        stated = np.hstack([points[:, :3], np.exp(points[:, 3:])])
        parameters = dict(zip(priors, stated.T, strict=True))
        if self.grouped:
            mean, variance = _effects(point, y - eta, members)
            effects = rng.normal(mean, np.sqrt(variance))
            eta = eta + effects @ members.T
            parameters["u"] = effects / np.exp(point[-1])
            log_prior += norm.logpdf(parameters["u"]).sum(axis=1)
        replicates = np.asarray(self.family.draw(rng, eta, point[3:]), dtype=float)
        terms = self.family.log_density(y, eta, point[3:])
        source = self.source(data)
        return PosteriorSample(data, replicates[..., None], terms, log_prior, parameters, source)


def _effects(point: Floats, residuals: Floats, members: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of each group's effect, given the other parameters."""
    precision = np.exp(-2 * point[3])
    variance = 1 / (members.sum(axis=0) * precision + np.exp(-2 * point[-1]))
    return residuals @ members * precision * variance, variance


def _resampled(
    log_density: Callable[[Floats], Floats], start: Floats, rng: np.random.Generator
) -> Floats:
    size = len(start)
    steps = 1e-4 * np.eye(size)

    def objective(point: Floats) -> tuple[float, Floats]:
        heights = -log_density(np.vstack([point, point + steps, point - steps]))
        return heights[0], (heights[1 : size + 1] - heights[size + 1 :]) / 2e-4

    with np.errstate(all="ignore"):
        centre = minimize(objective, start, jac=True, method="BFGS", tol=1e-3).x
        hessian = [(objective(centre + h)[1] - objective(centre - h)[1]) / 2e-4 for h in steps]
        curvature, axes = np.linalg.eigh(hessian)
        root = axes / np.sqrt(np.maximum(curvature, 0.1))
        for attempt in range(5):
            spread = np.sqrt(rng.chisquare(_FREEDOM, (_PROPOSALS * 2**attempt, 1)) / _FREEDOM)
            standard = rng.standard_normal((len(spread), size)) / spread
            points = centre + standard @ root.T
            log_weights = np.nan_to_num(log_density(points), nan=-np.inf)
            log_weights += (_FREEDOM + size) / 2 * np.log1p((standard**2).sum(axis=1) / _FREEDOM)
            weights = np.exp(log_weights - log_weights.max())
            weights /= weights.sum()
            if 1 / (weights**2).sum() > 0.8 * DRAWS:
                break
            centre = weights @ points
            covariance = np.cov(points.T, aweights=weights, ddof=0)
            root = np.linalg.cholesky(0.8 * covariance + 0.2 * root @ root.T)
    picks = np.searchsorted(np.cumsum(weights), (np.arange(DRAWS) + rng.random()) / DRAWS)
    return np.asarray(points[rng.permutation(np.minimum(picks, len(points) - 1))])
