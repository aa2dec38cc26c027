"""The best model that `boxlab discover` found. Keep cleaned.csv beside this file.

    python model.py                          samples it, and needs only PyMC
    boxlab design model.py --data TABLE      finds the most informative next experiment
    boxlab criticize model.py --data TABLE   looks for its faults
"""

import csv
from pathlib import Path

import numpy as np
import pymc as pm


def build(data):
    """`data` maps each column's name to an array."""
    with pm.Model() as model:
        x = pm.Data("x", data["conc"])

        y = pm.Data("y", data["rate"])
        top = pm.Normal("top", 0.0, 290.0)
        half = pm.LogNormal("half", -1.14, 1.0)
        noise = pm.LogNormal("noise", 3.02, 1.2)
        curve = top * x / (half + pm.math.maximum(x, 0))
        sigma = noise + 0.00613
        pm.Normal("y_obs", curve, sigma, observed=y, shape=y.shape)
    return model


# The experiments that `boxlab design` may choose from: edit the ranges to suit.
# A label reaches `build` as its position in its list.
design = {
    "conc": (0.02, 1.6),
}
outcome = "rate"


def read_data():
    """The rows that the model was fitted to."""
    path = Path(__file__).with_name("cleaned.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        columns = list(zip(*csv.reader(file)))
    return {
        "conc": np.array(columns[0][1:], dtype=float),
        "rate": np.array(columns[1][1:], dtype=float),
    }


if __name__ == "__main__":
    import arviz as az

    with build(read_data()):
        idata = pm.sample(target_accept=0.9, random_seed=0)
    print(az.summary(idata).to_string())
