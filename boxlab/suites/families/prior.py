"""A prior over forms and their constants, and what its members predict."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxlab.core.courses import Run, steady
from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.discovery.dynamics.kernels import rates_at
from boxlab.discovery.dynamics.paths import Pieces, Tolerance
from boxlab.discovery.dynamics.system import System, variable
from boxlab.discovery.regression.expressions import unknown
from boxlab.discovery.regression.parameters import Parameter
from boxlab.formulas import Expression, parse
from boxlab.formulas.tree import number

DIGITS = 5  # of a member's constants


class Form(NamedTuple):
    topic: str
    formulas: tuple[str, ...]  # a law, or the rate of each state
    weight: float  # in proportion to its prior probability


class LogNormal(NamedTuple):
    median: float
    sd: float  # of the logarithm


@dataclass(frozen=True, eq=False)
class FormPrior:
    """A member is the place of a form, and a standard normal z for its constants."""

    variables: Sequence[str]
    constants: Mapping[str, LogNormal]
    forms: Sequence[Form]

    @cached_property
    def digest(self) -> str:
        content = repr((self.variables, self.constants, self.forms))
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    @cached_property
    def probabilities(self) -> Floats:
        weights = np.array([form.weight for form in self.forms])
        return np.asarray(weights / weights.sum())

    @cached_property
    def systems(self) -> list[System]:
        """Each form, ready to be computed. The variables that are no states are its inputs."""
        meanings = {name: variable(place) for place, name in enumerate(self.variables)}
        meanings |= {name: unknown(Parameter(name)) for name in self.constants}
        return [
            System(
                tuple(parse(text, meanings).substitute(meanings) for text in form.formulas),
                (1.0,) * len(form.formulas),
                len(self.variables) - len(form.formulas),
            )
            for form in self.forms
        ]

    @cached_property
    def scales(self) -> Floats:
        """Of each form's constants, the medians and then the sds. Spare places have 1 and 0."""
        found = np.zeros((2, len(self.forms), max(len(s.parameters) for s in self.systems)))
        found[0] = 1
        for place, system in enumerate(self.systems):
            own = [self.constants[each.name] for each in system.parameters]
            found[:, place, : len(own)] = np.transpose(own)
        return found

    def values(self, forms: Places | int, z: Floats) -> Floats:
        medians, sds = self.scales[:, forms]
        return np.asarray(medians * np.exp(sds * z))

    def member(self, form: int, z: Floats) -> list[Expression]:
        pairs = zip(self.systems[form].parameters, self.values(form, z), strict=False)
        numbers = {each.name: number(float(f"{value:.{DIGITS}g}")) for each, value in pairs}
        names = [*self.variables, *numbers]
        return [parse(text, names).substitute(numbers) for text in self.forms[form].formulas]

    def draw(self, seed: int) -> tuple[Form, list[Expression]]:
        rng = np.random.default_rng(seed)
        form = int(rng.choice(len(self.forms), p=self.probabilities))
        return self.forms[form], self.member(form, rng.standard_normal(self.scales.shape[2:]))


class ForwardModel(ABC):
    """A prior with the way that its members are read, as `FormPosterior` takes it."""

    readings: int  # of one design

    def __init__(self, prior: FormPrior, noise: float) -> None:
        self.prior, self.noise = prior, noise
        self.log_priors, self.dim = np.log(prior.probabilities), prior.scales.shape[2]

    @np.errstate(all="ignore")
    def predict(
        self, forms: Places, z: Floats, designs: Floats, derive: bool
    ) -> tuple[Floats, Floats]:
        thetas, shape = self.prior.values(forms, z), (len(z), len(designs) * self.readings)
        means, slopes = np.empty(shape), np.zeros((*shape, self.dim * derive))
        for system, rows in self._groups(forms) if len(designs) else ():
            count = len(system.parameters)
            means[rows], own = self._solve(system, thetas[rows, :count], designs, derive)
            if derive:
                slopes[rows, :, :count] = own
        if derive:
            slopes *= (thetas * self.prior.scales[1, forms] / self.noise)[:, None]
        return means / self.noise, slopes

    def _groups(self, forms: Places) -> Iterator[tuple[System, Places]]:
        order = np.argsort(forms, kind="stable")
        edges = np.flatnonzero(np.diff(forms[order], prepend=-1, append=-1)).tolist()
        for first, end in pairwise(edges):
            yield self.prior.systems[forms[order[first]]], order[first:end]

    @abstractmethod
    def _solve(
        self, system: System, thetas: Floats, designs: Floats, derive: bool
    ) -> tuple[Floats, Floats]:
        """The readings for each row of constants, and if `derive`, their slopes in those."""

    @abstractmethod
    def standard(self, outcome: Sequence[float]) -> Floats:
        """An observation's outcome, as `predict` gives it."""


class Laws(ForwardModel):
    """A design sets the variables. Its one reading has log-normal noise."""

    readings = 1

    def _solve(
        self, system: System, thetas: Floats, designs: Floats, derive: bool
    ) -> tuple[Floats, Floats]:
        width, tape = designs.shape[1], system.tape
        leaves = np.zeros((len(thetas), len(designs), width + 1 + thetas.shape[1]))
        leaves[..., :width], leaves[..., width + 1 :] = designs, thetas[:, None]
        rows = leaves.reshape(-1, leaves.shape[2])
        found = rates_at(tape.code, tape.outputs, tape.registers, rows)
        found = found.reshape(len(thetas), len(designs), -1)
        return np.log(found[..., 0]), found[..., width + 2 :] / found[..., :1]

    def standard(self, outcome: Sequence[float]) -> Floats:
        return np.asarray(np.log(outcome) / self.noise)


class Systems(ForwardModel):
    """A design is a start. Every state is read at each of `times`, with normal noise.

    `order` is the place of each of the prior's states among an outcome's.
    """

    def __init__(self, prior: FormPrior, noise: float, times: Floats, order: Sequence[int]) -> None:
        super().__init__(prior, noise)
        states, self._order = len(prior.variables), list(order)
        self.readings = len(times) * states
        self._run = Run("", times, np.empty((0, states)), steady(0.0), np.zeros(states))
        self._tolerance = Tolerance(1e-3 * noise, np.ones(states), 30.0)
        self._pieces: dict[int, Pieces] = {}

    def _solve(
        self, system: System, thetas: Floats, designs: Floats, derive: bool
    ) -> tuple[Floats, Floats]:
        if len(designs) not in self._pieces:
            self._pieces[len(designs)] = Pieces([self._run] * len(designs))
        starts = np.broadcast_to(designs, (len(thetas), *designs.shape))
        paths = self._pieces[len(designs)].solve(system, thetas, starts, self._tolerance, derive)
        values = paths.values.reshape(len(thetas), -1)
        slopes = paths.slopes[..., : thetas.shape[1]]
        return values, slopes.reshape(*values.shape, slopes.shape[-1])

    def standard(self, outcome: Sequence[float]) -> Floats:
        by_state = np.reshape(outcome, (-1, len(self._order)))
        return np.asarray(by_state[:, self._order].ravel() / self.noise)
