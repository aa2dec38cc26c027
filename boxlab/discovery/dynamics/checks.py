"""The built-in critic's checks, on each state's readings around a system's paths."""

import numpy as np

from boxlab.core.criticism import Criticism, PosteriorSample
from boxlab.core.data import Column, Dataset
from boxlab.criticism.predictive import draws_for, examine
from boxlab.criticism.significance import judge
from boxlab.discovery.dynamics.fit import FittedSystem

LEVEL = 0.05  # for all states together


def criticise(model: FittedSystem, seed: int) -> Criticism:
    """Patterns are sought along the time, the runs, the inputs and the other states' paths."""
    courses, checks, notes = model.courses, [], []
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
        sample = PosteriorSample(
            data,
            replicates[:, rows][..., [place]],
            terms[:, rows, place],
            parameters=parameters,
            independent_rows=not model.noise.memory,
        )
        found = examine(sample, seed)
        checks += found.checks
        notes += found.notes
    notes = [note for note in dict.fromkeys(notes) if not note.startswith("Prior")]
    return judge(checks, notes, LEVEL)
