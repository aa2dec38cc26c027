"""How a piece of sandboxed code ended."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from boxlab.process.worker import WorkerError

Verdict: TypeAlias = Literal[
    "ok", "error", "timeout", "memory", "output", "disk", "processes", "crash", "protocol"
]


@dataclass(frozen=True)
class Outcome:
    """`detail` gives the cause of any verdict but ok. `result` is plain data, and untrusted."""

    verdict: Verdict
    detail: str = ""
    result: Any = None
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    confined: bool = False

    @property
    def ok(self) -> bool:
        return self.verdict == "ok"


class SandboxError(WorkerError):
    """A call whose verdict was not ok. The sandbox can be called again."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.verdict = outcome.verdict

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.outcome)
