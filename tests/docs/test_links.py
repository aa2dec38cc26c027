import json
from urllib.parse import unquote

import pytest
from doc_pages import PAGES, ROOT, anchors, links

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def prose(path):
    if path.suffix == ".md":
        return path.read_text()
    cells = json.loads(path.read_text())["cells"]
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def targets(path):
    for link in links(prose(path)):
        if not link.startswith(("https://", "http://")):
            name, _, anchor = unquote(link).partition("#")
            yield link, (path.parent / name).resolve() if name else path, anchor


@pytest.mark.parametrize("path", PAGES + NOTEBOOKS, ids=lambda path: path.stem)
def test_links_and_anchors_lead_somewhere(path):
    broken = [
        link
        for link, target, anchor in targets(path)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page_and_notebook():
    reached = {target for _, target, _ in targets(PAGES[0])}
    assert [path.name for path in PAGES[1:] + NOTEBOOKS if path not in reached] == []
