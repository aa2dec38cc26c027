"""A collection of problems, which a run expands into one episode for each."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from boxlab.core.agent import Workload
from boxlab.core.settings import Settings


class Suite(Settings):
    """Registered like a world. Its fields are config keys directly under `envs`."""

    # The agents that play in place of general ones, such as "llm", and take their config keys.
    stand_ins: ClassVar[Mapping[str, str]] = {}
    pins_models: ClassVar[bool] = False  # whether `pinned_id` is `model_name` unless it is set

    @abstractmethod
    def problems(self) -> Mapping[str, str]:
        """The chosen problems' ids, each with a hash of its content. Raises for a bad file.

        It is called once for each config, so reading a file should be cached.
        """

    @abstractmethod
    def make(self, problem: str, seed: int) -> Any:
        """What the goal's constructor takes first."""

    def deciding(self) -> dict[str, Any]:
        """The fields that change an episode: not where its problem is kept or how it was picked."""
        return self.model_dump(mode="json")

    def inputs(self) -> list[Path]:
        """The files and folders that a study's seal covers, besides those that the config names."""
        return []

    def judging(self, problem: str) -> tuple[int, int]:
        """Each judge's calls in an episode, and the mean tokens of their prompts."""
        return 0, 0

    def briefing_length(self, problem: str) -> int:
        """In characters, roughly, for the estimate of a run's cost."""
        return 2000

    def workload(self, problem: str) -> Workload | None:
        """In place of the agent's own, where the problem decides how many calls it takes."""
        return None
