"""Names for a report's files."""

import itertools
import re
from collections.abc import Iterable, Iterator


def slug(*words: str) -> str:
    """A file's name that any system and LaTeX take. The last word always stays."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", " ".join([" ".join(words[:-1])[:120], words[-1]]))
    return name.strip("-")


def distinct(names: Iterable[str]) -> Iterator[str]:
    """Even on a disk that ignores case."""
    seen = set()
    for name in names:
        numbered = (f"{number}-{name}" if number > 1 else name for number in itertools.count(1))
        yield (free := next(each for each in numbered if each.lower() not in seen))
        seen.add(free.lower())
