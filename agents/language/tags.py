"""The `<observe>` and `<answer>` blocks of a reply, as models really write them."""

import re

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
