"""A few trials on a copy of a lab, with simulated outcomes, so that all their code is compiled."""

import warnings
from importlib import import_module

import numpy as np

from boxlab.core.space import Design, Observation
from boxlab.criticism.review import review
from boxlab.design.belief import ROUGH, STEADY, added_gains
from boxlab.design.inquiry import WorldInquiry
from boxlab.design.planning import Planner
from boxlab.design.trials import Trials
from boxlab.errors import InputError

_TRIALS = 3


def rehearse(planner: Planner) -> None:
    """It changes nothing in the planner's own inquiry."""
    import_module("sklearn.gaussian_process")  # which a finding needs
    if not isinstance(planner.inquiry, WorldInquiry):
        return
    inquiry = planner.inquiry.anew()
    trials = Trials.of(inquiry)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(_TRIALS):
            best = Planner(inquiry, planner.cost, planner.candidates).best()
            if trials:
                trials.resume(best, ())
            if not _simulate(inquiry, best):
                return
            review(inquiry.posterior, inquiry.seed)
            if trials and trials.best(planner.cost, planner.candidates) is not None:
                trials.findings()
        beliefs = list(inquiry.beliefs.values())
        for belief in beliefs:
            belief.sampler.compile()
        if not trials and not inquiry.for_decision:  # a search falls back on these
            for effort in ROUGH, STEADY:
                added_gains(beliefs, [best], inquiry.aim, (), effort)


def _simulate(inquiry: WorldInquiry, design: Design) -> bool:
    """Tells an outcome of the first model's. False if it gives none."""
    inputs = inquiry.space.inputs(design)
    for outcome in inquiry.first.simulate(np.array([inputs]), np.arange(64), inquiry.rows)[:, 0]:
        if np.isfinite(outcome).all():
            seen = Observation(design, None, inputs, tuple(outcome.tolist()))
            for name, belief in list(inquiry.beliefs.items()):
                try:
                    belief.observe(seen, check=True)
                except InputError:
                    del inquiry.beliefs[name]
            return bool(inquiry.beliefs)
    return False
