"""From a model's reply to designs and answers: by tags, or by JSON that a schema enforced."""

import json
import re
from contextlib import suppress
from typing import Any

from boxlab import InputError
from boxlab.core.agent import ARITHMETIC, Question
from boxlab.core.chat import Reply
from boxlab.core.metrics import Metric
from boxlab.core.reading import as_text, read_answer
from boxlab.core.space import Space
from boxlab.text import code_blocks

_THINKING = "think|thinking|reasoning|reflection|scratchpad"
_REASONING = f"{_THINKING}|thoughts?"
_TAG = re.compile(r"(?:\\?<|&lt;) ?(\\?/)? ?([a-z]+) ?\\?(?:>|&gt;)", re.I)
_DECORATION = re.compile(
    r"```[a-z]*\n|[`$]|\*\*+|\\[()\[\]!]|\\(?:left|right)\b|(?<!\S)\*(?=\S)|(?<=\S)\*(?!\S)"
    r"|^ *\* +|(?<=\d)\\,(?=\d{3}\b)",  # a bullet, and the gap in 1\,000
    re.M,
)
_POWER = re.compile(r"(?<=\d) ?\*\* ?(?=[-(]?\d)")  # not bold type: 10**3 is not 103
_DASH_AS_MINUS = re.compile(r"(?:(?<![\w.)])|(?<=\d[eE]))[\u2010-\u2013](?=\.?\d)")
_LATEX_SPACE = re.compile(r"\\[,;: ]")
_NO_CONTENT = ("", "and", "..", "…")  # as when a reply quotes "between <answer> and </answer>"
_LATEX_WRAPPER = re.compile(r"\\(?:boxed|text|mathbf|mathrm)\{([^{}]*)\}")

Schema = dict[str, Any]


def read_tags(text: str, name: str, truncated: bool = False) -> list[str]:
    """What each block called `name` holds, without Markdown. Blocks in reasoning do not count.

    A reply may end in an open block, unless it was `truncated`: 0.2 may have been 0.25.
    """
    blocks, opened = [], None
    spoken = without_reasoning(text, truncated)
    if truncated and spoken == text.strip() and not _TAG.match(spoken):
        return []  # it may all be reasoning, whose opening tag was part of the server's template
    for tag in _TAG.finditer(spoken):
        if tag[2].lower() != name:
            continue
        if opened is not None and (tag[1] or not spoken[tag.end() :].strip()):
            blocks.append(spoken[opened : tag.start()])
        opened = None if tag[1] else tag.end()  # an earlier opening only mentioned the tag
    if opened is not None and not truncated and not blocks:
        blocks.append(spoken[opened:].strip().partition("\n\n")[0])
    return [content for block in blocks if (content := _plain(block)) not in _NO_CONTENT]


def without_reasoning(text: str, truncated: bool = False) -> str:
    """What a reply says outside its thoughts.

    Models often forget to close `<thought>`, so in a finished reply it ends where a last line opens
    a block. An open `<think>` is unfinished reasoning, and runs to the end.
    """
    kept, start, inside = [], 0, None
    for tag in _TAG.finditer(text):
        name = tag[2].lower()
        if not re.fullmatch(_REASONING, name):
            continue
        if inside is None and not tag[1]:
            kept.append(text[start : tag.start()])
            inside, start = name, tag.end()
        elif tag[1] and (inside is None or name[:5] == inside[:5]):
            if inside is None:  # the server's template, or the model, left out the opening
                kept = []
            inside, start = None, tag.end()
    if inside is None:
        kept.append(text[start:])
    elif inside.startswith("thought") and not truncated:
        kept.append(_closing_block(text[start:]))
    return "".join(kept).strip()


def _closing_block(text: str) -> str:
    """The block with which `text` ends, if it does."""
    tags = list(_TAG.finditer(text))
    if len(tags) < 2 or not tags[-1][1] or text[tags[-1].end() :].strip("*`. \n"):
        return ""
    return text[tags[-2].start() :]


def _plain(block: str) -> str:
    text = _LATEX_WRAPPER.sub(r"\1", _LATEX_WRAPPER.sub(r"\1", block.replace("\\_", "_")))
    text = _LATEX_SPACE.sub(" ", _DECORATION.sub("", _POWER.sub("^", text)))
    return _DASH_AS_MINUS.sub("-", text).strip().removesuffix(".").strip()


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
    blocks = [] if reply.truncated else code_blocks(text)  # if no schema was enforced
    text = next((b.code for b in blocks if b.language in ("", "json") and b.code[:1] == "{"), text)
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
