"""The studies among a report's folders. Their seals and audits bind this report too."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from boxlab.errors import InputError
from boxlab.reports.runs.reading import Episode, Skipped
from boxlab.suites.studies.findings import Findings, as_counted, findings
from boxlab.suites.studies.results import Results, load_results
from boxlab.suites.studies.study import RESULTS, SEAL_FILE


class Study(NamedTuple):
    results: Results
    found: Findings


class Reviewed(NamedTuple):
    episodes: list[Episode]
    skipped: list[Skipped]
    studies: list[Study]
    faults: list[str]


def review(episodes: Sequence[Episode]) -> Reviewed:
    """A judged trial's `solved` follows the audit, and is unknown while the gate is shut."""
    folders = defaultdict(list)
    for episode in episodes:
        folders[episode.file.parent].append(episode)
    verdicts: dict[Path, bool | None] = {}
    strays, studies, faults = [], [], []
    for folder, own in folders.items():
        staged = {episode.file.name for episode in own if episode.goal == "stages"}
        if not ((is_sealed := is_of_a_sealed_study(folder)) or staged):
            continue
        verdicts |= {folder / name: None for name in staged}
        try:
            results = load_results(folder)
        except (InputError, LookupError, OSError, TypeError) as error:
            cause = error if isinstance(error, InputError) else "A file in it cannot be read."
            faults.append(f"The predictions and verdicts of {folder} are not shown. {cause}")
            continue
        if not is_sealed:
            results = replace(results, trials=[t for t in results.trials if t.record in staged])
        elif (planned := {t.record for t in results.trials}) & {e.file.name for e in own}:
            strays += [episode.file for episode in own if episode.file.name not in planned]
        studies.append(Study(results, found := findings(results)))
        for trial in () if found["withheld"] else results.trials:
            if trial.record and any(cell.verdicts for cell in trial.cells.values()):
                verdicts[folder / trial.record] = as_counted(trial, results).row(True)["passed"]
    left_out = set(strays)
    return Reviewed(
        [_judged(e, verdicts) for e in episodes if e.file not in left_out],
        [Skipped(file, "It is of no sealed trial of its study.") for file in strays],
        studies,
        faults,
    )


def is_of_a_sealed_study(folder: Path) -> bool:
    return folder.resolve().name == RESULTS and (folder.resolve().parent / SEAL_FILE).exists()


def _judged(episode: Episode, verdicts: dict[Path, bool | None]) -> Episode:
    if episode.goal != "stages":
        return episode
    courses = {score: course for score, course in episode.courses.items() if score != "solved"}
    return replace(episode, solved=verdicts.get(episode.file), courses=courses)
