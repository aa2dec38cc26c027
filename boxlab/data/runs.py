"""One run from its rows: its readings, its start, and the schedule of its inputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from boxlab.core.courses import PULSE, Courses, Run
from boxlab.core.data import Floats
from boxlab.data.table import Table
from boxlab.errors import InputError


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


@dataclass
class RunReader:
    table: Table
    layout: Layout
    courses: Courses
    numbers: Mapping[str, Floats]
    gradual: Collection[str]

    def run(
        self, label: str, rows: np.ndarray, fitted: Run | None = None, whole: bool = False
    ) -> Run:
        """`rows` are in time's order. Unless `whole`, those with no reading only set inputs."""
        layout, times = self.layout, self.numbers[self.layout.time][rows]
        values = np.full((len(rows), len(self.courses.states)), np.nan)
        for place, name in enumerate(layout.states):
            values[:, place] = self.numbers[name][rows]
        kept = whole | ~np.isnan(values).all(axis=1)
        if fitted and times[0] < fitted.begin:
            raise self.table.error_at(
                int(rows[0]), self.table.find(layout.time), "is before its run began."
            )
        is_elapsed = not self.courses.time.dates and 0 <= times[0] <= max(
            np.ptp(times), len(np.unique(times)) == 1 and times[0]
        )
        begin = 0.0 if layout.starts and is_elapsed else float(times[0])
        schedule = self._schedule(label, rows, fitted.begin if fitted else begin, fitted)
        start = fitted.start if fitted else self._start(label, rows)
        return Run(label, times[kept], values[kept], schedule, start)

    def _start(self, label: str, rows: np.ndarray) -> Floats:
        start = np.full(len(self.courses.states), np.nan)
        for place, column in enumerate(self.courses.states):
            given = self.layout.starts.get(column.name, np.nan)
            if isinstance(given, str):
                cells = self.table.numbers(self.table.find(given))[rows]
                seen = np.unique(cells[~np.isnan(cells)])
                if len(seen) != 1 and np.count_nonzero(seen) != 1:
                    raise InputError(
                        f"{self.table.source}: {given!r} gives the start of {column.name!r}, so it "
                        f"must have one value in the run {label!r}, not {len(seen)}."
                    )
                given = seen.sum()
            start[place] = given
        return start

    def _schedule(self, label: str, rows: np.ndarray, begin: float, fitted: Run | None) -> Floats:
        times, parts = self.numbers[self.layout.time][rows], []
        last = max(fitted.times[-1], fitted.schedule[-1, 0]) if fitted else -np.inf
        for place, name in enumerate(self.layout.inputs):
            values = self.numbers[name][rows]
            is_given = ~np.isnan(values) & (times > last)
            when, first, codes = np.unique(times[is_given], return_index=True, return_inverse=True)
            values, slopes = values[is_given], np.zeros(len(when))
            if name in self.layout.pulses:
                amounts = np.zeros(len(when))
                np.maximum.at(amounts, codes, values)
                when, amounts = when[amounts > 0], amounts[amounts > 0]
                width = PULSE * (times[-1] - begin or 1.0)
                ends = when + np.minimum(width, np.diff(when, append=np.inf) / 2)
                own = np.c_[
                    np.c_[when, ends].ravel(), np.c_[amounts / (ends - when), 0 * when].ravel()
                ]
                own = np.c_[np.r_[[[-np.inf, 0]], own], np.zeros(len(own) + 1)]
                if (values < 0).any():
                    raise InputError(
                        f"{self.table.source}: The amounts in {name!r} cannot be negative."
                    )
            else:
                if (clash := values != values[first][codes]).any():
                    problem = (
                        "differs from another row's at the same time. If those are separate "
                        "runs, name their column with --group."
                    )
                    raise self.table.error_at(
                        int(rows[is_given][clash.argmax()]), self.table.find(name), problem
                    )
                if not (len(when) or fitted):
                    raise InputError(f"{self.table.source}: The run {label!r} has no {name!r}.")
                values = values[first]
                if name in self.gradual:
                    slopes[:-1] = np.diff(values) / np.diff(when)
                own = np.c_[when, values, slopes]
                own = own if fitted else np.r_[[[-np.inf, values[0], 0]], own]
            if fitted:
                before = fitted.schedule[:, [0, 1 + place, 1 + len(self.layout.inputs) + place]]
                own = np.r_[before, own[np.isfinite(own[:, 0])]]
            own[:, 0] = own[:, 0].clip(begin)
            is_same = (np.diff(own[:, 1]) == 0) & (own[1:, 2] == 0) & (own[:-1, 2] == 0)
            parts.append(own[np.r_[True, ~is_same]])
        when = np.unique(np.concatenate([[begin], *(own[:, 0] for own in parts)]))
        found = [own[own[:, 0].searchsorted(when, "right") - 1] for own in parts]
        values_at = [own[:, 1] + own[:, 2] * (when - own[:, 0]) for own in found]
        return np.column_stack([when, *values_at, *(own[:, 2] for own in found)])
