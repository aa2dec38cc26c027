"""The standard deviations that a plan is expected to leave, from draws of imagined posteriors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from boxlab.core.data import Floats


@dataclass
class Spreads:
    """Each site's, for each result so far."""

    _parts: list[dict[str, Floats]] = field(default_factory=list)

    def add(self, sites: Mapping[str, Floats], weights: Floats, overlap: Floats) -> None:
        """The root of a noisy variance is too small on average, by less the more draws it has.

        Halving the draws measures that.
        """
        is_odd, found = np.arange(weights.shape[1]) // 8 % 2 == 1, {}
        for name, values in sites.items():
            share = overlap.reshape(-1, *[1] * (values.ndim - 2))
            whole = np.sqrt(variance(values, weights) / (1 - share))
            halves = [
                np.sqrt(variance(values[:, own], weights[:, own]) / np.maximum(1 - 2 * share, 0.1))
                for own in (is_odd, ~is_odd)
            ]
            found[name] = np.stack([whole, whole - np.mean(halves, axis=0)])
        self._parts.append(found)

    def means(self) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """And their standard errors, in which the correction counts."""
        means, errors = {}, {}
        for name in self._parts[0]:
            sds, corrections = np.concatenate([part[name] for part in self._parts], axis=1)
            means[name], bias = (sds + corrections).mean(axis=0), corrections.mean(axis=0)
            errors[name] = np.hypot((sds + corrections).std(axis=0) / len(sds) ** 0.5, bias)
        return means, errors

    def are_within(self, share: float) -> bool:
        means, errors = self.means()
        return not any(np.any(errors[name] > share * means[name]) for name in means)


def variance(values: Floats, weights: Floats) -> Floats:
    """Each row's, along axis 1."""
    weights = weights / (weights.sum(axis=1, keepdims=True) + 1e-300)
    weights = weights.reshape(*weights.shape, *[1] * (values.ndim - 2))
    values = np.where(weights > 0, values, 0.0)
    centred = values - np.sum(weights * values, axis=1, keepdims=True)
    return np.asarray(np.sum(weights * centred**2, axis=1))
