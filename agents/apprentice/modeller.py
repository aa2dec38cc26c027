"""Box's Apprentice: a proposer and a critic in a loop, and the ranked models that come of it."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import ThreadpoolController

from boxlab.core.chat import Chat
from boxlab.core.criticism import Critic
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import FittedModel, Modeller, Progress, Proposer, no_progress
from boxlab.discovery.fit import Fitter, worker_for
from boxlab.discovery.results import is_repeated
from boxlab.discovery.values import check_values
from boxlab.errors import InputError, Interrupted, Unsupported
from boxlab.inference.average import Pool
from boxlab.process.sandbox import require_confinement
from boxlab.registry import CRITICS, PROPOSERS

from ..parts import make_part, takes_chat
from .grammar.proposer import GrammarProposer
from .programs import ProgramLoop
from .ranking import Loop, ranked_models
from .regressions import GrammarLoop, Memory, default_work
from .settings import checked_count
from .trajectories import Trajectory, could_be_states, with_systems
from .validation import folds_of

ROWS_PER_TIMEOUT = 20_000
LONGEST_TIMEOUT = 1e6
MOST_CATEGORIES = 20
SEARCHING = 0.4  # the share of `seconds` that goes to searches, and not to sampling


class Apprentice(Modeller):
    """Builds models of a data set, weighs them by their evidence, and criticises the first.

    `proposer` and `critic` are each a name, an import path, a mapping of `name` and options, or an
    object. There are at most `rounds` rounds. `finalists` is how many of the grammar's models get
    checked chains, or how many other programs are sampled in a round. Such a program is dropped if
    it takes over `timeout` seconds, or that long for each 20,000 rows. `seconds` replaces the
    default budget of work. `chat` goes to a part whose constructor takes it.
    """

    def __init__(
        self,
        proposer: str | Mapping[str, Any] | Proposer = "grammar",
        critic: str | Mapping[str, Any] | Critic | None = "predictive",
        rounds: int = 3,
        finalists: int = 3,
        timeout: float = 300.0,
        chat: Chat | None = None,
        seconds: float | None = None,
    ) -> None:
        self.rounds = checked_count("rounds", rounds)
        self.finalists = checked_count("finalists", finalists)
        for name, span in (("timeout", timeout), ("seconds", 1 if seconds is None else seconds)):
            is_number = isinstance(span, int | float) and not isinstance(span, bool)
            if not (is_number and 0 < span <= LONGEST_TIMEOUT):
                raise InputError(f"{name} must be above 0 and at most 1e6 seconds, not {span!r}.")
        self.timeout, self.seconds = timeout, seconds
        self.proposer: Proposer = make_part(PROPOSERS, Proposer, proposer, chat=chat)
        self.critic: Critic | None = (
            None if critic is None else make_part(CRITICS, Critic, critic, chat=chat)
        )
        self.reads_description = self.proposer.reads_description
        self.takes_gaps = self.takes_censored = isinstance(self.proposer, GrammarProposer)
        self._memories = WeakKeyDictionary[FittedModel, list[Memory | None]]()
        self._threads = ThreadpoolController()
        self.calls_per_fit = rounds * sum(
            getattr(part, "calls_per_round", 1)
            for part in (self.proposer, self.critic)
            if part is not None and takes_chat(part)
        )

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        if not outcomes:
            raise Unsupported("The Apprentice needs an outcome to model.")
        for outcome in (each for each in outcomes if each.kind == "category"):
            if not isinstance(self.proposer, GrammarProposer):
                raise Unsupported(
                    f"Only the grammar can model {outcome.name!r}, which is a category."
                )
            if len(outcome.levels) > MOST_CATEGORIES:
                raise Unsupported(
                    f"{outcome.name!r} has {len(outcome.levels)} labels, and an outcome may have "
                    f"at most {MOST_CATEGORIES}."
                )
        names = [column.name for column in (*inputs, *outcomes)]
        for name in names:
            if names.count(name) > 1:
                raise Unsupported(f"The Apprentice cannot tell apart two columns named {name!r}.")
        if not isinstance(self.proposer, GrammarProposer):
            require_confinement()
        self.proposer.check(inputs, outcomes)
        if check_critic := getattr(self.critic, "check", None):
            check_critic()

    def warm_up(self) -> None:
        if not isinstance(self.proposer, GrammarProposer):
            worker_for(False).start()

    def close(self) -> None:
        if not isinstance(self.proposer, GrammarProposer):
            worker_for(False).close()

    def fit(self, data: Dataset, seed: int, progress: Progress = no_progress) -> list[FittedModel]:
        return self._fit((), data, seed, progress, rough=False, validated=True)

    def update(
        self, earlier: Sequence[FittedModel], data: Dataset, seed: int, rough: bool = False
    ) -> list[FittedModel]:
        regressions = [model for model in earlier if not isinstance(model, Trajectory)]
        models = self._fit(regressions, data, seed, no_progress, rough, validated=False)
        if isinstance(self.proposer, GrammarProposer) and could_be_states(data):
            return with_systems(models, earlier, seed, rough)
        return models

    def pool(self, models: Sequence[FittedModel]) -> Pool:
        return Pool(models)

    def _fit(
        self,
        earlier: Sequence[FittedModel],
        data: Dataset,
        seed: int,
        progress: Progress,
        rough: bool,
        validated: bool,
    ) -> list[FittedModel]:
        self.check(data.inputs, data.outcomes)
        data = replace(data, x=np.asarray(data.x, float), y=np.asarray(data.y, float))
        check_values(data, gaps=self.takes_gaps)
        if data.censored is not None and not self.takes_censored:
            raise Unsupported("Only the grammar can model a censored outcome.")
        self.warm_up()
        loops = self._loops(data, seed, progress, rough, validated)
        searches = [loop for loop in loops if isinstance(loop, GrammarLoop)]
        memories = self._memories.get(earlier[0], ()) if earlier else ()
        for search, memory in zip(searches, memories, strict=False):
            search.memory = memory
        with self._threads.limit(limits=1, user_api="blas"):  # on small matrices, threads only wait
            try:
                for loop in loops:
                    loop.run(1 if rough else self.rounds)
                    if not self.seconds:  # or else a hard posterior could use up the folds' time
                        loop.conclude()
                for loop in loops if validated else ():
                    loop.validate(seed)
                for loop in loops:
                    loop.conclude()
                models = ranked_models(loops, data, self.proposer)
            except KeyboardInterrupt as interrupt:
                if is_repeated(interrupt):
                    raise
                for loop in loops:
                    loop.conclude(hurry=True)
                if not all(loop.ranked for loop in loops):
                    raise
                models = ranked_models(loops, data, self.proposer)
                raise Interrupted("The search was cut short.", models) from None
        self._memories[models[0]] = [search.memory for search in searches]
        return models

    def _loops(
        self, data: Dataset, seed: int, progress: Progress, rough: bool, validated: bool
    ) -> list[Loop]:
        parts = [data] if self.proposer.joint else list(map(data.alone, range(len(data.outcomes))))
        seeds = np.random.SeedSequence(seed % 2**64).generate_state(len(parts)).tolist()
        critic, wanted = None if rough else self.critic, math.ceil(self.finalists / len(parts))
        now, seconds, loops = time.monotonic(), self.seconds or math.inf, list[Loop]()
        for number, (part, own) in enumerate(zip(parts, seeds, strict=True), start=1):
            if not isinstance(self.proposer, GrammarProposer):
                timeout = min(self.timeout * max(1, len(data) / ROWS_PER_TIMEOUT), LONGEST_TIMEOUT)
                fitter = Fitter(part, own, timeout=timeout, rough=rough)
                deadline = now + seconds * number / len(parts)
                loops.append(
                    ProgramLoop(
                        self.proposer, critic, fitter, progress, wanted, deadline, len(parts) == 1
                    )
                )
                continue
            searches = len(parts) * (1 + (len(folds_of(data, seed)) if validated else 0))
            work = SEARCHING * seconds / searches if self.seconds else default_work(part)
            first = (0.3 if validated else 0.6) * number / len(parts)
            deadlines = tuple(now + seconds * share for share in (first, 0.7, 0.85))
            loops.append(
                GrammarLoop(
                    self.proposer,
                    critic,
                    part,
                    own,
                    progress,
                    wanted,
                    work,
                    deadlines,
                    rough,
                    whole=data,
                )
            )
        return loops
