"""`boxlab.report`: records of any family, as frames, figures, a page and a paper's files."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from boxlab.core.modelling import Progress, no_progress
from boxlab.errors import InputError
from boxlab.reports.comparison import show_sections
from boxlab.reports.runs.chapter import Chapter
from boxlab.reports.runs.reading import read_episodes, review
from boxlab.reports.sheets import show_sheet
from boxlab.reports.studies import show_findings
from boxlab.runner.scores import sections
from boxlab.text import printed, tidy

if TYPE_CHECKING:
    from matplotlib.figure import Figure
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


def report(*paths: str | PathLike[str]) -> "Report":
    """Read records, or the folders that hold them at any depth. It writes nothing."""
    if not paths or not all(isinstance(path, str | PathLike) for path in paths):
        raise InputError('Name folders or records, as in boxlab.report("runs/a", "runs/b").')
    return Report(Contents([Path(path).expanduser() for path in paths]))


class Report:
    """What `boxlab.report` returns. It prints as tables, and a notebook shows its figures too.

    In every frame `env`, `setting` and `agent` name a group of like episodes. `low` and `high`
    are the ends of a 95% interval, and `n` counts the seeds or problems behind it.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @cached_property
    def episodes(self) -> "DataFrame":
        """A row for each episode, failed ones too, with its scores and cost."""
        return self._contents.frame("episodes")

    @cached_property
    def summary(self) -> "DataFrame":
        """A row for each group and score."""
        return self._contents.frame("summary")

    @cached_property
    def curves(self) -> "DataFrame":
        """A row for each group, score and number of experiments. EIG and regret are cumulative."""
        return self._contents.frame("curves")

    @cached_property
    def pairs(self) -> "DataFrame":
        """`agent` minus `versus`, in the worlds that both met."""
        return self._contents.frame("pairs")

    @cached_property
    def breakdown(self) -> "DataFrame":
        """A suite's success by problem and, for laws, by level, topic and number of variables."""
        return self._contents.frame("breakdown")

    @cached_property
    def figures(self) -> "dict[str, Figure]":
        """By the names of their files. `save` keeps any change made to them."""
        return {plot.name: plot.figure for plot in self._contents.plots}

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write the page, CSV, LaTeX and the figures as PDF, SVG and PNG. Returns the page."""
        from boxlab.reports.runs.exports import save_all

        return save_all(self._contents, Path(folder).expanduser())

    def __repr__(self) -> str:
        return printed(self._contents.show).strip()

    def _repr_html_(self) -> str:
        from boxlab.reports.runs.exports import notebook_html

        return notebook_html(self._contents)
