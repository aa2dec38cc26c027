"""An inquiry under the models that `discover` fitted: about them and their parameters together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from boxlab.core.data import Column, Floats
from boxlab.core.reading import quote
from boxlab.core.space import Design, Observation
from boxlab.data.dataset import Encoded
from boxlab.design.belief import Watch
from boxlab.design.eig.draws import Gains, contrastive_bounds, entropy_gains, spread_draws
from boxlab.design.eig.precision import Evaluation, InformationGain, allowed_error
from boxlab.design.inquiry import Inquiry
from boxlab.design.sheets import with_further_rows
from boxlab.discovery.fitted import FittedProgram
from boxlab.discovery.folder import Stored, refitted
from boxlab.discovery.values import check_values
from boxlab.errors import ImpossibleObservation, InputError, warn
from boxlab.inference.average import Pool
from boxlab.model.loader import read_outcome
from boxlab.model.spaces import Choices, DeclaredSpace, Field, Real, is_whole
from boxlab.model.world import plain_numbers
from boxlab.text import spelled

# Draws, outcomes from each, and strata of one outcome. Several outcomes need more strata.
_ROUGH, _PRECISE, _MORE_STRATA = (256, 8, 16), (2000, 8, 32), 4
_NOISE = 0.03  # of a precise estimate, as a share of it
_ROWS = 48  # in a precise estimate
_LENGTH = range(33, 65)  # of the tables for which one of our programs is compiled just once
_FOREIGN_ROWS = 768  # in a rough estimate, where every new table means a compilation
_MINOR_WEIGHT = 0.5  # of the models that use an input, below which it is worth saying so
_FUTURES, _FEW_FUTURES = 512, 128  # imagined results: to score a `_SHORT` plan, and for all else
_SHORT = 16
_FEW_DRAWS = 20  # that still have weight after an experiment


class FittedSpace(DeclaredSpace):
    """Labels have the codes that were fitted, whichever of them the design lists.

    A measurement or a candidate may lie outside the ranges, but has a known label, and is whole
    if the fitted values were.
    """

    def __init__(self, design: Mapping[str, Any], inputs: tuple[Column, ...]) -> None:
        super().__init__({column.name: design[column.name] for column in inputs})
        self.columns, widest = inputs, dict[str, Any]()
        for column, field in zip(inputs, self.fields.values(), strict=True):
            labels = field.values if isinstance(field, Choices) and field.are_labels else ()
            if unknown := [label for label in labels if label not in column.levels]:
                raise InputError(f"The models know no {column.name!r} labelled {unknown[0]!r}.")
            if column.kind == "category" and not labels:
                raise InputError(f"The design of {column.name!r} must be a list of its labels.")
            if labels:
                widest[column.name] = list(column.levels)
            elif column.kind == "real" or isinstance(field, Real):
                widest[column.name] = Real(0, 1, bounded=False)
            else:
                is_count = column.kind == "count"
                widest[column.name] = range(2**31) if is_count else [column.low, column.high]
        self._widest = DeclaredSpace(widest)

    def read(self, value: object) -> Design:
        design = self._widest.read(value)
        for name, field in self.fields.items():
            if is_whole(field) and isinstance(number := design[name], float):
                design[name] = int(number) if number.is_integer() else number
        return design

    def parse(self, value: object) -> Design:
        return super().parse(super().read(value))

    def design_at(self, row: Floats) -> Design:
        pairs = zip(self.columns, self._widest.fields.values(), row.tolist(), strict=True)
        return self.read(
            [c.levels[int(v)] if getattr(f, "are_labels", False) else v for c, f, v in pairs]
        )


class _Subspace(DeclaredSpace):
    """The designs of `whole` that have the `held` values."""

    def __init__(self, whole: FittedSpace, held: Mapping[str, Any]) -> None:
        free = {name: _declared(field) for name, field in whole.fields.items() if name not in held}
        super().__init__(free or {name: [value] for name, value in held.items()})
        self._whole, self._held, self.columns = whole, held, whole.columns

    def read(self, value: object) -> Design:
        return self._whole.read(value)

    def format(self, design: Design) -> str:
        return self._whole.format(design)

    def from_unit(self, point: Floats) -> Design:
        return self._filled(super().from_unit(point))

    def every_design(self) -> list[Design] | None:
        return (designs := super().every_design()) and list(map(self._filled, designs))

    def _filled(self, design: Design) -> Design:
        return {name: self._held.get(name, design.get(name)) for name in self._whole.fields}


class FittedInquiry(Inquiry):
    """It uses the stored draws until it is told more rows. Then the programs are sampled again."""

    space: FittedSpace
    noise, most_options = _NOISE, 4 * _ROWS

    def __init__(self, stored: Stored, seed: int) -> None:
        self._stored, self.seed, self.outcomes = stored, seed, stored.data.outcomes
        self.space = FittedSpace(stored.design, stored.data.inputs)
        fits = [fit for model in stored.models for fit in model.fits]
        self._is_foreign = not all(fit.templated for fit in fits)
        self.most_rounds = 1 if self._is_foreign else None
        self._told: list[Observation] = []

    @property
    def posterior(self) -> Pool:
        return self._estimates.pool

    @property
    def rows(self) -> int:
        return len(self._stored.data) + len(self._told)

    @property
    def measured(self) -> list[Design]:
        return list(map(self.space.design_at, self.posterior.data.x))

    @property
    def searched(self) -> DeclaredSpace:
        """An input that no model uses is held at a usual value."""
        x, held = self.posterior.data.x, {}
        some = list(map(self.space.design_at, x[:: len(x) // 99 + 1]))
        for name, field in self.space.fields.items():
            if not self._estimates.usage[name]:
                usual = sorted(design[name] for design in some)[len(some) // 2]
                held[name] = usual if _holds(field, usual) else field.from_unit(0.5)
        return _Subspace(self.space, held)

    def record(self, design: object, outcome: object) -> Observation:
        parsed, data = self.space.read(design), self._stored.data
        try:
            y = read_outcome(outcome, self.outcomes)[None]
            check_values(replace(data, x=np.array([self.space.inputs(parsed)]), y=y))
        except InputError as error:
            raise ImpossibleObservation(
                f"Impossible observation {quote(outcome)} at {spelled(parsed)}. {error}"
            ) from None
        told = plain_numbers(y[0], self.outcomes)
        self._told.append(Observation(parsed, told, self.space.inputs(parsed), tuple(y[0])))
        vars(self).pop("_estimates", None)
        return self._told[-1]

    def anew(self) -> Self:
        return type(self)(self._stored, self.seed)

    def score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design] = ()) -> Floats:
        x = self._inputs(designs)
        return (
            self._estimates.after(x, self._inputs(given)) if given else self._estimates.at(x, rough)
        )

    def gain(
        self, designs: Sequence[Design], tolerance: float | None, watch: Watch | None = None
    ) -> InformationGain:
        found = np.empty((len(designs), 2))
        for start in range(0, len(designs), _ROWS):
            places = np.arange(start, min(start + _ROWS, len(designs)))
            found[places] = self.score(designs[start : start + _ROWS], False)
            if watch:
                watch(places, found[places])
        if (is_undefined := np.isnan(found[:, 0])).any():
            where = spelled(designs[int(is_undefined.argmax())])
            raise InputError(f"The models' outcome is undefined (NaN or infinite) at {where}.")
        bounds = np.full(found.shape, np.nan)
        if len(self.outcomes) > 1:
            for place in np.flatnonzero(_is_unresolved(found[:, 0], self.posterior.draw_count)):
                alone = self._estimates.together(self._inputs([designs[int(place)]]))
                found[place], bounds[place] = (alone.eig, alone.stderr), alone.bounds or np.nan
        return InformationGain(found[:, 0], found[:, 1], bounds)

    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        return self._estimates.together(self._inputs(plan))

    def notes(self) -> list[str]:
        usage, models = self._estimates.usage, len(self.posterior.members)
        return [*self._stored.notes, *self._estimates.notes, *_on_inputs(usage, models)]

    @cached_property
    def _estimates(self) -> "Estimates":
        models, notes, data = list(self._stored.models), list[str](), self._stored.data
        if self._told:
            x = np.array([seen.inputs for seen in self._told])
            y = np.array([seen.outcome for seen in self._told])
            rows = replace(data, x=np.vstack([data.x, x]), y=np.vstack([data.y, y]))
            if self._stored.may_be_told_again:
                told = Encoded(replace(data, x=x, y=y), (), (), "The lab", ())
                rows, note = with_further_rows(data, told, Pool(models))
                notes.append(note)
            if len(rows) > len(data):
                models, failures = refitted(self._stored, rows)
                notes += failures
        models, left_out = _without_row_latents(models)
        if not models[0].converged:
            warn("The best model's chains disagree on how it fits.")
        return Estimates(Pool(models), self.seed, self._is_foreign, [*notes, *left_out])

    def _inputs(self, designs: Sequence[Design]) -> Floats:
        return np.array(list(map(self.space.inputs, designs)))


class Estimates:
    """EIG at rows of inputs, each worked out once. Rows that the models see as one share it."""

    def __init__(self, pool: Pool, seed: int, is_foreign: bool, notes: Sequence[str]) -> None:
        self.pool, self.notes, self._rng = pool, notes, np.random.default_rng(seed)
        self._rough_rows = _FOREIGN_ROWS if is_foreign else _LENGTH[-1]
        self._found: dict[bool, dict[bytes, Floats]] = {True: {}, False: {}}  # by roughness
        self._tables: dict[bytes, tuple[Gains, int]] = {}
        self._futures: dict[tuple[bytes, int], Floats] = {}
        self._after: tuple[bytes, Floats, dict[Gains, Floats]] = b"", np.empty(0), {}
        self._draws = spread_draws(pool, _PRECISE[0])

    @cached_property
    def usage(self) -> dict[str, float]:
        """For each input, the weight of the models whose likelihood depends on it."""
        data = self.pool.data
        spread = [np.linspace(0, len(data) - 1, min(len(data), n)).astype(int) for n in (8, 200)]
        shares = self._usage_in(spread[0], range(len(data.inputs)))
        if len(doubtful := np.flatnonzero(shares < _MINOR_WEIGHT)):
            # An input may matter at only one label, its own or another's.
            firsts = [np.unique(values, return_index=True)[1] for values in data.x.T]
            rows = np.concatenate([spread[1], *(each for each in firsts if len(each) <= 200)])
            shares[doubtful] = self._usage_in(np.unique(rows), doubtful.tolist())
        return {each.name: float(share) for each, share in zip(data.inputs, shares, strict=True)}

    def _usage_in(self, rows: NDArray[np.intp], places: Sequence[int]) -> Floats:
        """From these measured rows, and the same with each input in turn at another value."""
        x = self.pool.data.x
        moved = np.tile(x[rows], (1 + len(places), 1, 1))
        for block, place in zip(moved[1:], places, strict=True):
            distinct, ranks = np.unique(x[:, place], return_inverse=True)
            steps = 1 + np.arange(len(rows)) * 7 % max(len(distinct) - 1, 1)
            block[:, place] = distinct[(ranks[rows] + steps) % len(distinct)]
        probes, size = moved.reshape(-1, x.shape[1]), self._rough_rows
        # Two tables of outcomes need the same compiled code as the EIG's many.
        outcomes = np.stack([self.pool.data.y[rows], self.pool.data.y[rows[::-1]]])
        used = []
        for member in self.pool.members:
            draws, parts = np.arange(0, member.draw_count, 125), []
            for start in range(0, len(probes), size):
                some = _padded(probes[start : start + size])
                y = outcomes[:, (start + np.arange(len(some))) % len(rows)]
                parts.append(member.log_likelihood(some, y, draws))
            terms = np.concatenate(parts, axis=2)[..., : len(probes)].reshape(-1, *moved.shape[:2])
            used.append(~np.isclose(terms[:, 1:], terms[:, :1], 1e-10, 0).all(axis=(0, 2)))
        return np.asarray(self.pool.weights @ np.array(used))

    def at(self, x: Floats, rough: bool) -> Floats:
        """Rows of the EIG and its standard error."""
        found = self._found[rough]
        for keys, some, gains in self._missing(x, found, rough):
            rows = np.c_[np.maximum(gains.value, 0), gains.stderr]
            is_sharp = _is_unresolved(rows[:, 0], len(gains.draws))
            if is_sharp.any() and len(self.pool.data.outcomes) == 1:
                size = 2 * len(gains.draws)
                rows[is_sharp] = entropy_gains(self.pool, some, self._rng, size)[is_sharp]
            rows[gains.undefined > 0.5] = np.nan
            found.update(zip(keys, rows, strict=False))
        return np.array([found[key] for key in self._keys(x)])

    def after(self, x: Floats, given: Floats) -> Floats:
        """The same, on average over the results of the experiments in `given`."""
        for keys, _, gains in self._missing(x, self._tables, False):
            self._tables.update({key: (gains, row) for row, key in enumerate(keys)})
        places = [self._tables[key] for key in self._keys(x)]
        if self._after[0] != given.tobytes():
            step = 1 if len(given) <= _SHORT else 8
            terms = sum(each[::step] for each in self._imagined(given, _FEW_FUTURES))
            self._after = given.tobytes(), _tempered(np.asarray(terms, float)), {}
        _, weights, means = self._after
        for gains in {gains for gains, _ in places} - set(means):
            means[gains] = gains.given(weights).mean(axis=0)
        values = np.array([np.nan if g.undefined[i] > 0.5 else means[g][i] for g, i in places])
        return np.column_stack([values, _NOISE * values])

    def together(self, x: Floats) -> Evaluation:
        """A short plan gets new outcomes, since choosing it favoured lucky estimates."""
        count = _FUTURES if len(x) <= _SHORT else _FEW_FUTURES
        each, truths = list(self._imagined(x, count)), self._truths(count)
        terms = sum(each, np.zeros(each[0].shape))
        low, high, stderr = contrastive_bounds(terms, truths)
        gap, stderr = high - low, float(np.hypot(stderr, _NOISE * np.sqrt(max(low, 0))))
        is_known = gap < 2 * max(stderr, allowed_error(low))
        if len(x) == len(self.pool.data.outcomes) == 1:
            (low, stderr), gap, is_known = self.at(x, False)[0].tolist(), 0.0, True
        elif is_known and len(x) <= _SHORT:
            low, stderr = self._by_chain_rule(x, each)
        found = Evaluation(low + gap / 2, float(np.hypot(stderr, gap / 2)))
        if not is_known:
            alone = (
                self.at(x, False).sum(axis=0) if len(self.pool.data.outcomes) == 1 else [np.inf] * 2
            )
            high = min(high + 2 * stderr + 2 * gap / count**0.5, float(alone[0] + 2 * alone[1]))
            found = Evaluation(low, stderr, (max(low - 2 * stderr, 0), high))
        return self._with_sds(found, terms, truths)

    def _by_chain_rule(self, x: Floats, terms: Sequence[Floats]) -> tuple[float, float]:
        """The lower bound again, with far less noise."""
        final = self._gains(x, False)
        before = np.cumsum([np.zeros(terms[0].shape), *terms[:-1]], axis=0)
        steps = np.array([final.given(softmax(own, axis=1))[:, i] for i, own in enumerate(before)])
        # All steps stand on the same draws, so their errors add up.
        shared = steps.mean(axis=1) @ (final.stderr / np.maximum(final.value, 1e-12))[: len(x)]
        totals = steps.sum(axis=0)
        return float(totals.mean()), float(np.hypot(shared, totals.std() / np.sqrt(len(totals))))

    def _with_sds(self, found: Evaluation, terms: Floats, truths: NDArray[np.intp]) -> Evaluation:
        """Of the best model's parameters, were it true, if enough of its draws keep any weight."""
        best, is_own = self.pool.members[0], self.pool.member_of_draw[self._draws] == 0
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
                error = np.hypot(each.std(axis=0) / len(each) ** 0.5, _NOISE * each.mean(axis=0))
                sd[name], errors[name] = each.mean(axis=0).reshape(shape), error.reshape(shape)
                now[name] = values.std(axis=0).reshape(shape)
        return replace(found, sd=sd, sd_stderr=errors, sd_now=now)

    def _keys(self, x: Floats) -> list[bytes]:
        return [row.tobytes() for row in x[:, np.flatnonzero(list(self.usage.values()))]]

    def _missing(
        self, x: Floats, known: Mapping[bytes, object], rough: bool
    ) -> Iterator[tuple[list[bytes], Floats, Gains]]:
        new = {key: row for key, row in zip(self._keys(x), x, strict=True) if key not in known}
        keys, size = list(new), self._rough_rows if rough else _ROWS
        for start in range(0, len(keys), size):
            some = keys[start : start + size]
            rows = _padded(np.array([new[key] for key in some]))
            yield some, rows, self._gains(rows, rough)

    def _gains(self, x: Floats, rough: bool) -> Gains:
        draws, repeats, strata = _ROUGH if rough else _PRECISE
        strata *= 1 if len(self.pool.data.outcomes) == 1 else _MORE_STRATA
        return Gains(self.pool, _padded(x), self._rng, draws, repeats, strata)

    def _truths(self, count: int) -> NDArray[np.intp]:
        """The places among the draws of those that give the imagined results."""
        return np.linspace(0, len(self._draws) - 1, count).astype(np.intp)

    def _imagined(self, x: Floats, count: int) -> Iterator[Floats]:
        """For each row, the log-likelihood of imagined results, shaped (futures, draws)."""
        seen, known = Counter[bytes](), self._futures if count == _FEW_FUTURES else {}
        truths = self._draws[self._truths(count)]
        for key, row in zip(self._keys(x), x, strict=True):
            seen[key] += 1  # a replicate has results of its own
            if (name := (key, seen[key])) not in known:
                rows = np.repeat(row[None], _LENGTH[-1], axis=0)
                outcomes = self.pool.simulate(rows, truths, int(self._rng.integers(2**31)))[:, 0]
                tables = outcomes.reshape(-1, len(rows), outcomes.shape[1])  # a future in each cell
                terms = self.pool.log_likelihood(rows, tables, self._draws).swapaxes(1, 2)
                terms = np.concatenate(terms)
                is_defined = np.isfinite(terms).any(axis=1, keepdims=True)
                known[name] = np.where(is_defined, np.fmax(terms, -1e6), 0).astype(np.float32)
            yield known[name]


def _is_unresolved(gains: Floats, draws: int) -> NDArray[np.bool_]:
    return np.asarray(gains > np.log(draws) / 2.5)


def _tempered(terms: Floats) -> Floats:
    """Weights, as after a smaller plan like it, where this one would leave too few draws."""
    while np.median(np.sum((weights := softmax(terms, axis=1)) ** 2, axis=1)) > 1 / _FEW_DRAWS:
        terms = terms / 1.5
    return np.asarray(weights)


def _without_row_latents(models: list[FittedProgram]) -> tuple[list[FittedProgram], list[str]]:
    """The EIG would count what a row tells of its own latent, which is of no use for the next."""
    unfit = [model for model in models if model.weight and model.has_row_latents()]
    why = "has a latent for each row, which the stored draws cannot integrate out."
    kept = [model for model in models if model not in unfit]
    if not any(model.weight for model in kept):
        raise InputError(f"Cannot design under {unfit[0].summary}: it {why}")
    return kept, [f"Left out {each.summary} ({each.weight:.1%}): it {why}" for each in unfit]


def _on_inputs(usage: Mapping[str, float], models: int) -> Iterator[str]:
    for name, share in usage.items():
        if not share:
            who = "No model uses it" if models > 1 else "The model does not use it"
            yield f"{name!r} does not matter. {who}, so any value will do."
        elif share < _MINOR_WEIGHT:
            yield f"{name!r} matters only in models that have {share:.1%} of the weight."


def _declared(field: Field) -> Any:
    return list(field.values) if isinstance(field, Choices) else field


def _holds(field: Field, value: Any) -> bool:
    if isinstance(field, Choices):
        return value in field.values
    return field.accept(float(value)) is not None


def _padded(x: Floats) -> Floats:
    return np.resize(x, (max(len(x), _LENGTH[0]), x.shape[1]))
