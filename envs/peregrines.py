"""A falcon population rises and falls."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import sample

from boxlab import Column
from boxlab.core.metrics import Metric, SquaredError

from .curves import CurveWorld


class Peregrines(CurveWorld):
    """The number of falcons at a given time."""

    alpha: float = 4.5
    beta1: float = 1.2
    beta2: float = 0.07
    beta3: float = -0.24

    def model(self, time: Array) -> None:
        alpha = sample("alpha", dist.Normal(self.alpha, 0.1))
        beta1 = sample("beta1", dist.Normal(self.beta1, 0.1))
        beta2 = sample("beta2", dist.Normal(self.beta2, 0.01))
        beta3 = sample("beta3", dist.Normal(self.beta3, 0.05))
        log_rate = alpha + beta1 * time + beta2 * time**2 + beta3 * time**3
        sample("falcons", dist.Poisson(jnp.exp(log_rate)))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("falcons", "count", low=0),)

    def story(self) -> str:
        return (
            "A population of peregrine falcons changes over the years. You choose a time and get "
            "a census of the falcons then."
        )

    def outlier_limit(self) -> float:
        # Log-normal rates give rare counts so large that no sample would settle their variance.
        times = np.linspace(self.lower_limit, self.upper_limit, 101)
        peak = np.polyval([self.beta3, self.beta2, self.beta1, self.alpha], times).max()
        return float(10 * (np.exp(min(peak, 200)) + 10))

    def metric(self) -> Metric:
        return SquaredError(whole=True)
