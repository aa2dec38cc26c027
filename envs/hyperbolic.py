"""A person chooses between money now and more money later."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr
from numpyro import sample
from pydantic import Field, PositiveFloat

from boxlab import Box, Column, InputError, Integer, Target, World
from boxlab.core.data import Floats
from boxlab.core.space import Design, Space


class Offers(Box):
    """Any whole numbers with now <= later and a delay. The limits bound only the design box."""

    def __init__(self, most_now: int, most_later: int) -> None:
        self.most_later = most_later
        super().__init__(
            now=Integer(1, most_now), later=Integer(2, most_later), days=Integer(1, 364)
        )

    def read(self, value: object) -> Design:
        numbers = self.numbers(value)
        now, later, days = map(int, numbers)
        if min(numbers) < 0 or days < 1:
            raise InputError("No number may be negative, and the third must be at least 1.")
        if now > later:
            raise InputError("The first number must not be above the second.")
        return [now, later, days]

    def from_unit(self, point: Floats) -> Design:
        now, _, days = super().from_unit(point)
        return [now, Integer(now + 1, self.most_later).from_unit(point[1]), days]

    def describe(self, named: bool) -> str:
        now, later, days = self.names(named)
        return (
            f"An input is a list [{now}, {later}, {days}] of whole numbers, where "
            f"0 <= {now} <= {later} and {days} >= 1."
        )


class TemporalDiscount(World):
    """Whether a person waits for the larger of two rewards."""

    epsilon: float = Field(0.01, ge=0, le=0.5)
    k_mean: float = -4.25
    k_std: PositiveFloat = 0.5
    alpha_scale: PositiveFloat = 2.0

    def model(self, now: Array, later: Array, days: Array) -> None:
        k = sample("k", dist.LogNormal(self.k_mean, self.k_std))
        alpha = sample("alpha", dist.HalfNormal(self.alpha_scale))
        advantage = (later / (1 + k * days) - now) / jnp.maximum(alpha, 1e-300)
        sample("waits", dist.Bernoulli(self.epsilon + (1 - 2 * self.epsilon) * ndtr(advantage)))

    def design_space(self, rng: np.random.Generator) -> Space:
        return Offers(199, 299)

    def question_space(self) -> Space:
        return Offers(299, 300)

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("waits", "binary", 0, 1),)

    def story(self) -> str:
        return (
            "A person is offered one sum of money now, or a larger sum later, after some days. You "
            "set both sums and the delay, and see 1 if the person waits, or 0 if they take the "
            "money now. Their choices are somewhat noisy."
        )

    def targets(self) -> dict[str, Target]:
        question = (
            "The person values the delayed sum at later / (1 + k * days). "
            "What is the discount factor k? Answer with a number."
        )
        return {"discount": Target(question, lambda draws: draws["k"], reveals=("k",))}
