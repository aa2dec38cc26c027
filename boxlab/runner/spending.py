"""A rough forecast of what a run will pay for language models, made before it starts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from boxlab.core.agent import Workload
from boxlab.llm.budget import estimate_cost
from boxlab.llm.settings import LanguageModelConfig
from boxlab.runner.assembly import Plan

ASK_ABOVE = 5.0  # dollars

_CHARACTERS_PER_TOKEN = 3  # briefings are dense with numbers
_REQUEST_TOKENS = 100
_REMEMBERED_TOKENS = 200  # of a reply; hidden reasoning is paid for once, and not sent back
_PAID_TOKENS = 1000
_PROGRAM_PROMPT_TOKENS = 3000


@dataclass(frozen=True)
class Forecast:
    calls: int
    dollars: float  # for the models whose prices are known
    unpriced: tuple[str, ...]


def forecast(plans: Iterable[Plan]) -> Forecast:
    calls, dollars, unpriced = 0, 0.0, set()
    for plan, times in Counter(plans).items():  # one plan stands for all its seeds
        for model, count, prompt_tokens, reply_tokens in _batches(plan):
            cost = estimate_cost(model, count * prompt_tokens, count * reply_tokens)
            calls, dollars = calls + times * count, dollars + times * (cost or 0.0)
            if cost is None and count:
                unpriced.add(model.model_name)
    return Forecast(calls, dollars, tuple(sorted(unpriced)))


def _batches(plan: Plan) -> Iterator[tuple[LanguageModelConfig, int, int, int]]:
    """A model, a number of calls, and the mean tokens of their prompts and of their replies."""
    config, work = plan.config, plan.workload or Workload()
    checkpoints, questions = config.exp.num_experiments, config.envs.num_evals
    budget, limit = checkpoints[-1], config.envs.com_limit
    opening = plan.briefing_length // _CHARACTERS_PER_TOKEN + 2 * _REQUEST_TOKENS
    if model := config.llms:
        reply = min(model.max_tokens, work.reply_tokens)
        turn = work.per_experiment * (_REQUEST_TOKENS + min(reply, _REMEMBERED_TOKENS))
        yield model, work.per_experiment * budget, opening + turn * budget // 2, reply
        asked = work.per_question * (1 if config.exp.has_novice else questions)
        for step in checkpoints:
            yield model, asked, opening + turn * step + work.history_tokens, reply
        fits = len(checkpoints) + budget * work.fits_to_design
        yield model, work.per_fit * fits, _PROGRAM_PROMPT_TOKENS, _PAID_TOKENS
    if model := config.novice_llms:
        reply = min(model.max_tokens, _PAID_TOKENS)
        yield model, questions * len(checkpoints), opening + 2 * limit, reply
    if config.judges() and config.problem and (suite := config.suite()):
        for model in config.judges():
            yield model, *suite.judging(config.problem), min(model.max_tokens, _PAID_TOKENS)
    if model := config.narrator_llms:
        yield model, budget, 2 * _REQUEST_TOKENS, min(model.max_tokens, _PAID_TOKENS)
