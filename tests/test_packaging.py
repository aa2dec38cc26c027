import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import boxlab
from boxlab.process.sandbox import why_unconfined

ROOT = Path(__file__).parent.parent
FOLDERS = ("boxlab", "envs", "goals", "agents", "conf")


INSTALLED = """
import json, sys
from pathlib import Path
import boxlab.envs
from boxlab.process.sandbox import Sandbox, run_code

site = Path(boxlab.envs.__file__).parents[2]
private = [*map(Path, sys.argv[1:]), *site.glob("boxlab/envs/__pycache__/*")]
private += [path for name in ("envs", "goals", "conf") for path in site.glob(f"boxlab/{name}/*.*")]
source = Path("handler.py").read_text()
request = {"paths": list(map(str, private))}
script = run_code(source + "result = readable(paths)", inputs=request)
handled = Sandbox("test", "handler.py").call(request)
print(json.dumps([str(site), len(private), handled, script.result]))
"""
HANDLER = """
def readable(paths):
    import platformdirs
    found = []
    for path in paths:
        try:
            found.append(open(path, "rb").name)
        except PermissionError:
            pass
    return found

def handle(request):
    import boxlab.agents, boxlab.errors
    return readable([boxlab.agents.__file__, *request["paths"]])
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("build")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)
    with zipfile.ZipFile(next((copy / "dist").iterdir())) as archive:
        yield archive


def test_the_wheel_holds_every_source_file_under_one_name(wheel):
    packed = {name for name in wheel.namelist() if ".dist-info" not in name}
    sources = {
        ("" if folder == "boxlab" else "boxlab/") + path.relative_to(ROOT).as_posix()
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".yaml", ".typed", ".md")
        or (path.parent.name == "templates" and path.is_file())
    }
    assert packed == sources


@pytest.mark.skipif(why_unconfined() is not None, reason="code cannot be confined here")
@pytest.mark.parametrize("layout", ["project is the venv", "project in site-packages", "target"])
def test_an_installed_sandbox_hides_the_answers_and_the_project(wheel, tmp_path, layout):
    prefix = tmp_path / "my venv é"
    venv.create(prefix, symlinks=True)
    libraries = next(prefix.glob("lib/python*/site-packages"))
    (libraries / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    project = libraries / "project" if layout == "project in site-packages" else prefix
    site = project if layout == "target" else libraries
    wheel.extractall(site)
    private = [project / ".env", project / "runs/a.jsonl", project / "lib/notes.txt"]
    private += [libraries / "cache/answers.json", libraries / "my_worlds.py"]
    points = libraries / "my_worlds-1.dist-info/entry_points.txt"
    for path in (*private, points):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("[boxlab.envs]\nmine = my_worlds:Mine")
    points.with_name("METADATA").write_text("Name: my_worlds")
    (libraries / "shortcut").symlink_to(project)
    (project / "handler.py").write_text(HANDLER)
    printed = subprocess.check_output(
        [prefix / "bin/python", "-c", INSTALLED, *private],
        cwd=project,
        env={"BOXLAB_CACHE": str(libraries / "cache")},
    )
    used, tried, by_handler, by_script = json.loads(printed)
    assert (used, by_handler, by_script) == (str(site), [f"{site}/boxlab/agents/__init__.py"], [])
    assert tried > 20


def test_every_public_name_resolves():
    named = [name for name in boxlab.__all__ if name != "FINISHED"]
    assert [getattr(boxlab, name).__name__ for name in named] == named
    assert boxlab.FINISHED is not None


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, boxlab.cli.main; print({'jax', 'numpy', 'pymc', 'hydra'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
