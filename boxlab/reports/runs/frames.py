"""A report's figures as tidy frames, and as CSV in which text stays text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from boxlab.data.cells import guarded
from boxlab.reports.comparison import HEADINGS
from boxlab.reports.runs.chapter import Chapter, Mean, spending
from boxlab.reports.runs.reading import Episode
from boxlab.runner.scores import IMPORTED, INFORMED, Row, unit_of
from boxlab.text import tidy

_KEYS = ("env", "setting", "agent")
_OF_AN_EPISODE = ("problem", "seed", "status", "reason", *HEADINGS, "metric", "model_informed")
_FURTHER = ("model", "lost_experiments", "unreadable_answers")
_SPENT = tuple(spending([]))
_NUMBERS = (*tuple(HEADINGS)[1:], *_SPENT, "mean", "stderr", "low", "high")


def episodes(chapters: Sequence[Chapter]) -> pd.DataFrame:
    rows = (
        [
            *_keys(chapter, row),
            *(getattr(episode, name) for name in (*_OF_AN_EPISODE, *_FURTHER)),
            " ".join(episode.warnings) or None,
            *spending([episode]).values(),
            str(episode.file),
        ]
        for chapter in chapters
        for row in chapter.section.rows
        for episode in row.episodes
    )
    frame = _frame(rows, *_OF_AN_EPISODE, *_FURTHER, "warnings", *_SPENT, "file")
    return frame.astype(dict.fromkeys(("solved", "model_informed"), "boolean"))


def summary(chapters: Sequence[Chapter]) -> pd.DataFrame:
    """A row with no score at all, such as one that only failed, still has a line."""
    rows = (
        [*_keys(chapter, row), len(row.finished), len(row.episodes) - len(row.finished), *scored]
        for chapter in chapters
        for row, measured in chapter.measured.items()
        for scored in [[s, _unit(row, s), *found] for s, found in measured.finals.items()]
        or [[None, None, 0, None, None, None, None]]
    )
    return _frame(rows, "finished", "failed", "score", "unit", *Mean._fields)


def curves(chapters: Sequence[Chapter]) -> pd.DataFrame:
    rows = (
        [*_keys(chapter, row), score, step, *found]
        for chapter in chapters
        for row, measured in chapter.measured.items()
        for score, curve in measured.curves.items()
        for step, found in zip(curve.steps, curve.estimates, strict=True)
    )
    return _frame(rows, "score", "experiments", *Mean._fields)


def pairs(chapters: Sequence[Chapter]) -> pd.DataFrame:
    rows = (
        [*_keys(c, p.first), _agent(p.second), p.score, p.unit, *p.estimate, *p.tally, p.p_value]
        for c in chapters
        for p in c.pairs
    )
    tally = "wins", "ties", "losses", "p_value"
    return _frame(rows, "versus", "score", "unit", *Mean._fields, *tally)


def breakdown(chapters: Sequence[Chapter]) -> pd.DataFrame:
    rows = (
        [
            *_keys(chapter, share.row),
            *share[1:-1],
            *(share.estimate or (share.graded, share.solved / share.graded, None, None, None)),
        ]
        for chapter in chapters
        for share in chapter.shares
    )
    return _frame(rows, "by", "value", "solved", "graded", *Mean._fields)


def as_csv(frame: pd.DataFrame) -> bytes:
    """With the mark by which Excel knows UTF-8."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "boolean"]):
        safe[name] = frame[name].map(_inert, na_action="ignore")
    text: str = safe.to_csv(index=False, lineterminator="\n")
    return text.encode("utf-8-sig", errors="replace")


def _inert(value: object) -> str:
    """A spreadsheet that expects semicolons starts a cell at each, and at each new line."""
    return re.sub(r';(?=[" ]*[-=+@])', ";'", guarded(tidy(str(value))))


def _frame(rows: Iterable[Sequence[Any]], *columns: str) -> pd.DataFrame:
    cells = [[_storable(cell) for cell in row] for row in rows]
    frame = pd.DataFrame(cells, columns=[*_KEYS, *columns])
    return frame.astype({name: float for name in _NUMBERS if name in columns and cells})


def _storable(cell: object) -> object:
    """JSON can hold half a surrogate pair, and Arrow's strings cannot."""
    is_odd = isinstance(cell, str) and not cell.isascii()
    return str(cell).encode(errors="replace").decode() if is_odd else cell


def _keys(chapter: Chapter, row: Row[Episode]) -> tuple[str, str, str]:
    return chapter.title, row.setting, _agent(row)


def _agent(row: Row[Episode]) -> str:
    """Without the mark of a model-informed agent, so that `agent == "oracle"` finds it."""
    name = row.episodes[0].agent
    return row.player.replace(name + INFORMED, name, 1).replace(name + IMPORTED, f"{name} imported")


def _unit(row: Row[Episode], score: str) -> str:
    return unit_of([episode for episode in row.finished if getattr(episode, score) is not None])
