import io
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from linear_samples import line_sample, linear_sample
from scipy import stats

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset
from boxlab.criticism import charts
from boxlab.criticism.directions import Axis
from boxlab.criticism.planted import MODELS, make_case
from boxlab.criticism.plots import figure_of
from boxlab.criticism.predictive import PredictiveCritic, examine
from boxlab.criticism.priors import conflict_checks
from boxlab.criticism.regression import DrawRegression
from boxlab.criticism.residuals import Residuals, leave_out_weights
from boxlab.criticism.significance import upper_tail
from boxlab.errors import InputError


def criticise(sample, seed=0):
    return PredictiveCritic().criticise(sample, seed)


def names(sample):
    return [finding.name for finding in criticise(sample).findings]


def line(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    return x, 1 + 2 * x + rng.standard_normal(rows)


def first_check(sample, name):
    return next(check for check in examine(sample, 0).checks if check.name == name)


@pytest.mark.parametrize(("rows", "bend"), [(12, 1.0), (40, 0.5), (150, 0.2)])
def test_the_check_for_a_curve_is_the_f_test(rows, bend):
    x, y = line(rows)
    y += bend * x**2
    straight, curved = (np.polyfit(x, y, degree, full=True)[1][0] for degree in (1, 2))
    exact = stats.f.sf((straight - curved) / curved * (rows - 3), 1, rows - 3)
    found = first_check(line_sample(x, y, draws=1000), "residual_shape").p_value
    assert stats.norm.isf(found / 2) == pytest.approx(stats.norm.isf(exact / 2), abs=0.25)


def test_the_loo_pit_is_that_of_the_studentised_residuals():
    x, y = line(25)
    sample = line_sample(x, y, draws=8000)
    residuals = Residuals(Column("y"), y, sample.replicates[:, :, 0])
    found = residuals.left_out(leave_out_weights(sample.log_likelihood), np.random.default_rng(0))
    design = np.column_stack([np.ones(25), x])
    hat = design @ np.linalg.pinv(design)
    errors, free = y - hat @ y, 1 - np.diag(hat)
    studentised = errors / np.sqrt(free * (errors @ errors - errors**2 / free) / 22)
    np.testing.assert_allclose(found.below, stats.t.cdf(studentised, 22), atol=0.025)


def test_the_free_share_is_one_less_the_leverage():
    x, y = line(60)
    sample = line_sample(x, y, draws=8000)
    regression = DrawRegression(sample, np.random.default_rng(0))
    design = np.column_stack([np.ones(60), x])
    for weights in (x, x**2, np.sin(9 * x)):
        exact = 1 - weights @ design @ np.linalg.pinv(design) @ weights / (weights @ weights)
        found = regression.free_share(sample.replicates[:, :, 0] @ weights)
        assert found == pytest.approx(exact, abs=0.06)


def test_a_tail_is_extended_beyond_the_draws():
    reference = stats.expon.ppf((np.arange(1000) + 0.5) / 1000)
    assert upper_tail(1.0, reference) == pytest.approx(np.exp(-1), abs=0.002)
    assert np.log(upper_tail(10.0, reference)) == pytest.approx(-10, abs=0.2)


def test_p_values_are_uniform_where_plain_ones_crowd_the_middle():
    ours, plain = [], []
    for seed in range(60):
        x, y = line(30, seed)
        z = x + 0.5 * np.random.default_rng([seed, 1]).standard_normal(30) > 0
        design = np.column_stack([np.ones(30), x])
        sample = linear_sample(design, y, {"x": x, "z": 1.0 * z}, seed, 400)
        ours.append(first_check(sample, "groups").p_value)
        contrast = z - z.mean()
        plain.append(np.mean(sample.replicates[:, :, 0] @ contrast > y @ contrast))
    assert stats.kstest(ours, "uniform").pvalue > 0.05
    assert np.std(plain) < 0.8 * np.std(ours)


def test_fitted_groups_of_three_are_no_fault():
    rng = np.random.default_rng(1)
    group = np.arange(90) // 3
    y = rng.normal(0, 3, 30)[group] + rng.standard_normal(90)
    assert names(linear_sample(np.eye(30)[group], y, {Column("g", "count"): group})) == []


def test_numbered_groups_are_found_as_groups():
    rng = np.random.default_rng(1)
    group = rng.permutation(np.arange(160) % 40)
    y = rng.standard_normal(40)[group] + rng.standard_normal(160)
    sample = linear_sample(np.ones((160, 1)), y, {Column("rat", "count"): group})
    first = criticise(sample).findings[0]
    assert (first.name, first.inputs, first.outcome) == ("groups", ("rat",), "y")


@pytest.mark.parametrize("within_doses", [False, True])
def test_a_table_sorted_by_its_outcome_is_not_called_autocorrelated(within_doses):
    x, y = line(80)
    dose = np.round(2 * x) / 2
    y += 2 * (dose - x)
    order = np.lexsort((y, dose)) if within_doses else np.argsort(y)
    criticism = criticise(line_sample(dose[order], y[order]))
    assert not criticism.findings
    assert "sorted by the outcome" in " ".join(criticism.notes)


def test_a_rising_series_is_still_checked_for_autocorrelation():
    y = np.cumsum(np.random.default_rng(0).uniform(1, 2, 150))
    assert "autocorrelation" in names(line_sample(np.arange(150.0), y))


def test_one_gross_outlier_is_named_with_its_value():
    x, y = line(40)
    y[7] = 1234.5
    first = criticise(line_sample(x, y)).findings[0]
    assert first.name == "tails"
    assert "1234.5" in first.sentence


def test_each_outcome_is_checked_and_so_is_their_correlation():
    x, y = line(100)
    other = line(100, 1)[1] - 2 * line(100, 1)[0]

    def both(second):
        one, two = line_sample(x, y), line_sample(x, second, seed=1)
        outcomes = np.column_stack([y, second])
        return replace(
            one,
            data=replace(one.data, outcomes=(Column("y"), Column("v")), y=outcomes),
            replicates=np.concatenate([one.replicates, two.replicates], axis=2),
            log_likelihood=one.log_likelihood + two.log_likelihood,
            parameters=one.parameters | {f"v {k}": v for k, v in two.parameters.items()},
        )

    assert names(both(other)) == []
    assert names(both(other + y)) == ["outcome_correlation"]
    curved = criticise(both(other + 3 * x**2)).findings[0]
    assert (curved.name, curved.outcome) == ("residual_shape", "v")


@pytest.mark.parametrize(
    ("rows", "draws", "said"),
    [(4, 600, "under 5 rows"), (7, 600, "takes 10 rows"), (30, 50, "under 200 usable draws")],
)
def test_what_cannot_be_checked_is_said(rows, draws, said):
    criticism = criticise(line_sample(*line(rows), draws=draws))
    assert not criticism.findings
    assert said in " ".join(criticism.notes)


def test_a_binary_outcome_gets_only_the_checks_of_its_mean():
    criticism = criticise(make_case(0, model="bernoulli", rows=60).sample)
    assert {"tails", "dispersion", "zeros"}.isdisjoint(f.name for f in criticism.passed)
    assert "two values" in " ".join(criticism.notes)


def test_an_informative_prior_that_agrees_is_a_note():
    case = make_case(0, model="normal", rows=30)
    slope = float(case.sample.parameters["b"].mean())
    tight = replace(MODELS["normal"], slope_prior=(slope, 0.01))
    criticism = criticise(tight.fit(case.sample.data, np.random.default_rng(0)))
    assert not criticism.findings
    assert "'b' depends much on the priors" in " ".join(criticism.notes)


def test_a_value_at_the_cut_of_a_truncated_prior_is_judged_by_its_true_tail():
    sample = line_sample(*line(10))

    def p_values(mean, tail):
        prior = stats.truncnorm(-mean, 99, mean)
        pinned = {"rate": np.full(len(sample.replicates), prior.ppf(tail))}
        priors = ({"rate": prior.rvs(4000, random_state=seed)} for seed in range(20))
        samples = (replace(sample, parameters=pinned, prior=drawn) for drawn in priors)
        return [check.p_value for each in samples for check in conflict_checks(each)]

    assert min(p_values(2.0, 2e-5)) > 2 * 2e-5
    assert np.median(p_values(2.5, 3e-4)) > 2 * 3e-4


def test_units_and_missing_parameters_do_not_change_the_verdict():
    x, y = line(80)
    y += 2.5 * x**2
    usual = criticise(line_sample(x, y)).findings[0]
    scaled = line_sample(x, 1e-9 * y)
    scaled = replace(scaled, data=replace(scaled.data, x=1e9 + 1e6 * scaled.data.x))
    for sample in (scaled, replace(line_sample(x, y), parameters={}, log_prior=None)):
        first = criticise(sample).findings[0]
        assert (first.name, first.inputs) == (usual.name, usual.inputs)
        assert first.statistic == pytest.approx(usual.statistic, abs=0.03)


def test_bad_draws_are_left_out_and_bad_shapes_refused():
    sample = line_sample(*line(30))
    sample.replicates[:3, 0] = np.inf
    assert "Left out 3 draws" in criticise(sample).notes[0]
    with pytest.raises(InputError, match=r"log_likelihood is shaped \(30, 600\)"):
        criticise(replace(sample, log_likelihood=sample.log_likelihood.T))
    with pytest.raises(InputError, match="between 0 and 1"):
        PredictiveCritic(level=5)


def test_a_criticism_is_repeatable_strict_json_and_keeps_names_as_text():
    sample = make_case(0, "zeros", "poisson", rows=60).sample
    odd = [r"$\frac{$", "_w $x^$", "z", "$\\site$"]
    inputs = [replace(c, name=name) for c, name in zip(sample.data.inputs, odd, strict=True)]
    inputs[3] = replace(inputs[3], levels=tuple(f"$\\{level}$" for level in inputs[3].levels))
    outcomes = (replace(sample.data.outcomes[0], name="$\\y$"),)
    sample = replace(sample, data=replace(sample.data, inputs=tuple(inputs), outcomes=outcomes))
    criticism = criticise(sample)
    assert json.dumps(asdict(criticism), allow_nan=False) == json.dumps(asdict(criticise(sample)))
    figure = figure_of([*criticism.findings, *criticism.passed], len(criticism.findings))
    figure.set_layout_engine("none")
    figure.savefig(io.BytesIO(), dpi=20)
    assert "$\\site$" in [axes.get_xlabel() for axes in figure.axes]
    assert all(axes.has_data() for axes in figure.axes)


def test_outcomes_that_hardly_ever_vary_raise_no_alarm():
    """The table in which nothing happens is the likeliest, though its statistics are extreme."""
    rows, draws = 12, 1000
    for seed in range(8):
        rng = np.random.default_rng(seed)
        chances = rng.beta(0.3, 8, (rows, 1)) * rng.random((draws, rows, 2))
        replicates = 2.0 + 3 * (rng.random((2, draws, rows, 2)) < chances).sum(axis=0)
        outcomes = Column("first", "count"), Column("second", "count")
        data = Dataset((), outcomes, np.empty((rows, 0)), np.full((rows, 2), 2.0))
        terms = 2 * np.log1p(-chances).sum(axis=2)
        assert not criticise(PosteriorSample(data, replicates, terms)).findings


def test_rounding_does_not_break_a_tie():
    assert upper_tail(0.1 + 0.2, np.repeat([0.0, 0.3], [699, 300])) == pytest.approx(0.301)


def lines_of(chart):
    return [layer for layer in chart["layers"] if layer["kind"] == "line"]


def test_the_local_mean_goes_through_the_mean_of_each_of_a_few_levels():
    levels = [0.02, 0.06, 0.11, 1.1]
    x, y = np.repeat(levels, [4, 4, 4, 3]), np.random.default_rng(0).standard_normal(15)
    (drawn,) = lines_of(charts.along(Axis(Column("x"), x), y, "residual", 0.0))
    assert drawn["x"] == levels
    assert drawn["y"] == pytest.approx([y[x == level].mean() for level in levels])


@pytest.mark.parametrize("rows", [5, 15, 2000])
def test_local_means_span_a_skewed_input(rows):
    x, w = np.random.default_rng(0).lognormal(size=(2, rows))
    axis, other = Axis(Column("x"), x), Axis(Column("w"), w)
    (drawn,) = lines_of(charts.along(axis, w, "residual", 0.0))
    low, high = lines_of(charts.crossed(axis, other, w))
    for layer, own in (drawn, x), (low, x[w < np.median(w)]), (high, x[w >= np.median(w)]):
        assert [layer["x"][0], layer["x"][-1]] == pytest.approx([own.min(), own.max()])


def test_the_local_mean_follows_a_known_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2 * np.pi, 5000)
    (drawn,) = lines_of(charts.along(Axis(Column("x"), x), rng.normal(np.cos(x), 0.5), "y", 0.0))
    assert drawn["y"] == pytest.approx(np.cos(drawn["x"]), abs=0.1)
