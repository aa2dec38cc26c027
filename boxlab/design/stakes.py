"""What is at stake in a decision, under some draws of the latents."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.design.eig.linearised import Linearised
from boxlab.model.decision import Decision
from boxlab.text import spelled_value

_SHARES = np.linspace(0, 1, 33)


class Stakes:
    """A decision's advantage is its utility less that of the one which is `best` now."""

    def __init__(
        self, decision: Decision, z: Floats, sites: Mapping[str, Any], weights: Floats
    ) -> None:
        self._decision, self._z, self._weights = decision, z, weights / weights.sum()
        some = np.random.default_rng(0).choice(len(z), 1024, p=self._weights)
        self.options: Sequence[Any] = decision.options({n: v[some] for n, v in sites.items()})
        utilities = self._utilities(sites, weights > 0)
        self.best = int(np.argmax(self._weights @ utilities))
        self._expected = float(self._weights @ utilities[:, self.best])
        self.advantages: Floats = utilities - utilities[:, [self.best]]
        self.perfect = float(self._weights @ self.advantages.max(axis=1))
        # Half of a range's grid loses four times what all of it does.
        coarser = self._weights @ self.advantages[:, ::2].max(axis=1)
        self.grid_error = float(self.perfect - coarser) / 3 if decision.is_range else 0.0

    def advantages_at(self, sites: Mapping[str, Any], weights: Floats) -> Floats:
        utilities = self._utilities(sites, weights > 0)
        return np.asarray(utilities - utilities[:, [self.best]])

    def linearised_value(self, linearised: Linearised, information: Floats) -> Floats:
        """As if a plan revealed the same share of each advantage. It only steers a search."""
        after = np.linalg.inv(linearised.precision + information).mean(axis=-3)
        before = np.sum(self._importance * np.linalg.inv(linearised.precision)) + 1e-300
        share = np.sqrt((1 - np.sum(self._importance * after, axis=(-2, -1)) / before).clip(0, 1))
        # Too little to change the decision alone is still a step towards that.
        return np.asarray(np.interp(share, _SHARES, self._values) + 1e-4 * share * self.perfect)

    def note(self) -> str:
        best = self.options[self.best]
        best = f"about {best:.3g}" if self._decision.is_range else spelled_value(best)
        now = f"The best decision now is {best}, with an expected utility of {self._expected:.4g}. "
        if not self.perfect:
            return now + "It is the best under every draw, so no experiment would change it."
        return now + f"Perfect information is worth {self.perfect:.3g}, and no plan is worth more."

    def _utilities(self, sites: Mapping[str, Any], is_possible: Any) -> Floats:
        found = np.zeros((len(is_possible), len(self.options)))
        possible = {name: np.asarray(values)[is_possible] for name, values in sites.items()}
        found[is_possible] = self._decision.utilities(possible, self.options)
        return found

    @cached_property
    def _values(self) -> Floats:
        mean = self._weights @ self.advantages
        moved = (mean + share * (self.advantages - mean) for share in _SHARES)
        return np.array([self._weights @ each.max(axis=1) for each in moved])

    @cached_property
    def _importance(self) -> Floats:
        """The slopes of the advantages, squared, by how often each decision is the right one."""
        roots, right = np.sqrt(self._weights)[:, None], self.advantages.argmax(axis=1)
        centred = np.nan_to_num(self._z - self._weights @ np.nan_to_num(self._z))
        slopes = np.linalg.lstsq(roots * centred, roots * self.advantages)[0]
        return np.asarray(slopes * np.bincount(right, self._weights, len(self.options)) @ slopes.T)
