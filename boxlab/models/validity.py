"""Finds a parameter that is always out of range, which compiled code would take without a word."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from boxlab.core.spaces import Space
from boxlab.errors import InputError
from boxlab.inference.priors import unwrap
from boxlab.inference.program import Program

_TRIES = 8  # prior draws, each at a design of its own


def require_valid_parameters(program: Program, space: Space) -> None:
    """One that is out of range only at times makes the outcome undefined, which EIG reports."""
    rng, rules = np.random.default_rng(0), dict[tuple[str, str], Any]()

    def faults(z: Array, inputs: Array) -> dict[tuple[str, str], Array]:
        found = {}
        for site, distribution in program.distributions(z, inputs).items():
            base = unwrap(distribution)
            for name, rule in base.arg_constraints.items():
                if name in vars(base) and not constraints.is_dependent(rule):
                    value, rules[site, name] = jnp.asarray(getattr(base, name)), rule
                    found[site, name] = jnp.isfinite(value).all() & ~jnp.all(rule(value))
        return found

    designs = [space.from_unit(point) for point in rng.random((_TRIES, space.dim))]
    inputs = np.array([space.inputs(design) for design in [space.example, *designs]])
    found = jax.jit(jax.vmap(faults))(rng.normal(size=(len(inputs), program.dim)), inputs)
    for (site, name), is_wrong in found.items():
        if np.asarray(is_wrong).all():
            raise InputError(
                f"The site {site!r} has an invalid `{name}`, which must be {rules[site, name]}."
            )
