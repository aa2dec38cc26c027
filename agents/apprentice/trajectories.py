"""In an episode, differential equations as rivals to the regressions of each outcome on a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from boxlab.core.courses import Courses, Run, steady
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.core.posterior import Places
from boxlab.core.seeds import subseed
from boxlab.discovery.fitted import LEAST_WEIGHT
from boxlab.discovery.values import nearest_possible, without_failures
from boxlab.errors import Unsupported

if TYPE_CHECKING:
    from boxlab.discovery.dynamics.fit import FittedSystem

    from .dynamics.modeller import Dynamics

FEWEST_TIMES, MOST_STATES = 6, 4


def could_be_states(data: Dataset) -> bool:
    """By their kinds, since names may be hidden. The evidence decides whether they are.

    One state alone can only rise or fall, and the regressions have those curves.
    """
    inputs, outcomes = data.inputs, data.outcomes
    is_axis = len(inputs) == 1 and inputs[0].kind == "real" and inputs[0].low is not None
    are_amounts = all(column.kind in ("real", "count") for column in outcomes)
    return is_axis and are_amounts and data.censored is None and 2 <= len(outcomes) <= MOST_STATES


class Trajectory(FittedModel):
    """A system's one run, as a model of rows that have only the time."""

    language = "NumPyro"

    def __init__(self, system: "FittedSystem", data: Dataset, modeller: "Dynamics") -> None:
        self.system, self.data, self.draw_count = system, data, system.draw_count
        self.modeller = modeller  # which remembers the search
        self.summary, self.details, self.cautions = system.summary, system.details, system.cautions
        self.equation, self.estimates = system.equation, system.estimates
        self.terms, self.criticism = system.terms, system.criticism

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        return self.system.source

    def log_evidence(self) -> float:
        """With each start's prior as wide as its readings, as a regression's level has it."""
        spreads = np.maximum(self.data.y.std(axis=0), self.system.noise.sd(self.data.y).min(axis=0))
        return self.system.log_evidence() + float(np.log(self.system.system.widths / spreads).sum())

    def predict(self, x: Floats) -> Floats:
        draws = self.simulate(x, np.arange(self.draw_count), 0)
        refusal = f"The system {self.summary} blows up before some of these times."
        return nearest_possible(self.data.outcomes, without_failures(draws, refusal))

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        return self.system.simulate(np.c_[x, np.zeros(len(x))], draws, seed)

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        return self.system.log_likelihood(np.c_[x, np.zeros(len(x))], y, draws)


def with_systems(
    models: Sequence[FittedModel], earlier: Sequence[FittedModel], seed: int, rough: bool
) -> list[FittedModel]:
    """These regressions and the systems of their rows, with even prior odds on each kind's first.

    If `rough`, the leading kind has all the weight, since a design needs one kind of likelihood.
    """
    from .dynamics.modeller import Dynamics  # Numba is slow to import

    data, rival = models[0].data, models[0].log_evidence()
    if rival is None or len(np.unique(data.x)) < FEWEST_TIMES:
        return list(models)
    # Systems that were behind are no place to go on from.
    leaders = [each for each in earlier if isinstance(each, Trajectory)]
    leaders = leaders if leaders[:1] == list(earlier[:1]) else []
    modeller = leaders[0].modeller if leaders else Dynamics()
    try:
        systems = modeller.update(
            [each.system for each in leaders], _courses(data), subseed(seed, len(data)), rough
        )
    except Unsupported:  # no system has a path through these rows
        return list(models)
    found = [Trajectory(system, data, modeller) for system in systems]
    share = min(float(expit(found[0].log_evidence() - rival)), 1 - LEAST_WEIGHT)
    share = round(share) if rough else share
    if share < LEAST_WEIGHT or not systems[0].system.parameters:
        return list(models)
    for model in models:
        model.weight = (1 - share) * (model.weight or 0)
    for each in found:
        each.weight = share * (each.system.weight or 0)
    return [*found, *models] if share > 0.5 else [*models, *found]


def _courses(data: Dataset) -> Courses:
    """One run, which begins where the input's range does, at a start that is not known."""
    order, (axis,) = np.argsort(data.x[:, 0]), data.inputs
    times, unknown = data.x[order, 0], np.full(len(data.outcomes), np.nan)
    run = Run("run", times, data.y[order], steady(min(axis.low or 0, times[0])), unknown)
    states = tuple(Column(column.name) for column in data.outcomes)
    return Courses(states, (), replace(axis, role="time"), (run,), description=data.description)
