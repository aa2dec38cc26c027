"""The registered worlds, without the suites of problems that share their registry."""

import pytest

from boxlab.core.task import Suite
from boxlab.registry import WORLDS

WORLD_NAMES = [name for name in WORLDS.names() if not issubclass(WORLDS.load(name), Suite)]

_QUICK = ("death_process", "dugongs")


def slow_but_for_two(cases):
    """Compiling every world takes minutes, so the quick suite keeps to two that it shares."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [
        pytest.param(*row, marks=() if row[0].startswith(_QUICK) else pytest.mark.slow)
        for row in rows
    ]
