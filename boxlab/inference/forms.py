"""The posterior over a finite family of forms and their constants, under normal noise."""

from typing import Protocol

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.errors import warn
from boxlab.inference.proposals import log_sum, resample_rows, shares_of
from boxlab.inference.rto import Charts, Points, descend

CHARTS = 4  # for each form
FIRST_DRAWS = 6  # from each chart, before any form is favoured
# A form that falls so many nats behind is dropped. By Ville's inequality the true one does so with
# a probability under exp(-RULED_OUT) times the number of forms.
RULED_OUT = 18.0
_STEPS = 40
_WEIGHTLESS = 1e-15  # such a draw may lie so far out that its predictions overflow
_ASTRAY = 15.0  # nats behind a form's best anchor, at which another is in a false minimum
_FRESH_STARTS = 12


class Forms(Protocol):
    """Each form's constants are a standard normal z. One with fewer than `dim` ignores the rest."""

    log_priors: Floats
    dim: int

    def predict(
        self, forms: Places, z: Floats, designs: Floats, derive: bool
    ) -> tuple[Floats, Floats]:
        """The readings of all designs in units of the noise, and if `derive`, their slopes in z."""


class FormPosterior:
    """Weighted draws of a form and its constants. Each update weighs all the data afresh."""

    def __init__(self, family: Forms, width: int, size: int, seed: int) -> None:
        """A design has `width` numbers, and there are about `size` draws."""
        self.family, self._size, self._rng = family, size, np.random.default_rng(seed)
        self.designs, self.readings = np.empty((0, width)), np.empty(0)
        self.log_evidence = 0.0  # without the readings' factors of 2π
        counts = np.maximum(np.rint(size * np.exp(family.log_priors)), 1).astype(int)
        self.forms = np.repeat(np.arange(len(counts)), counts)
        self.z = self._rng.standard_normal((len(self.forms), family.dim))
        self.weights = (np.exp(family.log_priors) / counts)[self.forms]

    @property
    def probabilities(self) -> Floats:
        return np.asarray(np.bincount(self.forms, self.weights, len(self.family.log_priors)), float)

    def misfit(self, forms: Places, z: Floats) -> tuple[Floats, Floats]:
        means, slopes = self.family.predict(forms, z, self.designs, True)
        return means - self.readings, slopes

    def resampled(self, count: int, rng: np.random.Generator) -> Places:
        """The places of evenly weighted draws, stratified by form."""
        return np.sort(resample_rows(self.weights[None], count, rng.random(1))[0])

    def draws_of(self, forms: Places, count: int, rng: np.random.Generator) -> Floats:
        """Evenly weighted within each form, and shaped (forms, count, dim)."""
        shares = self.weights / np.maximum(self.probabilities, 1e-300)[self.forms]
        below, firsts = np.cumsum(shares), self.forms.searchsorted(forms)
        marks = (np.arange(count) + rng.random((len(forms), 1))) / count
        places = below.searchsorted((below - shares)[firsts, None] + marks)
        lasts = self.forms.searchsorted(forms, "right")[:, None] - 1
        return np.asarray(self.z[np.minimum(places, lasts)])

    def modes(self, forms: Places) -> Points:
        starts = self.draws_of(forms, CHARTS, np.random.default_rng(0))
        found = descend(self.misfit, forms.repeat(CHARTS), np.concatenate(starts), _STEPS)
        best = found.energy.reshape(-1, CHARTS).argmin(axis=1)
        return found.take(CHARTS * np.arange(len(forms)) + best)

    def observe(self, design: Floats, readings: Floats) -> None:
        self.designs = np.vstack([self.designs, design])
        self.readings = np.append(self.readings, readings)
        forms = np.unique(self.forms)
        anchors = self._anchors(forms, self.draws_of(forms, CHARTS, self._rng))
        if not self._explains(anchors):
            forms = np.arange(len(self.family.log_priors))
            starts = self._rng.standard_normal((len(forms), _FRESH_STARTS, self.family.dim))
            if not self._explains(anchors := self._anchors(forms, starts)):
                warn("No form explains the data, so the posterior, EIG and regret are doubtful.")
        scores = self.family.log_priors[forms] - anchors.energy.reshape(-1, CHARTS).min(axis=1)
        is_near = (
            scores > scores.max() - RULED_OUT - 6 * self.family.dim
        )  # the Occam factor's reach
        self._weigh(forms[is_near], anchors.take(is_near.repeat(CHARTS)))

    def _anchors(self, forms: Places, starts: Floats) -> Points:
        """Each form's modes under priors that are moved at random. They spread like draws."""
        count, z = starts.shape[1], np.concatenate(starts)
        centres = self._rng.standard_normal(z.shape)
        races = np.zeros(len(z), np.intp)
        found = descend(self.misfit, forms.repeat(count), z, _STEPS, centres, races, 8 * RULED_OUT)
        energies = found.energy.reshape(-1, count)
        order = energies.argsort(axis=1)[:, :CHARTS]
        lags = np.take_along_axis(energies, order, 1) - energies.min(axis=1, keepdims=True)
        order = np.where(lags > _ASTRAY, order[:, :1], order)
        return found.take((order + count * np.arange(len(forms))[:, None]).ravel())

    def _explains(self, anchors: Points) -> bool:
        """Twice the least energy is about chi-squared."""
        freedom = len(self.readings) + self.family.dim
        return bool(2 * anchors.energy.min() < freedom + 5 * np.sqrt(2 * freedom) + 10)

    def _weigh(self, forms: Places, anchors: Points) -> None:
        """A few draws tell how many more each form deserves."""
        charts, priors = Charts(self.misfit, forms, anchors, CHARTS), self.family.log_priors[forms]
        rows = np.arange(len(forms)).repeat(FIRST_DRAWS)
        points, logs = charts.sample(rows, self._rng)
        masses = priors + log_sum(logs.reshape(len(forms), -1), 1)
        more = np.rint(self._size / CHARTS * shares_of(masses[None])[0]).astype(int)
        further, further_logs = charts.sample(
            added := np.arange(len(forms)).repeat(more), self._rng
        )
        rows, z = np.r_[rows, added].repeat(CHARTS), np.r_[points.z, further.z]
        logs = np.r_[logs, further_logs] + (priors - np.log(CHARTS * (FIRST_DRAWS + more)))[rows]
        self.log_evidence = float(log_sum(logs, 0))
        weights = np.exp(logs - self.log_evidence)
        is_kept = (np.bincount(rows, weights)[rows] > np.exp(-RULED_OUT)) & (weights > _WEIGHTLESS)
        kept = np.flatnonzero(is_kept)[np.argsort(rows[is_kept], kind="stable")]
        self.forms, self.z, self.weights = forms[rows[kept]], z[kept], weights[kept]
