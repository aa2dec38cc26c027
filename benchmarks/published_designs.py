"""Our batches beside published designs, and what they cost.

Usage: python benchmarks/published_designs.py [CASE ...]

Each published criterion is computed here in NumPy, apart from boxlab. Times are CPU seconds.
"""

import resource
import sys
import time
from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample
from scipy import special, stats

import boxlab
from boxlab.design.planning import Planner
from boxlab.design.rules import Rules


def timed(work):
    started = time.process_time()
    return work(), time.process_time() - started


def lab_of(model, design, **names):
    return boxlab.Lab(boxlab.Model(model, design=design, outcome="y", **names))


def eig(lab, plan):
    found = lab._inquiry.evaluate(lab._inquiry.space.read_all(plan), None)
    return f"{found.eig:.3f} ± {found.stderr:.3f}"


def near(name, value, sd):
    return sample(name, dist.LogNormal(np.log(value), sd))


def log_slopes(curve, theta):
    """Of `curve(theta)` in the logarithm of each parameter, by a complex step."""
    steps = 1 + 1e-30j * np.eye(len(theta))
    return np.transpose([curve(theta * step).imag / 1e-30 for step in steps])


def local():
    """The prior is tight beside the curvature, and the noise is small beside the prior."""
    cases = {
        "Michaelis-Menten": (lambda x, v, k: v * x / (k + x), (100, 25), 150, (18.75, 150)),
        "Emax": (lambda x, a, v, k: a + v * x / (k + x), (10, 100, 25), 150, (0, 18.75, 150)),
        "intermediate": (
            lambda x, a, b: a / (a - b) * (jnp.exp(-b * x) - jnp.exp(-a * x)),
            *((0.7, 0.2), 20, (1.229, 6.858)),
        ),
        "compartments": (
            lambda x, a, b, c: c * (jnp.exp(-a * x) - jnp.exp(-b * x)),
            *((0.05884, 4.298, 21.8), 48, (0.229, 1.389, 18.417)),
        ),
    }
    for name, (curve, theta, end, support) in cases.items():

        def model(x, curve=curve, theta=theta):
            latents = [near(f"theta{i}", value, 0.01) for i, value in enumerate(theta)]
            sample("y", dist.Normal(curve(x, *latents), 1e-5 * max(theta)))

        found = Counter(run["x"] for run in lab_of(model, {"x": (0, end)}).ask(12))
        print(f"{name}: {dict(found)}; published {support}")


def ryan():
    def mean(t, ka, ke, volume, xp=np):
        return 400 / volume * ka / (ka - ke) * (xp.exp(-ke * t) - xp.exp(-ka * t))

    def model(t):
        latents = [near(n, value, 0.05**0.5) for n, value in (("ka", 1), ("ke", 0.1), ("V", 20))]
        level = mean(t, *latents, jnp)
        sample("y", dist.Normal(level, jnp.sqrt(0.01 * level**2 + 0.1)))

    def nested(times, outer=8192, inner=2**16):
        """Each result's term, from the same random numbers for every design."""
        z = special.ndtri(stats.qmc.Sobol(3, rng=0).random(2 * inner))[: inner + outer]
        levels = mean(np.sort(times), *(np.exp(0.05**0.5 * z) * [1, 0.1, 20]).T[..., None])
        variances, noise = 0.01 * levels**2 + 0.1, np.random.default_rng(0).normal(size=(outer, 15))
        y = levels[inner:] + np.sqrt(variances[inner:]) * noise
        own = -np.sum(noise**2 + np.log(variances[inner:]), axis=1) / 2
        m, v = levels[:inner], variances[:inner]
        terms = -np.c_[1 / v, -2 * m / v, np.sum(m**2 / v + np.log(v), axis=1)].T / 2
        rows = np.array_split(np.c_[y**2, y, np.ones(outer)], 256)
        return own - np.concatenate([np.log(np.exp(part @ terms).mean(axis=1)) for part in rows])

    published = [0.185, 0.439, 0.692, 0.942, 1.216, 4.513, 4.764, 5.015, 5.890, 12.769]
    published += [20.566, 22.067, 23.248, 23.498, 23.949]
    lab = lab_of(model, {"t": (0, 24)})
    ours = [run["t"] for run in lab.ask(15, spacing={"t": 0.25})]
    a, b = nested(ours), nested(published)
    print(f"ours {ours}\nEIG {eig(lab, ours)}; published {eig(lab, published)}")
    print(f"nested Monte Carlo {a.mean():.3f}; published {b.mean():.3f} (± {stats.sem(a - b):.3f})")


def logistic():
    """With many replicates the prior's precision fades, and the gain becomes the mean ln det."""
    low, high = np.transpose([(-3, 3), (4, 10), (5, 11), (-6, 0), (-2.5, 3.5)])

    def model(a, b, c, d):
        beta = sample("beta", dist.Uniform(low, high).to_event(1))
        sample("y", dist.Bernoulli(logits=beta[0] + beta[1:] @ jnp.stack([a, b, c, d])))

    def mean_log_det(plan):
        x = np.array([[1, *run.values()] for run in plan])
        chances = special.expit(
            (low + (high - low) * stats.qmc.Sobol(5, rng=0).random(2**15)) @ x.T
        )
        information = np.einsum("dn,ni,nj->dij", chances * (1 - chances), x, x)
        return np.linalg.slogdet(information)[1].mean()

    lab = lab_of(model, dict.fromkeys("abcd", (-1, 1)))
    for name, plan in (("16 groups of 24", lab.ask(384, groups=16)[::24]), ("16", lab.ask(16))):
        print(f"--batch {name}: mean ln det {mean_log_det(plan):.3f}, EIG of 16 {eig(lab, plan)}")
    print("published: mean ln det -2.992")


def reactor():
    theta, names = np.array([84.79, 371.72, 7.78, 15.05]), [f"T{i}" for i in range(8)]

    def readings(theta, start, temperatures, xp=np):
        a, b, rows = start, 0 * start, []
        for temperature in temperatures:
            k1, k2 = theta[:2] * xp.exp(-1000 * theta[2:] / (8.314 * temperature))
            first, second = xp.exp(-k1 / 8), xp.exp(-k2 / 8)
            a, b = a * first, b * second + a * k1 * (first - second) / (k2 - k1)
            rows += [a, b, start - a - b]
        return xp.stack(rows)

    def model(spread, noise, start, **temperatures):
        latents = sample("theta", dist.LogNormal(np.log(theta), spread).to_event(1))
        levels = readings(latents, start, [temperatures[name] for name in names], jnp)
        sample("y", dist.Normal(levels, noise).to_event(1))

    def log10_det(design):
        start, *temperatures = design.values()
        slopes = log_slopes(lambda at: readings(at, start, temperatures), theta) / 0.01
        return np.linalg.slogdet(slopes.T @ slopes)[1] / np.log(10)

    design = {"start": (1, 5)} | dict.fromkeys(names, (300, 700))
    published = dict(zip(design, [5, 494] + [300] * 7, strict=True))
    print(f"published: log10 det {log10_det(published):.3f}")
    for name, spread, noise in (("tight prior", 0.001, 1e-6), ("prior of 10%", 0.1, 0.01)):
        lab = lab_of(partial(model, spread, noise), design)
        ours = lab.ask()
        print(f"{name}: {list(ours.values())}, log10 det {log10_det(ours):.3f}")
        print(f"  EIG {eig(lab, [ours])}; published {eig(lab, [published])}")


def population(curve, theta, variances, error, added):
    """Log-normal subjects round `theta`, which is known to 25%, as are all standard deviations."""

    def model(time):
        typical = sample("theta", dist.LogNormal(np.log(theta), 0.25).to_event(1))
        omega = sample("omega", dist.LogNormal(np.log(variances) / 2, 0.25).to_event(1))
        sigma = near("sigma", error**0.5, 0.25)
        own = typical * jnp.exp(omega * sample("eta", dist.Normal().expand([3]).to_event(1)))
        level = curve(own, time, jnp)
        sample("y", dist.Normal(level, jnp.sqrt((sigma * level) ** 2 + added)))

    return model


def poped_log_det(curve, theta, variances, error, added, groups):
    """PopED's first-order information, for groups of (subjects, times, relative dose)."""
    fixed, random = 0, 0
    for subjects, times, dose in groups:
        times = np.array(times, float)
        level = dose * curve(theta, times, np)
        slopes = dose * log_slopes(lambda at, times=times: curve(at, times, np), theta)
        parts = np.array([*(np.outer(s, s) for s in slopes.T), np.diag(level**2)])
        covariance = np.tensordot([*variances, error], parts, 1) + added * np.eye(len(times))
        moved = np.linalg.solve(covariance, parts)
        fixed += subjects * (slopes / theta).T @ np.linalg.solve(covariance, slopes / theta)
        random += subjects / 2 * np.einsum("aij,bji->ab", moved, moved)
    return np.linalg.slogdet(fixed)[1] + np.linalg.slogdet(random)[1]


def schedules(plan):
    times = {}
    for run in plan:
        times.setdefault(run["subject"], []).append(run["time"])
    return Counter(map(tuple, times.values()))


def for_subjects(times, count):
    return [{"time": t, "subject": f"new {i}"} for i in range(count) for t in times]


def poped():
    """Its two groups differ only in their dose, which proportional error all but cancels."""

    def curve(theta, t, xp):
        volume, ka, clearance = theta
        ke, doses = clearance / volume, xp.floor(t / 24) + 1

        def phase(k):
            piled = (1 - xp.exp(-doses * k * 24)) / (1 - xp.exp(-k * 24))
            return xp.exp(-k * (t - 24 * (doses - 1))) * piled

        return 30 * 0.9 / volume * ka / (ka - ke) * (phase(ke) - phase(ka))

    parts = curve, theta, variances, *_ = (
        *(curve, np.array([72.8, 0.25, 3.75]), np.array([0.09, 0.09, 0.0625])),
        *(0.04, 5e-6),
    )

    def log_det(times):
        return poped_log_det(*parts, [(20, times, 2 / 3), (20, times, 4 / 3)])

    def first_order(**times):
        """A linear model whose information is PopED's, so that its criterion is the EIG."""
        t, shifts = jnp.stack(list(times.values())), sample("shifts", dist.Normal(np.zeros(7), 1e3))
        means = []
        for dose in (2 / 3, 4 / 3):
            slopes = dose * jax.jacfwd(curve)(theta, t, jnp) * theta
            squares = (dose * curve(theta, t, jnp)) ** 2
            root = jnp.linalg.cholesky(
                slopes * variances @ slopes.T + jnp.diag(0.04 * squares + 5e-6)
            )
            inverse = jnp.linalg.inv(root)
            change = slopes * shifts[3:6] @ slopes.T + jnp.diag(shifts[6] * squares)
            means += [
                inverse @ slopes @ shifts[:3],
                (inverse @ change @ inverse.T).ravel() / 2**0.5,
            ]
        sample("y", dist.Normal(jnp.concatenate(means)).to_event(1))

    published = [0.4573, 10, 10, 240, 240.9]
    print(f"published: start {log_det([1, 2, 8, 240, 245]):.4f}, optimum {log_det(published):.4f}")
    ranges = {f"t{i}": (0, 10) if i < 3 else (240, 248) for i in range(5)}
    ours = sorted(lab_of(first_order, ranges).ask().values())
    print(f"first-order model: {ours}, ln det {log_det(ours):.4f}")
    lab = lab_of(population(*parts), {"time": (0, 248)}, per_group={"subject": ["eta"]})
    plan = lab.ask(200, subjects=40, groups=1, windows=[("time", 0, 10, 3), ("time", 240, 248, 2)])
    (ours,) = schedules(plan)
    print(f"full model: {ours}, ln det {log_det(ours):.4f}")
    print(f"  EIG {eig(lab, plan)}; published {eig(lab, for_subjects(published, 40))}")


def costs(lab, size, subjects=None):
    """Each is a new planner, so only the compiled code and the particles are kept."""
    for label, times in (("first call", 1), ("warm", 1), ("ten times the size", 10)):
        rules = Rules(subjects=subjects and times * subjects)
        planner = Planner(lab._inquiry, lambda _: None, rules=rules)
        plan, choosing = timed(partial(planner.batch, times * size))
        print(f"{label}: {choosing:.1f} s to choose", end=", ", flush=True)
        found, scoring = timed(partial(lab._inquiry.evaluate, plan, None))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{scoring:.1f} s to score, {peak:.2f} GB")
        if label == "warm":
            yield plan, found


def plate():
    def model(dose):
        floor, top = sample("e0", dist.Normal(0, 10)), sample("emax", dist.Normal(100, 10))
        level = floor + top * dose / (near("ed50", 25, 0.3) + dose)
        sample("y", dist.Normal(level, near("sigma", 2, 0.5)))

    for plan, found in costs(lab_of(model, {"dose": (0, 150)}), 96):
        print(f"  {dict(Counter(run['dose'] for run in plan))}, EIG {found.eig:.3f}")


def warfarin():
    def curve(theta, t, xp):
        clearance, volume, ka = theta
        ke = clearance / volume
        return 70 * ka / (volume * (ka - ke)) * (xp.exp(-ke * t) - xp.exp(-ka * t))

    parts = curve, np.array([0.15, 8, 1]), np.array([0.07, 0.02, 0.6]), 0.01, 0.0
    published = [0.5, 1, 2, 6, 24, 36, 72, 120]
    lab = lab_of(population(*parts), {"time": (0.5, 120)}, per_group={"subject": ["eta"]})
    for plan, found in costs(lab, 256, 32):
        groups = [(count, times, 1) for times, count in schedules(plan).items()]
        print(f"  {groups}: EIG {found.eig:.3f} ± {found.stderr:.3f}", end=", ")
        print(f"ln det {poped_log_det(*parts, groups):.3f}")
    print(f"PopED's times: EIG {eig(lab, for_subjects(published, 32))}", end=", ")
    print(f"ln det {poped_log_det(*parts, [(32, published, 1)]):.3f}")


CASES = {case.__name__: case for case in (plate, warfarin, local, ryan, logistic, reactor, poped)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(f"\n## {name}", flush=True)
        print(f"({timed(CASES[name])[1]:.0f} s in all)", flush=True)
