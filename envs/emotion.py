"""An onlooker judges how a player feels about a spin of a prize wheel.

The onlooker rates eight emotions from 1 to 9, and reports each in one of three bands: ratings 1-3
go unmentioned, 4-6 are "somewhat" and 7-9 are "very". The outcome is each band's middle rating.
"""

import re
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr
from numpyro import sample

from boxlab import Column, InputError, Integer, Real, World
from boxlab.core.data import Floats
from boxlab.core.metrics import AbsoluteError, Metric
from boxlab.core.reading import as_text, read_numbers
from boxlab.core.space import Design, Space
from boxlab.llm.prompts import Prompts
from boxlab.model.distributions import Choice
from boxlab.model.world import Narration

# Emotion: its adjective, then the prior means of the intercept and of the weights on the prize,
# on the prediction error and on that error's size.
EMOTIONS = {
    "happiness": ("happy", 4.5, 0.04, 0.035, -0.015),
    "sadness": ("sad", 3.5, -0.025, -0.02, 0.025),
    "anger": ("angry", 1.7, -0.005, -0.025, 0.025),
    "surprise": ("surprised", 3.3, 0.02, 0.01, 0.035),
    "fear": ("afraid", 1.4, 0.0, 0.0, 0.005),
    "disgust": ("disgusted", 1.8, -0.005, -0.02, 0.02),
    "contentment": ("content", 3.7, 0.03, 0.02, -0.01),
    "disappointment": ("disappointed", 2.0, -0.03, -0.045, 0.02),
}
ADJECTIVES = [row[0] for row in EMOTIONS.values()]
PRIOR_MEANS = np.array([row[1:] for row in EMOTIONS.values()])
UNMENTIONED, ADVERBS = 2, {8: "very", 5: "somewhat"}
OPENING = "The player seems "


class Wheels(Space):
    """Three prizes, their probabilities and the winner. The model needs only two numbers."""

    columns = (Column("prize", "real", 0, 100), Column("expected", "real", 0, 100))
    dim = 6

    def read(self, value: object) -> Design:
        if isinstance(value, str):
            parts = re.split(r"[\"']?\b(prizes|probs|win)\b[\"']?\s*[:=]", as_text(value).lower())
            value = {k: v.strip("}\n ") for k, v in zip(parts[1::2], parts[2::2], strict=True)}
        elif isinstance(value, list | tuple) and len(value) == 3:
            value = dict(zip(("prizes", "probs", "win"), value, strict=True))
        if not isinstance(value, Mapping) or set(value) != {"prizes", "probs", "win"}:
            raise InputError("An input gives prizes, probs and win.")
        prizes, probs, win = (read_numbers(value[key]) for key in ("prizes", "probs", "win"))
        if len(prizes) != 3 or not all(0 <= prize <= 100 for prize in prizes):
            raise InputError("There must be three prizes, each from 0 to 100.")
        if len(probs) != 3 or min(probs) < 0 or abs(sum(probs) - 1) > 1e-6:
            raise InputError("There must be three probs, none negative, that add up to 1.")
        if win not in ([0], [1], [2]):
            raise InputError("win must be 0, 1 or 2.")
        prizes = [int(prize) if prize.is_integer() else prize for prize in prizes]
        return {"prizes": prizes, "probs": probs, "win": int(win[0])}

    def format(self, design: Design) -> str:
        return "prizes: {prizes}, probs: {probs}, win: {win}".format(**design)

    def json_parts(self) -> dict[str, dict[str, Any]]:
        three = {"type": "array", "minItems": 3, "maxItems": 3}
        return {
            "prizes": three | {"items": Integer(0, 100).json_schema()},
            "probs": three | {"items": Real(0, 1).json_schema()},
            "win": Integer(0, 2).json_schema(),
        }

    def inputs(self, design: Design) -> tuple[float, ...]:
        expected = sum(p * q for p, q in zip(design["prizes"], design["probs"], strict=True))
        return float(design["prizes"][design["win"]]), float(expected)

    def from_unit(self, point: Floats) -> Design:
        first, second = sorted(round(100 * float(cut)) for cut in point[3:5])  # a flat Dirichlet
        return {
            "prizes": [min(100, int(101 * share)) for share in point[:3]],
            "probs": [first / 100, (second - first) / 100, (100 - second) / 100],
            "win": min(2, int(3 * point[5])),
        }

    @property
    def example(self) -> Design:
        return {"prizes": [15, 40, 80], "probs": [0.5, 0.3, 0.2], "win": 1}

    def describe(self, named: bool) -> str:
        return (
            "An input gives three prizes from 0 to 100, their three probabilities, which add up to "
            "1, and the position (0, 1 or 2) of the prize that is won."
        )


class Emotion(World):
    """What an onlooker thinks a player feels after a spin of a prize wheel."""

    needs_prior = True
    predicted = "ratings"
    plate = "emotion"

    model_name: str | None = None  # a language model that words the onlooker's sentence

    def model(self, prize: Array, expected: Array) -> None:
        error = prize - expected
        with numpyro.plate("emotion", len(EMOTIONS)) as emotion:
            means = jnp.asarray(PRIOR_MEANS)[emotion].T
            mean = sample("intercept", dist.Normal(means[0], 0.1))
            mean += prize * sample("prize_weight", dist.Normal(means[1], 0.01))
            mean += error * sample("error_weight", dist.Normal(means[2], 0.01))
            mean += jnp.abs(error) * sample("error_size_weight", dist.Normal(means[3], 0.01))
            sigma = sample("sigma", dist.HalfNormal(1.0))
            sample("bands", Choice((2, 5, 8), _cut_normal(mean, sigma, (4, 7))))
            ratings = tuple(range(1, 10))
            sample("ratings", Choice(ratings, _cut_normal(mean, sigma, ratings[1:])))

    def design_space(self, rng: np.random.Generator) -> Space:
        return Wheels()

    def outcomes(self) -> tuple[Column, ...]:
        return tuple(Column(name, "count", 1, 9) for name in EMOTIONS)

    def observed_sites(self) -> tuple[str, ...]:
        return ("bands",)

    def story(self) -> str:
        return (
            "A player spins a wheel that holds three cash prizes. An onlooker sees the wheel and "
            "the result, and rates from 1 to 9 how strongly the player feels each of these: "
            f"{', '.join(EMOTIONS)}. You design the wheel and fix the result."
        )

    def describe_response(self, named: bool) -> str:
        if self.model_name:
            return "The response is a sentence from the onlooker about the strongest feelings."
        return (
            'The response is a sentence from the onlooker, in which "very" marks a rating of 7 to '
            '9 and "somewhat" one of 4 to 6. Weaker feelings go unmentioned.'
        )

    def describe_answer(self, named: bool) -> str:
        return "Answer with the eight ratings, one to a line, in the form `Happiness: 6/9`."

    def metric(self) -> Metric:
        return AbsoluteError()

    def report(self, design: Design, outcome: Floats) -> str:
        *feelings, last = [
            f"{adverb} {adjective}"
            for band, adverb in ADVERBS.items()
            for adjective, value in zip(ADJECTIVES, outcome, strict=True)
            if value == band
        ] or ["unmoved"]
        prize, expected = Wheels().inputs(design)
        cause = "about" if abs(prize - expected) < 5 else "above" if prize > expected else "below"
        listed = f"{', '.join(feelings)} and {last}" if feelings else last
        return f"{OPENING}{listed}, after a prize {cause} what the wheel led them to expect."

    def narration(self, design: Design, outcome: Floats) -> Narration | None:
        if not self.model_name:
            return None
        prompt = Prompts(__file__)("emotion", **design, report=self.report(design, outcome))
        return Narration(self.model_name, prompt)

    def read_report(self, report: object) -> Floats:
        if not (isinstance(report, str) and report.startswith(OPENING)):
            return super().read_report(report)
        outcome = np.full(len(EMOTIONS), float(UNMENTIONED))
        for band, adverb in ADVERBS.items():
            outcome[[f"{adverb} {adjective}" in report for adjective in ADJECTIVES]] = band
        return outcome


def _cut_normal(mean: Array, sigma: Array, cutpoints: tuple[int, ...]) -> Array:
    """The probabilities of falling below, between and above the cutpoints, on a new last axis."""
    scores = [(cut - mean) / jnp.maximum(sigma, 1e-300) for cut in cutpoints]
    return jnp.diff(jnp.stack(list(map(ndtr, scores)), axis=-1), prepend=0.0, append=1.0)
