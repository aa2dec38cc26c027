"""Frameworks of unfamiliar physics, after PhysLit (Dong Zhang)."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from boxlab.core.agent import Workload
from boxlab.core.task import Suite
from boxlab.errors import InputError, unknown_name
from boxlab.suites.studies.framework import Framework, TrialSetup, load_framework

OURS = Path(__file__).with_name("frameworks")
_REPLY_TOKENS = 1500


class Physics(Suite):
    """Unfamiliar physics, to be induced, formulated, applied and reviewed."""

    stand_ins: ClassVar[Mapping[str, str]] = {"llm": "verbatim"}
    pins_models: ClassVar[bool] = True

    # Our own by name, or folders: a framework's, or one that holds several. None: all of ours.
    frameworks: str | list[str] | None = None
    minimal: bool = False  # ask for a smallest, cross-referenced set of rules
    structure: bool | None = None  # judge N9 to N12; None: if the framework has them
    world_seed: NonNegativeInt | None = None  # None: a simulator takes each trial's seed

    @cached_property
    def _chosen(self) -> dict[str, Framework]:
        names = [self.frameworks] if isinstance(self.frameworks, str) else self.frameworks
        folders = [folder for name in names or [str(OURS)] for folder in _folders(name)]
        chosen: dict[str, Framework] = {}
        for framework in map(_load, dict.fromkeys(folders)):
            if (other := chosen.setdefault(framework.spec.id, framework)) is not framework:
                raise InputError(f"{other.folder} and {framework.folder} have the same id.")
        return chosen

    def problems(self) -> Mapping[str, str]:
        return {name: framework.digest() for name, framework in self._chosen.items()}

    def make(self, problem: str, seed: int) -> TrialSetup:
        framework = self._chosen[problem]
        has_criteria = (
            "structural_criteria" in framework.documents or framework.folder.parent == OURS
        )
        return TrialSetup(
            framework,
            framework.material(seed if self.world_seed is None else self.world_seed),
            self.minimal,
            has_criteria if self.structure is None else self.structure,
        )

    def deciding(self) -> dict[str, Any]:
        return self.model_dump(exclude={"frameworks"})

    def inputs(self) -> list[Path]:
        paths = [path for f in self._chosen.values() for path in (f.folder, f.simulator_file())]
        return [path for path in paths if path]

    def workload(self, problem: str) -> Workload:
        # The four stages are shown five earlier replies between them.
        history = 5 * _REPLY_TOKENS // 4
        return Workload(per_question=4, reply_tokens=_REPLY_TOKENS, history_tokens=history)

    def judging(self, problem: str) -> tuple[int, int]:
        setup = self.make(problem, 0)
        criteria = sum(map(len, setup.framework.documents.values())) // 6  # a judge gets about half
        return len(setup.judged_stages()), 500 + criteria + 2 * _REPLY_TOKENS


def _load(folder: Path) -> Framework:
    """Read again only when a file has changed: every trial builds the suite several times."""
    files = (
        path for pattern in ("*.*", "prompts/*.md") for path in folder.absolute().glob(pattern)
    )
    stamps = {(path, (s := path.stat()).st_mtime_ns, s.st_size) for path in files if path.is_file()}
    return _load_as_of(folder, frozenset(stamps))


@lru_cache(maxsize=256)
def _load_as_of(folder: Path, stamps: object) -> Framework:
    return load_framework(folder)


def _folders(name: str) -> list[Path]:
    ours = {path.parent.name: path.parent for path in OURS.glob("*/spec.yaml")}
    ours |= {key.partition("_")[2]: folder for key, folder in ours.items()}
    path = Path(name).expanduser()
    if name in ours and not (path / "spec.yaml").exists():  # a user's copy comes first
        path = ours[name]
    for pattern in ("spec.yaml", "*/spec.yaml", "frameworks/*/spec.yaml"):
        if found := sorted(path.glob(pattern)):
            return [spec.parent for spec in found]
    if path.exists():
        raise InputError(f"{name} is not a folder with a spec.yaml, nor does it hold one.")
    raise unknown_name("framework or folder", name, (key for key in ours if key[0].isalpha()))
