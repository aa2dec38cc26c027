"""Research challenges in CritPt's format, from the user's copy or from boxlab's own."""

from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from boxlab.core.agent import Workload
from boxlab.core.task import Suite
from boxlab.errors import InputError, unknown_name
from boxlab.process.sandbox import Limits
from boxlab.suites.challenges.asking import Checkpoints, Formatting, Sitting
from boxlab.suites.challenges.loading import challenges_path, load_challenges
from boxlab.suites.challenges.problems import Problem, joint_digest
from boxlab.suites.challenges.tools import code_tool, own_tool, tool_file, tool_version
from boxlab.suites.problem_files import Names

# Guesses, for the forecast of a run's cost.
_TOOL_USES = 4  # for one problem
_PAID_TOKENS = 8000  # of a reply, with its reasoning
_KEPT_TOKENS = 1500  # of a reply and the tool's result, which later calls carry


class CritPt(Suite):
    """Research challenges, each answered by completing a Python function."""

    stand_ins: ClassVar[Mapping[str, str]] = {"llm": "challenge_solver"}

    path: str | None = Field(None, coerce_numbers_to_str=True)  # None: boxlab's own challenges
    ids: Names = Field(default_factory=list)  # names, numbers or patterns; none means all
    main: bool = True  # whether to run the main problems, which never see a checkpoint
    checkpoints: Checkpoints = "skip"  # `skip`, `own`, `corrected` or `given`
    formatting: Formatting = "two_calls"  # solve, then fill the template; `one_call` shows both
    code: bool = True  # whether the model may run scripts
    code_seconds: float = Field(1800, gt=0, le=1e6)  # for one script
    code_memory_mb: int = Field(8192, ge=64, le=10**7)  # for one script
    code_runs: int = Field(30, ge=1)  # scripts for each problem of the episode
    tools: Names = Field(default_factory=list)  # your own, as `module.function`

    @cached_property
    def _sittings(self) -> dict[str, tuple[Problem, ...]]:
        problems = self._chosen(list(load_challenges(self.path).problems.values()))
        sittings = defaultdict(list)
        for problem in problems:
            if problem.index is None and self.main:
                sittings[problem.problem_id].append(problem)
            elif problem.index is not None and self.checkpoints != "skip":
                if not problem.question:
                    raise InputError(
                        f"{self.path} has lost the question of {problem.problem_id}. Give the "
                        f"notebook {problem.challenge}.ipynb, or put it beside the JSON file."
                    )
                sittings[f"{problem.challenge}_checkpoints"].append(problem)
        if not sittings:
            raise InputError("Nothing is left to run. Check envs.main and envs.checkpoints.")
        return {name: tuple(found) for name, found in sittings.items()}

    def _chosen(self, problems: list[Problem]) -> list[Problem]:
        def matches(problem: Problem, pattern: str) -> bool:
            if pattern.isdigit():
                return problem.challenge.rpartition("_")[2] == pattern
            return fnmatchcase(problem.challenge, pattern) or pattern == f"{problem.challenge}_main"

        for pattern in self.ids:
            if not any(matches(problem, pattern) for problem in problems):
                raise unknown_name("challenge", pattern, {p.challenge for p in problems})
        return [p for p in problems if not self.ids or any(matches(p, i) for i in self.ids)]

    def problems(self) -> Mapping[str, str]:
        return {name: joint_digest(problems) for name, problems in self._sittings.items()}

    def make(self, problem: str, seed: int) -> Sitting:
        problems, tools = self._sittings[problem], list(map(own_tool, self.tools))
        if len({tool.name for tool in tools}) < len(tools):
            raise InputError("Two of envs.tools have the same name.")
        if self.code:
            limits = Limits(seconds=self.code_seconds, memory_mb=self.code_memory_mb)
            tools.insert(0, code_tool(limits, self.code_runs * len(problems)))
        flags = {
            "use_golden_for_prev_steps": self.checkpoints == "given",
            "parsing": self.formatting == "one_call",
            "multiturn_with_answer": self.checkpoints == "corrected",
            "use_python": self.code,
            "use_web_search": bool(self.tools),
        }
        set_hash = load_challenges(self.path).digest
        return Sitting(
            problems, seed, self.formatting, self.checkpoints, tuple(tools), flags, set_hash
        )

    def deciding(self) -> dict[str, Any]:
        unused = set() if self.code else {"code_seconds", "code_memory_mb", "code_runs"}
        values = self.model_dump(mode="json", exclude={"path", "ids", "main", *unused})
        return values | {"tools": {name: tool_version(name) for name in self.tools}}

    def inputs(self) -> list[Path]:
        return [challenges_path(self.path), *filter(None, map(tool_file, self.tools))]

    def briefing_length(self, problem: str) -> int:
        problems = self._sittings[problem]
        own = sum(len(p.question) + len(p.template) for p in problems)
        return 1500 + len(problems[0].setup) + own

    def workload(self, problem: str) -> Workload:
        calls = 1 + (self.formatting == "two_calls") + _TOOL_USES * bool(self.code or self.tools)
        in_all = calls * len(self._sittings[problem])
        earlier = (calls if self.checkpoints == "given" else in_all) - 1
        return Workload(
            per_question=in_all,
            reply_tokens=_PAID_TOKENS,
            history_tokens=_KEPT_TOKENS * earlier // 2,
        )
