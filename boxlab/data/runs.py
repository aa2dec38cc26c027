"""One run from its rows: its readings, its start, and the schedule of its inputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from boxlab.core.courses import PULSE, Courses, Run
from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.data.table import Table
from boxlab.errors import InputError

_OF_ANOTHER_RUN = (
    "is not this run's. To ask about another run, give its rows a new label, or a first row with "
    "every state."
)


@dataclass(frozen=True)
class Layout:
    """What each column is, as the user says. A start is a number, or a column's name."""

    time: str
    states: Sequence[str]
    groups: Sequence[str] = ()
    inputs: Sequence[str] = ()
    hidden: Sequence[str] = ()
    starts: Mapping[str, float | str] = field(default_factory=dict)
    pulses: Sequence[str] = ()
    # The reader settles these two.
    gradual: Collection[str] = ()  # the inputs that move in a line from row to row
    from_zero: bool = False  # whether every run begins at time 0, and not at its first row


@dataclass
class RunReader:
    """A run's `rows` are in the order of time. An input is rows of a time, a value and a slope."""

    table: Table
    layout: Layout
    courses: Courses
    numbers: Mapping[str, Floats]

    def run(self, label: str, rows: Places, fitted: Run | None = None, whole: bool = False) -> Run:
        """Unless `whole`, rows with no reading only set inputs. They may go on from `fitted`."""
        times, values = self.numbers[self.layout.time][rows], self.values(rows)
        begin = fitted.begin if fitted else 0.0 if self.layout.from_zero else float(times[0])
        if times[0] < begin:
            raise self._error(rows[0], self.layout.time, f"is before its run began, at {begin:g}.")
        inputs = [
            (self._pulses if name in self.layout.pulses else self._levels)(
                name, rows, begin, fitted
            )
            for name in self.layout.inputs
        ]
        start = self._start(label, rows, fitted)
        kept = whole | ~np.isnan(values).all(axis=1)
        return Run(label, times[kept], values[kept], _schedule(inputs, begin), start)

    def values(self, rows: Places) -> Floats:
        values = np.full((len(rows), len(self.courses.states)), np.nan)
        for place, name in enumerate(self.layout.states):
            values[:, place] = self.numbers[name][rows]
        return values

    def _error(self, row: int, name: str, problem: str) -> InputError:
        return self.table.error_at(int(row), self.table.find(name), problem)

    def _start(self, label: str, rows: Places, fitted: Run | None) -> Floats:
        start = np.full(len(self.courses.states), np.nan)
        for place, column in enumerate(self.courses.states):
            given = self.layout.starts.get(column.name, np.nan)
            if not isinstance(given, str):
                start[place] = given
            elif fitted and given not in self.table.columns:
                start[place] = fitted.start[place]
            else:
                cells = self.table.numbers(self.table.find(given))[rows]
                is_set = np.nan_to_num(cells) != 0
                times = self.numbers[self.layout.time][rows][is_set]
                is_one = len(set(cells[is_set])) <= 1 and (is_set.all() or len(set(times)) <= 1)
                if not is_one or (np.isnan(cells).all() and not fitted):
                    raise InputError(
                        f"{self.table.source}: {given!r} gives the start of {column.name!r}, so it "
                        f"must have one value in the run {label!r}, in every row or in one. For "
                        "repeated doses, use --pulse."
                    )
                start[place] = cells[is_set][0] if is_set.any() else 0.0
                if fitted and is_set.any() and start[place] != fitted.start[place]:
                    raise self._error(rows[is_set][0], given, _OF_ANOTHER_RUN)
        return fitted.start if fitted else start

    def _earlier(self, name: str, fitted: Run) -> Floats:
        place = 1 + list(self.layout.inputs).index(name)
        return fitted.schedule[:, [0, place, place + len(self.layout.inputs)]]

    def _pulses(self, name: str, rows: Places, begin: float, fitted: Run | None) -> Floats:
        every, amounts = self.numbers[self.layout.time][rows], self.numbers[name][rows]
        if (amounts < 0).any():
            raise self._error(rows[(amounts < 0).argmax()], name, "is negative, as no amount is.")
        rows, times, amounts = rows[amounts > 0], every[amounts > 0], amounts[amounts > 0]
        is_read = np.isfinite(self.values(rows)).sum(axis=1) > 0
        if (repeats := (np.diff(times) == 0) & is_read[1:] & is_read[:-1]).any():
            problem = (
                "may repeat the amount in a replicate's row, or add to it. Give it in one row."
            )
            raise self._error(rows[1 + repeats.argmax()], name, problem)
        when, first, codes = np.unique(times, return_index=True, return_inverse=True)
        amounts, earlier = np.bincount(codes, amounts).astype(float), np.array([[begin, 0.0, 0.0]])
        if fitted:
            earlier = self._earlier(name, fitted)
            totals = np.r_[0, np.cumsum(earlier[:-1, 1] * np.diff(earlier[:, 0]))]
            ends = when, when + 2 * PULSE * (fitted.times[-1] - begin)
            given = np.diff([np.interp(each, earlier[:, 0], totals) for each in ends], axis=0)[0]
            is_new = (when >= fitted.times[-1]) & (given == 0)
            if (differs := ~is_new & ~np.isclose(given, amounts, rtol=1e-4, atol=0)).any():
                raise self._error(rows[first][differs][0], name, _OF_ANOTHER_RUN)
            when, amounts = when[is_new], amounts[is_new]
        width = PULSE * (every[-1] - begin or 1.0)
        ends_at = when + np.minimum(width, np.diff(when, append=np.inf) / 2)
        pulses = np.c_[when, amounts / (ends_at - when), 0 * when, ends_at, 0 * when, 0 * when]
        both = np.r_[earlier, pulses.reshape(-1, 3)]
        return np.asarray(both[np.argsort(both[:, 0], kind="stable")])

    def _levels(self, name: str, rows: Places, begin: float, fitted: Run | None) -> Floats:
        first_row, first_time = rows[0], self.numbers[self.layout.time][rows[0]]
        rows = rows[~np.isnan(self.numbers[name][rows])]
        times, values = self.numbers[self.layout.time][rows], self.numbers[name][rows]
        if (clash := (np.diff(times) == 0) & (np.diff(values) != 0)).any():
            problem = "differs from another row's at that time. If runs are separate, give --group."
            raise self._error(rows[1 + clash.argmax()], name, problem)
        is_gradual, is_first = name in self.layout.gradual, np.diff(times, prepend=-np.inf) > 0
        earlier, points = np.zeros((0, 3)), np.c_[times, values][is_first]
        if fitted:
            earlier, last = self._earlier(name, fitted), fitted.times[-1]
            was = fitted.inputs_at(np.r_[times, last])[:, list(self.layout.inputs).index(name)]
            differs = (times < last) & ~np.isclose(
                was[:-1], values, rtol=1e-6, atol=1e-9 * np.abs(was).max()
            )
            is_far = np.abs(was[:-1] - values) > 0.5 * np.ptp(earlier[:, 1])
            if (differs & (is_far | (not is_gradual))).any():
                raise self._error(rows[differs][0], name, _OF_ANOTHER_RUN)
            earlier = earlier[earlier[:, 0] < last]
            points = points[points[:, 0] >= last]
            points = np.r_[np.array([[last, was[-1]]])[: int(last not in points[:, 0])], points]
        elif not len(points) or (times[0] > first_time and not is_gradual):
            raise self._error(
                first_row, name, "is needed from a run's first row. If it is off, write 0."
            )
        elif points[0, 0] > begin:
            points = np.r_[[[begin, points[0, 1]]], points]
        slopes = np.r_[np.diff(points[:, 1]) / np.diff(points[:, 0]) * is_gradual, 0]
        return np.asarray(np.r_[earlier, np.c_[points, slopes]])


def _schedule(inputs: Sequence[Floats], begin: float) -> Floats:
    """With a row only where some input changes."""
    changes = []
    for own in inputs:
        is_same = (np.diff(own[:, 1]) == 0) & (own[1:, 2] == 0) & (own[:-1, 2] == 0)
        changes.append(own[np.r_[True, ~is_same]])
    when = np.unique(np.concatenate([[begin], *(own[:, 0] for own in changes)]))
    found = [own[own[:, 0].searchsorted(when, "right") - 1] for own in changes]
    values = [own[:, 1] + own[:, 2] * (when - own[:, 0]) for own in found]
    return np.column_stack([when, *values, *(own[:, 2] for own in found)])
