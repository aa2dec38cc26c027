"""The errors and warnings that boxlab raises on purpose."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class BoxlabError(Exception):
    """A fault whose message says all that the user needs: no traceback is shown for it."""


class InputError(BoxlabError, ValueError):
    """A name, value or file that cannot be used as given."""


class ImpossibleObservation(InputError):
    """An outcome to which the model gives no probability."""


class Unsupported(BoxlabError):
    """A task that this agent or method cannot do, or a tool that is not installed."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after work that had a `result` so far. It still stops a script that ignores it."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    by_lower_case = {choice.lower(): choice for choice in sorted(known)}
    typed = str(name).lower()
    nearest = get_close_matches(typed, by_lower_case, n=1, cutoff=0.6) or [
        choice for choice in by_lower_case if typed and typed in choice
    ]
    message = f"Unknown {what} {name!r}."
    if nearest:
        message += f" Did you mean {by_lower_case[nearest[0]]!r}?"
    if not by_lower_case:
        message += " There are none."
    elif not nearest or len(by_lower_case) <= 8:
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return InputError(message)


class InferenceWarning(UserWarning):
    """An estimate that should not be taken at face value."""


def warn(message: str) -> None:
    warnings.warn(message, InferenceWarning, stacklevel=1)


class MissingExtra(Unsupported, ImportError):
    """Also an `ImportError`, which is what callers expect of an import that fails."""


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Round the imports that need `extra`. The hint has no bare name: on PyPI it is another's."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the package {error.name}, which comes with boxlab's extra {extra!r}. "
            f'In the checkout, run pip install ".[{extra}]". From a git repository, run '
            f'pip install "boxlab-discovery[{extra}] @ git+URL".'
        ) from error
