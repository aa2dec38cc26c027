"""`boxlab study`: seal, run, audit and report."""

import contextlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxlab.cli.options import AsJson
from boxlab.cli.output import print_json, results
from boxlab.errors import InputError
from boxlab.progress import messages, showing_progress
from boxlab.text import tidy

if TYPE_CHECKING:
    from boxlab.suites.studies.results import Results

study = typer.Typer(no_args_is_help=True, help="Pre-register a study, run it, audit it and report.")

Folder = Annotated[Path, typer.Argument(metavar="PATH", help="The study's folder.")]
Records = Annotated[Path, typer.Argument(metavar="PATH", help="A study, or a folder of records.")]
Page = Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write the HTML page.")]


def _say(text: str) -> None:
    results.print(tidy(text), soft_wrap=True)


@study.command()
def new(path: Folder) -> None:
    """Start a study from an example."""
    from importlib.resources import files

    example = files("boxlab.suites.studies") / "templates" / "study.yaml"
    try:
        path.mkdir(parents=True, exist_ok=True)
        with (path / "study.yaml").open("xb") as file:
            file.write(example.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path / 'study.yaml'}: {error.strerror}.") from None
    _say(f"Edit {path / 'study.yaml'}, and then give `boxlab study seal {path}`.")


@study.command()
def seal(
    path: Folder,
    tag: Annotated[bool, typer.Option("--tag", help="Commit the study, and tag it.")] = False,
    amend: Annotated[
        str | None, typer.Option(metavar="REASON", help="Seal changes, as a declared deviation.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Hash the predictions, configs, prompts, criteria and data, before anything is run."""
    from boxlab.suites.studies.seal import tag_prefix, tag_seal
    from boxlab.suites.studies.study import load_study

    loaded = load_study(path)
    if tag:
        tag_prefix(loaded.folder)  # fails before anything is written
    from boxlab.runner.assembly import forecast
    from boxlab.suites.studies.sealing import inside, seal_study

    with showing_progress(log_steps=False), inside(loaded), contextlib.redirect_stdout(sys.stderr):
        made, plans = seal_study(loaded, amend)
        ahead = forecast(plans)
    name = tag_seal(loaded.folder, made) if tag else None
    if as_json:
        counts = {"files": len(made.files), "trials": len(made.trials)}
        print_json({"digest": made.digest, "tag": name, **counts, "forecast": asdict(ahead)})
        return
    _say(f"Sealed {len(made.files)} files and {len(made.trials)} trials. SHA-256 {made.digest}")
    if ahead.calls:
        unpriced = ", ".join(ahead.unpriced)
        cost = f"no prices are set for {unpriced}" if unpriced else f"about ${ahead.dollars:,.2f}"
        _say(f"Running it takes about {ahead.calls:,} calls ({cost}).")
    if name:
        _say(f"Committed and tagged {name}. Push the tag to make its date public.")


@study.command()
def run(
    path: Folder,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE...", help="Only what decides no result: llms.max_cost=5."
        ),
    ] = None,
    parallel: Annotated[
        int, typer.Option(min=1, max=512, metavar="N", help="Trials that wait for a model at once.")
    ] = 32,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, whatever it may cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a sealed study, unless its inputs have changed. The same command resumes."""
    from boxlab.suites.studies.study import load_study

    loaded = load_study(path)
    from boxlab.cli.run import play
    from boxlab.suites.studies.sealing import inside, sealed_configs

    with inside(loaded), contextlib.redirect_stdout(sys.stderr):
        episodes = play(sealed_configs(loaded, overrides or ()), loaded.results, parallel, yes)
    failed = [episode for episode in episodes if episode.status != "ok"]
    reasons = list(dict.fromkeys(str(episode.reason) for episode in failed))
    if as_json:
        print_json({"trials": len(episodes), "failed": len(failed), "reasons": reasons})
    else:
        for reason in reasons:
            _say(f"Failed: {reason}")
        done = len(episodes) - len(failed)
        _say(f"{done} of {len(episodes)} trials finished. Next, `boxlab study report {path}`.")
    if failed:
        raise typer.Exit(1)


@study.command()
def verify(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Studies, or folders to search for them."),
    ],
    as_json: AsJson = False,
) -> None:
    """Check seals, PhysLit's too. Exits 1 if anything was changed, added or left unsealed."""
    from boxlab.suites.studies import seal as seals

    checks = {check.path: check for path in paths for check in seals.verify(path)}.values()
    intact = sum(not check.faults for check in checks)
    if as_json:
        print_json({"ok": intact == len(checks), "seals": list(map(asdict, checks))})
    else:
        for check in checks:
            for line in [f"FAILED: {fault}" for fault in check.faults] or [f"ok: {check.path}"]:
                _say(line)
            for note in check.notes:
                _say(f"note: {note}")
        _say(f"{intact} of {len(checks)} seals hold.")
    if intact < len(checks):
        raise typer.Exit(1)


@study.command()
def audit(
    path: Records,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who decides.")] = None,
    model: Annotated[bool, typer.Option("--model", help="The one who decides is a model.")] = False,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a worksheet, as CSV or xlsx.")
    ] = None,
    worksheet: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Read a worksheet back.")
    ] = None,
    again: Annotated[bool, typer.Option("--all", help="Include the decided cases.")] = False,
) -> None:
    """Decide the cases on which the judges disagree, or gave no usable verdict."""
    from boxlab.suites.studies import audit as auditing
    from boxlab.suites.studies.results import keep_decision, load_results
    from boxlab.suites.studies.study import require_outside_seals

    if export and worksheet:
        raise InputError("Give --export or --import, not both.")
    found, auditor = load_results(path), auditing.Auditor(tidy(by or "") or None, model)
    cases = [(trial, cell) for trial, cell in found.cases() if again or found.is_open(cell)]
    if worksheet:
        decisions = auditing.read_worksheet(found, worksheet, auditor)
        for case, decision in decisions.items():
            keep_decision(found.folder, case, decision)
            _say(f"{case}: {decision.verdict}, by {decision.author}")
        _say(f"Kept {len(decisions)} new decision(s).")
    elif export and cases:
        require_outside_seals(export)
        auditing.write_worksheet(cases, export)
        _say(f"Fill in verdict, why and decided_by in {export}, and read it back with --import.")
    elif cases:
        try:
            while not auditor.name:
                auditor = auditing.Auditor(tidy(input("Your name: ")), model)
            auditing.audit_at_terminal(found, cases, auditor, results, input)
        except (EOFError, KeyboardInterrupt) as ending:
            messages.print("\nStopped. Every verdict so far is kept, and the same command resumes.")
            raise typer.Exit(1 if isinstance(ending, EOFError) else 130) from None
    found = load_results(path)
    still_open = [found.is_open(cell) for _, cell in found.cases()]
    _say(f"{sum(still_open)} of {len(still_open)} cases are open.")
    if any(c.decision and c.decision.is_model and found.is_open(c) for _, c in found.cases()):
        _say("A model's decision closes a case only in a study with `model_auditors: true`.")


@study.command()
def report(path: Records, out: Page = None, as_json: AsJson = False) -> None:
    """Resolve the predictions, and write the page. Exits 1 while the audit gate withholds it."""
    from boxlab.suites.studies.results import load_results

    found = load_results(path)
    _present(found, out or found.folder / "report.html", as_json)


@study.command()
def replay(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="PhysLit's folder, a study, or its records.")
    ],
    out: Page = None,
    as_json: AsJson = False,
) -> None:
    """Recompute a study's figures offline, PhysLit v0.1's too. It writes nothing unless asked."""
    from boxlab.suites.studies.physlit import is_physlit, load_physlit
    from boxlab.suites.studies.results import load_results

    _present(load_physlit(path) if is_physlit(path) else load_results(path), out, as_json)


def _present(loaded: "Results", page: Path | None, as_json: bool) -> None:
    from boxlab.files import write_whole
    from boxlab.reports.page import require_replaceable
    from boxlab.reports.studies import report_page, show_findings
    from boxlab.suites.studies.findings import findings

    if page and page.suffix.lower() not in (".html", ".htm"):  # never over an audit or a record
        raise InputError(f"--out names an HTML page, such as report.html, and not {page}.")
    found = findings(loaded)
    # The page is replaced even while the gate is shut, so that no outdated one stays behind.
    if page and (page.exists() or not found["withheld"]):
        require_replaceable(page)
        with contextlib.suppress(OSError):  # writing will say why
            page.parent.mkdir(exist_ok=True)
        write_whole(page, report_page(loaded, found))
    if as_json:
        print_json(found)
    else:
        show_findings(results, found)
    if found["withheld"]:
        raise typer.Exit(1)
    if page:
        messages.print(f"\nThe report is {page}", soft_wrap=True)
