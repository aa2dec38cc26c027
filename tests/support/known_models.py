"""Fitted models whose every number is known, for the tests of discovery and its report."""

import numpy as np
from scipy import stats

from boxlab.core.criticism import Criticism, Finding
from boxlab.core.modelling import (
    FittedModel,
    Modeller,
    ParameterSummary,
    Revision,
    Validation,
    no_progress,
)

PROGRAM = """import pymc as pm


def build(data):
    with pm.Model() as model:
        pm.Normal("y_obs", pm.Normal("level", {}, 9.0), 1.0, observed=data[{!r}])
    return model
"""


class Level(FittedModel):
    """Every outcome is a unit normal about `value`. Its draws are exact quantiles."""

    draw_count = 200

    def __init__(self, data, value, weight):
        name = data.outcomes[0].name
        self.data, self.value, self.weight = data, value, weight
        self.summary, self.source = f"{name} ~ Normal({value})", PROGRAM.format(value, name)
        self.elpd_by_row = self.log_density(data.x, data.y)
        self.elpd_loo, self.elpd_se = float(self.elpd_by_row.sum()), 0.5
        self.cautions = ["Few rows."]

    def predict(self, x):
        noise = stats.norm.ppf((np.arange(200) + 0.5) / 200)
        return np.tile(self.value + noise[:, None, None], (1, len(x), len(self.data.outcomes)))

    def log_density(self, x, y):
        return stats.norm.logpdf(y, self.value).sum(axis=1)

    def log_likelihood(self, x, y, draws):
        return np.full((len(y), len(draws), len(x)), np.log(0.4))

    def parameter_draws(self):
        draws = np.random.default_rng(0).normal(self.value, 0.1, (2, 100, 3))
        return {"level": draws[..., 0], "a/b": draws[..., 1:]}

    def pointwise_log_likelihood(self):
        level = self.parameter_draws()["level"][..., None]
        return stats.norm.logpdf(self.data.y[:, 0], level)


class Line(FittedModel):
    def __init__(self, name, value):
        self.value = value
        self.summary = self.source = f"{name} = {value}"

    def predict(self, x):
        return np.full((1, len(x), 1), self.value)


class Bayesian(Modeller):
    def fit(self, data, seed, progress=no_progress):
        progress("Sampling")
        best, second = Level(data, 1.0, 0.75), Level(data, 3.0, 0.25)
        name = data.inputs[0].name
        layers = [{"kind": "points", "x": [1, 2], "y": [3, 4]}]
        plot = {"x_label": name, "y_label": "residual", "layers": layers}
        fault = Finding("tails", 0.004, f"Heavy tails along {name}.", 2.5, plot=plot)
        best.criticism = Criticism([fault], [Finding("skew", 0.9, "No skew.", 0.1)])
        best.revisions = [
            Revision(each.summary, each.source, change, each.elpd_loo, each.criticism)
            for each, change in ((second, ""), (best, "Lowered the level."))
        ]
        return [best, second]


class Formula(Modeller):
    def fit(self, data, seed, progress=no_progress):
        return [Line(data.outcomes[0].name, 1.5)]


class Slope(FittedModel):
    """A unit normal about `slope` times the last input, in which a gap counts as 0."""

    draw_count = 1000

    def __init__(self, data, slope=2.0, weight=1.0):
        name = data.outcomes[0].name
        self.data, self.slope, self.weight, self.details = data, slope, weight, {}
        self.summary, self.source = f"{slope:g}*x, with noise", PROGRAM.format(slope, name)
        self.equation = f"{name} ~ Normal(slope * x, 1)"
        self.estimates = [ParameterSummary("slope", slope, 0.1, slope - 0.196, slope + 0.196)]
        self.estimates += [
            ParameterSummary(f"effect[<s{n}>]", n, 1.0, n - 2, n + 2) for n in range(30)
        ]
        self.terms = {"x": 0.97}
        self.elpd_by_row = self.log_density(data.x, data.y)
        self.elpd_loo = float(self.elpd_by_row.sum())

    def _mean(self, x):
        return self.slope * np.nan_to_num(x[:, -1:])

    def log_evidence(self):
        return -10 * self.slope

    def predict(self, x):
        return self._mean(x) + stats.norm.ppf((np.arange(1000) + 0.5) / 1000)[:, None, None]

    def simulate(self, x, draws, seed):
        return self._mean(x) + np.random.default_rng(seed).normal(size=(len(draws), len(x), 1))

    def log_density(self, x, y):
        return stats.norm.logpdf(y, self._mean(x))[:, 0]

    def log_tail(self, x, y, censored):
        tails = stats.norm.logsf(censored * (y - self._mean(x)))
        return np.where(censored[:, 0], tails[:, 0], self.log_density(x, y))

    def parameter_draws(self):
        draws = np.random.default_rng(0).normal(size=(2, 50, 30))
        return {"slope": self.slope + 0.1 * draws[..., 0], "effect": draws + np.arange(30)}


class Sloping(Modeller):
    takes_gaps = takes_censored = True
    validation = Validation(1.42, 0.05, "5-fold cross-validation")

    def __init__(self, proposer="grammar"):
        """It takes the Apprentice's settings."""

    def fit(self, data, seed, progress=no_progress):
        first = Slope(data)
        first.validation, first.other_terms = self.validation, {"x squared": 0.002, "<z>": 0.3}
        return [first, Slope(data, 3.0, 0.0)]
