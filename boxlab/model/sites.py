"""What a NumPyro site means once its handlers have acted, or why it cannot be simulated."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from boxlab.errors import InputError
from boxlab.model.priors import unwrap

Site = dict[str, Any]

# NumPyro 0.19 lacks some of these classes.
_WITH_ATOMS = ("Delta", "Hurdle", "Censored")


def sites_of(
    model: Callable[..., object], supply: Callable[[Site], Any], inputs: Mapping[str, Any]
) -> dict[str, Site]:
    """Runs the model on the values that `supply` gives. A `sample_shape` joins its `fn`."""

    def shaped(site: Site) -> Any:
        if site["type"] == "sample":
            site["fn"] = site["fn"].expand_by(site["kwargs"]["sample_shape"])
            site["kwargs"]["sample_shape"] = ()
        return supply(site)

    with numpyro.validation_enabled(False):
        traced = handlers.trace(handlers.substitute(model, substitute_fn=shaped))
        return dict(traced.get_trace(**inputs))


def outline(model: Callable[..., object], inputs: Mapping[str, Any], at: Any = 0) -> list[Site]:
    """The sites of a run for tracing alone, unseen by outer handlers, with values from `at` on."""
    places = itertools.count()

    def anywhere(site: Site) -> Any:
        if site["type"] != "sample" or site["is_observed"]:
            return None
        kind = int if site["fn"].support.is_discrete else float
        return jnp.full(site["fn"].shape(), at + next(places), kind)

    with handlers.block():
        return list(sites_of(model, anywhere, inputs).values())


def weight_of(site: Site) -> Any:
    """What `handlers.scale` multiplies the log-density by, or None if it leaves it alone."""
    weight = site["scale"]
    is_one = not isinstance(weight, jax.core.Tracer) and np.all(weight == 1)
    return None if is_one else weight


def weighted(name: str, distribution: Any, weight: Any) -> Any:
    """A normal density to a power is a narrower one. Others have no such form to draw from."""
    normal = unwrap(distribution)
    if type(normal) is not dist.Normal or (distribution.event_dim and jnp.ndim(weight)):
        raise cannot_weigh(name)
    narrower = dist.Normal(normal.loc, normal.scale / jnp.sqrt(weight))
    shape = jnp.broadcast_shapes(distribution.shape(), narrower.shape())
    return narrower.expand(shape).to_event(distribution.event_dim)


def cannot_weigh(name: str) -> InputError:
    return InputError(
        f"The site {name!r} is under handlers.scale, and a weighted density cannot be simulated "
        "unless it is normal with a known scale. Give the site the distribution that it really "
        "has, such as dist.Normal(mean, sd / jnp.sqrt(n)) for a mean of n readings."
    )


def require_own_density(name: str, distribution: Any) -> None:
    """The engine has its own formulas for NumPyro's families, which would pass an override by."""
    is_overridden = False
    for kind in type(unwrap(distribution)).__mro__:
        if not kind.__module__.startswith("numpyro."):
            is_overridden |= bool({"log_prob", "sample"} & set(vars(kind)))
        elif is_overridden and kind is not dist.Distribution:
            raise InputError(
                f"The site {name!r} has a class that changes NumPyro's {kind.__name__}. "
                "Derive it from dist.Distribution."
            )
        else:
            return


def require_density(name: str, prior: Any) -> None:
    """A prior without a quantile function is sampled by its density, which must match its draws."""
    base = unwrap(prior)
    try:
        jax.eval_shape(prior.sample, jax.random.key(0))
        is_proper = not isinstance(base, dist.MaskedDistribution)
    except NotImplementedError:
        is_proper = False
    if not is_proper:
        raise improper_prior(name)
    if prior.support.is_discrete:
        raise InputError(f"The discrete latent {name!r} needs a finite support.")
    if _has_atoms(base) or any(map(_has_atoms, jax.tree.leaves(base, _has_atoms))):
        raise mixed_prior(name)


def improper_prior(name: str) -> InputError:
    return InputError(
        f"The site {name!r} has an improper prior, and then EIG is not defined. "
        "Give it a proper one, however wide."
    )


def mixed_prior(name: str) -> InputError:
    return InputError(
        f"The latent {name!r} mixes a point mass with a density. Compute it from a continuous "
        "latent, as that times a Bernoulli one, or as that clipped."
    )


def _has_atoms(part: Any) -> bool:
    return isinstance(part, dist.Distribution) and any(
        word in type(part).__name__ for word in _WITH_ATOMS
    )
