"""A seeded family of EIG problems whose answers share no code with the engine.

Each model's design carries a problem's constants, so that a model compiles once for many problems.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from scipy import signal, special, stats

import boxlab
from boxlab.design.belief import plan_gain
from boxlab.design.eig.sampled import Effort

NORMAL = np.log(2 * np.pi * np.e) / 2  # the entropy of unit noise


@dataclass(frozen=True)
class Problem:
    model: object
    plan: Sequence[tuple]
    truth: float
    options: dict = field(default_factory=dict)
    data: Sequence[tuple] = ()

    def solve(self, seed: int):
        """The EIG, its standard error, and any bounds."""
        lab = boxlab.Lab(self.model, seed=seed, **self.options)
        for design, outcome in self.data:
            lab.tell(design, outcome)
        if len(self.plan) == 1:
            gain = lab.eig(self.plan)
            return gain.value[0], gain.stderr[0], gain.bounds_of(0)
        # As `lab.evaluate`, without its standard deviations and its comparison.
        inquiry, plan = lab._inquiry, lab._space.read_all(self.plan)
        found = plan_gain(list(inquiry.beliefs.values()), plan, inquiry.aim, Effort())[1]
        return found.eig, found.stderr, found.bounds


def live(function, **design):
    return boxlab.Model(function, design=design, outcome="y")


def decades(rng, low, high):
    return float(10 ** rng.uniform(low, high))


def log_volume(rows):
    """Half of ln det(I + rowsᵀ rows), which is the EIG of a linear model in white units."""
    return float(np.log1p(np.linalg.svd(rows, compute_uv=False) ** 2).sum() / 2)


def readings(shape, sharpness, rows, columns, xp=np):
    """A matrix that `shape` scrambles, whose rows differ in precision."""
    places = np.arange(rows * columns).reshape(rows, columns)
    return xp.sin(shape * (1 + places**2)) * sharpness ** np.linspace(1, 0.4, rows)[:, None]


def wide(shape, sharpness):
    a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
    rest = sample("rest", dist.Normal().expand([3]).to_event(1))
    numpyro.deterministic("total", a + b + rest[0])
    mean = readings(shape, sharpness, 3, 5, jnp) @ jnp.array([a, b, *rest])
    sample("y", dist.Normal(mean, 1.0).to_event(1))


WIDE = live(wide, shape=(0.0, 10.0), sharpness=(0.0, 1e9))


def linear(rng, aim):
    """Five latents and three readings, alone or in a batch, before or after data."""

    def design(low, high):
        return float(rng.uniform(1, 9)), decades(rng, low, high)

    def rows(designs):
        return np.vstack([np.empty((0, 5)), *(readings(*each, 3, 5) for each in designs)])

    z, seen = rng.standard_normal(5), [design(-0.5, 1) for _ in range(rng.choice([0, 0, 2]))]
    data = [(each, (rows([each]) @ z + rng.standard_normal(3)).tolist()) for each in seen]
    count = rng.choice([1, 1, 2, 12])
    plan = [design(-1, 6 if count == 1 else 3) for _ in range(count)]

    def gain(known=np.empty((0, 5)), free=np.eye(5)):  # noqa: B008
        before = np.vstack([rows(seen), known]) @ free
        return log_volume(np.vstack([before, rows(plan) @ free])) - log_volume(before)

    if aim == "all":
        return Problem(WIDE, plan, gain(), {}, data)
    if aim == "predictions":
        wanted = [design(0, 2) for _ in range(2)]
        truth = gain() - np.mean([gain(rows([each])) for each in wanted])
        return Problem(WIDE, plan, truth, {"predict_at": wanted}, data)
    held = {"total": [[1, 1, 1, 0, 0]], "a": np.eye(5)[:1], "a,b": np.eye(5)[:2]}[aim]
    free = np.linalg.svd(held)[2][len(held) :].T
    return Problem(WIDE, plan, gain() - gain(free=free), {"about": aim.split(",")}, data)


def swirl(twist, first, second, mix):
    """Turning the plane by an angle that grows with the radius keeps a standard normal as it is."""
    a, (p, q) = sample("a", dist.Normal()), sample("pair", dist.Normal().expand([2]).to_event(1))
    angle = twist * (p**2 + q**2)
    u, v = p * jnp.cos(angle) - q * jnp.sin(angle), p * jnp.sin(angle) + q * jnp.cos(angle)
    sample("y", dist.Normal(jnp.array([first * (u + mix * a), second * (v + a)]), 1.0).to_event(1))


SWIRL = live(swirl, twist=(0.0, 1.0), first=(0.0, 1e9), second=(0.0, 1e9), mix=(0.0, 9.0))


def curved(rng, about=()):
    twist, mix = rng.uniform(0.05, 0.6), rng.uniform(0, 3)
    first, second = decades(rng, 0, 4), decades(rng, -1, 3)
    rows = np.array([[first * mix, first, 0], [second, 0, second]])
    truth = log_volume(rows) - (log_volume(rows[:, 1:]) if about else 0)
    return Problem(SWIRL, [(twist, first, second, mix)], truth, {"about": about})


def unknown_noise(x):
    scale = jnp.sqrt(sample("variance", dist.InverseGamma(3.0, 2.0)))
    sample("y", dist.Normal(x * sample("slope", dist.Normal(0, scale)), scale))


UNKNOWN_NOISE = live(unknown_noise, x=(0.0, 1e9))


def conjugate(rng, about=()):
    x = np.array([decades(rng, -1, 6) for _ in range(rng.choice([1, 1, 3, 40]))])
    n, spread = len(x), np.log1p(x @ x) / 2
    shape = 3 + n / 2
    log_scale = np.log(2) + special.digamma(shape) - special.digamma(3)  # its mean, after the data
    if about == "slope":
        after = stats.t(2 * shape).entropy() + (log_scale - np.log(shape)) / 2 - spread
        truth = stats.t(6, scale=np.sqrt(2 / 3)).entropy() - after
    else:
        truth = stats.invgamma(3, scale=2).entropy() - stats.invgamma(shape).entropy() - log_scale
        truth += 0 if about else spread
    return Problem(UNKNOWN_NOISE, [(each,) for each in x], float(truth), {"about": about})


def cauchy(x):
    sample("y", dist.Cauchy(x * sample("a", dist.Cauchy()), 1.0))


def cauchy_sum(x, w):
    a, b = sample("a", dist.Cauchy()), sample("b", dist.Cauchy())
    sample("y", dist.Cauchy(x * a + w * b, 1.0))


CAUCHY, CAUCHY_SUM = live(cauchy, x=(0.0, 1e9)), live(cauchy_sum, x=(0.0, 1e9), w=(0.0, 1e9))


def heavy(rng):
    x = decades(rng, -1, 6)
    return Problem(CAUCHY, [(x,)], np.log1p(x))


def heavy_nuisance(rng):
    x, w = decades(rng, 0, 3), decades(rng, -1, 2)
    return Problem(CAUCHY_SUM, [(x, w)], np.log1p(x / (1 + w)), {"about": "a"})


def blurred(means, weights=None, sd=1.0):
    """I(mean; mean + noise), by a fine histogram and a convolution."""
    step, low = sd / 12, means.min() - 9 * sd
    places = (means - low) / step
    size, left = int(places.max()) + 120, places.astype(int)
    weights = np.full(len(means), 1 / len(means)) if weights is None else weights
    masses = np.bincount(left, weights * (left + 1 - places), size)
    masses += np.bincount(left + 1, weights * (places - left), size)
    kernel = stats.norm.pdf(np.arange(-100, 101), 0, np.sqrt(144 - 1 / 6))
    masses = signal.fftconvolve(masses, kernel, "same").clip(0)
    return float(special.entr(masses).sum() + np.log(step / sd) - NORMAL)


def steps(count, gap, drift):
    level = jnp.floor(count * sample("n", dist.Uniform()))
    sample("y", dist.Normal(gap * level + drift * sample("other", dist.Normal()), 1.0))


STEPS = live(steps, count=(1.0, 1e4), gap=(0.0, 1e4), drift=(0.0, 1e3))


def clusters(rng, about=()):
    count, gap, drift = round(decades(rng, 0.5, 3.3)), decades(rng, 0.3, 2), decades(rng, -1, 0.7)
    sd = np.hypot(1, drift)
    about_n = blurred(gap * np.arange(count), sd=sd)
    truth = {(): about_n + np.log(sd), "n": about_n}.get(about)
    truth = about_n + np.log(sd) - blurred(gap * np.arange(count)) if truth is None else truth
    return Problem(STEPS, [(count, gap, drift)], truth, {"about": about})


def waves(turns, first, second):
    a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
    mean = jnp.array([first * jnp.sin(turns * a), second * b**2])
    sample("y", dist.Normal(mean, 1.0).to_event(1))


def wave(turns, height):
    sample("y", dist.Normal(height * jnp.sin(turns * sample("a", dist.Normal())), 1.0))


WAVES = live(waves, turns=(0.0, 20.0), first=(0.0, 1e4), second=(0.0, 1e4))
WAVE = live(wave, turns=(0.0, 20.0), height=(0.0, 1e5))
GRID = np.linspace(-6, 6, 2_000_001)
MASSES = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def modes(rng, about=()):
    turns, first, second = rng.uniform(1, 8), decades(rng, 0, 3), decades(rng, 0, 3)
    truth = blurred(first * np.sin(turns * GRID), MASSES)
    truth += 0 if about else blurred(second * GRID**2, MASSES)
    return Problem(WAVES, [(turns, first, second)], truth, {"about": about})


def edges(rng):
    turns, height, count = rng.uniform(1, 8), decades(rng, 0, 3.5), rng.choice([1, 1, 9])
    truth = blurred(height * count**0.5 * np.sin(turns * GRID), MASSES)
    return Problem(WAVE, [(turns, height)] * count, truth)


def counts(exposure):
    sample("y", dist.Poisson(exposure * sample("rate", dist.Gamma(2.0, 1.0))))


COUNTS = live(counts, exposure=(0.0, 1e9))


def poisson(rng):
    exposure, count = decades(rng, -1, 4), rng.choice([1, 1, 5])
    data = [((2.0,), int(rng.integers(9)))] * rng.integers(2)
    shape, rate = 2 + sum(y for _, y in data), 1 + 2 * len(data)
    total = count * exposure / rate
    y = np.arange(50 * total + 100)
    after = stats.nbinom.pmf(y, shape, 1 / (1 + total)) @ stats.gamma.entropy(shape + y)
    truth = stats.gamma.entropy(shape) - after + np.log1p(total)
    return Problem(COUNTS, [(exposure,)] * count, float(truth), {}, data)


def near(x):
    sample("y", dist.Normal(x * sample("a", dist.Normal()), 1.0))


def far(x):
    sample("y", dist.Normal(x * sample("a", dist.Normal(0.0, 3.0)), 1.0))


RIVALS = [live(near, x=(0.0, 1e9)), live(far, x=(0.0, 1e9))]


def rivals(rng):
    x, count = decades(rng, -0.5, 5), rng.choice([1, 4])
    sds = np.hypot(1, x * count**0.5 * np.array([1, 3]))
    y = np.linspace(-9, 9, 20_001) * sds[1]
    density = stats.norm.pdf(y[:, None], 0, sds).mean(axis=1)
    truth = special.entr(density).sum() * (y[1] - y[0]) - np.log(sds).mean() - NORMAL
    return Problem(RIVALS, [(x,)] * count, float(truth))


KINDS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "linear": partial(linear, aim="all"),
    "linear, one latent": partial(linear, aim="a"),
    "linear, two latents": partial(linear, aim="a,b"),
    "linear, a derived number": partial(linear, aim="total"),
    "linear, predictions": partial(linear, aim="predictions"),
    "curved ridge": curved,
    "curved ridge, one latent": partial(curved, about="a"),
    "unknown noise": conjugate,
    "unknown noise, the slope": partial(conjugate, about="slope"),
    "unknown noise, the variance": partial(conjugate, about="variance"),
    "heavy tails": heavy,
    "heavy tails, one latent": heavy_nuisance,
    "clusters": clusters,
    "clusters, their latent": partial(clusters, about="n"),
    "clusters, the other latent": partial(clusters, about="other"),
    "several modes": modes,
    "several modes, one latent": partial(modes, about="a"),
    "sharp edges": edges,
    "counts": poisson,
    "rival models": rivals,
}


def problem(kind: str, number: int, seed: int = 0) -> Problem:
    return KINDS[kind](np.random.default_rng([seed, number, *kind.encode()]))
