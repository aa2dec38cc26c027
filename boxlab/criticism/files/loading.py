"""From the two files to a `PosteriorSample`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset, Floats, Kind
from boxlab.core.modelling import Progress, no_progress
from boxlab.criticism.files.binding import bind, evaluated
from boxlab.criticism.files.columns import Columns, RowsChanged
from boxlab.criticism.files.sampling import (
    Diagnostics,
    evaluate,
    initial_terms,
    quietly,
    sample_posterior,
)
from boxlab.criticism.files.script import Function, Script
from boxlab.errors import InputError
from boxlab.tables.cells import DecimalMark
from boxlab.tables.frames import Rows, as_table


@dataclass(frozen=True, eq=False)
class FittedFile:
    sample: PosteriorSample
    diagnostics: Diagnostics
    notes: Sequence[str]  # on how the table was read


@dataclass(frozen=True, eq=False)
class _Outcome:
    column: Column
    values: Floats
    header: str | None  # of the column that it comes from


def fit_file(
    path: str | PathLike[str] | Callable[[Any], Any],
    data: Rows,
    *,
    seed: int = 0,
    draws: int = 500,
    ignore: Sequence[str] = (),
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
    progress: Progress = no_progress,
) -> FittedFile:
    """Sample the PyMC model in `path`, or that a function builds, given the table in `data`."""
    with quietly():
        script = Function(path) if callable(path) else Script(Path(path).expanduser())
        declared = [*script.design, *script.outcomes]
        table = as_table(data, expected=declared, sheet=sheet, decimal=decimal)
        labels = {name: script.labels(name) for name in declared}
        columns = Columns(table, {n: v for n, v in labels.items() if v or n in script.design})
        model, names = _with_data(script, columns)
        with script.blamed():
            sites, rows = _checked_sites(model, names, columns)
        outcomes = [_outcomes(model, site, names.get(site.name), columns) for site in sites]
        flat = [outcome for parts in outcomes for outcome in parts]
        inputs = columns.inputs({one.header: one.values for one in flat}, ignore)
        with script.blamed():
            starts = initial_terms(model, sites)
        _refuse_impossible(starts, outcomes, columns)
        with script.blamed():
            chains, diagnostics = sample_posterior(model, draws, seed, progress)
            progress("Simulating tables")
            found = evaluate(model, sites, chains, rows, seed)

    count = len(found.log_prior)
    by_row = all(terms.shape[1:2] == (rows,) for terms in found.log_likelihoods)
    totals = [
        terms.reshape(count, rows if by_row else 1, -1).sum(2) for terms in found.log_likelihoods
    ]
    dataset = Dataset(
        tuple(inputs),
        tuple(outcome.column for outcome in flat),
        np.column_stack([np.empty((rows, 0)), *(values[-rows:] for values in inputs.values())]),
        np.column_stack([outcome.values for outcome in flat]),
        script.description,
    )
    sample = PosteriorSample(
        dataset,
        np.concatenate([values.reshape(count, rows, -1) for values in found.replicates], axis=2),
        np.sum(totals, axis=0) * (1 if by_row else np.full(rows, 1 / rows)),
        found.log_prior,
        found.parameters,
        script.source,
        independent_rows=by_row,
    )
    return FittedFile(sample, diagnostics, list(dict.fromkeys(columns.notes)))


def _with_data(script: Script, columns: Columns) -> tuple[Any, dict[str, str]]:
    while True:  # each turn has fewer rows
        with suppress(RowsChanged):
            model, is_built = script.model(columns)
            return (model, {}) if is_built else bind(script, model, columns)


def _checked_sites(model: Any, names: dict[str, str], columns: Columns) -> tuple[list[Any], int]:
    """The observed variables with a value for each row, or for all but the first few (lags)."""
    if not model.observed_RVs:
        raise InputError("It observes nothing. Give the outcome's variable `observed=`.")
    lengths = {
        rv: len(np.atleast_1d(evaluated(model.rvs_to_values[rv]))) for rv in model.observed_RVs
    }
    rows = max((n for n in lengths.values() if 0.75 * columns.rows <= n <= columns.rows), default=0)
    sites = [rv for rv, n in lengths.items() if n == rows and (rv.name in names or not names)]
    if not sites:
        seen = ", ".join(f"{rv.name!r} has {count:,}" for rv, count in lengths.items())
        raise InputError(f"An outcome needs a value for each of {columns.rows:,} rows, but {seen}.")
    if others := [repr(rv.name) for rv in lengths if rv not in sites] + [
        repr(potential.name) for potential in model.potentials
    ]:
        columns.notes.append(f"Fitted but not checked: {', '.join(others)}.")
    return sites, rows


def _outcomes(model: Any, site: Any, name: str | None, columns: Columns) -> list[_Outcome]:
    observed = np.atleast_1d(evaluated(model.rvs_to_values[site])).astype(float)
    parts = observed.reshape(len(observed), -1).T
    kind: Kind = "count" if site.dtype.startswith(("int", "uint", "bool")) else "real"
    kind = "category" if "Categorical" in type(site.owner.op).__name__ else kind
    found = []
    for place, values in enumerate(parts):
        label = (name or site.name) + f"_{place}" * (len(parts) > 1)
        if not np.isfinite(values).all():
            raise InputError(f"The values that the model observes as {label!r} are not all finite.")
        header, is_same = columns.source_of(values, label) or (None, False)
        if header is None and len(values) < columns.rows:
            raise InputError(f"The model observes only some rows as {label!r}. It needs them all.")
        if header is None and not columns.used:
            raise InputError(f"What the model observes as {label!r} is not in the table.")
        if kind == "real" and header in columns.used and columns.used[header].levels:
            raise columns.error_at(0, str(header), "is text, but the model needs a number.")
        if header is not None and is_same:
            label = columns.name_of(header)
        elif header is not None:
            columns.notes.append(f"Checked {header!r} on the scale on which the model observes it.")
        found.append(_Outcome(Column(label, kind), values, header))
    return found


def _refuse_impossible(
    starts: list[Floats], outcomes: list[list[_Outcome]], columns: Columns
) -> None:
    for terms, parts in zip(starts, outcomes, strict=True):
        header, rows = parts[0].header, len(parts[0].values)
        if header is not None and terms.shape == (rows,) and not np.isfinite(terms).all():
            problem = "has no probability under the model, at the point where sampling starts."
            row = int(np.isfinite(terms).argmin()) + columns.rows - rows
            raise columns.error_at(row, header, problem)
