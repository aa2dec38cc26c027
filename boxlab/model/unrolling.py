"""Rewrites that make a model fast when it is mapped over many particles."""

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
_OLD_JAX = jax.__version_info__ < (0, 5)  # the last that is built for Intel Macs

# Options for an outermost `jit`. Handing small loops to XLA's thread pool takes longer than running
# them. And JAX 0.10 drops barriers so early that a model is evaluated again for each use of it.
SMALL_LOOPS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander"}
if _OLD_JAX:  # it cannot take this option
    SMALL_LOOPS = {}


def unrolled(function: Function, rough_erf: bool = False) -> Function:
    """`function`, with its short sums written out term by term.

    Under `vmap`, XLA on a CPU runs a sum over three sources ten to thirty times slower than the
    same three additions, which it fuses and vectorises across the particles. Nor does it vectorise
    error functions in double precision, so `rough_erf` takes those alone in single.
    """

    def rewritten(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _evaluate(traced, jax.tree.leaves(arguments), rough_erf)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return jax.jit(rewritten, inline=True)  # type: ignore[return-value]


def hoisted(function: Callable[[Array], Array], like: Array) -> Callable[[Array], Array]:
    """`function`, with all that does not depend on its argument computed now, and only once.

    XLA leaves such work, the log of each particle's noise scale for one, inside a loop.
    """
    traced = jax.make_jaxpr(function)(like)
    known = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
    later = []
    for equation in traced.jaxpr.eqns:
        if all(isinstance(atom, core.Literal) or atom in known for atom in equation.invars):
            known |= _apply(equation, known, traced)
        else:
            later.append(equation)

    def rest(argument: Array) -> Array:
        values = known | {traced.jaxpr.invars[0]: argument}
        for equation in later:
            values |= _apply(equation, values, traced)
        result: Array = _read(traced.jaxpr.outvars[0], values)
        return result

    return rest


def _evaluate(traced: Any, arguments: list[Any], rough_erf: bool) -> list[Any]:
    values = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
    values |= zip(traced.jaxpr.invars, arguments, strict=True)
    for equation in traced.jaxpr.eqns:
        values |= _apply(equation, values, traced, rough_erf)
    return [_read(atom, values) for atom in traced.jaxpr.outvars]


def _read(atom: Any, values: dict[Any, Any]) -> Any:
    return atom.val if isinstance(atom, core.Literal) else values[atom]


def _apply(
    equation: Any, values: dict[Any, Any], traced: Any, rough_erf: bool = False
) -> dict[Any, Any]:
    """The values of the equation's results."""
    operands = [_read(atom, values) for atom in equation.invars]
    if equation.primitive.name in ("jit", "pjit"):
        results = _evaluate(equation.params["jaxpr"], operands, rough_erf)
    elif rough_erf and equation.primitive in (lax.erf_p, lax.erfc_p):
        single = equation.primitive.bind(lax.convert_element_type(operands[0], "float32"))
        results = [single.astype(equation.outvars[0].aval.dtype)]
    elif equation.primitive is lax.reduce_sum_p and _is_short(equation):
        results = [_add_up(operands[0], equation.params["axes"])]
    else:
        inputs = list(dict.fromkeys(v for v in equation.invars if isinstance(v, core.Var)))
        names: Any = None if _OLD_JAX else traced.jaxpr.debug_info.with_unknown_names()
        alone = core.Jaxpr([], inputs, equation.outvars, [equation], equation.effects, names)
        results = jax.core.eval_jaxpr(alone, [], *(values[atom] for atom in inputs))
    return dict(zip(equation.outvars, results, strict=True))


def _is_short(equation: Any) -> bool:
    shape = equation.invars[0].aval.shape
    return 0 < math.prod(shape[axis] for axis in equation.params["axes"]) <= _MAX_UNROLLED


def _add_up(array: Array, axes: tuple[int, ...]) -> Array:
    for axis in sorted(axes, reverse=True):
        terms = [lax.index_in_dim(array, i, axis, False) for i in range(array.shape[axis])]
        array = functools.reduce(operator.add, terms)
    return array
