"""A simulator's posterior, by truncated sequential neural posterior estimation.

Each round simulates the whole table under the prior, cut to where the last round left any mass,
and learns the coordinates' density given the table's summaries (Deistler et al. 2022).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr, ndtri, softmax
from scipy.stats import qmc

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.posterior import Places, Posterior, checked_draws
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation
from boxlab.errors import InputError, Unsupported
from boxlab.inference.networks import ConditionalDensity, Mixture, whitening
from boxlab.inference.summaries import Summaries
from boxlab.model.simulator import Simulator
from boxlab.progress import report
from boxlab.text import spelled

DRAWS = 2**15
_CALLS = 2**17  # of the simulator in a round, as far as the draws allow
_FEWEST, _MOST = 2048, 16384  # draws in a round
_FOR_A_NUMBER, _MOST_NUMBERS = 12, 2**24  # draws for each that is summarised; all of a round
_ROUNDS = 8
_SETTLED = 0.2  # the posterior's width as a share of the proposal's, in its narrowest direction
_AGREED = 0.25  # the gap between two rounds, in the mean or in the log of an sd, for each sd


class SimulatedPosterior(Posterior):
    """`z` has evenly weighted draws, of which the first 2^k are evenly spread, and `sites` theirs.

    `error` is the share by which its width may be off.
    """

    draw_count = 1024

    def __init__(
        self,
        simulator: Simulator,
        outcomes: tuple[Column, ...],
        observations: Sequence[Observation],
        seed: int,
    ) -> None:
        self.simulator, self.seed, self.error = simulator, seed, 0.0
        columns, rows = simulator.space.columns, len(observations)
        x = np.reshape([seen.inputs for seen in observations], (rows, len(columns)))
        y = np.reshape([seen.outcome for seen in observations], (rows, len(outcomes)))
        self.data = Dataset(columns, outcomes, x, y)
        self._designs = {seen.inputs: seen.design for seen in observations}
        sobol = qmc.Sobol(simulator.prior.dim + 1, rng=np.random.default_rng(seed))
        normal = ndtri(sobol.random(DRAWS) + 2.0**-31)
        self.z = simulator.start(normal[:, 1:], seed)
        if observations:
            first, second = self._fit(sorted(observations, key=lambda s: (s.inputs, s.outcome)))
            pick = 2 * ndtr(normal[:, 0])
            both = [each.draws(pick % 1, normal[:, 1:]) for each in (first, second)]
            self.z = np.where(pick[:, None] < 1, *both)
        self.sites = simulator.sites_at(self.z)[0]

    def run(self, draws: Places | slice, design: Design, seed: int) -> Floats:
        return self.simulator.run({n: v[draws] for n, v in self.sites.items()}, design, seed)

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        draws, space = checked_draws(draws, self.draw_count), self.simulator.space
        designs = (
            space.read(
                [
                    c.levels[int(v)] if self._labels(c) else v
                    for c, v in zip(space.columns, row, strict=True)
                ]
            )
            for row in x.tolist()
        )
        return np.stack([self.run(draws, d, subseed(seed, i)) for i, d in enumerate(designs)], 1)

    def _labels(self, column: Column) -> bool:
        return bool(self.simulator.source.labels(column.name))

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        raise Unsupported("A simulator has no likelihood.")

    def parameter_draws(self) -> Mapping[str, Floats]:
        picks = np.random.default_rng(self.seed).permutation(DRAWS)[:8000].reshape(4, -1)
        return {name: values[picks] for name, values in self.sites.items()}

    def sample(self, draws: int, outcomes: Places, seed: int) -> PosteriorSample:
        data, picks = self.data, np.arange(min(draws, self.draw_count))
        replicates = self.simulate(data.x, picks, seed)[..., outcomes]
        columns = tuple(data.outcomes[place] for place in outcomes)
        return PosteriorSample(
            replace(data, outcomes=columns, y=data.y[:, outcomes]),
            replicates,
            np.zeros(replicates.shape[:2]),
            independent_rows=False,
        )

    def _fit(self, observations: Sequence[Observation]) -> tuple[Mixture, Mixture]:
        """The last two rounds, once they agree."""
        simulator, rng = self.simulator, np.random.default_rng(subseed(self.seed, 1))
        if discrete := simulator.prior.discrete_latents:
            raise _untrusted(f"it needs continuous latents, and {min(discrete)!r} is discrete")
        told = [
            np.array([[seen.outcome for seen in observations if seen.inputs == inputs]])
            for inputs in sorted(self._designs)
        ]
        designs = [self._designs[inputs] for inputs in sorted(self._designs)]
        # Each summary's weights are fitted, and too few draws would leave them mostly noise.
        fewest = max(_FEWEST, _FOR_A_NUMBER * len(designs) * len(self.data.outcomes))
        if fewest * self.data.y.size > _MOST_NUMBERS:
            raise _untrusted(
                f"{self.data.y.size:,} measured numbers are too many to simulate often enough. "
                "Let the simulator return a few summaries of an experiment"
            )
        most = max(fewest, min(_CALLS // len(observations), _MOST))
        z, last, fault = self.z[: max(fewest, most // 4)], None, ""
        for done in range(_ROUNDS):
            report(f"Simulating the measurements, round {done + 1}")
            sites = simulator.sites_at(z)[0]
            run = partial(simulator.run, sites)
            tables = [
                np.stack([run(design, int(rng.integers(2**31))) for _ in own[0]], axis=1)
                for design, own in zip(designs, told, strict=True)
            ]
            summaries = Summaries(z, tables)
            simulated, seen = summaries(tables), summaries(told)
            density = ConditionalDensity(simulated, z, int(rng.integers(2**31)))
            (mixture,) = density.at(seen)
            draws = mixture.sample(4096, rng)
            white = (draws - draws.mean(axis=0)) @ whitening(z)
            narrowest = np.linalg.svd(white, compute_uv=False).min() / len(draws) ** 0.5
            fault = _strange_row(designs, told, tables) or _strange_table(
                density.white(simulated), density.white(seen)
            )
            # Of several modes, only the density shows that each is much narrower than the proposal.
            is_settled = not fault and (narrowest > _SETTLED or done > 1)
            if is_settled and last is not None:
                gap = _gap(last.sample(4096, rng), draws)
                if gap < _AGREED:
                    self.error = max(0.02, gap / 2)
                    return last, mixture
            last = mixture if is_settled and len(z) == most else None
            z = self._truncated(mixture, draws, most if is_settled else len(z), rng)
        raise _untrusted(fault or f"{_ROUNDS} rounds of simulation do not agree on it")

    def _truncated(
        self, mixture: Mixture, draws: Floats, count: int, rng: np.random.Generator
    ) -> Floats:
        """Prior draws from where the mixture has nearly all its mass, by importance resampling."""
        floor = np.quantile(mixture.log_density(draws), 0.001) - 1
        wider = mixture._replace(roots=mixture.roots / (1 + 1.5 / draws.shape[1] ** 0.5))
        z = wider.sample(8 * count, rng)
        z = z[mixture.log_density(z) > floor]
        log_weights = self.simulator.sites_at(z)[1] - wider.log_density(z)
        below = np.cumsum(softmax(np.nan_to_num(log_weights, nan=-np.inf)))
        # In order, so that copies of a draw are not both fitted and held out.
        picks = np.searchsorted(below, (np.arange(count) + 0.5) / count * below[-1])
        return np.asarray(z[picks])


def _gap(one: Floats, other: Floats) -> float:
    """Along each principal axis of their correlations."""
    one, other = (each @ whitening(np.vstack([one, other])) for each in (one, other))
    shifts, ratios = one.mean(axis=0) - other.mean(axis=0), one.std(axis=0) / other.std(axis=0)
    return float(max(np.abs(shifts).max() / 2, np.abs(np.log(ratios)).max()))


def _strange_row(
    designs: Sequence[Design], told: Sequence[Floats], tables: Sequence[Floats]
) -> str:
    for design, seen, table in zip(designs, told, tables, strict=True):
        low, high = table.min(axis=(0, 1)), table.max(axis=(0, 1))
        is_far = (seen[0] < low - (high - low) / 2) | (seen[0] > high + (high - low) / 2)
        for row, place in np.argwhere(is_far & ((low < high) | (np.abs(seen[0] - low) > 1))):
            return (
                f"at {spelled(design)} the simulator gives {low[place]:.6g} to {high[place]:.6g}, "
                f"far from the measured {seen[0, row, place]:.6g}. Check that row, the priors and "
                "the simulator's noise"
            )
    return ""


def _strange_table(simulated: Floats, seen: Floats) -> str:
    """Whether the network would have to answer far from all that it has learned from."""
    if not simulated.size:
        return ""
    tree = KDTree(simulated[1024:])
    if tree.query(seen)[0][0] <= 1.25 * tree.query(simulated[:1024])[0].max():
        return ""
    return "no simulated table resembles the measurements. Check the priors and the noise"


def _untrusted(cause: str) -> InputError:
    return InputError(f"A posterior by simulation cannot be trusted here: {cause}.")
