"""A rewrite that makes a model's short sums fast when it is mapped over many particles."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.extend import core

Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_UNROLLED = 16  # terms in a sum


def unrolled(function: Function) -> Function:
    """`function`, with its short sums written out term by term.

    Under `vmap`, XLA on a CPU runs a sum over three sources ten to thirty times slower than the
    same three additions, which it fuses and vectorises across the particles.
    """

    def rewritten(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _evaluate(traced, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return jax.jit(rewritten, inline=True)  # type: ignore[return-value]


def _evaluate(traced: Any, arguments: list[Any]) -> list[Any]:
    values = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
    values |= zip(traced.jaxpr.invars, arguments, strict=True)

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in traced.jaxpr.eqns:
        operands, primitive = list(map(read, equation.invars)), equation.primitive
        if primitive is core.primitives.jit_p:
            results = _evaluate(equation.params["jaxpr"], operands)
        elif primitive is lax.reduce_sum_p and _is_short(equation):
            results = [_add_up(operands[0], equation.params["axes"])]
        else:
            alone = core.Jaxpr(
                [],
                list(dict.fromkeys(v for v in equation.invars if isinstance(v, core.Var))),
                equation.outvars,
                [equation],
                equation.effects,
                traced.jaxpr.debug_info.with_unknown_names(),
            )
            results = jax.core.eval_jaxpr(alone, [], *map(read, alone.invars))
        values |= zip(equation.outvars, results, strict=True)
    return list(map(read, traced.jaxpr.outvars))


def _is_short(equation: Any) -> bool:
    shape = equation.invars[0].aval.shape
    return 0 < math.prod(shape[axis] for axis in equation.params["axes"]) <= _MAX_UNROLLED


def _add_up(array: Array, axes: tuple[int, ...]) -> Array:
    for axis in sorted(axes, reverse=True):
        terms = [lax.index_in_dim(array, i, axis, False) for i in range(array.shape[axis])]
        array = functools.reduce(operator.add, terms)
    return array
