"""Whole tables, against quadrature and closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats
from small_worlds import env_of

import boxlab
from boxlab.inference import table
from boxlab.inference.density import BLOCK, Density
from boxlab.inference.mixture import Mixture
from boxlab.inference.sampler import Sampler
from boxlab.inference.tempering import Centring, Path


def program_of(model):
    return env_of(model).belief.sampler.program


def told(program, x, y, as_table=True, size=8192):
    posterior = Sampler(program, 0, size)
    for design, outcome in zip(x, y, strict=True):
        posterior.observe([design], [outcome], check=as_table)
    return posterior


def followed(program, x, y, size=8192):
    """The posterior after each row, for one who asks in between."""
    posterior = Sampler(program, 0, size)
    posterior.draws()
    for design, outcome in zip(x, y, strict=True):
        posterior.observe([design], [outcome], check=True)
        posterior.draws()
        yield posterior


def log_evidence(posterior):
    return posterior.replicate(0)[0].log_evidence


def on_grid(grid, log_density):
    """The log of the integral, and each point's share of it."""
    return special.logsumexp(log_density) + np.log(grid[1] - grid[0]), special.softmax(log_density)


def assert_moments(draws, grid, weights, within=0.05):
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert draws.mean() == pytest.approx(mean, abs=within * sd)
    assert draws.std() == pytest.approx(sd, rel=within)


def linear_evidence(columns, y, noise):
    """With standard normal coefficients. `columns` is shaped (grid, rows, coefficients)."""
    precision = np.eye(columns.shape[-1]) + columns.mT @ columns / noise**2
    pull = (y @ columns / noise**2)[..., None]
    explained = (pull.mT @ np.linalg.solve(precision, pull))[:, 0, 0]
    return stats.norm.logpdf(y, 0, noise).sum() + (explained - np.linalg.slogdet(precision)[1]) / 2


def bump(x, centre):
    return np.e ** (-0.5 * ((x - centre) / 0.15) ** 2)


@pytest.fixture(scope="module")
def one_line():
    def model(x):
        height = 5 * sample("height", dist.Normal())
        sample("y", dist.Normal(height * bump(x, sample("centre", dist.Uniform(0, 10))), 0.3))

    return program_of(model)


@pytest.fixture(params=["a weaker line", pytest.param("an outlier", marks=pytest.mark.slow)])
def spectrum(request):
    """The strongest line is at 8, but the first rows point to 2."""
    x = np.linspace(0, 10, 121)
    early = 2.5 * bump(x, 2) if request.param == "a weaker line" else 6.0 * (x == 2)
    y = np.asarray(early + 4 * bump(x, 8)) + np.random.default_rng(0).normal(0, 0.3, len(x))
    return x, y, *line_on_grid(x, y)


def line_on_grid(x, y):
    grid = np.linspace(0, 10, 2001)
    columns = 5 * bump(x, grid[:, None])[..., None]
    return grid, *on_grid(grid, linear_evidence(columns, y, 0.3) - np.log(10))


def assert_right_after_each_row(program, x, y):
    for count, posterior in enumerate(followed(program, x, y), start=1):
        grid, evidence, weights = line_on_grid(x[:count], y[:count])
        below = np.searchsorted(np.sort(posterior.draws()["centre"]), grid + grid[1] / 2)
        assert np.abs(below / posterior.size - np.cumsum(weights)).max() < 0.06, count
        assert log_evidence(posterior) == pytest.approx(evidence, abs=0.2), count


@pytest.mark.slow
def test_a_hidden_mode_is_found_by_one_who_asks_after_each_row(one_line, spectrum):
    assert_right_after_each_row(one_line, *spectrum[:2])


@pytest.mark.parametrize("height", [0.6, 0.4])
@pytest.mark.slow
def test_a_dropped_mode_that_gains_slowly_is_found_in_time(one_line, height):
    x = np.repeat([2.0, 8.0], [6, 44])
    y = np.random.default_rng(0).normal(np.where(x == 2, 0.9, height), 0.3)
    assert_right_after_each_row(one_line, x, y)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_thin_mode_that_no_particle_hits_is_found_between_answers(seed):
    def model(x):
        centres = jnp.stack([sample("centre", dist.Uniform(-10, 10)) + 0 * x, 0.0])
        parts = dist.Normal(centres, jnp.array([0.002, 5.0]))
        sample("y", dist.MixtureSameFamily(dist.Categorical(jnp.array([0.3, 0.7])), parts))

    rng = np.random.default_rng(seed)
    y = np.r_[rng.normal(0, 5, 12), rng.normal(3, 0.002, 3), rng.normal(-4, 0.002, 4)]
    grid = np.linspace(-10, 10, 400_001)[:, None]
    weights = np.prod(0.3 * stats.norm.pdf(y, grid, 0.002) + 0.7 * stats.norm.pdf(y, 0, 5), axis=1)
    lab = boxlab.Lab(boxlab.Model(model, design={"x": (0, 1)}), seed=seed)
    for count, outcome in enumerate(y, start=1):
        lab.tell(0.5, outcome)
        if count >= 15:
            lab.criticize()
    found = np.mean(np.abs(lab.posterior().posterior["centre"].values + 4) < 0.1, axis=1)
    assert found == pytest.approx(
        weights @ (np.abs(grid[:, 0] + 4) < 0.1) / weights.sum(), abs=0.05
    )


@pytest.mark.parametrize("as_table", [True, False], ids=["table", "row by row"])
def test_a_mode_that_early_rows_hid_is_found(one_line, spectrum, as_table):
    x, y, grid, evidence, weights = spectrum
    posterior = told(one_line, x, y, as_table)
    assert weights @ grid == pytest.approx(8, abs=0.05)
    assert_moments(posterior.draws()["centre"], grid, weights)
    assert log_evidence(posterior) == pytest.approx(evidence, abs=0.03 if as_table else 0.2)


def test_no_digit_of_a_table_depends_on_the_order_or_on_an_earlier_fit(one_line, spectrum):
    x, y = (np.r_[values, values[:5]] for values in spectrum[:2])
    order = np.random.default_rng(0).permutation(len(x))
    first, second = told(one_line, x, y), told(one_line, x[order[:30]], y[order[:30]])
    second.draws()
    for row in order[30:]:
        second.observe([x[row]], [y[row]], check=True)
    for replicate in 0, 3:
        np.testing.assert_equal(first.draws(replicate), second.draws(replicate))
    np.testing.assert_equal(*(each.history(len(x), 0).inputs for each in (first, second)))


def test_a_table_and_then_rows_agree_with_the_whole(one_line, spectrum):
    x, y, grid, evidence, weights = spectrum
    twin = told(one_line, x[:60], y[:60]).branch(0)
    for design, outcome in zip(x[60:], y[60:], strict=True):
        twin.observe([design], [outcome], check=False)
    assert_moments(twin.draws()["centre"], grid, weights)
    # The weaker mode has 100 nats less. Few particles are near the stronger when its rows come.
    assert log_evidence(twin) == pytest.approx(evidence, abs=1)


def wave(top):
    def model(x):
        angle = 2 * np.pi * sample("frequency", dist.Uniform(0, top)) * x
        a = sample("a", dist.Normal().expand([2]))
        sample("y", dist.Normal(a[0] * jnp.sin(angle) + a[1] * jnp.cos(angle), 0.5))

    return program_of(model)


def wave_on_grid(top, x, y):
    grid = np.arange(0, top, 0.02 / np.ptp(x))
    angles = 2 * np.pi * grid[:, None] * x
    columns = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return grid, *on_grid(grid, linear_evidence(columns, y, 0.5) - np.log(top))


def test_aliases_get_their_weights():
    rng = np.random.default_rng(1)
    x = np.arange(40) + rng.normal(0, 0.02, 40)  # nearly even, so the aliases nearly tie
    y = np.sin(2 * np.pi * 0.3 * x + 1) + rng.normal(0, 0.5, 40)
    posterior, (grid, evidence, weights) = told(wave(4), x, y), wave_on_grid(4, x, y)
    bins = np.arange(0, 4.1, 0.5)
    exact = np.histogram(grid, bins, weights=weights)[0]
    assert np.count_nonzero(exact > 0.02) >= 3
    shares = np.histogram(posterior.draws()["frequency"], bins)[0] / posterior.size
    assert shares == pytest.approx(exact, abs=0.01)
    assert log_evidence(posterior) == pytest.approx(evidence, abs=0.03)


@pytest.mark.slow
def test_one_frequency_among_a_thousand():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 10, 50)
    y = np.sin(2 * np.pi * 71.3 * x) + rng.normal(0, 0.5, 50)
    posterior, (grid, evidence, weights) = told(wave(100), x, y), wave_on_grid(100, x, y)
    near = np.abs(grid - 71.3) < 0.1
    assert weights[near].sum() > 0.999
    draws = posterior.draws()["frequency"]
    assert np.mean(np.abs(draws - 71.3) < 0.1) > 0.99
    assert log_evidence(posterior) == pytest.approx(evidence, abs=0.03)


def test_a_search_that_cannot_succeed_says_so(monkeypatch):
    """One frequency among a million, with the runs cut short to keep the test quick."""
    monkeypatch.setattr(table, "_WORK", 20_000)
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 10, 50)
    y = 3 * np.sin(2 * np.pi * 71_300 * x) + rng.normal(0, 0.5, 50)
    with pytest.warns(boxlab.InferenceWarning, match="runs of the sampler disagree"):
        told(wave(100_000), x, y, size=1024).draws()


def test_switched_labels_get_the_weights_of_their_priors():
    def model(x):
        means = sample("means", dist.Normal(jnp.array([-1.0, 1.0]), 4))
        sample("y", dist.MixtureSameFamily(dist.Categorical(np.ones(2) / 2), dist.Normal(means, 1)))

    y = np.random.default_rng(3).normal([-6, 6], 1, (100, 2)).ravel()
    posterior = told(program_of(model), 0 * y, y)
    # So far apart, each row's component is certain once the labels are.
    terms = [
        sum(
            stats.multivariate_normal.logpdf(part - centre, cov=np.eye(100) + 16)
            for part, centre in zip((y[::2], y[1::2]), centres, strict=True)
        )
        for centres in ((-1, 1), (1, -1))
    ]
    means = posterior.draws()["means"]
    assert np.mean(means[:, 0] < 0) == pytest.approx(special.softmax(terms)[0], abs=0.01)
    exact = special.logsumexp(terms) - 200 * np.log(2)
    assert log_evidence(posterior) == pytest.approx(exact, abs=0.03)


def test_mirror_modes_share_the_mass_and_all_count_in_the_evidence():
    def model(x):
        points = sample("points", dist.Normal().expand([3, 2]))
        sample("y", dist.Normal(jnp.sort(points[:, 0])[x.astype(int)], 0.01))

    y = np.array([-1.0, 0.2, 0.9])
    posterior = told(program_of(model), np.arange(3), y)
    orders = np.argsort(posterior.draws()["points"][..., 0], axis=1)
    shares = np.unique(orders, axis=0, return_counts=True)[1] / posterior.size
    assert shares == pytest.approx(np.full(6, 1 / 6), abs=0.03)
    exact = np.log(6) + stats.norm.logpdf(y, 0, np.hypot(1, 0.01)).sum()
    assert log_evidence(posterior) == pytest.approx(exact, abs=0.03)


@pytest.mark.slow
def test_a_change_point_with_two_places():
    def model(x):
        rates = sample("rates", dist.Gamma(2.0, 0.5).expand([2]))
        is_early = x < sample("change", dist.DiscreteUniform(1, 89))
        sample("y", dist.Poisson(jnp.where(is_early, rates[0], rates[1])))

    def segment(counts):
        shape = 2 + counts.sum()
        return special.gammaln(shape) - shape * np.log(0.5 + len(counts)) + 2 * np.log(0.5)

    y, places = np.repeat([2, 6, 2], [30, 31, 29]), np.arange(1, 90)
    terms = np.array([segment(y[:k]) + segment(y[k:]) for k in places])
    evidence, weights = on_grid(places, terms - special.gammaln(y + 1).sum() - np.log(89))
    posterior = told(program_of(model), np.arange(90), y)
    assert 0.2 < weights[:45].sum() < 0.8
    shares = np.bincount(posterior.draws()["change"].astype(int), minlength=90)[1:] / posterior.size
    assert np.cumsum(shares) == pytest.approx(np.cumsum(weights), abs=0.02)
    assert log_evidence(posterior) == pytest.approx(evidence, abs=0.05)


@pytest.mark.slow
def test_rows_that_no_prior_draw_allows_together():
    def model(x):
        centre = sample("centre", dist.Normal(0, 100))
        sample("y", dist.Uniform(centre - 1, centre + 1))

    y = np.random.default_rng(4).uniform(36, 38, 400)
    posterior = told(program_of(model), 0 * y, y)
    with pytest.raises(boxlab.ImpossibleObservation, match="no probability"):
        posterior.observe([0], [y.min() + 2.001], check=True)
    grid = np.linspace(y.max() - 1, y.min() + 1, 2000)
    evidence, weights = on_grid(grid, stats.norm.logpdf(grid, 0, 100) - 400 * np.log(2))
    assert_moments(posterior.draws()["centre"], grid, weights)
    assert log_evidence(posterior) == pytest.approx(evidence, abs=0.03)
    *_, stepwise = followed(posterior.program, 0 * y[:5], y[:5])
    grid = np.linspace(y[:5].max() - 1, y[:5].min() + 1, 2000)
    for replicate in 0, 1:
        assert_moments(stepwise.draws(replicate)["centre"], grid, np.full(2000, 1 / 2000))
    with pytest.raises(boxlab.ImpossibleObservation, match="no probability"):
        stepwise.observe([0], [y[:5].min() + 2.001], check=True)
    assert len(stepwise) == 5


def effects(groups, noise, is_centred):
    def model(x):
        mean, scale = sample("mean", dist.Normal(0, 5)), sample("scale", dist.HalfNormal(2))
        if is_centred:
            effect = sample("effect", dist.Normal(mean, scale).expand([groups]))
        else:
            effect = mean + scale * sample("z", dist.Normal().expand([groups]))
        sample("y", dist.Normal(effect[x.astype(int)], noise))

    return program_of(model)


@pytest.mark.parametrize(
    ("groups", "noise", "is_centred"),
    [
        pytest.param(8, 0.02, True, id="pinned effects"),
        pytest.param(10, 0.1, False, id="written non-centred"),
        pytest.param(28, 3.0, True, id="a scale near 0"),
        pytest.param(28, 0.3, True, id="30 latents"),
    ],
)
@pytest.mark.slow
def test_the_funnel_of_a_hierarchy(groups, noise, is_centred):
    rng, x = np.random.default_rng(groups), np.repeat(np.arange(groups), 3)
    y = rng.normal(2, 1, groups)[x] + rng.normal(0, noise, len(x))
    posterior, grid = told(effects(groups, noise, is_centred), x, y), np.arange(0.005, 8, 0.01)
    members = grid[:, None, None] * np.eye(groups)[x]
    columns = np.concatenate([members, np.full((len(grid), len(x), 1), 5.0)], axis=-1)
    log_prior = stats.halfnorm.logpdf(grid, scale=2)
    evidence, weights = on_grid(grid, linear_evidence(columns, y, noise) + log_prior)
    # The scale's tail is heavy, so one replicate gives its sd only to about 4%.
    scales = np.concatenate([posterior.draws(replicate)["scale"] for replicate in range(4)])
    assert_moments(scales, grid, weights, within=0.07)
    assert log_evidence(posterior) == pytest.approx(evidence, abs=0.1)


@pytest.mark.slow
def test_gradients_match_differences_after_centring():
    program, rng = effects(8, 0.5, True), np.random.default_rng(0)
    z = rng.normal(size=(program.dim, BLOCK))
    z[2:] /= 2 * stats.halfnorm.ppf(special.ndtr(z[1]))
    centring = Centring().refitted(program, z)
    assert centring.powers[2:, 0] == pytest.approx(1, abs=0.1)
    density = Density(program, np.arange(8.0).repeat(2)[:, None], np.ones((16, 1)), 0)
    w, direction = rng.normal(0, 0.5, (2, program.dim, BLOCK))
    for reference in None, Mixture.fit(w, np.ones(BLOCK)).defensive():
        path = Path(density, reference, centring)
        ends = [path.at(w + step * direction) for step in (1e-6, -1e-6)]
        rise = np.subtract(*(end.log_base + 0.3 * end.log_ratio for end in ends)) / 2e-6
        slope = np.sum(path.gradient(w, 0.3) * direction, axis=0)
        assert np.median(np.abs(slope / rise - 1)) < 0.005


@pytest.mark.slow
def test_thousands_of_rows_under_vague_priors():
    def model(x):
        b = 1000 * sample("b", dist.Normal().expand([3]))
        sample("y", dist.Normal(b[0] + b[1] * x + b[2] * x**2, 0.1))

    rng = np.random.default_rng(5)
    x = rng.uniform(10, 12, 5000)
    y = 3 - x + 0.2 * x**2 + rng.normal(0, 0.1, 5000)
    posterior, columns = told(program_of(model), x, y), 1000 * x[:, None] ** np.arange(3)
    q, r = np.linalg.qr(np.vstack([columns / 0.1, np.eye(3)]))
    mean, sd = np.linalg.solve(r, y / 0.1 @ q[:-3]), np.linalg.norm(np.linalg.inv(r), axis=1)
    draws = posterior.draws()["b"]
    assert (draws.mean(axis=0) - mean) / sd == pytest.approx(0, abs=0.03)
    assert draws.std(axis=0) == pytest.approx(sd, rel=0.03)
    fit = stats.norm.logpdf(y, columns @ mean, 0.1).sum() - mean @ mean / 2
    assert log_evidence(posterior) == pytest.approx(fit - np.linalg.slogdet(r)[1], abs=0.03)
