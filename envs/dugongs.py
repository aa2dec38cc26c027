"""A sea cow's length levels off with age."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro import sample

from boxlab import Column

from .curves import CurveWorld


class Dugongs(CurveWorld):
    """The length of a sea cow at a given age."""

    input_name = "age"
    question_decimals = 2

    alpha: float = 2.0
    beta: float = 1.5
    lambda_: float = 0.4
    constrained: bool = False  # keeps lambda within (0, 1), so that growth always levels off

    def model(self, age: Array) -> None:
        alpha = sample("alpha", dist.Normal(self.alpha, 0.2))
        beta = sample("beta", dist.Normal(self.beta, 0.5))
        limits = {"low": 0.0, "high": 1.0} if self.constrained else {}
        decay = sample("lambda", dist.TruncatedNormal(self.lambda_, 0.5, **limits))
        mean = alpha - beta * jnp.abs(decay) ** age
        sample("length", dist.FoldedDistribution(dist.Normal(mean, 0.25)))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("length", low=0),)

    def story(self) -> str:
        return (
            "You are studying how dugongs, a kind of sea cow, grow. You choose an age and get the "
            "measured length of one animal of that age."
        )
