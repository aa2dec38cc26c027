"""Which key goes to an endpoint, where it is read from, and how it is kept out of text."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from boxlab.core.chat import RunStopped
from boxlab.errors import InputError
from boxlab.files import decode, read_bytes
from boxlab.llm.settings import (
    PROVIDERS,
    LanguageModelConfig,
    hosted_at,
    is_loopback,
    is_same_endpoint,
    without_route,
)

MAX_DOTENV_BYTES = 1_000_000

_OPENAI_KEY, _OPENAI_URL = "OPENAI_API_KEY", "OPENAI_BASE_URL"
_SHELL_PREFIX = re.compile(r"^[ \t]*(?:set[ \t]+|\$env:)", re.I | re.M)  # cmd and PowerShell
_PASTED_AROUND = " \t\r\n\"'\u2018\u2019\u201c\u201d\u00a0\u200b\ufeff"
_PARTLY_MASKED = re.compile(r"[\w-]{0,24}\*{4,}[\w-]{1,8}")
_LONG_WORD = re.compile(r"[\w-]{12,}")  # a server may quote only the start of a key
_SHORTEST_REAL_KEY = 16  # a shorter one may be a word, such as the placeholder "ollama"


@dataclass(frozen=True)
class Key:
    value: str = field(default="", repr=False)  # empty where none is sent
    variable: str = ""
    source: str = ""

    def hide_in_reply(self, text: str) -> str:
        return text.replace(self.value, "[key]") if len(self.value) >= _SHORTEST_REAL_KEY else text

    def hide_in_data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.hide_in_data(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_in_data, value))
        return self.hide_in_reply(value) if isinstance(value, str) else value

    def hide_in_error(self, text: str) -> str:
        if not self.value:
            return text
        as_a_word = rf"(?<![A-Za-z0-9]){re.escape(self.value)}(?![A-Za-z0-9])"
        text = _PARTLY_MASKED.sub("[key]", re.sub(as_a_word, "[key]", self.hide_in_reply(text)))
        return _LONG_WORD.sub(lambda word: "[key]" if word[0] in self.value else word[0], text)


@dataclass(frozen=True)
class _Source:
    """The environment, or one .env file. An address vouches only for the key beside it."""

    name: str
    values: Mapping[str, str] = field(repr=False)

    def key(self, variable: str) -> Key | None:
        if not (value := self._get(variable).removeprefix("Bearer ")):
            return None
        if not re.fullmatch(r"[!-~]+", value):
            raise RunStopped(
                f"{variable} in {self.name} holds a space or a character that no key has. "
                "Paste it again."
            )
        return Key(value, variable, self.name)

    @property
    def paired_url(self) -> str:
        return without_route(self._get(_OPENAI_URL))

    def _get(self, variable: str) -> str:
        return self.values.get(variable, "").strip(_PASTED_AROUND)


def key_variables(config: LanguageModelConfig) -> tuple[str, ...]:
    """The variables that hold this endpoint's own key, in the order in which they are tried."""
    if config.api_key_env:
        return (config.api_key_env,)
    if host := hosted_at(config.url):
        return host.key_variables
    chosen = PROVIDERS[config.provider]
    return chosen.key_variables if not chosen.hosted and is_loopback(config.url) else ()


def find_key(config: LanguageModelConfig) -> Key:
    """Raises `RunStopped` if the endpoint needs a key and none is usable."""
    _refuse_key_of_another_server(config)
    names = key_variables(config)
    if key := next(filter(None, _candidates(config)), None):
        return key
    if config.api_key_env or hosted_at(config.url):
        path = dotenv_path()
        raise RunStopped(
            f"{config.model_name} at {config.url} needs a key. Set {names[0]} in the environment, "
            f"or add the line {names[0]}=... to {path or 'a .env file in this folder'}."
        )
    return Key()


def key_in(name: str) -> Key | None:
    """The key that this variable holds, in the environment or else in the .env file."""
    return next(filter(None, (source.key(name) for source in _sources())), None)


def key_remedy(config: LanguageModelConfig, key: Key) -> str:
    """For an endpoint that refused access."""
    if key.value:
        return f"Check the key, which is {key.variable} in {key.source}."
    own = "".join(f"set {name}, or " for name in key_variables(config)[:1])
    return (
        "No key was sent, since none is paired with this address. To pair one, "
        f"{own}name its variable with llms.api_key_env=NAME, or set {_OPENAI_URL}={config.url} "
        f"beside {_OPENAI_KEY}: both in the environment, or both in one .env file."
    )


def dotenv_path() -> Path | None:
    """`BOXLAB_DOTENV` (empty for none), or else the nearest .env here or in a folder above."""
    if (named := os.environ.get("BOXLAB_DOTENV")) is not None:
        return Path(named).expanduser() if named else None
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (path := folder / ".env").is_file():  # a folder of this name is a virtual environment
            return path
    return None


def _candidates(config: LanguageModelConfig) -> Iterator[Key | None]:
    """Every key that may go to this endpoint, the best first."""
    if not config.api_key_env and hosted_at(config.url) is PROVIDERS["openai"]:
        # One that stands beside another server's address is the less likely to be OpenAI's.
        yield from (source.key(_OPENAI_KEY) for source in _sources() if not source.paired_url)
    yield from map(key_in, key_variables(config))
    if not config.api_key_env:
        for source in _sources():
            if is_same_endpoint(source.paired_url, config.url):
                yield source.key(_OPENAI_KEY)


def _refuse_key_of_another_server(config: LanguageModelConfig) -> None:
    if config.provider != "openai" or config.base_url or config.api_key_env:
        return
    source = next((source for source in _sources() if source.paired_url), None)
    if source and not is_same_endpoint(source.paired_url, config.url):
        raise RunStopped(
            f"{_OPENAI_URL} is set in {source.name}, so {_OPENAI_KEY} may not be OpenAI's. "
            f"Say which server you mean: llms.base_url=URL (OpenAI's is {config.url})."
        )


def _sources() -> Iterator[_Source]:
    yield _Source("the environment", os.environ)
    if path := dotenv_path():
        yield _Source(str(path), _read_dotenv(path))


def _read_dotenv(path: Path) -> dict[str, str]:
    """Nothing enters `os.environ`, from which child processes would inherit it."""
    try:
        text = decode(read_bytes(path, MAX_DOTENV_BYTES))
    except InputError as error:
        raise RunStopped(f"Cannot read {path}. {error}") from None
    lines = io.StringIO(_SHELL_PREFIX.sub("", text))
    return {entry.key: entry.value or "" for entry in parse_stream(lines) if entry.key}
