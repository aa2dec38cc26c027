"""The registered worlds, without the suites of problems that share their registry."""

from boxlab.core.task import Suite
from boxlab.registry import WORLDS

WORLD_NAMES = [name for name in WORLDS.names() if not issubclass(WORLDS.load(name), Suite)]
