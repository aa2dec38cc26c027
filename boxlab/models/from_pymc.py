"""A PyMC model as a NumPyro function, so that the engine sees its structure.

Each variable's distribution is looked up by name, and its parameters' graphs are turned into JAX.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from pymc.sampling.jax import get_jaxified_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from boxlab.errors import InputError, unknown_name


def _truncated_normal(mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
    def bound(value: Any) -> Any:
        return None if isinstance(value, np.ndarray) and np.isinf(value).all() else value

    return dist.TruncatedNormal(mu, sigma, low=bound(lower), high=bound(upper))


def _shifted(base: Any, loc: Any) -> Any:
    if isinstance(loc, np.ndarray) and not loc.any():
        return base
    return dist.TransformedDistribution(base, dist.transforms.AffineTransform(loc, 1.0))


# By the class of PyTensor's operation. The arguments are its parameters, in its order.
DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "Bernoulli": lambda p: dist.Bernoulli(p),
    "Beta": dist.Beta,
    "BetaBinomial": lambda n, a, b: dist.BetaBinomial(a, b, n),
    "Binomial": lambda n, p: dist.Binomial(n, p),
    "Categorical": lambda p: dist.Categorical(p),
    "Cauchy": dist.Cauchy,
    "Dirichlet": dist.Dirichlet,
    "DiscreteUniform": dist.DiscreteUniform,
    "Exponential": lambda scale: dist.Exponential(1 / scale),
    "Gamma": lambda shape, scale: dist.Gamma(shape, 1 / scale),
    "Gumbel": dist.Gumbel,
    "HalfCauchy": dist.HalfCauchy,
    "HalfNormal": lambda loc, sigma: _shifted(dist.HalfNormal(sigma), loc),
    "HalfStudentT": lambda nu, sigma: dist.FoldedDistribution(dist.StudentT(nu, 0.0, sigma)),
    "InvGamma": dist.InverseGamma,
    "Laplace": dist.Laplace,
    "Logistic": dist.Logistic,
    "LogNormal": dist.LogNormal,
    "MvNormal": lambda mu, covariance: dist.MultivariateNormal(mu, covariance),
    "NegBinomial": lambda n, p: dist.GammaPoisson(n, p / (1 - p)),
    "Normal": dist.Normal,
    "Poisson": dist.Poisson,
    "PyMCBeta": dist.Beta,
    "StudentT": dist.StudentT,
    "TruncatedNormal": _truncated_normal,
    "Uniform": dist.Uniform,
    "Weibull": lambda shape, scale: dist.Weibull(scale, shape),
    "WeibullBeta": lambda shape, scale: dist.Weibull(scale, shape),
}

Values = Mapping[str, Array]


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
    for extra in (*model.potentials, *model.observed_RVs):
        if extra.name not in outcomes:
            raise InputError(
                f"The site {extra.name!r} is a potential or is observed, but is not an outcome. "
                "A model must draw every latent from a prior that can be sampled."
            )
    rows = [data[name] for name in design]
    latents = [variable for variable in model.free_RVs if variable.name not in outcomes]
    for variable in latents:
        if set(rows) & set(ancestors([variable])):
            raise InputError(f"The latent {variable.name!r} depends on the design. It must not.")
    sources = [*rows, *latents, *(random[name] for name in outcomes)]
    sites = {v.name: _site(v, sources, sized=True) for v in latents}
    sites |= {
        name: _site(v, sources, sized=False) for name, v in random.items() if name in outcomes
    }
    derived = {
        variable.name: _compile([variable], sources)
        for variable in model.deterministics
        if not {*rows, *(random[name] for name in outcomes)} & set(ancestors([variable]))
    }

    def function(**inputs: Array) -> None:
        values = {row.name: jnp.reshape(inputs[row.name], (1,) * row.ndim) for row in rows}
        for name, site in sites.items():
            values[name] = numpyro.sample(name, site(values))
        for name, value in derived.items():
            numpyro.deterministic(name, value(values)[0])

    return function


def _site(variable: Any, sources: Sequence[Any], sized: bool) -> Callable[[Values], Any]:
    """An outcome is not `sized`: its shape follows from the one row of the design."""
    operation = variable.owner.op
    kind = type(operation).__name__.removesuffix("RV")
    if kind in ("Flat", "HalfFlat"):
        raise InputError(
            f"The site {variable.name!r} has an improper prior, and then EIG is not defined. "
            "Give it a proper one, however wide."
        )
    if kind not in DISTRIBUTIONS:
        raise InputError(
            f"The site {variable.name!r} has a {kind} distribution, which boxlab cannot take from "
            "PyMC. Write the model in NumPyro, where any distribution will do."
        )
    # One at a time, so that those which are constant stay plain numbers.
    parameters = [_compile([graph], sources) for graph in operation.dist_params(variable.owner)]
    shape = tuple(variable.shape.eval(mode="FAST_COMPILE").tolist()) if sized else ()

    def distribution(values: Values) -> Any:
        built = DISTRIBUTIONS[kind](*(parameter(values)[0] for parameter in parameters))
        return built.expand(shape[: len(shape) - built.event_dim]) if sized else built

    return distribution


def _compile(graphs: list[Any], sources: Sequence[Any]) -> Callable[[Values], list[Any]]:
    found = set(ancestors(graphs, blockers=sources))
    used = [source for source in sources if source in found]
    stand_ins = [source.type() for source in used]
    function = get_jaxified_graph(
        stand_ins, clone_replace(graphs, dict(zip(used, stand_ins, strict=True)))
    )
    if not used:
        constants = [np.asarray(value) for value in function()]
        return lambda values: constants
    return lambda values: list(function(*(values[s.name].astype(s.dtype) for s in used)))
