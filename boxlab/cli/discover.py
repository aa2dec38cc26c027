"""`boxlab discover`: models of a user's table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, decimal_mark
from boxlab.cli.output import messages, print_json, results, showing_progress
from boxlab.errors import InputError
from boxlab.tables.cells import DecimalMark, tidy

if TYPE_CHECKING:
    from boxlab.tables.calls import Calls
    from boxlab.tables.dataset import Encoded
    from boxlab.tables.lineup import Entrant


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
            "By default the Apprentice, and PySR where it is ready or else Operon.",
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
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="FILE's sheet. By default the largest.")
    ] = None,
    decimal: DecimalOption = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Find PyMC programs and a formula that model a table."""
    from boxlab.tables import display
    from boxlab.tables.calls import Calls
    from boxlab.tables.columns import split_kind
    from boxlab.tables.dataset import to_dataset
    from boxlab.tables.discovery import fit_and_score
    from boxlab.tables.lineup import read_settings
    from boxlab.tables.reader import read_table

    chosen = read_settings(settings or [])
    calls = Calls(chosen.pop("llms", {}), out and out.expanduser())
    declared = dict.fromkeys(categories or [], "category") | dict(map(split_kind, kinds or []))
    mark, expected = decimal_mark(decimal), [*target, *(inputs or []), *declared]
    table = read_table(file, expected=expected, sheet=sheet, decimal=mark)
    training = to_dataset(table, target, inputs or [], declared, description)
    del table  # its cells take ten times the memory of the numbers
    training, held_out = _with_test(training, test, mark)
    notes = [*training.notes, *(f"Test file: {n}" for n in (held_out.notes if held_out else ()))]
    entrants = _entrants(agents or [], chosen, calls, training)
    folder = None
    if out is not None:
        from boxlab.reports.discovery import FILES
        from boxlab.reports.folder import OutputFolder

        folder = OutputFolder(out, FILES, [file, test] if test else [file])

    # Before the fit, so that a column taken the wrong way costs no waiting.
    for line in [display.describe(training.data), *notes]:
        (messages if as_json else results).print(line)
    try:
        with showing_progress() as progress:
            found = fit_and_score(
                entrants, training.data, held_out.data if held_out else None, seed, progress
            )
    finally:
        for line in calls.remarks():
            messages.print(tidy(line), soft_wrap=True)

    content = display.as_json(found, training, held_out, notes) | {"llm": calls.usage()}
    if as_json:
        print_json(content)
    else:
        display.show(results, found, len(held_out.data) if held_out else None)
    if folder is not None:
        from boxlab.reports.discovery import Report

        writers = Report(found, training, held_out, notes, seed, settings or []).writers(content)
        with showing_progress() as progress:
            progress("Writing the report")
            folder.write(writers)
        display.show_files(
            messages if as_json else results, folder.path, {n: FILES[n] for n in writers}
        )


def _with_test(
    training: "Encoded", test: Path | None, mark: DecimalMark | None
) -> "tuple[Encoded, Encoded | None]":
    from boxlab.tables.dataset import admitting, encode_like
    from boxlab.tables.reader import read_table

    if test is None:
        return training, None
    columns = [column.name for column in training.data.outcomes + training.data.inputs]
    held_out = encode_like(read_table(test, expected=columns, decimal=mark), training.data)
    training = admitting(training, held_out)
    return training, replace(held_out, data=replace(held_out.data, outcomes=training.data.outcomes))


def _entrants(
    agents: Sequence[str], settings: dict[str, dict[str, Any]], calls: "Calls", training: "Encoded"
) -> "dict[str, Entrant]":
    from boxlab.tables.lineup import APPRENTICE, Entrant, choose_baseline

    names = [name.strip() for listed in agents for name in listed.split(",")]
    if not names:
        names = [APPRENTICE, *(name for name in settings if name != APPRENTICE)]
    if len(names) == 1 and not agents:
        baseline, how_to_get_pysr = choose_baseline(training.data.inputs, training.data.outcomes)
        names.append(baseline)
        if how_to_get_pysr:
            messages.print(f"The baseline is Operon. {how_to_get_pysr}", soft_wrap=True)
    for owner, keys in settings.items():
        if owner not in names:
            raise InputError(f"{min(keys)!r} is a setting of {owner}, which --with leaves out.")
    entrants = {name: Entrant(name, settings.get(name), lambda: calls.chat) for name in names}
    if calls.is_chosen and not any(each.modeller.calls_per_fit for each in entrants.values()):
        raise InputError("Nothing would use that language model. Add proposer=llm or critic=llm.")
    return entrants
