"""Numbers and words in what agents and people write. Nothing here is ever evaluated as code."""

import itertools
import math
import re
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from boxlab.errors import InputError

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
MAX_TEXT = 20_000  # characters
_LARGEST = 1e100  # so that a squared error stays finite

# A long run with no space counts as several words, or a table could pass as one.
_WORD = re.compile(r"\S{1,24}")


class Exact(float):
    """A number that is known to have been measured, even if it equals a limit of detection."""


def quote(value: object) -> str:
    """A short form of any value, for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer with more digits than Python will print
        return "that number"


def as_text(text: str) -> str:
    if len(text) > MAX_TEXT:
        raise InputError(f"The text is longer than {MAX_TEXT:,} characters.")
    return text.replace("−", "-").strip()


def read_numbers(value: object) -> list[float]:
    """The finite numbers of a number, a list, an array, or text that spells one and no more."""
    if isinstance(value, str):
        words = [word for word in re.split(r"[\s,;\[\]()]+", as_text(value)) if word]
        for word in words:
            if len(word) > 400 or not re.fullmatch(NUMBER, word):
                raise InputError(f"{quote(word)} is not a finite number.")
        return [_finite(float(word)) for word in words]
    if isinstance(value, Real) and not isinstance(value, bool):
        return [_finite(value)]
    if isinstance(value, list | tuple):
        return [number for item in value for number in read_numbers(item)]
    if hasattr(value, "__array__"):
        return read_numbers(np.asarray(value).tolist())
    raise InputError(f"{quote(value)} is not a number.")


def read_answer(value: object, size: int, names: Sequence[str] = ()) -> list[float]:
    """Exactly `size` numbers. Words may stand round them, and `Name: 7/9` lines in any order."""
    if isinstance(value, Mapping) and all(name in value for name in names):
        value = [value[name] for name in names]
    if isinstance(value, bool | np.bool_):
        value = int(value)
    if isinstance(value, str):
        text = re.sub(rf"({NUMBER}) ?%", lambda found: repr(float(found[1]) / 100), as_text(value))
        if size > 1:
            text = re.sub(r"(?<=[0-9]) ?/ ?(9|10)\b", "", text)  # ratings, such as 7/9
        named = [
            re.search(rf"\b{re.escape(n)}\W*?(?:[:=]|[-–] )[\s*]*({NUMBER})", text, re.I)
            for n in names
        ]
        if named and all(named):
            value = [match[1] for match in named if match]
        elif size == 1 and re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?", text):
            value = text.replace(",", "")
        else:
            text = re.sub(r"\b([0-9]+) for [a-z]+ \1\b", r"\1", text)  # "2 for group 2"
            value = re.findall(rf"(?<![\w.]){NUMBER}", text)
    numbers = read_numbers(value)
    if len(numbers) != size:
        raise InputError(f"Expected {count_of(size, 'number')}, but found {len(numbers)}.")
    return numbers


def count_of(number: int, noun: str) -> str:
    return f"one {noun}" if number == 1 else f"{number} {noun}s"


def _finite(number: Real | float) -> float:
    try:
        converted = float(number)
    except OverflowError:
        converted = math.inf
    if not abs(converted) < _LARGEST:
        raise InputError(f"{quote(number)} is not a finite number of usable size.")
    return converted


def count_words(text: str) -> int:
    return len(_WORD.findall(text))


def first_words(text: str, limit: int) -> str:
    ends = [word.end() for word in itertools.islice(_WORD.finditer(text), limit)]
    return text[: ends[-1]].strip() if ends else ""
