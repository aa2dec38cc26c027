"""Scores critics on sound tables and on planted faults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from boxlab.core.criticism import Critic, Finding
from boxlab.core.modelling import Progress, no_progress
from boxlab.core.seeds import subseed
from boxlab.core.settings import build
from boxlab.criticism.planted.tables import FAULTS, make_case
from boxlab.errors import InputError
from boxlab.registry import CRITICS


@dataclass(frozen=True)
class Trial:
    fault: str | None
    model: str
    rows: int
    findings: tuple[str, ...]
    is_named: bool  # the first finding has the fault's name and its columns


@dataclass
class Score:
    """Each rate is NaN if no table counts towards it."""

    trials: list[Trial] = field(default_factory=list)

    def false_alarms(self, model: str | None = None, rows: int | None = None) -> float:
        """The share of sound tables with any finding."""
        sound = [trial for trial in self.trials if trial.fault is None]
        return _share(
            [bool(t.findings) for t in sound if model in (None, t.model) and rows in (None, t.rows)]
        )

    def found(self, fault: str | None = None) -> float:
        """The share of faulty tables with any finding."""
        return _share([bool(trial.findings) for trial in self._faulty(fault)])

    def named(self, fault: str | None = None) -> float:
        """The share of faulty tables whose first finding has the fault's name and columns."""
        return _share([trial.is_named for trial in self._faulty(fault)])

    def _faulty(self, fault: str | None) -> list[Trial]:
        return [trial for trial in self.trials if trial.fault and fault in (None, trial.fault)]


def score_critics(
    critics: Mapping[str, Critic | str | Mapping[str, Any]],
    sound: int = 1000,
    each_fault: int = 50,
    seed: int = 0,
    progress: Progress = no_progress,
) -> dict[str, Score]:
    """Every critic meets the same tables.

    Each is an object, a name such as "predictive", or a mapping of `name` and options.
    """
    built = {name: _critic(choice) for name, choice in critics.items()}
    scores = {name: Score() for name in critics}
    for fault in (None, *FAULTS):
        progress(fault or "sound tables")
        for number in range(each_fault if fault else sound):
            case = make_case(subseed(seed, number), fault)
            for name, critic in built.items():
                findings = critic.criticise(case.sample, subseed(seed, number, 1)).findings
                names = tuple(finding.name for finding in findings)
                scores[name].trials.append(
                    Trial(fault, case.model, len(case.sample.data), names, _names(findings, fault))
                )
    return scores


def _critic(choice: Critic | str | Mapping[str, Any]) -> Critic:
    if isinstance(choice, Critic):
        return choice
    options = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    if not isinstance(name := options.pop("name", None), str):
        raise InputError(f"A critic is a Critic, a name or a mapping with 'name', not {choice!r}.")
    critic: Critic = build(CRITICS.load(name), options, f"the critic {name!r}")
    return critic


def _names(findings: Sequence[Finding], fault: str | None) -> bool:
    if not findings or fault is None:
        return False
    right, first = FAULTS[fault], findings[0]
    return first.name == right.name and (not right.inputs or set(first.inputs) == set(right.inputs))


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags) if flags else float("nan")
