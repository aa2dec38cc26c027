"""Recover a hidden law from experiments, as a formula."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from boxlab.core.agent import Briefing, Question
from boxlab.core.chat import Chat, ChatError
from boxlab.core.seeds import Seeds
from boxlab.core.space import Design, Observation
from boxlab.core.task import Scores
from boxlab.errors import InferenceWarning, InputError
from boxlab.formulas import Expression, evaluate
from boxlab.suites.laws.bench import (
    NO_FORMULA,
    Assessment,
    Bench,
    LawSetup,
    View,
    difficulty,
    fit_to,
    held_out_error,
    read_hypothesis,
    relative_errors,
    verdict_on,
)
from boxlab.suites.laws.counterfactual import LawBelief
from boxlab.suites.laws.simulator import count_rows, joined
from boxlab.text import last_object

from .recovery import PROMPTS, Recover

if TYPE_CHECKING:
    from boxlab.suites.families.belief import FamilyBelief


_CLOSE = 0.05  # the relative error up to which a point counts as predicted


class RecoverLaw(Recover[LawSetup, Expression]):
    """After the answer `NO_FORMULA` it asks for predictions, one for each held-out point."""

    kind, sought = "law", "formula"
    test_description = "Learn whether a formula is the law, and how well it fits your experiments."
    formula_description = "In the variables' names."

    def __init__(self, setup: LawSetup, judges: Sequence[Chat] = ()) -> None:
        if not isinstance(setup, LawSetup):
            raise InputError(
                "The goal 'recover_law' is for envs=physgym, textbook_laws and rate_laws."
            )
        super().__init__(setup)
        self._judges = judges

    @cached_property
    def _bench(self) -> Bench:
        """Made only once the episode runs, so that a faulty problem costs no other."""
        return Bench(self._setup)

    @property
    def _view(self) -> View:
        return self._bench.view

    @cached_property
    def _belief(self) -> LawBelief | None:
        family, noise = self._bench.family, self._setup.noise
        return LawBelief(family, noise) if family and noise else None

    @cached_property
    def _forms(self) -> "FamilyBelief | None":
        return self._new_forms(Seeds.split(self._setup.seed).inference)

    def _new_forms(self, seed: int) -> "FamilyBelief | None":
        if self._setup.prior is None:
            return None
        from boxlab.suites.families.belief import FamilyBelief  # Numba is slow to import
        from boxlab.suites.families.prior import Laws

        family, bench = Laws(self._setup.prior, self._setup.noise), self._bench
        return FamilyBelief(
            family, bench.view.variables, bench.real_names, lambda laws: str(laws[0]), seed
        )

    def questions(self, number: int) -> list[tuple[Question, Any]]:
        bench = self._bench
        if flag := bench.problem.flag:
            warnings.warn(f"This problem is faulty. {flag}", InferenceWarning, stacklevel=1)
        truth = {"formula": str(bench.truth), "names": bench.real_names}
        return [(Question(f"Which formula gives {bench.view.output.name}?"), truth)]

    def next_questions(
        self, questions: Sequence[Question], answers: Sequence[Any]
    ) -> Sequence[Question]:
        if len(answers) != 1 or not _declines(answers[0]):
            return questions[len(answers) :]
        table = joined(self._bench.usual, self._bench.beyond)
        rows = np.column_stack([table[name] for name in self._bench.real_names.values()]).tolist()
        return [Question(f"Predict the outcome at {row}.", tuple(row)) for row in rows]

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        facts = asdict(self._view) | {"counterfactual": self._setup.counterfactual}
        return self._briefing(budget, model_informed, self._view.output.name, facts)

    def _read(self, text: str) -> Expression:
        return read_hypothesis(self._bench, text)

    def _assess(self, text: str, hypothesis: Expression) -> Assessment:
        fit = fit_to(self._bench, hypothesis, self._observations)
        return (
            {"formula": text, "size": hypothesis.size} | verdict_on(self._bench, hypothesis) | fit
        )

    def score_design(self, design: Design, regret: bool) -> Scores:
        if self._forms:
            return self._forms.scores(self._observations, design, regret)
        if self._belief is None or isinstance(self._bench.exact(design), str):
            return self.score_nothing(regret)
        return self._gains(float(self._belief.gain(self._bench.table(design))[0]), regret)

    def score_nothing(self, regret: bool) -> Scores:
        if self._forms:
            return self._forms.scores(self._observations, None, regret)
        return self._gains(0.0, regret)

    def _gains(self, gain: float, regret: bool) -> Scores:
        if self._belief is None:
            return {}
        if not self._belief.fits:
            warning = "The posterior lost track of the data, so EIG and regret are doubtful."
            warnings.warn(warning, InferenceWarning, stacklevel=1)
        if not (regret and self._bench.problem.ranges):  # without them, no design is the best
            return {"eig": gain}
        best = float(self._belief.gain(self._bench.usual).max())
        return {"eig": gain, "regret": max(best - gain, 0.0)}

    def run(self, proposal: object, design: Design) -> Observation:
        """Inputs at which the law has no value cost an experiment, and give no `outcome`."""
        report = self._bench.measure(design)
        outcome = () if isinstance(report, str) else (report,)
        self._observations.append(Observation(design, report, tuple(design.values()), outcome))
        if self._belief and outcome:
            self._belief.observe(self._bench.table(design), outcome[0])
        return self._observations[-1]

    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Scores:
        bench = self._bench
        bench.simulator.close()  # it starts again if there are more experiments
        final = self._predictions(answers[1:]) if _declines(answers[0]) else self._final(answers[0])
        details = final | {
            "truth": str(bench.truth),
            "names": bench.real_names,
            "topic": bench.problem.tag,
            "flag": bench.problem.flag or None,
            "difficulty": difficulty(bench),
        }
        error = {"error": 1 - final.get("predicted", 0.0)} if self._setup.prior else {}
        return self._scores(details) | error

    def _assess_answer(self, hypothesis: Expression) -> Assessment:
        errors = self._errors(evaluate(hypothesis, joined(self._bench.usual, self._bench.beyond)))
        opinions = [self._opinion(judge, hypothesis) for judge in self._judges]
        return errors | ({"judges": opinions} if opinions else {})

    def _predictions(self, answers: Sequence[Any]) -> Assessment:
        values = np.array([a if isinstance(a, int | float) else np.nan for a in answers], float)
        reason = "The agent predicts, but names no formula."
        return {"verdict": "unanswered", "reason": reason} | self._errors(values)

    def _errors(self, predicted: Any) -> Assessment:
        bench = self._bench
        inside, outside = np.split(predicted, [count_rows(bench.usual)])
        is_close = relative_errors(evaluate(bench.truth, bench.usual), inside) <= _CLOSE
        return {
            "predicted": float(is_close.mean()),
            "interpolation": held_out_error(bench, bench.usual, inside),
            "extrapolation": held_out_error(bench, bench.beyond, outside),
        }

    def _opinion(self, judge: Chat, hypothesis: Expression) -> Assessment:
        """It never changes `solved`. An outage or an unreadable reply is no opinion."""
        prompt = PROMPTS("law_judge", truth=self._bench.truth, hypothesis=hypothesis)
        try:
            text = judge.ask([{"role": "user", "content": prompt}], purpose="judge").text
        except ChatError as error:
            return {"model": judge.model_name, "equivalent": None, "explanation": str(error)}
        reply = last_object(text, ["equivalent"]) or {}
        said = {"true": True, "false": False}.get(str(reply.get("equivalent")).lower())
        explanation = reply.get("explanation", text)
        return {"model": judge.model_name, "equivalent": said, "explanation": explanation}


def _declines(answer: object) -> bool:
    return isinstance(answer, str) and answer == NO_FORMULA
