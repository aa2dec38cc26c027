"""Baselines that experiment at random, and then fit."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import validate_call

from boxlab import Briefing, InputError
from boxlab.core.agent import Answers, Question
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.settings import build
from boxlab.core.space import Observation
from boxlab.errors import unknown_name
from boxlab.formulas import Expression, evaluate, parse
from boxlab.formulas.tree import apply, number, symbol
from boxlab.registry import AGENTS
from boxlab.suites.laws.bench import NO_FORMULA, TEST

from ..symbolic.operon import Operon
from ..symbolic.pysr import PySR
from ..symbolic.regression import SymbolicRegression
from .sampling import RandomSampler


class FormulaSearch(RandomSampler):
    """Tests its best formulas in turn, and answers with the one that passes, or else the best."""

    def __init__(self, modeller: SymbolicRegression, units: bool) -> None:
        self._modeller, self._uses_units = modeller, units

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._modeller.check(briefing.inputs, briefing.outcomes)

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        x, y = self.data(observations)
        if not len(y):
            return Answers([None])
        columns = {f"x{place}": column for place, column in enumerate(x.T)}
        scale, groups = self._groups(columns)
        table = np.reshape([evaluate(group, columns) for group in groups], (len(groups), len(y))).T
        # A formula is to behave over the whole of the ranges, and not only between the rows.
        shown = dict(zip(map(symbol, columns), self.briefing.inputs, strict=True))
        inputs = tuple(
            replace(shown.get(group, Column("group")), name=f"group{place}")
            for place, group in enumerate(groups)
        )
        data = Dataset(inputs, (Column("y"),), table, (y / evaluate(scale, columns))[:, None])
        details = dict(self._modeller.fit(data, self.briefing.seed)[0].details)

        named = {column.name: group for column, group in zip(inputs, groups, strict=True)}
        features = {x: parse(v).substitute(named) for x, v in details.pop("variables").items()}

        def written(text: str) -> str:
            formula = parse(text).substitute(features)
            formula = formula if scale == number(1) else apply("mul", scale, formula)
            return str(formula.rename(dict(zip(columns, self.names, strict=True))))

        (found,) = details.pop("outcomes")
        front = [{**entry, "formula": written(entry["formula"])} for entry in found["front"]]
        ranked = dict.fromkeys([written(found["formula"]), *(e["formula"] for e in front)])
        is_last = len(observations) == self.briefing.budget  # the tests are saved until then
        best = self._tested(list(ranked)) if is_last else next(iter(ranked))
        return Answers([best], {"model": {"summary": best, "details": details | {"front": front}}})

    def _groups(self, columns: Mapping[str, Floats]) -> tuple[Expression, list[Expression]]:
        """What to divide the outcome by, and the variables of the search."""
        if self._uses_units:
            from .units import groups_of  # slow to import

            facts = self.briefing.facts
            try:
                units = [each["unit"] for each in facts["variables"]]
                scale, groups = groups_of(units, facts["output"]["unit"])
                values = np.array([evaluate(each, columns) for each in (scale, *groups)])
                if not (np.isfinite(values).all() and values[0].all()):
                    raise InputError("A group is undefined at some experiment.")
            except InputError as error:
                self.briefing.warn(f"The search ignored the units. {error}")
            else:
                return scale, groups
        return number(1), list(map(symbol, columns))

    def _tested(self, ranked: list[str]) -> str:
        toolbox = self.briefing.toolbox
        assert toolbox is not None
        for formula in ranked[: toolbox.left(TEST)]:
            result = toolbox.use(TEST, {"formula": formula})
            if result.ok and result.value["verdict"] == "equivalent":
                return formula
        return ranked[0]


def _search(library: Any, options: dict[str, Any], units: bool) -> FormulaSearch:
    known = [*inspect.signature(library).parameters, "units"]
    for key in options.keys() - known:
        raise unknown_name(f"key of {library.name}:", key, known)
    # A law's noise is a factor, and its answer must hold for small outcomes as for large ones.
    return FormulaSearch(library(**{"errors": "relative"} | options), units)


@validate_call
def operon(designer: Literal["random"] = "random", units: bool = False, **options: Any) -> Any:
    """Operon on random experiments. Where laws are sought, `agents=operon` means this one."""
    return _search(Operon, options, units)


@validate_call
def pysr(designer: Literal["random"] = "random", units: bool = False, **options: Any) -> Any:
    """PySR on random experiments. Where laws are sought, `agents=pysr` means this one."""
    return _search(PySR, options, units)


class Regressor(RandomSampler):
    """Any scikit-learn regressor on random experiments. It predicts, but names no law."""

    @validate_call
    def __init__(self, regressor: str, params: dict[str, Any] | None = None) -> None:
        if not {".", ":"} & set(regressor):
            raise InputError(
                f"agents.regressor is a path such as sklearn.svm.SVR, not {regressor}."
            )
        self._factory, self._params = AGENTS.load(regressor), params or {}
        if not (hasattr(self._factory, "fit") and hasattr(self._factory, "predict")):
            raise InputError(f"{regressor} is no regressor: it needs `fit` and `predict`.")
        build(self._factory, self._params, regressor)

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> Sequence[Any]:
        x, y = self.data(observations)
        if not questions[0].inputs:
            return [NO_FORMULA if len(y) else None]
        is_random = "random_state" in inspect.signature(self._factory).parameters
        seeded = {"random_state": self.briefing.seed} if is_random else {}
        model = self._factory(**seeded | self._params)
        model.fit(x, y)
        predicted = model.predict(np.array([question.inputs for question in questions]))
        return list(map(float, np.ravel(predicted)))
