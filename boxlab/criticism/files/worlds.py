"""A NumPyro file in the style of `boxlab design`, fitted as a `Lab` fits it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from boxlab.core.modelling import Progress
from boxlab.core.seeds import Seeds
from boxlab.criticism.beliefs import Draws
from boxlab.criticism.censoring import from_ties
from boxlab.criticism.experiments import with_experiments
from boxlab.criticism.files.columns import Columns
from boxlab.criticism.fitted import Diagnostics, Fitted
from boxlab.data.table import Table
from boxlab.errors import InputError
from boxlab.inference.posterior import WorldPosterior
from boxlab.model.loader import require_world

_RUNS, _DIAGNOSED_DRAWS = 4, 500


def fit_world(
    path: Path, table: Table, ignore: Sequence[str], seed: int, progress: Progress
) -> Fitted:
    world, streams = require_world(path, {}), Seeds.split(seed)
    space = world.space_for(streams)
    belief, outcomes = WorldPosterior(world, space, streams.inference), world.outcomes()
    is_label = {name: getattr(f, "are_labels", False) for name, f in vars(space)["fields"].items()}
    levels = {column.name: column.levels * is_label[column.name] for column in space.columns}
    columns = Columns(table, levels | {column.name: column.levels for column in outcomes})
    x = {
        name: [labels[v] if labels else v for v in columns[name].tolist()]
        for name, labels in levels.items()
    }
    y = {table.find(column.name): columns[column.name].astype(float) for column in outcomes}
    inputs = columns.inputs(dict(y.items()), ignore)

    progress("Fitting the posterior")
    observations = []
    for row, line in enumerate(columns.lines):
        design = {name: values[row] for name, values in x.items()}
        try:
            observations.append(belief.record(design, [float(v[row]) for v in y.values()]))
        except InputError as error:
            raise InputError(f"{table.source}, line {line}: {error}") from None
    picks = np.random.default_rng(seed).permutation(world.num_particles)[:_DIAGNOSED_DRAWS]
    runs = [belief.sampler.draws(run) for run in range(_RUNS)]
    chains = [np.stack([run[name][picks] for run in runs]) for name in runs[0]]

    progress("Simulating tables")
    draws = Draws(belief, observations)
    declared = {column.name: column for column in space.columns}
    sample, notes = draws.sample(seed, {declared.get(c.name, c): v for c, v in inputs.items()})
    sample, remarks = from_ties(sample, seed)
    sample = replace(sample, data=replace(sample.data, description=world.story()))
    return Fitted(
        sample,
        Diagnostics.of(chains, _RUNS, _DIAGNOSED_DRAWS, 0),
        [*columns.notes, *notes, *remarks],
        partial(with_experiments, draws=draws, sample=sample),
    )
