"""Confinement for code that a model or a data set supplies."""

from boxlab.sandbox.availability import require_confinement, why_unconfined
from boxlab.sandbox.limits import Limits
from boxlab.sandbox.outcome import Outcome, SandboxError, Verdict
from boxlab.sandbox.runner import Sandbox, run_code

__all__ = [
    "Limits",
    "Outcome",
    "Sandbox",
    "SandboxError",
    "Verdict",
    "require_confinement",
    "run_code",
    "why_unconfined",
]
