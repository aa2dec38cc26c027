"""EIG by dense quadrature in NumPy and SciPy. It shares no code with boxlab."""

import numpy as np
from scipy import special, stats
from scipy.signal import fftconvolve


def weights_from(log_likelihood):
    return special.softmax(log_likelihood)


def finite_information(weights, table):
    """`table` has a row of outcome probabilities for each point."""
    return special.entr(weights @ table).sum() - weights @ special.entr(table).sum(axis=1)


def midpoints(size):
    return (np.arange(size) + 0.5) / size


def sobol_normal(dim, power, seed=0):
    return special.ndtri(stats.qmc.Sobol(dim, rng=seed).random_base2(power) + 2.0**-31)


def grid(values, weights, spacing):
    """The weights shared out on an even grid from 0, with the mean kept."""
    position = values / spacing
    left = position.astype(int)
    size = left.max() + 2
    right_share = weights * (position - left)
    mass = np.bincount(left, weights - right_share, size) + np.bincount(left + 1, right_share, size)
    return np.arange(size) * spacing, mass


def death_process(data, design, size=50):
    theta = stats.truncnorm(-1, 1, loc=1).ppf(midpoints(4000))
    log_likelihood = sum(stats.binom.logpmf(y, size, 1 - np.exp(-theta * t)) for t, y in data)
    table = stats.binom.pmf(np.arange(size + 1), size, 1 - np.exp(-theta * design)[:, None])
    return finite_information(weights_from(log_likelihood + 0 * theta), table)


def hyperbolic_temporal_discount(data, design, about_k=False):
    k = np.exp(-4.25 + 0.5 * special.ndtri(midpoints(6000)))[:, None]
    alpha = stats.halfnorm(scale=2).ppf(midpoints(200))

    def waits(now, later, days):
        return 0.01 + 0.98 * special.ndtr((later / (1 + k * days) - now) / alpha)

    chance = waits(*design)
    weights = weights_from(sum((np.log(abs(1 - y - waits(*x))) for x, y in data), 0 * chance))
    if about_k:
        chance, weights = (weights * chance).sum(1) / weights.sum(1), weights.sum(1)
    return finite_information(weights.ravel(), np.c_[chance.ravel(), 1 - chance.ravel()])


def dugongs(data, design):
    a, b, decay = (sobol_normal(3, 20) * [0.2, 0.5, 0.5] + [2, 1.5, 0.4]).T

    def mean(age):
        return np.abs(a - b * np.abs(decay) ** age)

    def density(y, centre):
        return np.exp(-8 * (y - centre) ** 2) + np.exp(-8 * (y + centre) ** 2) + 1e-300

    weights = weights_from(sum((np.log(density(y, mean(x))) for x, y in data), 0 * a))
    centres, mass = grid(np.minimum(mean(design), 40), weights, 0.02)
    table = density(np.arange(0.01, centres[-1] + 2, 0.02), centres[:, None])
    return finite_information(mass, table / table.sum(axis=1, keepdims=True))


def peregrines(data, design):
    coefficients = sobol_normal(4, 20) * [0.1, 0.1, 0.01, 0.05] + [4.5, 1.2, 0.07, -0.24]

    def log_rate(t):
        return coefficients @ t ** np.arange(4.0)

    weights = weights_from(
        sum((y * log_rate(t) - np.exp(log_rate(t)) for t, y in data), np.zeros(2**20))
    )
    roots, mass = grid(np.sqrt(np.exp(np.minimum(log_rate(design), 8))), weights, 0.02)
    counts = np.arange((roots[-1] + 4) ** 2)
    return finite_information(mass, stats.poisson.pmf(counts, roots[:, None] ** 2))


def location_finding(data, design, power=22, sets=1):
    """Only as good as the number of prior points that fit the data: a few observations at most."""

    def signal(sources, point):
        return 0.1 + (1 / (1e-4 + ((sources - point) ** 2).sum(axis=2))).sum(axis=1)

    mass = np.zeros(1_500_010)
    for seed in range(sets):
        sources = sobol_normal(6, power, seed).reshape(-1, 3, 2)
        log_weights = np.zeros(len(sources))
        for point, y in data:
            log_weights = log_weights - 2 * (signal(sources, point) - y) ** 2
            sources, log_weights = sources[log_weights > -20], log_weights[log_weights > -20]
        part = grid(signal(sources, design), np.exp(log_weights), 0.02)[1]
        mass[: len(part)] += part
    noise = weights_from(-2 * (0.02 * np.arange(-200, 201)) ** 2)
    predictive = np.maximum(fftconvolve(mass / mass.sum(), noise), 0)
    return special.entr(predictive).sum() - special.entr(noise).sum()
