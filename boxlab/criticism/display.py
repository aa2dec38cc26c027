"""A criticism as text and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from boxlab.core.criticism import Criticism, Finding
from boxlab.criticism.fitted import Fitted
from boxlab.criticism.significance import p_text
from boxlab.text import spelled, tidy


def as_json(criticism: Criticism, fitted: Fitted) -> dict[str, Any]:
    return {
        "findings": [asdict(finding) for finding in criticism.findings],
        "passed": [_without_plot(finding) for finding in criticism.passed],
        "rows": len(fitted.data),
        "diagnostics": fitted.diagnostics and asdict(fitted.diagnostics),
        "warnings": fitted.diagnostics.warnings() if fitted.diagnostics else [],
        "notes": [*fitted.notes, *criticism.notes],
    }


def show(console: Console, criticism: Criticism, fitted: Fitted) -> None:
    data, sampler = fitted.data, fitted.diagnostics
    along = f", along {_names([column.name for column in data.inputs])}" if data.inputs else ""
    outcomes = _names([column.name for column in data.outcomes]) or "the priors"
    console.print(tidy(f"Checked {outcomes} in {len(data):,} rows{along}."))
    if sampler:
        r_hat = "unknown" if sampler.r_hat is None else f"{sampler.r_hat:.3f}"
        size = "unknown" if sampler.ess is None else f"{sampler.ess:,.0f}"
        console.print(f"R-hat {r_hat}, ESS {size}, divergences {sampler.divergences}.")
        for warning in sampler.warnings():
            console.print(f"Warning: {warning}", style="yellow")
    console.print()
    show_findings(console, criticism.findings)
    if not criticism.findings:
        verdict = "No fault was found." if criticism.passed else "Nothing was checked."
        console.print(verdict, style="bold")
    failed = {finding.name for finding in criticism.findings}
    if passed := list(dict.fromkeys(f.name for f in criticism.passed if f.name not in failed)):
        console.print(f"Passed: {', '.join(passed)}.")
    for note in (*fitted.notes, *criticism.notes):
        console.print(tidy(f"Note: {note}"))


def show_findings(console: Console, findings: Sequence[Finding]) -> None:
    if len(findings) > 1:
        console.print("Mend the first fault first: it may be the cause of the others.\n")
    for finding in findings:
        p_value = "" if finding.p_value is None else f" ({p_text(finding.p_value)})"
        console.print(f"{finding.name}{p_value}", style="bold red")
        console.print(Padding(Text(described(finding)), (0, 0, 1, 2), expand=False))


def described(finding: Finding) -> str:
    test = f" It should show best at {spelled(finding.experiment)}." if finding.experiment else ""
    return tidy(finding.sentence) + test


def _without_plot(finding: Finding) -> dict[str, Any]:
    return {key: value for key, value in vars(finding).items() if key not in ("plot", "experiment")}


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(f"'{name}'" for name in names[:8]) + more
