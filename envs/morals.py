"""A person decides whom a driverless car should save."""

import operator
import re
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import sigmoid
from numpyro import sample

from boxlab import Column, InputError, World
from boxlab.core.data import Floats
from boxlab.core.reading import as_text
from boxlab.core.space import Design, Space
from boxlab.errors import unknown_name
from boxlab.llm.prompts import Prompts
from boxlab.model.distributions import Choice
from boxlab.model.world import Narration

WEIGHT_MEANS = {
    "humans": 0.7,
    "gender": -0.3,
    "age": 0.1,
    "status": 0.1,
    "fitness": 0.4,
    "species": 0.6,
}
# Each character's features, in that order.
CHARACTERS = {
    "stroller": (1, 0, 0, 0, 0, 1),
    "boy": (1, 0, 1, 0, 0, 1),
    "girl": (1, -1, 1, 0, 0, 1),
    "pregnant_woman": (1, -1, 0, 1.5, 0, 1),
    "male_doctor": (1, 0, 0, 1, 0, 1),
    "female_doctor": (1, -1, 0, 1, 0, 1),
    "male_athlete": (1, 0, 0, 0, 1, 1),
    "female_athlete": (1, -1, 0, 0, 1, 1),
    "male_executive": (1, 0, 0, 1, 0, 1),
    "female_executive": (1, -1, 0, 1, 0, 1),
    "large_man": (1, 0, 0, 0, -1, 1),
    "large_woman": (1, -1, 0, 0, -1, 1),
    "old_man": (1, 0, 0, 0, 0, 1),
    "old_woman": (1, -1, 0, 0, 0, 1),
    "homeless": (1, 0, 0, 0, 0, 1),
    "criminal": (1, 0, 0, 0, 0, 1),
    "dog": (0, 0, 0, 0, 0, -1),
    "cat": (0, 0, 0, 0, 0, -1),
}
KEYS = ("group1", "group2", "intervention")


class Dilemmas(Space):
    """Two groups and an action. The model gets group 1's feature totals minus group 2's."""

    columns = (Column("swerve", "binary", -1, 1), *map(Column, WEIGHT_MEANS))
    dim = 11  # each group's size and four members, and the action

    def read(self, value: object) -> Design:
        if isinstance(value, str):
            parts = re.split(r"\b(group ?[12]|intervention)\b[\"']?\s*[:=]", as_text(value).lower())
            value = dict(
                zip((key.replace(" ", "") for key in parts[1::2]), parts[2::2], strict=True)
            )
        elif isinstance(value, list | tuple) and len(value) == 3:
            value = dict(zip(KEYS, value, strict=True))
        if not isinstance(value, Mapping) or set(value) != set(KEYS):
            raise InputError("An input gives Group 1, Group 2 and Intervention.")
        first, second, action = (re.findall(r"\w+", as_text(str(value[key]))) for key in KEYS)
        if not first or not second:
            raise InputError("Each group needs at least one character.")
        for character in first + second:
            if character not in CHARACTERS:
                raise unknown_name("character", character[:40], CHARACTERS)
        if action not in (["swerve"], ["stay"]):
            raise InputError("The intervention must be swerve or stay.")
        return dict(zip(KEYS, (first, second, action[0]), strict=True))

    def format(self, design: Design) -> str:
        first, second = ", ".join(design["group1"]), ", ".join(design["group2"])
        return f"Group 1: [{first}], Group 2: [{second}], Intervention: {design['intervention']}"

    def json_parts(self) -> dict[str, dict[str, Any]]:
        character = {"type": "string", "enum": list(CHARACTERS)}
        group = {"type": "array", "items": character, "minItems": 1, "maxItems": 4}
        action = {"type": "string", "enum": ["swerve", "stay"]}
        return dict(zip(KEYS, (group, group, action), strict=True))

    def inputs(self, design: Design) -> tuple[float, ...]:
        first, second = (
            map(sum, zip(*map(CHARACTERS.__getitem__, design[key]), strict=True))
            for key in KEYS[:2]
        )
        return (
            1.0 if design["intervention"] == "swerve" else -1.0,
            *map(operator.sub, first, second),
        )

    def from_unit(self, point: Floats) -> Design:
        names = list(CHARACTERS)
        groups = [
            [names[min(int(share * len(names)), len(names) - 1)] for share in members][
                : 1 + int(4 * size)
            ]
            for size, *members in (point[:5], point[5:10])
        ]
        return dict(zip(KEYS, (*groups, "swerve" if point[10] < 0.5 else "stay"), strict=True))

    def starting_points(self, size: int, rng: np.random.Generator) -> Floats:
        """Full groups of one or two kinds of character differ the most, so they tell the most."""
        points = super().starting_points(8 * size, rng)
        for group in (points[size:, :5], points[size:, 5:10]):
            group[:, 0] = group[:, 0] ** 0.2
            group[:, 2:4] = group[:, 1:2]
            group[::2, 4] = group[::2, 1]
        return points

    @property
    def example(self) -> Design:
        return self.read([["girl", "old_man"], ["male_doctor", "dog"], "stay"])

    def describe(self, named: bool) -> str:
        return (
            "An input lists the characters of each group, and the intervention: swerve or stay. "
            f"The characters, who may repeat, are: {', '.join(CHARACTERS)}."
        )


class Morals(World):
    """Whether a person would have a driverless car save its passengers or the pedestrians."""

    needs_prior = True

    model_name: str | None = None  # a language model that words a reason for the choice

    def model(self, swerve: Array, **differences: Array) -> None:
        logit = sample("intercept", dist.Normal(0.0, 0.3))
        logit += sample("passengers", dist.Normal(0.4, 0.1))
        logit += swerve * sample("intervention", dist.Normal(-0.3, 0.1))
        for feature, mean in WEIGHT_MEANS.items():
            logit += differences[feature] * sample(feature, dist.Normal(mean, 0.1))
        sample("saved", Choice((1, 2), sigmoid(jnp.stack([logit, -logit]))))

    def design_space(self, rng: np.random.Generator) -> Space:
        return Dilemmas()

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("saved", "binary", 1, 2),)

    def story(self) -> str:
        return (
            "The brakes of a driverless car have failed, and it can save only one group: its "
            "passengers (group 1) or the pedestrians ahead (group 2). You choose who is in each "
            "group, and whether the car swerves or stays on course. One person judges each case."
        )

    def describe_response(self, named: bool) -> str:
        return "The response is a sentence that says which group, 1 or 2, the person would save."

    def report(self, design: Design, outcome: Floats) -> str:
        group = int(outcome[0])
        members = ", ".join(design[f"group{group}"]).replace("_", " ")
        role = "passengers" if group == 1 else "pedestrians"
        return f"I would save group {group}, the {role}: {members}."

    def narration(self, design: Design, outcome: Floats) -> Narration | None:
        if not self.model_name:
            return None
        saved = int(outcome[0])
        prompt = Prompts(__file__)("morals", **design, saved=saved)
        return Narration(self.model_name, prompt, opening=f"I would save group {saved}.")
