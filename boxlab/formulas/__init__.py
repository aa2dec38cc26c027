"""Formulas: read by a fixed grammar, evaluated, and compared."""

from boxlab.formulas.arrays import FitMeasures, evaluate, faults, fit_measures
from boxlab.formulas.conversion import from_data, from_sympy, to_sympy
from boxlab.formulas.equivalence import equivalent
from boxlab.formulas.export import to_data
from boxlab.formulas.forms import FormComparison, compare_forms
from boxlab.formulas.parsing import parse
from boxlab.formulas.tree import Expression, ExpressionError
from boxlab.formulas.verdicts import Equivalence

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
