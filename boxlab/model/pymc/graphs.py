"""Parts of a PyMC model's graph, as JAX functions of one row of the design and of the latents."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from jax import Array
from numpy.typing import NDArray
from pymc.pytensorf import compile as compile_in_pymc
from pymc.sampling.jax import get_jaxified_graph
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Prod, Sum
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from boxlab.errors import InputError

Values = Mapping[str, Array]

_ARITHMETIC = (Elemwise, DimShuffle, CAReduce, Dot, Blockwise, Join, MakeVector)
_UNCOMPILED = {"mode": "FAST_COMPILE", "on_unused_input": "ignore", "random_seed": 0}
_BITWISE = (ps.BinaryBitOp, ps.UnaryBitOp)


class Graphs:
    """`rows` stand for the design's variables, and `givens` has the model's data in their terms."""

    def __init__(
        self, rows: Mapping[str, Any], givens: Mapping[Any, Any], random: Mapping[str, Any]
    ) -> None:
        self.inputs = dict(rows) | {name: variable.type() for name, variable in random.items()}
        self.rows, self._givens = tuple(rows), givens
        self._random = {variable: self.inputs[name] for name, variable in random.items()}

    def sources(self, graphs: Sequence[Any]) -> set[str]:
        return set(self.inputs_of(self.in_one_row(graphs)))

    def inputs_of(self, graphs: Sequence[Any]) -> dict[str, Any]:
        found = set(ancestors(graphs))
        return {name: variable for name, variable in self.inputs.items() if variable in found}

    def compile(self, graph: Any) -> Callable[[Values], Any]:
        return self.in_jax(*self.in_one_row([graph]))

    def in_jax(self, graph: Any) -> Callable[[Values], Any]:
        """A graph that is in terms of the inputs. What is constant stays a plain number."""
        used = self.inputs_of([graph])
        function = in_jax(list(used.values()), graph)
        if not used:
            constant = np.asarray(function())
            return lambda values: constant
        return lambda values: function(*(values[name] for name in used))

    def in_one_row(self, graphs: Sequence[Any]) -> list[Any]:
        """Summaries such as x.mean() keep the value that they have on the model's own rows."""
        summaries = {
            node: pt.constant(in_floats(node).eval(mode="FAST_COMPILE"))
            for node in ancestors(graphs, blockers=self._random)
            if self._is_summary(node)
        }
        for node, value in summaries.items():  # it may be an index, or a flag
            is_held = np.array_equal(value.data, value.data.astype(node.dtype))
            summaries[node] = pt.constant(value.data.astype(node.dtype)) if is_held else value
        replacements = {**self._givens, **self._random, **summaries}
        return list(clone_replace(list(graphs), replacements, rebuild_strict=False))

    def alone(self, variable: Any) -> Any:
        """A random variable in one row, given its parents."""
        return self.in_one_row([variable.owner.clone().outputs[variable.index]])[0]

    @cached_property
    def ones(self) -> dict[str, Any]:
        """Values for the inputs, to find shapes with."""
        shapes = {self._random[variable]: shape_of(variable) for variable in self._random}
        return {n: np.ones(shapes.get(v, (1,) * v.ndim)) for n, v in self.inputs.items()}

    def in_all_rows(self, variable: Any) -> Any:
        """A random variable on the model's own rows, given its parents."""
        parents = {old: new for old, new in self._random.items() if old is not variable}
        return clone_replace(variable, parents, rebuild_strict=False)

    def _is_summary(self, node: Any) -> bool:
        if not (node.owner and isinstance(node.type, pt.TensorType) and node.ndim == 0):
            return False
        above = set(ancestors([node]))
        if any(map(_is_generator, above)):
            return False
        if not node.dtype.startswith("float"):  # the number of rows, as a size, follows the design
            above = set(ancestors([node], blockers=list(filter(_is_shape, above))))
        return any(given.ndim for given in above & set(self._givens))


def in_jax(inputs: Sequence[Any], graph: Any) -> Callable[..., Array]:
    """Each argument is cast to its input's type."""
    function = get_jaxified_graph(list(inputs), [in_floats(graph)])

    def call(*values: Any) -> Array:
        pairs = zip(values, inputs, strict=True)
        cast = [jnp.asarray(x, v.dtype) if hasattr(v, "dtype") else x for x, v in pairs]
        result: Array = function(*cast)[0]
        return result

    return call


def in_python(inputs: Sequence[Any], graph: Any) -> Callable[..., Any]:
    """As PyMC itself computes it, with a fixed seed. It needs no compiler."""
    function: Callable[..., Any] = compile_in_pymc(list(inputs), in_floats(graph), **_UNCOMPILED)
    return function


def in_floats(graph: Any, given: Collection[Any] = ()) -> Any:
    """The graph with its integer arithmetic done in floats, where it cannot overflow.

    PyMC keeps whole data in 32 bits. Indices and sizes still take the integers. It starts from
    the graph's inputs, and from the `given` variables, which stay themselves.
    """
    same: dict[Any, Any] = {}  # replacements of the same type
    real = {
        variable: variable.astype("float64")
        for variable in ancestors([graph], given)
        if _is_integer(variable)
        and (variable in given or not (variable.owner or isinstance(variable, Constant)))
    }
    for node in toposort([graph], given):
        if _is_shape(node.outputs[0]) or not any(v in same or v in real for v in node.inputs):
            continue
        inputs = [same.get(variable, variable) for variable in node.inputs]
        made = wide = node.op.make_node(*inputs).outputs
        scalar_op = getattr(node.op, "scalar_op", None)
        if isinstance(node.op, _ARITHMETIC) and not isinstance(scalar_op, _BITWISE):
            op = _for_floats(node.op) if _is_integer(node.outputs[0]) else node.op
            wide = op.make_node(*map(real.get, node.inputs, inputs)).outputs
        for old, exact, widened in zip(node.outputs, made, wide, strict=True):
            same[old] = exact if _is_integer(old) else widened
            if _is_integer(old):
                real[old] = widened.astype("float64")
    return real.get(graph, same.get(graph, graph))


def compute_in_floats(model: Any) -> None:
    """`in_floats` for a whole model, in place, so that its random variables stay those it lists."""
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    graphs = [*model.basic_RVs, *model.potentials, *observed.values()]
    random = [node for node in toposort(graphs) if any(map(_is_generator, node.outputs))]
    given = {each for node in random for each in node.outputs}
    given |= {v for v in ancestors(graphs) if isinstance(v, pt.TensorConstant) and v.ndim}

    def widened(graph: Any) -> Any:
        """A count or a size stays an integer, if that can hold it."""
        wide = in_floats(graph, given) if graph.owner and graph not in given else graph
        if wide is graph:
            return graph
        if not _is_integer(graph):
            return pt.specify_shape(wide.astype(graph.dtype), graph.type.shape)
        with suppress(ValueError):  # integers have no negative powers
            if np.array_equal(*compile_in_pymc([], [graph, wide], **_UNCOMPILED)()):
                return graph
        return wide

    for node in random:
        inputs = list(map(widened, node.inputs))
        is_retyped = any(new.type != old.type for new, old in zip(inputs, node.inputs, strict=True))
        if is_retyped and isinstance(node.op, OpFromGraph):
            raise InputError(
                "Its arithmetic on whole numbers overflows, or gives fractions. "
                'Convert them first, with .astype("float64").'
            )
        node.inputs = inputs
    model.potentials = [widened(each).copy(each.name) for each in model.potentials]
    for rv, values in observed.items():
        model.rvs_to_values[rv] = widened(values)
        model.values_to_rvs[model.rvs_to_values[rv]] = model.values_to_rvs.pop(values, rv)


def _for_floats(op: Any) -> Any:
    """Some operations fix the type of their result."""
    if isinstance(op, MakeVector):
        return MakeVector("float64")
    return type(op)(op.axis) if isinstance(op, Sum | Prod) else op


def shape_of(variable: Any) -> tuple[int, ...]:
    """On the model's own rows, without drawing it."""
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    shape = rewrite_graph(variable.shape, include=("ShapeOpt", "canonicalize"), clone=True)
    return tuple(shape.eval(mode="FAST_COMPILE").tolist())


def observed_values(model: Any, site: Any) -> NDArray[Any]:
    return np.asarray(model.rvs_to_values[site].eval(mode="FAST_COMPILE"))


def input_data(model: Any) -> list[Any]:
    """The `pm.Data` that hold no observed values."""
    observed = set(ancestors([model.rvs_to_values[site] for site in model.observed_RVs]))
    return [each for each in model.data_vars if not each.owner and each not in observed]


def generators(graph: Any) -> list[Any]:
    return [v for v in ancestors([graph]) if _is_generator(v) and not v.owner]


def _is_generator(variable: Any) -> bool:
    return isinstance(variable.type, RandomType)


def _is_integer(variable: Any) -> bool:
    return isinstance(variable.type, pt.TensorType) and "int" in variable.dtype


def _is_shape(variable: Any) -> bool:
    return bool(variable.owner) and isinstance(variable.owner.op, Shape | Shape_i)
