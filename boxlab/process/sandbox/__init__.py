"""Confinement for code that a model or a data set supplies."""

from boxlab.process.sandbox.availability import require_confinement, why_unconfined
from boxlab.process.sandbox.outcome import Limits, Outcome, SandboxError, Verdict
from boxlab.process.sandbox.runner import Sandbox, run_code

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
