"""From a posterior to draws, their diagnostics and each row's leave-one-out score."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from boxlab.compat import effective_size, r_hat
from boxlab.core.data import Floats
from boxlab.discovery.worker.laplace import Laplace, approximate
from boxlab.discovery.worker.loo import importance_sampled, leave_one_out
from boxlab.discovery.worker.posterior import Posterior
from boxlab.discovery.worker.program import Bound
from boxlab.discovery.worker.sampler import Chains, Effort, run_chains
from boxlab.errors import InputError

HUGE_TABLE = 20_000
SMALL_MASS = 0.15  # below which one point gives a mass to within about 1%


def prepare(bound: Bound, y: Floats, seed: int) -> tuple[Posterior, Laplace]:
    """Where a density stands for a mass and is wide, its value at the count is that mass."""
    ours = bound.program.key is not None  # another's density could have a spike at each count
    if ours and bound.program.rounded and y.shape[1] == 1 and y.std() > 1 / SMALL_MASS:
        with suppress(InputError):
            start = approximate(posterior := Posterior(bound, y, nodes=1), seed)
            if posterior.log_likelihood(start.mode[None]).max() < np.log(SMALL_MASS):
                return posterior, start
    return (posterior := Posterior(bound, y)), approximate(posterior, seed)


def infer(posterior: Posterior, start: Laplace, seed: int) -> tuple[Floats, Floats, dict[str, Any]]:
    """Draws shaped (chains, draws, parameters), each row's elpd, and diagnostics of both."""
    rng, rows, width = np.random.default_rng(seed), len(posterior.y), posterior.width
    effort = Effort(draws=125 if width > 4 or rows > HUGE_TABLE else 250)
    chains = _begin(posterior, start, rng, effort)
    worst, sizes = _mixing(chains)
    diverged = chains.divergences > 0.005 * width * effort.draws
    sluggish = not (worst < 1.05 and min(sizes) > 0.1 * width * effort.draws)
    # On a huge table a second run takes minutes, so a mild fault is only reported.
    if (diverged or sluggish) and (rows <= HUGE_TABLE or not worst < 1.1):
        effort = replace(
            effort, acceptance=0.95 if diverged else 0.88, longest_path=6, most_steps=64, thinning=2
        )
        chains = _resume(posterior, chains, rng, effort)
        worst, sizes = _mixing(chains)
    if not np.isfinite([worst, *sizes]).all():
        raise InputError("Its chains did not move. Use priors and inputs on a moderate scale.")
    draws = np.concatenate(chains.draws)

    def refit(left_out: Sequence[int], power: float) -> Floats:
        others = replace(posterior, left_out=tuple(left_out))

        def tempered(points: Floats) -> tuple[Floats, Floats]:
            without, whole = others.potential(points), posterior.potential(points)
            height, gradient = ((1 - power) * without[i] + power * whole[i] for i in (0, 1))
            return height, gradient

        brief = Effort(draws=effort.draws // 2, warmup=(10, 12, 16, 8))
        potential = tempered if power else others.potential
        moved = run_chains(potential, chains.draws[:, -1], chains.root, rng, brief, chains.step)
        return posterior.log_likelihood(np.concatenate(moved.draws))[:, left_out]

    terms = posterior.log_likelihood(draws)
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
        "pareto_k": float(loo.pareto_k.max()) if np.isfinite(loo.pareto_k).all() else None,
        "refitted_rows": loo.refitted,
        "refits": loo.refits,
    }
    return chains.draws, loo.elpd, diagnostics


def sketch(
    posterior: Posterior, start: Laplace, seed: int
) -> tuple[Floats, Floats, dict[str, Any]]:
    """As `infer`, in a tenth of the time. The elpd flatters a model with a bad Pareto k."""
    effort = Effort(draws=256 // posterior.width, warmup=(8, 10, 6), most_steps=12)
    draws = _begin(posterior, start, np.random.default_rng(seed), effort).draws
    return draws, importance_sampled(posterior.log_likelihood(np.concatenate(draws)), 1.0)[0], {}


def _begin(
    posterior: Posterior, start: Laplace, rng: np.random.Generator, effort: Effort
) -> Chains:
    first = start.mode + rng.uniform(-1, 1, (posterior.width, len(start.mode))) @ start.root.T / 2
    height, gradient = posterior.potential(first)
    # Along a curved ridge the Gaussian can put a chain far up the side.
    lost = ~(height + 0 * gradient.sum(axis=1) < np.nanmin([*height, np.inf]) + 20 + len(first.T))
    first[lost] = start.mode
    return run_chains(posterior.potential, first, start.root, rng, effort)


def _resume(posterior: Posterior, last: Chains, rng: np.random.Generator, effort: Effort) -> Chains:
    return run_chains(posterior.potential, last.draws[:, -1], last.root, rng, effort, last.step)


def _mixing(chains: Chains) -> tuple[float, list[float]]:
    """The worst R-hat, and each parameter's effective sample size."""
    each = np.moveaxis(chains.draws, -1, 0)
    return float(np.max([r_hat(one) for one in each])), [effective_size(one) for one in each]
