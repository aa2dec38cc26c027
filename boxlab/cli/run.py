"""`boxlab run`: episodes, from Hydra overrides."""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxlab.cli.options import AsJson, ConfigFolder
from boxlab.cli.output import messages, print_json, results, showing_progress
from boxlab.errors import InputError

if TYPE_CHECKING:
    from boxlab.runs.config import EpisodeConfig
    from boxlab.runs.scores import EpisodeScores
    from boxlab.runs.sweep import Sweep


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
    from boxlab.runs.comparison import show_comparison
    from boxlab.runs.config import expand

    episodes = play(expand(overrides or [], config_dir), out, replay or (), parallel, yes)
    if as_json:
        print_json({"episodes": list(map(asdict, episodes))})
    else:
        show_comparison(results, episodes)
        results.print(f"The records are in {out}", soft_wrap=True)
    if any(episode.status != "ok" for episode in episodes):
        raise typer.Exit(1)


def play(
    configs: "Sequence[EpisodeConfig]",
    out: Path,
    replay: Sequence[Path] = (),
    parallel: int = 1,
    is_approved: bool = False,
) -> "list[EpisodeScores]":
    """Run the episodes, showing progress."""
    from boxlab.core.modelling import no_progress
    from boxlab.runs.sweep import Sweep

    episodes = []
    # What a user's own world or agent prints must not get into the results.
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
        sweep = Sweep(configs, out, replay)
        _approve_cost(sweep, is_approved)
        progress: Callable[[str], None] = no_progress
        if not sweep.needs_terminal:  # a spinner would write over what is being typed
            progress = stack.enter_context(showing_progress(log_steps=False))
        try:
            for episode, is_reused in stack.enter_context(
                contextlib.closing(sweep.run(progress, parallel))
            ):
                episodes.append(episode)
                name = f"{episode.title}, {episode.agent}, seed {episode.seed}"
                status = "already on record" if is_reused else episode.status
                count = f"[{len(episodes)}/{len(sweep.plans)}]"
                messages.print(f"{count} {name}: {status}", soft_wrap=True)
        except KeyboardInterrupt:
            messages.print(
                f"\nInterrupted. Every finished turn is in {out}, and the same command resumes.",
                soft_wrap=True,
            )
            raise typer.Exit(130) from None
    return episodes


def _approve_cost(sweep: "Sweep", is_approved: bool) -> None:
    from boxlab.runs.spending import ASK_ABOVE, forecast

    ahead, budget = forecast(sweep.pending.values()), sweep.budget
    if ahead.unpriced:
        unpriced = ", ".join(ahead.unpriced)
        messages.print(f"No prices are set for {unpriced}, so its cost is not known.")
    if not ahead.dollars:
        return
    estimate = f"This run may cost about ${ahead.dollars:,.2f}, for {ahead.calls:,} calls."
    allowed = math.inf if budget.max_cost is None else budget.max_cost - budget.spent
    if is_approved or min(ahead.dollars, allowed) <= ASK_ABOVE:
        messages.print(estimate)
    elif not sys.stdin.isatty():
        raise InputError(f"{estimate} Add --yes to go on, or cap it with llms.max_cost=5.")
    elif not typer.confirm(f"{estimate} Go on?", err=True):
        raise InputError("Nothing was run.")
