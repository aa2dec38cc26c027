"""Predators and prey drive each other's numbers round a cycle."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from numpyro import sample
from pydantic import Field, PositiveFloat

from boxlab import Column
from boxlab.core.metrics import AbsoluteError, Metric
from boxlab.model.distributions import NoisyCount

from .curves import CurveWorld

Pair = tuple[Array, Array]


class LotkaVolterra(CurveWorld):
    """The numbers of prey and predators at a given time."""

    prey_init: PositiveFloat = 40.0
    predator_init: PositiveFloat = 9.0
    alpha: PositiveFloat = 0.1
    beta: PositiveFloat = 0.02
    gamma: PositiveFloat = 0.4
    delta: PositiveFloat = 0.01
    upper_limit: float = 50.0
    noise: float = Field(0.5, ge=0.01, le=50)  # of each count; without any, EIG is not defined
    early_questions: bool = False  # as in BoxingGym, which asks about the first 8% of the range

    def model(self, time: Array) -> None:
        alpha = sample("alpha", dist.TruncatedNormal(self.alpha, 0.01, low=0.0))
        beta = sample("beta", dist.TruncatedNormal(self.beta, 0.01, low=0.0))
        gamma = sample("gamma", dist.TruncatedNormal(self.gamma, 0.04, low=0.0))
        delta = sample("delta", dist.TruncatedNormal(self.delta, 0.001, low=0.0))
        prey, predators = self.populations(alpha, beta, gamma, delta, time)
        sample("prey", NoisyCount(prey, self.noise))
        sample("predators", NoisyCount(predators, self.noise))

    def populations(
        self, alpha: Array, beta: Array, gamma: Array, delta: Array, time: Array
    ) -> Pair:
        """Classical Runge-Kutta, with steps that are short beside the fastest rate."""
        fastest = max(
            self.alpha, self.gamma, self.beta * self.predator_init, self.delta * self.prey_init, 0.4
        )
        steps = jnp.ceil(4 * fastest * time).astype(int)
        h = time / jnp.maximum(steps, 1)

        def slope(at: Pair, along: Pair, by: Array | float) -> Pair:
            prey, predators = at[0] + by * along[0], at[1] + by * along[1]
            return prey * (alpha - beta * predators), predators * (delta * prey - gamma)

        def advance(_: Array, now: Pair) -> Pair:
            k1 = slope(now, now, 0.0)
            k2 = slope(now, k1, h / 2)
            k3 = slope(now, k2, h / 2)
            k4 = slope(now, k3, h)
            u, v = (now[i] + h / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]) for i in (0, 1))
            return u, v

        start = jnp.full_like(alpha, self.prey_init), jnp.full_like(alpha, self.predator_init)
        prey, predators = lax.fori_loop(0, steps, advance, start)
        return prey, predators

    def outcomes(self) -> tuple[Column, ...]:
        return Column("prey", "count", low=0), Column("predators", "count", low=0)

    def story(self) -> str:
        return (
            "Predators and their prey share a habitat. You choose a time and get a census of both "
            "populations then."
        )

    def metric(self) -> Metric:
        return AbsoluteError()

    def question_share(self, rng: np.random.Generator) -> float:
        return super().question_share(rng) / 10 if self.early_questions else rng.random()

    def outlier_limit(self) -> float:
        # Predators peak near 1 / beta, whose variance under the prior is infinite.
        return 25 * max(self.prey_init, self.predator_init)
