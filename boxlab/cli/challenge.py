"""`boxlab challenge`: list, grade and submit research challenges in CritPt's format."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxlab.cli.options import AsJson, interrupted
from boxlab.cli.output import print_json, results
from boxlab.errors import InputError
from boxlab.progress import messages, showing_progress
from boxlab.text import tidy

if TYPE_CHECKING:
    from boxlab.llm.keys import Key
    from boxlab.suites.challenges.problems import ChallengeSet
    from boxlab.suites.challenges.submission import Batch

challenge = typer.Typer(
    no_args_is_help=True, help="List, grade and submit research challenges in CritPt's format."
)

Answers = Annotated[
    Path,
    typer.Argument(
        metavar="ANSWERS",
        help="The folder of a run, CritPt's answer files, or PROBLEM_ID.py files.",
    ),
]
Challenges = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="Your copy of the challenges. A run's records hold theirs."),
]
Seconds = Annotated[float, typer.Option(min=0.1, max=30, metavar="S", help="For each answer.")]
Memory = Annotated[int, typer.Option(min=64, metavar="MB", help="For each answer.")]


@challenge.command("list")
def list_challenges(
    path: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A file or folder; else boxlab's own.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the problems in JSON, notebooks, Markdown or a Hugging Face table, and their hash."""
    from boxlab.suites.challenges.source import declared_shape

    found = _load(path)
    if not as_json:
        from boxlab.reports.challenges import show_challenges

        show_challenges(results, found)
        return
    rows = [
        {
            "problem_id": problem.problem_id,
            "challenge": problem.challenge,
            "problem_type": "main" if problem.index is None else "sub",
            "problem_index": problem.index,
            "tag": problem.tag,
            "setup": problem.setup,
            "question": problem.question,
            "code_template": problem.template,
            "returns": str(declared_shape(problem.template)),
            "has_truth": problem.reference is not None,
            "sha256": problem.digest(),
        }
        for problem in found.problems.values()
    ]
    print_json({"challenges": rows, "sha256": found.digest, "files": found.files})


@challenge.command()
def grade(
    answers: Answers,
    challenges: Challenges = None,
    seconds: Seconds = 30.0,
    memory: Memory = 2048,
    as_json: AsJson = False,
) -> None:
    """Run each answer in the sandbox, and compare it with the truth where there is one."""
    from boxlab.reports.challenges import show_grades
    from boxlab.suites.challenges.answers import mark, read_answers

    epochs, known = read_answers(answers), _load(challenges)
    with showing_progress(log_steps=False) as progress:
        options = {"seconds": seconds, "memory_mb": memory, "progress": progress}
        graded, summaries = mark(epochs, known, challenges is not None, **options)
    if as_json:
        grades = [{"run": e.run, "epoch": e.number, **asdict(grade)} for e, grade in graded]
        cut_short = {"interrupted": True} if summaries is None else {}
        print_json({"grades": grades, "summary": list(map(asdict, summaries or ()))} | cut_short)
    else:
        show_grades(results, graded, summaries or ())
    if summaries is None:
        raise interrupted(f"Interrupted with {len(graded):,} graded, so there is no accuracy.")


@challenge.command()
def submit(
    answers: Answers,
    challenges: Challenges = None,
    server_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where to send it. There is no default.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and write the files, and send nothing.")
    ] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the files.")] = Path("submissions"),
    run: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Part of the run's name, if there are several."),
    ] = None,
    epoch: Annotated[
        int | None, typer.Option(metavar="N", help="The seed or epoch, if there are several.")
    ] = None,
    api_key_env: Annotated[
        str, typer.Option(metavar="NAME", help="The variable that holds the key, also in .env.")
    ] = "CRITPT_API_KEY",
    with_faults: Annotated[
        bool, typer.Option("--with-faults", help="Go on even if some answers fail the checks.")
    ] = False,
    ignore_others: Annotated[
        bool, typer.Option("--ignore-others", help="Leave out answers that are not among the 70.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Send a batch that was sent before.")
    ] = False,
    streaming: Annotated[bool, typer.Option(help="Ask the server for its progress.")] = True,
    seconds: Seconds = 30.0,
    memory: Memory = 2048,
    as_json: AsJson = False,
) -> None:
    """Check one run's 70 answers, write the official files, and send them once."""
    from boxlab.reports.challenges import describe
    from boxlab.suites.challenges.answers import read_answers
    from boxlab.suites.challenges.submission import Batch, choose_epoch

    chosen = choose_epoch(read_answers(answers), run, epoch)
    batch = Batch.of(chosen, _load(challenges) if challenges else None, ignore_others)
    server = None if dry_run else _server(server_url, api_key_env)
    with showing_progress(log_steps=False) as progress:
        faults = batch.faults(seconds=seconds, memory_mb=memory, progress=progress)
    if faults and not with_faults:
        lines = "".join(f"\n  {describe(fault)}" for fault in faults)
        raise InputError(
            f"Nothing was sent, since {len(faults)} of the 70 answers fail the checks. "
            f"With --with-faults they go as they are.{lines}"
        )
    _note([*map(describe, faults), *batch.warnings(faults)])
    folder = batch.write(out)
    report = {"sent": False, "folder": str(folder), "faults": list(map(asdict, faults))}
    if server:
        report |= _send(batch, folder, *server, again, streaming, report["faults"])
    if as_json:
        print_json(report)
    else:
        results.print(_outcome(report), soft_wrap=True)


def _server(url: str | None, variable: str) -> "tuple[str, Key]":
    from boxlab.llm.keys import key_in
    from boxlab.llm.settings import VARIABLE
    from boxlab.suites.challenges.submission import check_address

    if url is None:
        raise InputError(
            "Say where to send it with --server-url, or add --dry-run. "
            "CritPt's server is https://artificialanalysis.ai/api/v2/critpt/evaluate"
        )
    if not VARIABLE.fullmatch(variable):
        raise InputError("--api-key-env is the name of a variable, such as MY_KEY, not the key.")
    if (key := key_in(variable)) is None:
        raise InputError(f"The server needs a key. Set {variable} in the environment or in .env.")
    return check_address(url), key


def _send(
    batch: "Batch", folder: Path, url: str, key: "Key", again: bool, streaming: bool, faults: Any
) -> dict[str, Any]:
    from boxlab.files import write_json
    from boxlab.suites.challenges.submission import DAILY_LIMIT, Ledger, ServerError, send

    ledger = Ledger(url, key.value)
    entry = ledger.claim(batch.digest(), again)
    try:
        with showing_progress() as progress:
            metrics = send(url, key, batch.body(), streaming, progress)
    except ServerError as error:
        ledger.settle(entry, error.state)
        used = f"{ledger.used()} of {DAILY_LIMIT} batches are used in the last 24 hours"
        raise InputError(f"{error}\nIt was not sent again. {used}.") from None
    except KeyboardInterrupt:
        raise interrupted(
            f"Interrupted. The server may have the batch, so it counts as sent. It is in {folder}"
        ) from None
    ledger.settle(entry, "scored")
    count = len(batch.problems)
    saved = {"total_submissions": count, "failed_to_load": [], "faults": faults, "metrics": metrics}
    saved["summary"] = {"model": batch.epoch.model, "accuracy": metrics["accuracy"]}
    name = f"aggregate_report-{entry['id'][:8]}" if again else "aggregate_report"
    try:
        write_json(folder / f"{name}.json", saved)
    except InputError as error:  # the score must still be shown
        _note([str(error)])
    return {"sent": True, "metrics": metrics, "batches_left": DAILY_LIMIT - ledger.used()}


def _outcome(report: dict[str, Any]) -> str:
    files = f"The files are in {report['folder']}"
    if not report["sent"]:
        return f"{70 - len(report['faults'])} of 70 answers pass. Nothing was sent.\n{files}"
    metrics = dict(report["metrics"])
    lines = [f"Accuracy: {metrics.pop('accuracy'):.1%}"]
    lines += [tidy(f"{name}: {value}")[:200] for name, value in metrics.items()]
    return "\n".join([*lines, f"Batches left in these 24 hours: {report['batches_left']}", files])


def _load(path: Path | None) -> "ChallengeSet":
    from boxlab.suites.challenges.loading import load_challenges

    found = load_challenges(path)
    _note(found.notes)
    return found


def _note(notes: Iterable[str]) -> None:
    for note in notes:
        messages.print(tidy(note), soft_wrap=True)
