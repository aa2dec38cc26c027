"""Gives the MkDocs site the repository's layout, so that one link works in both."""

import json
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


class Page(File):
    """A page whose source need not end in `.md`."""

    def is_documentation_page(self):
        return True


def on_files(files, config):
    places = str(ROOT), config.site_dir, config.use_directory_urls
    theme = [file for file in files if file.src_dir != config.docs_dir]
    docs = [f"docs/{file.src_uri}" for file in files if file.src_dir == config.docs_dir]
    notebooks = sorted(f"notebooks/{path.name}" for path in ROOT.glob("notebooks/*.ipynb"))
    others = "README.md", "CHANGELOG.md", "LICENSE", *notebooks
    return Files(
        [*theme, *(File(path, *places) for path in docs), *(Page(path, *places) for path in others)]
    )


def on_page_read_source(page, config):
    if page.file.src_uri.endswith(".ipynb"):
        cells = json.loads(page.file.content_string)["cells"]
        return "\n\n".join(part for cell in cells for part in _as_markdown(cell))
    return None


def _as_markdown(cell):
    """A notebook's cell, with the output that was saved."""
    source = "".join(cell["source"])
    yield source if cell["cell_type"] == "markdown" else f"```python\n{source}\n```"
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        if image := "".join(data.get("image/png", "")).strip():
            yield f"![The cell's figure](data:image/png;base64,{image})"
        elif text := "".join(output.get("text") or data.get("text/plain", "")):
            yield f"```text\n{text.rstrip()}\n```"
