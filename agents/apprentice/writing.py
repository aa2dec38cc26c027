"""Turns a choice of curves and likelihood into a standalone PyMC program."""

from collections.abc import Sequence
from dataclasses import dataclass

from boxlab.core.data import Column

from .coding import origin_and_step
from .curves import Axis, Curve, number
from .likelihoods import Likelihood

HEADER = '''import pymc as pm


def build(data):
    """`data` maps each column's name to an array."""
    with pm.Model() as model:
'''
LINE_LENGTH = 92  # inside the `with` block


@dataclass(frozen=True)
class Form:
    """One outcome's model: a curve for each input, or None to leave it out, added together."""

    outcome: Column
    axes: tuple[Axis, ...]
    curves: tuple[Curve | None, ...]
    likelihood: Likelihood

    @property
    def terms(self) -> list[tuple[Axis, Curve]]:
        return [(axis, curve) for axis, curve in zip(self.axes, self.curves, strict=True) if curve]

    @property
    def summary(self) -> str:
        parts = [f"{curve.name} in {axis.column.name}" for axis, curve in self.terms]
        text = f"{self.outcome.name} ~ {self.likelihood.name}, {' + '.join(parts) or 'constant'}"
        return " ".join(text.split())


def write_program(forms: Sequence[Form]) -> str:
    """One program for all the outcomes. They share inputs but no parameters."""
    lines = [_data(axis.symbol, axis.column, _lookup(axis.column)) for axis in forms[0].axes]
    for place, form in enumerate(forms, start=1):
        lines += ["", *_outcome_lines(form, f"_{place}" if len(forms) > 1 else "")]
    body = "\n".join(f"        {line}".rstrip() for line in lines).lstrip("\n")
    return f"{HEADER}{body}\n    return model\n"


def _outcome_lines(form: Form, suffix: str) -> list[str]:
    likelihood = form.likelihood
    y, level, curve = f"y{suffix}", f"level{suffix}", f"curve{suffix}"
    centre, spread = number(likelihood.centre, likelihood.spread), number(2 * likelihood.spread)
    priors, terms = {level: f"Normal({centre}, {spread})"}, [level]
    for axis, shape in form.terms:
        term = shape.write(axis, 3 * likelihood.spread)
        names = {name: f"{name}{axis.symbol.removeprefix('x')}{suffix}" for name in term.priors}
        priors |= {names[name]: prior for name, prior in term.priors.items()}
        terms.append(term.expression.format(**names))
    names = {name: f"{name}{suffix}" for name in likelihood.priors}
    priors |= {names[name]: prior for name, prior in likelihood.priors.items()}

    lines = [_data(y, form.outcome, _observed(form.outcome))]
    for name, prior in priors.items():
        lines += _variable(f"{name} = ", name, prior)
    if len(one_line := f"{curve} = {' + '.join(terms)}") <= LINE_LENGTH:
        lines.append(one_line)
    else:
        lines += [f"{curve} = (", f"    {level}", *(f"    + {term}" for term in terms[1:]), ")"]
    if likelihood.ceiling is not None:
        ceiling = number(likelihood.ceiling, 1.0)
        lines.append(f"{curve} = pm.math.minimum({curve}, {ceiling})  # no runaway extrapolation")
    distribution = likelihood.distribution.format(curve=curve, **names).removesuffix(")")
    return lines + _variable("", f"{y}_obs", f"{distribution}, observed={y}, shape={y}.shape)")


def _variable(assignment: str, name: str, distribution: str) -> list[str]:
    family, arguments = distribution.removesuffix(")").split("(", 1)
    opening, inside = f"{assignment}pm.{family}(", f'"{name}", {arguments}'
    if len(opening + inside) < LINE_LENGTH:
        return [f"{opening}{inside})"]
    return [opening, f"    {inside}", ")"]


def _data(symbol: str, column: Column, values: str) -> str:
    line = f'{symbol} = pm.Data("{symbol}", {values})'
    if not column.levels:
        return line
    first = int(column.low or 0) if column.kind == "binary" and symbol.startswith("x") else 0
    codes = [f"{code} is {_quoted(level)}" for code, level in enumerate(column.levels, first)]
    shown = codes if len(codes) <= 6 else [*codes[:2], "...", codes[-1]]
    return f"{line}  # {', '.join(shown)}"


def _lookup(column: Column) -> str:
    return f"data[{_quoted(column.name)}]"


def _quoted(text: str) -> str:
    """A string literal on one line, whatever the text holds."""
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def _observed(outcome: Column) -> str:
    values = _lookup(outcome)
    origin, step = origin_and_step(outcome)
    if (origin, step) == (0, 1):
        return values
    if outcome.kind == "binary":
        return f"({values} > {float(origin + step / 2)!r}).astype(int)"
    return f"{values} - {int(origin)}"
