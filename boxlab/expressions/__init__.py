"""Formulas: read by a fixed grammar, evaluated, and compared."""

from boxlab.expressions.arrays import evaluate, faults
from boxlab.expressions.conversion import from_data, from_sympy, to_sympy
from boxlab.expressions.export import to_data
from boxlab.expressions.measures import FitMeasures, fit_measures
from boxlab.expressions.parsing import parse
from boxlab.expressions.tree import Expression, ExpressionError

__all__ = [
    "Expression",
    "ExpressionError",
    "FitMeasures",
    "evaluate",
    "faults",
    "fit_measures",
    "from_data",
    "from_sympy",
    "parse",
    "to_data",
    "to_sympy",
]
