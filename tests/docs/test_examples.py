"""Every block in the README and the docs is run, written to a file, or checked with a reason."""

import os
import re
import runpy
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from challenge_files import row, write_rows
from doc_checks import NEVER_RUN, check_instead, check_mention, check_names
from doc_pages import PAGES, ROOT, Block, blocks, spans
from doc_players import play_along
from doc_session import FILES, Session
from scripted_server import ScriptedServer

from boxlab.discovery.lineup import choose_baseline
from boxlab.llm.settings import LanguageModelConfig
from boxlab.runner.config import choices
from boxlab.suites.challenges.submission import OFFICIAL_IDS

MOST_NOT_RUN = 8
SITE = Path(__file__).with_name("site")
PROVIDERS = ("OPENAI", "ANTHROPIC", "GEMINI", "DEEPSEEK", "OPENROUTER")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture
def server(monkeypatch):
    """Whatever address an example names, its requests come here."""
    site = runpy.run_path(str(SITE / "sitecustomize.py"))
    models = ["NAME", *(LanguageModelConfig.preset(name).model_name for name in choices("llms"))]
    with ScriptedServer(play_along, models=models) as server:
        monkeypatch.setenv(site["PORT"], str(server.port))
        monkeypatch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        site["divert"](monkeypatch.setattr)
        for provider in PROVIDERS:
            monkeypatch.setenv(f"{provider}_API_KEY", "key-for-the-scripted-server")
        yield server


@pytest.fixture
def session(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    (tmp_path / ".gitconfig").write_text("[user]\nname = docs\nemail = docs@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    session = Session(monkeypatch, capsys)
    yield session
    session.close()
    for name, module in list(sys.modules.items()):  # another page may have a `mine.py` too
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


def provide(need):
    """None if the need is met, or else why not."""
    if need == "pysr":
        return None if os.environ.get("BOXLAB_REQUIRE_PYSR") else choose_baseline()[1]
    if need == "outside data":
        if not (folder := os.environ.get("BOXLAB_TEST_DATA")):
            return "set BOXLAB_TEST_DATA to the folder of outside test data"
        for name, source in {"boxing-gym/results": "boxinggym", "physlit": "physlit"}.items():
            shutil.copytree(Path(folder, source), name, dirs_exist_ok=True)
    return None


@pytest.mark.slow
@each_page
def test_the_examples_run(page, session):
    if not find_spec("pyoperon") and any("operon" in block.text for block in blocks(page)):
        pytest.skip("its examples need pyoperon")
    if (FILES / page.stem).is_dir():
        shutil.copytree(FILES / page.stem, ".", dirs_exist_ok=True)
    if page.stem == "README":  # its reader is in a checkout
        shutil.copytree(ROOT / "docs/data", "docs/data")
    if page.stem == "challenges":  # stands in for the clone
        write_rows(Path("CritPt/data/public_test_challenges/all.json"), [*map(row, OFFICIAL_IDS)])
    skipped = []
    for block in blocks(page):
        if why := provide(block.needs):
            skipped.append(f"{block.where}: {why}")
        else:
            session.follow(block)
    for span in spans(page):
        check_instead(span)
    if skipped:
        pytest.skip(f"the rest ran, but not {'; '.join(skipped)}")


@each_page
def test_every_block_is_accounted_for(page):
    found = blocks(page)
    for place, block in enumerate(found):
        assert block.needs in (None, "pysr", "outside data"), block.where
        if block.language == "python":
            check_names(block.text)
        if block.title:
            first = re.escape(Path(Path(block.title).parts[0]).stem)
            is_used = any(re.search(rf"\b{first}\b", later.text) for later in found[place + 1 :])
            assert is_used, f"{block.where}: no later block uses {block.title}"
        else:
            assert block.language in ("sh", "python", "text") or block.why_not_run, block.where


@each_page
def test_commands_in_the_prose_exist(page):
    for span in spans(page):
        if span.startswith("boxlab "):
            check_mention(span)
        for path in re.findall(
            r"(?<![\w/.-])(?:benchmarks|scripts|notebooks|tests)/[\w/.-]+", span
        ):
            assert (ROOT / path).exists(), span


def test_few_blocks_are_not_run():
    unrun = {b.where: b.why_not_run for page in PAGES for b in blocks(page) if b.why_not_run}
    assert len(unrun) <= MOST_NOT_RUN, unrun
    assert len(NEVER_RUN) <= 5


@pytest.mark.parametrize(
    ("language", "text", "why_not_run"),
    [
        ("sh", "boxlab run envs=nowhere", None),
        ("sh", "boxlab run seed=range(1,3)", None),
        ("sh", "false | cat", None),
        ("sh", "make nothing", None),
        ("sh", "pip install '.[nothing]'", None),
        ("sh", "boxlab run --nothing", "It is long."),
        ("sh", "boxlab run exp.nothing=1", "It is long."),
        ("python", "print(1)  # prints: 2", None),
        ("python", "boxlab.nothing()", "It needs a cluster."),
        ("python", "from boxlab.runner import config", "It needs a cluster."),
    ],
)
def test_a_wrong_example_fails(session, language, text, why_not_run):
    with pytest.raises(Exception, match=r"nothing|nowhere|cannot read|false|promises|public"):
        session.follow(Block("page.md:1", 1, language, None, text + "\n", why_not_run))
