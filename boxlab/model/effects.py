"""Random effects: latents that each experiment or each group has for itself."""

import itertools
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to

from boxlab.errors import InputError
from boxlab.model.priors import from_normal, quantile_map, unwrap
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import unrolled

_MAX_COMBINATIONS = 256  # of the discrete effects' values


class Effects:
    """Some latents of a program, as a function of the others, of `u` and of `pick`.

    The coordinates `u` are standard normal under the prior, or nearly. `pick` is a row of `picks`:
    the place of each discrete effect among its values.
    """

    def __init__(self, whole: Program, names: Collection[str], example: Array) -> None:
        self._whole, self.names = whole, tuple(names)
        self._places: dict[str, tuple[int, tuple[int, ...]]] = {}  # in `u`, or else in `pick`
        self._counts: list[int] = []
        self.dim, self.reach = 0, 7.0  # beyond that, the prior of `u` has no mass
        jax.eval_shape(self._survey, example)
        if math.prod(self._counts) > _MAX_COMBINATIONS:
            raise InputError(
                f"The discrete latents among {', '.join(self.names)} have over "
                f"{_MAX_COMBINATIONS} combinations of values, which is too many to sum over."
            )
        self.picks = np.array(list(itertools.product(*map(range, self._counts))), int)
        self.dim = max(self.dim, 1)  # a coordinate that nothing uses integrates to 1
        self.place = unrolled(self._place)

    def _place(
        self, latents: Latents, u: Array, pick: Array, inputs: Array
    ) -> tuple[Latents, Array]:
        """The effects, and the log prior of `u` and `pick`."""
        terms, used = [], 0

        def place(name: str, prior: Any) -> Array:
            nonlocal used
            start, shape = self._places[name]
            own = (pick if _is_discrete(prior) else u)[start : start + math.prod(shape)]
            value, log_prior = _value(prior, own.reshape(shape))
            used += 0 if _is_discrete(prior) else own.size
            terms.append(log_prior)
            return value

        values = self._values(latents, inputs, place)
        unused = jnp.sum(jax.scipy.stats.norm.logpdf(u[used:]))
        return values, sum(terms, unused)

    def draw(self, key: Array, latents: Latents, inputs: Array) -> tuple[Array, Array]:
        """`u` and `pick` from the prior."""
        u: list[Array] = []
        pick = [jnp.zeros(0, int)]

        def draw(name: str, prior: Any) -> Array:
            own, shape = jax.random.fold_in(key, self.names.index(name)), self._places[name][1]
            if _is_discrete(prior):
                values = _support(prior).reshape((-1,) + (1,) * len(shape))
                log_p = jnp.broadcast_to(unwrap(prior).log_prob(values), (len(values), *shape))
                drawn = jax.random.categorical(own, log_p, axis=0)
            elif quantile_map(prior):
                drawn = jax.random.normal(own, shape)
            else:
                centre, spread = _standardisation(prior)
                drawn = (biject_to(prior.support).inv(prior.sample(own)) - centre) / spread
            (pick if _is_discrete(prior) else u).append(drawn.ravel())
            return _value(prior, drawn)[0]

        self._values(latents, inputs, draw)
        return jnp.concatenate(u or [jnp.zeros(1)]), jnp.concatenate(pick)

    def _values(
        self, latents: Latents, inputs: Array, effect: Callable[[str, Any], Array]
    ) -> Latents:
        def supply(name: str, prior: Any) -> Array:
            if name in self.names:
                return effect(name, prior)
            return latents[name] if name in latents else placeholder(prior)

        sites = self._whole.trace(inputs, jnp.zeros((), int), supply)
        return {name: sites[name]["value"] for name in self.names}

    def _survey(self, inputs: Array) -> None:
        def lay_out(name: str, prior: Any) -> Array:
            shape = prior.shape()
            if _is_discrete(prior):
                if not unwrap(prior).has_enumerate_support:
                    raise InputError(f"The discrete latent {name!r} needs a finite support.")
                self._places[name] = len(self._counts), shape
                self._counts += [len(_support(prior))] * math.prod(shape)
            else:
                if not quantile_map(prior):
                    shape, self.reach = biject_to(prior.support).inverse_shape(shape), 50.0
                self._places[name] = self.dim, shape
                self.dim += math.prod(shape)
            return placeholder(prior)

        self._values({}, inputs, lay_out)


def placeholder(prior: Any) -> Array:
    """For a latent on which nothing that is used depends."""
    return jnp.ones(prior.shape(), int if _is_discrete(prior) else float)


def _is_discrete(prior: Any) -> bool:
    return bool(prior.support.is_discrete)


def _support(prior: Any) -> Array:
    return jnp.ravel(unwrap(prior).enumerate_support(expand=False))


def _value(prior: Any, own: Array) -> tuple[Array, Array]:
    if _is_discrete(prior):
        value = _support(prior)[own]
        return value, jnp.sum(prior.log_prob(value))
    if quantile_map(prior):
        value, log_prior = from_normal(prior, own)
        return value, log_prior - own.size * math.log(2 * math.pi) / 2
    constrain, (centre, spread) = biject_to(prior.support), _standardisation(prior)
    value = constrain(free := centre + spread * own)
    log_jacobian = jnp.sum(constrain.log_abs_det_jacobian(free, value)) + jnp.sum(jnp.log(spread))
    return value, jnp.sum(prior.log_prob(value)) + log_jacobian


def _standardisation(prior: Any) -> tuple[Array, Array]:
    """About the mean and the standard deviation of the unconstrained value."""
    unconstrain = biject_to(prior.support).inv
    if not unwrap(prior).event_shape:
        with suppress(NotImplementedError):
            mean, variance = (jnp.asarray(m, float) for m in (prior.mean, prior.variance))
            centre, spread = jax.jvp(unconstrain, (mean,), (jnp.sqrt(variance),))
            is_known = jnp.isfinite(centre + spread) & (spread != 0)
            return jnp.where(is_known, centre, 0.0), jnp.where(is_known, jnp.abs(spread), 1.0)
    shape = unconstrain.forward_shape(prior.shape())
    return jnp.zeros(shape), jnp.ones(shape)
