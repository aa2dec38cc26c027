"""Samples a user's model with PyMC, and evaluates it at each draw."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.logprob import conditional_logp
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph.replace import graph_replace

from boxlab.compat import OLD_ARVIZ
from boxlab.core.data import Floats
from boxlab.core.modelling import Progress
from boxlab.criticism.fitted import Diagnostics
from boxlab.criticism.predictive import draws_for

CHAINS = 4
_INTERPRETED_ROWS = 2000  # up to here, compiling a function takes longer than running it
_PRIOR_DRAWS = 2000
_LARGEST_DRAWN = 500  # numbers in a parameter whose prior is drawn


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


def initial_point(model: Any) -> dict[str, Floats]:
    """Where the sampler starts, as one draw."""
    start = pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=False,
    )
    point = pm.compile([], start, mode="FAST_COMPILE", random_seed=0)()
    return {rv.name: np.array([value]) for rv, value in zip(model.free_RVs, point, strict=True)}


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
    stats = trace.sample_stats
    divergences = int(np.sum(np.asarray(stats["diverging"]))) if "diverging" in stats else 0
    return chains, Diagnostics.of(chains.values(), CHAINS, draws, divergences)


def thinned(chains: Mapping[str, Floats], rows: int) -> dict[str, Floats]:
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in chains.items()}
    total = min(map(len, flat.values()), default=0)
    picks = np.linspace(0, total - 1, min(total, draws_for(rows))).astype(int)
    return {name: values[picks].astype(float) for name, values in flat.items()}


def sample_prior(model: Any, parameters: Mapping[str, Floats], seed: int) -> dict[str, Floats]:
    """Nothing if a prior is improper, or if a potential may be part of it."""
    small = [rv for rv in model.free_RVs if parameters[rv.name][0].size <= _LARGEST_DRAWN]
    if model.potentials or not small:
        return {}
    try:
        drawn = pm.draw(small, _PRIOR_DRAWS, random_seed=seed, mode="FAST_COMPILE")
    except (NotImplementedError, ValueError):  # or NumPy refuses what a vague prior has drawn
        return {}
    return {rv.name: np.asarray(values, float) for rv, values in zip(small, drawn, strict=True)}


def at_draws(
    model: Any, outputs: Sequence[Any], parameters: Mapping[str, Floats], seed: int = 0
) -> list[Floats]:
    """Each of `outputs`, which may be random, at each draw of the model's parameters."""
    reseed_rngs(find_rng_nodes(list(outputs)), seed)
    return _mapped(model, model.free_RVs, outputs, parameters)


def log_densities(
    model: Any, sites: Sequence[Any], parameters: Mapping[str, Floats]
) -> list[Floats]:
    """At each draw: the log prior as the model states it, each site's terms, and all the rest."""
    free = {rv: rv.type() for rv in model.free_RVs}
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    terms = conditional_logp(free | observed)
    others = [terms[value] for rv, value in observed.items() if rv not in sites]
    if model.potentials:
        others += graph_replace(model.potentials, free | observed, strict=False)
    prior, rest = (
        sum((term.sum() for term in parts), pytensor.tensor.constant(0.0))
        for parts in ([terms[value] for value in free.values()], others)
    )
    outputs = [prior, *(terms[observed[site]] for site in sites), rest]
    return _mapped(model, list(free.values()), outputs, parameters)


def _mapped(
    model: Any, inputs: Sequence[Any], outputs: Sequence[Any], parameters: Mapping[str, Floats]
) -> list[Floats]:
    count = min(map(len, parameters.values()), default=draws_for(1))
    sizes = [model.rvs_to_values[rv].eval(mode="FAST_COMPILE").size for rv in model.observed_RVs]
    mode = None if count > 10 and sum(sizes) > _INTERPRETED_ROWS else "FAST_COMPILE"
    function = pm.compile(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")
    found = [
        function(*(np.asarray(parameters[rv.name][draw], rv.dtype) for rv in model.free_RVs))
        for draw in range(count)
    ]
    return [np.array(part, dtype=float) for part in zip(*found, strict=True)]
