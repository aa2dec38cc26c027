"""Formulas as people read them: the columns' own names, and no more digits than matter."""

import json
from collections.abc import Sequence

import numpy as np
from sympy.printing.str import StrPrinter

from boxlab.core.data import Floats

from .formula import FUNCTIONS, Formula, FormulaError, constants, evaluate, with_constants

_FEWEST_DIGITS, _ALL_DIGITS = 4, 17


def label(name: str) -> str:
    """A name as it appears in a formula: quoted unless it is a plain word."""
    plain = name.isidentifier() and name not in FUNCTIONS
    return name if plain else json.dumps(name, ensure_ascii=False)


def show(formula: Formula, labels: Sequence[str] | None = None, digits: int | None = None) -> str:
    """The formula's text. With neither labels nor digits, `parse` reads it back without loss."""
    text: str = _Printer(labels, digits).doprint(formula)
    return text


def digits_needed(formula: Formula, x: Floats) -> int:
    """The fewest digits that move no value at `x` by over 0.1% of the range of those values."""
    exact = evaluate(formula, x)
    defined = np.isfinite(exact)
    if not formula.free_symbols or not defined.any():
        return _FEWEST_DIGITS + 2
    tolerance = 1e-3 * np.ptp(exact[defined])
    for digits in range(_FEWEST_DIGITS, _ALL_DIGITS):
        rounded = [float(f"{value:.{digits}g}") for value in constants(formula)]
        try:
            values = evaluate(with_constants(formula, rounded), x[defined])
        except FormulaError:
            continue
        if np.all(np.abs(values - exact[defined]) <= tolerance):
            return digits
    return _ALL_DIGITS


class _Printer(StrPrinter):  # type: ignore[misc]
    def __init__(self, labels: Sequence[str] | None, digits: int | None) -> None:
        super().__init__()
        self._labels, self._digits = labels, digits

    def _print_Symbol(self, symbol: Formula) -> str:
        return str(symbol.name) if self._labels is None else self._labels[int(symbol.name[1:])]

    def _print_Float(self, number: Formula) -> str:
        value = float(number)
        if self._digits is not None:
            value = float(f"{value:.{self._digits}g}")
        return repr(value).removesuffix(".0")

    def _print_Exp1(self, number: Formula) -> str:
        return "exp(1)"  # a column may be called E
