"""`boxlab import`: BoxingGym's result files, scored again."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from boxlab.cli.options import AsJson, interrupted
from boxlab.cli.output import print_json, results
from boxlab.errors import InputError
from boxlab.progress import messages, showing_progress
from boxlab.text import tidy


def import_results(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A BoxingGym result file, or a folder of them.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the records. The same command resumes.")
    ] = Path("runs"),
    regret: Annotated[
        bool, typer.Option(help="Search for the best designs, which is most of the time.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Score BoxingGym's results again, as boxlab's records."""
    from boxlab.reports.comparison import show_comparison
    from boxlab.suites.importing.rescoring import Imported, Skipped, find_runs, import_runs

    files = find_runs(path)
    imported: list[Imported] = []
    skipped: list[Skipped] = []
    is_interrupted = False
    try:
        with showing_progress(log_steps=False) as progress:
            for result in import_runs(files, out, regret, progress):
                if isinstance(result, Imported):
                    imported.append(result)
                    status = "already on record" if result.is_reused else "ok"
                elif result.file == path:
                    raise InputError(tidy(f"Cannot import {path}. {result.reason}"))
                else:
                    skipped.append(result)
                    status = f"skipped. {result.reason}"
                count = (
                    f"[{files.index(result.file) + 1}/{len(files)}] "
                    if result.file in files
                    else ""
                )
                messages.print(tidy(f"{count}{result.file}: {status}"), soft_wrap=True)
    except KeyboardInterrupt:
        is_interrupted = True
    if not (imported or is_interrupted):
        raise InputError(f"No file in {path} could be imported.")
    if as_json:
        episodes = [asdict(run.scores) | {"file": str(run.file)} for run in imported]
        cut_short = {"interrupted": True} if is_interrupted else {}
        left_out = [{"file": str(skip.file), "reason": skip.reason} for skip in skipped]
        print_json({"episodes": episodes, "skipped": left_out} | cut_short)
    else:
        show_comparison(results, [run.scores for run in imported])
        for skip in skipped:
            results.print(tidy(f"Skipped {skip.file}. {skip.reason}"), soft_wrap=True)
        results.print(f"The records are in {out}", soft_wrap=True)
    if is_interrupted:
        done = f"{len(imported):,} of {len(files):,} files"
        raise interrupted(f"Interrupted after {done}. The same command resumes.")
    if not all(skip.is_copy for skip in skipped):
        raise typer.Exit(1)
