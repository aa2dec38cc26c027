"""Faults of a model that compiled code would take without a word."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify
from numpyro.distributions import constraints

from boxlab.core.space import Design, Space
from boxlab.errors import InputError
from boxlab.model.distributions import traceable
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program

_TRIES = 128  # prior draws at least, each at a design of its own
_FLAGS = ("censored", "left_censored", "right_censored")  # of NumPyro's censored distributions

Flags = dict[tuple[str, str], Array]  # by site and parameter


def require_valid(program: Program, space: Space) -> None:
    """Tries prior draws at every design if they are few, and else at designs all over the box."""
    rng = np.random.default_rng(0)
    designs = _designs(space, rng)
    points = rng.normal(size=(len(designs), program.dim)), np.array([*map(space.inputs, designs)])
    rules: dict[tuple[str, str], Any] = {}
    faults = partial(_faults, program, rules)

    def run(check: Callable[..., Any]) -> Any:
        def one(point: tuple[Array, Array]) -> Any:
            # NumPyro's own transforms write past the end on purpose, so they stay unchecked.
            return check(program.latents(point[0], jnp.zeros((), int))[0], point[1])

        return jax.lax.map(one, points)  # under vmap, checkify fails on a loop of open length

    try:
        error, (invalid, censored, changed) = run(checkify.checkify(faults, checkify.index_checks))
    except ValueError as failure:
        if "batched while" not in str(failure):  # checkify cannot enter a mapped ODE solver
            raise
        error, (invalid, censored, changed) = None, run(faults)
    if error and (found := re.search(r"mapped index (\d+): .*?: (.*?)\. ", f"{error.get()} ")):
        raise InputError(
            f"At {space.state(designs[int(found[1])], named=True)}, {found[2]}. "
            "Positions count from 0."
        )
    for site in _where(changed, np.any):
        raise _stray_randomness(f"The site {site!r} differs from one run of the model to the next")
    # A parameter that is out of range only at times makes the outcome undefined, which EIG reports.
    for site, name in _where(invalid, np.all):
        rule = rules[site, name]
        raise InputError(f"The site {site!r} has an invalid `{name}`, which must be {rule}.")
    for site, name in _where(censored, np.any):
        raise InputError(
            f"The site {site!r} has `{name}` set at a design that may be chosen. Such a density "
            "scores a past row, but does not say what a new experiment gives. Keep the flag for "
            "the data by a constraint, as in `constraint = lambda censored: not censored`."
        )


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Array]:
    """Whether each site's distribution differs between two runs of a model."""
    found = {}
    for name in first:
        ours, theirs = (jax.tree.leaves(traceable(run[name])) for run in (first, second))
        pairs = zip(ours, theirs, strict=True)
        close = [jnp.allclose(*pair, rtol=1e-7, atol=1e-12, equal_nan=True) for pair in pairs]
        found[name] = ~jnp.all(jnp.array(close))
    return found


def _designs(space: Space, rng: np.random.Generator) -> Sequence[Design]:
    designs = space.choices() or [
        space.example,
        *filter(space.allows, map(space.from_unit, space.starting_points(_TRIES, rng))),
    ]
    return designs * -(-_TRIES // len(designs))


def _faults(
    program: Program, rules: dict[tuple[str, str], Any], latents: Latents, inputs: Array
) -> tuple[Flags, Flags, dict[str, Array]]:
    sites = program.distributions_given(latents, inputs)
    before = _global_generators()
    changed = differences(sites, program.distributions_given(latents, inputs))
    if before != _global_generators():  # two draws of a coin may well agree
        raise _stray_randomness("The model draws from np.random or random")
    invalid, censored = {}, {}
    for site, distribution in sites.items():
        base = unwrap(distribution)
        for name, rule in base.arg_constraints.items():
            if name in vars(base) and not constraints.is_dependent(rule):
                value, rules[site, name] = jnp.asarray(getattr(base, name)), rule
                invalid[site, name] = jnp.isfinite(value).all() & ~jnp.all(rule(value))
                if name in _FLAGS:
                    censored[site, name] = value.any()
    return invalid, censored, changed


def _where(flags: Mapping[Any, Array], over_tries: Any) -> list[Any]:
    return [key for key, each in flags.items() if over_tries(np.asarray(each))]


def _global_generators() -> tuple[Any, ...]:
    _, words, *rest = np.random.get_state()
    return np.asarray(words).tobytes(), *rest, random.getstate()


def _stray_randomness(sign: str) -> InputError:
    return InputError(
        f"{sign}, and compiling would freeze one such draw. Draw with numpyro.sample: noise that "
        "is new in each experiment belongs in the outcome's distribution."
    )
