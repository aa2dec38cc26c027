"""`boxlab.discover`, and the search that it shares with the command of that name."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from rich.console import Console

from boxlab.core.data import Floats
from boxlab.core.modelling import Progress, no_progress
from boxlab.core.settings import checked_seed, listed
from boxlab.data.cells import DecimalMark
from boxlab.data.dataset import Encoded, admitting, encode_inputs, encode_like, to_dataset
from boxlab.data.frames import Rows, as_table
from boxlab.data.roles import Roles
from boxlab.discovery import display
from boxlab.discovery.folder import CUT_SHORT, NO_POSTERIOR, Stored
from boxlab.discovery.lineup import APPRENTICE, Entrant, Setting, choose_baseline, read_settings
from boxlab.discovery.results import INTERRUPTED, Discovery, fit_and_score, is_repeated
from boxlab.discovery.script import design_of
from boxlab.errors import InputError, Unsupported, warn
from boxlab.runner.calls import Calls
from boxlab.text import printed

_BASELINE_SHARE = 0.1  # of the seconds, for each of its searches: validation repeats them


class Job:
    """Reads and checks everything at once, so that a mistake costs no waiting."""

    def __init__(
        self,
        rows: Rows,
        targets: Sequence[str],
        *,
        settings: Sequence[Setting],
        test: "Rows | None",
        out: Path | None,
        agents: Sequence[str],
        inputs: Sequence[str],
        kinds: Mapping[str, str],
        description: str,
        seed: int,
        roles: Roles,
        seconds: float | None = None,
        sheet: str | None = None,
        decimal: DecimalMark | None = None,
    ) -> None:
        chosen = self._begin(settings, seed, seconds, out)
        named = [
            *targets,
            *inputs,
            *kinds,
            *roles.groups,
            *filter(None, [roles.time, roles.offset]),
        ]
        table = as_table(rows, expected=named, sheet=sheet, decimal=decimal)
        training = to_dataset(table, targets, inputs, kinds, description, roles)
        del table  # its cells take ten times the memory of the numbers
        self.training, self.test = _with_test(training, test, decimal)
        self.notes = [*self.training.notes]
        self.notes += [f"Test file: {note}" for note in (self.test.notes if self.test else ())]
        self._entrants = self._choose(agents, chosen, seconds)
        self._open_folder(out, rows, test)

    def _begin(
        self, settings: Sequence[Setting], seed: int, seconds: float | None, out: Path | None
    ) -> dict[str, dict[str, Any]]:
        """Gives the modellers' settings."""
        self._settings, self._seed = list(map(_shown, settings)), seed
        is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
        if seconds is not None and not (is_number and 0 < seconds < np.inf):
            raise InputError(f"`seconds` must be a number above 0, not {seconds!r}.")
        chosen = read_settings(settings)
        self.calls = Calls(chosen.pop("llms", {}), out and out.expanduser())
        self.baseline_note: str | None = None  # if the default baseline is not PySR
        self.interrupted = False  # in the search, or afterwards
        self._entrants = {}
        return chosen

    def _open_folder(self, out: Path | None, *read: "Rows | None") -> None:
        self.folder = None
        if out is not None:
            from boxlab.reports.discovery import FILES
            from boxlab.reports.folder import OutputFolder

            self._files = [Path(each) for each in read if isinstance(each, str | PathLike)]
            self.folder = OutputFolder(out, FILES, self._files)

    def _report(self) -> Any:
        from boxlab.reports.discovery import DiscoveryReport

        return DiscoveryReport

    def describe(self) -> str:
        return display.describe(self.training.data)

    @property
    def test_rows(self) -> int | None:
        return len(self.test.data) if self.test else None

    def run(self, progress: Progress = no_progress) -> Discovery:
        for entrant in self._entrants.values():
            entrant.modeller.warm_up()
        held_out = self.test.data if self.test else None
        found = fit_and_score(self._entrants, self.training.data, held_out, self._seed, progress)
        self.interrupted = found.interrupted
        return found

    def close(self) -> None:
        """End the modellers' workers, which would start again on use."""
        for entrant in self._entrants.values():
            if close := getattr(entrant.modeller, "close", None):
                close()

    def as_json(self, found: Discovery) -> dict[str, Any]:
        content = display.as_json(found, self.training, self.test, self.notes)
        return content | {"llm": self.calls.usage()}

    def write(self, found: Discovery, progress: Progress = no_progress) -> dict[str, str]:
        """Fill the output folder, if there is one, and say what each file is."""
        if self.folder is None:
            return {}
        from boxlab.reports.discovery import FILES
        from boxlab.reports.folder import OutputFolder, written_names

        if found.interrupted and written_names(self.folder.path):  # which may be a whole search's
            self.folder = OutputFolder(self.folder.path / "interrupted", FILES, self._files)
        report = self._report()(
            found, self.training, self.test, self.notes, self._seed, self._settings
        )
        try:
            progress("Writing the report")
            self.folder.write(report.writers(self.as_json(found)))
        except KeyboardInterrupt as interrupt:
            if self.interrupted or is_repeated(interrupt):
                raise
            self.interrupted = True
            progress("Interrupted. Writing the report first; a second Ctrl-C stops at once")
            self.folder.write(report.writers(self.as_json(found)))
        return dict(report.meanings())

    def _choose(
        self, agents: Sequence[str], settings: dict[str, dict[str, Any]], seconds: float | None
    ) -> dict[str, Entrant]:
        names, data = list(agents), self.training.data
        if not names:
            names = [APPRENTICE, *(name for name in settings if name != APPRENTICE)]
        if len(names) == 1 and not agents:
            baselines, self.baseline_note = choose_baseline(data)
            names += baselines
        for owner, keys in settings.items():
            if owner not in names:
                raise InputError(f"{min(keys)!r} is a setting of {owner}, which --with leaves out.")
        entrants = {}
        for name in names:
            share = (_BASELINE_SHARE if APPRENTICE in names else 1) / len(data.outcomes)
            limit = seconds and float(seconds) * (1 if name == APPRENTICE else share)
            entrants[name] = Entrant(name, settings.get(name), lambda: self.calls.chat, limit)
            with suppress(Unsupported):  # which is no mistake, and is shown beside the results
                entrants[name].modeller.check(data.inputs, data.outcomes)
        if self.calls.is_chosen and not any(e.modeller.calls_per_fit for e in entrants.values()):
            raise InputError(
                "Nothing would use that language model. Add proposer=llm or critic=llm."
            )
        return entrants


def _shown(setting: Setting) -> str:
    """An object is shown by its class, so that a report does not change with its address."""
    if not isinstance(setting, Mapping):
        return setting
    plain = (str, int, float, list, dict, type(None))
    return " ".join(
        f"{key}={value if isinstance(value, plain) else type(value).__name__}"
        for key, value in setting.items()
    )


def _with_test(
    training: Encoded, test: "Rows | None", mark: DecimalMark | None
) -> tuple[Encoded, Encoded | None]:
    if test is None:
        return training, None
    columns = [column.name for column in training.data.outcomes + training.data.inputs]
    table = as_table(test, expected=columns, decimal=mark)
    held_out = encode_like(table, training.data, training.units)
    training = admitting(training, held_out)
    return training, replace(held_out, data=replace(held_out.data, outcomes=training.data.outcomes))


def make_job(
    rows: Rows,
    targets: Sequence[str],
    roles: Roles,
    *,
    dynamics: bool,
    hidden: Sequence[str],
    starts: Mapping[str, float | str],
    pulses: Sequence[str],
    agents: Sequence[str],
    inputs: Sequence[str],
    **others: Any,
) -> Job:
    """For a table, or with `dynamics` for time courses."""
    agents = [name.strip() for each in agents for name in each.split(",")]
    if not dynamics:
        for name, given in {"--hidden": hidden, "--start": starts, "--pulse": pulses}.items():
            if given:
                raise InputError(f"{name} is for time courses, so add --dynamics.")
        return Job(rows, targets, roles=roles, agents=agents, inputs=inputs, **others)
    if roles.time is None:
        raise InputError("With --dynamics, name the column of times with --time.")
    for name, why in {"--offset": roles.offset, "--event": roles.event}.items():
        if why:
            raise InputError(f"{name} cannot be combined with --dynamics.")
    if baselines := set(agents) - {APPRENTICE}:
        raise InputError(f"Only the Apprentice models time courses, and {min(baselines)} does not.")
    from boxlab.adapters.dynamics import DynamicsJob
    from boxlab.data.runs import Layout

    layout = Layout(roles.time, targets, roles.groups, inputs, hidden, starts, pulses)
    return DynamicsJob(rows, layout, **others)


def discover(
    table: Rows,
    *settings: Setting,
    target: str | Sequence[str],
    test: "Rows | None" = None,
    out: str | PathLike[str] | None = None,
    agents: str | Sequence[str] = (),
    inputs: str | Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    description: str = "",
    seed: int = 0,
    group: str | Sequence[str] = (),
    time: str | None = None,
    offset: str | None = None,
    event: str | None = None,
    seconds: float | None = None,
    dynamics: bool = False,
    hidden: str | Sequence[str] = (),
    start: Mapping[str, float | str] | None = None,
    pulse: str | Sequence[str] = (),
) -> "Discovered":
    """Find PyMC programs and formulas that model `target` in a file or a DataFrame.

    With `dynamics`, find differential equations whose states are the targets.

    The arguments are those of `boxlab discover`, with `agents` for `--with`, and settings after the
    table: text such as "rounds=2", or mappings such as {"proposer": MyTheory()}. An interrupt
    gives the best models so far, with a warning, and is raised only if there is none.
    """
    if not (targets := listed(target)):
        raise InputError("`target` must name at least one column.")
    for keyword, name in {"time": time, "offset": offset, "event": event}.items():
        if not isinstance(name, str | None):
            raise InputError(f"`{keyword}` is the name of one column, not {name!r}.")
    if not isinstance(start, Mapping | None) or not all(
        isinstance(value, str | Real) for value in (start or {}).values()
    ):
        raise InputError("`start` must map each state to a number, or to a column's name.")
    job = make_job(
        table,
        targets,
        Roles(listed(() if group is None else group), time, offset, event),
        dynamics=dynamics,
        hidden=listed(hidden),
        starts=start or {},
        pulses=listed(pulse),
        settings=settings,
        test=test,
        out=None if out is None else Path(out),
        agents=listed(agents),
        inputs=listed(inputs),
        kinds=kinds or {},
        description=description,
        seed=checked_seed(seed),
        seconds=seconds,
    )
    try:
        found = job.run()
        job.write(found)
    except KeyboardInterrupt:
        job.close()
        raise
    if found.interrupted:
        job.close()
        where = f" They are in {job.folder.path}." if job.folder else ""
        warn(INTERRUPTED + where)
    if dynamics:
        from boxlab.adapters.dynamics import DiscoveredSystems

        return DiscoveredSystems(job, found)
    return Discovered(job, found)


class Discovered:
    """What `discover` found. It prints as the command does.

    `models` has a row for each model, best first, and the keys of `--json` as its columns.
    `expected_nlpd` is what their average should score on a new row, and `test_coverage` the share
    of held-out rows in its 90% band; either may be None. `interrupted` is true if the search was
    cut short.
    """

    def __init__(self, job: Job, found: Discovery) -> None:
        self._job, self._found = job, found
        self.interrupted = found.interrupted
        content = job.as_json(found)
        self.models = pd.DataFrame(content["models"])
        self.expected_nlpd: float | None = content["expected_nlpd"]
        self.test_coverage: float | None = content["test_coverage"]

    def stored_fits(self) -> Stored:
        """What a `Lab` designs from."""
        if not (models := self._found.programs):
            raise InputError(NO_POSTERIOR.format("The search found"))
        design = design_of(models[0].data, [name for model in models for name in model.grouped])
        return Stored(models, self._job.training.units, design, [CUT_SHORT] * self.interrupted)

    def predict(self, table: Rows, model: int | Literal["pool"] = 0) -> Floats:
        """Predictive draws, shaped (draws, rows, targets), from that row of `models`.

        "pool" is their average. A formula gives one draw, and a label comes as its code.
        """
        place = self._place_of(model)
        chosen = self._found.models[place or 0]
        inputs = self._job.training.data.inputs
        rows = as_table(table, expected=[column.name for column in inputs], summaries=True)
        if not len(rows):
            raise InputError(f"{rows.source}: It has no rows.")
        x = encode_inputs(rows, self._job.training)
        for column, gaps in zip(inputs, np.isnan(x).T, strict=True):
            is_unused = chosen.is_formula and column.role == "group"
            if gaps.any() and not (chosen.takes_gaps or is_unused):
                problem = f"is missing or new, and the models of {chosen.agent} take no gaps."
                raise rows.error_at(int(gaps.argmax()), rows.find(column.name), problem)
        return (self._found.average if place is None else chosen.model).predict(x)

    def _place_of(self, model: object) -> int | None:
        """None for the pool."""
        if isinstance(model, str) and model == "pool":
            return None
        if isinstance(model, int | np.integer) and 0 <= model < len(self.models):
            return int(model)
        last = len(self.models) - 1
        raise InputError(
            f'`model` is "pool" or a row of `models`, from 0 to {last}, not {model!r}.'
        )

    def __repr__(self) -> str:
        def show(console: Console) -> None:
            job = self._job
            for line in [job.describe(), *job.notes]:
                console.print(line)
            display.show(console, self._found, job.test_rows)
            for line in filter(None, [job.baseline_note, *job.calls.remarks()]):
                console.print(line)

        return printed(show)
