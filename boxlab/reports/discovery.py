"""The files of `boxlab discover --out`: a page, a script with its data, and the posterior."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from itertools import compress, groupby
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from boxlab.compat import effective_size, r_hat
from boxlab.core.criticism import Finding
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.criticism.plots import draw_finding
from boxlab.criticism.significance import p_text
from boxlab.data.dataset import Encoded
from boxlab.data.dates import date_text
from boxlab.discovery import script, wording
from boxlab.discovery.fit import ProgramError
from boxlab.discovery.fitted import FittedProgram
from boxlab.discovery.folder import FITS, RESULTS, fits_file
from boxlab.discovery.results import INTERRUPTED, Discovery, ScoredModel, usable_rows
from boxlab.errors import BoxlabError
from boxlab.plotting import COLOURS, FAINT, WIDE, Gallery, Picture, picture
from boxlab.reports.fit import FitPlots
from boxlab.reports.folder import Writer
from boxlab.reports.page import difference, render

_MUCH_WEIGHT = 0.05
_LONGEST_LISTED = 12  # numbers in one parameter

PAGE, POSTERIOR = "report.html", "posterior.nc"
FILES = {
    PAGE: "the estimates, the fit, the ranking and the checks",
    script.SCRIPT: "the best model: run it, or give it to boxlab design or boxlab criticize",
    script.DATA: "the rows that were fitted",
    script.RUNS: "the runs, as model.py reads them",
    POSTERIOR: "the best model's draws, for arviz.from_netcdf",
    FITS: "every program's draws: give this folder to boxlab design",
    RESULTS: "what --json prints",
}

_MOST_SPANS = 300  # of lines left out


@dataclass(frozen=True)
class Parameter:
    name: str
    mean: float
    sd: float
    low: float  # of the central 90%
    high: float
    r_hat: float | None
    ess: float | None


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
            if column.role:
                variable.attrs["role"] = column.role
            if column.dates:
                variable.attrs["units"] = "days since 1970-01-01"  # which xarray reads as dates
    if data.censored is not None:
        meaning = {"meaning": "1 where the truth is above the value, -1 where it is below"}
        for column, side in zip(data.outcomes, data.censored.T, strict=True):
            constant[names.new(f"{column.name} censored")] = ("line", side, meaning)

    names, variables = _Names(["chain", "draw"]), {}
    labels, coords = _labels(model), {}
    for stated, draws in model.parameter_draws().items():
        name = names.new(stated)
        axes = [f"{name}_dim_{axis}" for axis in range(draws.ndim - 2)]
        variables[name] = (["chain", "draw", *axes], draws)
        if draws.shape[2:] == (len(labels.get(stated, ())),):
            coords[axes[0]] = labels[stated]
    attrs = {"interrupted": 1} if interrupted else {}
    about: dict[str, Any] = {"equation": model.equation} if model.equation else {}
    groups = {"posterior": xr.Dataset(variables, coords, attrs | about)}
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


def _labels(model: FittedModel) -> dict[str, list[str]]:
    """Of each vector's entries, as the estimates name them, unless they only number them."""
    found: dict[str, list[str]] = {}
    for estimate in model.estimates:
        name, label = wording.name_and_label(estimate)
        if label:
            found.setdefault(name, []).append(label)
    return {name: own for name, own in found.items() if own != list(map(str, range(len(own))))}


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


@dataclass(frozen=True)
class DiscoveryReport:
    found: Discovery
    training: Encoded
    test: Encoded | None
    notes: Sequence[str]
    seed: int
    settings: Sequence[str] = ()

    @property
    def best(self) -> ScoredModel:
        return self.found.models[0]

    @property
    def plots_the_average(self) -> bool:
        return self.found.average is not self.best.model

    @property
    def _grouped(self) -> list[str]:
        return self.best.model.grouped if isinstance(self.best.model, FittedProgram) else []

    @cached_property
    def _standalone(self) -> str | ProgramError | None:
        """The best program as plain PyMC runs it, or why it does not. None for a formula."""
        model = self.best.model
        if not isinstance(model, FittedProgram):
            return model.source if script.is_program(model.source) else None
        try:
            return model.standalone_source()
        except ProgramError as error:
            return error

    def meanings(self) -> dict[str, str]:
        """What each file is, and why there is no script if there might have been."""
        meanings = {name: FILES[name] for name in self.names()}
        if isinstance(fault := self._standalone, ProgramError):
            meanings[f"no {script.SCRIPT}"] = f"plain PyMC cannot run the best program. {fault}"
        return meanings

    def names(self) -> list[str]:
        """A formula has no script and no posterior."""
        wanted = {
            script.SCRIPT: isinstance(self._standalone, str),
            POSTERIOR: bool(self.best.model.parameter_draws()),
            script.RUNS: False,
            FITS: bool(self.found.programs),
        }
        return [name for name in FILES if wanted.get(name, True)]

    def writers(self, results: Mapping[str, Any]) -> dict[str, Writer]:
        model, data, text = self.best.model, self._usable(self.training), ""
        lines = compress(self.training.lines, usable_rows(self.training.data, self.best.takes_gaps))
        partly = self.found.interrupted
        if isinstance(source := self._standalone, str):
            is_foreign, units = bool(results.get("llm")), self.training.units
            text = script.model_script(
                source, data, self.seed, is_foreign, partly, units, self._grouped
            )
        is_stored = text and model in self.found.programs[:1]
        programs, stored_text = self.found.programs, text if is_stored else None
        contents = {
            script.SCRIPT: text.encode,
            script.DATA: lambda: script.cleaned_table(data),
            FITS: lambda: fits_file(programs, self.training.units, stored_text, partly),
        }
        return self._writers(results, contents, data, list(lines))

    def _writers(
        self,
        results: Mapping[str, Any],
        contents: Mapping[str, Callable[[], bytes]],
        data: Dataset,
        lines: Sequence[int],
    ) -> dict[str, Writer]:
        """With the files that every kind of search has. `data` are the best model's rows."""
        common = {PAGE: self.page, RESULTS: lambda: f"{json.dumps(results, indent=2)}\n".encode()}

        def write(name: str, path: Path) -> None:
            if name == POSTERIOR:
                save_for_arviz(self.best.model, data, lines, path, self.found.interrupted)
            else:
                path.write_bytes({**common, **contents}[name]())

        return {name: partial(write, name) for name in self.names()}

    def page(self) -> bytes:
        model, rows = self.best.model, wording.ranking(self.found, self.test is not None)
        formula = next((each for each in self.found.models if each.is_formula), None)
        parameters, long_parameters = summarise(model)
        test_rows = len(self.test.data) if self.test else None
        return render(
            "discovery",
            report=self,
            file_name=Path(self.training.source).name,
            data=self.training.data,
            best=self.best,
            interrupted=[INTERRUPTED] * self.found.interrupted,
            formula=None if formula is self.best else formula,
            fits=self._fits(None if formula is None or formula is self.best else formula.model),
            ranking=rows,
            legend=" ".join(wording.legend(self.found, rows, test_rows)),
            differences=_differences(self.found.models),
            parameters=parameters,
            long_parameters=long_parameters,
            files={name: meaning for name, meaning in self.meanings().items() if name != PAGE},
            finding_picture=_finding_picture,
            difference=difference,
            spans=_spans,
            wording=wording,
            value_range=_value_range,
            p_text=p_text,
        )

    def _usable(self, table: Encoded) -> Dataset:
        """The rows that the best model can predict."""
        return table.data.rows(usable_rows(table.data, self.best.takes_gaps))

    def _unused(self) -> set[str]:
        """The inputs that no model of much weight depends on, unless that is all of them."""
        names = {column.name for column in self.training.data.inputs}
        models = [m for m in self.found.programs if (m.weight or 0) >= _MUCH_WEIGHT]
        used = [model.inputs_used for model in [*self.found.programs[:1], *models]]
        unused = names.difference(*(names if own is None else own for own in used))
        return set() if unused == names else unused

    def _fits(self, formula: FittedModel | None) -> dict[str, list[Gallery]]:
        data, test = self._usable(self.training), self._usable(self.test) if self.test else None
        try:
            plots = FitPlots(self.found.average, formula, data, test, self._grouped, self._unused())
            return {each.name: list(plots.galleries(p)) for p, each in enumerate(data.outcomes)}
        except BoxlabError as error:  # the rest of the page is still worth having
            return {"": [Gallery([], f"The fit could not be drawn. {error}")]}


def _value_range(column: Column, values: Floats) -> str:
    ends = np.nanmin(values), np.nanmax(values)
    return " to ".join(date_text(end) if column.dates else f"{end:g}" for end in ends)


def _finding_picture(finding: Finding) -> Picture | None:
    return picture(partial(draw_finding, finding), finding.sentence) if finding.plot else None


def _differences(models: Sequence[ScoredModel]) -> Picture | None:
    compared = [each for each in models if each.elpd_diff is not None]
    if len(compared) < 2:
        return None

    def draw(axes: Axes) -> None:
        places = np.arange(len(compared))
        middle = np.array([each.elpd_diff for each in compared])
        error = np.array([each.elpd_diff_se or 0 for each in compared])
        axes.axvline(0, color=FAINT, linewidth=1)
        for reach, width in ((1, 4), (2, 1.2)):
            low, high = middle - reach * error, middle + reach * error
            axes.hlines(places, low, high, color=COLOURS[0], alpha=0.5, linewidth=width)
        axes.scatter(middle, places, 36, COLOURS[0], zorder=3)
        axes.set_yticks(places, [f"model {place + 1}" for place in places])
        axes.set_ylim(len(compared) - 0.5, -0.5)
        axes.set_xlabel("elpd, from the first model's, with one and two paired standard errors")

    size = (WIDE[0], 0.7 + 0.28 * len(compared))
    return picture(draw, "Each model's elpd, from the first model's", size)


def _spans(lines: Sequence[int]) -> str:
    """For example "3, 8–12, 40"."""

    def runs() -> Iterator[str]:
        for _, run in groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0]):
            first, *rest = (line for _, line in run)
            yield f"{first}–{rest[-1]}" if rest else str(first)

    spans = list(runs())
    return ", ".join(spans[:_MOST_SPANS]) + (" and more" if len(spans) > _MOST_SPANS else "")
