import math

import numpy as np
import pytest
from formula_texts import formulas, python_value
from hypothesis import given, settings
from hypothesis import strategies as st

from boxlab.errors import InputError
from boxlab.formulas import ExpressionError, evaluate, faults, parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2*x^2 + 1", 19),
        ("-x^2", -9),
        ("2^x^2", 512),
        ("2**-x*8", 1),
        ("12/x/2*5", 10),
        ("y = np.sqrt(x + 1)", 2),
        ("f(x, t) = math.atan(x) - numpy.arctan(x) + sp.acosh(1)", 0),
        ("\ufeff−x² × 2 ÷ 6\u00a0· x⁻¹\r\n", -1),
        ("√(x + 1) * π", 2 * math.pi),
        ("np.e**x", math.exp(3)),
        ("log(8, 2) + log10(1_000) + ln(1)", 6),
        ("[x + {1}] * .5e−1", 0.2),
        ("max(1, x, 2) + Abs(-x) + np.power(x, 2)", 15),
    ],
)
def test_spellings(text, value):
    assert evaluate(parse(text), {"x": 3}) == pytest.approx(value)


def test_reserved_looking_names_are_plain_symbols():
    names = ("E", "I", "N", "Q", "S", "beta", "e", "gamma", "lambda")
    expression = parse("*".join(names))
    assert expression.symbols == names
    assert evaluate(expression, dict.fromkeys(names, 2)) == 512


def test_given_names_may_be_odd_and_may_shadow():
    names = ["n", "n(θ)", "μ₀", "flow rate", "pi", "v'"]
    expression = parse("n(θ)*n + \u00b5₀*flow rate + pi*np.pi + v'", names)
    assert set(expression.symbols) == set(names)
    assert parse(str(expression), names) == expression
    assert evaluate(expression, dict.fromkeys(names, 1)) == pytest.approx(3 + math.pi)


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        ("2x", 1, "Write \\* to multiply"),
        ("x(y + 1)", 1, "Write \\* to multiply"),
        ("(x)(y)", 3, "Write \\* to multiply"),
        ("x + (y", 6, "closing"),
        ("x + y)", 5, "not expected"),
        ("x *", 3, "ends too early"),
        ("x + z", 4, "Unknown variable 'z'"),
        ("e**x", 0, "exp\\(1\\)"),
        ("sqr(x)", 0, "Did you mean 'sqrt'"),
        ("sin x", 0, "brackets"),
        ("sin(x, y)", 0, "2 argument"),
        ("x**2 = y", 5, "left of"),
        ("\\frac{x}{y}", 0, "LaTeX"),
        ("x.__class__", 0, "not allowed"),
        ("__import__('os')", 11, "not allowed"),
        ("np.load(x)", 0, "Unknown function"),
        ("x + 1e99999", 4, "between"),
        (" ", 0, "empty"),
    ],
)
def test_errors_give_the_cause_and_position(text, position, cause):
    with pytest.raises(ExpressionError, match=cause) as caught:
        parse(text, ["x", "y"])
    assert caught.value.position == position


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "x",
        "-" * 9000 + "x",
        "x**" * 999 + "x",
        "sin(" * 999,
        "x+" * 6000 + "x",
        "x/" * 999 + "x",
        "√" * 9000 + "x",
        "9" * 5000,
        "x" * 30000,
        "1e" + "9" * 99,
        None,
    ],
    ids=lambda text: str(text)[:6],
)
def test_input_past_a_limit_is_refused(text):
    with pytest.raises(ExpressionError):
        parse(text)


@settings(max_examples=30)
@given(formulas)
def test_values_are_pythons_and_printing_reads_back(text):
    expression, point = parse(text), {"a": 0.7, "b": 1.9, "c": 3.1}
    assert parse(str(expression)) == expression == parse(text.replace("**", "^"))
    assert evaluate(expression, point) == pytest.approx(python_value(text, point), 1e-6, 1e-9)


@settings(max_examples=100)
@given(st.text(max_size=12) | st.lists(st.sampled_from([*"x2.e-+*/^(),=√²j ", "sin"])).map("".join))
def test_any_text_is_read_or_refused(text):
    try:
        expression = parse(text)
    except ExpressionError as error:
        assert 0 <= error.position <= len(text)  # noqa: PT017
    else:
        assert parse(str(expression)) == expression


def test_bad_values_are_marked():
    expression, values = parse("sqrt(x)/y"), {"x": [4, -4, 4, 0], "y": [1, 1, 0, 0]}
    np.testing.assert_equal(evaluate(expression, values), [2, np.nan, np.inf, np.nan])
    assert list(faults(expression, values)) == ["", "complex", "infinite", "undefined"]
    assert faults(parse("5**5**5**5**5"), {}) == "infinite"
    assert faults(parse("1j*x"), {"x": 1}) == "complex"


def test_a_constant_has_one_value_per_point():
    assert list(evaluate(parse("2"), {"unused": [1, 2, 3]})) == [2, 2, 2]
    with pytest.raises(InputError, match="needs a value for y"):
        evaluate(parse("x*y"), {"x": [1]})


def test_renaming_is_simultaneous_and_spares_bound_variables():
    assert str(parse("a/b**2").rename({"a": "b", "b": "a"})) == "b/a**2"
    assert str(parse("Sum(k*x, k, 1, k)").rename({"x": "k", "k": "n"})) == "Sum(k_*k, k_, 1, n)"
    assert parse("a/b**2").size == 5
