"""A language model that proposes differential equations. They are parsed, never run."""

import json
from collections.abc import Sequence

import numpy as np

from boxlab.core.chat import Chat
from boxlab.core.courses import Courses
from boxlab.discovery.regression.equation import plain_name
from boxlab.text import code_blocks

from .conversation import PROMPTS
from .proposer import PROGRAM_TOKENS, SHOWN_ROWS
from .replies import without_reasoning

SYSTEMS = 4  # in a reply
SHOWN_RUNS = 4


class SystemProposer:
    def __init__(self, chat: Chat) -> None:
        self._chat, self._faults = chat, list[tuple[str, str]]()

    def propose(self, courses: Courses, known: str, best: Sequence[str]) -> list[str]:
        """The text of each system. It is told of those that were `refused` last time."""
        shown = []
        for run in courses.runs[:SHOWN_RUNS]:
            count = min(len(run.times), SHOWN_ROWS // min(len(courses.runs), SHOWN_RUNS))
            rows = np.c_[run.values, run.inputs_at(run.times), run.times]
            rows = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
            shown.append([", ".join(f"{value:.4g}" for value in row) for row in rows])
        request = PROMPTS(
            "systems",
            description=courses.description,
            states=[plain_name(column.name) for column in courses.states],
            header=", ".join(json.dumps(column.name) for column in courses.variables),
            runs=shown,
            known=known,
            best=best,
            faults=self._faults,
            count=SYSTEMS,
        )
        self._faults = []
        messages = [{"role": "user", "content": request}]
        reply = self._chat.ask(messages, purpose="systems", max_tokens=PROGRAM_TOKENS)
        blocks = code_blocks(without_reasoning(reply.text, reply.truncated))
        return [block.code for block in blocks if block.is_closed][:SYSTEMS]

    def refused(self, text: str, why: str) -> None:
        self._faults.append((text[:500], why))
