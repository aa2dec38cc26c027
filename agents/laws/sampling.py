"""Random experiments on a law or a system, for the agents that only fit."""

from collections.abc import Sequence

import numpy as np

from boxlab import Agent, Briefing, Unsupported
from boxlab.core.data import Floats
from boxlab.core.space import Observation
from boxlab.suites.laws.simulator import USUAL_RANGE

_NEARBY = 0.4  # the standard deviation of a step from a valid point, in its logarithm
_PATIENCE = 12  # experiments without a value, before other signs and whole numbers are tried


def require_law(briefing: Briefing) -> None:
    if briefing.facts.get("kind") != "law":
        raise Unsupported(
            "This agent looks for laws: use envs=physgym, textbook_laws or rate_laws."
        )


class RandomSampler(Agent):
    """Draws log-uniformly from the ranges. The more draws fail, the more go near a valid one."""

    def begin(self, briefing: Briefing) -> None:
        require_law(briefing)
        super().begin(briefing)
        self._rng = np.random.default_rng(briefing.seed)
        variables = briefing.facts["variables"]
        self.names: list[str] = [each["name"] for each in variables]
        self._is_bounded = variables[0]["low"] is not None
        ranges = [(v["low"], v["high"]) if self._is_bounded else USUAL_RANGE for v in variables]
        self._low, self._high = np.transpose(ranges)
        self._whole = np.array([each["whole"] for each in variables])

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        rng, size, (valid, _) = self._rng, len(self.names), self.data(observations)
        whole = self._whole
        if len(valid) and rng.random() > len(valid) / len(observations):
            start = valid[rng.integers(len(valid))]
            point = start * np.exp(_NEARBY * rng.standard_normal(size))
            whole = whole | (start == start.round())
        else:
            point = self._draw()
            if not len(valid) and len(observations) >= _PATIENCE and not self._is_bounded:
                one = np.arange(size) == rng.integers(size)
                point = np.where(one, rng.choice([-point, np.ceil(point) + 2]), point)
        point = np.where(whole, point.round(), point)
        if self._is_bounded:
            low = np.where(self._whole, np.ceil(self._low), self._low)
            point = np.clip(point, low, np.where(self._whole, np.floor(self._high), self._high))
        return point.tolist()

    def data(self, observations: Sequence[Observation]) -> tuple[Floats, Floats]:
        """The inputs and outcomes of the valid experiments."""
        valid = [each for each in observations if each.outcome]
        x = np.reshape([each.inputs for each in valid], (len(valid), len(self.names)))
        return x, np.array([each.outcome[0] for each in valid])

    def _draw(self) -> Floats:
        low, high, share = self._low, self._high, self._rng.random(len(self.names))
        with np.errstate(all="ignore"):
            by_logarithm = low * (high / low) ** share
        return np.asarray(np.where(low > 0, by_logarithm, low + (high - low) * share))


class RandomStarts(Agent):
    """Draws uniformly from the ranges. At one seed, all agents that use it make the same runs."""

    def begin(self, briefing: Briefing) -> None:
        if briefing.facts.get("kind") != "system":
            raise Unsupported(
                "This agent looks for differential equations: use envs=dynamical_systems or "
                "envs=odebench."
            )
        super().begin(briefing)
        self._rng = np.random.default_rng(briefing.seed)
        self.low, self.high = np.array([(c.low, c.high) for c in briefing.inputs], float).T

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return self._rng.uniform(self.low, self.high, self.low.shape).tolist()
