import runpy

from doc_pages import ROOT


def test_the_reference_is_what_the_code_says():
    pages = dict(runpy.run_path(str(ROOT / "scripts/write_reference.py"))["pages"]())
    assert set(pages) == set((ROOT / "docs/reference").iterdir())
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make reference`"
