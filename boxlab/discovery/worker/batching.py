"""Simulates a variable under many posterior draws at once."""

from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.op import RandomVariable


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
