"""The word limit of an explanation."""

import itertools
import re

# A long run with no space counts as several words, or a table could pass as one.
_WORD = re.compile(r"\S{1,24}")


def count_words(text: str) -> int:
    return len(_WORD.findall(text))


def first_words(text: str, limit: int) -> str:
    ends = [word.end() for word in itertools.islice(_WORD.finditer(text), limit)]
    return text[: ends[-1]].strip() if ends else ""
