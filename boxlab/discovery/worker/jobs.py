"""What a worker can be asked to do with a program."""

import inspect
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.discovery.worker.densities import NODES, LogDensity, crossed_log_likelihood
from boxlab.discovery.worker.guard import explain
from boxlab.discovery.worker.inference import infer, prepare, sketch
from boxlab.discovery.worker.kernels import VERSIONS
from boxlab.discovery.worker.operations import use_array_forms
from boxlab.discovery.worker.script import Script
from boxlab.discovery.worker.standalone import standalone_source
from boxlab.discovery.worker.template import Template
from boxlab.errors import InputError
from boxlab.process.wire import pack, unpack

Loaded: TypeAlias = Template | Script

PRIOR_DRAWS = (16, 125)  # as chains and draws

_last: dict[int, Loaded] = {}

use_array_forms()


def screen(loaded: Loaded, data: Dataset, seed: int) -> float:
    if not len(data):
        _prior_draws(loaded, 50, seed)
        return 0.0
    _, found = prepare(loaded.measured, data.y, seed)
    loaded.verify(found.mode)
    return found.log_evidence


def sample(loaded: Loaded, data: Dataset, seed: int, rough: bool) -> dict[str, Any]:
    bound, nodes = loaded.measured, NODES
    if len(data):
        density, start = prepare(bound, data.y, seed)
        chains, elpd, diagnostics = (sketch if rough else infer)(density, start, seed)
        nodes = density.nodes
        loaded.verify(chains[0, -1])
    else:
        draws = _prior_draws(loaded, int(np.prod(PRIOR_DRAWS)), seed)
        chains, elpd, diagnostics = draws.reshape(*PRIOR_DRAWS, -1), np.zeros(0), {}
    return {
        "chains": chains,
        "elpd": elpd,
        "parameters": bound.filled().parameters(np.concatenate(chains)),
        "diagnostics": diagnostics,
        "nodes": nodes,
        "versions": VERSIONS,
        "templated": isinstance(loaded, Template),
    }


def derived(loaded: Loaded, draws: Floats) -> dict[str, Floats]:
    return loaded.measured.filled().derived(draws)


def pointwise(loaded: Loaded, data: Dataset, nodes: int, draws: Floats) -> Floats:
    return LogDensity(loaded.measured, data.y, nodes).log_likelihood(draws)


def replicate(
    loaded: Loaded, data: Dataset, nodes: int, draws: Floats, rows: Floats, seed: int
) -> dict[str, Floats]:
    density, kept = LogDensity(loaded.measured, data.y, nodes), rows.astype(int)
    return {
        "replicates": loaded.measured.simulate(draws, seed)[:, kept],
        "log_likelihood": density.log_likelihood(draws)[:, kept],
        "log_prior": density.log_prior(draws),
    }


def simulate(loaded: Loaded, x: Floats, draws: Floats, seed: int) -> Floats:
    return loaded.at(x).simulate(draws, seed)


def log_likelihood(loaded: Loaded, x: Floats, y: Floats, draws: Floats, seed: int) -> Floats:
    bound = loaded.at(x)
    return crossed_log_likelihood(bound, bound.widen(draws, seed), y)


def standalone(loaded: Script, source: str, data: Dataset, draws: Floats) -> str:
    return standalone_source(loaded, source, data, draws)


JOBS: dict[str, Callable[..., Any]] = {
    job.__name__: job
    for job in (screen, sample, derived, pointwise, replicate, simulate, log_likelihood, standalone)
}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Each job takes those of the request's values that it names."""
    job, given = JOBS[request["job"]], unpack(request)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            given["loaded"], wanted = _load(given), inspect.signature(job).parameters
            return {"result": pack(job(**{name: given[name] for name in wanted}))}
    except (Exception, SystemExit) as error:  # noqa: BLE001  (a program can raise anything)
        traceback.print_exc(limit=-20)
        return {"fault": explain(error, given["source"])}


def _load(given: dict[str, Any]) -> Loaded:
    source, data = given["source"], given["data"]
    if given.get("templated"):
        return Template(source, data)
    key = hash((source, data.inputs, data.outcomes, data.x.tobytes(), data.y.tobytes()))
    if key not in _last:
        _last.clear()
        if given["trusted"]:
            with suppress(Exception):  # what is no template is run as it stands, and explained
                _last[key] = Template(source, data).checked()
        if key not in _last:
            _last[key] = Script(source, data)
    return _last[key]


def _prior_draws(loaded: Loaded, count: int, seed: int) -> Floats:
    """Draws under which the outcomes can be simulated."""
    draws = loaded.measured.filled().draw_prior(count, seed)
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) > 1 and np.ptp(draws, axis=0).all():
        draws = draws[np.isfinite(loaded.measured.simulate(draws, seed)).all(axis=(1, 2))]
        if len(draws) >= count / 4:
            return np.resize(draws, (count, draws.shape[1]))
    raise InputError(
        "With no data it must predict from its priors, but they are improper or give invalid "
        "outcomes. Use narrower priors that can be sampled."
    )
