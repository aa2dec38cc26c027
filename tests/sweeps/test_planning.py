import os
import sys
import types
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from sweeping import WALK, WORLD

import boxlab
from boxlab.runner.config import Composer, expand
from boxlab.runner.folder import record_name
from boxlab.runner.services import Shared
from boxlab.runner.sources import Fingerprint
from boxlab.runner.sweeps import machine
from boxlab.runner.sweeps.agenda import Agenda
from boxlab.runner.sweeps.episodes import Kind, plan_sweep
from boxlab.runner.sweeps.progress import ShownTally, Tally
from boxlab.runner.sweeps.shipping import pack


def test_values_set_after_the_merge_are_hydras_own():
    overrides = ["envs=physgym", "++include_prior=false", "++llms.extra_body={a:1}", "~envs.noise"]
    composer = Composer(None)  # it registers the configs' resolver
    with initialize_config_module("boxlab.conf", version_base=None):
        expected = OmegaConf.to_container(compose("boxlab", overrides), resolve=True)
    assert composer.compose(overrides).values == expected
    assert expected["envs"]["include_prior"] is False


def test_seeds_share_one_plan_unless_a_value_follows_them():
    episodes, _ = plan_sweep(expand(["seed=range(500)", "agents=random,oracle"]))
    assert [(e.seed, e.config.agent) for e in episodes[1:3]] == [(0, "oracle"), (1, "random")]
    assert (len(episodes), len({episode.setting for episode in episodes})) == (1000, 2)
    assert episodes[-1].name == record_name(episodes[-1].config)
    following = expand(["seed=3,4", "envs.num_evals=${seed}"])
    assert [config.envs.num_evals for config in following] == [3, 4]
    with pytest.raises(boxlab.InputError, match="seed=-1"):
        expand(["seed=1,-1"])


@pytest.mark.parametrize(
    ("overrides", "workers"),
    [
        ("agents=apprentice", 1),
        ("agents=random,oracle seed=1,2", 1),
        ("agents=llm seed=range(32)", 1),
        ("agents=llm seed=range(1000)", 6),
        ("agents=human seed=range(100)", 1),
        ("agents=apprentice seed=1,2,3", 3),
        ("agents=oracle seed=range(1000)", 6),
    ],
)
def test_workers_start_where_there_is_use_and_room_for_them(monkeypatch, overrides, workers):
    monkeypatch.setattr(machine, "_cores", lambda: 8)
    monkeypatch.setattr(machine, "_free_bytes", lambda: 10e9)
    episodes, _ = plan_sweep(expand(overrides.split()))
    seconds = sum(episode.setting.seconds for episode in episodes)
    assert machine.worthwhile_workers(len(episodes), seconds) == workers


def test_each_worker_keeps_to_a_world_of_its_own(tmp_path):
    episodes, _ = plan_sweep(expand(["seed=1,2,3", "envs.env_params.N=10,20"]))
    agenda, met = Agenda(episodes, tmp_path, (), Shared(), Tally()), {"a": set(), "b": set()}
    for worker in "ababab":
        episode, _, claim = agenda.take(Kind.COMPUTING, worker)
        claim.release()
        met[worker].add(episode.config.envs.env_params["N"])
    assert met == {"a": {10}, "b": {20}}
    assert not agenda.has(Kind.COMPUTING)


def test_a_long_run_logs_a_few_lines_with_the_time_left(lab, capsys, monkeypatch):
    episodes, _ = plan_sweep(expand([*WALK, "seed=range(10000)"]))
    now = [0.0]
    monkeypatch.setattr(
        "boxlab.runner.sweeps.progress.time", types.SimpleNamespace(monotonic=lambda: now[0])
    )
    tally, budget = ShownTally(), Shared().budget
    tally.begin(episodes, episodes[2000:], budget)
    for episode in episodes[2000:]:
        now[0] += 1 / 32
        budget.charge(0.01, "")
        tally.played(episode, {"status": "ok"}, 0.5)
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == [
        "2,000 of 10,000 episodes are already on record.",
        "2,960 of 10,000 episodes, about 4 min left, $9.60 spent",
    ]
    assert (len(lines), lines[-1]) == (10, "10,000 of 10,000 episodes, $80.00 spent")


CELL = """
import boxlab
SCALE = 2
def guess():
    return SCALE
class Mine(boxlab.Agent):
    def propose(self, observations, correction):
        return 1.0
    def answer(self, observations, questions):
        return [guess() for self.results in questions]
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs code as a notebook does."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    return lambda code: exec(code, vars(main)) or main


@pytest.mark.parametrize(
    ("edited", "is_same"),
    [
        (f"# A comment\n{CELL}\nresults = 5", True),
        (CELL.replace("SCALE = 2", "SCALE = 3"), False),
        (CELL.replace("return SCALE", "return -SCALE"), False),
        (CELL.replace("1.0", "1.5"), False),
    ],
)
def test_a_notebooks_class_is_known_by_its_code_and_what_it_uses(cell, edited, is_same):
    before = Fingerprint(cell(CELL).Mine).digest
    assert (Fingerprint(cell(edited).Mine).digest == before) == is_same


@pytest.mark.parametrize(
    ("imports", "step"),
    [("import walk_steps", "walk_steps.step()"), ("from walk_steps import step", "step()")],
)
def test_a_class_that_holds_a_modules_old_code_is_not_taken_for_the_new(cell, lab, imports, step):
    def name():
        return plan_sweep(expand([*WORLD, "agents=Mine"]))[0][0].name

    (lab / "walk_steps.py").write_text("STEP = 1\ndef step(): return 1")
    cell(f"{imports}\n{CELL.replace('1.0', step)}")
    first = name()
    (lab / "walk_steps.py").write_text("STEP = 1\ndef step(): return 20")
    with_old_code = name()
    cell(imports)
    assert len({first, with_old_code, name()}) == 3


def test_run_reports_on_its_own_episodes_and_takes_a_notebooks_class(cell, lab, out):
    cell(CELL)
    first = boxlab.run(*WORLD, "agents=Mine", "seed=1,2", out=out).episodes
    cell("SCALE = 3")
    second = boxlab.run(*WORLD, "agents=Mine", "seed=1,2", out=str(out)).episodes
    assert list(second["agent"]) == ["Mine", "Mine"]
    assert list(second["error"] - first["error"]) == pytest.approx([1, 1])


def test_a_class_that_cannot_travel_is_played_here_unless_workers_were_asked_for(
    cell, lab, out, monkeypatch, capsys
):
    cell(CELL + "import threading\nMine.lock = threading.Lock()")
    with pytest.raises(boxlab.InputError, match="Mine cannot be sent to a worker"):
        boxlab.run(*WORLD, "agents=Mine", out=out, workers=2)
    monkeypatch.delenv("BOXLAB_WORKERS")
    monkeypatch.setattr("boxlab.runner.sweeps.sweep.worthwhile_workers", lambda *_: 2)
    assert list(boxlab.run(*WORLD, "agents=Mine", out=out).episodes["status"]) == ["ok"]
    assert "played in this process" in capsys.readouterr().err


def test_the_files_that_travel_are_the_named_ones_and_never_a_key(lab):
    for name in (".env", "table.csv", "other.csv", "data/.env", "data/a.txt"):
        (lab / name).parent.mkdir(exist_ok=True)
        (lab / name).write_text("1")
    (lab / "walk_steps.py").write_text("STEP = 1\nFILES = './.env', 'table.csv'")
    (episode,), _ = plan_sweep(expand([*WALK, "agents.hint=data/"]))
    parcel = pack([episode.setting.plan.sources], with_files=True)
    sent = {path.relative_to(lab).as_posix() for path in parcel.files}
    assert sent == {"walk.py", "walk_steps.py", "table.csv", "data/a.txt"}


def test_a_model_file_behind_a_link_is_found_by_a_worker_with_another_disk(lab, tmp_path):
    (lab / "line.py").write_text(
        "import numpyro, numpyro.distributions as dist\n"
        "design = {'x': (0.0, 2.0)}\noutcome = 'y'\n"
        "def model(x):\n"
        "    numpyro.sample('y', dist.Normal(numpyro.sample('a', dist.Normal(0, 1)) * x, 1.0))\n"
    )
    (tmp_path / "home").symlink_to(lab)
    (episode,), _ = plan_sweep(expand([f"envs='{tmp_path}/home/line.py'", "agents=walk.Walker"]))
    parcel = pack([episode.setting.plan.sources], with_files=True)
    (tmp_path / "node").mkdir()
    os.chdir(tmp_path / "node")
    parcel.unpack()
    found = Path(parcel.relocated(episode.config).envs.env_name)
    assert found.is_relative_to(tmp_path / "node")
    assert found.read_text() == (lab / "line.py").read_text()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([["seed=1"]], {}, "as text"),
        (WALK, {"workers": 0}, "workers must be a whole number"),
        (WALK, {"parallel": 0}, "parallel must be"),
        (WALK, {"scheduler": "nonsense://127.0.0.1:1"}, "no Dask scheduler"),
        (["agents=walk.Walkr"], {}, "Did you mean 'Walker'"),
        (["agents=llm", "seed=range(1000)"], {}, "yes=True"),
    ],
)
def test_a_mistake_in_python_names_its_cause(lab, out, arguments, options, message):
    with pytest.raises(boxlab.InputError, match=message):
        boxlab.run(*arguments, out=out, **options)
    assert list(out.glob("*")) == []
