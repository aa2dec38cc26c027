"""A PyMC variable that has no counterpart in NumPyro, by PyMC's own log-density and sampler."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pymc as pm
import pytensor.tensor as pt
from jax import Array
from numpyro.distributions import constraints
from pymc.exceptions import TruncationError
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from scipy import stats

from boxlab.model.pymc.graphs import Graphs, Values, generators, in_jax, in_python
from boxlab.model.pymc.sampling import sampler

Function = Callable[..., Array]  # of a value or a key, and then of the parents

_DRAWS = 600  # by PyMC, which takes about a millisecond for each


@dataclass(frozen=True, eq=False)
class _Functions:
    batch_shape: tuple[int, ...]
    event_shape: tuple[int, ...]
    log_prob: Function
    sample: Function
    in_pymc: Callable[[], Callable[..., Any]]  # compiles PyMC's sampler, a function of the parents
    support: Any  # where there is no transform
    transform: tuple[Function, Function, Function] | None  # backward, forward and log Jacobian


class PyMCDistribution(dist.Distribution):  # type: ignore[misc]
    pytree_data_fields = ("parents",)
    pytree_aux_fields = ("functions",)

    def __init__(self, functions: _Functions, parents: tuple[Array, ...]) -> None:
        self.functions, self.parents = functions, parents
        super().__init__(functions.batch_shape, functions.event_shape)

    @property
    def support(self) -> Any:
        return _Image(self) if self.functions.transform else self.functions.support

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, int(np.prod(sample_shape)))
        draws = jax.vmap(lambda key: self.functions.sample(key, *self.parents))(keys)
        return draws.reshape(self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        value = jnp.broadcast_to(value, self.shape())
        return self.functions.log_prob(value, *self.parents)

    def draws_as_pymc_does(self) -> bool:
        """By a Kolmogorov-Smirnov test of each number, at concrete parents."""
        draw = self.functions.in_pymc()
        try:
            with np.errstate(all="ignore"):
                theirs = np.array([draw(*self.parents) for _ in range(_DRAWS)], float)
        except (ValueError, OverflowError, TruncationError):  # nothing to compare with
            return True
        ours = jax.jit(lambda self: self.sample(jax.random.key(0), (4 * _DRAWS,)))(self)
        # The libraries may round a constant entry differently.
        both = (
            np.nan_to_num(np.reshape(each, (len(each), -1))).round(9) for each in (ours, theirs)
        )
        chances = stats.ks_2samp(*both, method="asymp").pvalue
        return bool(np.min(chances) * np.size(chances) > 1e-6)


def own_distribution(
    variable: Any,
    shape: tuple[int, ...],
    transform: Any,
    support: Any,
    graphs: Graphs,
    resized: Callable[[tuple[int, ...]], Any] | None,
) -> Callable[[Values], PyMCDistribution]:
    """`variable` is in terms of the inputs of `graphs`, and its parameters may enlarge `shape`.

    `resized` gives it another batch shape, if it does not have this one already.
    """
    split = len(shape) - variable.owner.op.ndim_supp
    batch, event = shape[:split], shape[split:]
    used, ones = graphs.inputs_of([variable]), graphs.ones()
    parents, unsized = list(used.values()), variable
    for _ in range(2):
        variable = unsized
        with suppress(ValueError):  # its parameters are known to be larger
            variable = resized(batch) if resized and batch else unsized
        value = pt.tensor(dtype=variable.dtype, shape=batch + event)
        log_prob = in_jax([value, *parents], _log_density(variable, value))
        found = jax.eval_shape(log_prob, np.ones(batch + event), *map(ones.get, used)).shape
        if found == batch:
            break
        batch = found
    support = constraints.independent(support, len(event)) if event else support
    maps = None
    if transform is not None:
        inputs = variable.owner.inputs
        freed = transform.forward(value, *inputs)
        forward, free = in_jax([value, *parents], freed), freed.type()
        backward, jacobian = (
            in_jax([free, *parents], _without_draws(graph))
            for graph in (transform.backward(free, *inputs), transform.log_jac_det(free, *inputs))
        )
        maps = backward, forward, jacobian

    def in_pymc() -> Callable[..., Any]:
        draw = in_python(parents, variable)
        return lambda *values: draw(*map(np.asarray, values, (each.dtype for each in parents)))

    sample = sampler(parents, variable)
    functions = _Functions(batch, event, log_prob, sample, in_pymc, support, maps)
    return lambda values: PyMCDistribution(functions, tuple(values[name] for name in used))


def _log_density(variable: Any, value: Any) -> Any:
    """An invalid parameter gives -inf, as it does when PyMC samples."""
    density = _without_draws(pm.logp(variable, value, warn_rvs=False))
    if generators(density):
        raise NotImplementedError("its log-density depends on a random variable that has no name.")
    rewrite = in2out(local_check_parameter_to_ninf_switch)
    return rewrite_graph(density, include=(), custom_rewrite=rewrite)


def _without_draws(graph: Any) -> Any:
    """A density may refer to its variable, or to a component, for its shape alone."""
    return (
        rewrite_graph(graph, include=("ShapeOpt", "canonicalize")) if generators(graph) else graph
    )


class _Image(constraints.Constraint):  # type: ignore[misc]
    """All that the variable's transform reaches."""

    def __init__(self, distribution: PyMCDistribution) -> None:
        self.distribution = distribution

    def __call__(self, value: Array) -> Array:
        return jnp.ones((), bool)  # PyMC's density is -inf outside

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.distribution,), (("distribution",), {})


@dist.biject_to.register(_Image)
class _Backward(dist.transforms.Transform):  # type: ignore[misc]
    def __init__(self, image: _Image) -> None:
        self.distribution = image.distribution

    def __call__(self, x: Array) -> Array:
        return self._apply(0, x)

    def _inverse(self, y: Array) -> Array:
        return self._apply(1, y)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: object = None) -> Array:
        return self._apply(2, x)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(jax.eval_shape(self._inverse, np.zeros(shape)).shape)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.distribution,), (("distribution",), {})

    def _apply(self, which: int, argument: Array) -> Array:
        maps = self.distribution.functions.transform
        assert maps is not None
        return maps[which](argument, *self.distribution.parents)
