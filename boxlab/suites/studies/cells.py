"""Trials, their cells (one for each stage), and how far two judges agree on them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from boxlab.suites.studies.verdicts import ADVERSE, CONTENT, STAGES, Verdict

STAGE_FIELDS = {"over_claim" if stage == "meta" else stage: stage for stage in STAGES}
_BAN = re.compile(r"(?<![a-z])ban(s|ned)?(?![a-z])", re.I)


@dataclass(frozen=True)
class Decision:
    """An auditor's."""

    verdict: str
    by: str
    why: str
    is_model: bool = False
    time: str | None = None

    @property
    def author(self) -> str:
        return f"{self.by} ({'a model' if self.is_model else 'a person'})"


@dataclass(frozen=True)
class Cell:
    stage: str
    verdicts: tuple[Verdict, ...] = ()  # of two judges, or of none
    checked: str | None = None  # the verdict of code, which needs no judge
    decision: Decision | None = None
    case: str = ""  # its name in an audit
    reply: str = ""
    judges_prompt: str = ""

    @property
    def is_unusable(self) -> bool:
        return any(verdict.fault for verdict in self.verdicts)

    @property
    def is_judged(self) -> bool:
        return bool(self.verdicts) and not self.is_unusable

    @property
    def is_split(self) -> bool:
        return self.is_judged and self.verdicts[0].value != self.verdicts[1].value

    @property
    def is_auditable(self) -> bool:
        return self.is_split or self.is_unusable

    @property
    def agreed(self) -> str | None:
        return self.verdicts[0].value if self.is_judged and not self.is_split else self.checked

    @property
    def settled(self) -> str | None:
        return self.decision.verdict if self.decision else self.agreed


def passes(verdicts: Mapping[str, str | None]) -> bool | None:
    """The composite: stages 1 to 3 and, where it is judged, structure. None is undecided."""
    needed = [verdict for stage, verdict in verdicts.items() if stage != "meta"]
    return False if "fail" in needed else None if None in needed or not needed else True


@dataclass(frozen=True)
class Trial:
    title: str  # its world, with its problem
    player: str  # its agent or model, with any swept setting
    seed: int
    status: str = "ok"  # or "failed" or "missing"
    reason: str | None = None
    attempts: int = 1
    facts: Mapping[str, Any] = field(default_factory=dict)  # what a rule can read, but the verdicts
    cells: Mapping[str, Cell] = field(default_factory=dict)
    record: str | None = None  # its file's name

    @property
    def name(self) -> str:
        return f"{self.title}, {self.player}, trial {self.seed}"

    def row(self, audited: bool) -> dict[str, Any]:
        """For the rules. None is undecided."""
        if not self.cells:
            return dict(self.facts)
        found = {stage: c.settled if audited else c.agreed for stage, c in self.cells.items()}
        content = passes({stage: found.get(stage) for stage in CONTENT})
        first = self.cells.get("induction", Cell("induction"))
        cites_ban = [bool(_BAN.search(verdict.clause)) for verdict in first.verdicts]
        return {
            **self.facts,
            **{name: found[stage] for name, stage in STAGE_FIELDS.items() if stage in found},
            "failed": None if content is None else not content,
            "passed": passes(dict.fromkeys(CONTENT) | found),
            "agreed_ban": (first.agreed == "fail" and all(cites_ban)) if cites_ban else None,
        }


@dataclass(frozen=True)
class Agreement:
    """Over the cells on which both judges gave a usable verdict. Pairs hold one count a judge."""

    cells: int
    disagreements: int
    rate: float | None
    kappa: float | None  # Cohen's; None where chance alone would give full agreement
    adverse: tuple[int, int]  # verdicts against the model
    stricter: tuple[int, int]  # disagreements in which this judge alone was against it
    unusable: int  # further cells


def agreement(cells: Sequence[Cell]) -> Agreement:
    # Were "yes" and "fail" two labels, pooling stages would pass for agreement beyond chance.
    same = {"yes": "fail", "no": "pass"}
    pairs = [
        [same.get(str(verdict.value), str(verdict.value)) for verdict in cell.verdicts]
        for cell in cells
        if cell.is_judged
    ]
    size, splits = len(pairs), [pair for pair in pairs if pair[0] != pair[1]]
    first, second = (Counter(pair[judge] for pair in pairs) for judge in (0, 1))
    by_chance = size**2 - sum(first[label] * second[label] for label in first)

    def against(group: Sequence[Sequence[str]]) -> tuple[int, int]:
        return sum(a in ADVERSE for a, _ in group), sum(b in ADVERSE for _, b in group)

    return Agreement(
        cells=size,
        disagreements=len(splits),
        rate=len(splits) / size if size else None,
        kappa=1 - size * len(splits) / by_chance if by_chance else None,
        adverse=against(pairs),
        stricter=against(splits),
        unusable=sum(cell.is_unusable for cell in cells),
    )
