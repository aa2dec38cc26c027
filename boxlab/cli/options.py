"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
ConfigFolder = Annotated[
    Path | None,
    typer.Option(
        "--config-dir", metavar="DIR", help="Your own envs/, agents/, exp/ and llms/ configs."
    ),
]
