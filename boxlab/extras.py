"""Libraries that are installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager

from boxlab.errors import Unsupported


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
