"""An agent made of a designer and a modeller, which learns from its data alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxlab import Agent, Briefing, Unsupported
from boxlab.core.agent import Answers, Question, Workload
from boxlab.core.chat import Chat
from boxlab.core.data import Floats
from boxlab.core.modelling import FittedModel, Modeller
from boxlab.core.settings import build, taken_by
from boxlab.core.space import Observation
from boxlab.registry import MODELLERS

from .designers import space_of
from .explaining import PROMPTS, explanation, model_notes
from .language.llm import LanguageModelAgent
from .notebook import Notebook
from .parts import make_designer, takes_chat

TARGET_DRAWS = 4096


class Scientist(Agent):
    """Updates its models at each checkpoint, and answers from their pool.

    `designer` is a name, a mapping with a `name` and options, or any policy of a study.
    """

    def __init__(
        self,
        modeller: str,
        designer: Any = "random",
        chat: Chat | None = None,
        **options: Any,
    ) -> None:
        factory = MODELLERS.load(modeller)
        self.modeller: Modeller = build(factory, taken_by(factory, chat=chat) | options, modeller)
        self._notebook, self._chat = Notebook(self.modeller), chat
        self.designer = make_designer(designer, chat=chat, notebook=self._notebook)
        designer_chats = takes_chat(self.designer)
        self.model_informed = self.designer.model_informed
        calls = self.modeller.calls_per_fit
        work = Workload(int(designer_chats), 0, calls, self.designer.fits_to_design)
        self.workload = work if calls or designer_chats else None

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        space_of(briefing)
        if briefing.target is not None and not self.modeller.reads_description:
            raise Unsupported(
                f"This agent's models have no {briefing.target!r} to estimate. Give it a `direct` "
                "goal, or let a language model write them: agents=apprentice agents.proposer=llm."
            )
        self.modeller.check(briefing.inputs, briefing.outcomes)
        self.modeller.warm_up()
        self._notebook.begin(briefing, PROMPTS("description", briefing=briefing))
        self.designer.begin(briefing)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return self.designer.propose(observations, correction)

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        entry, metric = self._notebook.after(observations), self.briefing.metric
        assert metric is not None
        if self.briefing.target is None:
            x = np.array([question.inputs for question in questions])
            answers = [answer.tolist() for answer in entry.answers(x, metric)]
        else:
            found = self._target_draws(entry.models, self.briefing.target, questions[0].size)
            answers = [None if found is None else metric.decide(found).tolist()] * len(questions)
        return Answers(answers, notes_on(entry.models))

    def explain(self, observations: Sequence[Observation], request: str, limit: int) -> str:
        """In a language model's words if it uses one anyway, or else in fixed ones."""
        entry = self._notebook.after(observations)
        if self.workload is None or self._chat is None:
            return explanation(entry, self.briefing, limit)
        if not isinstance(speaker := self.designer, LanguageModelAgent):
            speaker = LanguageModelAgent(self._chat)
            speaker.begin(self.briefing)
        return speaker.explain(observations, f"{model_notes(entry)}\n\n{request}", limit)

    def _target_draws(self, models: Sequence[FittedModel], name: str, size: int) -> Floats | None:
        """From the models that name the target, each by its weight."""
        parts, weights = [], []
        for model in models:
            draws = model.parameter_draws().get(name)
            if draws is not None and np.prod(draws.shape[2:]) == size:
                parts.append(draws.reshape(-1, size))
                weights.append(max(model.weight or 0, 1e-12))
        if not parts:
            self.briefing.warn(f"No model had a variable {name!r} of size {size} to answer with.")
            return None
        counts = np.round(TARGET_DRAWS * np.array(weights) / sum(weights)).astype(int)
        evenly = (
            np.linspace(0, len(p) - 1, n).astype(int) for p, n in zip(parts, counts, strict=True)
        )
        return np.concatenate([part[rows] for part, rows in zip(parts, evenly, strict=True)])


def notes_on(models: Sequence[FittedModel]) -> dict[str, Any]:
    best = models[0]
    findings = best.criticism.findings if best.criticism else ()
    model = {
        "summary": best.summary,
        "source": best.source,
        "equation": best.equation,
        "elpd_loo": best.elpd_loo,
        "elpd_se": best.elpd_se,
        "cautions": list(best.cautions),
        "findings": [finding.sentence for finding in findings],
        "details": dict(best.details),
    }
    pool = [{"summary": m.summary, "weight": m.weight} for m in models if m.weight is not None]
    return {"model": model, "pool": pool} if pool else {"model": model}


def apprentice(chat: Chat | None = None, designer: Any = "pool", **options: Any) -> Scientist:
    """Box's Apprentice: writes and criticises PyMC programs, and designs and predicts with them."""
    return Scientist("apprentice", designer, chat, **options)


def operon(chat: Chat | None = None, **options: Any) -> Scientist:
    """Symbolic regression with Operon, in a worker process."""
    return Scientist("operon", chat=chat, **options)


def pysr(chat: Chat | None = None, **options: Any) -> Scientist:
    """Symbolic regression with PySR, in a worker process."""
    return Scientist("pysr", chat=chat, **options)
