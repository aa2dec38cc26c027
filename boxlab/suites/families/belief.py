"""What is known of a family's member after some experiments. It never holds the truth."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from boxlab.core.agent import FormBelief
from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation
from boxlab.core.task import Scores
from boxlab.design.eig.forms import nested_gain, nested_scorer, single_gain, single_scorer
from boxlab.design.eig.precision import Evaluation
from boxlab.design.search import search
from boxlab.formulas import Expression
from boxlab.inference.forms import FormPosterior
from boxlab.model.spaces import Box, Real
from boxlab.suites.families.prior import ForwardModel, Laws
from boxlab.suites.laws.bench import Variable

LAW_DRAWS, SYSTEM_DRAWS = 8192, 1024
_RIVALS = 5  # that the record lists


class FamilyBelief(FormBelief):
    """`variables` are as they are shown, and `real_names` gives each one's name in the prior.

    `write` turns a member's formulas, in the shown names, into an answer.
    """

    def __init__(
        self,
        family: ForwardModel,
        variables: Sequence[Variable],
        real_names: Mapping[str, str],
        write: Callable[[Sequence[Expression]], str],
        seed: int,
    ) -> None:
        self._family, self._write, self._seed, self._seen = family, write, seed, 0
        self._shown = {real_names[each.name]: each.name for each in variables}
        self._names = [self._shown[name] for name in family.prior.variables]
        ranges = {each.name: (each.low, each.high) for each in variables}
        self._low, self._high = np.array([ranges[name] for name in self._names], float).T
        self._is_law = isinstance(family, Laws)
        draws = LAW_DRAWS if self._is_law else SYSTEM_DRAWS
        self.posterior = FormPosterior(family, len(variables), draws, seed)

    def catch_up(self, observations: Sequence[Observation]) -> None:
        for seen in observations[self._seen :]:
            if seen.outcome:
                self.posterior.observe(self._row(seen.design), self._family.standard(seen.outcome))
        self._seen = len(observations)

    def gain(self, design: Design) -> Evaluation:
        if self._is_law:
            return single_gain(self.posterior, self._row(design))
        return nested_gain(self.posterior, self._row(design), subseed(self._seed, self._seen, 0))

    def best_design(self) -> Design:
        seed = subseed(self._seed, self._seen, 1)
        scorer = single_scorer if self._is_law else nested_scorer
        score = scorer(self.posterior, np.random.default_rng(seed))
        cube = Box(**dict.fromkeys(self._names, Real(0, 1)))
        best, *_ = search(cube, lambda some, _: score(self._rows(some)), (), 1, seed, most_rounds=3)
        return dict(zip(self._names, self._rows([best])[0].tolist(), strict=True))

    def rivals(self) -> list[tuple[str, float]]:
        chances = self.posterior.probabilities
        forms = np.argsort(-chances)[: min(_RIVALS, (chances > 1e-3).sum() or 1)]
        members = map(self._family.prior.member, forms.tolist(), self.posterior.modes(forms).z)
        answers = (self._write([each.rename(self._shown) for each in own]) for own in members)
        return list(zip(answers, chances[forms].tolist(), strict=True))

    def scores(self, earlier: Sequence[Observation], design: Design | None, regret: bool) -> Scores:
        """Of the next design. None is an experiment that was lost."""
        self.catch_up(earlier)
        own = Evaluation(0.0, 0.0) if design is None else self.gain(design)
        scores: Scores = {"eig": own.eig, "eig_stderr": own.stderr}
        if own.bounds:
            scores["eig_bounds"] = own.bounds
        if regret:
            found = self.best_design()
            best = own.eig if found == design else self.gain(found).eig
            if design is not None and own.eig >= best:  # the agent's own may beat the search's
                best, found = own.eig, design
            scores |= {"best_design": found, "best_eig": best, "regret": best - own.eig}
        return scores

    def _row(self, design: Design) -> Floats:
        return np.array([design[name] for name in self._names], float)

    def _rows(self, points: Sequence[Design]) -> Floats:
        """From the unit cube, by logarithms, since the ranges span decades."""
        rows = self._low * (self._high / self._low) ** np.reshape(points, (len(points), -1))
        units = 10 ** (3 - np.floor(np.log10(rows)))
        return np.asarray(np.clip(np.rint(rows * units) / units, self._low, self._high))
