"""`boxlab.run`, and what it shares with the commands that play episodes."""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from boxlab.errors import InputError
from boxlab.runner.assembly import ASK_ABOVE, forecast
from boxlab.runner.config import EpisodeConfig, expand
from boxlab.runner.sweeps.machine import one_jax_thread
from boxlab.runner.sweeps.progress import ShownTally
from boxlab.runner.sweeps.sweep import Sweep

if TYPE_CHECKING:
    from boxlab.reports.runs.report import Report

MAX_PARALLEL = 512


class SweepInterrupted(KeyboardInterrupt):
    def __init__(self, sweep: Sweep, tally: ShownTally, out: Path) -> None:
        super().__init__(
            f"Interrupted after {tally.done:,} of {len(sweep.episodes):,} episodes. "
            f"Every finished turn is in {out}, and the same command resumes."
        )
        self.sweep = sweep


def run(
    *overrides: str,
    out: str | PathLike[str] = "runs",
    config_dir: str | PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    parallel: int = 32,
    replay: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    yes: bool = False,
) -> "Report":
    """What `boxlab run` does, such as `run("envs=dugongs_direct", "agents=random,oracle")`.

    It gives the report on these episodes alone. One that failed is in it, and raises nothing.
    """
    from boxlab.reports.runs.report import report

    if wrong := [override for override in overrides if not isinstance(override, str)]:
        raise InputError(f'Give each override as text, such as "seed=1,2", not {wrong[0]!r}.')
    if not (isinstance(parallel, int) and 1 <= parallel <= MAX_PARALLEL):
        raise InputError(f"parallel must be a whole number from 1 to {MAX_PARALLEL}.")
    folders = [replay] if isinstance(replay, str | PathLike) else replay
    sweep, _ = play(
        compose(overrides, None if config_dir is None else Path(config_dir).expanduser()),
        Path(out).expanduser(),
        [Path(folder).expanduser() for folder in folders],
        parallel,
        workers,
        scheduler,
        approve=lambda estimate: yes or _refuse(estimate),
    )
    return report(*sweep.paths())


def compose(overrides: Sequence[str], folder: Path | None) -> Sequence[EpisodeConfig]:
    """This imports the user's modules, which may print, or compute, as they load."""
    one_jax_thread()
    with contextlib.redirect_stdout(sys.stderr):
        return expand(overrides, folder)


def play(
    configs: Sequence[EpisodeConfig],
    out: Path,
    replay: Sequence[Path],
    parallel: int,
    workers: int | None,
    scheduler: str | None,
    approve: Callable[[str], bool],
) -> tuple[Sweep, int]:
    """Shows progress, and also gives the number of failures. `approve` hears a high estimate."""
    tally = ShownTally()
    # What a user's own world or agent prints must not get into the results.
    with contextlib.redirect_stdout(sys.stderr), tally.showing():
        sweep = Sweep(configs, out, replay)
        ahead = forecast(episode.setting.plan for episode in sweep.pending)
        if ahead.unpriced:
            unpriced = ", ".join(ahead.unpriced)
            tally.say(f"No prices are set for {unpriced}, so its cost is not known.")
        if ahead.dollars:
            estimate = f"This run may cost about ${ahead.dollars:,.2f}, for {ahead.calls:,} calls."
            allowed = math.inf if sweep.max_cost is None else sweep.max_cost - sweep.paid()
            if min(ahead.dollars, allowed) > ASK_ABOVE and not approve(estimate):
                raise InputError("Nothing was run.")
            tally.say(estimate)
        try:
            return sweep, sweep.run(tally, parallel, workers, scheduler)
        except KeyboardInterrupt:
            raise SweepInterrupted(sweep, tally, out) from None


def _refuse(estimate: str) -> bool:
    raise InputError(f"{estimate} Pass yes=True to go on, or cap it with llms.max_cost=5.")
