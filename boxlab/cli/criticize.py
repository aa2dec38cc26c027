"""`boxlab criticize`: the faults of a user's model on a user's table."""

from pathlib import Path
from typing import Annotated

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, SheetOption, decimal_mark
from boxlab.cli.output import print_json, results
from boxlab.errors import InputError
from boxlab.progress import messages, showing_progress

_PICTURES = (".png", ".pdf", ".svg")


def criticize(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A model file, a world's name, or a fit that ArviZ saved as .nc."
        ),
    ],
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A CSV, TSV or xlsx table. A fit needs none."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the faults, or else the checks: PNG, PDF or SVG."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Seek no pattern along this column; repeatable."),
    ] = None,
    level: Annotated[
        float, typer.Option(metavar="P", help="The chance of a finding for a sound model.")
    ] = 0.05,
    draws: Annotated[
        int,
        typer.Option(min=100, max=100_000, metavar="N", help="For each chain, after tuning."),
    ] = 500,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="llms=NAME and llms.KEY=VALUE let a language model add checks; repeatable.",
        ),
    ] = None,
    sheet: SheetOption = None,
    decimal: DecimalOption = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Say where your model fails to describe a table."""
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"The plot's name must end in one of {', '.join(_PICTURES)}.")
    if plot is not None and not plot.parent.is_dir():
        raise InputError(f"Cannot write {plot}: its folder does not exist.")
    from boxlab.adapters.criticize import Criticized, fit
    from boxlab.core.criticism import Critic
    from boxlab.criticism import display
    from boxlab.criticism.predictive import PredictiveCritic
    from boxlab.files import write_whole

    critic: Critic = PredictiveCritic(level)
    calls = None
    if settings:
        from boxlab.criticism.language import LanguageModelCritic
        from boxlab.discovery.lineup import read_settings
        from boxlab.runner.calls import Calls

        if wrong := [text for text in settings if not text.strip().startswith(("llms=", "llms."))]:
            key = wrong[0].partition("=")[0]
            raise InputError(f"--set takes llms=NAME and llms.KEY=VALUE, not {key!r}.")
        calls = Calls(read_settings(settings)["llms"], None)
        critic = LanguageModelCritic(calls.chat, level=level)
        critic.check()

    with showing_progress(log_steps=False) as progress:
        fitted = fit(
            model,
            data,
            seed=seed,
            draws=draws,
            ignore=ignore or (),
            sheet=sheet,
            decimal=decimal_mark(decimal),
            progress=progress,
        )
        progress("Checking")
        criticism = fitted.criticised(critic, seed)

    if plot is not None:
        from boxlab.plotting import as_file

        write_whole(
            plot, as_file(Criticized(criticism, fitted).plot(), plot.suffix[1:].lower(), 150)
        )
    if as_json:
        print_json(display.as_json(criticism, fitted))
    else:
        display.show(results, criticism, fitted)
    for remark in calls.remarks() if calls else ():
        messages.print(remark, soft_wrap=True)
    if plot is not None:
        messages.print(f"The plot is in {plot}", soft_wrap=True)
    if getattr(fitted.diagnostics, "interrupted", False):
        raise typer.Exit(130)
