"""`boxlab discover`: models of one column of a user's table."""

from pathlib import Path
from typing import Annotated

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, decimal_mark
from boxlab.cli.output import messages, print_json, results, showing_progress


def discover(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV or xlsx table.")],
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to model.")],
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Held-out rows to score the models on.")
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
    categories: Annotated[
        list[str] | None,
        typer.Option(
            "--category", metavar="COLUMN", help="A column whose numbers are labels; repeatable."
        ),
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="FILE's sheet. By default the largest.")
    ] = None,
    decimal: DecimalOption = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Model a table's column: the Apprentice's PyMC programs beside a symbolic formula."""
    from boxlab.tables import display
    from boxlab.tables.dataset import admitting, encode_like, to_dataset
    from boxlab.tables.discovery import choose_baseline, fit_and_score, load_modeller
    from boxlab.tables.reader import read_table

    names = [name.strip() for listed in agents or [] for name in listed.split(",")]
    modellers = {name: load_modeller(name) for name in names}
    mark = decimal_mark(decimal)
    table = read_table(file, expected=[target, *(inputs or [])], sheet=sheet, decimal=mark)
    training = to_dataset(table, target, inputs or [], dict.fromkeys(categories or [], "category"))
    held_out = None
    if test is not None:
        columns = [column.name for column in training.data.outcomes + training.data.inputs]
        held_out = encode_like(read_table(test, expected=columns, decimal=mark), training.data)
        training = admitting(training, held_out)
    test_notes = held_out.notes if held_out else []
    notes = [*training.notes, *(f"Test file: {note}" for note in test_notes)]

    # Before the fit, so that a column taken the wrong way costs no waiting.
    for line in [display.describe(training.data), *notes]:
        (messages if as_json else results).print(line)
    if not modellers:
        baseline, how_to_get_pysr = choose_baseline(training.data.inputs, training.data.outcomes)
        modellers = {name: load_modeller(name) for name in ("apprentice", baseline)}
        if how_to_get_pysr:
            messages.print(f"The baseline is Operon. {how_to_get_pysr}", soft_wrap=True)
    with showing_progress() as progress:
        test_data = held_out.data if held_out else None
        found = fit_and_score(modellers, training.data, test_data, seed, progress)

    if as_json:
        print_json(display.as_json(found, training, held_out, notes))
    else:
        display.show(results, found, len(held_out.data) if held_out else None)
