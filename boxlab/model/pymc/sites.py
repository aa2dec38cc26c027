"""The distribution of one PyMC variable, with all that its transform does to it."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpyro.distributions import constraints
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import Chain, _default_transform
from pymc.distributions.transforms import Ordered as OrderedTransform
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors

from boxlab.errors import InputError
from boxlab.model.pymc.distributions import DISTRIBUTIONS, Ordered
from boxlab.model.pymc.graphs import Graphs, Values, generators, shape_of
from boxlab.model.pymc.logp import own_distribution
from boxlab.model.sites import improper_prior, mixed_prior

Site = Callable[[Values], Any]

_LEAST_SHARE = 1e-4  # of draws that are in order, for an ordered prior to be drawn by rejection
_DRAWS = 20_000  # from a prior, to measure it


def latent_site(name: str, variable: Any, model: Any, graphs: Graphs) -> Site:
    shape, alone = shape_of(variable), graphs.alone(variable)
    kinds = {_kind(each) for each in _draws_in(alone)}
    if kinds & {"Flat", "HalfFlat", "ICAR"}:
        raise improper_prior(name)
    if "Censored" in kinds or ("DiracDelta" in kinds and len(kinds) > 1):
        raise mixed_prior(name)
    steps = _steps(model.rvs_to_transforms[variable])
    order = steps.pop() if steps and isinstance(steps[-1], OrderedTransform) else None
    is_fixed = not graphs.inputs_of([alone])
    if _kind(alone).startswith("Custom") and steps and not order:
        return _site(name, alone, shape, _declared(name, variable, Chain(steps)), graphs)
    limited, is_rising = _limited(name, alone, steps, order, is_fixed)
    site = _site(name, limited, shape, _default_transform(limited.owner.op, limited), graphs)
    if order is None:
        return site
    alike = all(
        all(each.type.broadcastable) or (is_fixed and not np.ptp(each.eval(mode="FAST_COMPILE")))
        for each in _parameters(alone)
    )
    sign, log_share = 1 if is_rising == order.ascending else -1, -np.inf
    if len(shape) == 1 and not alone.owner.op.ndim_supp and (alike or is_fixed):
        log_share = -math.lgamma(shape[0] + 1) if alike else _log_share_in_order(limited, sign)
    if np.isinf(log_share) or (not alike and log_share < math.log(_LEAST_SHARE)):
        raise InputError(
            f"The ordered site {name!r} has a prior that cannot be sampled. "
            "Write it as the cumulative sum of positive gaps."
        )
    return lambda values: Ordered(site(values), alike, sign, log_share)


def outcome_site(
    name: str, variable: Any, model: Any, shape: tuple[int, ...], graphs: Graphs
) -> Site:
    """Its parameters may make it larger than `shape`."""
    alone = graphs.alone(variable)
    if not _is_default(alone, _steps(model.rvs_to_transforms[variable])):
        raise _changed_by_transform(name)
    for each in _draws_in(alone):
        moving = graphs.inputs_of(each.owner.inputs[1:] if _kind(each) == "Censored" else [])
        if set(moving) - set(graphs.rows):
            raise InputError(f"The site {name!r} is censored at a limit that is itself a latent.")

    def resized(batch: tuple[int, ...]) -> Any:
        # In this order, since resizing a CustomDist brings its first parameters back.
        return graphs.alone(change_dist_size(variable, batch))

    return _site(name, alone, shape, None, graphs, resized)


def _site(
    name: str,
    variable: Any,
    shape: tuple[int, ...],
    transform: Any,
    graphs: Graphs,
    resized: Callable[[tuple[int, ...]], Any] | None = None,
) -> Site:
    kind, split = _kind(variable), len(shape) - variable.owner.op.ndim_supp
    for each in _draws_in(variable):
        if "not_implemented" in repr(getattr(each.owner.op, "_random_fn", "")):
            raise InputError(
                f"The site {name!r} is a CustomDist that cannot be drawn from, which EIG needs. "
                "Give it `random` or `dist` too."
            )
    if kind not in DISTRIBUTIONS:
        return own_distribution(variable, shape, transform, _support(variable), graphs, resized)
    if any(map(generators, parameters := _parameters(variable))):
        raise InputError(f"The site {name!r} depends on a random variable that has no name.")
    # One at a time, so that those which are constant stay plain numbers.
    family, functions = DISTRIBUTIONS[kind], list(map(graphs.in_jax, parameters))

    def site(values: Values) -> Any:
        built = family(*(function(values) for function in functions))
        return built.expand(jnp.broadcast_shapes(built.batch_shape, shape[:split]))

    return site


def _limited(
    name: str, variable: Any, steps: list[Any], order: Any, is_fixed: bool
) -> tuple[Any, bool]:
    """The prior, cut to what its transform reaches, and whether that transform rises.

    PyMC does not normalise it again, so a cut that moved with a latent would change that one too.
    """
    is_positive = order is not None and order.positive
    is_whole = _is_default(variable, steps) and not is_positive
    if is_whole and not (order and steps and is_fixed):
        return variable, True
    is_monotone = all(step.name in ("log", "logodds", "interval", "log_exp_m1") for step in steps)
    if not (is_fixed and is_monotone and variable.owner.op.ndim_supp == 0):
        raise _changed_by_transform(name)
    ends = [pt.full(shape_of(variable), at) for at in (0.0 if is_positive else -np.inf, np.inf)]
    for step in reversed(steps):
        ends = [step.backward(end.astype("float64"), *variable.owner.inputs) for end in ends]
    low, high = (end.eval(mode="FAST_COMPILE") for end in ends)
    is_rising = bool(np.all(low < high))
    if is_whole:
        return variable, is_rising
    bounds = (None if np.isinf(each).all() else each for each in np.sort([low, high], axis=0))
    variable.name = None
    return pm.Truncated.dist(variable, *bounds), is_rising


def _declared(name: str, variable: Any, transform: Any) -> Any:
    """A custom distribution has no other way to state its support than by a transform."""
    free = transform.forward(variable, *variable.owner.inputs)
    with np.errstate(all="ignore"):
        if np.isnan(pm.draw(free, 1000, random_seed=0, mode="FAST_COMPILE")).any():
            raise _changed_by_transform(name)
    return transform


def _changed_by_transform(name: str) -> InputError:
    return InputError(
        f"The site {name!r} has a transform that changes its distribution into one that cannot be "
        "drawn from. State the distribution itself, as with pm.Truncated."
    )


def _steps(transform: Any) -> list[Any]:
    """From the variable towards the real line."""
    if not hasattr(transform, "transform_list"):
        return [] if transform is None else [transform]
    return [step for each in transform.transform_list for step in _steps(each)]


def _is_default(variable: Any, steps: list[Any]) -> bool:
    """Whether the steps reach all of the variable's support."""
    default = _default_transform(variable.owner.op, variable)
    if not steps or default is None or len(steps) > 1:
        return not steps
    value = variable.type()
    ours, theirs = (each.forward(value, *variable.owner.inputs) for each in (steps[0], default))
    return bool(equal_computations([ours], [theirs]))


def _log_share_in_order(variable: Any, sign: int) -> float:
    many = change_dist_size(variable, _DRAWS, expand=True)
    columns = np.sort(sign * pm.draw(many, random_seed=0, mode="FAST_COMPILE"), axis=0).T
    chances = np.ones(_DRAWS)  # that all before are in order, given this one
    for before, this in itertools.pairwise(columns):
        chances = np.r_[0, np.cumsum(chances)][np.searchsorted(before, this)] / _DRAWS
    return math.log(max(chances.mean(), 1e-300))


def _support(variable: Any) -> Any:
    if "int" not in variable.dtype:
        return constraints.real
    for each in _draws_in(variable):
        kind = _kind(each)
        is_zero = kind == "DiracDelta" and pt.get_underlying_scalar_constant_value(
            each.owner.inputs[-1], raise_not_constant=False
        ) == np.zeros(())
        if kind.startswith(("Custom", "DiscreteUniform", "DiracDelta")) and not np.all(is_zero):
            is_scalar = not variable.owner.op.ndim_supp
            return constraints.integer_interval(-np.inf, np.inf) if is_scalar else constraints.real
    return constraints.nonnegative_integer


def _draws_in(variable: Any) -> list[Any]:
    """The variable, and the unnamed ones that it is made of."""
    return [v for v in ancestors([variable]) if v.owner and hasattr(v.owner.op, "ndim_supp")]


def _parameters(variable: Any) -> list[Any]:
    op = variable.owner.op
    if getattr(op, "extended_signature", "") is None:
        return [each for each in variable.owner.inputs if isinstance(each.type, pt.TensorType)]
    return list(op.dist_params(variable.owner))


def _kind(variable: Any) -> str:
    return type(variable.owner.op).__name__.removesuffix("RV").lstrip("_")
