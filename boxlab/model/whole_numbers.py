"""A whole number reaches a model as a float, unless the model needs an integer, as to index.

JAX's integers overflow in silence, and make `10 ** -x` zero. Python's do neither.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import numpy as np
from jax import Array

from boxlab.errors import InputError
from boxlab.model.program import Program
from boxlab.model.spaces import Choices, DeclaredSpace, is_whole
from boxlab.model.validity import differences

_MOST_TRIES = 24


def with_integers(model: Callable[..., object], names: Collection[str]) -> Callable[..., None]:
    def function(**inputs: Array | int) -> None:
        cast = {
            n: x.astype(int) for n, x in inputs.items() if n in names and not isinstance(x, int)
        }
        model(**inputs | cast)

    return function


def needed_integers(
    names: Collection[str], attempt: Callable[[frozenset[str], list[str]], object]
) -> frozenset[str]:
    """Those of `names` without whose integers `attempt` raises, or else those that got furthest.

    It takes the names to give as integers, and a list to which it adds each that it is asked for.
    """
    failed: dict[frozenset[str], int] = {}

    def works(integers: frozenset[str], asked: list[str]) -> bool:
        try:
            attempt(integers, asked)
        except InputError:
            failed[integers] = len(asked)
        return integers not in failed

    queue = list(dict.fromkeys([frozenset[str](), frozenset(names)]))
    for integers in queue:  # it grows as the model asks for more
        if works(integers, asked := list[str]()):
            needed = integers.intersection(asked)
            for name in dict.fromkeys(asked):
                if name in needed and needed - {name} not in failed and works(needed - {name}, []):
                    needed -= {name}
            return needed
        for name in reversed(asked):
            if integers | {name} not in queue and len(queue) < _MOST_TRIES:
                queue.append(integers | {name})
    return max(failed, key=lambda integers: (failed[integers], len(integers)))


def running_program(
    make: Callable[[Collection[str]], Program], space: DeclaredSpace
) -> tuple[Collection[str], Program]:
    """The variables that must be integers for `make` to give a program that runs, and that one."""
    whole = [
        name
        for name, field in space.fields.items()
        if is_whole(field) and not (isinstance(field, Choices) and field.are_labels)
    ]
    made = cache(make)

    def attempt(integers: frozenset[str], asked: list[str]) -> None:
        asked += whole
        _rehearse(made(integers))

    integers = needed_integers(whole, attempt) if whole else frozenset()
    return integers, made(integers)  # an error that is not for want of an integer comes again


def require_exact_integers(program: Program, space: DeclaredSpace, names: Collection[str]) -> None:
    """At both ends of the box, the model must give what it gives for Python's own integers."""
    ends = map(space.from_unit, np.linspace([0.0] * space.dim, 1.0, 2))
    z = np.random.default_rng(0).normal(size=program.dim)
    for design in filter(space.allows, ends) if names else ():
        inputs = np.array(space.inputs(design))
        plain = [int(x) if name in names else x for name, x in zip(design, inputs, strict=True)]

        def compare(z: Array, inputs: Array, plain: Any = plain) -> dict[str, Array]:
            return differences(*(program.distributions(z, each) for each in (inputs, plain)))

        changed = {}
        with suppress(InputError):  # it may use a method of arrays, or divide by 0
            changed = jax.jit(compare)(z, inputs)
        for site in (site for site in changed if changed[site]):
            raise InputError(
                f"At {space.state(design, named=True)}, integer arithmetic in the site {site!r} "
                f"overflows or rounds. Write 1.0 * {min(names)} where it is no index."
            )


def _rehearse(program: Program) -> None:
    """A distribution may take a float for a count, and fail only when it is drawn from."""

    def run(z: Array, inputs: Array, factor: Array) -> Array:
        latents = program.latents(z, factor)[0]
        outcome = program.simulate(jax.random.key(0), latents, inputs, factor)
        return program.log_density(program.outcomes(latents, inputs, factor), outcome)

    try:
        jax.eval_shape(run, np.zeros(program.dim), np.zeros(len(program.inputs)), 0)
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from error
