"""One run's answers as a batch for CritPt's server: chosen, checked and written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from boxlab.errors import InputError
from boxlab.files import write_json
from boxlab.suites.challenges.answers import Epoch
from boxlab.suites.challenges.grading import Grade, grade_answers
from boxlab.suites.challenges.marking import is_asked_alike, listed
from boxlab.suites.challenges.problems import ChallengeSet, Problem, digest_of, joint_digest
from boxlab.suites.challenges.source import LIBRARIES, code_blocks, code_in, other_imports

OFFICIAL_IDS = tuple(f"Challenge_{number}_main" for number in range(1, 71))


def choose_epoch(epochs: Sequence[Epoch], run: str | None, number: int | None) -> Epoch:
    named = [e for e in epochs if e.run == run] or [e for e in epochs if (run or "") in e.run]
    if len(chosen := [epoch for epoch in named if number in (None, epoch.number)]) == 1:
        return chosen[0]
    found = "".join(
        f"\n  {epoch.name} ({len(epoch.answers)} answers)" for epoch in chosen or epochs
    )
    fault = "A batch is one epoch of one run" if chosen else "No run and epoch fit that choice"
    raise InputError(f"{fault}. Choose with --run TEXT and --epoch N from:{found}")


@dataclass(frozen=True)
class Batch:
    epoch: Epoch
    problems: Mapping[str, Problem]

    @classmethod
    def of(cls, epoch: Epoch, challenges: ChallengeSet | None, ignore_others: bool) -> "Batch":
        """Raises unless the epoch answers exactly the official ids."""
        faults = []
        if missing := set(OFFICIAL_IDS) - epoch.answers.keys():
            faults.append(f"It lacks {len(missing)} of the 70 answers: {listed(missing)}.")
            if missing & epoch.unfinished.keys():
                faults.append("The same `boxlab run` resumes the episodes that failed.")
        if (others := epoch.answers.keys() - set(OFFICIAL_IDS)) and not ignore_others:
            faults.append(f"The server does not know {listed(others)}: add --ignore-others.")
        if faults:
            raise InputError(f"{epoch.name} cannot be submitted. {' '.join(faults)}")
        known = challenges.problems if challenges else epoch.asked
        if lacking := set(OFFICIAL_IDS) - known.keys():
            raise InputError(
                f"There is no template to check {listed(lacking, 3)} against. "
                "Name your copy of the 70 challenges with --challenges PATH."
            )
        problems = {name: known[name] for name in OFFICIAL_IDS}
        if changed := [
            n for n, p in problems.items() if not is_asked_alike(epoch.asked.get(n, p), p)
        ]:
            raise InputError(f"These were asked in another version: {listed(changed)}.")
        return cls(epoch, problems)

    def faults(self, **options: Any) -> list[Grade]:
        answers = [(p, self.epoch.answers[name].text) for name, p in self.problems.items()]
        return [g for g in grade_answers(answers, strict=True, **options) if g.is_faulty]

    def doubts(self, faults: Sequence[Grade]) -> list[str]:
        """What runs here, and may not at the server."""
        sound = self.problems.keys() - {grade.problem_id for grade in faults}
        texts = {name: self.epoch.answers[name].text for name in sound}
        doubts = []
        if names := [name for name, text in texts.items() if other_imports(code_in(text) or "")]:
            doubts.append(f"These import more than {', '.join(LIBRARIES)}: {listed(names)}.")
        if names := [name for name, text in texts.items() if len(code_blocks(text)) > 1]:
            doubts.append(f"The server may run another of the code blocks of {listed(names)}.")
        return doubts

    def body(self) -> dict[str, Any]:
        submissions = [
            {
                "problem_id": name,
                "generated_code": self.epoch.answers[name].text,
                "model": self.epoch.model,
                "generation_config": self.epoch.flags,
            }
            for name in OFFICIAL_IDS
        ]
        metadata = {"epoch": self.epoch.number, "model": self.epoch.model}
        metadata["challenges_sha256"] = joint_digest(self.problems.values())
        return {"submissions": submissions, "batch_metadata": metadata}

    def digest(self) -> str:
        return digest_of(self.body()["submissions"])

    def write(self, out: Path) -> Path:
        """Each batch has a folder of its own, so that none overwrites another's report."""
        model = re.sub(r"[^\w-]", "_", self.epoch.model)[:80]
        folder = out / model / f"epoch_{self.epoch.number}-{self.digest()[:8]}"
        body, now = self.body(), datetime.now(UTC).isoformat(timespec="seconds")
        for entry in body["submissions"]:
            stamp = self.epoch.answers[entry["problem_id"]].timestamp or now
            write_json(folder / f"{entry['problem_id']}.json", entry | {"timestamp": stamp})
        write_json(folder / "batch.json", body)
        return folder
