"""The scores of `discover`, against closed forms."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from known_models import Line, Slope, Sloping
from scipy import stats

from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Modeller, Validation, no_progress
from boxlab.discovery.lineup import Entrant
from boxlab.discovery.results import fit_and_score
from boxlab.discovery.scoring import coverage, covered, log_scores, predictive_mean
from boxlab.errors import Unsupported

ROWS = 20_000


def table(y, outcome=None, censored=None):
    y, outcomes = np.reshape(y, (-1, 1)).astype(float), (outcome or Column("y"),)
    sides = None if censored is None else np.reshape(censored, (-1, 1)).astype(float)
    return Dataset((Column("x"),), outcomes, np.zeros_like(y), y, censored=sides)


def line(rows, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, (rows, 1))
    return Dataset((Column("x"),), (Column("y"),), x, rng.normal(2 * x, noise))


def found_by(*modellers, training, test=None):
    known = {each.__name__: each for each in modellers}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boxlab.discovery.lineup.MODELLERS", SimpleNamespace(load=known.get))
        entrants = {name: Entrant(name) for name in known}
    return fit_and_score(entrants, training, test)


@pytest.mark.parametrize("draws", [20, 200])
@pytest.mark.parametrize(
    ("outcome", "truth"),
    [
        (Column("y"), stats.lognorm(1)),
        (Column("y", "count"), stats.poisson(0.7)),
        (Column("y", "binary"), stats.bernoulli(0.03)),
        (Column("y", "category", levels=tuple("abcd")), stats.binom(3, 0.3)),
    ],
)
def test_a_right_model_covers_90_percent_of_any_outcome(outcome, truth, draws):
    values = truth.rvs((draws + 1, ROWS, 1), random_state=0).astype(float)
    assert covered(values[1:], table(values[0], outcome)).mean() == pytest.approx(0.9, abs=0.006)


@pytest.mark.parametrize("side", [1, -1])
def test_censored_rows_count_by_their_chance_of_being_covered(side):
    rng = np.random.default_rng(0)
    values, limits = rng.normal(size=(101, ROWS, 1)), rng.normal(0, 2, (ROWS, 1))
    beyond = side * (values[0] - limits) > 0
    data = table(np.where(beyond, limits, values[0]), censored=side * beyond)
    assert covered(values[1:], data).mean() == pytest.approx(0.9, abs=0.006)


def test_a_band_that_is_too_narrow_covers_what_it_should():
    data = line(ROWS, noise=2)
    share = 2 * stats.norm.cdf(stats.norm.ppf(0.95) / 2) - 1
    assert coverage(Slope(data), data).mean() == pytest.approx(share, abs=0.012)


def test_a_categorys_band_holds_its_likeliest_labels():
    draws = np.repeat([0.0, 1, 2], [950, 20, 29])[:, None, None] + np.zeros((2, 1))
    data = table([0, 1], Column("y", "category", levels=tuple("abc")))
    assert covered(draws, data)[:, 0] == pytest.approx([900 / 951, 0])


def test_wild_draws_leave_the_mean_but_skew_and_rare_events_stay():
    skewed = stats.lognorm(1).ppf((np.arange(4000) + 0.5) / 4000)
    rare, wild = 50.0 * (np.arange(4000) < 8), np.r_[skewed[:-3], 1e9, 1e300, np.inf]
    means, _ = predictive_mean(np.column_stack([skewed, rare, wild]), 50.0)
    assert means == pytest.approx([skewed.mean(), 0.1, skewed[:-3].mean()])


def test_few_draws_on_many_rows_do_not_inflate_the_rmse():
    data = line(50_000)
    found = found_by(Sloping, training=data, test=data)
    errors, exact = found.models[0].errors, np.sqrt(np.mean((data.y - 2 * data.x) ** 2))
    assert errors.test_rmse == pytest.approx(exact, rel=0.002)  # uncorrected, 0.6% more
    assert errors.train_rmse == pytest.approx(exact, rel=0.02)
    assert found.remarks[0] == "Scores use 10,000 of the training rows, picked at random."
    assert found.remarks[-1] == "Each held-out row's mean and band come from 80 draws."


def test_censored_rows_are_scored_by_their_tails_and_are_in_no_rmse():
    data = table([0.5, -0.5, 0.5, 3, -2], censored=[0, 0, 0, 1, -1])
    terms = [*stats.norm.logpdf([0.5] * 3), stats.norm.logsf(3), stats.norm.logcdf(-2)]
    assert log_scores(Slope(data), data) == pytest.approx(terms)
    found = found_by(Sloping, Plain, training=data, test=data)
    errors = found.models[0].errors
    assert (errors.test_nlpd, errors.test_rmse) == pytest.approx((-np.mean(terms), 0.5))
    assert "cannot fit censored values" in found.failures["Plain"]


class Plain(Modeller):
    def fit(self, data, seed, progress=no_progress):
        assert np.isfinite(data.x).all()
        return [Slope(data)]


def test_a_modeller_that_takes_no_gaps_is_fitted_and_scored_on_the_complete_rows():
    data = line(30)
    data.x[:20] = np.nan
    found = found_by(Plain, Sloping, training=data, test=data)
    *whole, partial = found.models
    # Its elpd is higher only because it sums fewer rows.
    assert partial.model.elpd_loo > whole[0].model.elpd_loo
    assert (partial.agent, partial.elpd_diff) == ("Plain", None)
    exact = np.sqrt(np.mean((data.y - 2 * data.x)[20:] ** 2))
    assert (partial.errors.train_rmse, partial.errors.test_rmse) == pytest.approx((exact, exact))
    assert [caution[:41] for caution in partial.cautions] == [
        "It was fitted to 10 of the 30 training ro",
        "It was scored on 10 of the 30 held-out ro",
    ]
    with pytest.raises(Unsupported, match="5 rows with no gap in an input, not 2"):
        found_by(Plain, training=data.rows(slice(22)))
    assert found_by(Plain, training=data, test=data.rows(slice(5))).errors.test_rmse is None


@pytest.mark.parametrize(
    ("noise", "rows", "said"),
    [
        (1, 200, []),
        (2, 200, ["worse than expected", "bands for 'y' hold only"]),
        (0.3, 200, ["better than expected"]),
        (1.08, 5000, []),  # sure, but too little to matter
        (1.4, 6, []),  # large, but it may be chance
    ],
)
def test_held_out_rows_contradict_only_surely_and_by_enough(noise, rows, said):
    class Sure(Sloping):
        validation = Validation(0.5 * math.log(2 * math.pi * math.e), 0.001, "theory")

    found = found_by(Sure, training=line(200), test=line(rows, noise, seed=1))
    assert len(found.contradictions) == len(said)
    assert all(part in sentence for part, sentence in zip(said, found.contradictions, strict=True))


def test_new_groups_are_named_as_a_cause_of_a_worse_score():
    def grouped(data, label):
        inputs = Column("who", "category", levels=("a",), role="group"), *data.inputs
        return replace(data, inputs=inputs, x=np.insert(data.x, 0, label, axis=1))

    found = found_by(Sloping, training=grouped(line(50), 0), test=grouped(line(90, 3), np.nan))
    assert found.contradictions[0].endswith("harder to predict, as in 90 rows here.")


def test_a_fold_gets_a_formula_that_has_seen_only_its_rows():
    fitted, given = [], []

    class Mean(Modeller):
        def fit(self, data, seed, progress=no_progress):
            fitted.append(len(data))
            return [Line("y", float(data.y.mean()))]

    class Folding(Modeller):
        def __init__(self, proposer="grammar"):
            self.proposer = proposer

        def fit(self, data, seed, progress=no_progress):
            given.extend(map(self.proposer["baseline"], [replace(data), data.rows(slice(5))]))
            unscored = Slope(data)
            unscored.elpd_loo = None
            return [unscored]

    found = found_by(Folding, Mean, training=table([8] * 5 + [2] * 5))
    assert (given, fitted) == (["y = 5.0", "y = 8.0"], [10, 5])
    assert [each.agent for each in found.models] == ["Folding", "Mean"]  # though its RMSE is worse
