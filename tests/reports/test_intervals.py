import numpy as np
import pytest
from scipy import stats

from boxlab.reports.runs.chapter import of_mean, of_means, of_share, sign_flip_p
from boxlab.reports.sheets import rounded


@pytest.mark.parametrize("size", [200, 400])
def test_many_seeds_give_scipys_percentile_interval(size):
    values = np.random.default_rng(0).exponential(size=size)
    theirs = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    found = of_mean(values)
    assert (found.mean, found.stderr) == pytest.approx((values.mean(), stats.sem(values)))
    assert (found.low, found.high) == pytest.approx(theirs, abs=0.2 * found.stderr)
    assert of_mean(values) == found


@pytest.mark.parametrize(
    ("size", "draw", "least"),
    [(5, "normal", 0.93), (20, "normal", 0.93), (5, "exponential", 0.85), (20, "exponential", 0.9)],
)
def test_an_interval_covers_the_true_mean(size, draw, least):
    samples = getattr(np.random.default_rng(1), draw)(1.0, size=(size, 1000))
    found = of_means(samples, is_signed=draw == "normal")
    covered = np.mean([one.low <= 1 <= one.high for one in found])
    print(f"{size} {draw} values: {covered:.1%}")
    assert least <= covered <= 0.97
    assert draw == "normal" or min(one.low for one in found) > 0


def test_few_seeds_or_equal_ones_give_no_interval():
    assert of_mean([3.0]) == (1, 3.0, None, None, None)
    assert of_mean([1.0, 2.0, 4.0, 9.0])[3:] == (None, None)
    assert of_mean([0.0] * 8) == (8, 0, 0, None, None)


@pytest.mark.parametrize(("solved", "size"), [(0, 30), (1, 3), (20, 97), (8, 8)])
def test_a_share_has_jeffreys_interval(solved, size):
    found = of_share([1.0] * solved + [0.0] * (size - solved))
    low, high = stats.beta(solved + 0.5, size - solved + 0.5).interval(0.95)
    expected = low if solved else 0, high if solved < size else 1
    assert (found.low, found.high) == pytest.approx(expected, abs=0.015)


def test_the_sign_flip_test_is_scipys_and_for_shares_mcnemars():
    gaps = np.random.default_rng(2).normal(0.5, size=9)
    exact = stats.permutation_test((gaps,), np.mean, permutation_type="samples").pvalue
    assert sign_flip_p(gaps) == pytest.approx(exact)
    sampled = sign_flip_p([1] * 21 + [-1] * 11 + [0] * 60)
    assert sampled == pytest.approx(stats.binomtest(21, 32).pvalue, abs=0.015)
    assert (sign_flip_p([0, 0]), sign_flip_p([1, 2, 3])) == (1, 0.25)


@pytest.mark.parametrize(
    ("value", "scale", "text"),
    [
        *((12.25, 1.24, "12.2"), (30.95, 20.3, "31"), (8712.0, 460.0, "8710"), (-0.001, 3, "0.0")),
        *((5.04e-5, 5e-7, "5.040e-05"), (3.2e9, 1e9, "3.2e+09"), (0.123456, None, "0.1235")),
        *((0.0, 0.0, "0"), (2.5, 0.0, "2.5")),
    ],
)
def test_a_mean_has_the_digits_that_its_error_supports(value, scale, text):
    assert rounded(value, scale) == text
