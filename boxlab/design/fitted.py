"""An inquiry under the models that `discover` fitted: about them, or about their predictions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.posterior import evenly_spaced
from boxlab.core.reading import quote
from boxlab.core.space import Design, Observation
from boxlab.data.dataset import Encoded
from boxlab.data.dates import date_text
from boxlab.design.belief import Watch
from boxlab.design.eig.draws import spread_draws
from boxlab.design.eig.fitted import NOISE, ROWS, Effort, Estimates, SummedEstimates, estimates_for
from boxlab.design.eig.precision import Evaluation, InformationGain
from boxlab.design.inquiry import MAX_PREDICTIONS, Inquiry
from boxlab.design.sheets import appended, with_further_rows
from boxlab.discovery.fitted import FittedProgram
from boxlab.discovery.folder import Stored, refitted
from boxlab.discovery.values import check_values
from boxlab.errors import ImpossibleObservation, InputError, Unsupported, warn
from boxlab.inference.average import Pool
from boxlab.model.loader import read_outcome
from boxlab.model.spaces import Choices, DeclaredSpace, Field, Real, is_whole
from boxlab.model.world import plain_numbers
from boxlab.text import spelled

_SANDBOXED = Effort(rough_rows=768)  # where every new table means a compilation
_MINOR_WEIGHT = 0.5  # of the models that use an input, below which it is worth saying so
_NEGLIGIBLE_WEIGHT = 0.05  # of models with autoregressive errors, below which they are left out
_CENSORED = (
    "Cannot design from fits to censored rows: they do not say how a new run would be censored. "
    "Write the model as a file with `limits`, and give your table as its data."
)


class FittedSpace(DeclaredSpace):
    """Labels have the codes that were fitted, whichever of them the design lists.

    A measurement or a candidate may lie outside the ranges, but has a known label, and is whole
    if the fitted values were. The numbers of groups are labels too.
    """

    def __init__(self, stored: Stored) -> None:
        inputs, design = stored.data.inputs, dict(stored.design)
        grouped = {name for model in stored.models for name in model.grouped}
        self.numbered = {
            column.name: np.unique(values[~np.isnan(values)]).astype(int).tolist()
            for column, values in zip(inputs, stored.data.x.T, strict=True)
            if column.name in grouped and not column.levels
        }
        for name, known in self.numbered.items():
            if not (listed := [number for number in known if _spans(design[name], number)]):
                raise InputError(f"The design of {name!r} must hold a group that was measured.")
            design[name] = listed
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
            elif column.name in self.numbered:
                widest[column.name] = self.numbered[column.name]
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


class _Models(NamedTuple):
    pool: Pool
    usage: dict[str, float]  # for each input, the weight of the models that depend on it
    notes: list[str]
    estimates: Estimates | SummedEstimates


class FittedInquiry(Inquiry):
    """It uses the stored draws until it is told more rows. Then the programs are sampled again."""

    space: FittedSpace
    noise, most_options = NOISE, 4 * ROWS

    def __init__(self, stored: Stored, seed: int, predict_at: Sequence[object] = ()) -> None:
        self._stored, self.seed, self.outcomes = stored, seed, stored.data.outcomes
        self.space = FittedSpace(stored)
        if stored.data.sides.any():
            raise Unsupported(_CENSORED)
        if len(predict_at) > MAX_PREDICTIONS:
            raise InputError(f"Predictions can be at no more than {MAX_PREDICTIONS} inputs.")
        self.predict_at = list(map(self.space.read, predict_at))
        self._is_sandboxed = any(fit.sandboxed for model in stored.models for fit in model.fits)
        self.most_rounds = 1 if self._is_sandboxed else None
        self._told: list[Observation] = []

    @property
    def posterior(self) -> Pool:
        return self._models.pool

    @property
    def rows(self) -> int:
        return len(self._stored.data) + len(self._told)

    @property
    def measured(self) -> list[Design]:
        return list(map(self.space.design_at, _filled(self.posterior.data.x)))

    @property
    def searched(self) -> DeclaredSpace:
        """An input that no model uses is held at a usual value."""
        x, held = _filled(self.posterior.data.x), {}
        some = list(map(self.space.design_at, x[:: len(x) // 99 + 1]))
        for name, field in self.space.fields.items():
            if not self._models.usage[name]:
                usual = sorted(design[name] for design in some)[len(some) // 2]
                held[name] = usual if _holds(field, usual) else field.from_unit(0.5)
        return _Subspace(self.space, held)

    def record(self, design: object, outcome: object) -> Observation:
        parsed, data = self.space.read(design), self._stored.data
        try:
            y = read_outcome(outcome, self.outcomes)[None]
            check_values(replace(data, x=self._inputs([parsed]), y=y, censored=None))
        except InputError as error:
            raise ImpossibleObservation(
                f"Impossible observation {quote(outcome)} at {spelled(parsed)}. {error}"
            ) from None
        told = plain_numbers(y[0], self.outcomes)
        self._told.append(Observation(parsed, told, self.space.inputs(parsed), tuple(y[0])))
        vars(self).pop("_models", None)
        return self._told[-1]

    def anew(self) -> Self:
        return type(self)(self._stored, self.seed, self.predict_at)

    def score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design] = ()) -> Floats:
        x, estimates = self._inputs(designs), self._models.estimates
        return estimates.after(x, self._inputs(given)) if given else estimates.at(x, rough)

    def gain(
        self, designs: Sequence[Design], tolerance: float | None, watch: Watch | None = None
    ) -> InformationGain:
        rows = np.empty((len(designs), 4))
        for start in range(0, len(designs), ROWS):
            found = self._models.estimates.alone(self._inputs(designs[start : start + ROWS]))
            places = start + np.arange(len(found))
            rows[places] = [(e.eig, e.stderr, *(e.bounds or (np.nan, np.nan))) for e in found]
            if watch:
                watch(places, rows[places, :2])
        if (is_undefined := np.isnan(rows[:, 0])).any():
            where = spelled(designs[int(is_undefined.argmax())])
            raise InputError(f"The models' outcome is undefined (NaN or infinite) at {where}.")
        return InformationGain(rows[:, 0], rows[:, 1], rows[:, 2:])

    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        return self._models.estimates.together(self._inputs(plan))

    def notes(self) -> list[str]:
        usage, models = self._models.usage, len(self.posterior.members)
        roles = _on_roles(self.space, usage)
        return [*self._stored.notes, *self._models.notes, *roles, *_on_inputs(usage, models)]

    @cached_property
    def _models(self) -> _Models:
        models, notes, data = list(self._stored.models), list[str](), self._stored.data
        if self._told:
            x = np.array([seen.inputs for seen in self._told])
            y = np.array([seen.outcome for seen in self._told])
            rows = appended(data, x, y)
            if self._stored.may_be_told_again:
                told = Encoded(replace(data, x=x, y=y, censored=None), (), (), "The lab", ())
                rows, note = with_further_rows(data, told, Pool(models))
                notes.append(note)
            if len(rows) > len(data):
                models, failures = refitted(self._stored, rows)
                notes += failures
        models, left_out = _with_independent_runs(models)
        if not models[0].converged:
            warn("The best model's chains disagree on how it fits.")
        pool, effort = Pool(models), _SANDBOXED if self._is_sandboxed else Effort()
        used = np.array([_inputs_used(model) for model in models if model in pool.members])
        usage = dict(zip(self.space.fields, (pool.weights @ used).tolist(), strict=True))
        targets = self._inputs(self.predict_at) if self.predict_at else None
        estimates = estimates_for(pool, targets, self.seed, effort, list(used.sum(axis=0) > 0))
        return _Models(pool, usage, [*notes, *left_out], estimates)

    def _inputs(self, designs: Sequence[Design]) -> Floats:
        return np.array(list(map(self.space.inputs, designs)))


def inquiry_under(stored: Stored, seed: int, predict_at: Sequence[object] = ()) -> Inquiry:
    if not stored.are_systems:
        return FittedInquiry(stored, seed, predict_at)
    from boxlab.design.courses import CourseInquiry  # which loads Numba

    return CourseInquiry(cast(Any, stored), seed, predict_at)


def _inputs_used(model: FittedProgram) -> NDArray[np.bool_]:
    """A foreign program is probed, with each input in turn moved in some of the measured rows."""
    x, y = model.data.x, model.data.y
    if (names := model.inputs_used) is not None:
        return np.array([column.name in names for column in model.data.inputs], dtype=bool)
    # An input may matter at only one label, its own or another's.
    firsts = [np.unique(values, return_index=True)[1] for values in x.T]
    spread = evenly_spaced(len(x), 200)
    rows = np.unique(np.concatenate([spread, *(each for each in firsts if len(each) <= 200)]))
    moved = np.tile(x[rows], (1 + x.shape[1], 1, 1))
    for place, block in enumerate(moved[1:]):
        distinct, ranks = np.unique(x[:, place], return_inverse=True)
        steps = 1 + np.arange(len(rows)) * 7 % max(len(distinct) - 1, 1)
        block[:, place] = distinct[(ranks[rows] + steps) % len(distinct)]
    outcomes = np.tile(np.stack([y[rows], y[rows[::-1]]]), (1, len(moved), 1))
    terms = model.log_likelihood(moved.reshape(-1, x.shape[1]), outcomes, spread_draws(model, 16))
    terms = terms.reshape(-1, *moved.shape[:2])
    return np.asarray(~np.isclose(terms[:, 1:], terms[:, :1], 1e-10, 0).all(axis=(0, 2)))


def _with_independent_runs(models: list[FittedProgram]) -> tuple[list[FittedProgram], list[str]]:
    """Those under whose draws new runs are independent, and a note on each of the others."""
    serial = [model for model in models if model.has_serial_errors]
    if sum(model.weight or 0 for model in serial) > _NEGLIGIBLE_WEIGHT:
        raise Unsupported(
            f"Cannot design under {serial[0].summary}: its errors are autoregressive, so each run "
            "depends on the others. If runs are separate experiments, discover without --time."
        )
    faults = dict.fromkeys(serial, "has autoregressive errors, so each run depends on the others.")
    # The EIG would count what a row tells of its own latent, which is of no use for the next.
    why = "has a latent for each row, which the stored draws cannot integrate out."
    faults |= {model: why for model in models if model.weight and model.has_row_latents()}
    kept = [model for model in models if model not in faults]
    if not any(model.weight for model in kept):
        heaviest = max(faults, key=lambda model: model.weight or 0)
        raise InputError(f"Cannot design under {heaviest.summary}: it {faults[heaviest]}")
    return kept, [f"Left out {m.summary} ({m.weight:.1%}): it {why}" for m, why in faults.items()]


def _filled(x: Floats) -> Floats:
    """With each gap at the middle one of its column's values."""
    middles = np.sort(x, axis=0)[(~np.isnan(x)).sum(axis=0) // 2, np.arange(x.shape[1])]
    return np.where(np.isnan(x), middles, x)


def _on_roles(space: FittedSpace, usage: Mapping[str, float]) -> Iterator[str]:
    for column, (name, field) in zip(space.columns, space.fields.items(), strict=True):
        if column.dates:
            first, last = field.from_unit(0.0), field.from_unit(1.0)
            yield (
                f"{name!r} counts days since 1970-01-01: {first:.15g} is {date_text(first)}, and "
                f"{last:.15g} is {date_text(last)}."
            )
        elif column.role == "time" and usage[name]:
            yield f"For a {name!r} beyond the table's, give candidates or edit the model's design."
        elif (column.role == "group" or name in space.numbered) and usage[name]:
            yield f"A run is on a {name!r} that was measured, whose own effect is a parameter too."


def _on_inputs(usage: Mapping[str, float], models: int) -> Iterator[str]:
    for name, share in usage.items():
        if not share:
            who = "No model uses it" if models > 1 else "The model does not use it"
            yield f"{name!r} does not matter. {who}, so any value will do."
        elif share < _MINOR_WEIGHT:
            yield f"{name!r} matters only in models that have {share:.1%} of the weight."


def _declared(field: Field) -> Any:
    return list(field.values) if isinstance(field, Choices) else field


def _spans(declared: Any, number: int) -> bool:
    is_range = isinstance(declared, tuple)
    return bool(declared[0] <= number <= declared[1] if is_range else number in declared)


def _holds(field: Field, value: Any) -> bool:
    if isinstance(field, Choices):
        return value in field.values
    return field.accept(float(value)) is not None
