import json

import pytest
import sympy as sp
from formula_texts import formulas, python_value
from hypothesis import given, settings

from boxlab.formulas import (
    ExpressionError,
    equivalent,
    evaluate,
    from_data,
    from_sympy,
    parse,
    to_data,
    to_sympy,
)
from boxlab.formulas.functions import FUNCTIONS
from boxlab.formulas.precise import Run, context, link
from boxlab.formulas.verdicts import Deadline

x, y = sp.symbols("x y", positive=True)
t = sp.Symbol("t", real=True)
n, k = sp.symbols("n k", integer=True, positive=True)
f = sp.Function("f")
ARGUMENTS = {
    "LambertW": "-3/10, -1",
    "assoc_legendre": "2, 1, 3/10",
    "elliptic_pi": "1/5, 1/2, 1/3",
    "factorial2": "5",
}


def travelled(value):
    return from_data(json.loads(json.dumps(to_data(value))))


@settings(max_examples=12)
@given(formulas)
def test_a_trip_through_sympy_and_json_keeps_the_value(text):
    point = {"a": 0.7, "b": 1.9, "c": 3.1}
    back = travelled(to_sympy(parse(text)))
    assert evaluate(back, point) == pytest.approx(python_value(text, point), 1e-6, 1e-9)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"And", "Or", "Not", "Piecewise"}))
def test_each_function_means_what_sympy_means(name):
    count = 4 if name == "hyper" else max(FUNCTIONS[name].arity[:2])
    args = ARGUMENTS.get(name) or ", ".join(["2", "1", "2", "3/10"][4 - count :])
    expression = parse(f"{name}({args})")
    expected = to_sympy(expression)
    expected = complex(sp.N(expected) if isinstance(expected, sp.Expr) else bool(expected))
    context().prec = 80
    value = Run({}, False, Deadline(60), {}).value(link(expression, {}))
    assert complex(value) == pytest.approx(expected, 1e-10)
    if FUNCTIONS[name].array and not expected.imag:
        assert evaluate(expression, {}) == pytest.approx(expected.real, 1e-10)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (sp.gamma(x + 1), x * sp.gamma(x)),
        (sp.Sum(k**2, (k, 1, n)), n * (n + 1) * (2 * n + 1) / 6),
        (sp.Sum(1 / k**2, (k, 1, sp.oo)), sp.pi**2 / 6),
        (sp.Integral(1 / (1 + t**2), (t, 0, 1)), sp.pi / 4),
        (sp.Piecewise((t, (t > 0) & (y > 0)), (-t, True)), sp.Abs(t)),
        (f(x) * (1 + f(y)), f(x) + f(y) * f(x)),
        (sp.exp(sp.I * t), sp.cos(t) + sp.I * sp.sin(t)),
        (1 + 2j, (3 + sp.I) / (1 - sp.I)),
    ],
    ids=str,
)
def test_sympy_objects_are_compared(a, b):
    assert equivalent(a, b, timeout=60).verdict == "equivalent"
    assert equivalent(a, b * sp.Rational(1001, 1000), timeout=60).verdict == "different"


def test_symbols_keep_what_they_declare():
    assert equivalent(sp.Abs(t), t).counterexample["t"] < 0
    assert equivalent(sp.Abs(t), t, {"t": "positive"})
    assert not equivalent(f(x + y), f(x) + f(y))
    assert not equivalent(float("inf"), 5)


def test_names_stay_symbols_in_sympy():
    symbols = to_sympy(parse("E*I**2/lambda")).free_symbols
    assert {each.name for each in symbols} == {"E", "I", "lambda"}
    assert str(from_sympy(-2 * x / (3 * sp.sqrt(y)))) == "-(2*x/(3*sqrt(y)))"


@pytest.mark.parametrize(
    "text", ["5**5**5**5**5", "5.0**5.0**5.0**5.0", "(2*x)**(10**9)", "factorial(10**9)"]
)
def test_sympy_is_not_given_a_giant(text):
    with pytest.raises(ExpressionError, match="too large"):
        to_sympy(parse(text))


@pytest.mark.parametrize(
    "data",
    [
        "x + 1",
        [],
        ["eval", ["Symbol", "x"]],
        ["sin"],
        ["Rational", "1", "x"],
        ["Rational", "9" * 5000, "1"],
        ["Float", "nan"],
        ["Sum", ["Pi"], ["Pi"], ["Pi"], ["Pi"]],
        ["Add", *[["Pi"]] * 6000],
        json.loads('["sin", ' * 200 + '["Pi"]' + "]" * 200),
    ],
    ids=lambda data: str(data)[:20],
)
def test_bad_data_is_refused(data):
    with pytest.raises(ExpressionError):
        from_data(data)


@pytest.mark.parametrize(
    "value",
    ["x", sp.Matrix([1]), sp.FiniteSet(1), sp.Symbol("A", commutative=False), None],
    ids=str,
)
def test_only_scalars_are_exported(value):
    with pytest.raises(ExpressionError):
        from_sympy(value)
