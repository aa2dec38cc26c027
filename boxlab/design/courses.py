"""An inquiry under the systems that `discover` fitted: a run's start, its inputs and its times."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from boxlab.core.courses import PULSE, Run, steady
from boxlab.core.criticism import Criticism
from boxlab.core.data import Column, Floats
from boxlab.core.space import Design, Observation
from boxlab.design.belief import Watch
from boxlab.design.eig.courses import OFF_SCALE, CourseGains
from boxlab.design.eig.draws import gains_of
from boxlab.design.eig.precision import Evaluation, InformationGain, allowed_error
from boxlab.design.inquiry import Inquiry
from boxlab.discovery.dynamics.folder import StoredSystems
from boxlab.discovery.dynamics.writing import design_of, time_names
from boxlab.errors import InputError, Unsupported
from boxlab.inference.average import Pool
from boxlab.model.spaces import Choices, DeclaredSpace

MOST_READINGS = 400  # in a plan, of times by measured states
SEARCH_AGAIN = (
    "A new run may call for terms that none of these systems has. Add its rows to your table, and "
    "run `discover` again."
)


class CourseSpace(DeclaredSpace):
    """Times that have one range are kept in order."""

    def __init__(self, stored: StoredSystems) -> None:
        courses = stored.models[0].courses
        every = time_names(courses, MOST_READINGS)
        self.times = [name for name in stored.design if name in every]
        wanted = [name for name in design_of(courses) if name not in every]
        if not self.times or set(stored.design) != {*wanted, *self.times}:
            names = ", ".join(map(repr, [*wanted, *every[:1]]))
            raise InputError(f"The design of a run must name {names}, and may add more times.")
        super().__init__(stored.design)
        levels = {column.name: column.levels for column in courses.inputs}
        for name, each in self.fields.items():
            if (
                isinstance(each, Choices)
                and each.are_labels
                and {*each.values} - {*levels.get(name, ())}
            ):
                raise InputError(f"The design of {name!r} has a label that the runs lack.")
        self._are_alike = all(
            self.fields[name] == self.fields[self.times[0]] for name in self.times
        )

    def from_unit(self, point: Floats) -> Design:
        design = super().from_unit(point)
        times = sorted(design[name] for name in self.times)
        return design | dict(zip(self.times, times, strict=True)) if self._are_alike else design


class CourseInquiry(Inquiry):
    space: CourseSpace
    most_rounds, most_options, has_precision = 6, 64, False

    def __init__(self, stored: StoredSystems, seed: int, predict_at: Sequence[object] = ()) -> None:
        if predict_at:
            raise Unsupported(
                "A run is designed to learn about the systems, not about predictions."
            )
        self._stored, self.seed, self.space = stored, seed, CourseSpace(stored)
        self._courses = courses = stored.models[0].courses
        self.outcomes = tuple(
            Column(f"{column.name} at {time}")
            for time in self.space.times
            for column in courses.table.outcomes
        )
        self._is_set = np.array([column.name in self.space.fields for column in courses.states])
        self.most_runs = max(MOST_READINGS // len(self.outcomes), 1)
        self._models = [model for model in stored.models if not model.system.varied]
        if sum(model.weight or 0 for model in self._models) < 0.95:
            raise Unsupported(
                "These runs differ in their constants, so much of what a new one tells is only its "
                "own. To design for a population, write the system as a model file with "
                "`per_group`."
            )
        self._gains, self._structure = CourseGains(self._models, self._is_set), 0.0

    @property
    def posterior(self) -> Pool:
        return Pool(self._models)

    @property
    def rows(self) -> int:
        return len(self._courses.times)

    @property
    def measured(self) -> list[Design]:
        return []

    @property
    def criticism(self) -> Criticism:
        return self._stored.models[0].criticism or Criticism()

    def record(self, design: object, outcome: object) -> Observation:
        raise Unsupported(SEARCH_AGAIN)

    def anew(self) -> Self:
        return self

    def score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design] = ()) -> Floats:
        before = self._runs(given)
        known = self._gains.linearised(before) if given else 0.0
        gains = [self._gains.linearised(self._runs([*given, design])) - known for design in designs]
        return np.column_stack([np.nan_to_num(gains), np.zeros(len(gains))])

    def compare(self, plans: Sequence[Sequence[Design]], rough: bool = True) -> Floats:
        return np.array([(self._gains.linearised(self._runs(plan)), 0.0) for plan in plans])

    def gain(
        self, designs: Sequence[Design], tolerance: float | None, watch: Watch | None = None
    ) -> InformationGain:
        return gains_of(lambda design: self.evaluate([design], tolerance), designs, watch)

    def evaluate(self, plan: Sequence[Design], tolerance: float | None) -> Evaluation:
        """Between bounds it is the lower one, since a fit that goes astray inflates the upper."""
        low, high, stderr, structure = self._gains.bounds(self._runs(plan), self.seed)
        if len(plan) == 1:
            self._structure = max(self._structure, structure)
        if high - low <= allowed_error(low):
            return Evaluation((low + high) / 2, stderr)
        return Evaluation(low, stderr, (low, high))

    def notes(self) -> list[str]:
        courses, names = self._courses, [repr(c.name) for c in self._courses.states]
        started = ", ".join(
            name for name, is_set in zip(names, self._is_set, strict=True) if is_set
        )
        notes = [*self._stored.notes]
        read = ", ".join(names[place] for place in courses.measured)
        first = f"Start the run with {started} at those values, and read" if started else "Read"
        notes.append(f"{first} {read} at each time since the start.")
        if courses.inputs:
            notes.append(
                "An input keeps its value through the run. An amount is given at the start."
            )
        notes += [f"The start of {state!r} is {name!r}." for state, name in courses.starts.items()]
        for place, column in enumerate(courses.inputs, start=len(names)):
            if not any(place in model.system.places for model in self._models):
                notes.append(f"{column.name!r} does not matter: no system uses it.")
        for place in np.flatnonzero(~self._is_set & np.isnan(courses.runs[0].start)).tolist():
            notes.append(f"{names[place]} is taken to start as it did in the first run.")
        if self._gains.entropy > 0.05:
            notes.append(
                f"The doubt about which system is true is {self._gains.entropy:.2f} nats. One run "
                f"here should remove about {self._structure:.2f} of that."
            )
        return [
            *notes,
            f"A reading over {OFF_SCALE:g} times the largest so far counts as off the scale.",
        ]

    def _runs(self, plan: Sequence[Design]) -> list[Run]:
        if len(plan) * len(self.outcomes) > MOST_READINGS:
            raise InputError(f"A plan of runs may have at most {MOST_READINGS} readings in all.")
        return list(map(self._run, plan))

    def _run(self, design: Design) -> Run:
        courses, first = self._courses, self._courses.runs[0]
        times = np.sort([float(design[name]) for name in self.space.times])
        if times[0] < 0:
            raise InputError(f"Times count from the run's start, so none can be {times[0]:g}.")
        start = [
            design.get(c.name, known) for c, known in zip(courses.states, first.start, strict=True)
        ]
        given = ((column.levels, design[column.name]) for column in courses.inputs)
        levels = np.array([own.index(v) if isinstance(v, str) else v for own, v in given], float)
        schedule = steady(first.begin, levels)
        if courses.pulsed:
            is_pulse = np.array([column.name in courses.pulsed for column in courses.inputs])
            end = first.begin + PULSE * courses.span
            times = np.where(times > 0, np.maximum(times, end - first.begin), 0)  # before or after
            during = np.where(is_pulse, levels / (end - first.begin), levels)
            schedule = np.r_[steady(first.begin, during), steady(end, levels * ~is_pulse)]
        values = np.full((len(times), len(start)), np.nan)
        return Run("new", first.begin + times, values, schedule, np.array(start, float))
