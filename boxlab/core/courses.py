"""Time courses as plain numbers: what a modeller of differential equations sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.errors import InputError

PULSE = 1e-5  # the share of a run over which an amount is given, to stand for an instant


@dataclass(frozen=True, eq=False)
class Run:
    """One course from one start.

    A row of `schedule` has a time, then each input's value at it, then each input's slope from it
    on. The run begins at the first of those times.
    """

    label: str
    times: Floats  # in order; they may repeat
    values: Floats  # (times, states), with NaN where a state was not read
    schedule: Floats
    start: Floats  # each state's value where that is known exactly, or else NaN

    @property
    def begin(self) -> float:
        return float(self.schedule[0, 0])

    @property
    def first_readings(self) -> Floats:
        """Each state's mean at the run's beginning, or NaN."""
        own = self.values[self.times == self.begin]
        counts = (~np.isnan(own)).sum(axis=0)
        return np.where(counts > 0, np.nansum(own, axis=0) / np.maximum(counts, 1), np.nan)

    def inputs_at(self, times: Floats, before: bool = False) -> Floats:
        """Shaped (times, inputs). At a jump it is the new value, unless `before`."""
        changes = self.schedule[:, 0]
        places = changes.searchsorted(times, "left" if before else "right") - 1
        rows = self.schedule[places.clip(0)]
        values, slopes = np.hsplit(rows[:, 1:], 2)
        return np.asarray(values + slopes * (times - rows[:, 0])[:, None])


@dataclass(frozen=True, eq=False)
class Courses:
    """Runs of one system. Its variables are the states, then the inputs, then the time."""

    states: tuple[Column, ...]
    inputs: tuple[Column, ...]
    time: Column
    runs: tuple[Run, ...]
    pulsed: tuple[str, ...] = ()  # the inputs that are amounts given at an instant
    starts: Mapping[str, str] = field(default_factory=dict)  # the column that gives a state's start
    description: str = ""
    group: str = "run"  # the name of the runs' column

    @property
    def variables(self) -> tuple[Column, ...]:
        return *self.states, *self.inputs, self.time

    @cached_property
    def times(self) -> Floats:
        """Of all runs, one after another. So are `values` and `run_of_row`."""
        return np.concatenate([run.times for run in self.runs])

    @cached_property
    def values(self) -> Floats:
        return np.concatenate([run.values for run in self.runs])

    @cached_property
    def run_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.runs)), [len(run.times) for run in self.runs])

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each state's readings. A hidden state has none."""
        return np.asarray((~np.isnan(self.values)).sum(axis=0))

    @cached_property
    def span(self) -> float:
        """Of the longest run."""
        return max(float(run.times[-1]) - run.begin for run in self.runs)

    @cached_property
    def measured(self) -> list[int]:
        """The places of the states that are not hidden."""
        return np.flatnonzero(self.counts).tolist()

    @cached_property
    def table(self) -> Dataset:
        """The measured states, by the time and the run. Unlike other outcomes they have gaps."""
        run = Column(
            self.group, "category", levels=tuple(each.label for each in self.runs), role="group"
        )
        outcomes = tuple(self.states[place] for place in self.measured)
        x, y = np.c_[self.times, self.run_of_row], self.values[:, self.measured]
        return Dataset((self.time, run), outcomes, x, y, self.description)

    def by_run(self, rows: Floats) -> list[Floats]:
        return np.split(rows, np.cumsum([len(run.times) for run in self.runs])[:-1])

    def with_runs(self, runs: Sequence[Run]) -> "Courses":
        return replace(self, runs=tuple(runs))

    def check_start(self, run: Run) -> None:
        """A run that is none of these must say where each measured state starts."""
        lacking = np.isnan(run.start) & np.isnan(run.first_readings) & (self.counts > 0)
        if lacking.any() and all(run.label != own.label for own in self.runs):
            name = self.states[int(lacking.argmax())].name
            raise InputError(f"The run {run.label!r} is new, so its first row needs {name!r}.")


def steady(begin: float, inputs: Sequence[float] | Floats = ()) -> Floats:
    """The schedule of inputs that never change."""
    return np.array([[begin, *inputs, *np.zeros(len(inputs))]])
