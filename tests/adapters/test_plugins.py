"""A real package, built into a wheel and unpacked into a folder on the path."""

import subprocess
import sys
import zipfile

import pytest

import boxlab

PACKAGE = {
    "pyproject.toml": """
[project]
name = "spring-lab"
version = "1"

[project.entry-points."boxlab.envs"]
spring = "spring_lab:Spring"
dugongs = "spring_lab:Spring"
lost = "spring_lab.lost:World"
crashing = "spring_lab.crashing:World"
exiting = "spring_lab.exiting:World"
misspelt = "spring_lab:Sprang"
unfinished = "spring_lab:Unfinished"
number = "spring_lab:NUMBER"

[project.entry-points."boxlab.agents"]
lost_agent = "spring_lab.lost:Agent"
""",
    "spring_lab/__init__.py": '''
import numpyro
import numpyro.distributions as dist
from pydantic import Field

import boxlab

NUMBER = 3


class Unfinished(boxlab.World):
    def design_space(self, rng):
        return boxlab.Box(load=boxlab.Real(0, 5))

    def outcomes(self):
        return (boxlab.Column("stretch"),)

    def model(self, load):
        softness = numpyro.sample("softness", dist.Normal(1.0, 1.0))
        numpyro.sample("stretch", dist.Normal(softness * load, self.noise))


class Spring(Unfinished):
    """How far a spring stretches."""

    noise: float = 1.0
    notes: list[str] = Field(default_factory=list)
    num_particles: int = 1024

    def story(self):
        return "You hang a load on a spring."
''',
    "spring_lab/crashing.py": "print('loading')\nraise RuntimeError('no licence')",
    "spring_lab/exiting.py": "raise SystemExit(0)",
}
BROKEN = ["lost", "crashing", "exiting", "misspelt", "unfinished", "number"]
BEST_EIG = 1.629  # log(1 + 5²) / 2


@pytest.fixture(scope="module", autouse=True)
def _installed(tmp_path_factory):
    source, libraries = (tmp_path_factory.mktemp(name) for name in ("source", "libraries"))
    (source / "spring_lab").mkdir()
    for name, text in PACKAGE.items():
        (source / name).write_text(text)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(libraries)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(libraries)
        yield
    sys.modules.pop("spring_lab", None)


def test_list_shows_it_and_names_each_broken_one(command):
    result = command("list", "--json")
    worlds = result.json["worlds"]
    assert worlds["spring"]["summary"] == "How far a spring stretches."
    assert worlds["spring"]["parameters"] == {"noise": 1.0, "notes": None}
    assert worlds["dugongs"] != worlds["spring"]  # a built-in name cannot be taken over
    assert not worlds.keys() & BROKEN
    assert all(f"{name!r} is left out" in result.err for name in BROKEN)
    table = command("list")
    assert table.code == 0
    assert "How far a spring stretches." in table.out
    assert "'lost_agent' is left out" in table.err


@pytest.mark.slow
def test_make_design_and_run_find_it(command, tmp_path):
    assert boxlab.eig(boxlab.make("spring"), [5]).value[0] == pytest.approx(BEST_EIG, abs=0.02)
    assert command("design", "spring", "--json").json["best"]["design"] == {"load": 5}
    run = command("run", "envs=spring", "exp.num_experiments=1", "--out", tmp_path, "--json")
    (episode,) = run.json["episodes"]
    assert (episode["env"], episode["eig"]) == ("spring", pytest.approx(BEST_EIG, abs=0.02))


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_one_is_a_users_mistake(name, command, tmp_path):
    for result in (command("run", f"envs={name}", "--out", tmp_path), command("design", name)):
        assert result.code == 2
        assert result.err.splitlines()[-1].startswith("boxlab: ")


def test_making_a_suite_says_what_to_do():
    with pytest.raises(boxlab.Unsupported, match="boxlab run envs=physgym"):
        boxlab.make("physgym")
