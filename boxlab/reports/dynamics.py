"""The files of `boxlab discover --dynamics --out`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from boxlab.core.modelling import FittedModel
from boxlab.data.courses import EncodedCourses
from boxlab.discovery import script
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.discovery.dynamics.folder import systems_file
from boxlab.discovery.dynamics.writing import model_script, runs_as_json
from boxlab.discovery.folder import FITS
from boxlab.plotting import Gallery
from boxlab.reports.discovery import FILES, PAGE, POSTERIOR, DiscoveryReport
from boxlab.reports.folder import Writer
from boxlab.reports.phases import galleries

_MEANINGS = FILES | {
    PAGE: "the equations, the paths, the phase portrait, the ranking and the checks",
    script.SCRIPT: "the best system in NumPyro, and the ranges of a new run",
    FITS: "every system's draws: give this folder to boxlab design",
}


@dataclass(frozen=True)
class DynamicsReport(DiscoveryReport):
    training: EncodedCourses
    test: EncodedCourses | None

    @property
    def plots_the_average(self) -> bool:
        return False

    @property
    def _systems(self) -> list[FittedSystem]:
        return [each.model for each in self.found.models if isinstance(each.model, FittedSystem)]

    def meanings(self) -> dict[str, str]:
        return {name: _MEANINGS[name] for name in self.names()}

    def names(self) -> list[str]:
        return [name for name in FILES if name != POSTERIOR or self.best.model.parameter_draws()]

    def writers(self, results: Mapping[str, Any]) -> dict[str, Writer]:
        best, table, partly = self._systems[0], self.training, self.found.interrupted
        contents = {
            script.SCRIPT: lambda: model_script(
                best.source, best.courses, self.seed, partly
            ).encode(),
            script.DATA: lambda: script.cleaned_table(table.data),
            script.RUNS: lambda: json.dumps(runs_as_json(best.courses)).encode(),
            FITS: lambda: systems_file(self._systems, table.units, partly),
        }
        return self._writers(results, contents, table.data, table.lines)

    def _fits(self, formula: FittedModel | None) -> dict[str, list[Gallery]]:
        return galleries(self._systems, self.test.courses if self.test else None)
