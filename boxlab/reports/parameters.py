"""A fitted model's posterior: as a table to read, and as a file that ArviZ opens."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xarray as xr

from boxlab.compat import effective_size, r_hat
from boxlab.core.data import Dataset
from boxlab.core.modelling import FittedModel

_LONGEST_LISTED = 12  # numbers in one parameter


@dataclass(frozen=True)
class Parameter:
    name: str
    mean: float
    sd: float
    low: float  # of the central 90%
    high: float
    r_hat: float | None
    ess: float | None

    def text(self, value: float) -> str:
        """To the second digit of the standard deviation."""
        if not 0 < self.sd < math.inf:
            return f"{value:.4g}"
        places = 1 - math.floor(math.log10(self.sd))
        if -6 <= places <= 7:
            return f"{round(value, places) + 0.0:,.{max(places, 0)}f}"
        digits = math.floor(math.log10(max(abs(value), self.sd))) + places
        return f"{value:.{min(digits, 15)}e}"


def summarise(model: FittedModel) -> tuple[list[Parameter], list[str]]:
    """A row for each number, and the names of the parameters that are too long to list."""
    rows, long = [], []
    for name, draws in model.parameter_draws().items():
        if math.prod(draws.shape[2:]) > _LONGEST_LISTED:
            long.append(name)
            continue
        for index in np.ndindex(draws.shape[2:]):
            chains = np.asarray(draws[:, :, *index], float)
            low, high = np.quantile(chains, [0.05, 0.95]).tolist()
            mixes = len(chains) > 1 and np.ptp(chains) > 0
            mixing = (r_hat(chains), effective_size(chains)) if mixes else (None, None)
            label = f"{name}{list(index)}" if index else name
            mean, sd = float(chains.mean()), float(chains.std(ddof=1))
            rows.append(Parameter(label, mean, sd, low, high, *mixing))
    return rows, long


def save_for_arviz(
    model: FittedModel, data: Dataset, lines: Iterable[int], path: Path, interrupted: bool = False
) -> None:
    """In netCDF, as both ArviZ 0.x and 1 lay it out. Rows are known by their line in the table."""
    rows = {"line": np.fromiter(lines, int)}
    names = _Names(["chain", "draw", "line"])
    observed, constant = (
        xr.Dataset(
            {
                names.new(column.name): ("line", each, {"column": column.name})
                for column, each in zip(columns, values.T, strict=True)
            },
            rows,
        )
        for columns, values in ((data.outcomes, data.y), (data.inputs, data.x))
    )
    for group, columns in ((observed, data.outcomes), (constant, data.inputs)):
        for variable, column in zip(group.data_vars.values(), columns, strict=True):
            if column.levels:
                variable.attrs["labels"] = list(column.levels)

    names, variables = _Names(["chain", "draw"]), {}
    for stated, draws in model.parameter_draws().items():
        name = names.new(stated)
        axes = [f"{name}_dim_{axis}" for axis in range(draws.ndim - 2)]
        variables[name] = (["chain", "draw", *axes], draws)
    groups = {"posterior": xr.Dataset(variables, attrs={"interrupted": 1} if interrupted else None)}
    if (log_likelihood := model.pointwise_log_likelihood()) is not None:
        name = str(next(iter(observed))) if len(observed) == 1 else "outcomes"
        groups["log_likelihood"] = xr.Dataset(
            {name: (["chain", "draw", "line"], log_likelihood)}, rows
        )
    groups |= {"observed_data": observed, "constant_data": constant}
    for place, (name, group) in enumerate(groups.items()):
        counted = {
            axis: np.arange(n) for axis, n in group.sizes.items() if axis not in group.coords
        }
        group = group.assign_coords(counted).assign_attrs(
            inference_library="boxlab", inference_library_version=version("boxlab-discovery")
        )
        group.to_netcdf(path, mode="a" if place else "w", group=name, engine="h5netcdf")


class _Names:
    """Different names that netCDF allows."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def new(self, text: str) -> str:
        name = re.sub(r"^\W|[/\x00-\x1f]|\s$", "_", text)[:60] or "_"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
