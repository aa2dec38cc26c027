"""EIG of new runs, about which of several fitted systems is true and about its parameters.

A search uses the systems' linearisations. A reported figure has two bounds, from runs that the real
draws simulate: the variational marginal bound above, and Barber and Agakov's below. Both use a
Gaussian around each simulated run's own fit, so neither stops at the logarithm of the draws.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import entr, logsumexp

from boxlab.core.courses import Run
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.discovery.dynamics.paths import Pieces

OFF_SCALE = 10.0  # times a state's largest reading: beyond it, a reading only says so
SIMULATIONS = 200, 2000  # the fewest, and the most, for few systems and readings
PROBES, PROPOSALS, STEPS = 32, 6, 5
_NUGGET = 0.02  # of the noise's variance, which is independent whatever the memory


class Bounds(NamedTuple):
    low: float
    high: float
    stderr: float
    structure: float  # a lower bound on the part that is about which system is true


class _Member:
    """Its coordinates w are standard normal under the Gaussian that is nearest its posterior.

    They give the parameters, and the starts that a design cannot set, which are the first run's.
    """

    def __init__(self, model: FittedSystem, is_set: np.ndarray) -> None:
        self.model, space = model, model.space
        self._count, self._unset = space.count, np.flatnonzero(~is_set & space.pieces.is_free[0])
        places = np.cumsum(space.pieces.is_free[0])[self._unset] - 1
        self._places = np.r_[: self._count, self._count + places]
        self._centre, rows = model.gaussian.mode[self._places], model.gaussian.root[self._places]
        self._root = np.linalg.qr(rows.T).R.T if len(rows) else np.zeros((0, 0))
        self.size, self._limits = len(rows), OFF_SCALE * model.noise.sizes[model.courses.measured]
        self._tolerance = model.tolerance._replace(patience=2.0)

    @property
    def draws(self) -> Floats:
        centred = self.model.points[:, self._places] - self._centre
        return np.linalg.solve(self._root, centred.T).T if self.size else centred

    def factor(self, runs: Sequence[Run]) -> Floats:
        """Cholesky's, of the correlation of the readings' errors."""
        model, blocks = self.model, []
        if not model.noise.memory:
            return np.eye(sum(len(run.times) for run in runs) * len(model.courses.measured))
        for run in runs:
            lags = np.abs(np.subtract.outer(run.times, run.times)) / model.noise.step
            shared = (1 - _NUGGET) * model.noise.memory**lags + _NUGGET * np.eye(len(lags))
            blocks.append(np.kron(np.linalg.cholesky(shared), np.eye(len(model.courses.measured))))
        return np.asarray(block_diag(*blocks))

    def at(self, pieces: Pieces, w: Floats, derive: bool) -> tuple[Floats, Floats, Floats]:
        """The readings' means and sds, shaped (points, readings), and the means' slopes in w."""
        model, z, measured = (
            self.model,
            self._centre + w @ self._root.T,
            self.model.courses.measured,
        )
        theta, stretch = model.system.priors.natural(z[:, : self._count])
        starts, widths = np.tile(pieces.known, (len(w), 1, 1)), model.space.widths[0, self._unset]
        starts[..., self._unset] = (z[:, self._count :] * widths)[:, None]
        values, slopes, _ = pieces.solve(model.system, theta, starts, self._tolerance, derive)
        is_off = ~(np.abs(values[..., measured]) < self._limits)
        values[..., measured] = np.where(is_off, self._limits, values[..., measured])
        sd = model.sd(values)[..., measured].reshape(len(w), -1)
        if derive:
            slopes = slopes[:, :, measured][..., np.r_[: self._count, self._count + self._unset]]
            slopes = np.where(is_off[..., None], 0, slopes).reshape(len(w), sd.shape[1], self.size)
            stretch = np.c_[stretch, np.tile(widths, (len(w), 1))]
            slopes = np.nan_to_num(slopes * stretch[:, None]).clip(-1e50, 1e50) @ self._root
        return values[..., measured].reshape(len(w), -1), sd, slopes


class CourseGains:
    """`is_set` says of each state whether a design gives its start. The noise is as estimated."""

    def __init__(self, models: Sequence[FittedSystem], is_set: np.ndarray) -> None:
        self._members = [_Member(model, is_set) for model in models]
        weights = np.array([model.weight or 1.0 for model in models])
        self.weights = weights / weights.sum()
        self.entropy = float(entr(self.weights).sum())

    @np.errstate(all="ignore")
    def linearised(self, runs: Sequence[Run]) -> float:
        """Bhattacharyya's distances between the systems, plus what each would learn of itself."""
        pieces, factors = Pieces(runs), [each.factor(runs) for each in self._members]
        parts = [each.at(pieces, np.zeros((1, each.size)), True) for each in self._members]
        means, unit = np.concatenate([mean for mean, _, _ in parts]), parts[0][1][0]
        noises = np.array([sd[0] / unit for _, sd, _ in parts])[..., None] * factors
        spreads = [(slopes[0] / unit[:, None]).clip(-1e5, 1e5) for _, _, slopes in parts]
        covariances = noises @ noises.swapaxes(1, 2) + [each @ each.T for each in spreads]
        volumes = np.linalg.slogdet(covariances)[1] / 2
        own = volumes - np.log(noises.diagonal(axis1=1, axis2=2)).sum(axis=1)
        told = told_apart(means / unit, covariances, self.weights)
        return float(self.weights @ (own + told))

    @np.errstate(all="ignore")
    def bounds(self, runs: Sequence[Run], seed: int) -> Bounds:
        rng, pieces = np.random.default_rng(seed % 2**64), Pieces(runs)
        factors = [each.factor(runs) for each in self._members]
        total = np.clip(10_000 / len(factors) / len(factors[0]), *SIMULATIONS)
        counts = np.maximum(np.rint(total * self.weights).astype(int), 4)
        owners, shares = (
            np.repeat(np.arange(len(counts)), counts),
            np.repeat(self.weights / counts, counts),
        )
        truths, outcomes, fits = [], [], []
        for member, count, factor in zip(self._members, counts, factors, strict=True):
            truths.append(
                w := rng.permutation(member.draws)[np.arange(count) % member.model.draw_count]
            )
            mean, sd, _ = member.at(pieces, w, False)
            errors = rng.standard_normal(mean.shape)
            outcomes.append(mean + sd * (errors @ factor.T))
            fits.append(-(errors**2).sum(axis=1) / 2 - np.log(sd * factor.diagonal()).sum(axis=1))
        y = np.concatenate(outcomes)
        evidences, learnt = np.empty((len(counts), len(y))), np.empty(len(y))
        for place, (member, truth) in enumerate(zip(self._members, truths, strict=True)):
            whitener = np.linalg.inv(factors[place]).astype(float)
            fitted, roots, evidences[place] = _refitted(member, pieces, y, whitener, rng)
            is_own = owners == place
            misses = np.einsum("bij,bi->bj", roots[is_own], truth - fitted[is_own])
            volumes = np.log(roots[is_own].diagonal(axis1=1, axis2=2)).sum(axis=1)
            gains = volumes + ((truth**2).sum(axis=1) - (misses**2).sum(axis=1)) / 2
            # One part in ten of the approximation is the posterior as it is, lest a fit go astray.
            gains = np.logaddexp(gains + np.log(0.9), np.log(0.1)) - member.model.divergence
            learnt[is_own] = gains if gains.mean() > 0 else 0
        marginal = logsumexp(evidences, axis=0, b=self.weights[:, None])
        told = np.logaddexp(
            evidences[owners, np.arange(len(y))] - marginal + np.log(0.99), np.log(0.01)
        )
        structure = float(np.clip(shares @ told, 0, self.entropy))
        highs = np.concatenate(fits) - marginal
        low, high = structure + float(shares @ learnt), float(shares @ highs)
        stderr = float(np.sqrt(shares**2 @ (highs - high) ** 2))
        return Bounds(min(low, max(high, 0)), max(low, high), stderr, structure)


def told_apart(means: Floats, covariances: Floats, weights: Floats) -> Floats:
    """What an outcome of each Gaussian tells of which it was, by Bhattacharyya's distances."""
    volumes = np.linalg.slogdet(covariances)[1] / 2
    first, second = np.triu_indices(len(means), 1)
    mixed, gaps = (covariances[first] + covariances[second]) / 2, means[first] - means[second]
    apart = (gaps * np.linalg.solve(mixed, gaps[..., None])[..., 0]).sum(axis=1) / 8
    distances = np.zeros((len(means),) * 2)
    distances[first, second] = (
        apart + (np.linalg.slogdet(mixed)[1] - volumes[first] - volumes[second]) / 2
    )
    return np.asarray(-logsumexp(-distances - distances.T, axis=1, b=weights))


def _refitted(
    member: _Member, pieces: Pieces, y: Floats, whitener: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """For each outcome: the best w, the Cholesky factor of its precision, and the log evidence."""

    def energy(w: Floats, mean: Floats, sd: Floats, y: Floats) -> Floats:
        misses = ((y - mean) / sd) @ whitener.T
        return np.asarray(
            ((misses**2).sum(axis=-1) + (w**2).sum(axis=-1)) / 2 + np.log(sd).sum(axis=-1)
        )

    probes = np.r_[np.zeros((1, member.size)), member.draws[:: member.model.draw_count // PROBES]]
    w = probes[energy(probes, *member.at(pieces, probes, False)[:2], y[:, None]).argmin(axis=1)]
    best, trial, reach = np.full(len(y), np.inf), w.copy(), np.ones((len(y), 1))
    steps, precisions = np.zeros(w.shape), np.tile(np.eye(member.size), (len(y), 1, 1))
    for _ in range(STEPS if member.size else 0):
        mean, sd, slopes = member.at(pieces, trial, True)
        is_better = (found := energy(trial, mean, sd, y)) < best
        slopes = (whitener @ (slopes / sd[..., None]).clip(-1e6, 1e6))[is_better]
        best[is_better], w[is_better] = found[is_better], trial[is_better]
        precisions[is_better] = np.eye(member.size) + slopes.swapaxes(1, 2) @ slopes
        pulls = (
            np.einsum("bri,br->bi", slopes, (((y - mean) / sd) @ whitener.T)[is_better])
            - w[is_better]
        )
        steps[is_better] = np.linalg.solve(precisions[is_better], pulls[..., None])[..., 0]
        reach = np.where(is_better[:, None], 1, reach / 4)
        trial = w + reach * steps
    roots = np.linalg.cholesky(precisions).astype(float)
    z = rng.standard_normal((PROPOSALS, *w.shape))
    drawn = w + np.linalg.solve(roots.swapaxes(1, 2), z[..., None])[..., 0]
    flat = drawn.reshape(PROPOSALS * len(y), member.size)
    energies = energy(flat, *member.at(pieces, flat, False)[:2], np.tile(y, (PROPOSALS, 1)))
    terms = (z**2).sum(axis=2) / 2 - energies.reshape(PROPOSALS, -1)
    volumes = (
        np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1) - np.log(whitener.diagonal()).sum()
    )
    return w, roots, np.asarray(logsumexp(terms, axis=0, b=1 / PROPOSALS) - volumes)
