"""Findings in words and tables, at the terminal and as a page."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console

from boxlab.reports.sheets import BLANK, Sheet, show_sheet
from boxlab.suites.studies.findings import Findings
from boxlab.suites.studies.results import Results
from boxlab.text import tidy

_HEADINGS = {
    "induction": "fail 1",
    "formulation": "fail 2",
    "prediction": "fail 3",
    "structure": "fail N9–12",
    "over_claim": "over-claim",
    "passed": "pass all",
    "eig": "EIG",
}


def summary(found: Findings) -> Iterator[str]:
    audit = found["audit"]
    if found["seal"]:
        yield f"Sealed at {found['sealed']}, SHA-256 {found['seal']}."
    absent = [f"{len(found[kind])} {kind}" for kind in ("failed", "missing") if found[kind]]
    rest = f" ({' and '.join(absent)}), so the figures are provisional" if absent else ""
    yield f"{found['finished']} of {found['trials']} trials finished{rest}."
    if found["cells"]:
        above = ", ".join(audit["stages_above"]) or "no stage"
        yield (
            f"The judges disagree on {found['disagreements']} of {found['cells']} cells "
            f"({found['rate']:.2%}). The threshold of {100 * audit['threshold']:g}% is "
            f"exceeded at {above}."
        )
    if cases := len(audit["cases"]):
        yield f"The audit has decided {audit['decided']} of {cases} cases."
    if count := audit["decided_by_models"]:
        standing = "which count as a person's" if audit["models_count"] else "which do not count"
        yield f"A model made {count} decision(s) in the audit, {standing}."
    if found["withheld"]:
        yield (
            f"The final report is withheld until {audit['blocking']} more are decided. "
            "Use `boxlab study audit`."
        )


def sheets(found: Findings) -> list[Sheet]:
    return [s for s in (_predictions(found), _outcomes(found), _agreement(found)) if s and s.rows]


def _predictions(found: Findings) -> Sheet:
    moments = {"before_audit": "before the audit", "after_audit": "after the audit"}
    moments = moments if found["audit"]["decided"] else {"after_audit": "outcome"}
    rows = [
        [_statement(prediction), *(_resolution(prediction[moment]) for moment in moments)]
        for prediction in found["predictions"] or ()
    ]
    is_open = any("undecided" in cell for row in rows for cell in row[1:])
    note = "An undecided or unscored value meets no condition, and is in no mean." * is_open
    title = "Predictions" + " (provisional: some trials are lacking)" * found["provisional"]
    return Sheet(title, ["prediction", *moments.values()], rows, note, labels=3)


def _statement(prediction: Mapping[str, Any]) -> str:
    rules = [f"{k} if {rule}" for k in ("confirmed", "partial") if (rule := prediction[f"{k}_if"])]
    return "\n".join([tidy(f"{prediction['name']}. {prediction['claim']}"), *rules])


def _resolution(result: Mapping[str, Any]) -> str:
    undecided = [f"{count} undecided"] if (count := result["undecided_trials"]) else []
    return "\n".join([result["outcome"], *result["figures"], *undecided])


def _outcomes(found: Findings) -> Sheet:
    groups = found["outcomes"] or ()
    tallies = list(dict.fromkeys(name for group in groups for name in group["after_audit"]))
    scores = list(dict.fromkeys(name for group in groups for name in group["scores"]))
    scores = [] if "passed" in tallies else scores
    rows = [
        [
            f"{group['player']}\n{group['title']}",
            str(group["trials"]),
            *(_tally(group, name) for name in tallies),
            *(_score(group["scores"].get(name)) for name in scores),
        ]
        for group in groups
    ]
    headings = ["", "trials", *(_HEADINGS.get(name, name) for name in (*tallies, *scores))]
    notes = {
        "Means, ± one standard error.": scores,
        "The stages are 1 induction, 2 formulation and 3 prediction. Over-claiming is counted "
        "among the trials that failed one of them.": "passed" in tallies,
        "An arrow leads from before the audit to after it.": found["audit"]["decided"],
        "+2? means that 2 more are undecided.": any("?" in c for row in rows for c in row[1:]),
    }
    return Sheet("Outcomes", headings, rows, " ".join(filter(notes.get, notes)))


def _tally(group: Mapping[str, Any], name: str) -> str:
    def written(tally: Mapping[str, int]) -> str:
        undecided = f"+{tally['undecided']}?" if tally["undecided"] else ""
        return f"{tally['count']}{undecided}" + (f"/{tally['of']}" if name == "over_claim" else "")

    moments = (group[moment].get(name) for moment in ("before_audit", "after_audit"))
    return " → ".join(dict.fromkeys(written(tally) for tally in moments if tally)) or BLANK


def _score(score: Mapping[str, Any] | None) -> str:
    if score is None:
        return BLANK
    return f"{score['mean']:.4g}" + ("" if score["stderr"] is None else f" ± {score['stderr']:.2g}")


def _agreement(found: Findings) -> Sheet | None:
    if not found["judges"]:
        return None
    groups = found["stages"] | {"stages 1 to 3": found["stages_1_to_3"], "overall": found}
    rows = [
        [
            name,
            f"{of['disagreements']} of {of['cells']}",
            BLANK if of["rate"] is None else f"{of['rate']:.2%}",
            BLANK if of["kappa"] is None else f"{of['kappa']:.2f}",
            "{} : {}".format(*of["adverse"]),
            "{} : {}".format(*of["stricter"]),
            str(of["unusable"]),
        ]
        for name, of in groups.items()
    ]
    first, second = found["judges"]
    note = (
        f"Both judges are models: A is {first}, and B is {second}. A judge's lean shows in its "
        "verdicts against the tested model (a fail, or an over-claim), and in the disagreements "
        "where it alone was against. A cell with an unusable verdict is in no other column. "
        "Pooling stages can raise kappa."
    )
    headings = ["stage", "disagree", "rate", "kappa", "against A : B", "alone A : B", "unusable"]
    return Sheet("The judges", headings, rows, note)


def remarks(found: Findings) -> dict[str, list[str]]:
    listed = {
        f"{kind.title()} trials": [f"{one['trial']}: {one['reason']}" for one in found[kind]]
        for kind in ("failed", "missing")
    } | {"Deviations": found["deviations"], "Cautions": found["cautions"]}
    return {title: lines for title, lines in listed.items() if lines}


def show_findings(console: Console, found: Findings) -> None:
    console.print(tidy(found["title"]), style="bold")
    for line in summary(found):
        console.print(tidy(line), soft_wrap=True)
    for sheet in sheets(found):
        # Before and after the audit, side by side, would not fit 80 columns.
        rows = [[cell.replace(" → ", "\n→ ") for cell in row] for row in sheet.rows]
        console.print()
        show_sheet(console, sheet._replace(rows=rows))
    for title, lines in remarks(found).items():
        console.print(f"\n{title}", style="bold")
        for line in lines:
            console.print(f"- {tidy(line)}", soft_wrap=True)


def page_parts(results: Results, found: Findings) -> dict[str, Any]:
    """For the macro `study` of the pages."""
    parts = {"summary": list(summary(found)), "sheets": sheets(found), "remarks": remarks(found)}
    return parts | {"title": results.title, "cases": list(results.cases())}


def report_page(results: Results, found: Findings) -> bytes:
    from boxlab.reports.page import render

    return render("study", study=page_parts(results, found))
