"""A PyMC model as a NumPyro function, so that the engine sees its structure.

Each variable's distribution is looked up by name, and its parameters' graphs are turned into JAX.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import pytensor.tensor as pt
from jax import Array
from pymc.sampling.jax import get_jaxified_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from boxlab.errors import InputError, unknown_name
from boxlab.models.pymc_distributions import DISTRIBUTIONS, Mixture, Ordered, recoded

Values = Mapping[str, Array]
Site = Callable[[Values], Any]

_MOST_REJECTED = 7  # the longest ordered vector whose prior is drawn by rejection


def as_numpyro(
    model: Any, design: Mapping[str, bool], outcomes: Sequence[str]
) -> Callable[..., None]:
    """The function takes the design by name, and hands each value to its `pm.Data` as one row.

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
    for name in outcomes:
        if name not in random:
            raise unknown_name("random variable for the outcome", name, random)
    rows = {name: data[name].type() for name in design}
    givens = {data[name]: row for name, row in rows.items()}
    return convert(model, rows, givens, {name: random[name] for name in outcomes}, {})


def convert(
    model: Any,
    rows: Mapping[str, Any],
    givens: Mapping[Any, Any],
    outcomes: Mapping[str, Any],
    codings: Mapping[str, tuple[float, float]],
) -> Callable[..., None]:
    """`rows` stand for the design's variables, and `givens` has the model's data in their terms.

    An outcome in `codings` is measured as origin + step × its variable.
    """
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
    graphs = _Graphs(rows, givens, latents | dict(outcomes))
    for name, variable in latents.items():
        if graphs.sources(variable.owner.inputs) & set(rows):
            raise InputError(f"The latent {name!r} depends on the design. It must not.")
    sites = {name: _latent(name, each, model, graphs) for name, each in latents.items()}
    order = [name for each in model.basic_RVs for name in outcomes if outcomes[name] is each]
    sites |= {name: _distribution(name, outcomes[name], graphs) for name in order}
    derived = {
        variable.name: graphs.compile(variable)
        for variable in model.deterministics
        if not (graphs.sources([variable]) | {variable.name}) & {*rows, *outcomes}
    }

    def function(**inputs: Array) -> None:
        values = {name: jnp.reshape(inputs[name], (1,) * row.ndim) for name, row in rows.items()}
        for name, site in sites.items():
            values[name] = numpyro.sample(name, recoded(site(values), *codings.get(name, (0, 1))))
        for name, value in derived.items():
            numpyro.deterministic(name, value(values))

    return function


class _Graphs:
    """Parts of a model's graph, as functions of the design and of the random variables."""

    def __init__(
        self, rows: Mapping[str, Any], givens: Mapping[Any, Any], random: Mapping[str, Any]
    ) -> None:
        self._inputs = dict(rows) | {name: variable.type() for name, variable in random.items()}
        self._givens = givens
        self._random = {variable: self._inputs[name] for name, variable in random.items()}

    def sources(self, graphs: Sequence[Any]) -> set[str]:
        found = set(ancestors(self._rewritten(graphs)))
        return {name for name, variable in self._inputs.items() if variable in found}

    def compile(self, graph: Any) -> Site:
        (graph,) = self._rewritten([graph])
        found = set(ancestors([graph]))
        used = {name: variable for name, variable in self._inputs.items() if variable in found}
        function = get_jaxified_graph(list(used.values()), [graph])
        if not used:
            constant = np.asarray(function()[0])
            return lambda values: constant
        return lambda values: function(*(values[n].astype(v.dtype) for n, v in used.items()))[0]

    def _rewritten(self, graphs: Sequence[Any]) -> list[Any]:
        # Summaries such as x.mean() keep the value that they have on the model's own rows.
        summaries = {}
        for node in ancestors(graphs, blockers=self._random):
            if node.owner and getattr(node, "ndim", 1) == 0 and node.dtype.startswith("float"):
                above = set(ancestors([node]))
                if not above & set(self._random) and any(g.ndim for g in above & set(self._givens)):
                    summaries[node] = pt.constant(node.eval(mode="FAST_COMPILE"))
        replacements = {**self._givens, **self._random, **summaries}
        return list(clone_replace(list(graphs), replacements, rebuild_strict=False))


def _latent(name: str, variable: Any, model: Any, graphs: _Graphs) -> Site:
    unsized = _distribution(name, variable, graphs)
    shape = tuple(variable.shape.eval(mode="FAST_COMPILE").tolist())

    def sized(values: Values) -> Any:
        built = unsized(values)
        return built.expand(shape[: len(shape) - built.event_dim])

    transform = model.rvs_to_transforms[variable]
    steps = getattr(transform, "transform_list", [transform])
    if not any(type(step).__name__ == "Ordered" for step in steps):
        return sized
    parameters = variable.owner.op.dist_params(variable.owner)
    is_fixed = not graphs.sources(parameters)
    alike = all(
        all(each.type.broadcastable) or (is_fixed and not np.ptp(graphs.compile(each)({})))
        for each in parameters
    )
    if len(shape) != 1 or not (alike or (is_fixed and shape[0] <= _MOST_REJECTED)):
        raise InputError(
            f"The ordered site {name!r} has a prior that cannot be sampled. "
            "Write it as the cumulative sum of positive gaps."
        )
    return lambda values: Ordered(sized(values), alike)


def _distribution(name: str, variable: Any, graphs: _Graphs) -> Site:
    """Its shape follows from its parameters, and so from the one row of the design."""
    if _kind(variable) not in ("Mixture", "Hurdle"):
        family, parameters = _family(name, variable, graphs)
        return lambda values: family(*(parameter(values) for parameter in parameters))
    _, weights, *components = variable.owner.inputs
    if any(component.owner.op.ndim_supp for component in components):
        raise InputError(f"The site {name!r} mixes vectors, which boxlab cannot take from PyMC.")
    weigh, families = graphs.compile(weights), [_family(name, c, graphs) for c in components]

    def mixture(values: Values) -> Any:
        shares = weigh(values)
        parts = [(family, [p(values) for p in parameters]) for family, parameters in families]
        if len(parts) == 1:  # its last axis runs over the components
            ((family, arguments),) = parts
            arguments = jnp.broadcast_arrays(shares, *arguments)[1:]
            parts = [(family, [a[..., i] for a in arguments]) for i in range(shares.shape[-1])]
        return Mixture(shares, [family(*arguments) for family, arguments in parts])

    return mixture


def _kind(variable: Any) -> str:
    return type(variable.owner.op).__name__.removesuffix("RV").lstrip("_")


def _family(name: str, variable: Any, graphs: _Graphs) -> tuple[Callable[..., Any], list[Site]]:
    kind = _kind(variable)
    if kind in ("Flat", "HalfFlat"):
        raise InputError(
            f"The site {name!r} has an improper prior, and then EIG is not defined. "
            "Give it a proper one, however wide."
        )
    if kind not in DISTRIBUTIONS:
        raise InputError(
            f"The site {name!r} has a {kind} distribution, which boxlab cannot take from "
            "PyMC. Write the model in NumPyro, where any distribution will do."
        )
    # One at a time, so that those which are constant stay plain numbers.
    parameters = variable.owner.op.dist_params(variable.owner)
    return DISTRIBUTIONS[kind], list(map(graphs.compile, parameters))
