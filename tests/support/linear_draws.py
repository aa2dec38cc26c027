"""Fitted models whose draws are known exactly, for the EIG from draws."""

import numpy as np
from scipy import special

import boxlab
from boxlab.core.data import Column
from boxlab.core.modelling import FittedModel

COVARIANCE = np.array([[0.5, -0.1], [-0.1, 0.1]])
INPUTS = (Column("x", "real", -2, 5), Column("lot", "category", levels=("a", "b", "c")))
ROWS = np.c_[np.linspace(-2, 5, 9), np.arange(9) % 3]


class Linear(FittedModel):
    """Unit noise about a line in the first input, under draws with exactly that covariance."""

    summary, source, details, weight, draw_count = "line", "", {}, 1.0, 2000
    fits, converged, criticism = (), True, boxlab.Criticism()
    inputs_used, grouped, has_serial_errors = None, (), False

    def __init__(self, covariance=COVARIANCE, outcomes=1):
        z = np.random.default_rng(0).normal(size=(2000, 2))
        z = (z - z.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(z.T))).T
        self.draws, self.outcomes = z @ np.linalg.cholesky(covariance).T, outcomes

    def has_row_latents(self):
        return False

    def means(self, x, draws):
        return np.dstack([self.draws[draws] @ np.c_[np.ones(len(x)), x[:, 0]].T] * self.outcomes)

    def predict(self, x):
        return self.simulate(x, np.arange(2000), 0)

    def simulate(self, x, draws, seed):
        return np.random.default_rng(seed).normal(self.means(x, draws))

    def log_likelihood(self, x, y, draws):
        return -((y[:, None] - self.means(x, draws)) ** 2 + np.log(2 * np.pi)).sum(axis=-1) / 2


class Logistic(Linear):
    def simulate(self, x, draws, seed):
        chances = special.expit(self.means(x, draws) - 4)
        return np.random.default_rng(seed).binomial(1, chances) * 1.0

    def log_likelihood(self, x, y, draws):
        return special.log_expit((2 * y[:, None] - 1) * (self.means(x, draws) - 4))[..., 0]
