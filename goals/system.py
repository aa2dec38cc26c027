"""Recover a hidden system's differential equations, from runs whose starts are chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from boxlab.core.agent import Briefing, Question
from boxlab.core.seeds import Seeds
from boxlab.core.space import Design, Observation
from boxlab.core.task import Scores
from boxlab.errors import InputError
from boxlab.formulas import Expression
from boxlab.formulas.pulses import TIME
from boxlab.suites.families.belief import FamilyBelief
from boxlab.suites.families.prior import Systems
from boxlab.suites.laws.bench import Assessment, View
from boxlab.suites.systems.bench import (
    HORIZON,
    SystemBench,
    SystemSetup,
    prediction,
    r_squared,
    read_hypothesis,
    verdict_on,
    write_system,
)
from boxlab.suites.systems.solving import solve

from .recovery import Recover

BLEW_UP = "The path blew up or became undefined, so there are no readings."
_DIGITS, _EXACT_DIGITS = 6, 10  # of a reading


class RecoverSystem(Recover[SystemSetup, Mapping[str, Expression]]):
    """The answer is text such as `x' = -y; y' = x`."""

    kind, sought = "system", "equations"
    test_description = "Learn whether equations are the system, and how well they fit your runs."
    formula_description = "Such as x' = -y; y' = x."

    def __init__(self, setup: SystemSetup) -> None:
        if not isinstance(setup, SystemSetup):
            raise InputError(
                "The goal 'recover_system' is for envs=dynamical_systems and envs=odebench."
            )
        super().__init__(setup)

    @cached_property
    def _bench(self) -> SystemBench:
        """Made only once the episode runs, so that a faulty problem costs no other."""
        return SystemBench(self._setup)

    @property
    def _view(self) -> View:
        return self._bench.view

    @cached_property
    def _forms(self) -> FamilyBelief | None:
        return self._new_forms(Seeds.split(self._setup.seed).inference)

    def _new_forms(self, seed: int) -> FamilyBelief | None:
        bench, prior = self._bench, self._setup.prior
        if prior is None:
            return None

        def write(rates: Sequence[Expression]) -> str:
            by_state = dict(zip(prior.variables, rates, strict=True))
            return write_system({name: by_state[real] for name, real in bench.real_names.items()})

        order = [list(bench.truth).index(state) for state in prior.variables]
        family = Systems(prior, self._setup.noise, bench.times, order)
        return FamilyBelief(family, bench.view.variables, bench.real_names, write, seed)

    def questions(self, number: int) -> list[tuple[Question, Any]]:
        bench = self._bench
        truth = {"formula": write_system(bench.truth), "names": bench.real_names}
        return [
            (Question(f"Which equations give the rates of {', '.join(bench.view.names)}?"), truth)
        ]

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        facts = {
            "statement": self._view.statement,
            "variables": list(map(asdict, self._view.variables)),
            "times": self._bench.times.tolist(),
            "horizon": HORIZON,
            "relative_noise": self._setup.prior is None,
        }
        return self._briefing(budget, model_informed, "readings", facts)

    def _read(self, text: str) -> Mapping[str, Expression]:
        return read_hypothesis(self._bench, text)

    def _assess(self, text: str, hypothesis: Mapping[str, Expression]) -> Assessment:
        bench, valid = self._bench, [seen for seen in self._observations if seen.outcome]
        paths = [solve(hypothesis, np.array(seen.inputs), bench.times) for seen in valid]
        readings = np.reshape([seen.outcome for seen in valid], (-1, len(hypothesis)))
        fit = {"r2": r_squared(readings, np.concatenate(paths)) if valid else None}
        size = sum(rate.size for rate in hypothesis.values())
        return {"formula": text, "size": size, "fit": fit} | verdict_on(bench, hypothesis)

    def score_design(self, design: Design | None, regret: bool) -> Scores:
        return self._forms.scores(self._observations, design, regret) if self._forms else {}

    def score_nothing(self, regret: bool) -> Scores:
        return self.score_design(None, regret)

    def run(self, proposal: object, design: Design) -> Observation:
        """The `outcome` has every state at the first time, then at the second, and so on."""
        bench, start = self._bench, tuple(design.values())
        seen = Observation(design, BLEW_UP, start, ())
        if np.isfinite(readings := bench.measure(start)).all():
            digits = _DIGITS if self._setup.noise else _EXACT_DIGITS
            outcome = tuple(float(f"{value:.{digits}g}") for value in readings.ravel())
            columns = np.reshape(outcome, readings.shape).T.tolist()
            report = {TIME: bench.times.tolist()} | dict(zip(design, columns, strict=True))
            seen = Observation(design, report, start, outcome)
        self._observations.append(seen)
        return seen

    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Scores:
        bench, final = self._bench, self._final(answers[0])
        details = final | {
            "truth": write_system(bench.truth),
            "names": bench.real_names,
            "topic": bench.problem.topic,
            "difficulty": {"variables": len(bench.truth)},
        }
        error = {"error": final.get("prediction", {}).get("error", 1.0)} if bench.fresh else {}
        return self._scores(details) | error

    def _assess_answer(self, hypothesis: Mapping[str, Expression]) -> Assessment:
        return {"prediction": prediction(self._bench, hypothesis)}
