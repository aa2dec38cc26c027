"""A program that is taken as it was written, and not trusted to be fair.

To predict, it is run again on the measured rows followed by the new ones, with its summaries
held as they were. So it needs neither `pm.Data` nor `shape=`, and its groups keep their codes.
"""

import ast
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.discovery.extraction import LONGEST_REPLY
from boxlab.discovery.values import made_up_table, possible, table
from boxlab.discovery.worker.densities import plain_densities
from boxlab.discovery.worker.guard import FILE_NAME, check_recall, check_source, explain
from boxlab.discovery.worker.memory import COLUMN, SEEN, Memory, Notes, Reporter, with_columns
from boxlab.discovery.worker.program import Bound, Program
from boxlab.discovery.worker.running import Runner
from boxlab.discovery.worker.sites import check_normalised, find_sites, unobserved_sites
from boxlab.errors import InputError

MADE_UP_ROWS = 12
REPEATED_ROWS = 50


class Script:
    def __init__(self, source: str, data: Dataset, trusted: bool) -> None:
        if len(source) > LONGEST_REPLY:
            raise InputError(f"It is longer than {LONGEST_REPLY:,} characters.")
        tree = ast.parse(source, FILE_NAME)
        check_source(tree, source)
        self._source, self._made_up = source, not len(data)
        if self._made_up:
            data = made_up_table(data, max([MADE_UP_ROWS, *(len(c.levels) for c in data.inputs)]))
        elif not trusted:  # whose list of a group's labels could pass for the outcomes
            check_recall(tree := with_columns(tree, data), data)
        self._data, self._memory = data, Memory()
        names = {SEEN: self._memory.seen, COLUMN: self._column}
        self.runner = Runner(Reporter().visit(tree), names, len(data))
        model, notes = self._run(data), self._memory.notes()
        if self._made_up and not model.observed_RVs:
            sites, origin, step = unobserved_sites(model, data)
        else:
            sites, origin, step = find_sites(model, data)
        check_normalised(model, sites, data)
        program = Program(model, sites, len(data))
        self.measured = Bound(program, slice(0, len(data)), origin, step)
        self._altered = replace(data, y=_other_outcomes(data))
        doubled = self._notes(self._extended(data.x))
        self._memory.learn(notes, doubled, partial(self._notes, self._altered), data)
        self._last: tuple[bytes, Bound] | None = None
        start = program.initial_point()
        self._probe = start + np.random.default_rng(0).uniform(-0.5, 0.5, len(start))
        self.verify(self._probe)
        self._check_range()

    def at(self, x: Floats) -> Bound:
        if self._last is None or self._last[0] != x.tobytes():
            bound = self._bind(self._extended(x), slice(len(self._data), len(self._data) + len(x)))
            self._compare(bound, plain_densities(bound.program), self._probe, np.arange(0))
            self._last = x.tobytes(), bound
        return self._last[1]

    def verify(self, point: Floats) -> None:
        """Refuse a program in which a row's density depends on more than its own inputs."""
        y = self.measured.observed(self._data.y)
        for ours, theirs in zip(self.densities(point, y), self._if_altered(point, y), strict=True):
            if not _same(ours, theirs):
                raise InputError(
                    "It uses the measured outcomes as an input, so it cannot predict. They may "
                    "appear as `observed=`, and through a few summaries that scale the priors."
                )
        self._compare(*self._repeated, point, self._repeats)

    @cached_property
    def densities(self) -> Any:
        return plain_densities(self.measured.program)

    @cached_property
    def _if_altered(self) -> Any:
        return plain_densities(self._bind(self._altered, self.measured.rows).program)

    @cached_property
    def _repeats(self) -> Any:
        """Some rows again, in another order and so that the columns' means change."""
        rows = len(self._data)
        return np.append(np.random.default_rng(0).permutation(rows)[:REPEATED_ROWS], [rows - 1] * 2)

    @cached_property
    def _repeated(self) -> tuple[Bound, Any]:
        data = self._extended(self._data.x[self._repeats])
        bound = self._bind(data, slice(len(self._data), len(data)))
        return bound, plain_densities(bound.program)

    def _compare(self, bound: Bound, densities: Any, point: Floats, repeats: Any) -> None:
        """The measured rows must keep their terms, and so must the `repeats` that follow them."""
        rows, y = len(self._data), self.measured.observed(self._data.y)
        order = np.append(np.arange(rows), repeats)
        terms = self.densities(point, y)[1][order]
        longer = densities(bound.widen(point[None], 0)[0], y[np.resize(order, bound.program.rows)])
        # A repeated row has new values of any latent variable of its own.
        kept = len(order) if bound.program.sizes == self.measured.program.sizes else rows
        if not _same(terms[:kept], longer[1][:kept]):
            raise InputError(
                "What it predicts for a row depends on the other rows or on their order, so it "
                "cannot predict new ones. Compute each row from its own inputs: no lags, ranks or "
                "row numbers, and categories indexed by their codes."
            )

    def _check_range(self) -> None:
        """It must predict for every level, and over the declared range of each real input."""
        rows = [self._data.x[0]]
        for place, column in enumerate(self._data.inputs):
            values: Any = range(len(column.levels)) if column.kind == "category" else ()
            if column.kind == "real" and column.low is not None and column.high is not None:
                values = column.low + (column.high - column.low) * np.array([0.01, 0.37, 0.99])
            rows += [np.where(np.arange(len(rows[0])) == place, one, rows[0]) for one in values]
        try:
            bound = self.at(np.array(rows)) if len(rows) > 1 else self._repeated[0]
            with suppress(InputError):  # the probe may be an invalid point
                bound.simulate(self._probe[None], 0)
        except IndexError as error:
            raise InputError(
                f"{explain(error, '')}. Give a variable one entry for every level of its "
                "category, measured or not, and index it by the codes, which start at 0."
            ) from None

    def _extended(self, x: Floats) -> Dataset:
        y = np.resize(self._data.y, (len(self._data) + len(x), len(self._data.outcomes)))
        return replace(self._data, x=np.vstack([self._data.x, x]), y=y)

    def _bind(self, data: Dataset, rows: slice) -> Bound:
        model, first = self._rerun(data), self.measured.program
        sites = []
        for site in first.sites:
            axis = int(site.transposed)
            shape = (*site.shape[:axis], len(data), *site.shape[axis + 1 :])
            sites.append(replace(site, rv=model[site.rv.name], shape=shape))
        program = Program(model, sites, len(data))
        return replace(self.measured, program=program, rows=rows, widen=_widener(first, program))

    def _notes(self, data: Dataset) -> Notes:
        self._rerun(data)
        return self._memory.notes()

    def _rerun(self, data: Dataset) -> Any:
        try:
            return self._run(data)
        except Exception as error:  # noqa: BLE001
            raise InputError(
                "It must work on any rows, but fails on other ones than the measured. "
                + explain(error, self._source)
            ) from None

    def _run(self, data: Dataset) -> Any:
        self._columns = columns = table(data)
        # With no data, scripts fill their containers with dummy values.
        containers = {one.name: columns[one.name] for one in data.inputs if self._made_up}
        return self.runner.run(data, containers, before=self._memory.restart)

    def _column(self, name: str) -> Any:
        return self._columns[name].tolist()


def _same(first: Floats, second: Floats) -> bool:
    return bool(np.allclose(first, second, 1e-7, 1e-7, equal_nan=True))


def _other_outcomes(data: Dataset) -> Floats:
    """Possible outcomes that differ in every row: the largest and smallest change places."""
    columns = []
    for outcome, y in zip(data.outcomes, data.y.T, strict=True):
        other, order = np.empty_like(y), np.argsort(y)
        other[order] = y[order[::-1]]
        if outcome.kind == "real":
            other = other * np.random.default_rng(0).uniform(0.8, 0.95, len(y))
        unit = 1.0 if outcome.kind == "count" else np.ptp(y) or abs(y[0]) / 2 or 1.0
        if outcome.kind == "binary":
            unit = (outcome.high or 0) - (outcome.low or 0)
        other = possible(outcome, other)
        for nudge in (unit, -unit):
            other = np.where(other == y, possible(outcome, y + nudge), other)
        columns.append(other)
    return np.column_stack(columns)


def _widener(first: Program, longer: Program) -> Callable[[Floats, int], Floats]:
    """A latent variable with a value for each row gets the new rows' values from its prior."""
    same_names = [rv.name for rv in first.latents] == [rv.name for rv in longer.latents]
    grown = []
    for rv, before, after in zip(longer.latents, first.shapes, longer.shapes, strict=False):
        if before != after:
            independent = not getattr(rv.owner.op, "ndim_supp", 1)
            same_names &= independent and before[1:] == after[1:] and before < after
            grown.append(rv)
    if not same_names:
        raise InputError(
            "Its parameters change with the rows in a way that gives no prediction for a new one. "
            "Give each variable a fixed shape, or one independent entry for each row."
        )
    return partial(_widen, first, longer, grown)


def _widen(first: Program, longer: Program, grown: list[Any], draws: Floats, seed: int) -> Floats:
    if not grown:
        return draws
    known = np.concatenate(
        [np.arange(after) < before for before, after in zip(first.sizes, longer.sizes, strict=True)]
    )
    wide = np.zeros((len(draws), len(known)))
    wide[:, known] = draws
    for rv in grown:  # in order, since one may be the parent of another
        (fresh,) = longer.draw_given([rv], wide, seed := seed + 7)
        own = longer.coordinates([rv])
        wide[:, own & ~known] = fresh.reshape(len(draws), -1)[:, ~known[own]]
    return wide
