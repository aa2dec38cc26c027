"""Outcomes that are censored outside a model's `limits`."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints

from boxlab.errors import InputError, unknown_name
from boxlab.model.distributions import draw, log_density, traceable
from boxlab.model.priors import unwrap
from boxlab.model.sites import Site, require_own_density
from boxlab.model.tails import log_tails

_NODES = 32  # between the limits
_REACH = 3.5  # of those nodes: its sinh, in standard deviations
_PROBES = 16  # draws that show where the mass is


class Censored(dist.Distribution):  # type: ignore[misc]
    """The distribution `base`, clipped, for a `World`. A model file has `limits`.

    At a limit, the density is the probability of lying at or beyond it. Either limit may be None,
    or infinite in some elements. It raises NotImplementedError if the tails of `base` are unknown.
    """

    pytree_data_fields = ("base", "low", "high", "log_below", "log_above")
    base: Any
    low: Any
    high: Any
    log_below: Any
    log_above: Any

    def __init__(self, base: Any, low: Any, high: Any) -> None:
        shape = np.broadcast_shapes(base.shape(), np.shape(low), np.shape(high))
        if all(isinstance(x, Real | np.ndarray) for x in (low, high)) and np.any(low > high):
            raise InputError(f"The lower limit of a censored outcome, {low}, is above its upper.")
        base = unwrap(traceable(base))
        if isinstance(base, Censored):
            low, high = _tighter(jnp.maximum, low, base.low), _tighter(jnp.minimum, high, base.high)
            base = base.base
        self.base, is_count = base, base.support.is_discrete
        self.low, self.high = (_whole(low, 1), _whole(high, -1)) if is_count else (low, high)
        self.log_below = None if low is None else _log_tail(base, self.low, 0)
        self.log_above = None if high is None else _log_tail(base, self.high - is_count, 1)
        super().__init__(shape)

    @property
    def support(self) -> Any:
        if not self.base.support.is_discrete:
            return constraints.real
        return constraints.integer_greater_than(getattr(self.base.support, "lower_bound", 0))

    @property
    def limits(self) -> tuple[Array, Array]:
        low = -jnp.inf if self.low is None else self.low
        high = jnp.inf if self.high is None else self.high
        return jnp.full(self.shape(), low, float), jnp.full(self.shape(), high, float)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.clip(draw(self.base.expand(self.shape(sample_shape)), key), self.low, self.high)

    def log_prob(self, value: Array) -> Array:
        # A limit that is computed may round differently from one compilation to the next.
        slack = 4 * np.finfo(jnp.result_type(value, 1.0)).eps * jnp.abs(value)
        sides = [(self.low, 1, self.log_below), (self.high, -1, self.log_above)]
        depths = [(sign * (value - at), mass) for at, sign, mass in sides if at is not None]
        inner = value
        for depth, _ in depths:
            inner = jnp.where(depth > slack, inner, jnp.nan)
        density = log_density(self.base, inner)
        for depth, mass in depths:
            density = jnp.where(depth > slack, density, jnp.where(depth < -slack, -jnp.inf, mass))
        return density

    def quadrature(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Outcomes on a first axis, and each element's weights: the limits, and a rule between."""
        draws = draw(self.base.expand((_PROBES, *shape)), jax.random.key(0))
        low, high = self.limits
        rule = _counts_between if self.base.support.is_discrete else _reals_between
        values, widths = rule(self.base.support, draws, low, high)
        ends = jnp.stack([jnp.broadcast_to(limit, shape) for limit in (low, high)])
        widths = jnp.concatenate([widths * (low < values) * (values < high), jnp.isfinite(ends)])
        values = jnp.where(widths > 0, jnp.concatenate([values, ends]), jnp.nan)
        weights = widths * jnp.exp(jax.vmap(self.log_prob)(values))
        return jnp.where(weights > 0, values, jnp.nan), jnp.where(weights > 0, weights, 0.0)


def _whole(limit: Any, sign: int) -> Any:
    """The first count that is censored. A fixed limit stays a plain number."""
    floor = jnp.floor if isinstance(limit, jax.core.Tracer) else np.floor
    return None if limit is None else sign * floor(1.0 * sign * limit)


def _tighter(choose: Callable[[Any, Any], Array], one: Any, other: Any) -> Any:
    return other if one is None else one if other is None else choose(one, other)


def _log_tail(base: Any, limit: Any, side: int) -> Array:
    if not isinstance(limit, jax.core.Tracer) and np.isfinite(limit).all():
        return log_tails(base, limit)[side]
    is_set = jnp.isfinite(limit)
    return jnp.where(is_set, log_tails(base, jnp.where(is_set, limit, 1.0))[side], -jnp.inf)


def _reals_between(support: Any, draws: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes, on a scale that is unconstrained and reaches far into the tails."""
    constrain = dist.biject_to(support)
    free = constrain.inv(draws)
    centre, spread = free.mean(axis=0), free.std(axis=0)
    first, last = (
        jnp.where(
            support(limit) & jnp.isfinite(limit),
            jnp.arcsinh((constrain.inv(limit) - centre) / spread).clip(-_REACH, _REACH),
            jnp.sign(limit - draws[0]) * _REACH,
        )
        for limit in (low, high)
    )
    column = (-1,) + (1,) * centre.ndim
    nodes, weights = (each.reshape(column) for each in np.polynomial.legendre.leggauss(_NODES))
    places = first + (last - first) * (nodes + 1) / 2
    values, widths = jax.jvp(
        lambda place: constrain(centre + spread * jnp.sinh(place)),
        (places,),
        ((last - first) * weights / 2,),
    )
    return values, jnp.abs(widths)


def _counts_between(_: Any, draws: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Each likely count, or evenly spaced ones that stand for their neighbours."""
    centre, reach = draws.mean(axis=0), 7 * draws.std(axis=0) + 7
    first = jnp.maximum(low + 1, jnp.floor(jnp.maximum(centre - reach, draws.min(0).clip(max=0))))
    last = jnp.minimum(high - 1, jnp.ceil(centre + reach))
    stride = jnp.maximum((last - first + 1) / (2 * _NODES), 1.0)
    places = np.arange(2 * _NODES + 1).reshape((-1,) + (1,) * centre.ndim)
    edges = jnp.round(first + stride * places)
    return jnp.floor((edges[:-1] + edges[1:]) / 2), jnp.diff(edges, axis=0)


def with_limits(
    model: Callable[..., object], limits: object, outcomes: Sequence[str]
) -> Callable[..., object]:
    """A `limits` that is no dict is taken to serve something else, such as a plot."""
    if isinstance(limits, tuple | list) and len(limits) == 2:
        low, high = limits
        if (low is None or high is None) and any(isinstance(x, Real) and x for x in limits):
            raise InputError(f"`limits` must name its outcome: {{{outcomes[0]!r}: {limits}}}.")
    if not (isinstance(limits, Mapping) and limits):
        return model
    for name, pair in limits.items():
        if name not in outcomes:
            raise unknown_name("outcome in `limits`:", name, outcomes)
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"limits[{name!r}] must be (low, high). Either may be None.")

    def limited(**inputs: Any) -> None:
        unseen = set(limits)

        def censor(site: Site) -> None:
            if site["type"] == "sample" and site["name"] in limits:
                unseen.discard(site["name"])
                whole = site["fn"].expand_by(site["kwargs"]["sample_shape"])
                site["fn"] = _censored(site["name"], whole, limits[site["name"]], inputs)
                site["kwargs"]["sample_shape"] = ()

        handlers.substitute(model, substitute_fn=censor)(**inputs)
        for name in sorted(unseen):
            raise InputError(f"The outcome {name!r} has `limits`, so it must be a sample site.")

    return limited


def _censored(name: str, whole: Any, pair: Sequence[Any], inputs: Mapping[str, Any]) -> Any:
    low, high = (
        _limit(name, given, absent, whole.shape(), inputs)
        for given, absent in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if isinstance(low, np.ndarray) and isinstance(high, np.ndarray) and (low >= high).any():
        raise InputError(f"limits[{name!r}] must have its lower limit below its upper one.")
    if low is None and high is None:
        return whole
    require_own_density(name, whole)
    if unwrap(whole).event_shape:
        raise InputError(
            f"The outcome {name!r} has `limits`, but its readings have a joint distribution, "
            f"{type(unwrap(whole)).__name__}. Make them independent, given a latent in "
            "`per_experiment` that they share."
        )
    try:
        return Censored(whole, low, high).to_event(whole.event_dim)
    except NotImplementedError:
        raise InputError(
            f"The outcome {name!r} has `limits`, but the tails of its distribution, "
            f"{type(unwrap(whole)).__name__}, are not known. Use another, or give it a `cdf`."
        ) from None


def _limit(
    name: str, given: Any, absent: float, shape: tuple[int, ...], inputs: Mapping[str, Any]
) -> Any:
    if isinstance(given, str):
        if given not in inputs:
            raise unknown_name(f"design variable in limits[{name!r}]:", given, inputs)
        return 1.0 * inputs[given]
    try:
        limit = np.array(given, float)
        np.broadcast_to(limit, shape)
    except (TypeError, ValueError):
        raise InputError(
            f"Each of limits[{name!r}] must be None, a design variable's name, a number, or one "
            f"for each of the outcome's {int(np.prod(shape))} reading(s), not {given!r}."
        ) from None
    limit = np.where(np.isnan(limit), absent, limit)
    return None if (limit == absent).all() else limit
