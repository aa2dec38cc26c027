"""Challenges and grades, for a terminal."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console

from boxlab.reports.sheets import BLANK, Sheet, show_sheet
from boxlab.suites.challenges.answers import Graded, Summary
from boxlab.suites.challenges.grading import Grade
from boxlab.suites.challenges.problems import ChallengeSet
from boxlab.suites.challenges.source import declared_shape
from boxlab.text import tidy


def show_challenges(console: Console, challenges: ChallengeSet) -> None:
    problems = challenges.problems.values()
    rows = [
        [tidy(p.problem_id), "yes" if p.reference else "no", tidy(str(declared_shape(p.template)))]
        for p in problems
    ]
    show_sheet(console, Sheet("", ["problem", "truth", "returns"], rows, labels=3))
    mains = sum(problem.index is None for problem in problems)
    console.print(
        f"\nMain problems: {mains}. Checkpoints: {len(problems) - mains}. "
        f"With a truth: {sum(bool(problem.reference) for problem in problems)}."
    )
    console.print(f"SHA-256: {challenges.digest}", soft_wrap=True)


def describe(grade: Grade) -> str:
    also = f" Also: {'; '.join(grade.failed_parts[1:4])}." if grade.failed_parts[1:] else ""
    return tidy(f"{grade.problem_id}: {grade.verdict}. {grade.detail}{also}")


def show_grades(console: Console, graded: Sequence[Graded], summaries: Sequence[Summary]) -> None:
    by_epoch: dict[str, list[Grade]] = {}
    for epoch, grade in graded:
        by_epoch.setdefault(epoch.name, []).append(grade)
    for name, grades in by_epoch.items():
        counts = Counter(grade.verdict for grade in grades).most_common()
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts)
        console.print(tidy(f"{name}: {tally}"), style="bold", soft_wrap=True)
        for grade in grades:
            if grade.detail:
                console.print(f"  {describe(grade)}", soft_wrap=True)
    rows = []
    for row in summaries:
        accuracy = "ungraded" if row.accuracy is None else f"{row.accuracy:.1%}"
        accuracy += "" if row.stderr is None else f" ± {row.stderr:.1%}"
        accuracy += f" of the {row.graded} graded" if 0 < row.graded < row.problems else ""
        reliable = BLANK if row.reliable is None else f"{row.reliable} of {row.graded}"
        count = f"{row.problems} {row.kind}"
        rows.append([tidy(row.run), count, str(row.epochs), accuracy, reliable])
    if rows:
        console.print()
        headings = ["run", "problems", "epochs", "accuracy", "right in 4 of 5"]
        show_sheet(console, Sheet("", headings, rows))
