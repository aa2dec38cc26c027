"""A world from a bare NumPyro function, for tests of the engine."""

from boxlab import Box, Column, Env, Real, World


def env_of(function, low=0.0, high=1.0, outcomes=("y",), targets=None, seed=0):
    """`function` takes one input, x."""

    class Small(World):
        def model(self, x):
            function(x)

        def design_space(self, rng):
            return Box(x=Real(low, high))

        def outcomes(self):
            return tuple(Column(name) for name in outcomes)

        def story(self):
            return "A test."

        def targets(self):
            return targets or {}

    return Env(Small(), seed)
