"""A critic that asks a language model for test statistics, beside the built-in checks."""

import json
from dataclasses import replace
from functools import partial

import numpy as np

from boxlab.core.chat import Chat, ChatError, Message, RunStopped
from boxlab.core.criticism import Criticism, PosteriorSample
from boxlab.core.data import Column, Floats
from boxlab.core.seeds import subseed
from boxlab.criticism import charts
from boxlab.criticism.absorption import Absorption
from boxlab.criticism.predictive import PredictiveCritic, examine
from boxlab.criticism.significance import Check, two_sided
from boxlab.criticism.statistics import MODULES, Refused, Statistic, statistics_in
from boxlab.criticism.verdict import judge
from boxlab.errors import InputError
from boxlab.llm.prompts import Prompts
from boxlab.process.sandbox import require_confinement

_PROMPTS = Prompts(__file__)
_REPLY_TOKENS = 1500
_LONGEST_SOURCE = 8000  # characters
_COPIES = 15  # of the data, each slightly disturbed
_DISTURBED = 0.1  # the share of the noise that a copy has drawn afresh


class LanguageModelCritic(PredictiveCritic):
    """`statistics` is the most that are tested. Each has `timeout` seconds for all its tables."""

    def __init__(
        self,
        chat: Chat,
        statistics: int = 4,
        repairs: int = 1,
        timeout: float = 30.0,
        level: float = 0.05,
    ) -> None:
        super().__init__(level)
        for name, value, least in (("statistics", statistics, 1), ("repairs", repairs, 0)):
            if type(value) is not int or not least <= value <= 20:
                raise InputError(f"`{name}` is a whole number from {least} to 20, not {value!r}.")
        if type(timeout) not in (int, float) or not 0 < timeout < np.inf:
            raise InputError(f"`timeout` is a number of seconds above 0, not {timeout!r}.")
        self.chat, self.statistics, self.timeout = chat, statistics, timeout
        self.calls_per_round = 1 + repairs

    def check(self) -> None:
        """Raise `Unsupported` if generated code cannot be confined on this machine."""
        require_confinement()

    def criticise(self, sample: PosteriorSample, seed: int) -> Criticism:
        self.check()
        found = examine(sample, seed)
        built_in = judge(found.checks, found.notes, self.level)
        if found.absorption is None:
            return built_in
        trial = _Trial(found.sample, found.absorption, subseed(seed, 1), self.timeout)
        checks, notes = self._converse(self._opening(found.sample, built_in), trial)
        taken = {check.name for check in found.checks} | {"dispersion", "zeros", "groups"}
        checks = [replace(c, name=f"proposed_{c.name}") if c.name in taken else c for c in checks]
        return judge([*found.checks, *checks], [*found.notes, *notes], self.level)

    def _opening(self, sample: PosteriorSample, built_in: Criticism) -> str:
        """It shows no row, and no passed check's p-value, which would tell it what to try."""
        data = sample.data
        return _PROMPTS(
            "propose",
            description=data.description,
            source=sample.source[:_LONGEST_SOURCE].strip(),
            rows=len(data),
            columns=[
                *map(partial(_summary, "input"), data.inputs, data.x.T),
                *map(partial(_summary, "outcome"), data.outcomes, data.y.T),
            ],
            findings=built_in.findings,
            passed=list(dict.fromkeys(finding.name for finding in built_in.passed)),
            most=self.statistics,
            outcome=_quoted(data.outcomes[0].name),
            modules=MODULES,
        )

    def _converse(self, opening: str, trial: "_Trial") -> tuple[list[Check], list[str]]:
        """The model hears of errors, but never of results, so it cannot fish for a finding."""
        messages: list[Message] = [{"role": "user", "content": opening}]
        checks: dict[str, Check] = {}
        errors: dict[str, str] = {}
        for _ in range(self.calls_per_round):
            try:
                reply = self.chat.ask(list(messages), purpose="criticise", max_tokens=_REPLY_TOKENS)
            except RunStopped:
                raise
            except ChatError as error:
                return list(checks.values()), [f"The language model did not reply: {error}"]
            errors, room = {}, self.statistics - len(checks)
            try:
                if reply.truncated:
                    raise Refused("It was cut off. Write less.")
                for statistic in [s for s in statistics_in(reply.text) if s.name not in checks][
                    :room
                ]:
                    try:
                        checks[statistic.name] = trial.test(statistic)
                    except Refused as error:
                        errors[statistic.name] = str(error)
            except Refused as error:
                errors["the reply"] = str(error)
            if not errors:
                break
            repair = _PROMPTS("repair", errors=errors, most=self.statistics - len(checks))
            messages.append({"role": "assistant", "content": reply.text or "(nothing)"})
            messages.append({"role": "user", "content": repair})
        notes = [f"Could not use {name} from the language model. {e}" for name, e in errors.items()]
        return list(checks.values()), notes


class _Trial:
    """The tables that every statistic meets, in an order that hides the real one.

    A fault of the model survives a slight disturbance of the data. A statistic that merely
    recognises the data does not, so it must be extreme on the disturbed copies too.
    """

    def __init__(
        self, sample: PosteriorSample, absorption: Absorption, seed: int, seconds: float
    ) -> None:
        self._data, self._absorption, self._seconds = sample.data, absorption, seconds
        rng, y, replicates = np.random.default_rng(seed), sample.data.y, sample.replicates
        others = replicates[rng.choice(len(replicates), _COPIES, replace=False)]
        centre = np.median(replicates, axis=0)
        mixed = np.sqrt(1 - _DISTURBED) * (y - centre) + np.sqrt(_DISTURBED) * (others - centre)
        low, high = np.minimum(y, replicates.min(axis=0)), np.maximum(y, replicates.max(axis=0))
        swapped = np.where(rng.random(others.shape) < _DISTURBED, others, y)
        is_whole = (replicates == np.rint(replicates)).all(axis=(0, 1))
        copies = np.where(is_whole, swapped, np.clip(centre + mixed, low, high))
        tables = np.concatenate([y[None], copies, replicates])
        for place, values in enumerate(y.T):  # or rounding alone would give the data away
            tables[1:, :, place] = _rounded_like(values, tables[1:, :, place])
        self._order = rng.permutation(len(tables))
        self._tables = tables[self._order]

    def test(self, statistic: Statistic) -> Check:
        values = np.empty(len(self._order))
        values[self._order] = statistic.values(self._data, self._tables, self._seconds)
        if np.abs(values).max() > 1e100:
            raise Refused("Its values are too large.")
        found, disturbed, reference = values[0], values[1 : 1 + _COPIES], values[1 + _COPIES :]
        if np.ptp(values[1:]) <= 1e-9 * np.abs(values[1:]).max():
            raise Refused("It has the same value for every simulated table.")
        free = self._absorption.free_share(reference)
        levels = np.unique(values[1:])
        step = float(np.diff(levels).min()) if len(levels) < len(reference) / 10 else 0.0
        p_value = max(two_sided(v, reference, free, step) for v in (found, np.median(disturbed)))
        low, high = np.quantile(reference, [0.025, 0.975])
        what = f"the statistic {statistic.name}" + f" ({statistic.meaning})" * bool(
            statistic.meaning
        )
        outcomes, inputs = (
            tuple(column.name for column in side if column.name in statistic.columns)
            for side in (self._data.outcomes, self._data.inputs)
        )
        return Check(
            statistic.name,
            p_value,
            float(found),
            what,
            f"T{what[1:]} is {found:.3g}, where the model's tables give {low:.3g} to {high:.3g}.",
            lambda: charts.histogram(found, reference, statistic.name) | {"code": statistic.source},
            outcomes[0] if len(outcomes) == 1 else None,
            inputs,
            family="proposed",
        )


def _rounded_like(measured: Floats, simulated: Floats) -> Floats:
    for decimals in range(10):
        if np.array_equal(np.round(measured, decimals), measured):
            rounded = np.round(simulated, decimals)
            # A positive outcome must stay so, for its logarithm.
            return np.where(
                (rounded == 0) & (simulated > 0) & (measured.min() > 0), 0.1**decimals, rounded
            )
    return simulated


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _summary(role: str, column: Column, values: Floats) -> str:
    head = f"{_quoted(column.name)}: {role}, {column.kind}"
    if column.levels:
        first = int(column.low or 0)
        codes = [f"{first + i} = {_quoted(label)}" for i, label in enumerate(column.levels[:12])]
        return f"{head}, {len(column.levels)} labels: {', '.join(codes)}"
    spread = float(values.std())
    decimals = 1 - int(np.floor(np.log10(spread))) if spread > 0 else 6
    low, middle, high = np.round(
        np.quantile(values, [0.1, 0.5, 0.9]), decimals - (role == "outcome")
    )
    return (
        f"{head}, {len(np.unique(values))} different values, median about {middle:g}, "
        f"mostly from {low:g} to {high:g}"
    )
