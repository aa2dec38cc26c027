"""What the worker can be asked to do with a program. Requests and results are plain JSON."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.compat import effective_size, r_hat
from boxlab.core.data import Floats

from .loo import leave_one_out, log_mean_exp
from .posterior import SMALL_TABLE, Posterior
from .program import Program
from .sampler import CHAINS, DRAWS_PER_CHAIN, Chains, run_chains
from .template import Template

Table: TypeAlias = Mapping[str, list[float]]  # whole numbers arrive as ints

KEPT_PROGRAMS = 128
VERSIONS = {name: version(name) for name in ("pymc", "pytensor", "arviz", "jax")}

_programs: dict[tuple[str, ...], Program] = {}


def screen(source: str, data: Table, outcomes: list[list[float]], seed: int) -> float:
    """The Laplace approximation to the log evidence."""
    return _checked(source, data, outcomes).laplace(seed).log_evidence


def sample_prior(source: str, data: Table, seed: int) -> dict[str, Any]:
    posterior = _load(source, data)
    draws = posterior.program.draw_prior(posterior.slots, CHAINS * DRAWS_PER_CHAIN, seed)
    return {"draws": draws.tolist(), "elpd": [], "diagnostics": {}, "versions": VERSIONS}


def sample(source: str, data: Table, outcomes: list[list[float]], seed: int) -> dict[str, Any]:
    """Posterior draws, each row's leave-one-out log density, and diagnostics of both."""
    posterior, rows = _checked(source, data, outcomes), _rows(data)
    rng = np.random.default_rng(seed)
    start = posterior.laplace(seed)
    first = start.mode + rng.uniform(-1, 1, (CHAINS, len(start.mode))) @ start.root.T
    first[~np.isfinite(posterior.potential(first)[1]).all(axis=1)] = start.mode
    chains = run_chains(posterior.potential, first, start.root, rng)
    worst_r_hat = _worst_r_hat(chains)
    if chains.divergences or not worst_r_hat < 1.03:
        last = chains.draws[:, -1]
        chains = run_chains(
            posterior.potential, last, chains.root, rng, acceptance=0.95, thinning=2
        )
        worst_r_hat = _worst_r_hat(chains)
    draws = np.concatenate(chains.draws)
    sizes = [effective_size(one) for one in np.moveaxis(chains.draws, -1, 0)]
    if not np.isfinite([worst_r_hat, *sizes]).all():
        raise ValueError("Its chains did not move.")

    def refit(row: int) -> Floats:
        weights = posterior.weights.copy()
        weights[row] = 0
        others = replace(posterior, weights=weights)
        unseen = run_chains(others.potential, chains.draws[:, -1], chains.root, rng)
        return posterior.log_likelihood(np.concatenate(unseen.draws))[:, row]

    loo = leave_one_out(
        posterior.log_likelihood(draws)[:, :rows],
        efficiency=min(float(np.mean(sizes)) / len(draws), 1.0),
        refit=refit,
        max_refits=10 if rows <= SMALL_TABLE else 2,
    )
    parameters = posterior.program.named(posterior.slots, draws)
    diagnostics = {
        "r_hat": worst_r_hat,
        "ess": min(sizes),
        "divergences": chains.divergences,
        "pareto_k": float(loo.pareto_k.max()) if np.isfinite(loo.pareto_k).all() else None,
        "refitted_rows": loo.refitted,
        "unreliable_rows": loo.unreliable,
        "parameters": {
            name: {"mean": values.mean(axis=0).tolist(), "sd": values.std(axis=0).tolist()}
            for name, values in parameters.items()
        },
    }
    return {
        "draws": draws.tolist(),
        "elpd": loo.elpd.tolist(),
        "diagnostics": diagnostics,
        "versions": VERSIONS,
    }


def predict(source: str, data: Table, draws: list[list[float]], seed: int) -> Any:
    """Simulated outcomes, nested as (draws, rows, outcomes)."""
    posterior = _load(source, data)
    simulated = posterior.program.draw_outcomes(posterior.slots, np.array(draws), seed)
    return simulated[:, : _rows(data)].tolist()


def log_density(source: str, data: Table, draws: list[list[float]]) -> Any:
    """Each row's log predictive density."""
    terms = _load(source, data).log_likelihood(np.array(draws))
    return log_mean_exp(terms[:, : _rows(data)]).tolist()


JOBS: Mapping[str, Any] = {
    job.__name__: job for job in (screen, sample_prior, sample, predict, log_density)
}


def _worst_r_hat(chains: Chains) -> float:
    return float(np.max([r_hat(one) for one in np.moveaxis(chains.draws, -1, 0)]))


def _checked(source: str, data: Table, outcomes: list[list[float]]) -> Posterior:
    posterior = _load(source, data)
    posterior.program.check_outcomes(posterior.slots, [_padded(values) for values in outcomes])
    return posterior


def _load(source: str, data: Table) -> Posterior:
    template = Template.of(source)
    slots = template.values({name: _padded(values) for name, values in data.items()})
    key = (template.code, *(f"{slot.dtype} {slot.ndim}" for slot in slots))
    _programs[key] = program = _programs.pop(key, None) or Program(template.code, slots)
    if len(_programs) > KEPT_PROGRAMS:
        del _programs[next(iter(_programs))]
    rows = _rows(data)
    return Posterior(program, slots, (np.arange(_padded_length(rows)) < rows).astype(np.float64))


def _rows(data: Table) -> int:
    return len(next(iter(data.values())))


def _padded(values: list[float]) -> NDArray[Any]:
    return np.resize(values, _padded_length(len(values)))


def _padded_length(rows: int) -> int:
    """Small tables share a few lengths, so that one more row does not mean a new compilation."""
    return next((length for length in (16, 32, 64) if rows <= length), rows)
