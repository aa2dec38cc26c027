"""The EIG about predictions from draws alone, against closed forms and quadrature."""

import numpy as np
import pytest
from linear_draws import COVARIANCE, INPUTS, ROWS, Linear, Logistic
from scipy import special, stats

import boxlab
from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Proposal
from boxlab.design.eig.fitted import Effort, estimates_for
from boxlab.discovery.fitted import FittedProgram
from boxlab.discovery.folder import Stored
from boxlab.errors import InputError


def lab_of(models, targets, outcomes=1):
    columns = tuple(Column(f"y{place}") for place in range(outcomes))
    for model in models:
        model.data = Dataset(INPUTS, columns, ROWS, np.zeros((9, outcomes)))
    stored = Stored(models, {}, {"x": (-2, 5), "lot": ["a", "b", "c"]})
    return boxlab.Lab(stored, predict_at=at(targets))


def at(values):
    return [{"x": x, "lot": "a"} for x in values]


def exact(plan, targets, covariance=COVARIANCE, outcomes=1):
    """Of a line with unit noise. Several outcomes are replicates."""
    rows, wanted = (np.c_[np.ones(len(each)), each] for each in (plan, targets))
    after = np.linalg.inv(np.linalg.inv(covariance) + outcomes * rows.T @ rows)
    variances = [1 + outcomes * np.sum(wanted @ c * wanted, axis=1) for c in (covariance, after)]
    return np.mean(np.log(variances[0] / variances[1])) / 2


def assert_close(gain, right, share):
    assert (np.abs(gain.value - right) < 2.5 * gain.stderr + 1e-4).all()
    assert (gain.stderr < share * np.max(right)).all()
    assert np.isnan(gain.bounds).all()


@pytest.mark.parametrize("targets", [[0], [-2, 5], [20]])
def test_a_line_gives_the_closed_form(targets):
    values = [-2, 0, 1, 5, 12]
    gain = lab_of([Linear()], targets).eig(at(values))
    assert_close(gain, [exact([x], targets) for x in values], 0.12)


def test_two_outcomes_of_one_program_count_together():
    gain = lab_of([Linear(outcomes=2)], [4], 2).eig(at([-2, 5]))
    assert_close(gain, [exact([x], [4], outcomes=2) for x in (-2, 5)], 0.15)


def test_a_sharp_outcome_that_is_beside_the_point_tells_nothing():
    covariance = np.diag([25.0, 25.0])  # the outcomes at -1 and 1 are independent
    model = Linear(covariance)
    lab = lab_of([model], [1])
    assert lab.eig(at([-1])).value == pytest.approx([0], abs=0.02)
    rough = estimates_for(model, np.array([[1.0, 0]]), 0, Effort()).at(np.array([[-1.0, 0]]), True)
    assert rough[0, 0] < 0.06


def test_two_models_give_the_quadrature():
    def line(slope, weight):
        model = Linear()
        model.draws, model.weight = np.tile([0.0, slope], (2000, 1)), weight
        return model

    def information(x, target):
        grid = np.linspace(-14, 14, 561)
        ours, theirs = (stats.norm.pdf(grid, [[-0.5 * v], [v]]) * 0.05 for v in (x, target))
        joint = (ours.T * [0.7, 0.3]) @ theirs
        return special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()

    gain = lab_of([line(-0.5, 0.7), line(1, 0.3)], [1, 3]).eig(at([0, 1, 5]))
    right = [(information(x, 1) + information(x, 3)) / 2 for x in (0, 1, 5)]
    assert gain.value == pytest.approx(right, rel=0.03, abs=1e-4)


def test_yes_or_no_outcomes_are_summed():
    model = Logistic(COVARIANCE * 16)
    chances = special.expit(model.means(np.array([[-2.0], [5]]), np.arange(2000))[..., 0] - 4)
    ours, theirs = (np.array([p, 1 - p]) for p in chances.T)
    joint = ours @ theirs.T / 2000
    right = special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()
    assert lab_of([model], [5]).eig(at([-2])).value == pytest.approx([right], abs=3e-4)


@pytest.mark.parametrize("plan", [[0, 5], [-2, 5] * 10])
def test_a_plan_gives_the_closed_form(plan):
    found = lab_of([Linear()], [-2, 3])._inquiry.evaluate(at(plan), None)
    assert found.bounds is None
    assert found.eig == pytest.approx(exact(plan, [-2, 3]), abs=2 * found.stderr)
    assert found.stderr < 0.1 * found.eig


def test_what_the_draws_cannot_resolve_gets_bounds():
    low, high = lab_of([Linear()], [1e3]).eig(at([1e3])).bounds_of(0)
    assert 2 < low < exact([1e3], [1e3]) < high < 6


def test_the_advice_and_the_batch_serve_the_predictions():
    assert lab_of([Linear()], [-2]).ask()["x"] == -2  # about the parameters, it is 5
    lab = lab_of([Linear()], [-2, 5])
    batch = lab.advise(4, candidates=at([-2, 0, 1, 2, 5])).batch
    assert sorted(design["x"] for design in batch.designs) == [-2, -2, 5, 5]
    assert lab.background().aim == "the predictions"


def test_outcomes_with_searches_of_their_own_add_their_gains():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 12)[:, None]
    y = np.hstack([3 * x, -5 * x]) + rng.normal(0, 0.3, (12, 2))
    data = Dataset((Column("x", "real", 0, 1),), (Column("y"), Column("z")), x, y)
    models = Apprentice().update((), data, 0, rough=True)

    def gain(place=None):
        own = models
        if place is not None:
            own = [
                FittedProgram([m.fits[place]], Proposal("", m.summary), data.alone(place), ())
                for m in models
            ]
            for part, whole in zip(own, models, strict=True):
                part.weight = whole.weight
        return boxlab.Lab(Stored(own, {}, {"x": (0, 1)}), predict_at=[1]).eig([0.9])

    both, *each = gain(), gain(0), gain(1)
    assert both.value > 5 * both.stderr
    assert both.value == pytest.approx(each[0].value + each[1].value, abs=3 * both.stderr[0])


def test_predictions_that_cannot_be_made_are_refused():
    with pytest.raises(InputError, match="no more than 50"):
        lab_of([Linear()], range(51))
    with pytest.raises(InputError, match=r"undefined .* at design 2"):
        lab_of([Overflowing()], [1, 99]).eig(at([1]))


class Overflowing(Linear):
    def means(self, x, draws):
        return np.where(x[:, :1] > 50, np.nan, super().means(x, draws))
