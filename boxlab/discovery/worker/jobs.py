"""What a worker can be asked to do with a program."""

import inspect
import traceback
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.discovery.worker.densities import LogDensity, crossed_log_likelihood
from boxlab.discovery.worker.guard import explain
from boxlab.discovery.worker.inference import find_mode, infer, sketch
from boxlab.discovery.worker.operations import use_array_forms
from boxlab.discovery.worker.script import Script
from boxlab.discovery.worker.standalone import standalone_source
from boxlab.errors import InputError
from boxlab.process.wire import pack, unpack

VERSIONS = {name: version(name) for name in ("pymc", "pytensor", "arviz", "jax")}
PRIOR_DRAWS = (16, 125)  # as chains and draws
KEPT_TRUSTED = 16

_scripts: dict[int, Script] = {}

use_array_forms()


def screen(script: Script, data: Dataset, seed: int) -> float:
    if not len(data):
        _prior_draws(script, 50, seed)
        return 0.0
    found = find_mode(LogDensity(script.measured, data.y), seed)
    script.verify(found.mode)
    return found.log_evidence


def sample(script: Script, data: Dataset, seed: int, rough: bool) -> dict[str, Any]:
    if len(data):
        start = find_mode(density := LogDensity(script.measured, data.y), seed)
        chains, elpd, diagnostics = (sketch if rough else infer)(density, start, seed)
        script.verify(chains[0, -1])
    else:
        draws = _prior_draws(script, int(np.prod(PRIOR_DRAWS)), seed)
        chains, elpd, diagnostics = draws.reshape(*PRIOR_DRAWS, -1), np.zeros(0), {}
    return {
        "chains": chains,
        "elpd": elpd,
        "parameters": script.measured.program.parameters(np.concatenate(chains)),
        "diagnostics": diagnostics,
        "versions": VERSIONS,
    }


def derived(script: Script, draws: Floats) -> dict[str, Floats]:
    return script.measured.program.derived(draws)


def pointwise(script: Script, data: Dataset, draws: Floats) -> Floats:
    return LogDensity(script.measured, data.y).log_likelihood(draws)


def replicate(
    script: Script, data: Dataset, draws: Floats, rows: Floats, seed: int
) -> dict[str, Floats]:
    density, kept = LogDensity(script.measured, data.y), rows.astype(int)
    return {
        "replicates": script.measured.simulate(draws, seed)[:, kept],
        "log_likelihood": density.log_likelihood(draws)[:, kept],
        "log_prior": density.log_prior(draws),
    }


def simulate(script: Script, x: Floats, draws: Floats, seed: int) -> Floats:
    return script.at(x).simulate(draws, seed)


def log_likelihood(script: Script, x: Floats, y: Floats, draws: Floats, seed: int) -> Floats:
    bound = script.at(x)
    return crossed_log_likelihood(bound, bound.widen(draws, seed), y)


def standalone(script: Script, source: str, data: Dataset, draws: Floats) -> str:
    return standalone_source(script, source, data, draws)


JOBS: dict[str, Callable[..., Any]] = {
    job.__name__: job
    for job in (screen, sample, derived, pointwise, replicate, simulate, log_likelihood, standalone)
}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Each job takes those of the request's values that it names."""
    job, given = JOBS[request["job"]], unpack(request)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            given["script"], wanted = _load(given), inspect.signature(job).parameters
            return {"result": pack(job(**{name: given[name] for name in wanted}))}
    except (Exception, SystemExit) as error:  # noqa: BLE001  (a program can raise anything)
        traceback.print_exc(limit=-20)
        return {"fault": explain(error, given["source"])}


def _load(given: dict[str, Any]) -> Script:
    source, data = given["source"], given["data"]
    key = hash((source, data.inputs, data.outcomes, data.x.tobytes(), data.y.tobytes()))
    script = _scripts.pop(key) if key in _scripts else Script(source, data, given["trusted"])
    _scripts[key] = script
    # Trusted programs share this process, and a model average takes them in turn.
    if len(_scripts) > (KEPT_TRUSTED if given["trusted"] else 1):
        del _scripts[next(iter(_scripts))]
    return script


def _prior_draws(script: Script, count: int, seed: int) -> Floats:
    """Draws under which the outcomes can be simulated."""
    draws = script.measured.program.draw_prior(count, seed)
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) > 1 and np.ptp(draws, axis=0).all():
        draws = draws[np.isfinite(script.measured.simulate(draws, seed)).all(axis=(1, 2))]
        if len(draws) >= count / 4:
            return np.resize(draws, (count, draws.shape[1]))
    raise InputError(
        "With no data it must predict from its priors, but they are improper or give invalid "
        "outcomes. Use narrower priors that can be sampled."
    )
