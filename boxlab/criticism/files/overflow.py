"""PyMC keeps whole-number data in 32 bits, where a square overflows and a reciprocal raises."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType

from boxlab.errors import InputError

_ARITHMETIC = (ps.Add, ps.Sub, ps.Mul, ps.Pow, ps.Sqr)


def widen_integers(model: Any) -> None:
    """Compute in floats whatever the model's integers cannot hold.

    The graph is changed in place, so that the random variables stay those that the model lists.
    """
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    widened: dict[Any, Any] = {}
    for node in list(toposort([*model.basic_RVs, *model.potentials, *observed])):
        inputs = [widened.get(part, part) for part in node.inputs]
        if inputs == node.inputs:
            if not _overflows(node):
                continue
            inputs = [part.astype("float64") for part in inputs]
        try:
            fresh = node.op.make_node(*inputs)
        except (TypeError, IndexError):
            raise InputError(
                "Its arithmetic on whole numbers overflows, or gives fractions. "
                'Convert them first, with .astype("float64").'
            ) from None
        if [part.type for part in fresh.outputs] == [part.type for part in node.outputs]:
            node.op, node.inputs = fresh.op, fresh.inputs
        else:
            widened.update(zip(node.outputs, fresh.outputs, strict=True))


def _overflows(node: Any) -> bool:
    operation = getattr(node.op, "scalar_op", None)
    if not isinstance(operation, _ARITHMETIC) or np.dtype(node.out.dtype).kind not in "iu":
        return False
    if any(isinstance(part.type, RandomType) for part in ancestors(node.inputs)):
        return False
    reals = [part.astype("float64") for part in node.inputs]
    if isinstance(operation, ps.Pow) and (reals[1].eval(mode="FAST_COMPILE") < 0).any():
        return True
    exact, limits = node.op(*reals).eval(mode="FAST_COMPILE"), np.iinfo(node.out.dtype)
    return bool(((exact < limits.min) | (exact > limits.max)).any())
