import os
import signal
import sys
import threading
from pathlib import Path

import pytest
from commands import events_in
from players import last, observe, steady
from scripted_server import Raw, ScriptedServer, error

from boxlab.runner.assembly import forecast, plan_episode
from boxlab.runner.config import expand

OWN_LAB = Path(__file__).parents[1] / "runs" / "own_lab" / "conf"
STORED = Path(__file__).parents[1] / "release" / "format-1" / "records"

PRICED = "llms.prices.model=scripted", "llms.prices.input=1000", "llms.prices.output=1000"


def test_a_bad_key_ends_clearly_and_the_rerun_pays_for_nothing_twice(run):
    script = [observe(0.5), error(401, "Bad key."), observe(1), "<answer>1</answer>", "<answer>2"]
    with ScriptedServer(script) as server:
        failed, resumed = run(server), run(server)
    assert (failed.result.code, failed.episode["status"]) == (1, "failed")
    assert "key" in failed.episode["reason"]
    assert len(resumed.requests) == 3
    assert resumed.episode["usage"]["replayed"] == 1


def test_a_model_that_was_given_up_on_is_not_tried_for_each_episode(run):
    with ScriptedServer(error(401, "Bad key.")) as server:
        played = run(server, "seed=1,2,3", "--parallel=1")
    assert len(played.requests) == 1
    assert len({episode["reason"] for episode in played.result.json["episodes"]}) == 1


def test_other_scoring_or_another_folder_replays_with_no_server(run, tmp_path):
    with ScriptedServer(steady) as server:
        first = run(server)
    rescored = run(server, "exp.regret=true", "llms.max_retries=0")
    replayed = run(server, "llms.max_cost=0", "--replay", tmp_path / "runs", out="copy")
    assert first.episode["error"] == rescored.episode["error"] == replayed.episode["error"]
    assert rescored.episode["regret"] > 0


def test_the_cap_holds_across_reruns_until_it_is_raised(run):
    with ScriptedServer(steady) as server:
        capped = run(server, *PRICED, "llms.max_cost=0.3")
        again = run(server, *PRICED, "llms.max_cost=0.3")
        raised = run(server, *PRICED, "llms.max_cost=4")
    assert "spending cap" in capped.episode["reason"]
    assert 0 < len(capped.requests) < 4
    assert again.requests == []
    assert (raised.episode["status"], len(server.requests)) == ("ok", 4)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_lost_replies_count_across_workers_and_reruns(run, workers):
    dollar_each = *PRICED, "llms.prices.input=0", "llms.max_tokens=1000", "llms.max_cost=3"
    dollar_each += "envs=coin", "--config-dir", OWN_LAB  # a worker compiles nothing for it
    with ScriptedServer(Raw(0)) as server:
        capped, again = (
            run(server, *dollar_each, "seed=range(4)", f"--workers={workers}") for _ in "12"
        )
    assert (len(capped.requests), len(again.requests)) == (3, 0)
    assert all("spending cap" in episode["reason"] for episode in again.result.json["episodes"])


def test_a_costly_run_asks_first(run, monkeypatch):
    costly = *PRICED, "llms.max_tokens=2000"
    with ScriptedServer(steady) as server:
        refused = run(server, *costly)
        assert (refused.result.code, refused.requests, refused.events) == (2, [], [])
        assert "--yes" in refused.result.err
        monkeypatch.setattr(sys.stdin, "isatty", lambda: True, raising=False)
        monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
        assert "Nothing was run" in run(server, *costly).result.err
        assert run(server, *costly, "--yes").episode["status"] == "ok"
        assert run(server, *costly).result.code == 0  # nothing is left to pay for


@pytest.mark.parametrize("setting", ["exp=oed", "exp=discovery", "agents=llm_eig"])
def test_the_forecast_is_near_a_run_that_uses_its_tokens(run, setting):
    shared = *PRICED, "llms.max_tokens=150", "exp.num_experiments=[0,3]", setting
    with ScriptedServer(lambda body: f"<thought>{'hm, ' * 130}</thought>{steady(body)}") as server:
        usage = run(server, *shared, "--yes").episode["usage"]
    configs = expand(["agents=llm", "envs.num_evals=2", "llms.model_name=scripted", *shared])
    ahead = forecast(map(plan_episode, configs))
    assert ahead.calls == usage["calls"]
    assert usage["cost"] <= ahead.dollars <= 2 * usage["cost"]


@pytest.mark.parametrize("world", [(), ("envs=coin", "--config-dir", OWN_LAB)])
def test_episodes_overlap_and_score_as_they_would_alone(run, world):
    together = threading.Barrier(4, timeout=60)

    def script(body):
        if len(server.requests) <= 16:
            together.wait()  # only passes if all four are waiting at once
        return steady(body, design=1)

    with ScriptedServer(script) as server:
        overlapped = run(server, "seed=range(4)", *world)
        alone = run(server, "seed=range(4)", *world, "--parallel=1", out="alone")
    assert overlapped.result.code == 0
    assert overlapped.result.json == alone.result.json


@pytest.mark.parametrize("seeds", ["seed=1", "seed=1,2"])
def test_an_interruption_loses_no_finished_turn(run, seeds, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have ignored it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    episodes, released = seeds.count(",") + 1, threading.Event()
    arrived = threading.Barrier(episodes, lambda: os.kill(os.getpid(), signal.SIGINT), 60)

    def script(body):
        if "experiment 2 of" in last(body) and not released.is_set():
            arrived.wait()
            released.wait(60)
            return error(401, "Too late.")  # a good reply could still arrive, and would be kept
        return steady(body)

    with ScriptedServer(script) as server:
        stopped = run(server, seeds)
        released.set()
        resumed = run(server, seeds)
    assert stopped.result.code == 130
    assert "the same command resumes" in stopped.result.err
    assert (resumed.result.code, len(resumed.requests)) == (0, 3 * episodes)


def test_an_agent_without_a_model_is_run_once_for_a_sweep_of_models(command, tmp_path):
    with ScriptedServer(steady) as server:
        result = command(
            *("run", "agents=random,llm", "llms.model_name=ant,bee", f"llms.base_url={server.url}"),
            *("exp.num_experiments=1", "envs.num_evals=1", "exp.regret=false", "--out", tmp_path),
        )
    assert len(list(tmp_path.iterdir())) == 3
    assert "llm ant" in result.out
    assert "llm bee" in result.out


def test_another_model_takes_a_preset_or_the_scientists_settings():
    base = "agents=llm", "exp=discovery", "llms.temperature=0.3"
    (inherited,) = expand([*base, "novice_llms.model_name=small"])
    (preset,) = expand([*base, "novice_llms=ollama", "novice_llms.model_name=small"])
    assert (inherited.novice_llms.model_name, inherited.novice_llms.temperature) == ("small", 0.3)
    assert (preset.novice_llms.model_name, preset.novice_llms.provider) == ("small", "ollama")
    assert preset.llms.provider == "openai"


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        ("critptnocode", "envs=critptnocode envs.ids=quartic*"),
        (
            "death_process_direct_discovery",
            "envs=death_process_direct_discovery exp=discovery exp.num_experiments=[0,2] "
            "envs.num_evals=2",
        ),
    ],
)
def test_the_replies_in_a_stored_record_are_replayed(command, tmp_path, family, overrides):
    events = events_in(next(STORED.glob(f"{family}*")))
    model = f"llms.base_url={events[0]['config']['llms']['base_url']}", "llms.model_name=scripted"
    replay = "llms.max_cost=0", "--replay", STORED, "--out", tmp_path, "--json"
    (episode,) = command("run", "agents=llm", *overrides.split(), *model, *replay).json["episodes"]
    calls = sum(event["event"] == "call" for event in events)
    assert (episode["status"], episode["usage"]["replayed"]) == ("ok", calls)
