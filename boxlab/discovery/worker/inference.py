"""From a program's density to its evidence, its draws and each row's leave-one-out score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from boxlab.compat import r_hat
from boxlab.core.data import Floats
from boxlab.discovery.worker.densities import LogDensity
from boxlab.errors import InputError
from boxlab.inference.laplace import LEAST_VECTOR, PRIOR_DRAWS, Laplace, approximate, prior_scales
from boxlab.inference.loo import importance_sampled, leave_one_out
from boxlab.inference.mcmc import Schedule, begin, run_again, run_chains

HUGE_TABLE = 20_000
MOST_PARAMETERS = 2000


def find_mode(density: LogDensity, seed: int) -> Laplace:
    program = density.bound.program
    if (size := sum(program.sizes)) > MOST_PARAMETERS:
        raise InputError(f"It has {size} parameters, and at most {MOST_PARAMETERS} can be fitted.")
    prior = program.draw_prior(PRIOR_DRAWS, seed)
    transformed = [rv for rv in program.latents if program.model.rvs_to_transforms[rv]]
    _, scale, vague = prior_scales(prior, program.coordinates(transformed))
    centre = program.initial_point()  # the prior's median may be a hopeless start
    jittered = centre + np.random.default_rng(seed).uniform(-1, 1, prior.shape)
    sized = zip(program.latents, program.sizes, strict=True)
    found = approximate(
        density.potential,
        np.vstack([centre, np.where(vague | np.isnan(prior), jittered, prior)]),
        scale,
        density.width,
        inner=program.coordinates([rv for rv, count in sized if count >= LEAST_VECTOR]),
        held=program.coordinates(program.parents()),
    )
    if found is None:
        raise InputError(
            "It gives the data no probability, wherever it starts. Check that each outcome is in "
            "its distribution's range, that rates and scales stay positive and probabilities "
            "between 0 and 1, and that nothing is divided by zero."
        )
    return found


def infer(density: LogDensity, start: Laplace, seed: int) -> tuple[Floats, Floats, dict[str, Any]]:
    """Draws shaped (chains, draws, parameters), each row's elpd, and diagnostics of both."""
    rng, rows, width = np.random.default_rng(seed), len(density.y), density.width
    schedule = Schedule(draws=125 if width > 4 or rows > HUGE_TABLE else 250)
    chains = begin(density.potential, [start], width, rng, schedule)
    # On a huge table a second run takes minutes, so a mild fault is only reported.
    if not chains.mixed and (rows <= HUGE_TABLE or not chains.r_hat < 1.1):
        chains = run_again(density.potential, chains, rng, schedule.draws, chains.diverged)
    worst, sizes = chains.r_hat, chains.effective_sizes
    if not np.isfinite([worst, *sizes]).all():
        raise InputError("Its chains did not move. Use priors and inputs on a moderate scale.")
    draws = np.concatenate(chains.draws)

    def refit(left_out: Sequence[int], power: float) -> Floats:
        others = replace(density, left_out=tuple(left_out))

        def tempered(points: Floats) -> tuple[Floats, Floats]:
            without, whole = others.potential(points), density.potential(points)
            energy, gradient = ((1 - power) * without[i] + power * whole[i] for i in (0, 1))
            return energy, gradient

        brief = Schedule(draws=schedule.draws // 2, warmup=(10, 12, 16, 8))
        potential = tempered if power else others.potential
        moved = run_chains(potential, chains.draws[:, -1], chains.root, rng, brief, chains.step)
        return density.log_likelihood(np.concatenate(moved.draws))[:, left_out]

    terms = density.log_likelihood(draws)
    totals = terms.sum(axis=1).reshape(width, -1)
    efficiency = min(float(np.mean(sizes)) / len(draws), 1.0)
    loo = leave_one_out(terms, efficiency, refit, 10 if rows <= 50 else 4 if width > 4 else 2)
    if not np.isfinite(loo.elpd).all():
        row = 1 + np.flatnonzero(~np.isfinite(loo.elpd))[0]
        raise InputError(f"Fitted to the other rows, it gives row {row} no probability.")
    diagnostics = {
        "r_hat": worst,
        "r_hat_of_likelihood": r_hat(totals) if np.ptp(totals) > 1e-9 else 1.0,
        "ess": min(sizes),
        "divergences": chains.divergences,
        **loo.diagnostics,
        "p_loo": _p_loo(terms, loo.elpd),
    }
    return chains.draws, loo.elpd, diagnostics


def sketch(density: LogDensity, start: Laplace, seed: int) -> tuple[Floats, Floats, dict[str, Any]]:
    """As `infer`, in a tenth of the time. The elpd flatters a model with a bad Pareto k."""
    schedule = Schedule(draws=256 // density.width, warmup=(8, 10, 6), most_steps=12)
    rng = np.random.default_rng(seed)
    draws = begin(density.potential, [start], density.width, rng, schedule).draws
    elpd = importance_sampled(terms := density.log_likelihood(np.concatenate(draws)), 1.0)[0]
    return draws, elpd, {"p_loo": _p_loo(terms, elpd)}


def _p_loo(terms: Floats, elpd: Floats) -> float:
    """The effective number of parameters."""
    return float((logsumexp(terms, axis=0, b=1 / len(terms)) - elpd).sum())
