"""The modellers of a discovery, built from their names and from KEY=VALUE settings."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from boxlab.core.chat import Chat
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Modeller
from boxlab.core.settings import build
from boxlab.errors import InputError, Unsupported
from boxlab.registry import MODELLERS, PROPOSERS

APPRENTICE = "apprentice"
Setting = str | Mapping[str, Any]  # KEY=VALUE, or from Python those keys with any objects

# What the user knows is about columns, whose names are text even where YAML would see more.
_LISTS_OF_TERMS = ("require", "forbid", "increasing", "decreasing")
_PRIOR = re.compile(r"""[\s,]*(["']?)([^:=,"']+?)\1\s*[:=]\s*(["']?)(\w+\([^{}]*?\))\3\s*(?=,|$)""")


class Entrant:
    """A modeller's name and settings, which are checked at once.

    `chat` is called for a language model only if the modeller needs one. `seconds` bounds its
    search, unless its settings do.
    """

    def __init__(
        self,
        name: str,
        settings: Mapping[str, Any] | None = None,
        chat: Callable[[], Chat] | None = None,
        seconds: float | None = None,
    ) -> None:
        self._name, self._settings = name, dict(settings or {})
        self._factory = MODELLERS.load(name)
        if not (isinstance(self._factory, type) and issubclass(self._factory, Modeller)):
            choices = ", ".join(MODELLERS.names())
            raise InputError(f"{name!r} is not a modeller. Choose from: {choices}.")
        self._parameters = inspect.signature(self._factory).parameters
        for key, value in self._settings.items():  # as in proposer.max_forms=50
            default = self._parameters[key].default if key in self._parameters else None
            if isinstance(value, Mapping) and isinstance(default, str):
                self._settings[key] = {"name": default, **value}
        if "chat" in self._settings:
            raise InputError("Choose a language model with llms=NAME or llms.model_name=NAME.")
        if chat is not None and "chat" in self._parameters:
            self._settings["chat"] = chat()
        # A baseline's own `seconds` is a time to use up, and `stop_after` only a bound.
        is_baseline = hasattr(self._factory, "stop_after")
        if seconds and not is_baseline and "seconds" in self._parameters:
            self._settings.setdefault("seconds", seconds)
        modeller: Any = build(self._factory, self._settings, name)
        if seconds and is_baseline:
            modeller.stop_after(seconds)
        self.modeller: Modeller = modeller

    @property
    def formula(self) -> str | None:
        """The user's own, for its proposer."""
        return (self._proposer() or {}).get("formula")

    @property
    def takes_formula(self) -> bool:
        """Whether its proposer can try a baseline's formula, and has been given none."""
        proposer = self._proposer()
        if proposer is None or "baseline" in proposer:
            return False
        return "baseline" in inspect.signature(PROPOSERS.load(proposer["name"])).parameters

    def seeded(self, baseline: str | Callable[[Dataset], str]) -> Modeller:
        """`baseline` is a formula, or finds one for the rows that it is given."""
        proposer = {**(self._proposer() or {}), "baseline": baseline}
        seeded: Modeller = build(self._factory, self._settings | {"proposer": proposer}, self._name)
        return seeded

    def _proposer(self) -> dict[str, Any] | None:
        if "proposer" not in self._parameters:
            return None
        given = self._settings.get("proposer", self._parameters["proposer"].default)
        if isinstance(given, Mapping):
            return dict(given)
        return {"name": given} if isinstance(given, str) else None


def read_settings(settings: Sequence[Setting]) -> dict[str, dict[str, Any]]:
    """Settings by owner: `llms`, or a modeller's name. A key with no owner is the Apprentice's.

    A part's name and its own keys combine, as in `proposer=llm proposer.KEY=VALUE`.
    """
    found: dict[str, Any] = {}
    for key, value in _pairs(settings):
        path = key.strip().removeprefix("agents.").split(".")
        # A parameter may be named after a column, and so hold anything.
        end = path.index("priors") + 1 if "priors" in path[:-1] else len(path)
        if not all(part.isidentifier() for part in path[:end]):
            raise _unreadable(key)
        path[end:] = [".".join(path[end:])] * (end < len(path))
        if path[0] != "llms" and (len(path) == 1 or path[0] not in MODELLERS.names()):
            path.insert(0, APPRENTICE)
        branch = found
        for part in path[:-1]:
            if not isinstance(branch.setdefault(part, {}), dict):
                branch[part] = {"name": branch[part]}
            branch = branch[part]
        if len(path) == 1 or isinstance(branch.get(path[-1]), dict):
            branch.setdefault(path[-1], {}).update(
                value if isinstance(value, dict) else {"name": value}
            )
        elif path[-1] in _LISTS_OF_TERMS and isinstance(value, str | list | tuple):
            terms = [value] if isinstance(value, str) else value
            branch[path[-1]] = [*(branch.get(path[-1]) or ()), *terms]
        else:
            branch[path[-1]] = value
    return found


def _pairs(settings: Sequence[Setting]) -> Iterator[tuple[str, Any]]:
    for setting in settings:
        if isinstance(setting, Mapping):
            for key, value in setting.items():
                yield str(key), _copied(value)
        else:
            key, equals, typed = str(setting).partition("=")
            if not equals:
                raise _unreadable(key)
            yield key, _value(key, typed)


def _copied(value: Any) -> Any:
    """Later settings are merged into it, which must not change the caller's."""
    return {key: _copied(v) for key, v in value.items()} if isinstance(value, Mapping) else value


def _unreadable(key: str) -> InputError:
    return InputError(f"Cannot read {key!r} as a setting, such as rounds=5.")


def _value(key: str, typed: str) -> Any:
    last, typed = key.strip().rpartition(".")[2], typed.strip()
    is_quoted = (
        typed.startswith(("'", '"')) and typed.count(typed[0]) == 2 and typed[0] == typed[-1]
    )
    if last in ("formula", "baseline") and not is_quoted and typed not in ("", "null"):
        return typed
    if last == "priors" and not _PRIOR.sub("", inner := typed.strip("{}")).strip(", "):
        return {name: prior for _, name, _, prior in _PRIOR.findall(inner)}
    try:
        if last in _LISTS_OF_TERMS:
            terms = yaml.load(typed if typed.startswith("[") else f"[{typed}]", yaml.BaseLoader)
            if not all(isinstance(term, str) for term in terms):
                raise InputError(f"Cannot read {key} as a list of terms, such as [age,age:sex].")
            return terms
        return yaml.safe_load(typed)
    except yaml.YAMLError:
        raise InputError(f"Cannot read the value of {key}. Put it in quotes.") from None


def choose_baseline(data: Dataset | None = None) -> tuple[list[str], str | None]:
    """PySR where it is ready, or else Operon, or else none; and a line on what is missing."""
    if data is not None and data.censored is not None:
        return [], "There is no baseline formula: least squares cannot fit censored values."
    no_operon = _refusal("operon")
    if data is not None and (why := _refusal("operon", data.inputs, data.outcomes)) != no_operon:
        return [], f"There is no baseline formula. {why}"
    if (no_pysr := _refusal("pysr")) is None:
        return ["pysr"], None
    if no_operon is None:
        return ["operon"], f"The baseline is Operon. {no_pysr}"
    return [], f"There is no baseline formula. {no_operon} {no_pysr}"


def _refusal(
    name: str, inputs: Sequence[Column] = (), outcomes: Sequence[Column] = ()
) -> str | None:
    try:
        Entrant(name).modeller.check(inputs, outcomes)
    except Unsupported as reason:
        return str(reason)
    return None
