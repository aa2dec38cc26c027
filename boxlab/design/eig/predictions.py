"""EIG about predictions under any posterior: the mean over targets of I(outcome; outcome there).

Each outcome is reduced to a few strata, whose probabilities are known under every draw. Given the
draw, two outcomes are independent, so their joint table is one matrix product. Its mutual
information is biased upwards by O(1 / draws), which Miller and Madow's term removes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.design.eig.draws import BLOCKS, Outcomes

_TINY, _HUGE = 1e-300, 1e100


class Channel(Outcomes):
    """`probabilities`, shaped (rows, strata, draws), are those of each stratum under each draw.

    They are a quadrature of the likelihood, which becomes binning where that is narrower than they.
    """

    def _keep(self, terms: Floats) -> None:
        terms = np.ascontiguousarray(np.fmax(terms, -_HUGE).clip(max=_HUGE))
        terms -= terms.max(axis=2, keepdims=True)
        masses = np.nan_to_num(self.masses, nan=1.0)
        with np.errstate(divide="ignore"):
            terms += np.log(masses / np.exp(terms).sum(axis=2))[..., None]
        self.probabilities: Floats = softmax(terms, axis=1)

    @property
    def noise(self) -> Floats:
        """What the choice of strata adds to a gain's relative error, at each row."""
        count = self.simulated if self.is_scalar else 4 * self.masses.shape[1]
        return np.where(self.is_summed, 0.0, np.sqrt(2 / count))


class Information(NamedTuple):
    """For each target, after an axis for the rows if there are several."""

    low: Floats  # the two differ only where the draws are too few to say
    high: Floats
    stderr: Floats  # of the mean over targets


def information(made: Channel, wanted: Channel, with_stderr: bool = True) -> Information:
    """What an outcome at each row of `made` tells of one at each row of `wanted`."""
    ours, theirs = made.probabilities, wanted.probabilities
    count = ours.shape[2]
    values, bias, log_ratios = _joint(ours, theirs, np.full(count, 1 / count))
    if not with_stderr:
        return Information(values, values, np.zeros(len(values)))
    through = log_ratios.reshape(-1, theirs[..., 0].size) @ theirs.reshape(-1, count)
    influence = (through.reshape(ours.shape) * ours).sum(axis=1) / len(theirs)
    blocks = [part.mean(axis=1) for part in np.array_split(influence, min(BLOCKS, count), axis=1)]
    noise = np.hypot(made.noise, wanted.noise.mean()) * values.mean(axis=1)
    variance = np.var(blocks, axis=0, ddof=1) / len(blocks) + noise**2 + bias.mean(axis=1) ** 2 / 4
    return Information(values, values, np.sqrt(variance))


def added_information(made: Floats, wanted: Floats, weights: Floats) -> Floats:
    """The mean at each row, after results that leave the draws with each row of `weights`.

    `made` and `wanted` are channels' probabilities. Results and targets are paired off in turn.
    """
    turns = np.arange(max(len(weights), len(wanted)))
    paired = wanted[turns % len(wanted)], weights[turns % len(weights), None]
    return np.asarray(_joint(made, *paired)[0].mean(axis=1))


def plan_information(terms: Floats, truths: Places, wanted: Channel) -> Information:
    """Of a plan, from the log-likelihoods of its imagined results, shaped (results, draws).

    The upper bound counts the draw that gave each result, whose place is in `truths`. The lower
    one, Barber and Agakov's, predicts without it.
    """
    chances, is_own = wanted.probabilities, np.arange(terms.shape[1]) == truths[:, None]
    weights = softmax(terms, axis=1)
    before, after = chances.mean(axis=2), np.tensordot(weights, chances, (1, 2))
    unaided = np.tensordot(softmax(np.where(is_own, -np.inf, terms), axis=1), chances, (1, 2))
    floor = before / terms.shape[1] ** 2 + _TINY
    gap = chances[..., truths].transpose(2, 0, 1) * np.log((after + floor) / (unaided + floor))
    gains = (after * np.log((after + _TINY) / (before + _TINY))).sum(axis=2)
    # The fall in the target's own EIG has the same mean, and for a normal one it has no noise.
    noise = entr(chances).sum(axis=1)
    own_before = entr(before).sum(axis=1) - noise.mean(axis=1)
    fall = own_before - (entr(after).sum(axis=2) - weights @ noise.T)
    each, control = gains.mean(axis=1), (gains - fall).mean(axis=1)
    share = np.cov(each, control)[0, 1] / (control.var(ddof=1) + _TINY)
    high = (gains - share * (gains - fall)).mean(axis=0)
    spread = np.std(each - share * control) / np.sqrt(len(each))
    stderr = np.hypot(spread, wanted.noise.mean() * high.mean())
    low = high - gap.sum(axis=2).mean(axis=0).clip(0)
    return Information(low, high, stderr)


def _joint(ours: Floats, theirs: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The information and the bias that was taken off it, (rows, targets); and the log ratios."""
    shape, count = (*ours.shape[:2], *theirs.shape[:2]), ours.shape[2]
    weights = np.broadcast_to(weights, (len(theirs), 1, count))
    flat, weighted = ours.reshape(-1, count), (theirs * weights).reshape(-1, count)
    joint = (flat @ weighted.T).reshape(shape) + _TINY
    first, second = joint.sum(axis=3), joint[0].sum(axis=0)
    log_ratios = np.log(joint / first[..., None] / second)
    squared, overlap = flat**2, weights[:, 0] ** 2
    bias = (
        np.einsum("rots,rots->rt", (squared @ (weighted**2).T).reshape(shape), 1 / joint)
        - ((squared @ overlap.T).reshape(first.shape) / first).sum(axis=1)
        - ((weighted**2).sum(axis=1).reshape(second.shape) / second).sum(axis=1)
        + overlap.sum(axis=1)
    ) / 2
    return np.einsum("rots,rots->rt", joint, log_ratios) - bias, bias, log_ratios
