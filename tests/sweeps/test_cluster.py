import json
import sys
from importlib.resources import files

import psutil
import pytest
from players import steady
from scripted_server import ScriptedServer
from sweeping import BOXLAB, PATIENCE, WALK, WORLD, count_in, results_in, until

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

# Every socket is on loopback, Dask's HTTP status routes included.
SCHEDULER = """
import asyncio, distributed
async def serve():
    async with distributed.Scheduler(
        host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0",
        scheduler_file="scheduler.json",
    ) as scheduler:
        await scheduler.finished()
asyncio.run(serve())
"""
WORKER = """
import asyncio, sys, distributed
async def serve():
    async with distributed.Worker(
        sys.argv[1], host="127.0.0.1", nthreads=1, local_directory=".",
        dashboard=False, dashboard_address="127.0.0.1:0",
    ) as worker:
        await worker.finished()
asyncio.run(serve())
"""


class Cluster:
    """Its nodes stand in a folder of their own."""

    def __init__(self, start, folder):
        folder.mkdir()
        self._start, self.folder = start, folder
        self.scheduler = start(sys.executable, "-c", SCHEDULER, cwd=folder)
        file = folder / "scheduler.json"
        until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, **environment):
        return self._start(
            sys.executable, "-c", WORKER, self.address, cwd=self.folder, **environment
        )

    def run(self, *arguments, **environment):
        return self._start(*BOXLAB, "run", *arguments, "--scheduler", self.address, **environment)


@pytest.fixture
def cluster(start, tmp_path):
    return Cluster(start, tmp_path / "nodes")


def test_a_worker_is_killed_midway_and_nothing_is_lost(cluster, walk, lab, gate, out, tmp_path):
    (lab / "hint.txt").write_text("10")
    arguments = "seed=range(6)", f"agents.hint='{lab / 'hint.txt'}'"
    walk(*arguments, out=tmp_path / "clean")
    run = cluster.run(*WALK, *arguments, "--out", out)
    until(lambda: "has no workers" in run.said)
    for name in ("hint.txt", "walk.py", "walk_steps.py"):  # so no worker can be reading this disk
        (lab / name).unlink()
    doomed, spared = (cluster.add_worker(**gate.environment) for _ in range(2))
    until(lambda: gate.waiting(2))
    until(lambda: count_in(out, "experiment") == [1, 1])  # events arrive as they happen
    doomed.kill()
    until(lambda: "died" in run.said)
    gate.open()
    run.succeeds()
    assert results_in(out) == results_in(tmp_path / "clean")
    assert (sum(count_in(out, "start")), count_in(out, "end")) == (7, [1] * 6)
    assert "Traceback" not in run.said + cluster.scheduler.said + spared.said
    until(lambda: not psutil.Process(spared.pid).children())


def test_a_killed_command_frees_the_cluster_and_no_key_goes_there(
    cluster, command, lab, gate, out, monkeypatch
):
    worker = cluster.add_worker(**gate.environment)
    killed = cluster.run(*WALK, "--out", out)
    until(lambda: gate.waiting(1))
    killed.kill()
    until(lambda: not psutil.Process(worker.pid).children())

    monkeypatch.setenv("MY_KEY", key := "a-key-that-only-the-command-has")
    with ScriptedServer(steady) as server:
        model = f"llms.base_url={server.url}", "llms.api_key_env=MY_KEY"
        where = "--out", out, "--scheduler", cluster.address
        result = command("run", *WORLD, "agents=llm", *model, "seed=1,2", *where)
    assert (result.code, len(server.requests)) == (0, 6)
    assert not any(key in path.read_text() for path in out.iterdir())


MODEL = """
import numpyro, numpyro.distributions as dist
from walk_steps import STEP
design, outcome = {"x": (0.0, 1.0)}, "y"
def model(x):
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal(0, 1)) * x, STEP))
"""


def test_model_files_and_problem_files_travel(cluster, command, lab, out, tmp_path):
    (lab / "line.py").write_text(MODEL)
    (lab / "laws.yaml").write_text((files("boxlab.envs") / "laws" / "textbook.yaml").read_text())
    (lab / "envs").mkdir()
    (lab / "envs" / "mine.yaml").write_text(
        "env_name: physgym\ngoal_name: recover_law\npath: laws.yaml\nstop: 1"
    )
    (lab / "idle.py").write_text(
        "import boxlab\nclass Idle(boxlab.Agent):\n"
        "    def propose(self, *_): return 0.5\n"
        "    def answer(self, _, questions): return [None] * len(questions)"
    )
    arguments = "envs=line.py,mine", "agents=idle.Idle", "exp.num_experiments=1", "exp.regret=false"
    arguments += "--config-dir", ".", "--json", "--out"
    cluster.add_worker()
    there = command("run", *arguments, out, "--scheduler", cluster.address)
    here = command("run", *arguments, tmp_path / "here")
    assert (there.code, here.code) == (0, 0), there.err
    for far, near in zip(there.json["episodes"], here.json["episodes"], strict=True):
        assert far["config"] == near["config"]
        assert (far["eig"], far["error"]) == pytest.approx((near["eig"], near["error"]))


def test_another_boxlab_is_refused_and_a_lost_scheduler_is_named(cluster, walk, out, tmp_path):
    (other := tmp_path / "other" / "boxlab_discovery-0.0.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: boxlab-discovery\nVersion: 0.0.1\n")
    worker = cluster.add_worker(PYTHONPATH=str(other.parent))
    refused = walk("--scheduler", cluster.address)
    assert refused.code == 2
    assert "has boxlab 0.0.1, but this command has" in refused.err
    assert list(out.iterdir()) == []
    worker.kill()

    stranded = cluster.run(*WALK, "--out", out)
    until(lambda: "has no workers" in stranded.said)
    cluster.scheduler.kill()
    assert stranded.wait(PATIENCE) == 2
    assert "The same command resumes" in stranded.said
    assert "Traceback" not in stranded.said
