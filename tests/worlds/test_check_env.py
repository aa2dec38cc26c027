import random

import numpyro.distributions as dist
import pytest
from numpyro import sample
from world_names import WORLD_NAMES, slow_but_for_two

import boxlab
from boxlab import Box, Column, Real, World

OPTIONS = [
    ("irt", {"mode": "1pl", "restricted_pair": [1, 1]}),
    ("irt", {"mode": "3pl", "constrained": True, "num_students": 4}),
    ("dugongs", {"constrained": True}),
    ("survival", {"hazard": True}),
    ("location_finding", {"num_sources": 2, "dim": 3}),
    ("lotka_volterra", {"noise": 3, "early_questions": True}),
]


@pytest.mark.parametrize(
    ("name", "parameters"), slow_but_for_two([(name, {}) for name in WORLD_NAMES] + OPTIONS)
)
def test_every_world_keeps_the_contract(name, parameters):
    env = boxlab.make(name, **parameters)
    assert boxlab.check_env(env) is None
    assert env.observations == []


class Spring(World):
    def model(self, load):
        sample("stretch", self.noise(load * sample("softness", dist.LogNormal())))

    def noise(self, mean):
        return dist.Normal(mean, 0.1)

    def design_space(self, rng):
        return Box(load=Real(0, 5))

    def outcomes(self):
        return (Column("stretch"),)

    def story(self):
        return "You hang weights on a spring."


class Unseeded(Spring):
    def design_space(self, rng):
        return Box(load=Real(0, 5 + random.random()))


class WiderThanItSays(dist.Distribution):
    support = dist.constraints.real
    pytree_data_fields = ("loc", "scale")

    def __init__(self, loc, scale):
        self.loc, self.scale = loc, scale
        super().__init__()

    def sample(self, key, sample_shape=()):
        return dist.Normal(self.loc, 1.5 * self.scale).sample(key, sample_shape)

    def log_prob(self, value):
        return dist.Normal(self.loc, self.scale).log_prob(value)


class Drifted(Spring):
    def noise(self, mean):
        return WiderThanItSays(mean, 0.1)


class CoarseReport(Spring):
    def report(self, design, outcome):
        return round(outcome[0])


class BadExample(Spring):
    def describe(self, space, include_prior):
        return "Example input: 7"


class Leaky(Spring):
    def describe_response(self, named):
        return "The response is how far the spring gives."


class SilentBox(Box):
    def state(self, design, named):
        return "the usual one"


class LostQuestion(Spring):
    def design_space(self, rng):
        return SilentBox(load=Real(0, 5))


def test_a_sound_world_of_ones_own_passes():
    assert boxlab.check_env(Spring()) is None


@pytest.mark.parametrize(
    ("world", "fault"),
    [
        (Unseeded, "same seed gives different worlds"),
        (Drifted, "simulator disagrees with the likelihood"),
        (CoarseReport, "report does not carry the outcome"),
        (BadExample, "example '7' is not valid"),
        (Leaky, "gives away: spring"),
        (LostQuestion, "does not state its input"),
    ],
)
def test_each_kind_of_fault_is_found(world, fault):
    with pytest.raises(boxlab.InputError, match=fault):
        boxlab.check_env(world())
