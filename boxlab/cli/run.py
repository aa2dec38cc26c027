"""`boxlab run`: episodes, from Hydra overrides."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxlab.cli.options import AsJson, ConfigFolder
from boxlab.cli.output import messages, print_json, results, showing_progress

if TYPE_CHECKING:
    from boxlab.runs.config import EpisodeConfig
    from boxlab.runs.scores import EpisodeScores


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
    as_json: AsJson = False,
) -> None:
    """Let agents experiment in worlds, and score every experiment by its information gain."""
    from boxlab.runs.comparison import show_comparison
    from boxlab.runs.config import expand

    episodes = play(expand(overrides or [], config_dir), out)
    if as_json:
        print_json({"episodes": list(map(asdict, episodes))})
    else:
        show_comparison(results, episodes)
        results.print(f"The records are in {out}", soft_wrap=True)
    if any(episode.status != "ok" for episode in episodes):
        raise typer.Exit(1)


def play(configs: "Sequence[EpisodeConfig]", out: Path) -> "list[EpisodeScores]":
    """Run the episodes, showing progress."""
    from boxlab.runs.sweep import run_sweep

    episodes = []
    # What a user's own world or agent prints must not get into the results.
    with showing_progress(log_steps=False) as progress, contextlib.redirect_stdout(sys.stderr):
        for done, (episode, is_reused) in enumerate(run_sweep(configs, out, progress), start=1):
            episodes.append(episode)
            name = f"{episode.env}, {episode.agent}, seed {episode.seed}"
            status = "already on record" if is_reused else episode.status
            messages.print(f"[{done}/{len(configs)}] {name}: {status}", soft_wrap=True)
    return episodes
