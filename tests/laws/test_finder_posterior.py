"""The posterior over formulas, against differences, quadrature and the formulas that it writes."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import trapezoid
from scipy.special import entr, logsumexp

from boxlab.agents.laws.finder.effort import Effort
from boxlab.agents.laws.finder.lab import values
from boxlab.agents.laws.finder.posterior import kernels as k
from boxlab.agents.laws.finder.posterior.average import Formulas
from boxlab.agents.laws.finder.posterior.bases import Bases
from boxlab.agents.laws.finder.posterior.fits import Table
from boxlab.agents.laws.finder.posterior.search import Search
from boxlab.agents.laws.finder.posterior.trees import Tree
from boxlab.agents.laws.finder.posterior.writing import formula_of
from boxlab.formulas import parse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NOISE = 0.01


def table_of(law, x, seed=0):
    errors = NOISE * np.random.default_rng(seed).standard_normal(len(x))
    return Table(Bases(x), x, values(parse(law), x) * np.exp(errors), NOISE)


def with_function(table, kind, power, sign=1):
    """c x f(w x)**power."""
    tree, inner = Tree.constant(len(table.bases)), np.eye(len(table.bases))[1]
    tree.weights[0, 1] = power < 0
    return tree.with_factor(0, kind, power).with_term(1, inner, sign, table.bases.is_rate)


@pytest.mark.parametrize("kind", range(len(k.KINDS)), ids=list(k.KINDS))
def test_each_kind_has_its_formula_and_its_slopes(kind):
    x = np.geomspace(0.5, 1, 6)[:, None]
    table = table_of("x0", x)
    tree = with_function(table, k.SUM, 0.7).with_factor(2, kind, 2)
    tree = tree.with_term(3, np.eye(len(table.bases))[1], 1, table.bases.is_rate)
    tree.weights[4, 0] = -1
    u = x / np.exp(table.bases.centre[1])
    inner = values(parse(list(k.KINDS)[kind]), u / np.e)
    before = table.state(tree)
    assert before[k.LOGS, 0] == pytest.approx(0.7 * np.log1p(u[:, 0] * inner**2))
    for row in range(5):
        nudged = tree.copy()
        nudged.weights[row, 0] += 1e-7
        rise = table.state(nudged)[k.LOGS, 0] - before[k.LOGS, 0]
        assert before[k.SLOPES, row] == pytest.approx(rise / 1e-7, abs=1e-5)


def test_the_evidence_matches_quadrature():
    x = np.geomspace(0.1, 30, 12)[:, None]
    table = table_of("5*x0/(3 + x0)", x)
    fit = table.fit(with_function(table, k.SUM, -1), Effort(9), 100)
    outer, inner = (fit.tree.weights[row, 0] + np.linspace(-0.1, 0.1, 401) for row in (0, 2))
    u = x[:, 0] / np.exp(table.bases.centre[1])
    means = outer[:, None, None] + np.log(u / (1 + np.exp(inner)[:, None] * u))
    terms = stats.norm.logpdf(table.y[0], means, NOISE).sum(axis=2)
    terms += stats.t.logpdf(outer, 3, scale=1e3)[:, None] + stats.t.logpdf(inner, 3, scale=3)
    exact = logsumexp(terms) + 2 * np.log(0.2 / 400)
    assert fit.score + fit.cost - len(x) / 2 * np.log(2 * np.pi) == pytest.approx(exact, abs=0.02)


def test_the_gain_about_form_and_constants_matches_quadrature():
    table = table_of("5*x0/(3 + x0)", np.geomspace(0.05, 0.8, 8)[:, None])
    trees = with_function(table, k.SUM, -1), with_function(table, k.RISE, 1, -1)
    fits = [table.fit(tree, Effort(9), 100) for tree in trees]
    formulas, x = Formulas(fits, table), np.array([[0.2], [2], [30]])
    assert formulas.weights.min() > 0.02
    means, variances = formulas.predictions(x)
    y = np.linspace(-3, 3, 60001)[:, None, None]
    density = formulas.weights @ stats.norm.pdf(y, means, np.sqrt(variances + NOISE**2))
    exact = trapezoid(entr(density), y[:, 0], axis=0) - stats.norm.entropy(scale=NOISE)
    assert exact[0] < 0.2 < 2 < exact[2]
    assert formulas.gains(x, np.random.default_rng(0)) == pytest.approx(exact, abs=0.08)


@pytest.mark.parametrize(
    ("law", "low", "high"),
    [
        ("x0*exp(-x1/3)/(1 + x0*x1)", [0.1, 0.1], [10, 10]),
        ("x0*(x1 - 1)/(2 + x0**2)", [-3, -2], [3, 4]),
        ("exp(-5000/x0)*sin(pi*x1/180)", [280, 5], [340, 170]),
        ("x0**2/(1 - x0*x1)", [-9, 1], [-1, 4]),
    ],
)
def test_a_written_formula_is_the_tree_that_was_scored(law, low, high):
    rng = np.random.default_rng(0)
    table, whole = table_of(law, rng.uniform(low, high, (30, 2))), Effort(1e4)
    with whole.running():  # so much that only counted work ends the search, and never the clock
        (search := Search(table, rng, effort := whole.part(6e-5))).run(effort, 1000)
    assert table.is_met_by(search.best)
    for fit in search.distinct(40):
        state = table.state(table.purified(fit, effort).tree)
        written = values(formula_of(fit, table), table.x)
        assert np.sign(written) == pytest.approx(state[k.SIGNS, 0])
        assert np.log(np.abs(written)) == pytest.approx(state[k.LOGS, 0], abs=fit.scale / 2)
