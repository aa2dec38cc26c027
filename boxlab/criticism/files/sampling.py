"""Samples a user's PyMC model, and evaluates it at each draw."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from jax import Array
from numpy.typing import NDArray
from pymc.logprob import conditional_logp
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from threadpoolctl import threadpool_limits

from boxlab.compat import OLD_ARVIZ
from boxlab.core.data import Floats
from boxlab.core.modelling import Progress
from boxlab.core.posterior import evenly_spaced
from boxlab.criticism.fitted import Diagnostics
from boxlab.criticism.predictive import draws_for
from boxlab.inference import mcmc
from boxlab.inference.laplace import LEAST_VECTOR, PRIOR_DRAWS, Laplace, approximate, prior_scales
from boxlab.model.pymc import logp as _translations  # noqa: F401  (it registers them with JAX)
from boxlab.model.pymc.graphs import in_jax, in_python, observed_values

_Sampled: TypeAlias = tuple[dict[str, Floats], int]  # each parameter's chains, and the divergences

CHAINS, PYMC_CHAINS = 16, 4
_BLOCK = 100  # draws of each chain between two reports of progress, at least
_ENOUGH_DRAWS = 400  # in all, after an interruption
_MOST_PARAMETERS = 300  # for a dense mass matrix
_RIVAL_MODE = 5.0  # nats behind the best, within which a mode gets chains of its own
_GOOD_R_HAT = 1.05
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


def initial_point(model: Any, transformed: bool = False) -> dict[str, Floats]:
    """Where the sampler starts, as one draw."""
    start = pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=transformed,
    )
    point = pm.compile([], start, mode="FAST_COMPILE", random_seed=0)()
    return {rv.name: np.array([value]) for rv, value in zip(model.free_RVs, point, strict=True)}


@dataclass(frozen=True)
class _CutShort(Diagnostics):
    interrupted: bool = True

    def warnings(self) -> list[str]:
        so_far = f"{self.chains} chain(s) of {self.draws:,}"
        return [
            f"Interrupted: these checks rest on the draws so far, {so_far}.",
            *super().warnings(),
        ]


def sample_posterior(
    model: Any, draws: int, seed: int, progress: Progress
) -> tuple[dict[str, Floats], Diagnostics]:
    """Each parameter shaped (chains, draws, ...). Ctrl-C gives the draws so far, if enough."""
    if not model.free_RVs:
        return {}, Diagnostics(CHAINS, draws, 1.0, float(CHAINS * draws), 0)
    found, kind = None, Diagnostics
    try:
        with threadpool_limits(1, "blas"):  # on matrices this small, threads only wait
            for sampled in _ever_better(model, draws, seed, progress):
                found = sampled
    except KeyboardInterrupt:
        if found is None:
            raise
        kind = _CutShort
        progress("Interrupted. Checking the draws so far; a second Ctrl-C stops at once")
    assert found is not None
    chains, divergences = found
    count, length = next(iter(chains.values())).shape[:2]
    return chains, kind.of(chains.values(), count, length, divergences)


def _ever_better(model: Any, draws: int, seed: int, progress: Progress) -> Iterator[_Sampled]:
    """Our own sampler takes seconds. PyMC's serves where that cannot run, or does not converge."""
    rng, modes = np.random.default_rng(seed), []
    progress("Seeking the posterior's modes")
    with suppress(Exception):  # PyTensor and JAX say in many ways that a graph has no gradient
        modes = (density := _Density(model)).modes(rng)
    if modes:
        for chains in _by_hmc(density, modes, draws, rng, progress):
            if not (np.isfinite(chains.r_hat) and density.is_pymcs(chains.draws[:3, -1])):
                break
            yield density.sampled(chains)
        else:
            if chains.r_hat <= _GOOD_R_HAT or _keep_to_their_modes(chains, len(modes)):
                return
    yield from _by_pymc(model, draws, seed, progress)


def _by_hmc(
    density: "_Density",
    modes: Sequence[Laplace],
    draws: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Iterator[mcmc.Chains]:
    """Ever longer chains. At the first sign of trouble they start again, with smaller steps."""
    progress(f"Tuning {CHAINS} chains")
    first, is_careful = min(draws, _BLOCK), False
    chains = mcmc.begin(density.potential, modes, CHAINS, rng, mcmc.Schedule(first))
    while True:
        yield chains
        if not is_careful and (chains.divergences or not chains.mixed):
            progress(f"Tuning {CHAINS} chains again, with smaller steps")
            chains = mcmc.run_again(density.potential, chains, rng, first, chains.divergences > 0)
            is_careful = True
        elif (done := chains.draws.shape[1]) < draws:
            progress(f"Sampling {CHAINS} chains: {done:,} of {draws:,} draws")
            more = min(draws - done, max(_BLOCK, done // 4))
            chains = mcmc.extend(density.potential, chains, rng, more)
        else:
            return


def _keep_to_their_modes(chains: mcmc.Chains, modes: int) -> bool:
    """Whether only those that began apart disagree. PyMC's few chains might hide that."""
    groups = (replace(chains, draws=chains.draws[first::modes]) for first in range(modes))
    return chains.r_hat > 1.2 and all(each.r_hat < 1.1 for each in groups)


class _Density:
    """A model's joint density in JAX, of one flat vector on PyMC's unconstrained scale."""

    def __init__(self, model: Any) -> None:
        self._model, starts = model, initial_point(model, transformed=True).values()
        self._shapes, self._sizes = [one.shape[1:] for one in starts], [one.size for one in starts]
        self._start = np.concatenate(list(starts), axis=None)
        if model.discrete_value_vars or len(self._start) > _MOST_PARAMETERS:
            raise NotImplementedError
        self._values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        checks = in2out(local_check_parameter_to_ninf_switch)  # or JAX would drop them
        self._logp = rewrite_graph(model.logp(), include=(), custom_rewrite=checks)
        logp = in_jax(self._values, self._logp)
        self._in_pymc = in_python(self._values, self._logp)
        stated = [in_jax(self._values, rv) for rv in model.replace_rvs_by_values(model.free_RVs)]

        def potential(point: Array) -> Array:
            energy, gradient = jax.value_and_grad(lambda z: -logp(*self._split(z)))(point)
            return jnp.append(energy, gradient)

        self._potential = jax.jit(jax.vmap(potential))
        self._stated = jax.jit(jax.vmap(lambda z: [each(*self._split(z)) for each in stated]))

    def potential(self, points: Floats) -> tuple[Floats, Floats]:
        found = np.concatenate([np.asarray(self._potential(each)) for each in _blocks(points)])
        return found[: len(points), 0], found[: len(points), 1:]

    def is_pymcs(self, points: Floats) -> bool:
        """Whether PyMC itself gives the same density there."""
        types = [value.dtype for value in self._values]
        theirs = [self._in_pymc(*map(np.asarray, self._split(point), types)) for point in points]
        return bool(np.allclose(-self.potential(points)[0], theirs, 1e-6, 1e-3))

    def sampled(self, chains: mcmc.Chains) -> _Sampled:
        by_draw = [self._stated(points) for points in chains.draws.swapaxes(0, 1)]
        stated = [np.stack(each, axis=1) for each in zip(*by_draw, strict=True)]
        names = [rv.name for rv in self._model.free_RVs]
        return dict(zip(names, stated, strict=True)), chains.divergences

    def modes(self, rng: np.random.Generator) -> list[Laplace]:
        """The best from the prior's draws, and those that PyMC's own chains might have found."""
        latents, transforms = self._model.free_RVs, self._model.rvs_to_transforms
        prior = self._prior_draws(int(rng.integers(2**31)))
        _, scale, vague = prior_scales(prior, self._where([bool(transforms[rv]) for rv in latents]))
        jittered = self._start + rng.uniform(-1, 1, prior.shape)
        above = set(ancestors([given for rv in latents for given in rv.owner.inputs]))
        inner = self._where([size >= LEAST_VECTOR for size in self._sizes])
        held = self._where([rv in above for rv in latents])
        widely = np.vstack([self._start, np.where(vague | np.isnan(prior), jittered, prior)])
        tried = (
            approximate(self.potential, starts, scale, CHAINS, inner=inner, held=held)
            for starts in (widely, *jittered[:PYMC_CHAINS, None])
        )
        found = sorted(filter(None, tried), key=lambda each: -each.log_evidence)
        return [each for each in found if each.log_evidence > found[0].log_evidence - _RIVAL_MODE]

    def _prior_draws(self, seed: int) -> Floats:
        """NaN if a prior is improper."""
        transforms = [(rv, self._model.rvs_to_transforms[rv]) for rv in self._model.free_RVs]
        free = [each.forward(rv, *rv.owner.inputs) if each else rv for rv, each in transforms]
        flat = pt.concatenate([each.ravel() for each in free])
        try:
            drawn = pm.draw(flat, PRIOR_DRAWS, random_seed=seed, mode="FAST_COMPILE")
        except (NotImplementedError, ValueError):
            return np.full((PRIOR_DRAWS, len(self._start)), np.nan)
        return np.where(np.isfinite(drawn), drawn, np.nan)

    def _where(self, chosen: Sequence[bool]) -> NDArray[np.bool_]:
        return np.repeat(chosen, self._sizes)

    def _split(self, point: Any) -> list[Any]:
        parts = zip(np.cumsum(self._sizes), self._sizes, self._shapes, strict=True)
        return [point[end - size : end].reshape(shape) for end, size, shape in parts]


def _blocks(points: Floats) -> Floats:
    """Any other number of points would mean another compilation."""
    return np.resize(points, (-(-len(points) // CHAINS), CHAINS, points.shape[1]))


def _by_pymc(model: Any, draws: int, seed: int, progress: Progress) -> Iterator[_Sampled]:
    """Chains run in turn, in this process, since forking after JAX has started can hang."""
    is_smooth = not model.discrete_value_vars
    # PyMC 5 without a C++ compiler would interpret every gradient.
    sampler = "numpyro" if OLD_ARVIZ and is_smooth and not pytensor.config.cxx else "pymc"
    made = np.zeros(PYMC_CHAINS, int)

    def watch(trace: Any, draw: Any) -> None:
        """PyMC swallows Ctrl-C, and goes on to its next chain."""
        if (made[: draw.chain] < 2 * draws).any():
            raise KeyboardInterrupt
        if not made[draw.chain] % _BLOCK:
            progress(f"Sampling by PyMC: {made.sum() / (2 * draws * PYMC_CHAINS):.0%}")
        made[draw.chain] += 1

    progress("Sampling by PyMC")
    try:
        trace = pm.sample(
            draws,
            tune=draws,
            chains=PYMC_CHAINS,
            cores=1,
            model=model,
            random_seed=seed,
            nuts_sampler=sampler,
            var_names=[rv.name for rv in model.free_RVs],
            progressbar=False,
            compute_convergence_checks=False,
            callback=watch,
            **({"target_accept": 0.9} if is_smooth else {}),
        )
    except ValueError as error:
        if "Not enough samples" in str(error):  # it was interrupted while tuning
            raise KeyboardInterrupt from None
        raise
    chains = {rv.name: np.asarray(trace.posterior[rv.name]) for rv in model.free_RVs}
    stats = getattr(trace, "sample_stats", {})  # a Gibbs sampler has none
    total = trace.posterior.sizes["chain"] * trace.posterior.sizes["draw"]
    if total >= min(_ENOUGH_DRAWS, PYMC_CHAINS * draws):
        yield chains, int(np.sum(np.asarray(stats["diverging"]))) if "diverging" in stats else 0
    if total < PYMC_CHAINS * draws:
        raise KeyboardInterrupt


def thinned(chains: Mapping[str, Floats], rows: int) -> dict[str, Floats]:
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in chains.items()}
    total = min(map(len, flat.values()), default=0)
    picks = evenly_spaced(total, draws_for(rows))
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
    return _mapped(model, model.free_RVs, outputs, parameters, seed)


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
        sum((term.sum() for term in parts), pt.constant(0.0))
        for parts in ([terms[value] for value in free.values()], others)
    )
    outputs = [prior, *(terms[observed[site]] for site in sites), rest]
    return _mapped(model, list(free.values()), outputs, parameters)


def _mapped(
    model: Any,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    parameters: Mapping[str, Floats],
    seed: int = 0,
) -> list[Floats]:
    count = min(map(len, parameters.values()), default=draws_for(1))
    sizes = [observed_values(model, rv).size for rv in model.observed_RVs]
    mode = None if count > 10 and sum(sizes) > _INTERPRETED_ROWS else "FAST_COMPILE"
    # PyMC seeds the generators anew as it compiles, so they cannot be seeded beforehand.
    function = pm.compile(
        list(inputs), list(outputs), random_seed=seed, mode=mode, on_unused_input="ignore"
    )
    found = [
        function(*(np.asarray(parameters[rv.name][draw], rv.dtype) for rv in model.free_RVs))
        for draw in range(count)
    ]
    return [np.array(part, dtype=float) for part in zip(*found, strict=True)]
