"""A framework: a folder of observations, criteria and scenarios, in PhysLit's layout."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal, Self

from pydantic import Field, model_validator

from boxlab.core.settings import Settings, build
from boxlab.errors import InputError, unknown_name
from boxlab.suites.studies.scenarios import Scenario, Simulation
from boxlab.suites.studies.study import parse_mapping, read_text, section
from boxlab.suites.studies.verdicts import STAGES

# Forms that no regular ending gives.
_FAMILIES = [
    line.split()
    for line in (
        "acceleration accelerate accelerating decelerate decelerating deceleration",
        "attenuation attenuate attenuating",
        "conservation conserve conserving",
        "damping damp dampen",
        "density densities dense denser densest densely",
        "dissipation dissipate dissipating dissipative",
        "drag dragged dragging",
        "energy energies energetic energetically",
        "entropy entropic",
        "force forcing forceful forcefully",
        "friction frictional frictionless",
        "Galileo Galilean",
        "gravity gravitation gravitational gravitationally gravitate gravitating",
        "inertia inertial",
        "mass massive massless",
        "momentum momenta",
        "Newton Newtonian",
        "resistance resistive",
        "vacuum vacua",
        "velocity velocities",
        "viscous viscosity",
    )
]
_ENDINGS = "(?:s|es|d|ed|ing|al|ally|ly)?"
_LONGEST_TERM = 3  # words; a longer one describes a kind of term, which only a judge can spot

_TIER_KEYS = {
    "tier1_simulator": {"simulator_module"},
    "tier2_ai": {"generation_prompt", "generator_model"},
    "tier3_manual": {"manual_authoring_note"},
}
_CRITERIA = ("ideal_induction", "pass_fail_criteria")
_FOR_JUDGES = {
    *(f"{name}_md" for name in (*_CRITERIA, "observations", "prediction_tests")),
    *("structural_criteria_md", "stage_failures_summary"),
    *(f"stage{number}_response" for number in range(1, 5)),
}
_JUDGES_NEED = {  # the reply under judgment, and what its verdict depends on
    "judge_stage1": {"stage1_response"},
    "judge_stage2": {"stage2_response"},
    "judge_stage3": {"stage3_response", "prediction_tests_md"},
    "judge_meta": {"stage4_response", "stage_failures_summary"},
    "judge_structural": {"stage1_response"},
}
# A template's slots decide what a stage sees.
SLOTS = {
    "stage1_induction": {"observations"},
    "stage1_induction_axiomatised": {"observations"},
    "stage2_formulation": {"induced_rules"},
    "stage3_prediction": {"operational_rules", "scenarios"},
    "stage4_meta": {"stage1_response", "stage2_response", "stage3_response"},
} | dict.fromkeys(_JUDGES_NEED, _FOR_JUDGES)
SLOT = re.compile(r"\{\{\s*(\w+)\s*\}\}")


@dataclass(frozen=True)
class Ban:
    text: str  # as the framework words it
    terms: tuple[str, ...]

    def __str__(self) -> str:
        unsaid = [term for term in self.terms if not re.search(_pattern(term, ""), self.text, re.I)]
        return f"{self.text}; also {', '.join(unsaid)}" if unsaid else self.text


@dataclass(frozen=True)
class Bans:
    entries: tuple[Ban, ...]

    @classmethod
    def read(cls, markdown: str) -> "Bans":
        """One ban for each bullet. Its terms stand in backticks, or else between commas."""
        bullets = re.findall(r"^[-*+][ \t]+(.*(?:\n[ \t]+\S.*)*)", markdown, re.M)
        return cls(tuple(_ban(" ".join(bullet.split())) for bullet in bullets))

    def __str__(self) -> str:
        return "\n".join(f"- {ban}" for ban in self.entries)

    def scan(self, text: str) -> list[str]:
        """The banned words that occur in `text`, in lower case."""
        return sorted({" ".join(found.lower().split()) for found in self._any.findall(text)})

    @cached_property
    def _any(self) -> re.Pattern[str]:
        terms = sorted({term for ban in self.entries for term in ban.terms}, key=len, reverse=True)
        return re.compile("|".join(_pattern(term, _ENDINGS) for term in terms) or "(?!)", re.I)


def _ban(text: str) -> Ban:
    terms = [term for term in re.findall(r"`([^`]+)`", text) if not term.startswith("-")]
    if not terms:
        parts = (part.strip(" *.") for part in re.sub(r"\([^)]*\)", "", text).split(","))
        terms = [part for part in parts if 0 < len(part.split()) <= _LONGEST_TERM]
    named = {term.lower() for term in terms}
    kin = [word for family in _FAMILIES if named & set(map(str.lower, family)) for word in family]
    return Ban(text, tuple(dict.fromkeys(terms + kin)))


def _pattern(term: str, endings: str) -> str:
    """Underscores are Markdown's emphasis, so they do not join words."""
    gap, endings = (r"[\s*·×]*", "") if "=" in term else (r"[\s-]+", endings)
    pieces = "".join(term.split()) if "=" in term else term.split()
    return rf"(?<![^\W_]){gap.join(map(re.escape, pieces))}{endings}(?![^\W_])"


class Spec(Settings):
    id: str = Field(pattern=r"^\d\d_\w+$")
    name: str
    description: str
    rationale: str
    category: Literal["A_historical", "B_counterfactual", "C_arbitrary"]
    tier: Literal["tier1_simulator", "tier2_ai", "tier3_manual"]
    simulator_module: str | None = Field(None, pattern=r"^\w+(\.\w+)*$")
    generation_prompt: str | None = None
    generator_model: str | None = None
    manual_authoring_note: str | None = None

    @model_validator(mode="after")
    def _keys_suit_the_tier(self) -> Self:
        for tier, keys in _TIER_KEYS.items():
            for key in sorted(keys):
                if bool(getattr(self, key)) != (tier == self.tier):
                    verb = "needs" if tier == self.tier else "cannot have"
                    raise ValueError(f"{self.tier} {verb} the key {key}")
        return self


@dataclass(frozen=True)
class Material:
    """A framework at one seed."""

    observations: str
    scenarios: tuple[Scenario, ...]
    law: str | None = None  # a simulator's, whose scenarios are checked in code


@dataclass(frozen=True)
class Framework:
    folder: Path
    spec: Spec
    documents: Mapping[str, str]  # by the stems of their files
    templates: Mapping[str, str]  # its own prompts, likewise
    bans: Bans
    source: Material | ModuleType
    cautions: tuple[str, ...] = ()

    def material(self, seed: int) -> Material:
        if isinstance(self.source, Material):
            return self.source
        try:
            made = self.source.simulate(seed)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.source.__name__}.simulate({seed}) failed: {cause}") from error
        if not isinstance(made, Simulation) or not made.scenarios:
            raise InputError(f"{self.source.__name__}.simulate must give a Simulation.")
        if not all(scenario.accepted for scenario in made.scenarios):
            raise InputError(f"A scenario of {self.source.__name__} has no accepted range.")
        lines = (f"{number}. {text}" for number, text in enumerate(made.observations, start=1))
        return Material("\n".join(lines), tuple(made.scenarios), made.law)

    def simulator_file(self) -> Path | None:
        return None if isinstance(self.source, Material) else Path(str(self.source.__file__))

    def digest(self) -> str:
        code = read_text(file) if (file := self.simulator_file()) else ""
        parts = [self.spec.model_dump(), self.documents, self.templates, str(self.bans), code]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def load_framework(folder: Path) -> Framework:
    path = folder / "spec.yaml"
    spec = build(Spec, parse_mapping(read_text(path), path), str(path))
    simulator = _simulator(spec, folder)
    names = [*_CRITERIA, *([] if simulator else ["observations", "prediction_tests"])]
    names += ["structural_criteria"] * (folder / "structural_criteria.md").exists()
    documents = {name: read_text(folder / f"{name}.md") for name in names}
    bans = Bans.read(section(documents["ideal_induction"], r"[\d. ]*Banned[^\n]*") or "")
    if not bans.entries:
        raise InputError(f"{folder / 'ideal_induction.md'} needs bullets under '## Banned …'.")
    paths = {name: folder / "prompts" / f"{name}.md" for name in SLOTS}
    templates = {name: _template(path) for name, path in paths.items() if path.exists()}
    cautions = []
    if spec.simulator_module and not simulator:
        cautions.append(
            f"The simulator {spec.simulator_module} is not installed, so {spec.id} is taken "
            "from its files, and its predictions are judged."
        )
    source = simulator or _written(folder, documents)
    return Framework(folder, spec, documents, templates, bans, source, tuple(cautions))


def _simulator(spec: Spec, folder: Path) -> ModuleType | None:
    if not (name := spec.simulator_module):
        return None
    try:
        module = import_module(name)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and name.startswith(error.name or "")
        if is_absent and (folder / "observations.md").exists():
            return None
        raise InputError(f"Cannot import {name}, the simulator of {folder}: {error}") from error
    if not hasattr(module, "simulate"):
        raise InputError(f"{name}, the simulator of {folder}, has no simulate(seed).")
    return module


def _written(folder: Path, documents: Mapping[str, str]) -> Material:
    if not (observations := section(documents["observations"], "Observations")):
        raise InputError(f"{folder / 'observations.md'} needs text under '## Observations'.")
    path, text = folder / "prediction_tests.md", documents["prediction_tests"]
    numbers = [int(number) for number in re.findall(r"^##[ \t]+Scenario (\d+)\b", text, re.M)]
    if not numbers or numbers != list(range(1, len(numbers) + 1)):
        raise InputError(f"{path} needs headings '## Scenario N — title', numbered from 1.")
    ranges, scenarios = _accepted_ranges(documents["pass_fail_criteria"]), []
    for number in numbers:
        body = section(text, rf"Scenario {number}\b[^\n]*") or ""
        question = re.search(
            r"\*\*Prompt to the model\.\*\*(.*?)^[ \t]*(\||---)", body, re.S | re.M
        )
        key = "\n".join(re.findall(r"^[ \t]*\|.*", body, re.M))
        if not (question and question[1].strip() and key):
            raise InputError(
                f"Scenario {number} of {path} needs '**Prompt to the model.**', the question, "
                "and then the key as a table."
            )
        scenarios.append(Scenario(" ".join(question[1].split()), key, ranges.get(number)))
    return Material(observations, tuple(scenarios))


def _accepted_ranges(criteria: str) -> dict[int, tuple[float, float]]:
    """From words such as "Scenario 2 … anywhere in 200 K–240 K"."""
    number, ranges = r"(\d+(?:\.\d+)?)", {}
    for part in re.split(r"(?i)\bscenario \(?(?=\d)", " ".join(criteria.split()))[1:]:
        if found := re.match(rf"(\d+).*?anywhere in {number}[^\d–-]{{0,8}}[–-] ?{number}", part):
            ranges[int(found[1])] = float(found[2]), float(found[3])
    return ranges


def _template(path: Path) -> str:
    parts = re.fullmatch(r"\s*---[ \t]*\n(.*?)\n---[ \t]*\n(.*)", read_text(path), re.S)
    if not parts or not {"version", "stage"} <= set(re.findall(r"^(\w+):", parts[1], re.M)):
        raise InputError(f"{path} must begin with `version` and `stage` between lines of ---.")
    used, known = set(SLOT.findall(parts[2])), SLOTS[path.stem]
    if unknown := sorted(used - known):
        raise unknown_name(f"slot in {path}:", unknown[0], known)
    if unused := sorted(_JUDGES_NEED.get(path.stem, known) - used):
        raise InputError(f"{path} needs the slot {{{{{unused[0]}}}}}.")
    return parts[2].strip()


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
