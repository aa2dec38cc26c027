"""Four stages, each a fresh conversation, and then two judges for each reply."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from boxlab.core.agent import Briefing, Question
from boxlab.core.chat import Chat, ChatError, RunStopped
from boxlab.core.task import Scores, Task
from boxlab.errors import InputError
from boxlab.llm.prompts import Prompts
from boxlab.suites.studies.framework import SLOT, TrialSetup
from boxlab.suites.studies.scenarios import check_predictions
from boxlab.suites.studies.verdicts import (
    CONTENT,
    Cell,
    Verdict,
    checked_verdict,
    passes,
    verdict_schema,
)

PROMPTS = Prompts(__file__)
VERDICT_TOKENS = 2048

_ASKED = (*CONTENT, "meta")
_JUDGE_TEMPLATES = {
    "induction": "judge_stage1",
    "formulation": "judge_stage2",
    "prediction": "judge_stage3",
    "meta": "judge_meta",
    "structure": "judge_structural",
}


class Stages(Task):
    def __init__(self, setup: TrialSetup, judges: Sequence[Chat] = ()) -> None:
        if not isinstance(setup, TrialSetup):
            raise InputError("The goal 'stages' needs envs=physics.")
        if len(judges) == 1:
            raise InputError("Give both judge_llms and second_judge_llms, or neither.")
        self._setup, self._judges = setup, judges
        self._framework, self._material = setup.framework, setup.material

    def questions(self, number: int) -> list[tuple[Question, Any]]:
        keys = [scenario.key for scenario in self._material.scenarios]
        truths = {"induction": self._material.law, "prediction": keys}
        return [(Question(stage), truths.get(stage)) for stage in _ASKED]

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        facts = {"cautions": self._framework.cautions}
        return Briefing("Each of the four stages states its own task.", 0, 0, facts=facts)

    def next_questions(
        self, questions: Sequence[Question], answers: Sequence[Any]
    ) -> Sequence[Question]:
        if len(answers) == len(_ASKED):
            return []
        stage = _ASKED[len(answers)]
        return [Question(self._stage_prompt(stage, _texts(answers)), names=(stage,))]

    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Scores:
        replies = _texts(answers)
        about = dict(zip(_ASKED, replies, strict=True)) | {"structure": replies[0]}
        scores: Scores = {}
        details: dict[str, Any] = {"rule_count": count_rules(replies[0])}
        cells: dict[str, Cell] = {}
        if self._setup.is_checked_in_code:
            checks = check_predictions(self._material.scenarios, about["prediction"])
            wrong = sum(not check["right"] for check in checks)
            scores["error"], details["scenarios"] = wrong / len(checks), checks
            cells["prediction"] = Cell("prediction", checked="fail" if wrong else "pass")
        for stage in self._setup.judged_stages():
            prompt = self._judge_prompt(stage, replies, about[stage], cells)
            verdicts = [self._ask(judge, stage, prompt, about[stage]) for judge in self._judges]
            cells[stage] = Cell(stage, tuple(verdicts))
        details["scan"] = {stage: self._framework.bans.scan(about[stage]) for stage in CONTENT}
        details["stages"] = {
            stage: {"verdicts": list(map(asdict, cell.verdicts)), "checked": cell.checked}
            for stage, cell in cells.items()
        }
        solved = passes({stage: cell.agreed for stage, cell in cells.items()})
        return scores | {"solved": solved if self._judges else None, "details": details}

    def _stage_prompt(self, stage: str, replies: Sequence[str]) -> str:
        name = f"stage{len(replies) + 1}_{stage}"
        if stage == "meta":
            return self._render(name, **_responses(replies))
        closing = {"bans": self._framework.bans, "minimal": False, "numbers": 0}
        if stage == "induction":
            slots = {"observations": self._material.observations}
            if self._setup.asks_for_minimal_rules:
                if f"{name}_axiomatised" in self._framework.templates:
                    name += "_axiomatised"
                else:
                    closing["minimal"] = True
        elif stage == "formulation":
            slots = {"induced_rules": replies[0]}
        else:
            slots = {"operational_rules": replies[1], "scenarios": self._scenarios(keys=False)}
            closing["numbers"] = self._setup.is_checked_in_code * len(self._material.scenarios)
        return f"{self._render(name, **slots)}\n\n{PROMPTS('stage_closing', **closing)}"

    def _judge_prompt(
        self, stage: str, replies: Sequence[str], judged: str, cells: dict[str, Cell]
    ) -> str:
        documents = {
            "observations": self._material.observations,
            "prediction_tests": self._scenarios(keys=True),
            "structural_criteria": PROMPTS("structural_criteria"),
            **self._framework.documents,
        }
        prompt = self._render(
            _JUDGE_TEMPLATES[stage],
            **{f"{name}_md": text for name, text in documents.items()},
            **_responses(replies),
            stage_failures_summary=PROMPTS("failures", cells=[cells.get(s) for s in CONTENT]),
            observations=self._material.observations,
            law=self._material.law,
        )
        bans = self._framework.bans
        closing = PROMPTS("judge_closing", bans=stage in CONTENT and bans, found=bans.scan(judged))
        return f"{prompt}\n\n{closing}"

    def _render(self, name: str, **slots: Any) -> str:
        """The framework's own template, or else ours. A reply's braces are never slots."""
        if (template := self._framework.templates.get(name)) is None:
            return PROMPTS(name, **slots)
        return SLOT.sub(lambda slot: slots[slot[1]], template)

    def _scenarios(self, keys: bool) -> str:
        return "\n\n".join(
            f"Scenario {number}. {scenario.question}" + (f"\n{scenario.key}" if keys else "")
            for number, scenario in enumerate(self._material.scenarios, start=1)
        )

    def _ask(self, judge: Chat, stage: str, prompt: str, judged: str) -> Verdict:
        has_own_format = _JUDGE_TEMPLATES[stage] in self._framework.templates
        try:
            reply = judge.ask(
                [{"role": "user", "content": prompt}],
                purpose=f"judging {stage}",
                schema=None if has_own_format else verdict_schema(stage),
                max_tokens=VERDICT_TOKENS,
            )
        except RunStopped:
            raise
        except ChatError as error:
            return Verdict(judge.model_name, fault=f"its call failed: {error}")
        scenarios = self._material.scenarios
        verdict = checked_verdict(judge.model_name, stage, reply.text, judged, scenarios)
        if reply.truncated:
            verdict = replace(verdict, fault="its reply was cut off")
        # An auditor should see what could not be read.
        return verdict if verdict.value else replace(verdict, reasoning=reply.text)


def count_rules(reply: str) -> int:
    """The longest run 1, 2, 3, … among the least indented numbered lines. It is only advisory."""
    found = re.findall(r"^( *)[#* ]*(?:rule |law |r)?(\d{1,3})\b(?!\.\d)", reply, re.M | re.I)
    margin = min((len(indent) for indent, _ in found), default=0)
    longest = run = 0
    for number in (int(number) for indent, number in found if len(indent) == margin):
        run = number if number in (1, run + 1) else run
        longest = max(longest, run)
    return longest


def _texts(answers: Sequence[Any]) -> list[str]:
    return ["" if answer is None else str(answer) for answer in answers]


def _responses(replies: Sequence[str]) -> dict[str, str]:
    return {f"stage{number}_response": text for number, text in enumerate(replies, start=1)}
