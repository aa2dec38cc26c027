"""One seed, split into streams that do not disturb each other."""

from typing import NamedTuple

import numpy as np

from boxlab.errors import InputError


class Seeds(NamedTuple):
    """At one seed, every agent meets the same world, the same noise and the same questions."""

    world: int
    noise: int
    questions: int
    agent: int
    inference: int

    @classmethod
    def split(cls, seed: int, resets: int = 0) -> "Seeds":
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"A seed is a whole number of at least 0, not {seed!r}.")
        states = np.random.SeedSequence(int(seed), spawn_key=[resets]).generate_state(5)
        return cls(*(int(state) >> 1 for state in states))


def subseed(seed: int, *path: int) -> int:
    """An independent 31-bit seed for each path."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0]) >> 1
