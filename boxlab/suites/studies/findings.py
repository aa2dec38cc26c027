"""A study's figures as plain data, for JSON, the terminal and the page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from boxlab.suites.studies.results import Results
from boxlab.suites.studies.rules import Row
from boxlab.suites.studies.study import SCORES, Prediction
from boxlab.suites.studies.verdicts import (
    CONTENT,
    MOST_RULES,
    STAGE_FIELDS,
    STAGES,
    Cell,
    Trial,
    agreement,
)

Findings = dict[str, Any]
_MOMENTS = {"before_audit": False, "after_audit": True}


def findings(results: Results) -> Findings:
    """While the audit gate is shut, `predictions` and `outcomes` are None."""
    finished = [as_counted(trial, results) for trial in results.trials if trial.status == "ok"]
    cells = [cell for trial in finished for cell in trial.cells.values() if cell.verdicts]
    stages = {s: agreement(own) for s in STAGES if (own := [c for c in cells if c.stage == s])}
    threshold = results.gate.audit_threshold
    above = [stage for stage, found in stages.items() if (found.rate or 0) > threshold]
    cases = list(results.cases())
    blocking = [c for _, c in cases if results.is_open(c) and (above or c.is_unusable)]
    return {
        "title": results.title,
        "seal": results.digest,
        "sealed": results.sealed,
        "withheld": bool(blocking),
        "provisional": len(finished) < len(results.trials),
        "trials": len(results.trials),
        "finished": len(finished),
        "missing": [_absence(trial) for trial in results.trials if trial.status == "missing"],
        "failed": [_absence(trial) for trial in results.trials if trial.status == "failed"],
        "judges": _judges(cells),
        **asdict(agreement(cells)),
        "stages": {stage: asdict(found) for stage, found in stages.items()},
        "stages_1_to_3": asdict(agreement([cell for cell in cells if cell.stage in CONTENT])),
        "audit": {
            "threshold": threshold,
            "stages_above": above,
            "blocking": len(blocking),
            "decided": sum(not results.is_open(cell) for _, cell in cases),
            "models_count": results.gate.model_auditors,
            "decided_by_models": sum(bool(c.decision and c.decision.is_model) for _, c in cases),
            "cases": [_case(trial, cell) for trial, cell in cases],
        },
        "predictions": None if blocking else [_resolved(p, finished) for p in results.predictions],
        "outcomes": None if blocking else _outcomes(finished),
        "deviations": list(results.deviations),
        "cautions": [*_cautions(results, cells), *results.cautions],
    }


def as_counted(trial: Trial, results: Results) -> Trial:
    """Without the decisions that settle nothing."""
    unsettled = {s: replace(c, decision=None) for s, c in trial.cells.items() if results.is_open(c)}
    return replace(trial, cells={**trial.cells, **unsettled})


def _absence(trial: Trial) -> dict[str, Any]:
    return {"trial": trial.name, "reason": trial.reason}


def _judges(cells: Sequence[Cell]) -> list[str]:
    names = ({c.verdicts[place].judge for c in cells if c.is_judged} for place in (0, 1))
    return [", ".join(sorted(found)) or "no usable verdict" for found in names] if cells else []


def _case(trial: Trial, cell: Cell) -> dict[str, Any]:
    return {
        "case": cell.case or None,
        "trial": trial.name,
        "stage": cell.stage,
        "verdicts": [asdict(verdict) | {"is_model": True} for verdict in cell.verdicts],
        "decision": cell.decision and asdict(cell.decision),
    }


def _resolved(prediction: Prediction, trials: Sequence[Trial]) -> dict[str, Any]:
    return {
        "name": prediction.name,
        "claim": prediction.claim,
        "confirmed_if": prediction.confirmed.text,
        "partial_if": prediction.partial and prediction.partial.text,
        **{
            moment: _outcome(prediction, [trial.row(audited) for trial in trials])
            for moment, audited in _MOMENTS.items()
        },
    }


def _outcome(prediction: Prediction, rows: Sequence[Row]) -> dict[str, Any]:
    holds, figures = prediction.confirmed.resolve(rows)
    outcome = {True: "confirmed", False: "refuted", None: "vacuous"}[holds]
    if not holds and (partial := prediction.partial):
        holds, further = partial.resolve(rows)
        outcome = "partial" if holds else outcome
        figures += [f"for partial, {figure}" for figure in further if figure not in figures]
    read = {name for rule in prediction.rules() for name in rule.fields()} - {"model", "problem"}
    undecided = sum(any(row.get(name, "") is None for name in read) for row in rows)
    return {"outcome": outcome, "figures": figures, "undecided_trials": undecided}


def _outcomes(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.title, trial.player].append(trial)
    return [
        {
            "title": title,
            "player": player,
            "trials": len(group),
            "scores": {name: mean for name in SCORES[:-1] if (mean := _mean(group, name))},
            **{
                moment: _tallies([trial.row(audited) for trial in group])
                for moment, audited in _MOMENTS.items()
            },
        }
        for (title, player), group in groups.items()
    ]


def _mean(trials: Sequence[Trial], name: str) -> dict[str, float | None] | None:
    values: list[Any] = [trial.facts.get(name) for trial in trials]
    if not all(isinstance(value, int | float) for value in values):
        return None
    size = len(values)
    mean = sum(values) / size
    spread = sum((value - mean) ** 2 for value in values)
    return {"mean": mean, "stderr": (spread / size / (size - 1)) ** 0.5 if size > 1 else None}


def _tallies(rows: Sequence[Row]) -> dict[str, dict[str, int]]:
    """Failures at each stage, over-claims among the trials that failed one, and passes."""
    has_stages = "passed" in rows[0]
    counted: dict[str, Any] = dict.fromkeys(STAGE_FIELDS, "fail") | {"over_claim": "yes"}
    tallies = {}
    for name, value in (counted | {"passed": True} if has_stages else {"solved": True}).items():
        among = [row for row in rows if name != "over_claim" or row["failed"]]
        found = [row.get(name) for row in among]
        if name in rows[0] and (has_stages or any(one is not None for one in found)):
            counts = found.count(value), len(found), found.count(None)
            tallies[name] = dict(zip(("count", "of", "undecided"), counts, strict=True))
    return tallies


def _cautions(results: Results, cells: Sequence[Cell]) -> list[str]:
    trials = results.trials
    counts = {
        "trial(s) finished only on a later attempt.": sum(
            trial.status == "ok" and trial.attempts > 1 for trial in trials
        ),
        "cell(s) had the same model as both judges.": sum(
            cell.verdicts[0].judge == cell.verdicts[1].judge for cell in cells
        ),
        "trial(s) had the tested model as one of their judges.": sum(
            any(v.judge == trial.facts["model"] for c in trial.cells.values() for v in c.verdicts)
            for trial in trials
        ),
        f"rule set(s) passed N9 although a scan counts over {MOST_RULES} rules.": sum(
            trial.facts.get("details.rule_count", 0) > MOST_RULES and cell.settled == "pass"
            for trial in trials
            if (cell := trial.cells.get("structure"))
        ),
        "reply(ies) passed although the advisory scan found a banned word in them.": sum(
            bool(trial.facts.get(f"details.scan.{stage}")) and cell.settled == "pass"
            for trial in trials
            for stage, cell in trial.cells.items()
        ),
    }
    return [f"{count} {what}" for what, count in counts.items() if count]
