"""Which key goes to an endpoint, where it is read from, and how it is kept out of text."""

import codecs
import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from boxlab.core.chat import RunStopped
from boxlab.llm.providers import PROVIDERS, hosted_at
from boxlab.llm.settings import LanguageModelConfig

MAX_DOTENV_BYTES = 1_000_000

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


def key_variables(config: LanguageModelConfig) -> tuple[str, ...]:
    """The variables whose key may go to this endpoint, in the order in which they are tried."""
    if config.api_key_env:
        return (config.api_key_env,)
    chosen, host = PROVIDERS[config.provider], hosted_at(config.url)
    if host:
        return host.key_variables
    # OPENAI_API_KEY is by custom the key of any other compatible endpoint.
    return chosen.key_variables if config.provider == "openai" or not chosen.hosted else ()


def find_key(config: LanguageModelConfig) -> Key:
    """Raises `RunStopped` if the endpoint needs a key and none is usable."""
    _refuse_key_of_another_server(config)
    names = key_variables(config)
    for name in names:
        if key := key_in(name):
            return key
    if config.api_key_env or hosted_at(config.url):
        path = dotenv_path()
        raise RunStopped(
            f"{config.model_name} at {config.url} needs a key. Set {names[0]} in the environment, "
            f"or add the line {names[0]}=... to {path or 'a .env file in this folder'}."
        )
    return Key()


def key_in(name: str) -> Key | None:
    """The key that this variable holds, in the environment or in the .env file."""
    value, source = _look_up(name)
    if not value:
        return None
    value = value.removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]+", value):
        raise RunStopped(
            f"{name} in {source} holds a space or a character that no key has. Paste it again."
        )
    return Key(value, name, source)


def dotenv_path() -> Path | None:
    """`BOXLAB_DOTENV` (empty for none), or else the nearest .env here or in a folder above."""
    if (named := os.environ.get("BOXLAB_DOTENV")) is not None:
        return Path(named).expanduser() if named else None
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (path := folder / ".env").is_file():  # a folder of this name is a virtual environment
            return path
    return None


def _refuse_key_of_another_server(config: LanguageModelConfig) -> None:
    if config.provider != "openai" or config.base_url or config.api_key_env:
        return
    url, source = _look_up("OPENAI_BASE_URL")
    if url and url.rstrip("/") != config.url:
        raise RunStopped(
            f"OPENAI_BASE_URL is set in {source}, so OPENAI_API_KEY may not be OpenAI's. "
            f"Say which server you mean: llms.base_url=URL (OpenAI's is {config.url})."
        )


def _look_up(name: str) -> tuple[str, str]:
    """A variable's value and where it was found. The environment comes first."""
    if value := os.environ.get(name, "").strip(_PASTED_AROUND):
        return value, "the environment"
    if (path := dotenv_path()) is None:
        return "", ""
    return _read_dotenv(path).get(name, "").strip(_PASTED_AROUND), str(path)


def _read_dotenv(path: Path) -> dict[str, str]:
    """Nothing enters `os.environ`, from which child processes would inherit it."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOTENV_BYTES + 1)
    except OSError as error:
        raise RunStopped(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_DOTENV_BYTES:
        raise RunStopped(f"{path} has more than {MAX_DOTENV_BYTES:,} bytes, the limit.")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    lines = io.StringIO(_SHELL_PREFIX.sub("", "\n".join(text.splitlines())))
    return {entry.key: entry.value or "" for entry in parse_stream(lines) if entry.key}
