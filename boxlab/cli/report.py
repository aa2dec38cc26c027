"""`boxlab report`: tables and a page, from the records of any family."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxlab.cli.options import AsJson, interrupted
from boxlab.cli.output import print_json, results
from boxlab.errors import InputError
from boxlab.progress import messages, showing_progress
from boxlab.text import tidy

if TYPE_CHECKING:
    from boxlab.reports.runs.report import Contents


def report(
    paths: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Folders of records, or single records.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A folder for the page, CSV, LaTeX and figures, or NAME.html for the page alone. "
            "By default, report.html in the first DIR.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare agents, in tables and on one self-contained page."""
    from boxlab.reports.runs.exports import default_page, save_all, save_page
    from boxlab.reports.runs.report import Contents

    with showing_progress(log_steps=False) as progress:
        contents = Contents([path.expanduser() for path in paths], progress)
    out = out.expanduser() if out else None
    # A closed pipe must not cost the files, nor a folder that cannot be written the tables.
    try:
        with showing_progress(log_steps=False) as progress:
            progress("Drawing")
            if out is None or out.suffix.lower() in (".html", ".htm"):
                page, more = save_page(contents, out or default_page(contents.paths[0])), ""
            else:
                page = save_all(contents, out, progress)
                more = ", with its tables and figures beside it"
    except InputError:
        _print(contents, as_json)
        raise
    except KeyboardInterrupt:
        _print(contents, as_json)
        raise interrupted(
            "Interrupted. The tables are whole, but the page is not written."
        ) from None
    _print(contents, as_json)
    (messages if as_json else results).print(f"\nThe report is {page}{more}", soft_wrap=True)


def _print(contents: "Contents", as_json: bool) -> None:
    from boxlab.files import plain

    if not as_json:
        contents.show(results)
        return
    skipped = [{"file": str(file), "reason": reason} for file, reason in contents.skipped]
    episodes = [episode.as_json() for episode in contents.episodes]
    print_json(plain({"episodes": episodes, "skipped": skipped}))
    for fault in contents.faults:
        messages.print(tidy(fault), soft_wrap=True)
