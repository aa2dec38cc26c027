"""Whether an answer can be scored, which an agent may be told: it says nothing of the truth."""

import re

from boxlab.core.agent import Question
from boxlab.core.metrics import Metric
from boxlab.errors import InputError

# Picking the one number out of "sqrt(2)" or "5k" would give a value that nobody meant.
ARITHMETIC = re.compile(
    r"\b(?:sqrt|exp|log|ln|sin|cos|pi|hundred|thousand|million|billion)\b|[√π^×*\\¼-¾⅐-⅞]"
    r"|\d(?:[kKM]\b|[⁰¹²³⁴-⁹⁻])|\b(?i:minus|negative) \.?\d"
)


def answer_fault(answer: object, question: Question, metric: Metric | None) -> str | None:
    """Why the answer cannot be scored, if it cannot. A hand-written goal takes any text."""
    if metric is None:
        return None
    if isinstance(answer, str) and ARITHMETIC.search(answer):
        return "Give plain numbers, with no arithmetic left to do."
    try:
        metric.read(answer, question.size, question.names)
    except InputError as error:
        return str(error)
    return None
