"""A program's log densities as a JAX function. The outcomes are ours, never the program's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
from jax import Array
from pymc.distributions.transforms import LogTransform, _default_transform
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import SharedVariable
from pytensor.graph import FunctionGraph, rewrite_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import graph_inputs

from boxlab.compat import compiler_options
from boxlab.core.data import Floats
from boxlab.discovery.worker.operations import jax_funcify
from boxlab.discovery.worker.program import Bound, Program, Site
from boxlab.errors import InputError

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)

FEW_ROWS = 128  # up to which optimised code saves less time than it takes to make
LARGE_TABLE = 4096  # rows beyond which fewer points are taken at once
OUTCOMES_AT_ONCE = 16
NODES = 6  # of the quadrature that turns a density into a count's mass

# From a point and outcomes to the log prior, its Jacobian term and each row's term.
Densities: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]


@dataclass(frozen=True, eq=False)
class LogDensity:
    """A program with its measured outcomes: what screening, sampling and scoring evaluate."""

    bound: Bound
    y: Floats
    left_out: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        """The number of points that one call of the compiled function takes."""
        return 16 if self.bound.program.rows <= LARGE_TABLE else 4

    def potential(self, points: Floats) -> tuple[Floats, Floats]:
        """Minus the unnormalised log posterior, and its gradient, at each point."""
        found = self._evaluate(points, slice(0, 1 + points.shape[1]))
        return found[:, 0], found[:, 1:]

    def log_prior(self, points: Floats) -> Floats:
        """On the scale on which the program states it."""
        return self._evaluate(points, slice(1 + points.shape[1], 2 + points.shape[1]))[:, 0]

    def log_likelihood(self, points: Floats) -> Floats:
        """Shaped (points, rows)."""
        start = 2 + points.shape[1]
        return _ruled_out(self._evaluate(points, slice(start, start + len(self.y))))

    def _evaluate(self, points: Floats, part: slice) -> Floats:
        function, constants = self._compiled
        if len(points) == self.width:
            return np.asarray(function(points, constants))[:, part]
        # Any other number of points would mean another compilation.
        blocks = _blocks(points, self.width)
        found = np.empty((*blocks.shape[:2], part.stop - part.start))
        for block, result in zip(blocks, found, strict=True):
            result[:] = np.asarray(function(block, constants))[:, part]
        return found.reshape(-1, found.shape[-1])[: len(points)]

    @cached_property
    def _compiled(self) -> tuple[Any, Array]:
        """For each point: the potential, its gradient, the log prior and each row's term."""
        program = self.bound.program
        counted = ~np.isin(np.arange(program.rows), self.left_out)
        # One argument is quicker to pass than two.
        constants = jnp.asarray(jax.device_put(np.c_[counted, self.bound.observed(self.y)]))

        def make() -> Any:
            densities = densities_of(program)

            def potential(point: Array, constants: Array) -> tuple[Array, Any]:
                log_prior, jacobian, terms = densities(point, constants[:, 1:])
                energy = -log_prior - jnp.where(constants[:, 0] > 0, terms, 0).sum()
                return energy, (log_prior - jacobian, terms)

            def everything(point: Array, constants: Array) -> Array:
                differentiated = jax.value_and_grad(potential, has_aux=True)
                (energy, (log_prior, terms)), gradient = differentiated(point, constants)
                return jnp.concatenate([energy[None], gradient, log_prior[None], terms])

            return jax.vmap(everything, (0, None))

        points = np.zeros((self.width, sum(program.sizes)))
        return _compiled(program, "potential", make, points, constants), constants


def crossed_log_likelihood(bound: Bound, draws: Floats, y: Floats) -> Floats:
    """Of each table of outcomes in `y` under each draw, shaped (tables, draws, rows)."""
    program = bound.program

    def make() -> Any:
        densities = densities_of(program)
        return jax.vmap(jax.vmap(lambda *given: densities(*given)[2], (0, None)), (None, 0))

    points = _blocks(draws, int(np.clip(16384 // program.rows, 1, 64)))
    at_once = OUTCOMES_AT_ONCE if len(y) > 1 else 1
    tables = _blocks(bound.observed(y), at_once)
    function = _compiled(program, f"crossed {at_once}", make, points[0], tables[0])
    found = [
        np.hstack([np.asarray(function(some, table))[..., bound.rows] for some in points])
        for table in tables
    ]
    return _ruled_out(np.concatenate(found)[: len(y), : len(draws)])


def _compiled(program: Program, name: str, make: Callable[[], Any], *examples: Any) -> Any:
    """The function that `make` returns, compiled once for arguments shaped like `examples`."""
    if name not in program.compiled:
        options = compiler_options(optimise=program.rows > FEW_ROWS)
        program.compiled[name] = jax.jit(make()).lower(*examples).compile(options)
    return program.compiled[name]


def _ruled_out(terms: Floats) -> Floats:
    terms[~(terms < np.inf)] = -np.inf
    return terms


def _blocks(items: Floats, size: int) -> Floats:
    return np.resize(items, (-(-len(items) // size), size, *items.shape[1:]))


def densities_of(program: Program) -> Densities:
    """A rounded site's mass is its density's integral over y ± 1/2."""
    function, sites, rows = _to_jax(_graph(program)), program.sites, program.rows

    def evaluate(point: Array, y: Array) -> tuple[Array, Array, list[Array]]:
        observed = [_site_values(site, y) for site in sites]
        log_prior, jacobian, *terms = function(*program.split(point), *observed)
        return (
            log_prior,
            jacobian,
            [_by_row(*pair, rows) for pair in zip(sites, terms, strict=True)],
        )

    def exact(point: Array, y: Array) -> tuple[Array, Array, Array]:
        log_prior, jacobian, terms = evaluate(point, y)
        return log_prior, jacobian, jnp.hstack(terms).sum(axis=1)

    if not any(site.rounded for site in sites):
        return exact
    reach, floor = np.zeros((2, sum(len(site.outcomes) for site in sites)))
    for site in sites:
        positive = isinstance(_default_transform(site.rv.owner.op, site.rv), LogTransform)
        reach[list(site.outcomes)] = 0.5 * site.rounded
        floor[list(site.outcomes)] = 0 if site.rounded and positive else -np.inf

    offsets, weights = (part[:, None, None] / 2 for part in np.polynomial.legendre.leggauss(NODES))

    def integrated(point: Array, y: Array) -> tuple[Array, Array, Array]:
        low, high = jnp.maximum(y - reach, floor), y + reach
        places = (low + high) / 2 + (high - low) * offsets
        log_prior, jacobian, terms = jax.vmap(evaluate, (None, 0))(point, places)
        masses = []
        for site, term in zip(sites, terms, strict=True):
            if not site.rounded:
                masses.append(term[0])
                continue
            mean = jax.nn.logsumexp(term + np.log(weights), axis=0)
            mass = mean + jnp.log((high - low)[:, site.outcomes])
            masses.append(jnp.where(mass > 0, 0, mass))
        return log_prior[0], jacobian[0], jnp.hstack(masses).sum(axis=1)

    return integrated


def _site_values(site: Site, y: Any, numpy: Any = jnp) -> Any:
    columns = numpy.stack([y[:, place] for place in site.outcomes], axis=int(not site.transposed))
    if not site.rv.dtype.startswith("float"):
        columns = numpy.rint(columns)
    return columns.reshape(site.shape).astype(site.rv.dtype)


def _by_row(site: Site, term: Any, rows: int) -> Any:
    if term.shape == site.shape:
        return site.as_columns(term, rows)
    if term.shape == (rows,) and len(site.shape) == 2 and not (site.transposed or site.rounded):
        return term[:, None]  # one multivariate draw in each row
    raise InputError(
        f"The density of {site.rv.name!r} has the shape {term.shape}, not one term for each of "
        f"the {rows} rows, so no row can be left out. Give each row its own observation."
    )


def plain_densities(program: Program) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
    """The log prior and each row's term, slowly but with no compilation. Nothing is rounded."""
    graph, sites = _graph(program, optimise=False), program.sites
    function = pytensor.function(graph.inputs, graph.outputs, on_unused_input="ignore")

    def evaluate(point: Floats, y: Floats) -> tuple[Floats, Floats]:
        observed = [_site_values(site, y, np) for site in sites]
        log_prior, _, *terms = function(*program.split(point), *observed)
        by_row = [_by_row(*pair, program.rows) for pair in zip(sites, terms, strict=True)]
        return log_prior, np.hstack(by_row).sum(axis=1)

    return evaluate


def _graph(program: Program, optimise: bool = True) -> Any:
    model, latents = program.model, program.latents
    observed = [site.rv.type() for site in program.sites]
    rvs, inputs = [*latents, *(site.rv for site in program.sites)], [*program.values, *observed]
    transforms = {rv: model.rvs_to_transforms[rv] for rv in latents}
    terms = transformed_conditional_logp(
        rvs,
        rvs_to_values=dict(zip(rvs, inputs, strict=True)),
        rvs_to_transforms=dict.fromkeys(rvs) | transforms,
    )
    jacobians = [
        transform.log_jac_det(value, *rv.owner.inputs)
        for (rv, transform), value in zip(transforms.items(), program.values, strict=True)
        if transform is not None
    ]
    jacobian, potentials = model.replace_rvs_by_values(
        [_total(jacobians), _total(model.potentials)]
    )
    outputs = [_total(terms[: len(latents)]) + potentials, jacobian, *terms[len(latents) :]]
    frozen = {
        shared: pt.constant(shared.get_value())
        for shared in graph_inputs(outputs)
        if isinstance(shared, SharedVariable) and isinstance(shared, pt.TensorVariable)
    }
    if frozen:
        outputs = clone_replace(outputs, frozen, rebuild_strict=False)
    graph = FunctionGraph(inputs, outputs)
    # Without its checks a distribution need not sum to one.
    in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
    if optimise:  # only to fix shapes and guard against overflow: XLA does the rest, sooner
        rewrite_graph(graph, include=("ShapeOpt", "canonicalize", "stabilize", "jax"))
    else:
        rewrite_graph(graph, include=("ShapeOpt", "canonicalize"))
    return graph


def _to_jax(graph: Any) -> Any:
    try:
        return jax_funcify(graph)
    except NotImplementedError as error:
        raise InputError(
            f"It uses an operation that has no gradient here ({str(error)[:100]}). "
            "Write the model with pm.math alone; an ODE needs a closed form."
        ) from None


def _total(terms: list[Any]) -> Any:
    return pt.add(np.float64(0), np.float64(0), *(term.sum() for term in terms))
