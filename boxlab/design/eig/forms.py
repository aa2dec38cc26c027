"""EIG about which of a family's forms is true, and about its constants.

One reading's entropy is summed on a grid. Several readings are simulated, and each simulation is
fitted again under every form, so neither estimate stops at the logarithm of the draws.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import entr

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.design.eig.courses import told_apart
from boxlab.design.eig.precision import Evaluation, allowed_error
from boxlab.inference.forms import FormPosterior
from boxlab.inference.proposals import log_sum
from boxlab.inference.rto import Charts, Points, descend, log_volume, solved, squared

Scorer = Callable[[Floats], Floats]  # of designs, roughly, for a search

_REACH = 5.0  # in noise widths: how far a reading is followed from its mean
_ROUGH_DRAWS, _ROUGH_PATHS, _RIVALS = 1024, 24, 6
_SIMULATIONS = 48, 400  # the fewest, for many forms, and the most
_FITS = 4000  # of a simulation under a form, in between
_PROBES, _INNER_DRAWS, _CONTROLS = 24, 12, 2048
_NEGLECTED = 1e-3  # the probability of the rivals that are not fitted
_NEAR = 9.0  # nats behind the best, within which a rival's evidence is sampled


def single_gain(posterior: FormPosterior, design: Floats) -> Evaluation:
    """Of a design with one reading."""
    means, _ = posterior.family.predict(posterior.forms, posterior.z, design[None], False)
    gain, bias, stderr = _mixture_gain(means[:, 0], posterior.weights, 8)
    return Evaluation(max(gain + bias, 0.0), float(np.hypot(stderr, bias / 2)))


def single_scorer(posterior: FormPosterior, rng: np.random.Generator) -> Scorer:
    places, counts = np.unique(posterior.resampled(_ROUGH_DRAWS, rng), return_counts=True)
    forms, z, weights = posterior.forms[places], posterior.z[places], counts / _ROUGH_DRAWS

    def score(designs: Floats) -> Floats:
        means, _ = posterior.family.predict(forms, z, designs, False)
        return np.array([sum(_mixture_gain(each, weights, 2)[:2]) for each in means.T])

    return score


def _mixture_gain(means: Floats, weights: Floats, cells: int) -> tuple[float, float, float]:
    """A mixture's entropy less its unit noise's, what finite draws take from that, and its error.

    The grid has so many `cells` in a noise width. Empty stretches are closed up, which changes no
    entropy.
    """
    order, reach = np.argsort(means), int(_REACH * cells)
    weights = weights[order] / weights.sum()
    places = cells * np.r_[0, np.minimum(np.diff(means[order]), 2 * _REACH).cumsum()]
    below, size = places.astype(int), int(places[-1]) + 2
    above = places - below

    def binned(masses: Floats) -> Floats:
        parts = (
            np.bincount(below, masses * (1 - above), size),
            np.bincount(below + 1, masses * above),
        )
        return np.asarray(parts[0] + parts[1], float)

    # Sharing a draw between two cells widens it, so the kernel is that much narrower.
    variance = cells**2 - weights @ (above * (1 - above))
    kernel = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * variance))
    kernel /= kernel.sum()
    density = np.convolve(binned(weights), kernel) + 1e-300
    entropy = entr(density).sum()
    bias = ((np.convolve(binned(weights**2), kernel**2) / density).sum() - weights @ weights) / 2
    surprises = np.convolve(-np.log(density), kernel, "valid")
    misses = surprises[below] * (1 - above) + surprises[below + 1] * above - entropy
    gain = entropy - (1 + np.log(2 * np.pi * cells**2)) / 2
    return float(gain), float(bias), float(np.sqrt(weights**2 @ misses**2))


def nested_scorer(posterior: FormPosterior, rng: np.random.Generator) -> Scorer:
    """By linearisation: what some draws would learn, and how far apart the leading forms lie."""
    places, chances = posterior.resampled(_ROUGH_PATHS, rng), posterior.probabilities
    rivals = np.argsort(-chances)[: min(_RIVALS, (chances > _NEGLECTED).sum())]
    forms = np.r_[rivals, posterior.forms[places]]
    z = np.r_[posterior.modes(rivals).z, posterior.z[places]]
    roots = np.linalg.inv(np.linalg.cholesky(Points.at(posterior.misfit, forms, z).precision)).mT
    count, weights = len(rivals), chances[rivals] / chances[rivals].sum()

    def one(design: Floats) -> float:
        means, slopes = map(np.nan_to_num, posterior.family.predict(forms, z, design[None], True))
        spreads = slopes @ roots
        learnt = log_volume(np.eye(z.shape[1]) + spreads.mT @ spreads)[count:].mean()
        covariances = np.eye(means.shape[1]) + spreads[:count] @ spreads[:count].mT
        told = weights @ told_apart(means[:count], covariances, weights)
        return float(learnt + chances[rivals].sum() * told)

    return lambda designs: np.array(list(map(one, designs)))


def nested_gain(posterior: FormPosterior, design: Floats, seed: int) -> Evaluation:
    """Of a design with several readings. With one seed, all designs meet the same draws.

    The evidence of a simulation is low on average, and high if the draw that made it is counted.
    So there are two bounds. The same gain under a linearisation is the control variate.
    """
    rng, chances = np.random.default_rng(seed), posterior.probabilities
    order = np.argsort(-chances)
    rivals = order[: np.searchsorted(chances[order].cumsum(), 1 - _NEGLECTED) + 1]
    count = int(np.clip(_FITS // len(rivals), *_SIMULATIONS))
    places = posterior.resampled(count, rng)
    forms, z = posterior.forms[places], posterior.z[places]
    means, slopes = posterior.family.predict(forms, z, design[None], True)
    errors = rng.standard_normal(means.shape)

    low, high = _log_evidences(posterior, design, means + errors, rivals, forms, z, rng)
    before = Points.at(posterior.misfit, forms, z)
    after = Points(z, np.c_[before.misfits, -errors], np.concatenate([before.slopes, slopes], 1))
    controls = _local_log_density(after) - _local_log_density(before)
    known = posterior.log_evidence - squared(errors) / 2 - controls
    expected = _expected_controls(posterior, design, rng)
    lowest, highest = (float((known - each).mean() + expected.mean()) for each in (high, low))
    variance = (known - (low + high) / 2).var(ddof=1) / count + expected.var() / len(expected)
    stderr, middle = float(np.sqrt(variance + (highest - lowest) ** 2 / 12)), (lowest + highest) / 2
    is_known = highest - lowest <= 2 * allowed_error(middle)
    return Evaluation(max(middle, 0.0), stderr, None if is_known else (lowest, highest))


def _local_log_density(points: Points) -> Floats:
    """Of each point, under the Gaussian that the linearisation at it gives."""
    gradient, precision = points.gradient, points.precision
    return np.asarray(log_volume(precision) - (gradient * solved(precision, gradient)).sum(1) / 2)


def _expected_controls(
    posterior: FormPosterior, design: Floats, rng: np.random.Generator
) -> Floats:
    """For many draws, the gain in `_local_log_density`, with the noise integrated out."""
    places = posterior.resampled(_CONTROLS, rng)
    forms, z = posterior.forms[places], posterior.z[places]
    before = Points.at(posterior.misfit, forms, z)
    slopes = posterior.family.predict(forms, z, design[None], True)[1]
    after = Points(
        z, np.c_[before.misfits, 0 * slopes[..., 0]], np.concatenate([before.slopes, slopes], 1)
    )
    noise = np.linalg.solve(after.precision, slopes.mT @ slopes).trace(axis1=1, axis2=2) / 2
    return np.asarray(_local_log_density(after) - noise - _local_log_density(before))


def _log_evidences(
    posterior: FormPosterior,
    design: Floats,
    outcomes: Floats,
    rivals: Places,
    own_forms: Places,
    own_z: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Of the data with each of `outcomes`: without and with the draw that made it."""
    family, count, designs = posterior.family, len(outcomes), np.vstack([posterior.designs, design])
    probes = posterior.draws_of(rivals, _PROBES, rng)
    paths = family.predict(rivals.repeat(_PROBES), np.concatenate(probes), design[None], False)[0]
    distances = np.nan_to_num(squared(paths) - 2 * outcomes @ paths.T, nan=np.inf)
    nearest = distances.reshape(count, len(rivals), _PROBES).argmin(axis=2)
    # The first problems are the simulations under their own forms.
    others, columns = np.nonzero(rivals != own_forms[:, None])
    owners, forms = np.r_[:count, others], np.r_[own_forms, rivals[columns]]
    starts = np.r_[own_z, probes[columns, nearest[others, columns]]]
    readings = np.c_[np.tile(posterior.readings, (count, 1)), outcomes]

    def misfit(problems: Places, z: Floats) -> tuple[Floats, Floats]:
        means, slopes = family.predict(forms[problems], z, designs, True)
        return means - readings[owners[problems]], slopes

    modes = descend(misfit, np.arange(len(forms)), starts, 25, races=owners)
    scores = family.log_priors[forms] - modes.energy - log_volume(modes.precision)
    near = np.flatnonzero(scores > scores[owners] - _NEAR)
    charts = Charts(misfit, near, modes.take(near))
    logs = charts.sample(np.arange(len(near)).repeat(_INNER_DRAWS), rng)[1].reshape(len(near), -1)
    made = np.arange(count)
    truths = charts.log_weights(made, Points.at(misfit, made, own_z))
    low = log_sum(logs, 1) - np.log(_INNER_DRAWS)
    high = np.r_[log_sum(np.c_[truths, logs[:count, 1:]], 1) - np.log(_INNER_DRAWS), low[count:]]
    totals = np.full((2, count), -np.inf)
    for total, parts in zip(totals, (low, high), strict=True):
        parts = np.where(np.isfinite(parts), parts + family.log_priors[forms[near]], scores[near])
        np.logaddexp.at(total, owners[near], parts)
    return totals[0], totals[1]
