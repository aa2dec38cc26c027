"""A built PyMC model, as functions of its parameters.

Densities go through JAX and random draws through NumPy, so that no C compiler is needed.
Parameters travel as one flat vector on PyMC's unconstrained scale, in the program's order."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from boxlab.core.data import Floats
from boxlab.errors import InputError

CELLS_AT_ONCE = 200_000  # draws times rows


def many_of(rv: Any, shape: tuple[Any, ...], batched: Callable[[Any], Any]) -> Any:
    """`rv` with the draws as the first axis of `shape`. `batched` adds that axis to a parameter.

    Vectorising the variable itself would share its noise between draws if its parameters were
    fixed. Raises NotImplementedError for what has to be drawn one at a time.
    """
    operation, inputs = rv.owner.op, rv.owner.inputs
    kind = type(operation).__name__

    def spread(parameter: Any, core: int) -> Any:
        return batched(pt.atleast_Nd(parameter, n=len(shape) - 1 - operation.ndim_supp + core))

    if kind == "CategoricalRV":  # PyTensor's own loops over the elements
        return _choice(spread(inputs[-1], 1), shape)
    if isinstance(operation, RandomVariable):
        parameters = map(spread, inputs[2:], operation.ndims_params)
        size = shape[: len(shape) - operation.ndim_supp]
        return operation.make_node(inputs[0], size, *parameters).outputs[1]
    if kind == "DiracDeltaRV":
        return pt.broadcast_to(spread(inputs[-1], 0), shape)
    if kind == "MixtureRV" and operation.ndim_supp == 0:
        _, weights, *components = inputs
        count = int(weights.shape[-1].eval())
        if len(components) == 1:
            drawn = many_of(components[0], (*shape, count), batched)
        else:
            drawn = pt.stack([many_of(one, shape, batched) for one in components], axis=-1)
        chosen = pt.eq(_choice(spread(weights, 1), shape)[..., None], pt.arange(count))
        return pt.where(chosen, drawn, 0).sum(axis=-1)
    raise NotImplementedError


def _choice(probabilities: Any, shape: tuple[Any, ...]) -> Any:
    edges = pt.cumsum(probabilities, axis=-1)
    place = (pm.Uniform.dist(0, 1, size=shape) * edges[..., -1])[..., None]
    return (place > edges[..., :-1]).sum(axis=-1)


@dataclass(frozen=True)
class Site:
    """A variable whose columns, or whose rows if it is `transposed`, are these outcomes."""

    rv: Any
    shape: tuple[int, ...]
    outcomes: tuple[int, ...]
    transposed: bool = False
    rounded: bool = False  # a density that stands for a count's mass

    @property
    def continuous(self) -> bool:
        return bool(self.rv.dtype.startswith("float")) and not self.rounded

    def as_columns(self, values: Any, rows: int) -> Any:
        """Values of the site's shape, after any leading axes, as (..., rows, outcomes)."""
        if self.transposed:
            return values.swapaxes(-1, -2)
        return values.reshape((*values.shape[: values.ndim - len(self.shape)], rows, -1))


class Program:
    def __init__(self, model: Any, sites: Sequence[Site], rows: int) -> None:
        self.model, self.sites, self.rows = model, sites, rows
        names = {site.rv.name for site in sites}
        self.latents = [rv for rv in model.free_RVs if rv.name not in names]
        if not self.latents:
            raise InputError("It has no parameters to fit. Give them priors.")
        for rv in self.latents:
            if not rv.dtype.startswith("float"):
                raise InputError(
                    f"The latent variable {rv.name!r} is discrete, and the sampler needs "
                    "gradients. Use a mixture distribution, or a continuous variable."
                )
        self.values = [model.rvs_to_values[rv] for rv in self.latents]
        self.compiled: dict[str, Any] = {}
        try:
            self._prior = _seeded([], [self._unconstrained(rv) for rv in self.latents])
            first = self._prior(0)()
        except (NotImplementedError, ValueError, TypeError):  # such as a flat prior
            self._prior = lambda seed: lambda: self._initial
            first = self._initial
        self.shapes = [np.shape(value) for value in first]
        self.sizes = [int(np.prod(shape)) for shape in self.shapes]

    def split(self, flat: Any) -> list[Any]:
        ends = np.cumsum(self.sizes)
        return [
            flat[..., start:end].reshape(flat.shape[:-1] + shape)
            for start, end, shape in zip([0, *ends], ends, self.shapes, strict=False)
        ]

    def coordinates(self, latents: Sequence[Any]) -> NDArray[np.bool_]:
        """Which entries of the flat vector belong to these variables."""
        return np.repeat([rv in set(latents) for rv in self.latents], self.sizes)

    def parents(self) -> list[Any]:
        """The variables on which another's prior depends."""
        above = set(ancestors([given for rv in self.latents for given in rv.owner.inputs]))
        return [rv for rv in self.latents if rv in above]

    def draw_prior(self, count: int, seed: int) -> Floats:
        """NaN marks what could not be drawn."""
        draw, found = self._prior(seed), np.full((count, sum(self.sizes)), np.nan)
        for row in found:
            with suppress(ValueError):
                row[:] = np.concatenate(draw(), axis=None)
        return np.where(np.isfinite(found), found, np.nan)

    def initial_point(self) -> Floats:
        """Where PyMC would start its own sampler."""
        return np.asarray(np.concatenate(self._initial, axis=None))

    def draw_given(self, latents: Sequence[Any], draws: Floats, seed: int) -> list[Floats]:
        """These variables afresh from their priors, given each draw of the others."""
        others = [rv for rv in self.latents if rv not in set(latents)]
        fresh = self._given(others, [self._unconstrained(rv) for rv in latents])
        return self._one_by_one(_seeded(self.values, fresh)(seed), draws)

    def draw_outcomes(self, draws: Floats, seed: int) -> Floats:
        """One simulated table for each draw, as (draws, rows, outcomes). NaN marks a failure."""
        try:
            function, at_once = self._simulate_many(seed), max(CELLS_AT_ONCE // self.rows, 1)
            starts = range(0, len(draws), at_once)
            blocks = [function(*self.split(draws[start : start + at_once])) for start in starts]
            drawn = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
        except Exception:  # noqa: BLE001  (PyTensor cannot batch every graph, and says so in many ways)
            drawn = self._one_by_one(self._simulate_one(seed), draws)
        found = np.empty((len(draws), self.rows, sum(len(site.outcomes) for site in self.sites)))
        for site, values in zip(self.sites, drawn, strict=True):
            values = np.rint(values) if site.rounded else values
            found[..., site.outcomes] = site.as_columns(values, self.rows)
        return found

    def parameters(self, draws: Floats) -> dict[str, Floats]:
        """Each parameter's draws, on the scale on which the program states it."""
        return dict(zip([rv.name for rv in self.latents], self._constrain(draws), strict=True))

    def derived(self, draws: Floats) -> dict[str, Floats]:
        """The draws of each Deterministic that does not have a value for each row."""
        found = {}
        for variable in self.model.deterministics:
            if not {site.rv for site in self.sites} & set(ancestors([variable])):
                function = self._over_draws([variable])
                if self.rows not in function(draws[:1])[0].shape[1:]:
                    (found[variable.name],) = function(draws)
        return found

    @cached_property
    def _initial(self) -> list[Floats]:
        point = make_initial_point_fn(model=self.model, return_transformed=True)(0)
        return [point[value.name] for value in self.values]

    @cached_property
    def _constrain(self) -> Callable[[Floats], list[Floats]]:
        return self._over_draws(self.latents)

    @cached_property
    def _simulate_one(self) -> Callable[[int], Any]:
        return _seeded(self.values, self._given(self.latents, [site.rv for site in self.sites]))

    @cached_property
    def _simulate_many(self) -> Callable[[int], Any]:
        inputs = self._batches()

        def batched(graph: Any) -> Any:
            (given,) = self._given(self.latents, [graph])
            if find_rng_nodes([given]):  # it depends on another outcome
                raise NotImplementedError
            return vectorize_graph(given, dict(zip(self.values, inputs, strict=True)))

        count = inputs[0].shape[0]
        return _seeded(
            inputs, [many_of(one.rv, (count, *one.shape), batched) for one in self.sites]
        )

    def _over_draws(self, variables: Sequence[Any]) -> Callable[[Floats], list[Floats]]:
        graphs = self._given(self.latents, variables)
        with suppress(Exception):  # as in `draw_outcomes`
            inputs = self._batches()
            batched = vectorize_graph(graphs, dict(zip(self.values, inputs, strict=True)))
            if all(new.ndim > old.ndim for new, old in zip(batched, graphs, strict=True)):
                many = _seeded(inputs, batched)(0)
                return lambda draws: list(many(*self.split(draws)))
        one = _seeded(self.values, graphs)(0)
        return lambda draws: self._one_by_one(one, draws)

    def _one_by_one(self, function: Any, draws: Floats) -> list[Floats]:
        found: list[Floats] = []
        failure = ""
        for place, point in enumerate(draws):
            try:
                results = function(*self.split(point))
            except (ValueError, RuntimeError) as error:
                failure = str(error).split("\n")[0]
                continue
            found = found or [np.full((len(draws), *np.shape(one)), np.nan) for one in results]
            for array, result in zip(found, results, strict=True):
                array[place] = result
        if not found:
            raise InputError(f"It cannot be simulated at these inputs: {failure}")
        return found

    def _batches(self) -> list[Any]:
        return [pt.tensor(shape=(None, *value.type.shape)) for value in self.values]

    def _given(self, latents: Sequence[Any], graphs: Sequence[Any]) -> list[Any]:
        values = {rv: self.model.rvs_to_values[rv] for rv in latents}
        transforms = self.model.rvs_to_transforms
        return list(
            replace_rvs_by_values(graphs, rvs_to_values=values, rvs_to_transforms=transforms)
        )

    def _unconstrained(self, rv: Any) -> Any:
        transform = self.model.rvs_to_transforms[rv]
        return rv if transform is None else transform.forward(rv, *rv.owner.inputs)


@dataclass(frozen=True, eq=False)
class Bound:
    """A program at some inputs, which are its rows `rows`. Any others are the measured ones.

    An outcome is `origin + step * observed`. `widen` fits the parameters of the measured rows to
    this program's, given a seed.
    """

    program: Program
    rows: slice
    origin: Floats
    step: Floats
    widen: Callable[[Floats, int], Floats] = lambda draws, seed: draws

    def observed(self, y: Floats) -> Floats:
        """Outcomes shaped (..., rows, outcomes), as the program observes them in all its rows."""
        places = (np.arange(self.program.rows) - self.rows.start) % y.shape[-2]
        return np.asarray((y[..., places, :] - self.origin) / self.step)

    def simulate(self, draws: Floats, seed: int) -> Floats:
        observed = self.program.draw_outcomes(self.widen(draws, seed), seed + 1)
        return self.origin + self.step * observed[:, self.rows]


def _seeded(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[[int], Any]:
    """Compile a random function once. The result takes a seed and gives the function."""
    function = pm.compile(list(inputs), list(outputs), on_unused_input="ignore")
    generators = find_rng_nodes(list(outputs))

    def with_seed(seed: int) -> Any:
        reseed_rngs(generators, seed)
        return function

    return with_seed
