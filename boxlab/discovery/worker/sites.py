"""Finds which of a model's variables are which outcomes, and refuses what cannot be ranked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors

from boxlab.core.data import Column, Dataset, Floats
from boxlab.discovery.values import origin_and_step
from boxlab.discovery.worker.program import Site
from boxlab.errors import InputError

_UNNORMALISED = {"CustomDistRV", "CustomSymbolicDistRV", "FlatRV", "HalfFlatRV", "SimulatorRV"}
_PARTLY_MASS = {"CensoredRV", "_HurdleRV", "DiracDeltaRV"}


def find_sites(model: Any, data: Dataset) -> tuple[list[Site], Floats, Floats]:
    """The sites, and the origin and step with which each outcome is observed."""
    sites, codings = [], dict[int, tuple[float, float]]()
    for rv in model.observed_RVs:
        observed = _evaluate(model.rvs_to_values[rv])
        for transposed, columns in _layouts(observed, len(data)):
            found = dict(codings)
            if all(_match(values, data, found) for values in columns.T):
                places = tuple(place for place in found if place not in codings)
                sites.append(_site(rv, observed.shape, places, transposed, data))
                codings = found
                break
        else:
            raise InputError(_mismatch(rv.name, observed, data))
    for place, outcome in enumerate(data.outcomes):
        if place not in codings:
            raise InputError(f"No variable has the outcome {outcome.name!r} as its `observed=`.")
    origin, step = np.transpose([codings[place] for place in sorted(codings)])
    return sites, origin, step


def unobserved_sites(model: Any, data: Dataset) -> tuple[list[Site], Floats, Floats]:
    """As `find_sites`, for a model of made-up rows in which nothing is observed."""
    above = set(ancestors([given for rv in model.basic_RVs for given in rv.owner.inputs]))
    leaves = [rv for rv in model.basic_RVs if rv not in above]
    names = {rv.name.lower().removesuffix("_obs"): rv for rv in leaves}
    named = [names.get(outcome.name.lower()) for outcome in data.outcomes]
    rvs: list[Any] = leaves[-len(named) :] if None in named else named
    shapes, rows = [tuple(_evaluate(rv.shape).tolist()) for rv in rvs], len(data)
    if shapes[-1] == (rows, len(named)):
        sites = [_site(rvs[-1], shapes[-1], tuple(range(len(named))), False, data)]
    elif shapes == [(rows,)] * len(named):
        sites = [_site(rv, (rows,), (place,), False, data) for place, rv in enumerate(rvs)]
    else:
        raise InputError(
            "It must end with a variable for each outcome, with one value for each row of the "
            "inputs. Take those from `data`, which holds made-up rows until there are real ones."
        )
    origin, step = np.zeros(len(named)), np.ones(len(named))
    for site in sites:
        if type(site.rv.owner.op).__name__ in ("BernoulliRV", "CategoricalRV"):
            for place in site.outcomes:
                origin[place], step[place] = origin_and_step(data.outcomes[place])
    return sites, origin, step


def check_normalised(model: Any, sites: list[Site], data: Dataset) -> None:
    if model.potentials:
        raise InputError(
            "A pm.Potential changes the density by hand, so it cannot be compared with other "
            "models. Use priors and observed distributions alone."
        )
    for site in sites:
        parts = ancestors([site.rv], blockers=[rv for rv in model.free_RVs if rv is not site.rv])
        operations = [part.owner.op for part in parts if part.owner and part not in model.free_RVs]
        kinds = {kind.__name__ for operation in operations for kind in type(operation).__mro__}
        if kinds & _UNNORMALISED:
            raise InputError(
                f"The density of {site.rv.name!r} is custom or flat, so it may not sum to one. "
                "Use one of PyMC's own distributions, or a pm.Mixture of them."
            )
        if "MixtureRV" in kinds and site.rounded:
            raise InputError(
                f"{site.rv.name!r} is a count, so a mixture for it must be of discrete "
                "distributions, such as pm.Poisson.dist."
            )
        if kinds & _PARTLY_MASS and site.continuous:
            raise InputError(
                f"{site.rv.name!r} gives some values of {data.outcomes[site.outcomes[0]].name!r} "
                "a probability mass, which cannot be compared with other models' densities."
            )


def _evaluate(variable: Any) -> NDArray[Any]:
    """The value of a graph of constants and data."""
    if hasattr(variable, "get_value"):
        return np.asarray(variable.get_value())
    return np.asarray(variable.data if variable.owner is None else variable.eval())


def _layouts(observed: Floats, rows: int) -> Iterator[tuple[bool, Floats]]:
    if observed.ndim in (1, 2) and len(observed) == rows and observed.size:
        yield False, observed.reshape(rows, -1)
    if observed.ndim == 2 and observed.shape[1] == rows and observed.size:
        yield True, observed.T


def _match(values: Floats, data: Dataset, found: dict[int, tuple[float, float]]) -> bool:
    """Adds to `found` the first other outcome that `values` are."""
    for place, outcome in enumerate(data.outcomes):
        for origin, step in _codings(outcome) if place not in found else ():
            tolerance = 1e-6 if values.dtype == np.float32 else 1e-12
            if np.allclose(origin + step * values, data.y[:, place], tolerance, 0):
                found[place] = origin, step
                return True
    return False


def _codings(outcome: Column) -> list[tuple[float, float]]:
    """Relabelling a discrete outcome changes no probability."""
    if outcome.kind == "count":
        return [(0, 1), origin_and_step(outcome), (1, 1)]
    return [origin_and_step(outcome)]


def _site(
    rv: Any,
    shape: tuple[int, ...],
    places: tuple[int, ...],
    transposed: bool,
    data: Dataset,
) -> Site:
    density = rv.dtype.startswith("float")
    outcomes = [data.outcomes[place] for place in places]
    for outcome in outcomes:
        if density and outcome.kind in ("binary", "category"):
            raise InputError(
                f"{outcome.name!r} is {outcome.kind}, so {rv.name!r} must give it a probability "
                "mass, as pm.Bernoulli does, and not a density."
            )
        if not density and outcome.kind == "real":
            raise InputError(
                f"{outcome.name!r} is a real number, so {rv.name!r} must give it a density, as "
                "pm.Normal does, and not a probability mass."
            )
        if density and outcome.kind != outcomes[0].kind:
            raise InputError(f"Observe counts and real numbers apart, not both in {rv.name!r}.")
    return Site(rv, shape, places, transposed, density and outcomes[0].kind == "count")


def _mismatch(name: str, observed: Floats, data: Dataset) -> str:
    outcomes = " or ".join(repr(outcome.name) for outcome in data.outcomes)
    if not any(_layouts(observed, len(data))):
        return (
            f"{name!r} observes values shaped {observed.shape}, but there are {len(data)} rows. "
            f"Observe each row of {outcomes} once, in one variable."
        )
    if any(_match(values, data, {}) for values in observed.reshape(len(data), -1).T):
        return f"{name!r} observes an outcome that is observed already. Observe each just once."
    return (
        f"{name!r} does not observe {outcomes} as it was measured: its values are rescaled, "
        "transformed, reordered or something else, so its density is on another scale. Observe "
        "the column itself, and transform the mean or choose another distribution instead."
    )
