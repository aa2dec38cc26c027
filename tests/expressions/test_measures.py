import numpy as np
import pytest

from boxlab.errors import InputError
from boxlab.formulas import fit_measures


def test_a_worked_example():
    fit = fit_measures([1, 2, 3, 6], [1, 4, 3, 5])
    assert (fit.mse, fit.nmse, fit.r2) == pytest.approx((5 / 4, 5 / 14, 9 / 14))
    assert (fit.kendall_tau, fit.mape) == pytest.approx((4 / 6, (1 + 1 / 6) / 4))
    assert (fit.points, fit.failures) == (4, 0)


@pytest.mark.parametrize("failure", [np.nan, np.inf, 1j])
def test_failing_at_a_point_is_charged(failure):
    fit = fit_measures([1, 2, 3, 6], [1, 2, 3, failure])
    assert (fit.failures, fit.mse, fit.kendall_tau) == (1, 25 / 4, 0)


def test_the_unit_does_not_matter():
    tiny = fit_measures(np.array([1, 2, 3, 6]) * 1e-200, np.array([1, 4, 3, 5]) * 1e-200)
    assert tiny.r2 == pytest.approx(9 / 14)


def test_what_is_undefined_is_none():
    flat = fit_measures([0, 0], [1, 1])
    assert (flat.r2, flat.kendall_tau, flat.mape, flat.mse) == (None, None, None, 1)
    assert fit_measures([1, 2], [np.nan] * 2).r2 is None
    assert fit_measures([], []).points == 0
    with pytest.raises(InputError, match="2 observations but 1"):
        fit_measures([1, 2], [1])
