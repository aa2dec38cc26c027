"""`boxlab doctor`: what works on this machine, and how to mend what does not."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.text import Text

from boxlab.cli.options import AsJson, ConfigFolder
from boxlab.cli.output import print_json, results
from boxlab.progress import showing_progress

_COLOURS = {"ok": "green", "note": "dim", "warning": "yellow", "fault": "red"}


def doctor(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="As for boxlab run. Only llms=NAME or llms.base_url=URL contacts an endpoint.",
        ),
    ] = None,
    config_dir: ConfigFolder = None,
    as_json: AsJson = False,
) -> None:
    """Check the sandbox, JAX, the compiler, the baselines and an endpoint. Exits 1 on a fault."""
    from boxlab.cli.health import examine

    with showing_progress(log_steps=False):
        checks = examine(overrides or [], config_dir)
    healthy = all(check.status != "fault" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": [asdict(check) for check in checks]})
    else:
        for check in checks:
            status = (f"{check.status:9}", _COLOURS[check.status])
            line = Text.assemble(status, (f"{check.name:10}", "bold"), check.detail)
            results.print(line, soft_wrap=True)  # so that a command can be copied whole
            if check.remedy:
                results.print(f"{'':19}{check.remedy}", soft_wrap=True)
    raise typer.Exit(0 if healthy else 1)
