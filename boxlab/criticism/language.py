"""A critic that asks a language model for test statistics, beside the built-in checks."""

import ast
import json
import re
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from boxlab.core.chat import Chat, ChatError, Message, RunStopped
from boxlab.core.criticism import Criticism, PosteriorSample
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.seeds import subseed
from boxlab.criticism import charts
from boxlab.criticism.predictive import PredictiveCritic, examine
from boxlab.criticism.regression import DrawRegression
from boxlab.criticism.significance import Check, judge, two_sided
from boxlab.errors import InputError
from boxlab.llm.prompts import Prompts
from boxlab.process.sandbox import Limits, require_confinement, run_code
from boxlab.process.wire import pack
from boxlab.text import code_blocks, tidy

MODULES = ("numpy", "scipy", "math", "statistics", "itertools", "collections")

_LONGEST_REPLY = 30_000  # characters
_MOST_FIGURES = 10  # numbers of two or more significant digits
_LONGEST_TEXT = 40  # characters in a string that is no column's name
_OUTSIDE = {"open", "eval", "exec", "globals", "vars", "getattr", "compile"}
_DRIVER = Path(__file__).with_name("driver.py")

_PROMPTS = Prompts(__file__)
_REPLY_TOKENS = 1500
_LONGEST_SOURCE = 8000  # characters
_COPIES = 15  # of the data, each slightly disturbed
_DISTURBED = 0.1  # the share of the noise that a copy has drawn afresh


class Refused(Exception):
    """Its message goes back to the language model."""


@dataclass(frozen=True)
class Statistic:
    name: str
    meaning: str
    source: str  # the function, after the reply's imports, constants and helpers
    columns: frozenset[str]  # the strings in it

    def values(self, data: Dataset, tables: Floats, seconds: float) -> Floats:
        """Its value for each of `tables`, which take the place of the data's outcomes."""
        _check(self.source, {column.name for column in data.inputs + data.outcomes})
        inputs = {
            "source": self.source,
            "name": self.name,
            "columns": [(c.name, c.kind != "real") for c in data.inputs + data.outcomes],
            "arrays": [pack(np.asarray(values))["$array"] for values in (data.x, tables)],
        }
        outcome = run_code(_DRIVER.read_text(encoding="utf-8"), Limits(seconds), inputs=inputs)
        if outcome.verdict == "timeout":
            raise Refused(f"It took over {seconds:g} s for {len(tables)} tables.")
        if not outcome.ok:
            raise Refused(tidy(outcome.detail)[:300])
        found = outcome.result
        if not (isinstance(found, list) and [type(v) for v in found] == [float] * len(tables)):
            raise Refused("It must return one number.")
        return np.array(found)


def statistics_in(reply: str) -> list[Statistic]:
    """Nothing is run here."""
    blocks = [block.code for block in code_blocks(reply[:_LONGEST_REPLY])]
    code = "\n".join(block for block in blocks if re.search(r"^(def|import|from) ", block, re.M))
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code or reply[:_LONGEST_REPLY]).body
        found = _functions(body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Refused(f"It is not a block of Python code ({error}).") from None
    if not found:
        raise Refused("It defines no function of `data`.")
    return found


def _functions(body: list[ast.stmt]) -> list[Statistic]:
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    defined: dict[str, ast.stmt] = {}
    for node in body:
        match node:
            case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
                defined[name] = node
    found = []
    for name, node in defined.items():
        if not isinstance(node, ast.FunctionDef) or name.startswith("_"):
            continue
        if len(node.args.args) - len(node.args.defaults) != 1:
            continue
        needed = [name]
        for used in needed:  # grows as it goes
            names = {n.id for n in ast.walk(defined[used]) if isinstance(n, ast.Name)}
            needed += sorted(names.intersection(defined).difference(needed))
        module = ast.Module([*imports, *(n for key, n in defined.items() if key in needed)], [])
        meaning = tidy((ast.get_docstring(node) or "").split("\n")[0]).rstrip(".")[:160]
        strings = frozenset(value for value in _constants(module) if isinstance(value, str))
        found.append(Statistic(name, meaning, ast.unparse(module), strings))
    return found


def _constants(tree: ast.AST) -> list[object]:
    nodes = list(ast.walk(tree))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    return [n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in docstrings]


def _check(source: str, columns: set[str]) -> None:
    """Keeps a statistic a function of its table. The sandbox, not this, keeps the machine safe."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                wrong = [alias.name for alias in aliases if alias.name.split(".")[0] not in MODULES]
            case ast.ImportFrom(module):
                wrong = [str(module)] * (str(module).split(".")[0] not in MODULES)
            case ast.Name(name):
                wrong = [name] * (name in _OUTSIDE or name.startswith("__"))
            case ast.Attribute(_, name):
                wrong = [name] * name.startswith("__")
            case _:
                wrong = []
        if wrong:
            raise Refused(f"It may not use {wrong[0]}.")
    constants = _constants(tree)
    numbers = [value for value in constants if isinstance(value, int | float)]
    figures = {n for n in numbers if len(repr(n).split("e")[0].replace(".", "").strip("0")) > 1}
    texts = [c for c in constants if isinstance(c, str | bytes) and c not in columns]
    is_long = any(len(text) > _LONGEST_TEXT for text in texts) or len(numbers) > 60
    if len(figures) > _MOST_FIGURES or is_long:
        raise Refused("It holds too many literal values. Work them out from `data`.")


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
        if found.regression is None:
            return built_in
        trial = _Trial(found.sample, found.regression, subseed(seed, 1), self.timeout)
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
                new = [s for s in statistics_in(reply.text) if s.name not in checks]
                for statistic in new[:room]:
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
        self, sample: PosteriorSample, regression: DrawRegression, seed: int, seconds: float
    ) -> None:
        self._data, self._regression, self._seconds = sample.data, regression, seconds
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
        free = self._regression.free_share(reference)
        levels = np.unique(values[1:])
        step = float(np.diff(levels).min()) if len(levels) < len(reference) / 10 else 0.0
        p_value = max(two_sided(v, reference, free, step) for v in (found, np.median(disturbed)))
        low, high = np.quantile(reference, [0.025, 0.975])
        meaning = f" ({statistic.meaning})" if statistic.meaning else ""
        what = f"the statistic {statistic.name}{meaning}"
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
    head += f", the {column.role}" * bool(column.role) + ", days since 1970" * column.dates
    if (gaps := np.isnan(values)).any():
        head, values = f"{head}, NaN in {gaps.sum()} rows", values[~gaps]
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
