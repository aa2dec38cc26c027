"""`boxlab discover`: models of a user's table."""

from pathlib import Path
from typing import Annotated

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, SheetOption, decimal_mark
from boxlab.cli.output import messages, print_json, results, showing_progress
from boxlab.text import tidy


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
            "or ordinal:LOWEST,...,HIGHEST; repeatable.",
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
) -> None:
    """Find PyMC programs and a formula that model a table."""
    from boxlab.adapters.discover import Search
    from boxlab.data.columns import split_kind
    from boxlab.discovery import display

    search = Search(
        file,
        target,
        settings=settings or [],
        test=test,
        out=out,
        agents=agents or [],
        inputs=inputs or [],
        kinds=dict.fromkeys(categories or [], "category") | dict(map(split_kind, kinds or [])),
        description=description,
        seed=seed,
        sheet=sheet,
        decimal=decimal_mark(decimal),
    )
    if search.baseline_note:
        messages.print(search.baseline_note, soft_wrap=True)
    # Before the fit, so that a column taken the wrong way costs no waiting.
    for line in [display.describe(search.training.data), *search.notes]:
        (messages if as_json else results).print(line)
    try:
        with showing_progress() as progress:
            found = search.run(progress)
    finally:
        for line in search.calls.remarks():
            messages.print(tidy(line), soft_wrap=True)

    if as_json:
        print_json(search.as_json(found))
    else:
        display.show(results, found, search.test_rows)
    if search.folder is not None:
        with showing_progress() as progress:
            progress("Writing the report")
            written = search.write(found)
        display.show_files(messages if as_json else results, search.folder.path, written)
