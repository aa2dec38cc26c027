"""The pages of the manual, as blocks, commands, links and anchors.

A block is `sh` or `python`, which is run; `text`, which is output; or has a `title="NAME"`, and is
written to that file. A comment before it may say `not run: REASON`, or `needs: pysr`, or
`needs: outside data`.
"""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_MARK = re.compile(r"<!--\s*(not run|needs):\s*(.*?)\s*-->", re.S)


@dataclass(frozen=True)
class Block:
    where: str
    line: int  # of its opening fence
    language: str
    title: str | None
    text: str
    why_not_run: str | None = None
    needs: str | None = None


@cache
def _tokens(text):
    return MarkdownIt().enable("table").parse(text)


def _inline(text):
    return [child for token in _tokens(text) for child in token.children or ()]


def blocks(page):
    tokens, found = _tokens(page.read_text()), []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block"):
            marks = dict(_MARK.findall(before.content)) if before else {}
            title, line = re.search(r'title="(.+?)"', token.info), token.map[0] + 1
            language = token.info.partition(" ")[0]
            parts = title and title[1], token.content, marks.get("not run"), marks.get("needs")
            found.append(Block(f"{page.name}:{line}", line, language, *parts))
    return found


def spans(page):
    """The pieces of inline code."""
    return [child.content for child in _inline(page.read_text()) if child.type == "code_inline"]


def links(text):
    found = [child.attrs.get("href") or child.attrs.get("src") for child in _inline(text)]
    return [*filter(None, found), *re.findall(r'<(?:img|a) [^>]*?(?:src|href)="(.+?)"', text)]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, seen, found = _tokens(page.read_text()), Counter(), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children).lower()
            slug = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def commands(script):
    """Whole commands, each as many lines long as bash needs."""
    pending = ""
    for line in script.splitlines(keepends=True):
        if not pending and line.strip()[:1] in ("", "#"):
            continue
        pending += line
        parsed = subprocess.run(["bash", "-n"], input=pending, text=True, capture_output=True)
        if not (parsed.returncode or parsed.stderr or line.endswith("\\\n")):
            yield pending.strip()
            pending = ""
    assert not pending, f"bash cannot read: {pending}"


def operators(command):
    """The pipes, redirections and the like that stand outside quotes."""
    bare = re.sub(r"""'[^']*'|"[^"]*\"""", "q", command)
    return re.findall(r"[|&;<>]+", re.sub(r"(^|\s)#.*", "", bare))


def words(command):
    """A simple command's arguments, as bash expands them here and now."""
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], text=True)
    return printed.split("\0")[:-1]
