import json
import math
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from formula_texts import formulas, python_value
from hypothesis import given, settings
from hypothesis import strategies as st

import boxlab
from boxlab.errors import InputError
from boxlab.formulas import compare_forms, equivalent, parse


@pytest.mark.parametrize(
    ("a", "b", "domain"),
    [
        ("sqrt(a/b)", "a**0.5/b**0.5", None),
        ("h*c/lambda", "c/(lambda/h)", None),
        ("2*pi*sqrt(l/g)", "6.28319*(l/g)^0.5", None),
        ("exp(x)", "2.71828**x", None),
        ("1.5*x**1.37", "1.500002*x**1.370003", None),
        ("(x - y)**2", "(x - y)**2.0000001", None),
        ("x + 6.62607015e-34*y/pi", "x + 2.10914e-34*y", None),
        ("exp(-E/(1.380649e-23*T))", "exp(-7.24297e22*E/T)", None),
        ("sin(x)**2 + cos(x)**2 - 1", "0", None),
        ("1 - tanh(x)", "2/(exp(2*x) + 1)", None),
        ("exp(x)", "1/(cosh(x) - sinh(x))", None),
        ("pi/4", "atan(abs(exp(x)*(cosh(x) - sinh(x))))", None),
        ("sech(x)", "sqrt(1 - tanh(x)**2)", None),
        ("sqrt(x*x + 1e-68) - x", "1e-68/(sqrt(x*x + 1e-68) + x)", None),
        ("sqrt(x - 1)*sqrt(x - 2)", "sqrt((x - 1)*(x - 2))", None),
        ("x + 1", "(x**2 - 1)/(x - 1)", None),
        ("exp(1j*x)", "cos(x) + 1j*sin(x)", "complex"),
        ("(-1)**(n*(n + 1))", "1", "integer"),
        ("asin(sin(x))", "x", {"x": (-1.5, 1.5)}),
        ("n", "n*n", {"n": {0, 1}}),
    ],
)
def test_rewrites_are_accepted(a, b, domain):
    assert boxlab.equivalent(a, b, domain).verdict == "equivalent"


@pytest.mark.parametrize(
    ("a", "b", "domain"),
    [
        ("I**2*R", "-R", None),
        ("x", "1.0001*x", None),
        ("1.0*x", "1.000015*x", None),
        ("pi", "355/113", None),
        ("sqrt(1e-34*x)", "1.0001*(x/10**34)**0.5", None),
        ("x + 1e-300*y", "x", None),
        ("x + 6.62607015e-34*y/pi", "x + 2.12e-34*y", None),
        ("1/sqrt(1 - (v/3e8)**2)", "1 + 0.5*(v/3e8)**2", {"v": (1, 10)}),
        ("sin(x)", "x - 0.166667*x**3 + 0.00833333*x**5", {"x": (0, 0.001)}),
        ("sin(x)", "x", {"x": (1e-40, 1e-39)}),
        ("tanh(x)", "1", {"x": (100, 200)}),
        ("x", "x + max(0, 0.001 - abs(x - 5))", None),
        ("x - y", "sqrt(x*x - 2*x*y + y*y)", None),
        ("x - 1", "sqrt(x - 1)**2", None),
        ("x", "sqrt(sqrt(x**4) - x*x)", None),
        ("2*x", "(1000001.0 - 1e6)*x", None),
        ("sqrt(x**2)", "x", "real"),
        ("sqrt(x*y)", "sqrt(x)*sqrt(y)", "complex"),
        ("n + 7", "(n*n - 49)/(n - 7)", {"n": range(1, 50)}),
        ("x", "9**9**9", None),
    ],
)
def test_near_misses_are_different(a, b, domain):
    result = equivalent(a, b, domain)
    assert result.verdict == "different"
    assert not result
    assert set(result.counterexample) == {*parse(a).symbols, *parse(b).symbols}


def test_the_tolerance_applies_to_constants_and_not_to_values():
    assert equivalent("pi*x", "3.14*x", tolerance=1e-3).moved == (("3.14", math.pi),)
    assert not equivalent("pi*x", "3.14159*x", tolerance=0)
    assert not equivalent("sin(x)", "1.0*x", {"x": (0, 1e-4)}, tolerance=0.1)
    assert not equivalent("x + y", "x + 1000000.1*y - 1e6*y")


REWRITES = ["({0})*(a + b)/(b + a)", "(({0})*c + c)/c - 1", "({0})*(sin(b)**2 + cos(b)**2)"]
REWRITES += ["({0})*3.14159/pi", "2*({0}) - ({0})", "({0})*sqrt(a/b)*b**0.5/a**0.5"]
MISSES = ["1.001*({0})", "({0})*a**0.001", "({0}) + 1e-34*b", "({0})*1e6*sin(c/1e6)/c"]
MISSES += ["({0})*min(1, 500/a)", "({0})*sqrt(b - 0.01)/sqrt(b - 0.01)"]


@settings(max_examples=15)
@given(formulas, st.sampled_from(REWRITES), st.integers(0, 99))
def test_any_formula_equals_its_rewrites(text, rewrite, seed):
    assert equivalent(text, rewrite.format(text), seed=seed)


@settings(max_examples=15)
@given(formulas, st.sampled_from(MISSES), st.integers(0, 99))
def test_no_formula_equals_its_near_misses(text, miss, seed):
    truth = f"1 + ({text})**2"
    assert equivalent(truth, miss.format(truth), seed=seed).verdict == "different"


@settings(max_examples=6)
@given(formulas)
def test_a_counterexample_can_be_checked_in_plain_python(text):
    truth, other = f"a + b + c + abs({text})", f"a + b + c + abs({text}) + 0.5*min(a, b)"
    point = equivalent(truth, other).counterexample
    assert python_value(other, point) > python_value(truth, point) * (1 + 1e-4)


def test_the_callers_points_define_the_valid_region():
    def below(rng, count):
        x, y = rng.uniform(-5, 5, (2, count))
        return {"x": x[x < y], "y": y[x < y]}

    table = below(np.random.default_rng(0), 60)
    for points in (below, table):
        assert equivalent("abs(x - y)", "y - x", points=points)
        assert not equivalent("abs(x - y)", "(y - x)*dummy**1e-9", points=points)
    assert not equivalent("abs(x - y)", "y - x")


def test_sympy_decides_where_values_cannot():
    assert "SymPy" in (proved := equivalent("sqrt(-x)*2", "sqrt(-4*x)")).reason
    assert proved
    assert equivalent("sqrt(-x)", "sqrt(-2*x)").verdict == "undecided"
    assert equivalent("x + exp(-1e6*x)", "x", {"x": (1, 2)}).verdict == "undecided"
    assert equivalent("x", "x + max(0, x - 1000)*exp(exp(x))").verdict == "undecided"
    assert not equivalent("tanh(x)/sin(pi*x)", "tanh(x)/sin(pi*min(x, 1000))")
    assert equivalent("x", "x*x", points={"x": []}).verdict == "undecided"


def test_threads_change_no_verdict_and_no_global_precision():
    cases = [
        ("63/400", "0.1575", 60),
        ("pi*x", "3.14159*x", 60),
        ("x", "1.01*x", 60),
        ("1", "5**5**5**5**5", 60),
        ("x + y", "y + x", 1e-9),
    ]
    before = mpmath.mp.prec
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda c: equivalent(c[0], c[1], timeout=c[2]), cases * 2))
    verdicts = ["equivalent", "equivalent", "different", "undecided", "undecided"]
    assert [result.verdict for result in results] == verdicts * 2
    assert "too large" in results[3].reason
    assert "Time-out" in results[4].reason
    assert mpmath.mp.prec == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"domain": "postive"}, "Did you mean 'positive'"),
        ({"domain": {"x": (2, 1)}}, "domain of x"),
        ({"tolerance": -1}, "tolerance"),
        ({"timeout": 0}, "timeout"),
        ({"points": {"x": [1, 2], "y": [1]}}, "equally long"),
        ({"names": ["y"]}, "Unknown variable 'x'"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        equivalent("x", "2*x", **options)


def test_each_sound_physgym_truth_equals_itself_rewritten(outside_data):
    problems = json.loads((outside_data / "physgym/problems.json").read_text())
    sound = [each["equation"] for each in problems if each["id"] not in (221, 284, 310, 412)]
    assert len(sound) == 93
    assert all(equivalent(truth, truth) for truth in sound)
    assert all(equivalent(truth, f"3*({truth})/3") for truth in sound[::10])


@pytest.mark.parametrize(
    ("truth", "fitted", "exact"),
    [
        ("2*pi*sqrt(l/g)", "6.31*l**0.497/g**0.51", [2 * math.pi, 0.5, 0.5]),
        ("v*exp(-5*t/14)", "0.99*v*exp(-0.36*t)", [1, 5 / 14]),
        ("1.02*x + 0.97*y", "x + y", [1.02, 0.97]),
        ("m/sqrt(1 - v**2/9e16)", "m/sqrt(1 - 1.13e-17*v**2)", [1 / 9e16]),
        ("1.5*x", "1.500001*x", [1.5]),
        ("x*y", "y*x", []),
    ],
)
def test_the_same_form_with_other_constants(truth, fitted, exact):
    result = compare_forms(truth, fitted)
    assert [each.exact for each in result.constants] == pytest.approx(exact, 1e-12, 0)
    errors = [abs(c.written / x - 1) for c, x in zip(result.constants, exact, strict=True)]
    assert result.worst_error == pytest.approx(max(errors, default=0))


@pytest.mark.parametrize(
    ("truth", "fitted", "error"),
    [
        ("a*b/c", "(1.04*a)*(1.04*b)/(0.96*c)", 1.04**2 / 0.96 - 1),
        ("a*b", "(1.3*a)*(0.77*b)", 0.001),
        ("x", "(1002.0 - 1000.0)*x", 1),
        ("x", "1002.0*x - 1000.0*x", 1),
        ("x + 1", "1002.0*(x + 1) - 1000.0*x - 1000.0", 1),
        ("x", "1.04**20*x", 1.04**20 - 1),
        ("a + 2*b", "1.03*(1.03*a + 2.06*b)", 1.03**2 - 1),
        ("exp(-x*y)", "exp(-1.01*x*1.01*y)", 1.01**2 - 1),
        ("x", "0.001*x + 1.009*x", 1.009 / 0.999 - 1),
    ],
)
def test_an_error_is_not_thinned_by_spreading_it_over_constants(truth, fitted, error):
    assert compare_forms(truth, fitted).worst_error == pytest.approx(error, 1e-6)


@pytest.mark.parametrize(
    ("truth", "fitted"),
    [
        ("x*y", "1.02*x*y + 0.001*x"),
        ("x", "1.01*x*z**0.003"),
        ("x**2", "x**3"),
        ("x", "-1.01*x"),
        ("sin(x)", "1.01*x - 0.16*x**3"),
    ],
)
def test_another_structure_is_not_excused_by_constants(truth, fitted):
    result = compare_forms(truth, fitted, {"x": (0.01, 0.5)})
    assert (result.verdict, result.worst_error) == ("different", None)
