"""Exact posteriors of Normal linear models under the flat prior, as a critic sees them."""

import numpy as np

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset


def linear_sample(design, y, inputs, seed=0, draws=600, name="y"):
    """`inputs` maps each column, or a real column's name, to its values."""
    rng, (rows, size) = np.random.default_rng([seed, 99]), design.shape
    best = np.linalg.lstsq(design, y)[0]
    sigma = np.sqrt(((y - design @ best) ** 2).sum() / rng.chisquare(rows - size, (draws, 1)))
    spread = rng.multivariate_normal(np.zeros(size), np.linalg.inv(design.T @ design), draws)
    slopes = best + sigma * spread
    mean = slopes @ design.T
    columns = tuple(Column(key) if isinstance(key, str) else key for key in inputs)
    x = np.column_stack([np.empty((rows, 0)), *inputs.values()])
    return PosteriorSample(
        Dataset(columns, (Column(name),), x, y[:, None]),
        rng.normal(mean, sigma)[..., None],
        -0.5 * ((y - mean) / sigma) ** 2 - np.log(sigma),
        -np.log(sigma[:, 0]),
        {"slopes": slopes, "sigma": sigma[:, 0]},
    )


def line_sample(x, y, seed=0, **options):
    return linear_sample(np.column_stack([np.ones(len(x)), x]), y, {"x": x}, seed, **options)
