"""Solve a research challenge, by completing its Python function."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from boxlab.core.agent import Briefing, Question
from boxlab.core.chat import Tool
from boxlab.core.seeds import Seeds
from boxlab.core.task import Scores, Task
from boxlab.errors import InputError
from boxlab.llm.prompts import Prompts
from boxlab.process.sandbox import require_confinement
from boxlab.suites.challenges.asking import SUBMIT, ChallengeQuestion, Sitting
from boxlab.suites.challenges.grading import grade_answers
from boxlab.suites.challenges.source import check_fit, code_in
from boxlab.text import fenced

PROMPTS = Prompts(__file__)


class SolveChallenge(Task):
    """An answer is text that holds the code. An agent that gives None keeps its last submission."""

    def __init__(self, sitting: Sitting) -> None:
        if not isinstance(sitting, Sitting):
            raise InputError("The goal 'challenge' is for envs=critpt and envs=critptnocode.")
        self._sitting = sitting
        self._asking = 0
        self._submitted: dict[int, str] = {}

    def questions(self, number: int) -> list[tuple[Question, Any]]:
        require_confinement()  # before a model is paid for an answer that could not be run
        return [
            (self._question(place), problem.model_dump(mode="json"))
            for place, problem in enumerate(self._sitting.problems)
        ]

    def next_questions(
        self, questions: Sequence[Question], answers: Sequence[Any]
    ) -> Sequence[Question]:
        self._asking = len(answers)
        return questions[self._asking : self._asking + 1]

    def _question(self, place: int) -> ChallengeQuestion:
        """It holds truths of earlier checkpoints where that was asked for, and never its own."""
        *earlier, problem = self._sitting.problems[: place + 1]
        mode = self._sitting.checkpoints
        afresh = not earlier or mode == "given"
        told = earlier if mode == "given" else earlier[-1:] if mode == "corrected" else []
        if untold := [p.problem_id for p in told if not p.shown_answer]:
            raise InputError(f"{untold[0]} has no true answer to tell. Use envs.checkpoints=own.")
        statement = PROMPTS(
            "challenge_statement",
            setup=problem.setup if afresh else "",
            told=told,
            afresh=afresh,
            question=problem.question,
        )
        return ChallengeQuestion(
            f"{statement}\n\n{fenced(problem.template)}",
            statement=statement,
            template=problem.template,
            afresh=afresh,
            template_first=self._sitting.formatting == "one_call",
        )

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        if budget:
            raise InputError("A challenge has no experiments, so give it exp.num_experiments=0.")
        seed, facts = Seeds.split(self._sitting.seed).agent, {"kind": "challenge"}
        return Briefing(PROMPTS("challenge_briefing"), 0, seed, facts=facts)

    def tools(self) -> Sequence[Tool]:
        description = "Hand in the final answer: the code template, whole, with its gaps filled."
        parameters = {"code": {"type": "string", "description": "Python source."}}
        return [*self._sitting.tools, Tool(SUBMIT, description, parameters, self._submit)]

    def _submit(self, code: str) -> str:
        """It checks the form alone, so that its reply says nothing about the truth."""
        check_fit(code_in(code) or code, self._sitting.problems[self._asking].template)
        self._submitted[self._asking] = code
        return "Your answer is received."

    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Scores:
        codes = [
            code_in(answer if isinstance(answer, str) else self._submitted.get(place, ""))
            for place, answer in enumerate(answers)
        ]
        replies = [code and fenced(code) for code in codes]
        grades = grade_answers(list(zip(self._sitting.problems, replies, strict=True)))
        known = {grade.solved for grade in grades}
        details = {
            "problems": [
                asdict(grade) | {"generated_code": reply}
                for grade, reply in zip(grades, replies, strict=True)
            ],
            "generation_config": self._sitting.flags,
            "challenges_sha256": self._sitting.set_hash,
        }
        solved = False if False in known else None if None in known else True
        return {"solved": solved, "details": details}
