"""How agents learned as their experiments came in, as tables."""

from collections.abc import Sequence

from boxlab.discovery.wording import figure, probability
from boxlab.reports.comparison import mean_text
from boxlab.reports.runs.reading import Episode
from boxlab.reports.sheets import Sheet
from boxlab.runner.record import Record
from boxlab.runner.scores import Section
from boxlab.text import spelled, spelled_value


def loop_sheet(episode: Episode) -> Sheet:
    """Each experiment of a finished episode, with the leading model at each checkpoint."""
    events = Record(episode.file).last_attempt()
    checkpoints = {each["step"]: each for each in events if each["event"] == "checkpoint"}
    rows = []
    for event in (each for each in events if each["event"] == "experiment"):
        step, design, model = event["step"], event["design"], [""] * 3
        if step in checkpoints:
            first = checkpoints[step]["notes"]["pool"][0]
            error = episode.curves.get("error", {}).get(step)
            model = [first["summary"], probability(first["weight"]), figure(error)]
        chosen = spelled(design) if isinstance(design, dict) else spelled_value(design)
        rows.append([str(step), chosen, spelled_value(event["outcome"]), *model])
    title = f"The loop of {episode.agent}, with seed {episode.seed}"
    note = (
        "It chooses each design under the average of its models, and updates them with the "
        f"outcome. The error is the average's {episode.metric}, on new questions."
    )
    headings = ["", "design", "outcome", "leading model", "weight", "error"]
    return Sheet(title, headings, rows, note, labels=4)


def errors_sheet(section: Section[Episode]) -> Sheet:
    """Each agent's mean error after each number of experiments."""
    curves = {row.label: [e.curves.get("error", {}) for e in row.finished] for row in section.rows}
    steps = sorted({step for own in curves.values() for curve in own for step in curve})

    def cell(own: Sequence[dict[int, float]], step: int) -> str:
        return mean_text([curve[step] for curve in own if step in curve], "error")

    rows = [[label, *(cell(own, step) for step in steps)] for label, own in curves.items()]
    return Sheet("Error, by the number of experiments", ["agent", *map(str, steps)], rows)
