"""A report in a language model's words."""

from dataclasses import replace

from boxlab.core.chat import Chat
from boxlab.core.space import Observation
from boxlab.errors import warn
from boxlab.model.world import Narration

TEMPERATURE = 0.7  # as in BoxingGym


def narrate(
    observation: Observation, narration: Narration | None, chat: Chat | None
) -> Observation:
    """The observation with its report reworded. Its numbers, and so its EIG, stay as they are."""
    if narration is None:
        return observation
    chat = chat or _default_narrator(narration.model_name)
    reply = chat.ask(
        [{"role": "user", "content": narration.prompt}],
        purpose="narration",
        temperature=None if chat.temperature is None else TEMPERATURE,
    )
    if reply.truncated or not reply.text.strip():
        warn("The narrator gave no whole sentence, so the world's own wording was used.")
        return observation
    return replace(observation, report=" ".join(f"{narration.opening} {reply.text}".split()))


def _default_narrator(model_name: str) -> Chat:
    from boxlab.llm.client import LanguageModel  # loading openai takes most of a second
    from boxlab.llm.settings import LanguageModelConfig

    return LanguageModel(LanguageModelConfig.preset("openai", model_name=model_name))
