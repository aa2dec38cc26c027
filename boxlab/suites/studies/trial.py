"""What a suite of frameworks hands to its goal."""

from dataclasses import dataclass

from boxlab.suites.studies.framework import Framework, Material
from boxlab.suites.studies.verdicts import STAGES


@dataclass(frozen=True)
class TrialSetup:
    framework: Framework
    material: Material
    asks_for_minimal_rules: bool
    judges_structure: bool

    @property
    def is_checked_in_code(self) -> bool:
        return self.material.law is not None

    def judged_stages(self) -> list[str]:
        skipped = {"prediction": self.is_checked_in_code, "structure": not self.judges_structure}
        return [stage for stage in STAGES if not skipped.get(stage)]
