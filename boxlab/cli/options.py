"""The options that several commands share, and their exit after Ctrl-C."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from boxlab.data.cells import DecimalMark
from boxlab.progress import messages


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


def decimal_mark(choice: Decimal | None) -> DecimalMark | None:
    return None if choice is None else "." if choice is Decimal.POINT else ","


def interrupted(message: str) -> typer.Exit:
    """Says what is kept, and gives the exit to raise."""
    messages.print(f"\n{message}", soft_wrap=True)
    return typer.Exit(130)


DecimalOption = Annotated[
    Decimal | None, typer.Option(help="The decimal mark, where a file does not show it.")
]
SheetOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The data's sheet. By default the largest.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Fixes every random choice.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
ConfigFolder = Annotated[
    Path | None,
    typer.Option(
        "--config-dir", metavar="DIR", help="Your own envs/, agents/, exp/ and llms/ configs."
    ),
]
