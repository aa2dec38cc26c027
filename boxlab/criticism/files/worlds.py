"""A NumPyro file in the style of `boxlab design`, fitted as a `Lab` fits it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from boxlab.core.modelling import Progress
from boxlab.core.seeds import Seeds
from boxlab.core.space import require_independent_steps
from boxlab.criticism.censoring import from_ties
from boxlab.criticism.experiments import designs_to_try, with_experiments
from boxlab.criticism.files.columns import Columns
from boxlab.criticism.fitted import Diagnostics, Fitted
from boxlab.criticism.review import sample_of
from boxlab.data.table import Table
from boxlab.errors import InputError
from boxlab.inference.posterior import WorldPosterior
from boxlab.model.world import World

_DIAGNOSED_DRAWS = 500


def fit_world(
    world: World, table: Table, ignore: Sequence[str], seed: int, progress: Progress
) -> Fitted:
    streams = Seeds.split(seed)
    require_independent_steps(space := world.space_for(streams))
    posterior, outcomes = WorldPosterior(world, space, streams.inference), world.outcomes()
    is_label = {name: getattr(f, "are_labels", False) for name, f in vars(space)["fields"].items()}
    levels = {column.name: column.levels * is_label[column.name] for column in space.columns}
    columns = Columns(table, levels)
    rows = columns.readings(outcomes)
    x = {
        name: [labels[v] if labels else v for v in columns[name].tolist()]
        for name, labels in levels.items()
    }
    for name in space.groups:
        groups = table.groups(name, rows)
        x[name] = [groups[row] for row in rows]
    for name in ignore:
        table.find(name)

    progress("Fitting the posterior")
    y = []
    for row, (line, readings) in enumerate(zip(columns.lines, rows.values(), strict=True)):
        design = {name: values[row] for name, values in x.items()}
        try:
            y.append(posterior.record(design, list(readings)).outcome)
        except InputError as error:
            raise InputError(f"{table.source}, line {line}: {error}") from None
    headers = [table.find(column.name) for column in outcomes]
    inputs = columns.inputs(dict(zip(headers, np.transpose(y), strict=True)), ignore)
    chains = [values[:, :_DIAGNOSED_DRAWS] for values in posterior.parameter_draws().values()]

    progress("Simulating tables")
    declared = {column.name: column for column in space.columns}
    sample, notes = sample_of(
        posterior, seed, {declared.get(c.name, c): v for c, v in inputs.items()}
    )
    sample, remarks = from_ties(sample, seed)
    sample = replace(sample, data=replace(sample.data, description=world.story()))
    designs = designs_to_try(space, [seen.design for seen in posterior.observations], seed)
    return Fitted(
        sample,
        Diagnostics.of(chains, len(chains[0]), chains[0].shape[1], 0),
        [*columns.notes, *notes, *remarks],
        partial(with_experiments, sample=sample, posterior=posterior, space=space, designs=designs),
    )
