from pathlib import Path

import pytest
from players import answer, steady
from scripted_server import ScriptedServer

from boxlab import Agent, InputError
from boxlab.runner.assembly import make_agent, plan_episode
from boxlab.runner.config import OTHER_MODELS, expand
from boxlab.runner.services import Services

# An agent with no posterior, and no scores, since these tests are about the narrator alone.
NARRATED = "envs=morals_direct", "agents=random", f"agents.agent_name={__name__}.Idle"
OWN_LAB = "--config-dir", Path(__file__).parents[1] / "runs" / "own_lab" / "conf"


class Idle(Agent):
    def __init__(self, **_):
        pass

    def propose(self, observations, correction):
        return self.briefing.space.example

    def answer(self, observations, questions):
        return [None] * len(questions)


def test_the_scientists_key_does_not_follow_the_novice_to_another_server(run, monkeypatch):
    monkeypatch.setenv("FIRST_KEY", "for-the-scientist")
    keyed = "exp=discovery", "envs=coin", "llms.api_key_env=FIRST_KEY", *OWN_LAB
    with ScriptedServer(steady) as scientist, ScriptedServer(answer(7)) as novice:
        apart = run(scientist, *keyed, f"novice_llms.base_url={novice.url}")
        together = run(scientist, *keyed, "novice_llms.model_name=pupil")
    assert apart.episode["status"] == together.episode["status"] == "ok"
    assert {sent.get("authorization") for sent in scientist.headers} == {"Bearer for-the-scientist"}
    assert {sent.get("authorization") for sent in novice.headers} == {None}


def test_another_provider_has_its_own_address_and_key():
    scientist = "llms.base_url=http://localhost:1/v1", "llms.api_key_env=FIRST_KEY"
    scientist += ("llms.api=responses",)
    for other in ("novice_llms.provider=vllm", "+llms@novice_llms=vllm"):
        (config,) = expand([*scientist, other])
        assert (config.llms.provider, config.novice_llms.api_key_env) == ("openai", None)
        assert (config.novice_llms.url, config.novice_llms.api) == (
            "http://localhost:8000/v1",
            None,
        )


@pytest.mark.usefixtures("no_inference")
def test_the_cap_holds_where_only_another_model_is_called(run):
    with ScriptedServer("Children come first.") as server:
        narrator = "narrator_llms=llamacpp", f"narrator_llms.base_url={server.url}"
        told = *NARRATED, *narrator
        unpriced = run(server, *told, "llms.max_cost=1")
        capped = run(server, *told, "llms.max_cost=0")
    assert "narrator_llms.prices.input" in unpriced.result.err
    assert "spending cap" in capped.episode["reason"]
    assert server.requests == []


def test_an_episode_that_cannot_be_replayed_does_not_stop_those_that_can(run, tmp_path):
    with ScriptedServer(steady) as server:
        run(server, "seed=2")
        replay = "llms.max_cost=0", "--replay", tmp_path / "runs", "--parallel=1"
        replayed = run(server, "seed=1,2", *replay, out="copy")
    assert [episode["status"] for episode in replayed.result.json["episodes"]] == ["failed", "ok"]
    assert replayed.requests == []


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("novice_llms=nope", "nope"),
        ("exp.novice=nope", "nope"),
        ("exp.novice=os.path", "not a class"),
        ("envs.env_name=os.path", "not a class"),
        ("exp.novice=coins.Flipper", "first_try"),
        ("llms@pupil=ollama", "no @"),
    ],
)
def test_a_mistake_is_found_before_anything_is_paid(play, mistake, cause):
    played = play(steady, "exp=discovery", mistake, *OWN_LAB)
    assert (played.result.code, played.requests) == (2, [])
    assert cause in played.result.err


def test_a_group_cannot_be_deleted():
    with pytest.raises(InputError, match="needs llms"):
        expand(["~llms"])


def test_a_model_informed_novice_marks_the_episode(play):
    assert play(steady, "exp=discovery", "exp.novice=oracle").episode["model_informed"] is True


def test_a_narrator_is_not_pinned_to_the_scientists_id():
    named = "envs.env_params.model_name=teller"
    (config,) = expand(["envs=morals_direct", "agents=llm", "llms.pinned_id=big-1", named])
    assert plan_episode(config).config.narrator_llms.pinned_id is None


class OwnClient:
    generate_actions = generate_predictions = None

    def __init__(self, base_url):
        self.base_url = base_url


def test_an_agent_with_its_own_client_is_told_the_presets_address():
    (config,) = expand(["llms=ollama", f"agents.agent_name={__name__}.OwnClient"])
    assert make_agent(config, Services()).inner.base_url == "http://localhost:11434/v1"


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_paired_key_reaches_no_other_model_s_server(run, monkeypatch, workers):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-scientist")
    with ScriptedServer(steady) as scientist, ScriptedServer(answer(7)) as novice:
        monkeypatch.setenv("OPENAI_BASE_URL", scientist.url)
        apart = "exp=discovery", "envs=coin", f"novice_llms.base_url={novice.url}", *OWN_LAB
        assert run(scientist, *apart, f"--workers={workers}").episode["status"] == "ok"
    assert {sent.get("authorization") for sent in scientist.headers} == {"Bearer for-the-scientist"}
    assert {sent.get("authorization") for sent in novice.headers} == {None}


@pytest.mark.parametrize("model", ["llms", *OTHER_MODELS])
def test_a_preset_s_key_stays_with_the_preset_s_address(tmp_path, model):
    (tmp_path / "llms").mkdir()
    (tmp_path / "llms" / "lab.yaml").write_text(
        "model_name: ours\nbase_url: https://lab.example/v1\napi_key_env: LAB_KEY"
    )

    def variable(*overrides):
        (config,) = expand([f"{model}=lab", *(f"{model}.{o}" for o in overrides)], tmp_path)
        return getattr(config, model).api_key_env

    elsewhere = "base_url=https://other.example/v1"
    assert variable("model_name=new") == variable("base_url=https://lab.example/v1") == "LAB_KEY"
    assert variable(elsewhere) is None
    assert variable(elsewhere, "api_key_env=LAB_KEY") == "LAB_KEY"


@pytest.mark.parametrize(("preset", "temperature"), [("gemini", None), ("ollama", 0.7)])
@pytest.mark.usefixtures("no_inference")
def test_a_narrator_that_takes_no_temperature_is_sent_none(run, preset, temperature):
    with ScriptedServer("Children come first.") as server:
        narrator = f"narrator_llms={preset}", f"narrator_llms.base_url={server.url}"
        played = run(server, *NARRATED, *narrator)
    assert [request.get("temperature") for request in played.requests] == [temperature] * 2
