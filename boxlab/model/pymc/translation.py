"""A PyMC model as a NumPyro function, so that the engine sees its structure.

A variable gets NumPyro's counterpart of its distribution if there is one, and else keeps PyMC's
own density and sampler. Its parameters' graphs are turned into JAX.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytensor.tensor as pt
from jax import Array
from numpy.typing import NDArray
from pymc import logp
from pymc.exceptions import TruncationError
from pytensor.graph.traversal import ancestors

from boxlab.core.posterior import evenly_spaced
from boxlab.errors import InputError, unknown_name
from boxlab.model.censoring import Censored
from boxlab.model.distributions import log_density
from boxlab.model.pymc.graphs import Graphs, Values, in_python, shape_of
from boxlab.model.pymc.logp import PyMCDistribution
from boxlab.model.pymc.sites import Site, latent_site, outcome_site, recoded

_ROWS_COMPARED = 8


class NotByRow(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The site {name!r} is not a function of one row of the design. Every column of data "
            "must be in `design`, no latent may have a value for each row, and rows may not be "
            "mixed. If one experiment gives several numbers, make each pm.Data a single number."
        )


@dataclass(frozen=True)
class _Outcome:
    variable: Any
    site: Site
    axis: int | None  # along which the model's own rows lie


class Translation:
    """The function takes the design by name. `rows` stand for the design's variables, `table` has
    their values in the model's own rows, and `givens` has the model's data in their terms.

    An outcome in `codings` is measured as origin + step × its variable.
    """

    def __init__(
        self,
        model: Any,
        rows: Mapping[str, Any],
        table: Mapping[str, NDArray[Any]],
        givens: Mapping[Any, Any],
        outcomes: Mapping[str, Any],
        codings: Mapping[str, tuple[float, float]],
    ) -> None:
        latents = _latents(model, rows, outcomes)
        self._rows, self._table, self._codings = rows, table, codings
        self._graphs = graphs = Graphs(rows, givens, latents | dict(outcomes))
        self._sites, self._outcomes = {}, {}
        for name, variable in latents.items():
            # A single number may be new in each experiment, which `Program` checks.
            if variable.ndim and graphs.sources(variable.owner.inputs) & set(rows):
                raise InputError(
                    f"The latent {name!r} depends on the design. It must not. If it is new in each "
                    "experiment, give it no axis of rows, and list it in `per_experiment`."
                )
            with _naming(name):
                self._sites[name] = latent_site(name, variable, model, graphs)
        for name in sorted(outcomes, key=lambda name: model.basic_RVs.index(outcomes[name])):
            with _naming(name):
                self._outcomes[name] = _outcome(name, outcomes[name], model, table, graphs)
            self._sites[name] = self._outcomes[name].site
        self._derived = {
            variable.name: graphs.compile(variable)
            for variable in model.deterministics
            if not (graphs.sources([variable]) | {variable.name}) & {*rows, *outcomes}
        }

    def __call__(self, **inputs: Array) -> None:
        values = self._as_row(inputs)
        for name, site in self._sites.items():
            with _naming(name):
                distribution = recoded(site(values), *self._codings.get(name, (0, 1)))
            values[name] = numpyro.sample(name, distribution)
        for name, value in self._derived.items():
            numpyro.deterministic(name, value(values))

    def require_agreement(self, latents: Values) -> None:
        """Row by row, our density of each outcome must be what PyMC gives on all its rows.

        And a site that keeps PyMC's sampler must draw in JAX as it does in PyMC.
        """
        for name, outcome in self._outcomes.items():
            try:
                drawn, theirs = self._in_pymc(outcome.variable, latents)
            except (ValueError, OverflowError, TruncationError):  # at these placeholders
                continue
            ours, theirs = self._by_row(outcome, latents, drawn, theirs)
            # Far out, the libraries underflow at different places.
            is_compared = np.isfinite(theirs) & (np.isfinite(ours) | (theirs > -30))
            if not np.allclose(ours[is_compared], theirs[is_compared], rtol=1e-4, atol=1e-4):
                raise NotByRow(name)
        first_row = {name: np.ravel(column)[0] for name, column in self._table.items()}
        values = self._as_row(first_row) | dict(latents)
        for name, site in self._sites.items():
            if isinstance(_uncensored(jax.eval_shape(site, values)), PyMCDistribution):
                with _naming(name):
                    if not _uncensored(site(values)).draws_as_pymc_does():
                        raise NotImplementedError("PyTensor's JAX backend draws it wrongly.")

    def _in_pymc(self, variable: Any, latents: Values) -> list[NDArray[Any]]:
        """A draw of the outcome, and its log-density."""
        variable = self._graphs.in_all_rows(variable)
        used, value = self._graphs.inputs_of([variable]), variable.type()
        parents = [np.asarray(latents[name], each.dtype) for name, each in used.items()]
        with np.errstate(all="ignore"):
            drawn = in_python(list(used.values()), variable)(*parents).astype(value.dtype)
            score = in_python([value, *used.values()], logp(variable, value, warn_rvs=False))
            return [drawn, score(drawn, *parents)]

    def _by_row(
        self, outcome: _Outcome, latents: Values, drawn: NDArray[Any], theirs: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Our log-densities and theirs, for some of the rows."""
        size = 1 if outcome.axis is None else drawn.shape[outcome.axis]
        chosen = evenly_spaced(size, _ROWS_COMPARED)

        def split(array: NDArray[Any]) -> NDArray[Any]:
            parts = [array] if outcome.axis is None else np.split(array, size, outcome.axis)
            return np.stack([parts[row] for row in chosen])

        def density(inputs: Values, value: Array) -> Array:
            return log_density(outcome.site(self._as_row(inputs) | dict(latents)), value)

        inputs = {name: np.resize(each, size)[chosen] for name, each in self._table.items()}
        ours = jax.jit(jax.vmap(density))(inputs, split(drawn).astype(float))
        return np.asarray(ours).ravel(), split(theirs).ravel()

    def _as_row(self, inputs: Values) -> dict[str, Array]:
        return {name: jnp.reshape(inputs[name], (1,) * r.ndim) for name, r in self._rows.items()}


def _uncensored(distribution: Any) -> Any:
    return distribution.base if isinstance(distribution, Censored) else distribution


def as_numpyro(model: Any, design: Mapping[str, bool], outcomes: Sequence[str]) -> Translation:
    """Each design variable goes to its `pm.Data` as one row.

    `design` says of each name whether its values are whole numbers.
    """
    data = {variable.name: variable for variable in model.data_vars}
    random = {variable.name: variable for variable in model.basic_RVs}
    for name in design:
        if name not in data:
            raise unknown_name("pm.Data for the design variable", name, data)
        if not design[name] and not data[name].dtype.startswith("float"):
            raise InputError(
                f"The pm.Data {name!r} holds integers, but its design is real. Write 1.0, not 1."
            )
        if np.squeeze(data[name].get_value()).ndim > 1:
            raise InputError(f"The pm.Data {name!r} is a matrix. Give each column its own.")
    for name in outcomes:
        if name not in random:
            raise unknown_name("random variable for the outcome", name, random)
    rows = {
        name: pt.tensor(
            dtype="float64" if "float" in data[name].dtype else "int64", shape=data[name].type.shape
        )
        for name in design
    }
    table = {name: data[name].get_value() for name in design}
    givens = {data[name]: row for name, row in rows.items()}
    return Translation(model, rows, table, givens, {name: random[name] for name in outcomes}, {})


def last_sites(model: Any, design: Collection[str]) -> dict[str, bool]:
    """The observed variables, or else those that no other depends on.

    With each comes whether it can only be an outcome.
    """
    if model.observed_RVs:
        return {site.name: True for site in model.observed_RVs}
    above = {site: set(ancestors(site.owner.inputs)) for site in model.free_RVs}
    return {
        site.name: any(each.name in design for each in above[site].intersection(model.data_vars))
        for site in above
        if not any(site in parents for parents in above.values())
    }


def _latents(model: Any, rows: Mapping[str, Any], outcomes: Mapping[str, Any]) -> dict[str, Any]:
    for extra in (*model.potentials, *model.observed_RVs):
        if extra not in outcomes.values():
            raise InputError(
                f"The site {extra.name!r} is a potential or is observed, but is not an outcome. "
                "A model must draw every latent from a prior that can be sampled."
            )
    latents = {}
    for variable in model.free_RVs:
        if variable not in outcomes.values():
            name = variable.name
            while name in rows or name in outcomes or name in latents:
                name += "_"  # a column may be called sigma
            latents[name] = variable
    return latents


def _outcome(
    name: str, variable: Any, model: Any, table: Mapping[str, NDArray[Any]], graphs: Graphs
) -> _Outcome:
    """One experiment gives one of the model's rows. Along any other axis, it gives every number."""
    if not hasattr(variable.owner.op, "ndim_supp"):
        raise InputError(f"The site {name!r} has a `total_size`. Leave it out.")
    shape = shape_of(variable)
    batch = shape[: len(shape) - variable.owner.op.ndim_supp]
    sources = graphs.sources(variable.owner.inputs)
    is_observed = variable in model.observed_RVs
    columns = [each for n, each in table.items() if each.ndim and (is_observed or n in sources)]
    rows = max((column.size for column in columns), default=0)
    axis = 0 if batch and is_observed else None
    axis = batch.index(rows) if rows in batch else axis
    one_row = tuple(1 if each == axis else size for each, size in enumerate(shape))
    site = outcome_site(name, variable, model, one_row, graphs)

    def checked(values: Values) -> Any:
        built = site(values)
        if rows > 1 and (axis is None or built.shape() != one_row):
            raise NotByRow(name)
        return built

    is_whole = jax.eval_shape(lambda v: jnp.zeros(checked(v).shape()), graphs.ones).shape == shape
    return _Outcome(variable, checked, None if is_whole else axis)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(f"boxlab cannot take the site {name!r} from PyMC: {cause}") from error
    except ValueError as error:
        if "Runtime broadcasting" not in str(error):
            raise
        raise NotByRow(name) from error
