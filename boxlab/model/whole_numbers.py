"""A whole number reaches a model as a float, unless the model needs an integer, as to index.

JAX's integers overflow in silence, and make `10 ** -x` zero. Python's do neither.
"""

import itertools
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax import Array

from boxlab.errors import InputError
from boxlab.model.program import Program
from boxlab.model.spaces import Choices, DeclaredSpace, is_whole
from boxlab.model.validity import differences

_MOST_TRIES = 16


def with_integers(model: Callable[..., object], names: Collection[str]) -> Callable[..., None]:
    def function(**inputs: Array | int) -> None:
        cast = {
            n: x.astype(int) for n, x in inputs.items() if n in names and not isinstance(x, int)
        }
        model(**inputs | cast)

    return function


def needed_integers(
    make: Callable[[Collection[str]], Program], space: DeclaredSpace
) -> tuple[Collection[str], Program]:
    """The fewest variables that must be integers for `make` to give a program that runs."""
    whole = [
        name
        for name, field in space.fields.items()
        if is_whole(field) and not (isinstance(field, Choices) and field.are_labels)
    ]
    subsets = (itertools.combinations(whole, size) for size in range(len(whole)))
    for names in itertools.islice(itertools.chain(*subsets), _MOST_TRIES):
        with suppress(InputError):  # if it is not for want of an integer, it comes again below
            program = make(names)
            if _runs(program):
                return names, program
    return whole, make(whole)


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


def _runs(program: Program) -> bool:
    """A distribution may take a float for a count, and fail only when it is drawn from."""

    def run(z: Array, inputs: Array, factor: Array) -> Array:
        latents = program.latents(z, factor)[0]
        outcome = program.simulate(jax.random.key(0), latents, inputs, factor)
        return program.log_density(program.outcomes(latents, inputs, factor), outcome)

    try:
        jax.eval_shape(run, np.zeros(program.dim), np.zeros(len(program.inputs)), 0)
    except (TypeError, ValueError):
        return False
    return True
