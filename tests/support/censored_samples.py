"""Censored Normal regressions, with importance-sampled posteriors."""

import numpy as np
from scipy import optimize, stats

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset

KINDS = ("right", "heavy", "left", "fixed", "interval")


def censored_table(seed, kind, rows=100, bend=0.0):
    """An input, and each outcome's bounds."""
    rng = np.random.default_rng([seed, 5])
    x = rng.normal(size=rows)
    y = 0.8 * x + bend * (x**2 - 1) + rng.normal(size=rows)
    limit = {"heavy": rng.normal(-0.8, 1, rows), "fixed": np.zeros(rows)}.get(
        kind, rng.normal(0.3, 1, rows)
    )
    if kind == "left":
        return x, np.where(y < limit, -np.inf, y), np.maximum(y, limit)
    if kind == "interval":
        start, is_exact = np.floor(y - limit) + limit, rng.random(rows) < 0.3
        return x, np.where(is_exact, y, start), np.where(is_exact, y, start + 1)
    return x, np.minimum(y, limit), np.where(y > limit, np.inf, y)


def censored_sample(x, low, high, seed, draws=600):
    """A straight line under flat priors. The replicates are uncensored."""
    rng = np.random.default_rng([seed, 6])

    def terms(points):
        mean, scale = points[:, :1] + points[:, 1:2] * x, np.exp(points[:, 2:])
        lower, upper = (low - mean) / scale, (high - mean) / scale
        mass = np.log(stats.norm.cdf(upper) - stats.norm.cdf(lower) + 1e-300)
        return np.where(low == high, -0.5 * lower**2 - np.log(scale), mass)

    mode = optimize.minimize(lambda point: -terms(point[None]).sum(), np.zeros(3))
    proposal = stats.multivariate_t(mode.x, 1.3 * mode.hess_inv, df=6)
    points = proposal.rvs(5 * draws, rng)
    found = terms(points)
    log_weights = found.sum(axis=1) - proposal.logpdf(points)
    weights = np.exp(log_weights - log_weights.max())
    picks = rng.choice(len(points), draws, p=weights / weights.sum())
    a, b, log_scale = points[picks].T[:, :, None]
    columns = Column("x"), Column("event", "binary")
    recorded = np.where(np.isfinite(low), low, high)
    return PosteriorSample(
        Dataset(columns, (Column("y"),), np.column_stack([x, low == high]), recorded[:, None]),
        rng.normal(a + b * x, np.exp(log_scale))[..., None],
        found[picks],
        parameters={"line": points[picks]},
    )
