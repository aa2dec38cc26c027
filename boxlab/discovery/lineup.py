"""The modellers of a discovery, built from their names and from KEY=VALUE settings."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from boxlab.core.chat import Chat
from boxlab.core.data import Column
from boxlab.core.modelling import Modeller
from boxlab.core.settings import build
from boxlab.errors import InputError, Unsupported
from boxlab.registry import MODELLERS, PROPOSERS

APPRENTICE = "apprentice"
Setting = str | Mapping[str, Any]  # KEY=VALUE, or from Python those keys with any objects


class Entrant:
    """A modeller's name and settings, which are checked at once.

    `chat` is called for a language model only if the modeller needs one.
    """

    def __init__(
        self,
        name: str,
        settings: Mapping[str, Any] | None = None,
        chat: Callable[[], Chat] | None = None,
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
        self.modeller: Modeller = build(self._factory, self._settings, name)

    @property
    def takes_formula(self) -> bool:
        """Whether its proposer can start from a formula, and has been given none."""
        proposer = self._proposer()
        if proposer is None or "formula" in proposer:
            return False
        return "formula" in inspect.signature(PROPOSERS.load(proposer["name"])).parameters

    def seeded(self, formula: str) -> Modeller:
        proposer = {**(self._proposer() or {}), "formula": formula}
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
        if not all(part.isidentifier() for part in path):
            raise _unreadable(key)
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
        else:
            branch[path[-1]] = value
    return found


def _pairs(settings: Sequence[Setting]) -> Iterator[tuple[str, Any]]:
    for setting in settings:
        if isinstance(setting, Mapping):
            for key, value in setting.items():
                yield str(key), dict(value) if isinstance(value, Mapping) else value
        else:
            key, equals, typed = str(setting).partition("=")
            if not equals:
                raise _unreadable(key)
            yield key, _value(key, typed)


def _unreadable(key: str) -> InputError:
    return InputError(f"Cannot read {key!r} as a setting, such as rounds=5.")


def _value(key: str, typed: str) -> Any:
    try:
        return yaml.safe_load(typed)
    except yaml.YAMLError:
        raise InputError(f"Cannot read the value of {key}. Put it in quotes.") from None


def choose_baseline(
    inputs: Sequence[Column] = (), outcomes: Sequence[Column] = ()
) -> tuple[list[str], str | None]:
    """PySR where it is ready, or else Operon, or else none; and a line on what is missing."""
    no_operon = _refusal("operon")
    if _refusal("operon", inputs, outcomes) != no_operon:
        return ["operon"], None  # it will say why no formula fits these columns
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
