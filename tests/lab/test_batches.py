"""Batches under their rules, against brute force and published designs."""

from collections import Counter
from itertools import combinations, combinations_with_replacement, product

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

import boxlab
from boxlab.design.eig.linearised import Linearised
from boxlab.design.eig.precision import Evaluation, InformationGain
from boxlab.design.inquiry import Inquiry
from boxlab.design.planning import Planner
from boxlab.design.rules import Rules, Window
from boxlab.errors import InputError
from boxlab.model.spaces import DeclaredSpace

GRID = [{"x": x} for x in (-1.0, -0.6, -0.1, 0.3, 0.7, 1.0)]


def parabola(x):
    return np.stack([np.ones_like(x[..., 0]), x[..., 0], x[..., 0] ** 2], axis=-1)


class Regression(Inquiry):
    """Standard normal coefficients and noise of sd 0.3, in closed form: nothing is compiled."""

    seed, rows, measured, posterior, record, anew = 0, 0, (), None, None, None
    cost = 1  # it is its own program

    def __init__(self, is_smooth=True, design=None, features=parabola, constraint=None):
        self.space = DeclaredSpace(design or {"x": (-1, 1)}, constraint)
        self.is_smooth, self.features, self.looks = is_smooth, features, 0
        self.dim = features(np.ones(self.space.dim)).size

    def exact(self, plan):
        rows = self.features(self.each_alone(plan)[1]) / 0.3
        return np.linalg.slogdet(np.eye(self.dim) + rows.T @ rows)[1] / 2

    def score(self, designs, rough, given=()):
        return np.array([[self.exact([*given, d]) - self.exact(given), 0, 0.01] for d in designs])

    def gain(self, designs, tolerance, watch=None):
        return InformationGain(*self.score(designs, False).T[:2])

    def evaluate(self, plan, tolerance):
        self.looks += 1
        return Evaluation(self.exact(plan), 0.0)

    def each_alone(self, designs):
        return self, np.reshape(list(map(self.space.inputs, designs)), (-1, self.space.dim))

    def linearised(self, draws=1):
        return Known(np.zeros((1, self.dim)), np.eye(self.dim), {}) if self.is_smooth else None


class Known(Linearised):
    def information(self, program, inputs):
        rows = program.features(inputs) / 0.3
        return (rows[:, :, None] * rows[:, None])[:, None]

    def gradient(self, program, inputs, sensitivities):
        moved = (self.information(program, inputs + 1e-20j * e) for e in np.eye(inputs.shape[1]))
        return np.transpose([np.sum(m.imag * sensitivities, axis=(1, 2, 3)) / 1e-20 for m in moved])


def batch(inquiry, size, candidates=None, cost=lambda _: None, **rules):
    return Planner(inquiry, cost, candidates, rules=Rules(**rules)).batch(size)


def values(plan, name="x"):
    return np.array([run[name] for run in plan])


def price(design):
    return 1 + 3 * (design["x"] + 1)


both = pytest.mark.parametrize("is_smooth", [True, False], ids=["linearised", "by EIG"])

LAWS = {
    "free": (7, {}, lambda x: True),
    "replicates": (8, {"replicates": 2}, lambda x: all(n % 2 == 0 for n in Counter(x).values())),
    "groups": (8, {"groups": 2}, lambda x: all(n % 4 == 0 for n in Counter(x).values())),
    "no repeats": (5, {"repeats": False}, lambda x: len(set(x)) == 5),
    "spacing": (5, {"spacing": {"x": 0.35}}, lambda x: np.diff(x).min() >= 0.35),
    "windows": (
        6,
        {"windows": [Window("x", 0.2, 0.8, 3), Window("x", -1, -0.9, 0)]},
        lambda x: np.sum((x >= 0.2) & (x <= 0.8)) == 3 and x.min() > -1,
    ),
}


@both
@pytest.mark.parametrize("name", LAWS)
def test_the_batch_is_the_best_that_obeys_a_rule(name, is_smooth):
    (size, rules, obeys), inquiry = LAWS[name], Regression(is_smooth)
    plans = [p for p in combinations_with_replacement(GRID, size) if obeys(values(p))]
    found = batch(inquiry, size, GRID, **rules)
    assert tuple(found) in plans
    assert inquiry.exact(found) == pytest.approx(max(map(inquiry.exact, plans)), abs=0.005)


@both
@pytest.mark.parametrize(("size", "budget"), [(8, 9.0), (8, 20.0), (4, 14.0), (3, 100.0)])
def test_a_budget_buys_nearly_the_best_runs(size, budget, is_smooth):
    inquiry = Regression(is_smooth)
    plans = (p for n in range(size) for p in combinations_with_replacement(GRID, n + 1))
    best = max(inquiry.exact(p) for p in plans if sum(map(price, p)) <= budget)
    found = batch(inquiry, size, GRID, price, budget=budget)
    assert len(found) <= size
    assert sum(map(price, found)) <= budget
    assert inquiry.exact(found) >= best * (0.999 if is_smooth else 0.97)


def test_real_settings_spend_a_budget_to_the_end():
    inquiry = Regression()
    found = batch(inquiry, 384, cost=price, budget=300.0)
    assert 299 < round(sum(map(price, found)), 9) <= 300  # a sum of short decimals
    grid = [{"x": x} for x in np.linspace(-1, 1, 9).tolist()]
    rivals = (
        [d for d in three for _ in range(int(100 / price(d)))] for three in combinations(grid, 3)
    )
    assert inquiry.exact(found) >= max(map(inquiry.exact, rivals))


def test_groups_shrink_to_a_budget():
    found = batch(Regression(), 384, cost=price, budget=120.0, groups=3)
    assert len(set(Counter(values(found)).values())) == 1
    assert len(set(values(found))) == 3
    assert 108 < sum(map(price, found)) <= 120


@both
def test_costs_without_a_budget_favour_the_cheap_of_two_equals(is_smooth):
    inquiry = Regression(is_smooth, features=lambda x: x)
    assert set(values(batch(inquiry, 6, GRID, price))) == {-1}


def test_a_parabola_gets_thirds_at_any_size_and_is_checked_once():
    inquiry = Regression()
    planner = Planner(inquiry, lambda _: None)
    for size in (96, 384, 3840):
        assert Counter(values(planner.batch(size))) == dict.fromkeys([-1, 0, 1], size // 3)
    assert inquiry.looks == 2


@pytest.mark.parametrize("rules", [{}, {"repeats": False}, {"replicates": 4}])
def test_a_large_batch_without_a_stand_in_takes_few_estimates(rules):
    inquiry = Regression(is_smooth=False)
    found = batch(inquiry, 96, **rules)
    assert inquiry.exact(found) > inquiry.exact([{"x": x} for x in (-1, 0, 1)] * 32) - 0.2
    assert inquiry.looks < 250
    assert len(found) == 96
    assert rules.get("repeats", True) or len(set(values(found))) == 96


def test_spaced_runs_slide_together():
    inquiry = Regression()
    found = values(batch(inquiry, 9, spacing={"x": 0.07}))
    assert found == pytest.approx([-1, -0.93, -0.86, -0.07, 0, 0.07, 0.86, 0.93, 1], abs=0.002)
    assert np.diff(found).min() > 0.07 - 1e-9


@both
def test_a_spacing_that_only_just_fits_is_met(is_smooth):
    rules = {"spacing": {"x": 0.25}, "windows": [Window("x", -0.3, 0.3, 3)]}
    assert values(batch(Regression(is_smooth), 9, **rules)) == pytest.approx(np.linspace(-1, 1, 9))


def test_no_repeats_stay_near_the_best_settings():
    found = values(batch(Regression(), 48, repeats=False))
    assert len(set(found)) == 48
    assert np.abs(found - np.repeat([-1, 0, 1], 16)).max() < 0.03


def test_a_mixture_gets_the_simplex_lattice():
    """Kiefer's design for Scheffé's quadratic: the corners and the middles of the edges."""

    def features(x):
        return 30 * np.concatenate([x, x * np.roll(x, 1, axis=-1)], axis=-1)

    design = dict.fromkeys("abc", (0, 1))
    found = batch(Regression(True, design, features, lambda a, b, c: a + b + c == 1), 12)
    lattice = [p for p in product([0, 0.5, 1], repeat=3) if sum(p) == 1]
    assert Counter(tuple(run.values()) for run in found) == dict.fromkeys(lattice, 2)


def test_labels_and_whole_numbers_get_the_factorial():
    def features(x):
        lot, n, t = np.moveaxis(x, -1, 0)
        return 10 * np.stack([1 + 0 * n, lot, n, t, lot * n, lot * t, n * t, lot * n * t], axis=-1)

    design = {"lot": ["a", "b"], "n": range(1, 9), "t": (0, 2)}
    found = batch(Regression(True, design, features), 8)
    assert [tuple(run.values()) for run in found] == list(product("ab", [1, 8], [0, 2]))


def test_the_eig_overrules_a_stand_in_that_misleads():
    class Aliased(Regression):
        def exact(self, plan):
            return super().exact([run for run in plan if abs(run["x"]) < 0.9])

    inquiry = Aliased()
    best = max(map(inquiry.exact, combinations_with_replacement(GRID, 6)))
    assert inquiry.exact(batch(inquiry, 6, GRID)) == pytest.approx(best, abs=0.005)


@pytest.mark.parametrize(
    ("size", "rules", "message"),
    [
        (7, {"repeats": False}, "needs 7 distinct settings, but there are only 6"),
        (6, {"spacing": {"x": 0.5}}, "holds at most 5 settings, not 6"),
        (5, {"spacing": {"x": 0.5}}, "no 5 allowed values of 'x' are that far apart"),
        (4, {"windows": [Window("x", -1, 0, 3), Window("x", 0, 1, 2)]}, "ask for 5 runs"),
        (4, {"windows": [Window("x", 2, 3, 1)]}, "lies outside the designs"),
        (4, {"windows": [Window("x", 0.4, 0.6, 1)]}, "No allowed setting lies in the window"),
        (4, {"windows": [Window("x", -1, 1, 3)]}, "all others must fit outside"),
        (4, {"windows": [Window("x", 0, 1, 1)], "replicates": 2}, "gets a multiple of 2"),
        (4, {"windows": [Window("y", 0, 1, 1)]}, "Unknown design variable 'y'"),
        (4, {"budget": 5.0}, "A budget needs costs"),
        (4, {"budget": 0.5, "cost": price}, "the cheapest run costs 1"),
        (4, {"budget": 9, "cost": price, "windows": [Window("x", 0, 1, 2)]}, "other rules ask"),
        (7, {"replicates": 2}, "no multiple of 2 replicates"),
        (7, {"groups": 2}, "cannot be dealt evenly to 2 groups"),
        (4, {"subjects": 2}, "Only a model with `per_group`"),
        (4, {"per_subject": ["x"]}, "need a number of subjects"),
        (4, {"replicates": 0}, "at least 1"),
        (4, {"spacing": {"x": -1}}, "gaps above 0"),
    ],
)
def test_rules_that_cannot_be_met_name_the_cause(size, rules, message):
    with pytest.raises(InputError, match=message):
        batch(Regression(), size, GRID, **rules)


def test_a_plate_comes_with_its_gain_cost_and_precision(line):
    designs = [{"x": x} for x in (-1, 0.5, 2)]
    found = boxlab.Lab(line).advise(96, candidates=designs, costs=[2, 2, 2], replicates=4).batch
    assert Counter(values(found.designs)) == {-1: 48, 2: 48}
    rows = np.c_[np.ones(96), values(found.designs)]
    precision = np.eye(2) + rows.T @ rows / 0.25
    assert found.eig == pytest.approx(np.linalg.slogdet(precision)[1] / 2, abs=0.03)
    assert found.sd["b"] == pytest.approx(np.linalg.inv(precision)[1, 1] ** 0.5, rel=0.03)
    assert found.cost == 192


@pytest.mark.slow
def test_tight_priors_give_the_four_locally_d_optimal_designs():
    """Each curve has its own latents, so that one model and one batch hold all four."""
    ends = np.array([150, 150, 20, 48])
    support = [(18.75, 150), (0, 18.75, 150), (1.229, 6.858), (0.229, 1.389, 18.417)]

    def model(curve, share):
        spread = 0.005 * sample("z", dist.Normal().expand([10]).to_event(1))
        v, k, e0, e, half, a, b, c, d, f = jnp.exp(spread) * np.array(
            [1, 25, 1, 1, 25, 0.7, 0.2, 0.05884, 4.298, 1]
        )
        x = share * ends
        levels = [
            v * x[0] / (k + x[0]),
            e0 + e * x[1] / (half + x[1]),
            a / (a - b) * (jnp.exp(-b * x[2]) - jnp.exp(-a * x[2])),
            f * (jnp.exp(-c * x[3]) - jnp.exp(-d * x[3])),
        ]
        sample("y", dist.Normal(jnp.stack(levels) @ (curve == np.arange(4)), 1e-5))

    plan = boxlab.Lab(boxlab.Model(model, design={"curve": range(4), "share": (0, 1)})).ask(20)
    assert list(values(plan, "curve")) == [i for i, own in enumerate(support) for _ in own * 2]
    found = values(plan, "share") * ends[values(plan, "curve")]
    assert found == pytest.approx(np.repeat(np.concatenate(support), 2), rel=0.02, abs=0.01)


@pytest.mark.slow
def test_subjects_get_the_best_schedules_and_doses():
    def model(dose, time):
        a, b, c = sample("beta", dist.Normal().expand([3]).to_event(1))
        own = sample("own", dist.Normal())
        sample("y", dist.Normal(a + own + b * time + c * dose * time**2, 0.3))

    def exact(schedules):
        precision = np.eye(3)
        for dose, times in schedules:
            rows = parabola(np.array(times)[:, None]) * [1, 1, dose]
            precision += rows.T @ np.linalg.solve(1 + 0.09 * np.eye(len(times)), rows)
        return np.linalg.slogdet(precision)[1] / 2

    design = {"dose": (0, 1), "time": (0, 2)}
    names = {"per_group": {"subject": ["own"]}, "cost": lambda dose, time: 1.0}
    lab = boxlab.Lab(boxlab.Model(model, design=design, **names))
    rules = {"subjects": 12, "per_subject": "dose", "spacing": {"time": 0.5}}
    options = [(dose, t) for dose in (0, 1) for t in combinations([0, 0.5, 1, 1.5, 2], 2)]
    for groups in (2, None):
        # A budget of two samples each has the same effect as asking for two.
        plan = lab.ask(24, groups=2, **rules) if groups else lab.ask(48, budget=24, **rules)
        assert list(values(plan, "subject")) == [f"new {i // 2 + 1}" for i in range(24)]
        doses, times = (values(plan, name).reshape(12, 2) for name in design)
        assert (doses[:, 0] == doses[:, 1]).all()
        assert np.diff(times).min() >= 0.5
        schedules = list(zip(doses[:, 0], map(tuple, times), strict=True))
        assert not groups or set(Counter(schedules).values()) == {6}
        assert exact(schedules) > max(exact(two * 6) for two in combinations(options, 2)) - 0.005
