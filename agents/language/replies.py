"""From a model's reply to designs and answers: by tags, or by JSON that a schema enforced."""

import json
import re
from contextlib import suppress
from typing import Any

from boxlab import InputError
from boxlab.core.agent import Question
from boxlab.core.answers import ARITHMETIC
from boxlab.core.chat import Reply
from boxlab.core.metrics import Metric
from boxlab.core.reading import as_text, read_answer
from boxlab.core.space import Space

from .tags import read_tags, without_reasoning

Schema = dict[str, Any]


def design_schema(space: Space | None, count: int = 1) -> Schema:
    parts = {"input": {"type": "string"}} if space is None else space.json_parts()
    one = _object(parts)
    return one if count == 1 else _object({"candidates": _array(one, count)})


def answer_schema(question: Question, metric: Metric | None) -> Schema:
    if metric is None:
        return _object({"answer": {"type": "string"}})
    number, size = metric.answer_schema(question.size)
    return _object({"answer": number if size == 1 else _array(number, size)})


def designs_in(reply: Reply, space: Space | None) -> list[object]:
    """The designs that a reply names, in its order, with those that the space can read first."""
    found = [
        read_design(block, space) for block in read_tags(reply.text, "observe", reply.truncated)
    ]
    if not found and (value := _json_object(reply)):
        listed = value["candidates"] if isinstance(value.get("candidates"), list) else [value]
        names = list(design_schema(space)["properties"])
        for item in listed:
            if isinstance(item, dict) and set(item) >= set(names):
                found.append(item[names[0]] if len(names) == 1 else [item[name] for name in names])
    return sorted(found, key=lambda design: not _is_readable(design, space))


def answers_in(reply: Reply) -> list[object]:
    found: list[object] = list(read_tags(reply.text, "answer", reply.truncated))
    value = _json_object(reply)
    return found or ([value["answer"]] if value.get("answer") is not None else [])


def explanation_in(reply: Reply) -> str:
    """As written, without any wrapping. A reply that was cut off counts as far as it goes."""
    text = without_reasoning(reply.text, reply.truncated)
    if found := re.match(r'\W*(?:json\W*)?explanation"\s*:\s*"((?:[^"\\]|\\[^u]|\\u\w{4})*)', text):
        with suppress(ValueError):
            whole: str = json.loads(f'"{found[1]}"', strict=False)
            return whole.encode(errors="ignore").decode()  # half a surrogate pair cannot be sent
    return re.sub(r"</?(?:explanation|answer)>", "", text).strip()


def read_design(text: str, space: Space | None) -> object:
    """`text` without the labels and stray words that stand between it and a design."""
    if space is None or _is_readable(text, space):
        return text
    names = list(space.json_parts())
    with suppress(InputError):
        labels = "|".join(map(re.escape, names))
        pieces = re.split(rf"""["']?\b({labels})\b["']?\s*[:=]""", as_text(text))
        if sorted(pieces[1::2]) == sorted(names):
            given = dict(zip(pieces[1::2], pieces[2::2], strict=True))
            values = [given[name].strip("\"',;[]{}() \n") for name in names]
            if _is_readable(values, space):
                return values
        if not ARITHMETIC.search(text):
            numbers = read_answer(text, len(names), names)
            return numbers[0] if len(numbers) == 1 else numbers
    return text


def _is_readable(design: object, space: Space | None) -> bool:
    try:
        if space is not None:
            space.read(design)
    except InputError:
        return False
    return True


def _json_object(reply: Reply) -> dict[str, Any]:
    text = without_reasoning(reply.text, reply.truncated)
    if not reply.truncated and (fenced := re.search(r"```(?:json)?\s*(\{[^`]*)```", text, re.I)):
        text = fenced[1]  # from a server that does not enforce the schema
    text = text.strip("`\n ").removeprefix("json")
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def _object(properties: dict[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _array(item: Schema, size: int) -> Schema:
    return {"type": "array", "items": item, "minItems": size, "maxItems": size}


EXPLANATION_SCHEMA = _object({"explanation": {"type": "string"}})
