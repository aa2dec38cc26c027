"""`discover` for time courses: the job that the command and the function share, and its result."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from boxlab.adapters.discover import Discovered, Job
from boxlab.core.data import Floats
from boxlab.core.modelling import Progress, no_progress
from boxlab.core.settings import build
from boxlab.data.cells import DecimalMark
from boxlab.data.courses import EncodedCourses, courses_like, to_courses
from boxlab.data.frames import Rows, as_table
from boxlab.data.runs import Layout
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.discovery.dynamics.folder import StoredSystems
from boxlab.discovery.dynamics.scoring import score
from boxlab.discovery.dynamics.writing import design_of
from boxlab.discovery.folder import CUT_SHORT
from boxlab.discovery.lineup import APPRENTICE, Setting
from boxlab.discovery.results import Discovery
from boxlab.errors import InputError, Interrupted
from boxlab.registry import DYNAMICS


class DynamicsJob(Job):
    training: EncodedCourses
    test: EncodedCourses | None

    def __init__(
        self,
        rows: Rows,
        layout: Layout,
        *,
        settings: Sequence[Setting],
        test: "Rows | None",
        out: Path | None,
        kinds: Mapping[str, str],
        description: str,
        seed: int,
        seconds: float | None = None,
        sheet: str | None = None,
        decimal: DecimalMark | None = None,
    ) -> None:
        chosen = self._begin(settings, seed, seconds, out)
        for owner in chosen.keys() - {APPRENTICE}:
            raise InputError(f"Only the Apprentice models time courses, and {owner} does not.")
        keys = chosen.get(APPRENTICE, {})
        if isinstance(proposer := keys.get("proposer"), Mapping):  # as for a table
            keys |= {"proposer": "grammar"} | {
                "proposer" if key == "name" else key: value for key, value in proposer.items()
            }
        if keys.get("proposer") == "llm":
            keys["chat"] = self.calls.chat
        elif self.calls.is_chosen:
            raise InputError("Nothing would use that language model. Add proposer=llm.")
        factory = DYNAMICS.load(APPRENTICE)
        self._modeller = build(
            factory, keys | {"seconds": seconds}, "the Apprentice, with dynamics"
        )
        named = [layout.time, *layout.states, *layout.groups, *layout.inputs, *kinds]
        table = as_table(rows, expected=named, sheet=sheet, decimal=decimal)
        self.training, self.test = to_courses(table, layout, kinds, description), None
        self._modeller.check(self.training.courses)
        self.notes = list(self.training.notes)
        if test is not None:
            self.test = self.further(test, decimal)[0]
            if not self.test.courses.counts.any():
                raise InputError(f"{self.test.source}: It has no reading to score.")
            self.notes += [f"Test file: {note}" for note in self.test.notes]
        self._open_folder(out, rows, test)

    def further(self, rows: Rows, mark: DecimalMark | None = None) -> tuple[EncodedCourses, Any]:
        table = as_table(rows, expected=[self.training.layout.time], decimal=mark, summaries=True)
        found, order = courses_like(table, self.training)
        for run in found.courses.runs:
            self.training.courses.check_start(run)
        return found, order

    def describe(self) -> str:
        courses = self.training.courses
        states = ", ".join(
            c.name + " (hidden)" * (not n)
            for c, n in zip(courses.states, courses.counts, strict=True)
        )
        runs = f"{len(courses.runs):,} run{'s' * (len(courses.runs) > 1)}"
        readings = f"{courses.counts.sum():,} readings in {runs}"
        return f"Modelling the rates of {states} in {courses.time.name}, from {readings}."

    def run(self, progress: Progress = no_progress) -> Discovery:
        try:
            models = self._modeller.fit(self.training.courses, self._seed, progress)
        except Interrupted as interrupt:
            models, self.interrupted = interrupt.result, True
        progress("Scoring the systems")
        return score(APPRENTICE, models, self.test.courses if self.test else None, self.interrupted)

    def as_json(self, found: Discovery) -> dict[str, Any]:
        content, courses = super().as_json(found), self.training.courses
        for fields, model in zip(content["models"], systems_of(found), strict=True):
            fields["equations"] = model.equations | dict.fromkeys(self.training.still, "0")
        about = {
            "time": courses.time.name,
            "runs": len(courses.runs),
            "hidden": list(self.training.layout.hidden),
        }
        return content | about | {"inputs": [column.name for column in courses.inputs]}

    def _report(self) -> Any:
        from boxlab.reports.dynamics import DynamicsReport

        return DynamicsReport


def systems_of(found: Discovery) -> list[FittedSystem]:
    return [each.model for each in found.models if isinstance(each.model, FittedSystem)]


class DiscoveredSystems(Discovered):
    """`equations` gives each state's derivative under the first system."""

    _job: DynamicsJob

    @property
    def equations(self) -> dict[str, str]:
        return dict(self.models["equations"][0])

    def stored_fits(self) -> StoredSystems:
        models, units = systems_of(self._found), self._job.training.units
        return StoredSystems(
            models, units, design_of(models[0].courses), [CUT_SHORT] * self.interrupted
        )

    def predict(self, table: Rows, model: int | Literal["pool"] = 0) -> Floats:
        """Readings shaped (draws, rows, targets), which are NaN from where a path blows up.

        Rows give the time, the run and the inputs. A new run's first row also gives its start.
        """
        models, (found, order) = systems_of(self._found), self._job.further(table)
        place, courses = self._place_of(model), self._job.training.courses
        chosen, count = models if place is None else [models[place]], models[place or 0].draw_count
        weights = np.array([each.weight for each in chosen])
        marks = (np.arange(count) + 0.5) / count * weights.sum()
        shares = np.bincount(np.cumsum(weights).searchsorted(marks), minlength=len(chosen))
        parts = [
            each.readings(
                found.courses.runs, np.arange(share) * each.draw_count // max(share, 1), seed
            )
            for seed, (each, share) in enumerate(zip(chosen, shares.tolist(), strict=True))
        ]
        draws = np.random.default_rng(0).permutation(np.concatenate(parts))
        return np.asarray(draws[:, order][..., courses.measured])

    def plot(self) -> Any:
        """The fitted paths, and the phase portrait, as a Matplotlib figure."""
        from boxlab.reports.phases import overview

        test = self._job.test
        return overview(systems_of(self._found), test.courses if test else None)
