"""All that a report says. pandas and Matplotlib are loaded only for what needs them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from boxlab.core.modelling import Progress, no_progress
from boxlab.reports.comparison import show_sections
from boxlab.reports.runs.chapter import Chapter
from boxlab.reports.runs.reading import read_episodes, review
from boxlab.reports.sheets import show_sheet
from boxlab.reports.studies import show_findings
from boxlab.runner.scores import sections
from boxlab.text import tidy

if TYPE_CHECKING:
    from pandas import DataFrame

    from boxlab.reports.runs.plots import Plot

FRAMES = ("episodes", "summary", "curves", "pairs", "breakdown")

_MOST_SKIPPED = 10  # that the terminal names


class Contents:
    def __init__(self, paths: Sequence[Path], progress: Progress = no_progress) -> None:
        self.paths = paths
        episodes, skipped = read_episodes(paths, progress)
        self.episodes, strays, self.studies, self.faults = review(episodes)
        self.skipped = skipped + strays
        self.chapters = list(map(Chapter, sections(self.episodes)))

    def frame(self, name: str) -> "DataFrame":
        from boxlab.reports.runs import frames

        return getattr(frames, name)(self.chapters)

    @cached_property
    def plots(self) -> "list[Plot]":
        from boxlab.reports.runs.plots import all_plots

        return all_plots(self.chapters)

    def left_out(self) -> list[str]:
        return [tidy(f"Left out {file}. {reason}") for file, reason in self.skipped]

    def show(self, console: Console) -> None:
        show_sections(console, [chapter.section for chapter in self.chapters])
        notes = set()
        for chapter in self.chapters:
            for sheet in (chapter.paired(), *chapter.breakdowns().values()):
                if sheet.rows:
                    console.print()
                    show_sheet(console, sheet._replace(note="") if sheet.note in notes else sheet)
                    notes.add(sheet.note)
        for study in self.studies:
            console.print()
            show_findings(console, study.found)
        lines = [*map(tidy, self.faults), *self.left_out()[:_MOST_SKIPPED]]
        if more := self.skipped[_MOST_SKIPPED:]:
            lines.append(f"Left out {len(more):,} more files, which --json names.")
        if lines:
            console.print("", *lines, sep="\n", soft_wrap=True)
