"""Fitted models whose every number is known, for the tests of discovery and its report."""

import numpy as np
from scipy import stats

from boxlab.core.criticism import Criticism, Finding
from boxlab.core.modelling import FittedModel, Modeller, Revision, no_progress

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
