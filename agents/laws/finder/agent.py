"""The agent: it steps a strategy through the episode, and reports what that found."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, validate_call
from threadpoolctl import ThreadpoolController

from boxlab import Agent, Briefing
from boxlab.core.agent import FINISHED, Answers, Question
from boxlab.core.data import Floats
from boxlab.core.space import Observation
from boxlab.formulas import Expression
from boxlab.suites.laws.bench import TEST

from ..sampling import require_law
from .effort import Effort
from .exact import ExactSearch
from .lab import Lab, variable
from .noiseless import NoiselessStrategy
from .noisy import NoisyStrategy
from .posterior.fits import compile_kernels
from .posterior.search import Search
from .posterior.writing import formula_of
from .screening import Chart, Screen, plain_chart
from .strategy import APPROXIMATION

_INTERIM_SHARE = 0.04  # of the seconds, for an answer before the last checkpoint
_INTERIM_PATIENCE = 5
_SHOWN_RIVALS = 10


class LawFinder(Agent):
    """Finds a law by planned experiments and symbolic search, in `seconds` of CPU time at most."""

    @validate_call
    def __init__(self, seconds: Annotated[float, Field(gt=0, le=1e5)] = 60) -> None:
        self._seconds = seconds

    def begin(self, briefing: Briefing) -> None:
        require_law(briefing)
        super().begin(briefing)
        self._names: list[str] = [each["name"] for each in briefing.facts["variables"]]
        self._lab, self._threads = Lab(briefing), ThreadpoolController()
        compile_kernels()  # before the clock starts
        kind = NoisyStrategy if self._lab.noise else NoiselessStrategy
        self._strategy = kind(self._lab, Effort(self._seconds), self._test)
        self._steps = self._strategy.run()
        self._pending: Floats | None = None
        self._is_over, self._seen = False, 0

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        self._advance(observations, is_refused=correction is not None)
        return FINISHED if self._pending is None else self._pending.tolist()

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        self._advance(observations)
        strategy = self._strategy
        with self._computing():
            ranked = strategy.ranked()
            best = strategy.answer or (next(iter(ranked), None) if self._is_over else None)
            best = best or self._interim(len(observations))
            rivals = [
                {"formula": each, "source": strategy.sources[each], "error": strategy.error(each)}
                | ({"probability": strategy.probabilities.get(each)} if self._lab.noise else {})
                for each in ranked[:_SHOWN_RIVALS]
            ]
            warning = self._warning(best) if self._is_over else None
        if warning:
            self.briefing.warn(warning)
        if strategy.effort.was_cut_short:
            self.briefing.warn("CPU time ended the search early, so this seed may not repeat.")
        tests = [{"formula": f, "verdict": r["verdict"]} for f, r in strategy.tests.items() if r]
        details: dict[str, Any] = {
            "stages": self._lab.stages,
            "rivals": rivals,
            "hypotheses": tests,
        }
        details |= {} if warning is None else {"found": not warning}
        notes = {"model": {"summary": best, "details": details}} if best else details
        return Answers([self._shown(best)], self._shown(notes))

    def _warning(self, answer: Expression | None) -> str:
        """A sentence, unless the law was found."""
        strategy = self._strategy
        if answer is None:
            return "The law was not found: no experiment gave a value other than 0."
        if answer == strategy.answer and strategy.sources[answer] != APPROXIMATION:
            return strategy.warning
        return (
            "The law was not found. The answer is an approximation, which misses the experiments "
            f"by {100 * strategy.error(answer):.2g}% (root mean square)."
        )

    def _advance(self, observations: Sequence[Observation], is_refused: bool = False) -> None:
        """Hands over the newest outcome, and runs on until another is needed."""
        is_new, self._seen = len(observations) > self._seen, len(observations)
        if self._is_over or not (self._pending is None or is_new or is_refused):
            return
        outcome = observations[-1].outcome if is_new else ()
        with self._computing():
            try:
                if self._pending is None:
                    self._pending = next(self._steps)
                else:
                    self._pending = self._steps.send(outcome[0] if outcome else np.nan)
            except StopIteration:
                self._pending, self._is_over = None, True

    def _interim(self, step: int) -> Expression | None:
        """A quick search that leaves the strategy as it is, so checkpoints change no experiment."""
        lab, effort = self._lab, Effort(_INTERIM_SHARE * self._seconds)
        rows = np.isfinite(lab.y)
        if not rows.any():
            return None
        chart: Chart = self._strategy.chart or plain_chart(lab, Screen(lab.x[rows][0], {}))
        x, y = chart.reduce(*lab.data)
        rows = np.isfinite(x).all(axis=1) & np.isfinite(y)
        rng, x, y = np.random.default_rng([self.briefing.seed, step]), x[rows], y[rows]
        with effort.running():
            if not lab.noise and (
                found := next(ExactSearch(x, y, rng).run(effort.part(0.5)), None)
            ):
                return chart.law(found)
            if not y.any():
                return None
            search = Search.of(lab, x, y, rng, effort)
            fit = search.best if search.run(effort, _INTERIM_PATIENCE) else search.approximation()
            return chart.law(formula_of(fit, search.table))

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        """On one thread. Trial formulas overflow and leave the reals all the time."""
        with self._threads.limit(limits=1), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            with self._strategy.effort.running():
                yield

    def _test(self, formula: Expression) -> Mapping[str, Any]:
        toolbox = self.briefing.toolbox
        if toolbox is None or not toolbox.left(TEST):
            return {}
        result = toolbox.use(TEST, {"formula": self._shown(formula)})
        return result.value if result.ok else {}

    def _shown(self, value: Any) -> Any:
        """As plain data in the briefing's names. An array holds places of variables."""
        match value:
            case Expression():
                return str(value.rename({str(variable(i)): n for i, n in enumerate(self._names)}))
            case np.ndarray():
                return [self._names[place] for place in value]
            case list():
                return [self._shown(each) for each in value]
            case dict():
                return {key: self._shown(each) for key, each in value.items()}
        return value
