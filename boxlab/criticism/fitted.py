"""A fitted model as `criticize` reports it, wherever its draws came from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from boxlab.core.criticism import Critic, Criticism, PosteriorSample
from boxlab.core.data import Dataset, Floats

_MOST_DIAGNOSED = 200  # numbers of one parameter


@dataclass(frozen=True)
class Diagnostics:
    """The worst over all parameters. None where a chain did not move."""

    chains: int
    draws: int
    r_hat: float | None
    ess: float | None
    divergences: int

    @classmethod
    def of(
        cls, parameters: Iterable[Floats], chains: int, draws: int, divergences: int
    ) -> "Diagnostics":
        """Each parameter is shaped (chains, draws, ...). A lone chain is compared by its halves."""
        from boxlab.compat import effective_size, r_hat  # `design` has no need of ArviZ

        shape = (chains, draws) if chains > 1 else (2, draws // 2)
        series = [
            one.ravel()[: shape[0] * shape[1]].reshape(shape).astype(float)
            for values in parameters
            for one in np.moveaxis(values.reshape(chains, draws, -1), -1, 0)[:_MOST_DIAGNOSED]
            if np.ptp(one) > 0
        ]
        worst = [np.nan, np.nan]
        if series:
            worst = [np.max(list(map(r_hat, series))), np.min(list(map(effective_size, series)))]
        largest, least = (float(value) if np.isfinite(value) else None for value in worst)
        return cls(chains, draws, largest, least, divergences)

    def warnings(self) -> list[str]:
        found = []
        if self.r_hat is None or self.r_hat > 1.05:
            found.append("The chains disagree, so a finding may be the sampler's fault.")
        elif self.ess is None or self.ess < 100:
            found.append("The effective sample size is low, so the p-values are rough.")
        if found:
            found[0] += " Try more draws, tighter priors or another parameterisation."
        if self.divergences:
            found.append(f"{self.divergences} transition(s) diverged: the posterior may be biased.")
        return found


@dataclass(frozen=True, eq=False)
class Fitted:
    sample: PosteriorSample
    diagnostics: Diagnostics | None  # None for draws that come without their parameters
    notes: Sequence[str]  # on how the table was read
    with_experiments: Callable[[Criticism], Criticism] | None = None  # given a design space

    @property
    def data(self) -> Dataset:
        return self.sample.data

    def criticised(self, critic: Critic, seed: int) -> Criticism:
        criticism = critic.criticise(self.sample, seed)
        return self.with_experiments(criticism) if self.with_experiments else criticism
