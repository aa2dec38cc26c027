"""`boxlab.discover`: the command of that name, for a script or a notebook."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console

from boxlab.api_search import Search
from boxlab.core.data import Floats
from boxlab.core.settings import checked_seed, listed
from boxlab.data.columns import encode, read_like
from boxlab.data.frames import Rows, as_table
from boxlab.data.units import check_same_unit
from boxlab.discovery import display
from boxlab.discovery.lineup import Setting
from boxlab.discovery.results import Discovery
from boxlab.errors import InputError
from boxlab.text import printed


def discover(
    table: Rows,
    *settings: Setting,
    target: str | Sequence[str],
    test: "Rows | None" = None,
    out: str | PathLike[str] | None = None,
    agents: str | Sequence[str] = (),
    inputs: str | Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    description: str = "",
    seed: int = 0,
) -> "Discovered":
    """Find PyMC programs and formulas that model `target` in a file or a DataFrame.

    The arguments are those of `boxlab discover`, with `agents` for `--with`, and settings after the
    table: text such as "rounds=2", or mappings such as {"proposer": MyTheory()}.
    """
    if not (targets := listed(target)):
        raise InputError("`target` must name at least one column.")
    search = Search(
        table,
        targets,
        settings=settings,
        test=test,
        out=None if out is None else Path(out),
        agents=listed(agents),
        inputs=listed(inputs),
        kinds=kinds or {},
        description=description,
        seed=checked_seed(seed),
    )
    found = search.run()
    search.write(found)
    return Discovered(search, found)


class Discovered:
    """What `discover` found. It prints as the command does.

    `models` has a row for each model, best first, and the keys of `--json` as its columns.
    """

    def __init__(self, search: Search, found: Discovery) -> None:
        self._search, self._found = search, found
        self.models = pd.DataFrame(search.as_json(found)["models"])

    def predict(self, table: Rows, model: int = 0) -> Floats:
        """Predictive draws, shaped (draws, rows, targets), from that row of `models`.

        A formula gives one draw.
        """
        if not (isinstance(model, int | np.integer) and 0 <= model < len(self._found.models)):
            last = len(self._found.models) - 1
            raise InputError(f"`model` is a row of `models`, from 0 to {last}, not {model!r}.")
        inputs = self._search.training.data.inputs
        rows = as_table(table, expected=[column.name for column in inputs], summaries=True)
        if not len(rows):
            raise InputError(f"{rows.source}: It has no rows.")
        x = np.column_stack([encode(read_like(rows, column), column) for column in inputs])
        for name, unit in self._search.training.units.items():
            if any(column.name == name for column in inputs):
                check_same_unit(name, unit, rows.unit(name))
        for row, place in np.argwhere(np.isnan(x))[:1]:
            problem = "is missing, or is a label that the training rows lack."
            raise rows.error_at(row, rows.find(inputs[place].name), problem)
        return self._found.models[model].model.predict(x)

    def __repr__(self) -> str:
        def show(console: Console) -> None:
            search = self._search
            for line in [display.describe(search.training.data), *search.notes]:
                console.print(line)
            display.show(console, self._found, search.test_rows)
            for line in filter(None, [search.baseline_note, *search.calls.remarks()]):
                console.print(line)

        return printed(show)
