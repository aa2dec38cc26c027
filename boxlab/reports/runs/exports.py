"""A report's files. None replaces a file that boxlab did not write, or breaks a study's seal."""

from functools import partial
from pathlib import Path

from boxlab.core.modelling import Progress, no_progress
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.plotting import as_file
from boxlab.reports.comparison import legend, scores_sheet
from boxlab.reports.folder import OutputFolder, written_names
from boxlab.reports.page import require_replaceable
from boxlab.reports.runs.chapter import costs
from boxlab.reports.runs.contents import FRAMES, Contents
from boxlab.reports.runs.names import distinct, slug
from boxlab.reports.runs.page import whole_page
from boxlab.reports.sheets import Sheet, as_latex
from boxlab.reports.studies import sheets
from boxlab.suites.studies.study import RESULTS, SEAL_FILE

PAGE = "report.html"

_FORMS = ("pdf", "svg", "png")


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
