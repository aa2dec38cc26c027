"""Dimensional analysis: from variables with units to groups that have none."""

import functools
from collections.abc import Sequence
from typing import Any

import sympy
from sympy.physics import units as si
from sympy.physics.units.systems.si import SI

from boxlab.errors import InputError
from boxlab.formulas import Expression, parse, to_sympy
from boxlab.formulas.tree import apply, number, symbol

_COHERENT = {"m": si.meter, "kg": si.kilogram, "s": si.second, "A": si.ampere, "K": si.kelvin}
_COHERENT |= {"mol": si.mole, "N": si.newton, "J": si.joule, "W": si.watt, "Pa": si.pascal}
_COHERENT |= {"Hz": si.hertz, "C": si.coulomb, "V": si.volt, "ohm": si.ohm, "F": si.farad}
_COHERENT |= {"H": si.henry, "T": si.tesla, "Wb": si.weber}


def groups_of(units: Sequence[str], output: str) -> tuple[Expression, list[Expression]]:
    """A product of x0, x1… with the output's unit, and a basis of those with no unit.

    Raises `InputError` if a unit is missing or unknown, or if there is no such product.
    """
    powers = [_dimensions(unit) for unit in (*units, output)]
    bases = sorted({base for each in powers for base in each})
    matrix = sympy.Matrix(len(bases), len(powers), lambda i, j: powers[j].get(bases[i], 0))
    *groups, last = matrix.nullspace() or [sympy.zeros(len(powers), 1)]
    if not last[-1]:
        raise InputError("No product of the variables has the unit of the outcome.")
    return _product(-last), [_product(group) for group in groups]


@functools.cache
def _dimensions(unit: str) -> dict[str, Any]:
    if not unit:
        raise InputError("A variable has no stated unit.")
    product = to_sympy(parse(unit, [*_COHERENT, "rad"]), positive=True)
    found: dict[str, Any] = {}
    for base, power in product.as_powers_dict().items():
        if base == 1 or str(base) == "rad":
            continue
        if not (base.is_Symbol and sympy.sympify(power).is_Rational):
            raise InputError(f"The unit {unit!r} is not a product of SI units.")
        own = SI.get_dimension_system().get_dimensional_dependencies(_COHERENT[str(base)].dimension)
        for dimension, times in own.items():
            found[str(dimension.name)] = found.get(str(dimension.name), 0) + times * power
    return found


def _product(powers: Any) -> Expression:
    factors = [
        apply("pow", symbol(f"x{place}"), parse(str(power))) if power != 1 else symbol(f"x{place}")
        for place, power in enumerate(powers[:-1])
        if power
    ]
    return apply("mul", *factors) if factors else number(1)
