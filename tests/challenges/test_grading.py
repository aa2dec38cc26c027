import pytest
from challenge_files import returning, template

from boxlab.suites.challenges.grading import grade_answers
from boxlab.suites.challenges.problems import Problem
from boxlab.suites.challenges.source import code_in, fill

SYMBOLS = "import sympy as sp\np, q = sp.symbols('p q')\nr = sp.symbols('r', real=True)\n"
KETS = "from sympy.physics.quantum import Dagger, Ket\np, q, r = Ket('a'), Ket('b'), 2\n"


def grade(truth, answer, returns="float", head=SYMBOLS, arguments="p, q, r", **settings):
    code = template(returns, arguments, head)
    reference = truth and fill(code, f"value = {truth}")
    problem = Problem(problem_id="a", challenge="a", template=code, reference=reference, **settings)
    return grade_answers([(problem, fill(code, f"value = {answer}"))])[0]


@pytest.mark.parametrize(
    ("returns", "truth", "right", "wrong"),
    [
        ("float", "sp.pi", "3.14159265359", "3.14159265357"),
        ("float", "9.87654321098765e-34", "9.87654321099e-34", "0.0"),
        ("float", "0.0", "1e-15", "1e-9"),
        ("float", "0.5", "sp.Rational(1, 2)", "'0.5'"),
        ("float", "1.0", "1", "True"),
        ("float", "1.0", "sp.cos(1)**2 + sp.sin(1)**2", "float('nan')"),
        ("float", "sp.oo", "float('inf')", "1e308"),
        ("float", "2.0", "sp.Float(2)", "sp.zoo"),
        ("complex", "1 + 2j", "1 + 2 * sp.I", "1 - 2j"),
        ("int", "10**30 + 1", "sp.Integer(10)**30 + 1", "10**30"),
        ("int", "36", "36.0", "36.00000000001"),
        ("bool", "True", "sp.true", "1"),
        ("str", "'B'", "' b'", "'C'"),
        ("tuple", "('Yes', 1.5)", "sp.Tuple('Yes', 1.5)", "('No', 1.5)"),
        ("list[float]", "[1.0, 2.0]", "__import__('numpy').array([1, 2])", "[2.0, 1.0]"),
        ("list[float]", "[1.0, 2.0]", "(1, 2)", "{1.0, 2.0}"),
        ("list[float]", "[1.0]", "[1]", "[1.0, 1.0]"),
        ("set[float]", "{1/3, 2.0}", "sp.FiniteSet(2, 0.333333333333)", "{1/3, 2.0, 3.0}"),
        ("set[float]", "{1.0, 1 + 1e-13}", "[1.0, 1.0]", "{1.0, 2.0}"),
        ("set[tuple[int, str]]", "{(1, 'pi'), (2, 's')}", "{(2, 's'), (1, 'pi')}", "{(1, 's')}"),
        ("set[sympy.Expr]", "{p*(q + 1), -p}", "{-p, p*q + p}", "{p, p*q + p}"),
        ("sympy.Expr", "sp.sqrt(r**2)", "sp.Abs(r)", "r"),
        ("sympy.Expr", "sp.exp(sp.I*r)", "sp.cos(r) + sp.I*sp.sin(r)", "sp.exp(-sp.I*r)"),
        ("sympy.Expr", "1", "sp.sin(p)**2 + sp.cos(p)**2", "p"),
        ("sympy.Expr", "p + q", "sp.Symbol('p', positive=True) + q", "sp.Symbol('x') + q"),
        ("sympy.Interval", "sp.Interval(0, p)", "sp.Interval(0.0, p)", "sp.Interval.Lopen(0, p)"),
        ("sympy.Interval", "sp.Interval(1, sp.oo)", "sp.Interval(1.0, sp.oo)", "sp.Reals"),
        ("sympy.Matrix", "sp.Matrix([[p, 1]])", "[[p, 1.0]]", "sp.Matrix([p, 1])"),
    ],
)
def test_each_type_of_answer(no_sandbox, returns, truth, right, wrong):
    assert grade(truth, right, returns).verdict == "correct"
    assert grade(truth, wrong, returns).verdict == "wrong"


def test_inner_products_know_their_conjugates(no_sandbox):
    truth = "abs(Dagger(p) * q)**2"
    assert grade(truth, "(Dagger(p) * q) * (Dagger(q) * p)", "Expr", KETS).solved
    assert grade(truth, "(Dagger(p) * q)**2", "Expr", KETS).verdict == "wrong"


def test_the_problems_tolerance_is_relative_and_spares_no_integer(no_sandbox):
    assert grade("2e-20", "2.02e-20", error=0.01).solved
    assert not grade("2e-20", "2.03e-20", error=0.01).solved
    assert grade("0.35", "0.36", absolute_error=0.01).solved
    assert grade("1708", "1707", error=0.01).solved
    assert not grade("1708", "1707", "int", error=0.01).solved


A = "(16*p**2/25 - 128*p**3/125 + 2048*p**4/3375 - 32768*p**5/253125)"
B = "(1 - 68*p/15 + 704*p**2/75 - 32768*p**3/3375 + 253952*p**4/50625 - 262144*p**5/253125)"
GHZ = "1 - (16*p**2/75) / (1 - 8*p/5 + 64*p**2/75)"


@pytest.mark.parametrize(
    ("truth", "rewritten", "changed"),
    [
        (
            "(1 - 4*p/5)**2",
            ["(5 - 4*p)**2/25", "1 - 1.6*p + 0.64*p**2", "(1 - 12/15*p)**2"],
            ["(1 - 0.800001*p)**2", "1 - 8*p/5", "(1 - 4*p/5)**2 + p**9/10**9"],
        ),
        (
            GHZ,
            ["3*(4*p - 5)**2 / (64*p**2 - 120*p + 75)", "1 - 16/75*p**2/(1 - 1.6*p + 64/75*p**2)"],
            [GHZ.replace("64", "65"), "1 - 16*p**2/75", GHZ.replace("16*p**2/75", "0.21333*p**2")],
        ),
        (
            f"1 - {A}/{B}",
            [f"sp.factor(({B} - {A})/{B})", f"sp.N(1 - {A}/{B})"],
            [f"1 - {A.replace('32768', '32769')}/{B}", f"1 - {A}/{B.replace('262144', '262143')}"],
        ),
    ],
)
def test_the_truths_of_critpts_solved_example(no_sandbox, truth, rewritten, changed):
    assert {grade(truth, form, "sympy.Expr").verdict for form in rewritten} == {"correct"}
    assert {grade(truth, form, "sympy.Expr").verdict for form in changed} == {"wrong"}


def test_every_failed_part_is_named(no_sandbox):
    code = "def answer():\n    a = ...\n    b = ...\n    c = ...\n    return a, b, c"
    truth = returning("1.5, [1, 2, 3], 'A'")
    problem = Problem(problem_id="a", challenge="a", template=code, reference=truth)
    (found,) = grade_answers([(problem, returning("1.5, [1, 5, 3], 'B'"))])
    assert (found.solved, found.failed_parts) == (False, ("b[1]", "c"))
    assert found.detail == "b[1]: It is 5, but should be 2."


@pytest.mark.parametrize("cases", ["[(1, 2), (3, -1)]", "n = 3\ncases = [dict(a=n, b=-1), [1, 2]]"])
def test_a_function_is_tried_on_its_test_cases(no_sandbox, cases):
    def check(answer, cases=cases):
        return grade("a * abs(b)", answer, head="", arguments="a, b", test_cases=cases)

    assert check("abs(a * b)").solved
    assert check("a * b").failed_parts == ("value at a=3, b=-1",)
    untested = check("a * b", None)
    assert (untested.solved, untested.detail) == (None, "It needs test cases that give a, b.")


@pytest.mark.parametrize(
    ("returns", "answer", "verdict"),
    [
        ("float", "1.5", "ungraded"),
        ("float", "None", "template"),
        ("float", "p", "template"),
        ("int", "1.5", "template"),
        ("tuple[int, int]", "(1, 2, 3)", "template"),
        ("set[str]", "{1}", "template"),
        ("sympy.Expr", "sp.Symbol('z')", "template"),
        ("float", "1 / 0", "error"),
    ],
)
def test_without_a_truth_an_answer_is_checked_and_never_scored(
    no_sandbox, returns, answer, verdict
):
    found = grade(None, answer, returns)
    assert (found.verdict, found.solved) == (verdict, None)


def test_bad_answers_get_named_verdicts_and_the_rest_are_graded(tmp_path):
    truth = returning("1234.5")
    (tmp_path / "truth.py").write_text(truth)
    problem = Problem(problem_id="a", challenge="a", template=template(), reference=truth)
    broken = problem.model_copy(update={"reference": returning("1 / 0")})
    answers = {
        "def answer():\n    while True: print('x' * 9999)": "output",
        "def answer():\n    return [b'x' * 2**24 for _ in range(999)]": "memory",
        "import os\ndef answer():\n    os._exit(1)": "crash",
        "import sys\ndef answer():\n    sys.exit()": "protocol",
        returning(f"open({str(tmp_path / 'truth.py')!r}).read()"): "error",
        "def answer(x):\n    return 1234.5": "template",
        "def answer(:": "template",
        template(): "template",
        "I could not solve it.": "missing",
        None: "missing",
        f"```python\n{truth}\n```": "correct",
    }
    pairs = [(broken, truth), *((problem, answer) for answer in answers)]
    first, *grades = grade_answers(pairs, memory_mb=100)
    assert [found.verdict for found in grades] == list(answers.values())
    assert [found.solved for found in grades] == [False] * 10 + [True]
    assert (first.solved, "ZeroDivisionError" in first.detail) == (None, True)
    loop = "import time\ndef answer():\n    while True: time.sleep(1)"
    assert grade_answers([(problem, loop)], seconds=0.3)[0].verdict == "timeout"


def test_an_expression_crosses_the_sandbox():
    assert grade("p * (q + 1)", "p * q + p", "sympy.Expr").solved


@pytest.mark.parametrize(
    "reply",
    [
        "CODE",
        "So:\r\n```Python\r\nCODE\r\n```\r\nDone.",
        "```python\ndef answer():\n    return 0\n```\nNo, rather:\n```\nCODE\n```\n```\n1\n```",
        "Here it is: ```python\nCODE```",
        "~~~py\nCODE",
    ],
)
def test_the_code_is_found_in_a_reply(reply):
    assert code_in(reply.replace("CODE", returning(1))) == returning(1)


@pytest.mark.parametrize("truth", ["(1.0, None)", "[[float('nan')]]"])
def test_a_truth_that_no_answer_could_match_grades_none(no_sandbox, truth):
    assert grade(truth, truth, "anything").solved is None
