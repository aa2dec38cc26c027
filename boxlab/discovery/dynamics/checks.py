"""The built-in critic's checks, on each state's readings around a system's paths."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxlab.core.criticism import Critic, Criticism, PosteriorSample
from boxlab.core.data import Column, Dataset
from boxlab.criticism.fitted import Diagnostics, Fitted
from boxlab.criticism.predictive import PredictiveCritic, draws_for, examine
from boxlab.criticism.significance import judge
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.discovery.dynamics.writing import runs_as_json
from boxlab.discovery.fitted import joined_criticism
from boxlab.discovery.folder import read_folder
from boxlab.discovery.script import RUNS, SCRIPT
from boxlab.errors import InputError, unknown_name
from boxlab.files import decode, read_bytes

LEVEL = 0.05  # for all states together


def criticise(model: FittedSystem, seed: int) -> Criticism:
    return _judged(list(_samples(model, seed)), seed, LEVEL)


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckedSystem(Fitted):
    """It has a sample for each measured state, since their gaps differ. `sample` is the first."""

    samples: Sequence[PosteriorSample]
    table: Dataset

    @property
    def data(self) -> Dataset:
        return self.table

    def criticised(self, critic: Critic, seed: int) -> Criticism:
        if type(critic) is PredictiveCritic:
            return _judged(self.samples, seed, critic.level)
        return joined_criticism([critic.criticise(sample, seed) for sample in self.samples])


def read_exported(path: Path, ignore: Sequence[str], seed: int) -> CheckedSystem:
    """The first system of a folder, which `path` is or whose script it is, by its stored draws."""
    folder = path if path.is_dir() else path.parent
    model = read_folder(folder).models[0]
    if not isinstance(model, FittedSystem):
        raise InputError(f"{folder} holds no differential equations, though it has {RUNS}.")
    if path != folder and not _is_as_written(model, folder):
        raise InputError(
            f"{path} or its {RUNS} is not as this boxlab writes it, so the stored draws may not be "
            "its own. To check other rates, give them to `discover --dynamics` as formula=. To "
            "check the stored system, name the folder."
        )
    known = [column.name for column in (*model.data.inputs, *model.courses.inputs)]
    for name in set(ignore).difference(known):
        raise unknown_name("column", name, known)
    diagnostics = None
    if found := model.diagnostics:
        chains, draws, divergences = *model.chains.shape[:2], int(found["divergences"])
        diagnostics = Diagnostics(chains, draws, found["r_hat"], found["ess"], divergences)
    samples = list(_samples(model, seed, ignore))
    notes = ["These are the draws that `discover` stored."]
    table = _without(model.data, ignore)
    return CheckedSystem(samples[0], diagnostics, notes, samples=samples, table=table)


def _is_as_written(model: FittedSystem, folder: Path) -> bool:
    script, runs = (decode(read_bytes(folder / name)) for name in (SCRIPT, RUNS))
    after = script.replace("\r\n", "\n").partition(model.source.strip())[2]
    is_model = after.lstrip().startswith("# The runs that")  # nothing was added to it either
    return is_model and runs.strip() == json.dumps(runs_as_json(model.courses))


def _without(data: Dataset, names: Sequence[str]) -> Dataset:
    kept = [place for place, column in enumerate(data.inputs) if column.name not in names]
    return Dataset(tuple(data.inputs[i] for i in kept), data.outcomes, data.x[:, kept], data.y)


def _judged(samples: Sequence[PosteriorSample], seed: int, level: float) -> Criticism:
    found = [examine(sample, seed) for sample in samples]
    notes = (note for each in found for note in each.notes if not note.startswith("Prior"))
    checks = [check for each in found for check in each.checks]
    return judge(checks, list(dict.fromkeys(notes)), level)


def _samples(
    model: FittedSystem, seed: int, ignore: Sequence[str] = ()
) -> Iterator[PosteriorSample]:
    """Patterns are sought along the time, the runs, the inputs and the other states' paths."""
    courses = model.courses
    count = min(draws_for(10 * len(courses.times)), model.draw_count)
    which = np.linspace(0, model.draw_count - 1, count).astype(np.intp)
    paths, fitted = model.paths(courses.runs, which), model.paths(courses.runs)[0]
    sd, replicates = model.sd(paths, which), model.readings(courses.runs, which, seed)
    terms = -(((courses.values - paths) / sd) ** 2) / 2 - np.log(sd)
    inputs = np.concatenate([run.inputs_at(run.times) for run in courses.runs])
    parameters = {name: draws.ravel()[which] for name, draws in model.parameter_draws().items()}
    for place in courses.measured:
        rows, others = ~np.isnan(courses.values[:, place]), np.arange(fitted.shape[1]) != place
        columns = [Column(f"fitted {c.name}") for c in courses.states if c != courses.states[place]]
        data = Dataset(
            (*courses.table.inputs, *courses.inputs, *columns),
            (courses.states[place],),
            np.c_[courses.table.x, inputs, fitted[:, others]][rows],
            courses.values[rows][:, [place]],
        )
        yield PosteriorSample(
            _without(data, ignore),
            replicates[:, rows][..., [place]],
            terms[:, rows, place],
            parameters=parameters,
            independent_rows=not model.noise.memory,
        )
