"""From a model and a table to a `PosteriorSample`."""

import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset, Floats, Kind
from boxlab.core.modelling import Progress, no_progress
from boxlab.criticism.censoring import completed
from boxlab.criticism.files.binding import (
    bind,
    copy_of,
    own_table,
    takes_rows_one_by_one,
)
from boxlab.criticism.files.censored import UncensoredModel, find_uncensored, uncensored
from boxlab.criticism.files.columns import Columns
from boxlab.criticism.files.sampling import (
    at_draws,
    initial_point,
    log_densities,
    quietly,
    sample_posterior,
    sample_prior,
    thinned,
)
from boxlab.criticism.files.worlds import fit_world
from boxlab.criticism.fitted import Fitted
from boxlab.data.cells import DecimalMark, is_missing, split_bound
from boxlab.data.dataset import as_noted
from boxlab.data.frames import Rows, as_table
from boxlab.data.names import matching
from boxlab.data.table import Table
from boxlab.errors import InputError, Unsupported
from boxlab.model.arrays import Arrays, arrays_for
from boxlab.model.columns import RowsChanged
from boxlab.model.conversions import never_compared_as_numbers
from boxlab.model.loader import is_worlds_name, name_of, require_world
from boxlab.model.pymc.graphs import compute_in_floats, input_data, observed_values
from boxlab.model.source import Source, is_pymc
from boxlab.model.world import World

_NO_TABLE = (
    "Give a table as the data. Only a finished fit, or a pm.Model with no `design`, holds its own."
)


@dataclass(frozen=True, eq=False)
class _Outcome:
    column: Column
    values: Floats
    header: str | None  # of the column that it comes from


def fit_model(
    given: Any,
    data: "Rows | None" = None,
    *,
    seed: int = 0,
    draws: int = 500,
    ignore: Sequence[str] = (),
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
    progress: Progress = no_progress,
) -> Fitted:
    """Fit a model in any form to the table in `data`, or else to the data that it holds."""
    is_world = issubclass(given if isinstance(given, type) else type(given), World)
    if is_world or (is_worlds_name(given) and not Path(given).is_file()):
        if data is None:
            raise InputError(_NO_TABLE)
        world: Any = require_world(given, {})
        space = world.design_space(np.random.default_rng(0))
        if world.plate or list(getattr(space, "fields", ())) != [c.name for c in space.columns]:
            raise Unsupported(f"The designs of {name_of(given)} are not the columns of a table.")
        table = as_table(data, sheet=sheet, decimal=decimal)
        return fit_world(world, table, ignore, seed, progress)
    with quietly():
        source = Source(given)
        data = source.model.data if data is None else data
        if data is None and (source.fields or not is_pymc(source.model.model)):
            raise InputError(_NO_TABLE)
        is_own = data is None
        table = own_table(source) if is_own else source.table(data, sheet=sheet, decimal=decimal)
        if notation := getattr(source.read_data, "__globals__", {}).get("notation"):
            with source.blamed():
                table = as_noted(table, notation)
        columns = Columns(table, source.declared)
    if (
        source.is_numpyro
        or _needs_engine(source, table)
        or (not is_own and takes_rows_one_by_one(source))
    ):
        world = require_world(source, {}, data, sheet=sheet, decimal=decimal)
        return fit_world(world, table, ignore, seed, progress)
    with quietly(), redirect_stdout(sys.stderr):
        model, names, rebuilt = _with_data(source, columns, is_own)
        outcomes = {} if rebuilt else _checked_outcomes(source, model, names, columns)
        for name in ignore:
            table.find(name)
        with source.blamed():
            starts = log_densities(model, list(outcomes), initial_point(model))[1:-1]
        _refuse_impossible([terms[0] for terms in starts], list(outcomes.values()), columns)
        with source.blamed():
            chains, diagnostics = sample_posterior(model, draws, seed, progress)
            progress("Simulating tables")
            parameters = thinned(chains, columns.rows)
            if rebuilt and (found := rebuilt.bounds(model, parameters, columns)):
                sample, low, high = _by_uncensored(
                    rebuilt, *found, parameters, columns, ignore, seed
                )
            elif outcomes:
                sample, low, high = _by_sites(model, outcomes, parameters, columns, ignore, seed)
            else:
                sample = _priors_alone(model, parameters, columns)
                low = high = sample.data.y
            prior = sample_prior(model, parameters, seed)
    dataset = replace(sample.data, description=source.description)
    sample = replace(sample, data=dataset, source=source.text, prior=prior)
    sample, notes = completed(sample, low, high, seed)
    return Fitted(sample, diagnostics, list(dict.fromkeys([*columns.notes, *notes])))


def _needs_engine(source: Source, table: Table) -> bool:
    """Whether the model or its table says something that PyMC's own sampler would not honour."""
    model = source.model
    if model.per_experiment or model.per_group:
        return True
    if isinstance(model.limits, Mapping) and model.limits:
        return True
    names = source.outcomes or [site.name for site in getattr(model.model, "observed_RVs", ())]
    measured = [table.columns[h] for name in names for h in matching(name, list(table.columns))]
    if any(split_bound(cell)[0] for cells in measured for cell in cells):
        return bool(source.fields)
    rows = ({is_missing(cell) for cell in row} for row in zip(*measured, strict=True))
    return bool(source.fields) and not source.builds and {True, False} in rows


def _with_data(
    source: Source, columns: Columns, is_own: bool
) -> tuple[Any, dict[str, str], UncensoredModel | None]:
    if source.builds:
        return _built(source, columns)
    while True:  # each turn has fewer rows
        with suppress(RowsChanged):
            model = source.model.model if source.imports else copy_of(source.model.model)
            model, names = (model, {}) if is_own else bind(source, model, columns)
            with source.blamed():
                compute_in_floats(model)
            if is_own and not input_data(model):
                columns.notes.append(
                    "The model has no pm.Data. Give its table, to seek patterns along its inputs."
                )
            return model, names, None


def _built(source: Source, columns: Columns) -> tuple[Any, dict[str, str], UncensoredModel | None]:
    def build(data: Arrays) -> Any:
        model = source.build(data)
        with source.blamed():
            compute_in_floats(model)
        return model

    def rehearse(data: Arrays) -> None:
        """A float in the place of a count may fail only when the model is run."""
        model = build(data)
        if data.asked:
            with source.blamed():
                log_densities(model, [], point := initial_point(model))
                at_draws(model, model.observed_RVs, point)

    data = arrays_for(columns, rehearse)
    indexing = {h: v.levels for h, v in columns.used.items() if v.levels and h in data.integers}
    with source.blamed(), never_compared_as_numbers(indexing):
        model = build(data)
    with redirect_stderr(io.StringIO()), source.blamed():
        rebuilt = find_uncensored(
            model, columns, lambda changed: build(replace(data, changed=changed))
        )
    return model, {}, rebuilt


def _checked_outcomes(
    source: Source, model: Any, names: dict[str, str], columns: Columns
) -> dict[Any, list[_Outcome]]:
    """By site. There are none where potentials hold the likelihood of some rows."""
    is_whole = any(
        observed_values(model, rv).shape[:1] == (columns.rows,) for rv in model.observed_RVs
    )
    with suppress(*[InputError] * bool(model.potentials and columns.used and not is_whole)):
        with source.blamed():
            sites = _checked_sites(model, names, columns)
        return {site: _outcomes(model, site, names.get(site.name), columns) for site in sites}
    return {}


def _by_sites(
    model: Any,
    outcomes: Mapping[Any, list[_Outcome]],
    parameters: dict[str, Floats],
    columns: Columns,
    ignore: Sequence[str],
    seed: int,
) -> tuple[PosteriorSample, Floats, Floats]:
    """The sample, and the bounds of each outcome."""
    if others := [
        repr(v.name) for v in (*model.observed_RVs, *model.potentials) if v not in outcomes
    ]:
        columns.notes.append(f"Fitted but not checked: {', '.join(others)}.")
    data = _dataset([outcome for parts in outcomes.values() for outcome in parts], columns, ignore)
    variables, lows, highs = zip(*(uncensored(model, site) for site in outcomes), strict=True)
    log_prior, *by_site, _ = log_densities(model, list(outcomes), parameters)
    replicates = at_draws(model, variables, parameters, seed)
    count, rows = len(log_prior), len(data)
    by_row = all(terms.shape[1:2] == (rows,) for terms in by_site)
    totals = [terms.reshape(count, rows if by_row else 1, -1).sum(2) for terms in by_site]
    sample = PosteriorSample(
        data,
        np.concatenate([values.reshape(count, rows, -1) for values in replicates], axis=2),
        np.sum(totals, axis=0) * (1 if by_row else np.full(rows, 1 / rows)),
        log_prior,
        parameters,
        independent_rows=by_row,
    )
    return sample, np.hstack(lows), np.hstack(highs)


def _by_uncensored(
    rebuilt: UncensoredModel,
    low: Floats,
    high: Floats,
    terms: Floats,
    parameters: dict[str, Floats],
    columns: Columns,
    ignore: Sequence[str],
    seed: int,
) -> tuple[PosteriorSample, Floats, Floats]:
    """As `_by_sites`, for a model that writes the likelihood of its censored rows by hand."""
    name, exact = rebuilt.site.name, rebuilt.exact
    header = next(
        (h for h in columns.used if np.allclose(columns[h][exact], low[exact], atol=0)), None
    )
    column = Column(name if header is None else columns.name_of(header), _kind(rebuilt.site))
    recorded = np.where(np.isfinite(low), low, high)
    columns.notes.append(
        f"The model's terms for {(~exact).sum():,} row(s) are those of censored values of {name!r}."
    )
    sample = PosteriorSample(
        _dataset([_Outcome(column, recorded, header)], columns, ignore),
        at_draws(rebuilt.model, [rebuilt.site], parameters, seed)[0][..., None],
        terms,
        log_densities(rebuilt.model, [], parameters)[0],
        parameters,
    )
    return sample, low[:, None], high[:, None]


def _priors_alone(model: Any, parameters: dict[str, Floats], columns: Columns) -> PosteriorSample:
    names = ", ".join(repr(part.name) for part in (*model.observed_RVs, *model.potentials))
    columns.notes.append(
        f"Only the priors were checked, and not {names}: the model cannot simulate the table. "
        "Observe every row in one variable, such as a pm.Censored, for the other checks."
    )
    log_prior, total = log_densities(model, [], parameters)
    nothing = np.empty((columns.rows, 0))
    return PosteriorSample(
        Dataset((), (), nothing, nothing),
        np.empty((len(total), *nothing.shape)),
        np.outer(total, np.full(columns.rows, 1 / columns.rows)),
        log_prior,
        parameters,
        independent_rows=False,
    )


def _dataset(outcomes: Sequence[_Outcome], columns: Columns, ignore: Sequence[str]) -> Dataset:
    inputs = columns.inputs({one.header: one.values for one in outcomes}, ignore)
    rows = len(outcomes[0].values)
    return Dataset(
        tuple(inputs),
        tuple(outcome.column for outcome in outcomes),
        np.column_stack([np.empty((rows, 0)), *(values[-rows:] for values in inputs.values())]),
        np.column_stack([outcome.values for outcome in outcomes]),
    )


def _checked_sites(model: Any, names: dict[str, str], columns: Columns) -> list[Any]:
    """The observed variables with a value for each row, or for all but the first few (lags)."""
    if not model.observed_RVs:
        raise InputError("It observes nothing. Give the outcome's variable `observed=`.")
    lengths = {rv: len(np.atleast_1d(observed_values(model, rv))) for rv in model.observed_RVs}
    rows = max((n for n in lengths.values() if 0.75 * columns.rows <= n <= columns.rows), default=0)
    sites = [rv for rv, n in lengths.items() if n == rows and (rv.name in names or not names)]
    if not sites:
        seen = ", ".join(f"{rv.name!r} has {count:,}" for rv, count in lengths.items())
        raise InputError(f"An outcome needs a value for each of {columns.rows:,} rows, but {seen}.")
    return sites


def _kind(site: Any) -> Kind:
    if "Categorical" in type(site.owner.op).__name__:
        return "category"
    return "count" if site.dtype.startswith(("int", "uint", "bool")) else "real"


def _outcomes(model: Any, site: Any, name: str | None, columns: Columns) -> list[_Outcome]:
    observed = np.atleast_1d(observed_values(model, site)).astype(float)
    parts = observed.reshape(len(observed), -1).T
    kind = _kind(site)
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
