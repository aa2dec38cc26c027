"""The worker's entry point. It is run by path, so it re-enters its package by name."""

import gc
from importlib import import_module
from typing import Any

# Imports and graphs make millions of lasting objects, which the collector would scan repeatedly.
gc.set_threshold(100_000, 50, 50)

JOBS = import_module("boxlab.agents.apprentice.jobs").JOBS


def handle(request: dict[str, Any]) -> Any:
    return JOBS[request.pop("job")](**request)
