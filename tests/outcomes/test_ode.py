import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.integrate import solve_ivp

import boxlab
from boxlab import InputError, solve_ode

DOSE_TIMES = np.array([24.0, 0.0, 12.0, 90.0])
TIMES = np.array([30.0, 0.5, 12.0, 12.0, 0.0, 48.0, 48.0])


def oral(rates, times, dose):
    ka, k = rates
    found = solve_ode(
        lambda t, y: [-ka * y[0], ka * y[0] - k * y[1]], [0, 0], times, doses=(DOSE_TIMES, dose)
    )
    return found[..., 1]


def bateman(rates, times, dose):
    (ka, k), since = rates, times[:, None] - DOSE_TIMES
    since = jnp.where(since >= 0, since, 0.0)
    return dose * ka / (ka - k) * (jnp.exp(-k * since) - jnp.exp(-ka * since)).sum(axis=1)


def test_repeated_doses_match_the_closed_form_in_any_unit_however_stiff():
    rates = np.array([[1.0, 0.1], [0.05, 0.3], [1e6, 0.1], [1.0, 0.1], [2.0, 3.0]])
    doses = np.array([70.0, 1e-12, 1.0, 0.0, 1.0])
    ours, exact = (jax.jit(jax.vmap(f, (0, None, 0)))(rates, TIMES, doses) for f in (oral, bateman))
    np.testing.assert_allclose(ours[:4], exact[:4], rtol=2e-6)
    np.testing.assert_allclose(ours[4], exact[4], rtol=2e-6, atol=1e-11)
    assert (ours >= 0).all()


@pytest.mark.slow
def test_derivatives_hold_in_both_modes_and_in_the_design():
    def criterion(curve, rates, times, dose):
        slopes = jax.jacfwd(curve)(rates, times, dose)
        return jnp.linalg.slogdet(slopes.T @ slopes)[1] + curve(rates, times, dose).sum()

    ours, exact = (
        jax.jit(jax.grad(criterion, (1, 2, 3)), static_argnums=0)(
            curve, np.array([1.0, 0.1]), TIMES, 70.0
        )
        for curve in (oral, bateman)
    )
    np.testing.assert_allclose(np.hstack(ours), np.hstack(exact), rtol=1e-5, atol=1e-6)


def test_pyomos_reactor_has_its_information():
    def species(logs):
        a, e = np.array([84.79, 371.72, 7.78, 15.05]).reshape(2, 2) * jnp.exp(logs.reshape(2, 2))

        def rates(t, c, temperature):
            first, second = a * jnp.exp(-1000 * e / (8.314 * temperature)) * c[:2]
            return [-first, first - second, second]

        heat = np.arange(8) / 8, [494, *[300] * 7]
        return solve_ode(rates, [5, 0, 0], np.arange(9) / 8, inputs=heat).ravel() / 0.01

    slopes = jax.jit(jax.jacrev(species))(np.zeros(4))
    assert np.log10(np.linalg.det(slopes.T @ slopes)) == pytest.approx(19.26, abs=0.005)


def test_robertsons_stiff_reactions_match_scipy():
    def rates(t, y):
        slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [back - slow, slow - back - fast, fast]

    times = [0.4, 40.0, 4e5]
    exact = solve_ivp(rates, (0, 4e5), [1, 0, 0], "LSODA", times, rtol=1e-11, atol=1e-18).y.T
    np.testing.assert_allclose(solve_ode(rates, [1, 0, 0], times), exact, rtol=1e-5)


def test_a_small_state_beside_a_large_one_is_right_and_a_blow_up_is_not_a_number():
    def rates(t, y, infusion):
        return [y[0] ** 2 / 4e9, 1e-12 * (infusion + 30 * jnp.cos(30 * t))]

    found = solve_ode(rates, [1e9, 0], [3, 5, -1], inputs=([2, 1], [0, 7]))
    np.testing.assert_allclose(found[0], [4e9, 1e-12 * (7 + np.sin(90))], rtol=1e-5)
    assert np.isnan(found[1:]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"doses": ([0, 1], [1, 2, 3])}, "one amount or value for each time"),
        ({"doses": [(0, 5), (12, 5)]}, "each a tuple"),
        ({"doses": (0, 1), "into": 2}, "from 0 to 1"),
        ({}, "gives 1 numbers for 2 states"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        solve_ode(lambda t, y: -y[0], [1, 1], 1.0, **options)


@pytest.mark.slow
def test_a_model_with_an_equation_scores_as_its_closed_form_does():
    def eig(level):
        def model(t, dose):
            k = numpyro.sample("k", dist.LogNormal(-1.0, 0.5))
            numpyro.sample("conc", dist.Normal(level(k, t, dose), 0.1))

        model = boxlab.Model(model, design={"t": (0.0, 9.0), "dose": (1.0, 2.0)})
        return boxlab.eig(model, [[0, 1], [1, 2], [7, 1]]).value

    solved = eig(lambda k, t, dose: solve_ode(lambda t, y: -k * y, 0, t, doses=(0, dose)))
    assert solved == pytest.approx(eig(lambda k, t, dose: dose * jnp.exp(-k * t)), abs=0.003)
