"""`boxlab run`: episodes, from Hydra overrides."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxlab.cli.options import AsJson, ConfigFolder, interrupted
from boxlab.cli.output import results
from boxlab.errors import InputError

if TYPE_CHECKING:
    from boxlab.runner.config import EpisodeConfig
    from boxlab.runner.scores import EpisodeScores


def run(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE...",
            help="Such as envs=dugongs_direct agents=random,oracle seed=1,2,3. Commas sweep.",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the records. The same command resumes.")
    ] = Path("runs"),
    config_dir: ConfigFolder = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Processes that play episodes. 1 stays in this one. By default, one for each "
            "core, if the run is long enough.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Play on the workers of this Dask scheduler."),
    ] = None,
    replay: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Reuse the language-model replies recorded there."),
    ] = None,
    parallel: Annotated[
        int,
        typer.Option(
            min=1, max=512, metavar="N", help="Episodes that wait for a language model at once."
        ),
    ] = 32,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, whatever it may cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let agents experiment, and score them by information gain."""
    from boxlab.adapters import run as running
    from boxlab.reports.comparison import show_comparison

    configs, approve = running.compose(overrides or [], config_dir), _approver(yes)
    try:
        sweep, failures = running.play(
            configs, out, replay or (), parallel, workers, scheduler, approve
        )
    except running.SweepInterrupted as interruption:
        if as_json:
            _print_episodes(interruption.sweep.ended(), is_interrupted=True)
        else:
            show_comparison(results, interruption.sweep.ended())
        raise interrupted(str(interruption)) from None
    if as_json:
        _print_episodes(sweep.scores())
    else:
        show_comparison(results, sweep.scores())
        results.print(f"The records are in {out}", soft_wrap=True)
    if failures:
        raise typer.Exit(1)


def play(
    configs: "Sequence[EpisodeConfig]", out: Path, parallel: int = 1, is_approved: bool = False
) -> "list[EpisodeScores]":
    """Run the episodes, showing progress."""
    from boxlab.adapters import run as running

    try:
        sweep, _ = running.play(configs, out, (), parallel, None, None, _approver(is_approved))
    except running.SweepInterrupted as interruption:
        raise interrupted(str(interruption)) from None
    return list(sweep.scores())


def _approver(is_approved: bool) -> Callable[[str], bool]:
    return lambda estimate: is_approved or _ask(estimate)


def _ask(estimate: str) -> bool:
    if not sys.stdin.isatty():
        raise InputError(f"{estimate} Add --yes to go on, or cap it with llms.max_cost=5.")
    return typer.confirm(f"{estimate} Go on?", err=True)


def _print_episodes(episodes: "Iterable[EpisodeScores]", is_interrupted: bool = False) -> None:
    """One at a time, since there may be 100,000."""
    sys.stdout.write('{\n  "episodes": [')
    for place, episode in enumerate(episodes):
        values = {field.name: getattr(episode, field.name) for field in fields(episode)}
        text = json.dumps(values, indent=2, allow_nan=False)
        sys.stdout.write(("," if place else "") + f"\n{text}".replace("\n", "\n    "))
    sys.stdout.write("\n  ]" + ',\n  "interrupted": true' * is_interrupted + "\n}\n")
