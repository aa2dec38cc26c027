"""A report's files. None replaces a file that boxlab did not write, or breaks a study's seal."""

import base64
import hashlib
import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from markupsafe import Markup

from boxlab.core.modelling import Progress, no_progress
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.plotting import Gallery, as_file, as_picture
from boxlab.reports.comparison import HEADINGS, legend, remarks, scores_sheet
from boxlab.reports.folder import OutputFolder, written_names
from boxlab.reports.page import TEMPLATES, render, require_replaceable
from boxlab.reports.runs.chapter import Chapter, costs, spending
from boxlab.reports.runs.plots import distinct, slug
from boxlab.reports.runs.reading import Episode
from boxlab.reports.runs.report import FRAMES, Contents
from boxlab.reports.sheets import Sheet, as_latex
from boxlab.reports.studies import page_parts, sheets
from boxlab.suites.studies.study import RESULTS, SEAL_FILE

PAGE = "report.html"

_FORMS = ("pdf", "svg", "png")

MOST_PACKED = 40_000_000  # bytes of compressed records
MOST_FIGURES = 36  # the chapters take turns

_PARCEL = 1_000_000  # bytes that are unpacked together
_LARGEST_RECORD = 50_000_000
_TAG = b'<script type="text/plain" class="parcel">%b</script>\n'
_SCRIPTS = ("dom.js", "curves.js", "episode.js", "list.js")


def default_page(first: Path) -> Path:
    if not first.is_dir():
        return first.with_suffix(".html")
    return first / RESULTS / PAGE if (first / SEAL_FILE).exists() else first / PAGE


def save_page(contents: Contents, page: Path) -> Path:
    require_replaceable(page)
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {page.parent}: {error.strerror}.") from None
    write_whole(page, whole_page(contents))
    return page


def save_all(contents: Contents, folder: Path, progress: Progress = no_progress) -> Path:
    from boxlab.reports.runs.frames import as_csv

    require_replaceable(folder / PAGE)
    frames = {name: contents.frame(name) for name in FRAMES}
    makers = {f"{name}.csv": partial(as_csv, frame) for name, frame in frames.items() if len(frame)}
    makers |= {f"{name}.tex": partial(_latex, sheet) for name, sheet in _tables(contents).items()}
    figures = {f"{plot.name}.{form}": (plot, form) for plot in contents.plots for form in _FORMS}
    # An outdated table or figure of an earlier report must not stay beside the new ones.
    earlier = [name for name in written_names(folder) if _is_an_export(name)]
    out = OutputFolder(folder, {*makers, *figures, *earlier})
    files = {name: make() for name, make in makers.items()}
    for count, (name, (plot, form)) in enumerate(figures.items(), start=1):
        progress(f"Drawing {count} of {len(figures)}: {name}")
        files[name] = as_file(plot.figure, form)
    out.write({name: partial(Path.write_bytes, data=data) for name, data in files.items()})
    return save_page(contents, folder / PAGE)


def _tables(contents: Contents) -> dict[str, Sheet]:
    found = []
    for chapter in contents.chapters:
        note = " ".join(legend(chapter.section.episodes))
        own = {
            "scores": scores_sheet(chapter.section)._replace(note=note),
            "pairs": chapter.paired(),
        }
        own |= chapter.breakdowns()
        found += [(slug(chapter.title, kind), sheet) for kind, sheet in own.items()]
    for study in contents.studies:
        found += [
            (slug(study.results.title, s.title.split(" (")[0]), s) for s in sheets(study.found)
        ]
    found = [
        (name, sheet) for name, sheet in (*found, ("cost", costs(contents.chapters))) if sheet.rows
    ]
    return dict(zip(distinct(name for name, _ in found), (s for _, s in found), strict=True))


def _latex(sheet: Sheet) -> bytes:
    return as_latex(sheet).encode()


def _is_an_export(name: str) -> bool:
    stem, _, ending = name.rpartition(".")
    return stem == slug(stem) and (
        ending in (*_FORMS, "tex") or (ending == "csv" and stem in FRAMES)
    )


def whole_page(contents: Contents) -> bytes:
    rows = [(chapter.title, row) for chapter in contents.chapters for row in chapter.section.rows]
    listed = [(place, episode) for place, (_, row) in enumerate(rows) for episode in row.episodes]
    parcels, addresses = _packed(listed)
    index = {
        "rows": [[title, row.label] for title, row in rows],
        "episodes": [_entry(*pair, addresses.get(number)) for number, pair in enumerate(listed)],
    }
    script = "\n".join((TEMPLATES / name).read_text("utf-8") for name in _SCRIPTS)
    page = render(
        "runs",
        **_static(contents),
        tiles=_tiles(contents),
        costs=costs(contents.chapters),
        index=index,
        unpacked=len(listed) - len(addresses),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # As text in the template, these megabytes would be copied five times over.
    before, _, after = page.rpartition(b"<!-- parcels -->")
    return b"".join([before, *(_TAG % base64.b64encode(parcel) for parcel in parcels), after])


def notebook_html(contents: Contents) -> str:
    return render("notebook", **_static(contents)).decode()


def _static(contents: Contents) -> dict[str, Any]:
    plots = defaultdict(list)
    for plot in contents.plots:
        plots[plot.chapter].append(plot)
    in_turn = (plot for each in itertools.zip_longest(*plots.values()) for plot in each if plot)
    shown = set(itertools.islice(in_turn, MOST_FIGURES))

    def galleries(chapter: Chapter | None) -> dict[str, Any]:
        found = {
            plot.name: Gallery([as_picture(plot.figure, plot.caption)], plot.caption)
            for plot in plots[chapter]
            if plot in shown
        }
        return {"galleries": found, "undrawn": len(plots[chapter]) - len(found)}

    parts = [chapter.section for chapter in contents.chapters]
    folders = dict.fromkeys((p if p.is_dir() else p.parent).resolve().name for p in contents.paths)
    return {
        "title": ", ".join(list(folders)[:4]) + ", …" * (len(folders) > 4),
        "overview": galleries(None),
        "chapters": [(chapter, galleries(chapter)) for chapter in contents.chapters],
        "studies": [page_parts(*study) for study in contents.studies],
        "notes": [chapter.notes() for chapter in contents.chapters],
        "failures": remarks(parts, "failed"),
        "cautions": remarks(parts, "ok"),
        "faults": contents.faults,
        "left_out": contents.left_out(),
    }


def _tiles(contents: Contents) -> dict[str, str]:
    episodes, chapters = contents.episodes, contents.chapters
    counts = {
        "episode": len(episodes),
        "agent": len({row.player for chapter in chapters for row in chapter.section.rows}),
        "world": sum(not chapter.section.is_suite for chapter in chapters),
        "problem": len({(e.env, e.problem) for e in episodes if e.problem is not None}),
        "seed": len({episode.seed for episode in episodes}),
    }
    tiles = {name + "s" * (count > 1): f"{count:,}" for name, count in counts.items() if count}
    tiles["failed"] = f"{sum(episode.status != 'ok' for episode in episodes):,}"
    if (spent := spending(episodes))["calls"] and spent["paid"] is not None:
        tiles["paid"] = f"${spent['paid']:,.2f}"
    return tiles


def _entry(row: int, episode: Episode, address: list[int] | None) -> list[Any]:
    """In the order in which list.js reads it. A seed may be too long for a JavaScript number."""
    solved, *scores = (getattr(episode, score) for score in HEADINGS)
    outcome = {True: "solved", False: "unsolved", None: "ungraded"}[solved]
    outcome = "finished" if episode.problem is None else outcome
    return [
        row,
        episode.problem,
        str(episode.seed),
        outcome if episode.status == "ok" else "failed",
        [None if score is None else f"{score:z.4g}" for score in scores],
        episode.file.name,
        address,
    ]


def _packed(listed: Sequence[tuple[int, Episode]]) -> tuple[list[bytes], dict[int, list[int]]]:
    """The records as they are, compressed, and each one's parcel, start and end.

    If not all fit, each row's finished and failed episodes take turns.
    """
    taken: Counter[tuple[int, str]] = Counter()
    turns = []
    for number, (row, episode) in enumerate(listed):
        turns.append((taken[row, episode.status], number))
        taken[row, episode.status] += 1
    waiting = (number for _, number in sorted(turns) if listed[number][1].size <= _LARGEST_RECORD)
    parcels: list[bytes] = []
    addresses = {}
    while sum(map(len, parcels)) < MOST_PACKED and (first := next(waiting, None)) is not None:
        parcel = bytearray()
        for number in itertools.chain([first], waiting):
            if content := _content(listed[number][1]):
                addresses[number] = [len(parcels), len(parcel), len(parcel) + len(content)]
                parcel += content
            if len(parcel) >= _PARCEL:
                break
        parcels.append(zlib.compress(parcel, 2))
    return parcels, addresses


def _content(episode: Episode) -> bytes:
    try:
        with episode.file.open("rb") as file:
            return file.read(episode.size)
    except OSError:  # it has been moved since it was scored
        return b""
