"""Samples a user's model with PyMC, and evaluates it at each draw."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.logprob import conditional_logp
from pymc.pytensorf import find_rng_nodes, reseed_rngs

from boxlab.compat import OLD_ARVIZ, effective_size, r_hat
from boxlab.core.data import Floats
from boxlab.core.modelling import Progress
from boxlab.criticism.predictive import LEAST_DRAWS, MOST_DRAWS

CHAINS = 4
_MOST_CELLS = 20_000_000  # draws times rows
_MOST_DIAGNOSED = 200  # numbers of one parameter
_INTERPRETED_ROWS = 2000  # up to here, compiling a function takes longer than running it


@dataclass(frozen=True)
class Diagnostics:
    """The worst over all parameters. None where a chain did not move."""

    chains: int
    draws: int
    r_hat: float | None
    ess: float | None
    divergences: int

    def warnings(self) -> list[str]:
        found = []
        if self.r_hat is None or self.r_hat > 1.05:
            found.append("The chains disagree, so a finding may be the sampler's fault.")
        elif self.ess is None or self.ess < 100:
            found.append("The effective sample size is low, so the p-values are rough.")
        if found:
            found[0] += " Try more --draws, tighter priors or another parameterisation."
        if self.divergences:
            found.append(f"{self.divergences} transition(s) diverged: the posterior may be biased.")
        return found


@dataclass(frozen=True, eq=False)
class Draws:
    parameters: dict[str, Floats]
    log_prior: Floats
    log_likelihoods: list[Floats]  # for each site
    replicates: list[Floats]


@contextmanager
def quietly() -> Iterator[None]:
    """PyMC's remarks would repeat the diagnostics, and PyTensor logs the errors that it raises."""
    loggers = {log: log.level for log in map(logging.getLogger, ("pymc", "pytensor"))}
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def initial_terms(model: Any, sites: Sequence[Any]) -> list[Floats]:
    """Each site's log-likelihood where the sampler starts."""
    start = pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=False,
    )
    point = pm.compile([], start, mode="FAST_COMPILE", random_seed=0)()
    return list(_densities(model, sites, "FAST_COMPILE")(*point)[1:])


def sample_posterior(
    model: Any, draws: int, seed: int, progress: Progress
) -> tuple[dict[str, Floats], Diagnostics]:
    """Chains run in turn, in this process, since forking after JAX has started can hang."""
    if not model.free_RVs:
        return {}, Diagnostics(CHAINS, draws, 1.0, float(CHAINS * draws), 0)
    is_smooth = not model.discrete_value_vars
    # PyMC 5 without a C++ compiler would interpret every gradient.
    sampler = "numpyro" if OLD_ARVIZ and is_smooth and not pytensor.config.cxx else "pymc"
    progress(f"Sampling {CHAINS} chains of {draws} draws")
    trace = pm.sample(
        draws,
        tune=draws,
        chains=CHAINS,
        cores=1,
        model=model,
        random_seed=seed,
        nuts_sampler=sampler,
        var_names=[rv.name for rv in model.free_RVs],
        progressbar=False,
        compute_convergence_checks=False,
        **({"target_accept": 0.9} if is_smooth else {}),
    )
    chains = {rv.name: np.asarray(trace.posterior[rv.name]) for rv in model.free_RVs}
    if any(values.shape[:2] != (CHAINS, draws) for values in chains.values()):
        raise KeyboardInterrupt  # pm.sample swallows it, and returns what it has
    series = [
        one.astype(float)
        for values in chains.values()
        for one in np.moveaxis(values.reshape(CHAINS, draws, -1), -1, 0)[:_MOST_DIAGNOSED]
        if np.ptp(one) > 0
    ]
    worst = [np.nan, np.nan]
    if series:
        worst = [np.max(list(map(r_hat, series))), np.min(list(map(effective_size, series)))]
    stats = trace.sample_stats
    divergences = int(np.sum(np.asarray(stats["diverging"]))) if "diverging" in stats else 0
    largest, least = (float(value) if np.isfinite(value) else None for value in worst)
    return chains, Diagnostics(CHAINS, draws, largest, least, divergences)


def evaluate(
    model: Any, sites: Sequence[Any], chains: dict[str, Floats], rows: int, seed: int
) -> Draws:
    count = int(np.clip(_MOST_CELLS // rows, LEAST_DRAWS + 50, MOST_DRAWS))
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in chains.items()}
    if flat:
        total = len(next(iter(flat.values())))
        count = min(count, total)
        flat = {name: v[np.linspace(0, total - 1, count).astype(int)] for name, v in flat.items()}
    mode = "FAST_COMPILE" if rows <= _INTERPRETED_ROWS else None
    densities = _densities(model, sites, mode)
    simulate = pm.compile(model.free_RVs, list(sites), mode=mode, on_unused_input="ignore")
    reseed_rngs(find_rng_nodes(list(sites)), seed)
    points = [
        [np.asarray(flat[rv.name][draw], dtype=rv.dtype) for rv in model.free_RVs]
        for draw in range(count)
    ]
    terms, replicates = (
        [np.array(part, dtype=float) for part in zip(*(f(*p) for p in points), strict=True)]
        for f in (densities, simulate)
    )
    return Draws(
        {name: v.astype(float) for name, v in flat.items()}, terms[0], terms[1:], replicates
    )


def _densities(model: Any, sites: Sequence[Any], mode: str | None) -> Any:
    """From the parameters, as the model states them, to the log prior and each site's terms."""
    free = {rv: rv.type() for rv in model.free_RVs}
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    terms = conditional_logp(free | observed)
    prior = sum((terms[value].sum() for value in free.values()), pytensor.tensor.constant(0.0))
    outputs = [prior, *(terms[observed[site]] for site in sites)]
    return pm.compile(list(free.values()), outputs, mode=mode, on_unused_input="ignore")
