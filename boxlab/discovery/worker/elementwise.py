"""Array forms of the operations that PyTensor, with no C compiler, loops over in Python.

A product of three factors takes ten microseconds an element there, which would make prediction
cost several times as much as all the rest of a fit.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from pytensor.scalar import basic, math
from pytensor.tensor.elemwise import Elemwise


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


# Each is given the result's type, then the operands.
_FORMS: dict[type, Callable[..., Any]] = {
    basic.Add: lambda kind, first, *others: reduce(np.add, others, first.astype(kind)),
    basic.Mul: lambda kind, first, *others: reduce(np.multiply, others, first.astype(kind)),
    basic.Cast: lambda kind, x: x,
    basic.Identity: lambda kind, x: x,
    basic.Second: lambda kind, like, x: np.broadcast_arrays(like, x)[1],
    basic.Clip: lambda kind, x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    math.Softplus: lambda kind, x: np.logaddexp(0, x.astype(kind)),
    math.Log1mexp: lambda kind, x: _log1mexp(x.astype(kind)),
}
_perform = Elemwise.perform


def perform(self: Any, node: Any, inputs: Any, results: Any) -> None:
    form = _FORMS.get(type(self.scalar_op))
    is_looped = not self.nfunc_spec or self.nfunc_spec[1] != len(inputs)
    if form is None or not is_looped:
        _perform(self, node, inputs, results)
        return
    self._check_runtime_broadcast(node, inputs)
    kind = node.outputs[0].dtype
    with np.errstate(all="ignore"):
        results[0][0] = np.array(form(kind, *map(np.asarray, inputs)), dtype=kind)


def use_array_forms() -> None:
    Elemwise.perform = perform
