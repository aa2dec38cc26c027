import os
import shutil
import signal
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest
from players import steady
from scripted_server import ScriptedServer, completion
from sweeping import BOXLAB, PATIENCE, WALK, WORLD, count_in, is_gone, results_in, until

from boxlab.files import claim

PRICED = "llms.prices.model=scripted", "llms.prices.input=0", "llms.prices.output=2000"


def talking(server, *more):
    model = f"llms.base_url={server.url}", "llms.model_name=scripted", "llms.max_tokens=500"
    return "run", *WORLD, "agents=llm", *model, *PRICED, "--yes", *more


def for_a_dollar(body):
    return completion(steady(body), usage={"prompt_tokens": 5, "completion_tokens": 500})


@pytest.mark.slow
def test_workers_overlap_their_calls_and_keep_one_cap(command, lab, out, tmp_path):
    together = threading.Barrier(4, timeout=PATIENCE)

    def script(body):
        if len(server.requests) <= 4:
            together.wait()  # only passes if all four are waiting at once
        return for_a_dollar(body)

    with ScriptedServer(script) as server:
        arguments = talking(server, "seed=range(4)")
        capped = command(*arguments, "llms.max_cost=6.5", "--workers=2", "--out", out)
        assert (capped.code, len(server.requests)) == (1, 7)
        assert "$7.00 spent of $6.5" in capped.err
        resumed = command(*arguments, "--out", out, "--json").json["episodes"]
        assert len(server.requests) == 12
        alone = command(*arguments, "--out", tmp_path / "alone", "--json").json["episodes"]
    assert [episode["error"] for episode in resumed] == [episode["error"] for episode in alone]


@pytest.mark.slow
def test_an_episode_that_kills_its_worker_costs_that_episode_only(walk, out, tmp_path):
    result = walk("agents.fate=die,live,idle", "--workers=2", "--json")
    dead, *others = result.json["episodes"]
    assert (result.code, dead["reason"]) == (1, "Its worker died twice (exit status 3).")
    assert [episode["status"] for episode in others] == ["ok", "ok"]
    assert (sorted(count_in(out, "start")), count_in(out, "end")) == ([1, 1, 2], [1, 1, 1])
    assert "Walking in" in result.err
    assert f"Walking in {os.getpid()} " not in result.err


@pytest.mark.slow
def test_a_reply_is_kept_although_its_worker_died_waiting_for_it(command, lab, out):
    def script(body):
        if len(server.requests) == 2:
            children = psutil.Process().children()
            (worker,) = (
                child for child in children if "sweeps.machine" in " ".join(child.cmdline())
            )
            worker.kill()
            until(lambda: not psutil.pid_exists(worker.pid))
        return for_a_dollar(body)

    with ScriptedServer(script) as server:
        result = command(*talking(server, "--workers=2", "--out", out))
    assert (result.code, len(server.requests), count_in(out, "start")) == (0, 3, [2])


def test_a_capped_command_waits_for_another_and_counts_what_it_spent(
    command, lab, out, tmp_path, monkeypatch
):
    def other_command_ends(_):
        shutil.copytree(tmp_path / "other", out, dirs_exist_ok=True)
        held.release()

    with ScriptedServer(for_a_dollar) as server:
        arguments = talking(server, "seed=range(4)", "llms.max_cost=5")
        command(*arguments, "--out", tmp_path / "other")
        out.mkdir()
        held = claim(out / ".capped")
        monkeypatch.setattr(
            "boxlab.runner.sweeps.sweep.time",
            SimpleNamespace(sleep=other_command_ends, monotonic=time.monotonic),
        )
        result = command(*arguments, "--out", out)
    assert "Waiting for another command" in result.err
    assert (result.code, len(server.requests)) == (1, 5)


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_command_leaves_no_worker_and_resumes(start, walk, gate, out, tmp_path, blow):
    heeding = "import signal; signal.signal(2, signal.default_int_handler); "  # as on a terminal
    arguments = "run", *WALK, "seed=range(5)", "--workers=2", "--out", out
    run = start(*BOXLAB[:2], heeding + BOXLAB[2], *arguments, **gate.environment)
    workers = until(lambda: gate.waiting(2))
    run.send_signal(blow)
    assert run.wait(PATIENCE) == (130 if blow == signal.SIGINT else -blow)
    until(lambda: all(map(is_gone, workers)))
    assert walk("seed=range(5)").code == walk("seed=range(5)", out=tmp_path / "clean").code == 0
    assert (results_in(out), count_in(out, "end")) == (results_in(tmp_path / "clean"), [1] * 5)


@pytest.mark.slow
def test_two_commands_share_one_folder(start, walk, gate, out, tmp_path):
    arguments = *BOXLAB, "run", *WALK, "seed=range(60)", "--out", out
    runs = [start(*arguments, f"--workers={count}", **gate.environment) for count in (1, 2)]
    until(lambda: gate.waiting(3))
    gate.open()
    for run in runs:
        run.succeeds()
    walk("seed=range(60)", out=tmp_path / "clean")
    assert (results_in(out), count_in(out, "start")) == (results_in(tmp_path / "clean"), [1] * 60)


@pytest.mark.slow
def test_records_are_the_same_bit_for_bit_for_any_workers_and_order(start, tmp_path):
    # This world's sums are long enough for JAX to split among threads, if it has them.
    arguments = "run", "envs=location_finding_direct", "exp.num_experiments=2", "envs.num_evals=1"
    for workers, seeds in ((1, "seed=1,2"), (2, "seed=2,1")):
        out = tmp_path / str(workers)
        start(
            *BOXLAB, *arguments, seeds, f"--workers={workers}", "--out", out, cwd=tmp_path
        ).succeeds()
    assert results_in(tmp_path / "1") == results_in(tmp_path / "2")


SCRIPT = """
import os, boxlab, numpyro, numpyro.distributions as dist
print("The script ran.")

class Slope(boxlab.World):
    noise: float = 0.5

    def model(self, x):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(slope * x, self.noise))

    def design_space(self, rng):
        return boxlab.Box(x=boxlab.Real(0, 1))

    def outcomes(self):
        return (boxlab.Column("y"),)

    def story(self):
        return "A line."

class Mine(boxlab.Agent):
    def propose(self, observations, correction):
        return 1.0

    def answer(self, observations, questions):
        print("Answered in", os.getpid())
        return [0.0] * len(questions)

for workers in (2, 1):
    report = boxlab.run(
        "envs=Slope", "agents=Mine", "exp.num_experiments=1", "exp.regret=false", workers=workers
    )
print(f"EIG {report.episodes['eig'][0]:.2f}")
"""


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_classes_reach_the_workers(start, lab):
    (lab / "script.py").write_text(SCRIPT)
    run = start(sys.executable, "script.py")
    run.succeeds()
    assert run.said.count("The script ran.") == run.said.count("Answered in") == 1
    assert f"Answered in {run.pid}" not in run.said
    assert "EIG 0.80" in run.said  # log(1 + 1 / 0.5**2) / 2
