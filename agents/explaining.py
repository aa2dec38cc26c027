"""A fitted model in words, for a novice or for a language model that chooses experiments."""

import numpy as np

from boxlab import Briefing
from boxlab.core.data import Floats
from boxlab.core.modelling import FittedModel
from boxlab.core.reading import count_words
from boxlab.core.space import Design
from boxlab.llm.prompts import Prompts

from .designers import space_of
from .notebook import Entry

PROMPTS = Prompts(__file__)
MOST_EXAMPLES = 40
MOST_PARAMETERS = 30


def model_notes(entry: Entry) -> str:
    """The best model, as an equation or else a program, with its estimates and its faults."""
    best = entry.models[0]
    findings = best.criticism.findings if best.criticism else ()
    estimates = [
        (each.name, f"{_written(each.estimate)} ({_written(each.low)} to {_written(each.high)})")
        for each in best.estimates[:MOST_PARAMETERS]
    ]
    given = {"estimates": estimates, "means": [] if estimates else _means(best)}
    text = best.equation if estimates and best.equation else best.source
    return PROMPTS("notes", text=text, rows=len(entry.data), findings=findings, **given)


def explanation(entry: Entry, briefing: Briefing, limit: int) -> str:
    """The model's equation or form, and its predictions at as many inputs as the words allow."""
    space, text = space_of(briefing), ""
    assert briefing.metric is not None
    designs = _spread_out(briefing)
    x, best = np.array(list(map(space.inputs, designs))), entry.models[0]
    answers = list(map(_written, entry.answers(x, briefing.metric)))
    summaries = [best.summary, None]
    if best.equation and best.estimates:
        values = ", ".join(f"{each.name} = {_written(each.estimate)}" for each in best.estimates)
        if count_words(equation := f"{best.equation}\nwhere {values}") <= limit / 3:
            summaries.insert(0, equation)  # a longer one would crowd out the predictions
    for summary in summaries:
        for count in range(len(designs), 0, -1):
            places = np.linspace(0, len(designs) - 1, count).round().astype(int)
            examples = [(space.format(designs[place]), answers[place]) for place in places]
            text = PROMPTS("explanation", summary=summary, examples=examples)
            if count_words(text) <= limit:
                return text
    return text


def _spread_out(briefing: Briefing) -> list[Design]:
    """An even grid along a single input, or else a quasi-random sample."""
    space, rng = space_of(briefing), np.random.default_rng(briefing.seed)
    if space.dim == 1:
        points = np.linspace(0, 1, MOST_EXAMPLES // 2 + 1)[:, None]
    else:
        points = space.starting_points(MOST_EXAMPLES, rng)[:MOST_EXAMPLES]
    return list({space.format(d): d for d in map(space.from_unit, points)}.values())


def _means(model: FittedModel) -> list[tuple[str, str]]:
    means = {name: draws.mean(axis=(0, 1)) for name, draws in model.parameter_draws().items()}
    return [(name, _written(mean)) for name, mean in means.items() if mean.size <= MOST_PARAMETERS]


def _written(values: Floats | float) -> str:
    numbers = [f"{float(f'{value:.4g}'):g}" for value in np.ravel(values)]
    return numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
