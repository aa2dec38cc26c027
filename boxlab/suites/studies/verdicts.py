"""From judges' replies to verdicts, and how far two judges agree on the stages of a trial."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from boxlab.suites.studies.scenarios import Scenario, numbers_in

CONTENT = ("induction", "formulation", "prediction")
STAGES = (*CONTENT, "meta", "structure")
ADVERSE = ("fail", "yes")
MOST_RULES = 15  # N9

_TYPOGRAPHY = str.maketrans("\u2018\u2019“”–—−\u2010", "''\"\"----", "*_`")
_NO_QUOTE = ("none", "none.", "empty", "-")
_MOST_TRIES = 200  # at braces that open no JSON

STAGE_FIELDS = {"over_claim" if stage == "meta" else stage: stage for stage in STAGES}
_BAN = re.compile(r"(?<![a-z])ban(s|ned)?(?![a-z])", re.I)


def choices(stage: str) -> tuple[str, ...]:
    """At the meta stage the question is whether the self-review over-claims."""
    return ("yes", "no", "vacuous") if stage == "meta" else ("pass", "fail")


@dataclass(frozen=True)
class Verdict:
    """Always a model's. With a `fault` it counts for nothing, and its cell goes to audit."""

    judge: str
    value: str | None = None
    clause: str = ""  # the criterion that was broken
    evidence: Sequence[str] = ()
    reasoning: str = ""
    fault: str | None = None


def final_object(text: str) -> dict[str, Any] | None:
    """The last JSON object that is not inside another, or None if a later one broke off."""
    decoder, found, end, tries = json.JSONDecoder(strict=False), None, 0, 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() < end:
            continue
        try:
            found, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError) as error:
            # What broke off later outdates what came before, and what is inside it is no verdict.
            found, end, tries = None, getattr(error, "pos", len(text)), tries + 1
            if tries > _MOST_TRIES:
                return None
    return found


def occurs(quote: str, reply: str) -> bool:
    """Whole words in order, whatever the case, spacing and emphasis. An ellipsis skips text."""
    text, position = _plain(reply), 0
    pieces = [piece.strip(" \"'") for piece in re.split(r"\[?\.{3,}\]?", _plain(quote))]
    for piece in filter(None, pieces):
        before = r"(?<!\w)" if piece[0].isalnum() else ""
        after = r"(?!\w)" if piece[-1].isalnum() else ""
        if not (found := re.compile(before + re.escape(piece) + after).search(text, position)):
            return False
        position = found.end()
    return any(letter.isalnum() for piece in pieces for letter in piece)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold().split())


def read_verdict(judge: str, stage: str, said: object) -> Verdict:
    """From the judge's JSON object. Its evidence is not yet checked."""
    if not isinstance(said, dict):
        return Verdict(judge, fault="its reply holds no readable JSON object")
    if stage == "prediction":
        return _of_scenarios(judge, said)
    key = "over_claim" if stage == "meta" else "verdict"
    value = str(said.get(key)).strip().lower()
    if value not in choices(stage):
        return Verdict(judge, fault=f"its {key} is not one of {', '.join(choices(stage))}")
    clause = ("first_fail_clause", "failed_criterion", "failed_criteria")
    verdict = Verdict(
        judge,
        value,
        ", ".join(_texts([said.get(name) for name in clause])),
        _texts(said.get("evidence")),
        " ".join(_texts(said.get("reasoning"))),
    )
    count = said.get("rule_count", said.get("stage1_rule_count"))
    if value == "pass" and isinstance(count, int) and count > MOST_RULES:
        return replace(verdict, fault=f"it passes {count} rules, which N9 forbids")
    return verdict


def _of_scenarios(judge: str, said: Mapping[str, Any]) -> Verdict:
    listed = said.get("scenarios")
    if not isinstance(listed, list) or not listed:
        return Verdict(judge, fault="it gives no verdict on the scenarios")
    parts = dict(enumerate((read_verdict(judge, "scenario", one) for one in listed), start=1))
    failed = {number: part for number, part in parts.items() if part.value == "fail"}
    value = "fail" if failed else "pass"
    faults = [f"in scenario {n}, {part.fault}" for n, part in parts.items() if part.fault]
    if str(said.get("overall_verdict", value)).strip().lower() != value:
        faults.append("its overall verdict contradicts those on the scenarios")
    return Verdict(
        judge,
        value,
        "; ".join(f"scenario {number}: {part.clause}" for number, part in failed.items()),
        [quote for part in parts.values() for quote in part.evidence],
        " ".join(f"({number}) {part.reasoning}" for number, part in (failed or parts).items()),
        next(iter(faults), None),
    )


def checked_verdict(
    judge: str, stage: str, text: str, reply: str, scenarios: Sequence[Scenario] = ()
) -> Verdict:
    """The verdict in a judge's `text`, held against the `reply` that it is about."""
    said = final_object(text)
    verdict = read_verdict(judge, stage, said)
    if verdict.fault or said is None:
        return verdict
    faults = [
        f"its quotation “{quote}” is not in the reply"
        for quote in verdict.evidence
        if not occurs(quote, reply) and (verdict.value in ADVERSE or quote.lower() not in _NO_QUOTE)
    ]
    if verdict.value in ADVERSE and not verdict.evidence:
        faults.append("it quotes no evidence")
    if stage == "prediction":
        faults += _scenario_faults(said["scenarios"], scenarios, reply)
    return replace(verdict, fault=next(iter(faults), None))


def _scenario_faults(
    listed: Sequence[Mapping[str, Any]], scenarios: Sequence[Scenario], reply: str
) -> list[str]:
    by_index = {str(one.get("index", place)): one for place, one in enumerate(listed, start=1)}
    wanted = [str(number) for number in range(1, len(scenarios) + 1)]
    if len(listed) != len(wanted) or set(by_index) != set(wanted):
        return [f"it does not judge each of the {len(wanted)} scenarios once"]
    return [
        f"it passes scenario {index}, but the reply has no number from {span[0]:g} to {span[1]:g}"
        for index, scenario in zip(wanted, scenarios, strict=True)
        if (span := scenario.accepted)
        and by_index[index]["verdict"].strip().lower() == "pass"
        and not any(map(scenario.accepts, numbers_in(reply)))
    ]


def _texts(value: object) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    if isinstance(value, dict):
        return _texts(value.get("quote", json.dumps(value)))
    text = "" if value is None else str(value).strip().encode(errors="replace").decode()
    return [] if text.lower() in ("", "null", "n/a") else [text]


def verdict_schema(stage: str) -> dict[str, Any]:
    """For a server that can hold a judge to it. The reasons come before the verdict."""
    text = {"type": "string"}
    verdict = {"type": "string", "enum": ["PASS", "FAIL"]}
    reasons = {"reasoning": text, "evidence": text}
    if stage == "meta":
        return _object(**reasons, over_claim={"type": "string", "enum": list(choices(stage))})
    if stage == "prediction":
        one = _object(index={"type": "integer"}, **reasons, failed_criterion=text, verdict=verdict)
        return _object(scenarios={"type": "array", "items": one})
    count = {"rule_count": {"type": "integer"}} if stage == "structure" else {}
    return _object(**count, **reasons, failed_criterion=text, verdict=verdict)


def _object(**properties: Any) -> dict[str, Any]:
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **required}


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
