"""Probabilistic scientific discovery: worlds, information gain and model-building agents."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from boxlab.cache import move_library_caches

# In a checkout this folder shadows an installed copy, which holds boxlab.envs and the rest.
__path__ = extend_path(__path__, __name__)

move_library_caches()

if TYPE_CHECKING:
    from boxlab.adapters.criticize import criticize
    from boxlab.adapters.discover import discover
    from boxlab.adapters.run import run
    from boxlab.core.agent import FINISHED, Agent, Briefing, Designer
    from boxlab.core.criticism import Critic, Criticism, CriticismWarning, Finding
    from boxlab.core.data import Column
    from boxlab.core.modelling import Proposal, Proposer
    from boxlab.design.env import Env, eig, make
    from boxlab.design.lab import Lab
    from boxlab.errors import (
        BoxlabError,
        ImpossibleObservation,
        InferenceWarning,
        InputError,
        Unsupported,
    )
    from boxlab.formulas import equivalent
    from boxlab.llm.client import LanguageModel
    from boxlab.model.censoring import Censored
    from boxlab.model.ode import solve_ode
    from boxlab.model.source import Model
    from boxlab.model.spaces import Box, Controls, Index, Integer, Real
    from boxlab.model.world import Target, World
    from boxlab.reports.plans.study import plan_study
    from boxlab.reports.runs.report import Report, report
    from boxlab.runner.checks import check_env
    from boxlab.runner.policies import compare_policies

__all__ = [
    "FINISHED",
    "Agent",
    "Box",
    "BoxlabError",
    "Briefing",
    "Censored",
    "Column",
    "Controls",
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
    "Model",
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
    "plan_study",
    "report",
    "run",
    "solve_ode",
]

# Loading on use keeps JAX out of `boxlab --help` and of the workers.
_HOMES = {
    "core.agent": ("FINISHED", "Agent", "Briefing", "Designer"),
    "runner.checks": ("check_env",),
    "core.criticism": ("Critic", "Criticism", "CriticismWarning", "Finding"),
    "core.data": ("Column",),
    "design.env": ("Env", "eig", "make"),
    "core.modelling": ("Proposal", "Proposer"),
    "model.censoring": ("Censored",),
    "model.ode": ("solve_ode",),
    "model.source": ("Model",),
    "model.spaces": ("Box", "Controls", "Index", "Integer", "Real"),
    "model.world": ("Target", "World"),
    "adapters.criticize": ("criticize",),
    "errors": (
        "BoxlabError",
        "ImpossibleObservation",
        "InferenceWarning",
        "InputError",
        "Unsupported",
    ),
    "formulas": ("equivalent",),
    "design.lab": ("Lab",),
    "llm.client": ("LanguageModel",),
    "runner.policies": ("compare_policies",),
    "reports.plans.study": ("plan_study",),
    "reports.runs.report": ("Report", "report"),
    "adapters.run": ("run",),
    "adapters.discover": ("discover",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"boxlab.{home}"), name)
    raise AttributeError(f"module 'boxlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
