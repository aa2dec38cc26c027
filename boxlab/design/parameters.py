"""The numbers in a model's latents, each by a name such as `ka` or `b[2]`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Posterior
from boxlab.design.eig.results import sites_at
from boxlab.inference.posterior import WorldPosterior


class Marginal(NamedTuple):
    mean: float
    sd: float
    low: float  # of the central 95%
    high: float


def elements(sites: Mapping[str, Any]) -> dict[str, float]:
    """From arrays by site to numbers by name."""
    return {
        _name(site, index): float(value)
        for site, values in sites.items()
        for index, value in np.ndenumerate(np.asarray(values))
    }


def marginals(posterior: Posterior) -> dict[str, Marginal]:
    found, (sites, weights) = {}, _weighted_draws(posterior)
    for site, values in sites.items():
        for index in np.ndindex(values.shape[1:]):
            draws = np.where(weights > 0, values[:, *index], 0.0)
            mean = weights @ draws
            ends = np.quantile(draws, [0.025, 0.975], method="inverted_cdf", weights=weights)
            figures = mean, np.sqrt(weights @ (draws - mean) ** 2), *ends
            found[_name(site, index)] = Marginal(*map(float, figures))
    return found


def listing(names: Iterable[str], most: int = 12) -> str:
    *others, last = names
    if len(others) > most:
        others, last = others[:most], f"{len(others) + 1 - most} more"
    return f"{', '.join(others)} and {last}" if others else last


def site_of(name: str, sites: Mapping[str, Any]) -> str:
    return name if name in sites else name.rpartition("[")[0]


def _weighted_draws(posterior: Posterior) -> tuple[Mapping[str, Floats], Floats]:
    """Where there are particles, all of them: an evaluation's `sd_now` is from the same."""
    if isinstance(posterior, WorldPosterior) and posterior.sampler.program.num_factors == 1:
        (run,) = posterior.sampler.replicate(0)
        weights = np.asarray(run.particles.weights)
        return sites_at(run.program, np.asarray(run.particles.z), 0), weights / weights.sum()
    sites = {name: np.concatenate(chains) for name, chains in posterior.parameter_draws().items()}
    count = max(map(len, sites.values()), default=1)
    return sites, np.full(count, 1 / count)


def _name(site: str, index: tuple[int, ...]) -> str:
    return f"{site}[{','.join(map(str, index))}]" if index else site
