"""Breast-cancer patients' survival depends on time and on metastasis."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import sigmoid
from numpyro import sample
from pydantic import Field

from boxlab import Box, Column, Integer, Real, World
from boxlab.core.space import Design, Space
from boxlab.model.spaces import Roster


class Survival(World):
    """Whether a listed patient has died."""

    fixed_outcomes = True

    num_patients: int = Field(100, ge=1, le=10_000)
    time_upper_bound: float = Field(10.0, ge=0.1)
    hazard: bool = False  # 1 - exp(-risk), in place of a logistic that never falls under one half

    def model(self, time: Array, metastasised: Array) -> None:
        baseline = sample("lambda0", dist.Gamma(0.1, 0.1))
        beta = sample("beta", dist.HalfNormal(10.0))
        risk = time * baseline * jnp.exp(beta * metastasised)
        sample("dead", dist.Bernoulli(-jnp.expm1(-risk) if self.hazard else sigmoid(risk)))

    def design_space(self, rng: np.random.Generator) -> Space:
        features = self.question_space()
        patients = [self.draw_question(features, rng) for _ in range(self.num_patients)]
        return Roster(features, patients)

    def question_space(self) -> Box:
        return Box(time=Real(0, self.time_upper_bound), metastasised=Integer(0, 1))

    def draw_question(self, space: Space, rng: np.random.Generator) -> Design:
        time, metastasised = space.sample(rng)
        return [min(round(time, 2), self.time_upper_bound), metastasised]

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("dead", "binary", 0, 1),)

    def story(self) -> str:
        return (
            f"You have the files of {self.num_patients} breast-cancer patients. Each gives the "
            "time since surgery, and whether the cancer has metastasised (1) or not (0). You "
            "choose a patient and see 1 if they have died, or 0 if they are alive."
        )
