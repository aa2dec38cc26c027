"""Turns forms into a standalone PyMC program."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Column
from boxlab.discovery.values import origin_and_step

from .curves import ROWS_FOR_SPREAD, SPLINE
from .evidence import SCALE_OF_LOG_SPREAD, FormFit, Guess
from .expressions import SUFFIX, Parameter, definitions, rounded, source
from .forms import Form

BUILD = '''def build(data):
    """`data` maps each column's name to an array."""
    with pm.Model() as model:
'''
LINE_LENGTH = 92  # inside the `with` block
PINNED = 0.6  # the share of a vector's prior variance that the data remove, for it to be centred
LEEWAY = 10  # posterior standard deviations, in the prior of a parameter that is hard to find
MOST_WIDENING = 4


@dataclass(frozen=True, eq=False)
class Draft:
    """A form, and what the search found of its parameters, if there were data."""

    form: Form
    estimate: FormFit | None = None


def write_program(drafts: Sequence[Draft]) -> str:
    """One program for all the outcomes. They share inputs but no parameters."""
    lines, code = [], []
    for axis in drafts[0].form.setting.axes:
        lines.append(
            _data(source(axis.expression), axis.column, _lookup(axis.column), is_input=True)
        )
    for place, draft in enumerate(drafts, start=1):
        suffix = f"_{place}" if len(drafts) > 1 else ""
        outcome = draft.form.setting.outcome
        own = [line.replace(SUFFIX, suffix) for line in _outcome_lines(draft)]
        lines += ["", _data(f"y{suffix}", outcome, _observed(outcome), is_input=False), *own]
        code += own
    body = textwrap.indent("\n".join(lines).lstrip("\n"), " " * 8, lambda line: line != "\n")
    helpers = [SPLINE] if any("spline(" in line for line in code) else []
    used = "\n".join([*helpers, *code])
    imports = [
        statement
        for prefix, statement in (
            ("np.", "import numpy as np\n"),
            ("pm.", "import pymc as pm\n"),
            ("pt.", "import pytensor.tensor as pt\n"),
        )
        if prefix in used
    ]
    return "\n\n".join(["".join(imports), *helpers, f"{BUILD}{body}\n    return model\n"])


def _outcome_lines(draft: Draft) -> list[str]:
    form = draft.form
    trusted = form.setting.rows >= ROWS_FOR_SPREAD
    guesses = {}
    if draft.estimate:
        guesses = {
            each: one for each, one in draft.estimate.guesses.items() if trusted or each.seeded
        }
    lines = [line for each in form.parameters for line in _prior(each, guesses.get(each))]
    defined = dict.fromkeys(definitions(*form.summands))
    lines += [*defined, *_sum("curve$", list(map(source, form.summands)))]
    link = form.family.link
    if link.ceiling is not None:
        ceiling = rounded(link.ceiling, 1.0)
        limited = f"minimum(curve$, {ceiling})"
        if link.floor is not None:
            limited = f"clip(curve$, {link.floor}, {ceiling})"
        lines.append(f"curve$ = pm.math.{limited}  # no runaway extrapolation")
    if form.sigma is not None:
        before = set(definitions(form.curve))
        lines += [line for line in dict.fromkeys(definitions(form.sigma)) if line not in before]
    family, arguments = form.family.arguments.removesuffix(")").split("(", 1)
    return lines + _variable("", family, "y$_obs", f"{arguments}, observed=y$, shape=y$.shape")


def _prior(parameter: Parameter, guess: Guess | None) -> list[str]:
    """`guess` moves the priors of what a sampler might not find from afar."""
    if parameter.pooled:
        return _hierarchy(parameter, guess)
    name, centre, scale = parameter.name + SUFFIX, parameter.centre, parameter.scale
    if parameter.elusive and guess:
        centre += scale * float(guess.z[0])
        scale *= 1 if parameter.positive else min(LEEWAY * float(guess.sd[0]), 1)
        centre, scale = rounded(centre, scale), rounded(scale)
    if parameter.seeded and guess:
        scale = rounded(scale * _widening(guess))
    shape = f", shape={parameter.size}" if parameter.size else ""
    family = "LogNormal" if parameter.positive else "Normal"
    return _variable(f"{name} = ", family, name, f"{centre!r}, {scale!r}{shape}")


def _widening(guess: Guess) -> float:
    """A prior round a fitted constant counts the rows again, unless it is far vaguer than they.

    Constants that trade off against each other are widened less, or not at all if the rows cannot
    tell them apart: that would lengthen a ridge along which no prediction changes.
    """
    share, information = float(guess.sd[0]) ** 2, float(guess.information[0])
    alone = LEEWAY / math.sqrt(information) if information > 1e-6 else 1.0
    jointly = min(LEEWAY * math.sqrt(share / (1 - share)), MOST_WIDENING) if share < 0.5 else 1.0
    return max(1.0, alone, jointly)


def _hierarchy(parameter: Parameter, guess: Guess | None) -> list[str]:
    """Centred where the data pin the elements down. Either way can make a funnel."""
    name, spread, standard = (f"{parameter.name}{end}{SUFFIX}" for end in ("", "_sd", "_z"))
    shape = f"shape={parameter.size}"
    if guess and 1 - np.mean(guess.sd**2) * math.exp(-2 * guess.log_spread) > PINNED:
        # This prior's thin lower tail closes the funnel.
        found = rounded(2 * parameter.scale * math.exp(guess.log_spread))
        return [
            *_variable(f"{spread} = ", "InverseGamma", spread, f"2.0, {found!r}"),
            *_variable(f"{name} = ", "Normal", name, f"0.0, {spread}, {shape}"),
        ]
    typical = f"{round(math.log(parameter.scale), 2)}, {SCALE_OF_LOG_SPREAD}"
    return [
        *_variable(f"{spread} = ", "LogNormal", spread, typical),
        *_variable(f"{name} = {spread} * ", "Normal", standard, f"0.0, 1.0, {shape}"),
    ]


def _sum(name: str, terms: Sequence[str]) -> list[str]:
    if len(one_line := f"{name} = {' + '.join(terms)}") <= LINE_LENGTH:
        return [one_line]
    pieces = [""]
    for part in re.split(r"(?= \+ )", " + ".join(terms)):
        if pieces[-1] and pieces[-1].count("(") == pieces[-1].count(")"):
            pieces.append("")
        pieces[-1] += part
    return [f"{name} = (", *(f"    {piece.strip()}" for piece in pieces), ")"]


def _variable(assignment: str, family: str, name: str, arguments: str) -> list[str]:
    opening, inside = f"{assignment}pm.{family}(", f'"{name}", {arguments}'
    if len(opening + inside) < LINE_LENGTH:
        return [f"{opening}{inside})"]
    if len(inside) + 4 <= LINE_LENGTH:
        return [opening, f"    {inside}", ")"]
    return [opening, *(f"    {each}," for each in re.split(r", (?=\w+=)", inside)), ")"]


def _data(symbol: str, column: Column, values: str, is_input: bool) -> str:
    line = f'{symbol} = pm.Data("{symbol}", {values})'
    if not column.levels:
        return line
    first = int(column.low or 0) if is_input and column.kind != "category" else 0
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
