import operator

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from boxlab.agents.symbolic.algebra import (
    FUNCTIONS,
    FormulaError,
    digits_needed,
    evaluate,
    label,
    parse,
    rescaled,
    show,
    size,
    tidy,
)

X = np.random.default_rng(0).uniform(0.5, 2.0, (12, 2))
SIGNS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "**": operator.pow,
}


def moderate(values):
    """NaN where a step is so large or so nearly cancels that rounding decides the result."""
    return np.where((np.abs(values) > 1e-3) & (np.abs(values) < 1e3), values, np.nan)


def combined(sign, left, right):
    with np.errstate(all="ignore"):
        values = SIGNS[sign](left[1], right[1]) + 0 * left[1] + 0 * right[1]  # 1**nan is 1
    return f"({left[0]}) {sign} ({right[0]})", moderate(values)


def applied(name, inner):
    with np.errstate(all="ignore"):
        return f"{name}({inner[0]})", moderate(getattr(np, name)(inner[1]))


# Pairs of a formula's text and its values at X, worked out without the parser.
formulas = st.recursive(
    st.sampled_from([("x0", X[:, 0]), ("x1", X[:, 1])])
    | st.integers(-40, 40).map(lambda n: (repr(n / 8), np.full(len(X), n / 8))),
    lambda inner: (
        st.builds(combined, st.sampled_from(list(SIGNS)), inner, inner)
        | st.builds(applied, st.sampled_from(FUNCTIONS), inner)
    ),
    max_leaves=8,
)


@given(formulas)
def test_reading_tidying_rescaling_and_showing_keep_the_values(case):
    text, expected = case
    defined = np.isfinite(expected)
    assume(defined.any())
    formula = parse(text, 2)
    for values in (
        evaluate(formula, X),
        evaluate(tidy(formula), X),
        evaluate(parse(show(formula), 2), X),
        evaluate(rescaled(formula, [10.0, 1.0], 100.0), X * [10.0, 1.0]) / 100,
    ):
        np.testing.assert_allclose(values[defined], expected[defined], rtol=1e-6)


TOKENS = ["x0", "x1", "x2", "exp(", "log(", "(", ")", "0", "9", "1e308", ".", ",", *SIGNS]


@given(st.text(max_size=30) | st.lists(st.sampled_from(TOKENS), max_size=9).map("".join))
def test_any_text_is_a_formula_or_is_refused(text):
    try:
        formula = parse(text, 2)
    except FormulaError:
        return
    assert evaluate(formula, X).shape == (len(X),)


@pytest.mark.parametrize(
    "text",
    [
        *["", "x2", "E", "I", "pi", "nan", "True", "'1'", "2j", "x0.real", "x0[0]", "x0 % 2"],
        *["print(1)", "exp(1, 2)", "exp(x=1)", "lambda: 1", "x0 if x1 else 1", "x0; x1", "x0\0"],
        *["1/0", "x0/0", "log(0)", "sqrt(-1)", "1e999", "5**5**5**5**5", "exp(exp(exp(99)))"],
        "(1e-200*x0)**2",
        pytest.param("(" * 9 + "x0 + x0" + ")**16" * 9, id="tower of exact powers"),
        pytest.param("-" * 3000 + "x0", id="deep"),
        pytest.param("x0 + " * 2000 + "1", id="long"),
    ],
)
def test_refuses(text):
    with pytest.raises(FormulaError):
        parse(text, 2)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("square(x0 - 1.4e-5)", "(E - 1.4e-05)**2"),
        ("1 + 2*x0^2", "2*E**2 + 1"),
        ("(0.5 + (2.0 * ((-1.5) * x1)))", "0.5 - 3*lambda"),
        ("6*x0 / (2*x0 + 4)", "3*E/(E + 2)"),
        ("1 + log(2*x0)", "log(E) + 1.693"),
        ("x0 * exp(x1/x1)", "exp(1)*E"),
        ("6.67430e-11 * x0", "6.674e-11*E"),
    ],
)
def test_shows_a_tidy_formula_in_the_given_names(text, shown):
    assert show(tidy(parse(text, 2)), ["E", "lambda"], digits=4) == shown


def test_shows_more_digits_where_they_matter():
    assert digits_needed(parse("1.23456789*x0", 2), X) == 4
    assert digits_needed(parse("12345.6789 + x0", 2), X) == 7


def test_a_name_that_is_not_a_plain_word_is_quoted():
    names = ["gamma", "µ", "log", "mass (kg)", 'a "b"\n', "2"]
    shown = ["gamma", "µ", '"log"', '"mass (kg)"', r'"a \"b\"\n"', '"2"']
    assert [label(name) for name in names] == shown


def test_size_counts_variables_and_operations_but_not_constants():
    texts = ["3", "2*x0 + 1", "x0**1.5", "x0*x1", "3*x0/(x0 + 2)"]
    assert [size(parse(text, 2)) for text in texts] == [0, 1, 2, 3, 4]
