"""A PyMC program, run once and turned into functions of its parameters. Worker side.

Densities go through JAX and random draws through NumPy, so that no C compiler is needed.
Parameters travel as one flat vector on PyMC's unconstrained scale, in the program's order.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.utils import local_remove_check_parameter
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph import FunctionGraph, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.jax.dispatch import jax_funcify

from boxlab.core.data import Floats

from .template import SLOTS

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)

Slots: TypeAlias = Sequence[NDArray[Any]]


class Program:
    """The model that a template's `build` function returns. Every method takes the slots."""

    def __init__(self, code: str, slots: Slots) -> None:
        self._slots = [pytensor.shared(value) for value in slots]
        namespace: dict[str, Any] = {SLOTS: self._slots}
        exec(compile(code, "<program>", "exec"), namespace)
        self._model = model = namespace["build"](None)
        self._values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self._prior = _seeded([], [self._unconstrained(rv) for rv in model.free_RVs])
        self._shapes = [np.shape(value) for value in self._prior(0)()]

    def check_outcomes(self, slots: Slots, outcomes: Slots) -> None:
        """Refuse a program whose density is not of the outcomes as they were measured."""
        self._fill(slots)
        observed = self._model.observed_RVs
        if len(observed) != len(outcomes):
            raise ValueError(f"It observes {len(observed)} variables, not {len(outcomes)}.")
        for rv, outcome, seen in zip(observed, outcomes, self._observed(), strict=True):
            if rv.dtype.startswith("int") != (outcome.dtype.kind == "i"):
                raise ValueError("A density and a probability mass cannot be compared.")
            if not np.array_equal(seen, outcome):
                raise ValueError("It alters the outcome, so its density is on another scale.")

    def draw_prior(self, slots: Slots, count: int, seed: int) -> Floats:
        self._fill(slots)
        draw = self._prior(seed)
        return np.array([np.concatenate(draw(), axis=None) for _ in range(count)])

    def draw_outcomes(self, slots: Slots, draws: Floats, seed: int) -> Floats:
        """One simulated table for each draw, shaped (draws, rows, outcomes)."""
        self._fill(slots)
        return np.stack(self._predictive(seed)(*self._split(draws)), axis=-1).astype(np.float64)

    def named(self, slots: Slots, draws: Floats) -> dict[str, Floats]:
        """Each parameter's draws, on the scale on which the program states it."""
        self._fill(slots)
        names = [rv.name for rv in self._model.free_RVs]
        return dict(zip(names, self._constrain(*self._split(draws)), strict=True))

    @cached_property
    def log_densities(self) -> Callable[[jax.Array, Slots], Sequence[jax.Array]]:
        """A JAX function: the log prior, and each row's log-likelihood summed over outcomes."""
        model = self._model
        terms = model.logp(model.free_RVs + model.observed_RVs, sum=False)
        log_prior = pt.add(*(term.sum() for term in terms[: len(model.free_RVs)]))
        log_likelihood = pt.add(*terms[len(model.free_RVs) :])
        graph = FunctionGraph([*self._values, *self._slots], [log_prior, log_likelihood])
        in2out(local_remove_check_parameter).rewrite(graph)
        # Only the rewrites that fix shapes and guard against overflow: XLA does the rest, sooner.
        rewrite_graph(graph, include=("ShapeOpt", "canonicalize", "stabilize"))
        function = jax_funcify(graph)
        return lambda point, slots: function(*self._split(point), *slots)

    @cached_property
    def _batched(self) -> tuple[list[Any], list[Any]]:
        """Inputs for many draws at once, and the parameters as functions of them."""
        inputs = [pt.tensor(shape=(None, *value.type.shape)) for value in self._values]
        parameters = self._model.replace_rvs_by_values(self._model.free_RVs)
        return inputs, vectorize_graph(parameters, dict(zip(self._values, inputs, strict=True)))

    @cached_property
    def _constrain(self) -> Any:
        return pytensor.function(*self._batched)

    @cached_property
    def _predictive(self) -> Callable[[int], Any]:
        inputs, parameters = self._batched
        replacements = dict(zip(self._model.free_RVs, parameters, strict=True))
        outcomes = []
        for rv in self._model.observed_RVs:
            # Vectorising the variable itself fails in PyTensor 3 if its first argument is fixed.
            generator, size, *arguments = rv.owner.inputs
            arguments = vectorize_graph(arguments, replacements)
            size = (inputs[0].shape[0], size[0])
            outcomes.append(rv.owner.op.make_node(generator, size, *arguments).outputs[1])
        return _seeded(inputs, outcomes)

    @cached_property
    def _observed(self) -> Any:
        model = self._model
        return pytensor.function([], [model.rvs_to_values[rv] for rv in model.observed_RVs])

    def _unconstrained(self, rv: Any) -> Any:
        transform = self._model.rvs_to_transforms[rv]
        return rv if transform is None else transform.forward(rv, *rv.owner.inputs)

    def _fill(self, slots: Slots) -> None:
        for slot, value in zip(self._slots, slots, strict=True):
            slot.set_value(value)

    def _split(self, flat: Any) -> list[Any]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        return [
            flat[..., start:end].reshape(flat.shape[:-1] + shape)
            for start, end, shape in zip([0, *ends], ends, self._shapes, strict=False)
        ]


def _seeded(inputs: list[Any], outputs: list[Any]) -> Callable[[int], Any]:
    """Compile a random function once. The result takes a seed and gives the function."""
    function = pm.compile(inputs, outputs, on_unused_input="ignore")
    generators = find_rng_nodes(outputs)

    def with_seed(seed: int) -> Any:
        reseed_rngs(generators, seed)
        return function

    return with_seed
