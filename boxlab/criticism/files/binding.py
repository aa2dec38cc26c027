"""Puts a table's rows in the place of a model's placeholders."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from boxlab.criticism.files.columns import Columns
from boxlab.data.frames import as_table
from boxlab.data.table import Table
from boxlab.errors import InputError, unknown_name
from boxlab.model.pymc.graphs import input_data, observed_values
from boxlab.model.source import Source, is_pymc

_AFFIX = re.compile(r"^(?:obs|observed|data)_|_(?:obs|observed|data|in|input|shared|idx|id)$")


def bind(source: Source, model: Any, columns: Columns) -> tuple[Any, dict[str, str]]:
    """The model with the table in it, and the column's name for each site that was filled."""
    with source.blamed():
        sites = _outcome_sites(source, model, columns)
    if not source.outcomes and all(_observes_own(model, rv, columns) for rv in model.observed_RVs):
        return model, {}
    holders = {site: _holder(model, model[site]) for site in sites}
    feeds = {
        variable.name: column
        for variable in model.data_vars
        if variable.name not in holders.values()
        and (column := _column_for(variable, source, columns))
    }
    outcomes = {site: _outcome_values(name, columns) for site, name in sites.items()}
    values = {name: columns[column] for name, column in feeds.items()}
    values |= {holder: outcomes[site] for site, holder in holders.items() if holder}
    if retyped := _misfits(model, values):
        model = Source(source.given, retyped).model.model if source.imports else model
    with source.blamed():
        for name in _misfits(model, values):
            raise InputError(f"The pm.Data {name!r} cannot hold its column. Write it as [1.0].")
        _check_order(model, outcomes, columns)
        _check_unfed(source, model, set(values), set(feeds.values()), list(sites), columns)
        _set_data(model, values, columns.rows)
        replaced: dict[Any, Any] = {}
        for variable in [rv for rv in model.named_vars.values() if rv.name in sites]:
            holder = holders[variable.name]
            observed = model.rvs_to_values[variable] if holder else outcomes[variable.name]
            _observe(model, variable, observed, outcomes[variable.name].shape, replaced)
    return model, sites


def copy_of(model: Any) -> Any:
    """Fitting changes a model. PyMC's own copy refuses one that has initial values."""
    twin = object.__new__(type(model))
    nodes = (each.owner for each in ancestors(list(model.named_vars.values())) if each.owner)
    shared = {id(model): twin} | {id(node.op): node.op for node in nodes}
    vars(twin).update(copy.deepcopy(vars(model), shared))
    return twin


def own_table(source: Source) -> Table:
    """What a model observes, with the `pm.Data` that have a value for each of those rows."""
    model = source.model.model
    with source.blamed():
        found = {rv.name: observed_values(model, rv) for rv in model.observed_RVs}
        if not found:
            raise InputError("It observes nothing. Give a table as the data.")
    rows = max(len(np.atleast_1d(values)) for values in found.values())
    found = {each.name: each.get_value() for each in input_data(model)} | found
    columns = {
        name + f"_{place}" * (values.size > rows): column
        for name, values in found.items()
        if values.shape[:1] == (rows,)
        for place, column in enumerate(values.reshape(rows, -1).T)
    }
    return as_table(pd.DataFrame(columns), summaries=True)


def takes_rows_one_by_one(source: Source) -> bool:
    """Whether it is a live model with a single number for a column, and so cannot be resized."""
    model = source.model.model
    is_live = is_pymc(model) and not source.imports
    return is_live and any(v.name in source.fields and not v.ndim for v in model.data_vars)


def evaluated(variable: Any) -> NDArray[Any]:
    return np.asarray(variable.eval(mode="FAST_COMPILE"))


def _observes_own(model: Any, variable: Any, columns: Columns) -> bool:
    """Whether the file has read the table itself."""
    observed = observed_values(model, variable)
    if observed.shape != (columns.rows,) or np.ptp(observed) == 0:
        return False
    source = columns.source_of(observed, variable.name)
    # A placeholder such as a linspace can look like a rescaled column.
    takes_columns = any(data.name in columns for data in model.data_vars)
    return source is not None and (source[1] or not takes_columns)


def _outcome_sites(source: Source, model: Any, columns: Columns) -> dict[str, str]:
    random = {rv.name: rv for rv in model.basic_RVs}
    held = {_holder(model, rv): rv.name for rv in model.observed_RVs}
    sites = {}
    for name in source.outcomes:
        by_affix = [rv.name for rv in model.observed_RVs if _AFFIX.sub("", rv.name) == name]
        is_only = len(source.outcomes) == len(model.observed_RVs) == 1 and name in columns
        site = name if name in random else held.get(name) or next(iter(by_affix), None)
        if site is None and not is_only:
            raise unknown_name("random variable for the outcome", name, random)
        sites[site or model.observed_RVs[0].name] = name
    if source.outcomes:
        return sites
    for rv in model.observed_RVs:
        names = [rv.name, _holder(model, rv) or rv.name]
        found = [n for n in (*names, *(_AFFIX.sub("", n) for n in names)) if n in columns]
        if found:
            sites[rv.name] = found[0]
        elif not _observes_own(model, rv, columns):
            raise InputError(
                f"No column of {columns.table.source} is named like the "
                f'observed variable {rv.name!r}. Add a line such as outcome = "COLUMN".'
            )
    if not model.observed_RVs:
        raise InputError("It observes nothing, and does not define `outcome`.")
    return sites


def _holder(model: Any, variable: Any) -> str | None:
    """The one `pm.Data` that an observed variable's values come from."""
    if variable not in model.observed_RVs:
        return None
    sources = set(ancestors([model.rvs_to_values[variable]]))
    found = [data.name for data in model.data_vars if data in sources]
    return found[0] if len(found) == 1 else None


def _column_for(variable: Any, source: Source, columns: Columns) -> str | None:
    if variable.name in source.fields:
        return str(variable.name)
    if variable.ndim == 0 or np.shape(variable.get_value())[1:] not in ((), (1,)):
        return None
    return next((n for n in (variable.name, _AFFIX.sub("", variable.name)) if n in columns), None)


def _outcome_values(name: str, columns: Columns) -> NDArray[Any]:
    """A site that holds several numbers has the columns NAME_0, NAME_1 and so on."""
    parts: list[NDArray[Any]] = []
    while name not in columns and f"{name}_{len(parts)}" in columns:
        parts.append(columns[f"{name}_{len(parts)}"])
    return np.column_stack(parts) if parts else columns[name]


def _misfits(model: Any, values: Mapping[str, NDArray[Any]]) -> dict[str, str]:
    """Placeholders such as 1.0 or [1, 2], which cannot take a column of real numbers."""
    found = {}
    for name, column in values.items():
        is_whole = model[name].dtype.startswith(("int", "uint", "bool"))
        if model[name].ndim == 0 or (is_whole and column.dtype.kind == "f"):
            found[name] = "int64" if is_whole and column.dtype.kind == "i" else "float64"
    return found


def _check_order(model: Any, outcomes: Mapping[str, NDArray[Any]], columns: Columns) -> None:
    """Arrays inside the model stay as they are, so they must be those of the table's rows."""
    for name, column in outcomes.items():
        if (site := model[name]) not in model.observed_RVs:
            continue
        own = observed_values(model, site)
        if own.shape != column.shape or not np.ptp(own) or np.allclose(own, column, atol=0):
            continue
        for part in ancestors([site]):
            if isinstance(part, Constant) and np.shape(part.data)[:1] == (columns.rows,):
                for values in np.reshape(part.data, (columns.rows, -1)).T.astype(float):
                    if np.ptp(values) and not columns.source_of(values, name):
                        raise InputError(
                            f"The site {name!r} observes other values than the table's, and takes "
                            "an array that is no column of it. Give the model's own rows, in their "
                            "order, or put each input in a pm.Data that is named like its column."
                        )


def _check_unfed(
    source: Source, model: Any, filled: set[str], fed: set[str], sites: list[str], columns: Columns
) -> None:
    sources = set(ancestors([model[site] for site in sites]))
    empty = [v for v in model.data_vars if v in sources and v.name not in filled and v.ndim]
    lengths = {len(model[name].get_value()) for name in filled}
    unused = [name for name in source.fields if name not in fed]
    for variable in empty:
        if unused:
            names = [variable.name for variable in empty]
            raise unknown_name("pm.Data for the design variable", unused[0], names)
        if not source.fields and len(variable.get_value()) in lengths - {columns.rows}:
            raise unknown_name("column for the pm.Data", variable.name, columns)
    columns.notes += [
        f"The model has no pm.Data {name!r} to put that column in." for name in unused
    ]


def _set_data(model: Any, values: Mapping[str, NDArray[Any]], rows: int) -> None:
    for name, column in values.items():
        variable = model[name]
        dimension = (model.named_vars_to_dims.get(name) or (None,))[0]
        if hasattr(model.dim_lengths.get(dimension), "set_value"):
            model.set_dim(dimension, rows, coord_values=range(rows))
        shape = column.shape + (1,) * (variable.ndim - column.ndim)
        variable.set_value(column.reshape(shape).astype(variable.dtype))


def _observe(
    model: Any, variable: Any, observed: Any, shape: tuple[int, ...], replaced: dict[Any, Any]
) -> None:
    """Swap in a variable with a value for each row. PyMC has no public way to resize one."""
    name, values = variable.name, evaluated(observed) if hasattr(observed, "eval") else observed
    if variable.dtype.startswith("int") and not np.array_equal(values, np.rint(values)):
        wrong = values[values != np.rint(values)].flat[0]
        raise InputError(f"The site {name!r} is discrete, but its column holds {wrong:g}.")
    resized = graph_replace(variable, replaced, strict=False) if replaced else variable
    support = getattr(variable.owner.op, "ndim_supp", 0) or 0
    if values.ndim > support:
        resized = change_dist_size(resized, values.shape[: values.ndim - support], expand=False)
    elif resized.type.shape not in ((None,), shape):
        raise InputError(f"The site {name!r} has a fixed length. Take its shape from a pm.Data.")
    (model.observed_RVs if variable in model.observed_RVs else model.free_RVs).remove(variable)
    model.values_to_rvs.pop(model.rvs_to_values.pop(variable), None)
    for mapping in (model.rvs_to_transforms, model.rvs_to_initial_values):
        mapping.pop(variable, None)
    model.named_vars.pop(name)
    model.named_vars_to_dims.pop(name, None)
    replaced[variable] = model.register_rv(resized, name, observed=values)
