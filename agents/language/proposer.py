"""A language model that writes PyMC programs for the Apprentice."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, validate_call

from boxlab.core.chat import Chat, ContextOverflow, Message
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import Proposal, Proposer, Round
from boxlab.text import code_blocks

from .conversation import PROMPTS
from .replies import without_reasoning

PROGRAM_TOKENS = 2048
SHOWN_ROWS = 40
SHOWN_LEVELS = 12


class LanguageModelProposer(Proposer):
    """Asks for `programs` different programs a round, and sends each error back for repair."""

    reads_description = True

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        chat: Chat,
        *,
        programs: PositiveInt = 2,
        repairs: NonNegativeInt = 2,
        exemplars: NonNegativeInt = 3,
    ) -> None:
        self._chat, self._repairs, self._exemplars = chat, repairs, exemplars
        self.calls_per_round = programs

    def propose(self, round: Round) -> Sequence[Proposal]:
        if round.criticism is not None and not round.criticism.findings:
            return []
        written: list[Proposal] = []
        for _ in range(self.calls_per_round):
            try:
                proposal = self._write(round, written, SHOWN_ROWS, self._exemplars)
            except ContextOverflow:
                proposal = self._write(round, written, SHOWN_ROWS // 4, min(self._exemplars, 1))
            if proposal in written:
                break  # the same request would only get the same reply
            written.append(proposal)
        # One that still fails goes last, so that the loop can report why it was dropped.
        return sorted(written, key=lambda proposal: -round.screen(proposal).score)

    def _write(
        self, round: Round, written: Sequence[Proposal], rows: int, exemplars: int
    ) -> Proposal:
        request = PROMPTS(
            "program",
            description=round.data.description,
            **_table(round.data, rows),
            best=round.best[:exemplars],
            findings=round.criticism.findings if round.criticism else (),
            written=written,
        )
        opening = [_message("system", PROMPTS("modeller")), _message("user", request)]
        proposal, fault = self._ask(opening, "program", round)
        with suppress(ContextOverflow):
            for _ in range(self._repairs):
                if fault is None:
                    break
                failed = _message("assistant", proposal.source or "…")
                repair = _message("user", PROMPTS("repair", fault=fault))
                proposal, fault = self._ask([*opening, failed, repair], "repair", round)
        return proposal

    def _ask(
        self, messages: Sequence[Message], purpose: str, round: Round
    ) -> tuple[Proposal, str | None]:
        reply = self._chat.ask(messages, purpose=purpose, max_tokens=PROGRAM_TOKENS)
        source = without_reasoning(reply.text, reply.truncated)
        if reply.truncated:  # half a program may still run, so only whole blocks count
            ends = [block.span.stop for block in code_blocks(source) if block.is_closed]
            if not ends:
                fault = "Your reply was cut off. Be briefer."
                return Proposal("", "a reply that was cut off"), fault
            source = source[: ends[-1]]
        summary = _comment("model", source) or f"a program by {self._chat.model_name}"
        proposal = Proposal(source, summary, _comment("change", source))
        return proposal, round.screen(proposal).error


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _comment(label: str, source: str) -> str:
    found = re.search(rf"^[ \t]*#[ \t]*{label}:(.*)", source, re.I | re.M)
    return " ".join(found[1].split())[:200] if found else ""


def _table(data: Dataset, most: int) -> dict[str, object]:
    """Names and labels are quoted, so that none of them reads as part of the request."""
    values = np.hstack([data.x, data.y])
    columns = (*data.inputs, *data.outcomes)
    shown = np.linspace(0, len(data) - 1, min(len(data), most)).round().astype(int)
    notes = [_describe(*pair) for pair in zip(columns, values.T, strict=True)]
    return {
        "inputs": notes[: len(data.inputs)],
        "outcomes": notes[len(data.inputs) :],
        "size": len(data),
        "header": ", ".join(_quoted(column.name) for column in columns),
        "rows": [", ".join(f"{value:.6g}" for value in row) for row in values[shown]],
    }


def _describe(column: Column, values: Floats) -> str:
    if column.kind == "category":
        text = f"integer codes of {len(column.levels)} unordered categories"
    elif column.kind == "binary":
        text = f"either {column.low:g} or {column.high:g}"
    else:
        text = "real numbers" if column.kind == "real" else "whole numbers"
        if column.low is not None and column.high is not None:
            text += f", possible from {column.low:g} to {column.high:g}"
        if len(values):
            text += f", seen from {values.min():.4g} to {values.max():.4g}"
            text += f" with mean {values.mean():.4g} and sd {values.std():.4g}"
    codes = enumerate(column.levels[:SHOWN_LEVELS], int(column.low or 0))
    labels = ", ".join(f"{code} is {_quoted(label)}" for code, label in codes if label != str(code))
    return f"data[{_quoted(column.name)}]: {text}" + (f" ({labels})" if labels else "")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
