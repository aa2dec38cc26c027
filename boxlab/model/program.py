"""A NumPyro function, seen as a prior over coordinates and a likelihood."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import biject_to, constraints
from numpyro.ops.provenance import eval_provenance

from boxlab.core.data import Column, Floats, Kind
from boxlab.errors import InputError, unknown_name
from boxlab.model.distributions import draw, log_density, traceable
from boxlab.model.fisher import fisher_information
from boxlab.model.priors import from_normal, quantile_map, unwrap
from boxlab.model.sites import (
    Site,
    cannot_weigh,
    require_density,
    require_own_density,
    sites_of,
    weight_of,
    weighted,
)
from boxlab.model.unrolling import unrolled

Latents = dict[str, Array]
Tree = TypeVar("Tree")

DESIGN = "<design>"  # among a site's parents


class _Block(NamedTuple):
    """Where one latent site sits among the coordinates."""

    start: int
    shape: tuple[int, ...]
    is_normal: bool

    def of(self, z: Array) -> Array:
        return z[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


class Program:
    """One experiment's model. Its methods take one particle and one row of inputs: map them.

    Every sample site is a latent, save the `observed` ones and those in `predicted`, which name
    what a prediction is about where that is not the outcome itself.

    If everything lies in the one `plate`, the program splits into independent factors, one per
    element. Each has its own small posterior, and their information gains add up.

    The coordinates of a `centred` site fix its value, given the ends of its range. Only the latents
    in `per_experiment` may depend on the design.
    """

    # Evaluations of the model behind one density: above 1 where latents are integrated out.
    cost = 1

    def __init__(
        self,
        model: Callable[..., object],
        inputs: Sequence[Column],
        example: Sequence[float],
        observed: Sequence[str],
        predicted: Sequence[str] = (),
        plate: str | None = None,
        centred: Collection[str] = (),
        per_experiment: Collection[str] = (),
    ) -> None:
        self.inputs = tuple(inputs)
        self.observed = tuple(observed)
        self.predicted = tuple(predicted) or self.observed
        self._model, self._example, self._plate = model, tuple(example), plate
        self._centred = frozenset(centred)
        self._blocks: dict[str, _Block] = {}
        self._weighted: set[str] = set()
        self.dim = 0
        self.num_factors = 1
        self.outcome_shapes: list[tuple[int, ...]] = []
        self.outcome_kinds: list[Kind] = []
        self.discrete_latents: set[str] = set()
        self.derived_names: tuple[str, ...] = ()
        jax.eval_shape(self._survey, np.array(example, float), 0)
        self.latents = unrolled(self._latents)
        self.outcomes = unrolled(self._outcomes)
        self.log_density = unrolled(self._log_density)
        for name in sorted(self._weighted):
            if self._sources(lambda site: unwrap(site["fn"]).scale, [name])[name] - {DESIGN}:
                raise cannot_weigh(name)
        for name in self.latent_names + self.observed:
            if name not in (*self.observed, *per_experiment) and DESIGN in self.parents[name]:
                raise InputError(
                    f"The latent {name!r} depends on the design. It must not, unless it is new in "
                    f"each experiment: then list it in `per_experiment`."
                )
            if earlier := self.parents[name] & set(self.observed):
                raise InputError(
                    f"The site {name!r} depends on the outcome {min(earlier)!r}. It must not."
                )

    @property
    def whole(self) -> "Program":
        """The same model with nothing integrated out."""
        return self

    @property
    def latent_names(self) -> tuple[str, ...]:
        return tuple(self._blocks)

    @property
    def neighbourhoods(self) -> Floats:
        """Masks of coordinates that belong together: a matrix site's rows, or single numbers."""
        masks = []
        for block in self._blocks.values():
            width = block.shape[-1] if len(block.shape) > 1 else 1
            for start in range(block.start, block.start + math.prod(block.shape), width):
                masks.append((np.arange(self.dim) - start) // width == 0)
        return np.array(masks, float)

    @property
    def log_prior_constant(self) -> float:
        """What `latents` leaves out of the log prior."""
        return -0.5 * math.log(2 * math.pi) * len(self.normal_coordinates(self.latent_names))

    @property
    def is_standard_normal(self) -> bool:
        """Whether the coordinates are, under the prior."""
        return all(block.is_normal for block in self._blocks.values())

    @property
    def outcome_size(self) -> int:
        """The numbers in one factor's outcome."""
        return sum(map(math.prod, self.outcome_shapes))

    @cached_property
    def parents(self) -> dict[str, frozenset[str]]:
        """The sites, and `DESIGN`, that each site's distribution or value is computed from."""
        return self._sources(
            lambda site: traceable(site["fn"]) if site["type"] == "sample" else site["value"]
        )

    def _sources(
        self, part: Callable[[Site], Any], names: Collection[str] = ()
    ) -> dict[str, frozenset[str]]:
        def parts(**values: Array) -> dict[str, list[Any]]:
            sites = self.trace(
                values[DESIGN], jnp.zeros((), int), lambda name, _: values[name], values
            )
            return {
                name: jax.tree.leaves(part(sites[name]))
                for name in names or sites
                if sites[name]["type"] in ("sample", "deterministic")
            }

        shapes = jax.eval_shape(self.latents, np.zeros(self.dim), 0)[0]
        values = {name: np.zeros(shape.shape, shape.dtype) for name, shape in shapes.items()}
        values |= dict(zip(self.observed, map(np.zeros, self.outcome_shapes), strict=True))
        sources = eval_provenance(parts, **values, **{DESIGN: np.array(self._example, float)})
        return {name: frozenset().union(*leaves) for name, leaves in sources.items()}

    @cached_property
    def takes_single_precision(self) -> bool:
        """A model's own loop or branch may insist on the types that it was written for."""
        latents = jax.eval_shape(self.latents, np.zeros(self.dim), 0)[0]
        try:
            jax.eval_shape(
                lambda *arguments: self.outcomes(*map(in_single_precision, arguments)),
                latents,
                np.array(self._example, float),
                0,
            )
        except (TypeError, InputError):
            return False
        return True

    def coordinates_of(self, names: Collection[str]) -> list[int]:
        blocks = [block for name, block in self._blocks.items() if name in names]
        return [block.start + i for block in blocks for i in range(math.prod(block.shape))]

    def normal_coordinates(self, names: Collection[str]) -> list[int]:
        """Those of these sites that are standard normal under the prior."""
        return self.coordinates_of([name for name in names if self._blocks[name].is_normal])

    def can_hold(self, names: Collection[str]) -> bool:
        """Whether `centring` lets these latents keep their values while the others move."""
        return all(self.whole._value_parents[name] <= set(names) for name in names)

    @cached_property
    def _value_parents(self) -> dict[str, frozenset[str]]:
        """The sites that set the ends of each latent's range, or all parents of a discrete one."""

        def middle(site: Site) -> Array:
            constrain = biject_to(site["fn"].support)
            return jnp.asarray(constrain(jnp.zeros(constrain.inverse_shape(site["fn"].shape()))))

        found = {name: self.parents[name] for name in self.latent_names}
        children = [name for name in found.keys() - self.discrete_latents if found[name]]
        return found | (self._sources(middle, children) if children else {})

    def centring(self, names: Collection[str]) -> "Program":
        parts = self._model, self.inputs, self._example, self.observed, self.predicted, self._plate
        return Program(*parts, centred=names)

    def coordinates_from(self, other: "Program", z: Array, latents: Latents) -> Array:
        """One particle of `other`, which is this program before centring, in our coordinates."""
        sites = self.trace(jnp.array(self._example), jnp.zeros((), int), lambda n, _: latents[n])
        parts = [
            biject_to(sites[name]["fn"].support).inv(latents[name])
            if name in self._centred
            else other._blocks[name].of(z)
            for name in self._blocks
        ]
        return jnp.concatenate([part.ravel() for part in parts])

    def derived(self, latents: Latents, factor: Array) -> Latents:
        """The deterministic sites that depend on neither the design nor the outcome."""
        sites = self.trace(jnp.array(self._example), factor, lambda name, _: latents[name])
        varying = {DESIGN, *self.observed}
        names = [name for name in self.derived_names if not varying & self.parents[name]]
        return {name: jnp.asarray(sites[name]["value"]) for name in names}

    def distributions(self, z: Array, inputs: Array) -> dict[str, Any]:
        """Every sample site's, in a program with one factor."""
        return self.distributions_given(self.latents(z, jnp.zeros((), int))[0], inputs)

    def distributions_given(self, latents: Latents, inputs: Array) -> dict[str, Any]:
        sites = self.trace(inputs, jnp.zeros((), int), lambda name, _: latents[name])
        return {name: site["fn"] for name, site in sites.items() if site["type"] == "sample"}

    def all_latents(self, z: Array, factor: Array) -> tuple[Latents, Array]:
        """`latents`, for a whole cloud of particles."""
        return jax.vmap(self.latents, (0, None))(z, factor)

    def start(self, key: Array, normal: Array, factor: Array, held: Collection[str] = ()) -> Array:
        """The coordinates of a prior draw.

        Sites with a quantile function just keep `normal`, and so do those that are `held`.
        """
        parts = []

        def start_site(name: str, prior: Any) -> Array:
            block = self._blocks[name]
            z = block.of(normal)
            if not block.is_normal and name not in held:
                value = prior.sample(jax.random.fold_in(key, block.start))
                z = biject_to(prior.support).inv(value)
            parts.append(z.ravel())
            return self._value(name, prior, z)[0]

        self.trace(jnp.array(self._example), factor, start_site)
        return jnp.concatenate(parts)

    def log_prior(self, z: Array, factor: Array, names: Collection[str]) -> Array:
        """The normalised log-density of these sites' coordinates, given the other sites."""
        terms = {}

        def place(name: str, prior: Any) -> Array:
            value, terms[name] = self._value(name, prior, self._blocks[name].of(z))
            return value

        self.trace(jnp.array(self._example), factor, place)
        constant = -0.5 * math.log(2 * math.pi) * len(self.normal_coordinates(names))
        return sum((terms[name] for name in names), jnp.full((), constant))

    def _latents(self, z: Array, factor: Array) -> tuple[Latents, Array]:
        """The latents at the coordinates `z`, and the log prior of `z` up to a constant."""
        log_priors = []

        def place(name: str, prior: Any) -> Array:
            value, log_prior = self._value(name, prior, self._blocks[name].of(z))
            log_priors.append(log_prior)
            return value

        sites = self.trace(jnp.array(self._example), factor, place)
        return {name: sites[name]["value"] for name in self._blocks}, sum(log_priors, jnp.zeros(()))

    def _outcomes(self, latents: Latents, inputs: Array, factor: Array) -> list[Any]:
        """The distribution of each observed site."""
        sites = self.trace(inputs, factor, lambda name, _: latents[name])
        return [traceable(sites[name]["fn"]) for name in self.observed]

    def _log_density(self, outcomes: Sequence[Any], outcome: Array) -> Array:
        """The joint log-density of a flat outcome under the sites' distributions."""
        total, start = jnp.zeros(()), 0
        for site, shape in zip(outcomes, self.outcome_shapes, strict=True):
            value = outcome[start : start + math.prod(shape)].reshape(shape)
            total += jnp.sum(log_density(site, value))
            start += value.size
        return total

    def fisher(self, z: Array, inputs: Array, factor: Array) -> Array:
        """One experiment's expected information about the coordinates."""

        def sites_at(z: Array) -> list[Any]:
            return self.outcomes(self.latents(z, factor)[0], inputs, factor)

        return fisher_information(sites_at, z, self.outcome_shapes)

    def simulate(
        self, key: Array, latents: Latents, inputs: Array, factor: Array, predicted: bool = False
    ) -> Array:
        """One flat outcome, or one draw of what predictions are about."""
        sites = self.trace(inputs, factor, lambda name, _: latents[name])
        values = [
            draw(sites[name]["fn"], jax.random.fold_in(key, index))
            if sites[name]["type"] == "sample"
            else sites[name]["value"]
            for index, name in enumerate(self.predicted if predicted else self.observed)
        ]
        return jnp.concatenate([jnp.ravel(value).astype(float) for value in values])

    def _value(self, name: str, prior: Any, z: Array) -> tuple[Array, Array]:
        if self._blocks[name].is_normal:
            return from_normal(prior, z)
        constrain = biject_to(prior.support)
        value = constrain(z)
        log_jacobian = jnp.sum(constrain.log_abs_det_jacobian(z, value))
        return value, jnp.sum(prior.log_prob(value)) + log_jacobian

    def trace(
        self,
        inputs: Array,
        factor: Array,
        latent: Callable[[str, Any], Array],
        outcomes: Mapping[str, Array] | None = None,
    ) -> Mapping[str, Site]:
        """Run the model, with `latent(name, prior)` supplying each latent."""

        def supply(site: Site) -> Array | None:
            if site["type"] == "plate" and site["name"] == self._plate:
                return jnp.reshape(factor, (1,))
            if site["type"] != "sample":
                return None
            name, is_outcome = site["name"], site["name"] in self.observed + self.predicted
            if site["is_observed"] and not is_outcome:
                raise InputError(
                    f"The site {name!r} is a factor or has obs=, but is not an outcome. "
                    "A model must draw every latent from a prior that can be sampled."
                )
            # One factor of a plate is a subsample, which NumPyro scales up to the whole.
            if not self._plate and (weight := weight_of(site)) is not None:
                site["fn"] = weighted(name, site["fn"], weight)
                self._weighted.add(name)
            if is_outcome:
                return (outcomes or {}).get(name, jnp.zeros(site["fn"].shape()))
            return latent(name, site["fn"])

        return sites_of(self._model, supply, arguments_of(self.inputs, inputs))

    def _survey(self, inputs: Array, factor: Array) -> None:
        """Lay the latents out among the coordinates, and note the outcome's shape."""

        def lay_out(name: str, prior: Any) -> Array:
            is_normal = name not in self._centred and quantile_map(prior) is not None
            require_own_density(name, prior)
            if not is_normal or isinstance(unwrap(prior), dist.MaskedDistribution):
                require_density(name, prior)
            if prior.support.is_discrete:
                self.discrete_latents.add(name)
            shape = prior.shape()
            if not is_normal:
                shape = biject_to(prior.support).inverse_shape(shape)
            self._blocks[name] = _Block(self.dim, shape, is_normal)
            self.dim += math.prod(shape)
            return self._value(name, prior, jnp.zeros(shape))[0]

        sites = self.trace(inputs, factor, lay_out)
        for name in self.observed + self.predicted + ((self._plate,) if self._plate else ()):
            if name not in sites:
                raise unknown_name("site of the model:", name, sites)
        for name in self.observed:
            if sites[name]["type"] != "sample":
                raise InputError(f"The outcome {name!r} must be a sample site, with its noise.")
            require_own_density(name, sites[name]["fn"])
        if not self._blocks:
            raise InputError("The model has no latent site, so there is nothing to learn.")
        self.outcome_shapes = [sites[name]["fn"].shape() for name in self.observed]
        self.outcome_kinds = [_kind(unwrap(sites[name]["fn"]).support) for name in self.observed]
        self.derived_names = tuple(
            n for n, site in sites.items() if site["type"] == "deterministic"
        )
        if self._plate:
            self.num_factors = sites[self._plate]["args"][0]


def arguments_of(columns: Sequence[Column], inputs: Array) -> dict[str, Array]:
    return {
        column.name: value.astype(int) if column.kind == "category" else value
        for column, value in zip(columns, inputs, strict=True)
    }


def in_single_precision(tree: Tree) -> Tree:
    def rounded(leaf: Array) -> Array:
        return leaf.astype(jnp.float32) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    result: Tree = jax.tree.map(rounded, tree)
    return result


def _kind(support: Any) -> Kind:
    if isinstance(support, type(constraints.boolean)):
        return "binary"
    lowest = getattr(support, "lower_bound", 0)
    may_be_negative = isinstance(lowest, jax.core.Tracer) or np.min(lowest) < 0
    return "count" if support.is_discrete and not may_be_negative else "real"


@partial(jax.jit, static_argnames="program")
def density_rows(program: Program, latents: Latents, inputs: Array, outcome: Array) -> Array:
    """Each particle's density of one outcome, in a program with one factor."""
    factor = jnp.zeros((), int)
    return jax.vmap(
        lambda one: jnp.exp(program.log_density(program.outcomes(one, inputs, factor), outcome))
    )(latents)


@partial(jax.jit, static_argnames="program")
def derived_rows(program: Program, latents: Latents, factor: Array) -> Latents:
    return jax.vmap(program.derived, (0, None))(latents, factor)


@partial(jax.jit, static_argnames=["program", "predicted"])
def simulate_rows(
    program: Program, key: Array, latents: Latents, inputs: Array, factor: Array, predicted: bool
) -> Array:
    """One draw for each particle in `latents`, at the matching row of `inputs`."""
    simulate = partial(program.simulate, factor=factor, predicted=predicted)
    return jax.vmap(simulate)(jax.random.split(key, len(inputs)), latents, inputs)
