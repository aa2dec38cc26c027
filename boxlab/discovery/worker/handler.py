"""The worker's entry point. It is run by path."""

import gc
from typing import Any

# Imports and graphs make millions of lasting objects, which the collector would scan repeatedly.
gc.set_threshold(100_000, 50, 50)

# ArviZ loads half a second sooner from here than from deep inside PyMC's imports.
import boxlab.compat  # noqa: E402, F401
from boxlab.discovery.worker.forks import Forks  # noqa: E402
from boxlab.discovery.worker.jobs import answer  # noqa: E402

FORKS = Forks(answer)


def handle(request: dict[str, Any]) -> Any:
    return answer(request) if request["trusted"] else FORKS.call(request)
