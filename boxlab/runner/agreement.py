"""Tests simulated outcomes against the likelihood that the posterior uses."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from boxlab.core.data import Floats
from boxlab.model.distributions import log_density
from boxlab.model.program import Latents, Program

_FALSE_ALARM = 1e-7
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_GRID = 2048  # values in one evaluation of the density


def disagreement(
    program: Program, latents: Latents, inputs: Sequence[float], draws: Floats
) -> str | None:
    """How the columns of `draws` differ from their densities under `latents`, or None."""
    size = program.outcome_size
    for column, values in enumerate(draws.T):
        factor, element = divmod(column, size)
        one = {name: value[factor] for name, value in latents.items()}

        def density(at: Floats, one: Latents = one, f: int = factor, e: int = element) -> Floats:
            padded = np.resize(at.ravel(), _GRID)
            table = np.asarray(_densities(program, one, np.array(inputs), f, padded))
            return np.asarray(table[: at.size, e].reshape(at.shape))

        if np.isnan(at_draws := density(values[:_GRID])).all():
            continue  # part of a joint density, which has no margins to test
        if not np.all(at_draws > 0):
            return f"outcome {column + 1} takes values that the likelihood calls impossible."
        is_discrete = np.all(values == np.round(values))
        seen, chances = (_by_value if is_discrete else _by_interval)(values, density)
        seen, chances = (
            np.append(seen, len(values) - seen.sum()),
            np.append(chances, 1 - chances.sum()),
        )
        chances = np.clip(chances, 0, 1)
        tails = (
            stats.binom.cdf(seen, len(values), chances),
            stats.binom.sf(seen - 1, len(values), chances),
        )
        if np.min(tails) < _FALSE_ALARM:
            return f"outcome {column + 1} is not drawn as often as its density says."
    return None


def _by_value(values: Floats, density: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Counts and probabilities of up to ten runs of whole numbers."""
    whole = np.arange(values.min(), values.max() + 1)
    if len(whole) > _GRID:
        return _by_interval(values, lambda at: density(np.round(at)))
    run = np.arange(len(whole)) * 10 // len(whole)
    seen = np.bincount(run[(values - whole[0]).astype(int)], minlength=10)
    return seen.astype(float), np.bincount(run, density(whole), minlength=10).astype(float)


def _by_interval(values: Floats, density: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Counts and probabilities between quantiles, which come from a few of the draws."""
    edges = np.quantile(values[:200], np.linspace(0.05, 0.95, 10))
    halves = np.diff(edges)[:, None] / 2
    chances = (halves * density(edges[:-1, None] + halves * (1 + _NODES))) @ _NODE_WEIGHTS
    return np.histogram(values, edges)[0].astype(float), chances


@partial(jax.jit, static_argnames="program")
def _densities(
    program: Program, latents: Latents, inputs: Array, factor: Array, values: Array
) -> Array:
    """The density of each element of the outcome, at each value. NaN within a joint density."""
    sites = program.outcomes(latents, inputs, factor)

    def at(value: Array) -> Array:
        parts = []
        for site, shape in zip(sites, program.outcome_shapes, strict=True):
            logs = log_density(site, jnp.full(shape, value))
            parts.append(jnp.ravel(logs if logs.shape == shape else jnp.full(shape, jnp.nan)))
        return jnp.exp(jnp.concatenate(parts))

    return jax.vmap(at)(values)
