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
    """The best program, with its posterior means and its faults."""
    best = entry.models[0]
    findings = best.criticism.findings if best.criticism else ()
    return PROMPTS("notes", model=best, rows=len(entry.data), means=_means(best), findings=findings)


def explanation(entry: Entry, briefing: Briefing, limit: int) -> str:
    """The model's form, and its predictions at as many inputs as the words allow."""
    space, text = space_of(briefing), ""
    assert briefing.metric is not None
    designs = _spread_out(briefing)
    draws = entry.pool.predict(np.array([space.inputs(design) for design in designs]))
    answers = [_written(briefing.metric.decide(draws[:, row])) for row in range(len(designs))]
    for summary in (entry.models[0].summary, None):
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


def _written(values: Floats) -> str:
    numbers = [f"{float(f'{value:.4g}'):g}" for value in np.ravel(values)]
    return numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
