import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import boxlab

ROOT = Path(__file__).parent.parent
FOLDERS = ("boxlab", "envs", "goals", "agents", "conf")


def test_the_wheel_holds_every_source_file_under_one_name(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
    sources = {
        ("" if folder == "boxlab" else "boxlab/") + path.relative_to(ROOT).as_posix()
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".yaml", ".typed")
    }
    assert packed == sources


def test_every_public_name_resolves():
    assert [getattr(boxlab, name).__name__ for name in boxlab.__all__] == boxlab.__all__


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, boxlab.cli.main; print({'jax', 'numpy', 'pymc', 'hydra'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
