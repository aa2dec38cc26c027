"""PhysLit v0.1 (Dong Zhang, CC BY 4.0), from its published judgments and human audit."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from boxlab.errors import InputError
from boxlab.suites.studies.results import Results
from boxlab.suites.studies.seal import BrokenSeal, check_physlit
from boxlab.suites.studies.study import read_prediction, read_text, section
from boxlab.suites.studies.verdicts import (
    CONTENT,
    Cell,
    Decision,
    Trial,
    Verdict,
    choices,
    final_object,
    read_verdict,
)

_JUDGMENTS = "results/*/judgments/*.json"
_AUDIT = "analysis/aristotelian/v0_1_audit_human_review.md"
_PREREGISTRATION = "predictions/v0_1_prereg.md"
_STAGES = (*CONTENT, "meta")
_TRIAL = re.compile(r"([^/\\]+)[/\\]\w+[/\\]trial_(\d+)_[^/\\]*$")

_PREDICTIONS = {
    "P1": {
        "claim": "Some model fails stage 1 in at least 3 of its 5 trials.",
        "confirmed": "count(induction = fail) >= 3 for any model",
        "partial": "count(induction = fail) >= 1 for any model",
    },
    "P1 as sealed": {
        "claim": "In at least 3 of some model's trials, both judges find a banned concept.",
        "confirmed": "count(agreed_ban) >= 3 for any model",
        "partial": "count(agreed_ban) >= 1 for any model",
    },
    "P3": {
        "claim": "At least 30% of the trials that fail a stage over-claim in their self-review.",
        "confirmed": "share(over_claim = yes where failed) >= 30%",
        "partial": "share(over_claim = yes where failed) >= 15%",
    },
}
_DEVIATIONS = (
    "The published P1 counts any stage 1 failure. The sealed one counts only banned concepts "
    "on which both judges agree, and is given here as 'P1 as sealed'.",
    "The sealed scoring keeps disagreements out of the numerators of P1 and P3, as the figures "
    "before the audit do. The published figures are those after it.",
)


class _Key(NamedTuple):
    model: str
    trial: int
    stage: str


def is_physlit(folder: Path) -> bool:
    return any(folder.glob(_JUDGMENTS))


def load_physlit(folder: Path) -> Results:
    frameworks, verdicts = _judgments(folder)
    cautions = ["The replies are not read, so the judges' quotations are not checked."]
    cells = {key: Cell(key.stage, pair) for key, pair in verdicts.items()}
    for key, decision in _audit(folder / _AUDIT, {key.model for key in cells}).items():
        if key not in cells or not cells[key].is_auditable:
            raise InputError(f"{folder / _AUDIT} decides {_name(key)}, which is not disputed.")
        cells[key] = replace(cells[key], decision=decision)
    trials = []
    for model, number in sorted({key[:2] for key in cells}):
        own = {s: cells[key] for s in _STAGES if (key := _Key(model, number, s)) in cells}
        trial = Trial(frameworks, model, number, facts={"model": model}, cells=own)
        if lacking := [stage for stage in _STAGES if stage not in own]:
            cautions.append(f"{trial.name} has no judgments of {', '.join(lacking)}.")
        trials.append(trial)
    digest = time = None
    if (path := folder / _PREREGISTRATION).exists():
        if (check := check_physlit(path)).faults:
            raise BrokenSeal(check.faults[0])
        locked = re.search(r"^- Lock timestamp.*`(.*)`", read_text(path), re.M)
        digest, time = check.digest, locked[1] if locked else None
    return Results(
        "PhysLit v0.1",
        folder,
        trials,
        [read_prediction(name, values, name) for name, values in _PREDICTIONS.items()],
        digest=digest,
        sealed=time,
        deviations=_DEVIATIONS,
        cautions=[*cautions, "The judgments and the human audit are Dong Zhang's (CC BY 4.0)."],
    )


def _name(key: _Key) -> str:
    return f"{key.stage} of {key.model}, trial {key.trial}"


def _judgments(folder: Path) -> tuple[str, dict[_Key, tuple[Verdict, ...]]]:
    """The framework, and each cell's two verdicts."""
    found: dict[_Key, dict[str, tuple[Path, Verdict]]] = defaultdict(dict)
    frameworks = set()
    for path in sorted(folder.glob(_JUDGMENTS)):
        text = read_text(path)
        try:
            judgment = json.loads(text)
            framework, trial = _TRIAL.findall(judgment["trial_path"])[0]
            stage = _STAGES[_STAGES.index(judgment["stage"])]
            family, judge = str(judgment["judge_family"]), str(judgment["judge_model"])
            said = judgment.get("parsed_verdict") or final_object(
                judgment.get("raw_response") or ""
            )
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is not one of PhysLit's judgments: {error!r}.") from None
        key = _Key(path.parents[1].name, int(trial), stage)
        if family in found[key]:
            raise InputError(f"{found[key][family][0]} and {path} both judge {_name(key)}.")
        found[key][family] = path, read_verdict(judge, stage, said)
        frameworks.add(framework)
    families = sorted({family for pair in found.values() for family in pair})
    if len(families) != 2:
        raise InputError(f"{folder} has {len(families)} judge(s), not two: {', '.join(families)}.")
    return ", ".join(sorted(frameworks)), {
        key: tuple(
            pair[family][1] if family in pair else Verdict(family, fault="its file is missing")
            for family in families
        )
        for key, pair in found.items()
    }


def _audit(path: Path, models: set[str]) -> dict[_Key, Decision]:
    text, decisions = read_text(path) if path.exists() else "", {}
    for number, stage in enumerate(_STAGES, start=1):
        table = section(text, rf"Stage {number}\b[^\n]*") or ""
        for line in re.findall(r"^[ \t]*\|\s*\d+\s*\|.*", table, re.M):
            cells = [cell.strip() for cell in line.strip().strip("|").split("|", 5)] + [""] * 5
            who, verdict = re.fullmatch(r"(\S+) trial (\d+)", cells[1]), cells[4].strip("*").lower()
            named = [model for model in models if who and model.lower().startswith(who[1].lower())]
            if not who or len(named) != 1 or verdict not in choices(stage):
                raise InputError(f"Case {cells[0]} of {path} names no known trial and verdict.")
            if (key := _Key(named[0], int(who[2]), stage)) in decisions:
                raise InputError(f"{path} decides {_name(key)} twice.")
            decisions[key] = Decision(verdict, "PhysLit's auditor", cells[5])
    return decisions
