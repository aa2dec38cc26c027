"""Formulas: read by a fixed grammar, evaluated, and compared."""

from boxlab.expressions.arrays import evaluate, faults
from boxlab.expressions.conversion import from_data, from_sympy, to_sympy
from boxlab.expressions.equivalence import equivalent
from boxlab.expressions.export import to_data
from boxlab.expressions.forms import FormComparison, compare_forms
from boxlab.expressions.measures import FitMeasures, fit_measures
from boxlab.expressions.parsing import parse
from boxlab.expressions.tree import Expression, ExpressionError
from boxlab.expressions.verdicts import Equivalence

__all__ = [
    "Equivalence",
    "Expression",
    "ExpressionError",
    "FitMeasures",
    "FormComparison",
    "compare_forms",
    "equivalent",
    "evaluate",
    "faults",
    "fit_measures",
    "from_data",
    "from_sympy",
    "parse",
    "to_data",
    "to_sympy",
]
