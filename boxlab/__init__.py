"""Probabilistic scientific discovery: worlds, information gain and model-building agents."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# In a checkout this folder shadows an installed copy, which holds boxlab.envs and the rest.
__path__ = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from boxlab.core.agent import Agent, Briefing
    from boxlab.core.checks import check_env
    from boxlab.core.data import Column
    from boxlab.core.env import Env, eig, make
    from boxlab.core.spaces import Box, Index, Integer, Real
    from boxlab.core.world import Target, World
    from boxlab.errors import BoxlabError, ImpossibleObservation, InputError, Unsupported
    from boxlab.inference.precision import InferenceWarning
    from boxlab.lab.lab import Lab
    from boxlab.policies.study import compare_policies

__all__ = [
    "Agent",
    "Box",
    "BoxlabError",
    "Briefing",
    "Column",
    "Env",
    "ImpossibleObservation",
    "Index",
    "InferenceWarning",
    "InputError",
    "Integer",
    "Lab",
    "Real",
    "Target",
    "Unsupported",
    "World",
    "check_env",
    "compare_policies",
    "eig",
    "make",
]

# Lightest first. Loading on use keeps JAX out of `boxlab --help` and of the workers.
_HOMES = (
    "errors",
    "core.spaces",
    "core.world",
    "core.env",
    "core.agent",
    "core.checks",
    "inference.precision",
    "lab.lab",
    "policies.study",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"boxlab.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'boxlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
