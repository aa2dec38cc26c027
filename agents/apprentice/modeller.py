"""Box's Apprentice: a proposer and a critic in a loop, and the ranked models that come of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxlab.core.chat import Chat
from boxlab.core.criticism import Critic
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import FittedModel, Modeller, Progress, no_progress
from boxlab.core.proposals import Proposer
from boxlab.discovery.client import worker_for
from boxlab.discovery.fit import Fitter
from boxlab.discovery.values import check_values
from boxlab.errors import InputError, Unsupported
from boxlab.inference.average import Pool
from boxlab.process.sandbox import require_confinement
from boxlab.registry import CRITICS, PROPOSERS

from ..parts import make_part, takes_chat
from .loop import Search
from .ranking import ranked_models

ROWS_PER_TIMEOUT = 20_000
LONGEST_TIMEOUT = 1e6


class Apprentice(Modeller):
    """Writes PyMC programs for a data set, fits them in a sandbox and ranks them by LOO.

    `proposer` and `critic` are each a name, an import path, a mapping of `name` and options, or an
    object. Each of at most `rounds` rounds samples up to `finalists` programs. A program that
    takes over `timeout` seconds, or that long for each 20,000 rows, is dropped. `chat` goes to a
    part whose constructor takes it.
    """

    def __init__(
        self,
        proposer: str | Mapping[str, Any] | Proposer = "grammar",
        critic: str | Mapping[str, Any] | Critic | None = "predictive",
        rounds: int = 3,
        finalists: int = 3,
        timeout: float = 300.0,
        chat: Chat | None = None,
    ) -> None:
        for name, value in (("rounds", rounds), ("finalists", finalists)):
            if isinstance(value, bool) or not isinstance(value, int) or value < 1:
                raise InputError(f"{name} must be a whole number, at least 1, not {value!r}.")
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if not (is_number and 0 < timeout <= LONGEST_TIMEOUT):
            raise InputError(f"timeout must be above 0 and at most 1e6 seconds, not {timeout!r}.")
        self.rounds, self.finalists, self.timeout = rounds, finalists, timeout
        self.proposer: Proposer = make_part(PROPOSERS, Proposer, proposer, chat=chat)
        self.critic: Critic | None = (
            None if critic is None else make_part(CRITICS, Critic, critic, chat=chat)
        )
        self.reads_description = self.proposer.reads_description
        self.calls_per_fit = rounds * sum(
            getattr(part, "calls_per_round", 1)
            for part in (self.proposer, self.critic)
            if part is not None and takes_chat(part)
        )

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        if not outcomes:
            raise Unsupported("The Apprentice needs an outcome to model.")
        for outcome in outcomes:
            if outcome.kind == "category":
                raise Unsupported(
                    f"The Apprentice cannot model {outcome.name!r}, which is a category. "
                    "It models real, count, ordinal and binary outcomes."
                )
        names = [column.name for column in (*inputs, *outcomes)]
        for name in names:
            if names.count(name) > 1:
                raise Unsupported(f"The Apprentice cannot tell apart two columns named {name!r}.")
        if not self.proposer.trusted:
            require_confinement()
        self.proposer.check(inputs, outcomes)
        if check_critic := getattr(self.critic, "check", None):
            check_critic()

    def warm_up(self) -> None:
        worker_for(self.proposer.trusted).start()

    def fit(self, data: Dataset, seed: int, progress: Progress = no_progress) -> list[FittedModel]:
        return self._fit(data, seed, progress, rough=False)

    def sketch(self, data: Dataset, seed: int) -> list[FittedModel]:
        """One round with no critic, short chains and no refits."""
        return self._fit(data, seed, no_progress, rough=True)

    def pool(self, models: Sequence[FittedModel]) -> Pool:
        return Pool(models)

    def _fit(self, data: Dataset, seed: int, progress: Progress, rough: bool) -> list[FittedModel]:
        self.check(data.inputs, data.outcomes)
        data = replace(data, x=np.asarray(data.x, float), y=np.asarray(data.y, float))
        check_values(data)
        self.warm_up()
        parts = [data]
        if not self.proposer.joint:
            parts = [
                replace(data, outcomes=(outcome,), y=data.y[:, [place]])
                for place, outcome in enumerate(data.outcomes)
            ]
        seeds = np.random.SeedSequence(seed % 2**64).generate_state(len(parts)).tolist()
        critic, rounds = (None, 1) if rough else (self.critic, self.rounds)
        timeout = min(self.timeout * max(1, len(data) / ROWS_PER_TIMEOUT), LONGEST_TIMEOUT)
        searches = []
        for part, part_seed in zip(parts, seeds, strict=True):
            fitter = Fitter(part, part_seed, self.proposer.trusted, timeout, rough)
            searches.append(Search(self.proposer, critic, fitter, progress))
            searches[-1].run(rounds, math.ceil(self.finalists / len(parts)))
        return ranked_models(searches, data, self.proposer)
