"""Evidence and draws against quadrature, and the exported program against what was sampled."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from courses import courses_of, frame, predation
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp

from boxlab.agents.apprentice.dynamics.modeller import Dynamics
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.discovery.dynamics.sampling import Sampler, Space
from boxlab.discovery.dynamics.shooting import NOISE_WIDTH, Mode


@pytest.fixture(scope="module")
def decay():
    """With the posterior on a grid of the rate, the start and the noise, from the closed form."""
    table = frame(lambda t, y: -0.5 * y, [[4.0]], np.linspace(0, 5, 25), noise=0, even=0.1)
    modeller = Dynamics("x' = -k*x", {"k": "LogNormal(0, 1)"})
    (model,) = modeller.fit(courses_of(table, "x").courses, 0)
    assert np.isinf(model.noise.knees[0])
    assert not model.noise.memory
    axes = np.linspace(0.4, 0.6, 81), np.linspace(3.6, 4.4, 81), np.linspace(0.04, 0.2, 81)
    k, start, sd = grid = np.meshgrid(*axes, indexing="ij")
    terms = stats.lognorm.logpdf(k, 1) + stats.norm.logpdf(start, 0, 5 * model.system.sizes[0])
    terms += stats.lognorm.logpdf(sd, 3, scale=0.03 * table.x.max())
    terms += sum(
        stats.norm.logpdf(x, start * np.exp(-k * t), sd)
        for t, x in zip(table.t, table.x, strict=True)
    )
    return model, grid, terms + sum(np.log(axis[1] - axis[0]) for axis in axes)


@pytest.mark.parametrize(("width", "is_cautioned"), [(0.05, False), (1e-5, True)])
def test_a_brief_pulse_is_fitted_or_else_cautioned(width, is_cautioned):
    table = frame(lambda t, y: 0 * y, [[1.0]], np.linspace(2, 22, 21), noise=0, even=0.02)
    table["x"] += 2 * np.sqrt(np.pi) * (table.t > 7.3)
    modeller = Dynamics(f"x' = a*exp(-((t - 7.3)/{width})**2)/{width}")
    model = modeller.update((), courses_of(table, "x").courses, 0, rough=True)[0]
    assert any("too abruptly" in caution for caution in model.cautions) == is_cautioned
    assert is_cautioned or model.mode.theta[0, 0] == pytest.approx(2, abs=0.03)


def test_the_evidence_is_that_of_quadrature(decay):
    model, _, terms = decay
    assert model.log_evidence() == pytest.approx(logsumexp(terms), abs=0.15)


def test_the_draws_are_those_of_quadrature(decay):
    model, grid, terms = decay
    weights = np.exp(terms - logsumexp(terms))
    for values, name in zip(grid, ["k", "start[x]", "noise[x]"], strict=True):
        mean = (weights * values).sum()
        sd, draws = np.sqrt((weights * (values - mean) ** 2).sum()), model.parameter_draws()[name]
        assert draws.mean() == pytest.approx(mean, abs=0.12 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.1)


@pytest.fixture(scope="module", params=[(0.0, ()), (0.6, (0.1, 0, 0, 0.2, 0, 0))])
def awkward(request):
    """Two runs with gaps, an input, a known start, both kinds of noise, and perhaps effects."""
    table = frame(predation, [[5, 2], [3, 4]], np.sort(np.random.default_rng(0).uniform(0, 9, 14)))
    table.loc[[3, 4, 20], "x"], table["u"] = np.nan, np.sin(table.t)
    formula = "x' = a*x - b*x*y + c*u; y' = d*x*y - g*y**n"
    priors = {"c": "Cauchy(0, 0.1)", "n": "Uniform(0.5, 1.5)"}
    courses = courses_of(table, "xy").courses
    courses = courses.with_runs(
        [replace(courses.runs[0], start=np.array([np.nan, table.y[0]])), courses.runs[1]]
    )
    model = Dynamics(formula, priors).update((), courses, 0, rough=True)[0]
    knees, scales = np.array([np.inf, 0.5]), np.array([0.2, 0.03])
    noise = replace(model.noise, knees=knees, scales=scales, memory=request.param[0], step=0.5)
    system, size = replace(model.system, spreads=request.param[1]), model.space.ends[1]
    space, effects = Space(system, courses, noise), np.zeros((2, len(system.varied)))
    starts = np.c_[model.mode.starts[0], effects]
    mode = np.r_[model.laplace.mode[: space.count], (starts / space.widths)[space.pieces.is_free]]
    root = np.diag(np.resize(np.abs(model.laplace.root.diagonal()[:size]).min(), len(mode)))
    laplace = model.laplace._replace(mode=mode, root=root)
    sampler = Sampler(space, Mode(model.mode.theta[0], starts, None, laplace, 0, np.ones(2), 1e-10))
    points = (
        sampler.start.mode
        + np.random.default_rng(0).normal(size=(2, len(sampler.start.mode))) @ sampler.start.root.T
    )
    return space, sampler, points


def test_the_gradient_is_that_of_differences(awkward):
    _, sampler, points = awkward
    steps = 1e-3 * sampler.start.root.T
    up, down = (sampler.potential(points[0] + sign * steps, False)[0] for sign in (1, -1))
    assert steps @ sampler.potential(points[:1])[1][0] == pytest.approx((up - down) / 2, abs=2e-6)


def test_the_program_has_the_density_that_was_sampled(awkward):
    space, sampler, points = awkward
    model, names = FittedSystem(space, points[None], sampler.start, 1e-10, 0, {}), {}
    exec(model.source, names)
    runs, (theta, starts, scales) = (
        list(map(vars, space.courses.runs)),
        space.unknowns(points),
    )
    density = jax.jit(lambda values: log_density(names["model"], (runs,), {}, values)[0])
    for place, point in enumerate(points):
        values = dict(zip((p.name for p in space.system.parameters), theta[place], strict=True))
        values |= {
            "start": starts[place],
            "noise of x": scales[place, 0],
            "noise of y": scales[place, 1],
        }
        stretch = [
            *space.system.priors.natural(point[: space.count])[1],
            *NOISE_WIDTH * scales[place],
        ]
        stretch += list(space.widths[space.pieces.is_free])
        unused = stats.norm.logpdf(
            starts[place, 0, 1], 0, space.widths[0, 1]
        )  # the known start's prior
        with jax.enable_x64():
            theirs = float(density(values)) + np.log(stretch).sum() - unused
        assert theirs == pytest.approx(-sampler.potential(point[None], False)[0][0], abs=0.01)


@pytest.mark.slow
def test_intervals_cover_the_truth_as_often_as_they_say():
    truth, hits = {"a": 1.1, "b": 0.4, "d": 0.1, "g": 0.6}, []
    for seed in range(30):
        table = frame(predation, [[5, 2]], np.linspace(0, 15, 30), noise=0.1, seed=seed)
        modeller = Dynamics("x' = a*x - b*x*y; y' = d*x*y - g*y")
        (model,) = modeller.update((), courses_of(table, "xy").courses, seed, rough=True)
        draws = model.parameter_draws()
        hits += [abs((draws[name] < value).mean() - 0.5) < 0.45 for name, value in truth.items()]
    assert 0.8 <= np.mean(hits) <= 0.97


def test_a_forecast_goes_on_from_the_last_errors_as_a_gaussian_process_does():
    table = frame(lambda t, y: -0.2 * y, [[5]], np.arange(12.0), noise=0, even=0.1)
    courses = courses_of(table, "x").courses
    model = Dynamics("x' = -k*x").update((), courses, 0, rough=True)[0]
    model.noise = replace(model.noise, knees=np.array([np.inf]), memory=0.8, step=1.0)
    times = np.array([11.5, 13, 20])
    later, draw = [replace(courses.runs[0], times=times)], np.array([0])
    every = np.r_[table.t, times]
    covariance = model.draws.scales[0, 0] ** 2 * 0.8 ** np.abs(every - every[:, None])
    gain = np.linalg.solve(covariance[:12, :12], covariance[:12, 12:]).T
    misses = table.x - model.paths(courses.runs, draw).ravel()
    mean = model.paths(later, draw).ravel() + gain @ misses
    left = covariance[12:, 12:] - gain @ covariance[:12, 12:]

    found = np.reshape(model.forecast(later, draw), (2, 3))
    assert found == pytest.approx(np.array([mean, np.sqrt(left.diagonal())]))
    readings = model.readings(later, np.zeros(20_000, int), 0)[..., 0]
    assert readings.mean(axis=0) == pytest.approx(mean, abs=0.03 * np.sqrt(left.max()))
    assert np.cov(readings.T) == pytest.approx(left, abs=0.04 * left.max())
