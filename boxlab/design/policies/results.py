"""Rollouts, and their means with standard errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxlab.core.space import Observation
from boxlab.errors import unknown_name


class Mean(NamedTuple):
    """In nats. The standard error is NaN for a single term, or if a term is infinite."""

    value: float
    stderr: float

    @classmethod
    def of(cls, terms: Sequence[float]) -> "Mean":
        with np.errstate(invalid="ignore"):
            spread = np.std(terms, ddof=1) if len(terms) > 1 else np.nan
            return cls(float(np.mean(terms)), float(spread / np.sqrt(len(terms))))

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.stderr:.3f}"


@dataclass(frozen=True)
class Rollout:
    history: tuple[Observation, ...]
    terms: Mapping[str, float]  # by the name of the bound


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each policy's rollouts. Those at one index met the same truth, noise and contrasts."""

    rollouts: Mapping[str, Sequence[Rollout]]

    def score(self, policy: str, bound: str = "sPCE") -> Mean:
        return Mean.of(self._terms(policy, bound))

    def difference(self, policy: str, baseline: str, bound: str = "sPCE") -> Mean:
        """How much more `policy` learns than `baseline`, paired by rollout."""
        pairs = zip(self._terms(policy, bound), self._terms(baseline, bound), strict=True)
        return Mean.of([one - other for one, other in pairs])

    def __repr__(self) -> str:
        bounds = list(next(iter(self.rollouts.values()))[0].terms)
        rows = [["policy", *bounds]]
        rows += [[name, *(str(self.score(name, b)) for b in bounds)] for name in self.rollouts]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _terms(self, policy: str, bound: str) -> list[float]:
        if policy not in self.rollouts:
            raise unknown_name("policy", policy, self.rollouts)
        if bound not in self.rollouts[policy][0].terms:
            raise unknown_name("bound", bound, self.rollouts[policy][0].terms)
        return [rollout.terms[bound] for rollout in self.rollouts[policy]]
