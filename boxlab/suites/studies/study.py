"""A study: a folder whose study.yaml says what will be run and what is predicted."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, field_validator

from boxlab.core.settings import Settings, build
from boxlab.errors import InputError, unknown_name
from boxlab.files import decode, read_bytes
from boxlab.suites.studies.rules import Row, Rule, comparable, parse_rule
from boxlab.suites.studies.verdicts import STAGE_FIELDS, choices

STUDY_FILE, SEAL_FILE, RESULTS = "study.yaml", "seal.json", "results"
SCORES = ("error", "z", "eig", "regret", "solved")

_YES_OR_NO = ("failed", "passed", "agreed_ban")

MAX_BYTES = 2_000_000


@dataclass(frozen=True)
class Prediction:
    name: str
    claim: str
    confirmed: Rule
    partial: Rule | None = None

    def rules(self) -> list[Rule]:
        return [rule for rule in (self.confirmed, self.partial) if rule]


class _Written(Settings):
    claim: str = ""
    confirmed: str
    partial: str | None = None


class Gate(Settings):
    audit_threshold: float = Field(default=0.25, ge=0, le=1)
    model_auditors: bool = False  # whether a model's decision can open the gate

    @field_validator("audit_threshold", mode="before")
    @classmethod
    def _per_cent(cls, value: Any) -> Any:
        return comparable(value.replace(" ", "")) if isinstance(value, str) else value


class _File(Gate):
    title: str = Field("", coerce_numbers_to_str=True)
    run: list[str] = Field(min_length=1)
    predictions: dict[Any, dict[str, Any]] = Field(min_length=1)
    inputs: list[str] = Field(default_factory=list)

    @field_validator("run", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return shlex.split(value.replace("\\\n", " ").strip().removeprefix("boxlab run "))


@dataclass(frozen=True)
class Study:
    folder: Path  # absolute
    title: str
    overrides: Sequence[str]
    predictions: Sequence[Prediction]
    inputs: Sequence[str]
    gate: Gate

    @property
    def results(self) -> Path:
        return self.folder / RESULTS


def study_folder(path: Path) -> Path:
    return (path.parent if path.name in (STUDY_FILE, SEAL_FILE) else path).expanduser().resolve()


def require_outside_seals(path: Path) -> None:
    """For a file that is about to be written. Within a sealed study, only its results may grow."""
    try:
        whole = path.resolve()
        for folder in whole.parents:
            is_sealed = (folder / SEAL_FILE).exists() and (folder / STUDY_FILE).exists()
            if is_sealed and not whole.is_relative_to(folder / RESULTS):
                raise InputError(
                    f"{path} would break the seal. Put it in {folder / RESULTS}, or elsewhere."
                )
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def load_study(path: Path) -> Study:
    folder = study_folder(path)
    file = folder / STUDY_FILE
    if not file.exists():
        raise InputError(f"{path} has no {STUDY_FILE}. `boxlab study new` writes one.")
    written = build(_File, parse_mapping(read_text(file), file), str(file))
    predictions = [
        read_prediction(str(name), values, f"{name} of {file}")
        for name, values in written.predictions.items()
    ]
    title = written.title or folder.name
    return Study(folder, title, written.run, predictions, written.inputs, written)


def read_prediction(name: str, values: Mapping[str, Any], source: str) -> Prediction:
    written = build(_Written, values, source)
    try:
        partial = parse_rule(written.partial) if written.partial else None
        return Prediction(name, written.claim.strip(), parse_rule(written.confirmed), partial)
    except InputError as error:
        raise InputError(f"In {source}: {error}") from None


def facts_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a rule can know of a trial before it is run: its config, by dotted keys."""
    facts = flattened(config)
    return facts | {"model": facts.get("llms.model_name"), "problem": facts.get("problem")}


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def check_predictions_fit(predictions: Sequence[Prediction], planned: Sequence[Row]) -> None:
    """A slip in a rule would otherwise be sealed, and then pass for a refutation."""
    values: dict[str, set[Any] | None] = dict.fromkeys(SCORES)
    for name, value in (item for row in planned for item in row.items() if item[1] is not None):
        values[name] = (values.get(name) or set()) | {str(value)}
    if "stages" in (values.get("envs.goal_name") or ()):
        values["prediction"] = set(choices("prediction"))
        if "judge_llms.model_name" in values:
            values |= {name: set(choices(stage)) for name, stage in STAGE_FIELDS.items()}
            values |= {name: {"yes", "no"} for name in _YES_OR_NO}
    for prediction, rule in ((p, rule) for p in predictions for rule in p.rules()):
        for name in rule.fields():
            if name not in values and name in (*STAGE_FIELDS, *_YES_OR_NO):
                raise InputError(f"{prediction.name} reads {name}, which no judge will decide.")
            if name not in values and not name.startswith("details."):
                raise unknown_name(f"field in {prediction.name}:", name, values)
        for field, relation, value in rule.tests():
            known, is_order = values.get(field), relation[0] in "<>"
            if known and not is_order and comparable(value) not in map(comparable, known):
                raise unknown_name(f"{field} in {prediction.name}:", value, known)
            if (is_order or field in SCORES) and isinstance(comparable(value), str):
                raise InputError(f"In {prediction.name}, {field} {relation} needs a number.")
        for measure in rule.measures():
            known = values.get(measure.field or "") or set()
            if any(isinstance(comparable(value), str) for value in known):
                raise InputError(f"In {prediction.name}, {measure.field} is not a number.")


def read_text(path: Path) -> str:
    """Without the differences that nobody sees in an editor."""
    text = unicodedata.normalize("NFC", read_exactly(path)).replace("\u00a0", " ")
    return "\n".join(line.rstrip(" \t") for line in text.split("\n"))


def read_exactly(path: Path) -> str:
    """But with LF line ends and no byte-order mark."""
    try:
        text = decode(read_bytes(path, MAX_BYTES))
    except InputError as error:
        raise InputError(f"Cannot read {path}. {error}") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.YAMLError(f"the key {key!r} is given {count} times")
        return super().construct_mapping(node, deep)


def parse_mapping(text: str, source: Path) -> dict[str, Any]:
    try:
        values = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", None) or error
        raise InputError(f"{source}{line} is not valid YAML: {reason}.") from None
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold keys with values.")
    return {str(key): value for key, value in values.items()}


def section(markdown: str, title: str) -> str | None:
    """What stands under the first `##` heading that matches the pattern `title`."""
    found = re.search(
        rf"^##[ \t]+{title}[ \t]*$(.*?)(?=^##?[ \t]|\Z)", markdown, re.M | re.S | re.I
    )
    return found[1].strip().removesuffix("---").strip() if found else None
