"""The policy that a pilot study finds best for a problem."""

import warnings

import numpy as np

from boxlab.core.seeds import Seeds, subseed
from boxlab.core.space import Design
from boxlab.design.policies.adaptive import Greedy, LookAhead
from boxlab.design.policies.planner import Planner, Replanning
from boxlab.design.policies.problem import History, Policy
from boxlab.design.policies.study import Mean, Study
from boxlab.errors import InferenceWarning
from boxlab.progress import report

_FEWEST, _MOST = 6, 24  # pairs of pilot rollouts
_CLEAR = 3.0  # standard errors of their difference, at which the race ends
_PILOT = 2**20  # a stream that no step of a rollout has


class Auto(Policy):
    """Races a far-sighted policy against `greedy` on simulated truths, and follows the winner.

    Replanning sees what pays off late, but takes the posterior for normal. Greedy EIG is right for
    any posterior, but sees one step. Where nothing can be planned, `lookahead` is the rival.
    """

    def prepare(self) -> None:
        problem = self.problem
        rivals: list[Policy] = [Greedy()]
        if problem.steps > 1 and Planner.suits(problem):
            rivals.append(Replanning())
        elif problem.steps > 1 and LookAhead.suits(problem):
            rivals.append(LookAhead())
        for rival in rivals:
            rival.take_on(problem)
        self.winner = rivals[len(rivals) > 1 and self._lead(*rivals) > 0]

    def decide(self, history: History) -> Design:
        return self.winner.decide(history)

    def _lead(self, greedy: Policy, rival: Policy) -> float:
        """The rival's, in the lower bound."""
        problem, gaps = self.problem, []
        seeds = Seeds.split(subseed(problem.seed, _PILOT))
        study = Study(problem, problem, seeds, contrasts=1, near_contrasts=1024, each_step=False)

        def score(policy: Policy, index: int) -> float:
            terms = study.rollout(policy, index).terms
            is_rate = problem.cost and problem.budget == np.inf
            return terms["sACE"] / (terms["cost"] if is_rate else 1.0)

        with warnings.catch_warnings(action="ignore", category=InferenceWarning):
            for index in range(_MOST):
                report(f"auto: pilot rollout {index + 1} of at most {_MOST}")
                gaps.append(score(rival, index) - score(greedy, index))
                lead = Mean.of(gaps)
                if len(gaps) >= _FEWEST and abs(lead.value) >= _CLEAR * lead.stderr:
                    break
        return lead.value
