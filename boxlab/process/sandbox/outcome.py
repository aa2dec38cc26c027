"""What sandboxed code may use, and how it ended."""

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from boxlab.errors import InputError
from boxlab.process.worker import WorkerError

Verdict: TypeAlias = Literal[
    "ok", "error", "timeout", "memory", "output", "disk", "processes", "crash", "protocol"
]

_LARGEST = 10**12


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


@dataclass(frozen=True)
class Limits:
    """Time, output and reply are for one call. The rest are for the whole process tree."""

    seconds: float = 60.0
    memory_mb: int = 4096
    scratch_mb: int = 512
    processes: int = 32
    output_bytes: int = 1_000_000
    reply_bytes: int = 64_000_000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if not is_number or not 0 < value <= _LARGEST:
                raise InputError(
                    f"The limit {field.name} must be above 0 and at most 1e12, not {value!r}."
                )

    def passed(self, verdict: str) -> str:
        """The sentence for code that passed the limit behind `verdict`."""
        return {
            "memory": f"It needed more than {self.memory_mb:,} MB of memory.",
            "disk": f"It wrote more than {self.scratch_mb:,} MB, or too many files or folders.",
            "processes": f"It started more than {self.processes:,} processes, or too many threads.",
            "output": f"It printed more than {self.output_bytes:,} bytes.",
        }[verdict]
