"""The policy that a pilot study finds best for a problem."""

import warnings
from dataclasses import replace

import numpy as np

from boxlab.core.seeds import Seeds, subseed
from boxlab.core.space import Design
from boxlab.design.policies.adaptive import Greedy, LookAhead
from boxlab.design.policies.planner import Planner, Replanning
from boxlab.design.policies.problem import History, Policy
from boxlab.design.policies.study import Mean, Rollout, Study
from boxlab.errors import InferenceWarning
from boxlab.progress import report

_FEWEST, _MOST = 6, 20  # pairs of pilot rollouts
_CLEAR = 3.0  # standard errors of their difference, at which the race ends
_PARTICLES = 1024  # of their posteriors
_EXPERIENCE = 256  # designs
_PILOT_STARTS = 4  # of a plan, until it has won
_PILOT = 2**20  # a stream that no step of a rollout has


class Auto(Policy):
    """Races a far-sighted policy against `greedy` on simulated truths, and follows the winner.

    Replanning sees what pays off late, but takes the posterior for normal. Greedy EIG is right for
    any posterior, but sees one step. Where nothing can be planned, `lookahead` is the rival.
    """

    def prepare(self) -> None:
        problem = self.problem
        self.winner: Policy = Greedy()
        rival = Replanning(_PILOT_STARTS) if Planner.suits(problem) else LookAhead()
        if problem.steps > 1 and (isinstance(rival, Replanning) or rival.suits(problem)):
            with warnings.catch_warnings(action="ignore", category=InferenceWarning):
                self._race(rival)
        self.winner.take_on(problem)

    def decide(self, history: History) -> Design:
        return self.winner.decide(history)

    def _race(self, rival: Policy) -> None:
        """By the lower bound. In a space that is hard to search, greedy gains experience too."""
        problem, gaps, is_lost = self.problem, [], False
        if problem.world.num_particles > _PARTICLES:
            world = problem.world.model_copy(update={"num_particles": _PARTICLES})
            problem = replace(problem, world=world)
        seeds = Seeds.split(subseed(problem.seed, _PILOT))
        study = Study(problem, problem, seeds, contrasts=1, near_contrasts=1024, each_step=False)
        learns = problem.space.dim > 2 and problem.space.choices() is None
        experience: dict[str, Design] = {}

        def score(rollout: Rollout) -> float:
            is_rate = problem.cost and problem.budget == np.inf
            return rollout.terms["sACE"] / (rollout.terms["cost"] if is_rate else 1.0)

        for index in range(_MOST):
            report(f"auto: pilot rollout {index + 1} of at most {_MOST}")
            pilot = study.rollout(self.winner, index)
            if learns:
                experience |= {problem.space.format(s.design): s.design for s in pilot.history}
                self.winner = Greedy(list(experience.values())[-_EXPERIENCE:])
            if not is_lost:
                gaps.append(score(study.rollout(rival, index)) - score(pilot))
                lead = Mean.of(gaps)
                is_clear = len(gaps) >= _FEWEST and abs(lead.value) >= _CLEAR * lead.stderr
                is_lost = is_clear and lead.value <= 0
            if is_clear and not (is_lost and learns):
                break
        if lead.value > 0:
            self.winner = type(rival)()
