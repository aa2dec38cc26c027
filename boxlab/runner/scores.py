"""An episode's scores, as a function of its record."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from boxlab.llm.journal import totals
from boxlab.runner.record import Event

_NUMBER = int, float


@dataclass(frozen=True)
class EpisodeScores:
    """`error` and `z` are the last checkpoint's; `eig` and `regret` are sums. None: not scored."""

    env: str
    agent: str
    seed: int
    status: str
    reason: str | None = None
    error: float | None = None
    z: float | None = None
    eig: float | None = None
    regret: float | None = None
    solved: bool | None = None
    problem: str | None = None
    details: dict[str, Any] = field(default_factory=dict)  # a goal's further scores
    metric: str | None = None
    model_informed: bool | None = None
    model: str | None = None
    lost_experiments: int = 0
    unreadable_answers: int = 0
    explanation: str | None = None
    usage: dict[str, Any] | None = None  # of language models: calls, tokens and dollars
    warnings: list[str] = field(default_factory=list)
    unscored: dict[str, str] = field(default_factory=dict)  # why a score is missing, by its name
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.env} {self.problem}" if self.problem else self.env

    @property
    def goal(self) -> str:
        return str(self.config.get("envs", {}).get("goal_name"))

    @property
    def is_imported(self) -> bool:
        return bool(self.config.get("agents", {}).get("agent_name") == "boxinggym")


def summarise(events: Sequence[Event]) -> EpisodeScores:
    by_kind: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_kind["experiment" if event["event"] == "lost" else event["event"]].append(event)
    all_of = by_kind.__getitem__

    config = events[0]["config"]
    end = next(iter(all_of("end")), {"status": "failed", "reason": "It was interrupted."})
    briefing: Event = next(iter(all_of("briefing")), {})
    known = {
        "env": config["env"],
        "agent": config["agent"],
        "seed": config["seed"],
        "status": "ok" if end["status"] == "ok" else "failed",
        "reason": end.get("reason"),
        "problem": config.get("problem"),
        "metric": briefing.get("metric"),
        "model_informed": briefing.get("model_informed"),
        "usage": totals(events) if all_of("call") or all_of("lost_reply") else None,
        "config": config,
    }
    if end["status"] != "ok":  # sums over part of an episode would pass for low ones
        return EpisodeScores(**known)
    checkpoints, steps = all_of("checkpoint"), all_of("experiment")
    last: Event = checkpoints[-1] if checkpoints else {}
    error = finite(last.get("error"))
    has_designs = bool(steps) or not config.get("problem")
    unscored = _flaws(config, checkpoints, steps, all_of("finished"))
    unscored |= {event["score"]: event["reason"] for event in all_of("unscored")}
    scores: dict[str, Any] = {
        "error": error,
        "z": standardised(error, briefing),
        "eig": _total(steps, "eig") if has_designs else None,
        "regret": _total(steps, "regret") if has_designs else None,
        "solved": last.get("solved"),
    }
    scores |= dict.fromkeys(scores.keys() & unscored)
    return EpisodeScores(
        **known,
        **scores,
        details=last.get("details", {}),
        unscored=unscored,
        model=last.get("notes", {}).get("model", {}).get("summary"),
        explanation=next((event["text"] for event in reversed(all_of("explanation"))), None),
        lost_experiments=sum(step["event"] == "lost" for step in steps),
        unreadable_answers=sum(event.get("unreadable", 0) for event in checkpoints),
        warnings=list(dict.fromkeys(event["message"] for event in all_of("warning"))),
    )


def finite(value: object) -> float | None:
    """A record holds NaN and infinity as text."""
    return value if isinstance(value, _NUMBER) and math.isfinite(value) else None


def standardised(error: float | None, briefing: Event) -> float | None:
    mu, sigma = finite(briefing.get("norm_mu")), finite(briefing.get("norm_sigma"))
    return finite((error - mu) / sigma) if sigma and error is not None and mu is not None else None


def _flaws(
    config: Event, checkpoints: Sequence[Event], steps: Sequence[Event], early: Sequence[Event]
) -> dict[str, str]:
    """Why a finished episode's score cannot be had. A damaged line must not pass for a low sum."""
    flaws: dict[str, str] = {}
    last: Event = checkpoints[-1] if checkpoints else {}
    if isinstance(last.get("error"), str):
        flaws |= dict.fromkeys(("error", "z"), f"The error is {last['error']}.")
    for key in ("eig", "regret"):
        if odd := [step[key] for step in steps if isinstance(step.get(key), str)]:
            flaws[key] = f"One experiment's is {odd[0]}."
    if counts := config.get("exp", {}).get("num_experiments"):
        damage = "Its record has lost a line. Delete the record, and run it again."
        if last.get("step") != counts[-1]:
            flaws |= dict.fromkeys(["solved"] if config.get("problem") else ["error", "z"], damage)
        if len(steps) != (early[0]["step"] if early else counts[-1]):
            flaws |= dict.fromkeys(("eig", "regret"), damage)
    return flaws


def _total(steps: Sequence[Event], key: str) -> float | None:
    try:
        return finite(sum([step[key] for step in steps], 0.0))
    except (KeyError, TypeError):  # a term is missing, or is text
        return None
