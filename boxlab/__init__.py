"""Probabilistic scientific discovery: worlds, information gain and model-building agents."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from boxlab.cache import move_library_caches

# In a checkout this folder shadows an installed copy, which holds boxlab.envs and the rest.
__path__ = extend_path(__path__, __name__)

move_library_caches()

if TYPE_CHECKING:
    from boxlab.core.agent import FINISHED, Agent, Briefing, Designer
    from boxlab.core.checks import check_env
    from boxlab.core.criticism import Critic, Criticism, CriticismWarning, Finding
    from boxlab.core.data import Column
    from boxlab.core.env import Env, eig, make
    from boxlab.core.proposals import Proposal, Proposer
    from boxlab.core.spaces import Box, Index, Integer, Real
    from boxlab.core.world import Target, World
    from boxlab.criticism.api import criticize
    from boxlab.errors import BoxlabError, ImpossibleObservation, InputError, Unsupported
    from boxlab.expressions import equivalent
    from boxlab.inference.precision import InferenceWarning
    from boxlab.lab.lab import Lab
    from boxlab.llm.client import LanguageModel
    from boxlab.policies.study import compare_policies
    from boxlab.reports.runs.report import Report, report
    from boxlab.sweeps.api import run
    from boxlab.tables.api import discover

__all__ = [
    "FINISHED",
    "Agent",
    "Box",
    "BoxlabError",
    "Briefing",
    "Column",
    "Critic",
    "Criticism",
    "CriticismWarning",
    "Designer",
    "Env",
    "Finding",
    "ImpossibleObservation",
    "Index",
    "InferenceWarning",
    "InputError",
    "Integer",
    "Lab",
    "LanguageModel",
    "Proposal",
    "Proposer",
    "Real",
    "Report",
    "Target",
    "Unsupported",
    "World",
    "check_env",
    "compare_policies",
    "criticize",
    "discover",
    "eig",
    "equivalent",
    "make",
    "report",
    "run",
]

# Loading on use keeps JAX out of `boxlab --help` and of the workers.
_HOMES = {
    "core.agent": ("FINISHED", "Agent", "Briefing", "Designer"),
    "core.checks": ("check_env",),
    "core.criticism": ("Critic", "Criticism", "CriticismWarning", "Finding"),
    "core.data": ("Column",),
    "core.env": ("Env", "eig", "make"),
    "core.proposals": ("Proposal", "Proposer"),
    "core.spaces": ("Box", "Index", "Integer", "Real"),
    "core.world": ("Target", "World"),
    "criticism.api": ("criticize",),
    "errors": ("BoxlabError", "ImpossibleObservation", "InputError", "Unsupported"),
    "expressions": ("equivalent",),
    "inference.precision": ("InferenceWarning",),
    "lab.lab": ("Lab",),
    "llm.client": ("LanguageModel",),
    "policies.study": ("compare_policies",),
    "reports.runs.report": ("Report", "report"),
    "sweeps.api": ("run",),
    "tables.api": ("discover",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"boxlab.{home}"), name)
    raise AttributeError(f"module 'boxlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
