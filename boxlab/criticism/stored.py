"""A fit that the user already has, as ArviZ data or a netCDF file. Nothing is sampled."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset, Floats, Kind
from boxlab.core.posterior import evenly_spaced
from boxlab.criticism.censoring import from_ties
from boxlab.criticism.files.columns import Columns
from boxlab.criticism.fitted import Diagnostics, Fitted
from boxlab.criticism.predictive import draws_for, outcomes_to_check
from boxlab.data.frames import as_table
from boxlab.data.table import Table
from boxlab.errors import InputError

Groups = Mapping[str, xr.Dataset]

_DRAW = ("chain", "draw")
_PREDICT = "pm.sample_posterior_predictive(draws, extend_inferencedata=True)"
_POTENTIALS = (
    "Draws do not show a pm.Potential or a numpyro.factor, so the checks assume that there is "
    "none. If there is, give the model itself."
)
# For each group that is needed: the call that adds it in PyMC, and the way in NumPyro.
_NEEDED = {
    "observed_data": ("pm.sample(), with `observed=` in the model", "az.from_numpyro(mcmc)"),
    "posterior_predictive": (
        _PREDICT,
        "az.from_numpyro(mcmc, posterior_predictive=...), with the draws of Predictive",
    ),
    "log_likelihood": (
        "pm.compute_log_likelihood(draws)",
        "az.from_numpyro(mcmc, log_likelihood=True)",
    ),
}


def is_stored(model: object) -> bool:
    if isinstance(model, str | PathLike):
        return Path(model).suffix.lower() in (".nc", ".nc4", ".netcdf")
    return isinstance(model, xr.DataTree) or hasattr(model, "to_datatree")


def read_fit(stored: Any, table: Table | None, ignore: Sequence[str], seed: int) -> Fitted:
    """Patterns are sought along the fit's constant data, or along the columns of `table`."""
    groups = _groups(stored)
    notes = [_POTENTIALS]
    observed, replicates, terms = _outcomes(groups, notes)
    first = next(iter(observed.values()))
    rows = len(first)
    picks = _shared_draws(groups, rows)

    def drawn(values: xr.DataArray) -> Floats:
        return np.asarray(values.sel(picks).transpose("sample", ...), float)

    columns: list[Column] = []
    y = np.hstack([values.values.reshape(rows, -1) for values in observed.values()]).astype(float)
    simulated = np.dstack([_by_row(drawn(values), rows) for values in replicates])
    for (name, values), replicate in zip(observed.items(), replicates, strict=True):
        kind: Kind = "count" if replicate.dtype.kind in "iub" else "real"
        width = values.size // rows
        columns += [Column(name + f"_{place}" * (width > 1), kind) for place in range(width)]
    if not np.isfinite(y).all():
        raise InputError("The fit's observed_data have gaps. Fit the complete rows alone.")
    places, skipped = outcomes_to_check(len(columns))
    notes += skipped
    pointwise = [drawn(values) for values in terms]
    by_row = all(values.shape[1:2] == (rows,) for values in pointwise)
    totals = sum(_by_row(values, rows if by_row else 1).sum(axis=2) for values in pointwise)

    parameters = _numbers(groups.get("posterior"))
    log_prior = None
    if stated := _numbers(groups.get("log_prior")):
        log_prior = sum(_by_row(drawn(values), 1).sum(axis=(1, 2)) for values in stated.values())
        parameters = {name: values for name, values in parameters.items() if name in stated}
    else:
        notes.append("pm.stats.compute_log_prior(draws) adds what prior sensitivity needs.")
    prior = {
        name: values.transpose(*_DRAW, ...)
        .values.reshape(-1, *parameters[name].shape[2:])
        .astype(float)
        for name, values in _numbers(groups.get("prior")).items()
        if name in parameters and values.shape[2:] == parameters[name].shape[2:]
    }
    outcomes = {column.name: values for column, values in zip(columns, y.T, strict=True)}
    inputs = _inputs(groups, table, first.dims[0], outcomes, ignore, notes)
    data = Dataset(
        tuple(inputs),
        tuple(columns[place] for place in places),
        np.column_stack([np.empty((rows, 0)), *inputs.values()]),
        y[:, places],
    )
    sample = PosteriorSample(
        data,
        simulated[:, :, places],
        totals * (np.ones(rows) if by_row else np.full(rows, 1 / rows)),
        None if log_prior is None else np.asarray(log_prior),
        {name: drawn(values) for name, values in parameters.items()},
        independent_rows=by_row,
        prior=prior,
    )
    sample, remarks = from_ties(sample, seed)
    return Fitted(sample, _diagnostics(groups, parameters), [*notes, *remarks])


def _groups(stored: Any) -> Groups:
    if isinstance(stored, str | PathLike):
        path = Path(stored).expanduser()
        if not path.is_file():
            raise InputError(f"Cannot read {path}: there is no such file.")
        try:
            with xr.open_datatree(path, engine="h5netcdf") as opened:
                stored = opened.load()
        except (OSError, ValueError):
            raise InputError(f"Cannot read {path} as the netCDF file that ArviZ writes.") from None
    tree = stored if isinstance(stored, xr.DataTree) else None
    groups = (
        {n: node.to_dataset() for n, node in tree.children.items()}
        if tree
        else dict(stored.items())
    )
    if missing := [name for name in _NEEDED if not groups.get(name)]:
        pymc, numpyro = (
            " and ".join(_NEEDED[name][library] for name in missing) for library in (0, 1)
        )
        raise InputError(
            f"The fit has no {' or '.join(missing)}. In PyMC, call {pymc} within `with model:`. "
            f"From NumPyro, use {numpyro}."
        )
    return groups


def _outcomes(
    groups: Groups, notes: list[str]
) -> tuple[dict[str, xr.DataArray], list[xr.DataArray], list[xr.DataArray]]:
    """The observed variables with a value for each row, their replicates and their terms."""
    observed, predictive, likelihood = (groups[name] for name in _NEEDED)
    names = [str(n) for n in observed.data_vars if n in predictive and observed[n].ndim]
    if not names:
        raise InputError(
            f"No variable of observed_data has posterior_predictive draws: call {_PREDICT}."
        )
    rows = max(len(observed[name]) for name in names)
    names = [name for name in names if len(observed[name]) == rows]
    if others := [name for name in observed.data_vars if name not in names]:
        notes.append(f"Fitted but not checked: {', '.join(map(repr, others))}.")
    for name in names:
        if name not in likelihood:
            raise InputError(
                f"{name!r} has no log_likelihood: call {_NEEDED['log_likelihood'][0]}."
            )
        shape = tuple(n for axis, n in predictive[name].sizes.items() if axis not in _DRAW)
        if shape != observed[name].shape:
            raise InputError(
                f"The posterior_predictive draws of {name!r} are shaped {shape}, but its data "
                f"{observed[name].shape}. They must be drawn for the rows that were fitted."
            )
    return (
        {n: observed[n] for n in names},
        [predictive[n] for n in names],
        [likelihood[n] for n in names],
    )


def _shared_draws(groups: Groups, rows: int) -> dict[str, xr.DataArray]:
    """Evenly spaced ones, of those that every group has: predictions are often thinned."""
    names = ("posterior_predictive", "log_likelihood", "posterior", "log_prior")
    used = {name: groups[name] for name in names if groups.get(name)}
    for name, group in used.items():
        if not set(_DRAW) <= set(group.dims):
            raise InputError(f"The fit's {name} must have the dimensions 'chain' and 'draw'.")
    chains, draws = (
        sorted(set.intersection(*(set(group[axis].values.tolist()) for group in used.values())))
        for axis in _DRAW
    )
    if not (total := len(chains) * len(draws)):
        raise InputError(f"The fit's groups have no draw in common: call {_PREDICT}.")
    chain, draw = np.divmod(evenly_spaced(total, draws_for(rows)), len(draws))
    return {
        "chain": xr.DataArray(np.array(chains)[chain], dims="sample"),
        "draw": xr.DataArray(np.array(draws)[draw], dims="sample"),
    }


def _inputs(
    groups: Groups,
    table: Table | None,
    dimension: Any,
    outcomes: Mapping[str, Floats],
    ignore: Sequence[str],
    notes: list[str],
) -> dict[Column, Floats]:
    rows = len(next(iter(outcomes.values())))
    is_given = table is not None
    if table is None:
        table = as_table(_constants(groups, dimension, rows), summaries=True)
    elif len(table) != rows:
        raise InputError(f"{table.source} has {len(table):,} rows, but the fit has {rows:,}.")
    columns, observed = Columns(table, {}), dict[str | None, Floats]()
    for name, values in outcomes.items():
        header, _ = columns.source_of(values, name) or (None, False)
        if is_given and header is None:
            raise InputError(
                f"No column of {table.source} holds what the fit observes as {name!r}. "
                "Give the rows that were fitted, in their order."
            )
        observed[header] = values
    inputs = columns.inputs(observed, ignore)
    notes += columns.notes
    if not inputs and not is_given:
        notes.append(
            "The fit holds no inputs. Give its table as the data, to seek patterns along them."
        )
    return inputs


def _constants(groups: Groups, dimension: Any, rows: int) -> pd.DataFrame:
    """Constant data and coordinates with a value for each row; a matrix gives its columns."""
    found: dict[str, Any] = {}
    coordinates = groups["observed_data"].coords
    for name, values in (*groups.get("constant_data", xr.Dataset()).items(), *coordinates.items()):
        if values.shape[:1] != (rows,) or values.ndim > 2:
            continue
        if name in coordinates and (
            values.dims != (dimension,) or np.array_equal(values, range(rows))
        ):
            continue
        if values.ndim == 1:
            found[str(name)] = values.values
        else:
            labels = values[values.dims[1]].values
            found |= {
                f"{name}[{label}]": v for label, v in zip(labels, values.values.T, strict=True)
            }
    return pd.DataFrame(found, index=range(rows))


def _diagnostics(groups: Groups, parameters: Mapping[str, xr.DataArray]) -> Diagnostics | None:
    if not parameters:
        return None
    chains, draws = (groups["posterior"].sizes[axis] for axis in _DRAW)
    diverging = groups.get("sample_stats", xr.Dataset()).get("diverging")
    divergences = 0 if diverging is None else int(diverging.sum())
    return Diagnostics.of((v.values for v in parameters.values()), chains, draws, divergences)


def _numbers(group: xr.Dataset | None) -> dict[str, xr.DataArray]:
    return {
        str(name): values.transpose(*_DRAW, ...)
        for name, values in (group or {}).items()
        if values.dtype.kind in "fiub" and set(_DRAW) <= set(values.dims)
    }


def _by_row(values: Floats, rows: int) -> Floats:
    return values.reshape(len(values), rows, -1)
