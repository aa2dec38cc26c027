"""EIG at rows of inputs under fitted models: about all that is unknown, or about predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from boxlab.core.data import Floats
from boxlab.core.modelling import Proposal
from boxlab.core.posterior import Places, Posterior
from boxlab.design.eig.draws import (
    Gains,
    Outcomes,
    contrastive_bounds,
    entropy_gains,
    spread_draws,
)
from boxlab.design.eig.precision import Evaluation, allowed_error
from boxlab.design.eig.predictions import (
    Channel,
    added_information,
    information,
    plan_information,
)
from boxlab.discovery.fit import Fit
from boxlab.discovery.fitted import FittedProgram
from boxlab.errors import InputError, Unsupported
from boxlab.inference.average import ModelAverage

NOISE = 0.03  # of a precise estimate, as a share of it
ROWS = 48  # in a precise estimate
_MORE_STRATA = 4  # for several outcomes at once
_BATCH_STRATA = 8
_FUTURES, _FEW_FUTURES = 512, 128  # imagined results: to score a `_SHORT` plan, and for all else
_SHORT = 16
_FEW_DRAWS = 20  # that still have weight after an experiment
_RESOLVED = 1.5  # nats about one prediction, past which strata are too coarse to follow it

Table = TypeVar("Table", bound=Outcomes)


class Resolution(NamedTuple):
    draws: int
    repeats: int  # outcomes from each
    strata: int  # of one outcome


@dataclass(frozen=True)
class Effort:
    rough: Resolution = Resolution(256, 8, 16)  # noqa: RUF009  (a tuple)
    precise: Resolution = Resolution(2000, 8, 32)  # noqa: RUF009
    rough_rows: int = 128  # at once


class Estimates:
    """The EIG about which model is true and about its parameters. Each row is worked out once.

    Rows that agree in the inputs that are `used` share their figure.
    """

    def __init__(
        self,
        posterior: Posterior,
        seed: int,
        effort: Effort,
        used: Sequence[bool] | None = None,
    ) -> None:
        self.posterior, self._effort, self._rng = posterior, effort, np.random.default_rng(seed)
        self._used = slice(None) if used is None else np.flatnonzero(used)
        self._is_scalar = len(posterior.data.outcomes) == 1
        self._found: dict[bool, dict[bytes, Floats]] = {True: {}, False: {}}  # by roughness
        self._tables: dict[bytes, tuple[Gains, int]] = {}
        self._futures: dict[tuple[bytes, int], Floats] = {}
        self._after: tuple[bytes, Floats, dict[Gains, Floats]] = b"", np.empty(0), {}
        self._draws = spread_draws(posterior, effort.precise.draws)

    def at(self, x: Floats, rough: bool) -> Floats:
        """Rows of the EIG and its standard error."""
        found = self._found[rough]
        for keys, some in self._missing(x, found, rough):
            found.update(zip(keys, self._estimate(some, rough), strict=True))
        return np.array([found[key] for key in self._keys(x)])

    def after(self, x: Floats, given: Floats) -> Floats:
        """The same, on average over the results of the experiments in `given`."""
        for keys, some in self._missing(x, self._tables, False):
            gains = self._table(Gains, some, False)
            self._tables.update({key: (gains, row) for row, key in enumerate(keys)})
        places = [self._tables[key] for key in self._keys(x)]
        weights, means = self._weights_after(given), self._after[2]
        for gains in {gains for gains, _ in places} - set(means):
            means[gains] = gains.given(weights).mean(axis=0)
        values = np.array([np.nan if g.undefined[i] > 0.5 else means[g][i] for g, i in places])
        return np.column_stack([values, NOISE * values])

    def alone(self, x: Floats) -> list[Evaluation]:
        """Each row's figure as it is reported, with bounds where the draws cannot resolve it."""
        return [
            self.together(row[None])
            if not self._is_scalar and _is_unresolved(value, len(self._draws))
            else Evaluation(value, stderr)
            for row, (value, stderr) in zip(x, self.at(x, False).tolist(), strict=True)
        ]

    def together(self, x: Floats) -> Evaluation:
        """A short plan gets new outcomes, since choosing it favoured lucky estimates."""
        count = _FUTURES if len(x) <= _SHORT else _FEW_FUTURES
        each, truths = list(self._imagined(x, count)), self._truths(count)
        terms = sum(each, np.zeros(each[0].shape))
        low, high, stderr = contrastive_bounds(terms, truths)
        gap, stderr = high - low, float(np.hypot(stderr, NOISE * np.sqrt(max(low, 0))))
        is_known = gap < 2 * max(stderr, allowed_error(low))
        if len(x) == 1 and self._is_scalar:
            (low, stderr), gap, is_known = self.at(x, False)[0].tolist(), 0.0, True
        elif is_known and len(x) <= _SHORT:
            low, stderr = self._by_chain_rule(x, each)
        found = Evaluation(low + gap / 2, float(np.hypot(stderr, gap / 2)))
        if not is_known:
            alone = self.at(x, False).sum(axis=0) if self._is_scalar else [np.inf] * 2
            high = min(high + 2 * stderr + 2 * gap / count**0.5, float(alone[0] + 2 * alone[1]))
            found = Evaluation(low, stderr, (max(low - 2 * stderr, 0), high))
        return self._with_sds(found, terms, truths)

    def _estimate(self, x: Floats, rough: bool) -> Floats:
        gains = self._table(Gains, x, rough)
        rows = np.c_[np.maximum(gains.value, 0), gains.stderr]
        if (is_sharp := _is_unresolved(rows[:, 0], len(gains.draws))).any() and self._is_scalar:
            size = 2 * len(gains.draws)
            rows[is_sharp] = entropy_gains(self.posterior, x[is_sharp], self._rng, size)
        rows[gains.undefined > 0.5] = np.nan
        return np.asarray(rows)

    def _by_chain_rule(self, x: Floats, terms: Sequence[Floats]) -> tuple[float, float]:
        """The lower bound again, with far less noise."""
        final = self._table(Gains, x, False)
        before = np.cumsum([np.zeros(terms[0].shape), *terms[:-1]], axis=0)
        steps = np.array([final.given(softmax(own, axis=1))[:, i] for i, own in enumerate(before)])
        # All steps stand on the same draws, so their errors add up.
        shared = steps.mean(axis=1) @ (final.stderr / np.maximum(final.value, 1e-12))
        totals = steps.sum(axis=0)
        return float(totals.mean()), float(np.hypot(shared, totals.std() / np.sqrt(len(totals))))

    def _with_sds(self, found: Evaluation, terms: Floats, truths: Places) -> Evaluation:
        """Of the best model's parameters, were it true, if enough of its draws keep any weight."""
        best, is_own = self.posterior, np.ones(len(self._draws), dtype=bool)
        if isinstance(best, ModelAverage):
            best, is_own = best.members[0], best.member_of_draw[self._draws] == 0
        if is_own[truths].sum() < _FEW_DRAWS:
            return found
        weights = softmax(terms[is_own[truths]][:, is_own], axis=1)
        overlap = np.sum(weights**2, axis=1, keepdims=True)
        if np.median(overlap) > 1 / _FEW_DRAWS:
            return found
        sd, errors, now = {}, {}, {}
        for name, chains in best.parameter_draws().items():
            if chains.shape[0] * chains.shape[1] == best.draw_count:  # or else they were thinned
                values = chains.reshape(best.draw_count, -1)[self._draws[is_own]]
                values, shape = values - values.mean(axis=0), chains.shape[2:]
                variances = weights @ values**2 - (weights @ values) ** 2
                each = np.sqrt(variances.clip(0) / (1 - overlap).clip(0.1))
                error = np.hypot(each.std(axis=0) / len(each) ** 0.5, NOISE * each.mean(axis=0))
                sd[name], errors[name] = each.mean(axis=0).reshape(shape), error.reshape(shape)
                now[name] = values.std(axis=0).reshape(shape)
        return replace(found, sd=sd, sd_stderr=errors, sd_now=now)

    def _keys(self, x: Floats) -> list[bytes]:
        return [row.tobytes() for row in x[:, self._used]]

    def _missing(
        self, x: Floats, known: Mapping[bytes, object], rough: bool
    ) -> Iterator[tuple[list[bytes], Floats]]:
        new = {key: row for key, row in zip(self._keys(x), x, strict=True) if key not in known}
        keys, size = list(new), self._effort.rough_rows if rough else ROWS
        for start in range(0, len(keys), size):
            some = keys[start : start + size]
            yield some, np.array([new[key] for key in some])

    def _table(self, kind: type[Table], x: Floats, rough: bool) -> Table:
        draws, repeats, strata = self._effort.rough if rough else self._effort.precise
        strata *= 1 if self._is_scalar else _MORE_STRATA
        return kind(self.posterior, x, self._rng, draws, repeats, strata)

    def _truths(self, count: int) -> Places:
        """The places among the draws of those that give the imagined results."""
        return np.linspace(0, len(self._draws) - 1, count).astype(np.intp)

    def _weights_after(self, given: Floats) -> Floats:
        """The draws', after each of some imagined results of these experiments."""
        if self._after[0] != given.tobytes():
            step = 1 if len(given) <= _SHORT else 8
            terms = sum(each[::step] for each in self._imagined(given, _FEW_FUTURES))
            self._after = given.tobytes(), _tempered(np.asarray(terms, float)), {}
        return self._after[1]

    def _imagined(self, x: Floats, count: int) -> Iterator[Floats]:
        """For each row, the log-likelihood of imagined results, shaped (futures, draws)."""
        seen, known = Counter[bytes](), self._futures if count == _FEW_FUTURES else {}
        truths = self._draws[self._truths(count)]
        for key, row in zip(self._keys(x), x[:, None], strict=True):
            seen[key] += 1  # a replicate has results of its own
            if (name := (key, seen[key])) not in known:
                outcomes = self.posterior.simulate(row, truths, int(self._rng.integers(2**31)))
                terms = self.posterior.log_likelihood(row, outcomes, self._draws)[..., 0]
                is_defined = np.isfinite(terms).any(axis=1, keepdims=True)
                known[name] = np.where(is_defined, np.fmax(terms, -1e6), 0).astype(np.float32)
            yield known[name]


class PredictionEstimates(Estimates):
    """The mean, over the rows of `targets`, of the EIG about a new outcome there."""

    def __init__(
        self,
        posterior: Posterior,
        seed: int,
        effort: Effort,
        used: Sequence[bool] | None,
        targets: Floats,
    ) -> None:
        super().__init__(posterior, seed, effort, used)
        self._targets, self._channels = targets, dict[bool, Channel]()
        self._coarse: dict[bytes, tuple[Channel, int]] = {}

    def after(self, x: Floats, given: Floats) -> Floats:
        for keys, some in self._missing(x, self._coarse, False):
            channel = self._for_batches(some)
            self._coarse.update({key: (channel, row) for row, key in enumerate(keys)})
        places = [self._coarse[key] for key in self._keys(x)]
        weights, values = self._weights_after(given), np.full(len(x), np.nan)
        for channel in {channel for channel, _ in places}:
            own = [n for n, (c, i) in enumerate(places) if c is channel and c.undefined[i] <= 0.5]
            if own:
                made = channel.probabilities[[places[n][1] for n in own]]
                values[own] = added_information(made, self._batch_targets, weights).clip(0)
        return np.column_stack([values, NOISE * values])

    def alone(self, x: Floats) -> list[Evaluation]:
        made = self._table(Channel, x, False)
        found = information(made, self._wanted(False))
        return [
            Evaluation(np.nan, np.nan) if undefined > 0.5 else self._reported(*row)
            for undefined, *row in zip(made.undefined, *found, strict=True)
        ]

    def together(self, x: Floats) -> Evaluation:
        count = _FUTURES if len(x) <= _SHORT else _FEW_FUTURES
        truths = self._truths(count)
        terms = sum(self._imagined(x, count), np.zeros((count, len(self._draws))))
        if len(x) == 1:
            return self._with_sds(self.alone(x)[0], terms, truths)
        low, high, stderr = plan_information(terms, truths, self._wanted(False))
        stderr = np.hypot(stderr, NOISE * high.mean())  # for the draws' own error
        return self._with_sds(self._reported(low, high, stderr), terms, truths)

    def _estimate(self, x: Floats, rough: bool) -> Floats:
        made = self._table(Channel, x, rough)
        found = information(made, self._wanted(rough), with_stderr=not rough)
        rows = np.c_[found.low.mean(axis=1).clip(0), found.stderr]
        rows[made.undefined > 0.5] = np.nan
        return np.asarray(rows)

    def _reported(self, lows: Floats, highs: Floats, stderr: Floats) -> Evaluation:
        """From the bounds for each target. None can be told more than its own EIG."""
        if (is_sharp := highs > _RESOLVED).any():
            highs = np.where(is_sharp, np.fmax(self._ceilings, highs), highs)
        low, high, error = max(float(lows.mean()), 0), max(float(highs.mean()), 0), float(stderr)
        if high - low < 2 * max(error, allowed_error(low)):
            return Evaluation((low + high) / 2, float(np.hypot(error, (high - low) / 4)))
        return Evaluation(low, error, (max(low - 2 * error, 0), high + 2 * error))

    @cached_property
    def _ceilings(self) -> Floats:
        if not self._is_scalar:
            raise Unsupported(
                "These runs would tell more about several outcomes at once than the models' draws "
                "can measure. Predict nearer to the data, or design without predictions."
            )
        return entropy_gains(self.posterior, self._targets, self._rng, len(self._draws)) @ [1, 2]

    def _wanted(self, rough: bool) -> Channel:
        if rough not in self._channels:
            channel = self._table(Channel, self._targets, rough)
            if channel.undefined.max() > 0.5:
                place = int(channel.undefined.argmax()) + 1
                raise InputError(
                    f"The models' outcome is undefined (NaN or infinite) at design {place} of "
                    "those to predict at."
                )
            self._channels[rough] = channel
        return self._channels[rough]

    @cached_property
    def _batch_targets(self) -> Floats:
        return self._for_batches(self._targets).probabilities

    def _for_batches(self, x: Floats) -> Channel:
        """All the draws, of which a plan leaves few, but few strata, since each step costs more."""
        draws, repeats, _ = self._effort.precise
        strata = _BATCH_STRATA * (1 if self._is_scalar else _MORE_STRATA)
        return Channel(self.posterior, x, self._rng, draws, repeats, strata)


class SummedEstimates:
    """Of outcomes whose models share nothing, so that their gains add up."""

    def __init__(self, parts: Sequence[Estimates]) -> None:
        self._parts = parts

    def at(self, x: Floats, rough: bool) -> Floats:
        return _summed([part.at(x, rough) for part in self._parts])

    def after(self, x: Floats, given: Floats) -> Floats:
        return _summed([part.after(x, given) for part in self._parts])

    def alone(self, x: Floats) -> list[Evaluation]:
        return list(map(_total, zip(*(part.alone(x) for part in self._parts), strict=True)))

    def together(self, x: Floats) -> Evaluation:
        return _total([part.together(x) for part in self._parts])


def estimates_for(
    posterior: Posterior,
    targets: Floats | None,
    seed: int,
    effort: Effort,
    used: Sequence[bool] | None = None,
) -> Estimates | SummedEstimates:
    """About the outcomes at the rows of `targets`, or without any, about all that is unknown."""
    if targets is None:
        return Estimates(posterior, seed, effort, used)
    parts = [
        PredictionEstimates(factor, seed + place, effort, used, targets)
        for place, factor in enumerate(_factors(posterior))
    ]
    return parts[0] if len(parts) == 1 else SummedEstimates(parts)


def _factors(posterior: Posterior) -> Sequence[Posterior]:
    """One for each outcome, if each had a search of its own."""
    count = len(posterior.data.outcomes)
    if count == 1 or not isinstance(posterior, ModelAverage):
        return [posterior]
    models = [m for m in posterior.members if isinstance(m, FittedProgram) and len(m.fits) == count]
    if len(models) < len(posterior.members):
        return [posterior]
    factors = []
    for place in range(count):
        weights = defaultdict[Fit, float](float)  # several models may share a fit
        for model, weight in zip(models, posterior.weights, strict=True):
            weights[model.fits[place]] += weight
        members = {
            str(number): FittedProgram([fit], Proposal("", ""), fit.data, ())
            for number, fit in enumerate(weights)
        }
        factors.append(ModelAverage(members, np.array(list(weights.values()))))
    return factors


def _summed(parts: Sequence[Floats]) -> Floats:
    values, errors = np.moveaxis(np.array(parts), 2, 0)
    return np.column_stack([values.sum(axis=0), np.linalg.norm(errors, axis=0)])


def _total(parts: Sequence[Evaluation]) -> Evaluation:
    eig, stderr = _summed([np.array([[part.eig, part.stderr]]) for part in parts])[0].tolist()
    if not any(part.bounds for part in parts):
        return Evaluation(eig, stderr)
    ends = [p.bounds or (max(p.eig - 2 * p.stderr, 0), p.eig + 2 * p.stderr) for p in parts]
    low, high = np.sum(ends, axis=0).tolist()
    return Evaluation(eig, stderr, (low, high))


def _is_unresolved(gains: Floats | float, draws: int) -> NDArray[np.bool_]:
    return np.asarray(gains > np.log(draws) / 2.5)


def _tempered(terms: Floats) -> Floats:
    """Weights, as after a smaller plan like it, where this one would leave too few draws."""
    while np.median(np.sum((weights := softmax(terms, axis=1)) ** 2, axis=1)) > 1 / _FEW_DRAWS:
        terms = terms / 1.5
    return np.asarray(weights)
