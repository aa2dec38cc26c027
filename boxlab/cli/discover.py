"""`boxlab discover`: models of a user's table."""

import atexit
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, SheetOption, decimal_mark
from boxlab.cli.output import print_json, results
from boxlab.errors import InputError
from boxlab.progress import messages, showing_progress
from boxlab.text import tidy

_INTERRUPTED = 130


@contextmanager
def stopping_quietly() -> Iterator[None]:
    """Ctrl-C ends a command with one line."""
    try:
        yield
    except KeyboardInterrupt:
        messages.print("boxlab: Interrupted.")
        raise typer.Exit(_INTERRUPTED) from None
    finally:  # one more would show a traceback while the workers are being ended
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _if_anyone_reads() -> Iterator[None]:
    """Ctrl-C also ends a `tee` or `jq` that reads the output, which must not cost the files."""
    with suppress(BrokenPipeError, SystemExit):  # the latter is Rich's answer to the former
        yield


@stopping_quietly()
def discover(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV or xlsx table.")],
    target: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="The column to model; repeatable.")
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Settings, such as rounds=5, operon.generations=100, "
            "or proposer=llm llms=ollama llms.model_name=NAME.",
        ),
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Held-out rows to score the models on.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write a report, the best model's script and its ArviZ data here."
        ),
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="AGENT",
            help="apprentice, operon or pysr; repeatable. "
            "By default the Apprentice, and the first of PySR and Operon that is ready.",
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            "--inputs",
            metavar="COLUMN",
            help="A column to predict from; repeatable. By default all that can serve.",
        ),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        typer.Option(
            "--kind",
            metavar="COLUMN=KIND",
            help="Overrule the guess: real, count, binary, category, ordinal, "
            "ordinal:LOWEST,...,HIGHEST, date, date:dmy or date:mdy; repeatable.",
        ),
    ] = None,
    categories: Annotated[
        list[str] | None,
        typer.Option("--category", metavar="COLUMN", help="Short for --kind COLUMN=category."),
    ] = None,
    description: Annotated[
        str,
        typer.Option(
            metavar="TEXT", help="What the data are, for a language model and the report."
        ),
    ] = "",
    sheet: SheetOption = None,
    decimal: DecimalOption = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--group",
            metavar="COLUMN",
            help="Labels of a sample of units, such as subjects or batches; repeatable.",
        ),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Numbers or dates along which new rows come later."),
    ] = None,
    offset: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="An exposure, to which the target is in proportion. Not its logarithm.",
        ),
    ] = None,
    event: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN[=LABEL]",
            help="Says where the target is the time of an event. Elsewhere it is censored.",
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(metavar="N", help="Search for about this long, and give the best so far."),
    ] = None,
    dynamics: Annotated[
        bool,
        typer.Option(
            "--dynamics",
            help="Find differential equations in --time, with a --target for each state "
            "and a --group for separate runs.",
        ),
    ] = False,
    hidden: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A state that was not measured; repeatable."),
    ] = None,
    starts: Annotated[
        list[str] | None,
        typer.Option(
            "--start",
            metavar="STATE=VALUE",
            help="A state's exact start, as a number or a column; repeatable.",
        ),
    ] = None,
    pulses: Annotated[
        list[str] | None,
        typer.Option(
            "--pulse", metavar="COLUMN", help="An input of amounts given at an instant; repeatable."
        ),
    ] = None,
) -> None:
    """Find PyMC programs and a formula that model a table, or differential equations."""
    from boxlab.adapters.discover import make_job
    from boxlab.data.columns import split_kind
    from boxlab.data.roles import Roles
    from boxlab.discovery import display

    job = make_job(
        file,
        target,
        Roles(groups or [], time, offset, event),
        dynamics=dynamics,
        hidden=hidden or [],
        starts=dict(map(_start, starts or [])),
        pulses=pulses or [],
        settings=settings or [],
        test=test,
        out=out,
        agents=agents or [],
        inputs=inputs or [],
        kinds=dict.fromkeys(categories or [], "category") | dict(map(split_kind, kinds or [])),
        description=description,
        seed=seed,
        seconds=seconds,
        sheet=sheet,
        decimal=decimal_mark(decimal),
    )
    if job.baseline_note:
        messages.print(job.baseline_note, soft_wrap=True)
    # Before the fit, so that a column taken the wrong way costs no waiting.
    for line in [job.describe(), *job.notes]:
        (messages if as_json else results).print(line)
    try:
        with showing_progress() as progress:
            found = job.run(_if_anyone_reads()(progress))
    finally:
        for line in job.calls.remarks():
            messages.print(tidy(line), soft_wrap=True)

    with _if_anyone_reads():
        if as_json:
            print_json(job.as_json(found))
        else:
            display.show(results, found, job.test_rows)
    if job.folder is not None:
        with showing_progress() as progress:
            written = job.write(found, _if_anyone_reads()(progress))
        display.show_files(messages if as_json else results, job.folder.path, written)
    if job.interrupted:
        raise typer.Exit(_INTERRUPTED)


def _start(text: str) -> tuple[str, str]:
    state, _, value = map(str.strip, text.partition("="))
    if not (state and value):
        raise InputError(f"Cannot read --start {text!r} as STATE=VALUE, such as drug=0.")
    return state, value
